//! Attention on tensor cores. Each warp holds 16 rows and their sums as fragments. The group copies
//! keys and values into shared memory a block ahead, and the weights never leave the registers.
//!
//! A row is one query of one head. The heads that share their keys take turns, so that a few queries fill
//! more of a fragment and the keys are read once. If the groups are still too few, they split the keys.

use kernweave_core::backend::Capabilities;
use kernweave_core::ops::ir_type;
use kernweave_core::planner::Program;
use kernweave_jit::build::{IntoValue, Value, Variable, packed};
use kernweave_jit::ir::fragment::{QUAD, RUNS, SIDE, SUM_RUN, place};
use kernweave_jit::ir::{Type, WARP};

use super::AttentionProblem;
use super::join::Parts;
use super::scores::Head;
use super::softmax::{Partial, Softmax, greatest, normalizer};
use super::stages::{Stages, pitch};
use crate::addressing::gcd;
use crate::emit::Emitter;
use crate::network::coordinates;
use crate::reduction::across_lanes;

const MOST_WARPS: usize = 4;
/// With fewer queries, teams start sooner. They read the keys again for each row, which counts from so
/// many bytes for each multiprocessor on.
const FEWEST_QUERIES: usize = 5;
const REREAD_BYTES: usize = 128 << 10;
/// Wider queries and sums would not fit in the registers.
const MAX_WIDTH: usize = 256;
/// The keys in a block, and what the two stages of blocks may take of shared memory.
const MOST_KEYS: usize = 64;
const SHARED_BYTES: usize = 48 << 10;
/// So many groups on a multiprocessor keep memory busy. Where there are half as many, their blocks are larger.
const BUSY_GROUPS: usize = 4;
/// A part has at least so many keys, and so many for each row, whose sums it leaves in memory.
const KEYS_IN_A_PART: usize = 256;
const KEYS_FOR_A_ROW: usize = 8;
const MOST_PARTS: usize = 64;
/// Tensor cores truncate as they add. Over this many keys that costs a quarter of an `f16`'s last bit.
const KEYS_IN_A_CHAIN: usize = 1 << 15;
/// The elements that a lane holds of a fragment.
const HELD: usize = RUNS * SUM_RUN;

pub(super) fn suit(problem: AttentionProblem<'_>, capabilities: Capabilities) -> bool {
    let AttentionProblem { batch, heads, queries, keys, widths, .. } = problem;
    let read = [batch * heads * queries, keys, 2 * (widths[0] + widths[1])];
    let rereads = queries * problem.sharing_heads() > 1
        && read.into_iter().fold(1, usize::saturating_mul) >= REREAD_BYTES * capabilities.units;
    problem.attention.query.dtype.size() == 2
        && (queries >= FEWEST_QUERIES || rereads)
        && widths.iter().all(|&width| width <= MAX_WIDTH)
        && keys_that_fit(problem, SHARED_BYTES.min(capabilities.shared_bytes)) >= SIDE
}

fn keys_that_fit(AttentionProblem { widths, .. }: AttentionProblem<'_>, bytes: usize) -> usize {
    bytes / (2 * 2 * (pitch(widths[0]) + pitch(widths[1])))
}

pub(super) fn program(problem: AttentionProblem<'_>, capabilities: Capabilities) -> Program {
    let (AttentionProblem { batch, heads, queries, keys, .. }, sharing) =
        (problem, problem.sharing_heads());
    let warps = (queries * sharing).div_ceil(SIDE).min(MOST_WARPS);
    let (rows, threads, key_heads) = (warps * SIDE, warps * WARP, heads / sharing);
    let sets = (queries * sharing).div_ceil(rows);

    let (tiles, wanted) = (sets * batch * key_heads, BUSY_GROUPS * capabilities.units);
    let most = (keys / KEYS_IN_A_PART.max(KEYS_FOR_A_ROW * rows)).min(MOST_PARTS);
    let parts = Parts { problem, count: (wanted / tiles).min(most).max(1) };
    let room = SHARED_BYTES * if 2 * tiles * parts.count <= wanted { 2 } else { 1 };
    let fitting = keys_that_fit(problem, room.min(capabilities.shared_bytes));
    let block = (1 << fitting.ilog2()).min(MOST_KEYS).min(keys.next_multiple_of(SIDE));

    parts.program([tiles * parts.count, threads], |emitter| {
        let Emitter { builder, index, .. } = *emitter;
        let [set, batch, part, key_head] =
            coordinates(builder.group_index().cast(index), [sets, batch, parts.count, key_heads]);
        // The last queries of causal attention see the most keys, so they start first.
        let top = ((sets - 1).like(set) - set) * rows;
        let at = [batch, key_head * sharing];
        let (head, thread) = (Head::new(emitter, problem, at), builder.thread_index().cast(index));
        let end = head.visible(((top + (rows - 1)) / sharing).at_most(queries - 1));
        let stages =
            [head.keys, head.values].map(|matrix| Stages::new(matrix, block, thread, threads));
        // Blocks go to the parts in turn, so that all have work however few keys there are on this run.
        let first_key = |nth| (parts.count.like(nth) * nth + part) * block;
        let fetch = |nth| {
            stages.iter().for_each(|stages| stages.fetch(nth, [first_key(nth), end]));
            builder.commit_copies();
        };

        fetch(0.like(end));
        let warp = Warp::new(emitter, problem, at, top);
        let blocks = ((end + (block - 1)) / block + (parts.count - 1) - part) / parts.count;
        let take = |nth| {
            let next = 1.like(nth) + nth;
            // Past the barrier this block has arrived, and every warp is done with the one before.
            builder.await_copies(0);
            builder.barrier();
            builder.when(next.lt(blocks), || fetch(next));
            warp.take(&stages, nth, first_key(nth));
        };
        if keys <= KEYS_IN_A_CHAIN * parts.count {
            builder.repeat(blocks, take);
        } else {
            warp.in_chains(blocks, KEYS_IN_A_CHAIN / block, take);
        }
        warp.finish(emitter, parts, part);
    })
}

/// Past the last row, it repeats that one's work.
struct Row<'b, 'p> {
    head: Head<'b, 'p>,
    query: Value<'b>,
    is_real: Value<'b>,
    visible: Value<'b>,
}

/// One lane of a warp. It has a share of two rows, eight apart, which are its halves.
struct Warp<'b, 'p> {
    problem: AttentionProblem<'p>,
    rows: [Row<'b, 'p>; 2],
    /// This lane's first column in a fragment.
    column: Value<'b>,
    queries: Vec<Vec<Value<'b>>>,
    sums: Vec<[Variable<'b>; HELD]>,
    /// Each total is over this lane's keys alone.
    softmax: [Softmax<'b>; 2],
}

/// The half that a lane's `nth` element of a fragment is in, and its columns from the lane's first.
fn spot(nth: usize) -> (usize, usize) {
    let [row, column] = place(0, nth, SUM_RUN);
    (row / (SIDE / 2), column)
}

/// Combines a value over the four lanes that share a query.
fn across_quad<'b>(own: Value<'b>, combine: fn(Value<'b>, Value<'b>) -> Value<'b>) -> Value<'b> {
    across_lanes(4, 1, vec![own], |ours, theirs| vec![combine(ours[0], theirs[0])])[0]
}

impl<'b, 'p> Warp<'b, 'p> {
    /// For a group whose heads start `at` a batch row and a head, and whose rows start at the `top`.
    fn new(
        emitter: &Emitter<'b>,
        problem: AttentionProblem<'p>,
        at: [Value<'b>; 2],
        top: Value<'b>,
    ) -> Self {
        let (builder, [width, value_width]) = (emitter.builder, problem.widths);
        let (thread, sharing) = (builder.thread_index().cast(top.ty()), problem.sharing_heads());
        let first = top + thread / WARP * SIDE + thread % WARP / QUAD;
        let rows = [first, first + SIDE / 2].map(|nth| {
            let read = nth.at_most(problem.queries * sharing - 1);
            let head = Head::new(emitter, problem, [at[0], at[1] + read % sharing]);
            let query = read / sharing;
            Row { visible: head.visible(query), head, query, is_real: nth.eq(read) }
        });
        let (column, count) = (thread % QUAD * SUM_RUN, gcd(width, SUM_RUN));
        let fragment = |left: usize| {
            let elements = (0..HELD).step_by(count).map(spot).flat_map(|(half, across)| {
                rows[half].head.queries.load(rows[half].query, column + (left + across), count)
            });
            left_factor(problem, &elements.collect::<Vec<_>>())
        };
        let zeros = |_| std::array::from_fn(|_| builder.variable(builder.float(Type::F32, 0.0)));
        Self {
            queries: (0..width).step_by(SIDE).map(fragment).collect(),
            sums: (0..value_width).step_by(SIDE).map(zeros).collect(),
            softmax: [(); 2].map(|()| Softmax::new(builder, Type::F32)),
            problem,
            rows,
            column,
        }
    }

    fn multiply(
        &self,
        left: &[Value<'b>],
        right: &[Value<'b>],
        sums: &[Value<'b>],
    ) -> Vec<Value<'b>> {
        let ty = ir_type(self.problem.attention.query.dtype);
        self.column.builder().multiply_fragments([ty; 2], [left, right, sums])
    }

    /// Has each of many `blocks` taken, and moves the sums into totals after each `chain` of them.
    fn in_chains(&self, blocks: Value<'b>, chain: usize, take: impl FnOnce(Value<'b>)) {
        let (builder, sums) = (blocks.builder(), self.sums.concat());
        let zero = builder.float(Type::F32, 0.0);
        let totals: Vec<_> = sums.iter().map(|_| builder.variable(zero)).collect();
        let whole = [(); 2].map(|()| Softmax::new(builder, Type::F32));
        builder.repeat_in_chains(blocks, chain, take, || {
            let carry = [0, 1].map(|half| whole[half].carry(&self.softmax[half]));
            for (at, (total, sum)) in totals.iter().zip(&sums).enumerate() {
                let (carried, rest) = carry[spot(at % HELD).0](total.get(), sum.get());
                total.set(carried);
                sum.set(rest);
            }
        });
        self.softmax.iter().zip(whole).for_each(|(own, whole)| own.total.set(whole.total.get()));
        sums.iter().zip(totals).for_each(|(sum, total)| sum.set(total.get()));
    }

    /// Adds the `nth` block of keys, which starts at the `first`, to the sums.
    fn take(&self, [keys, values]: &[Stages<'b>; 2], nth: Value<'b>, first: Value<'b>) {
        let scores = self.scores(keys, nth, first);
        let [upper, lower] = [0, 1].map(|half| {
            let own = scores.iter().enumerate().filter(|(at, _)| spot(at % HELD).0 == half);
            let own: Vec<_> = own.map(|(_, &score)| score).collect();
            let peak = across_quad(greatest(own.iter().copied()), |a, b| greatest([a, b]));
            self.softmax[half].advance(peak, &own)
        });
        let (shrink, pairs) =
            ([upper.0, lower.0], upper.1.chunks(SUM_RUN).zip(lower.1.chunks(SUM_RUN)));
        let weights: Vec<_> = pairs.flat_map(|(upper, lower)| [upper, lower].concat()).collect();
        // Sums lie in a lane as the elements of a left factor do.
        let weights: Vec<_> =
            weights.chunks(HELD).map(|it| left_factor(self.problem, it)).collect();

        let shrunk = |sums: &[Variable<'b>; HELD]| {
            (0..HELD).map(|at| sums[at].get() * shrink[spot(at).0]).collect()
        };
        let mut sums: Vec<Vec<_>> = self.sums.iter().map(shrunk).collect();
        for (down, weights) in weights.iter().enumerate() {
            for (across, sums) in sums.iter_mut().enumerate() {
                *sums = self.multiply(weights, &values.factor(nth, [down, across], false), sums);
            }
        }
        self.sums.iter().flatten().zip(sums.concat()).for_each(|(variable, sum)| variable.set(sum));
    }

    /// This lane's scores for the `nth` block, fragment by fragment.
    fn scores(&self, keys: &Stages<'b>, nth: Value<'b>, first: Value<'b>) -> Vec<Value<'b>> {
        let mut products = vec![vec![nth.builder().float(Type::F32, 0.0); HELD]; keys.block / SIDE];
        for (across, query) in self.queries.iter().enumerate() {
            for (down, sums) in products.iter_mut().enumerate() {
                *sums = self.multiply(query, &keys.factor(nth, [down, across], true), sums);
            }
        }
        let first = first + self.column;
        let score = |(at, product)| {
            let (half, across) = spot(at % HELD);
            let Row { ref head, query, visible, .. } = self.rows[half];
            head.score(product, [query, first + (at / HELD * SIDE + across)], visible)
        };
        products.concat().into_iter().enumerate().map(score).collect()
    }

    /// Stores the results, or leaves its sums as one `part` of them.
    fn finish(&self, emitter: &Emitter<'b>, parts: Parts<'_>, part: Value<'b>) {
        let (width, count) = (self.problem.widths[1], gcd(self.problem.widths[1], SUM_RUN));
        let totals = self.softmax.each_ref().map(|it| across_quad(it.total.get(), |a, b| a + b));
        let normalize = totals.map(normalizer);
        for (nth, sums) in self.sums.iter().enumerate() {
            for at in (0..HELD).step_by(count) {
                let (half, across) = spot(at);
                let (row, column) = (&self.rows[half], self.column + (nth * SIDE + across));
                emitter.builder.when(row.is_real & column.lt(width), || {
                    let sums = sums[at..][..count].iter().map(|sum| sum.get());
                    if parts.count == 1 {
                        let means = Vec::from_iter(sums.map(&normalize[half]));
                        return row.head.finish(emitter, [row.query, column], &means);
                    }
                    let (peak, total) = (self.softmax[half].peak.get(), totals[half]);
                    let nth = row.head.number_of(row.query) * parts.count + part;
                    for (across, sum) in sums.enumerate() {
                        parts.store(emitter, nth, column + across, Partial { peak, total, sum });
                    }
                });
            }
        }
    }
}

/// Rounds a lane's `elements` of a fragment to the queries' type, and packs them.
fn left_factor<'b>(problem: AttentionProblem<'_>, elements: &[Value<'b>]) -> Vec<Value<'b>> {
    let ty = ir_type(problem.attention.query.dtype);
    elements.chunks(SUM_RUN).map(|pair| packed(&[pair[0].cast(ty), pair[1].cast(ty)])).collect()
}
