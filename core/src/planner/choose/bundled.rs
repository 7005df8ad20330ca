//! A graph's choices as a bundle holds them: which tasks form each step, and whose candidate runs it.
//!
//! Only the providers that won are asked to offer again, so no other library is loaded. Their offers
//! are validated as ever, so choices that no longer fit are found out and never run.

use std::collections::HashSet;
use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use kernweave_provider::host::CandidateParts;
use kernweave_provider::{ErrorKind, Result, Setup};
use serde::{Deserialize, Serialize};

use super::autotuner::Autotuner;
use super::offers::{self, Filter, ValidatedOffer};
use super::{Chosen, Context, DecisionLog, note_if_unprepared, with_small_merged};
use crate::cache::Digest;
use crate::graph::{Input, Role, Storage, Task, TaskId};
use crate::planner::{Access, Step, Work, body};

/// One step, before small ones are merged.
#[derive(Serialize, Deserialize)]
struct SavedStep {
    tasks: Vec<TaskId>,
    /// The provider, and the [`identity`] of its candidate. Other steps are the JIT's own.
    offered: Option<(String, Digest)>,
    time_us: Option<f64>,
}

/// The microseconds of each piece of work.
type Times = HashMap<Digest, Option<f64>>;

/// The bundle's choices for the graph, loaded. If there are none, the `log` says why.
pub(super) fn recall(context: &Context<'_>, log: &mut DecisionLog) -> Result<Option<Chosen>> {
    let (runtime, bundling) = (context.runtime, context.runtime.cache.bundling());
    if !bundling.has_bundle() {
        return bundling.miss("there is no bundle").map(|()| None);
    }
    let (misses, slowly) = (bundling.misses(), runtime.backend.platform().missing_compiler);
    let choices = bundling.get(key(context)).and_then(|json| serde_json::from_slice(json).ok());
    let recalled = match choices {
        Some(choices) => steps(context, choices)?,
        None => Err("the bundle has no plan for this graph with these options".to_owned()),
    };
    let (steps, times) = match recalled {
        Ok(recalled) => recalled,
        Err(why) => {
            bundling.miss(&why)?;
            let note = format!("{why}, so it is compiled afresh");
            (runtime.progress)(&note);
            log.notes.extend([note].into_iter().chain(slowly));
            return Ok(None);
        }
    };
    keep(context, &steps, &times)?;
    let chosen = with_small_merged(context, Chosen::new(context.graph, steps));
    context.kernels.load(&chosen.steps)?;
    log.notes.push("the choices are a bundle's, so no rival was tried".to_owned());
    log.notes.extend(chosen.steps.iter().filter_map(|step| note_if_unprepared(runtime, step)));
    if bundling.misses() > misses {
        log.notes.push("the bundle lacks some kernels, so those are compiled afresh".to_owned());
        log.notes.extend(slowly);
    }
    log.times = times;
    Ok(Some(Chosen { log: std::mem::take(log), ..chosen }))
}

/// Has the next bundle hold these choices and all that [`recall`] will ask the cache for.
pub(super) fn keep(context: &Context<'_>, steps: &[Step], times: &Times) -> Result<()> {
    let Context { runtime, options, target, kernels, .. } = context;
    if !runtime.cache.bundling().collects() {
        return Ok(());
    }
    // A group of tasks may be covered otherwise alone than it was among its neighbours.
    let recalled = steps.iter().flat_map(|step| match step.work {
        Work::Generated(_) => kernels.cover(step.tasks.iter().copied(), options.fuse),
        _ => vec![step.clone()],
    });
    let recalled = with_small_merged(context, Chosen::new(context.graph, recalled.collect()));
    kernels.load(&recalled.steps)?;

    let (codegen, mut seen, mut choices) = (options.codegen(), HashSet::new(), Vec::new());
    let compiler = runtime.backend.compiler(&codegen, &runtime.cache, &runtime.progress);
    for Step { tasks, operands, work } in steps {
        let (time_us, mut offered) = (times.get(&work.digest()).copied().flatten(), None);
        if let Work::Library(library) = work {
            offered = Some((library.provider.name.clone(), identity(&library.candidate, operands)));
            if !library.compiled.is_empty() && seen.insert(library.digest) {
                // Its code may have been cached for this configuration. Others, as for other sizes,
                // find it by its source. A failure costs only them a compile.
                let setup = Setup::for_compile(&library.candidate.config, target);
                _ = library.provider.compile(&setup.with_compiler(compiler.as_deref()));
            }
        }
        choices.push(SavedStep { tasks: tasks.clone(), offered, time_us });
    }
    let json = serde_json::to_vec(&choices).expect("strings and numbers are serialisable");
    runtime.cache.bundling().put(key(context), &json);
    Ok(())
}

/// The steps for `choices`, or why they no longer hold.
fn steps(
    context: &Context<'_>,
    choices: Vec<SavedStep>,
) -> Result<Result<(Vec<Step>, Times), String>> {
    let Context { graph, planner, options, kernels, .. } = context;
    let winners: HashSet<_> = choices.iter().flat_map(|it| &it.offered).map(|it| &*it.0).collect();
    let asks = |name: &str| winners.contains(name);
    let filter = Filter { asks: &asks, takes_long_shots: true, ..Filter::all(context.options) };
    let offers = offers::gather(context, filter, &mut DecisionLog::default())?;
    let mut by_tasks = HashMap::<_, Vec<&ValidatedOffer>>::new();
    for offer in &offers.all {
        by_tasks.entry((&offer.provider.name, &offer.tasks)).or_default().push(offer);
    }
    let bodies = body::steps(graph, planner, options)?;
    let mut bodies: HashMap<_, _> = bodies.into_iter().map(|it| (it.tasks.clone(), it)).collect();

    let (mut autotuner, mut libraries) = (Autotuner::new(context), HashMap::new());
    let (mut steps, mut times) = (Vec::new(), Times::new());
    for SavedStep { tasks, offered, time_us } in &choices {
        let made = match offered {
            None => bodies.remove(tasks).map_or_else(
                || kernels.cover(tasks.iter().copied(), options.fuse),
                |body| vec![body],
            ),
            Some((provider, wanted)) => {
                let unmet = |why: &str| {
                    let ops = graph.operation_names(tasks).join(", ");
                    Ok(Err(format!("the bundle has `{provider}` run {ops}, and {why}")))
                };
                let offers = by_tasks.get(&(provider, tasks)).into_iter().flatten();
                let found = offers
                    .flat_map(|&offer| offer.candidates.iter().map(move |it| (offer, it)))
                    .find(|(offer, candidate)| identity(candidate, &offer.operands) == *wanted);
                let Some((offer, candidate)) = found else {
                    let why = planner.why_absent(provider);
                    return unmet(why.as_deref().unwrap_or("it no longer makes that offer"));
                };
                let library = match libraries.entry((offer.digest, candidate)) {
                    Entry::Occupied(known) => Arc::clone(known.get()),
                    Entry::Vacant(new) => match autotuner.build(offer, candidate, true) {
                        Ok(it) if autotuner.confirm(offer, &it) => new.insert(it).clone(),
                        Ok(_) => return unmet("it no longer prepares that step as it did"),
                        Err(error) if error.kind() == ErrorKind::DeviceLost => return Err(error),
                        Err(error) => return unmet(&format!("it fails: {}", error.problem())),
                    },
                };
                vec![offer.step(&library)]
            }
        };
        if let [step] = &made[..] {
            times.insert(step.work.digest(), *time_us);
        }
        steps.extend(made);
    }
    Ok(Ok((steps, times)))
}

/// Leaves out the library's version, since a release that offers the same can run it.
fn identity(candidate: &CandidateParts, operands: &[Access]) -> Digest {
    Digest::of(&(
        &candidate.label,
        &candidate.config,
        Vec::from_iter(operands.iter().map(|it| &it.view)),
    ))
}

/// Covers the graph, and the options apart from how hard they tune.
pub(super) fn key(context: &Context<'_>) -> Digest {
    let Context { graph, options, target, .. } = context;
    let storage = |storage: &Storage| {
        let is_output = matches!(storage.role, Role::Output(_));
        (storage.bytes, storage.is_temporary(), is_output, storage.constant().is_some())
    };
    let input = |input: &Input| match input {
        Input::View(view) => Ok(view.clone()),
        Input::Literal(number) => Err(*number),
    };
    let task = |Task { operation, attributes, inputs, results, must_round, pin, .. }: &Task| {
        let inputs = Vec::from_iter(inputs.iter().map(input));
        Digest::of(&(operation, attributes, inputs, results, must_round, pin))
    };
    let storages = Vec::from_iter(graph.storages().iter().map(storage));
    let tasks = Vec::from_iter(graph.task_ids().map(|id| task(graph.task(id))));
    let wholes = Vec::from_iter(graph.composites().iter().map(|it| (task(&it.call), &it.parts)));
    let settings = (options.codegen(), options.replay(), options.fuse, &options.provider);
    Digest::of(&("choices", storages, tasks, wholes, target, settings))
}
