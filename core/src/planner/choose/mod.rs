//! The second stage: decides which provider runs which tasks.
//!
//! It starts from the JIT's cover of the graph and tries the providers' offers in turn. The
//! JIT covers what an offer displaces, and the swap stays if it is faster and closes no cycle.

mod agreement;
mod autotuner;
mod binaries;
mod bundled;
mod check;
mod cover;
mod decision_log;
mod kernel_cache;
mod offers;
mod reference;
mod replay;
mod scratch;
mod selector;
mod small;
mod trial;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use autotuner::Autotuner;
use cover::Cover;
pub(crate) use decision_log::DecisionLog;
pub use decision_log::Rival;
use kernel_cache::KernelCache;
use kernweave_provider::host::CandidateParts;
use kernweave_provider::{Result, Target};
use offers::{Filter, ValidatedOffers};
use replay::Replay;
use selector::{Rule, Selector};
use trial::Trial;

use super::step::is_prepared;
use super::{Dag, Ordered, Step, body, dag_of, predecessors, print_after};
use crate::backend;
use crate::cache::Digest;
use crate::graph::{StorageId, TaskId};
use crate::registered::Registered;
use crate::{Options, Planner, Runtime, Tune};

/// Above this many steps, timing whole plans would take longer than it is worth.
const MAX_FINALIST_STEPS: usize = 4096;

/// Steps in an order to run in, with their dependencies.
pub(crate) struct Chosen {
    pub steps: Vec<Step>,
    pub dag: Dag,
    pub log: DecisionLog,
}

struct Context<'a> {
    graph: &'a Ordered,
    planner: &'a Planner,
    runtime: &'a Runtime,
    options: &'a Options,
    target: Target,
    kernels: KernelCache<'a>,
    /// What trials draw the integers of these storages from.
    trial_values: HashMap<StorageId, scratch::Integers>,
}

impl<'a> Context<'a> {
    fn new(graph: &'a Ordered, planner: &'a Planner, options: &'a Options) -> Self {
        let runtime = &planner.runtime;
        let target = options.target(&runtime.backend.info().target);
        let (kernels, trial_values) =
            (KernelCache::new(graph, planner, options), scratch::trial_values(graph));
        Self { graph, planner, runtime, options, target, kernels, trial_values }
    }

    fn offers(&self, log: &mut DecisionLog) -> Result<ValidatedOffers> {
        let mut offers = offers::gather(self, Filter::all(self.options), log)?;
        offers.drop_size_bound(self, log);
        Ok(offers)
    }

    fn selector(&'a self, offers: &'a ValidatedOffers, bodies: Vec<Step>) -> Selector<'a> {
        let mut steps = self.kernels.cover(self.graph.task_ids(), self.options.fuse);
        steps.extend(bodies);
        let start = Cover::new(self.graph, steps);
        Selector { context: self, offers, start, autotuner: Autotuner::new(self) }
    }
}

/// Nothing is timed where nothing runs, or where the choices have been made.
fn in_effect(options: &Options, runtime: &Runtime) -> Options {
    let can_time = !runtime.backend.is_offline() && options.shared_code().is_none();
    options.clone().tune(if can_time { options.tune } else { Tune::Off })
}

pub(super) fn choose(graph: &Ordered, planner: &Planner, options: &Options) -> Result<Chosen> {
    let runtime = &planner.runtime;
    let options = &in_effect(options, runtime);
    let (context, mut log) = (Context::new(graph, planner, options), DecisionLog::default());
    if options.sizing.is_none()
        && let Some(chosen) = bundled::recall(&context, &mut log)?
    {
        return Ok(chosen);
    }
    let bodies = body::steps(graph, planner, options)?;
    if let Some(sizing) = options.sizing.as_ref().filter(|sizing| sizing.code.is_some()) {
        let replay = Replay::new(&context, sizing, true);
        let steps = replay.steps(bodies.clone())?;
        log.notes.extend(replay.into_notes());
        if let Some(steps) = steps {
            context.kernels.load(&steps)?;
            return Ok(Chosen { log, ..Chosen::new(graph, steps) });
        }
    }

    let offers = context.offers(&mut log)?;
    let mut selector = context.selector(&offers, bodies);
    selector.take_clear_winners(&mut log)?;
    selector.compile_ahead(offers.all.iter())?;
    let rule = if options.timed() { Rule::Time } else { Rule::Rank };
    let mut chosen = Chosen::new(graph, selector.round(rule, true, &mut log)?);
    if options.timed() && worth_timing_whole(&selector, &chosen) {
        chosen = Chosen::new(graph, fastest_finalist(&mut selector, chosen.steps, &mut log)?);
    }

    if options.sizing.is_none() {
        bundled::keep(&context, &chosen.steps, &selector.autotuner.times)?;
        // Where sizes are free, merging would multiply the forms of the kernels.
        chosen = with_small_merged(&context, chosen);
    }
    if options.timed() {
        log.notes.extend(
            chosen.steps.iter().filter_map(|step| selector.autotuner.note_if_unchecked(step)),
        );
    }
    log.notes.extend(chosen.steps.iter().filter_map(|step| note_if_unprepared(runtime, step)));
    match &options.sizing {
        Some(sizing) if sizing.code.is_none() => replay::note(&selector, &chosen.steps, sizing),
        _ => context.kernels.load(&chosen.steps)?,
    }
    log.notes.extend(selector.autotuner.mishap.take());
    log.tune_time = selector.autotuner.tune_time.get();
    (log.times, log.flaws) = (selector.autotuner.times, selector.autotuner.flaws);
    Ok(Chosen { log, ..chosen })
}

/// The steps that replaying would give, but for the bodies', with nothing compiled.
pub(super) fn sketch(graph: &Ordered, planner: &Planner, options: &Options) -> Result<Vec<Step>> {
    let (context, sizing) = (&Context::new(graph, planner, options), options.sizing.as_ref());
    let replay = Replay::new(context, sizing.expect("these options replay"), false);
    Ok(replay.steps(Vec::new())?.unwrap_or_default())
}

/// Equal for graphs and options that a bundle's choices serve alike.
pub(super) fn bundle_key(graph: &Ordered, planner: &Planner, options: &Options) -> Digest {
    bundled::key(&Context::new(graph, planner, options))
}

/// An offer's provider, tasks and candidates.
type Offered = (Arc<Registered>, Vec<TaskId>, Vec<CandidateParts>);

pub(super) fn all_offers(
    graph: &Ordered,
    planner: &Planner,
    options: &Options,
) -> Result<Vec<Offered>> {
    let context = Context::new(graph, planner, options);
    let offers = offers::gather(&context, Filter::all(options), &mut DecisionLog::default())?;
    Ok(offers.all.into_iter().map(|it| (it.provider, it.tasks, it.candidates)).collect())
}

/// Puts into the cache what [`choose`] is likely to compile.
pub(super) fn compile_ahead(graph: &Ordered, planner: &Planner, options: &Options) -> Result<()> {
    let options = &in_effect(options, &planner.runtime);
    let context = Context::new(graph, planner, options);
    let offers = context.offers(&mut DecisionLog::default())?;
    context.selector(&offers, Vec::new()).compile_ahead(offers.all.iter())
}

fn with_small_merged(context: &Context<'_>, chosen: Chosen) -> Chosen {
    let Context { runtime, options, .. } = context;
    let launches_cost = runtime.backend.info().capabilities.thread_groups;
    let merges = launches_cost && options.fuse && options.replay() != backend::Replay::Stepwise;
    if merges { small::merged(context, chosen) } else { chosen }
}

fn note_if_unprepared(runtime: &Runtime, step: &Step) -> Option<String> {
    let provider = step.work.provider();
    (!is_prepared(provider, &*runtime.backend)).then(|| {
        format!("`{provider}` needs the device to tell its workspace, and may yet decline there")
    })
}

/// Steps that run side by side share the device, so their own times do not add up to the plan's.
fn worth_timing_whole(selector: &Selector<'_>, chosen: &Chosen) -> bool {
    let Context { graph, runtime, .. } = *selector.context;
    let follows_previous =
        |step| predecessors(&chosen.dag, step).any(|earlier| earlier + 1 == step);
    runtime.backend.info().capabilities.concurrent
        && !selector.offers.all.is_empty()
        && chosen.steps.len() <= MAX_FINALIST_STEPS
        && !(1..chosen.steps.len()).all(follows_previous)
        && graph.task_ids().all(|task| graph.task(task).can_be_tried())
        // Indices that the plan computes from random data may be invalid.
        && graph.composites().iter().all(|it| (it.call.operation.trial_values)(&it.call).is_empty())
}

fn fastest_finalist(
    selector: &mut Selector<'_>,
    timed: Vec<Step>,
    log: &mut DecisionLog,
) -> Result<Vec<Step>> {
    let mut finalists = vec![("the fastest of each step", timed)];
    for (name, rule, merges) in [
        ("the providers' ranks", Rule::Rank, true),
        ("the fastest steps unmerged", Rule::Time, false),
    ] {
        finalists.push((name, selector.round(rule, merges, &mut DecisionLog::default())?));
    }
    if selector.offers.pins.iter().all(Option::is_none) {
        finalists.push(("the JIT's plain kernels", selector.start.clone().into_steps()));
    }
    let is_flawed = |step: &Step| selector.autotuner.flaws.contains_key(&step.work.digest());
    finalists.extract_if(1.., |(_, steps)| steps.iter().any(is_flawed)).for_each(drop);
    let digest = |steps: &[Step]| {
        let wiring = |step: &Step| step.operands.iter().map(|access| access.view.clone()).collect();
        let steps: Vec<(_, Vec<_>)> =
            steps.iter().map(|step| (step.work.digest(), wiring(step))).collect();
        Digest::of(&steps)
    };
    let mut seen = HashSet::new();
    finalists.retain(|(_, steps)| seen.insert(digest(steps)));
    if finalists.len() == 1 {
        return Ok(finalists.swap_remove(0).1);
    }

    let mut times = Vec::new();
    for (name, steps) in &finalists {
        let time = selector
            .autotuner
            .measure(digest(steps), || Trial::time_plan(selector.context, steps.clone()))?;
        log.notes.extend(time.map(|time| format!("as a whole plan, {name} takes {time:.1} µs")));
        times.push(time.unwrap_or(f64::INFINITY));
    }
    let best = (0..times.len()).min_by(|&a, &b| times[a].total_cmp(&times[b])).unwrap_or(0);
    Ok(finalists.swap_remove(best).1)
}

impl Chosen {
    /// Dependencies on tasks that none of `steps` holds are left out.
    fn new(graph: &Ordered, steps: Vec<Step>) -> Self {
        let numbered = steps.iter().enumerate();
        let owners: HashMap<_, _> = numbered
            .flat_map(|(id, step)| step.tasks.iter().map(move |&task| (task, id)))
            .collect();
        let dag = dag_of(steps.iter().map(|step| {
            let earlier = step.tasks.iter().flat_map(|&task| graph.predecessors(task));
            earlier.filter_map(|task| owners.get(&task).copied()).collect()
        }));
        Self { steps, dag, log: DecisionLog::default() }
    }
}

impl fmt::Display for Chosen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.steps.iter().enumerate().try_for_each(|(id, step)| {
            writeln!(f, "{id:>4}  {step}{}", print_after(predecessors(&self.dag, id)))
        })
    }
}
