//! The elements of an `array` file, which take no more room than the matrix itself.

use kernweave_provider::Result;
use num_complex::Complex64;

use super::Entry;
use super::header::{Field, Header, Symmetry};
use crate::sparse::room::{grow, reserved};

/// Column by column, mirror images included, with two values for a complex element.
#[derive(Clone, Debug)]
pub(super) struct Dense {
    shape: [usize; 2],
    parts: usize,
    values: Vec<f64>,
}

impl Dense {
    pub fn new(header: &Header) -> Self {
        let parts = if header.field == Field::Complex { 2 } else { 1 };
        Self { shape: header.shape, parts, values: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.values.len() / self.parts
    }

    /// Entries come in the file's order.
    pub fn add(&mut self, ([row, column], value): Entry, symmetry: Symmetry) -> Result<()> {
        self.mirror_up_to(column * self.shape[0] + row, symmetry)?;
        self.push(value)
    }

    /// A skew-symmetric file lists nothing of its last column.
    pub fn finish(&mut self, symmetry: Symmetry) -> Result<()> {
        self.mirror_up_to(self.shape[0] * self.shape[1], symmetry)?;
        self.values.shrink_to_fit();
        Ok(())
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> + Clone {
        (0..self.len()).map(|at| (self.place(at), self.get(at)))
    }

    /// Transposes in place, by following each cycle of the permutation.
    pub fn into_row_major(mut self) -> Result<Vec<f64>> {
        let words = self.len().div_ceil(64);
        let mut settled = reserved::<u64>(words)?;
        settled.resize(words, 0);
        for start in 0..self.len() {
            let mut at = start;
            while settled[at / 64] >> (at % 64) & 1 == 0 {
                settled[at / 64] |= 1 << (at % 64);
                let [row, column] = self.place(at);
                at = row * self.shape[1] + column;
                for part in 0..self.parts {
                    self.values.swap(start * self.parts + part, at * self.parts + part);
                }
            }
        }
        Ok(self.values)
    }

    /// What a symmetry leaves out lies above the diagonal, or is a zero on it.
    fn mirror_up_to(&mut self, end: usize, symmetry: Symmetry) -> Result<()> {
        (self.len()..end).try_for_each(|at| {
            let [row, column] = self.place(at);
            let across = (row < column).then(|| self.get(row * self.shape[0] + column));
            self.push(across.and_then(|value| symmetry.image(value)).unwrap_or_default())
        })
    }

    fn push(&mut self, value: Complex64) -> Result<()> {
        grow(&mut self.values, self.parts)?;
        self.values.extend_from_slice(&[value.re, value.im][..self.parts]);
        Ok(())
    }

    fn place(&self, at: usize) -> [usize; 2] {
        [at % self.shape[0], at / self.shape[0]]
    }

    fn get(&self, at: usize) -> Complex64 {
        let parts = &self.values[at * self.parts..][..self.parts];
        Complex64::new(parts[0], parts.get(1).copied().unwrap_or(0.0))
    }
}
