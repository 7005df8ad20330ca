//! A CUDA graph of one kernel, with nothing between the caller and the driver.

use anyhow::{Context, Result, ensure};
use cudarc::driver::sys::{self, CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, CudaFunction, CudaGraph, CudaSlice, DriverError};
use cudarc::driver::{LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

pub struct BareGraph {
    graph: CudaGraph,
    counters: CudaSlice<f32>,
    /// Keeps the code that the graph launches loaded.
    _kernel: CudaFunction,
}

impl BareGraph {
    /// A graph that adds one to each of `len` counters, and has been seen to. Like a plan, it uses
    /// the device's primary context and a non-blocking stream.
    pub fn increment(ordinal: usize, len: usize) -> Result<Self> {
        let context = CudaContext::new(ordinal)?;
        // SAFETY: tracking orders work between streams, and there is only one. It breaks captures.
        unsafe { context.disable_event_tracking() };
        let stream = context.new_stream()?;
        let module = context.load_module(Ptx::from_src(include_str!("increment.ptx")))?;
        let kernel = module.load_function("increment")?;
        let mut counters = stream.alloc_zeros::<f32>(len)?;
        let block_dim = (len.try_into()?, 1, 1);
        let one_block = LaunchConfig { grid_dim: (1, 1, 1), block_dim, shared_mem_bytes: 0 };

        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        // SAFETY: the kernel takes one pointer, and touches one `f32` for each thread.
        unsafe { stream.launch_builder(&kernel).arg(&mut counters).launch(one_block) }?;
        let graph = stream.end_capture(CUgraphInstantiate_flags(0))?.context("capture failed")?;

        let bare = Self { graph, counters, _kernel: kernel };
        bare.run()?;
        ensure!(stream.clone_dtoh(&bare.counters)? == vec![1.0; len], "the graph did not add one");
        Ok(bare)
    }

    /// Launches and waits. cudarc's safe calls would each add a check of the current context.
    pub fn run(&self) -> Result<(), DriverError> {
        let stream = self.counters.stream().cu_stream();
        // SAFETY: `self` keeps the graph, its stream, its code and its memory alive.
        unsafe {
            sys::cuGraphLaunch(self.graph.cu_graph_exec(), stream).result()?;
            sys::cuStreamSynchronize(stream).result()
        }
    }
}
