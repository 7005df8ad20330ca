//! Matrices on the host, in complex f64, to judge factors by.

use kernweave::prelude::*;
use kernweave::{Plan, Tensor, c64};
use rand::RngExt;

use crate::support::{Random, output_values, rounded, upload};

#[derive(Clone, Debug)]
pub(super) struct Matrix {
    pub rows: usize,
    pub columns: usize,
    elements: Vec<c64>,
}

impl Matrix {
    pub fn from_fn(
        rows: usize,
        columns: usize,
        mut element: impl FnMut(usize, usize) -> c64,
    ) -> Self {
        let elements = (0..rows * columns).map(|at| element(at / columns, at % columns)).collect();
        Self { rows, columns, elements }
    }

    pub fn diagonal(rows: usize, columns: usize, value: impl Fn(usize) -> f64) -> Self {
        Self::from_fn(rows, columns, |i, j| if i == j { value(i).into() } else { c64::ZERO })
    }

    pub fn random(random: &mut Random, dtype: DType, rows: usize, columns: usize) -> Self {
        let mut part = || random.random_range(-1.0..1.0);
        Self::from_fn(rows, columns, |_, _| {
            c64::new(part(), if dtype.is_complex() { part() } else { 0.0 })
        })
    }

    /// Orthonormal columns, by Gram and Schmidt's method, twice over.
    pub fn orthonormal(random: &mut Random, dtype: DType, rows: usize, columns: usize) -> Self {
        let mut q = Self::random(random, dtype, rows, columns);
        for j in 0..columns {
            for earlier in (0..j).chain(0..j) {
                let along: c64 = (0..rows).map(|i| q.at(i, earlier).conj() * q.at(i, j)).sum();
                (0..rows).for_each(|i| {
                    q.elements[i * columns + j] = q.at(i, j) - along * q.at(i, earlier)
                });
            }
            let norm = (0..rows).map(|i| q.at(i, j).norm_sqr()).sum::<f64>().sqrt();
            (0..rows).for_each(|i| q.elements[i * columns + j] /= norm);
        }
        q
    }

    fn row(&self, nth: usize) -> &[c64] {
        &self.elements[nth * self.columns..][..self.columns]
    }

    pub fn at(&self, row: usize, column: usize) -> c64 {
        self.elements[row * self.columns + column]
    }

    pub fn map(&self, element: impl Fn(usize, usize, c64) -> c64) -> Self {
        Self::from_fn(self.rows, self.columns, |i, j| element(i, j, self.at(i, j)))
    }

    pub fn adjoint(&self) -> Self {
        Self::from_fn(self.columns, self.rows, |i, j| self.at(j, i).conj())
    }

    pub fn times(&self, other: &Self) -> Self {
        assert_eq!(self.columns, other.rows);
        let columns = Self::from_fn(other.columns, other.rows, |j, k| other.at(k, j));
        Self::from_fn(self.rows, other.columns, |i, j| dot(self.row(i), columns.row(j)))
    }

    /// Frobenius's, which neither overflows nor hides a NaN.
    pub fn norm(&self) -> f64 {
        self.elements.iter().fold(0.0, |norm, it| norm.hypot(it.norm()))
    }

    pub fn distance(&self, other: &Self) -> f64 {
        assert_eq!([self.rows, self.columns], [other.rows, other.columns]);
        self.map(|i, j, it| it - other.at(i, j)).norm()
    }

    /// How far its columns are from orthonormal, for each column.
    pub fn skew(&self) -> f64 {
        let identity = Self::diagonal(self.columns, self.columns, |_| 1.0);
        self.adjoint().times(self).distance(&identity) / identity.norm().max(1.0)
    }

    pub fn is_zero_where(&self, holds: impl Fn(usize, usize) -> bool) -> bool {
        self.map(|i, j, it| if holds(i, j) { it } else { c64::ZERO }).norm() == 0.0
    }

    pub fn rounded(&self, dtype: DType) -> Self {
        Self::from_parts(dtype, self.rows, self.columns, &rounded(dtype, self.parts(dtype)))
    }

    /// A batch of `count` in an output, whose last axes have this `shape`. A list is one column.
    pub fn all_in(plan: &Plan, output: &str, count: usize, shape: &[usize]) -> Vec<Self> {
        let (buffer, parts) = (plan.output(output).unwrap(), output_values(plan, output));
        assert!(buffer.shape().ends_with(shape), "{output} is {:?}, not {shape:?}", buffer.shape());
        assert_eq!(buffer.len(), count * shape.iter().product::<usize>());
        let (rows, columns) = (shape[0], shape.get(1).copied().unwrap_or(1));
        let own = |nth| &parts[nth * parts.len() / count..(nth + 1) * parts.len() / count];
        (0..count).map(|nth| Self::from_parts(buffer.dtype(), rows, columns, own(nth))).collect()
    }

    fn parts(&self, dtype: DType) -> impl Iterator<Item = f64> {
        self.elements.iter().flat_map(move |it| {
            [it.re, it.im].into_iter().take(1 + usize::from(dtype.is_complex()))
        })
    }

    fn from_parts(dtype: DType, rows: usize, columns: usize, parts: &[f64]) -> Self {
        let element = |it: &[f64]| c64::new(it[0], it.get(1).copied().unwrap_or(0.0));
        Self {
            rows,
            columns,
            elements: parts.chunks(1 + usize::from(dtype.is_complex())).map(element).collect(),
        }
    }
}

/// The suite is not optimised, so iterators and operators would be most of its time here.
fn dot(mut left: &[c64], mut right: &[c64]) -> c64 {
    let (mut re, mut im) = (0.0, 0.0);
    while let ([a, left_rest @ ..], [b, right_rest @ ..]) = (left, right) {
        re += a.re * b.re - a.im * b.im;
        im += a.re * b.im + a.im * b.re;
        (left, right) = (left_rest, right_rest);
    }
    c64::new(re, im)
}

/// How an operand lies in its buffer.
#[derive(Clone, Copy, Debug)]
pub(super) enum Storage {
    ByRows,
    ByColumns,
    /// After a column of NaNs.
    Padded,
}

/// A tensor of this `shape` that holds the `matrices`.
pub(super) fn stored<'g>(
    (device, graph): (&Device, &'g Graph),
    (dtype, storage): (DType, Storage),
    shape: &[usize],
    matrices: &[Matrix],
) -> Tensor<'g> {
    let (mut lying, last) = (shape.to_vec(), shape.len() - 1);
    match storage {
        Storage::ByRows => {}
        Storage::ByColumns => lying.swap(last - 1, last),
        Storage::Padded => lying[last] += 1,
    }
    let laid = |it: &Matrix| {
        let element = |i, j| match storage {
            Storage::ByRows => it.at(i, j),
            Storage::ByColumns => it.at(j, i),
            Storage::Padded if j == 0 => f64::NAN.into(),
            Storage::Padded => it.at(i, j - 1),
        };
        Vec::from_iter(Matrix::from_fn(lying[last - 1], lying[last], element).parts(dtype))
    };
    let whole = graph.buffer(&upload(
        device,
        dtype,
        &lying,
        &Vec::from_iter(matrices.iter().flat_map(laid)),
    ));
    match storage {
        Storage::ByRows => whole,
        Storage::ByColumns => whole.t(),
        Storage::Padded => whole.slice(last, 1..),
    }
}
