//! A device's primary context and its streams, which every resource of the device holds.

use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{
    CUcontext, CUdevice, CUresult, CUstream, CUstream_flags, CUstreamCaptureMode,
};
use kernweave_core::provider::{Error, ErrorKind, Result};
use parking_lot::{Mutex, ReentrantMutex, ReentrantMutexGuard};

use super::driver::{api, call};
use super::queue::Order;
use super::slots::Slots;

/// Calls a driver function through a [`Current`] context, and checks its status.
macro_rules! cu {
    ($current:expr, $function:ident($($argument:expr),*)) => {
        $current.watch($crate::cuda::driver::call!($function($($argument),*)))
    };
}
pub(super) use cu;

/// The context and the streams live as long as the process.
pub(super) struct Context {
    pub raw: CUcontext,
    /// All runs go here, which is what keeps them in the order submitted.
    pub queue: CUstream,
    /// For DMA copies.
    pub uploads: CUstream,
    pub downloads: CUstream,
    /// Only ever captured, and only behind the gate.
    pub capture_stream: CUstream,
    pub order: Order,
    pub slots: Mutex<Slots>,
    lost: OnceLock<Error>,
}

// SAFETY: the driver's handles may be used from any thread on which the context is current.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

/// Held during a capture, and during anything that may synchronise the whole device, since that
/// would break a capture on another thread.
pub(super) fn gate() -> ReentrantMutexGuard<'static, ()> {
    static GATE: ReentrantMutex<()> = ReentrantMutex::new(());
    GATE.lock()
}

/// While other code captures a stream, the driver takes a wait or an allocation for a mistake, and
/// breaks that capture. This tells it that the thread's calls are no part of it.
pub(super) struct BesideCapture(CUstreamCaptureMode);

impl BesideCapture {
    pub fn new(current: &Current<'_>) -> Result<Self> {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the pointer is to a local.
        unsafe { cu!(current, cuThreadExchangeStreamCaptureMode(&mut mode)) }?;
        Ok(Self(mode))
    }
}

impl Drop for BesideCapture {
    fn drop(&mut self) {
        // SAFETY: the mode is the one that the thread had.
        _ = unsafe { call!(cuThreadExchangeStreamCaptureMode(&mut self.0)) };
    }
}

impl Context {
    /// A GPU has one, whatever targets it is opened with.
    pub fn of(device: CUdevice) -> Result<Arc<Self>> {
        static RETAINED: Mutex<BTreeMap<CUdevice, Arc<Context>>> = Mutex::new(BTreeMap::new());
        let mut retained = RETAINED.lock();
        let context = retained.get(&device).cloned().map_or_else(|| Self::retain(device), Ok)?;
        Ok(retained.entry(device).or_insert(context).clone())
    }

    fn retain(device: CUdevice) -> Result<Arc<Self>> {
        let (mut raw, mut streams) = (null_mut(), [null_mut(); 4]);
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the out-pointers are to locals, and the context is current for the streams.
        unsafe {
            call!(cuDevicePrimaryCtxRetain(&mut raw, device))?;
            call!(cuCtxPushCurrent_v2(raw))?;
            let create = |stream| call!(cuStreamCreate(stream, flags));
            let created = streams.iter_mut().map(std::ptr::from_mut).try_for_each(create);
            created.and(call!(cuCtxPopCurrent_v2(&mut null_mut())))?;
        }
        let ([queue, uploads, downloads, capture_stream], (order, slots, lost)) =
            (streams, Default::default());
        Ok(Arc::new(Self { raw, queue, uploads, downloads, capture_stream, order, slots, lost }))
    }

    /// Makes the context current on this thread, unless the device is lost.
    pub fn enter(self: &Arc<Self>) -> Result<Current<'_>> {
        self.lost.get().cloned().map_or(Ok(()), Err)?;
        let mut current = Current { context: self, previous: null_mut() };
        let mut previous = null_mut();
        // SAFETY: the out-pointer is to a local, and the context is never released.
        unsafe {
            cu!(current, cuCtxGetCurrent(&mut previous))?;
            if previous != self.raw {
                cu!(current, cuCtxSetCurrent(self.raw))?;
                current.previous = previous;
            }
        }
        Ok(current)
    }

    /// Runs `work` once the work and the copies so far have ended, with no capture open.
    pub fn quiesced<T>(
        self: &Arc<Self>,
        work: impl FnOnce(&Current<'_>) -> Result<T>,
    ) -> Result<T> {
        let current = self.enter()?;
        let _beside = BesideCapture::new(&current)?;
        for stream in [self.queue, self.uploads, self.downloads] {
            // SAFETY: the streams are never destroyed.
            unsafe { cu!(current, cuStreamSynchronize(stream)) }?;
        }
        let _gate = gate();
        work(&current)
    }
}

/// Proof that a context is current. It gives the thread back the one that it had.
pub(super) struct Current<'a> {
    pub context: &'a Arc<Context>,
    previous: CUcontext,
}

impl Current<'_> {
    /// Notes an `outcome` that has lost the device.
    pub fn watch(&self, outcome: Result<()>) -> Result<()> {
        outcome.inspect_err(|error| {
            if error.kind() == ErrorKind::DeviceLost {
                self.context.lost.get_or_init(|| error.clone());
            }
        })
    }

    /// Whether the queue's work has all ended.
    pub fn is_idle(&self) -> Result<bool> {
        let _beside = BesideCapture::new(self)?;
        // SAFETY: the stream is never destroyed.
        Ok(unsafe { api()?.cuStreamQuery?(self.context.queue) } == CUresult::CUDA_SUCCESS)
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is never destroyed.
        unsafe { cu!(self, cuStreamSynchronize(self.context.queue)) }
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        if !self.previous.is_null() {
            // SAFETY: the context was current on this thread a moment ago.
            _ = unsafe { call!(cuCtxSetCurrent(self.previous)) };
        }
    }
}
