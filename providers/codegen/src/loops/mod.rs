//! Maps and reductions for groups of one thread, as a CPU has them, and what its other kernels share.
//!
//! Each innermost loop takes one element a trip, and has no dependence between its trips. A compiler
//! vectorises such a loop for any processor, and takes little time over it.

mod buffer;
mod digits;
mod lines;
pub(crate) mod map;
mod pieces;
pub(crate) mod rows;

pub(crate) use buffer::{Buffer, FOLDED_LANES};
pub(crate) use digits::is_walkable;
pub(crate) use lines::Line;
pub(crate) use pieces::{Pieces, even_part};

/// The elements that a core takes at a time: enough to be worth waking it for.
pub(crate) const GRAIN: usize = 16_384;
