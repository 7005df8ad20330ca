//! Attention on a CPU for a few queries, as in decoding. A core takes the queries of several heads that
//! share their keys, so those are read and converted once. Each lane of a vector is a key, and then an
//! element of a value.

use std::sync::Arc;

use kernweave_core::backend::Capabilities;
use kernweave_core::provider::DType;
use kernweave_jit::build::{IntoValue, LONGEST_CHAIN, TileProduct, Value};
use kernweave_jit::ir::{Function, Kernel};

use super::AttentionProblem;
use super::scores::Head;
use super::softmax::{base, normalizer};
use crate::emit::{Emitter, launch};
use crate::loops::{Buffer, FOLDED_LANES, even_part};
use crate::matmul::{panel_for, strip_for};
use crate::network::coordinates;

/// With more queries, or fewer keys for each, the queries fill a vector's lanes better than the keys do.
const MOST_QUERIES: usize = 8;
const KEYS_FOR_A_QUERY: usize = 4;
/// With fewer keys, most lanes would be idle.
const FEWEST_KEYS: usize = 8;
/// The most queries of a group, over all its heads.
const MOST_ROWS: usize = 32;
/// The keys that are converted at a time. They stay in the first-level cache.
const PANEL_KEYS: usize = 32;
/// The keys of one step of the softmax.
const BLOCK_KEYS: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct FewQueries<'p> {
    problem: AttentionProblem<'p>,
    dtype: DType,
    group_heads: usize,
    block_keys: usize,
    /// The rows, and the elements of a value, that are multiplied at a time.
    strip: usize,
    value_panel: usize,
}

/// A group's arrays. The first five have a row for each query of each head.
struct Arrays<'b> {
    queries: Buffer<'b>,
    /// Of one block: the products, and then the weights.
    scores: Buffer<'b>,
    block_sums: Buffer<'b>,
    sums: Buffer<'b>,
    /// The greatest score so far, the total of the weights, and by how much the last block shrank the earlier ones.
    softmax: Buffer<'b>,
    /// A panel of keys as they lie, and transposed.
    staged: Buffer<'b>,
    keys: Buffer<'b>,
    values: Buffer<'b>,
}

impl<'p> FewQueries<'p> {
    /// `None` if the problem does not suit it.
    pub fn new(problem: AttentionProblem<'p>, capabilities: Capabilities) -> Option<Self> {
        let AttentionProblem { attention, batch, heads, queries, keys, widths, .. } = problem;
        let (dtype, block) =
            (attention.query.dtype.computed_in(), even_part(keys, BLOCK_KEYS, PANEL_KEYS));
        let suits = !capabilities.thread_groups
            && queries <= MOST_QUERIES.min(keys / KEYS_FOR_A_QUERY)
            && keys >= FEWEST_KEYS
            && keys.div_ceil(block) <= LONGEST_CHAIN;
        suits.then_some(())?;
        let sharing = problem.sharing_heads();
        let most = (MOST_ROWS / queries).min(batch * heads / capabilities.units).max(1);
        let with = |heads| {
            let (strip, value_panel) = (strip_for(heads * queries), panel_for(widths[1], dtype));
            Self { problem, dtype, group_heads: heads, block_keys: block, strip, value_panel }
        };
        let divisors = (1..=most).rev().filter(|&heads| sharing.is_multiple_of(heads));
        divisors.map(with).find(|it| it.bytes() <= capabilities.private_bytes)
    }

    fn rows(self) -> usize {
        self.group_heads * self.problem.queries
    }

    fn row_room(self) -> usize {
        self.rows().next_multiple_of(self.strip)
    }

    fn value_room(self) -> usize {
        self.problem.widths[1].next_multiple_of(self.value_panel)
    }

    fn bytes(self) -> usize {
        let (width, value_room) = (self.problem.widths[0], self.value_room());
        let by_row = self.row_room() * (width + self.block_keys + 2 * value_room + 3);
        (by_row + PANEL_KEYS * (2 * width + value_room) + 2 * FOLDED_LANES) * self.dtype.size()
    }

    pub fn kernel(self) -> Arc<Kernel> {
        let AttentionProblem { region, batch, heads, queries, widths, .. } = self.problem;
        let grid = [batch, heads / self.group_heads];
        launch(region, grid.iter().product(), 1, |emitter| {
            let (builder, arrays) = (emitter.builder, self.arrays(emitter));
            let [batch, set] = coordinates(builder.group_index().cast(emitter.index), grid);
            let head =
                |nth| Head::new(emitter, self.problem, [batch, set * self.group_heads + nth]);
            // Gives each row, with its head and its query.
            let each_row = |body: &dyn Fn(Value<'_>, &Head<'_, '_>, Value<'_>)| {
                builder.repeat(self.rows().like(set), |row| {
                    body(row, &head(row / queries), row % queries);
                });
            };
            each_row(&|row, head, query| {
                let to = (&arrays.queries, row * widths[0], 0);
                head.queries.copy(
                    emitter,
                    [query, 0.like(row)],
                    [1, widths[0]].map(|it| it.like(row)),
                    to,
                );
            });
            let first_head = head(0.like(set));
            let end = first_head.visible((queries - 1).like(set));
            builder.repeat((end + (self.block_keys - 1)) / self.block_keys, |block| {
                let keys = [
                    block * self.block_keys,
                    (end - block * self.block_keys).at_most(self.block_keys),
                ];
                self.multiply_keys(emitter, &first_head, &arrays, keys);
                each_row(&|row, head, query| self.weigh(head, &arrays, [row, query], keys));
                self.add_values(emitter, &first_head, &arrays, keys);
            });
            each_row(&|row, head, query| {
                let mean = normalizer(arrays.softmax.load(row)[1]);
                builder.repeat_simd(widths[1].like(row), |column| {
                    let sum = arrays.sums.load(row * self.value_room() + column)[0];
                    head.finish(emitter, [query, column], &[mean(sum)]);
                });
            });
        })
    }

    fn arrays<'b>(self, emitter: &Emitter<'b>) -> Arrays<'b> {
        let (builder, ty, width) =
            (emitter.builder, self.problem.sum_type(), self.problem.widths[0]);
        let buffer = |len| Buffer::of(builder, self.dtype, len);
        // What lies past an edge is multiplied too, and so must be a number.
        let zeros = |len| Buffer::zeros(builder, self.dtype, len);
        let softmax = Buffer::new(builder, [ty; 3], self.rows());
        softmax.fill(&[f64::NEG_INFINITY, 0.0, 0.0].map(|it| builder.float(ty, it)));
        Arrays {
            queries: zeros(self.row_room() * width),
            scores: buffer(self.row_room() * self.block_keys),
            block_sums: buffer(self.row_room() * self.value_room()),
            sums: zeros(self.rows() * self.value_room()),
            softmax,
            staged: buffer(PANEL_KEYS * width),
            keys: zeros(PANEL_KEYS * width),
            values: zeros(PANEL_KEYS * self.value_room()),
        }
    }

    /// Gives each panel's place among some `keys`, and how many it has.
    fn each_panel<'b>([_, count]: [Value<'b>; 2], body: impl FnOnce(Value<'b>, Value<'b>)) {
        count.builder().repeat((count + (PANEL_KEYS - 1)) / PANEL_KEYS, |nth| {
            body(nth * PANEL_KEYS, (count - nth * PANEL_KEYS).at_most(PANEL_KEYS));
        });
    }

    /// Runs a `product` for each strip, given its first row.
    fn each_strip<'b>(self, like: Value<'b>, product: impl FnOnce(Value<'b>) -> TileProduct<'b>) {
        let strips = (self.row_room() / self.strip).like(like);
        like.builder().repeat(strips, |nth| product(nth * self.strip).multiply());
    }

    fn multiply_keys<'b>(
        self,
        emitter: &Emitter<'b>,
        head: &Head<'b, '_>,
        arrays: &Arrays<'b>,
        keys @ [first, _]: [Value<'b>; 2],
    ) {
        let (width, zero) = (self.problem.widths[0], 0.like(first));
        Self::each_panel(keys, |at, count| {
            let (shape, right) = ([count, width.like(at)], arrays.keys.rows(0, zero, PANEL_KEYS));
            head.keys.copy(emitter, [first + at, zero], shape, (&arrays.staged, zero, width));
            right.transpose_from(arrays.staged.rows(0, zero, width), shape, 1);
            self.each_strip(at, |row| TileProduct {
                sums: arrays.scores.rows(0, row * self.block_keys + at, self.block_keys),
                left: arrays.queries.rows(0, row * width, width),
                left_step: 1,
                right,
                rows: self.strip,
                columns: PANEL_KEYS,
                depth: shape[1],
                adds: emitter.builder.constant(false.into()),
                ahead: None,
            });
        });
    }

    /// Turns a row's products into weights.
    fn weigh<'b>(
        self,
        head: &Head<'b, '_>,
        Arrays { scores, softmax, .. }: &Arrays<'b>,
        [row, query]: [Value<'b>; 2],
        [first, count]: [Value<'b>; 2],
    ) {
        let (builder, start, visible) = (row.builder(), row * self.block_keys, head.visible(query));
        builder.repeat_simd(count, |nth| {
            let key = (first + nth).within((0, self.problem.keys as i128 - 1));
            let score = head.score(scores.load(start + nth)[0], [query, key], visible);
            scores.store(start + nth, &[score]);
        });
        let vectors = (count + (FOLDED_LANES - 1)) / FOLDED_LANES;
        let hidden = builder.float(self.problem.sum_type(), f64::NEG_INFINITY);
        builder.repeat(vectors * FOLDED_LANES - count, |nth| {
            scores.store(start + count + nth, &[hidden]);
        });
        // Gives each score's place to `term`, and joins the terms lane by lane and then across the lanes.
        let reduce = |neutral, term: &dyn Fn(Value<'b>) -> Value<'b>, join: Join<'b>| {
            let lanes = Buffer::of(builder, self.dtype, FOLDED_LANES);
            lanes.fill(&[neutral]);
            builder.repeat(vectors, |nth| {
                builder.repeat_simd(FOLDED_LANES.like(nth), |lane| {
                    let term = term(start + nth * FOLDED_LANES + lane);
                    lanes.store(lane, &[join(lanes.load(lane)[0], term)]);
                });
            });
            lanes.fold(0.like(row), [FOLDED_LANES, 1], &|a, b| vec![join(a[0], b[0])])[0]
        };
        let old = softmax.load(row);
        // A NaN is passed over, and reaches the result through its weight.
        let peak = reduce(old[0], &|at| scores.load(at)[0], |a, b| b.gt(a).select(b, a));
        let weight = |at| {
            let weight = (scores.load(at)[0] - base(peak)).apply(Function::Exp);
            scores.store(at, &[weight]);
            weight
        };
        let total = reduce(0.0.like(peak), &weight, |a, b| a + b);
        let shrink = (old[0] - base(peak)).apply(Function::Exp);
        softmax.store(row, &[peak, old[1] * shrink + total, shrink]);
    }

    fn add_values<'b>(
        self,
        emitter: &Emitter<'b>,
        head: &Head<'b, '_>,
        Arrays { scores, block_sums, sums, softmax, values, .. }: &Arrays<'b>,
        keys @ [first, _]: [Value<'b>; 2],
    ) {
        let (builder, panel, room) = (emitter.builder, self.value_panel, self.value_room());
        Self::each_panel(keys, |at, count| {
            builder.repeat((room / panel).like(at), |nth| {
                let (column, start) = (nth * panel, nth * (panel * PANEL_KEYS));
                let width = (self.problem.widths[1].like(at) - column).at_most(panel);
                let to = (values, start, panel);
                head.values.copy(emitter, [first + at, column], [count, width], to);
                self.each_strip(at, |row| TileProduct {
                    sums: block_sums.rows(0, row * room + column, room),
                    left: scores.rows(0, row * self.block_keys + at, self.block_keys),
                    left_step: 1,
                    right: values.rows(0, start, panel),
                    rows: self.strip,
                    columns: panel,
                    depth: count,
                    adds: at.gt(0),
                    ahead: None,
                });
            });
        });
        builder.repeat(self.rows().like(first), |row| {
            let shrink = softmax.load(row)[2];
            builder.repeat_simd(room.like(row), |column| {
                let at = row * room + column;
                sums.store(at, &[sums.load(at)[0] * shrink + block_sums.load(at)[0]]);
            });
        });
    }
}

type Join<'b> = fn(Value<'b>, Value<'b>) -> Value<'b>;
