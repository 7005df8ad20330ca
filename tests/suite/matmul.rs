//! Matrix products and their epilogues against f64, on every provider.

use kernweave::c64;
use kernweave::prelude::*;
use rand::RngExt;

use crate::support::*;

cases! {
    EVERY: products_match_f64_in_every_type_and_layout, epilogues_match_f64,
        vectors_and_batches_follow_numpy, integers_and_8_bit_floats_multiply,
        a_matrix_without_a_unit_stride_is_multiplied;
    GROUPED: large_tiles_cover_ragged_edges, many_tiny_products_take_a_thread_for_each_run;
}

/// A random `[batch, rows, columns]` tensor and its values. It lies in memory transposed or not,
/// with or without padding.
pub fn scattered<'g>(
    device: &Device,
    graph: &'g Graph,
    random: &mut Random,
    dtype: DType,
    shape: [usize; 3],
) -> (Tensor<'g>, Vec<f64>) {
    let [batch, rows, columns] = shape;
    let scale = if dtype.is_integer() { 100.0 } else { 1.0 };
    let (transposed, skip) = (random.random_bool(0.5), [0, 0, 1, 8][random.random_range(0..4)]);
    let (outer, pitch) = if transposed { (columns, rows + skip) } else { (rows, columns + skip) };
    let (parts, logical) = (count(dtype, &[]), draw(random, dtype, &shape, scale));
    let mut stored = vec![f64::NAN; batch * outer * pitch * parts];
    for (at, element) in logical.chunks(parts).enumerate() {
        let (nth, row, column) = (at / (rows * columns), at / columns % rows, at % columns);
        let (major, minor) = if transposed { (column, row) } else { (row, column) };
        stored[((nth * outer + major) * pitch + skip + minor) * parts..][..parts]
            .copy_from_slice(element);
    }
    let view =
        graph.buffer(&upload(device, dtype, &[batch, outer, pitch], &stored)).slice(2, skip..);
    (if transposed { view.t() } else { view }, logical)
}

pub fn batched_product(
    a: &[f64],
    b: &[f64],
    dtype: DType,
    [batch, m, n, k]: [usize; 4],
) -> Vec<f64> {
    let parts = count(dtype, &[]);
    let number = |values: &[f64], at: usize| {
        let z = &values[at * parts % values.len()..];
        c64::new(z[0], if parts == 2 { z[1] } else { 0.0 })
    };
    let element = |at: usize| {
        let (nth, row, column) = (at / (m * n), at / n % m, at % n);
        let sum: c64 = (0..k)
            .map(|i| number(a, (nth * m + row) * k + i) * number(b, (nth * k + i) * n + column))
            .sum();
        [sum.re, sum.im].into_iter().take(parts)
    };
    (0..batch * m * n).flat_map(element).collect()
}

fn products_match_f64_in_every_type_and_layout(device: &Device) {
    let dtypes = [DType::F32, DType::BF16, DType::F16, DType::F64, DType::C32, DType::C64];
    in_parallel(seeds(if hardware_name(device) == "cuda:0" { 96 } else { 24 }), |seed| {
        let (round, mut random) = (seed as usize, random(seed));
        let (dtype, sizes) = (at_most(device, dtypes[round % 6]), [1, 1, 2, 7, 16, 33, 64, 72]);
        let [mut m, n, k] = [(); 3].map(|()| sizes[random.random_range(0..sizes.len())]);
        // A relative norm says little about a single sum, which may cancel.
        m = if m * n < 4 { 7 } else { m };
        let batch = [1, 1, 3][random.random_range(0..3)];
        let graph = Graph::new();
        let (a, a_values) = scattered(device, &graph, &mut random, dtype, [batch, m, k]);
        let shared = if random.random_bool(0.3) { 1 } else { batch };
        let (b, b_values) = scattered(device, &graph, &mut random, dtype, [shared, k, n]);
        let (target, _) = scattered(device, &graph, &mut random, dtype, [batch, m, n]);
        target.assign(a.matmul(b));
        graph.output("y", target);
        target.assign(f64::NAN);
        let expected = batched_product(&a_values, &b_values, dtype, [batch, m, n, k]);
        for mut plan in sweep_plans(device, &graph, round) {
            assert_close(
                &run_for_y(&mut plan),
                &expected,
                dtype,
                (round, [batch, m, n, k], plan.explain()),
            );
        }
    });
}

fn many_tiny_products_take_a_thread_for_each_run(device: &Device) {
    let dtypes = [DType::F32, DType::BF16, DType::C32, DType::F64, DType::F16];
    for seed in seeds(10) {
        let (random, dtype) = (&mut random(seed), at_most(device, dtypes[seed as usize % 5]));
        let [m, n, k] = [(); 3].map(|()| pick(random, &[1, 2, 3, 4, 6, 12, 16]));
        let (graph, batch) = (Graph::new(), 300_usize.div_ceil(m));
        let (a, a_values) = scattered(device, &graph, random, dtype, [batch, m, k]);
        let (b, b_values) =
            scattered(device, &graph, random, dtype, [[batch, batch, 1][seed as usize % 3], k, n]);
        graph.output("y", -a.matmul(b * 2));
        let expected = batched_product(&a_values, &b_values, dtype, [batch, m, n, k]);
        let (expected, mut plan) =
            (Vec::from_iter(expected.iter().map(|it| -2.0 * it)), jit(device, &graph));
        let explanation = plan.explain().to_string();
        assert!(explanation.contains("_short") || dtype.size() == 2, "{explanation}");
        assert_close(&run_for_y(&mut plan), &expected, dtype, explanation);
    }
}

type Epilogue =
    (for<'g> fn(Tensor<'g>, Tensor<'g>, Tensor<'g>) -> Tensor<'g>, fn(f64, f64, f64) -> f64);

/// Functions of the product, a bias and a residual.
const EPILOGUES: &[Epilogue] = &[
    (|p, b, _| p + b, |p, b, _| p + b),
    (|p, b, _| (b + p).relu(), |p, b, _| (p + b).max(0.0)),
    (|p, b, _| (p + b).gelu_tanh(), |p, b, _| gelu_tanh(p + b)),
    (|p, _, r| 0.25 * p + r * -2.0, |p, _, r| 0.25 * p - 2.0 * r),
    (|p, b, r| (p + r + b).relu(), |p, b, r| (p + b + r).max(0.0)),
    (|p, b, r| (p + b).relu() + r, |p, b, r| (p + b).max(0.0) + r),
    (|p, b, _| (p + b) * 3.0, |p, b, _| (p + b) * 3.0),
    (|p, b, r| r + b * (p + b).silu(), |p, b, r| r + b * (p + b) / (1.0 + (-p - b).exp())),
    (|p, _, _| p.relu() + p, |p, _, _| p.max(0.0) + p),
];

fn epilogues_match_f64(device: &Device) {
    let (mut random, [batch, m, n, k]) = (random(6), [2, 12, 24, 40]);
    let dtypes = if hardware_name(device) == "cuda:0" {
        &[DType::F32, DType::BF16, DType::F16, DType::F64][..]
    } else {
        &[DType::F32]
    };
    for (&dtype, (nth, (build, reference))) in
        dtypes.iter().flat_map(|dtype| EPILOGUES.iter().enumerate().map(move |e| (dtype, e)))
    {
        let graph = Graph::new();
        let mut tensor = |shape: &[usize]| {
            let values = draw(&mut random, dtype, shape, 1.0);
            (graph.buffer(&upload(device, dtype, shape, &values)), values)
        };
        let (x, w) = (tensor(&[batch, m, k]), tensor(&[[batch, 1][nth % 2], k, n]));
        let (bias, residual) = (tensor(&[n]), tensor(&[batch, m, n]));
        graph.output("y", build(x.0.matmul(w.0), bias.0, residual.0));
        let sums = batched_product(&x.1, &w.1, dtype, [batch, m, n, k]).into_iter().enumerate();
        let expected: Vec<_> =
            sums.map(|(at, sum)| reference(sum, bias.1[at % n], residual.1[at])).collect();
        for mut plan in sweep_plans(device, &graph, nth) {
            assert_close(&run_for_y(&mut plan), &expected, dtype, (nth, plan.explain()));
        }
    }
}

fn vectors_and_batches_follow_numpy(device: &Device) {
    let mut random = random(7);
    type Shape = &'static [usize];
    let cases: [(Shape, Shape, Shape, [usize; 4]); 5] = [
        (&[5], &[5], &[], [1, 1, 1, 5]),
        (&[3, 5], &[5], &[3], [1, 3, 1, 5]),
        (&[5], &[5, 4], &[4], [1, 1, 4, 5]),
        (&[5], &[2, 5, 4], &[2, 4], [2, 1, 4, 5]),
        (&[2, 3, 4, 5], &[2, 3, 5, 6], &[2, 3, 4, 6], [6, 4, 6, 5]),
    ];
    for (left, right, shape, sizes) in cases {
        let [a, b] = [left, right].map(|shape| draw(&mut random, DType::I8, shape, 9.0));
        let graph = Graph::new();
        let tensor = |shape, values| graph.buffer(&upload(device, DType::F32, shape, values));
        let y = tensor(left, &a).matmul(tensor(right, &b));
        assert_eq!(y.shape(), shape);
        graph.output("y", y);
        assert_gives(device, &graph, &batched_product(&a, &b, DType::F32, sizes));
    }

    // Batch axes that broadcast against each other share no stride, which only the JIT takes.
    let graph = Graph::new();
    let tensor = |shape, values| graph.buffer(&upload(device, DType::F32, shape, values));
    graph.output(
        "y",
        tensor(&[2, 1, 1, 1], &[1.0, 2.0]).matmul(tensor(&[3, 1, 1], &[1.0, 10.0, 100.0])),
    );
    assert_eq!(evaluate(device, &graph), [1.0, 10.0, 100.0, 2.0, 20.0, 200.0]);
}

fn integers_and_8_bit_floats_multiply(device: &Device) {
    let (mut random, sizes @ [m, n, k]) = (random(8), [9, 20, 35]);
    for (dtype, to, scale) in [
        (DType::I8, DType::I32, 127.0),
        (DType::I64, DType::I64, 1e6),
        (DType::F8E4M3, DType::F32, 4.0),
    ] {
        let (a, b) =
            (draw(&mut random, dtype, &[m, k], scale), draw(&mut random, dtype, &[k, n], scale));
        let graph = Graph::new();
        let (left, right) = (
            graph.buffer(&upload(device, dtype, &[m, k], &a)),
            graph.buffer(&upload(device, dtype, &[k, n], &b)),
        );
        assert_eq!(left.matmul(right).dtype(), dtype.computed_in());
        graph.output("y", left.matmul_to(right, to));
        assert_close(&evaluate(device, &graph), &product(&a, &b, sizes), to, dtype);
    }
}

fn a_matrix_without_a_unit_stride_is_multiplied(device: &Device) {
    let graph = Graph::new();
    let data: Vec<_> = (0..16).map(f64::from).collect();
    let corners =
        graph.buffer(&upload(device, DType::F32, &[4, 4], &data)).step_by(0, 2).step_by(1, 2);
    graph.output("y", corners.matmul(corners.index(0, 1).broadcast([2, 2])));
    assert_eq!(evaluate(device, &graph), [16.0, 20.0, 144.0, 180.0]);
}

fn large_tiles_cover_ragged_edges(device: &Device) {
    // Enough 128 × 128 tiles to fill either device.
    let edge = if device.name() == "check" { 128 } else { 1536 };
    let mut random = random(9);
    for (dtype, [m, n, k]) in
        [(DType::BF16, [edge + 8, edge + 16, 24]), (DType::F32, [edge + 3, edge + 5, 19])]
    {
        let graph = Graph::new();
        let (a, a_values) = scattered(device, &graph, &mut random, dtype, [1, m, k]);
        let (b, b_values) = scattered(device, &graph, &mut random, dtype, [1, k, n]);
        graph.output("y", a.matmul(b));
        let mut plan = jit(device, &graph);
        assert_close(
            &run_for_y(&mut plan),
            &product(&a_values, &b_values, [m, n, k]),
            dtype,
            dtype,
        );
    }
}
