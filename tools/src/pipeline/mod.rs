//! The pipeline language, which builds a graph from text such as `h = x @ w.T; y = relu(h)`.
//!
//! ```
//! use kernweave::{Device, Options};
//! use kernweave_tools::pipeline::{Data, Job, Pipeline};
//!
//! # fn main() -> kernweave_tools::Result<()> {
//! let device = Device::best()?;
//! let x = Data::Buffer(device.upload(&[1.0_f32, -2.0], [2])?);
//! let job = Job::new(Pipeline::parse("y = relu(x) * 3")?, &device, [("x", x)]);
//!
//! let program = job.program(&["y"])?;
//! let mut plan = program.compile(&Options::new())?;
//! plan.run()?;
//! assert_eq!(program.read(&plan)?[0].values(), [3.0, 0.0]);
//! # Ok(())
//! # }
//! ```

// Text becomes tokens, then steps in postfix order, then calls on a graph. There is no syntax tree,
// so only brackets recurse, and an expression may be of any length.

mod evaluate;
mod fold;
mod input;
mod job;
mod lexer;
mod parser;
mod shape;
mod size;
mod source;
mod subscript;
mod template;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::Path;

pub(crate) use evaluate::{AsWritten, Semantics};
use evaluate::{Evaluator, Value};
pub use input::{Data, Input};
pub use job::Job;
use kernweave::{Attributes, ErrorKind, Number};
pub use size::Size;
use source::{Source, Span};
use subscript::Subscript;
pub(crate) use template::Template;

pub use crate::program::{Output, Program};
use crate::{Error, Result};

/// A text whose syntax is right.
pub struct Pipeline {
    source: Source,
    /// Never empty.
    statements: Vec<Statement>,
}

/// `names = expression`.
struct Statement {
    names: Vec<Span>,
    /// Together they leave one value on the stack for each name.
    steps: Vec<Step>,
}

struct Step {
    action: Action,
    span: Span,
}

enum Action {
    Push(Number),
    /// Pushes the value of the name at the step's span.
    Load,
    Call(Call),
    /// Takes a value for each `()` off the stack, and then what they subscript.
    Subscript(Vec<Subscript<()>>),
}

/// Takes `operands` values off the stack, and pushes `results` values.
struct Call {
    operation: String,
    attributes: Attributes,
    /// More attributes, whose values lie on the stack after the operands.
    computed: Vec<Computed>,
    operands: usize,
    results: usize,
}

impl Call {
    /// With one result.
    fn new(operation: &str, operands: usize, attributes: Attributes) -> Self {
        let operation = operation.to_owned();
        Self { operation, attributes, computed: Vec::new(), operands, results: 1 }
    }
}

/// An attribute that has a name in its value, as in `shape=[M, 16]`.
struct Computed {
    name: String,
    /// How many values it has, if it is a list.
    list_len: Option<usize>,
}

impl Pipeline {
    /// Parses `text`. An error quotes the line, with a caret at the fault.
    pub fn parse(text: &str) -> Result<Self> {
        Self::of(Source::new("pipeline", text))
    }

    /// Reads a PIPELINE argument: text, or a path ending in `.kw`.
    pub fn open(argument: &str) -> Result<Self> {
        match Self::file(argument) {
            Some(path) => Self::of(Source::read(path)?),
            None => Self::parse(argument),
        }
    }

    /// The file that [`open`](Self::open) would read.
    pub fn file(argument: &str) -> Option<&Path> {
        has_extension(argument, "kw").then(|| Path::new(argument))
    }

    /// The names that the last statement sets.
    pub fn last_names(&self) -> Vec<&str> {
        let names = self.statements.last().into_iter().flat_map(|statement| &statement.names);
        names.map(|&name| self.source.at(name)).collect()
    }

    /// Adds the line's text to an `error` that blames a line of this pipeline, as one from compiling
    /// or running may.
    pub fn quote(&self, error: Error) -> Error {
        self.source.quote(error)
    }

    /// Whether any expression has this `name` in it.
    fn reads(&self, name: &str) -> bool {
        let mut steps = self.statements.iter().flat_map(|statement| &statement.steps);
        steps.any(|step| matches!(step.action, Action::Load) && self.source.at(step.span) == name)
    }

    fn of(source: Source) -> Result<Self> {
        Ok(Self { statements: parser::parse(&source)?, source })
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pipeline").field(&self.source.text).finish()
    }
}

/// An error in what the user wrote.
fn mistake(problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::Argument, problem)
}

/// Whether `path` ends in `extension`, in any letter case.
fn has_extension(path: &str, extension: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(_, last)| last.eq_ignore_ascii_case(extension))
}
