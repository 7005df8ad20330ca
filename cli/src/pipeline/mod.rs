//! The pipeline language: text becomes tokens, then steps in postfix order, then calls on a graph.
//!
//! There is no syntax tree, so only brackets recurse, and an expression may be of any length.

mod evaluate;
mod fold;
mod lexer;
mod parser;
mod source;
#[cfg(test)]
mod tests;

pub use evaluate::{AsWritten, Evaluator, Semantics, Value};
use kernweave::{Attributes, Number};
pub use lexer::{is_name, parse_number};
use source::{Source, Span};

use crate::failure::Result;

pub struct Pipeline {
    pub source: Source,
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
}

/// Takes `operands` values off the stack, and pushes `results` values.
struct Call {
    operation: String,
    attributes: Attributes,
    operands: usize,
    results: usize,
}

impl Pipeline {
    /// Reads a PIPELINE argument: text, or a path ending in `.kw`.
    pub fn open(argument: &str) -> Result<Self> {
        let source = Source::open(argument)?;
        Ok(Self { statements: parser::parse(&source)?, source })
    }

    /// The names that the last statement sets.
    pub fn last_names(&self) -> Vec<&str> {
        let names = self.statements.last().into_iter().flat_map(|statement| &statement.names);
        names.map(|&name| self.source.at(name)).collect()
    }
}
