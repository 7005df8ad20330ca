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
