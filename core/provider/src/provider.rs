use std::ffi::c_void;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::host::{CompilerAccess, FaultWords, Reporter, SetupParts};
use crate::services::{Compiler, Memory, Module};
use crate::{DeviceKind, Error, ErrorKind, GraphView, Offers, Operation, Result, Target};

/// Runs sets of tasks in its own way, usually through a native library.
///
/// A panic in any call becomes an error.
///
#[doc = include_str!("provider_example.md")]
///
/// # Safety
/// What [`prepare`](Self::prepare) returns must read only the elements of its offer's operands,
/// write only those of its outputs and its workspace, and keep none of their pointers beyond the
/// work that it enqueues. It may rely on the shape rules of the operations that it describes, so
/// providers of one name must describe them alike.
pub unsafe trait Provider: Send + Sync + 'static {
    /// The name that `explain` shows and that pins use.
    fn name(&self) -> &str;

    /// Whether the provider has anything for this kind of device.
    fn serves(&self, kind: DeviceKind) -> bool;

    /// Loads the provider's library and returns its version, or says why it cannot be used.
    /// The version keys the cache, so it must change whenever results or speed may.
    fn version(&self) -> Result<String>;

    /// The provider's own operations.
    fn describe(&self) -> Vec<Operation> {
        Vec::new()
    }

    /// Reads the graph and makes offers, or declines with a reason.
    fn offer(&self, graph: GraphView<'_>, target: &Target, offers: &mut Offers) -> Result<()>;

    /// Does the slow work that needs no device. The planner caches the result on disk and hands it
    /// to `prepare` as [`Setup::compiled`].
    fn compile(&self, _setup: &Setup<'_>) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    /// The source that `compile` generates, for `explain` to show.
    fn source(&self, _setup: &Setup<'_>) -> Result<String> {
        Ok(String::new())
    }

    /// Makes the handles for one step of one plan. The device's context is current, and no
    /// capture is open. Work that it puts on the device must have finished when it returns. An error
    /// rules the candidate out, with that reason.
    fn prepare(&self, setup: &Setup<'_>) -> Result<Box<dyn Prepared>>;
}

/// One step, ready to run. It is dropped after its last work has ended, with no capture open.
pub trait Prepared: Send {
    /// The bytes of scratch memory that each call needs. One configuration always needs the same.
    fn workspace_bytes(&self) -> usize {
        0
    }

    /// Whether it must wait for an idle device to be dropped. Say no if it holds only host memory and
    /// the host's [services](crate::services). It may then be dropped at any time, with no device current.
    fn needs_idle_drop(&self) -> bool {
        true
    }

    /// Whether it has neither looked at a constant nor any device memory of its own. Every step with
    /// its configuration then shares it, also steps that run side by side.
    #[doc(hidden)]
    fn is_stateless(&self) -> bool {
        false
    }

    /// The words that each call finds at zero in [`Call::counters`], and must leave so.
    #[doc(hidden)]
    fn counters(&self) -> usize {
        0
    }

    #[doc(hidden)]
    fn reporter(&self) -> Option<Arc<dyn Reporter>> {
        None
    }

    /// Puts the work on the call's stream, or on the CPU does it. It must neither allocate device
    /// memory nor wait for the device: under capture it is called once and replayed many times.
    ///
    /// # Safety
    /// The call's pointers must be valid for the offer's operands and for the workspace.
    unsafe fn enqueue(&mut self, call: &Call<'_>) -> Result<()>;
}

/// What a provider is given to compile or prepare one candidate.
pub struct Setup<'a>(#[doc(hidden)] pub SetupParts<'a>);

impl<'a> Setup<'a> {
    #[doc(hidden)]
    pub fn for_compile(config: &'a [u8], target: &'a Target) -> Self {
        Self(SetupParts {
            config,
            target,
            compiler: None,
            device: None,
            ordinal: 0,
            compiled: &[],
            constants: &[],
        })
    }

    #[doc(hidden)]
    pub fn with_compiler(self, compiler: Option<&'a dyn CompilerAccess>) -> Self {
        Self(SetupParts { compiler, ..self.0 })
    }

    /// The configuration given to [`Candidate::new`](crate::Candidate::new).
    pub fn config<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(self.0.config).map_err(|error| {
            Error::new(ErrorKind::Provider, format!("a configuration cannot be read back: {error}"))
        })
    }

    /// What the plan is compiled for.
    pub fn target(&self) -> &Target {
        self.0.target
    }

    /// In `compile`, for a CUDA or Metal target: the device's compiler.
    pub fn compiler(&self) -> Result<Compiler<'a>> {
        self.0.compiler.map(Compiler).ok_or_else(|| {
            Error::new(
                ErrorKind::Unavailable,
                "a compiler is lent only in `compile`, and only for CUDA and Metal",
            )
        })
    }

    /// In `prepare`: loads an image onto the device.
    ///
    /// # Safety
    /// The image is what the [`Compiler`] gave for this target.
    pub unsafe fn load(&self, image: &[u8]) -> Result<Module> {
        let misplaced =
            || Error::new(ErrorKind::Unavailable, "an image can be loaded only in `prepare`");
        self.0.device.ok_or_else(misplaced)?.load(image).map(Module)
    }

    /// In `prepare`: zeroed device memory that lasts from call to call, as a workspace does not.
    pub fn allocate(&self, bytes: usize) -> Result<Memory> {
        let misplaced =
            || Error::new(ErrorKind::Unavailable, "memory can be allocated only in `prepare`");
        self.0.device.ok_or_else(misplaced)?.allocate(bytes).map(Memory)
    }

    /// In `prepare`: a read-only copy of an `operand` that is a constant. The steps of a device share it
    /// for as long as any holds it, whatever their plans and sizes.
    ///
    /// The `description` names the provider, and all that decides the copy beside the operand's address.
    /// If there is no such copy, `make` gets that address. It [allocates](Self::allocate) and fills one,
    /// and waits for that work.
    pub fn repacked(
        &self,
        operand: usize,
        description: &str,
        mut make: impl FnMut(*const c_void) -> Result<Memory>,
    ) -> Result<Memory> {
        let (device, constant) = self.0.device.zip(self.constant(operand)).ok_or_else(|| {
            Error::new(
                ErrorKind::Provider,
                "only a constant can be repacked, and only in `prepare`",
            )
        })?;
        device.repacked(constant, description, &mut || make(constant).map(|it| it.0)).map(Memory)
    }

    /// In `prepare`: what `compile` returned.
    pub fn compiled(&self) -> &[u8] {
        self.0.compiled
    }

    /// In `prepare`: the `N` of `cuda:N`.
    pub fn device_ordinal(&self) -> usize {
        self.0.ordinal
    }

    /// In `prepare`: the first element of an operand that is a constant, to read or repack now.
    pub fn constant(&self, operand: usize) -> Option<*const c_void> {
        self.0.constants.get(operand).copied().flatten()
    }
}

/// The memory and the stream for one [`enqueue`](Prepared::enqueue).
pub struct Call<'a> {
    pointers: &'a [*mut c_void],
    workspace: *mut c_void,
    counters: *mut u32,
    stream: *mut c_void,
    is_after_fault: bool,
    loops_ended: u64,
    fault_words: Option<FaultWords>,
}

impl<'a> Call<'a> {
    #[doc(hidden)]
    pub fn new(pointers: &'a [*mut c_void], workspace: *mut c_void, stream: *mut c_void) -> Self {
        Self {
            pointers,
            workspace,
            counters: std::ptr::null_mut(),
            stream,
            is_after_fault: false,
            loops_ended: 0,
            fault_words: None,
        }
    }

    #[doc(hidden)]
    pub fn counting_in(self, counters: *mut u32) -> Self {
        Self { counters, ..self }
    }

    /// No other step uses them at the same time.
    #[doc(hidden)]
    pub fn counters(&self) -> *mut u32 {
        self.counters
    }

    #[doc(hidden)]
    pub fn after_fault(self, is_after_fault: bool) -> Self {
        Self { is_after_fault, ..self }
    }

    #[doc(hidden)]
    pub fn after_loops(self, loops_ended: u64) -> Self {
        Self { loops_ended, ..self }
    }

    #[doc(hidden)]
    pub fn reporting_in(self, fault_words: Option<FaultWords>) -> Self {
        Self { fault_words, ..self }
    }

    #[doc(hidden)]
    pub fn fault_words(&self) -> Option<FaultWords> {
        self.fault_words
    }

    /// Whether a kernel of this run has faulted, so that the operands are unspecified. Only a
    /// candidate that works [on the host](crate::Candidate::on_host) is told.
    pub fn is_after_fault(&self) -> bool {
        self.is_after_fault
    }

    /// Grows whenever a loop or a branch around one of this provider's collectives ends, so ranks
    /// that differ in it have taken different paths. Only a candidate that works on the host is told.
    pub fn loops_ended(&self) -> u64 {
        self.loops_ended
    }

    /// The first element of an operand, numbered as in the offer.
    ///
    /// # Panics
    /// If the offer has no such operand.
    pub fn pointer<T>(&self, operand: usize) -> *mut T {
        self.pointers[operand].cast()
    }

    /// The first element of every operand.
    pub fn pointers(&self) -> &'a [*mut c_void] {
        self.pointers
    }

    /// Scratch memory of the size asked for, 256-byte aligned, with unspecified contents. No other
    /// step uses it at the same time.
    pub fn workspace(&self) -> *mut c_void {
        self.workspace
    }

    /// The `CUstream` on CUDA, and null elsewhere.
    pub fn stream(&self) -> *mut c_void {
        self.stream
    }
}
