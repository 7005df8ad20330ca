//! A compiled graph, and running it.

mod captured;
mod ports;
mod profiling;

use std::ffi::c_void;
use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernweave_provider::{Error, ErrorKind, Result};
use ports::Ports;
use smallvec::SmallVec;

use crate::backend::{Address, Backend, Command, Fence, Recording};
use crate::graph::Role;
use crate::planner::Executable;
use crate::profile::{Cost, costs};
use crate::runtime::buffer::{ConstantHold, interop};
use crate::runtime::element::{Element, as_bytes};
use crate::runtime::faults::{Epoch, Faults};
use crate::{Arena, Buffer, Explanation, Graph, Options, Planner, called};

/// Enough that double and triple buffering record only once.
const KEPT_RECORDINGS: usize = 4;

/// A graph compiled for one device. A run compiles nothing and allocates no device memory.
///
/// Dropping a plan while its runs are queued is safe.
///
/// ```
/// # use kernweave::prelude::*;
/// # let device = Device::best()?;
/// let graph = Graph::new();
/// graph.output("y", graph.input("x", DType::F32, [2]) * graph.scalar("gain", 1.0_f32));
///
/// let mut plan = device.compile(&graph)?;
/// plan.write("x", &[1.0_f32, 2.0])?;
/// for gain in [2.0_f32, 3.0] {
///     plan.set("gain", gain)?;
///     plan.run()?;
///     assert_eq!(plan.read::<f32>("y")?, [gain, 2.0 * gain]);
/// }
/// # kernweave::Result::<()>::Ok(())
/// ```
pub struct Plan {
    /// By the addresses of the inputs, the outputs and the arena, the current one first.
    recordings: Vec<(Vec<Address>, Box<dyn Recording>)>,
    executable: Executable,
    ports: Ports,
    /// The last run, or why the outputs hold no result.
    last_run: Result<Run>,
    compiled: Arc<Compiled>,
}

/// What a plan and its forks have in common.
struct Compiled {
    planner: Arc<Planner>,
    options: Options,
    explanation: Explanation,
    costs: Vec<Option<Cost>>,
    /// The first includes the second.
    compile_time: Duration,
    tune_time: Duration,
    _constants: Vec<ConstantHold>,
}

/// A run that has been queued. It goes ahead, and stays safe, if this is dropped or forgotten.
pub struct Submission {
    fence: Box<dyn Fence>,
    run: Run,
}

/// Where to look for a run's fault, if it can have one.
#[derive(Clone)]
struct Run(Option<(Arc<Faults>, Epoch)>);

impl Run {
    /// To be called once the run has finished.
    fn check(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |(faults, epoch)| faults.check(epoch))
    }
}

impl Submission {
    /// Waits for the run to end. A kernel's fault also fails the plan's other runs that were
    /// submitted and not yet waited for.
    pub fn wait(self) -> Result<()> {
        self.fence.wait()?;
        self.run.check()
    }
}

fn no_result(why: &str) -> Error {
    Error::new(ErrorKind::NotReady, format!("the outputs hold no result: {why}"))
        .with_help("read them after a run that succeeds")
}

impl Planner {
    /// As `Device::compile_with`.
    #[track_caller]
    pub fn compile(self: &Arc<Self>, graph: &Graph, options: &Options) -> Result<Plan> {
        called("compile", || Plan::compile(self, graph, options))
    }
}

impl Plan {
    pub(crate) fn compile(
        planner: &Arc<Planner>,
        graph: &Graph,
        options: &Options,
    ) -> Result<Self> {
        let runtime = &planner.runtime;
        let (backend, began) = (&runtime.backend, Instant::now());
        let _span = tracing::info_span!("compile", device = backend.info().name).entered();
        let arena = options.arena.clone().unwrap_or_else(|| runtime.arena());
        arena.check_device(&runtime.heap)?;
        // Held before planning, since providers may read a constant as they prepare.
        let mut constants = Vec::new();
        for storage in &graph.finished()?.storages {
            if let Role::Buffer { buffer, constant, .. } = &storage.role {
                buffer.check_device(backend).map_err(|error| storage.origin.blame(error))?;
                constants.extend(constant.then(|| buffer.hold_constant()));
            }
        }
        let (ordered, schedule) = planner.plan(graph, options)?;
        let with_sizes = |error: Error| match error.kind() {
            ErrorKind::OutOfMemory => {
                schedule.arena.out_of_memory(&ordered, schedule.steps(), error.problem())
            }
            _ => error,
        };
        let executable =
            Executable::new(&runtime.heap, arena, &ordered, &schedule).map_err(with_sizes)?;
        let ports = Ports::new(&runtime.heap, &ordered).map_err(with_sizes)?;
        let compiled = Compiled {
            planner: planner.clone(),
            options: options.clone(),
            explanation: Explanation::new(runtime, &ordered, &schedule),
            costs: costs(&ordered, &schedule),
            compile_time: began.elapsed(),
            tune_time: schedule.tune_time(),
            _constants: constants,
        };
        Ok(Self::new(Arc::new(compiled), executable, ports))
    }

    fn new(compiled: Arc<Compiled>, executable: Executable, ports: Ports) -> Self {
        let last_run = Err(no_result("the plan has not run"));
        Self { recordings: Vec::new(), executable, ports, last_run, compiled }
    }

    /// Another plan of the same graph, for another thread, without compiling.
    ///
    /// It shares this plan's code, constants, buffers, arena and bound inputs. It has outputs of its
    /// own, and copies of the scalars and of the inputs that were written.
    ///
    /// ```
    /// # use kernweave::prelude::*;
    /// # let device = Device::best()?;
    /// # let graph = Graph::new();
    /// # graph.output("y", graph.input("x", DType::I32, [2]) * 2);
    /// # let doubling = device.compile(&graph)?;
    /// let mut fork = doubling.fork()?;
    /// let worker = std::thread::spawn(move || {
    ///     fork.write("x", &[1, 2])?;
    ///     fork.run()?;
    ///     fork.read::<i32>("y")
    /// });
    /// assert_eq!(worker.join().unwrap()?, [2, 4]);
    /// # kernweave::Result::<()>::Ok(())
    /// ```
    #[track_caller]
    pub fn fork(&self) -> Result<Self> {
        called("fork", || {
            Ok(Self::new(self.compiled.clone(), self.executable.fork()?, self.ports.fork()?))
        })
    }

    /// What runs where, and why.
    pub fn explain(&self) -> &Explanation {
        &self.compiled.explanation
    }

    /// Gives an input its data, in row-major order, for this and later runs. The data goes to a
    /// buffer of the plan's own, which replaces one that was bound.
    #[track_caller]
    pub fn write<T: Element>(&mut self, name: &str, data: &[T]) -> Result<()> {
        called("write", || self.ports.write(name, Some(T::DTYPE), as_bytes(data)))
    }

    /// As [`write`](Self::write), from elements in the machine's byte order.
    #[track_caller]
    pub fn write_bytes(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        called("write", || self.ports.write(name, None, bytes))
    }

    /// Changes a scalar for the runs that follow.
    #[track_caller]
    pub fn set<T: Element>(&mut self, name: &str, value: T) -> Result<()> {
        called("set", || self.ports.write(name, Some(T::DTYPE), as_bytes(&[value])))
    }

    /// Makes `buffer` an input or an output, without a copy. The next run may record again, and
    /// fails if a buffer that it writes is there twice.
    ///
    /// Here two plans that double `x` into `y` are chained:
    ///
    /// ```
    /// # use kernweave::prelude::*;
    /// # let device = Device::best()?;
    /// # let graph = Graph::new();
    /// # graph.output("y", graph.input("x", DType::I32, [2]) * 2);
    /// let (mut first, mut second) = (device.compile(&graph)?, device.compile(&graph)?);
    /// let between = device.zeros(DType::I32, [2])?;
    /// first.bind("y", &between)?;
    /// second.bind("x", &between)?;
    ///
    /// first.write("x", &[1, 2])?;
    /// let submitted = first.submit()?;
    /// second.run()?;
    /// submitted.wait()?;
    /// assert_eq!(second.read::<i32>("y")?, [4, 8]);
    /// # kernweave::Result::<()>::Ok(())
    /// ```
    #[track_caller]
    pub fn bind(&mut self, name: &str, buffer: &Buffer) -> Result<()> {
        if called("bind", || self.ports.bind(name, buffer))? {
            self.last_run =
                Err(no_result(&format!("the plan has not run since `{name}` was bound")));
        }
        Ok(())
    }

    /// The buffer that an output goes to, for binding to another plan.
    #[track_caller]
    pub fn output(&self, name: &str) -> Result<&Buffer> {
        called("output", || self.ports.output(name))
    }

    /// Waits for the last run and returns an output, in row-major order.
    #[track_caller]
    pub fn read<T: Element>(&self, name: &str) -> Result<Vec<T>> {
        called("read", || self.read_with(name, |output| output.region(..).load()))
    }

    /// As [`read`](Self::read), for a `range` of row-major positions. Nothing else is copied.
    #[track_caller]
    pub fn read_region<T: Element>(
        &self,
        name: &str,
        range: impl RangeBounds<usize>,
    ) -> Result<Vec<T>> {
        called("read", || self.read_with(name, |output| output.region(range).load()))
    }

    /// As [`read`](Self::read), with the elements in the machine's byte order.
    #[track_caller]
    pub fn read_bytes(&self, name: &str) -> Result<Vec<u8>> {
        called("read", || self.read_with(name, |output| output.region(..).download()))
    }

    /// Runs the plan and waits for it. After a failure, what the plan writes is unspecified, and
    /// it can run again.
    #[track_caller]
    pub fn run(&mut self) -> Result<()> {
        called("run", || {
            let run = self.enqueue()?;
            self.backend().synchronize()?;
            run.check()
        })
    }

    /// Queues a run. On the CPU it has finished on return.
    #[track_caller]
    pub fn submit(&mut self) -> Result<Submission> {
        called("submit", || self.enqueue().and_then(|run| self.submission(run)))
    }

    /// Queues a run as a part of other code's `stream`: it starts after what that holds now, and
    /// what is put on it later waits for the run. The host waits only for a step or a loop that it runs.
    ///
    /// If the stream is being captured, the plan's steps become nodes of that graph, and nothing runs
    /// until that is launched. The graph keeps the code and the buffers that the plan has now, so the
    /// plan may be rebound or dropped. A step that the host runs is refused. The [`Submission`] then
    /// waits for nothing, and reports a fault of the launches that have ended, as the next run would.
    ///
    /// # Safety
    /// On CUDA, `stream` is a live `CUstream` of the device's primary context. On the CPU it is null.
    /// The launches of a graph that has captured the run are ordered with all other work on its
    /// buffers and its arena, and with the runs of the plan and its forks.
    #[track_caller]
    pub unsafe fn submit_on(&mut self, stream: *mut c_void) -> Result<Submission> {
        called("submit_on", || {
            let (backend, mut queued) = (self.backend().clone(), Run(None));
            let interop = interop(&*backend)?;
            // SAFETY: the caller's promise.
            unsafe {
                if interop.is_capturing(stream)? {
                    return self.capture_on(interop, stream);
                }
                interop.on_stream(stream, &mut || self.enqueue().map(|run| queued = run))?;
            }
            self.submission(queued)
        })
    }

    /// Runs the plan `runs` times back to back, and returns the device's time for them all.
    #[track_caller]
    pub fn time(&mut self, runs: usize) -> Result<Duration> {
        called("time", || self.time_runs(runs))
    }

    /// How many CUDA graphs the last run launched: one, unless capture is off, the device has no
    /// graphs, or a task that cannot be captured splits it. Those in a loop that the host drives
    /// count once.
    pub fn graphs_launched(&self) -> usize {
        self.recordings.first().map_or(0, |(_, recording)| recording.graphs())
    }

    /// Whether a run can fail on its data, as on an index that is out of range. If not, a
    /// [`Submission`] has no fault to report.
    pub fn can_fault(&self) -> bool {
        self.executable.faults.is_some()
    }

    pub(crate) fn inputs(&self) -> impl Iterator<Item = (&str, &Buffer)> {
        self.ports.inputs()
    }

    pub(crate) fn arena(&self) -> &Arena {
        &self.executable.arena
    }

    /// Keeps the runs that nothing will wait for from failing a later one.
    pub(crate) fn discard_faults(&self) {
        if let Some(faults) = &self.executable.faults {
            // A lost device runs nothing more.
            let _ = self.backend().synchronize().and_then(|()| faults.check(&Epoch::default()));
        }
    }

    fn backend(&self) -> &Arc<dyn Backend> {
        &self.compiled.planner.runtime.backend
    }

    fn submission(&self, run: Run) -> Result<Submission> {
        Ok(Submission { run, fence: self.backend().fence()? })
    }

    fn read_with<T>(&self, name: &str, read: impl FnOnce(&Buffer) -> Result<T>) -> Result<T> {
        let (buffer, run) =
            (self.ports.output(name)?, self.last_run.as_ref().map_err(Error::clone)?);
        let data = read(buffer)?;
        run.check().map(|()| data)
    }

    fn time_runs(&mut self, runs: usize) -> Result<Duration> {
        self.with_arena(Self::record)?;
        let (backend, mut last) = (self.backend().clone(), Run(None));
        let elapsed = backend
            .time(&mut || (0..runs).try_for_each(|_| self.enqueue().map(|run| last = run)))?;
        last.check().map(|()| elapsed)
    }

    fn enqueue(&mut self) -> Result<Run> {
        let run = self.with_arena(|plan, arena| {
            plan.record(arena).and_then(|()| plan.launch(&*plan.recordings[0].1))
        });
        self.note(run)
    }

    /// Gives `work` the address of the arena, which another plan could otherwise outgrow.
    fn with_arena<T>(&mut self, work: impl FnOnce(&mut Self, Address) -> T) -> T {
        let arena = self.executable.arena.clone();
        let held = arena.hold();
        work(self, held.address())
    }

    /// Submits a recording of the current [commands](Self::commands).
    fn launch(&self, recording: &dyn Recording) -> Result<Run> {
        let _span = tracing::debug_span!("run").entered();
        let _permits: SmallVec<[_; 8]> =
            self.ports.written().map(Buffer::permit_write).collect::<Result<_>>()?;
        // SAFETY: the recording is for the buffers that the plan now holds, and those, like the
        // executable's memory, are freed only after the work queued on them.
        let submit = || unsafe { recording.submit() };
        match &self.executable.faults {
            None => submit().map(|()| Run(None)),
            Some(faults) => Ok(Run(Some((faults.clone(), faults.watch(submit)?)))),
        }
    }

    fn note(&mut self, run: Result<Run>) -> Result<Run> {
        self.last_run = run.clone().map_err(|error| match error.kind() {
            ErrorKind::DeviceLost => error,
            _ => no_result(&format!("the last run failed: {}", error.problem())),
        });
        run
    }

    fn commands(&self, arena: Address) -> Vec<Command> {
        self.executable.commands(arena, |id, offset| self.ports.address(id).plus(offset))
    }

    /// Makes the first recording the one for the current addresses.
    fn record(&mut self, arena: Address) -> Result<()> {
        let recorded_arena = self.recordings.first().and_then(|(addresses, _)| addresses.last());
        if !self.ports.rebound && recorded_arena == Some(&arena) {
            return Ok(());
        }
        let mut addresses = self.ports.addresses()?;
        addresses.push(arena);
        match self.recordings.iter().position(|(known, _)| *known == addresses) {
            Some(found) => self.recordings[..=found].rotate_right(1),
            None => {
                let (backend, replay) = (self.backend(), self.compiled.options.replay());
                // SAFETY: a recording is submitted only while its addresses are the current ones.
                let recording = unsafe { backend.record(self.commands(arena), replay) }?;
                self.recordings.insert(0, (addresses, recording));
                self.recordings.truncate(KEPT_RECORDINGS);
            }
        }
        self.ports.rebound = false;
        Ok(())
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a plan of {} steps on {}", self.explain().tasks.len(), self.explain().device)
    }
}

impl fmt::Debug for Submission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Submission").finish_non_exhaustive()
    }
}
