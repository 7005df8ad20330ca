//! Captures kernels and library calls into one CUDA graph.
//!
//! A single stream is captured. Before each command, the nodes that its work will follow are set to
//! those that it really depends on, so that independent branches stay parallel in the graph.

use std::cell::Cell;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::driver::sys::{
    CUDA_CONDITIONAL_NODE_PARAMS, CUgraph, CUgraphConditionalHandle, CUgraphConditionalNodeType,
    CUgraphExec, CUgraphNode, CUgraphNodeParams, CUgraphNodeType, CUstream, CUstreamCaptureMode,
    CUstreamCaptureStatus, CUstreamUpdateCaptureDependencies_flags,
};
use kernweave_core::provider::{Error, ErrorKind, Result};
use parking_lot::ReentrantMutexGuard;

use super::context::{Context, Current, cu, gate};
use super::driver::call;

/// A graph that is being built, and the bodies of its conditional nodes.
pub(super) struct Builder<'a> {
    current: &'a Current<'a>,
    /// Null once the driver may have destroyed a part of it.
    root: Cell<CUgraph>,
    _gate: ReentrantMutexGuard<'static, ()>,
}

impl<'a> Builder<'a> {
    pub fn new(current: &'a Current<'a>) -> Result<Self> {
        let (_gate, mut root) = (gate(), null_mut());
        // SAFETY: the out-pointer is to a local.
        unsafe { cu!(current, cuGraphCreate(&mut root, 0)) }?;
        Ok(Self { current, root: Cell::new(root), _gate })
    }

    pub fn root(&self) -> CUgraph {
        self.root.get()
    }

    /// Adds to `graph`, which is the root or a body, what `fill` captures.
    pub fn capture<T>(
        &self,
        graph: CUgraph,
        fill: impl FnOnce(&Capture<'_>) -> Result<T>,
    ) -> Result<T> {
        let (current, stream) = (self.current, self.current.context.capture_stream);
        // In the global mode, an allocation on any other thread would break the capture.
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the gate makes the stream ours.
        unsafe {
            cu!(current, cuStreamBeginCaptureToGraph(stream, graph, null(), null(), 0, mode))
        }?;
        let filled = fill(&Capture {
            current,
            graph,
            stream,
            is_root: graph == self.root(),
            before: Vec::new(),
        });
        // SAFETY: this thread began the capture. Ending it after a failure leaves the stream usable.
        let ended = unsafe { cu!(current, cuStreamEndCapture(stream, &mut null_mut())) };
        if ended.is_err() {
            // Some drivers destroy the graph of a broken capture. A leak is better than a second free.
            self.root.set(null_mut());
        }
        filled.and_then(|filled| ended.map(|()| filled))
    }

    pub fn finish(self, ends: Ends) -> Result<Executable> {
        let (context, mut executable) = (self.current.context.clone(), null_mut());
        // SAFETY: the graph is ours, and the out-pointer is to a local.
        unsafe { cu!(self.current, cuGraphInstantiateWithFlags(&mut executable, self.root(), 0)) }?;
        Ok(Executable { context, executable, graph: self.root.replace(null_mut()), ends })
    }
}

impl Drop for Builder<'_> {
    fn drop(&mut self) {
        if !self.root().is_null() {
            // SAFETY: the graph is ours.
            _ = unsafe { call!(cuGraphDestroy(self.root())) };
        }
    }
}

/// An open capture.
pub(super) struct Capture<'a> {
    pub current: &'a Current<'a>,
    pub graph: CUgraph,
    stream: CUstream,
    is_root: bool,
    /// Other code's nodes, which all of ours follow.
    pub before: Vec<CUgraphNode>,
}

/// The graph that `stream` is being captured into and the nodes that end it, unless that has broken.
///
/// # Safety
/// The stream is live.
unsafe fn progress(
    current: &Current<'_>,
    stream: CUstream,
) -> Result<Option<(CUgraph, Vec<CUgraphNode>)>> {
    let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    let (mut graph, mut ends, mut edges, mut count) = (null_mut(), null(), null(), 0);
    // SAFETY: the out-pointers are to locals. The list is copied before the stream is used again.
    unsafe {
        cu!(
            current,
            cuStreamGetCaptureInfo_v3(
                stream,
                &mut status,
                null_mut(),
                &mut graph,
                &mut ends,
                &mut edges,
                &mut count
            )
        )?;
        Ok((status == CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE).then(|| {
            let ends = if count == 0 { &[] } else { std::slice::from_raw_parts(ends, count) };
            (graph, ends.to_vec())
        }))
    }
}

impl<'a> Capture<'a> {
    /// Goes on with other code's capture.
    ///
    /// # Safety
    /// The stream is live, and nothing else uses it meanwhile.
    pub unsafe fn join(current: &'a Current<'a>, stream: CUstream) -> Result<Self> {
        // SAFETY: the caller's promise.
        let (graph, before) = unsafe { progress(current, stream) }?.ok_or_else(|| {
            Error::new(ErrorKind::Argument, "an earlier call has broken the stream's capture")
                .with_help("end the capture, and do not wait or allocate during the next")
        })?;
        Ok(Self { current, graph, stream, is_root: true, before })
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
        let (current, stream) = (self.current, self.stream);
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
        // SAFETY: the stream outlives its capture.
        let (_, ends) = unsafe { progress(current, stream) }?.ok_or_else(|| {
            Error::new(ErrorKind::Provider, "the call broke the capture of the CUDA graph")
                .with_help(
                    "its provider must not allocate or wait, or must mark it `not_capturable`",
                )
        })?;
        Ok(ends)
    }

    /// Whether a kernel may follow the nodes `after` by programmatic dependent launch: if they are
    /// one kernel of ours, outside any body.
    pub fn allows_pdl(&self, after: &[CUgraphNode]) -> Result<bool> {
        let &[node] = after else { return Ok(false) };
        if !self.is_root || self.before.contains(&node) {
            return Ok(false);
        }
        // A number, since a later driver may have kinds that the enum lacks.
        let mut kind = u32::MAX;
        // SAFETY: the node is of the graph being captured, and the out-pointer is to a local.
        unsafe { cu!(self.current, cuGraphNodeGetType(node, (&raw mut kind).cast())) }?;
        Ok(kind == CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL as u32)
    }

    /// The value that one conditional node of this graph will test.
    pub fn condition(&self) -> Result<CUgraphConditionalHandle> {
        let (mut handle, context) = (0, self.current.context.raw);
        // SAFETY: the graph is live, and the out-pointer is to a local.
        unsafe {
            cu!(
                self.current,
                cuGraphConditionalHandleCreate(&mut handle, self.graph, context, 0, 0)
            )
        }?;
        Ok(handle)
    }

    /// Adds a conditional node after the nodes `after`. Returns it, and its empty body.
    pub fn add_conditional(
        &self,
        after: &[CUgraphNode],
        handle: CUgraphConditionalHandle,
        type_: CUgraphConditionalNodeType,
    ) -> Result<(CUgraphNode, CUgraph)> {
        let (ctx, mut node) = (self.current.context.raw, null_mut());
        // SAFETY: zeros are valid for the parameters, and the driver wants them in what is not set.
        // It points `phGraph_out` at one graph.
        unsafe {
            let mut parameters: CUgraphNodeParams = std::mem::zeroed();
            parameters.type_ = CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL;
            parameters.__bindgen_anon_1.conditional = CUDA_CONDITIONAL_NODE_PARAMS {
                handle,
                type_,
                size: 1,
                phGraph_out: null_mut(),
                ctx,
            };
            let (earlier, count) = (after.as_ptr(), after.len());
            cu!(
                self.current,
                cuGraphAddNode_v2(&mut node, self.graph, earlier, null(), count, &mut parameters)
            )?;
            Ok((node, *parameters.__bindgen_anon_1.conditional.phGraph_out))
        }
    }
}

/// The nodes that end each of a graph's commands.
pub(super) struct Ends {
    /// The number of its first command. Those before it have finished by the time that it starts.
    pub first: usize,
    pub nodes: Vec<Vec<CUgraphNode>>,
}

impl Ends {
    /// Those of the commands that are in the graph.
    pub fn among(&self, commands: &[usize]) -> Vec<CUgraphNode> {
        let within = commands.iter().filter_map(|id| id.checked_sub(self.first));
        within.flat_map(|nth| self.nodes[nth].iter().copied()).collect()
    }
}

/// A graph that is ready to launch.
pub(super) struct Executable {
    context: Arc<Context>,
    executable: CUgraphExec,
    /// A patch names the nodes of this.
    graph: CUgraph,
    pub ends: Ends,
}

// SAFETY: the driver's handles may be used from any thread on which the context is current.
unsafe impl Send for Executable {}

impl Executable {
    pub fn raw(&self) -> CUgraphExec {
        self.executable
    }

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
            // SAFETY: both are ours. If it is still running, the driver frees it afterwards.
            unsafe {
                _ = call!(cuGraphExecDestroy(self.executable));
                _ = call!(cuGraphDestroy(self.graph));
            }
        }
    }
}
