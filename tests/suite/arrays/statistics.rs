//! Reductions that are made of others, running products and random numbers.

use kernweave::DType::{BF16, F16, F32, F64, I8, I32, I64};
use kernweave::prelude::*;

use super::{Array, Trial};
use crate::support::*;

fn variance(row: &[f64]) -> f64 {
    let mean = row.iter().sum::<f64>() / row.len() as f64;
    row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / row.len() as f64
}

pub fn statistics_match_their_definitions(device: &Device) {
    Trial::sweep(device, 12, |trial, seed| {
        let (dtype, shape, axis) = (
            [F32, BF16, F64, F16][seed as usize % 4],
            trial.sizes::<3>(&[2, 3, 9, 20]),
            trial.below(3),
        );
        let ((x, a), (whole, b)) =
            (trial.tensor(dtype, &shape), trial.tensor([I8, I32][seed as usize % 2], &shape));
        let logsumexp = |row: &[f64]| row.iter().map(|x| x.exp()).sum::<f64>().ln();
        let argmin = |row: &[f64]| {
            (0..row.len()).fold(0, |best, at| if row[at] < row[best] { at } else { best }) as f64
        };
        trial.expect("var", x.var([axis]), a.reduced(axis, variance));
        trial.expect("std", x.std([axis]), a.reduced(axis, |row| variance(row).sqrt()));
        trial.expect("logsumexp", x.logsumexp([axis]), a.reduced(axis, logsumexp));
        trial.expect(
            "log_softmax",
            x.log_softmax(axis),
            Array::from_fn(&shape, |at| a.at(at) - logsumexp(&a.row(at, axis))),
        );
        trial.expect("argmin", x.argmin([axis]), a.reduced(axis, argmin));
        trial.expect("least", whole.argmin([axis]), b.reduced(axis, argmin));
        trial.expect(
            "any",
            x.gt(2).any([axis]),
            a.reduced(axis, |row| row.iter().any(|&x| x > 2.0).into()),
        );
        trial.expect(
            "all",
            whole.all([axis]),
            b.reduced(axis, |row| row.iter().all(|&x| x != 0.0).into()),
        );
        trial.expect("cube", whole.pow(3), Array::from_fn(&shape, |at| b.at(at).powi(3)));
        let running = |at: &[usize]| a.row(at, axis)[..=at[axis]].iter().product();
        trial.expect("cumprod", x.cast(F32).cumprod(axis), Array::from_fn(&shape, running));

        // Long enough to be split, and exact.
        let signs = Array::from_fn(&[if is_gpu(trial.device) { 300_000 } else { 26_000 }], |_| {
            [1.0, -1.0][trial.below(2)]
        });
        if seed < 2 {
            let (mut product, tensor) = (1.0, trial.holding([F32, I64][seed as usize], &signs));
            let running = Array::from_fn(&signs.shape, |at| {
                product *= signs.at(at);
                product
            });
            trial.expect("long", tensor.cumprod(0), running);
        }
    });
}

pub fn statistics_keep_special_values(device: &Device) {
    let (nan, infinity) = (f64::NAN, f64::INFINITY);
    let gives = |values: &[f64], build: for<'g> fn(Tensor<'g>) -> Tensor<'g>, expected: &[f64]| {
        let graph = Graph::new();
        graph.output("y", build(constant(device, &graph, F32, &[values.len() / 2, 2], values)));
        assert_same(&evaluate(device, &graph), expected, values);
    };
    gives(
        &[-infinity, -infinity, infinity, 0.0, nan, infinity, 1e30_f32.into(), 0.0],
        |x| x.logsumexp([1]),
        &[-infinity, infinity, nan, 1e30_f32.into()],
    );
    gives(&[8_388_607.0, 8_388_608.0, infinity, 0.0], |x| x.var([1]), &[0.25, nan]);
    gives(
        &[0.0, nan, -0.0, 0.0],
        |x| x.argmin([1]).concat(&[x.any([1]).cast(I64)], 0),
        &[1.0, 0.0, 1.0, 0.0],
    );
    gives(
        &[-127.0, -128.0],
        |x| x.cast(I8).argmin([1]).concat(&[x.eq(-127).argmin([1])], 0),
        &[1.0, 1.0],
    );
    gives(&[], |x| x.any([0]).concat(&[x.all([0])], 0), &[0.0, 0.0, 1.0, 1.0]);
    gives(&[], |x| x.logsumexp([0]).concat(&[x.var([0])], 0), &[-infinity, -infinity, nan, nan]);
    gives(
        &[0.0, -infinity, 0.0, 1.0],
        |x| x.reshape([1, 1, 4]).interpolate([4], Interpolation::Linear),
        &[0.0, -infinity, 0.0, 1.0],
    );
    gives(&[-1.0, 2.0], |x| x.cast(I64).pow((1_i64 << 32) + 1), &[-1.0, 0.0]);
    let both_sides: for<'g> fn(Tensor<'g>) -> Tensor<'g> =
        |x| x.flatten().searchsorted(x).stack(&[x.flatten().searchsorted_right(x)], 0);
    gives(&[-0.0, 0.0, infinity, nan], both_sides, &[0.0, 0.0, 2.0, 3.0, 2.0, 2.0, 3.0, 4.0]);
}

pub fn random_numbers_have_their_distributions(device: &Device) {
    let (graph, len) = (Graph::new(), 20_000);
    graph.output("y", graph.normal([len], 7));
    graph.output("whole", graph.integers(-2..3, [len], 7));
    graph.output("uniform", graph.uniform([len], 7));
    let mut plan = jit(device, &graph);
    let (normal, whole) = (run_for_y(&mut plan), output_values(&plan, "whole"));
    // Each share has a standard deviation under 0.004.
    for (edge, share) in [(-2.0, 0.0228), (-1.0, 0.1587), (0.0, 0.5), (0.5, 0.6915), (2.0, 0.9772)]
    {
        assert!(
            (normal.iter().filter(|&&x| x < edge).count() as f64 / len as f64 - share).abs()
                < 0.012,
            "{edge}"
        );
    }
    let counts =
        [-2.0, -1.0, 0.0, 1.0, 2.0].map(|value| whole.iter().filter(|&&x| x == value).count());
    assert!(
        counts.iter().sum::<usize>() == len && counts.iter().all(|it| it.abs_diff(len / 5) < 200),
        "{counts:?}"
    );
    // A normal number's radius comes from the same bits as the uniform one, which are the same on every device.
    let radius = |uniform: f64| (-2.0 * uniform.ln()).sqrt();
    assert!(
        normal
            .iter()
            .zip(output_values(&plan, "uniform"))
            .all(|(x, uniform)| x.abs() <= radius(uniform) + 1e-3)
    );
}
