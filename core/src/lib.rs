//! Graphs, operations, the planner and plans. Nothing here names a vendor.
//!
//! This crate is internal to Kernweave and has no stable API; use `kernweave`.

// The macros expand to paths in `kernweave`, and standard operations use them.
extern crate self as kernweave;

mod explain;
#[allow(missing_docs)]
pub mod graph;
#[allow(missing_docs)]
mod kernel;
#[cfg(test)]
mod layers;
#[allow(missing_docs)]
pub mod ops;
mod plan;
#[allow(missing_docs)]
pub mod planner;
pub mod plugin;
mod profile;
#[allow(missing_docs)]
mod runtime;
#[allow(missing_docs)]
pub mod sparse;
mod stream;
mod tensor;
mod world;

pub use explain::{Explanation, SizeRange, TaskExplanation};
pub use graph::Graph;
pub use kernel::{Extent, ForeignArgument, ForeignKernel, Grid, KernelArgument};
pub use kernweave_jit::lang::{Accumulator, Factor, LeftFragment, RightFragment};
pub use kernweave_jit::lang::{
    Atomic, Data, Float, Group, Index1, Index2, Index3, Integer, Numeric, Out, View, bf16x2, f16x2,
};
pub use kernweave_macros::{Data, device, kernel};
pub use kernweave_provider as provider;
pub use ops::Signature;
pub use plan::{Build, Plan, Sizes, Submission};
pub use planner::{Options, Planner, Profile, Rival, Tune};
pub use plugin::Plugin;
pub use profile::{Ceiling, RunProfile, TaskProfile, Transfer, scaled};
pub use runtime::{Arena, Buffer, Element, Heap, MemoryUsage, Pinned, Region, Runtime};
pub use runtime::{backend, cache, called, is_near, machine, registered, size, unknown_name};
pub use sparse::{Csr, MatrixMarket, SparseElement, SparseMatrix};
pub use stream::{Stream, StreamData, Streaming};
pub use tensor::{
    Attention, Axes, Axis, Conv, Conv2d, Interpolation, NewShape, Operand, Padding, Pool2d,
    Quantization, SparseTensor, Tensor, Triangle,
};
pub use world::World;

/// What the macros expand to.
#[doc(hidden)]
pub mod __private {
    pub use kernweave_jit::lang::trace::*;
    pub use kernweave_macros::a_called_function_needs_the_device_attribute;

    pub use crate::kernel::{KernelCall, MapCall};
}

#[cfg(doctest)]
#[doc = include_str!("../../jit/macros/src/examples/data.md")]
#[doc = include_str!("../../jit/macros/src/examples/device.md")]
#[doc = include_str!("../../jit/macros/src/examples/kernel.md")]
struct MacroExamples;
