//! The kernel language: the types that kernels are written with, and what the macros expand to.

#![warn(missing_docs)]

mod data;
mod fragments;
mod handles;
mod numbers;
#[allow(missing_docs)]
pub mod trace;

pub use data::{Data, bf16x2, f16x2};
pub use fragments::{Accumulator, Factor, LeftFragment, RightFragment};
pub use handles::{Group, Index1, Index2, Index3, Out, View};
pub use numbers::{Atomic, Float, Integer, Numeric};
