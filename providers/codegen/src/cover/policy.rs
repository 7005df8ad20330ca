//! What each family of the JIT's kernels can take, and how much.

use kernweave_core::graph::{Task, TaskId};
use kernweave_core::ops::{Positional, Primitive};
use kernweave_core::planner::is_cheap;
use kernweave_core::provider::fusion::{InPlace, Policy, Waits};
use kernweave_core::provider::host::GraphAccess;
use kernweave_core::provider::{Layout, Value};

use super::{Group, Stage};
use crate::frame::{Frame, domain, positional, reads_element_wise};
use crate::matmul::gemv::{MAX_ROWS, SLAB_BYTES, narrow_side};

/// Bounds a kernel's compile time and its number of arguments.
const MAX_TASKS: usize = 64;

/// Where a row is too long to keep, each of a CPU's sweeps computes again what all before it did.
const MAX_CPU_REDUCTIONS: usize = 6;

/// A sparse product's phase may join every earlier reduction again, so a long chain of them is cut.
const MAX_SPARSE_REDUCTIONS: usize = 6;

/// Enough for a filter. More would save little, and take long to compile.
const MAX_TRANSFORMS: usize = 2;

/// A task tries the groups that it depends on in this order, since joining a core saves the most.
pub(super) fn priority(frame: Frame<'_>) -> usize {
    match frame {
        Frame::Sparse(_) => 0,
        Frame::Flat => 2,
        _ => 1,
    }
}

fn policy(frame: Frame<'_>) -> Policy {
    let in_place = match frame {
        Frame::Transform(_) => InPlace::Never,
        Frame::Sparse(_) => InPlace::Operands,
        _ => InPlace::Results,
    };
    Policy::new(MAX_TASKS - 1).waits(Waits::InOrder).in_place(in_place).through_views()
}

impl<'g> Group<'g> {
    /// With the `later` group, which ends in `task`, in one frame.
    pub(super) fn with_stores(&self, later: &Self, task: TaskId) -> Option<Self> {
        let is_single_task = later.tasks().len() == 1;
        // The frame is that of whichever side has a core, even if that comes second.
        let (core, stores) = match (self.frame(), later.frame()) {
            _ if !matches!(Frame::of(self.graph.task(task)), Frame::Flat | Frame::Rows { .. }) => {
                return None;
            }
            (Frame::Alone, _) => return None,
            (Frame::Product(_), _) if self.is_delayed_by(&[task]) => return None,
            (Frame::Sparse(_), Frame::Flat | Frame::Rows { .. }) if is_single_task => (self, later),
            (Frame::Rows { .. }, Frame::Flat) => (self, later),
            (Frame::Flat, Frame::Rows { .. }) => (later, self),
            (ours @ Frame::Rows { .. }, theirs) if ours == theirs => (self, later),
            (_, Frame::Flat) if self.len() == later.len() => (self, later),
            (Frame::Flat, _) if self.len() == later.len() => (later, self),
            _ => return None,
        };
        let frame = core.frame();
        let place =
            |value: Value<'g>| frame.place(value.layout()).filter(|_| self.is_element_wise(value));
        let fits = |value: Value<'g>| {
            value.literal().is_some() || !self.is_element_wise(value) || place(value).is_some()
        };
        let fusion =
            core.fusion.with_stores(&stores.fusion, policy(frame), |value, _| place(value))?;
        let joint = Self { stages: vec![Stage::of(&fusion, frame)], fusion, ..*self };
        let mut operands =
            stores.fusion.tasks().flat_map(|it| [it.inputs(), it.results()]).flatten();
        // Lowering is slow, and only a `take` or a `put` can fail it once the layouts fit.
        let can_lower =
            || stores.members().all(|task| positional(task).is_none()) || joint.lower().is_some();
        let suits =
            frame == Frame::Flat || (operands.all(fits) && can_lower() && joint.suits_its_core());
        (suits && !joint.scatters_costly_work()).then_some(joint)
    }

    /// With the `others` as loads, where the kernel can evaluate them and that pays.
    pub(super) fn with_loads(&self, others: &[&Self]) -> Option<Self> {
        let is_pure =
            |it: &&Self| it.frame() == Frame::Flat || it.members().all(Task::only_allocates);
        (self.frame() != Frame::Alone && others.iter().all(is_pure)).then_some(())?;
        let others = Vec::from_iter(others.iter().map(|other| &other.fusion));
        let fusion = self.fusion.with_loads(&others, policy(self.frame()))?;
        Self { fusion, stages: self.stages.clone(), ..*self }.if_lowered()
    }

    /// With `first` as a stage that hands the first core this `input`.
    pub(super) fn after_stage(&self, first: &Self, input: Value<'g>) -> Option<Self> {
        let reader = input.task().id();
        let suits = self.stages[0].tasks.contains(&reader)
            && !self.is_element_wise(input)
            && match (first.frame(), Frame::of(self.graph.task(reader))) {
                (Frame::Transform(_), Frame::Transform(_)) => self.stages.len() < MAX_TRANSFORMS,
                (_, Frame::Product(_)) => first.is_prologue_for(input),
                _ => false,
            };
        suits.then_some(())?;
        let is_input = |it: Value<'g>| it.task() == input.task() && it.index() == input.index();
        let fusion = first.fusion.followed_by(&self.fusion, policy(self.frame()), is_input)?;
        Self { fusion, stages: [&first.stages[..], &self.stages].concat(), ..*self }.if_lowered()
    }

    /// With an element-wise group that reads a result through a view.
    pub(super) fn with_viewed_stores(&self, later: &Self) -> Option<Self> {
        let (frame, tasks) = (self.frame(), &later.stages[0].tasks);
        let suits = !matches!(frame, Frame::Flat | Frame::Alone)
            && !self.is_delayed_by(&Vec::from_iter(later.tasks()))
            && later.fusion.updates().iter().all(|&read| !self.is_element_wise(read))
            && (!matches!(frame, Frame::Rows { .. }) || self.fusion.updates().is_empty());
        suits.then_some(())?;
        let is_last_stage = |result: &Value<'g>| {
            self.stages[..self.stages.len() - 1]
                .iter()
                .all(|it| !it.tasks.contains(&result.task().id()))
        };
        let hands_over =
            |input| self.is_element_wise(input) && input.writers().iter().all(is_last_stage);
        let fusion = self.fusion.followed_by(&later.fusion, policy(frame), hands_over)?;
        let mut stages: Vec<Stage<'g>> = self.stages.clone();
        stages.last_mut()?.viewed.push(tasks.clone());
        Self { fusion, stages, ..*self }.if_lowered()
    }

    fn if_lowered(self) -> Option<Self> {
        (!self.scatters_costly_work() && self.lower().is_some()).then_some(self)
    }

    /// Whether the branch of a `put` would keep more than a copy from being vectorised.
    fn scatters_costly_work(&self) -> bool {
        self.needs_simd
            && self.members().any(|task| positional(task) == Some(Positional::Put))
            && !self.members().all(is_cheap)
    }

    fn members(&self) -> impl Iterator<Item = &'g Task> + use<'_, 'g> {
        self.tasks().map(|id| self.graph.task(id))
    }

    /// The elements of its frame.
    fn len(&self) -> usize {
        let flat = || domain(self.graph.task(self.stages[0].tasks[0])).layout.len();
        self.frame().shapes()[0].map_or_else(flat, |shape| shape.iter().product())
    }

    /// Whether each element of a task's `value` belongs to the thread that has that element of the frame.
    fn is_element_wise(&self, value: Value<'g>) -> bool {
        let task = self.graph.task(value.task().id());
        match value.is_result() {
            true => positional(task) != Some(Positional::Put),
            false => reads_element_wise(task, value.index()),
        }
    }

    /// Whether these `tasks` would make its core wait for one that could run beside it. A scatter
    /// waits only for the pass over its positions.
    fn is_delayed_by(&self, tasks: &[TaskId]) -> bool {
        let graph = self.graph;
        let depth = self.tasks().map(|id| graph.depth(id)).max().unwrap_or(0);
        let is_outside = |&id: &TaskId| !tasks.contains(&id) && self.tasks().all(|own| own != id);
        let scatters = tasks.iter().any(|&id| positional(graph.task(id)) == Some(Positional::Put));
        let mut awaited = tasks.iter().flat_map(|&id| graph.predecessors(id)).filter(is_outside);
        !scatters && awaited.any(|other| graph.depth(other) >= depth)
    }

    fn suits_its_core(&self) -> bool {
        let (len, is_map) = (self.len(), |task: &Task| Frame::of(task) == Frame::Flat);
        match self.frame() {
            Frame::Rows { .. } => {
                if self.needs_simd
                    && self.members().filter(|it| !is_map(it)).count() > MAX_CPU_REDUCTIONS
                {
                    return false;
                }
                let updates = self.fusion.updates();
                let has_one_reader =
                    |it: &Value<'g>| it.layout().len() == len && !it.layout().repeats();
                // A thread past the end of an updated row computes on zeros, which must do no harm.
                let cannot_fail = |id| !is_map(self.graph.task(id)) || self.graph.is_pure_map(id);
                updates.is_empty()
                    || (updates.iter().all(has_one_reader) && self.tasks().all(cannot_fail))
            }
            Frame::Sparse(_) => {
                let singles = || self.members().filter(|task| domain(task).layout.len() < len);
                let is_product = |task: &&Task| matches!(Frame::of(task), Frame::Sparse(_));
                let operands = || self.members().filter(is_product).flat_map(Task::reads);
                let reductions =
                    || self.members().filter(|task| !is_map(task) && !is_product(task));
                // Only a store of every element can wait for a later phase.
                singles().all(|task| operands().all(|read| !read.may_overlap(&task.results[0])))
                    && singles().next().is_none_or(|first| !is_map(first))
                    && reductions().all(|task| task.results[0].layout.len() == 1)
                    && reductions().count() <= MAX_SPARSE_REDUCTIONS
            }
            _ => true,
        }
    }

    /// Whether every group of a GEMV's threads can run it again, to compute the narrow side `input`.
    fn is_prologue_for(&self, input: Value<'g>) -> bool {
        let (graph, id) = (self.graph, input.task().id());
        let product = graph.task(id);
        let (Some(Primitive::Matmul), &[.., m, n], Some(narrow)) = (
            product.operation.primitive(),
            product.results[0].layout.shape(),
            product.inputs[input.index()].view(),
        ) else {
            return false;
        };
        let results = self.members().map(|task| &task.results[0]);
        let Some(result) = results.filter(|it| it.may_overlap(narrow)).last() else { return false };
        let fits = match self.frame() {
            Frame::Flat => true,
            // A reduction needs whole rows, so all of its result must fit in a group's memory.
            Frame::Rows { kept, .. } => {
                result.layout.len() == self.len()
                    && result.layout.len() * result.dtype.size() <= SLAB_BYTES
                    && kept.iter().product::<usize>() <= MAX_ROWS
            }
            _ => false,
        };
        // Products that share an input run side by side, and would wait for the one that computed it.
        let runs_beside = |other: TaskId| {
            other != id
                && matches!(Frame::of(graph.task(other)), Frame::Product(_))
                && graph.depth(other) <= graph.depth(id)
        };
        fits && narrow_side(m, n) == Some(input.index())
            && is_all_of(&narrow.layout, &result.layout)
            && self.fusion.updates().is_empty()
            && !self.tasks().flat_map(|task| graph.successors(task)).any(runs_beside)
    }
}

/// Whether `view` has just the elements of the dense `result`, in any order and any number of
/// times. An element's position in the view is then its number in the prologue.
fn is_all_of(view: &Layout, result: &Layout) -> bool {
    let distinct = Layout::from_axes(view.axes().filter(|&(_, stride)| stride > 0), view.offset());
    result.is_dense() && distinct.covers(result) && result.covers(&distinct)
}
