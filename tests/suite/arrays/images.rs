//! Convolutions beside `conv2d`, norms over channels, and resizing.

use kernweave::DType::{BF16, F16, F32, F64};
use kernweave::prelude::*;

use super::{Array, Trial, places};
use crate::support::assert_gives;

/// A convolution along `N` axes, and the terms of its sums.
struct Convolution<const N: usize> {
    settings: Conv<N>,
    input: Vec<usize>,
    weights: Vec<usize>,
    output: Vec<usize>,
    /// The elements beyond the last window.
    spare: [usize; N],
    /// The places in the input, the weights and the output.
    terms: Vec<[Vec<usize>; 3]>,
}

impl<const N: usize> Convolution<N> {
    fn random(trial: &mut Trial<'_>) -> Self {
        let ([taps, stride, dilation], pad) =
            ([(); 3].map(|()| trial.sizes::<N>(&[1, 1, 2, 2, 3])), trial.sizes::<N>(&[0, 1, 2]));
        let ([batch, groups, inputs, outputs], more) =
            (trial.sizes(&[1, 2]), trial.sizes::<N>(&[1, 2, 4]));
        let reach = |axis: usize| (taps[axis] - 1) * dilation[axis] + 1;
        let size: [_; N] =
            std::array::from_fn(|axis| reach(axis).saturating_sub(2 * pad[axis]) + more[axis]);
        let room = |axis: usize| size[axis] + 2 * pad[axis] - reach(axis);
        let output = Vec::from_iter(
            [batch, groups * outputs].into_iter().chain((0..N).map(|it| room(it) / stride[it] + 1)),
        );
        let weights = [&[groups * outputs, inputs][..], &taps].concat();
        let term = |to: &[usize], tap: Vec<usize>| {
            let from = |axis: usize| {
                (to[2 + axis] * stride[axis] + tap[1 + axis] * dilation[axis])
                    .checked_sub(pad[axis])
                    .filter(|&it| it < size[axis])
            };
            let from = [Some(to[0]), Some(to[1] / outputs * inputs + tap[0])]
                .into_iter()
                .chain((0..N).map(from));
            Some([from.collect::<Option<_>>()?, [&to[1..2], &tap].concat(), to.to_vec()])
        };
        let terms = places(&output)
            .flat_map(|to| Vec::from_iter(places(&weights[1..]).filter_map(|tap| term(&to, tap))))
            .collect();
        let (settings, spare) = (
            Conv::new().stride(stride).pad(pad).dilation(dilation).groups(groups),
            std::array::from_fn(|it| room(it) % stride[it]),
        );
        Self {
            settings,
            input: [&[batch, groups * inputs][..], &size].concat(),
            weights,
            output,
            spare,
            terms,
        }
    }

    /// Checks the convolution, or its transpose.
    fn check<'g>(
        &self,
        trial: &mut Trial<'g>,
        dtype: DType,
        is_transposed: bool,
        apply: impl Fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>,
    ) {
        let ([from, to], shapes) = (
            if is_transposed { [2, 0] } else { [0, 2] },
            [&self.input, &self.weights, &self.output],
        );
        let ((x, a), (weights, w)) =
            (trial.tensor(dtype, shapes[from]), trial.tensor(dtype, &self.weights));
        let sum = |at: &[usize]| {
            self.terms
                .iter()
                .filter(|it| it[to] == at)
                .map(|it| a.at(&it[from]) * w.at(&it[1]))
                .sum()
        };
        trial.expect(&format!("along {N}"), apply(x, weights), Array::from_fn(shapes[to], sum));
    }
}

pub fn convolutions_match_their_definitions(device: &Device) {
    Trial::sweep(device, 18, |trial, seed| {
        let dtype = [F32, F16, F64, BF16][seed as usize % 4];
        let (line, plane, volume) =
            (Convolution::random(trial), Convolution::random(trial), Convolution::random(trial));
        line.check(trial, dtype, false, |x, weights| x.conv1d(weights, line.settings));
        plane.check(trial, dtype, true, |x, weights| {
            x.conv_transpose2d(weights, plane.settings, plane.spare)
        });
        volume.check(trial, dtype, false, |x, weights| x.conv3d(weights, volume.settings));
    });
}

/// Each would need gigabytes if it stored its padding.
pub fn convolutions_cost_what_their_results_do(device: &Device) {
    let graph = Graph::new();
    let counting =
        |shape: &[usize]| (graph.arange(shape.iter().product()) + 1).cast(F32).reshape(shape);
    let x = counting(&[1, 1, 2, 2]);
    let centred = Conv::new().dilation([100_000; 2]).pad([100_000; 2]);
    let centre = x.conv_transpose2d(counting(&[1, 1, 3, 3]), centred, [0; 2]);
    // The result lies between the second tap and the third, so none reaches it.
    let lopsided = Conv::new().stride([2; 2]).dilation([100_001; 2]).pad([150_001; 2]);
    let corner = x.conv_transpose2d(counting(&[1, 1, 4, 4]), lopsided, [0; 2]);
    let (one, far) = (counting(&[1; 5]), Conv::new().pad([1 << 29; 3]).stride([1 << 29; 3]));
    let volume = (one * 3).conv3d(one * 2, far);
    graph.output("y", centre.flatten().concat(&[corner.flatten(), volume.flatten()], 0));
    let mut expected = [0.0; 4 + 16 + 27];
    expected[..4].copy_from_slice(&[5.0, 10.0, 15.0, 20.0]);
    expected[4 + 16 + 13] = 6.0;
    assert_gives(device, &graph, &expected);
}

pub fn images_are_normalised_and_resized(device: &Device) {
    Trial::sweep(device, 12, |trial, seed| {
        let (dtype, [groups, each]) =
            ([F32, F16, F64, BF16][seed as usize % 4], trial.sizes(&[1, 2, 3]));
        let ([height, width], size) = (trial.sizes(&[2, 3, 7]), trial.sizes::<2>(&[1, 3, 4, 14]));
        let (x, a) = trial.tensor(dtype, &[2, groups * each, height, width]);
        let x =
            if seed % 2 == 0 { x.permute([0, 2, 3, 1]).copy().permute([0, 3, 1, 2]) } else { x };
        let [(gain, g), (bias, b), (mean, m), (variance, v)] =
            [(); 4].map(|()| trial.tensor(dtype, &[groups * each]));
        let scaled = |at: &[usize], mean: f64, variance: f64| {
            (a.at(at) - mean) / (variance + 0.5).sqrt() * g.values[at[1]] + b.values[at[1]]
        };
        let given =
            Array::from_fn(&a.shape, |at| scaled(at, m.values[at[1]], v.values[at[1]].abs()));
        trial.expect("batch_norm", x.batch_norm(mean, variance.abs(), gain, bias, 0.5), given);
        let own = Array::from_fn(&a.shape, |at| {
            let group =
                a.values.chunks(each * height * width).nth(at[0] * groups + at[1] / each).unwrap();
            let mean = |term: &dyn Fn(f64) -> f64| {
                group.iter().map(|&x| term(x)).sum::<f64>() / group.len() as f64
            };
            scaled(at, mean(&|x| x), mean(&|x| x * x) - mean(&|x| x).powi(2))
        });
        trial.expect("group_norm", x.group_norm(groups, gain, bias, 0.5), own);

        for how in [Interpolation::Nearest, Interpolation::Linear, Interpolation::AlignedCorners] {
            let weight = |axis: usize, to: usize, from: usize| {
                let (old, new) = (a.shape[2 + axis] as f64, size[axis] as f64);
                let centre = match how {
                    Interpolation::Nearest => (to as f64 * old / new).floor(),
                    Interpolation::Linear => {
                        ((to as f64 + 0.5) * old / new - 0.5).clamp(0.0, old - 1.0)
                    }
                    _ => to as f64 * (old - 1.0) / (new - 1.0).max(1.0),
                };
                (1.0 - (centre - from as f64).abs()).max(0.0)
            };
            let blend = |at: &[usize]| {
                places(&[height, width])
                    .map(|it| {
                        weight(0, at[2], it[0])
                            * weight(1, at[3], it[1])
                            * a.at(&[at[0], at[1], it[0], it[1]])
                    })
                    .sum()
            };
            trial.expect(
                &format!("{how:?}"),
                x.interpolate(size, how),
                Array::from_fn(&[2, groups * each, size[0], size[1]], blend),
            );
        }
    });
}
