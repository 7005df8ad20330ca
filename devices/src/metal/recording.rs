//! A command list that is encoded afresh for each run.

use std::ptr::null_mut;
use std::sync::Arc;

use kernweave_core::backend::{Action, Clock, Command, KernelLaunch, Recording, Repeat, Replay};
use kernweave_core::provider::Result;

use super::driver::Driver;
use super::launch::MetalLaunch;
use super::queue::{Queue, Turn};
use super::waves::{Part, waves};
use crate::mark::Mark;

/// The profiler's reading of the clock. Apple's GPUs time only whole passes, so it ends one.
pub(super) struct Stamp;

pub(super) struct CommandList<D: Driver> {
    queue: Arc<Queue<D>>,
    commands: Vec<Command>,
    order: Order,
}

/// When the parts of some commands run.
struct Order {
    waves: Vec<Vec<Part>>,
    /// By command: that of its body, if it has one.
    bodies: Vec<Option<Order>>,
    /// It waits after each part, so that a failure is laid to the right one.
    stepwise: bool,
}

impl<D: Driver> CommandList<D> {
    pub fn new(queue: Arc<Queue<D>>, commands: Vec<Command>, replay: Replay) -> Self {
        Self { queue, order: Order::new(&commands, replay), commands }
    }
}

impl<D: Driver> Recording for CommandList<D> {
    unsafe fn submit(&self) -> Result<()> {
        let turn = self.queue.turn()?;
        // SAFETY: the caller's promise.
        let encoded = unsafe { self.order.run(&turn, &self.commands) };
        // What came before a failure still runs, and must not be left for the next run's pass.
        encoded.and(turn.commit())
    }

    fn graphs(&self) -> usize {
        0
    }
}

fn launches(command: &Command) -> Option<&[KernelLaunch]> {
    if let Action::Kernels(launches) = &command.action { Some(launches) } else { None }
}

impl Order {
    fn new(commands: &[Command], replay: Replay) -> Self {
        // A pair of readings must have only its own command between them.
        let is_timed =
            commands.iter().filter_map(launches).flatten().any(|it| it.function.is::<Stamp>());
        let parts = |command| launches(command).map_or(1, <[_]>::len);
        let mut waves = waves(commands.iter().map(|it| (parts(it), &it.after[..])));
        if is_timed || replay != Replay::Captured {
            let mut listed = waves.concat();
            listed.sort_unstable();
            waves = listed.into_iter().map(|part| vec![part]).collect();
        }
        let body = |command: &Command| match &command.action {
            Action::Repeat(repeat) => Some(Self::new(&repeat.body, replay)),
            _ => None,
        };
        let bodies = commands.iter().map(body).collect();
        Self { waves, bodies, stepwise: replay == Replay::Stepwise }
    }

    /// # Safety
    /// These are its commands, and their addresses are valid.
    unsafe fn run<D: Driver>(&self, turn: &Turn<'_, D>, commands: &[Command]) -> Result<()> {
        for wave in &self.waves {
            turn.barrier();
            for &part in wave {
                let command = &commands[part.0];
                let _mark = Mark::new(command);
                // SAFETY: the caller's promise.
                unsafe { self.part(turn, &command.action, part) }
                    .and_then(|()| if self.stepwise { turn.finish() } else { Ok(()) })
                    .map_err(|error| command.origin.blame(error))?;
            }
        }
        Ok(())
    }

    /// # Safety
    /// The action's addresses are valid.
    unsafe fn part<D: Driver>(
        &self,
        turn: &Turn<'_, D>,
        action: &Action,
        part: Part,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match action {
                Action::Kernels(launches) => kernel(turn, &launches[part.1]),
                Action::Library { call, operands, workspace } => {
                    let enqueue = || turn.call(|| call.enqueue(operands, *workspace, null_mut()));
                    if call.capturable { enqueue() } else { turn.on_host(enqueue) }
                }
                Action::Repeat(repeat) => {
                    self.bodies[part.0].as_ref().expect("a loop has a body").repeat(turn, repeat)
                }
            }
        }
    }

    /// # Safety
    /// This is the order of the loop's body, and the loop's addresses are valid.
    unsafe fn repeat<D: Driver>(&self, turn: &Turn<'_, D>, repeat: &Repeat) -> Result<()> {
        // SAFETY: the caller's promise. The host sees every buffer, and reads once all work has ended.
        unsafe {
            let holds =
                || turn.finish().map(|()| repeat.condition.pointer().cast::<u8>().read() != 0);
            let trips = repeat.drive(holds, || self.run(turn, &repeat.body))?;
            turn.write(repeat.trips, &trips.to_ne_bytes())
        }
    }
}

/// # Safety
/// The launch's addresses are valid.
unsafe fn kernel<D: Driver>(turn: &Turn<'_, D>, launch: &KernelLaunch) -> Result<()> {
    let KernelLaunch { function, arguments, .. } = launch;
    if function.is::<Stamp>() {
        let now = turn.clock()?.as_nanos() as u64;
        // SAFETY: the caller's promise, and all work has ended.
        unsafe { (*arguments[0].pointer().cast::<Clock>()).note(now) };
        return Ok(());
    }
    let loaded = function.downcast_ref::<MetalLaunch<D>>().expect("this back end loaded it");
    // SAFETY: the caller's promise.
    unsafe { loaded.run(turn, launch) }
}
