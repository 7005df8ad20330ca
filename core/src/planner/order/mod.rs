//! The first stage: drops the tasks that repeat others or that nothing observes, and finds what the rest depend on.

mod access;
mod expressions;
mod function;
mod hazards;
mod prune;
mod rounding;

use std::fmt;
use std::ops::Range;
use std::sync::OnceLock;

pub use function::is_cheap;
use hazards::Flow;
use kernweave_jit::print::Dialect;

use super::{Dag, neighbours, predecessors, print_after};
use crate::Buffer;
use crate::graph::{Composite, Draft, Input, Nested, Role, Storage, StorageId, Task, TaskId};

/// The tasks that matter, in the user's order, with their dependencies.
#[derive(Clone)]
pub struct Ordered {
    storages: Vec<Storage>,
    tasks: Vec<Task>,
    composites: Vec<Composite>,
    flows: Vec<Flow>,
    dag: Dag,
    depths: Vec<usize>,
    /// By task. Telling takes a trace of it, and every provider asks many times.
    pure_maps: Vec<OnceLock<bool>>,
    /// The language of the device functions that providers ask for.
    dialect: &'static Dialect,
}

pub(super) fn order(draft: &Draft, dialect: &'static Dialect) -> Ordered {
    ordered(draft, dialect, false)
}

/// The body of a `task`. What one trip writes may be compared in the next, or after the last.
pub(super) fn order_body(task: &Task, nested: &Nested, dialect: &'static Dialect) -> Ordered {
    ordered(&nested.body, dialect, task.must_round || rounding::jumps(task))
}

fn ordered(draft: &Draft, dialect: &'static Dialect, results_decide: bool) -> Ordered {
    let shared = expressions::computed_once(draft);
    let (mut tasks, composites) = prune::observed_tasks(shared.as_ref().unwrap_or(draft));
    let (flows, dag) = hazards::trace(&draft.storages, &tasks);
    rounding::mark(&draft.storages, &mut tasks, &flows, &dag, results_decide);
    let mut depths = Vec::<usize>::with_capacity(tasks.len());
    for (id, task) in tasks.iter().enumerate() {
        let deepest = predecessors(&dag, id).map(|earlier| depths[earlier]).max().unwrap_or(0);
        depths.push(deepest + usize::from(!task.is_element_wise()));
    }
    let (storages, pure_maps) = (draft.storages.clone(), vec![OnceLock::new(); tasks.len()]);
    Ordered { storages, tasks, composites, flows, dag, depths, pure_maps, dialect }
}

impl Ordered {
    pub fn task(&self, id: TaskId) -> &Task {
        &self.tasks[id]
    }

    pub fn task_ids(&self) -> Range<TaskId> {
        0..self.tasks.len()
    }

    pub fn storage(&self, id: StorageId) -> &Storage {
        &self.storages[id]
    }

    pub fn storages(&self) -> &[Storage] {
        &self.storages
    }

    /// The tasks that must finish before this one starts.
    pub fn predecessors(&self, id: TaskId) -> impl Iterator<Item = TaskId> {
        predecessors(&self.dag, id)
    }

    pub fn successors(&self, id: TaskId) -> impl Iterator<Item = TaskId> {
        neighbours(&self.dag, id, petgraph::Outgoing)
    }

    /// The most tasks that are not element-wise on any path up to and including this one.
    pub fn depth(&self, id: TaskId) -> usize {
        self.depths[id]
    }

    /// Whether a step of the sorted `tasks` must write this result of one of them to memory.
    pub fn used_outside(&self, id: TaskId, result: usize, tasks: &[TaskId]) -> bool {
        let uses = &self.flows[id].uses[result];
        uses.observed
            || uses.readers.iter().any(|reader| tasks.binary_search(&reader.task).is_err())
    }

    /// The task or the decomposed call that providers know by this number, and its tasks.
    pub(super) fn call(&self, id: usize) -> (&Task, Range<TaskId>) {
        match id.checked_sub(self.tasks.len()) {
            None => (&self.tasks[id], id..id + 1),
            Some(index) => (&self.composites[index].call, self.composites[index].parts.clone()),
        }
    }

    /// The call that the user made, of which this task may be one part.
    pub(super) fn outermost_call(&self, id: TaskId) -> &Task {
        let wholes = self.composites.iter().filter(|whole| whole.parts.contains(&id));
        wholes.max_by_key(|whole| whole.parts.len()).map_or(&self.tasks[id], |whole| &whole.call)
    }

    /// The decomposed calls, by first task.
    pub(super) fn composites(&self) -> &[Composite] {
        &self.composites
    }

    /// The decomposed calls that the sorted `tasks` start with, and hold whole. The longest is last.
    pub(super) fn composites_at_start(&self, tasks: &[TaskId]) -> impl Iterator<Item = &Composite> {
        let starts_here = self.composites.partition_point(|whole| whole.parts.start < tasks[0]);
        self.composites[starts_here..]
            .iter()
            .take_while(|whole| whole.parts.start == tasks[0])
            .filter(|whole| tasks.get(whole.parts.len() - 1) == Some(&(whole.parts.end - 1)))
    }

    /// The same graph, with other `buffers` for some of its constants.
    pub(super) fn with_constants(&self, buffers: Vec<(StorageId, Buffer)>) -> Self {
        let mut graph = self.clone();
        for (storage, buffer) in buffers {
            graph.storages[storage].role = Role::Buffer { buffer, constant: true, written: false };
        }
        graph
    }

    pub(super) fn can_be_tried(&self, tasks: &[TaskId]) -> bool {
        tasks.iter().all(|&task| self.task(task).can_be_tried())
    }

    /// The operations that the sorted `tasks` carry out. A decomposed call that is there whole goes
    /// by its own name.
    pub(crate) fn operation_names(&self, tasks: &[TaskId]) -> Vec<String> {
        let (mut names, mut rest) = (Vec::new(), tasks);
        while let Some(&first) = rest.first() {
            let whole = self.composites_at_start(rest).last();
            let (task, len) = whole.map_or((&self.tasks[first], 1), |w| (&w.call, w.parts.len()));
            // Some parts of a standard operation go by its name, once.
            let part_of = task.standard_call.as_deref().filter(|_| whole.is_none());
            if part_of.is_none_or(|call| names.last().is_none_or(|last| last != call)) {
                names.push(part_of.unwrap_or(&task.operation.name).to_owned());
            }
            rest = &rest[len..];
        }
        names
    }
}

impl fmt::Display for Ordered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (id, task) in self.tasks.iter().enumerate() {
            let results: Vec<_> = task.results.iter().map(ToString::to_string).collect();
            let inputs = task.inputs.iter().map(|input| match input {
                Input::View(view) => view.to_string(),
                Input::Literal(number) => number.to_string(),
            });
            let attributes = task.attributes.iter().map(|(name, value)| format!("{name}={value}"));
            let (results, name) = (results.join(", "), &task.operation.name);
            let arguments = inputs.chain(attributes).collect::<Vec<_>>().join(", ");
            let after = print_after(self.predecessors(id));
            writeln!(f, "{id:>4}  {results} = {name}({arguments}){after}")?;
        }
        Ok(())
    }
}
