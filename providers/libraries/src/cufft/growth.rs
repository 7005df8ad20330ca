//! Finds the element-wise tasks that can run as a transform loads and stores its elements.

use std::collections::{BTreeSet, HashSet};

use kernweave_provider::{GraphView, Task, Value};

/// For each side. It bounds the time to link, and keeps the operands within a kernel's argument.
const MAX_TASKS: usize = 24;

pub(super) struct Neighbours<'g> {
    pub transform: Task<'g>,
    /// Its tasks, one for each axis. They are what other tasks name as producers and readers.
    parts: Vec<Task<'g>>,
    /// Nothing else needs their results, since cuFFT may load an element twice.
    pub before: Vec<Task<'g>>,
    pub after: Vec<Task<'g>>,
}

impl<'g> Neighbours<'g> {
    pub fn none(transform: Task<'g>) -> Self {
        Self { transform, parts: transform.parts(), before: Vec::new(), after: Vec::new() }
    }

    /// Every task that can join, apart from those before it that are `taken`.
    pub fn grown(graph: GraphView<'g>, transform: Task<'g>, taken: &HashSet<Task<'g>>) -> Self {
        let mut grown = Self::none(transform);
        let writers = |task: Task<'g>| task.inputs().into_iter().filter_map(Value::producer);
        // In either direction, a task comes up only after all between it and the transform.
        let mut pending: BTreeSet<_> = writers(transform).map(Value::task).collect();
        while let Some(task) = pending.pop_last() {
            if graph.is_pure_map(task) && !taken.contains(&task) && grown.can_precede(task) {
                grown.before.push(task);
                pending.extend(writers(task).map(Value::task));
            }
        }
        let readers = |task: Task<'g>| task.results()[0].uses().into_iter().map(Value::task);
        pending.extend(readers(transform));
        while let Some(task) = pending.pop_first() {
            if graph.is_pure_map(task) && grown.can_follow(task) {
                grown.after.push(task);
                pending.extend(readers(task));
            }
        }
        grown
    }

    /// The transform comes first, as the task that an offer is about.
    pub fn tasks(&self) -> impl Iterator<Item = Task<'g>> + use<'_, 'g> {
        [self.transform].into_iter().chain(self.before.iter().chain(&self.after).copied())
    }

    /// What the load reads from memory, each once.
    pub fn inputs_before(&self) -> Vec<Value<'g>> {
        let readers = self.before.iter().rev().chain([&self.transform]);
        distinct(readers.flat_map(|task| task.inputs()).filter(|&it| !is_from(it, &self.before)))
    }

    /// What the store reads from memory, each once.
    pub fn inputs_after(&self) -> Vec<Value<'g>> {
        distinct(self.after.iter().flat_map(|task| task.inputs()).filter(|&it| !self.follows(it)))
    }

    /// The results that something outside needs.
    pub fn outputs(&self) -> Vec<Value<'g>> {
        let needed = |result: &Value<'g>| {
            result.is_observed() || result.uses().iter().any(|it| !self.after.contains(&it.task()))
        };
        let tasks = [&self.transform].into_iter().chain(&self.after);
        let outputs: Vec<_> = tasks.map(|task| task.results()[0]).filter(needed).collect();
        // cuFFT must write somewhere, even if all of it is overwritten unread.
        if outputs.is_empty() { self.transform.results() } else { outputs }
    }

    fn can_precede(&self, task: Task<'g>) -> bool {
        let (result, input) = (task.results()[0], self.transform.inputs()[0]);
        let is_ours = |used: &Value<'g>| {
            let is_exact = used.producer().is_some_and(|it| it.task() == task);
            is_exact && (self.is_part(used.task()) || self.before.contains(&used.task()))
        };
        self.before.len() < MAX_TASKS
            && fits(task, input)
            && !result.is_observed()
            && result.uses().iter().all(is_ours)
    }

    fn can_follow(&self, task: Task<'g>) -> bool {
        let result = task.results()[0];
        let is_ready = |other: Task<'g>| {
            other.depth() < self.transform.depth()
                || self.is_part(other)
                || self.after.contains(&other)
        };
        let is_written = |value| self.tasks().any(|own| own.results()[0].may_overlap(value));
        let mut read = self.tasks().chain([task]).flat_map(Task::inputs);
        self.after.len() < MAX_TASKS
            && fits(task, self.transform.results()[0])
            && task.predecessors().into_iter().all(is_ready)
            && task.inputs().into_iter().all(|input| self.follows(input) || !is_written(input))
            && !is_written(result)
            && !read.any(|input| input.may_overlap(result))
    }

    /// Whether an `input` is at hand in the store.
    fn follows(&self, input: Value<'g>) -> bool {
        is_from(input, &self.after) || is_from(input, &self.parts)
    }

    fn is_part(&self, task: Task<'g>) -> bool {
        self.parts.contains(&task)
    }
}

fn is_from<'g>(input: Value<'g>, tasks: &[Task<'g>]) -> bool {
    input.producer().is_some_and(|result| tasks.contains(&result.task()))
}

/// Whether strides can lay all that `task` touches over the shape of a transform's `side`.
fn fits(task: Task<'_>, side: Value<'_>) -> bool {
    let mut tensors = [task.inputs(), task.results()].concat();
    tensors.retain(|value| value.literal().is_none());
    tensors.iter().all(|value| value.layout().reshaped(side.layout().shape()).is_some())
}

fn distinct<'g>(values: impl Iterator<Item = Value<'g>>) -> Vec<Value<'g>> {
    let mut found = Vec::<Value<'g>>::new();
    for value in values.filter(|value| value.literal().is_none()) {
        if !found.iter().any(|known| known.coincides(value)) {
            found.push(value);
        }
    }
    found
}
