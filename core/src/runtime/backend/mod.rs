//! What a device must provide. Each has one queue, on which all work takes effect in order.

mod checker;
mod optional;
mod platform;
mod threads;

use std::any::Any;
use std::ffi::c_void;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

pub use checker::Checker;
pub(crate) use checker::{CheckedStep, CheckedTensor};
use kernweave_jit::ir::Kernel;
use kernweave_jit::print::Dialect;
use kernweave_provider::host::{CompilerAccess, ModuleAccess};
use kernweave_provider::{Error, ErrorKind, Location, Result, Target};
pub use optional::{Dma, Interop};
pub use platform::Platform;
pub use threads::{copy_in_parallel, wait_on};

use crate::cache::Cache;
use crate::registered::{Invocation, LibraryCall};
use crate::runtime::buffer::HostBlock;
pub use crate::runtime::buffer::HostMemory;
pub use crate::runtime::capabilities::Capabilities;
use crate::runtime::faults::Faults;

/// Every allocation starts at a multiple of this many bytes.
pub const ALIGNMENT: usize = 256;

pub trait Backend: Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// Whether it stands for a device that is not there, so that plans are made and nothing runs.
    fn is_offline(&self) -> bool {
        false
    }

    /// By default, compiled code is only for the same device with the same driver.
    fn platform(&self) -> Platform {
        Platform::meeting(vec![self.info().fingerprint.clone()])
    }

    /// Zeroed memory. It is freed only after the work queued before its drop.
    fn allocate(&self, bytes: usize) -> Result<Box<dyn Memory>>;

    /// Zeroed memory that is also [on the host](Memory::on_host), if the device has such.
    fn allocate_visible(&self, bytes: usize) -> Result<Box<dyn Memory>> {
        self.allocate(bytes)
    }

    /// Queues a copy from the host, and is finished with `bytes` on return.
    ///
    /// # Safety
    /// The range lies in a live allocation of this device.
    unsafe fn write(&self, to: Address, bytes: &[u8]) -> Result<()>;

    /// Waits for the queue, and copies to the host.
    ///
    /// # Safety
    /// The range lies in a live allocation of this device, and `to` is valid for `bytes`.
    unsafe fn read(&self, from: Address, to: *mut u8, bytes: usize) -> Result<()>;

    /// Queues a copy within the device.
    ///
    /// # Safety
    /// Both ranges lie in live allocations of this device, and do not overlap.
    unsafe fn copy(&self, from: Address, to: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy_overlapping(from, to, bytes) }
    }

    /// As [`copy`](Self::copy), for ranges that may overlap. All is read first, and no other
    /// thread's work comes between.
    ///
    /// # Safety
    /// Both ranges lie in live allocations of this device.
    unsafe fn copy_overlapping(&self, from: Address, to: Address, bytes: usize) -> Result<()>;

    /// What the device has left for any process, if it tells.
    fn free_bytes(&self) -> Result<Option<usize>> {
        Ok(None)
    }

    fn dma(&self) -> Option<&dyn Dma> {
        None
    }

    fn interop(&self) -> Option<&dyn Interop> {
        None
    }

    /// Compiles a kernel, or takes it from the cache, and loads it.
    fn load(&self, kernel: &Arc<Kernel>, codegen: &Codegen, cache: &Cache) -> Result<Function>;

    /// Is told of kernels that are about to be loaded, in case it can put them in the cache for less
    /// together than apart. What it leaves out, `load` compiles.
    fn precompile(&self, _: &[&Arc<Kernel>], _: &Codegen, _: &Cache) {}

    fn load_foreign(&self, _: &ForeignLaunch, _: &Codegen, _: &Cache) -> Result<Function> {
        Err(Error::new(
            ErrorKind::Unavailable,
            format!("{} cannot run a CUDA kernel", self.info().name),
        )
        .with_help("use a CUDA device, or write it as a `#[kernel]`"))
    }

    /// The kernel that decides on a loop's next trip, if loops can run without the host.
    fn load_loop_test(&self, _: &Codegen, _: &Cache) -> Result<Option<Function>> {
        Ok(None)
    }

    /// The kernel that takes the address of a [`Clock`], and notes the time in it. Where kernels have
    /// no clock, the recording that launches it [notes](Clock::note) the time before anything reads it.
    fn load_stamp(&self, codegen: &Codegen, cache: &Cache) -> Result<Function>;

    /// The compiler that providers are lent, if the device has one for them.
    fn compiler<'a>(
        &'a self,
        _: &'a Codegen,
        _: &'a Cache,
        _: &'a Progress,
    ) -> Option<Box<dyn CompilerAccess + 'a>> {
        None
    }

    /// Loads what that compiler gave.
    fn load_image(&self, _: &[u8]) -> Result<Arc<dyn ModuleAccess>> {
        Err(Error::new(ErrorKind::Unavailable, format!("{} loads no images", self.info().name)))
    }

    /// Runs `work` on this thread with the device current, no work or copy under way, and no capture open.
    fn quiesced(&self, work: &mut dyn FnMut()) -> Result<()>;

    /// Prepares `commands` to be run many times. Each comes after those that it waits for.
    ///
    /// # Safety
    /// Every address is valid for its command now and whenever the recording is submitted.
    unsafe fn record(&self, commands: Vec<Command>, replay: Replay) -> Result<Box<dyn Recording>>;

    /// Marks the end of the work queued so far.
    fn fence(&self) -> Result<Box<dyn Fence>>;

    /// Waits for the work queued so far.
    fn synchronize(&self) -> Result<()>;

    /// The device's time for what `submit` queues.
    fn time(&self, submit: &mut dyn FnMut() -> Result<()>) -> Result<Duration>;
}

/// Copies within a device by way of the host.
///
/// # Safety
/// Both ranges lie in live allocations of the device.
pub unsafe fn copy_by_host(
    backend: &dyn Backend,
    from: Address,
    to: Address,
    bytes: usize,
) -> Result<()> {
    let between = HostBlock::pageable(bytes)?;
    // SAFETY: the caller's promise, and the block has that many bytes.
    unsafe {
        backend.read(from, between.pointer(), bytes)?;
        backend.write(to, std::slice::from_raw_parts(between.pointer(), bytes))
    }
}

/// Takes a line about a long build.
pub type Progress = dyn Fn(&str) + Send + Sync;

/// The default [`Progress`].
pub fn to_standard_error(line: &str) {
    _ = writeln!(std::io::stderr(), "kernweave: {line}");
}

pub struct DeviceInfo {
    /// What `Device::open` takes.
    pub name: String,
    /// The hardware and the compiler, for people.
    pub description: String,
    /// All that a timing on this device depends on. The cache adds it to each key on disk.
    pub fingerprint: String,
    pub ordinal: usize,
    pub target: Target,
    pub capabilities: Capabilities,
    /// The language of `explain --source`.
    pub dialect: &'static Dialect,
    /// Something that every explanation must say, such as a fallback.
    pub note: Option<String>,
}

#[derive(Clone, Debug, Hash)]
pub struct Codegen {
    pub fast_math: bool,
    /// A multiplication and an addition may round once.
    pub contract: bool,
    pub line_info: bool,
    /// For the device's compiler, after its own.
    pub flags: Vec<String>,
}

#[derive(Debug, Hash)]
pub enum ForeignCode {
    Source(String),
    /// What the driver loads as it is, with a NUL after it.
    Image(Vec<u8>),
}

#[derive(Debug, Hash)]
pub struct ForeignLaunch {
    pub name: String,
    pub code: Arc<ForeignCode>,
    /// Along x, y and z.
    pub groups: [u32; 3],
    pub threads: [u32; 3],
    pub shared_bytes: u32,
    /// For each pointer: whether the kernel writes through it.
    pub writes: Vec<bool>,
    /// The arguments that are no pointers, each with its position, in order.
    pub values: Vec<(usize, Vec<u8>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Replay {
    /// As one graph, where the device has graphs.
    Captured,
    /// One command after another.
    Direct,
    /// As `Direct`, waiting after each.
    Stepwise,
}

/// A place in an allocation. The parts stay apart for devices whose allocations are handles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub base: usize,
    pub offset: usize,
}

impl Address {
    pub fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }

    pub fn pointer(self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.base + self.offset)
    }
}

pub trait Memory: Send + Sync {
    fn address(&self) -> Address;

    /// Where the host sees what finished kernels wrote, and kernels what it writes, without a copy.
    fn on_host(&self) -> Option<*mut c_void> {
        None
    }
}

/// A loaded kernel, of a type that only its back end knows.
pub type Function = Arc<dyn Any + Send + Sync>;

/// One step of a schedule, with its addresses.
#[derive(Clone)]
pub struct Command {
    pub action: Action,
    /// The earlier commands that must have finished.
    pub after: Vec<usize>,
    /// For profilers.
    pub name: Arc<str>,
    pub origin: Origin,
    /// Only on the checking device.
    pub checker: Option<Checker>,
}

impl Command {
    /// Every address that it is given, with repeats.
    pub fn addresses(&self) -> Vec<Address> {
        match &self.action {
            Action::Kernels(launches) => {
                launches.iter().flat_map(|it| &it.arguments).copied().collect()
            }
            Action::Library { operands, workspace, .. } => [operands, &[*workspace][..]].concat(),
            Action::Repeat(Repeat { condition, trips, body, .. }) => {
                body.iter().flat_map(Self::addresses).chain([*condition, *trips]).collect()
            }
        }
    }
}

#[derive(Clone)]
pub enum Action {
    /// Kernels to run one after another.
    Kernels(Vec<KernelLaunch>),
    Library {
        call: Invocation,
        operands: Vec<Address>,
        workspace: Address,
    },
    Repeat(Repeat),
}

/// A loop or a branch: `body` runs while the byte at `condition` is not zero, and it has not faulted.
#[derive(Clone)]
pub struct Repeat {
    pub condition: Address,
    /// Gets the number of trips that ran, as a `u32`.
    pub trips: Address,
    pub max_trips: u32,
    /// They are numbered among themselves. A trip starts once the one before has ended.
    pub body: Vec<Command>,
    /// The commands of the body that write the condition.
    pub deciders: Vec<usize>,
    /// The first of the `u32`s that the body's kernels report faults in, and their number. They
    /// come from [`Backend::allocate_visible`].
    pub fault_words: Option<(Address, usize)>,
    /// What [`Backend::load_loop_test`] gave, unless the host must drive the loop.
    pub test: Option<Function>,
    /// Those in the body, at any depth.
    pub(crate) collectives: Vec<Arc<LibraryCall>>,
    /// All the plan's.
    pub(crate) faults: Option<Arc<Faults>>,
}

impl Repeat {
    /// Drives the loop from the host, and returns its trips. `holds` waits for the trip before,
    /// and reads the condition.
    ///
    /// # Safety
    /// The address of the fault words is a valid pointer of the host's.
    pub unsafe fn drive(
        &self,
        mut holds: impl FnMut() -> Result<bool>,
        trip: impl FnMut() -> Result<()>,
    ) -> Result<u32> {
        // SAFETY: the caller's promise, and the words are aligned and visible to the host.
        let words: &[AtomicU32] = self.fault_words.map_or(&[], |(first, count)| unsafe {
            std::slice::from_raw_parts(first.pointer().cast(), count)
        });
        let is_clean = || words.iter().all(|word| word.load(Ordering::Relaxed) == 0);
        self.count_trips(|| Ok(holds()? && is_clean()), trip)
    }

    /// As [`drive`](Self::drive), where addresses are no pointers. `read` waits for the trip before,
    /// and copies from the device.
    pub fn drive_by_copies(
        &self,
        mut read: impl FnMut(Address, &mut [u8]) -> Result<()>,
        trip: impl FnMut() -> Result<()>,
    ) -> Result<u32> {
        let mut is_zero = |address, len| {
            let mut bytes = vec![0; len];
            read(address, &mut bytes).map(|()| bytes.iter().all(|&byte| byte == 0))
        };
        let goes_on = || match self.fault_words {
            _ if is_zero(self.condition, 1)? => Ok(false),
            Some((first, count)) => is_zero(first, count * size_of::<u32>()),
            None => Ok(true),
        };
        self.count_trips(goes_on, trip)
    }

    fn count_trips(
        &self,
        mut goes_on: impl FnMut() -> Result<bool>,
        mut trip: impl FnMut() -> Result<()>,
    ) -> Result<u32> {
        let mut trips = 0;
        if let Some(faults) = self.faults.as_ref().filter(|_| !self.collectives.is_empty()) {
            trips = faults.drive_among_ranks(self.max_trips, goes_on, trip)?;
        } else {
            while trips < self.max_trips && goes_on()? {
                trip()?;
                trips += 1;
            }
        }
        self.collectives.iter().for_each(|collective| collective.end_loop());
        Ok(trips)
    }
}

#[derive(Clone)]
pub struct KernelLaunch {
    pub function: Function,
    pub arguments: Vec<Address>,
    /// For a function that serves many sizes.
    pub sized: Option<Arc<SizedLaunch>>,
}

impl KernelLaunch {
    /// The groups to launch, where they are not those that the function was loaded with.
    pub fn groups(&self) -> Option<u32> {
        self.sized.as_ref().map(|sized| sized.groups)
    }
}

/// What makes a general kernel the one for a size.
#[derive(PartialEq, Eq)]
pub struct SizedLaunch {
    pub groups: u32,
    /// Unless the dialect takes these by value, their address is among the launch's arguments.
    pub numbers: Vec<u32>,
}

/// Readings of the device's time in nanoseconds, which by turns start and end a span.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Clock {
    pub readings: u64,
    pub first: [u64; 2],
    /// The ends less the starts, wrapping.
    pub total: u64,
}

impl Clock {
    pub fn note(&mut self, now: u64) {
        if let Some(first) = self.first.get_mut(self.readings as usize) {
            *first = now;
        }
        let is_start = self.readings.is_multiple_of(2);
        self.total = self.total.wrapping_add(if is_start { now.wrapping_neg() } else { now });
        self.readings += 1;
    }
}

/// The call in the user's program that a command's errors are laid to.
#[derive(Clone)]
pub struct Origin {
    pub operation: Arc<str>,
    pub location: Location,
}

impl Origin {
    pub fn blame(&self, error: Error) -> Error {
        error.at(&self.operation, &self.location)
    }
}

pub trait Recording: Send {
    /// Queues one run.
    ///
    /// # Safety
    /// The recorded addresses are still valid.
    unsafe fn submit(&self) -> Result<()>;

    /// Becomes a recording of `commands`, if that costs less than recording them and dropping this.
    /// If not, it stays as it was and returns false. After an error it must be dropped.
    ///
    /// Runs that are already queued are not affected.
    ///
    /// # Safety
    /// As for [`Backend::record`]. The addresses recorded so far need not be valid.
    unsafe fn patch(&mut self, _commands: &[Command]) -> Result<bool> {
        Ok(false)
    }

    /// The device graphs that one run launches.
    fn graphs(&self) -> usize;
}

pub trait Fence: Send + Sync {
    fn wait(&self) -> Result<()>;
}
