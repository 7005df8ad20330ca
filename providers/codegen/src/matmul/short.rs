//! Many short rows times a narrow matrix on a GPU, as in a batch of tiny products or a transform of points.
//!
//! A thread takes a few neighbouring results and all of K. Its neighbours read the same factors, which the
//! L1 cache shares, so it needs no shared memory and no barrier.

use std::sync::Arc;

use kernweave_core::ops::Lane;
use kernweave_jit::ir::Kernel;

use super::{matrix_run, multiply_add, zero};
use crate::addressing::common_multiple;
use crate::emit::kernel;
use crate::region::{Product, Region};

/// Of K, and of the columns.
const LONGEST: usize = 16;
/// With fewer rows in all, a GEMV's groups are few enough to cost nothing.
const FEWEST_ROWS: usize = 256;
const WIDEST_RUN: usize = 4;
const THREADS: usize = 256;

pub(crate) fn is_short(product: &Product) -> bool {
    product.k.max(product.n) <= LONGEST && product.batch * product.m >= FEWEST_ROWS
}

pub(crate) fn short(region: &Region, product: &Product) -> Arc<Kernel> {
    let Product { m, n, k, sides, sum_type, .. } = *product;
    let [depth, width] = [k, n].map(|len| common_multiple([len, WIDEST_RUN]));
    let runs = region.len() / width;
    kernel(region, "_short", runs.div_ceil(THREADS), THREADS, 0, |emitter| {
        let (builder, index) = (emitter.builder, emitter.index);
        let run = builder.group_index().cast(index) * THREADS + builder.thread_index().cast(index);
        builder.when(run.lt(runs), || {
            let (line, column) = (run / (n / width), run % (n / width) * width);
            let (batch, row, inner) = (line / m, line % m, |at| builder.integer(index, at));
            let load = |side: usize, at, count| {
                let lanes =
                    emitter.load(sides[side], count, &|_, it| matrix_run(it, batch, at, 1, count));
                lanes.into_iter().map(|lane: Lane<'_>| lane.to(sum_type))
            };
            let left = (0..k).step_by(depth).flat_map(|at| load(0, [row, inner(at)], depth));
            let sums =
                left.enumerate().fold(vec![zero(builder, sum_type); width], |sums, (at, a)| {
                    load(1, [inner(at), column], width)
                        .zip(sums)
                        .map(|(b, sum)| multiply_add(a, b, sum))
                        .collect()
                });
            emitter.evaluate(width, &sums, |_, it| matrix_run(it, batch, [row, column], 1, width));
        });
    })
}
