//! Standard output, and errors and progress on standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use indicatif::ProgressBar;
use kernweave_tools::{Error, Result};
use serde::Serialize;

/// Prints a line. A reader that has seen enough, such as `head`, is no failure.
pub fn print(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::from(error).within("standard output"))
        }
        _ => Ok(()),
    }
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(serde_json::to_string(value).map_err(io::Error::from)?)
}

/// Tells the user, and returns the status to end with.
pub fn report(error: Error) -> u8 {
    let status = if error.is_bad_usage() { 2 } else { 1 };
    // If standard error is closed too, the status is all that is left to say it with.
    _ = writeln!(io::stderr(), "error: {}", error.without_rust_location());
    status
}

/// Says what a long command is at, if a person is watching.
pub fn tell_progress(step: impl Display) {
    if io::stderr().is_terminal() {
        _ = writeln!(io::stderr(), "kernweave: {step}");
    }
}

/// Counts the seconds that `compile` takes, if a person is watching, and then clears the line.
pub fn compiling<T>(compile: impl FnOnce() -> T) -> T {
    let line = ProgressBar::new_spinner();
    if line.is_hidden() {
        return compile();
    }
    let (running, ended) = mpsc::channel::<()>();
    let count = move || {
        while ended.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
            line.set_message(format!("compiling and tuning, {} s", line.elapsed().as_secs()));
        }
        line.finish_and_clear();
    };
    thread::scope(|scope| {
        let _running = running;
        // Without a thread, the compile is silent.
        _ = thread::Builder::new().spawn_scoped(scope, count);
        compile()
    })
}
