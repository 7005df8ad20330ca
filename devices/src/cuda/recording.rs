//! A plan's commands on a CUDA device: one graph, unless something cannot be captured.

use std::collections::hash_map::{Entry, HashMap};
use std::mem::{replace, take};
use std::sync::Arc;

use kernweave_core::backend::{Action, Command, KernelLaunch, Recording, Repeat, Replay};
use kernweave_core::provider::Result;

use super::capture::Executable;
use super::commands::{capture, enqueue};
use super::context::{Context, Current, cu};
use super::patch::Patch;

/// Releasing a module or a library call waits for the queue. While that is busy, a recording keeps
/// what so many patches have replaced, and then waits once for them all.
const MOST_RETIRED: usize = 8;

pub(super) struct CudaRecording {
    context: Arc<Context>,
    replay: Replay,
    /// They run one after another on the queue.
    segments: Vec<Segment>,
    /// These also keep alive the modules and library calls that the graphs use.
    commands: Vec<Command>,
    /// Those of the allocations that the commands touch.
    bases: Vec<usize>,
    /// By number, the commands that were captured and since replaced. The graphs' nodes name their kernels.
    originals: HashMap<usize, Command>,
    /// What each patch replaced, which queued runs may still use.
    retired: Vec<Vec<Command>>,
}

pub(super) fn is_capturable(command: &Command) -> bool {
    match &command.action {
        Action::Kernels(_) => true,
        Action::Library { call, .. } => call.capturable,
        Action::Repeat(repeat) => repeat.test.is_some(),
    }
}

fn bases(commands: &[Command]) -> Vec<usize> {
    let mut bases = Vec::from_iter(commands.iter().flat_map(Command::addresses).map(|it| it.base));
    bases.sort_unstable();
    bases.dedup();
    bases
}

/// Whether both are known to do the same.
fn is_same(a: &Action, b: &Action) -> bool {
    let same_launch = |(a, b): (&KernelLaunch, &KernelLaunch)| {
        Arc::ptr_eq(&a.function, &b.function) && a.arguments == b.arguments && a.sized == b.sized
    };
    match (a, b) {
        (Action::Kernels(a), Action::Kernels(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(same_launch)
        }
        (
            Action::Library { call, operands, workspace },
            Action::Library { call: other_call, operands: others, workspace: other_workspace },
        ) => (call, operands, workspace) == (other_call, others, other_workspace),
        _ => false,
    }
}

enum Segment {
    Graph(Executable),
    /// The command of this number. A loop that the host drives comes with its body.
    Direct(usize, Option<CudaRecording>),
}

impl CudaRecording {
    /// # Safety
    /// Every address is valid for its command.
    pub unsafe fn new(
        context: &Arc<Context>,
        commands: Vec<Command>,
        replay: Replay,
    ) -> Result<Self> {
        let capturable = |command: &Command| replay == Replay::Captured && is_capturable(command);
        let (mut segments, mut first) = (Vec::new(), 0);
        for stretch in commands.chunk_by(|a, b| capturable(a) && capturable(b)) {
            // SAFETY: the caller's promise.
            segments.push(unsafe {
                match &stretch[0].action {
                    _ if capturable(&stretch[0]) => {
                        Segment::Graph(capture(context, stretch, first)?)
                    }
                    Action::Repeat(Repeat { body, .. }) => {
                        Segment::Direct(first, Some(Self::new(context, body.clone(), replay)?))
                    }
                    _ => Segment::Direct(first, None),
                }
            });
            first += stretch.len();
        }
        let (bases, (originals, retired)) = (bases(&commands), Default::default());
        Ok(Self { context: context.clone(), replay, segments, commands, bases, originals, retired })
    }

    /// The changes that make the graphs do `commands`, and the numbers of those that differ, if the
    /// graphs have the nodes and edges for them.
    ///
    /// # Safety
    /// Every address is valid for its command.
    unsafe fn changes<'a>(
        &'a self,
        current: &'a Current<'a>,
        commands: &'a [Command],
    ) -> Result<Option<(Patch<'a>, Vec<usize>)>> {
        let is_loop = |command: &Command| matches!(command.action, Action::Repeat(_));
        let corresponds = |(old, new): (&Command, &Command)| {
            let are_plain = !is_loop(old) && !is_loop(new);
            are_plain && old.after == new.after && is_capturable(old) == is_capturable(new)
        };
        if commands.len() != self.commands.len()
            || !self.commands.iter().zip(commands).all(corresponds)
        {
            return Ok(None);
        }
        let differs = |&id: &usize| !is_same(&self.commands[id].action, &commands[id].action);
        let (mut patch, changed) =
            (Patch::new(current), Vec::from_iter((0..commands.len()).filter(differs)));
        for segment in &self.segments {
            let Segment::Graph(graph) = segment else { continue };
            let within = graph.ends.first..graph.ends.first + graph.ends.nodes.len();
            for &id in changed.iter().filter(|id| within.contains(id)) {
                // SAFETY: the caller's promise, and `originals` keeps what is no longer in `commands`.
                if !unsafe { patch.replace(graph, id, &self.commands[id], &commands[id]) }? {
                    return Ok(None);
                }
            }
        }
        Ok(Some((patch, changed)))
    }

    /// Notes that the graphs now do the `changed` ones of `commands`. Returns what they no longer need.
    fn adopt(&mut self, commands: &[Command], changed: Vec<usize>) -> Vec<Command> {
        let mut replaced = Vec::new();
        for id in changed {
            let old = replace(&mut self.commands[id], commands[id].clone());
            match self.originals.entry(id) {
                Entry::Occupied(_) => replaced.push(old),
                Entry::Vacant(original) => _ = original.insert(old),
            }
        }
        self.bases = bases(commands);
        replaced
    }

    /// Captures `commands` in place of its own, and returns those.
    ///
    /// # Safety
    /// Every address is valid for its command.
    unsafe fn record_anew(&mut self, commands: &[Command]) -> Result<Vec<Command>> {
        // SAFETY: the caller's promise.
        let mut new = unsafe { Self::new(&self.context, commands.to_vec(), self.replay) }?;
        new.retired = take(&mut self.retired);
        let old = replace(self, new);
        Ok(old.commands.into_iter().chain(old.originals.into_values()).collect())
    }

    /// # Safety
    /// The recorded addresses are still valid, and this thread has the queue's turn.
    unsafe fn run(&self, current: &Current<'_>) -> Result<()> {
        let direct = |command: &Command, body: &Option<Self>| {
            // SAFETY: the caller's promise.
            unsafe {
                match (&command.action, body) {
                    (Action::Repeat(repeat), Some(body)) => body.drive(current, repeat),
                    _ => enqueue(current, command, self.context.queue, false).map(drop),
                }
            }?;
            if self.replay == Replay::Stepwise { current.synchronize() } else { Ok(()) }
        };
        self.segments.iter().try_for_each(|segment| match segment {
            // SAFETY: the caller's promise.
            Segment::Graph(graph) => unsafe { graph.launch(current) },
            Segment::Direct(id, body) => {
                let command = &self.commands[*id];
                direct(command, body).map_err(|error| command.origin.blame(error))
            }
        })
    }

    /// Runs this as the body of `repeat`, waiting for the condition before each trip.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    unsafe fn drive(&self, current: &Current<'_>, repeat: &Repeat) -> Result<()> {
        let [condition, trips] = [repeat.condition, repeat.trips].map(|at| at.pointer() as u64);
        let queue = self.context.queue;
        // SAFETY: the caller's promise. The copy has ended before its byte is read or dropped.
        unsafe {
            let holds = || {
                let mut byte = 0_u8;
                cu!(current, cuMemcpyDtoHAsync_v2((&raw mut byte).cast(), condition, 1, queue))?;
                current.synchronize().map(|()| byte != 0)
            };
            let count = repeat.drive(holds, || self.run(current))?;
            cu!(current, cuMemsetD32Async(trips, count, 1, queue))
        }
    }
}

impl Recording for CudaRecording {
    unsafe fn submit(&self) -> Result<()> {
        let current = self.context.enter()?;
        // SAFETY: the caller's promise.
        current.on_queue(&self.bases, || unsafe { self.run(&current) })
    }

    unsafe fn patch(&mut self, commands: &[Command]) -> Result<bool> {
        let context = self.context.clone();
        let current = context.enter()?;
        // SAFETY: the caller's promise.
        let changes = unsafe { self.changes(&current, commands) }?;
        let replaced = match changes.map(|(patch, changed)| patch.apply().map(|()| changed)) {
            Some(Ok(changed)) => self.adopt(commands, changed),
            None if current.is_idle()? => return Ok(false),
            // Either the driver has refused a node after others were set, or the caller would wait
            // for the queue as it dropped this.
            // SAFETY: the caller's promise.
            _ => unsafe { self.record_anew(commands) }?,
        };
        self.retired.push(replaced);
        if self.retired.len() > MOST_RETIRED || current.is_idle()? {
            self.retired.clear();
        }
        Ok(true)
    }

    fn graphs(&self) -> usize {
        let graphs = |segment: &Segment| match segment {
            Segment::Graph(_) => 1,
            Segment::Direct(_, body) => body.as_ref().map_or(0, Self::graphs),
        };
        self.segments.iter().map(graphs).sum()
    }
}
