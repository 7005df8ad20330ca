//! The offers that won at the top of a range of sizes, in terms that hold at the other sizes.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use kernweave_provider::host::CandidateParts;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use super::BodyPath;
use crate::graph::TaskId;
use crate::planner::Ordered;
use crate::planner::step::Library;

#[derive(Default)]
pub(crate) struct Choices {
    pub(in crate::planner) made: RwLock<HashMap<BodyPath, Arc<[Choice]>>>,
    /// The offers that would compile again for each size.
    pub(in crate::planner) size_bound: RwLock<HashSet<(BodyPath, OfferKey)>>,
}

/// As a bundle holds them.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedChoices(Vec<(BodyPath, Arc<[Choice]>)>);

impl Choices {
    pub fn saved(&self) -> SavedChoices {
        SavedChoices(self.made.read().clone().into_iter().collect())
    }
}

impl From<SavedChoices> for Choices {
    fn from(saved: SavedChoices) -> Self {
        Self { made: RwLock::new(saved.0.into_iter().collect()), ..Self::default() }
    }
}

/// How to run one task, and what goes with it.
#[derive(Serialize, Deserialize)]
pub(in crate::planner) struct Choice {
    /// The winner, and then what else could run it, for a size at which that is not on offer.
    pub ways: Vec<Way>,
    /// The most terms in a sum, where the winner was checked.
    pub terms: usize,
    /// What the last size ran, unless that is stateless. A step that the sizes do not change is thus prepared once.
    #[serde(skip)]
    pub last: Mutex<Option<Arc<Library>>>,
}

#[derive(Serialize, Deserialize)]
pub(in crate::planner) struct Way {
    pub offer: OfferKey,
    /// The candidates that were about as fast as the fastest.
    pub labels: Vec<String>,
    pub others: Others,
}

/// How the candidates that did not contend may serve at another size.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::planner) enum Others {
    /// The provider's first choice contended, so its order is a guide.
    InOrder,
    Last,
    /// Some candidate was wrong, or was declined.
    Barred,
}

impl Choice {
    pub fn winner(&self) -> &[Way] {
        &self.ways[..1]
    }

    pub fn losers(&self) -> &[Way] {
        &self.ways[1..]
    }
}

impl Way {
    pub fn contends(&self, candidate: &CandidateParts) -> bool {
        self.labels.contains(&candidate.label)
    }

    /// Leaves the few `candidates` that are worth trying, best first.
    pub fn narrow(&self, candidates: &mut Vec<CandidateParts>) {
        candidates.retain(|it| self.others != Others::Barred || self.contends(it));
        candidates.sort_by_key(|it| {
            let is_likely = self.contends(it) || (self.others == Others::InOrder && !it.long_shot);
            (!is_likely, Reverse(it.rank))
        });
        candidates.truncate(2);
    }
}

/// Tasks are numbered differently from size to size, since copies and decompositions come and go.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(in crate::planner) struct OfferKey {
    pub provider: Arc<str>,
    /// The operation of its first task that is not element-wise, and how many such come before that.
    pub core: (Arc<str>, usize),
    operations: Vec<Arc<str>>,
}

impl OfferKey {
    pub fn task_count(&self) -> usize {
        self.operations.len()
    }
}

pub(in crate::planner) struct OfferKeys<'g> {
    graph: &'g Ordered,
    /// By task: how many of its operation come before it.
    ordinals: Vec<usize>,
}

impl<'g> OfferKeys<'g> {
    pub fn new(graph: &'g Ordered) -> Self {
        let mut counts = HashMap::<&str, usize>::new();
        let ordinal = |id| {
            let count = counts.entry(&graph.task(id).operation.name).or_default();
            std::mem::replace(count, *count + 1)
        };
        Self { graph, ordinals: graph.task_ids().map(ordinal).collect() }
    }

    /// For an offer of the sorted `tasks`.
    pub fn of(&self, provider: &str, tasks: &[TaskId]) -> OfferKey {
        let name = |&id: &TaskId| self.graph.task(id).operation.name.clone();
        let core = tasks.iter().find(|&&id| !self.graph.task(id).is_element_wise());
        let core = core.unwrap_or(&tasks[0]);
        let operations = tasks.iter().map(name).filter(|name| &**name != "copy").collect();
        OfferKey { provider: provider.into(), core: (name(core), self.ordinals[*core]), operations }
    }
}
