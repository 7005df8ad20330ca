//! `softmax(f(q @ k.T)) @ v`, with score functions and mask functions.

use kernweave::prelude::*;
use rand::RngExt;

use super::operand::{Operand, Placement, dot};
use super::{Problem, indices};
use crate::support::*;

cases! {
    CHECK: the_random_problems_match_f64_unfused;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Score {
    Scaled,
    Negated,
    /// Divided by a number in memory.
    Tempered,
    SoftCapped,
    /// A slope for each head, times the distance between positions.
    Alibi,
    /// A `#[device]` function, which also takes a scalar.
    Leaky,
    /// With the axes that it is broadcast along.
    Biased([bool; 4]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mask {
    None,
    Causal,
    /// So many keys before the query's own position. The first query sees none.
    Window(usize),
    /// A length for each batch row, as zeros and -∞ that are added.
    Padding,
    /// A `bool` matrix, and whether it is stored transposed. The third query sees nothing.
    Stored(bool),
    /// A causal matrix to add, with -∞ or with the least finite number. The third query has only that.
    Added {
        is_finite: bool,
    },
}

#[derive(Clone, Debug)]
pub(super) struct Written {
    pub seed: u64,
    pub dtype: DType,
    /// The batch, the heads of the keys, and those of the queries for each.
    pub outer: [usize; 3],
    pub lengths: [usize; 2],
    pub widths: [usize; 2],
    pub placement: Placement,
    pub score: Score,
    pub mask: Mask,
    /// Whether the scores are cast to `f32`, and the weights back.
    pub in_f32: bool,
}

#[device]
fn leaky(score: f32, slope: f32) -> f32 {
    score.max(0.0) + slope * score.min(0.0)
}

impl Written {
    /// It has up to so many queries and keys.
    pub fn random(seed: u64, longest: usize) -> Self {
        use {Mask::*, Score::*};
        let random = &mut random(seed);
        let biased = Biased([(); 4].map(|()| random.random_bool(0.3)));
        let score =
            [Scaled, SoftCapped, biased, Alibi, Leaky, Negated, Tempered][seed as usize % 7];
        let (window, stored) =
            (Window(random.random_range(1..longest / 2)), Stored(random.random()));
        let mask = [None, Causal, window, Padding, stored, Added { is_finite: random.random() }];
        let width = pick(random, &[8, 40, 64, 64, 96, 128, 128, 256]);
        Self {
            seed,
            dtype: pick(random, &[DType::F16, DType::BF16]),
            outer: [(); 3].map(|()| random.random_range(1..3)),
            lengths: [(); 2].map(|()| {
                random.random_range(3..longest).next_multiple_of(pick(random, &[1, 2, 16, 16]))
            }),
            widths: [width, pick(random, &[width, width, 24])],
            placement: pick(random, &[Placement::ROW_MAJOR, Placement::HEADS_INSIDE]),
            score,
            mask: mask[seed as usize % 6],
            in_f32: score == Leaky || random.random_bool(0.3),
        }
    }

    fn scale(&self) -> f64 {
        // A power of two, which every type holds.
        0.5_f64.powi(self.widths[0].ilog2() as i32 / 2)
    }

    fn shape(&self) -> [usize; 4] {
        [self.outer[0], self.outer[1] * self.outer[2], self.lengths[0], self.lengths[1]]
    }

    fn slope(head: usize) -> f64 {
        0.5_f64.powi(head as i32 + 5)
    }

    fn length(&self, row: usize) -> usize {
        self.lengths[1] / (1 + 2 * row)
    }

    /// The bias, and the stored or added mask.
    fn matrices(&self, random: &mut Random) -> [Operand; 2] {
        let broadcast = if let Score::Biased(axes) = self.score { axes } else { [true; 4] };
        let shape =
            std::array::from_fn(|axis| if broadcast[axis] { 1 } else { self.shape()[axis] });
        let (dtype, hidden) = match self.mask {
            Mask::Added { is_finite: false } => (self.dtype, f64::NEG_INFINITY),
            // In f16 it would not swallow the score.
            Mask::Added { is_finite: true } => {
                (DType::BF16, -f64::from(f32::from_bits(0x7f7f_0000)))
            }
            _ => (DType::Bool, 0.0),
        };
        let mut mask =
            Operand::random(random, dtype, [1, 1, self.lengths[0], self.lengths[1]], 1.0);
        mask.fill_where(hidden, |[.., i, j]| i == 2 || j > i + 9);
        [Operand::random(random, self.dtype, shape, 1.0), mask]
    }

    /// What the softmax takes for the `products`, whose axes are those of [`shape`](Self::shape).
    fn scores<'g>(
        &self,
        device: &Device,
        products: Tensor<'g>,
        [bias, mask]: &[Operand; 2],
    ) -> Tensor<'g> {
        let (graph, [batch, heads, queries, keys]) = (products.graph(), self.shape());
        let is_wide = self.in_f32 || self.mask == Mask::Added { is_finite: true };
        let x = if is_wide { products.cast(DType::F32) } else { products } * self.scale();
        let [i, j] = [graph.arange(queries).reshape([queries, 1]), graph.arange(keys)];
        let listed = |dtype, shape: [usize; 4], values: Vec<f64>| {
            graph.buffer(&upload(device, dtype, &shape, &values))
        };
        let x = match self.score {
            Score::Scaled => x,
            Score::Negated => x * -1.0,
            Score::Tempered => x / listed(x.dtype(), [1; 4], vec![1.5]),
            Score::SoftCapped => 2.0 * (x / 2.0).tanh(),
            Score::Alibi => {
                let slopes =
                    listed(x.dtype(), [1, heads, 1, 1], (0..heads).map(Self::slope).collect());
                x - slopes * ((i - j).abs() >> 3).cast(x.dtype())
            }
            Score::Leaky => leaky::map(x, graph.scalar("slope", 0.25_f32)),
            Score::Biased(_) => x + bias.place(device, graph, Placement::ROW_MAJOR).cast(x.dtype()),
        };
        match self.mask {
            Mask::None => x,
            Mask::Causal => j.gt(i).select(f64::NEG_INFINITY, x),
            Mask::Window(size) => (j.lt(i) & (i - j).le(size as i64)).select(x, f64::NEG_INFINITY),
            Mask::Padding => {
                let lengths = (0..batch).map(|row| self.length(row) as f64).collect();
                let is_seen = j.lt(listed(DType::I64, [batch, 1, 1, 1], lengths));
                x + is_seen.select(0.0, f64::NEG_INFINITY).cast(x.dtype())
            }
            Mask::Stored(is_transposed) => {
                let placement =
                    if is_transposed { Placement::TRANSPOSED } else { Placement::ROW_MAJOR };
                mask.place(device, graph, placement).select(x, f64::NEG_INFINITY)
            }
            Mask::Added { .. } => {
                x + mask.place(device, graph, Placement::ROW_MAJOR).cast(x.dtype())
            }
        }
    }

    /// The same for one product.
    fn score(
        &self,
        product: f64,
        at @ [b, h, i, j]: [usize; 4],
        [bias, mask]: &[Operand; 2],
    ) -> f64 {
        let x = product * self.scale();
        let x = match self.score {
            Score::Scaled => x,
            Score::Negated => -x,
            Score::Tempered => x / 1.5,
            Score::SoftCapped => 2.0 * (x / 2.0).tanh(),
            Score::Alibi => x - Self::slope(h) * (i.abs_diff(j) / 8) as f64,
            Score::Leaky => x.max(x / 4.0),
            Score::Biased(_) => x + bias[at],
        };
        let is_seen = match self.mask {
            Mask::None => true,
            Mask::Causal => j <= i,
            Mask::Window(size) => j < i && i - j <= size,
            Mask::Padding => j < self.length(b),
            Mask::Stored(_) => mask[at] != 0.0,
            Mask::Added { .. } => return x + mask[at],
        };
        if is_seen { x } else { f64::NEG_INFINITY }
    }
}

impl Problem for Written {
    fn dtype(&self) -> DType {
        self.dtype
    }

    fn build(&self, device: &Device) -> (Graph, Vec<f64>) {
        let Self { dtype, outer: [_, key_heads, group], widths, .. } = *self;
        let (random, shape @ [batch, heads, queries, keys]) =
            (&mut random(self.seed), self.shape());
        let q = Operand::random(random, dtype, [batch, heads, queries, widths[0]], 2.0);
        let [k, v] = widths
            .map(|width| Operand::random(random, dtype, [batch, key_heads, keys, width], 1.0));
        let matrices = self.matrices(random);

        let graph = Graph::new();
        let split = |operand: &Operand, [group, length, width]: [usize; 3]| {
            operand
                .place(device, &graph, self.placement)
                .reshape([batch, key_heads, group, length, width])
        };
        let products =
            split(&q, [group, queries, widths[0]]).matmul(split(&k, [1, keys, widths[0]]).t());
        let weights = self.scores(device, products.reshape(shape), &matrices).softmax(3);
        let weights = if weights.dtype() == dtype { weights } else { weights.cast(dtype) };
        let weights = weights.reshape([batch, key_heads, group, queries, keys]);
        graph.output("y", weights.matmul(split(&v, [1, keys, widths[1]])));

        let mut expected = Vec::new();
        for [b, h, i] in indices([batch, heads, queries]) {
            let scores = Vec::from_iter((0..keys).map(|j| {
                self.score(dot(q.row([b, h, i]), k.row([b, h / group, j])), [b, h, i, j], &matrices)
            }));
            let peak = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let weights = scores.iter().map(|score| (score - peak).exp());
            expected.extend(v.mean_of_rows([b, h / group], &Vec::from_iter(weights.enumerate())));
        }
        (graph, expected)
    }
}

/// So the references that the kernels for GPUs are held to mean what the graphs do.
fn the_random_problems_match_f64_unfused(device: &Device) {
    for seed in seeds(14) {
        let problem = Written { widths: [8, 8], in_f32: true, ..Written::random(seed, 16) };
        let (graph, expected) = problem.build(device);
        problem.check(&mut jit(device, &graph), &expected);
    }
}
