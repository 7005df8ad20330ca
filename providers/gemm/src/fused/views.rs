//! Stores that read a product through a view: permuted, cut into ranges of columns, or as pairs of columns.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;

use kernweave_provider::fusion::{Fusion, Role};
use kernweave_provider::{GraphView, Layout, Task, Value};

use super::growth::{Epilogue, is_real, policy};
use crate::axes::Axes;

/// The order in which some tasks have the elements of a product.
#[derive(Clone, PartialEq)]
pub(super) struct Frame {
    /// Each element's number in the product, counted from the first.
    positions: Layout,
    /// The columns that they take. For pairs, those of one half.
    pub columns: Range<usize>,
}

/// What an epilogue does after its element-wise tasks.
pub(super) struct Views<'g> {
    /// Those tasks.
    pub first: Fusion<'g>,
    /// If the frames pair columns, how many neighbours belong to one half.
    pub paired: Option<usize>,
    pub frames: Vec<(Frame, Vec<Task<'g>>)>,
    /// The product's rows, with those of a batch, and its columns.
    size: [usize; 2],
}

impl<'g> Epilogue<'g> {
    /// This, with the tasks that read it through views. Only some kernels can take `pairs`.
    pub fn viewed(&self, graph: GraphView<'g>, pairs: bool) -> Option<Self> {
        let views = |paired| Views {
            first: self.fusion.clone(),
            paired,
            frames: Vec::new(),
            size: self.size(),
        };
        let inputs = self.fusion.frontier().iter().flat_map(|task| task.inputs());
        let width =
            |input| match *sorted(&views(None).positions(input)?).axes().next_back().as_ref()? {
                (size, 1) => Some(size),
                _ => Some(1),
            };
        let width = inputs.into_iter().find_map(width)?;
        let in_ranges = self.grown_through(graph, views(None));
        let may_pair =
            pairs && self.products.len() == 1 && self.size()[1].is_multiple_of(2 * width);
        let in_pairs = may_pair.then(|| self.grown_through(graph, views(Some(width))));
        // Each half runs the first tasks by itself, so neither can store all of a result.
        let stores_no_half = |it: &Self| {
            it.fusion.outputs().iter().all(|output| self.fusion.role(output.task()).is_none())
        };
        let longest = match in_pairs.filter(|it| it.len() > in_ranges.len() && stores_no_half(it)) {
            Some(in_pairs) => in_pairs,
            None => in_ranges,
        };
        (longest.len() > self.len()).then_some(longest)
    }

    fn grown_through(&self, graph: GraphView<'g>, mut views: Views<'g>) -> Self {
        let frames = RefCell::new(HashMap::<Task<'g>, Frame>::new());
        let takes = |so_far: &Fusion<'g>, task: Task<'g>, role| {
            let frame_of = |input: Value<'g>| match views.handed_over(input) {
                Some(_) => Some(views.frame(input).map(|(frame, _)| frame)),
                None => so_far
                    .computes(input)
                    .then(|| frames.borrow().get(&input.producer()?.task()).cloned()),
            };
            let found = Vec::from_iter(task.inputs().into_iter().filter_map(frame_of));
            let Some(Some(frame)) = found.first() else { return false };
            let fits = |value: &Value<'g>| {
                value.literal().is_some()
                    || (is_real(*value) && views.axes(frame, *value).is_some())
            };
            // What reads all of it in order was left out of the first tasks for a reason.
            let is_view = frame.positions.len() < views.size[0] * views.size[1]
                || !frame.positions.is_dense();
            let suits = role == Role::Store
                && is_view
                && graph.is_pure_map(task)
                && found.iter().all(|other| other.as_ref() == Some(frame))
                && task.inputs().iter().chain(&task.results()).all(fits);
            frames.borrow_mut().extend(suits.then(|| (task, frame.clone())));
            suits
        };
        let place = |value: Value<'g>| views.handed_over(value).unwrap_or(value).layout();
        let fusion = self.fusion.clone().grow_placed(policy(), takes, place);

        let mut frames = frames.into_inner();
        for task in fusion.tasks().filter(|&task| self.fusion.role(task).is_none()) {
            let frame = frames.remove(&task).expect("it was taken");
            match views.frames.iter_mut().find(|known| known.0 == frame) {
                Some((_, tasks)) => tasks.push(task),
                None => views.frames.push((frame, vec![task])),
            }
        }
        Self { fusion, views: Some(views), ..Self::bare(&self.products) }
    }
}

impl<'g> Views<'g> {
    /// The result of the first tasks that a later task's `input` is a view of.
    pub fn handed_over(&self, input: Value<'g>) -> Option<Value<'g>> {
        let is_later = !input.is_result()
            && input.literal().is_none()
            && self.first.role(input.task()).is_none();
        let [result] = is_later.then(|| input.writers())?[..] else { return None };
        self.first.role(result.task()).map(|_| result)
    }

    /// The frame of such an `input`, and which half of the pairs it has.
    pub fn frame(&self, input: Value<'g>) -> Option<(Frame, usize)> {
        let ([rows, columns], positions) = (self.size, self.positions(input)?);
        let (start, width) = (positions.offset(), positions.len() / rows);
        let (expected, taken, half) = match self.paired {
            Some(run) => {
                let half = usize::from(start > 0);
                (self.half(run, half), 0..columns / 2, half)
            }
            None => {
                (Layout::from_axes([(rows, columns), (width, 1)], start), start..start + width, 0)
            }
        };
        let frame = Frame { positions: Layout::from_axes(positions.axes(), 0), columns: taken };
        (frame.columns.end <= columns && sorted(&positions).same_order(&expected))
            .then_some((frame, half))
    }

    /// How a `value` of a task in this `frame` lies along the product's rows and columns.
    pub fn axes(&self, frame: &Frame, value: Value<'_>) -> Option<[Axes; 2]> {
        let layout = sorted(&frame.positions).through(&frame.positions, value.layout())?;
        Axes::split(&layout, [self.size[0], frame.columns.len()])
    }

    /// The numbers of the elements in one `half` of pairs whose halves are `run` columns apart.
    pub fn half(&self, run: usize, half: usize) -> Layout {
        Layout::from_axes(
            [(self.size[0] * self.size[1] / (2 * run), 2 * run), (run, 1)],
            half * run,
        )
    }

    fn positions(&self, input: Value<'g>) -> Option<Layout> {
        let written = self.handed_over(input)?.layout();
        Some(input.layout().through(written, &Layout::dense(&self.size))?.merged())
    }
}

/// The same elements in the product's order.
fn sorted(positions: &Layout) -> Layout {
    let mut axes = Vec::from_iter(positions.axes());
    axes.sort_by_key(|&(_, stride)| std::cmp::Reverse(stride));
    Layout::from_axes(axes, positions.offset()).merged()
}
