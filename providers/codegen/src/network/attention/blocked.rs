//! Attention on a CPU, as two blocked products with a running softmax between them.
//!
//! Both are computed transposed, so that each lane of a vector is one query. The softmax then needs
//! nothing from other lanes, and keys and values are read as they lie.

use std::sync::Arc;

use kernweave_core::backend::Capabilities;
use kernweave_core::provider::DType;
use kernweave_jit::build::{IntoValue, LONGEST_CHAIN, Rows, TileProduct, Value};
use kernweave_jit::ir::{Function, Kernel};

use super::AttentionProblem;
use super::scores::Head;
use super::softmax::{base, normalizer};
use crate::emit::{Emitter, launch};
use crate::loops::{Buffer, even_part};
use crate::matmul::{panel_for, strip_for};
use crate::network::coordinates;

/// With fewer queries, most lanes would be idle.
const FEWEST_QUERIES: usize = 3;
/// The keys whose scores for a panel of queries stay in the first-level cache.
const BLOCK_KEYS: usize = 96;
/// The panels of queries that share the conversion of keys and values.
const MOST_PANELS: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Blocked<'p> {
    problem: AttentionProblem<'p>,
    dtype: DType,
    /// The queries in a panel, and in a group.
    panel: usize,
    queries: usize,
    /// The keys in a block, and the room for a value.
    keys: usize,
    value_room: usize,
    /// Of keys, and of a value's elements.
    strips: [usize; 2],
}

/// A group's arrays. Those with a row for each element of a query or a value hold panel after panel.
struct Arrays<'b> {
    queries: Buffer<'b>,
    sums: Buffer<'b>,
    keys: Buffer<'b>,
    values: Buffer<'b>,
    /// A row for each key: its scores for one panel, and then its weights.
    scores: Buffer<'b>,
    /// For each query: the greatest score so far, and the total of the weights, which are relative to it.
    softmax: Buffer<'b>,
    /// A panel of queries or of results, with a row for each.
    staged: Buffer<'b>,
}

impl<'p> Blocked<'p> {
    /// `None` if the problem does not suit it.
    pub fn new(problem: AttentionProblem<'p>, capabilities: Capabilities) -> Option<Self> {
        let AttentionProblem { batch, heads, queries, keys, widths, .. } = problem;
        let dtype = problem.attention.query.dtype.computed_in();
        let strips = [strip_for(keys), strip_for(widths[1])];
        let (panel, block) = (panel_for(queries, dtype), even_part(keys, BLOCK_KEYS, strips[0]));
        let value_room = widths[1].next_multiple_of(strips[1]);
        let both = widths[0] + value_room;
        let room = capabilities.private_bytes / dtype.size();
        let fitting = room.checked_sub((block + panel) * both + block * panel)? / (both + 2);
        let share = (batch * heads * queries).div_ceil(2 * capabilities.units);
        let in_group = even_part(queries, fitting.min(share).min(MOST_PANELS * panel), panel);
        let suits = !capabilities.thread_groups
            && queries >= FEWEST_QUERIES
            && fitting >= panel
            && keys.div_ceil(block) <= LONGEST_CHAIN;
        suits.then_some(Self {
            problem,
            dtype,
            panel,
            queries: in_group,
            keys: block,
            value_room,
            strips,
        })
    }

    pub fn kernel(self) -> Arc<Kernel> {
        let AttentionProblem { region, batch, heads, queries, widths, .. } = self.problem;
        let grid = [batch, heads, queries.div_ceil(self.queries)];
        launch(region, grid.iter().product(), 1, |emitter| {
            let builder = emitter.builder;
            let [batch, head, set] = coordinates(builder.group_index().cast(emitter.index), grid);
            let (head, arrays) =
                (Head::new(emitter, self.problem, [batch, head]), self.arrays(emitter));
            let first = set * self.queries;
            let count = (queries.like(first) - first).at_most(self.queries);
            // Gives each panel's place in the group, its first query and how many it has.
            let each_panel = |body: &dyn Fn([Value<'_>; 3])| {
                builder.repeat((count + (self.panel - 1)) / self.panel, |nth| {
                    let at = nth * self.panel;
                    body([at, first + at, (count - at).at_most(self.panel)]);
                });
            };
            each_panel(&|panel| self.pack_queries(emitter, &head, &arrays, panel));
            let end = head.visible(first + count - 1);
            builder.repeat((end + (self.keys - 1)) / self.keys, |block| {
                let key = block * self.keys;
                let (zero, rows) = (0.like(key), (end - key).at_most(self.keys));
                let [key_shape, value_shape] = widths.map(|width| [rows, width.like(key)]);
                head.keys.copy(emitter, [key, zero], key_shape, (&arrays.keys, zero, widths[0]));
                let values = (&arrays.values, zero, self.value_room);
                head.values.copy(emitter, [key, zero], value_shape, values);
                each_panel(&|panel @ [_, query, count]| {
                    let end = head.visible(query + count - 1);
                    let keys = [key, (end - key).at_most(self.keys)];
                    builder.when(key.lt(end), || self.take(&head, &arrays, panel, keys));
                });
            });
            each_panel(&|panel| self.finish(emitter, &head, &arrays, panel));
        })
    }

    fn arrays<'b>(self, emitter: &Emitter<'b>) -> Arrays<'b> {
        let (builder, ty, width) =
            (emitter.builder, self.problem.sum_type(), self.problem.widths[0]);
        // What lies past an edge is multiplied too, and so must be a number.
        let zeros = |len| Buffer::zeros(builder, self.dtype, len);
        let softmax = Buffer::new(builder, [ty; 2], self.queries);
        softmax.fill(&[f64::NEG_INFINITY, 0.0].map(|it| builder.float(ty, it)));
        Arrays {
            queries: zeros(self.queries * width),
            sums: zeros(self.queries * self.value_room),
            keys: zeros(self.keys * width),
            values: zeros(self.keys * self.value_room),
            scores: Buffer::of(builder, self.dtype, self.keys * self.panel),
            staged: Buffer::of(builder, self.dtype, self.panel * width.max(self.value_room)),
            softmax,
        }
    }

    fn pack_queries<'b>(
        self,
        emitter: &Emitter<'b>,
        head: &Head<'b, '_>,
        Arrays { queries, staged, .. }: &Arrays<'b>,
        [at, query, count]: [Value<'b>; 3],
    ) {
        let (width, zero) = (self.problem.widths[0], 0.like(at));
        let shape = [count, width.like(at)];
        head.queries.copy(emitter, [query, zero], shape, (staged, zero, width));
        queries.rows(0, at * width, self.panel).transpose_from(
            staged.rows(0, zero, width),
            shape,
            1,
        );
    }

    /// Takes some keys into the sums of a panel of queries.
    fn take<'b>(
        self,
        head: &Head<'b, '_>,
        arrays: &Arrays<'b>,
        panel @ [at, ..]: [Value<'b>; 3],
        keys @ [_, depth]: [Value<'b>; 2],
    ) {
        let (builder, width, zero) = (at.builder(), self.problem.widths[0], 0.like(at));
        let multiply = |sums, left, left_step, right, (rows, depth), adds: bool| {
            let (columns, adds) = (self.panel, builder.constant(adds.into()));
            TileProduct { sums, left, left_step, right, rows, columns, depth, adds, ahead: None }
                .multiply();
        };
        let scores =
            |key: Value<'b>| -> Rows<'b> { arrays.scores.rows(0, key * self.panel, self.panel) };
        let [strip, value_strip] = self.strips;
        builder.repeat((depth + (strip - 1)) / strip, |nth| {
            let left = arrays.keys.rows(0, nth * strip * width, width);
            let right = arrays.queries.rows(0, at * width, self.panel);
            multiply(scores(nth * strip), left, 1, right, (strip, width.like(at)), false);
        });
        self.weigh(head, arrays, panel, keys);
        builder.repeat((self.value_room / value_strip).like(at), |nth| {
            let first = nth * value_strip;
            let sums = arrays.sums.rows(0, at * self.value_room + first * self.panel, self.panel);
            let left = arrays.values.rows(0, first, 1);
            multiply(sums, left, self.value_room, scores(zero), (value_strip, depth), true);
        });
    }

    /// Turns products into weights, and shrinks the earlier ones where a score is above the peak.
    fn weigh<'b>(
        self,
        head: &Head<'b, '_>,
        Arrays { scores, sums, softmax, .. }: &Arrays<'b>,
        [at, query, count]: [Value<'b>; 3],
        [first_key, keys]: [Value<'b>; 2],
    ) {
        let (builder, all_keys, lanes) = (at.builder(), self.problem.keys, self.panel.like(at));
        let [peaks, totals, shrinks] =
            [(); 3].map(|()| Buffer::of(builder, self.dtype, self.panel));
        let each_row = |rows: Value<'b>, lanes, body: &dyn Fn(Value<'b>, Value<'b>, Value<'b>)| {
            builder.repeat(rows, |row| {
                builder.repeat_simd(lanes, |lane| body(row, lane, row * self.panel + lane));
            });
        };
        builder.repeat_simd(lanes, |lane| peaks.store(lane, &softmax.load(at + lane)));
        let score = |visible: &dyn Fn(Value<'b>) -> Value<'b>| {
            // Only a mask has nothing for the lanes past the last query.
            let lanes = if self.problem.attention.mask.is_some() { count } else { lanes };
            each_row(keys, lanes, &|key, lane, place| {
                let key = (first_key + key).within((0, all_keys as i128 - 1));
                let score =
                    head.score(scores.load(place)[0], [query + lane, key], visible(query + lane));
                // A NaN is passed over, and reaches the result through its weight.
                let peak = peaks.load(lane)[0];
                peaks.store(lane, &[score.gt(peak).select(score, peak)]);
                scores.store(place, &[score]);
            });
        };
        let hides_some = builder.constant(self.problem.attention.causal.into())
            & head.visible(query).lt(first_key + keys);
        builder.branch(
            hides_some,
            || score(&|it| head.visible(it)),
            || score(&|it| all_keys.like(it)),
        );

        totals.clear();
        each_row(keys, lanes, &|_, lane, place| {
            let weight = (scores.load(place)[0] - base(peaks.load(lane)[0])).apply(Function::Exp);
            totals.store(lane, &[totals.load(lane)[0] + weight]);
            scores.store(place, &[weight]);
        });
        builder.repeat_simd(lanes, |lane| {
            let (old, peak) = (softmax.load(at + lane), peaks.load(lane)[0]);
            let shrink = (old[0] - base(peak)).apply(Function::Exp);
            softmax.store(at + lane, &[peak, old[1] * shrink + totals.load(lane)[0]]);
            shrinks.store(lane, &[shrink]);
        });
        each_row(self.value_room.like(at), lanes, &|_, lane, place| {
            let place = at * self.value_room + place;
            sums.store(place, &[sums.load(place)[0] * shrinks.load(lane)[0]]);
        });
    }

    fn finish<'b>(
        self,
        emitter: &Emitter<'b>,
        head: &Head<'b, '_>,
        Arrays { sums, staged, softmax, .. }: &Arrays<'b>,
        [at, query, count]: [Value<'b>; 3],
    ) {
        let (builder, width) = (emitter.builder, self.problem.widths[1]);
        let from = sums.rows(0, at * self.value_room, self.panel);
        staged.rows(0, 0.like(at), width).transpose_from(from, [width.like(at), count], 1);
        builder.repeat(count, |row| {
            let mean = normalizer(softmax.load(at + row)[1]);
            builder.repeat_simd(width.like(at), |column| {
                let sum = staged.load(row * width + column)[0];
                head.finish(emitter, [query + row, column], &[mean(sum)]);
            });
        });
    }
}
