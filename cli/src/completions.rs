//! `kernweave completions`.

use clap::CommandFactory;
use clap_complete::Shell;
use kernweave_tools::Result;

use crate::args::Command;
use crate::terminal::print;

pub fn completions(shell: Shell) -> Result<()> {
    // The generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "kernweave", &mut script);
    print(String::from_utf8_lossy(&script).trim_end())
}
