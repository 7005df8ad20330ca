//! Kernweave's GEMM engine: products, convolutions and attention, with any epilogue.
//!
//! [`fused`] is for providers that bring a main loop of their own. The rest is internal to Kernweave.
//! A kernel is put together from four parts:
//!
//! | Part | Decides |
//! | --- | --- |
//! | `scheduler` | The size of a tile, and which group takes which: whole, split along K, or by groups of rows |
//! | `loader` | How the sides reach shared memory: by TMA, by `cp.async`, which can gather, or through registers with any load |
//! | `main_loop` | How they are multiplied: by `wgmma`, cooperative or ping-pong, by `mma.sync`, or by FMAs |
//! | `epilogue` | How the accumulators reach memory, through the tasks that follow the product |
//!
//! Each describes its sizes through `numbers`, which compiles them in or passes them as arguments.

mod arguments;
mod attention;
mod axes;
mod convolution;
mod epilogue;
pub mod fused;
mod hopper;
mod launch;
mod loader;
mod main_loop;
mod numbers;
mod provider;
mod scheduler;
mod source;

use kernweave_provider::DType;
#[doc(hidden)]
pub use provider::TensorCores;

/// In bytes. More alignment than this would tell problems apart for nothing.
const WIDEST_ACCESS: usize = 16;

/// The greatest power of two that divides all of the `numbers`.
fn common_power(numbers: impl IntoIterator<Item = usize>) -> usize {
    1 << numbers.into_iter().fold(0, |bits, number| bits | number).trailing_zeros()
}

/// What generated code reads a tensor as. A `bool` may hold any byte, and a complex number has two parts.
fn in_cuda(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::U8 } else { dtype.real() }
}
