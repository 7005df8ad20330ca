//! A compiled graph, and running it.

mod captured;
mod compiled;
mod free;
mod ports;
mod profiling;
mod recordings;
mod run;

use std::ffi::c_void;
use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::time::Duration;

use compiled::Compiled;
pub use free::{Build, Sizes};
use free::{FreeSizes, Given};
use kernweave_provider::{DType, Error, ErrorKind, Result};
use ports::{Direction, Ports};
use recordings::Recordings;
use run::Run;
pub use run::Submission;
use smallvec::SmallVec;

use crate::backend::{Address, Backend, Command, Recording};
use crate::runtime::arena::Bases;
use crate::runtime::buffer::interop;
use crate::runtime::element::{Element, as_bytes};
use crate::runtime::faults::{Epoch, Faults};
use crate::{Arena, Buffer, Explanation, Graph, Options, Planner, called};

/// A graph compiled for one device. A run compiles nothing and allocates no device memory, unless it
/// is the first at some [free sizes](crate::Sizes).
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
    recordings: Recordings,
    /// For the current sizes.
    runnable: Arc<Runnable>,
    ports: Ports,
    /// The last run, or why the outputs hold no result.
    last_run: Result<Run>,
    free: Option<FreeSizes>,
}

/// One plan's use of a compiled graph.
struct Runnable {
    compiled: Arc<Compiled>,
    /// `None` if no step can fault.
    faults: Option<Arc<Faults>>,
}

impl Runnable {
    fn new(compiled: Arc<Compiled>) -> Result<Arc<Self>> {
        let faults = compiled.executable.faults(&compiled.planner.runtime.backend)?;
        Ok(Arc::new(Self { compiled, faults }))
    }

    fn commands(&self, ports: &Ports, arena: Bases) -> Vec<Command> {
        let outside = |storage, offset| ports.address(storage).plus(offset);
        self.compiled.executable.commands(arena, self.faults.as_ref(), outside)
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
        called("compile", || {
            let allocate = |interface: &_| Ports::new(&self.runtime.heap, interface);
            let (compiled, ports) = Compiled::with_ports(self, graph, options, allocate)?;
            Plan::new(Arc::new(compiled), ports, None)
        })
    }
}

impl Plan {
    fn new(compiled: Arc<Compiled>, ports: Ports, free: Option<FreeSizes>) -> Result<Self> {
        let (runnable, last_run) =
            (Runnable::new(compiled)?, Err(no_result("the plan has not run")));
        Ok(Self { recordings: Recordings::new(), runnable, ports, last_run, free })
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
            let free = self.free.as_ref().map(FreeSizes::fork);
            Self::new(self.runnable.compiled.clone(), self.ports.fork()?, free)
        })
    }

    /// What runs where, and why.
    pub fn explain(&self) -> &Explanation {
        &self.runnable.compiled.explanation
    }

    /// Gives an input its data, in row-major order, for this and later runs. The data goes to a
    /// buffer of the plan's own, which replaces one that was bound.
    #[track_caller]
    pub fn write<T: Element>(&mut self, name: &str, data: &[T]) -> Result<()> {
        called("write", || self.write_data(name, Some(T::DTYPE), as_bytes(data)))
    }

    /// As [`write`](Self::write), from elements in the machine's byte order.
    #[track_caller]
    pub fn write_bytes(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        called("write", || self.write_data(name, None, bytes))
    }

    /// Changes a scalar for the runs that follow.
    #[track_caller]
    pub fn set<T: Element>(&mut self, name: &str, value: T) -> Result<()> {
        called("set", || self.write_data(name, Some(T::DTYPE), as_bytes(&[value])))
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
        let bind = || {
            let index = self.ports.find(name, None)?;
            if let Some(free) = &self.free {
                free.check_alone(index, Given::Shape(buffer.shape()))?;
            }
            self.ports.bind(index, buffer, self.free.is_none())
        };
        if called("bind", bind)? {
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

    /// The shape of an input or an output. Where sizes are free, it is that of the last run or
    /// [`resize`](Self::resize), and before those the largest.
    #[track_caller]
    pub fn shape(&self, name: &str) -> Result<&[usize]> {
        called("shape", || Ok(self.ports.port(self.ports.find(name, None)?).ty.shape()))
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
            let (backend, mut queued) = (self.backend().clone(), Run::default());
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
        self.recordings.current().map_or(0, Recording::graphs)
    }

    /// Whether a run can fail on its data, as on an index that is out of range. If not, a
    /// [`Submission`] has no fault to report.
    pub fn can_fault(&self) -> bool {
        self.runnable.faults.is_some()
    }

    fn arena(&self) -> &Arena {
        &self.runnable.compiled.executable.arena
    }

    /// Keeps the runs that nothing will wait for from failing a later one.
    pub(crate) fn discard_faults(&self) {
        if let Some(faults) = &self.runnable.faults {
            // A lost device runs nothing more.
            let _ = self.backend().synchronize().and_then(|()| faults.check(&Epoch::default()));
        }
    }

    fn backend(&self) -> &Arc<dyn Backend> {
        &self.runnable.compiled.planner.runtime.backend
    }

    fn write_data(&mut self, name: &str, dtype: Option<DType>, bytes: &[u8]) -> Result<()> {
        let index = self.ports.find(name, Some(Direction::In))?;
        let ty = match &self.free {
            Some(free) => free.flat_type(index, dtype, bytes.len())?,
            None => self.ports.port(index).ty.clone(),
        };
        self.ports.write(index, &ty, dtype, bytes)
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
        // A new size is recorded only when it comes again.
        (0..2).try_for_each(|_| self.with_arena(Self::record))?;
        let (backend, mut last) = (self.backend().clone(), Run::default());
        let elapsed = backend
            .time(&mut || (0..runs).try_for_each(|_| self.enqueue().map(|run| last = run)))?;
        last.check().map(|()| elapsed)
    }

    fn enqueue(&mut self) -> Result<Run> {
        let run = self.with_arena(|plan, arena| {
            plan.record(arena)
                .and_then(|()| plan.launch(plan.recordings.current().expect("it has recorded")))
        });
        self.note(run)
    }

    /// Gives `work` the addresses of the arena, which another plan could otherwise outgrow.
    fn with_arena<T>(&mut self, work: impl FnOnce(&mut Self, Bases) -> Result<T>) -> Result<T> {
        // First, since a new size may outgrow it too.
        self.follow_inputs()?;
        let arena = self.arena().clone();
        let held = arena.hold();
        work(self, held.bases())
    }

    /// Submits a recording of the current [commands](Self::commands).
    fn launch(&self, recording: &dyn Recording) -> Result<Run> {
        let _span = tracing::debug_span!("run").entered();
        let _permits: SmallVec<[_; 8]> =
            self.ports.written().map(Buffer::permit_write).collect::<Result<_>>()?;
        // SAFETY: the recording is for the buffers that the plan now holds, and those, like the
        // executable's memory, are freed only after the work queued on them.
        let submit = || unsafe { recording.submit() };
        self.watch_run(submit)
    }

    fn watch_run(&self, submit: impl FnOnce() -> Result<()>) -> Result<Run> {
        let unchecked = self.free.as_ref().map(|free| &free.unchecked);
        Run::watch(self.runnable.faults.as_ref(), unchecked, submit)
    }

    fn note(&mut self, run: Result<Run>) -> Result<Run> {
        self.last_run = run.clone().map_err(|error| match error.kind() {
            ErrorKind::DeviceLost => error,
            _ => no_result(&format!("the last run failed: {}", error.problem())),
        });
        run
    }

    fn commands(&self, arena: Bases) -> Vec<Command> {
        self.runnable.commands(&self.ports, arena)
    }

    /// The address of every input and output, if they are fit to run on.
    fn addresses(&self) -> Result<Vec<Address>> {
        if self.free.is_some() {
            self.ports.check_shapes(Direction::Out, &self.explain().sizes)?;
        }
        self.ports.addresses()
    }

    /// Makes the current recording the one for the current sizes and addresses.
    fn record(&mut self, arena: Bases) -> Result<()> {
        if !self.ports.rebound && self.recordings.is_settled(arena) {
            return Ok(());
        }
        // After a failure, the current recording is not known to be the right one.
        self.ports.rebound = true;
        let addresses = self.addresses()?;
        let commands = || self.runnable.commands(&self.ports, arena);
        // SAFETY: a recording is submitted only while its addresses are the current ones.
        unsafe { self.recordings.select(&self.runnable, arena, addresses, commands) }?;
        self.ports.rebound = false;
        Ok(())
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a plan of {} steps on {}", self.explain().tasks.len(), self.explain().device)
    }
}
