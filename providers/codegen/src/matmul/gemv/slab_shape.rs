//! Where a slab keeps its elements, unless it holds the narrow side whole.
//!
//! For fragments, two quads read at once: eight pieces of 16 bytes, each from a lane's own run. A
//! swizzle puts those in different banks. It keeps each piece in its line of 128 bytes, or else the
//! asynchronous copies that fill the slab would not coalesce.

use kernweave_core::provider::DType;
use kernweave_jit::build::Value;
use kernweave_jit::ir::fragment::QUAD;

use super::axes::Axes;
use super::tiling::Tiling;
use crate::addressing::Run;
use crate::operand::WIDEST_ACCESS;

/// The pieces in a line.
pub(super) const LINE: usize = 8;

pub(super) struct SlabShape {
    /// The elements of a row.
    pub len: usize,
    /// The most elements that stay together.
    pub piece: usize,
    swizzle: Option<Swizzle>,
    /// With two, one is filled while the other is read.
    buffers: usize,
    buffer_len: usize,
}

#[derive(Clone, Copy)]
struct Swizzle {
    /// The pieces in a lane's run.
    pieces: usize,
    /// How far apart two quads are, if they are in one row.
    quads_apart: Option<usize>,
}

impl SlabShape {
    pub fn new(axes: &Axes, tiling: &Tiling, dtype: DType) -> Self {
        let (piece, mut len) = (WIDEST_ACCESS / dtype.size(), tiling.slab_len().min(axes.k));
        let (mut swizzle, mut buffers) = (None, 1);
        if let Some(quads) = tiling.quads {
            let quads_apart = (quads > 1).then(|| tiling.quad_len());
            swizzle = Some(Swizzle { pieces: tiling.tile[0].div_ceil(piece), quads_apart });
            (len, buffers) = (len.next_multiple_of(LINE * piece), tiling.slabs.min(2));
        }
        // Room for every thread of the last pass.
        let buffer_len = (axes.rows * len).next_multiple_of(tiling.threads() * piece);
        Self { len, piece, swizzle, buffers, buffer_len }
    }

    pub fn elements(&self) -> usize {
        self.buffers * self.buffer_len
    }

    /// `count` elements of one piece, `along` a `row` of the slab that begins at `start`.
    pub fn run<'b>(
        &self,
        start: Value<'b>,
        row: Value<'b>,
        along: Value<'b>,
        count: usize,
    ) -> Run<'b> {
        let Self { len, piece, swizzle, buffers, buffer_len } = *self;
        let swizzled = swizzle.map_or(along, |Swizzle { pieces, quads_apart }| {
            let quad = quads_apart.map_or(row, |apart| along / apart) % 2;
            let flips = match pieces / 2 {
                0 => quad * QUAD,
                lines => along / (LINE * piece) % lines + quad * lines,
            };
            along ^ (flips * piece)
        });
        let start = start / len % buffers * buffer_len + row * len + swizzled;
        Run { start, stride: 1, count, multiple: count }
    }
}
