//! Errors about files. `kernweave-tools` words its own with these too.

use std::fmt::Display;
use std::io;

use kernweave::{Error, ErrorKind};

pub(crate) fn refused(problem: impl Into<String>, help: &str) -> Error {
    Error::new(ErrorKind::File, problem).with_help(help)
}

pub(crate) fn damaged(problem: impl Into<String>) -> Error {
    refused(problem, "it is cut short, damaged or of another format; save or download it again")
}

/// Says which file or folder `error` is about.
pub(crate) fn within(place: impl Display, error: Error) -> Error {
    let placed = Error::new(error.kind(), format!("{place}: {}", error.problem()));
    error.help().into_iter().fold(placed, Error::with_help)
}

pub fn from_io(error: io::Error) -> Error {
    // A device's error, from within a writer.
    let error = match error.downcast::<Error>() {
        Ok(own) => return own,
        Err(error) => error,
    };
    let problem = error.to_string();
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::IsADirectory => refused(problem, "check the path"),
        io::ErrorKind::PermissionDenied => refused(problem, "check the permissions"),
        io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput | io::ErrorKind::UnexpectedEof => {
            damaged(problem)
        }
        _ => Error::new(ErrorKind::File, problem),
    }
}
