//! Kernels in which each thread walks its own window: pooling, and a CPU's convolutions whose groups have
//! too few output channels to be products, such as depthwise ones.

use std::sync::Arc;

use kernweave_core::backend::Capabilities;
use kernweave_core::ops::{Lane, ir_type};
use kernweave_core::provider::network::{Convolution, Pooling, PoolingKind, Strided, Window};
use kernweave_jit::build::{IntoValue, LongSums, Value, Variable};
use kernweave_jit::ir::Kernel;

use super::{coordinates, images, run};
use crate::addressing::gcd;
use crate::emit::{Emitter, launch};
use crate::operand::WIDEST_ACCESS;
use crate::region::Region;

const THREADS: usize = 256;

/// The pieces that a CPU core takes at a time.
const CPU_GRAIN: usize = 1024;

/// A window with more taps than this stays a loop.
const MOST_UNROLLED: usize = 25;

pub(super) fn pool(
    region: &Region,
    pooling: &Pooling,
    input: usize,
    capabilities: Capabilities,
) -> Arc<Kernel> {
    let Pooling { kind, output, ref window, channels_last, .. } = *pooling;
    let (pieces, is_max) = (Pieces::new(output, channels_last, true), kind == PoolingKind::Max);
    pieces.launch(region, capabilities, |emitter, at| {
        let (builder, input) = (emitter.builder, emitter.arguments[input]);
        let number = |value| builder.float(ir_type(output.dtype.computed_in()), value);
        let neutral = number(if is_max { f64::NEG_INFINITY } else { 0.0 });
        let totals: Vec<_> = (0..pieces.len).map(|_| builder.variable(neutral)).collect();
        let taps = builder.variable(builder.integer(emitter.index, 0));
        let sums = if is_max { &[] } else { &totals[..] };
        each_tap_in_image(emitter, window, sums, at, input.operand.layout.shape(), |tap| {
            let (run, present) = images::tap(input.operand, window, at, tap, pieces.len);
            for (total, element) in totals.iter().zip(input.load_reals(run)) {
                let (old, new) =
                    (total.get(), present.map_or(element, |it| it.select(element, neutral)));
                total.set(if is_max {
                    (new.gt(old) | new.is_nan()).select(new, old)
                } else {
                    old + new
                });
            }
            taps.set(taps.get() + present.map_or(1.like(at[0]), |it| it.cast(emitter.index)));
        });
        let totals = totals.iter().map(|total| total.get());
        totals
            .map(|total| if is_max { total } else { total / taps.get().cast(total.ty()) })
            .collect()
    })
}

pub(super) fn convolve(
    region: &Region,
    convolution: &Convolution,
    operands: [usize; 2],
    capabilities: Capabilities,
) -> Arc<Kernel> {
    let Convolution { output, ref window, groups, channels_last, .. } = *convolution;
    let (filters, channels) = (output.shape[1] / groups, convolution.weights.shape[1]);
    let pieces = Pieces::new(output, channels_last, filters == 1 && channels == 1);
    pieces.launch(region, capabilities, |emitter, [image, filter, y, x]| {
        let (builder, [input, weights]) =
            (emitter.builder, operands.map(|nth| emitter.arguments[nth]));
        let zero = builder.float(ir_type(output.dtype.computed_in()), 0.0);
        let sums: Vec<_> = (0..pieces.len).map(|_| builder.variable(zero)).collect();
        let by_channel = LongSums::new(sums.clone(), window.size[0] * window.size[1]);
        by_channel.repeat(builder.integer(emitter.index, channels), |channel| {
            let at = [image, filter / filters * channels + channel, y, x];
            each_tap(emitter, window, &sums, |tap| {
                let (pixel, present) = images::tap(input.operand, window, at, tap, pieces.len);
                let factors =
                    run(weights.operand, [filter, channel, tap[0], tap[1]], 0, pieces.len);
                let pairs = input.load_reals(pixel).into_iter().zip(weights.load_reals(factors));
                for (sum, (element, factor)) in sums.iter().zip(pairs) {
                    sum.set(
                        sum.get() + present.map_or(element, |it| it.select(element, zero)) * factor,
                    );
                }
            });
        });
        sums.iter().map(|sum| sum.get()).collect()
    })
}

/// The `body` adds one term to each of the `sums`.
fn each_tap<'b>(
    emitter: &Emitter<'b>,
    window: &Window,
    sums: &[Variable<'b>],
    body: impl FnOnce([Value<'b>; 2]),
) {
    let Emitter { builder, index, .. } = *emitter;
    let [rows, columns] = window.size.map(|size| builder.integer(index, size));
    if window.size[0] * window.size[1] <= MOST_UNROLLED {
        builder.repeat_unrolled(rows, |y| builder.repeat_unrolled(columns, |x| body([y, x])));
    } else {
        over_rectangle([rows, columns], window, sums, body);
    }
}

fn over_rectangle<'b>(
    [rows, columns]: [Value<'b>; 2],
    window: &Window,
    sums: &[Variable<'b>],
    body: impl FnOnce([Value<'b>; 2]),
) {
    let [by_row, by_tap] = [window.size[1], 1].map(|terms| LongSums::new(sums.to_vec(), terms));
    by_row.repeat(rows, |y| by_tap.repeat(columns, |x| body([y, x])));
}

/// As [`each_tap`], for the `output` element, but a large window skips its taps in the padding: there
/// may be any number of them. `input` is the shape of the images.
fn each_tap_in_image<'b>(
    emitter: &Emitter<'b>,
    window: &Window,
    sums: &[Variable<'b>],
    output: [Value<'b>; 4],
    input: &[usize],
    body: impl FnOnce([Value<'b>; 2]),
) {
    if window.pad == [0, 0] || window.size[0] * window.size[1] <= MOST_UNROLLED {
        return each_tap(emitter, window, sums, body);
    }
    let [[top, rows], [left, columns]] =
        [0, 1].map(|axis| images::taps_in_image(window, axis, output[2 + axis], input[2 + axis]));
    over_rectangle([rows, columns], window, sums, |[y, x]| body([top + y, left + x]));
}

/// The output in memory's order, cut into neighbouring channels of one pixel.
#[derive(Clone, Copy)]
struct Pieces {
    output: Strided,
    channels_last: bool,
    len: usize,
}

impl Pieces {
    /// A piece can have several channels if each comes from the input's channel of the same number.
    fn new(output: Strided, channels_last: bool, channel_by_channel: bool) -> Self {
        let most = if channels_last && channel_by_channel {
            WIDEST_ACCESS / output.dtype.size()
        } else {
            1
        };
        Self { output, channels_last, len: gcd(most, output.shape[1]) }
    }

    /// `compute` gives the elements of the piece that starts at a place, which is indexed NCHW.
    fn launch(
        self,
        region: &Region,
        capabilities: Capabilities,
        compute: impl for<'b> FnOnce(&Emitter<'b>, [Value<'b>; 4]) -> Vec<Value<'b>>,
    ) -> Arc<Kernel> {
        let count = region.len() / self.len;
        let [threads, each] =
            if capabilities.thread_groups { [THREADS, 1] } else { [1, CPU_GRAIN.min(count)] };
        launch(region, count.div_ceil(threads * each), threads, |emitter| {
            let Emitter { builder, index, .. } = *emitter;
            let thread =
                builder.group_index().cast(index) * threads + builder.thread_index().cast(index);
            builder.repeat(builder.integer(index, each), |nth| {
                let piece = thread * each + nth;
                builder.when(piece.lt(count), || {
                    let at = self.locate(piece);
                    let lanes: Vec<_> = compute(emitter, at).into_iter().map(Lane::Real).collect();
                    emitter.evaluate(self.len, &lanes, |_, operand| {
                        images::result(operand, self.channels_last, at, 1, self.len)
                    });
                });
            });
        })
    }

    fn locate(self, piece: Value<'_>) -> [Value<'_>; 4] {
        let [images, channels, height, width] = self.output.shape;
        if !self.channels_last {
            return coordinates(piece, self.output.shape);
        }
        let [image, y, x, nth] = coordinates(piece, [images, height, width, channels / self.len]);
        [image, nth * self.len, y, x]
    }
}
