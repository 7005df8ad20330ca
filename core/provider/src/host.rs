//! The planner's side of the interface. It is not public API.

#![allow(missing_docs)]

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use crate::{Attribute, Attributes, DType, Decomposer, Layout, Number, Result, TensorType, Term};

/// Whether a task reads or writes a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Input,
    Result,
}

/// One input or result of one task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ValueId {
    pub task: usize,
    pub side: Side,
    pub index: usize,
}

/// What `Task` reports.
pub struct TaskFacts<'g> {
    pub operation: &'g str,
    pub attributes: &'g Attributes,
    pub inputs: usize,
    pub results: usize,
}

/// What `Value` reports.
pub struct ValueFacts<'g> {
    pub dtype: DType,
    pub layout: &'g Layout,
    pub literal: Option<Number>,
    pub alignment: usize,
    pub constant: bool,
}

/// The accessors behind a `GraphView`.
pub trait GraphAccess {
    fn task_count(&self) -> usize;
    fn task_facts(&self, task: usize) -> TaskFacts<'_>;
    fn value_facts(&self, value: ValueId) -> ValueFacts<'_>;
    fn producer(&self, input: ValueId) -> Option<ValueId>;
    fn sole_use(&self, result: ValueId) -> Option<ValueId>;
    fn may_overlap(&self, a: ValueId, b: ValueId) -> bool;
}

/// The contents of a `Candidate`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CandidateParts {
    pub label: String,
    pub config: Vec<u8>,
    pub rank: i32,
    pub compile_cost: Duration,
    pub capturable: bool,
}

/// The contents of an `Offer`.
#[derive(Clone, Debug)]
pub struct OfferParts {
    pub tasks: Vec<usize>,
    pub operands: Vec<ValueId>,
    pub in_place: Vec<ValueId>,
    pub candidates: Vec<CandidateParts>,
}

/// The contents of `Offers`.
#[derive(Debug, Default)]
pub struct OffersParts {
    pub offers: Vec<OfferParts>,
    pub declined: Vec<(usize, String)>,
}

pub type ShapeRule = dyn Fn(&[TensorType], &Attributes) -> Result<Vec<TensorType>> + Send + Sync;

/// Builds an operation's results out of other operations.
pub type Decomposition =
    dyn Fn(&mut dyn Decomposer, &[Term], &Attributes) -> Result<Vec<Term>> + Send + Sync;

/// The contents of an `Operation`.
#[derive(Clone)]
pub struct OperationParts {
    pub name: String,
    pub operands: RangeInclusive<usize>,
    pub attributes: Vec<(String, Option<Attribute>)>,
    pub shape_rule: Arc<ShapeRule>,
    pub decomposition: Option<Arc<Decomposition>>,
    pub ordered: bool,
}
