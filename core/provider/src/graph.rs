//! The graph as a provider reads it.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use crate::fusion::{LoadFunction, LoadPrinter, LoadRequest};
use crate::host::{FunctionParts, GraphAccess, Side, ValueId};
use crate::{Attributes, DType, Layout, Number, Offer, Result, TensorType};

/// A graph's tasks, after those that nothing observes have been dropped.
///
/// An operation with a decomposition appears both whole and as its parts. An offer may take
/// either.
#[derive(Clone, Copy)]
pub struct GraphView<'g> {
    graph: &'g dyn GraphAccess,
    loads: Option<&'g dyn LoadPrinter>,
    is_wanted: Option<&'g IsWanted<'g>>,
    through_views: bool,
}

/// Is given the tasks of an offer.
type IsWanted<'g> = dyn Fn(&[usize]) -> bool + 'g;

impl<'g> GraphView<'g> {
    #[doc(hidden)]
    pub fn new(access: &'g dyn GraphAccess) -> Self {
        Self { graph: access, loads: None, is_wanted: None, through_views: false }
    }

    #[doc(hidden)]
    pub fn printing_loads(self, printer: &'g dyn LoadPrinter) -> Self {
        Self { loads: Some(printer), ..self }
    }

    #[doc(hidden)]
    pub fn wanting(self, is_wanted: &'g IsWanted<'g>) -> Self {
        Self { is_wanted: Some(is_wanted), ..self }
    }

    /// Whether an `offer` of those tasks is of any use, and so worth finding candidates for.
    #[doc(hidden)]
    pub fn wants(self, offer: &Offer) -> bool {
        self.is_wanted.is_none_or(|is_wanted| is_wanted(&offer.0.tasks))
    }

    /// In its [device functions](Self::device_function), any view of a result reads the element at hand.
    #[doc(hidden)]
    pub fn through_views(self) -> Self {
        Self { through_views: true, ..self }
    }

    #[doc(hidden)]
    pub fn load_function(self, request: &LoadRequest<'_, 'g>) -> Option<LoadFunction<'g>> {
        self.loads?.print(request)
    }

    #[doc(hidden)]
    pub fn access(self) -> &'g dyn GraphAccess {
        self.graph
    }

    /// Every task.
    pub fn tasks(self) -> impl Iterator<Item = Task<'g>> {
        (0..self.graph.task_count()).map(move |id| Task { graph: self.graph, id })
    }

    #[doc(hidden)]
    pub fn task(self, id: usize) -> Task<'g> {
        Task { graph: self.graph, id }
    }

    /// The tasks that run `operation`.
    pub fn tasks_of(self, operation: &str) -> impl Iterator<Item = Task<'g>> {
        self.tasks().filter(move |task| task.operation() == operation)
    }

    /// Whether `task` is element-wise, cannot fail and is sure to end, so that it can be part of a
    /// [device function](Self::device_function).
    pub fn is_pure_map(self, task: Task<'g>) -> bool {
        self.graph.is_pure_map(task.id)
    }

    /// The function `name`, which carries one element through pure element-wise `tasks`. It is in
    /// Metal's language for a Metal device, and otherwise in CUDA C++.
    ///
    /// It takes the `parameters` by value and then the `results` by reference, each as the type given
    /// with it, and a complex one as its two parts. A parameter is an input of the tasks, or the
    /// result that such an input reads.
    /// Types have the names of [`DType`], except that a `bool` is a `u8`. The text must follow
    /// [the prelude](crate::services::Compiler::prelude).
    pub fn device_function(
        self,
        name: &str,
        tasks: &[Task<'g>],
        parameters: &[(Value<'g>, DType)],
        results: &[(Value<'g>, DType)],
    ) -> Result<String> {
        let ids =
            |values: &[(Value<'g>, DType)]| values.iter().map(|(v, ty)| (v.id, *ty)).collect();
        let tasks = tasks.iter().map(|task| task.id).collect();
        self.graph.device_function(&FunctionParts {
            name,
            tasks,
            parameters: ids(parameters),
            results: ids(results),
            through_views: self.through_views,
        })
    }
}

/// One call of an operation. Tasks compare by their order in the graph, with the calls that have a
/// decomposition last.
#[derive(Clone, Copy)]
pub struct Task<'g> {
    pub(crate) graph: &'g dyn GraphAccess,
    pub(crate) id: usize,
}

impl<'g> Task<'g> {
    #[doc(hidden)]
    pub fn id(self) -> usize {
        self.id
    }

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

    /// The tasks that a call with a decomposition became. Any other task is its own only part.
    pub fn parts(self) -> Vec<Task<'g>> {
        self.graph.task_facts(self.id).parts.map(|id| Self { id, ..self }).collect()
    }

    /// The tasks that must finish before this one starts.
    pub fn predecessors(self) -> Vec<Task<'g>> {
        self.graph.earlier_tasks(self.id).into_iter().map(|id| Self { id, ..self }).collect()
    }

    /// The most tasks that are not element-wise on any path up to and including this one. Such
    /// tasks of equal depth do not depend on one another.
    pub fn depth(self) -> usize {
        self.graph.task_facts(self.id).depth
    }

    fn values(self, side: Side, count: usize) -> Vec<Value<'g>> {
        let value = |index| Value { graph: self.graph, id: ValueId { task: self.id, side, index } };
        (0..count).map(value).collect()
    }
}

impl PartialEq for Task<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Task<'_> {}

impl Ord for Task<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.id.cmp(&other.id)
    }
}

impl PartialOrd for Task<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Task<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

/// A tensor or a literal that one task reads or writes.
#[derive(Clone, Copy)]
pub struct Value<'g> {
    graph: &'g dyn GraphAccess,
    pub(crate) id: ValueId,
}

impl<'g> Value<'g> {
    #[doc(hidden)]
    pub fn id(self) -> ValueId {
        self.id
    }

    /// The task that this is an input or a result of.
    pub fn task(self) -> Task<'g> {
        Task { graph: self.graph, id: self.id.task }
    }

    /// Its place among that task's inputs or results.
    pub fn index(self) -> usize {
        self.id.index
    }

    /// Whether its task writes it.
    pub fn is_result(self) -> bool {
        self.id.side == Side::Result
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

    /// For an input: the results that may hold some of its elements, in the graph's order.
    pub fn writers(self) -> Vec<Value<'g>> {
        let mut earlier = self.task().predecessors();
        earlier.sort_unstable();
        let is_read = |result: &Self| {
            result.may_overlap(self) && self.graph.uses(result.id).contains(&self.id)
        };
        earlier.into_iter().flat_map(Task::results).filter(is_read).collect()
    }

    /// For a result: the input that reads it whole and in order, provided that nothing else reads
    /// or observes it. An offer that takes both tasks need not write this value.
    pub fn sole_use(self) -> Option<Value<'g>> {
        self.graph.sole_use(self.id).map(|id| Self { id, ..self })
    }

    /// For a result: the inputs that may read some of it.
    pub fn uses(self) -> Vec<Value<'g>> {
        self.graph.uses(self.id).into_iter().map(|id| Self { id, ..self }).collect()
    }

    /// For a result: whether it may be seen other than by its [uses](Self::uses), such as from
    /// outside the run.
    pub fn is_observed(self) -> bool {
        self.graph.is_observed(self.id)
    }

    /// Whether the two are the same elements of the same memory, in the same order.
    pub fn coincides(self, other: Value<'g>) -> bool {
        self.graph.coincide(self.id, other.id)
    }

    /// Whether the two may share memory.
    pub fn may_overlap(self, other: Value<'g>) -> bool {
        self.graph.may_overlap(self.id, other.id)
    }
}

impl fmt::Debug for GraphView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.tasks()).finish()
    }
}

impl fmt::Debug for Task<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}{:?} → {:?}", self.id, self.operation(), self.inputs(), self.results())
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.tensor_type())
    }
}
