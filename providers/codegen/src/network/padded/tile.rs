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
        let is_innermost = self.emitter.region.operands[input].layout.strides()[1] == 1;
        builder.repeat(rows, |row| {
            let at = |nth, column| [self.first[0], channel + nth, y + row, x + column];
            let (start, zero) = (((top + row) * spans[1] + left) * self.lanes, 0.like(row));
            if self.lanes == 1 {
                self.copy(input, (at(zero, zero), 3), (&pixels, start), columns);
            } else if is_innermost {
                builder.repeat(columns, |column| {
                    self.copy(
                        input,
                        (at(zero, column), 1),
                        (&pixels, start + column * self.lanes),
                        channels,
                    );
                });
            } else {
                let planes = Buffer::of(builder, self.dtype, self.lanes * spans[1]);
                builder.repeat(channels, |nth| {
                    self.copy(input, (at(nth, zero), 3), (&planes, nth * spans[1]), columns);
                });
                let from = planes.rows(0, zero, spans[1]);
                pixels.rows(0, start, self.lanes).transpose_from(from, [channels, columns], 1);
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
