//! Stores that read a product through a view: permuted, cut into ranges of columns, or as pairs of columns.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;

use kernweave_provider::fusion::{Fusion, Role};
use kernweave_provider::{GraphView, Layout, Task, Value};

use super::growth::{Epilogue, is_real, policy};
use super::joined::Joined;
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
#[derive(Clone)]
pub(super) struct Views<'g> {
    /// Those tasks.
    pub first: Fusion<'g>,
    /// If the frames pair columns, how many neighbours belong to one half.
    pub paired: Option<usize>,
    pub frames: Vec<(Frame, Vec<Task<'g>>)>,
    pub joined: Option<Joined<'g>>,
    /// The product's rows, with those of a batch, and its columns.
    size: [usize; 2],
}

/// How the tensors of some tasks lie over a frame.
#[derive(Clone, Copy)]
pub(super) struct Placement<'a> {
    pub frame: &'a Frame,
    /// If the tasks read a `concat`: the frame's part of that, and their view of all of it.
    pub part: Option<[&'a Layout; 2]>,
}

impl Placement<'_> {
    /// A tensor's `layout` along the product's rows and columns, and the elements to add to its pointer.
    pub fn axes(self, layout: &Layout) -> Option<([Axes; 2], usize)> {
        let Frame { positions, columns } = self.frame;
        let own = match self.part {
            Some([part, whole]) => &part.through(whole, layout)?,
            None => layout,
        };
        let in_order = sorted(positions).through(positions, own)?;
        let axes = Axes::split(&in_order, [positions.len() / columns.len(), columns.len()])?;
        Some((axes, own.offset() - layout.offset()))
    }

    /// Whether strides can express every tensor of an element-wise `task`.
    pub fn suits_map(self, task: Task<'_>) -> bool {
        let fits = |value: &Value<'_>| {
            value.literal().is_some() || (is_real(*value) && self.axes(value.layout()).is_some())
        };
        task.inputs().iter().chain(&task.results()).all(fits)
    }
}

impl Frame {
    pub fn placement(&self) -> Placement<'_> {
        Placement { frame: self, part: None }
    }
}

impl<'g> Epilogue<'g> {
    /// This with the tasks that read it through views, and that with [what may follow](Self::joining).
    /// Only some kernels can take `pairs`.
    pub fn viewed(&self, graph: GraphView<'g>, pairs: bool) -> Vec<Self> {
        let views = |paired| Views {
            first: self.fusion.clone(),
            paired,
            frames: Vec::new(),
            joined: None,
            size: self.size(),
        };
        let inputs = self.fusion.frontier().iter().flat_map(|task| task.inputs());
        let width =
            |input| match *sorted(&views(None).positions(input)?).axes().next_back().as_ref()? {
                (size, 1) => Some(size),
                _ => Some(1),
            };
        let Some(width) = inputs.into_iter().find_map(width) else { return Vec::new() };
        let grown = |paired| {
            let viewed = self.grown_through(graph, views(paired));
            let joining = viewed.joining(graph);
            let mut both = Vec::from_iter([viewed].into_iter().chain(joining));
            // Each half runs the first tasks by itself, so neither can store all of a result.
            let stores_a_half = |it: &Self| {
                let is_first = |output: &Value<'g>| self.fusion.role(output.task()).is_some();
                paired.is_some() && it.fusion.outputs().iter().any(is_first)
            };
            both.retain(|it| it.len() > self.len() && !stores_a_half(it));
            both
        };
        let may_pair =
            pairs && self.products.len() == 1 && self.size()[1].is_multiple_of(2 * width);
        let (in_ranges, in_pairs) =
            (grown(None), if may_pair { grown(Some(width)) } else { vec![] });
        let longest = |both: &[Self]| both.last().map(Self::len);
        if longest(&in_pairs) > longest(&in_ranges) { in_pairs } else { in_ranges }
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
            // What reads all of it in order was left out of the first tasks for a reason.
            let is_view = frame.positions.len() < views.size[0] * views.size[1]
                || !frame.positions.is_dense();
            let suits = role == Role::Store
                && is_view
                && graph.is_pure_map(task)
                && found.iter().all(|other| other.as_ref() == Some(frame))
                && frame.placement().suits_map(task);
            frames.borrow_mut().extend(suits.then(|| (task, frame.clone())));
            suits
        };
        let place = |value: Value<'g>| views.handed_over(value).unwrap_or(value).layout();
        let fusion = self.fusion.clone().grow_placed(policy(), takes, place);

        let mut frames = frames.into_inner();
        for task in fusion.tasks().filter(|&task| self.fusion.role(task).is_none()) {
            views.add(frames.remove(&task).expect("it was taken"), task);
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

    pub fn add(&mut self, frame: Frame, task: Task<'g>) {
        match self.frames.iter_mut().find(|known| known.0 == frame) {
            Some((_, tasks)) => tasks.push(task),
            None => self.frames.push((frame, vec![task])),
        }
    }

    /// That of the element-wise task whose `result` this is.
    pub fn frame_of_result(&self, result: Value<'g>) -> Option<&Frame> {
        let writer = Some(result.task()).filter(|it| it.operation() != "put")?;
        self.frames.iter().find(|(_, tasks)| tasks.contains(&writer)).map(|(frame, _)| frame)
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
