//! Puts commands on a stream, or into a graph.

use std::collections::HashSet;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::CUgraphConditionalNodeType::{
    CU_GRAPH_COND_TYPE_IF, CU_GRAPH_COND_TYPE_WHILE,
};
use cudarc::driver::sys::{CUfunction, CUgraph, CUgraphConditionalHandle, CUgraphNode, CUstream};
use kernweave_core::backend::{Action, Command, KernelLaunch, Repeat};
use kernweave_core::provider::Result;

use super::capture::{Builder, Capture, Ends, Executable};
use super::context::{Context, Current};
use super::early_starts;
use super::module::{CudaLaunch, Entry};
use crate::mark::Mark;

/// A conditional node whose body is still empty. The one capture stream is free for that once
/// the graph around the node is whole.
struct Conditional<'c> {
    repeat: &'c Repeat,
    handle: CUgraphConditionalHandle,
    body: CUgraph,
}

/// Captures `commands`, the first of which has the number `first`. Those before it have finished
/// by the time that the graph starts.
///
/// # Safety
/// Every address is valid for its command.
pub(super) unsafe fn capture(
    context: &Arc<Context>,
    commands: &[Command],
    first: usize,
) -> Result<Executable> {
    let current = context.enter()?;
    let (builder, mut unfilled) = (Builder::new(&current)?, Vec::new());
    // SAFETY: the caller's promise.
    let ends = unsafe {
        let ends = builder
            .capture(builder.root(), |capture| add(capture, commands, first, &mut unfilled))?;
        fill_bodies(&builder, unfilled).map(|()| ends)
    }?;
    builder.finish(ends)
}

/// Adds `commands` to other code's capture, whose later work then follows them all.
///
/// # Safety
/// Every address is valid for its command, and every command can be captured.
pub(super) unsafe fn extend(capture: &Capture<'_>, commands: &[Command]) -> Result<()> {
    let (builder, mut unfilled) = (Builder::new(capture.current)?, Vec::new());
    // SAFETY: the caller's promise.
    let ends = unsafe { add(capture, commands, 0, &mut unfilled) }?;
    let awaited: HashSet<_> = commands.iter().flat_map(|command| &command.after).collect();
    let last = Vec::from_iter((0..commands.len()).filter(|id| !awaited.contains(id)));
    if !last.is_empty() {
        capture.add(ends.among(&last), |_| Ok(()))?;
    }
    // SAFETY: the caller's promise.
    unsafe { fill_bodies(&builder, unfilled) }
}

/// # Safety
/// Every address is valid for its command.
unsafe fn fill_bodies(builder: &Builder<'_>, mut unfilled: Vec<Conditional<'_>>) -> Result<()> {
    while let Some(Conditional { repeat, handle, body }) = unfilled.pop() {
        // SAFETY: the caller's promise.
        builder.capture(body, |capture| unsafe {
            let ends = add(capture, &repeat.body, 0, &mut unfilled)?;
            if repeat.max_trips > 1 {
                // The test runs beside whatever the condition does not depend on. A fault
                // there ends the loop one trip later.
                add_test(capture, ends.among(&repeat.deciders), repeat, handle, false)?;
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// # Safety
/// Every address is valid for its command.
unsafe fn add<'c>(
    capture: &Capture<'_>,
    commands: &'c [Command],
    first: usize,
    unfilled: &mut Vec<Conditional<'c>>,
) -> Result<Ends> {
    let mut ends = Ends { first, nodes: Vec::new() };
    for command in commands {
        let after = Some(ends.among(&command.after)).filter(|after| !after.is_empty());
        let after = after.unwrap_or_else(|| capture.before.clone());
        let added = match &command.action {
            Action::Repeat(repeat) => capture.condition().and_then(|handle| {
                // SAFETY: the caller's promise.
                let tested = unsafe { add_test(capture, after, repeat, handle, true) }?;
                let repeats = repeat.max_trips > 1;
                let kind = if repeats { CU_GRAPH_COND_TYPE_WHILE } else { CU_GRAPH_COND_TYPE_IF };
                let (node, body) = capture.add_conditional(&tested, handle, kind)?;
                unfilled.push(Conditional { repeat, handle, body });
                Ok(vec![node])
            }),
            _ => capture.allows_pdl(&after).and_then(|pdl| {
                // SAFETY: the caller's promise.
                capture.add(after, |stream| unsafe {
                    enqueue(capture.current, command, stream, pdl).map(drop)
                })
            }),
        };
        ends.nodes.push(added.map_err(|error| command.origin.blame(error))?);
    }
    Ok(ends)
}

/// Adds a launch of loop_test.cu.
///
/// # Safety
/// The addresses of the condition, the trips and the fault words are valid.
unsafe fn add_test(
    capture: &Capture<'_>,
    after: Vec<CUgraphNode>,
    repeat: &Repeat,
    mut handle: CUgraphConditionalHandle,
    is_first: bool,
) -> Result<Vec<CUgraphNode>> {
    let test = repeat.test.as_ref().and_then(|test| test.downcast_ref::<Entry>());
    let test = test.expect("a loop is captured only if this device loaded its test");
    let (mut condition, mut trips) = (repeat.condition.pointer(), repeat.trips.pointer());
    // Before the first trip the body has had no chance to fault.
    let words = repeat.fault_words.filter(|_| !is_first);
    let (mut words, mut word_count) =
        words.map_or((null_mut(), 0), |(first, count)| (first.pointer(), count as u32));
    let (mut max_trips, mut is_first) = (repeat.max_trips, u32::from(is_first));
    let mut arguments: [*mut c_void; 7] = [
        (&raw mut handle).cast(),
        (&raw mut condition).cast(),
        (&raw mut trips).cast(),
        (&raw mut max_trips).cast(),
        (&raw mut is_first).cast(),
        (&raw mut words).cast(),
        (&raw mut word_count).cast(),
    ];
    // SAFETY: the kernel takes exactly these arguments.
    capture.add(after, |stream| unsafe {
        test.enqueue(capture.current, stream, [[1; 3]; 2], &mut arguments, false)
    })
}

/// With `pdl`, the kernels that wait on the device get a programmatic dependent launch. Gives those of a
/// library's call.
///
/// # Safety
/// Every address is valid for the command, which is no loop or branch.
pub(super) unsafe fn enqueue(
    current: &Current<'_>,
    command: &Command,
    stream: CUstream,
    pdl: bool,
) -> Result<Vec<CUfunction>> {
    let _mark = Mark::new(command);
    let launch = |launch: &KernelLaunch| {
        let CudaLaunch { entry, supports_pdl, .. } = launch_of(launch);
        let (sizes, mut arguments) = (sizes_of(launch), Arguments::of(launch));
        // SAFETY: the kernel takes exactly these arguments, and was built for these sizes.
        unsafe { entry.enqueue(current, stream, sizes, arguments.list(), pdl && *supports_pdl) }
    };
    match &command.action {
        Action::Kernels(launches) => launches.iter().try_for_each(launch).map(|()| Vec::new()),
        Action::Library { call, operands, workspace } => {
            // SAFETY: the caller's promise, and the context is current.
            let enqueue = || unsafe { call.enqueue(operands, *workspace, stream.cast()) };
            let (result, waiting) = early_starts::within(pdl, enqueue);
            result.map(|()| waiting)
        }
        Action::Repeat(_) => unreachable!("a loop is a node or a segment of its own"),
    }
}

pub(super) fn launch_of(launch: &KernelLaunch) -> &CudaLaunch {
    launch.function.downcast_ref().expect("this device loaded it")
}

/// Its groups, and the threads in each.
pub(super) fn sizes_of(launch: &KernelLaunch) -> [[u32; 3]; 2] {
    let CudaLaunch { groups, threads, .. } = *launch_of(launch);
    [launch.groups().map_or(groups, |groups| [groups, 1, 1]), threads]
}

/// A launch's arguments as the driver takes them: a pointer to each.
pub(super) struct Arguments<'a> {
    list: Vec<*mut c_void>,
    /// The list points into these two.
    _pointers: Vec<*mut c_void>,
    _launch: &'a KernelLaunch,
}

impl<'a> Arguments<'a> {
    pub fn of(launch: &'a KernelLaunch) -> Self {
        let CudaLaunch { values, numbers_at, .. } = launch_of(launch);
        let mut pointers = Vec::from_iter(launch.arguments.iter().map(|it| it.pointer()));
        let mut list = Vec::from_iter(pointers.iter_mut().map(|it| std::ptr::from_mut(it).cast()));
        for (position, bytes) in values {
            list.insert(*position, bytes.as_ptr().cast_mut().cast());
        }
        if let Some((position, sized)) = numbers_at.zip(launch.sized.as_ref()) {
            list.insert(position, sized.numbers.as_ptr().cast_mut().cast());
        }
        Self { list, _pointers: pointers, _launch: launch }
    }

    pub fn list(&mut self) -> &mut [*mut c_void] {
        &mut self.list
    }
}
