//! Convolutions that mix channels. A row of a window lies in one piece among the padded pixels,
//! so the product's micro-kernel reads its left side from there, and nothing is copied for each tap.

use kernweave_core::ops::ir_type;
use kernweave_jit::build::{IntoValue, TileProduct, Value};

use super::Tile;
use crate::loops::Buffer;
use crate::matmul::panel_for;
use crate::network::coordinates;

impl<'b> Tile<'_, 'b> {
    /// Each group has so many `filters`, and a `strip` of columns has its sums in registers together.
    pub fn filter(&self, weights: usize, filters: usize, strip: usize) {
        let (window, builder, zero) =
            (self.problem.window, self.emitter.builder, 0.like(self.first[0]));
        let (lanes, panel, width) = (self.lanes, panel_for(filters, self.dtype), self.shape[1]);
        let channels = [self.first[1] / filters * lanes, lanes.like(zero)];
        let pixels = self.pixels(channels, builder.float(ir_type(self.dtype), 0.0));
        let weights = self.panel(weights, panel);
        let sums = Buffer::of(builder, self.dtype, width * panel);
        let together = if window.dilation[1] == 1 { window.size[1] } else { 1 };
        let [filters, rows, columns] = self.count;
        builder.repeat(rows, |row| {
            builder.repeat((columns + (strip - 1)) / strip, |across| {
                builder.repeat((window.size[0] * window.size[1] / together).like(zero), |nth| {
                    let place =
                        self.place([row, across * strip], coordinates(nth * together, window.size));
                    let product = TileProduct {
                        sums: sums.rows(0, across * (strip * panel), panel),
                        left: pixels.rows(0, place, window.stride[1] * lanes),
                        left_step: 1,
                        right: weights.rows(0, nth * (together * lanes * panel), panel),
                        rows: strip,
                        columns: panel,
                        depth: (together * lanes).like(zero),
                        adds: nth.gt(0),
                        ahead: None,
                    };
                    product.multiply();
                });
            });
            if self.problem.channels_last {
                return builder.repeat(columns, |column| {
                    builder.repeat_simd(filters, |filter| {
                        self.finish([filter, row, column], sums.load(column * panel + filter)[0]);
                    });
                });
            }
            let planes = Buffer::of(builder, self.dtype, panel * width);
            planes.rows(0, zero, width).transpose_from(
                sums.rows(0, zero, panel),
                [columns, filters],
                1,
            );
            builder.repeat(filters, |filter| {
                builder.repeat_simd(columns, |column| {
                    self.finish([filter, row, column], planes.load(filter * width + column)[0]);
                });
            });
        });
    }

    /// The tile's filters, with a row of this `width` for each tap and channel.
    fn panel(&self, operand: usize, width: usize) -> Buffer<'b> {
        let (builder, [height, across]) = (self.emitter.builder, self.problem.window.size);
        let depth = height * across * self.lanes;
        let panel = Buffer::zeros(builder, self.dtype, depth * width);
        builder.repeat(depth.like(self.first[0]), |k: Value<'b>| {
            let [y, x, channel] = coordinates(k, [height, across, self.lanes]);
            self.copy(
                operand,
                ([self.first[1], channel, y, x], 0),
                (&panel, k * width),
                self.count[0],
            );
        });
        panel
    }
}
