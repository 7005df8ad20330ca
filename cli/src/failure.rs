//! Why a command failed: what went wrong, where, and what to do.

use std::fmt;
use std::io::{self, Write};
use std::process::ExitCode;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug, Default)]
pub struct Failure {
    problem: String,
    /// The line of the pipeline that the library blames.
    pub line: Option<u32>,
    /// The text at fault, with carets under it.
    pub excerpt: Option<String>,
    help: Option<String>,
    bad_usage: bool,
}

impl Failure {
    pub fn new(problem: impl Into<String>) -> Self {
        Self { problem: problem.into(), ..Self::default() }
    }

    /// There is no `kind` of thing called `name`. The help lists the `known` ones that are nearest.
    pub fn unknown<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        const LISTED: usize = 8;
        let mut known: Vec<_> = known.into_iter().collect();
        known.sort_by_cached_key(|&other| {
            (!other.contains(name), strsim::damerau_levenshtein(name, other), other)
        });
        let help = match known.len() {
            0 => format!("there are no {kind}s to choose from"),
            1..=LISTED => format!("use one of: {}", known.join(", ")),
            _ => format!("the nearest are: {}", known[..LISTED / 2].join(", ")),
        };
        Self::new(format!("there is no {kind} `{name}`")).with_help(help)
    }

    pub fn with_help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Says where the problem is: in which file, argument or line.
    pub fn within(self, place: impl fmt::Display) -> Self {
        Self { problem: format!("{place}: {}", self.problem), ..self }
    }

    /// Lays the fault on the form of the arguments.
    pub fn bad_usage(self) -> Self {
        Self { bad_usage: true, ..self }
    }

    /// Tells the user, and returns the status to end with.
    pub fn report(&self) -> ExitCode {
        // If standard error is closed too, the status is all that is left to say it with.
        _ = writeln!(io::stderr(), "error: {self}");
        ExitCode::from(if self.bad_usage { 2 } else { 1 })
    }
}

impl From<kernweave::Error> for Failure {
    fn from(error: kernweave::Error) -> Self {
        // A line of this program's own source is of no use to its user.
        let location = error.location().filter(|location| !location.file().ends_with(".rs"));
        let text = error.to_string();
        let located = text.rsplit_once("\nhelp: ").map_or(text.as_str(), |(problem, _)| problem);
        Self {
            line: location.map(kernweave::Location::line),
            // The library's help speaks Rust.
            help: error.help().map(|help| help.replace("`.t()`", "`.T`")),
            ..Self::new(if location.is_some() { located } else { error.problem() })
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        let help = match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::IsADirectory => Some("check the path"),
            io::ErrorKind::PermissionDenied => Some("check the permissions"),
            _ => None,
        };
        Self { help: help.map(str::to_owned), ..Self::new(error.to_string()) }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.problem)?;
        self.excerpt.iter().try_for_each(|excerpt| write!(f, "\n{excerpt}"))?;
        self.help.iter().try_for_each(|help| write!(f, "\nhelp: {help}"))
    }
}
