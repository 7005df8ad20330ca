//! Pooling and depthwise convolution. A row of results takes in a few taps at a time, with vectors
//! across the channels where those are innermost, and otherwise along the row.

use kernweave_core::ops::ir_type;
use kernweave_core::provider::network::PoolingKind;
use kernweave_jit::build::{IntoValue, Value};

use super::{Padded, Taps, Tile};
use crate::loops::Buffer;
use crate::network::{coordinates, images};

/// The taps that one loop takes.
const MOST_UNROLLED: usize = 8;

impl<'b> Tile<'_, 'b> {
    pub fn channel_by_channel(&self) {
        let (Padded { window, taps, .. }, builder, lanes) =
            (self.problem, self.emitter.builder, self.lanes);
        let is_max = matches!(taps, Taps::Pooled(PoolingKind::Max));
        let neutral =
            builder.float(ir_type(self.dtype), if is_max { f64::NEG_INFINITY } else { 0.0 });
        let pixels = self.pixels([self.first[1], self.count[0]], neutral);
        let weights =
            if let Taps::Depthwise { weights } = taps { Some(self.by_tap(weights)) } else { None };
        let totals = Buffer::of(builder, self.dtype, self.shape[1] * lanes);
        let together =
            (1..=MOST_UNROLLED).rfind(|&it| window.size[1].is_multiple_of(it)).unwrap_or(1);
        builder.repeat(self.count[1], |row| {
            totals.fill(&[neutral]);
            builder.repeat((window.size[0] * window.size[1] / together).like(row), |nth| {
                let [down, across] = coordinates(nth * together, window.size);
                self.each_in_row(|column, lane| {
                    let take = |total: Value<'b>, tap: usize| {
                        let pixel =
                            pixels.load(self.place([row, column], [down, across + tap]) + lane)[0];
                        match &weights {
                            Some(it) => {
                                total + pixel * it.load((nth * together + tap) * lanes + lane)[0]
                            }
                            None if is_max => {
                                (pixel.gt(total) | pixel.is_nan()).select(pixel, total)
                            }
                            None => total + pixel,
                        }
                    };
                    let at = column * lanes + lane;
                    totals.store(at, &[(0..together).fold(totals.load(at)[0], take)]);
                });
            });
            self.each_in_row(|column, lane| {
                let mut total = totals.load(column * lanes + lane)[0];
                if weights.is_none() && !is_max {
                    total = total / self.taps_in_image([row, column]).cast(total.ty());
                }
                self.finish([lane, row, column], total);
            });
        });
    }

    /// Gives each column and channel of a row of results.
    fn each_in_row(&self, body: impl FnOnce(Value<'b>, Value<'b>)) {
        let (builder, [channels, _, columns]) = (self.emitter.builder, self.count);
        match self.lanes {
            1 => builder.repeat_simd(columns, |column| body(column, 0.like(column))),
            _ => builder
                .repeat(columns, |column| builder.repeat_simd(channels, |it| body(column, it))),
        }
    }

    /// The weights of the tile's channels, tap by tap.
    fn by_tap(&self, operand: usize) -> Buffer<'b> {
        let (builder, size) = (self.emitter.builder, self.problem.window.size);
        let weights = Buffer::of(builder, self.dtype, size[0] * size[1] * self.lanes);
        builder.repeat((size[0] * size[1]).like(self.first[0]), |tap| {
            let [y, x] = coordinates(tap, size);
            let at = [self.first[1], 0.like(tap), y, x];
            self.copy(operand, (at, 0), (&weights, tap * self.lanes), self.count[0]);
        });
        weights
    }

    fn taps_in_image(&self, result: [Value<'b>; 2]) -> Value<'b> {
        let [rows, columns] = [0, 1].map(|axis| {
            let at = self.first[2 + axis] + result[axis];
            images::taps_in_image(self.problem.window, axis, at, self.image_size(axis))[1]
        });
        rows * columns
    }
}
