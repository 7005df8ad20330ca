//! Grows every core at once, so that each task is in one kernel.
//!
//! The grower decides what is sound, and [`policy`] what the JIT's kernels take. This is only the
//! order in which they are asked: stores forwards, then loads backwards, then stores through views.

mod policy;

use std::collections::{BTreeMap, HashMap};

use kernweave_core::backend::Capabilities;
use kernweave_core::graph::TaskId;
use kernweave_core::planner::Ordered;
use kernweave_core::provider::fusion::Fusion;
use kernweave_core::provider::{GraphView, Value};

use crate::frame::Frame;

/// The tasks of one step.
pub(crate) struct Group<'g> {
    pub graph: &'g Ordered,
    pub fusion: Fusion<'g>,
    /// The tasks that are no loads. Each stage hands a result to the core of the next.
    pub stages: Vec<Stage<'g>>,
    /// One thread runs a group, so the kernel is fast only if a compiler can vectorise its loops.
    /// A branch for each element, or a strided store, would cost more than the pass that it saves.
    pub needs_simd: bool,
    /// Matrix hardware multiplies fragments.
    pub has_fragments: bool,
}

/// A core and its stores.
#[derive(Clone)]
pub(crate) struct Stage<'g> {
    pub frame: Frame<'g>,
    /// Those that take the frame's elements in its order.
    pub tasks: Vec<TaskId>,
    /// Sets of tasks that each take them through one view.
    pub viewed: Vec<Vec<TaskId>>,
}

impl<'g> Group<'g> {
    pub fn alone(graph: &'g Ordered, task: TaskId, device: Capabilities) -> Self {
        let fusion = Fusion::new([GraphView::new(graph).task(task)]);
        let stages = vec![Stage::of(&fusion, Frame::of(graph.task(task)))];
        Self {
            graph,
            fusion,
            stages,
            needs_simd: !device.thread_groups,
            has_fragments: device.fast_fragments,
        }
    }

    /// In order.
    pub fn tasks(&self) -> impl ExactSizeIterator<Item = TaskId> + use<'_, 'g> {
        self.fusion.tasks().map(|task| task.id())
    }

    /// That of the last stage.
    pub fn frame(&self) -> Frame<'g> {
        self.stages[self.stages.len() - 1].frame
    }
}

impl<'g> Stage<'g> {
    fn of(fusion: &Fusion<'g>, frame: Frame<'g>) -> Self {
        Self { frame, tasks: fusion.tasks().map(|task| task.id()).collect(), viewed: Vec::new() }
    }
}

/// The groups of the sorted `tasks`.
pub(crate) fn cover<'g>(
    graph: &'g Ordered,
    tasks: &[TaskId],
    device: Capabilities,
) -> Vec<Group<'g>> {
    let mut cover = Cover { graph, groups: BTreeMap::new(), owners: HashMap::new() };
    tasks.iter().for_each(|&task| cover.add(task, Group::alone(graph, task, device)));
    let mut order = Vec::from_iter(cover.groups.keys().copied());
    order.sort_by_cached_key(|id| cover.groups[id].tasks().last());
    order.iter().rev().for_each(|&id| cover.grow_backwards(id));
    order.iter().for_each(|&id| cover.store_through_view(id));
    cover.groups.into_values().map(|group| *group).collect()
}

struct Cover<'g> {
    graph: &'g Ordered,
    /// By the task that each began with.
    groups: BTreeMap<TaskId, Box<Group<'g>>>,
    owners: HashMap<TaskId, TaskId>,
}

impl<'g> Cover<'g> {
    /// Has the `group` of one `task` join as many as it can of the groups that it depends on.
    fn add(&mut self, task: TaskId, mut group: Group<'g>) {
        let earlier = self.graph.predecessors(task).filter_map(|it| self.owners.get(&it).copied());
        let mut feeders: Vec<_> = earlier.collect();
        feeders.sort_by_key(|id| (policy::priority(self.groups[id].frame()), *id));
        feeders.dedup();
        let mut id = task;
        for feeder in feeders {
            let Some(joint) = self.groups[&feeder].with_stores(&group, task) else { continue };
            // The first group to join lends its number, so a growing chain is not renumbered.
            if id == task {
                id = feeder
            } else {
                self.merge(id, feeder)
            }
            group = joint;
        }
        self.owners.insert(task, id);
        self.groups.insert(id, Box::new(group));
    }

    /// Takes in the groups that compute a group's inputs, as loads or as an earlier stage.
    fn grow_backwards(&mut self, id: TaskId) {
        let Some(group) = self.groups.get(&id) else { return };
        // An input comes up only after all that lie between it and the core.
        let mut pending = BTreeMap::from_iter(self.fed_inputs(id, group));
        while let Some((_, input)) = pending.pop_last() {
            let Some(feeders) = self.feeders(id, input) else { continue };
            let (group, others) =
                (&self.groups[&id], Vec::from_iter(feeders.iter().map(|it| &*self.groups[it])));
            let as_stage =
                || group.after_stage(others.first().filter(|_| others.len() == 1)?, input);
            if let Some(joint) = group.with_loads(&others).or_else(as_stage) {
                pending
                    .extend(feeders.iter().flat_map(|it| self.fed_inputs(*it, &self.groups[it])));
                self.replace(id, &feeders, joint);
            }
        }
    }

    /// Has an element-wise group join a core whose result it reads through a view.
    fn store_through_view(&mut self, id: TaskId) {
        let Some(group) = self.groups.get(&id).filter(|it| it.frame() == Frame::Flat) else {
            return;
        };
        let mut feeders = Vec::from_iter(
            self.fed_inputs(id, group).map(|((writer, ..), _)| self.owners[&writer]),
        );
        feeders.sort_unstable();
        feeders.dedup();
        let join = |feeder| Some((feeder, self.groups[&feeder].with_viewed_stores(group)?));
        if let Some((feeder, joint)) = feeders.into_iter().find_map(join) {
            self.replace(feeder, &[id], joint);
        }
    }

    /// The inputs of a group that other groups write. Each has a key that starts with its last writer.
    fn fed_inputs(
        &self,
        id: TaskId,
        group: &Group<'g>,
    ) -> impl Iterator<Item = ((TaskId, TaskId, usize), Value<'g>)> {
        let inputs = group.fusion.tasks().flat_map(|task| task.inputs());
        inputs.filter_map(move |input| {
            let writer = self
                .writers(input)
                .max()
                .filter(|it| self.owners.get(it).is_some_and(|&it| it != id))?;
            Some(((writer, input.task().id(), input.index()), input))
        })
    }

    /// The groups that write an `input` of the group `id`, if only other groups do.
    fn feeders(&self, id: TaskId, input: Value<'g>) -> Option<Vec<TaskId>> {
        let owner = |writer| self.owners.get(&writer).copied().filter(|&owner| owner != id);
        let mut feeders = self.writers(input).map(owner).collect::<Option<Vec<_>>>()?;
        feeders.sort_unstable();
        feeders.dedup();
        Some(feeders)
    }

    /// The tasks that may write some of an `input`.
    fn writers(&self, input: Value<'g>) -> impl Iterator<Item = TaskId> {
        let reader = input.task().id();
        let read = self.graph.task(reader).inputs[input.index()].view();
        self.graph.predecessors(reader).filter(move |&earlier| {
            self.graph
                .task(earlier)
                .results
                .iter()
                .any(|it| read.is_some_and(|read| read.may_overlap(it)))
        })
    }

    /// Makes the `joint` group the one called `id`, in the place of the `others` too.
    fn replace(&mut self, id: TaskId, others: &[TaskId], joint: Group<'g>) {
        others.iter().for_each(|&other| self.merge(id, other));
        self.groups.insert(id, Box::new(joint));
    }

    fn merge(&mut self, id: TaskId, other: TaskId) {
        let other = self.groups.remove(&other).expect("it owns tasks");
        self.owners.extend(other.tasks().map(|task| (task, id)));
    }
}
