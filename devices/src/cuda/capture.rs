//! Captures kernels and library calls into one CUDA graph.
//!
//! A single stream is captured. Before each command, the nodes that its work will follow are set to
//! those that it really depends on, so that independent branches stay parallel in the graph.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::driver::sys::{
    self, CUgraph, CUgraphExec, CUgraphNode, CUstream, CUstreamCaptureMode, CUstreamCaptureStatus,
    CUstreamUpdateCaptureDependencies_flags,
};
use kernweave_core::provider::{Error, ErrorKind, Result};
use parking_lot::ReentrantMutexGuard;

use super::context::{Context, Current, cu, gate};

/// An open capture. Dropping it ends the capture, so a failure leaves the stream usable.
pub(super) struct Capture<'a> {
    current: &'a Current<'a>,
    open: bool,
    _gate: ReentrantMutexGuard<'static, ()>,
}

impl<'a> Capture<'a> {
    pub fn begin(current: &'a Current<'a>) -> Result<Self> {
        let mut capture = Self { current, open: false, _gate: gate() };
        // In the global mode, an allocation on any other thread would break the capture.
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the gate makes the stream ours.
        unsafe { cu!(current, cuStreamBeginCapture_v2(capture.stream(), mode)) }?;
        capture.open = true;
        Ok(capture)
    }

    /// Captures what `enqueue` puts on the stream after the nodes `after`, and returns the nodes
    /// that end it.
    pub fn add(
        &self,
        mut after: Vec<CUgraphNode>,
        enqueue: impl FnOnce(CUstream) -> Result<()>,
    ) -> Result<Vec<CUgraphNode>> {
        after.sort_unstable();
        after.dedup();
        let (current, stream) = (self.current, self.stream());
        let replace =
            CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES as u32;
        let nodes = if after.is_empty() { null_mut() } else { after.as_mut_ptr() };
        // SAFETY: the nodes are of the graph being captured.
        unsafe {
            cu!(
                current,
                cuStreamUpdateCaptureDependencies_v2(stream, nodes, null(), after.len(), replace)
            )
        }?;
        enqueue(stream)?;

        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let (mut ends, mut edges, mut count) = (null(), null(), 0);
        // SAFETY: the out-pointers are to locals. The list is copied before the stream is used again.
        unsafe {
            cu!(
                current,
                cuStreamGetCaptureInfo_v3(
                    stream,
                    &mut status,
                    null_mut(),
                    null_mut(),
                    &mut ends,
                    &mut edges,
                    &mut count
                )
            )?;
            if status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE {
                return Err(Error::new(
                    ErrorKind::Provider,
                    "the call broke the capture of the CUDA graph",
                )
                .with_help(
                    "its provider must not allocate or wait, or must mark it `not_capturable`",
                ));
            }
            Ok(if count == 0 {
                Vec::new()
            } else {
                std::slice::from_raw_parts(ends, count).to_vec()
            })
        }
    }

    pub fn finish(mut self, context: &Arc<Context>) -> Result<Executable> {
        let (graph, mut executable) = (self.end()?, null_mut());
        // SAFETY: the graph is ours, and its executable form does not need it.
        unsafe {
            let instantiated =
                cu!(self.current, cuGraphInstantiateWithFlags(&mut executable, graph, 0));
            sys::cuGraphDestroy(graph);
            instantiated.map(|()| Executable { context: context.clone(), executable })
        }
    }

    fn stream(&self) -> CUstream {
        self.current.context.capture_stream
    }

    fn end(&mut self) -> Result<CUgraph> {
        self.open = false;
        let mut graph = null_mut();
        // SAFETY: this thread began the capture, and the out-pointer is to a local.
        unsafe { cu!(self.current, cuStreamEndCapture(self.stream(), &mut graph)) }.map(|()| graph)
    }
}

impl Drop for Capture<'_> {
    fn drop(&mut self) {
        if self.open
            && let Ok(graph) = self.end()
        {
            // SAFETY: the graph is ours.
            unsafe { sys::cuGraphDestroy(graph) };
        }
    }
}

/// A graph that is ready to launch.
pub(super) struct Executable {
    context: Arc<Context>,
    executable: CUgraphExec,
}

// SAFETY: the driver's handles may be used from any thread on which the context is current.
unsafe impl Send for Executable {}

impl Executable {
    /// # Safety
    /// The captured addresses are still valid.
    pub unsafe fn launch(&self, current: &Current<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { cu!(current, cuGraphLaunch(self.executable, self.context.queue)) }
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        if let Ok(_current) = self.context.enter() {
            let _gate = gate();
            // SAFETY: the graph is ours. If it is still running, the driver frees it afterwards.
            unsafe { sys::cuGraphExecDestroy(self.executable) };
        }
    }
}
