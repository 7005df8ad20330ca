//! Tries each offer against the steps that it would displace.

use std::collections::HashMap;

use kernweave_provider::{Error, ErrorKind, Result};

use super::autotuner::Autotuner;
use super::cover::Cover;
use super::offers::{ValidatedOffer, ValidatedOffers};
use super::trial::Trial;
use super::{Context, DecisionLog};
use crate::Tune;
use crate::cache::Digest;
use crate::graph::TaskId;
use crate::ops::Primitive;
use crate::planner::{Access, JIT, Step, Work};

/// Times taken at different moments may differ by this ratio through the device's clock alone.
const CLOSE: f64 = 1.25;

/// Keeps planning linear, where the work that an offer leaves over has many readers.
const MOST_NEIGHBOURS: usize = 16;

/// Fewer bytes may never leave the cache.
const UNCACHED_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rule {
    /// The faster side wins, and rank decides only what cannot be timed.
    Time,
    Rank,
    /// An offer wins if it takes less time than copying the results that it does not store.
    Traffic,
}

pub(super) struct Selector<'a> {
    pub context: &'a Context<'a>,
    pub offers: &'a ValidatedOffers,
    /// The JIT's cover, which every round starts from.
    pub start: Cover<'a>,
    pub autotuner: Autotuner<'a>,
}

impl Selector<'_> {
    /// Puts the offers that win by [`Rule::Traffic`] into the cover that every round starts from. Their parts
    /// cannot do better apart, and are slow to check, since their results are so large.
    pub fn take_clear_winners(&mut self, log: &mut DecisionLog) -> Result<()> {
        if self.context.options.tune != Tune::Quick || !self.context.options.timed() {
            return Ok(());
        }
        let may_win = |offer: &&ValidatedOffer| {
            offer.weight > 1
                && !self.is_needed(&self.start, offer)
                && unstored_bytes(&self.start.steps_holding(&offer.tasks), offer.operands.iter())
                    >= UNCACHED_BYTES
        };
        let offers = Vec::from_iter(self.offers.all.iter().filter(may_win));
        for peers in offers.chunk_by(|a, b| a.weight == b.weight).rev() {
            self.compile_ahead(peers.iter().copied())?;
            let mut cover = self.start.clone();
            for offer in peers {
                if !is_overtaken(&cover, offer) {
                    self.challenge(&mut cover, offer, Rule::Traffic, log)?;
                }
            }
            self.start = cover;
        }
        Ok(())
    }

    pub fn compile_ahead<'o>(
        &mut self,
        offers: impl Iterator<Item = &'o ValidatedOffer>,
    ) -> Result<()> {
        let is_likely =
            |offer: &&ValidatedOffer| !offer.last_resort && !is_overtaken(&self.start, offer);
        let needed = |offer| (offer, self.is_needed(&self.start, offer));
        let offers: Vec<_> = offers.filter(is_likely).map(needed).collect();
        let (context, start) = (self.context, &self.start);
        self.autotuner.compile_ahead(&offers, |offer| {
            let displaced = start.steps_holding(&offer.tasks);
            let remade = context.kernels.cover(leftovers(&displaced, offer), context.options.fuse);
            displaced.into_iter().cloned().chain(remade).collect()
        })
    }

    /// Goes through the offers and returns the steps that are left standing. Unless it `merges`, a
    /// heavy offer is taken only if the plan needs it.
    pub fn round(&mut self, rule: Rule, merges: bool, log: &mut DecisionLog) -> Result<Vec<Step>> {
        let mut cover = self.start.clone();
        for offer in &self.offers.all {
            if is_overtaken(&self.start, offer) {
                let reason = "a larger offer takes less time than storing its result would";
                log.refuse(offer.anchor, &offer.provider.name, &offer.tasks, reason.to_owned());
            } else if merges || offer.weight <= 1 || self.is_needed(&cover, offer) {
                self.challenge(&mut cover, offer, rule, log)?;
            }
        }
        let mut tasks = self.context.graph.task_ids();
        match tasks.find(|&task| self.is_unmet(&cover, task)) {
            Some(task) => Err(self.unmet(task, log)),
            None => Ok(cover.into_steps()),
        }
    }

    fn challenge(
        &mut self,
        cover: &mut Cover<'_>,
        offer: &ValidatedOffer,
        rule: Rule,
        log: &mut DecisionLog,
    ) -> Result<()> {
        let Context { kernels, options, .. } = self.context;
        options.check_cancelled()?;
        let displaced = cover.steps_holding(&offer.tasks);
        let left = leftovers(&displaced, offer);
        let from_library =
            |task| cover.step_of(task).is_some_and(|s| matches!(s.work, Work::Library(_)));
        if left.iter().any(|&task| self.needs_provider(task) && from_library(task))
            || (offer.last_resort && from_library(offer.anchor))
        {
            return Ok(());
        }
        let verdict = self.autotuner.verdict(offer, self.is_needed(&self.start, offer))?;
        log.tuned(offer, &verdict);
        let Some(library) = &verdict.best else { return Ok(()) };

        let propose = |displaced: Vec<_>, fuse| {
            let remade = kernels.cover(leftovers(&displaced, offer), fuse);
            let swap = cover.propose([offer.step(library)].into_iter().chain(remade).collect());
            swap.map(|swap| (swap, displaced))
        };
        let with_readers = self.with_readers(cover, offer, &left);
        let wider =
            (with_readers.len() > displaced.len()).then(|| propose(with_readers, options.fuse));
        let proposal =
            wider.and_then(Result::ok).map_or_else(|| propose(displaced.clone(), options.fuse), Ok);
        // Fusing what is left over can close a cycle that the same tasks apart do not.
        let (swap, displaced) = match proposal
            .or_else(|why| if left.len() > 1 { propose(displaced, false) } else { Err(why) })
        {
            Ok(found) => found,
            Err(reason) => {
                log.refuse(offer.anchor, &offer.provider.name, &offer.tasks, reason.to_owned());
                return Ok(());
            }
        };
        let wins = match rule {
            _ if self.is_needed(cover, offer) => true,
            _ if displaced
                .iter()
                .any(|step| step.tasks == offer.tasks && step.work.digest() == library.digest) =>
            {
                false
            }
            Rule::Traffic => self.beats_copying(&swap.steps, &displaced)?,
            Rule::Time | Rule::Rank => self.beats(&swap.steps, &displaced, rule, log)?,
        };
        if wins {
            if !self.autotuner.confirm(offer, library) {
                return self.challenge(cover, offer, rule, log);
            }
            cover.apply(swap);
        }
        Ok(())
    }

    /// The steps that hold the `offer`'s tasks, and the JIT's light steps that what is `left` of them may join.
    fn with_readers<'c>(
        &self,
        cover: &'c Cover<'_>,
        offer: &ValidatedOffer,
        left: &[TaskId],
    ) -> Vec<&'c Step> {
        let graph = self.context.graph;
        let is_light = |&id: &TaskId| {
            matches!(graph.task(id).operation.primitive(), Some(Primitive::Reduce(_)))
                || graph.task(id).is_element_wise()
        };
        let may_be_joined = |&task: &TaskId| {
            cover.step_of(task).is_some_and(|it| {
                matches!(it.work, Work::Generated(_)) && it.tasks.iter().all(is_light)
            })
        };
        let neighbours = left.iter().flat_map(|&task| graph.successors(task).take(MOST_NEIGHBOURS));
        let tasks = neighbours
            .filter(may_be_joined)
            .take(MOST_NEIGHBOURS)
            .chain(offer.tasks.iter().copied());
        cover.steps_holding(&Vec::from_iter(tasks))
    }

    fn beats_copying(&mut self, new: &[Step], old: &[&Step]) -> Result<bool> {
        let bytes = unstored_bytes(old, new.iter().flat_map(|step| &step.operands));
        let copy = || Trial::time_copy(self.context, UNCACHED_BYTES);
        let copy = self.autotuner.measure(Digest::of(&"copy"), copy)?;
        let floor = copy.unwrap_or(0.0) * bytes as f64 / UNCACHED_BYTES as f64;
        Ok(self.autotuner.total_time(new)?.is_some_and(|time| time < floor))
    }

    /// Whether the `new` steps, of which the first is the offer's, are better than the `old`.
    fn beats(
        &mut self,
        new: &[Step],
        old: &[&Step],
        rule: Rule,
        log: &mut DecisionLog,
    ) -> Result<bool> {
        if rule == Rule::Time
            && let Some(after) = self.autotuner.total_time(new)?
            && let Some(before) = self.autotuner.total_time(old.iter().copied())?
        {
            old.iter().copied().chain(new).for_each(|step| log.weighed(step));
            if self.autotuner.is_outdone(old, &new[0])? {
                return Ok(true);
            }
            let is_close = after.max(before) < CLOSE * after.min(before);
            if is_close
                && let Some([again, rival]) = self.autotuner.rematch([&Vec::from_iter(new), old])?
                && (again < rival) != (after < before)
            {
                let [ours, theirs] = [&new[0], old[0]].map(|step| step.work.label());
                log.notes.push(format!(
                    "timed in turns, the way with {ours} takes {again:.1} µs, and that with {theirs} {rival:.1} µs"
                ));
                return Ok(again < rival);
            }
            return Ok(after < before);
        }
        let (offer, rank) = (&new[0], new[0].work.rank());
        let is_part = |step: &Step| {
            step.tasks.len() < offer.tasks.len()
                && step.tasks.iter().all(|task| offer.tasks.contains(task))
        };
        let yields = |step: &&Step| match step.work {
            Work::Library(_) if is_part(step) => step.work.rank() <= rank,
            _ => step.work.rank() < rank,
        };
        Ok(old.iter().all(yields) && !self.expands_an_operand(new))
    }

    /// Whether the `new` steps store a product's operand at a multiple of the size that they read it at, as
    /// one that dequantises weights does. The JIT fuses that only where memory bounds the product.
    fn expands_an_operand(&self, new: &[Step]) -> bool {
        let bytes = |step: &Step, writes| -> usize {
            let own = step.operands.iter().filter(|it| it.writes == writes);
            own.map(|it| it.view.layout.distinct_len() * it.view.dtype.size()).sum()
        };
        let is_product = |&id: &TaskId| {
            matches!(self.context.graph.task(id).operation.primitive(), Some(Primitive::Matmul))
        };
        let expands = |step: &Step| {
            step.tasks.last() < new[0].tasks.last()
                && 2 * bytes(step, true) > 3 * bytes(step, false) + bytes(&new[0], true)
        };
        new[0].tasks.iter().any(is_product) && new[1..].iter().any(expands)
    }

    fn needs_provider(&self, task: TaskId) -> bool {
        self.offers.pins[task].as_deref().is_some_and(|pin| pin != JIT)
            || self.context.graph.task(task).operation.primitive().is_none()
    }

    /// Whether `task` has no step, or not one of the provider that it is pinned to.
    fn is_unmet(&self, cover: &Cover<'_>, task: TaskId) -> bool {
        let pin = self.offers.pins[task].as_deref();
        cover.step_of(task).is_none_or(|step| pin.is_some_and(|pin| pin != step.work.provider()))
    }

    fn is_needed(&self, cover: &Cover<'_>, offer: &ValidatedOffer) -> bool {
        offer.tasks.iter().any(|&task| self.is_unmet(cover, task))
    }

    fn unmet(&self, task: TaskId, log: &DecisionLog) -> Error {
        let (graph, pin) = (self.context.graph, self.offers.pins[task].as_deref());
        let rivals = log.rivals(graph, &[task], None).into_iter();
        let concerned = rivals.filter(|rival| pin.is_none_or(|pin| pin == rival.provider));
        let mut reasons: Vec<_> = concerned.filter_map(|rival| rival.reason).collect();
        reasons.dedup();
        let reasons =
            if reasons.is_empty() { "no offer was made for it".into() } else { reasons.join("; ") };
        let (problem, help) = match pin {
            Some(pin) => (
                format!("the pinned provider `{pin}` cannot run this: {reasons}"),
                "remove the pin to let another provider run it",
            ),
            None => (
                format!(
                    "nothing on {} can run this: {reasons}",
                    self.context.runtime.backend.info().name
                ),
                graph.task(task).operation.cure_when_unmet(),
            ),
        };
        let error = Error::new(ErrorKind::Provider, problem).with_help(help);
        graph.outermost_call(task).origin().blame(error)
    }
}

/// Whether a provider's step in the `cover` holds the task that `offer` is about, and others that it does not take.
fn is_overtaken(cover: &Cover<'_>, offer: &ValidatedOffer) -> bool {
    cover.step_of(offer.anchor).is_some_and(|step| {
        matches!(step.work, Work::Library(_)) && !leftovers(&[step], offer).is_empty()
    })
}

/// The bytes that the `displaced` steps pass to one another through memory, and that no `kept` access touches.
fn unstored_bytes<'s>(
    displaced: &[&Step],
    kept: impl Iterator<Item = &'s Access> + Clone,
) -> usize {
    let accesses = || displaced.iter().flat_map(|step| &step.operands);
    let passed = accesses().filter(|it| {
        it.writes
            && accesses().any(|other| other.reads && other.view.storage == it.view.storage)
            && kept.clone().all(|own| own.view.storage != it.view.storage)
    });
    let sizes = passed.map(|it| (it.view.storage, it.view.layout.len() * it.view.dtype.size()));
    HashMap::<_, _>::from_iter(sizes).into_values().sum()
}

/// The tasks of the `displaced` steps that `offer` does not take, in order.
fn leftovers(displaced: &[&Step], offer: &ValidatedOffer) -> Vec<TaskId> {
    let tasks = displaced.iter().flat_map(|step| step.tasks.iter().copied());
    let mut left: Vec<_> = tasks.filter(|task| offer.tasks.binary_search(task).is_err()).collect();
    left.sort_unstable();
    left
}
