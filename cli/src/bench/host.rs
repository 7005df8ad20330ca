//! Plain `f64` arithmetic for the suite's references. It shares no code with what it checks.

use std::f64::consts::PI;

use rayon::prelude::*;

use super::reference::Expected;
use crate::array::Array;

/// Row-major.
#[derive(Clone)]
pub struct Matrix {
    pub values: Vec<f64>,
    columns: usize,
}

impl Matrix {
    pub fn new(array: &Array) -> Self {
        Self { values: array.values(), columns: array.shape.last().copied().unwrap_or(1) }
    }

    pub fn t(&self) -> Self {
        let column = |index| self.values[index..].iter().step_by(self.columns).copied();
        Self { values: (0..self.columns).flat_map(column).collect(), columns: self.rows().len() }
    }

    pub fn matmul(&self, other: &Self) -> Self {
        let product = |row: &[f64]| {
            let mut sums = vec![0.0; other.columns];
            for (factor, terms) in row.iter().zip(other.rows()) {
                sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
            }
            sums
        };
        let values = self.values.par_chunks(self.columns).flat_map_iter(product).collect();
        Self { values, columns: other.columns }
    }

    /// Adds a matrix of the same shape, or one row to every row.
    pub fn plus(mut self, other: &Self) -> Self {
        self.values.iter_mut().zip(other.values.iter().cycle()).for_each(|(a, b)| *a += b);
        self
    }

    pub fn map(self, function: fn(f64) -> f64) -> Self {
        Self { values: self.values.into_iter().map(function).collect(), ..self }
    }

    /// Applies `function`, which must treat each row on its own, to a sample of the rows.
    pub fn sampled(&self, function: impl FnOnce(Self) -> Self) -> Expected {
        // Odd and below a tile's height, so that the sample meets every tile and every row of one.
        const STEP: usize = 15;
        let count = self.rows().len();
        let picked: Vec<_> = (0..count).filter(|row| row % STEP == 0 || row + 1 == count).collect();
        let rows = picked.iter().flat_map(|row| &self.values[row * self.columns..][..self.columns]);
        let result = function(Self { values: rows.copied().collect(), columns: self.columns });

        let width = result.columns;
        let (mut values, mut known) = (vec![0.0; count * width], vec![false; count * width]);
        for (row, computed) in picked.into_iter().zip(result.rows()) {
            values[row * width..][..width].copy_from_slice(computed);
            known[row * width..][..width].fill(true);
        }
        Expected { values, known }
    }

    fn rows(&self) -> impl ExactSizeIterator<Item = &[f64]> {
        self.values.chunks(self.columns)
    }
}

pub fn gelu_tanh(x: f64) -> f64 {
    0.5 * x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
}
