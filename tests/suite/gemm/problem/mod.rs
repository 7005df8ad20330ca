//! Random products with random epilogues, and what they give in f64.

mod prologues;
mod tails;

use kernweave::prelude::*;
pub use prologues::Prologue;
use rand::RngExt;
use rand::seq::IndexedRandom;
pub use tails::Tail;

use crate::support::*;

#[derive(Clone, Debug)]
pub struct Problem {
    pub seed: u64,
    pub dtypes: [DType; 2],
    /// Batch, M, N and K.
    pub sizes: [usize; 4],
    /// For each side: whether it is contiguous along K.
    pub along_k: [bool; 2],
    /// Whether the sides' lines start on 16 bytes.
    pub aligned: bool,
    /// Two products meet in a gate.
    pub gated: bool,
    pub siblings: usize,
    pub prologues: [Prologue; 2],
    pub tail: Tail,
    /// Those of a grouped product, or zero.
    pub groups: usize,
    /// The K and the factor of a second product that is added.
    pub summand: Option<(usize, f64)>,
    /// The left side is itself a chain of products, each with this K.
    pub links: Vec<usize>,
}

/// One output of a problem.
pub struct Expected {
    name: String,
    values: Vec<f64>,
    tolerance: f64,
    /// What the roundings between steps may add, where they are not fused.
    between_steps: f64,
}

/// A tensor of the product's shape, and its values.
#[derive(Clone)]
struct Known<'g>(Tensor<'g>, Vec<f64>);

#[device]
fn soft_cap(x: f32, cap: f32) -> f32 {
    if x.abs() < 0.25 { x } else { cap * (x / cap).tanh() }
}

/// One, primes, and the sizes around the edges of tiles.
const SIZES: &[usize] = &[1, 7, 8, 31, 64, 72, 127, 128, 129, 136, 192, 251, 256, 264, 392];

impl Problem {
    pub fn random(seed: u64, types: &[[DType; 2]]) -> Self {
        let random = &mut random(seed);
        let dtypes = *types.choose(random).unwrap();
        let [mut m, n, k] = [(); 3].map(|()| *SIZES.choose(random).unwrap());
        // A relative norm says little about a few sums, which may cancel.
        m = if m * n < 32 { 67 } else { m };
        let k = [0, 1096, 1096].get(random.random_range(0..24)).copied().unwrap_or(k);
        Self {
            seed,
            dtypes,
            sizes: [[1, 1, 3][random.random_range(0..3)], m, n, k],
            along_k: [(); 2]
                .map(|()| random.random_bool(if dtypes[0].size() == 2 { 0.5 } else { 0.9 })),
            aligned: random.random_bool(0.85),
            gated: random.random_bool(0.2),
            siblings: [1, 1, 1, 1, 3][random.random_range(0..5)],
            ..Self::plain(seed, dtypes[0], [0; 4])
        }
    }

    /// One with what only the JIT's kernels take.
    pub fn mixed(seed: u64) -> Self {
        use Prologue::{Concat, Function, Gather, Int4, Int8, Scaled};
        let plain = Self::random(seed, &[[DType::BF16; 2], [DType::F16; 2]]);
        let random = &mut random(!seed);
        // The reference is slow, so only one of the groups, K and M is large.
        let (groups, k) = match pick(random, &[0, 0, 0, 0, 0, 1, 4, 37]) {
            37 => (37, 32),
            0 => (0, pick(random, &[70, 72, 128, 256, 1152])),
            groups => (groups, pick(random, &[70, 128, 256])),
        };
        let m = pick(random, if k > 256 { &[8, 40] } else { &[2, 40, 70, 128, 130, 264] });
        let n: usize = pick(random, &[64, 80, 128, 256, 384][..if k > 128 { 4 } else { 5 }]);
        let widths = [1, 4, 8, 32, 64, n / 2].into_iter().filter(|it| n.is_multiple_of(2 * it));
        let width = pick(random, &Vec::from_iter(widths));
        let tails =
            [Tail::Gate(width), Tail::Rope(width), Tail::Heads(width), Tail::Split(width + 16)];
        let span = pick(
            random,
            &Vec::from_iter([32, 64, 128, n].into_iter().filter(|&it| n.is_multiple_of(it))),
        );
        let spanning = [Tail::Softmax(span), Tail::LayerNorm(span), Tail::Quantize(span)];
        let scattering = [Tail::Cache(width), Tail::Scatter];
        let tail = pick(
            random,
            &[&tails[..], &spanning, &scattering, &[Tail::LogSumExp, Tail::None, Tail::None]]
                .concat(),
        );
        let loads =
            [Prologue::None, Prologue::None, Prologue::None, Int8, Int4, Function, Gather, Concat];
        let prologues = match random.random_range(0..12) {
            10.. => [Prologue::None; 2],
            0..2 => {
                [Scaled([1, pick(random, &[128, k])]), Scaled([pick(random, &[1, 64, 128]), 128])]
            }
            2 => [Scaled([1, k]); 2],
            _ => [(); 2].map(|()| pick(random, &loads)),
        };
        let batch = if groups > 0 || k > 256 { 1 } else { plain.sizes[0].min(2) };
        let siblings = if groups > 0 || k > 256 { 1 } else { plain.siblings.min(2) };
        let is_stored = groups == 0 && prologues == [Prologue::None; 2];
        let summand = is_stored.then(|| (pick(random, &[8, 64, 200]), pick(random, &[1.0, -0.75])));
        Self {
            sizes: [batch, m, n, k],
            summand: summand.filter(|_| !plain.gated && random.random_bool(0.7)),
            prologues,
            tail,
            groups,
            siblings,
            ..plain
        }
    }

    /// The same in f32, for the SIMT main loop.
    pub fn mixed_f32(seed: u64) -> Self {
        let mixed = Self::mixed(seed);
        let prologues = mixed
            .prologues
            .map(|it| if let Prologue::Scaled(_) = it { Prologue::Gather } else { it });
        let [batch, m, n, k] = mixed.sizes;
        // Each eighth has sums so long that they are promoted.
        let sizes = if seed % 8 == 7 { [batch, 72, n, 4352] } else { [batch, m.max(70), n, k] };
        Self { dtypes: [DType::F32; 2], prologues, sizes, ..mixed }
    }

    /// The last of a chain of narrow products.
    pub fn chain(seed: u64) -> Self {
        let (plain, random) =
            (Self::random(seed, &[[DType::BF16; 2], [DType::F16; 2]]), &mut random(!seed));
        let widths = &[19, 32, 64, 40, 128, 200][..4 + seed as usize % 3];
        let [n, k] = [(); 2].map(|()| pick(random, widths));
        let links = (0..random.random_range(1..3)).map(|_| pick(random, widths)).collect();
        let tail = pick(random, &[Tail::None, Tail::None, Tail::Softmax(n), Tail::LogSumExp]);
        Self {
            sizes: [1, pick(random, &[70, 520]), n, k],
            links,
            tail,
            gated: false,
            siblings: 1,
            ..plain
        }
    }

    /// One aligned `x @ w.T`.
    pub fn plain(seed: u64, dtype: DType, sizes: [usize; 4]) -> Self {
        Self {
            seed,
            dtypes: [dtype; 2],
            sizes,
            along_k: [true; 2],
            aligned: true,
            gated: false,
            siblings: 1,
            prologues: [Prologue::None; 2],
            tail: Tail::None,
            groups: 0,
            summand: None,
            links: Vec::new(),
        }
    }

    pub fn build(&self, device: &Device) -> (Graph, Vec<Expected>) {
        let (graph, mut expected) = (Graph::new(), Vec::new());
        for sibling in 0..self.siblings {
            let (shape, data) = (random(self.seed), random(self.seed * 64 + sibling as u64));
            let mut builder = Builder {
                problem: self,
                device,
                graph: &graph,
                shape,
                data,
                expected: &mut expected,
            };
            builder.all();
        }
        (graph, expected)
    }

    /// Runs `plan` into poisoned outputs, and compares each.
    pub fn check(&self, plan: &mut Plan, expected: &[Expected]) {
        expected.iter().for_each(|output| poison(plan.output(&output.name).unwrap()));
        plan.run().unwrap();
        let fused = plan.explain().tasks.len() == 1;
        for Expected { name, values: wanted, tolerance, between_steps } in expected {
            let actual = values(plan.output(name).unwrap());
            let error = if actual == *wanted { 0.0 } else { relative_error(&actual, wanted) };
            assert!(
                error <= tolerance + if fused { 0.0 } else { *between_steps },
                "{name} is off by {error:.1e} in {self:?}: {}",
                plan.explain()
            );
        }
    }
}

struct Builder<'a, 'g> {
    problem: &'a Problem,
    device: &'a Device,
    graph: &'g Graph,
    /// Decides the layouts and the epilogue, which siblings share.
    shape: Random,
    data: Random,
    expected: &'a mut Vec<Expected>,
}

impl<'g> Builder<'_, 'g> {
    fn all(&mut self) {
        let Problem { sizes: [batch, m, n, k], groups, .. } = *self.problem;
        let [left_batch, right_batch] =
            [[batch, batch], [batch, 1], [1, batch]][self.shape.random_range(0..3)];
        let left = match self.problem.links[..] {
            [] => self.side(0, [left_batch, m, k]),
            _ => self.chain(),
        };
        let sizes = (groups > 0).then(|| self.group_sizes());
        let (right_batch, sizes) = (right_batch.max(groups), sizes.as_ref());
        let twin = self.shape.clone();
        let mut value = self.product(&left, [right_batch, k, n], sizes);
        if self.problem.gated {
            self.shape = twin;
            let gate = self.product(&left, [right_batch, k, n], sizes).map(Tensor::silu, silu);
            value = value.zip(&gate, |a, b| a * b, |a, b| a * b);
        }
        for _ in 0..self.shape.random_range(0..4) {
            if self.shape.random_bool(0.25) && self.problem.tail == Tail::None {
                self.output(&value);
            }
            value = self.step(&value);
        }
        if self.problem.tail != Tail::None {
            return self.tail(&value);
        }
        let axes: &[usize] =
            [&[][..], &[], &[], &[0, 1, 2], &[2], &[0, 1]][self.shape.random_range(0..6)];
        if axes.is_empty() || self.problem.siblings > 1 || self.shape.random() {
            self.output(&value);
        }
        if !axes.is_empty() && self.problem.siblings == 1 {
            self.reduce(&value.map(Tensor::abs, f64::abs), axes);
        }
    }

    /// A random tensor in a buffer whose padding holds what would spoil any sum.
    fn stored(
        &mut self,
        dtype: DType,
        shape: [usize; 3],
        transposed: bool,
        aligned: bool,
    ) -> Known<'g> {
        let [batch, rows, columns] = shape;
        let (lines, len) = if transposed { (columns, rows) } else { (rows, columns) };
        let skip = if aligned {
            [0, 16][self.shape.random_range(0..2)]
        } else {
            self.shape.random_range(0..2)
        };
        let pitch = if aligned { (skip + len).next_multiple_of(16) } else { skip + len };
        let mut values =
            draw(&mut self.data, dtype, &shape, if dtype.is_integer() { 127.0 } else { 1.0 });
        if dtype == DType::U8 {
            values.iter_mut().for_each(|value| *value *= 2.0);
        }
        let mut memory =
            vec![if dtype.is_integer() { 99.0 } else { f64::NAN }; batch * lines * pitch];
        for (at, &value) in values.iter().enumerate() {
            let (nth, row, column) = (at / (rows * columns), at / columns % rows, at % columns);
            let (line, along) = if transposed { (column, row) } else { (row, column) };
            memory[(nth * lines + line) * pitch + skip + along] = value;
        }
        let buffer = upload(self.device, dtype, &[batch, lines, pitch], &memory);
        let tensor = self.graph.buffer(&buffer).slice(2, skip..skip + len);
        Known(if transposed { tensor.t() } else { tensor }, values)
    }

    /// Uneven, and some empty. They may leave rows over.
    fn group_sizes(&mut self) -> Known<'g> {
        let (groups, mut left) = (self.problem.groups, self.problem.sizes[1]);
        let sizes = Vec::from_iter((0..groups).map(|_| {
            let size = pick(&mut self.data, &[0, 0, 1, 3, 17, 64, 150]).min(left);
            left -= size;
            size as f64
        }));
        let dtype = pick(&mut self.shape, &[DType::U8, DType::I32, DType::I64]);
        Known(self.graph.buffer(&upload(self.device, dtype, &[groups], &sizes)), sizes)
    }

    /// The product with a new right side, scaled to about one.
    fn product(
        &mut self,
        left: &Known<'g>,
        shape: [usize; 3],
        groups: Option<&Known<'g>>,
    ) -> Known<'g> {
        let Problem { dtypes, sizes: [batch, m, n, k], .. } = *self.problem;
        let right = self.side(1, shape);
        let matrix = |values: &[f64], len: usize, nth: usize| {
            values[nth * len % values.len().max(1)..][..len].to_vec()
        };
        let sums: Vec<_> = match groups {
            Some(sizes) => grouped_product(&left.1, &right.1, &sizes.1, [m, n, k]),
            None => (0..batch)
                .flat_map(|nth| {
                    product(&matrix(&left.1, m * k, nth), &matrix(&right.1, k * n, nth), [m, n, k])
                })
                .collect(),
        };
        let (tensor, unit) = match (groups, dtypes[0].is_integer()) {
            (Some(sizes), _) => {
                (left.0.index(0, 0).grouped_matmul(right.0, sizes.0).insert_axis(0), 1.0)
            }
            (_, true) => (left.0.matmul_to(right.0, DType::I32).cast(DType::F32), 1.0 / 16384.0),
            _ => (left.0.matmul(right.0), 1.0),
        };
        let Known(tensor, sums) =
            self.with_summand(Known(tensor, sums), [left.0.shape()[0], shape[0]]);
        let scale = unit * 4.0 / (k.isqrt() + 1).next_power_of_two() as f64;
        Known(tensor * scale, sums.iter().map(|sum| sum * scale).collect())
    }

    /// Its sides have the `batches` of the first product's.
    fn with_summand(&mut self, first: Known<'g>, batches: [usize; 2]) -> Known<'g> {
        let (Some((k, factor)), [_, m, n, _]) = (self.problem.summand, self.problem.sizes) else {
            return first;
        };
        let (left, right) = (self.side(0, [batches[0], m, k]), self.side(1, [batches[1], k, n]));
        let matrices = left.1.chunks(m * k).cycle().zip(right.1.chunks(k * n).cycle());
        let sums = matrices.flat_map(|(a, b)| product(a, b, [m, n, k]));
        let values = first.1.iter().zip(sums).map(|(first, second)| first + factor * second);
        let second = left.0.matmul(right.0);
        Known(first.0 + if factor == 1.0 { second } else { second * factor }, values.collect())
    }

    /// A scalar, a row, a column, a matrix or a batch of them, in any layout.
    fn operand(&mut self, dtype: DType) -> Known<'g> {
        let [batch, m, n, _] = self.problem.sizes;
        let shapes = [
            [1, 1, 1],
            [1, 1, n],
            [1, m, 1],
            [batch, 1, n],
            [1, m, n],
            [batch, m, n],
            [batch, m, n],
        ];
        let shape @ [matrices, rows, columns] = *shapes.choose(&mut self.shape).unwrap();
        let (transposed, aligned) = (self.shape.random_bool(0.15), self.shape.random_bool(0.8));
        let Known(tensor, values) = self.stored(dtype, shape, transposed, aligned);
        let value = |at: usize| {
            values[(at / (m * n) % matrices * rows + at / n % rows) * columns + at % columns]
        };
        Known(tensor.broadcast([batch, m, n]), (0..batch * m * n).map(value).collect())
    }

    fn step(&mut self, x: &Known<'g>) -> Known<'g> {
        let dtype = x.0.dtype();
        match self.shape.random_range(0..10) {
            0..3 => x.zip(&self.operand(dtype), |a, b| a + b, |a, b| a + b),
            3 => x.zip(&self.operand(dtype), |a, b| a * b, |a, b| a * b),
            4 => x.zip(&self.operand(DType::F8E4M3), |a, b| a - b.cast(a.dtype()), |a, b| a - b),
            5 => x.zip(
                &self.operand(at_most(self.device, DType::F64)),
                |a, b| b.gt(0.0).select(a, -a),
                |a, b| if b > 0.0 { a } else { -a },
            ),
            6 => x.map(Tensor::gelu, |x| 0.5 * x * libm::erfc(-x / 2_f64.sqrt())),
            7 => x.map(Tensor::gelu_tanh, gelu_tanh),
            8 => x.map(Tensor::sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
            _ if dtype == DType::F64 => x.map(Tensor::tanh, f64::tanh),
            _ => x.map(
                |x| soft_cap::map(x, 8.0),
                |x| if x.abs() < 0.25 { x } else { 8.0 * (x / 8.0).tanh() },
            ),
        }
    }

    fn reduce(&mut self, x: &Known<'g>, axes: &[usize]) {
        let [batch, m, n, _] = self.problem.sizes;
        let (results, place): (_, &dyn Fn(usize) -> usize) = match axes {
            [2] => (batch * m, &|at| at / n),
            [0, 1] => (n, &|at| at % n),
            _ => (1, &|_| 0),
        };
        let mut groups = vec![Vec::new(); results];
        x.1.iter().enumerate().for_each(|(at, &value)| groups[place(at)].push(value));
        let (tensor, total): (_, fn(&Vec<f64>) -> f64) = match self.shape.random_range(0..4) {
            0 => (x.0.max(axes), |all| all.iter().copied().fold(0.0, f64::max)),
            1 => ((-x.0).min(axes), |all| -all.iter().copied().fold(0.0, f64::max)),
            2 => (x.0.mean(axes), |all| all.iter().sum::<f64>() / all.len() as f64),
            _ => (x.0.cast(DType::F32).sum(axes), |all| all.iter().sum()),
        };
        self.expect(tensor, groups.iter().map(total).collect(), x.0.dtype());
    }

    fn output(&mut self, x: &Known<'g>) {
        let own = x.0.dtype();
        let to = *[own, own, own, DType::F32, DType::BF16, DType::F8E4M3]
            .choose(&mut self.shape)
            .unwrap();
        self.expect(if to == own { x.0 } else { x.0.cast(to) }, x.1.clone(), own);
    }

    fn expect(&mut self, tensor: Tensor<'g>, values: Vec<f64>, computed_in: DType) {
        let allowed = |dtype: DType| match dtype {
            DType::F32 => 1e-5,
            DType::F64 => 1e-13,
            _ => dtype.epsilon(),
        };
        let of_sums = match self.problem.dtypes[0] {
            // Hopper's tensor cores add these with 14 bits.
            DType::F8E4M3 | DType::F8E5M2 => 5e-4,
            _ => 0.0,
        };
        let name = format!("y{}", self.expected.len());
        self.graph.output(&name, tensor);
        let tolerance = allowed(tensor.dtype()).max(allowed(computed_in)).max(of_sums);
        self.expected.push(Expected {
            name,
            values,
            tolerance,
            between_steps: computed_in.epsilon(),
        });
    }
}

impl<'g> Known<'g> {
    fn t(&self) -> Self {
        let [_, rows, columns] = self.0.shape()[..] else { unreachable!() };
        let len = rows * columns;
        let value = |at: usize| self.1[at / len * len + at % rows * columns + at % len / rows];
        Self(self.0.t(), (0..self.1.len()).map(value).collect())
    }

    fn map(&self, tensor: fn(Tensor<'g>) -> Tensor<'g>, value: fn(f64) -> f64) -> Self {
        Self(tensor(self.0), self.1.iter().copied().map(value).collect())
    }

    fn zip(
        &self,
        other: &Self,
        tensor: fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>,
        value: fn(f64, f64) -> f64,
    ) -> Self {
        Self(
            tensor(self.0, other.0),
            self.1.iter().zip(&other.1).map(|(&a, &b)| value(a, b)).collect(),
        )
    }
}

fn silu(x: f64) -> f64 {
    x / (1.0 + (-x).exp())
}
