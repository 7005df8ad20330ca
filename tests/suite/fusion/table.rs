//! Every kind of load, core and store, each as tasks and as plain Rust in `f64`.

use std::cell::RefCell;
use std::f64::consts::TAU;

use kernweave::Csr;
use kernweave::prelude::*;
use rand::RngExt;

use crate::support::*;

/// A matrix in a graph, and its exact values.
#[derive(Clone)]
pub struct Twin<'g> {
    pub tensor: Tensor<'g>,
    pub values: Vec<f64>,
}

impl<'g> Twin<'g> {
    fn new(tensor: Tensor<'g>, element: impl Fn(usize, usize) -> f64) -> Self {
        let columns = tensor.shape()[1];
        Self {
            tensor,
            values: (0..tensor.len()).map(|at| element(at / columns, at % columns)).collect(),
        }
    }

    pub fn shape(&self) -> [usize; 2] {
        [self.tensor.shape()[0], self.tensor.shape()[1]]
    }

    fn at(&self, row: usize, column: usize) -> f64 {
        self.values[row * self.tensor.shape()[1] + column]
    }

    fn sorted_row(&self, row: usize) -> Vec<f64> {
        let mut values = self.values.chunks(self.shape()[1]).nth(row).unwrap().to_vec();
        values.sort_by(f64::total_cmp);
        values
    }

    fn beside(&self, right: &Self) -> Self {
        let width = self.shape()[1];
        let element = |r, c| if c < width { self.at(r, c) } else { right.at(r, c - width) };
        Self::new(self.tensor.concat(&[right.tensor], 1), element)
    }

    fn above(&self, below: &Self) -> Self {
        Self {
            tensor: self.tensor.concat(&[below.tensor], 0),
            values: [&self.values[..], &below.values].concat(),
        }
    }

    fn times(&self, right: &Self, tensor: Tensor<'g>) -> Self {
        let ([m, k], [_, n]) = (self.shape(), right.shape());
        Self { tensor, values: product(&self.values, &right.values, [m, n, k]) }
    }
}

/// Makes random operands.
pub struct Data<'g> {
    pub device: &'g Device,
    pub graph: &'g Graph,
    pub random: RefCell<Random>,
}

impl<'g> Data<'g> {
    pub fn matrix(&self, dtype: DType, shape: [usize; 2]) -> Twin<'g> {
        let values = draw(&mut self.random.borrow_mut(), dtype, &shape, 4.0);
        Twin { tensor: constant(self.device, self.graph, dtype, &shape, &values), values }
    }

    fn floats(&self, rows: usize, columns: usize) -> Twin<'g> {
        self.matrix(DType::F32, [rows, columns])
    }

    /// Indices of either sign, and the positions that they stand for.
    fn indices(&self, count: usize, size: usize) -> (Tensor<'g>, Vec<usize>) {
        let (size, random) = (size as i64, &mut self.random.borrow_mut());
        let indices = Vec::from_iter((0..count).map(|_| random.random_range(-size..size)));
        let values = Vec::from_iter(indices.iter().map(|&index| index as f64));
        let positions = indices.iter().map(|index| index.rem_euclid(size) as usize).collect();
        (constant(self.device, self.graph, DType::I32, &[count], &values), positions)
    }
}

/// Gives an `f32` matrix of a shape.
pub type Load = for<'g> fn(&Data<'g>, [usize; 2]) -> Twin<'g>;
/// Works on a load, for which it picks a shape near the given one.
pub type Core = for<'g> fn(&Data<'g>, Load, [usize; 2]) -> Twin<'g>;
pub type Store = for<'g> fn(&Data<'g>, Twin<'g>) -> Twin<'g>;

pub const LOADS: [(&str, Load); 16] = [
    ("cast", |data, shape| {
        let x = data.matrix(DType::F16, shape);
        Twin { tensor: x.tensor.cast(DType::F32), ..x }
    }),
    ("element-wise", |data, [rows, columns]| {
        let (x, scale) = (data.matrix(DType::I8, [rows, columns]), data.floats(rows, 1));
        Twin::new(x.tensor.cast(DType::F32) * scale.tensor + 1.0, |r, c| {
            x.at(r, c) * scale.at(r, 0) + 1.0
        })
    }),
    ("transpose", |data, [rows, columns]| {
        let x = data.floats(columns, rows);
        Twin::new((-x.tensor).t(), |r, c| -x.at(c, r))
    }),
    ("slice", |data, [rows, columns]| {
        let x = data.floats(rows + 1, 2 * columns);
        Twin::new((-x.tensor).slice(0, 1..).step_by(1, 2), |r, c| -x.at(r + 1, 2 * c))
    }),
    ("broadcast", |data, [rows, columns]| {
        let x = data.floats(1, columns);
        Twin::new((x.tensor * 2.0).broadcast([rows, columns]), |_, c| 2.0 * x.at(0, c))
    }),
    ("gather of rows", |data, [rows, columns]| {
        let (table, (indices, at)) = (data.floats(11, columns), data.indices(rows, 11));
        Twin::new(table.tensor.gather(indices, 0), |r, c| table.at(at[r], c))
    }),
    ("gather of columns", |data, [rows, columns]| {
        let (table, (indices, at)) = (data.floats(rows, 7), data.indices(columns, 7));
        Twin::new(table.tensor.gather(indices, 1), |r, c| table.at(r, at[c]))
    }),
    ("gather of a concat", |data, [rows, columns]| {
        let table = data.floats(5, columns).above(&data.floats(6, columns));
        let (indices, at) = data.indices(rows, 11);
        Twin::new(table.tensor.gather(indices, 0), |r, c| table.at(at[r], c))
    }),
    ("concat of rows", |data, [rows, columns]| {
        data.floats(1, columns).above(&data.floats(rows - 1, columns))
    }),
    ("concat of columns", |data, [rows, columns]| {
        let left = data.matrix(DType::BF16, [rows, 8]);
        Twin { tensor: left.tensor.cast(DType::F32), ..left }
            .beside(&data.floats(rows, columns - 8))
    }),
    ("transposed concat", |data, [rows, columns]| {
        let x = data.floats(3, rows).above(&data.floats(columns - 3, rows));
        Twin::new(x.tensor.t(), |r, c| x.at(c, r))
    }),
    ("padding", |data, [rows, columns]| {
        let (x, padded) =
            (data.floats(rows - 1, columns - 3), data.graph.full(DType::F32, [rows, columns], 0.5));
        padded.slice(0, 1..).slice(1, 1..columns - 2).assign(x.tensor);
        Twin::new(padded, |r, c| {
            if r > 0 && (1..columns - 2).contains(&c) { x.at(r - 1, c - 1) } else { 0.5 }
        })
    }),
    ("group scales", |data, [rows, columns]| {
        let (x, scales) = (data.floats(rows, columns), data.floats(2, 2));
        let blocks = x.tensor.reshape([2, rows / 2, 2, columns / 2]);
        let scaled = blocks * scales.tensor.reshape([2, 1, 2, 1]);
        Twin::new(scaled.reshape([rows, columns]), |r, c| {
            x.at(r, c) * scales.at(2 * r / rows, 2 * c / columns)
        })
    }),
    ("pairs from one element", |data, [rows, columns]| {
        let x = data.floats(rows, columns / 2);
        let pairs = x.tensor.insert_axis(2) + data.graph.arange(2).cast(DType::F32);
        Twin::new(pairs.reshape([rows, columns]), |r, c| x.at(r, c / 2) + (c % 2) as f64)
    }),
    ("interleaved columns", |data, [rows, columns]| {
        let [even, odd] = [(); 2].map(|()| data.floats(rows, columns / 2));
        let pairs = even.tensor.insert_axis(2).concat(&[odd.tensor.insert_axis(2)], 2);
        Twin::new(pairs.reshape([rows, columns]), |r, c| [&even, &odd][c % 2].at(r, c / 2))
    }),
    ("arange", |data, [rows, columns]| {
        let (down, across) = (data.graph.arange(rows).insert_axis(1), data.graph.arange(columns));
        Twin::new((across - down * 3).cast(DType::F32), |r, c| c as f64 - 3.0 * r as f64)
    }),
];

pub const CORES: [(&str, Core); 11] = [
    ("map", |data, load, [rows, columns]| {
        let (x, y) = (load(data, [rows, columns]), data.floats(rows, columns));
        Twin::new(x.tensor * y.tensor, |r, c| x.at(r, c) * y.at(r, c))
    }),
    ("reduction of rows", |data, load, [rows, columns]| {
        let x = load(data, [rows, columns]);
        Twin::new(x.tensor.reshape([rows / 2, 2, columns]).sum([2]), |r, c| {
            (0..columns).map(|k| x.at(2 * r + c, k)).sum()
        })
    }),
    ("reduction of columns", |data, load, [rows, columns]| {
        let x = load(data, [rows, columns]);
        let column = |c| (0..rows).map(|k| x.at(k, c)).sum();
        Twin::new(x.tensor.reshape([rows, 2, columns / 2]).sum([0]), |r, c| {
            column(r * columns / 2 + c)
        })
    }),
    ("reduction and its use", |data, load, [rows, columns]| {
        let x = load(data, [rows, columns]);
        let greatest = Vec::from_iter(
            x.values.chunks(columns).map(|row| row.iter().copied().fold(f64::MIN, f64::max)),
        );
        Twin::new(x.tensor - x.tensor.max([1]).insert_axis(1), |r, c| x.at(r, c) - greatest[r])
    }),
    ("scan", |data, load, shape| {
        let x = load(data, shape);
        Twin::new(x.tensor.cumsum(0), |r, c| (0..=r).map(|k| x.at(k, c)).sum())
    }),
    ("sort", |data, load, shape| {
        let x = load(data, shape);
        Twin::new(x.tensor.sort(1), |r, c| x.sorted_row(r)[c])
    }),
    ("top-k", |data, load, shape| {
        let x = load(data, shape);
        Twin::new(x.tensor.top_k(6, 1).0, |r, c| x.sorted_row(r)[shape[1] - 1 - c])
    }),
    ("GEMV's matrix", |data, load, [rows, columns]| {
        let (x, w) = (data.floats(2, rows), load(data, [rows, columns]));
        x.times(&w, x.tensor.matmul(w.tensor))
    }),
    ("GEMV's rows", |data, load, [rows, columns]| {
        let (x, w) = (load(data, [4, columns]), data.floats(columns, rows));
        x.times(&w, x.tensor.matmul(w.tensor))
    }),
    ("transform", |data, load, [rows, columns]| {
        let x = load(data, [rows, columns]);
        let cosine = |k: usize, bin: usize| (TAU * (k * bin) as f64 / columns as f64).cos();
        Twin::new(x.tensor.rfft([1]).real(), |r, bin| {
            (0..columns).map(|k| x.at(r, k) * cosine(k, bin)).sum()
        })
    }),
    ("sparse product", |data, load, [rows, columns]| {
        let (x, entries) = (load(data, [rows, columns]), data.floats(rows, 3));
        let column = |r: usize, nth: usize| (5 * r + 3 * nth) % rows;
        let [down, across]: [Vec<_>; 2] = [
            (0..3 * rows).map(|it| it / 3).collect(),
            (0..3 * rows).map(|it| column(it / 3, it % 3)).collect(),
        ];
        let values = entries.values.iter().map(|&value| value as f32).collect::<Vec<_>>();
        let matrix = data
            .device
            .upload_sparse(&Csr::from_coo([rows, rows], &across, &down, &values).unwrap())
            .unwrap();
        let sum = |r, c| (0..3).map(|nth| entries.at(r, nth) * x.at(column(r, nth), c)).sum();
        Twin::new(data.graph.sparse(&matrix).t().matmul(x.tensor), sum)
    }),
];

pub const STORES: [(&str, Store); 8] = [
    ("element-wise", |data, y| {
        let bias = data.matrix(DType::F16, [1, y.shape()[1]]);
        Twin::new(y.tensor + bias.tensor.cast(DType::F32), |r, c| y.at(r, c) + bias.at(0, c))
    }),
    ("transpose", |data, y| {
        let other = data.floats(y.shape()[1], y.shape()[0]);
        Twin::new(y.tensor.t() - other.tensor, |r, c| y.at(c, r) - other.at(r, c))
    }),
    ("split into heads", |data, y| {
        let [rows, columns] = y.shape();
        let heads = (2..=columns).find(|heads| columns % heads == 0).unwrap();
        let (width, other) = (columns / heads, data.floats(heads * rows, columns / heads));
        let by_head = y.tensor.reshape([rows, heads, width]).permute([1, 0, 2]);
        let sum = by_head + other.tensor.reshape([heads, rows, width]);
        Twin::new(sum.reshape([heads * rows, width]), |r, c| {
            y.at(r % rows, r / rows * width + c) + other.at(r, c)
        })
    }),
    ("slice", |data, y| {
        let other = data.floats(y.shape()[0] - 1, y.shape()[1] - 1);
        let part = y.tensor.slice(0, 1..).slice(1, ..y.shape()[1] - 1);
        Twin::new(part * other.tensor, |r, c| y.at(r + 1, c) * other.at(r, c))
    }),
    ("concat of rows", |data, y| data.floats(3, y.shape()[1]).above(&y)),
    ("concat of columns", |data, y| y.beside(&data.floats(y.shape()[0], 5))),
    ("scatter", |data, y| {
        let (target, (indices, at)) = (data.floats(9, y.shape()[1]), data.indices(y.shape()[0], 9));
        let element =
            |r, c| at.iter().rposition(|&it| it == r).map_or(target.at(r, c), |last| y.at(last, c));
        Twin::new(target.tensor.scatter(indices, y.tensor, 0), element)
    }),
    ("assign_at", |data, y| {
        let [rows, columns] = y.shape();
        let target = data.graph.full(DType::F32, [rows, columns + 6], 7);
        target.assign_at(data.graph.scalar("start", 4_i32), 1, y.tensor);
        Twin::new(target, |r, c| if (4..columns + 4).contains(&c) { y.at(r, c - 4) } else { 7.0 })
    }),
];
