//! A command list that is queued afresh for each run.

use std::sync::Arc;

use kernweave_core::backend::{Action, Address, Command, KernelLaunch, Recording, Repeat};
use kernweave_core::provider::Result;

use super::clock::{self, Tick};
use super::launch::OpenClLaunch;
use super::queue::{Event, Queue};
use crate::mark::Mark;

pub(super) struct CommandList {
    pub queue: Arc<Queue>,
    pub commands: Vec<Command>,
    /// It waits after each command, so that a failure is laid to the right one.
    pub stepwise: bool,
}

/// One pass over the commands, all of whose addresses are valid.
struct Run<'a> {
    queue: &'a Arc<Queue>,
    stepwise: bool,
    /// The profiler's, each with its clock.
    readings: Vec<(Address, Event)>,
}

impl Recording for CommandList {
    unsafe fn submit(&self) -> Result<()> {
        let Self { ref queue, ref commands, stepwise } = *self;
        let _turn = queue.turn()?;
        let mut run = Run { queue, stepwise, readings: Vec::new() };
        run.commands(commands)?;
        queue.flush()?;
        // SAFETY: the caller's promise.
        unsafe { clock::note(queue, run.readings) }
    }

    fn graphs(&self) -> usize {
        0
    }
}

impl Run<'_> {
    fn commands(&mut self, commands: &[Command]) -> Result<()> {
        commands.iter().try_for_each(|command| {
            let _mark = Mark::new(command);
            self.action(&command.action)
                .and_then(|()| if self.stepwise { self.queue.finish() } else { Ok(()) })
                .map_err(|error| command.origin.blame(error))
        })
    }

    fn action(&mut self, action: &Action) -> Result<()> {
        match action {
            Action::Kernels(launches) => launches.iter().try_for_each(|launch| self.kernel(launch)),
            // SAFETY: a run's addresses are valid.
            Action::Library { call, operands, workspace } => unsafe {
                call.enqueue(operands, *workspace, std::ptr::null_mut())
            },
            Action::Repeat(repeat) => self.repeat(repeat),
        }
    }

    fn kernel(
        &mut self,
        launch @ KernelLaunch { function, arguments, .. }: &KernelLaunch,
    ) -> Result<()> {
        if let Some(tick) = function.downcast_ref::<Tick>() {
            self.readings.push((arguments[0], tick.enqueue(self.queue)?));
            return Ok(());
        }
        let loaded = function.downcast_ref::<OpenClLaunch>().expect("this back end loaded it");
        // SAFETY: a run's addresses are valid.
        unsafe { loaded.run(self.queue, launch) }
    }

    fn repeat(&mut self, repeat: &Repeat) -> Result<()> {
        let queue = self.queue;
        // SAFETY: a run's addresses are valid, and a loop reads only its condition and fault words.
        let read = |from, to: &mut [u8]| unsafe { queue.read(from, to.as_mut_ptr(), to.len()) };
        let trips = repeat.drive_by_copies(read, || self.commands(&repeat.body))?;
        // SAFETY: a run's addresses are valid.
        unsafe { queue.write(repeat.trips, &trips.to_ne_bytes()) }
    }
}
