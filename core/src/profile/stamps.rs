//! Times commands by reading the device's clock before and after each.
//!
//! The readings are kernels, so they are captured with the rest and also work inside a loop, where
//! CUDA allows no events.

use std::sync::Arc;

use kernweave_provider::Result;

use crate::backend::{Action, Backend, Clock, Command, Function, KernelLaunch, Memory};
use crate::{Options, Runtime};

/// The pairs of readings with nothing between, which show what a pair costs.
const BLANKS: usize = 5;

/// What one command took in one run.
pub(crate) struct Span {
    pub count: u64,
    pub start_us: f64,
    pub first_us: f64,
    pub total_us: f64,
}

pub(crate) struct Stamps {
    backend: Arc<dyn Backend>,
    stamp: Function,
    /// A [`Clock`] for each blank, and then for each command that is watched.
    clocks: Box<dyn Memory>,
    count: usize,
}

impl Stamps {
    pub fn new(runtime: &Runtime, options: &Options, commands: usize) -> Result<Self> {
        let (backend, count) = (runtime.backend.clone(), BLANKS + commands);
        let stamp = backend.load_stamp(&options.codegen(), &runtime.cache)?;
        let clocks = runtime.heap.allocate(count * size_of::<Clock>(), "the profiler's clocks")?;
        Ok(Self { clocks, backend, stamp, count })
    }

    /// The `commands` with a reading around each that is `watched`, taking a loop before its body.
    pub fn around(
        &self,
        commands: Vec<Command>,
        mut watched: impl Iterator<Item = bool>,
    ) -> Vec<Command> {
        let Some(first) = commands.first() else { return commands };
        let blank = |nth: usize| self.reading(nth / 2, first, Vec::from_iter(nth.checked_sub(1)));
        let (blanks, mut clocks) = ((0..2 * BLANKS).map(blank).collect(), BLANKS..);
        self.extend(blanks, commands, &mut || watched.next()?.then(|| clocks.next())?).0
    }

    /// Adds the commands after all that is in `stamped`. Also returns the place where each one ends.
    fn extend(
        &self,
        mut stamped: Vec<Command>,
        commands: Vec<Command>,
        next_clock: &mut dyn FnMut() -> Option<usize>,
    ) -> (Vec<Command>, Vec<usize>) {
        let (opening, mut ends) = (stamped.len().checked_sub(1), Vec::new());
        for mut command in commands {
            let opening = opening.filter(|_| command.after.is_empty());
            command.after = command.after.iter().map(|&id| ends[id]).chain(opening).collect();
            let clock = next_clock();
            if let Action::Repeat(repeat) = &mut command.action {
                let (body, ends) = self.extend(Vec::new(), repeat.body.split_off(0), next_clock);
                repeat.deciders.iter_mut().for_each(|id| *id = ends[*id]);
                repeat.body = body;
            }
            if let Some(clock) = clock {
                let (start, after) = (stamped.len(), command.after.split_off(0));
                let readings = [after, vec![start + 1]].map(|it| self.reading(clock, &command, it));
                let [before, behind] = readings;
                stamped.extend([before, Command { after: vec![start], ..command }, behind]);
            } else {
                stamped.push(command);
            }
            ends.push(stamped.len() - 1);
        }
        (stamped, ends)
    }

    fn reading(&self, clock: usize, of: &Command, after: Vec<usize>) -> Command {
        let arguments = vec![self.clocks.address().plus(clock * size_of::<Clock>())];
        let action = Action::Kernels(vec![KernelLaunch {
            function: self.stamp.clone(),
            arguments,
            sized: None,
        }]);
        let (name, origin) = ("the profiler's clock".into(), of.origin.clone());
        Command { action, after, name, origin, checker: None }
    }

    /// Waits for a run, gives the span of each watched command, and clears the clocks for the next.
    pub fn take(&self) -> Result<Vec<Span>> {
        let (mut clocks, bytes) =
            (vec![Clock::default(); self.count], self.count * size_of::<Clock>());
        // SAFETY: both sides hold that many bytes, and any bytes make a `Clock`.
        unsafe {
            self.backend.read(self.clocks.address(), clocks.as_mut_ptr().cast(), bytes)?;
            self.backend.write(self.clocks.address(), &vec![0; bytes])?;
        }
        let (blanks, clocks) = clocks.split_at_mut(BLANKS);
        blanks.sort_by_key(|blank| blank.total);
        let overhead = blanks[BLANKS / 2].total;
        let ran = clocks.iter().filter(|clock| clock.readings > 0);
        let origin = ran.map(|clock| clock.first[0]).min().unwrap_or(0);
        let span = |&Clock { readings, first: [start, end], total }: &Clock| {
            let us = |long: u64, short: u64| long.saturating_sub(short) as f64 / 1e3;
            Span {
                count: readings / 2,
                start_us: us(start, origin),
                first_us: us(end, start + overhead),
                total_us: us(total, readings / 2 * overhead),
            }
        };
        Ok(clocks.iter().map(span).collect())
    }
}
