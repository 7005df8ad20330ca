//! A command list that runs on the host.

use std::collections::BinaryHeap;
use std::sync::Arc;

use kernweave_core::backend::{Action, Command, KernelLaunch, Recording, wait_on};
use kernweave_core::provider::Result;
use kernweave_jit::interpret::Blanks;

use super::{HostKernel, Queue};
use crate::mark::Mark;

pub(super) struct CommandList {
    queue: Arc<Queue>,
    commands: Vec<Command>,
    /// Nothing in it could use a second core, so waking the pool would only cost time.
    inline: bool,
}

impl CommandList {
    pub fn new(queue: Arc<Queue>, commands: Vec<Command>) -> Self {
        Self { queue, inline: commands.iter().all(uses_one_core), commands }
    }
}

fn uses_one_core(command: &Command) -> bool {
    match &command.action {
        Action::Kernels(launches) => {
            launches.iter().all(|launch| !kernel_of(launch).needs_pool(launch))
        }
        Action::Library { .. } => false,
        Action::Repeat(repeat) => repeat.body.iter().all(uses_one_core),
    }
}

/// # Safety
/// The commands' addresses are valid.
unsafe fn run(commands: &[Command], blanks: &mut Blanks) -> Result<()> {
    commands.iter().try_for_each(|command| {
        let _mark = Mark::new(command);
        command.checker.iter().for_each(|checker| checker.start(blanks));
        // SAFETY: the caller's promise.
        let done = unsafe {
            match &command.action {
                Action::Kernels(launches) => launches.iter().try_for_each(|launch| {
                    let (kernel, arguments) = (kernel_of(launch), &launch.arguments);
                    match command.checker.as_ref().zip(kernel.interpreted()) {
                        Some((checker, kernel)) => checker.run(kernel, arguments, blanks),
                        None => kernel.run(launch),
                    }
                }),
                Action::Library { call, operands, workspace } => {
                    call.enqueue(operands, *workspace, std::ptr::null_mut())
                }
                Action::Repeat(repeat) => {
                    let holds = || Ok(repeat.condition.pointer().cast::<u8>().read() != 0);
                    let trips = repeat.drive(holds, || run(&repeat.body, blanks));
                    trips.map(|trips| repeat.trips.pointer().cast::<u32>().write(trips))
                }
            }
        };
        done.map_err(|error| command.origin.blame(error))
    })
}

impl Recording for CommandList {
    unsafe fn submit(&self) -> Result<()> {
        let span = tracing::Span::current();
        // SAFETY: the caller's promise.
        let run = || span.in_scope(|| unsafe { run(&self.commands, &mut Blanks::default()) });
        let _turn = self.queue.turn.lock();
        if self.inline { run() } else { wait_on(&self.queue.pool, run) }
    }

    fn graphs(&self) -> usize {
        0
    }
}

fn kernel_of(launch: &KernelLaunch) -> &dyn HostKernel {
    &**launch.function.downcast_ref::<Box<dyn HostKernel>>().expect("the host loaded it")
}

/// Reorders `commands` so that the last one that may run always does. A missing dependency, or
/// memory reused too early, then gives a wrong result.
pub(super) fn latest_first(mut commands: Vec<Command>) -> Vec<Command> {
    for command in &mut commands {
        if let Action::Repeat(repeat) = &mut command.action {
            repeat.body = latest_first(std::mem::take(&mut repeat.body));
        }
    }
    let mut waiting: Vec<_> = commands.iter().map(|command| command.after.len()).collect();
    let mut dependants = vec![Vec::new(); commands.len()];
    for (id, command) in commands.iter().enumerate() {
        command.after.iter().for_each(|&earlier| dependants[earlier].push(id));
    }
    let mut ready: BinaryHeap<_> = (0..commands.len()).filter(|&id| waiting[id] == 0).collect();
    let mut ordered = Vec::new();
    while let Some(id) = ready.pop() {
        ordered.push(commands[id].clone());
        for &dependant in &dependants[id] {
            waiting[dependant] -= 1;
            ready.extend((waiting[dependant] == 0).then_some(dependant));
        }
    }
    ordered
}
