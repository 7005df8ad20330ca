//! Stores that read a product through views: permuted, cut into ranges of columns, as pairs of columns,
//! or joined again by a `concat`. Each runs once for each of its [parts](Part), and the last may be a `put`.

use std::collections::BTreeSet;

use kernweave_provider::fusion::Fusion;
use kernweave_provider::{GraphView, Layout, Task, Value};

use super::Indexed;
use super::growth::{Epilogue, is_real, policy};
use super::indexed::{POSITIONS, VALUES};
use super::part::Part;

/// What an epilogue does after its element-wise tasks.
#[derive(Clone)]
pub(super) struct Views<'g> {
    /// Those tasks, and their parts.
    pub first: Fusion<'g>,
    pub halves: Vec<Part>,
    /// If columns are paired, how many neighbours belong to one half.
    pub paired: Option<usize>,
    /// In the graph's order.
    pub viewers: Vec<Viewer<'g>>,
}

/// An element-wise task or a `put`.
#[derive(Clone)]
pub(super) struct Viewer<'g> {
    pub task: Task<'g>,
    pub parts: Vec<Part>,
    /// The inputs that it has in registers, with where each of its parts gets them.
    pub at_hand: Vec<(Value<'g>, Vec<Source<'g>>)>,
}

/// An earlier result, and the number of a part of its task.
pub(super) type Source<'g> = (Value<'g>, usize);

impl<'g> Epilogue<'g> {
    /// This with the tasks that each take one view of it, and that with those that join views or scatter,
    /// which need many more operands. Only some kernels can take `pairs`.
    pub fn viewed(&self, graph: GraphView<'g>, pairs: bool) -> Vec<Self> {
        let grown = |paired| {
            let (first, halves) = (self.fusion.clone(), Part::of_product(self.size(), paired));
            let views = Some(Views { first, halves, paired, viewers: Vec::new() });
            let start = || Self {
                fusion: self.fusion.clone(),
                views: views.clone(),
                ..Self::bare(&self.products)
            };
            let is_plain = |it: &Viewer<'g>| it.parts.len() == 1 && !it.is_put();
            let mut both =
                vec![start().with_viewers(graph, is_plain), start().with_viewers(graph, |_| true)];
            both.dedup_by_key(|it| it.len());
            both.retain(|it| it.len() > self.len() && !it.pairs_in_vain());
            both
        };
        let runs = if pairs && self.products.len() == 1 { self.runs() } else { BTreeSet::new() };
        let longest = |both: &Vec<Self>| both.last().map(Self::len);
        // Among equals, the last is taken.
        runs.into_iter().map(Some).chain([None]).map(grown).max_by_key(longest).unwrap_or_default()
    }

    /// Whether it pairs columns that no task combines, and stores them all anyway.
    fn pairs_in_vain(&self) -> bool {
        self.views.as_ref().is_some_and(|views| {
            views.paired.is_some()
                && views.viewers.iter().all(|it| it.at_hand.len() == 1)
                && self.fusion.outputs().iter().any(|it| views.first.role(it.task()).is_some())
        })
    }

    /// How many neighbouring columns its readers take, where that could be half of a pair.
    fn runs(&self) -> BTreeSet<usize> {
        let run = |input: Value<'g>| {
            let [result] = input.writers()[..] else { return None };
            self.fusion.role(result.task())?;
            let positions =
                input.layout().through(result.layout(), &Layout::dense(&self.size()))?;
            let mut axes = Vec::from_iter(positions.axes());
            axes.sort_by_key(|&(_, stride)| std::cmp::Reverse(stride));
            match Layout::from_axes(axes, 0).merged().axes().next_back()? {
                (size, 1) => Some(size),
                _ => Some(1),
            }
        };
        let inputs = self.fusion.frontier().iter().flat_map(|task| task.inputs());
        inputs.filter_map(run).filter(|run| self.size()[1].is_multiple_of(2 * run)).collect()
    }

    fn with_viewers(mut self, graph: GraphView<'g>, takes: impl Fn(&Viewer<'g>) -> bool) -> Self {
        let mut views = self.views.take().expect("it has been started");
        let mut pending = BTreeSet::from_iter(views.first.frontier().iter().copied());
        while let Some(task) = pending.pop_first() {
            let Some(viewer) = views.viewer(graph, task).filter(&takes) else { continue };
            let Some(longer) = viewer.joining(&self.fusion) else { continue };
            pending.extend(task.results()[0].uses().into_iter().map(Value::task));
            views.viewers.push(viewer);
            self.fusion = longer;
        }
        Self { views: Some(views), ..self }
    }
}

impl<'g> Views<'g> {
    /// The tasks that only make room for a `concat`, if none of that is among the `outputs`.
    pub fn needless_room(&self, outputs: &[Value<'g>]) -> BTreeSet<Task<'g>> {
        let is_ours = |task| self.viewers.iter().any(|it| it.task == task);
        let is_needless = |task: &Task<'g>| {
            let room = task.results()[0];
            task.operation() == "empty"
                && !room.is_observed()
                && room.uses().iter().all(|it| is_ours(it.task()))
                && !outputs.iter().any(|it| it.may_overlap(room))
        };
        self.viewers.iter().flat_map(|it| it.task.predecessors()).filter(is_needless).collect()
    }

    /// The `task`, if each of its parts has in registers all that it reads of the epilogue.
    fn viewer(&self, graph: GraphView<'g>, task: Task<'g>) -> Option<Viewer<'g>> {
        let is_ours = |it: &Value<'g>| self.parts_of(it.task()).is_some();
        let mut inputs = task.inputs();
        inputs.retain(|it| it.literal().is_none() && it.writers().iter().any(is_ours));
        let parts = Vec::from_iter(self.read_by(*inputs.first()?)?.into_iter().map(|it| it.0));
        let at_hand = |&input: &Value<'g>| {
            let read = self.read_by(input)?;
            let source = |part: &Part| Some(read.iter().find(|it| it.0 == *part)?.1);
            Some((input, parts.iter().map(source).collect::<Option<_>>()?))
        };
        let viewer =
            Viewer { task, at_hand: inputs.iter().map(at_hand).collect::<Option<_>>()?, parts };

        let fits = |layout: &Layout| viewer.parts.iter().all(|part| part.axes(layout).is_some());
        let suits = match Indexed::of(task, "put") {
            Some((_, at_zero)) => {
                let positions = task.inputs()[POSITIONS].layout();
                let takes_rows =
                    |part: &Part| part.axes(positions).is_some_and(|it| !it.0[1].varies());
                inputs.iter().all(|it| it.index() == VALUES)
                    && is_real(task.results()[0])
                    && fits(&at_zero)
                    && viewer.parts.iter().all(takes_rows)
            }
            None => {
                // What reads all of it in order was left out of the first tasks for a reason.
                let is_view = |it: &Value<'g>| {
                    it.producer().is_none_or(|it| self.first.role(it.task()).is_none())
                };
                let is_usable =
                    |it: &Value<'g>| it.literal().is_some() || (is_real(*it) && fits(it.layout()));
                graph.is_pure_map(task)
                    && inputs.iter().any(is_view)
                    && task.inputs().iter().chain(&task.results()).all(is_usable)
            }
        };
        suits.then_some(viewer)
    }

    /// The parts that make up all of an `input`, each with its source.
    fn read_by(&self, input: Value<'g>) -> Option<Vec<(Part, Source<'g>)>> {
        let (read, mut written) = (input.layout(), Vec::new());
        for result in input.writers().into_iter().filter(|it| it.task().operation() != "empty") {
            for (nth, part) in self.parts_of(result.task())?.iter().enumerate() {
                written.extend(
                    part.place(result.layout())?.may_overlap(read).then_some((part, (result, nth))),
                );
            }
        }
        let share = read.len().checked_div(written.len()).filter(|_| !read.repeats())?;
        let as_read = |(part, source): (&Part, Source<'g>)| {
            Some((part.as_read(source.0.layout(), read, share)?, source))
        };
        let parts: Vec<_> = written.into_iter().map(as_read).collect::<Option<_>>()?;
        (parts.iter().map(|it| it.0.len()).sum::<usize>() == read.len()).then_some(parts)
    }

    /// Those of a task whose result is in registers.
    fn parts_of(&self, task: Task<'g>) -> Option<&[Part]> {
        let own = self.viewers.iter().find(|it| it.task == task && !it.is_put());
        own.map(|it| &it.parts[..]).or_else(|| self.first.role(task).map(|_| &self.halves[..]))
    }
}

impl<'g> Viewer<'g> {
    pub fn is_put(&self) -> bool {
        self.task.operation() == "put"
    }

    pub fn has_at_hand(&self, input: Value<'g>) -> bool {
        self.at_hand.iter().any(|it| it.0.id() == input.id())
    }

    /// The `fusion` with this, if the two share no memory but what it has at hand.
    fn joining(&self, fusion: &Fusion<'g>) -> Option<Fusion<'g>> {
        let alone = Fusion::new([self.task]);
        if self.is_put() {
            // It updates its target, and may wait for the pass over its positions.
            return fusion.followed_by(&alone, policy(), |input| self.has_at_hand(input));
        }
        let in_registers = |value: Value<'g>, _| {
            (value.is_result() || self.has_at_hand(value)).then(|| Layout::dense(&[]))
        };
        fusion.with_stores(&alone, policy(), in_registers)
    }
}
