//! Runs steps on scratch memory, to check and time them.

use std::sync::Arc;

use crate::runtime::faults::Faults;
use kernweave_provider::{Error, ErrorKind, Result};

use super::reference::Reference;
use super::scratch::{Data, Scratch, extents};
use super::{Chosen, Context};
use crate::Tune;
use crate::backend::{Command, Recording};
use crate::planner::Executable;
use crate::planner::place::{Budget, place, place_serially};
use crate::planner::schedule::schedule;
use crate::planner::{Access, Placed, Step};

/// A single step is recorded this many times in a row where launching a graph could take longer
/// than the step does.
const REPEATS: usize = 8;
const SHORT_US: f64 = 30.0;

pub(super) struct Trial<'a> {
    context: &'a Context<'a>,
    pub scratch: Scratch<'a>,
    /// The size of that.
    bytes: usize,
}

/// What keeps the addresses of some commands valid.
type Owners = (Executable, Option<Arc<Faults>>);

/// What is timed: a recording that holds it so many times.
struct Lap {
    recording: Box<dyn Recording>,
    repeats: usize,
    _owners: Owners,
}

impl<'a> Trial<'a> {
    /// Allocates what `accesses` touch, and fills what they read.
    pub fn new<'s>(
        context: &'a Context<'a>,
        accesses: impl Iterator<Item = &'s Access> + Clone,
        data: Data,
    ) -> Result<Self> {
        let extents = extents(context.graph, accesses.clone());
        let bytes = extents.values().map(|extent| extent.len()).sum();
        check_limit(context, bytes)?;
        Ok(Self { context, scratch: Scratch::new(context, extents, accesses, data)?, bytes })
    }

    /// The microseconds that one step takes.
    pub fn time_step(context: &'a Context<'a>, step: &Step) -> Result<f64> {
        Self::new(context, step.operands.iter(), Data::Random)?.time(step)
    }

    /// The microseconds that each of the `steps` takes. They are timed in turns on the same memory,
    /// so that a change in the device's clock favours none.
    pub fn time_in_turns(context: &'a Context<'a>, steps: &[&Step]) -> Result<Vec<f64>> {
        let trial = Self::new(context, steps.iter().flat_map(|step| &step.operands), Data::Random)?;
        // A step that is a whole plan is launched on its own in use too.
        let task_count = context.graph.task_ids().len();
        let may_repeat = steps.iter().any(|step| step.tasks.len() < task_count);
        trial.medians_us(&trial.laps(steps, may_repeat)?)
    }

    /// The microseconds that a whole plan takes, with its branches in parallel.
    pub fn time_plan(context: &'a Context<'a>, steps: Vec<Step>) -> Result<f64> {
        let Context { graph, runtime, options, .. } = *context;
        let accesses = steps.iter().flat_map(|step| &step.operands);
        let trial = Self::new(
            context,
            accesses.filter(|a| !graph.storage(a.view.storage).is_temporary()),
            Data::Random,
        )?;
        let placed =
            place(graph, Chosen::new(graph, steps), runtime, Budget::now(runtime, options)?)?;
        let (_owners, commands) = trial.commands(placed)?;
        let lap = Lap { recording: trial.record(commands)?, repeats: 1, _owners };
        Ok(trial.medians_us(&[lap])?[0])
    }

    /// The microseconds that a copy of so many `bytes` within the device takes.
    pub fn time_copy(context: &Context<'_>, bytes: usize) -> Result<f64> {
        check_limit(context, 2 * bytes)?;
        let (memory, backend) =
            (context.runtime.heap.allocate(2 * bytes, "a trial")?, &context.runtime.backend);
        // SAFETY: those are the two halves of the memory, and `time` waits for the copy.
        let mut copy =
            || unsafe { backend.copy(memory.address(), memory.address().plus(bytes), bytes) };
        (0..REPEATS).try_fold(f64::INFINITY, |least, _| {
            Ok(least.min(backend.time(&mut copy)?.as_secs_f64() * 1e6))
        })
    }

    pub fn run(&self, step: &Step) -> Result<()> {
        let (_owners, commands) = self.in_sequence(vec![step.clone()])?;
        self.batch_us(&*self.record(commands)?, 1).map(drop)
    }

    /// Runs the `reference` on this trial's memory, and says whether it faulted.
    pub fn run_reference(
        &self,
        Reference { graph, steps, originals, .. }: Reference,
    ) -> Result<bool> {
        let (runtime, kernels) = (self.context.runtime, self.context.kernels.for_graph(&graph));
        kernels.load(&steps)?;
        let placed = place_serially(graph.storages(), Chosen::new(&graph, steps));
        check_limit(self.context, self.bytes + placed.arena.bytes)?;
        let executable =
            Executable::new(&runtime.heap, runtime.arena(), &graph, &schedule(placed))?;
        let outside = |storage, offset| self.scratch.address(originals[&storage], offset);
        let (arena, faults) =
            (executable.arena.hold().bases(), executable.faults(&runtime.backend)?);
        self.batch_us(&*self.record(executable.commands(arena, faults.as_ref(), outside))?, 1)?;
        faults.map_or(Ok(false), |faults| faults.has_report())
    }

    pub fn time(&self, step: &Step) -> Result<f64> {
        Ok(self.medians_us(&self.laps(&[step], true)?)?[0])
    }

    /// Either every step is repeated or none is, so that a launch costs them alike.
    fn laps(&self, steps: &[&Step], may_repeat: bool) -> Result<Vec<Lap>> {
        let (mut laps, mut commands, mut is_short) = (Vec::new(), Vec::new(), false);
        for &step in steps {
            let (_owners, once) = self.in_sequence(vec![step.clone()])?;
            let recording = self.record(once.clone())?;
            is_short |= may_repeat
                && recording.graphs() > 0
                && self.batch_us(&*recording, 1).and(self.batch_us(&*recording, 1))? <= SHORT_US;
            laps.push(Lap { recording, repeats: 1, _owners });
            commands.extend(once);
        }
        for (lap, command) in laps.iter_mut().zip(commands).filter(|_| is_short) {
            let repeat = |index: usize| Command {
                after: index.checked_sub(1).into_iter().collect(),
                ..command.clone()
            };
            (lap.recording, lap.repeats) =
                (self.record((0..REPEATS).map(repeat).collect())?, REPEATS);
        }
        Ok(laps)
    }

    fn in_sequence(&self, steps: Vec<Step>) -> Result<(Owners, Vec<Command>)> {
        // Every operand lies in the scratch memory, so only workspaces need a place.
        self.commands(place_serially(&[], Chosen::new(self.context.graph, steps)))
    }

    fn commands(&self, placed: Placed) -> Result<(Owners, Vec<Command>)> {
        let (graph, runtime) = (&*self.scratch.graph, self.context.runtime);
        self.context.kernels.load(&placed.chosen.steps)?;
        let executable = Executable::new(&runtime.heap, runtime.arena(), graph, &schedule(placed))?;
        let (arena, faults) =
            (executable.arena.hold().bases(), executable.faults(&runtime.backend)?);
        let outside = |storage, offset| self.scratch.address(storage, offset);
        let commands = executable.commands(arena, faults.as_ref(), outside);
        Ok(((executable, faults), commands))
    }

    fn record(&self, commands: Vec<Command>) -> Result<Box<dyn Recording>> {
        // SAFETY: the addresses are of the scratch memory, of constants that the graph holds, and
        // of an executable that every caller keeps for as long as the recording.
        unsafe { self.context.runtime.backend.record(commands, self.context.options.replay()) }
    }

    /// The mean time of `count` runs back to back.
    fn batch_us(&self, recording: &dyn Recording, count: usize) -> Result<f64> {
        // SAFETY: see `record`.
        let mut submit = || (0..count).try_for_each(|_| unsafe { recording.submit() });
        let elapsed = self.context.runtime.backend.time(&mut submit)?;
        Ok(elapsed.as_secs_f64() * 1e6 / count as f64)
    }

    /// The median time of what each of the `laps` repeats. They take turns.
    fn medians_us(&self, laps: &[Lap]) -> Result<Vec<f64>> {
        const BATCH_US: f64 = 1500.0;
        let (rounds, budget_us) = match self.context.options.tune {
            Tune::Thorough => (21, 2e6),
            _ => (7, 1e5),
        };
        let estimate = |lap: &Lap| {
            // The first run pays for page faults and for loading, so it counts only if it must.
            let first = self.batch_us(&*lap.recording, 1)?;
            if first > 10.0 * budget_us { Ok(first) } else { self.batch_us(&*lap.recording, 1) }
        };
        let estimates = laps.iter().map(estimate).collect::<Result<Vec<_>>>()?;
        let rounds =
            rounds.min((budget_us / estimates.iter().copied().fold(0.0, f64::max)) as usize);
        let mut times = vec![Vec::new(); laps.len()];
        for _ in 0..rounds {
            for ((lap, estimate), times) in laps.iter().zip(&estimates).zip(&mut times) {
                let count = ((BATCH_US / estimate) as usize).clamp(1, 100);
                times.push(self.batch_us(&*lap.recording, count)?);
            }
        }
        let median = |((lap, estimate), mut times): ((&Lap, f64), Vec<f64>)| {
            times.sort_by(f64::total_cmp);
            times.get(rounds / 2).copied().unwrap_or(estimate) / lap.repeats as f64
        };
        Ok(laps.iter().zip(estimates).zip(times).map(median).collect())
    }
}

fn check_limit(context: &Context<'_>, bytes: usize) -> Result<()> {
    if context.options.memory_limit.is_some_and(|limit| bytes > limit) {
        let problem = format!("trying it out takes {bytes} bytes, which is over the limit");
        return Err(Error::new(ErrorKind::OutOfMemory, problem));
    }
    Ok(())
}
