//! Adds up the sums of the threads that share a column: by shuffles in a warp, and then through
//! shared memory, which also deals the totals out evenly for the epilogue.

use kernweave_core::ops::Lane;
use kernweave_jit::build::{IntoValue, Value};
use kernweave_jit::ir::{Space, WARP};

use super::Gemv;
use crate::emit::Emitter;
use crate::planes::Planes;

/// Has some thread call `finish` with each row, column in the group, and total. `sums` are those of
/// the thread at this `place`, row by row.
pub(super) fn each_total<'b>(
    emitter: &Emitter<'b>,
    gemv: &Gemv<'_>,
    place: [Value<'b>; 2],
    mut sums: Vec<Lane<'b>>,
    finish: impl FnOnce(Value<'b>, Value<'b>, Lane<'b>),
) {
    let (builder, Gemv { axes, tiling, .. }) = (emitter.builder, gemv);
    let thread = builder.thread_index().cast(place[0].ty());
    let spacing = if tiling.along == 0 { 1 } else { tiling.threads[1] };
    let in_warp = tiling.threads[0].min(WARP / spacing);

    // Partners take half of the sums each where they can, which halves the shuffles that follow.
    let (mut first, mut stores) = (0.like(thread), builder.constant(true.into()));
    for distance in (0..in_warp.ilog2()).map(|bit| spacing << bit) {
        let (partner, upper) = (thread ^ distance, (thread & distance).ne(0));
        if sums.len().is_multiple_of(2) {
            let (low, high) = sums.split_at(sums.len() / 2);
            let traded = |(&low, &high)| {
                add(select(upper, high, low), shuffle(select(upper, low, high), partner))
            };
            sums = low.iter().zip(high).map(traded).collect();
            first = first + upper.cast(first.ty()) * sums.len();
        } else {
            sums = sums.into_iter().map(|sum| add(sum, shuffle(sum, partner))).collect();
            stores = stores & !upper;
        }
    }

    let (width, columns, warps) = (tiling.tile[1], tiling.columns(), tiling.threads[0] / in_warp);
    let len = axes.rows * columns;
    let totals = Planes::new(builder, Space::Shared, axes.sum_type, warps * len);
    builder.when(stores, || {
        let corner = place[0] / in_warp * len + place[1] * width;
        for (nth, &sum) in sums.iter().enumerate() {
            let nth = first + nth;
            totals.store(corner + nth / width * columns + nth % width, sum);
        }
    });
    deal_out(emitter, gemv, &totals, [warps, columns], finish);
}

/// The same for the `totals` that have just been stored in so many `parts`, with rows of this `pitch`.
pub(super) fn deal_out<'b>(
    emitter: &Emitter<'b>,
    gemv: &Gemv<'_>,
    totals: &Planes<'b>,
    [parts, pitch]: [usize; 2],
    finish: impl FnOnce(Value<'b>, Value<'b>, Lane<'b>),
) {
    let (builder, Gemv { axes, tiling, .. }) = (emitter.builder, gemv);
    let (thread, columns) = (builder.thread_index().cast(emitter.index), tiling.columns());
    let len = axes.rows * columns;
    builder.barrier();
    builder.repeat(len.div_ceil(tiling.threads()).like(thread), |pass| {
        let at = pass * tiling.threads() + thread;
        builder.when(at.lt(len), || {
            let (row, column) = (at / columns, at % columns);
            let first = at + row * (pitch - columns);
            let others = (1..parts).map(|part| totals.load(first + part * axes.rows * pitch));
            finish(row, column, others.fold(totals.load(first), add));
        });
    });
}

pub(super) fn add<'b>(a: Lane<'b>, b: Lane<'b>) -> Lane<'b> {
    by_parts(a, b, |a, b| a + b)
}

pub(super) fn select<'b>(condition: Value<'b>, then: Lane<'b>, otherwise: Lane<'b>) -> Lane<'b> {
    by_parts(then, otherwise, |then, otherwise| condition.select(then, otherwise))
}

fn shuffle<'b>(element: Lane<'b>, thread: Value<'b>) -> Lane<'b> {
    Lane::from_parts(&element.parts().iter().map(|part| part.shuffle(thread)).collect::<Vec<_>>())
}

fn by_parts<'b>(
    a: Lane<'b>,
    b: Lane<'b>,
    join: impl Fn(Value<'b>, Value<'b>) -> Value<'b>,
) -> Lane<'b> {
    let parts = a.parts().into_iter().zip(b.parts()).map(|(a, b)| join(a, b));
    Lane::from_parts(&parts.collect::<Vec<_>>())
}
