//! Ends of an epilogue that take more than one element of a row.

use std::ops::Range;

use kernweave::prelude::*;
use rand::RngExt;

use super::{Builder, Known, silu};
use crate::support::*;

/// The rows of a target that no result reaches, and what those hold.
const SPARE_ROWS: usize = 9;
const UNTOUCHED: f64 = -3.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tail {
    None,
    /// `silu(a) * b`, where the two take so many columns in turns.
    Gate(usize),
    /// A rotation of such pairs, stored in their places.
    Rope(usize),
    /// Each so many columns are a matrix of their own.
    Heads(usize),
    /// The heads of such a rotation, written to a cache from a position on the device.
    Cache(usize),
    /// The first head is rotated as transformers writes it, the second goes to a cache as above, and the rest go to one as they are.
    Qkv(usize),
    /// Its rows replace some of a taller matrix.
    Scatter,
    /// Two outputs, the second from this column on.
    Split(usize),
    LogSumExp,
    /// These three go over each so many columns.
    Softmax(usize),
    LayerNorm(usize),
    /// To 8-bit floats, with their scales.
    Quantize(usize),
}

impl<'g> Builder<'_, 'g> {
    pub(super) fn tail(&mut self, x: &Known<'g>) {
        let [batch, m, n, _] = self.problem.sizes;
        let spans = |span: usize| x.0.reshape([batch, m, n / span, span]);
        match self.problem.tail {
            Tail::None => self.output(x),
            Tail::Gate(width) => {
                let [a, b] = halves(x, width);
                self.output(&a.map(Tensor::silu, silu).zip(&b, |a, b| a * b, |a, b| a * b));
            }
            Tail::Rope(width) => {
                let rotated = self.rope(halves(x, width), width);
                self.output(&rotated);
            }
            Tail::Cache(width) => {
                let Known(tensor, values) = self.rope(halves(x, width), width);
                let rotated = Known(tensor.reshape([batch, m, n]), values);
                self.cache(&heads(&rotated, 2 * width));
            }
            Tail::Qkv(width) => {
                let head = 2 * width;
                self.rotate_half(&columns(x, 0..head), width);
                let Known(keys, values) =
                    self.rope(halves(&columns(x, head..2 * head), width), width);
                self.cache(&heads(&Known(keys.reshape([batch, m, head]), values), head));
                self.cache(&heads(&columns(x, 2 * head..n), head));
            }
            Tail::Scatter => self.scatter(x),
            Tail::Heads(width) => {
                let Known(heads, values) = heads(x, width);
                self.output(&Known(heads.copy(), values));
            }
            Tail::Split(cut) => {
                for range in [0..cut, cut..n] {
                    self.output(&columns(x, range).map(Tensor::tanh, f64::tanh));
                }
            }
            Tail::Softmax(span) => {
                let of_span = |it: &[f64]| {
                    let total: f64 = it.iter().map(|it| it.exp()).sum();
                    Vec::from_iter(it.iter().map(|it| it.exp() / total))
                };
                self.output(&Known(
                    spans(span).softmax(3),
                    x.1.chunks(span).flat_map(of_span).collect(),
                ));
            }
            Tail::LayerNorm(span) => {
                let [gain, bias] =
                    [(); 2].map(|()| self.stored(x.0.dtype(), [1, 1, span], false, true));
                let of_span = |it: &[f64]| {
                    let mean = it.iter().sum::<f64>() / span as f64;
                    let variance =
                        it.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / span as f64;
                    let each = |at: usize| {
                        (it[at] - mean) / (variance + 0.5).sqrt() * gain.1[at] + bias.1[at]
                    };
                    Vec::from_iter((0..span).map(each))
                };
                let normalised = spans(span).layer_norm(gain.0.flatten(), bias.0.flatten(), 0.5);
                self.output(&Known(normalised, x.1.chunks(span).flat_map(of_span).collect()));
            }
            Tail::Quantize(span) => {
                let (codes, scales) = x.0.quantize(DType::F8E4M3, Quantization::new().group(span));
                let scale =
                    |it: &[f64]| it.iter().fold(1e-30, |most, it| it.abs().max(most)) / 448.0;
                let of_span = |all: &[f64]| {
                    let scale = scale(all);
                    Vec::from_iter(all.iter().map(|it| it / scale))
                };
                self.expect(codes, x.1.chunks(span).flat_map(of_span).collect(), x.0.dtype());
                self.expect(scales, x.1.chunks(span).map(scale).collect(), x.0.dtype());
            }
            Tail::LogSumExp => {
                let wide = x.0.cast(DType::F32);
                let most = wide.max([2]).insert_axis(2);
                let result = most + (wide - most).exp().sum([2]).insert_axis(2).ln();
                let of_row = |row: &[f64]| row.iter().map(|it| it.exp()).sum::<f64>().ln();
                self.expect(result, x.1.chunks(n).map(of_row).collect(), x.0.dtype());
            }
        }
    }

    fn rope(&mut self, [a, b]: [Known<'g>; 2], width: usize) -> Known<'g> {
        let (shape, m) = (a.0.shape(), self.problem.sizes[1]);
        let [cos, sin] = [(); 2].map(|()| {
            let Known(tensor, values) = self.stored(a.0.dtype(), [1, m, width], false, true);
            let value = |at: usize| values[at / (shape[2] * width) % m * width + at % width];
            Known(tensor.insert_axis(2).broadcast(&shape), (0..a.1.len()).map(value).collect())
        });
        let times = |x: &Known<'g>, y| x.zip(y, |x, y| x * y, |x, y| x * y);
        let first = times(&a, &cos).zip(&times(&b, &sin), |x, y| x - y, |x, y| x - y);
        let second = times(&b, &cos).zip(&times(&a, &sin), |x, y| x + y, |x, y| x + y);
        let values =
            first.1.chunks(width).zip(second.1.chunks(width)).flat_map(|(x, y)| [x, y].concat());
        Known(first.0.concat(&[second.0], 3), values.collect())
    }

    fn rotate_half(&mut self, head: &Known<'g>, width: usize) {
        let [_, m, n] = head.0.shape()[..] else { unreachable!() };
        let [cos, sin] = [(); 2].map(|()| self.stored(head.0.dtype(), [1, m, n], false, true));
        let rotated = (-head.0.slice(2, width..n)).concat(&[head.0.slice(2, 0..width)], 2);
        let value = |at: usize| {
            let other = if at % n < width { -head.1[at + width] } else { head.1[at - width] };
            head.1[at] * cos.1[at % (m * n)] + other * sin.1[at % (m * n)]
        };
        self.output(&Known(
            head.0 * cos.0 + rotated * sin.0,
            (0..head.1.len()).map(value).collect(),
        ));
    }

    fn cache(&mut self, Known(heads, values): &Known<'g>) {
        let [batch, count, m, width] = heads.shape()[..] else { unreachable!() };
        let start = self.data.random_range(0..=SPARE_ROWS);
        let is_transposed = self.shape.random_bool(0.3);
        let mut shape = [batch, count, m + SPARE_ROWS, width];
        shape.swap(2, 2 + usize::from(is_transposed));
        let cache = self.graph.buffer(&filled(self.device, heads.dtype(), &shape, UNTOUCHED));
        let cache = if is_transposed { cache.t() } else { cache };
        let at = self.graph.buffer(&filled(self.device, DType::I32, &[], start as f64));
        cache.assign_at(at, 2, *heads);
        let [before, after] = [start, SPARE_ROWS - start].map(|it| vec![UNTOUCHED; it * width]);
        let values = values.chunks(m * width).flat_map(|it| [&before, it, &after].concat());
        self.expect(cache, values.collect(), heads.dtype());
    }

    /// Some positions repeat, and the last row to claim one wins.
    fn scatter(&mut self, x: &Known<'g>) {
        let [batch, m, n, _] = self.problem.sizes;
        let (shape, dtype) = ([batch, m + SPARE_ROWS, n], x.0.dtype());
        let rows = Vec::from_iter((0..m).map(|_| self.data.random_range(0..shape[1]) as f64));
        let mut values = vec![UNTOUCHED; shape.iter().product()];
        for (nth, row) in x.1.chunks(n).enumerate() {
            values[(nth / m * shape[1] + rows[nth % m] as usize) * n..][..n].copy_from_slice(row);
        }
        let target = self.graph.buffer(&filled(self.device, dtype, &shape, UNTOUCHED));
        let rows = self.graph.buffer(&upload(self.device, DType::I64, &[m], &rows));
        self.expect(target.scatter(rows, x.0, 1), values, dtype);
    }
}

fn columns<'g>(x: &Known<'g>, range: Range<usize>) -> Known<'g> {
    let values = x.1.chunks(x.0.shape()[2]).flat_map(|row| &row[range.clone()]).copied().collect();
    Known(x.0.slice(2, range), values)
}

/// Of pairs that take so many columns in turns.
fn halves<'g>(x: &Known<'g>, width: usize) -> [Known<'g>; 2] {
    let [batch, m, n] = x.0.shape()[..] else { unreachable!() };
    let pairs = x.0.reshape([batch, m, n / (2 * width), 2, width]);
    [0, 1].map(|half| {
        let values = x.1.chunks(width).skip(half).step_by(2).flatten().copied();
        Known(pairs.index(3, half), values.collect())
    })
}

/// Each `width` of the columns as a matrix of its own.
fn heads<'g>(x: &Known<'g>, width: usize) -> Known<'g> {
    let [batch, m, n] = x.0.shape()[..] else { unreachable!() };
    let run = |nth: usize| {
        let (matrix, head, row) = (nth / (m * n / width), nth / m % (n / width), nth % m);
        &x.1[(matrix * m + row) * n + head * width..][..width]
    };
    let values = (0..batch * m * n / width).flat_map(run).copied().collect();
    Known(x.0.reshape([batch, m, n / width, width]).permute([0, 2, 1, 3]), values)
}
