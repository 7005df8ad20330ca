//! Asks the providers for offers, and keeps those that the pins allow and that are sound.

use std::sync::Arc;

use kernweave_provider::fusion::{LoadFunction, LoadPrinter, LoadRequest};
use kernweave_provider::host::{CandidateParts, GraphAccess, OfferParts, Side};
use kernweave_provider::{Error, ErrorKind, GraphView, Layout, Result, Target};

use super::{Context, DecisionLog};
use crate::cache::Digest;
use crate::graph::{Input, TaskId, View};
use crate::planner::sized::OfferKeys;
use crate::planner::{Access, Generator, JIT, Ordered};
use crate::registered::Registered;
use crate::{Options, Runtime, Tune, unknown_name};

/// An offer that may be taken.
pub(super) struct ValidatedOffer {
    pub provider: Arc<Registered>,
    /// In the graph's order.
    pub tasks: Vec<TaskId>,
    /// The task that the offer is about, under which its fate is reported.
    pub anchor: TaskId,
    pub operands: Vec<Access>,
    pub candidates: Vec<CandidateParts>,
    pub last_resort: bool,
    /// The number of its tasks that are not element-wise.
    pub weight: usize,
    /// Equal for offers that are the same problem.
    pub digest: Digest,
}

pub(super) struct ValidatedOffers {
    /// The lightest first, so that an offer for several products meets the best that each can do
    /// alone. Among equals, the largest first.
    pub all: Vec<ValidatedOffer>,
    /// For each task, the provider that must run it.
    pub pins: Vec<Option<Arc<str>>>,
}

struct Loads<'a> {
    graph: &'a Ordered,
    generator: &'a dyn Generator,
}

impl LoadPrinter for Loads<'_> {
    fn print<'g>(&'g self, request: &LoadRequest<'_, 'g>) -> Option<LoadFunction<'g>> {
        self.generator.load_function(self.graph, request)
    }
}

/// Is given an offer's provider and tasks, and may drop some of its candidates.
type Narrow<'f> = dyn Fn(&str, &[TaskId], &mut Vec<CandidateParts>) + 'f;

/// Which offers are of interest.
#[derive(Clone, Copy)]
pub(super) struct Filter<'f> {
    /// By the provider's name. No other's library is loaded.
    pub asks: &'f dyn Fn(&str) -> bool,
    /// By an offer's provider and tasks.
    pub wants: &'f dyn Fn(&str, &[TaskId]) -> bool,
    pub narrow: &'f Narrow<'f>,
    pub takes_long_shots: bool,
}

impl Filter<'_> {
    pub fn all(options: &Options) -> Self {
        Self {
            asks: &|_| true,
            wants: &|_, _| true,
            narrow: &|_, _, _| {},
            takes_long_shots: options.tune == Tune::Thorough,
        }
    }
}

pub(super) fn gather(
    context: &Context<'_>,
    filter: Filter<'_>,
    log: &mut DecisionLog,
) -> Result<ValidatedOffers> {
    let &Context { graph, planner, runtime, options, ref target, .. } = context;
    let mut pins: Vec<_> = graph.task_ids().map(|id| graph.task(id).pin.clone()).collect();
    let plan_pin = options.provider.as_deref();
    plan_pin.map_or(Ok(()), |name| check_pin(name, runtime))?;
    for (id, pin) in pins.iter().enumerate() {
        let checked = pin.as_ref().map_or(Ok(()), |name| check_pin(name, runtime));
        checked.map_err(|error| graph.task(id).origin().blame(error))?;
    }

    let (loads, mut offers) = (Loads { graph, generator: &*planner.generator }, Vec::new());
    for provider in runtime.providers.iter().chain([&planner.jit_offers]) {
        if !(filter.asks)(&provider.name) || !provider.serves(target.kind())? {
            continue;
        }
        check_definitions(graph, provider)?;
        let is_wanted = |calls: &[usize]| (filter.wants)(&provider.name, &tasks_of(graph, calls));
        let view = GraphView::new(graph).printing_loads(&loads).wanting(&is_wanted);
        let answers = match provider.offer(view, target) {
            Ok(answers) => answers,
            Err(error) if plan_pin == Some(&provider.name) => return Err(error),
            Err(error) => {
                log.notes.push(format!("`{}` made no offers: {}", provider.name, error.problem()));
                continue;
            }
        };
        let anchors = answers.offers.iter().filter_map(|offer| offer.tasks.first().copied());
        let known = anchors.chain(answers.declined.iter().map(|(call, _)| *call));
        if plan_pin == Some(&provider.name) {
            let name = Arc::<str>::from(provider.name.as_str());
            for task in known.flat_map(|call| graph.call(call).1) {
                pins[task].get_or_insert_with(|| name.clone());
            }
        }
        for (call, reason) in answers.declined {
            let tasks: Vec<_> = graph.call(call).1.collect();
            log.refuse(tasks[0], &provider.name, &tasks, reason);
        }
        for mut offer in answers.offers {
            let Some(&first) = offer.tasks.first() else { continue };
            offer.last_resort &= options.fuse;
            let is_skipped = |it: &mut CandidateParts| it.long_shot && !filter.takes_long_shots;
            if offer.candidates.extract_if(.., is_skipped).count() > 0
                && offer.candidates.is_empty()
            {
                continue;
            }
            let (anchor, tasks) = (graph.call(first).1.start, tasks_of(graph, &offer.tasks));
            let wanted = |&id: &TaskId| match &graph.task(id).pin {
                Some(pin) => **pin == provider.name,
                None => graph.task(id).operation.primitive().is_none(),
            };
            // Under a pin, the JIT still runs all that the pinned provider does not know.
            let allowed = plan_pin.is_none_or(|pin| pin == provider.name)
                || provider.name == JIT
                || tasks.iter().any(wanted);
            if allowed
                && (options.fuse || offer.tasks.len() == 1)
                && (filter.wants)(&provider.name, &tasks)
            {
                (filter.narrow)(&provider.name, &tasks, &mut offer.candidates);
                match validate(graph, provider, target, offer, &tasks, anchor) {
                    Ok(offer) => offers.push(offer),
                    Err(reason) => log.refuse(anchor, &provider.name, &tasks, reason),
                }
            }
        }
    }
    offers.retain(|offer| {
        offer
            .tasks
            .iter()
            .all(|&id| pins[id].as_ref().is_none_or(|pin| **pin == offer.provider.name))
    });
    offers.sort_by_key(|offer| {
        (offer.weight.max(1), std::cmp::Reverse(offer.tasks.len()), offer.last_resort)
    });
    Ok(ValidatedOffers { all: offers, pins })
}

/// In the graph's order. A call that has a decomposition stands for its parts.
fn tasks_of(graph: &Ordered, calls: &[usize]) -> Vec<TaskId> {
    let mut tasks = Vec::from_iter(calls.iter().flat_map(|&id| graph.call(id).1));
    tasks.sort_unstable();
    tasks.dedup();
    tasks
}

impl ValidatedOffers {
    /// Where sizes are free, drops the offers that would compile for each, unless the plan needs them.
    pub fn drop_size_bound(&mut self, context: &Context<'_>, log: &mut DecisionLog) {
        let (graph, Some(sizing)) = (context.graph, &context.options.sizing) else { return };
        let (keys, size_bound) = (OfferKeys::new(graph), sizing.choices.size_bound.read());
        let is_needed = |&id: &TaskId| {
            self.pins[id].as_deref().is_some_and(|pin| pin != JIT)
                || graph.task(id).operation.primitive().is_none()
        };
        let is_dropped = |offer: &mut ValidatedOffer| {
            size_bound.contains(&(sizing.path.clone(), keys.of(&offer.provider.name, &offer.tasks)))
                && !offer.tasks.iter().any(is_needed)
        };
        for offer in self.all.extract_if(.., is_dropped) {
            let reason = "it needs new code for each size".to_owned();
            log.refuse(offer.anchor, &offer.provider.name, &offer.tasks, reason);
        }
    }
}

/// A provider knows its operations by name, and relies on its own shape rules for them.
fn check_definitions(graph: &Ordered, provider: &Registered) -> Result<()> {
    let own = provider.describe()?;
    let mut calls = (0..graph.task_count()).map(|id| graph.call(id).0);
    let clash = calls.find(|call| {
        let operation = &call.operation;
        own.iter().any(|own| own.name() == &*operation.name)
            && operation.owner.as_deref() != Some(&provider.name)
    });
    clash.map_or(Ok(()), |call| {
        let problem =
            format!("the provider `{}` has another operation of this name", provider.name);
        let error = Error::new(ErrorKind::Name, problem)
            .with_help("rename this one, or use the provider's by building on `device.graph()`");
        Err(call.origin().blame(error))
    })
}

fn check_pin(name: &str, runtime: &Runtime) -> Result<()> {
    if name == JIT {
        return Ok(());
    }
    let Some(provider) = runtime.providers.iter().find(|provider| provider.name == name) else {
        let known = runtime.providers.iter().map(|provider| provider.name.as_str());
        let error = unknown_name("provider", name, known.chain([JIT]));
        let help = format!("{}; or load the plugin that has it", error.help().unwrap_or_default());
        return Err(error.with_help(help));
    };
    let device = runtime.backend.info();
    if !provider.serves(device.target.kind())? {
        let problem = format!("the provider `{name}` does not run on {}", device.name);
        return Err(Error::new(ErrorKind::Unavailable, problem)
            .with_help("remove the pin, or choose another device"));
    }
    provider.version().map(drop)
}

/// Fails with the reason why the offer cannot be taken.
fn validate(
    graph: &Ordered,
    provider: &Arc<Registered>,
    target: &Target,
    offer: OfferParts,
    tasks: &[TaskId],
    anchor: TaskId,
) -> Result<ValidatedOffer, String> {
    let version = provider.version().map_err(|error| error.one_line())?;
    if tasks.iter().any(|&id| graph.task(id).operation.body_graph().is_some()) {
        return Err("no offer can take a loop or a branch".to_owned());
    }
    let operands = operands(graph, &offer, tasks)?;
    if offer.candidates.is_empty() {
        return Err("the offer has no candidate".to_owned());
    }
    let shape =
        |view: &View| (view.dtype, Layout::from_axes(view.layout.axes(), 0), view.alignment());
    let describe_operand = |access: &Access| {
        let constant = graph.storage(access.view.storage).constant().is_some();
        let first_alias = operands.iter().position(|other| other.view.coincides(&access.view));
        (shape(&access.view), access.writes, constant, first_alias)
    };
    let describe_input = |input: &Input| match input {
        Input::View(view) => Ok(shape(view)),
        Input::Literal(number) => Err(*number),
    };
    let describe_task = |&id: &TaskId| {
        let task = graph.task(id);
        (
            &task.operation,
            (&task.attributes, task.must_round),
            task.inputs.iter().map(describe_input).collect::<Vec<_>>(),
            // A result that nothing else reads is not checked, so a pass says nothing of it.
            Vec::from_iter((0..task.results.len()).map(|nth| graph.used_outside(id, nth, tasks))),
        )
    };
    let problem: (Vec<_>, Vec<_>) = (
        operands.iter().map(describe_operand).collect(),
        tasks.iter().map(describe_task).collect(),
    );
    let digest = Digest::of(&(&provider.name, version, target, &offer.candidates, problem));
    let (provider, tasks) = (provider.clone(), tasks.to_vec());
    let is_map = |id| graph.task(id).is_map();
    let weight = tasks.iter().filter(|&&id| !is_map(id)).count();
    let OfferParts { candidates, last_resort, .. } = offer;
    Ok(ValidatedOffer {
        provider,
        tasks,
        anchor,
        operands,
        candidates,
        last_resort,
        weight,
        digest,
    })
}

/// The offer's operands, if a step that touches only those means the same as its tasks.
fn operands(graph: &Ordered, offer: &OfferParts, tasks: &[TaskId]) -> Result<Vec<Access>, String> {
    let inside = |task| tasks.binary_search(&task).is_ok();
    let members = || tasks.iter().map(|&id| graph.task(id));
    let mut operands = Vec::new();
    for &value in &offer.operands {
        let view = graph.view(value).ok_or("an operand is a literal, which has no memory")?;
        let writes = value.side == Side::Result;
        let touched = |other: &View| view.layout.is_empty() || other.may_overlap(view);
        let own = match writes {
            true => members().flat_map(|task| &task.results).any(touched),
            false => members().flat_map(|task| task.reads()).any(touched),
        };
        if !(own || view.layout.is_empty()) || !graph.call(value.task).1.all(inside) {
            return Err("an operand is not used by the offer's tasks".to_owned());
        }
        if graph.producer(value).is_some_and(|producer| inside(producer.task)) {
            return Err("an input is computed inside the offer".to_owned());
        }
        operands.push(Access { view: view.clone(), reads: !writes, writes });
    }

    let outputs = || operands.iter().enumerate().filter(|(_, access)| access.writes);
    for &id in tasks {
        for (index, result) in graph.task(id).results.iter().enumerate() {
            let covers = |output: &View| {
                output.coincides(result)
                    || output.storage == result.storage
                        && graph.storage(result.storage).is_all(output)
            };
            let written = outputs().any(|(_, output)| covers(&output.view));
            if !written && graph.used_outside(id, index, tasks) {
                let name = &graph.task(id).operation.name;
                return Err(format!("the result of {name} is used elsewhere, and is no output"));
            }
        }
    }
    for (at, output) in outputs() {
        let clashes = |(index, other): (usize, &Access)| {
            let in_place = offer.in_place.contains(&offer.operands[index]);
            offer.operands[index] != offer.operands[at]
                && other.view.may_overlap(&output.view)
                && !(in_place && other.view.coincides(&output.view))
        };
        if operands.iter().enumerate().any(clashes) {
            return Err("an output overlaps another operand".to_owned());
        }
    }
    Ok(operands)
}
