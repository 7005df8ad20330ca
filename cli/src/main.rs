//! The `kernweave` command. `docs/command-line.md` is its manual.

mod args;
mod bench;
mod check;
mod completions;
mod doctor;
mod explain;
mod jobs;
#[cfg(unix)]
mod memory;
mod profile;
mod run;
mod setup;
#[cfg(unix)]
mod signals;
mod sources;
mod summary;
mod terminal;
mod trace;

use std::process::ExitCode;

use args::Command;
use clap::Parser;

fn main() -> ExitCode {
    #[cfg(unix)]
    memory::fail_cleanly();
    // Without it, the next command clears up.
    #[cfg(unix)]
    let _ = signals::clear_up_on_signals();
    let outcome = match Command::parse() {
        Command::Doctor { json, plugins } => doctor::doctor(json, &plugins),
        Command::Setup { names } => setup::setup(&names),
        Command::Run(args) => run::run(&args),
        Command::Explain(args) => explain::explain(&args),
        Command::Bench(args) => bench::bench(&args),
        Command::Profile(args) => profile::profile(&args),
        Command::CheckProvider(args) => check::check_provider(&args),
        Command::Completions { shell } => completions::completions(shell),
    };
    outcome.map_or_else(terminal::report, |()| ExitCode::SUCCESS)
}
