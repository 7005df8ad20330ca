//! What may follow the stores that read a product through views: work on a `concat` of their results, as
//! after a rotary embedding, and a `put` of rows, as into a KV cache.

use std::collections::BTreeSet;

use kernweave_provider::fusion::Fusion;
use kernweave_provider::{GraphView, Task, Value};

use super::Indexed;
use super::growth::{Epilogue, is_real, policy};
use super::indexed::{POSITIONS, VALUES};
use super::views::{Placement, Views};

/// Tasks that read a `concat`. They run once for each of its parts.
#[derive(Clone)]
pub(super) struct Joined<'g> {
    /// Their view of it.
    pub whole: Value<'g>,
    /// The results of frames that make it up.
    pub parts: Vec<Value<'g>>,
    pub tasks: Vec<Task<'g>>,
}

impl<'g> Joined<'g> {
    /// If each element of `whole` comes from one frame.
    fn of(views: &Views<'g>, whole: Value<'g>) -> Option<Self> {
        let mut parts = whole.writers();
        parts.retain(|it| it.task().operation() != "empty");
        let is_apart = |(nth, part): (usize, &Value<'g>)| {
            views.frame_of_result(*part).is_some()
                && !parts[..nth].iter().any(|earlier| earlier.may_overlap(*part))
        };
        let len: usize = parts.iter().map(|it| it.layout().len()).sum();
        let suits = parts.len() > 1 && len == whole.layout().len() && !whole.layout().repeats();
        let suits = suits && parts.iter().enumerate().all(is_apart);
        suits.then_some(Self { whole, parts, tasks: Vec::new() })
    }

    /// For each part.
    pub fn placements<'a>(&'a self, views: &'a Views<'g>) -> impl Iterator<Item = Placement<'a>> {
        self.parts.iter().map(|&part| Placement {
            frame: views.frame_of_result(part).expect("it was checked"),
            part: Some([part.layout(), self.whole.layout()]),
        })
    }

    /// Whether a further task has its `input` in a register.
    fn hands_over(&self, input: Value<'g>) -> bool {
        let is_ours = |it: Task<'g>| self.tasks.contains(&it) && it.operation() != "put";
        let has_parts = || {
            self.whole
                .writers()
                .iter()
                .map(|it| it.id())
                .eq(input.writers().iter().map(|it| it.id()))
        };
        input.producer().is_some_and(|it| is_ours(it.task()))
            || (input.literal().is_none() && input.coincides(self.whole) && has_parts())
    }
}

impl Placement<'_> {
    /// Whether `task` is a `put` whose positions are the same along each of the product's rows.
    fn suits_put(self, task: Task<'_>) -> bool {
        let suits = |(_, at_zero)| {
            let positions = self.axes(task.inputs()[POSITIONS].layout());
            is_real(task.results()[0])
                && self.axes(&at_zero).is_some()
                && positions.is_some_and(|([_, columns], _)| !columns.varies())
        };
        Indexed::of(task, "put").is_some_and(suits)
    }
}

impl<'g> Epilogue<'g> {
    /// This with all such tasks, if there are any.
    pub(super) fn joining(&self, graph: GraphView<'g>) -> Option<Self> {
        let readers =
            |task: Task<'g>| task.results().into_iter().flat_map(Value::uses).map(Value::task);
        let mut pending = BTreeSet::from_iter(self.fusion.tasks().flat_map(readers));
        pending.retain(|&task| self.fusion.role(task).is_none());
        let mut longest = None::<Self>;
        while let Some(task) = pending.pop_first() {
            let so_far = longest.as_ref().unwrap_or(self);
            if let Some(longer) = so_far.with_put(task).or_else(|| so_far.with_joined(graph, task))
            {
                longest = Some(longer);
                pending.extend(readers(task));
            }
        }
        longest
    }

    /// With a `put` of what one frame has.
    fn with_put(&self, put: Task<'g>) -> Option<Self> {
        let values = *put.inputs().get(VALUES).filter(|_| put.operation() == "put")?;
        let mut views = self.views.clone()?;
        let frame = match views.handed_over(values) {
            Some(_) => views.frame(values)?.0,
            None => views.frame_of_result(values.producer()?)?.clone(),
        };
        frame.placement().suits_put(put).then_some(())?;
        views.add(frame, put);
        self.followed_by(put, views, |input| input.index() == VALUES)
    }

    fn with_joined(&self, graph: GraphView<'g>, task: Task<'g>) -> Option<Self> {
        let (views, is_put) = (self.views.as_ref()?, task.operation() == "put");
        let is_map = graph.is_pure_map(task) && Fusion::new([task]).updates().is_empty();
        let mut read = task.inputs();
        read.retain(|it| it.literal().is_none() && (is_map || (is_put && it.index() == VALUES)));
        let starts = || read.iter().find_map(|&it| Joined::of(views, it));
        let mut joined = views.joined.clone().or_else(starts)?;
        read.retain(|&it| joined.hands_over(it));
        let suits =
            |it: Placement<'_>| if is_put { it.suits_put(task) } else { it.suits_map(task) };
        (!read.is_empty() && joined.placements(views).all(suits)).then_some(())?;

        joined.tasks.push(task);
        let mut views = views.clone();
        views.joined = Some(joined);
        self.followed_by(task, views, |input| read.iter().any(|it| it.id() == input.id()))
    }

    fn followed_by(
        &self,
        task: Task<'g>,
        views: Views<'g>,
        hands_over: impl Fn(Value<'g>) -> bool,
    ) -> Option<Self> {
        let fusion = self.fusion.followed_by(&Fusion::new([task]), policy(), hands_over)?;
        Some(Self { fusion, views: Some(views), ..Self::bare(&self.products) })
    }
}
