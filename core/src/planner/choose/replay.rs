//! Notes which offers won at one size, and takes the same at another, with no trial.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use kernweave_provider::host::CandidateParts;
use kernweave_provider::{ErrorKind, Result};

use super::agreement::Tolerance;
use super::autotuner::{Autotuner, Outcome, identity};
use super::cover::Cover;
use super::offers::{self, ValidatedOffer, ValidatedOffers};
use super::selector::Selector;
use super::{Context, DecisionLog};
use crate::cache::Digest;
use crate::graph::TaskId;
use crate::planner::sized::{Choice, OfferKey, OfferKeys, Others, Sizing, Way};
use crate::planner::step::Library;
use crate::planner::{JIT, Step, Work};

/// A candidate within this ratio of the fastest may well be the fastest at a smaller size.
const CONTENDS: f64 = 1.08;

/// Notes the offers among the chosen `steps`.
pub(super) fn note(selector: &Selector<'_>, steps: &[Step], sizing: &Sizing) {
    let keys = OfferKeys::new(selector.context.graph);
    let tried = Vec::from_iter(selector.offers.all.iter().filter_map(|offer| {
        let verdict = selector.autotuner.known_verdict(offer)?;
        Some((offer, keys.of(&offer.provider.name, &offer.tasks), verdict))
    }));
    let can_run = |it: &(_, _, Outcome)| matches!(it.2, Outcome::Took(_) | Outcome::Untimed(_));
    let doubted = tried.iter().filter(|(.., verdict)| !verdict.outcomes.iter().all(can_run));
    let doubted = HashSet::<_>::from_iter(doubted.map(|(_, key, _)| key));
    let mut ways = HashMap::<_, Vec<_>>::new();
    for (offer, key, verdict) in &tried {
        let Some(best) = &verdict.best else { continue };
        let least = verdict.outcomes.iter().filter_map(|it| it.2.time()).fold(f64::MAX, f64::min);
        let contenders = verdict.outcomes.iter().filter(|(_, _, outcome)| match outcome {
            Outcome::Took(time) => *time <= CONTENDS * least,
            other => matches!(other, Outcome::Untimed(_)),
        });
        let labels = Vec::from_iter(contenders.map(|(label, ..)| label.clone()));
        let others = match labels.first() == verdict.outcomes.first().map(|it| &it.0) {
            _ if doubted.contains(key) => Others::Barred,
            true => Others::InOrder,
            false => Others::Last,
        };
        let way = Way { offer: key.clone(), labels, others };
        ways.entry(way.offer.core.clone()).or_default().push((
            way,
            best.digest,
            &offer.tasks,
            least,
        ));
    }
    let choice = |step: &Step| {
        let Work::Library(library) = &step.work else { return None };
        let mut ways = ways.remove(&keys.of(&library.provider.name, &step.tasks).core)?;
        let size = |way: &Way| way.offer.task_count();
        ways.sort_by_key(|(way, digest, tasks, time)| {
            let is_other = (*digest, *tasks) != (library.digest, &step.tasks);
            (is_other, tasks.len() > step.tasks.len(), Reverse(size(way)), time.to_bits())
        });
        let terms = Tolerance::new(selector.context, &step.tasks).terms;
        Some(Choice { ways: ways.into_iter().map(|it| it.0).collect(), terms, last: None.into() })
    };
    sizing
        .choices
        .made
        .write()
        .insert(sizing.path.clone(), steps.iter().filter_map(choice).collect());
}

pub(super) struct Replay<'a> {
    context: &'a Context<'a>,
    sizing: &'a Sizing,
    /// Whether candidates are compiled and prepared, and not only named.
    builds: bool,
    /// Those that are stateless, which like layers share.
    shared: RefCell<HashMap<Digest, Arc<Library>>>,
    /// For `explain`, about the winners of the range that fail at this size.
    passed_over: RefCell<BTreeSet<String>>,
}

impl<'a> Replay<'a> {
    pub fn new(context: &'a Context<'a>, sizing: &'a Sizing, builds: bool) -> Self {
        Self {
            context,
            sizing,
            builds,
            shared: RefCell::default(),
            passed_over: RefCell::default(),
        }
    }

    /// The steps, of which `bodies` are those of the loops and branches. There are none if the
    /// choices leave out something that this size needs.
    pub fn steps(&self, bodies: Vec<Step>) -> Result<Option<Vec<Step>>> {
        let Context { graph, kernels, options, .. } = self.context;
        let choices = self.sizing.choices.made.read().get(&self.sizing.path).cloned();
        let mut open = Vec::from_iter(choices.iter().flat_map(|choices| choices.iter()));
        let (mut taken, mut held, mut pins) = (Vec::new(), HashSet::<TaskId>::new(), Vec::new());
        // Asking takes time, so the losers are asked only if a winner is missing.
        for ways_of in [Choice::winner, Choice::losers] {
            let (offers, keys) = self.offers(open.iter().flat_map(|&choice| ways_of(choice)))?;
            let mut missing = Vec::new();
            for choice in open {
                let is_free =
                    |it: &&ValidatedOffer| it.tasks.iter().all(|task| !held.contains(task));
                let step = ways_of(choice).iter().find_map(|way| {
                    let alike = keys.get(&way.offer)?.iter().map(|&nth| &offers.all[nth]);
                    self.take(choice, way, &Vec::from_iter(alike.filter(is_free)))
                });
                let step = step.transpose()?;
                held.extend(step.iter().flat_map(|step| &step.tasks));
                missing.extend(step.is_none().then_some(choice));
                taken.extend(step);
            }
            (open, pins) = (missing, offers.pins);
            if open.is_empty() {
                break;
            }
        }

        let mut rest =
            kernels.cover(graph.task_ids().filter(|id| !held.contains(id)), options.fuse);
        rest.extend(bodies);
        let mut cover = Cover::new(graph, rest);
        taken.into_iter().for_each(|step| self.insert(&mut cover, step));
        let is_met = |id: TaskId| match cover.step_of(id) {
            Some(step) => pins[id].as_deref().is_none_or(|pin| pin == step.work.provider()),
            None => !self.builds,
        };
        Ok(graph.task_ids().all(is_met).then(|| cover.into_steps()))
    }

    pub fn into_notes(self) -> Vec<String> {
        Vec::from_iter(self.passed_over.into_inner())
    }

    /// The offers for some `ways`, with their likeliest candidates, and the positions of those that
    /// have each key.
    fn offers<'w>(
        &self,
        ways: impl Iterator<Item = &'w Way>,
    ) -> Result<(ValidatedOffers, HashMap<OfferKey, Vec<usize>>)> {
        let Context { graph, options, .. } = self.context;
        let (keys, mut wanted) = (OfferKeys::new(graph), HashMap::<_, Vec<_>>::new());
        ways.for_each(|way| wanted.entry(&way.offer).or_default().push(way));
        let asks = |name: &str| {
            (name != JIT && options.provider.as_deref() == Some(name))
                || wanted.keys().any(|key| &*key.provider == name)
        };
        let wants =
            |provider: &str, tasks: &[TaskId]| wanted.contains_key(&keys.of(provider, tasks));
        let narrow = |provider: &str, tasks: &[TaskId], candidates: &mut Vec<CandidateParts>| {
            let ways = &wanted[&keys.of(provider, tasks)];
            let way = ways.iter().find(|way| candidates.iter().any(|it| way.contends(it)));
            way.unwrap_or(&ways[0]).narrow(candidates);
        };
        let filter =
            offers::Filter { asks: &asks, wants: &wants, narrow: &narrow, takes_long_shots: true };
        let mut log = DecisionLog::default();
        let offers = offers::gather(self.context, filter, &mut log)?;
        self.passed_over.borrow_mut().extend(log.notes);
        let mut positions = HashMap::<_, Vec<_>>::new();
        for (nth, offer) in offers.all.iter().enumerate() {
            positions.entry(keys.of(&offer.provider.name, &offer.tasks)).or_default().push(nth);
        }
        Ok((offers, positions))
    }

    /// The best candidate that works, among some `offers` that are alike.
    fn take(&self, choice: &Choice, way: &Way, offers: &[&ValidatedOffer]) -> Option<Result<Step>> {
        let has_contender =
            |offer: &&&ValidatedOffer| offer.candidates.iter().any(|it| way.contends(it));
        let offer = offers.iter().find(has_contender).or(offers.first())?;
        for candidate in &offer.candidates {
            let why = match self.build(choice, offer, candidate) {
                Ok(Some(library)) => return Some(Ok(offer.step(&library))),
                Ok(None) => "its sums drift".to_owned(),
                Err(error)
                    if matches!(error.kind(), ErrorKind::DeviceLost | ErrorKind::OutOfMemory) =>
                {
                    return Some(Err(error));
                }
                Err(error) => error.problem().to_owned(),
            };
            let (provider, label) = (&offer.provider.name, &candidate.label);
            let note = format!("`{provider}`'s {label} is passed over at these sizes: {why}");
            self.passed_over.borrow_mut().insert(note);
        }
        None
    }

    /// There is none if its sums drift.
    fn build(
        &self,
        choice: &Choice,
        offer: &ValidatedOffer,
        candidate: &CandidateParts,
    ) -> Result<Option<Arc<Library>>> {
        let Context { graph, runtime, options, target, .. } = self.context;
        let (digest, code) =
            (identity(offer, candidate), options.shared_code().expect("this replays"));
        let last = || choice.last.lock().clone().filter(|last| last.digest == digest);
        if let Some(known) = self.shared.borrow().get(&digest).cloned().or_else(last) {
            return Ok(Some(known));
        }
        let mut library = Library::new(digest, &offer.provider, candidate, target);
        let share =
            |library| Ok(Some(self.shared.borrow_mut().entry(digest).or_insert(library).clone()));
        if !self.builds {
            return share(Arc::new(library));
        }
        if let Some(call) = code.calls.get(digest) {
            return share(Arc::new(library.with_call(call)));
        }
        library.compiled =
            code.images.compile((&offer.provider, &candidate.config), runtime, options)?;
        library.images = Some(code.images.clone());
        let call = library.prepare(&runtime.heap, graph, &offer.operands)?;
        library.workspace_bytes = call.workspace_bytes;
        let library = Arc::new(library);
        // A range is tuned just below its top, which that check covers too.
        if Tolerance::new(self.context, &offer.tasks).terms > choice.terms + choice.terms / 8
            && Autotuner::new(self.context).drift(&offer.step(&library), &mut None)?.is_some()
        {
            return Ok(None);
        }
        if call.is_stateless {
            code.calls.insert(digest, &call);
            return share(library);
        }
        *choice.last.lock() = Some(library.clone());
        Ok(Some(library))
    }

    /// The JIT has fused the other tasks with no regard to the offers, which can close a cycle.
    fn insert(&self, cover: &mut Cover<'_>, step: Step) {
        let Context { graph, kernels, .. } = self.context;
        let with_feeders_apart = |_| {
            let feeders = Vec::from_iter(step.tasks.iter().flat_map(|&id| graph.predecessors(id)));
            let fused = cover.steps_holding(&feeders).into_iter();
            let fused = fused.filter(|it| matches!(it.work, Work::Generated(_)));
            let mut tasks = Vec::from_iter(fused.flat_map(|it| it.tasks.iter().copied()));
            tasks.sort_unstable();
            cover.propose([vec![step.clone()], kernels.cover(tasks, false)].concat())
        };
        let by_the_jit = |_| cover.propose(kernels.cover(step.tasks.iter().copied(), false));
        if let Ok(swap) =
            cover.propose(vec![step.clone()]).or_else(with_feeders_apart).or_else(by_the_jit)
        {
            cover.apply(swap);
        }
    }
}
