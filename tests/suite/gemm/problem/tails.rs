//! Ends of an epilogue that take more than one element of a row.

use kernweave::prelude::*;

use super::{Builder, Known, silu};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tail {
    None,
    /// `silu(a) * b`, where the two take so many columns in turns.
    Gate(usize),
    /// A rotation of such pairs, stored in their places.
    Rope(usize),
    /// Each so many columns are a matrix of their own.
    Heads(usize),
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
        let halves = |width: usize| {
            let pairs = x.0.reshape([batch, m, n / (2 * width), 2, width]);
            [0, 1].map(|half| {
                let values = x.1.chunks(width).skip(half).step_by(2).flatten().copied();
                Known(pairs.index(3, half), values.collect())
            })
        };
        let spans = |span: usize| x.0.reshape([batch, m, n / span, span]);
        match self.problem.tail {
            Tail::None => self.output(x),
            Tail::Gate(width) => {
                let [a, b] = halves(width);
                self.output(&a.map(Tensor::silu, silu).zip(&b, |a, b| a * b, |a, b| a * b));
            }
            Tail::Rope(width) => self.rope(halves(width), width),
            Tail::Heads(width) => {
                let heads = x.0.reshape([batch, m, n / width, width]).permute([0, 2, 1, 3]);
                let run = |nth: usize| {
                    let (matrix, head, row) =
                        (nth / (m * n / width), nth / m % (n / width), nth % m);
                    &x.1[(matrix * m + row) * n + head * width..][..width]
                };
                let values = (0..batch * m * n / width).flat_map(run).copied();
                self.output(&Known(heads.copy(), values.collect()));
            }
            Tail::Split(cut) => {
                for columns in [0..cut, cut..n] {
                    let values = x.1.chunks(n).flat_map(|row| &row[columns.clone()]).copied();
                    let part = Known(x.0.slice(2, columns.clone()), values.collect());
                    self.output(&part.map(Tensor::tanh, f64::tanh));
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

    fn rope(&mut self, [a, b]: [Known<'g>; 2], width: usize) {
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
        self.output(&Known(first.0.concat(&[second.0], 3), values.collect()));
    }
}
