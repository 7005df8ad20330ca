//! Groups tasks into kernels: element-wise tasks of one size, after at most one matrix product.
//!
//! Tasks are taken in order, and each joins the groups that it depends on and that nothing else
//! has depended on yet. A group with no dependants cannot close a cycle, so no search is needed.

use std::collections::HashMap;

use kernweave_core::graph::{Task, TaskId, View};
use kernweave_core::ops::Primitive;
use kernweave_core::planner::Ordered;

/// Bounds a kernel's compile time and its number of arguments.
const MAX_TASKS: usize = 64;

#[derive(Default)]
struct Group {
    /// In order. Empty once the group has joined another.
    tasks: Vec<TaskId>,
    product: Option<TaskId>,
    /// Something outside depends on it, so it takes no more tasks.
    closed: bool,
}

pub(crate) fn fuse(graph: &Ordered, tasks: &[TaskId]) -> Vec<Vec<TaskId>> {
    let mut groups = Vec::<Group>::new();
    let mut owners = HashMap::<TaskId, usize>::with_capacity(tasks.len());
    for &task in tasks {
        let product = is_product(graph.task(task)).then_some(task);
        let mut group = Group { tasks: vec![task], product, closed: false };
        let mut feeders: Vec<_> =
            graph.predecessors(task).filter_map(|t| owners.get(&t).copied()).collect();
        // Products first: an epilogue saves more than any other merge.
        feeders.sort_by_key(|&id| (groups[id].product.is_none(), id));
        feeders.dedup();

        let mut id = groups.len();
        for feeder in feeders.into_iter().filter(|_| product.is_none()) {
            let other = &mut groups[feeder];
            other.closed = other.closed || other.has_dependant_before(graph, task);
            if !other.closed && !other.is_delayed_by(graph, task) && group.suits(graph, other) {
                let joined = std::mem::take(other);
                // The first group to join lends its number, so a growing chain is not renumbered.
                if id == groups.len() {
                    id = feeder;
                } else {
                    owners.extend(joined.tasks.iter().map(|&member| (member, id)));
                }
                group.product = group.product.or(joined.product);
                group.tasks.extend(joined.tasks);
                group.tasks.sort();
            }
        }
        owners.insert(task, id);
        match groups.get_mut(id) {
            Some(slot) => *slot = group,
            None => groups.push(group),
        }
    }
    groups.into_iter().map(|group| group.tasks).filter(|tasks| !tasks.is_empty()).collect()
}

fn is_product(task: &Task) -> bool {
    matches!(task.operation.primitive(), Some(Primitive::Matmul))
}

/// Each view of a task, and whether it is written.
fn accesses(task: &Task) -> impl Iterator<Item = (&View, bool)> {
    task.reads().map(|view| (view, false)).chain(task.results.iter().map(|view| (view, true)))
}

impl Group {
    fn holds(&self, task: TaskId) -> bool {
        self.tasks.binary_search(&task).is_ok()
    }

    fn members<'g>(&self, graph: &'g Ordered) -> impl Iterator<Item = &'g Task> {
        self.tasks.iter().map(|&task| graph.task(task))
    }

    fn has_dependant_before(&self, graph: &Ordered, task: TaskId) -> bool {
        let mut dependants = self.tasks.iter().flat_map(|&member| graph.successors(member));
        dependants.any(|dependant| dependant < task && !self.holds(dependant))
    }

    /// Whether `task` would make this group's product wait for one that could run beside it.
    fn is_delayed_by(&self, graph: &Ordered, task: TaskId) -> bool {
        self.product.is_some_and(|product| {
            let mut others = graph.predecessors(task).filter(|&other| !self.holds(other));
            others.any(|other| graph.depth(other) >= graph.depth(product))
        })
    }

    /// Whether one thread can carry an element through the tasks of both groups.
    fn suits(&self, graph: &Ordered, other: &Self) -> bool {
        let len = |group: &Self| graph.task(group.tasks[0]).results[0].layout.len();
        let follows = |epilogue: &Self, product: TaskId| {
            let shape = graph.task(product).results[0].layout.shape();
            let mut views = epilogue.members(graph).flat_map(accesses);
            epilogue.product.is_none()
                && views.all(|(view, _)| view.layout.reshaped(shape).is_some())
        };
        self.tasks.len() + other.tasks.len() <= MAX_TASKS
            && len(self) == len(other)
            && self.product.is_none_or(|product| follows(other, product))
            && other.product.is_none_or(|product| follows(self, product))
            && self.members(graph).all(|a| other.members(graph).all(|b| meet_element_wise(a, b)))
    }
}

/// Whether the two share written memory only where each element is one thread's alone.
fn meet_element_wise(a: &Task, b: &Task) -> bool {
    accesses(a).all(|(ours, we_write)| {
        accesses(b).all(|(theirs, they_write)| {
            // Every thread of a product reads a whole row and column.
            let private = || (we_write || !is_product(a)) && (they_write || !is_product(b));
            !((we_write || they_write) && ours.may_overlap(theirs))
                || (private() && ours.coincides(theirs))
        })
    })
}
