//! The host's side of a provider. Every call into one passes here, so that a panic is an error.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use kernweave_provider::abi::guarded;
use kernweave_provider::host::{DeviceAccess, MemoryAccess, ModuleAccess, OffersParts, Reporter};
use kernweave_provider::{
    Call, DeviceKind, Error, ErrorKind, GraphView, Offers, Operation, Prepared, Provider, Result,
    Setup, Target,
};
use parking_lot::Mutex;

use crate::Heap;
use crate::backend::{ALIGNMENT, Address, Backend, Memory};
use crate::runtime::faults::Faults;
use crate::runtime::staging::{Footprint, Staging};
use crate::size::MAX_BYTES;

pub struct Registered {
    pub name: String,
    provider: Box<dyn Provider>,
    version: OnceLock<Result<String>>,
    /// See [`Call::loops_ended`].
    loops_ended: AtomicU64,
}

impl Registered {
    pub fn new(provider: Box<dyn Provider>) -> Result<Self> {
        let name = guarded("a provider", || Ok(provider.name().to_owned()))?;
        Ok(Self { name, provider, version: OnceLock::new(), loops_ended: AtomicU64::new(0) })
    }

    pub fn serves(&self, kind: DeviceKind) -> Result<bool> {
        guarded(&self.name, || Ok(self.provider.serves(kind)))
    }

    /// Loads the provider's library, the first time that it is needed.
    pub fn version(&self) -> Result<String> {
        self.version.get_or_init(|| guarded(&self.name, || self.provider.version())).clone()
    }

    pub(crate) fn describe(&self) -> Result<Vec<Operation>> {
        guarded(&self.name, || Ok(self.provider.describe()))
    }

    pub(crate) fn offer(&self, graph: GraphView<'_>, target: &Target) -> Result<OffersParts> {
        let mut offers = Offers::default();
        guarded(&self.name, || self.provider.offer(graph, target, &mut offers))?;
        Ok(offers.into_parts())
    }

    pub(crate) fn compile(&self, setup: &Setup<'_>) -> Result<Vec<u8>> {
        guarded(&self.name, || self.provider.compile(setup))
    }

    pub(crate) fn source(&self, setup: &Setup<'_>) -> Result<String> {
        guarded(&self.name, || self.provider.source(setup))
    }

    /// The `staged` operands are copied to the host and back around each call.
    pub(crate) fn prepare(
        self: &Arc<Self>,
        backend: &Arc<dyn Backend>,
        setup: &Setup<'_>,
        capturable: bool,
        staged: Option<&[Footprint]>,
    ) -> Result<LibraryCall> {
        let mut outcome = None;
        backend.quiesced(&mut || {
            outcome = Some(guarded(&self.name, || {
                let prepared = self.provider.prepare(setup)?;
                Ok(LibraryCall {
                    capturable,
                    is_stateless: prepared.is_stateless() && staged.is_none(),
                    workspace_bytes: possible(prepared.workspace_bytes(), "a workspace")?,
                    counters: prepared.counters(),
                    reporter: prepared.reporter(),
                    provider: self.clone(),
                    backend: backend.clone(),
                    prepared: Mutex::new(Some(prepared)),
                    staging: None,
                })
            }));
        })?;
        let mut call = outcome.expect("`quiesced` ran the work")?;
        if let Some(operands) = staged {
            let workspace_bytes = std::mem::take(&mut call.workspace_bytes);
            call.staging = Some(Mutex::new(Staging::new(operands, workspace_bytes)?));
        }
        Ok(call)
    }

    /// A step of a plan for an [offline](Backend::is_offline) device, which never calls it.
    pub(crate) fn unprepared(
        self: &Arc<Self>,
        backend: &Arc<dyn Backend>,
        capturable: bool,
    ) -> LibraryCall {
        LibraryCall {
            capturable,
            is_stateless: false,
            workspace_bytes: 0,
            counters: 0,
            reporter: None,
            provider: self.clone(),
            backend: backend.clone(),
            prepared: Mutex::new(None),
            staging: None,
        }
    }
}

/// No device has more than a tensor's most, and sums of sizes below it cannot overflow.
fn possible(bytes: usize, what: &str) -> Result<usize> {
    if bytes as u64 <= MAX_BYTES {
        return Ok(bytes);
    }
    Err(Error::new(ErrorKind::Provider, format!("it asks for {what} of {bytes} bytes"))
        .with_help("check how the provider works that size out"))
}

/// The device, as `prepare` is lent it.
pub struct Lent<'a>(pub &'a Arc<Heap>);

impl DeviceAccess for Lent<'_> {
    fn allocate(&self, bytes: usize) -> Result<Box<dyn MemoryAccess>> {
        // Libraries expect of a buffer what a workspace gives: whole units of the alignment.
        let bytes = possible(bytes, "memory")?.max(1).next_multiple_of(ALIGNMENT);
        let memory = self.0.allocate(bytes, "what a provider keeps")?;
        // The zeros are queued, and the provider works on streams of its own.
        self.0.backend.synchronize()?;
        Ok(Box::new(Allocation(memory)))
    }

    fn repacked(
        &self,
        constant: *const c_void,
        description: &str,
        make: &mut dyn FnMut() -> Result<Box<dyn MemoryAccess>>,
    ) -> Result<Box<dyn MemoryAccess>> {
        self.0.repacked.share(constant.addr(), description, make)
    }

    fn load(&self, image: &[u8]) -> Result<Arc<dyn ModuleAccess>> {
        self.0.backend.load_image(image)
    }
}

struct Allocation(Box<dyn Memory>);

impl MemoryAccess for Allocation {
    fn pointer(&self) -> *mut c_void {
        self.0.address().pointer()
    }
}

/// A provider's prepared step.
pub struct LibraryCall {
    pub capturable: bool,
    pub(crate) is_stateless: bool,
    pub(crate) workspace_bytes: usize,
    pub(crate) counters: usize,
    pub(crate) reporter: Option<Arc<dyn Reporter>>,
    provider: Arc<Registered>,
    backend: Arc<dyn Backend>,
    /// Empty while being dropped, and where nothing can run.
    prepared: Mutex<Option<Box<dyn Prepared>>>,
    staging: Option<Mutex<Staging>>,
}

impl LibraryCall {
    /// Tells a collective that a loop or a branch around it has ended.
    pub(crate) fn end_loop(&self) {
        self.provider.loops_ended.fetch_add(1, Relaxed);
        self.reporter.iter().for_each(|reporter| reporter.end_loop());
    }
}

/// A prepared step as one plan calls it. The plan's forks share the step, and not the faults.
#[derive(Clone)]
pub struct Invocation {
    pub capturable: bool,
    call: Arc<LibraryCall>,
    faults: Option<Arc<Faults>>,
    /// The fault word of a step that has a reporter.
    word: Option<usize>,
    counters: Option<Address>,
}

impl Invocation {
    pub(crate) fn new(
        call: &Arc<LibraryCall>,
        faults: Option<&Arc<Faults>>,
        word: Option<usize>,
        counters: Option<Address>,
    ) -> Self {
        let (capturable, faults) = (call.capturable, faults.cloned());
        Self { capturable, call: call.clone(), faults, word, counters }
    }

    /// Whether other ranks take part in it.
    pub fn is_collective(&self) -> bool {
        self.faults.as_ref().zip(self.word).is_some_and(|(faults, word)| faults.is_collective(word))
    }

    /// A call that runs on the host reads and writes through the back end, so the thread that is
    /// submitting a run must be able to.
    ///
    /// # Safety
    /// The addresses are valid for the step, and the device is current.
    pub unsafe fn enqueue(
        &self,
        operands: &[Address],
        workspace: Address,
        stream: *mut c_void,
    ) -> Result<()> {
        let LibraryCall { provider, backend, prepared, staging, .. } = &*self.call;
        let mut prepared = prepared.lock();
        let prepared = prepared.as_mut().expect("a call that can run is prepared");
        let mut enqueue = |pointers: &[_], workspace, stream| {
            let faults = self.faults.as_ref();
            let has_faulted =
                faults.filter(|_| !self.capturable).map_or(Ok(false), |it| it.has_report())?;
            let words = faults.zip(self.word).map(|(faults, word)| faults.words_for(word));
            let call = Call::new(pointers, workspace, stream)
                .counting_in(self.counters.map_or(null_mut(), |it| it.pointer().cast()))
                .after_fault(has_faulted)
                .after_loops(provider.loops_ended.load(Relaxed))
                .reporting_in(words);
            // SAFETY: the caller's promise, or the pointers are to copies of the operands.
            guarded(&provider.name, || unsafe { prepared.enqueue(&call) })
        };
        let Some(staging) = staging else {
            let pointers: Vec<_> = operands.iter().map(|operand| operand.pointer()).collect();
            return enqueue(&pointers, workspace.pointer(), stream);
        };
        let on_host = |pointers: &[_], workspace| enqueue(pointers, workspace, null_mut());
        // SAFETY: the caller's promise.
        unsafe { staging.lock().around(&**backend, operands, on_host) }
    }
}

impl PartialEq for Invocation {
    fn eq(&self, other: &Self) -> bool {
        let identity = |it: &Self| {
            (Arc::as_ptr(&it.call), it.faults.as_ref().map(Arc::as_ptr), it.word, it.counters)
        };
        identity(self) == identity(other)
    }
}

impl Drop for LibraryCall {
    fn drop(&mut self) {
        let mut prepared = self.prepared.get_mut().take();
        let waits = |it: &dyn Prepared| guarded(&self.provider.name, || Ok(it.needs_idle_drop()));
        let waits = prepared.as_deref().is_some_and(|it| waits(it).unwrap_or(true));
        let mut release = || {
            // Nobody is left to hear of a failure.
            let _ = guarded(&self.provider.name, || {
                prepared = None;
                Ok(())
            });
        };
        // A lost device runs nothing more, so it is as quiet as it needs to be.
        if !waits || self.backend.quiesced(&mut release).is_err() {
            release();
        }
    }
}
