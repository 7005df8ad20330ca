//! The graph as a provider reads it.

use crate::host::{GraphAccess, Side, ValueId};
use crate::{Attributes, DType, Layout, Number, TensorType};

/// A graph's tasks, after those that nothing observes have been dropped.
///
/// An operation with a decomposition appears both whole and as its parts. An offer may take
/// either.
#[derive(Clone, Copy)]
pub struct GraphView<'g>(&'g dyn GraphAccess);

impl<'g> GraphView<'g> {
    #[doc(hidden)]
    pub fn new(access: &'g dyn GraphAccess) -> Self {
        Self(access)
    }

    /// Every task.
    pub fn tasks(self) -> impl Iterator<Item = Task<'g>> {
        (0..self.0.task_count()).map(move |id| Task { graph: self.0, id })
    }

    /// The tasks that run `operation`.
    pub fn tasks_of(self, operation: &str) -> impl Iterator<Item = Task<'g>> {
        self.tasks().filter(move |task| task.operation() == operation)
    }
}

/// One call of an operation.
#[derive(Clone, Copy)]
pub struct Task<'g> {
    graph: &'g dyn GraphAccess,
    pub(crate) id: usize,
}

impl<'g> Task<'g> {
    /// The operation's name.
    pub fn operation(self) -> &'g str {
        self.graph.task_facts(self.id).operation
    }

    /// The call's attributes, with defaults filled in.
    pub fn attributes(self) -> &'g Attributes {
        self.graph.task_facts(self.id).attributes
    }

    /// What the task reads. The inputs of an element-wise task are already broadcast to the shape
    /// of its result, and those of a `matmul` to its batch axes.
    pub fn inputs(self) -> Vec<Value<'g>> {
        self.values(Side::Input, self.graph.task_facts(self.id).inputs)
    }

    /// What the task writes.
    pub fn results(self) -> Vec<Value<'g>> {
        self.values(Side::Result, self.graph.task_facts(self.id).results)
    }

    fn values(self, side: Side, count: usize) -> Vec<Value<'g>> {
        let value = |index| Value { graph: self.graph, id: ValueId { task: self.id, side, index } };
        (0..count).map(value).collect()
    }
}

/// A tensor or a literal that one task reads or writes.
#[derive(Clone, Copy)]
pub struct Value<'g> {
    graph: &'g dyn GraphAccess,
    pub(crate) id: ValueId,
}

impl<'g> Value<'g> {
    /// The task that this is an input or a result of.
    pub fn task(self) -> Task<'g> {
        Task { graph: self.graph, id: self.id.task }
    }

    /// Its place among that task's inputs or results.
    pub fn index(self) -> usize {
        self.id.index
    }

    /// The element type.
    pub fn dtype(self) -> DType {
        self.graph.value_facts(self.id).dtype
    }

    /// The shape and strides.
    pub fn layout(self) -> &'g Layout {
        self.graph.value_facts(self.id).layout
    }

    /// The element type and shape.
    pub fn tensor_type(self) -> TensorType {
        TensorType::new(self.dtype(), self.layout().shape())
    }

    /// The number, if this is a literal. A literal has no memory.
    pub fn literal(self) -> Option<Number> {
        self.graph.value_facts(self.id).literal
    }

    /// The largest power of two, up to 256, that the first element's address is a multiple of.
    pub fn alignment(self) -> usize {
        self.graph.value_facts(self.id).alignment
    }

    /// Whether the contents stay the same for the life of the plan.
    pub fn is_constant(self) -> bool {
        self.graph.value_facts(self.id).constant
    }

    /// For an input: the result that holds exactly these elements in this order, if there is one.
    pub fn producer(self) -> Option<Value<'g>> {
        self.graph.producer(self.id).map(|id| Self { id, ..self })
    }

    /// For a result: the input that reads it whole and in order, provided that nothing else reads
    /// or observes it. An offer that takes both tasks need not write this value.
    pub fn sole_use(self) -> Option<Value<'g>> {
        self.graph.sole_use(self.id).map(|id| Self { id, ..self })
    }

    /// Whether the two may share memory.
    pub fn may_overlap(self, other: Value<'g>) -> bool {
        self.graph.may_overlap(self.id, other.id)
    }
}
