//! A partition of the tasks into steps, which stays acyclic as steps are swapped.

use std::collections::HashMap;

use petgraph::algo::toposort;
use petgraph::graphmap::DiGraphMap;

use crate::graph::TaskId;
use crate::planner::{Ordered, Step};

pub(super) type PartId = usize;

/// The steps that a swap may move for each of its tasks, which keeps choosing linear in the offers.
const MOVES_PER_TASK: usize = 16;

/// Sorting by this gives an order to run in. It starts as the step's last task; the second number
/// orders the steps that swaps have moved there.
type Position = (TaskId, usize);

#[derive(Clone)]
pub(super) struct Cover<'g> {
    graph: &'g Ordered,
    /// The part that holds each task. Parts that were swapped out hold none.
    owners: Vec<PartId>,
    parts: Vec<Part>,
    moves: usize,
}

#[derive(Clone)]
struct Part {
    /// `None` for a task that the JIT cannot run and that no provider has taken yet.
    step: Option<Step>,
    tasks: Vec<TaskId>,
    position: Position,
}

/// A swap that is known to leave the cover acyclic.
pub(super) struct Swap {
    pub steps: Vec<Step>,
    /// The new steps, numbered from the end of the parts, and the old ones that must follow them.
    order: Vec<PartId>,
    anchor: TaskId,
}

impl<'g> Cover<'g> {
    pub fn new(graph: &'g Ordered, steps: Vec<Step>) -> Self {
        let owners = vec![PartId::MAX; graph.task_ids().len()];
        let mut cover = Self { graph, owners, parts: Vec::new(), moves: 0 };
        steps.into_iter().for_each(|step| cover.add(step.tasks.clone(), Some(step)));
        for task in graph.task_ids() {
            if cover.owners[task] == PartId::MAX {
                cover.add(vec![task], None);
            }
        }
        cover
    }

    /// The step that runs `task`, if one does.
    pub fn step_of(&self, task: TaskId) -> Option<&Step> {
        self.parts[self.owners[task]].step.as_ref()
    }

    /// The steps that hold any of `tasks`.
    pub fn steps_holding(&self, tasks: &[TaskId]) -> Vec<&Step> {
        let mut parts: Vec<_> = tasks.iter().map(|&task| self.owners[task]).collect();
        parts.sort_unstable();
        parts.dedup();
        parts.into_iter().filter_map(|part| self.parts[part].step.as_ref()).collect()
    }

    /// Checks that `steps` can replace those that now hold their tasks, or says why not.
    ///
    /// A cycle through the new steps can only pass steps that come before the last of the old
    /// ones, so the search stays within that window.
    pub fn propose(&self, steps: Vec<Step>) -> Result<Swap, &'static str> {
        let first_new = self.parts.len();
        let numbered = || steps.iter().zip(first_new..);
        let new_owners: HashMap<_, _> = numbered()
            .flat_map(|(step, id)| step.tasks.iter().map(move |&task| (task, id)))
            .collect();
        let places = || new_owners.keys().map(|&task| self.parts[self.owners[task]].position.0);
        let anchor = places().max().unwrap_or(0);
        // An offer for a single step is never turned away, so that a pin can rely on it.
        let budget = if places().all(|place| place == anchor) {
            usize::MAX
        } else {
            MOVES_PER_TASK * new_owners.len()
        };

        let mut moved = DiGraphMap::<PartId, ()>::new();
        let mut pending: Vec<_> = numbered().map(|(_, id)| moved.add_node(id)).collect();
        while let Some(part) = pending.pop() {
            if moved.node_count() > budget {
                return Err("too many other steps would have to wait for it");
            }
            let tasks =
                self.parts.get(part).map_or_else(|| &steps[part - first_new].tasks, |p| &p.tasks);
            for successor in tasks.iter().flat_map(|&task| self.graph.successors(task)) {
                let next = new_owners.get(&successor).copied().unwrap_or(self.owners[successor]);
                if next != part && self.parts.get(next).is_none_or(|old| old.position.0 <= anchor) {
                    pending.extend((!moved.contains_node(next)).then_some(next));
                    moved.add_edge(part, next, ());
                }
            }
        }
        let order =
            toposort(&moved, None).map_err(|_| "another step must run between its tasks")?;
        Ok(Swap { steps, order, anchor })
    }

    pub fn apply(&mut self, swap: Swap) {
        swap.steps.into_iter().for_each(|step| self.add(step.tasks.clone(), Some(step)));
        for part in swap.order {
            self.moves += 1;
            self.parts[part].position = (swap.anchor, self.moves);
        }
    }

    /// The steps, in an order to run in.
    pub fn into_steps(self) -> Vec<Step> {
        let parts = self.parts.into_iter().enumerate();
        let mut current: Vec<_> =
            parts.filter(|(id, part)| self.owners[part.tasks[0]] == *id).collect();
        current.sort_by_key(|(_, part)| part.position);
        current.into_iter().filter_map(|(_, part)| part.step).collect()
    }

    fn add(&mut self, tasks: Vec<TaskId>, step: Option<Step>) {
        tasks.iter().for_each(|&task| self.owners[task] = self.parts.len());
        let position = (tasks[tasks.len() - 1], 0);
        self.parts.push(Part { step, tasks, position });
    }
}
