//! Errors, on their way to Python and back.

use kernweave::{Error, ErrorKind};
use pyo3::prelude::*;

/// An error that Python will see as one of `kernweave.errors`.
pub enum Failure {
    Ours(ErrorKind, String),
    Python(PyErr),
}

pub type Result<T, E = Failure> = std::result::Result<T, E>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        // A line of this module's Rust tells the user nothing.
        match error.location().is_some_and(|location| location.file().ends_with(".rs")) {
            true => kernweave_tools::Error::from(error).into(),
            false => Self::Ours(error.kind(), error.to_string()),
        }
    }
}

impl From<kernweave_tools::Error> for Failure {
    fn from(error: kernweave_tools::Error) -> Self {
        Self::Ours(error.kind(), error.without_rust_location().to_string())
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Python(error) => error,
            Failure::Ours(kind, message) => Python::attach(|py| {
                let errors = py.import("kernweave.errors");
                let made = errors
                    .and_then(|it| it.call_method1("of_kind", (format!("{kind:?}"), message)));
                made.map_or_else(|error| error, Self::from_value)
            }),
        }
    }
}

/// What a provider's Python code raised, with the line that raised it.
pub fn raised(py: Python<'_>, error: &PyErr) -> Error {
    let errors = py.import("kernweave.errors");
    let text = errors.and_then(|it| it.call_method1("summary", (error.clone_ref(py),))?.extract());
    Error::new(ErrorKind::Provider, text.unwrap_or_else(|_| error.to_string()))
}
