//! A back end in the host's memory and threads, which `cpu` and `check` both are. Its work has
//! finished when it has been submitted.

mod recording;
mod stamp;

use std::ffi::c_void;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernweave_core::backend::{
    Address, Backend, Codegen, Command, DeviceInfo, Fence, Function, HostMemory, Interop,
    KernelLaunch, Memory, Platform, Recording, Replay,
};
use kernweave_core::cache::Cache;
use kernweave_core::provider::{Error, ErrorKind, Result};
use kernweave_jit::interpret;
use kernweave_jit::ir::Kernel;
use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};
use recording::{CommandList, latest_first};

/// That of each of the pool's threads, which holds a kernel's arrays.
const STACK_BYTES: usize = 8 << 20;

/// Makes kernels runnable.
pub(crate) trait Loader: Send + Sync {
    fn load(
        &self,
        kernel: &Arc<Kernel>,
        codegen: &Codegen,
        cache: &Cache,
    ) -> Result<Box<dyn HostKernel>>;

    /// As [`Backend::precompile`].
    fn precompile(&self, _: &[&Arc<Kernel>], _: &Codegen, _: &Cache) {}
}

pub(crate) trait HostKernel: Send + Sync {
    /// Runs the whole launch, on the current thread pool if it [needs one](Self::needs_pool).
    ///
    /// # Safety
    /// The arguments are valid for the kernel, and nothing else uses them meanwhile.
    unsafe fn run(&self, launch: &KernelLaunch) -> Result<()>;

    fn needs_pool(&self, launch: &KernelLaunch) -> bool;

    /// What a command's checker is to run in its place.
    fn interpreted(&self) -> Option<&Kernel> {
        None
    }
}

pub(crate) struct Interpreter;

struct Interpreted(Arc<Kernel>);

impl Loader for Interpreter {
    fn load(&self, kernel: &Arc<Kernel>, _: &Codegen, _: &Cache) -> Result<Box<dyn HostKernel>> {
        Ok(Box::new(Interpreted(kernel.clone())))
    }
}

impl HostKernel for Interpreted {
    unsafe fn run(&self, KernelLaunch { arguments, .. }: &KernelLaunch) -> Result<()> {
        let arguments: Vec<_> = arguments.iter().map(|address| address.pointer().cast()).collect();
        // SAFETY: the caller's promise.
        unsafe { interpret::run(&self.0, &arguments) }
            .map_err(|defect| Error::new(ErrorKind::Fault, defect.to_string()))
    }

    fn needs_pool(&self, _: &KernelLaunch) -> bool {
        false
    }

    fn interpreted(&self) -> Option<&Kernel> {
        Some(&self.0)
    }
}

/// One thread for each core, or as many as `RAYON_NUM_THREADS` says.
pub(crate) fn thread_count() -> usize {
    rayon::current_num_threads()
}

pub(crate) struct Host {
    info: DeviceInfo,
    platform: Platform,
    loader: Box<dyn Loader>,
    queue: Arc<Queue>,
}

struct Queue {
    /// Held for each run, read and write.
    turn: Mutex<()>,
    /// Not the global pool, all of whose threads may be waiting for their turn.
    pool: ThreadPool,
}

impl Host {
    pub fn new(info: DeviceInfo, platform: Platform, loader: Box<dyn Loader>) -> Result<Self> {
        let threads = ThreadPoolBuilder::new().num_threads(thread_count()).stack_size(STACK_BYTES);
        let pool =
            threads.thread_name(|index| format!("kernweave-{index}")).build().map_err(|error| {
                Error::new(ErrorKind::Unavailable, format!("no threads could be started: {error}"))
            })?;
        Ok(Self { info, platform, loader, queue: Arc::new(Queue { turn: Mutex::new(()), pool }) })
    }
}

struct Finished;

impl Fence for Finished {
    fn wait(&self) -> Result<()> {
        Ok(())
    }
}

impl Backend for Host {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn platform(&self) -> Platform {
        self.platform.clone()
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn Memory>> {
        Ok(Box::new(HostMemory::zeroed(bytes)?))
    }

    unsafe fn write(&self, to: Address, bytes: &[u8]) -> Result<()> {
        let _turn = self.queue.turn.lock();
        // SAFETY: the caller's promise. No slice of a device's memory is ever lent out.
        unsafe { to.pointer().cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    unsafe fn read(&self, from: Address, to: *mut u8, bytes: usize) -> Result<()> {
        let _turn = self.queue.turn.lock();
        // SAFETY: the caller's promise.
        unsafe { to.copy_from_nonoverlapping(from.pointer().cast(), bytes) };
        Ok(())
    }

    unsafe fn copy_overlapping(&self, from: Address, to: Address, bytes: usize) -> Result<()> {
        let _turn = self.queue.turn.lock();
        // SAFETY: the caller's promise, and both addresses are the host's.
        unsafe { to.pointer().cast::<u8>().copy_from(from.pointer().cast(), bytes) };
        Ok(())
    }

    fn interop(&self) -> Option<&dyn Interop> {
        Some(self)
    }

    fn load(&self, kernel: &Arc<Kernel>, codegen: &Codegen, cache: &Cache) -> Result<Function> {
        Ok(Arc::new(self.loader.load(kernel, codegen, cache)?))
    }

    fn precompile(&self, kernels: &[&Arc<Kernel>], codegen: &Codegen, cache: &Cache) {
        self.loader.precompile(kernels, codegen, cache);
    }

    fn load_stamp(&self, _: &Codegen, _: &Cache) -> Result<Function> {
        Ok(Arc::new(Box::new(stamp::Stamp(Instant::now())) as Box<dyn HostKernel>))
    }

    fn quiesced(&self, work: &mut dyn FnMut()) -> Result<()> {
        work();
        Ok(())
    }

    unsafe fn record(&self, commands: Vec<Command>, replay: Replay) -> Result<Box<dyn Recording>> {
        let reorder = self.info.capabilities.concurrent && replay == Replay::Captured;
        let commands = if reorder { latest_first(commands) } else { commands };
        Ok(Box::new(CommandList::new(self.queue.clone(), commands)))
    }

    fn fence(&self) -> Result<Box<dyn Fence>> {
        Ok(Box::new(Finished))
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn time(&self, submit: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        let start = Instant::now();
        submit().map(|()| start.elapsed())
    }
}

struct Adopted(Address);

impl Memory for Adopted {
    fn address(&self) -> Address {
        self.0
    }
}

impl Interop for Host {
    fn adopt(&self, start: *mut c_void, _: usize) -> Result<Box<dyn Memory>> {
        Ok(Box::new(Adopted(Address { base: start.expose_provenance(), offset: 0 })))
    }

    unsafe fn on_stream(
        &self,
        stream: *mut c_void,
        submit: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        if stream.is_null() {
            return submit();
        }
        Err(Error::new(ErrorKind::Argument, format!("{} has no streams", self.info.name))
            .with_help("wait for the stream's work, and then call `submit`"))
    }
}
