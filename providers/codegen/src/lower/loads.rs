//! Lowers loads: functions from an element of the frame to a value, over any views of their parts.

use std::collections::HashMap;

use kernweave_core::graph::{Task, TaskId, View};
use kernweave_core::ops::{Positional, Primitive};
use kernweave_core::planner::is_cheap;
use kernweave_core::provider::host::GraphAccess;
use kernweave_core::provider::{Layout, Value};

use super::Lowering;
use super::placement::{Extension, Placement};
use super::stores::axis_of;
use crate::cover::Group;
use crate::frame::{POSITIONS, TABLE, positional};
use crate::operand::{Kind, WIDEST_ACCESS};
use crate::region::{Node, Source};

/// Bounds a kernel's compile time. A task has an operand for each view that it is read through.
const MAX_OPERANDS: usize = 160;

/// The most views and gathers between a task and its core. Each gather is a load that the next waits for.
/// Windows over an image that is padded from its own elements take seven.
const MAX_VIEWS: usize = 8;

/// A task is repeated if it is evaluated more often than this for each of its elements.
const REPEATED: f64 = 1.25;

/// A load may repeat so many tasks, which read so many elements for each that it gives.
const MAX_REPEATED_TASKS: usize = 12;
const MAX_REPEATED_READS: f64 = 2.0;

/// A read that serves so many of a load's elements, as an index or a group's scale does, costs nothing.
const SHARED_READ: usize = 32;

/// How a kernel reads the elements of a load.
#[derive(Clone, Copy)]
pub(super) enum Demand {
    Once,
    Often,
    /// Some of them often, and others never.
    Irregular,
}

/// Where a task of a load is evaluated, and how much.
#[derive(Clone)]
struct Site<'g> {
    at: Placement<'g>,
    /// Its evaluations for each of the whole load's.
    share: f64,
    /// Some of its elements may never be evaluated.
    is_partial: bool,
}

#[derive(Default)]
pub(super) struct Loads<'g> {
    /// The operand of each view that has been loaded.
    known: Vec<(&'g View, Placement<'g>, usize)>,
    costs: Vec<Cost<'g>>,
}

/// What one load does.
struct Cost<'g> {
    evaluations: f64,
    /// Its elements, with those of a broadcast once.
    distinct: usize,
    /// Each task at each of its sites, and its operand.
    tasks: Vec<(TaskId, Site<'g>, usize)>,
    /// Each read from memory: by which task, and how often for each element that the load gives.
    reads: Vec<(TaskId, f64)>,
}

impl Loads<'_> {
    /// Whether they are better than passes through memory. Repeating a task is, only if it is cheap.
    pub fn are_worth_fusing(&self, group: &Group<'_>) -> bool {
        let (graph, mut evaluations) = (group.graph, HashMap::<TaskId, f64>::new());
        for cost in &self.costs {
            for (task, site, _) in &cost.tasks {
                *evaluations.entry(*task).or_default() += cost.evaluations * site.share;
            }
        }
        let is_repeated = |id: &TaskId| {
            evaluations[id] > REPEATED * graph.task(*id).results[0].layout.len() as f64
        };
        // A CPU has little arithmetic to spare, beyond that on a gather's indices.
        let may_repeat = |task: &Task| {
            let dtype = task.results[0].dtype;
            let is_arithmetic =
                positional(task).is_none() && (dtype.is_float() || dtype.is_complex());
            is_cheap(task) && !(group.needs_simd && is_arithmetic)
        };
        self.costs.iter().all(|cost| {
            let repeated = Vec::from_iter(cost.tasks.iter().map(|it| it.0).filter(is_repeated));
            let reads = cost.reads.iter().filter(|(task, _)| repeated.contains(task));
            // An `arange` is a coordinate that the kernel has anyway.
            let works = |id: &&TaskId| positional(graph.task(**id)) != Some(Positional::Arange);
            repeated.iter().filter(works).count() <= MAX_REPEATED_TASKS
                && reads.map(|(_, share)| share).sum::<f64>() <= MAX_REPEATED_READS
                && repeated.iter().all(|&id| may_repeat(graph.task(id)))
        })
    }
}

impl<'g> Lowering<'_, 'g> {
    /// The operand for an `input` that no node gives.
    pub(super) fn load(
        &mut self,
        input: Value<'g>,
        at: &Placement<'g>,
        demand: Demand,
    ) -> Option<usize> {
        let view = self.view(input)?;
        match self.group.fusion.is_loaded(input) || !at.bounds.is_empty() {
            true => self.whole_load(view, at, demand, |this, site| this.input(input, site)),
            false => self.memory(view, at, false),
        }
    }

    /// The operand that gives the result of an `arange` or a `take`.
    pub(super) fn load_result(&mut self, id: TaskId, at: &Placement<'g>) -> Option<usize> {
        let result = &self.group.graph.task(id).results[0];
        self.whole_load(result, at, Demand::Once, |this, site| this.result(id, site))
    }

    fn whole_load(
        &mut self,
        view: &'g View,
        at: &Placement<'g>,
        demand: Demand,
        lower: impl FnOnce(&mut Self, &Site<'g>) -> Option<usize>,
    ) -> Option<usize> {
        let is_same = |it: &&(&View, Placement<'g>, usize)| it.0 == view && it.1 == *at;
        if let Some(&(.., operand)) = self.loads.known.iter().find(is_same) {
            return Some(operand);
        }
        // Only the core's schedule knows how often, so all of the load counts as repeated.
        let times = if matches!(demand, Demand::Once) { 1.0 } else { f64::INFINITY };
        self.loads.costs.push(Cost {
            evaluations: times * view.layout.len() as f64,
            distinct: view.layout.distinct_len(),
            tasks: Vec::new(),
            reads: Vec::new(),
        });
        let (first, mut site) = (
            self.accesses.len(),
            Site { at: at.clone(), share: 1.0, is_partial: matches!(demand, Demand::Irregular) },
        );
        let bounds = std::mem::take(&mut site.at.bounds);
        let mut inside = lower(self, &site)?;
        if !bounds.is_empty() {
            inside = self.inner(view, &site, Kind::Select { bounds, inside, outside: None })?;
        }

        // A kernel should walk it as it would the tensor in memory that has as many elements.
        let own = at.place(&view.layout)?.0;
        let parts = self.region.operands[first..].iter().filter(|part| part.memory_len().is_some());
        let mut layouts = parts.map(|part| &part.layout);
        let layout =
            layouts.find(|it| it.distinct_len() == own.distinct_len()).unwrap_or(&own).clone();
        let operand = self.computed(view.dtype, layout, Kind::Load(inside));
        self.region.operands[operand].alignment = WIDEST_ACCESS;
        self.loads.known.push((view, at.clone(), operand));
        Some(operand)
    }

    fn input(&mut self, input: Value<'g>, site: &Site<'g>) -> Option<usize> {
        let (graph, view) = (self.group.graph, self.view(input)?);
        if !self.group.fusion.is_loaded(input) {
            let (count, operand) = (self.accesses.len(), self.memory(view, &site.at, false)?);
            let is_shared =
                view.layout.distinct_len() <= self.cost().distinct.div_ceil(SHARED_READ);
            let counts = operand == count && !is_shared;
            self.cost().reads.extend(counts.then_some((input.task().id(), site.share)));
            return Some(operand);
        }
        // The last writer that has all of the elements lies under those after it.
        let (read, writers) = (&view.layout, input.writers());
        let holds_all = |it: &Value<'g>| read.through(it.layout(), it.layout()).is_some();
        let is_empty = |it: &Value<'g>| graph.task(it.task().id()).only_allocates();
        let (hidden, layers) = writers.split_at(writers.iter().rposition(holds_all)?);
        let (base, parts) = layers.split_first().filter(|_| hidden.iter().all(is_empty))?;

        let (whole, is_partial) =
            (base.layout(), site.is_partial || read.distinct_len() < base.layout().len());
        let share = |len: usize| site.share * len as f64 / whole.len() as f64;
        let mut so_far = None;
        if !is_empty(base) {
            let left = whole.len().saturating_sub(parts.iter().map(|it| it.layout().len()).sum());
            let (at, is_partial) = (site.at.through(read, whole), is_partial || !parts.is_empty());
            so_far = Some(
                self.result(base.task().id(), &Site { at, share: share(left.max(1)), is_partial })?,
            );
        }
        for (nth, part) in parts.iter().enumerate() {
            let extension = Extension::new(part.layout(), whole)?;
            let at = site.at.through(read, &extension.whole);
            let bounds = self.bounds(&extension, &at)?;
            let is_partial =
                is_partial || parts[nth + 1..].iter().any(|later| later.may_overlap(*part));
            let own = Site {
                at: at.extending(&extension),
                share: share(part.layout().len()),
                is_partial,
            };
            let inside = self.result(part.task().id(), &own)?;
            so_far =
                Some(self.inner(view, site, Kind::Select { bounds, inside, outside: so_far })?);
        }
        so_far
    }

    fn result(&mut self, id: TaskId, site: &Site<'g>) -> Option<usize> {
        let is_same = |it: &&(TaskId, Site<'g>, usize)| it.0 == id && it.1.at == site.at;
        if let Some(&(.., operand)) = self.cost().tasks.iter().find(is_same) {
            return Some(operand);
        }
        (self.accesses.len() < MAX_OPERANDS && site.at.depth() <= MAX_VIEWS).then_some(())?;
        let (graph, inputs) = (self.group.graph, self.task(id).inputs());
        let (task, result) = (graph.task(id), &graph.task(id).results[0]);
        let operand = match task.operation.primitive()? {
            // An element that would fail must be evaluated.
            Primitive::Map(_) if !site.is_partial || graph.is_pure_map(id) => {
                let source = |input: Value<'g>| match input.literal() {
                    Some(number) => Some(Source::Literal(number)),
                    None => self.input(input, site).map(Source::Operand),
                };
                let sources = inputs.into_iter().map(source).collect::<Option<_>>()?;
                self.inner(
                    result,
                    site,
                    Kind::Map(Node { must_round: true, ..self.node(id, sources) }),
                )?
            }
            Primitive::Positional(Positional::Arange) => {
                self.position(&Layout::dense(result.layout.shape()), &site.at)?
            }
            Primitive::Positional(Positional::Take) => {
                let (axis, positions) = (axis_of(task)?, self.input(inputs[POSITIONS], site)?);
                let at = site.at.taking(
                    inputs[TABLE].layout().shape(),
                    axis,
                    result.layout.shape()[axis],
                    positions,
                );
                let element = self.input(inputs[TABLE], &Site { at, is_partial: true, ..*site })?;
                self.inner(result, site, Kind::Take { positions, element })?
            }
            _ => return None,
        };
        self.cost().tasks.push((id, site.clone(), operand));
        Some(operand)
    }

    /// An operand that stands for a `view`, and that no layout says anything about.
    fn inner(&mut self, view: &View, site: &Site<'g>, kind: Kind) -> Option<usize> {
        let everywhere = |len| Layout::from_axes([(len, 0)], 0);
        let len = site.at.in_frames_order(&everywhere(view.layout.len()))?.0.len();
        Some(self.computed(view.dtype, site.at.frame.place(&everywhere(len))?, kind))
    }

    fn cost(&mut self) -> &mut Cost<'g> {
        self.loads.costs.last_mut().expect("a load is being lowered")
    }
}
