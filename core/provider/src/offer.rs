use std::time::Duration;

use serde::Serialize;

use crate::host::{CandidateParts, OfferParts, OffersParts};
use crate::{Error, ErrorKind, Result, Task, Value};

/// One way to carry out an [`Offer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Candidate(CandidateParts);

impl Candidate {
    /// A candidate that `explain` calls `label`.
    ///
    /// `config` is all that [`compile`](crate::Provider::compile) and
    /// [`prepare`](crate::Provider::prepare) learn of the tasks, so it holds every size, stride
    /// and type that they need. It also keys the cache.
    pub fn new(label: impl Into<String>, config: &impl Serialize) -> Result<Self> {
        Ok(Self::with_json(label, json(config)?))
    }

    /// Makes candidates whose configurations are `(shared, own)`, and serialises the first only once.
    pub fn family<Own: Serialize>(
        shared: &impl Serialize,
    ) -> Result<impl Fn(String, &Own) -> Result<Self>> {
        let shared = json(shared)?;
        Ok(move |label, own: &Own| {
            Ok(Self::with_json(label, [b"[", &shared[..], b",", &json(own)?[..], b"]"].concat()))
        })
    }

    fn with_json(label: impl Into<String>, config: Vec<u8>) -> Self {
        let (label, compile_cost) = (label.into(), Duration::ZERO);
        Self(CandidateParts {
            label,
            config,
            rank: 1,
            compile_cost,
            capturable: true,
            on_host: false,
            long_shot: false,
            slow_to_prepare: false,
        })
    }

    /// Decides where nothing is timed: the highest rank wins. Generated code has rank 0, and the
    /// default is 1.
    pub fn rank(mut self, rank: i32) -> Self {
        self.0.rank = rank;
        self
    }

    /// Estimates how long `compile` takes. Above two seconds, only thorough tuning, a pin or a
    /// cached result brings the candidate in.
    pub fn compile_cost(mut self, cost: Duration) -> Self {
        self.0.compile_cost = cost;
        self
    }

    /// Says that it seldom wins, so that only thorough tuning tries it.
    pub fn long_shot(mut self) -> Self {
        self.0.long_shot = true;
        self
    }

    /// Says that `prepare` takes more than a millisecond or so, as when a library compiles in it. A
    /// plan with free sizes then leaves it out wherever its configuration changes with them.
    pub fn slow_to_prepare(mut self) -> Self {
        self.0.slow_to_prepare = true;
        self
    }

    /// Says that `enqueue` cannot be recorded in a CUDA graph, which is then split around it.
    pub fn not_capturable(mut self) -> Self {
        self.0.capturable = false;
        self
    }

    /// Says that `enqueue` works on the host, whatever the device. On a GPU its operands are then
    /// copied there and back, it is given no constants and no stream, and it is not captured.
    pub fn on_host(mut self) -> Self {
        self.0.on_host = true;
        self.not_capturable()
    }
}

fn json(config: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(config).map_err(|error| {
        Error::new(ErrorKind::Provider, format!("a configuration is not serialisable: {error}"))
    })
}

/// An offer to run a set of tasks as one step.
///
/// It must write every result that is used outside the set. The planner refuses an offer that
/// does not, or whose outputs overlap its other operands, and `explain` says so.
#[derive(Clone, Debug)]
#[must_use]
pub struct Offer(pub(crate) OfferParts);

impl Offer {
    /// An offer for `tasks`. The first is the one that it is about, such as the matrix product
    /// before an epilogue: a pin holds the provider to that task.
    pub fn new<'g>(tasks: impl IntoIterator<Item = Task<'g>>) -> Self {
        let tasks = tasks.into_iter().map(|task| task.id).collect();
        Self(OfferParts {
            tasks,
            operands: vec![],
            in_place: vec![],
            candidates: vec![],
            last_resort: false,
        })
    }

    /// Adds operands: inputs to read, or results to write. [`Call::pointer`](crate::Call::pointer)
    /// numbers them in the order added.
    pub fn operands<'g>(mut self, values: impl IntoIterator<Item = Value<'g>>) -> Self {
        self.0.operands.extend(values.into_iter().map(|value| value.id));
        self
    }

    /// Says that the step still works when `input` and an output are the very same elements.
    pub fn in_place(mut self, input: Value<'_>) -> Self {
        self.0.in_place.push(input.id);
        self
    }

    /// Says that a larger offer should make this one needless. It is compiled and tried only if no
    /// offer has taken its first task by then.
    pub fn last_resort(mut self) -> Self {
        self.0.last_resort = true;
        self
    }

    /// Adds a way to carry the offer out.
    pub fn candidate(mut self, candidate: Candidate) -> Self {
        self.0.candidates.push(candidate.0);
        self
    }
}

/// Collects a provider's answers about one graph.
#[derive(Debug, Default)]
pub struct Offers(OffersParts);

impl Offers {
    /// Makes an offer. Offers may overlap; at most one that holds a given task is taken.
    pub fn push(&mut self, offer: Offer) {
        self.0.offers.push(offer.0);
    }

    /// Says why the provider cannot run a task of a kind that it knows. `explain` shows the
    /// reason, and so does the error if the provider is pinned.
    pub fn decline(&mut self, task: Task<'_>, reason: impl Into<String>) {
        self.0.declined.push((task.id, reason.into()));
    }

    #[doc(hidden)]
    pub fn parts_mut(&mut self) -> &mut OffersParts {
        &mut self.0
    }

    #[doc(hidden)]
    pub fn into_parts(self) -> OffersParts {
        self.0
    }
}
