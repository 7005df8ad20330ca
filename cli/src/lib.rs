//! The `kernweave` command, which its own program and the Python package both start.
//! `docs/command-line.md` is its manual.

mod args;
mod bench;
mod check;
mod completions;
mod doctor;
mod explain;
mod jobs;
mod profile;
mod run;
mod setup;
#[cfg(unix)]
mod signals;
mod sources;
mod summary;
mod terminal;
mod trace;

use std::ffi::OsString;

use args::Command;
use clap::Parser;

/// Runs the command, and returns the status to end with. `launcher` is the program, with any
/// arguments of its own, that starts the command again.
pub fn main(launcher: &[OsString], arguments: &[OsString]) -> u8 {
    // Without it, the next command clears up.
    #[cfg(unix)]
    let _ = signals::clear_up_on_signals();
    let outcome = match Command::parse_from([&"kernweave".into()].into_iter().chain(arguments)) {
        Command::Doctor { json, plugins } => doctor::doctor(json, &plugins),
        Command::Setup { names } => setup::setup(&names),
        Command::Run(args) => run::run(&args),
        Command::Explain(args) => explain::explain(&args),
        Command::Bench(args) => bench::bench(&args),
        Command::Profile(args) => profile::profile(&args),
        Command::CheckProvider(args) => check::check_provider(&args, launcher, arguments),
        Command::Completions { shell } => completions::completions(shell),
    };
    outcome.map_or_else(terminal::report, |()| 0)
}
