//! Operands with four axes, in any layout.

use std::ops::Index;

use kernweave::prelude::*;
use rand::RngExt;

use super::indices;
use crate::support::*;

/// How an operand lies in its buffer. Whatever else the buffer holds is NaN.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    /// The axes from the outermost in memory.
    order: [usize; 4],
    /// The unused elements before and after each innermost line.
    margins: [usize; 2],
}

impl Placement {
    pub const ROW_MAJOR: Self = Self { order: [0, 1, 2, 3], margins: [0; 2] };
    pub const CHANNELS_LAST: Self = Self { order: [0, 2, 3, 1], margins: [0; 2] };
    pub const HEADS_INSIDE: Self = Self { order: [0, 2, 1, 3], margins: [0; 2] };
    pub const TRANSPOSED: Self = Self { order: [0, 1, 3, 2], margins: [0; 2] };

    /// Mostly the `usual` one.
    pub fn random(random: &mut Random, usual: Self) -> Self {
        let order =
            pick(random, &[usual.order, usual.order, usual.order, [0, 1, 2, 3], [3, 1, 0, 2]]);
        let margins =
            if random.random_bool(0.7) { [0, 0] } else { pick(random, &[[8, 0], [1, 0], [0, 2]]) };
        Self { order, margins }
    }

    #[cfg(all(feature = "cublas", feature = "cutlass"))]
    pub fn with_margins(self, margins: [usize; 2]) -> Self {
        Self { margins, ..self }
    }
}

/// Values on the host, in row-major order.
pub struct Operand {
    dtype: DType,
    shape: [usize; 4],
    /// Zero for an axis of one element, which is broadcast.
    strides: [usize; 4],
    pub values: Vec<f64>,
}

impl Operand {
    pub fn random(random: &mut Random, dtype: DType, shape: [usize; 4], scale: f64) -> Self {
        let values = match dtype {
            DType::Bool => indices(shape).map(|_| f64::from(random.random_bool(0.6))).collect(),
            _ => draw(random, dtype, &shape, scale),
        };
        let stride = |axis| if shape[axis] == 1 { 0 } else { shape[axis + 1..].iter().product() };
        Self { dtype, shape, strides: std::array::from_fn(stride), values }
    }

    pub fn fill_where(&mut self, value: f64, chosen: impl Fn([usize; 4]) -> bool) {
        let elements = indices(self.shape).zip(&mut self.values);
        elements.filter(|(at, _)| chosen(*at)).for_each(|(_, element)| *element = value);
    }

    pub fn row(&self, [i, j, k]: [usize; 3]) -> &[f64] {
        let [a, b, c, _] = self.strides;
        &self.values[i * a + j * b + k * c..][..self.shape[3]]
    }

    /// The mean of some rows of one matrix, each with its weight.
    pub fn mean_of_rows(&self, [i, j]: [usize; 2], weights: &[(usize, f64)]) -> Vec<f64> {
        let (total, mut mean) =
            (weights.iter().map(|it| it.1).sum::<f64>(), vec![0.0; self.shape[3]]);
        for &(k, weight) in weights {
            let (sums, row, mut at) = (&mut mean[..], self.row([i, j, k]), 0);
            while at < row.len() {
                (sums[at], at) = (sums[at] + weight / total * row[at], at + 1);
            }
        }
        mean
    }

    pub fn place<'g>(&self, device: &Device, graph: &'g Graph, placement: Placement) -> Tensor<'g> {
        let Placement { order, margins: [before, after] } = placement;
        let (mut stored, len) = (order.map(|axis| self.shape[axis]), self.shape[order[3]]);
        stored[3] += before + after;
        let inverse = [0, 1, 2, 3].map(|axis| order.iter().position(|&it| it == axis).unwrap());
        let element = |mut at: [usize; 4]| {
            at[3] = at[3].wrapping_sub(before);
            if at[3] < len { self[inverse.map(|axis| at[axis])] } else { f64::NAN }
        };
        let buffer =
            upload(device, self.dtype, &stored, &indices(stored).map(element).collect::<Vec<_>>());
        graph.buffer(&buffer).slice(3, before..before + len).permute(inverse)
    }
}

/// The suite is not optimised, and iterators would take ten times as long.
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    let (mut sum, mut at) = (0.0, 0);
    while at < a.len() {
        (sum, at) = (sum + a[at] * b[at], at + 1);
    }
    sum
}

impl Index<[usize; 4]> for Operand {
    type Output = f64;

    fn index(&self, [i, j, k, l]: [usize; 4]) -> &f64 {
        let [a, b, c, d] = self.strides;
        &self.values.as_slice()[i * a + j * b + k * c + l * d]
    }
}
