use std::fmt;
use std::sync::Arc;

/// The result of anything in Kernweave that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong, for programs to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Shapes, axes, ranges or lengths do not fit.
    Shape,
    /// Element types do not fit.
    Type,
    /// An operation, input, output, provider or device has no such name, or the name is taken.
    Name,
    /// An attribute or option is missing, unknown or of the wrong kind, or operands are miscounted.
    Argument,
    /// A write to something read-only or overlapping, or a mix of graphs or devices.
    Access,
    /// An input is not set, or an output holds no result.
    NotReady,
    /// A file cannot be read, or is malformed.
    File,
    /// A device or a library is not on this machine.
    Unavailable,
    /// A compiler refused generated code.
    Compile,
    /// A provider failed, or cannot take what it was pinned to.
    Provider,
    /// The device or the memory limit has too little room.
    OutOfMemory,
    /// A kernel did what would panic in Rust, such as dividing an integer by zero.
    Fault,
    /// A driver call failed. The device is still usable.
    Driver,
    /// A fatal driver error. Every later call on the device fails in the same way.
    DeviceLost,
}

/// A line of the user's program or pipeline.
#[derive(Clone, Debug)]
pub struct Location {
    file: File,
    line: u32,
}

#[derive(Clone, Debug)]
enum File {
    Rust(&'static str),
    Other(Arc<str>),
}

impl Location {
    /// A line of a file that is not Rust source. Lines count from 1.
    pub fn new(file: &str, line: u32) -> Self {
        Self { file: File::Other(file.into()), line }
    }

    /// The line that called the enclosing `#[track_caller]` function.
    #[track_caller]
    pub fn caller() -> Self {
        let caller = std::panic::Location::caller();
        Self { file: File::Rust(caller.file()), line: caller.line() }
    }

    /// The file's name.
    pub fn file(&self) -> &str {
        match &self.file {
            File::Rust(file) => file,
            File::Other(file) => file,
        }
    }

    /// The line, from 1.
    pub fn line(&self) -> u32 {
        self.line
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file(), self.line)
    }
}

/// Says what went wrong, where, and what to do about it.
///
/// ```text
/// matmul at src/main.rs:14: inner sizes differ: bf16[8192, 1024] @ bf16[4096, 1024]
/// help: transpose the right side with `.t()`
/// ```
#[derive(Clone, thiserror::Error)]
#[error("{0}")]
pub struct Error(Box<Report>);

#[derive(Clone)]
struct Report {
    kind: ErrorKind,
    problem: String,
    help: Option<String>,
    origin: Option<(String, Location)>,
    is_panic: bool,
}

impl Error {
    /// An error that states a `problem`.
    pub fn new(kind: ErrorKind, problem: impl Into<String>) -> Self {
        let problem = problem.into();
        Self(Box::new(Report { kind, problem, help: None, origin: None, is_panic: false }))
    }

    /// What a kernel has found wrong with its operands.
    #[doc(hidden)]
    pub fn in_data(problem: &str) -> Self {
        Self::new(ErrorKind::Fault, problem)
            .with_help("what the plan wrote is unspecified; correct the data and run it again")
    }

    pub(crate) fn of_panic(problem: String) -> Self {
        let mut error = Self::new(ErrorKind::Provider, problem);
        error.0.is_panic = true;
        error
    }

    /// Whether a provider panicked, as against returning this.
    #[doc(hidden)]
    pub fn is_panic(&self) -> bool {
        self.0.is_panic
    }

    /// Adds what to do about it.
    pub fn with_help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// Names the call that failed and its line, unless the error already has them.
    pub fn at(mut self, call: &str, location: &Location) -> Self {
        self.0.origin.get_or_insert_with(|| (call.to_owned(), location.clone()));
        self
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What went wrong, without the location or the help.
    pub fn problem(&self) -> &str {
        &self.0.problem
    }

    /// What to do about it.
    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }

    /// The problem and the help, for a table or a list of reasons.
    #[doc(hidden)]
    pub fn one_line(&self) -> String {
        [self.problem()].into_iter().chain(self.help()).collect::<Vec<_>>().join("; ")
    }

    /// The user's line, where one is to blame.
    pub fn location(&self) -> Option<&Location> {
        self.0.origin.as_ref().map(|(_, location)| location)
    }
}

impl From<crate::MissingFunction> for Error {
    fn from(missing: crate::MissingFunction) -> Self {
        Self::new(ErrorKind::Unavailable, missing.to_string())
            .with_help("install a newer release; `kernweave doctor` shows the one in use")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((call, location)) = &self.origin {
            write!(f, "{call} at {location}: ")?;
        }
        f.write_str(&self.problem)?;
        self.help.iter().try_for_each(|help| write!(f, "\nhelp: {help}"))
    }
}

// `main` and `unwrap` print errors with `Debug`, and their readers need the message too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
