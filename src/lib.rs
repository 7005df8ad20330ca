//! Kernweave runs one task graph of generated kernels and native-library calls. You say what to
//! compute. It works out the dependencies, fuses what it can, times the ways of running each part,
//! and replays the winner: on an NVIDIA GPU, as one CUDA graph.
//!
//! ```
//! use kernweave::prelude::*;
//!
//! # fn main() -> kernweave::Result<()> {
//! let device = Device::best()?;
//! let weights = device.upload(&[1.0_f32, 2.0, -3.0, -4.0], [2, 2])?;
//!
//! let graph = Graph::new();
//! let x = graph.input("x", DType::F32, [1, 2]);
//! let shift = graph.scalar("shift", 0.5_f32);
//! graph.output("y", (x.matmul(graph.constant(&weights).t()) + shift).relu());
//!
//! let mut plan = device.compile(&graph)?;
//! println!("{}", plan.explain());
//! plan.write("x", &[1.0_f32, 1.0])?;
//! plan.run()?;
//! assert_eq!(plan.read::<f32>("y")?, [3.5, 0.0]);
//! # Ok(())
//! # }
//! ```
//!
//! | To | Start at |
//! | --- | --- |
//! | Hold data | [`Device`], [`Buffer`], [`Pinned`], [`SparseMatrix`] |
//! | Say what to compute | [`Graph`], [`Tensor`] |
//! | Write your own code for the device | [`macro@kernel`], [`macro@device`], [`ForeignKernel`] |
//! | Compile and run | [`Options`], [`Plan`], [`Stream`] |
//! | Deploy with no compiler | [`Device::save_bundle`], [`DeviceBuilder::bundle`] |
//! | See what runs, and for how long | [`Explanation`], [`RunProfile`], [`Doctor`] |
//! | Add a library or an operation | [`provider`], [`Plugin`], [`Operation`] |
//!
//! # Features
//! All are on by default, and none needs a native library in order to build.
//!
//! | Feature | Adds |
//! | --- | --- |
//! | `cuda`, `opencl`, `metal` | Those devices. The CPU and `check` are always there. |
//! | `cpu`, `cublas`, `cudnn`, `cufft`, `cusolver`, `cusparse`, `cutlass`, `faer`, `nccl` | Those providers |
//! | `dlpack` | Importing and exporting DLPack tensors |
//!
//! # What later releases keep
//! They keep all that these pages show. They may add methods, fields, variants, operations and
//! JSON keys, word errors and explanations anew, and choose another provider for a task. Of the
//! traits, only [`provider::Provider`] and [`provider::Prepared`] are yours to implement.
//!
//! The narrow and complex numbers stay those of `half` 2, `float8` 0.7 and `num-complex` 0.4.

mod bundle;
mod device;
#[cfg(feature = "dlpack")]
mod dlpack;
mod doctor;
#[cfg(feature = "nccl")]
mod nccl;
mod selection;

pub use device::{Device, DeviceBuilder};
pub use doctor::{Doctor, Finding, LibraryFinding};
#[doc(no_inline)]
pub use float8::{F8E4M3 as f8e4m3, F8E5M2 as f8e5m2};
#[doc(no_inline)]
pub use half::{bf16, f16};
#[doc(hidden)]
pub use kernweave_core::__private;
pub use kernweave_core::{Accumulator, Factor, LeftFragment, RightFragment};
pub use kernweave_core::{
    Atomic, Data, Extent, Float, ForeignArgument, ForeignKernel, Grid, Group, Index1, Index2,
    Index3, Integer, KernelArgument, Numeric, Out, View, bf16x2, device, f16x2, kernel,
};

pub use kernweave_core::{
    Attention, Axes, Axis, Buffer, Conv, Conv2d, Csr, Element, Explanation, Graph, Interpolation,
    MatrixMarket, NewShape, Operand, Options, Padding, Plan, Plugin, Pool2d, Profile, Quantization,
    Rival, Signature, SparseElement, SparseMatrix, SparseTensor, Submission, TaskExplanation,
    Tensor, Triangle, Tune,
};

pub use kernweave_core::{
    Arena, MemoryUsage, Pinned, Region, Stream, StreamData, Streaming, World,
};
pub use kernweave_core::{Ceiling, RunProfile, TaskProfile, Transfer};
pub use kernweave_core::{SizeRange, Sizes};
pub use kernweave_provider::{
    Attribute, Attributes, DType, DeviceKind, Error, ErrorKind, Location, Number, Operation, Result,
};
#[cfg(feature = "nccl")]
pub use nccl::NcclId;
#[doc(no_inline)]
pub use num_complex::{Complex32 as c32, Complex64 as c64};

/// Everything needed to write a provider: all of the crate `kernweave-provider`, and
/// [`fused`](provider::fused) from `kernweave-gemm`. A plugin can depend on those alone.
///
/// A [`Provider`](provider::Provider) reads a graph and makes offers to run sets of its tasks. The
/// planner checks each offer against generated code, times it, and keeps the fastest.
pub mod provider {
    pub use kernweave_gemm::fused;
    pub use kernweave_provider::*;
}

/// The names that most programs use.
pub mod prelude {
    #[doc(no_inline)]
    pub use crate::{
        Attention, Attributes, Buffer, Conv, Conv2d, DType, Data, Device, Float, Graph, Grid,
        Group, Index1, Index2, Index3, Integer, Interpolation, Numeric, Options, Out, Padding,
        Plan, Pool2d, Profile, Quantization, Tensor, Triangle, Tune, View, bf16, device, f16,
        kernel,
    };
}

/// Makes a test of each example in these files, and names it after its own.
#[cfg(doctest)]
macro_rules! tested {
    ($($(#[$condition:meta])? $name:ident $file:literal,)*) => {$(
        $(#[$condition])?
        #[doc = include_str!(concat!("../", $file))]
        mod $name {}
    )*};
}

#[cfg(doctest)]
tested! {
    readme "README.md",
    bundles "docs/bundles.md",
    coming_from "docs/coming-from.md",
    #[cfg(feature = "cuda")]
    devices "docs/devices.md",
    fusion "docs/fusion.md",
    graphs "docs/graphs.md",
    kernels "docs/kernels.md",
    linear_algebra "docs/linear-algebra.md",
    networks "docs/networks.md",
    profiler "docs/profiler.md",
    quantization "docs/quantization.md",
    #[cfg(feature = "nccl")]
    ranks "docs/ranks.md",
    service "docs/service.md",
    signals "docs/signals.md",
    sparse "docs/sparse.md",
}
