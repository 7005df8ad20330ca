//! Sides that are computed. Their values are exact in f16 and bf16.

use kernweave::prelude::*;
use rand::RngExt;

use super::{Builder, Known, Problem};
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Prologue {
    None,
    Int8,
    Int4,
    Function,
    Gather,
    Concat,
    /// 8-bit floats with a scale for each so many rows or columns, and so much of K.
    Scaled([usize; 2]),
}

#[device]
fn decode(code: u8) -> f32 {
    let magnitude = (code & 7) as f32 / 8.0;
    if code > 100 { -magnitude } else { magnitude * magnitude }
}

impl<'g> Builder<'_, 'g> {
    /// The left or the right side, as it is multiplied.
    pub(super) fn side(&mut self, nth: usize, shape: [usize; 3]) -> Known<'g> {
        let (dtype, aligned) = (self.problem.dtypes[nth], self.problem.aligned);
        let (transposed, [batch, rows, columns]) = (self.problem.along_k[nth] == (nth == 1), shape);
        let in_memory = if transposed { [batch, columns, rows] } else { shape };
        let computed = match self.problem.prologues[nth] {
            Prologue::None => return self.stored(dtype, shape, transposed, aligned),
            Prologue::Scaled([outer, k]) => {
                let block = if nth == 0 { [outer, k] } else { [k, outer] };
                let codes = self.stored(DType::F8E4M3, shape, transposed, aligned);
                return self.scaled(codes, dtype, block);
            }
            Prologue::Int8 => {
                let Known(codes, values) = self.stored(DType::I8, in_memory, false, aligned);
                Known(codes.cast(dtype), values).map(|it| it / 128.0, |it| it / 128.0)
            }
            Prologue::Int4 => self.int4(dtype, in_memory),
            Prologue::Function => {
                let Known(codes, values) = self.stored(DType::U8, in_memory, false, aligned);
                let value = |code: f64| f64::from(decode(code as u8));
                Known(decode::map(codes).cast(dtype), values.into_iter().map(value).collect())
            }
            Prologue::Gather => self.gathered(dtype, in_memory),
            Prologue::Concat => self.joined(dtype, in_memory),
        };
        if transposed { computed.t() } else { computed }
    }

    /// Products with a bias and an activation after each.
    pub(super) fn chain(&mut self) -> Known<'g> {
        let Problem { dtypes: [dtype, _], sizes: [_, m, _, last], ref links, .. } = *self.problem;
        let mut x = self.side(0, [1, m, links[0]]);
        for (&k, &n) in links.iter().zip(links[1..].iter().chain([&last])) {
            let (w, bias) = (self.side(1, [1, k, n]), self.stored(dtype, [1, 1, n], false, true));
            let sums = product(&x.1, &w.1, [m, n, k]).into_iter().zip(bias.1.iter().cycle());
            let values = sums.map(|(sum, bias)| (sum * 0.25 + bias).max(0.0));
            x = Known((x.0.matmul(w.0) * 0.25 + bias.0).relu(), rounded(dtype, values));
        }
        x
    }

    fn scales(&mut self, dtype: DType, shape: &[usize]) -> Known<'g> {
        let values = (0..count(dtype, shape)).map(|_| pick(&mut self.data, &[0.5, 0.75, 1.0, 1.5]));
        let values = Vec::from_iter(values);
        Known(self.graph.buffer(&upload(self.device, dtype, shape, &values)), values)
    }

    fn scaled(
        &mut self,
        Known(codes, values): Known<'g>,
        to: DType,
        block: [usize; 2],
    ) -> Known<'g> {
        let [batch, rows, columns] = codes.shape()[..] else { unreachable!() };
        let [down, across] = [rows.div_ceil(block[0]), columns.div_ceil(block[1])];
        let dtype = pick(&mut self.shape, &[DType::F32, to]);
        let Known(tensor, scales) = self.scales(dtype, &[batch, down, across]);
        let scale = |at: usize| {
            let (matrix, row, column) = (at / (rows * columns), at / columns % rows, at % columns);
            scales[(matrix * down + row / block[0]) * across + column / block[1]]
        };
        let format = Quantization::new().block([block[0].min(rows), block[1].min(columns)]);
        let values = values.iter().enumerate().map(|(at, value)| value * scale(at));
        Known(codes.dequantize_to(tensor, to, format), values.collect())
    }

    fn int4(&mut self, dtype: DType, [batch, lines, len]: [usize; 3]) -> Known<'g> {
        let group = [128, 32, 8, 2].into_iter().find(|&it| len.is_multiple_of(it)).unwrap();
        let Known(codes, bytes) = self.stored(DType::U8, [batch, lines, len / 2], false, true);
        let Known(tensor, scales) = self.scales(dtype, &[batch, lines, len / group]);
        let nibbles = bytes.iter().flat_map(|&byte| [byte as u8 & 15, byte as u8 >> 4]);
        let value =
            |(at, nibble): (usize, u8)| (f64::from(nibble) - 8.0) * scales[at / group] / 8.0;
        let format = Quantization::new().bits(4).group(group).zero_points(8);
        Known(codes.dequantize(tensor, format) / 8.0, nibbles.enumerate().map(value).collect())
    }

    fn gathered(&mut self, dtype: DType, [batch, lines, len]: [usize; 3]) -> Known<'g> {
        let choices = self.shape.random_range(1..50);
        let Known(table, values) =
            self.stored(dtype, [batch, choices, len], false, self.problem.aligned);
        let picks = Vec::from_iter((0..lines).map(|_| self.data.random_range(0..choices) as f64));
        let line = |nth: usize| {
            &values[(nth / lines * choices + picks[nth % lines] as usize) * len..][..len]
        };
        let indices = self.graph.buffer(&upload(self.device, DType::I32, &[lines], &picks));
        Known(table.gather(indices, 1), (0..batch * lines).flat_map(line).copied().collect())
    }

    fn joined(&mut self, dtype: DType, [batch, lines, len]: [usize; 3]) -> Known<'g> {
        let cut = pick(&mut self.shape, &[len / 2, 1]);
        let [a, b] = [cut, len - cut].map(|it| self.stored(dtype, [batch, lines, it], false, true));
        let line = |(a, b): (&[f64], &[f64])| [a, b].concat();
        let values = a.1.chunks(cut).zip(b.1.chunks(len - cut)).flat_map(line).collect();
        Known(a.0.concat(&[b.0], 2), values)
    }
}
