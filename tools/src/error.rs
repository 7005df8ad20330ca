//! What went wrong, where, and what to do.

use std::path::Path;
use std::{fmt, io};

use kernweave::{ErrorKind, Location};
use kernweave_core::unknown_name;
use kernweave_formats::errors;

/// The result of anything here that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// As [`kernweave::Error`], which converts to it. It can also quote a pipeline, and name the input,
/// file or path that it is about.
///
/// ```text
/// matmul at pipeline:1: inner sizes differ: f32[2, 3] @ f32[2, 3]
///    1 | y = x @ x
///      |       ^
/// help: transpose the right side with `.T`
/// ```
pub struct Error {
    kind: ErrorKind,
    /// The call and the line of the user's Rust program that the library blames.
    rust_origin: Option<Box<str>>,
    problem: String,
    /// The line of the pipeline that the library blames.
    pub(crate) line: Option<u32>,
    /// The text at fault, with carets under it.
    pub(crate) excerpt: Option<String>,
    pub(crate) help: Option<String>,
    is_bad_usage: bool,
}

impl Error {
    /// An error that states a `problem`.
    pub fn new(kind: ErrorKind, problem: impl Into<String>) -> Self {
        let (rust_origin, line, excerpt, help, is_bad_usage) = Default::default();
        Self { kind, rust_origin, problem: problem.into(), line, excerpt, help, is_bad_usage }
    }

    /// There is no `kind` of thing called `name`. The help lists the `known` ones, or the near ones of many.
    pub fn unknown<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        unknown_name(kind, name, known).into()
    }

    /// Adds what to do about it.
    pub fn with_help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Says where the problem is: in which file, argument or line.
    pub fn within(self, place: impl fmt::Display) -> Self {
        Self { problem: format!("{place}: {}", self.problem), ..self }
    }

    /// Lays the fault on the form of an argument.
    pub fn bad_usage(self) -> Self {
        Self { is_bad_usage: true, ..self }
    }

    /// Leaves out the line of Rust source, for a reader who did not write the program.
    pub fn without_rust_location(self) -> Self {
        Self { rust_origin: None, ..self }
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What to do about it.
    pub fn help(&self) -> Option<&str> {
        self.help.as_deref()
    }

    /// Whether an argument is malformed, or names no workload or path.
    pub fn is_bad_usage(&self) -> bool {
        self.is_bad_usage
    }

    /// For a closure that the library calls.
    pub(crate) fn into_library(self) -> kernweave::Error {
        let lines = Vec::from_iter([self.problem].into_iter().chain(self.excerpt));
        let error = kernweave::Error::new(self.kind, lines.join("\n"));
        self.help.into_iter().fold(error, kernweave::Error::with_help)
    }
}

impl From<kernweave::Error> for Error {
    fn from(error: kernweave::Error) -> Self {
        let text = error.to_string();
        let plain = Self {
            help: error.help().map(str::to_owned),
            ..Self::new(error.kind(), error.problem())
        };
        let Some(location) = error.location().filter(|location| !is_in_this_crate(location)) else {
            return plain;
        };
        let end = format!(" at {location}: ");
        let origin = text.split_inclusive(&end).next().unwrap_or_default();
        if location.file().ends_with(".rs") {
            return Self { rust_origin: Some(origin.into()), ..plain };
        }
        Self { line: Some(location.line()), problem: origin.to_owned() + &plain.problem, ..plain }
    }
}

/// Such a line is of no use to the user.
fn is_in_this_crate(location: &Location) -> bool {
    let folder = Path::new(file!()).parent().unwrap_or(Path::new(""));
    location.file().ends_with(".rs") && Path::new(location.file()).starts_with(folder)
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        errors::from_io(error).into()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rust_origin.iter().try_for_each(|origin| f.write_str(origin))?;
        f.write_str(&self.problem)?;
        self.excerpt.iter().try_for_each(|excerpt| write!(f, "\n{excerpt}"))?;
        self.help.iter().try_for_each(|help| write!(f, "\nhelp: {help}"))
    }
}

// `main`, tests and `unwrap` print errors with `Debug`, and their readers need the message too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
