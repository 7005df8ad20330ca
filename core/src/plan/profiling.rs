//! Runs a plan under the profiler.

use std::time::Instant;

use kernweave_provider::{Error, ErrorKind, Result};

use super::Plan;
use super::ports::Direction;
use crate::profile::{Ceilings, Span, Stamps, task_profiles};
use crate::runtime::arena::Bases;
use crate::{Buffer, RunProfile, Transfer, called};

impl Plan {
    /// Measures where the time goes. The plan runs `runs` times as it is and as often with each task
    /// timed, and the median run of each kind is reported. Later runs are as fast as before.
    ///
    /// ```
    /// # use kernweave::prelude::*;
    /// # let device = Device::best()?;
    /// # let graph = Graph::new();
    /// # graph.output("y", graph.uniform([1024], 1).sum_all());
    /// # let mut plan = device.compile(&graph)?;
    /// for task in plan.profile(10)?.tasks {
    ///     println!("{}: {:.1} µs", task.name(), task.time_us);
    /// }
    /// # kernweave::Result::<()>::Ok(())
    /// ```
    #[track_caller]
    pub fn profile(&mut self, runs: usize) -> Result<RunProfile> {
        called("profile", || {
            if runs == 0 {
                return Err(Error::new(ErrorKind::Argument, "no runs give no profile")
                    .with_help("ask for one or more"));
            }
            let times = (0..runs).map(|_| Ok(self.time_runs(1)?.as_secs_f64() * 1e6));
            let run_us = median_by(times.collect::<Result<_>>()?, |&time| time);
            let spans = self.with_arena(|plan, arena| plan.watch(arena, runs))?;
            let compiled = &self.runnable.compiled.clone();
            let (costs, mut ceilings) = (
                compiled.costs.iter().flatten().copied(),
                Ceilings::new(&compiled.planner, &compiled.options),
            );
            Ok(RunProfile {
                device: compiled.explanation.device.clone(),
                run_us,
                tasks: task_profiles(&compiled.explanation.tasks, costs, &spans, &mut ceilings),
                compile_s: compiled.compile_time.as_secs_f64(),
                tune_s: compiled.tune_time.as_secs_f64(),
                upload: self.transfer(Direction::In)?,
                download: self.transfer(Direction::Out)?,
                peak_bytes: compiled.explanation.arena_bytes + self.ports.bytes(),
                arena_bytes: compiled.explanation.arena_bytes,
            })
        })
    }

    /// The span of each task in the median one of `runs`.
    fn watch(&mut self, arena: Bases, runs: usize) -> Result<Vec<Span>> {
        let compiled = &self.runnable.compiled.clone();
        let stamps = Stamps::new(
            &compiled.planner.runtime,
            &compiled.options,
            compiled.explanation.tasks.len(),
        )?;
        let commands =
            stamps.around(self.commands(arena), compiled.costs.iter().map(Option::is_some));
        // SAFETY: the recording ends with this call, during which no address changes.
        let recording = unsafe {
            compiled.planner.runtime.backend.record(commands, compiled.options.replay())
        }?;
        let mut watched = Vec::new();
        for _ in 0..runs {
            let run = self.launch(&*recording);
            let run = self.note(run)?;
            watched.push(stamps.take()?);
            run.check()?;
        }
        Ok(median_by(watched, |spans| spans.iter().map(|span| span.total_us).sum()))
    }

    /// Copies what the inputs or the outputs hold. An upload goes to scratch memory.
    fn transfer(&self, direction: Direction) -> Result<Transfer> {
        let (backend, mut total) = (self.backend(), Transfer::default());
        for buffer in self.ports.buffers(direction) {
            let mut began = Instant::now();
            let bytes = buffer.region(..).download::<u8>()?;
            let mut elapsed = began.elapsed();
            if direction == Direction::In {
                let scratch = Buffer::zeroed(
                    &self.runnable.compiled.planner.runtime.heap,
                    buffer.tensor_type().clone(),
                )?;
                backend.synchronize()?;
                began = Instant::now();
                scratch.store(None, &bytes).and_then(|()| backend.synchronize())?;
                elapsed = began.elapsed();
            }
            total.bytes += bytes.len();
            total.time_us += elapsed.as_secs_f64() * 1e6;
        }
        Ok(total)
    }
}

fn median_by<T>(mut items: Vec<T>, key: impl Fn(&T) -> f64) -> T {
    items.sort_by(|a, b| key(a).total_cmp(&key(b)));
    items.swap_remove((items.len() - 1) / 2)
}
