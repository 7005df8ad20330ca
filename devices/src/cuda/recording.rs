//! A plan's commands on a CUDA device: one graph, unless something cannot be captured.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

use cudarc::driver::sys::CUstream;
use kernweave_core::backend::{Action, Command, KernelLaunch, Recording, Replay};
use kernweave_core::provider::Result;

use super::capture::{Capture, Executable};
use super::context::{Context, Current};
use super::module::Launch;

pub(super) struct CudaRecording {
    context: Arc<Context>,
    replay: Replay,
    /// They run one after another on the queue.
    segments: Vec<Segment>,
    /// These also keep alive the modules and library calls that the graphs use.
    commands: Vec<Command>,
}

enum Segment {
    Graph(Executable),
    Direct(Range<usize>),
}

impl CudaRecording {
    /// # Safety
    /// Every address is valid for its command.
    pub unsafe fn new(
        context: &Arc<Context>,
        commands: Vec<Command>,
        replay: Replay,
    ) -> Result<Self> {
        let capturable = |command: &Command| match &command.action {
            Action::Kernels(_) => replay == Replay::Captured,
            Action::Library { call, .. } => replay == Replay::Captured && call.capturable,
        };
        let (mut segments, mut first) = (Vec::new(), 0);
        for stretch in commands.chunk_by(|a, b| capturable(a) == capturable(b)) {
            segments.push(match capturable(&stretch[0]) {
                // SAFETY: the caller's promise.
                true => Segment::Graph(unsafe { capture(context, stretch, first) }?),
                false => Segment::Direct(first..first + stretch.len()),
            });
            first += stretch.len();
        }
        Ok(Self { context: context.clone(), replay, segments, commands })
    }
}

impl Recording for CudaRecording {
    unsafe fn submit(&self) -> Result<()> {
        let (current, _turn) = (self.context.enter()?, self.context.turn.lock());
        let direct = |command: &Command| {
            // SAFETY: the caller's promise.
            let queued = unsafe { enqueue(&current, command, self.context.queue) };
            let done = queued.and_then(|()| {
                if self.replay == Replay::Stepwise { current.synchronize() } else { Ok(()) }
            });
            done.map_err(|error| command.origin.blame(error))
        };
        self.segments.iter().try_for_each(|segment| match segment {
            // SAFETY: the caller's promise.
            Segment::Graph(graph) => unsafe { graph.launch(&current) },
            Segment::Direct(range) => self.commands[range.clone()].iter().try_for_each(direct),
        })
    }

    fn graphs(&self) -> usize {
        self.segments.iter().filter(|segment| matches!(segment, Segment::Graph(_))).count()
    }
}

/// Captures `commands`, the first of which has the number `first`. Those before it have finished
/// by the time that the graph starts.
///
/// # Safety
/// Every address is valid for its command.
unsafe fn capture(
    context: &Arc<Context>,
    commands: &[Command],
    first: usize,
) -> Result<Executable> {
    let current = context.enter()?;
    let capture = Capture::begin(&current)?;
    let mut ends = Vec::<Vec<_>>::new();
    for command in commands {
        let earlier = command.after.iter().filter_map(|id| id.checked_sub(first));
        let after = earlier.flat_map(|id| ends[id].iter().copied()).collect();
        // SAFETY: the caller's promise.
        let added = capture.add(after, |stream| unsafe { enqueue(&current, command, stream) });
        ends.push(added.map_err(|error| command.origin.blame(error))?);
    }
    capture.finish(context)
}

/// # Safety
/// Every address is valid for the command.
unsafe fn enqueue(current: &Current<'_>, command: &Command, stream: CUstream) -> Result<()> {
    let launch = |launch: &KernelLaunch| {
        let Launch { entry, groups, threads, values } =
            launch.function.downcast_ref().expect("this device loaded it");
        let mut pointers: Vec<_> =
            launch.arguments.iter().map(|address| address.pointer()).collect();
        let mut arguments: Vec<*mut c_void> =
            pointers.iter_mut().map(|p| std::ptr::from_mut(p).cast()).collect();
        values.iter().for_each(|(position, bytes)| {
            arguments.insert(*position, bytes.as_ptr().cast_mut().cast())
        });
        // SAFETY: the kernel takes exactly these arguments, and was built for these sizes.
        unsafe { entry.enqueue(current, stream, [*groups, *threads], &mut arguments) }
    };
    match &command.action {
        Action::Kernels(launches) => launches.iter().try_for_each(launch),
        // SAFETY: the caller's promise, and the context is current.
        Action::Library { call, operands, workspace } => unsafe {
            call.enqueue(operands, *workspace, stream.cast())
        },
    }
}
