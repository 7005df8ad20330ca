//! Finds the best candidate of each offer, and the time of each step. Either is found once for each
//! problem, and kept on disk.

use std::cell::{Cell, OnceCell};
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernweave_provider::host::CandidateParts;
use kernweave_provider::{Error, ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Context;
use super::agreement::Tolerance;
use super::binaries::Binaries;
use super::check::Check;
use super::offers::ValidatedOffer;
use super::reference::Reference;
use super::scratch::Data;
use super::trial::Trial;
use crate::cache::Digest;
use crate::graph::TaskId;
use crate::ops::Primitive;
use crate::planner::step::Library;
use crate::planner::{JIT, Step, Work};

/// A cached time stands for checks that were passed. Raise this when they change.
const CHECKS_VERSION: u32 = 2;

const UNTIMED: &str = "a trial failed, so ranks decided in its place";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Outcome {
    /// Microseconds.
    Took(f64),
    /// It can run, and was not timed for this reason.
    Untimed(String),
    /// It cannot be used, for this reason.
    Refused(String),
    /// It gave wrong results, did not compile or broke, in this way.
    Failed(String),
}

impl Outcome {
    /// A provider declines a candidate with an error of its own kind.
    fn of(error: &Error) -> Self {
        use ErrorKind::{OutOfMemory, Provider, Unavailable};
        match error.kind() {
            Provider | Unavailable | OutOfMemory if !error.is_panic() => {
                Self::Refused(error.problem().to_owned())
            }
            _ => Self::Failed(error.problem().to_owned()),
        }
    }

    pub fn time(&self) -> Option<f64> {
        match self {
            Self::Took(time) => Some(*time),
            _ => None,
        }
    }
}

pub(crate) struct Verdict {
    pub best: Option<Arc<Library>>,
    /// Each candidate's label, identity and outcome.
    pub outcomes: Vec<(String, Digest, Outcome)>,
}

pub(super) struct Autotuner<'a> {
    context: &'a Context<'a>,
    binaries: Binaries<'a>,
    verdicts: HashMap<(Digest, bool), Rc<Verdict>>,
    /// The offers that the cache has been wrong about.
    doubted: HashSet<Digest>,
    /// By the digest of a step's work. `None` is a step that cannot be timed.
    pub times: HashMap<Digest, Option<f64>>,
    /// Likewise: how a step of the JIT's failed its check, if it did.
    suspects: HashMap<Digest, String>,
    /// Those of them that an offer has shown to be avoidable.
    pub flaws: HashMap<Digest, String>,
    /// The candidates for whose indices no valid ones could be drawn.
    unchecked: HashSet<Digest>,
    pub tune_time: Cell<Duration>,
    /// The first failure that ruled out no candidate, and so shows in no outcome.
    pub mishap: OnceCell<String>,
}

/// The checks that the candidates for one problem share. Each is set up when it is first needed.
#[derive(Default)]
struct Checks<'a> {
    random: Option<Check<'a>>,
    level: Option<Check<'a>>,
}

/// Sorts an error into one that rules out a single measurement, and one that ends the compile.
fn survivable(error: Error) -> Result<Error> {
    if matches!(error.kind(), ErrorKind::DeviceLost | ErrorKind::Compile) {
        Err(error)
    } else {
        Ok(error)
    }
}

impl<'a> Autotuner<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        let (verdicts, doubted, times, suspects, flaws, unchecked, tune_time, mishap) =
            Default::default();
        let binaries = Binaries::new(context);
        Self {
            context,
            binaries,
            verdicts,
            doubted,
            times,
            suspects,
            flaws,
            unchecked,
            tune_time,
            mishap,
        }
    }

    /// Compiles, in parallel, all that tuning `offers` will need and that the cache does not hold.
    /// Each comes with whether the plan cannot do without it. `rivals` gives the steps that an offer will be timed against.
    pub fn compile_ahead(
        &mut self,
        offers: &[(&ValidatedOffer, bool)],
        rivals: impl Fn(&ValidatedOffer) -> Vec<Step>,
    ) -> Result<()> {
        let Context { runtime, kernels, graph, .. } = self.context;
        let (mut seen, mut steps, mut candidates) = (HashSet::new(), Vec::new(), Vec::new());
        let mut references = Vec::new();
        for &(offer, needed) in
            offers.iter().filter(|(offer, needed)| seen.insert((offer.digest, *needed)))
        {
            let likely = self.likely(offer, needed);
            let untried = |candidate: &&CandidateParts| {
                runtime.cache.get(self.key(identity(offer, candidate))).is_none()
            };
            if self.why_untimed(offer).is_none() && likely.iter().any(untried) {
                references.push(Reference::new(self.context, &offer.tasks, &offer.operands)?);
                steps.extend(if needed { Vec::new() } else { rivals(offer) });
            }
            candidates.extend(likely.into_iter().map(|candidate| (offer, candidate)));
        }
        self.binaries.compile(candidates);
        let mut seen = HashSet::new();
        for step in
            steps.iter().filter(|step| self.is_checked(step) && seen.insert(step.work.digest()))
        {
            references.push(Reference::new(self.context, &step.tasks, &step.operands)?);
        }
        let others = references.iter().flat_map(|it| it.steps.iter().map(|step| (&it.graph, step)));
        kernels.load_from(steps.iter().map(|step| (*graph, step)).chain(others))
    }

    /// The candidates that tuning `offer` will build, unless one fails.
    fn likely<'b>(&self, offer: &'b ValidatedOffer, needed: bool) -> Vec<&'b CandidateParts> {
        let admitted =
            by_rank(offer).into_iter().filter(|c| self.binaries.admits(offer, c, needed));
        admitted.take(if self.why_untimed(offer).is_some() { 1 } else { usize::MAX }).collect()
    }

    /// An offer that is `needed` has its candidates compiled, however long that takes.
    pub fn verdict(&mut self, offer: &ValidatedOffer, needed: bool) -> Result<Rc<Verdict>> {
        if let Some(verdict) = self.verdicts.get(&(offer.digest, needed)) {
            return Ok(verdict.clone());
        }
        self.binaries
            .compile(self.likely(offer, needed).into_iter().map(|candidate| (offer, candidate)));
        let (mut best, mut outcomes, mut checks) =
            (None::<(Arc<Library>, Option<f64>)>, Vec::new(), Checks::default());
        for candidate in by_rank(offer) {
            let outcome = match self.build(offer, candidate, needed) {
                Ok(library) => {
                    let outcome = self.try_out(offer, &library, needed, &mut checks)?;
                    let time = outcome.time();
                    let faster = |(_, other): &(_, Option<f64>)| {
                        time.zip(*other).is_some_and(|(a, b)| a < b)
                    };
                    let can_run = matches!(outcome, Outcome::Took(_) | Outcome::Untimed(_));
                    if can_run && best.as_ref().is_none_or(faster) {
                        self.times.insert(library.digest, time);
                        best = Some((library, time));
                    }
                    outcome
                }
                Err(error) if error.kind() == ErrorKind::DeviceLost => return Err(error),
                Err(error) => Outcome::of(&error),
            };
            let settled = matches!(outcome, Outcome::Untimed(_));
            let repeats =
                |(_, _, earlier): &(_, _, Outcome)| outcome.time().is_none() && *earlier == outcome;
            if !outcomes.last().is_some_and(repeats) {
                outcomes.push((candidate.label.clone(), identity(offer, candidate), outcome));
            }
            if settled {
                break;
            }
        }
        let verdict = Rc::new(Verdict { best: best.map(|(library, _)| library), outcomes });
        self.verdicts.insert((offer.digest, needed), verdict.clone());
        Ok(verdict)
    }

    /// The verdict on an `offer`, if it has been tried.
    pub fn known_verdict(&self, offer: &ValidatedOffer) -> Option<&Verdict> {
        [true, false]
            .iter()
            .find_map(|&needed| self.verdicts.get(&(offer.digest, needed)))
            .map(|it| &**it)
    }

    /// The microseconds that `steps` take one by one, if each can be timed.
    pub fn total_time<'s>(
        &mut self,
        steps: impl IntoIterator<Item = &'s Step>,
    ) -> Result<Option<f64>> {
        let mut total = 0.0;
        for step in steps {
            if !self.context.graph.can_be_tried(&step.tasks) {
                return Ok(None);
            }
            let digest = step.work.digest();
            if !self.times.contains_key(&digest) {
                let trial = self.measure(digest, || self.try_out_generated(step))?;
                self.times.insert(digest, trial.as_ref().map(|(time, _)| *time));
                self.suspects.extend(trial.and_then(|(_, flaw)| Some((digest, flaw?))));
            }
            let Some(time) = self.times[&digest] else { return Ok(None) };
            total += time;
        }
        Ok(Some(total))
    }

    /// Whether the JIT's steps that an `offer` would displace are wrong where that is right. They must have
    /// been timed. An ill-conditioned epilogue fails any kernel, so the JIT also gets the offer's tasks alone.
    pub fn is_outdone(&mut self, displaced: &[&Step], offer: &Step) -> Result<bool> {
        let suspect = |step: &&Step| {
            Some((step.work.digest(), self.suspects.get(&step.work.digest())?.clone()))
        };
        let suspects = Vec::from_iter(displaced.iter().filter_map(suspect));
        if suspects.is_empty() {
            return Ok(false);
        }
        let alike =
            self.context.kernels.cover(offer.tasks.iter().copied(), self.context.options.fuse);
        self.total_time(&alike)?;
        let is_wrong = alike.iter().any(|step| self.suspects.contains_key(&step.work.digest()));
        self.flaws.extend(suspects.into_iter().filter(|_| is_wrong));
        Ok(is_wrong)
    }

    /// A note for a provider's `step` that could not be checked.
    pub fn note_if_unchecked(&self, step: &Step) -> Option<String> {
        let (graph, provider, digest) =
            (self.context.graph, step.work.provider(), step.work.digest());
        // The JIT has no form of a collective to compare with.
        let is_collective = |&id: &TaskId| graph.task(id).operation.collective.is_some();
        let is_untried = !graph.can_be_tried(&step.tasks) || self.unchecked.contains(&digest);
        (provider != JIT && is_untried && !step.tasks.iter().all(is_collective)).then(|| {
            let ops = graph.operation_names(&step.tasks).join(", ");
            format!(
                "`{provider}` runs {ops} unchecked, since the JIT cannot try that on random data"
            )
        })
    }

    /// The total times of two `sides`, taken in turns.
    pub fn rematch(&self, sides: [&[&Step]; 2]) -> Result<Option<[f64; 2]>> {
        let digests = sides.map(|side| Vec::from_iter(side.iter().map(|step| step.work.digest())));
        self.measure(Digest::of(&digests), || {
            let (mut steps, mut seen) = (sides.concat(), HashSet::new());
            steps.retain(|step| seen.insert(step.work.digest()));
            let times = Trial::time_in_turns(self.context, &steps)?;
            let times: HashMap<_, _> = steps.iter().map(|it| it.work.digest()).zip(times).collect();
            Ok(digests.each_ref().map(|side| side.iter().map(|digest| times[digest]).sum()))
        })
    }

    /// The time of what `digest` identifies, from the cache or from `time`.
    pub fn measure<T: Serialize + DeserializeOwned>(
        &self,
        digest: Digest,
        time: impl FnOnce() -> Result<T>,
    ) -> Result<Option<T>> {
        match self.remember(digest, time) {
            Ok(time) => Ok(Some(time)),
            Err(error) => survivable(error).map(|error| self.note(UNTIMED, &error)).and(Ok(None)),
        }
    }

    fn remember<T: Serialize + DeserializeOwned>(
        &self,
        digest: Digest,
        trial: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.context.runtime.cache.remember(self.key(digest), || {
            let (_span, began) = (tracing::debug_span!("trial").entered(), Instant::now());
            let outcome = trial();
            self.tune_time.update(|so_far| so_far + began.elapsed());
            outcome
        })
    }

    fn try_out(
        &mut self,
        offer: &ValidatedOffer,
        library: &Arc<Library>,
        needed: bool,
        checks: &mut Checks<'a>,
    ) -> Result<Outcome> {
        let step = offer.step(library);
        // Even where nothing is timed: whether a library's sums drift cannot be told from its rank.
        let outcome = match self.drift(&step, &mut checks.level) {
            Ok(None) => self.check_and_time(offer, &step, checks),
            Ok(Some(drift)) => Ok(Outcome::Refused(drift)),
            Err(error) if error.kind() == ErrorKind::OutOfMemory && !needed => Ok(
                Outcome::Refused(format!("its long sums cannot be checked: {}", error.problem())),
            ),
            Err(error) => Err(error),
        };
        let error = match outcome {
            Ok(outcome) => return Ok(outcome),
            Err(error) => survivable(error)?,
        };
        let problem = error.problem().to_owned();
        Ok(match error.kind() {
            ErrorKind::Fault if checks.random.is_none() => {
                self.unchecked.insert(library.digest);
                Outcome::Untimed(problem)
            }
            ErrorKind::OutOfMemory => {
                self.note(UNTIMED, &error);
                // A plan needs less room than a trial, and no less than the workspace.
                match self.context.runtime.heap.allocate(library.workspace_bytes, "a trial") {
                    Ok(_) => Outcome::Untimed(problem),
                    Err(error) => Outcome::Refused(format!("its workspace: {}", error.problem())),
                }
            }
            _ => Outcome::Failed(problem),
        })
    }

    fn check_and_time(
        &self,
        offer: &ValidatedOffer,
        step: &Step,
        checks: &mut Checks<'a>,
    ) -> Result<Outcome> {
        if let Some(reason) = self.why_untimed(offer) {
            return Ok(Outcome::Untimed(reason.to_owned()));
        }
        // Only a time is cached. A disagreement may be down to this plan's constants.
        let time = self.remember(step.work.digest(), || {
            let check = self.set_up(&mut checks.random, step, Data::Random)?;
            match check.flaw(step)? {
                Some(flaw) => Err(Error::new(ErrorKind::Provider, flaw)),
                None => check.trial.time(step),
            }
        });
        time.map(Outcome::Took)
    }

    /// The time of a step of the JIT's, and what is wrong with its results.
    fn try_out_generated(&self, step: &Step) -> Result<(f64, Option<String>)> {
        if !self.is_checked(step) {
            return Ok((Trial::time_step(self.context, step)?, None));
        }
        let drift = self.drift(step, &mut None)?;
        let check = Check::new(self.context, step, Data::Random)?;
        let flaw = drift.or(check.flaw(step)?);
        Ok((check.trial.time(step)?, flaw))
    }

    /// Whether a step of the JIT's has a sum or a transform in it. Any other is its own reference.
    fn is_checked(&self, step: &Step) -> bool {
        use Primitive::{Fourier, Layer, Matmul, Reduce, Sparse};
        let mut kinds =
            step.tasks.iter().map(|&id| self.context.graph.task(id).operation.primitive());
        kinds.any(|kind| matches!(kind, Some(Matmul | Reduce(_) | Fourier(_) | Sparse | Layer)))
    }

    /// How the sums of a `step` drift, if they are long and do.
    pub fn drift(&self, step: &Step, check: &mut Option<Check<'a>>) -> Result<Option<String>> {
        let Context { graph, runtime, options, .. } = self.context;
        let is_checked = options.checks_drift && !runtime.backend.is_offline();
        match Tolerance::new(self.context, &step.tasks).data_for_drift() {
            Some(data) if is_checked && graph.can_be_tried(&step.tasks) => {
                let key = Digest::of(&(step.work.digest(), "drift"));
                self.remember(key, || self.set_up(check, step, data)?.flaw(step))
            }
            _ => Ok(None),
        }
    }

    fn set_up<'c>(
        &self,
        check: &'c mut Option<Check<'a>>,
        step: &Step,
        data: Data,
    ) -> Result<&'c Check<'a>> {
        let ready = check.take().map_or_else(|| Check::new(self.context, step, data), Ok)?;
        Ok(check.insert(ready))
    }

    /// Whether a winner works as the cache says. If not, the next verdict on `offer` prepares every candidate.
    pub fn confirm(&mut self, offer: &ValidatedOffer, library: &Library) -> bool {
        let Context { runtime, graph, .. } = self.context;
        if library.spare.lock().is_some() {
            return true;
        }
        match library.prepare(&runtime.heap, graph, &offer.operands) {
            Ok(call) if call.workspace_bytes <= library.workspace_bytes => return true,
            Ok(_) => {}
            Err(error) => self.note("a cached choice was made again", &error),
        }
        self.doubted.insert(offer.digest);
        self.verdicts.retain(|(digest, _), _| *digest != offer.digest);
        false
    }

    /// Learns that a candidate works, and what workspace it needs. Preparing can be slow, so one that
    /// the cache knows waits until it wins.
    pub fn build(
        &mut self,
        offer: &ValidatedOffer,
        candidate: &CandidateParts,
        needed: bool,
    ) -> Result<Arc<Library>> {
        let digest = identity(offer, candidate);
        let mut library = Library::new(digest, &offer.provider, candidate, &self.context.target);
        library.compiled = self.binaries.get(offer, candidate, needed)?;
        let Context { runtime, graph, .. } = self.context;
        let prepare =
            || Ok(library.prepare(&runtime.heap, graph, &offer.operands)?.workspace_bytes);
        let key = Digest::of(&(self.key(library.digest), "workspace"));
        let trusts_cache =
            self.why_untimed(offer).is_none() && !self.doubted.contains(&offer.digest);
        library.workspace_bytes =
            if trusts_cache { runtime.cache.remember(key, prepare) } else { prepare() }?;
        Ok(Arc::new(library))
    }

    fn note(&self, consequence: &str, error: &Error) {
        let cause = error.problem().lines().next().unwrap_or_default();
        self.mishap.get_or_init(|| format!("{consequence}: {cause}"));
    }

    fn why_untimed(&self, offer: &ValidatedOffer) -> Option<&'static str> {
        if !self.context.options.timed() {
            Some("timing is off, so ranks decide")
        } else if !self.context.graph.can_be_tried(&offer.tasks) {
            Some("it cannot safely be tried on random data, so ranks decide")
        } else {
            None
        }
    }

    fn key(&self, digest: Digest) -> Digest {
        let options = self.context.options;
        Digest::of(&(
            digest,
            CHECKS_VERSION,
            self.binaries.toolchain,
            options.tune,
            options.replay(),
        ))
    }
}

fn by_rank(offer: &ValidatedOffer) -> Vec<&CandidateParts> {
    let mut candidates: Vec<_> = offer.candidates.iter().collect();
    candidates.sort_by_key(|candidate| Reverse(candidate.rank));
    candidates
}

pub(super) fn identity(offer: &ValidatedOffer, candidate: &CandidateParts) -> Digest {
    Digest::of(&(offer.digest, candidate))
}

impl ValidatedOffer {
    pub fn step(&self, library: &Arc<Library>) -> Step {
        let work = Work::Library(library.clone());
        Step { tasks: self.tasks.clone(), operands: self.operands.clone(), work }
    }
}
