//! Finds attention in a graph, however it is spelled.

use super::{Attention, ScoreFunction, written};
use crate::{GraphView, Offer, Offers, Task, Value};

/// Tasks that together are attention: the `attention` operation, or `softmax(f(q @ k.T)) @ v` with
/// any pure element-wise `f`.
#[derive(Clone)]
pub struct AttentionMatch<'g> {
    pub(super) attention: Attention,
    pub(super) function: Option<ScoreFunction>,
    /// The `attention` or the `softmax` comes first.
    pub(super) tasks: Vec<Task<'g>>,
    pub(super) operands: Vec<Value<'g>>,
}

impl<'g> AttentionMatch<'g> {
    /// Every match. A softmax between two products that has none is declined in `offers`.
    pub fn all(graph: GraphView<'g>, offers: &mut Offers) -> Vec<Self> {
        let mut matches = Vec::from_iter(graph.tasks().filter_map(Self::of_operation));
        for softmax in graph.tasks_of("softmax") {
            match written::around(graph, softmax) {
                Some(Ok(found)) => matches.push(found),
                Some(Err(reason)) => offers.decline(softmax, reason),
                None => {}
            }
        }
        matches
    }

    /// What to compute, apart from the [`function`](Self::function).
    pub fn attention(&self) -> &Attention {
        &self.attention
    }

    /// What lies between the scale and the softmax, if anything does. That includes the operation's
    /// [`mask`](Attention::mask).
    pub fn function(&self) -> Option<&ScoreFunction> {
        self.function.as_ref()
    }

    /// Whether it is written out. A query that sees no key then gives NaN, as its softmax does.
    pub fn is_written_out(&self) -> bool {
        self.tasks.len() > 1
    }

    /// The task to decline it by.
    pub fn anchor(&self) -> Task<'g> {
        self.tasks[0]
    }

    /// An offer for the matched tasks, with no candidate. Its operands are those that [`Attention`]
    /// lists, and then any others that the function reads.
    pub fn offer(&self) -> Offer {
        Offer::new(self.tasks.iter().copied()).operands(self.operands.iter().copied())
    }

    fn of_operation(task: Task<'g>) -> Option<Self> {
        let attention = Attention::of(task)?;
        let function = attention.mask.map(ScoreFunction::of_mask);
        let operands = [task.inputs(), task.results()].concat();
        Some(Self { attention, function, tasks: vec![task], operands })
    }
}
