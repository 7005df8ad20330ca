//! Lowers a core and the tasks that take its elements from registers.

use kernweave_core::graph::{Input, TaskId, View};
use kernweave_core::ops::{Positional, Primitive, Reduction, ir_type};
use kernweave_core::provider::Value;
use kernweave_core::provider::host::GraphAccess;
use kernweave_core::provider::network::GroupedProduct;

use super::Lowering;
use super::loads::Demand;
use super::placement::{Extension, Placement};
use crate::cover::Stage;
use crate::frame::{Frame, POSITIONS, PUT_VALUES, domain, positional};
use crate::matmul::MOST_NARROW_LINES;
use crate::matmul::gemv::{narrow_side, side_for_fragments};
use crate::network::Layer;
use crate::operand::Bound;
use crate::region::{Node, Source};
use crate::sparse::RIGHT_SIDE;

/// A node's result.
pub(super) struct Written<'g> {
    view: &'g View,
    at: Placement<'g>,
    task: TaskId,
    node: usize,
}

impl<'g> Lowering<'_, 'g> {
    pub(super) fn add_stage(&mut self, stage: &Stage<'g>) -> Option<()> {
        let (graph, at) = (self.group.graph, Placement::of(stage.frame));
        // A transform is its region's first node.
        let mut tasks = stage.tasks.clone();
        tasks.sort_by_key(|&id| !matches!(Frame::of(graph.task(id)), Frame::Transform(_)));
        for id in tasks {
            self.add_node(id, &at, domain(graph.task(id)).layout.len() < self.region.len())?;
        }
        for tasks in &stage.viewed {
            let (at, per_row) = self.orient(tasks)?;
            // Outside its bounds, a task computes on zeros.
            let cannot_fail =
                |&id: &TaskId| positional(graph.task(id)).is_some() || graph.is_pure_map(id);
            (at.bounds.is_empty() || tasks.iter().all(cannot_fail)).then_some(())?;
            tasks.iter().try_for_each(|&id| self.add_node(id, &at, per_row))?;
        }
        Some(())
    }

    pub(super) fn add_stores(&mut self, tasks: &[TaskId]) -> Option<()> {
        for Written { view, at, task, node } in std::mem::take(&mut self.written) {
            if self.group.graph.used_outside(task, self.region.nodes[node].result, tasks) {
                let operand = self.memory(view, &at, true)?;
                self.region.stores.push((operand, node));
            }
        }
        Some(())
    }

    /// The node that has just the elements of `input`, in the frame's order.
    pub fn handed_over(&self, input: Value<'g>) -> Option<Source> {
        let writer = input.producer()?.task().id();
        let is_in_frame =
            |it: &&Written<'g>| it.task == writer && it.at == Placement::of(it.at.frame);
        self.written.iter().find(is_in_frame).map(|written| Source::Node(written.node))
    }

    /// The operand for an `input` that a core reads in its own way.
    pub fn core_input(&mut self, input: Value<'g>) -> Option<Source> {
        let (task, view) = (self.group.graph.task(input.task().id()), self.view(input)?);
        if !self.group.fusion.is_loaded(input) {
            return Some(Source::Operand(self.plain(view.clone(), false)));
        }
        let is_grouped_side = || GroupedProduct::of(input.task()).is_some() && input.index() < 2;
        let mut walks_digits = false;
        let demand = match (task.operation.primitive(), task.results[0].layout.shape()) {
            (Some(Primitive::Fourier(_) | Primitive::Scan(_) | Primitive::Order(_)), _) => {
                Demand::Once
            }
            (Some(Primitive::Matmul), &[.., m, n]) => {
                let k = view.layout.shape()[view.layout.shape().len() - 1 - input.index()];
                let beside = side_for_fragments([m, n, k], task.operand_type)
                    .filter(|&it| self.group.has_fragments && it != input.index());
                let narrow = narrow_side(m, n).or(beside)?;
                walks_digits = self.group.needs_simd && m.min(n) <= MOST_NARROW_LINES;
                match (narrow == input.index(), self.group.needs_simd) {
                    (false, _) => Demand::Once,
                    (true, false) => Demand::Often,
                    (true, true) => return None,
                }
            }
            (Some(Primitive::Layer), _) if is_grouped_side() && !self.group.needs_simd => {
                Demand::Often
            }
            (Some(Primitive::Sparse), _) if input.index() == RIGHT_SIDE => Demand::Irregular,
            _ => return None,
        };
        self.walks_digits = walks_digits;
        let operand = self.load(input, &Placement::of(Frame::Product(view.layout.shape())), demand);
        self.walks_digits = false;
        operand.map(Source::Operand)
    }

    fn add_node(&mut self, id: TaskId, at: &Placement<'g>, per_row: bool) -> Option<()> {
        let (task, inputs) = (self.group.graph.task(id), self.task(id).inputs());
        let (view, mut stored_at) = (&task.results[0], at.clone());
        let sources = match (Frame::of(task), positional(task)) {
            (_, Some(Positional::Put)) => {
                (!self.group.fusion.is_loaded(inputs[0])).then_some(())?;
                let (axis, positions) =
                    (axis_of(task)?, self.load(inputs[POSITIONS], at, Demand::Once)?);
                let shape = view.layout.shape();
                stored_at = at.taking(shape, axis, domain(task).layout.shape()[axis], positions);
                stored_at.bounds.push(Bound { operand: positions, range: 0..shape[axis] });
                vec![self.element(inputs[PUT_VALUES], at)?]
            }
            (_, Some(_)) => vec![Source::Operand(self.load_result(id, at)?)],
            (Frame::Transform(_), _) => Vec::new(),
            (Frame::Product(_) | Frame::Sparse(_), _) => {
                self.region.layer = Layer::of(self.group.graph, id);
                if let Some(Primitive::Scan(_) | Primitive::Order(_)) = task.operation.primitive() {
                    self.region.axis = axis_of(task);
                }
                if let Some(Primitive::Order(_)) = task.operation.primitive() {
                    self.region.keys_end = self.end_of(inputs[0]).map(usize::next_power_of_two);
                }
                let source = |input: Value<'g>| {
                    input.literal().map(Source::Literal).or_else(|| self.core_input(input))
                };
                inputs.into_iter().map(source).collect::<Option<_>>()?
            }
            _ => inputs.into_iter().map(|input| self.element(input, at)).collect::<Option<_>>()?,
        };
        let first = Node { per_row, ..self.node(id, sources) };
        for (result, view) in task.results.iter().enumerate() {
            let node = self.region.nodes.len();
            self.region.nodes.push(Node { result, result_type: view.dtype, ..first.clone() });
            // The grower allows no other overlap than that of the very same elements.
            self.written.retain(|earlier| !earlier.view.may_overlap(view));
            self.written.push(Written { view, at: stored_at.clone(), task: id, node });
        }
        Some(())
    }

    /// The length of the axis that an `input` holds positions along, if an earlier task found those.
    fn end_of(&self, input: Value<'g>) -> Option<usize> {
        let [result] = input.writers()[..] else { return None };
        let ([read, written], writer) = ([input, result].map(Value::layout), result.task());
        let covers = written.is_dense()
            && written.span().start <= read.span().start
            && read.span().end <= written.span().end;
        let task = self.group.graph.task(writer.id());
        let source = *writer.inputs().first().filter(|_| covers && input.dtype().is_integer())?;
        match task.operation.primitive()? {
            Primitive::Order(_) if result.index() == 1 => {
                Some(source.layout().shape()[axis_of(task)?])
            }
            Primitive::Reduce(Reduction::ArgMax) => Some(source.layout().len() / written.len()),
            Primitive::Map(_) if matches!(writer.operation(), "copy" | "cast") => self
                .end_of(source)
                .filter(|&end| end as i128 - 1 <= ir_type(input.dtype()).range().1),
            _ => None,
        }
    }

    /// Where an element-wise task has its `input`.
    fn element(&mut self, input: Value<'g>, at: &Placement<'g>) -> Option<Source> {
        let view = match &self.group.graph.task(input.task().id()).inputs[input.index()] {
            Input::Literal(number) => return Some(Source::Literal(*number)),
            Input::View(view) => view,
        };
        let mut writers = self.written.iter().filter(|written| written.view.may_overlap(view));
        let (Some(written), false) = (writers.next(), self.group.fusion.is_loaded(input)) else {
            return self.load(input, at, Demand::Once).map(Source::Operand);
        };
        let placed = |view: &View, at: &Placement<'g>| {
            let (layout, offset) = at.place(&view.layout)?;
            offset
                .indexed
                .is_empty()
                .then(|| (layout.merged(), view.layout.offset() as isize + offset.fixed))
        };
        let is_at_hand = writers.next().is_none()
            && placed(view, at)? == placed(written.view, &written.at)?
            && written.at.bounds.iter().all(|bound| at.bounds.contains(bound));
        is_at_hand.then_some(Source::Node(written.node))
    }

    /// The placement in which `tasks` meet the result that they read, and whether that is one for each row.
    fn orient(&mut self, tasks: &[TaskId]) -> Option<(Placement<'g>, bool)> {
        let mut reads = tasks.iter().flat_map(|&id| self.group.graph.task(id).reads());
        let (read, written) = reads.find_map(|read| {
            let written = self.written.iter().find(|written| written.view.may_overlap(read));
            Some((read, written.filter(|_| !read.layout.repeats())?))
        })?;
        let per_row = self.region.nodes[written.node].per_row;
        if read.coincides(written.view) {
            return Some((written.at.clone(), per_row));
        }
        (!self.group.needs_simd).then_some(())?;
        let extension = Extension::new(&read.layout, &written.view.layout)?;
        let whole = written.at.through(&written.view.layout, &extension.whole);
        let mut at = whole.extending(&extension);
        at.bounds.extend(self.bounds(&extension, &whole)?);
        Some((at, per_row))
    }

    pub(super) fn view(&self, input: Value<'g>) -> Option<&'g View> {
        self.group.graph.task(input.task().id()).inputs[input.index()].view()
    }
}

pub(super) fn axis_of(task: &kernweave_core::graph::Task) -> Option<usize> {
    usize::try_from(task.attributes.integer("axis").ok()?).ok()
}
