//! A group's part of the result, and the padded pixels under it.

use kernweave_core::ops::Lane;
use kernweave_core::provider::DType;
use kernweave_jit::build::{IntoValue, Value};

use super::Padded;
use crate::emit::Emitter;
use crate::loops::{Buffer, Line};
use crate::network::{images, run};
use crate::operand::Operand;

pub(super) struct Tile<'a, 'b> {
    pub problem: Padded<'a>,
    pub emitter: &'a Emitter<'b>,
    /// That of sums.
    pub dtype: DType,
    /// Its first element, indexed NCHW, and its channels, rows and columns.
    pub first: [Value<'b>; 4],
    pub count: [Value<'b>; 3],
    /// A whole tile's input channels, and its rows and columns.
    pub lanes: usize,
    pub shape: [usize; 2],
}

impl<'b> Tile<'_, 'b> {
    /// `channels` of the pixels under the tile, from a first `channel`, with those innermost.
    pub fn pixels(&self, [channel, channels]: [Value<'b>; 2], padding: Value<'b>) -> Buffer<'b> {
        let (Padded { input, window, .. }, builder) = (self.problem, self.emitter.builder);
        let spans = [0, 1].map(|axis| self.problem.span(axis, self.shape[axis]));
        let pixels = Buffer::of(builder, self.dtype, spans[0] * spans[1] * self.lanes);
        pixels.fill(&[padding]);
        // Along each axis: the padding before the image, the first pixel of the image, and how many there are.
        let [[top, y, rows], [left, x, columns]] = [0, 1].map(|axis| {
            let (start, pad) = (self.first[axis + 2] * window.stride[axis], window.pad[axis]);
            let before =
                |edge: usize| (edge.like(start) - start.at_most(edge)).at_most(spans[axis]);
            let (skipped, size) = (before(pad), self.image_size(axis));
            [skipped, start - start.at_most(pad), (before(pad + size) - skipped).at_most(size)]
        });
        builder.repeat(rows, |row| {
            let copy = |column: Value<'b>, axis, len| {
                let at = [self.first[0], channel, y + row, x + column];
                let start = ((top + row) * spans[1] + left + column) * self.lanes;
                self.copy(input, (at, axis), (&pixels, start), len);
            };
            match self.lanes {
                1 => copy(0.like(row), 3, columns),
                _ => builder.repeat(columns, |column| copy(column, 1, channels)),
            }
        });
        pixels
    }

    /// Where among the [`pixels`](Self::pixels) a `tap` of the result at a row and a column lies.
    pub fn place(&self, result: [Value<'b>; 2], tap: [Value<'b>; 2]) -> Value<'b> {
        let window = self.problem.window;
        let [y, x] =
            [0, 1].map(|it| result[it] * window.stride[it] + tap[it] * window.dilation[it]);
        (y * self.problem.span(1, self.shape[1]) + x) * self.lanes
    }

    /// Converts `len` elements of an operand, along one of its four axes.
    pub fn copy(
        &self,
        operand: usize,
        (at, axis): ([Value<'b>; 4], usize),
        (buffer, start): (&Buffer<'b>, Value<'b>),
        len: Value<'b>,
    ) {
        let locate = |it: &Operand| (run(it, at, axis, 1), None);
        let line = Line { emitter: self.emitter, operand, locate: &locate };
        line.copy_to((buffer, self.dtype), start, len);
    }

    /// Takes the `total` at a channel, row and column of the tile through the epilogue.
    pub fn finish(&self, place: [Value<'b>; 3], total: Value<'b>) {
        let mut at = self.first;
        (1..4).for_each(|axis| at[axis] = at[axis] + place[axis - 1]);
        let locate = |_, it: &Operand| images::result(it, self.problem.channels_last, at, 1, 1);
        self.emitter.evaluate(1, &[Lane::Real(total)], locate);
    }

    pub fn image_size(&self, axis: usize) -> usize {
        self.emitter.region.operands[self.problem.input].layout.shape()[2 + axis]
    }
}
