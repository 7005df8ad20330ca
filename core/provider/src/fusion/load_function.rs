//! A load as a function from coordinates to values. Only Kernweave's own kernels can ask for one.

#![allow(missing_docs)]

use super::Fusion;
use crate::Value;

pub trait LoadPrinter {
    /// `None` for a load that cannot be printed, or that repeats costly work.
    fn print<'g>(&'g self, request: &LoadRequest<'_, 'g>) -> Option<LoadFunction<'g>>;
}

#[derive(Clone, Copy)]
pub struct LoadRequest<'a, 'g> {
    pub name: &'a str,
    pub fusion: &'a Fusion<'g>,
    /// A batch of matrices that the core reads, and that the fusion's loads compute.
    pub input: Value<'g>,
    /// What a run may lie along, the best first: 0 for down a matrix, and 1 for across.
    pub axes: &'a [usize],
    /// A power of two.
    pub longest_run: usize,
}

/// CUDA C++ for a run. Both functions take a pointer for each operand, the `u32` coordinates of a matrix, a row
/// and a column, and some `u32` words. A run beyond the edge repeats the last one.
///
/// `fetch_NAME` reads memory into the words, and `decode_NAME` writes the run to 16-byte aligned room.
pub struct LoadFunction<'g> {
    pub source: String,
    /// Each with the elements from its first to where the pointer must point.
    pub operands: Vec<(Value<'g>, usize)>,
    pub axis: usize,
    /// It divides the size of the axis, and a run starts at a multiple of it.
    pub run: usize,
    pub words: usize,
}
