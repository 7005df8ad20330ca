//! Reductions, softmax and the norms against f64.

use kernweave::ErrorKind::{Shape, Type};
use kernweave::prelude::*;
use rand::RngExt;

use crate::support::*;

cases! {
    EVERY: dots_norms_and_absolute_sums_match_f64, reductions_over_any_axes_match_plain_rust, long_rows_are_split_and_joined, softmax_and_the_norms_match_f64,
        work_before_between_and_after_reductions_fuses, nans_ties_and_empty_axes_follow_numpy,
        awkward_views_of_every_real_type_reduce, a_scaled_softmax_of_huge_values_is_finite;
    COMPILED: long_sums_keep_their_precision;
    CHECK: what_has_no_reduction_is_refused;
}

/// The elements of each result, in order.
fn rows(values: &[f64], shape: &[usize], axes: &[usize]) -> Vec<Vec<f64>> {
    let kept: Vec<_> = (0..shape.len()).filter(|axis| !axes.contains(axis)).collect();
    let mut rows = vec![Vec::new(); kept.iter().map(|&axis| shape[axis]).product()];
    for (at, &value) in values.iter().enumerate() {
        let along = |axis: usize| at / shape[axis + 1..].iter().product::<usize>() % shape[axis];
        rows[kept.iter().fold(0, |row, &axis| row * shape[axis] + along(axis))].push(value);
    }
    rows
}

fn check_all(device: &Device, dtype: DType, shape: &[usize], axes: &[usize], random: &mut Random) {
    // Whole numbers make every order of summing exact, and give `argmax` ties.
    let (graph, x) = (Graph::new(), draw(random, DType::I8, shape, 9.0));
    let tensor = graph.constant(&upload(device, dtype, shape, &x)).copy();
    let greatest = |row: &[f64]| row.iter().copied().fold(f64::MIN, f64::max);
    type Reference<'r> = &'r dyn Fn(&[f64]) -> f64;
    let references: [(_, _, Reference); 5] = [
        ("sum", tensor.sum(axes), &|row| row.iter().sum()),
        ("max", tensor.max(axes), &greatest),
        ("min", (tensor - 1).min(axes), &|row| row.iter().copied().fold(f64::MAX, f64::min) - 1.0),
        ("prod", tensor.gt(-8).select(1, -1).prod(axes), &|row| {
            row.iter().map(|&x| if x > -8.0 { 1.0 } else { -1.0 }).product()
        }),
        ("argmax", tensor.argmax(axes), &|row| {
            let best = greatest(row);
            row.iter().position(|&x| x == best).unwrap() as f64
        }),
    ];
    references.iter().for_each(|(name, result, _)| graph.output(name, *result));
    let mut plan = device.compile(&graph).unwrap();
    references.iter().for_each(|(name, ..)| poison(plan.output(name).unwrap()));
    plan.run().unwrap();
    for (name, result, reference) in references {
        let expected =
            rounded(result.dtype(), rows(&x, shape, axes).iter().map(|row| reference(row)));
        assert_same(
            &values(plan.output(name).unwrap()),
            &expected,
            (name, dtype, shape, axes, plan.explain()),
        );
    }
}

fn reductions_over_any_axes_match_plain_rust(device: &Device) {
    let mut random = random(17);
    for round in seeds(if compiles_slowly(device) { 12 } else { 40 }) {
        let dtype =
            at_most(device, [DType::F32, DType::BF16, DType::I32, DType::F64][round as usize % 4]);
        let shape = [(); 3].map(|()| [1, 2, 5, 8, 16, 33][random.random_range(0..6)]);
        let axes: Vec<_> = (0..3).filter(|_| random.random_bool(0.55)).collect();
        check_all(device, dtype, &shape, &axes, &mut random);
    }
}

fn awkward_views_of_every_real_type_reduce(device: &Device) {
    let mut random = random(20);
    let real = DType::ALL.iter().copied().filter(|dtype| !dtype.is_complex());
    for dtype in real.cycle().take(if compiles_slowly(device) { 15 } else { 90 }) {
        let dtype = at_most(device, dtype);
        let stored = [(); 3].map(|()| [2, 3, 9, 17, 34][random.random_range(0..5)]);
        let mut data = draw(&mut random, DType::I8, &stored, 8.0);
        data[0] = f64::NAN;
        let (graph, data) = (Graph::new(), rounded(dtype, data));
        let mut x = graph.buffer(&upload(device, dtype, &stored, &data));
        for (axis, size) in stored.into_iter().enumerate() {
            x = match random.random_range(0..6) {
                0 => x.slice(axis, 1..),
                1 => x.step_by(axis, 2),
                2 => x.slice(axis, size - 1..).broadcast(x.shape()),
                _ => x,
            };
        }
        let x = x.permute([[0, 1, 2], [2, 0, 1], [1, 2, 0], [0, 2, 1]][random.random_range(0..4)]);
        let axes = [&[0][..], &[1], &[2], &[0, 2], &[0, 1, 2]][random.random_range(0..5)];
        let (wide, shape) = (x.cast(at_most(device, DType::F64)), x.shape());
        let results = [x, x.max(axes), x.min(axes), x.argmax(axes), wide.sum(axes)];
        results.iter().enumerate().for_each(|(nth, &y)| graph.output(&nth.to_string(), y));
        let mut plan = device.compile(&graph).unwrap();
        (0..5).for_each(|nth| poison(plan.output(&nth.to_string()).unwrap()));
        plan.run().unwrap();

        let result = |nth: usize| values(plan.output(&nth.to_string()).unwrap());
        let first_best = |row: &[f64], sign: f64| {
            let beats = |a: f64, b: f64| !b.is_nan() && (a.is_nan() || a * sign > b * sign);
            (0..row.len()).fold(0, |best, at| if beats(row[at], row[best]) { at } else { best })
        };
        for nth in 1..5 {
            let reference = |row: &Vec<f64>| match nth {
                1 => row[first_best(row, 1.0)],
                2 => row[first_best(row, -1.0)],
                3 => first_best(row, 1.0) as f64,
                _ => row.iter().sum(),
            };
            let expected: Vec<_> = rows(&result(0), &shape, axes).iter().map(reference).collect();
            assert_same(&result(nth), &expected, (nth, dtype, &shape, axes));
        }
    }
}

fn long_sums_keep_their_precision(device: &Device) {
    // Added one by one in f32, a few million tenths are off by several in a hundred.
    let graph = Graph::new();
    let tenth = graph.constant(&filled(device, DType::F32, &[], 0.1));
    graph.output("y", tenth.broadcast([16, 3_000_001]).mean([1]));
    let error = relative_error(&evaluate(device, &graph), &[0.1; 16]);
    assert!(error < 1e-4, "{error:e}");
}

/// If `x · scale - max` were one fused multiply-add, the greatest element would not give zero.
fn a_scaled_softmax_of_huge_values_is_finite(device: &Device) {
    for (dtype, len) in [(DType::F32, 8), (DType::F32, 8192), (DType::BF16, 512)] {
        let graph = Graph::new();
        let masked = graph.constant(&filled(device, dtype, &[2, len], -1e30));
        graph.output("y", (masked * 0.3).softmax(1));
        assert_same(&evaluate(device, &graph), &vec![1.0 / len as f64; 2 * len], (dtype, len));
    }
}

fn long_rows_are_split_and_joined(device: &Device) {
    let (mut random, long) =
        (random(18), if device.name() == "check" { 20_000 } else { 1_000_000 });
    check_all(device, DType::F32, &[long + 8], &[0], &mut random);
    check_all(device, DType::I64, &[3, long / 3 + 1], &[1], &mut random);
    check_all(device, DType::F16, &[long / 12, 12], &[0], &mut random);
}

fn softmax_and_the_norms_match_f64(device: &Device) {
    let mut random = random(19);
    for (dtype, [count, len]) in [
        (DType::F32, [5, 7]),
        (DType::BF16, [3, 4096]),
        (DType::F16, [9, 200]),
        (at_most(device, DType::F64), [2, 5001]),
    ] {
        let graph = Graph::new();
        let mut tensor = |shape: &[usize]| {
            let values =
                rounded(dtype, draw(&mut random, dtype, shape, 3.0).iter().map(|x| x + 20.0));
            (graph.constant(&upload(device, dtype, shape, &values)), values)
        };
        let (x, gain, bias) = (tensor(&[count, len]), tensor(&[len]), tensor(&[len]));
        let results = [
            x.0.softmax(1),
            x.0.t().softmax(0).t(),
            x.0.rms_norm(gain.0, 0.5),
            x.0.layer_norm(gain.0, bias.0, 1e-5),
        ];
        results
            .iter()
            .enumerate()
            .for_each(|(nth, &result)| graph.output(&nth.to_string(), result));
        let mut plan = device.compile(&graph).unwrap();
        plan.run().unwrap();
        let mean = |row: &[f64], f: &dyn Fn(f64) -> f64| {
            row.iter().map(|&x| f(x)).sum::<f64>() / len as f64
        };
        for nth in 0..4 {
            let of_row = |row: &[f64]| -> Vec<f64> {
                let (powers, centre, square) =
                    (mean(row, &f64::exp), mean(row, &|x| x), mean(row, &|x| x * x));
                let spread = (mean(row, &|x| (x - centre).powi(2)) + 1e-5).sqrt();
                let element = |(at, &x): (usize, &f64)| match nth {
                    0 | 1 => x.exp() / powers / len as f64,
                    2 => x / (square + 0.5).sqrt() * gain.1[at],
                    _ => (x - centre) / spread * gain.1[at] + bias.1[at],
                };
                row.iter().enumerate().map(element).collect()
            };
            let expected: Vec<_> = x.1.chunks(len).flat_map(of_row).collect();
            assert_close(
                &values(plan.output(&nth.to_string()).unwrap()),
                &expected,
                dtype,
                (nth, dtype),
            );
        }
    }
}

fn work_before_between_and_after_reductions_fuses(device: &Device) {
    let graph = Graph::new();
    let (x, gain) =
        (graph.input("x", DType::BF16, [8, 64]), graph.input("gain", DType::BF16, [64]));
    graph.output("softmax", (x * 0.125).softmax(1));
    graph.output("norm", (x + x).layer_norm(gain, gain, 1e-5).gelu());
    graph.output("length", (x * x).sum([0]).sqrt());
    assert_eq!(
        tasks(&device.compile(&graph).unwrap()),
        ["jit: mul softmax", "jit: add layer_norm gelu", "jit: mul sum sqrt"]
    );

    // In place, the kernel must not overwrite what other threads have still to read.
    let graph = Graph::new();
    let x = graph.full(DType::F32, [3, 5001], 2);
    x.assign(x + x.sum([1]).reshape([3, 1]));
    graph.output("y", x.mean([1]).max_all());
    assert_gives(device, &graph, &[10004.0]);
}

fn nans_ties_and_empty_axes_follow_numpy(device: &Device) {
    let gives = |build: for<'g> fn(Tensor<'g>) -> Tensor<'g>, expected: &[f64]| {
        let (graph, least) = (Graph::new(), f64::NEG_INFINITY);
        let x = upload(
            device,
            DType::F32,
            &[2, 4],
            &[1.0, f64::NAN, 9.0, f64::NAN, least, least, least, least],
        );
        graph.output("y", build(graph.constant(&x)));
        assert_same(&evaluate(device, &graph), expected, "");
    };
    gives(|x| x.max([1]), &[f64::NAN, f64::NEG_INFINITY]);
    gives(|x| x.min([1]), &[f64::NAN, f64::NEG_INFINITY]);
    gives(|x| x.argmax([1]), &[1.0, 0.0]);
    gives(|x| x.is_nan().max([1]), &[1.0, 0.0]);
    gives(|x| x.slice(1, ..0).sum([1]), &[0.0, 0.0]);
    gives(|x| x.slice(1, ..0).prod_all(), &[1.0]);
    gives(|x| x.index(0, 0).step_by(0, 2).cast(DType::C32).prod_all(), &[9.0, 0.0]);
}

fn what_has_no_reduction_is_refused(device: &Device) {
    let refused = |kind, text: &str, build: for<'g> fn(Tensor<'g>) -> Tensor<'g>| {
        let graph = Graph::new();
        _ = build(graph.input("x", DType::F32, [2, 4]));
        assert_error(device.compile(&graph), kind, text);
    };
    refused(Shape, "no elements", |x| x.slice(1, ..0).max([1]));
    refused(Shape, "an axis twice", |x| x.sum([1, 1]));
    refused(Shape, "no axis 2", |x| x.softmax(2));
    refused(Shape, "no axis 2", |x| x.slice(1, ..0).softmax(2));
    refused(Shape, "no axis 2", |x| x.slice(1, ..0).sum([2]));
    refused(Shape, "no axis 2", |x| x.slice(1, ..0).cumsum(2));
    refused(Shape, "no axis 2", |x| x.slice(1, ..0).sort(2));
    refused(kernweave::ErrorKind::Argument, "eps", |x| {
        let operands = [x.slice(0, ..0).into(), x.index(0, 0).into()];
        x.graph().call("rms_norm", &operands, Attributes::new().with("eps", [1, 2]))[0]
    });
    refused(Shape, "not the last axes", |x| x.rms_norm(x.index(1, 0), 1e-5));
    refused(Type, "not i32", |x| x.cast(DType::I32).mean_all());
}

fn dots_norms_and_absolute_sums_match_f64(device: &Device) {
    let mut random = random(9);
    let dtypes = [DType::F32, DType::F64, DType::F16, DType::BF16, DType::C32, DType::C64];
    for (dtype, (len, step)) in dtypes.into_iter().zip([(1, 1), (5000, 3), (777, 1)].repeat(2)) {
        if !has_type(device, dtype) {
            continue;
        }
        let graph = Graph::new();
        // Positive, so that nothing cancels. A square of these is too large for f16.
        let mut vector = |scale: f64| {
            let drawn = draw(&mut random, dtype, &[len * step], scale);
            let values = Vec::from_iter(drawn.into_iter().map(f64::abs));
            let numbers = values.chunks(count(dtype, &[])).step_by(step);
            let numbers = numbers.map(|z| kernweave::c64::new(z[0], *z.get(1).unwrap_or(&0.0)));
            let tensor = graph.buffer(&upload(device, dtype, &[len * step], &values));
            (tensor.step_by(0, step), Vec::from_iter(numbers))
        };
        let ((x, xs), (y, ys)) = (vector(400.0), vector(0.01));
        let dot: kernweave::c64 = xs.iter().zip(&ys).map(|(x, y)| x * y).sum();
        let mut expected = vec![
            ("dot", x.dot(y), [dot.re, dot.im][..count(dtype, &[])].to_vec()),
            ("norm", x.norm(), vec![xs.iter().map(|x| x.norm_sqr()).sum::<f64>().sqrt()]),
            ("abs_sum", y.abs_sum(), vec![ys.iter().map(|y| y.norm()).sum()]),
        ];
        if !matches!(dtype, DType::F32 | DType::F64) {
            _ = expected[2].1.pin_provider("jit");
        }
        expected.push(("empty", x.slice(0, ..0).norm().pin_provider("jit"), vec![0.0]));
        expected.iter().for_each(|(name, tensor, _)| graph.output(name, *tensor));
        for mut plan in plans(device, &graph) {
            expected.iter().for_each(|(name, ..)| poison(plan.output(name).unwrap()));
            plan.run().unwrap();
            for (name, _, expected) in &expected {
                let (actual, context) = (values(plan.output(name).unwrap()), (name, dtype));
                match *name {
                    "empty" => assert_same(&actual, expected, context),
                    _ => assert_close(&actual, expected, dtype, (context, plan.explain())),
                }
            }
        }
    }
}
