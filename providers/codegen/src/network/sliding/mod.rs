//! Convolutions whose groups have few channels or few filters, such as depthwise ones, on a GPU.
//!
//! They make poor products, and loading each window by itself costs more than multiplying it. So a thread
//! holds a tile of pixels for a few filters, and slides the window over them in registers.

mod pixels;
mod tiling;
mod weights;

use std::collections::HashMap;
use std::sync::Arc;

use kernweave_core::backend::Capabilities;
use kernweave_core::ops::{Lane, ir_type};
use kernweave_core::provider::network::Convolution;
use kernweave_jit::build::{LongSums, Value, Variable};
use kernweave_jit::ir::{Kernel, WARP};
use pixels::Pixels;
use tiling::{Tiling, shares_input};
use weights::Weights;

use super::{coordinates, images};
use crate::addressing::{Argument, gcd};
use crate::emit::{Emitter, launch};
use crate::region::Region;

/// Where a warp's lanes take different channels, the L1 cache spares it few loads. Room for only so many
/// threads on a multiprocessor leaves the compiler registers to start those early.
const RESIDENT_THREADS: usize = 512;

/// `operands` are those that hold the input and the weights.
pub(super) fn convolve(
    region: &Region,
    convolution: &Convolution,
    operands: [usize; 2],
    capabilities: Capabilities,
) -> Arc<Kernel> {
    let tiling = &Tiling::new(convolution, capabilities);
    let (all, own) = ([tiling.blocks(convolution), tiling.tiles(convolution)], tiling.group);
    let groups = [0, 1].map(|nth| all[nth].div_ceil(own[nth]));
    let threads = (own[0] * own[1]).next_multiple_of(WARP);
    // Of a block of filters and of a tile, in memory's order.
    fn places(index: Value<'_>, [blocks, tiles]: [usize; 2], by_filters: bool) -> [Value<'_>; 2] {
        if by_filters { [index % blocks, index / blocks] } else { [index / tiles, index % tiles] }
    }
    launch(region, groups[0] * groups[1], threads, |emitter| {
        let Emitter { builder, index, .. } = *emitter;
        if convolution.channels_last && !shares_input(convolution) {
            builder.set_resident_groups((RESIDENT_THREADS / threads) as u32);
        }
        let [input, weights] = operands.map(|nth| emitter.arguments[nth]);
        let (thread, channels_last) =
            (builder.thread_index().cast(index), convolution.channels_last);
        // Groups that read the same input run together.
        let by_filters = channels_last || shares_input(convolution);
        let group = places(builder.group_index().cast(index), groups, by_filters);
        let filters = (group[0] * (own[0] * tiling.filters), [own[0], tiling.filters]);
        let weights = Weights::new(emitter, weights, filters, threads, capabilities);

        let within = places(thread, own, channels_last);
        let [block, tile] = [0, 1].map(|nth| group[nth] * own[nth] + within[nth]);
        builder.when(thread.lt(own[0] * own[1]) & block.lt(all[0]) & tile.lt(all[1]), || {
            let ([image, y, x], [down, across]) =
                (coordinates(tile, tiling.grid(convolution)), tiling.spreads);
            let first = [image, block * tiling.filters, down.first(y), across.first(x)];
            let zero = builder.float(ir_type(convolution.output.dtype.computed_in()), 0.0);
            let sums =
                (0..tiling.filters * down.len() * across.len()).map(|_| builder.variable(zero));
            let tile = Tile { convolution, tiling, input, weights, first, sums: sums.collect() };
            tile.accumulate(emitter);
            tile.store(emitter);
        });
    })
}

/// What one thread computes.
struct Tile<'a, 'b> {
    convolution: &'a Convolution,
    tiling: &'a Tiling,
    input: Argument<'b>,
    weights: Weights<'b>,
    /// Its first output, indexed NCHW.
    first: [Value<'b>; 4],
    /// By row, then column, then filter.
    sums: Vec<Variable<'b>>,
}

impl<'b> Tile<'_, 'b> {
    fn accumulate(&self, emitter: &Emitter<'b>) {
        let [_, channels, rows, columns] = self.convolution.weights.shape;
        let panel @ [panel_channels, panel_rows, panel_columns] = self.tiling.panel;
        let number = |value| emitter.builder.integer(emitter.index, value);
        let [by_line, by_panel] = [columns, panel_columns]
            .map(|taps| LongSums::new(self.sums.clone(), panel_channels * panel_rows * taps));
        let (lines, rest) =
            ([channels / panel_channels, rows / panel_rows], columns % panel_columns);
        by_line.repeat(number(lines[0] * lines[1]), |line| {
            let [channel, row] = coordinates(line, lines);
            let from = |column| [channel * panel_channels, row * panel_rows, column];
            by_panel.repeat(number(columns / panel_columns), |nth| {
                self.add_panel(from(nth * panel_columns), panel);
            });
            self.add_panel(from(number(columns - rest)), [panel_channels, panel_rows, rest]);
        });
    }

    /// Adds so many channels, rows and columns of each window, `from` these on.
    fn add_panel(&self, from: [Value<'b>; 3], [channels, rows, columns]: [usize; 3]) {
        let (Convolution { window, output, groups, weights, .. }, [image, filter, y, x]) =
            (self.convolution, self.first);
        let Tiling { filters, spreads: [down, across], panel, .. } = *self.tiling;
        let (stride, dilation, is_shared) =
            (window.stride, window.dilation, shares_input(self.convolution));
        let corner = [
            image,
            filter / (output.shape[1] / groups) * weights.shape[1] + from[0],
            y * stride[0] + from[1] * dilation[0],
            x * stride[1] + from[2] * dilation[1],
        ];
        let to_next_panel = if panel[2] < window.size[1] { panel[2] * dilation[1] } else { 0 };
        let multiples = [
            if is_shared { channels } else { channels * filters },
            gcd(across.run * stride[1], to_next_panel),
        ];
        let (mut pixels, mut taps) =
            (Pixels::new(self.input, window, corner, multiples), HashMap::new());

        // Each term's pixel, tap and sums. Taking them in the input's order keeps little of it in registers.
        let mut terms = Vec::new();
        for nth in 0..down.len() * across.len() {
            let [y, x] = [down.offset(nth / across.len()), across.offset(nth % across.len())];
            for tap in 0..channels * rows * columns {
                let tap = [tap / (rows * columns), tap / columns % rows, tap % columns];
                let y = y * stride[0] + tap[1] * dilation[0];
                terms.push(([y, x * stride[1] + tap[2] * dilation[1]], tap, nth));
            }
        }
        terms.sort_unstable();
        let mut sums = Vec::from_iter(self.sums.iter().map(|sum| sum.get()));
        for ([y, x], tap, nth) in terms {
            let load = || {
                self.weights.load([filter, from[0] + tap[0], from[1] + tap[1], from[2] + tap[2]])
            };
            let factors = taps.entry(tap).or_insert_with(load);
            for (own, (sum, &factor)) in sums[nth * filters..].iter_mut().zip(&*factors).enumerate()
            {
                *sum = *sum + pixels.get([tap[0] + if is_shared { 0 } else { own }, y, x]) * factor;
            }
        }
        self.sums.iter().zip(sums).for_each(|(variable, sum)| variable.set(sum));
    }

    fn store(&self, emitter: &Emitter<'b>) {
        let (&Convolution { output, channels_last, .. }, [image, filter, y, x]) =
            (self.convolution, self.first);
        let Tiling { filters, spreads: [down, across], piece, .. } = *self.tiling;
        // From one element of a piece to the next in the sums, and from piece to piece.
        let (axis, step, [filter_step, column_step]) =
            if channels_last { (1, 1, [piece, 1]) } else { (3, filters, [1, piece]) };
        for row in 0..down.len() {
            for column in (0..across.len()).step_by(column_step) {
                let (y, x) = (y + down.offset(row), x + across.offset(column));
                let sums = &self.sums[(row * across.len() + column) * filters..];
                emitter.builder.when(y.lt(output.shape[2]) & x.lt(output.shape[3]), || {
                    for own in (0..filters).step_by(filter_step) {
                        let sums = sums[own..].iter().step_by(step).take(piece);
                        let lanes = Vec::from_iter(sums.map(|sum| Lane::Real(sum.get())));
                        let at = [image, filter + own, y, x];
                        emitter.evaluate(piece, &lanes, |_, operand| {
                            images::result(operand, channels_last, at, axis, piece)
                        });
                    }
                });
            }
        }
    }
}
