//! Turns a group of tasks into regions: pure data flow, with nothing left of the graph.

mod digits;
mod function;
mod loads;
mod placement;
mod stores;

pub(crate) use function::load_function;
use kernweave_core::graph::{TaskId, View};
use kernweave_core::planner::{Access, Lowered, Problem};
use kernweave_core::provider::linalg::DenseProblem;
use kernweave_core::provider::{DType, GraphView, Layout, Task};
use loads::Loads;
use placement::{Extension, Placement};
use stores::Written;

use crate::addressing::common_multiple;
use crate::cover::{Group, Stage};
use crate::fft::Chain;
use crate::frame::Frame;
use crate::given::Given;
use crate::linalg::SmallMatrices;
use crate::operand::{Bound, Kind, Operand, WIDEST_ACCESS};
use crate::region::{Node, Prologue, Region, Source};
use crate::sparse::SparseProduct;

impl<'g> Group<'g> {
    /// `None` if no kernel can run it, or if its loads would cost more than they save.
    pub fn lower(&self) -> Option<Lowered<'g>> {
        fn boxed<'g>(
            (operands, problem): (Vec<Access>, impl Problem + 'g),
        ) -> (Vec<Access>, Box<dyn Problem + 'g>) {
            (operands, Box::new(problem))
        }
        let tasks = Vec::from_iter(self.tasks());
        let (operands, problem) = match self.frame() {
            Frame::Alone => {
                let task = self.graph.task(tasks[0]);
                match DenseProblem::of(GraphView::new(self.graph).task(tasks[0])) {
                    Some(problem) => boxed(SmallMatrices::lower(task, problem)),
                    None => boxed(Given::lower(task)),
                }
            }
            Frame::Transform(_) => boxed(Chain::lower(self, &tasks)?),
            Frame::Sparse(_) => boxed(SparseProduct::lower(self, &tasks)?),
            _ => boxed(self.region(&tasks)?),
        };
        Some(Lowered { tasks, operands, problem })
    }

    /// The last stage, with any other as its prologue.
    fn region(&self, tasks: &[TaskId]) -> Option<(Vec<Access>, Region)> {
        let (last, earlier) = self.stages.split_last()?;
        let (accesses, mut whole) = Lowering::stage(self, tasks, last)?.finish(tasks)?;
        let mut accesses = Vec::from_iter(accesses.into_iter().flatten());
        if let [first] = earlier {
            // Where it is too costly to repeat, a prologue has a kernel of its own, and stores its result.
            let (more, region) = Lowering::stage(self, tasks, first)?.finish(&first.tasks)?;
            let is_read = |it: &Access| accesses.iter().any(|read| read.view.may_overlap(&it.view));
            let store =
                region.stores.iter().position(|it| more[it.0].as_ref().is_some_and(is_read))?;
            let writer = tasks[region.nodes[region.stores[store].1].origin];
            let is_used_outside = self.graph.used_outside(writer, 0, tasks);
            whole.prologue = Some(Box::new(Prologue { region, store, is_used_outside }));
            accesses.extend(more.into_iter().flatten());
        }
        Some((accesses, whole))
    }
}

/// One region under construction.
pub(crate) struct Lowering<'a, 'g> {
    group: &'a Group<'g>,
    /// All of the group's, in order.
    tasks: &'a [TaskId],
    region: Region,
    /// By operand: the memory behind it.
    accesses: Vec<Option<Access>>,
    /// The last node to write each view.
    written: Vec<Written<'g>>,
    loads: Loads<'g>,
    /// Whether a CPU's kernel will walk over the digits of what is being lowered.
    walks_digits: bool,
}

impl<'a, 'g> Lowering<'a, 'g> {
    /// A region of this `shape` with nothing in it.
    pub fn new(group: &'a Group<'g>, tasks: &'a [TaskId], shape: &[usize]) -> Self {
        let region = Region { shape: shape.to_vec(), ..Region::default() };
        Self {
            group,
            tasks,
            region,
            accesses: Vec::new(),
            written: Vec::new(),
            loads: Loads::default(),
            walks_digits: false,
        }
    }

    pub fn stage(group: &'a Group<'g>, tasks: &'a [TaskId], stage: &Stage<'g>) -> Option<Self> {
        let ([shape, kept], first) = (stage.frame.shapes(), group.graph.task(stage.tasks[0]));
        let mut lowering =
            Self::new(group, tasks, shape.unwrap_or(&[crate::frame::domain(first).layout.len()]));
        lowering.region.kept = kept.map(<[_]>::to_vec);
        lowering.add_stage(stage).map(|()| lowering)
    }

    /// The region and the memory behind each operand. It stores what is used outside these `tasks`.
    pub fn finish(mut self, tasks: &[TaskId]) -> Option<(Vec<Option<Access>>, Region)> {
        self.add_stores(tasks)?;
        self.loads.are_worth_fusing(self.group).then_some((self.accesses, self.region))
    }

    fn task(&self, id: TaskId) -> Task<'g> {
        GraphView::new(self.group.graph).task(id)
    }

    fn node(&self, id: TaskId, inputs: Vec<Source>) -> Node {
        let task = self.group.graph.task(id);
        Node {
            operation: task.operation.clone(),
            inputs,
            operand_type: task.operand_type,
            result_type: task.results[0].dtype,
            result: 0,
            must_round: task.must_round,
            per_row: false,
            origin: self.tasks.partition_point(|&member| member < id),
        }
    }

    /// The operand for a `view` in memory.
    fn memory(&mut self, view: &View, at: &Placement<'g>, writes: bool) -> Option<usize> {
        let (layout, offset) = self.place(&view.layout, at)?;
        if at.gives_views() && offset.digits.is_empty() {
            let first = view.layout.offset().strict_add_signed(offset.fixed);
            return Some(
                self.plain(view.with_layout(Layout::from_axes(layout.axes(), first)), writes),
            );
        }
        let steps = offset.indexed.iter().map(|axis| axis.stride);
        let alignment =
            (common_multiple(steps) * view.dtype.size()).min(view.alignment()).min(WIDEST_ACCESS);
        let is_same = |(access, operand): (&Option<Access>, &Operand)| {
            !writes
                && !operand.is_plain()
                && access.as_ref().is_some_and(|it| !it.writes && it.view == *view)
        };
        if let Some(first) = self.accesses.iter().zip(&self.region.operands).position(is_same) {
            let kind = Kind::Again { first, offset };
            return Some(self.push(
                Operand { dtype: view.dtype, layout, alignment, written: false, kind },
                None,
            ));
        }
        let reads = !writes || !offset.indexed.is_empty();
        let kind =
            Kind::Shifted { len: view.layout.span().len(), offset, bounds: at.bounds.clone() };
        let operand = Operand { dtype: view.dtype, layout, alignment, written: writes, kind };
        Some(self.push(operand, Some(Access { view: view.clone(), reads, writes })))
    }

    /// The operand for a `view` that already has the kernel's index space.
    fn plain(&mut self, view: View, writes: bool) -> usize {
        let is_same = |(access, operand): (&Option<Access>, &Operand)| {
            let is_it = |it: &Access| {
                it.view.layout.shape() == view.layout.shape() && it.view.coincides(&view)
            };
            operand.is_plain() && access.as_ref().is_some_and(is_it)
        };
        let known = self.accesses.iter().zip(&self.region.operands).position(is_same);
        let index = known.unwrap_or_else(|| {
            let (layout, alignment) =
                (Layout::from_axes(view.layout.axes(), 0), view.alignment().min(WIDEST_ACCESS));
            let operand = Operand {
                dtype: view.dtype,
                layout,
                alignment,
                written: false,
                kind: Kind::Memory,
            };
            self.push(operand, Some(Access { view, reads: !writes, writes }))
        });
        self.region.operands[index].written |= writes;
        self.accesses[index].iter_mut().for_each(|access| access.writes |= writes);
        index
    }

    /// The operand that gives each element's position in a `layout`.
    fn position(&mut self, layout: &Layout, at: &Placement<'g>) -> Option<usize> {
        let (layout, offset) = self.place(layout, at)?;
        Some(self.computed(DType::I64, layout, Kind::Position(offset)))
    }

    /// The bounds of a part, where `at` places its whole.
    fn bounds(&mut self, extension: &Extension, at: &Placement<'g>) -> Option<Vec<Bound>> {
        let bound = |(along, range)| {
            (!self.group.needs_simd).then_some(())?;
            Some(Bound { operand: self.position(&along, at)?, range })
        };
        extension.ranges().map(bound).collect()
    }

    fn computed(&mut self, dtype: DType, layout: Layout, kind: Kind) -> usize {
        self.push(Operand { dtype, layout, alignment: dtype.size(), written: false, kind }, None)
    }

    fn push(&mut self, operand: Operand, access: Option<Access>) -> usize {
        self.region.operands.push(operand);
        self.accesses.push(access);
        self.accesses.len() - 1
    }
}
