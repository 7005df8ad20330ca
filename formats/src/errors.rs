//! Errors about files and names. `kernweave-tools` words its own with these too.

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

/// There is no `kind` of thing called `name`. The help lists the `known` ones that are nearest.
pub fn unknown<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    const LISTED: usize = 8;
    let mut known: Vec<_> = known.into_iter().collect();
    nearest_first(name, &mut known);
    let help = match known.len() {
        0 => format!("there are no {kind}s to choose from"),
        1..=LISTED => format!("use one of: {}", known.join(", ")),
        _ => format!("the nearest are: {}", known[..LISTED / 2].join(", ")),
    };
    Error::new(ErrorKind::Name, format!("there is no {kind} `{name}`")).with_help(help)
}

/// Those that contain `name` lead, since a model's keys are long and users give their ends.
pub(crate) fn nearest_first(name: &str, known: &mut [&str]) {
    known.sort_by_cached_key(|&other| {
        (!other.contains(name), strsim::damerau_levenshtein(name, other), other)
    });
}
