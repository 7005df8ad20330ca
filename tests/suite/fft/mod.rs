//! Fourier transforms, on every device and with every provider.

#[cfg(all(feature = "cublas", feature = "cufft", feature = "cutlass"))]
pub mod cufft;
mod problem;
mod reference;

use std::fmt::Debug;

use kernweave::ErrorKind;
use kernweave::prelude::*;
use kernweave::provider::DeviceKind;
use num_complex::Complex64;
use problem::Problem;
use rand::RngExt;
use reference::{Array, Kind};

use crate::support::*;

cases! {
    EVERY: random_transforms_match_the_definition, signals_too_long_for_one_group_match,
        a_filter_is_one_step_and_matches, results_inside_a_chain_reach_their_other_readers,
        work_that_cannot_fuse_stays_right, an_inverse_real_transform_keeps_its_input,
        the_edge_bins_imaginary_parts_are_ignored, a_real_tensor_has_a_complex_transform,
        the_automatic_choice_matches, a_fault_beside_a_transform_is_reported;
    COMPILED: a_nan_stays_in_its_signal, very_long_signals_match, branches_do_not_share_a_work_area, large_batches_match;
    CPU: signals_that_lie_apart_match;
    CHECK: fusing_random_graphs_changes_nothing, every_short_length_matches, mistakes_are_explained, a_filter_is_one_kernel;
}

/// Untimed, so that no check in the planner hides a wrong result.
fn each_provider(device: &Device) -> Vec<Options> {
    let providers = device.providers().into_iter();
    let knowing = providers.filter(|name| ["jit", "cpu", "cufft"].contains(name));
    knowing.map(|name| untimed().provider(name)).collect()
}

/// A transform's error grows with the logarithm of its length, so it is held to a few roundings.
#[track_caller]
fn assert_accurate(actual: &[f64], expected: &[f64], dtype: DType, context: impl Debug) {
    let allowed = if dtype.real() == DType::F64 { 5e-14 } else { 2e-6 };
    let error = relative_error(actual, expected);
    assert!(error <= allowed, "the error is {error:e}, over {allowed:e}: {context:?}");
}

/// Runs the plan into poisoned outputs.
#[track_caller]
fn assert_outputs(plan: &mut Plan, expected: &[(&str, &Array)], context: impl Debug) {
    expected.iter().for_each(|(name, _)| poison(plan.output(name).unwrap()));
    plan.run().unwrap();
    for (name, array) in expected {
        let output = plan.output(name).unwrap();
        let (dtype, context) = (output.dtype(), (name, &context, tasks(plan)));
        assert_accurate(&values(output), &array.numbers(dtype), dtype, context);
    }
}

#[track_caller]
fn assert_each_gives(
    device: &Device,
    graph: &Graph,
    expected: &[(&str, &Array)],
    context: impl Debug,
) {
    for options in each_provider(device) {
        assert_outputs(&mut compiled(device, graph, &options), expected, &context);
    }
}

/// A random tensor, and the same on the host.
fn drawn<'g>(
    device: &Device,
    graph: &'g Graph,
    dtype: DType,
    shape: &[usize],
) -> (Tensor<'g>, Array) {
    let array = Array::random(&mut random(count(dtype, shape) as u64), dtype, shape);
    (graph.buffer(&array.upload(device, dtype)), array)
}

fn random_transforms_match_the_definition(device: &Device) {
    for seed in seeds(if device.kind() == DeviceKind::Check { 200 } else { 32 }) {
        let mut problem = Problem::random(seed);
        problem.precision = at_most(device, problem.precision);
        let (graph, expected) = problem.build(device);
        for options in each_provider(device) {
            let mut plan =
                compiled(device, &graph, &options.fuse(seed % 5 > 0).capture(seed % 7 > 0));
            assert_outputs(&mut plan, &[("y", &expected)], &problem);
        }
    }
}

fn the_automatic_choice_matches(device: &Device) {
    for seed in 1000..1004 {
        let mut problem = Problem::random(seed);
        problem.precision = at_most(device, problem.precision);
        let (graph, expected) = problem.build(device);
        assert_outputs(
            &mut compiled(device, &graph, &Options::new()),
            &[("y", &expected)],
            problem,
        );
    }
}

fn every_short_length_matches(device: &Device) {
    for (n, kind) in (1..=70).flat_map(|n| Kind::ALL.map(|kind| (n, kind))) {
        let (graph, precision) = (Graph::new(), [DType::F32, DType::F64][n / 2 % 2]);
        let (x, array) = drawn(device, &graph, kind.input_type(precision), &[3, kind.sizes(n)[0]]);
        graph.output("y", kind.apply(x, &[1], n));
        assert_each_gives(device, &graph, &[("y", &array.transformed(kind, &[1], n))], (kind, n));
    }
}

/// So far apart that the cache cannot hold one, and too many for a whole number of groups.
fn signals_that_lie_apart_match(device: &Device) {
    for kind in Kind::ALL {
        let (graph, n) = (Graph::new(), 75);
        let shape = [kind.sizes(n)[0], 512];
        let (x, array) = drawn(device, &graph, kind.input_type(DType::F32), &shape);
        graph.output("y", kind.apply(x.slice(1, 0..37), &[0], n));
        let rows = array.elements.chunks(shape[1]);
        let elements = rows.flat_map(|row| &row[..37]).copied().collect();
        let expected = Array { shape: vec![shape[0], 37], elements }.transformed(kind, &[0], n);
        assert_outputs(
            &mut compiled(device, &graph, &untimed().provider("cpu")),
            &[("y", &expected)],
            kind,
        );
    }
}

/// One signal is a few impulses, and all of its result is checked. The other is noise, and a sample
/// of its result is.
fn check_long(device: &Device, kind: Kind, precision: DType, n: usize) {
    let (random, dtype, [size, results]) =
        (&mut random(n as u64), kind.input_type(precision), kind.sizes(n));
    let mut array = Array::random(random, dtype, &[2, size]);
    let impulses = [0, size - 1, random.random_range(0..size), random.random_range(0..size)];
    (0..size)
        .filter(|at| !impulses.contains(at))
        .for_each(|at| array.elements[at] = Complex64::ZERO);
    let sample = (0..30).map(|_| random.random_range(0..results)).chain([0, results - 1]);
    let places = [Vec::from_iter(0..results), sample.collect()];
    let expected =
        [0, 1].map(|row| kind.sums(&array.elements[row * size..][..size], n, &places[row]));

    let graph = Graph::new();
    let y = kind.apply(graph.buffer(&array.upload(device, dtype)), &[1], n);
    graph.output("y", y);
    for options in each_provider(device) {
        let mut plan = compiled(device, &graph, &options);
        let actual = Array::from_numbers(y.dtype(), &[], &run_for_y(&mut plan)).elements;
        assert!(actual.iter().all(|z| z.is_finite()), "{kind:?} of {n}");
        for row in 0..2 {
            let actual = Vec::from_iter(places[row].iter().map(|k| actual[row * results + k]));
            let [actual, expected] = [&actual, &expected[row]]
                .map(|elements| Vec::from_iter(elements.iter().flat_map(|z| [z.re, z.im])));
            // The direct sum of so many terms is less exact than the transform.
            let context = (kind, n, row, tasks(&plan));
            match precision {
                DType::F64 => assert!(relative_error(&actual, &expected) < 1e-12, "{context:?}"),
                _ => assert_accurate(&actual, &expected, precision, context),
            }
        }
    }
}

fn signals_too_long_for_one_group_match(device: &Device) {
    use DType::{F32, F64};
    for (kind, precision, n) in [
        (Kind::Fft, F32, 8192),
        (Kind::Ifft, F64, 1499),
        (Kind::Rfft, F32, 12_000),
        (Kind::Rfft, F64, 2 * 1451),
        (Kind::Irfft, F64, 6006),
        (Kind::Irfft, F32, 6561),
    ] {
        check_long(device, kind, at_most(device, precision), n);
    }
}

fn very_long_signals_match(device: &Device) {
    use DType::{F32, F64};
    // The shorter ones take three passes too.
    let [prime, power, even] =
        if is_gpu(device) { [1_000_003, 1 << 20, 1_000_000] } else { [131_101, 1 << 19, 540_000] };
    for (kind, precision, n) in [
        (Kind::Fft, F32, prime),
        (Kind::Ifft, F64, power),
        (Kind::Rfft, F32, even),
        (Kind::Irfft, F64, 131_071),
    ] {
        check_long(device, kind, at_most(device, precision), n);
    }
}

/// More signals than any device runs at once, and more than a grid's second axis could count.
fn large_batches_match(device: &Device) {
    for (shape, axis) in [([70_001, 16], 1), ([60, 5003], 0)] {
        let graph = Graph::new();
        let (x, array) = drawn(device, &graph, DType::F32, &shape);
        graph.output("y", x.rfft([axis]));
        let expected = array.transformed(Kind::Rfft, &[axis], shape[axis]);
        assert_each_gives(device, &graph, &[("y", &expected)], shape);
    }
}

/// `|irfft(rfft(x * window) * h)|`, as the output `y`.
fn filter(device: &Device, precision: DType, [batch, n]: [usize; 2]) -> (Graph, Array) {
    let graph = Graph::new();
    let (x, signals) = drawn(device, &graph, precision, &[batch, n]);
    let (window, weights) = drawn(device, &graph, precision, &[n]);
    let (h, response) = drawn(device, &graph, Kind::Fft.input_type(precision), &[n / 2 + 1]);
    graph.output("y", ((x * window).rfft([1]) * h).irfft([1], n).abs());
    let spectra = signals.zip(&weights, |x, w| x * w).transformed(Kind::Rfft, &[1], n);
    let filtered = spectra.zip(&response, |z, h| z * h).transformed(Kind::Irfft, &[1], n);
    (graph, filtered.map(|y| y.norm().into()))
}

fn a_filter_is_one_step_and_matches(device: &Device) {
    use DType::{F32, F64};
    for (precision, shape) in
        [(F32, [3, 4096]), (F64, [5, 360]), (F32, [7, 45]), (F32, [2, 202]), (F64, [2, 6000])]
    {
        let (graph, expected) = filter(device, at_most(device, precision), shape);
        assert_each_gives(device, &graph, &[("y", &expected)], shape);
        let plan = compiled(device, &graph, &untimed().provider("jit"));
        assert_eq!(tasks(&plan), ["jit: mul rfft mul irfft abs"]);
    }
}

fn a_filter_is_one_kernel(device: &Device) {
    for shape in [[2, 4096], [9, 1000], [40, 63]] {
        let plan =
            compiled(device, &filter(device, DType::F32, shape).0, &untimed().provider("jit"));
        let source = plan.explain().source();
        assert_eq!((source.matches("__global__").count(), plan.explain().arena_bytes), (1, 0));
        #[cfg(feature = "cuda")]
        if let Ok(nvrtc) = kernweave_devices::cuda::Nvrtc::load(u32::MAX) {
            nvrtc.compile(&source, &["-arch=sm_90a".to_owned()]).unwrap();
        }
    }
}

fn results_inside_a_chain_reach_their_other_readers(device: &Device) {
    for n in [48, 37] {
        let graph = Graph::new();
        let (x, signals) = drawn(device, &graph, DType::C32, &[5, n]);
        let (h, response) = drawn(device, &graph, DType::F32, &[5, n]);
        let spectrum = x.fft([1]);
        let shaped = spectrum * (h * h);
        let power = spectrum.abs();
        graph.output("y", (shaped * 1.0).ifft([1]) + x);
        graph.output("spectrum", spectrum);
        graph.output("power", power);

        let spectra = signals.transformed(Kind::Fft, &[1], n);
        let back = spectra.zip(&response, |z, h| z * h * h).transformed(Kind::Ifft, &[1], n);
        let (y, power) = (back.zip(&signals, |a, b| a + b), spectra.map(|z| z.norm().into()));
        assert_each_gives(
            device,
            &graph,
            &[("y", &y), ("spectrum", &spectra), ("power", &power)],
            n,
        );
        let plan = compiled(device, &graph, &untimed().provider("jit"));
        assert_eq!(tasks(&plan), ["jit: fft mul mul abs mul ifft add"]);
    }
}

fn work_that_cannot_fuse_stays_right(device: &Device) {
    const N: usize = 12;
    let graph = Graph::new();
    let (x, array) = drawn(device, &graph, DType::C32, &[N, N]);
    let transposed = |array: &Array| Array {
        elements: (0..N * N).map(|at| array.elements[at % N * N + at / N]).collect(),
        ..array.clone()
    };
    let fft = |array: &Array| array.transformed(Kind::Fft, &[1], N);

    // The input is needed again after the transform.
    let doubled = x * 2.0;
    graph.output("again", doubled.fft([1]) + doubled);
    let twice = array.map(|z| z * 2.0);
    // The result is read in another order.
    let spectrum = x.fft([1]);
    graph.output("crossed", (spectrum + spectrum.t()).fft([1]));
    let crossed = fft(&fft(&array).zip(&transposed(&fft(&array)), |a, b| a + b));
    // The result overwrites the input, and the input changes before the transform runs.
    let state = x.copy();
    state.assign(state.t().fft([1]));
    let before = state + 1.0;
    state.assign(0.0);
    graph.output("overwritten", before.fft([1]) + state);
    let overwritten = fft(&fft(&transposed(&array)).map(|z| z + 1.0));
    // Nothing of the result is left to read.
    let lost = x.fft([1]);
    lost.t().assign(x);
    graph.output("lost", lost);

    let again = fft(&twice).zip(&twice, |a, b| a + b);
    let lost = transposed(&array);
    let expected =
        [("again", &again), ("crossed", &crossed), ("overwritten", &overwritten), ("lost", &lost)];
    assert_each_gives(device, &graph, &expected, ());
}

/// Transforms among element-wise work, views, reductions and assignments, with the output `y`.
fn random_graph(device: &Device, seed: u64) -> Graph {
    let (graph, random) = (Graph::new(), &mut random(seed));
    let mut tensors = vec![drawn(device, &graph, DType::C32, &[6, 6]).0.copy()];
    for _ in 0..random.random_range(3..14) {
        let recent = tensors.len().saturating_sub(3)..tensors.len();
        let [a, b] = [recent, 0..tensors.len()].map(|range| tensors[random.random_range(range)]);
        tensors.push(match random.random_range(0..12) {
            0 | 1 => a.fft([1]),
            2 => a.ifft([0, 1]),
            3 => a.real().rfft([1]).irfft([1], 6).cast(DType::C32),
            4 | 5 => a + b,
            6 => a * 0.5,
            7 => a - b.t() * 0.25,
            8 => a + b.index(0, 1),
            9 => (a.flatten() * 2.0).reshape([6, 6]),
            10 => a + b.sum([1]),
            _ => {
                b.assign(a * 1.5);
                b
            }
        });
    }
    let outputs = [tensors[tensors.len() - 1], tensors[random.random_range(0..tensors.len())]];
    graph.output("y", outputs[0].copy().concat(&[outputs[1]], 0));
    graph
}

fn fusing_random_graphs_changes_nothing(device: &Device) {
    for seed in seeds(300) {
        let graph = random_graph(device, seed);
        let [fused, apart] = [true, false].map(|fuse| {
            run_for_y(&mut compiled(device, &graph, &untimed().provider("jit").fuse(fuse)))
        });
        assert_same(&fused, &apart, seed);
    }
}

fn an_inverse_real_transform_keeps_its_input(device: &Device) {
    let numbers = [6.0, 0.0, -2.0, 0.0, -4.0, 0.0, 0.0, 0.0];
    let (graph, spectrum) = (Graph::new(), upload(device, DType::C32, &[2, 2], &numbers));
    graph.output("y", graph.buffer(&spectrum).irfft([0, 1], 2));
    for options in each_provider(device).into_iter().flat_map(|it| [it.clone().fuse(false), it]) {
        let mut plan = compiled(device, &graph, &options);
        (0..2).for_each(|_| assert_eq!(run_for_y(&mut plan), [0.0, 1.0, 2.0, 3.0]));
        assert_eq!(values(&spectrum), numbers);
    }
}

fn the_edge_bins_imaginary_parts_are_ignored(device: &Device) {
    for n in [16, 15, 34, 17, 2048] {
        let (graph, mut array) =
            (Graph::new(), Array::random(&mut random(1), DType::C32, &[n / 2 + 1]));
        for edge in [0].into_iter().chain((n % 2 == 0).then_some(n / 2)) {
            array.elements[edge].im = f64::NAN;
        }
        graph.output("y", graph.buffer(&array.upload(device, DType::C32)).irfft([0], n));
        assert_each_gives(device, &graph, &[("y", &array.transformed(Kind::Irfft, &[0], n))], n);
    }
}

fn a_real_tensor_has_a_complex_transform(device: &Device) {
    let graph = Graph::new();
    let (x, array) = drawn(device, &graph, DType::F32, &[4, 6]);
    let by_default = |name| graph.call(name, &[x.into()], Attributes::new())[0];
    graph.output("forward", by_default("fft"));
    graph.output("inverse", by_default("irfft"));
    graph.output("repeated", x.index(0, 0).broadcast([4, 6]).rfft([0, 1]));
    graph.output("none", x.slice(0, ..0).fft([1]));

    let repeated =
        array.zip(&Array { shape: vec![6], elements: array.elements[..6].into() }, |_, z| z);
    let expected = [
        ("forward", &array.transformed(Kind::Fft, &[1], 6)),
        ("inverse", &array.transformed(Kind::Irfft, &[1], 10)),
        ("repeated", &repeated.transformed(Kind::Rfft, &[0, 1], 6)),
    ];
    assert_each_gives(device, &graph, &expected, ());
}

fn branches_do_not_share_a_work_area(device: &Device) {
    const N: usize = 1_000_003;
    let (graph, branches) = (Graph::new(), [("ones", 1.0), ("twos", 2.0)]);
    for (name, value) in branches {
        let signal = upload(device, DType::C32, &[N], &[value, 0.0].repeat(N));
        graph.output(name, graph.buffer(&signal).fft([0]));
    }
    // Only on a GPU do the branches race, so that one run may pass and the next fail.
    let runs = if is_gpu(device) { 3 } else { 1 };
    for options in each_provider(device).into_iter().flat_map(|it| [it.clone().fuse(false), it]) {
        let mut plan = compiled(device, &graph, &options);
        for _ in 0..runs {
            plan.run().unwrap();
            for (name, value) in branches {
                let mut expected = vec![0.0; 2 * N];
                expected[0] = value * N as f64;
                assert_close(&values(plan.output(name).unwrap()), &expected, DType::F32, name);
            }
        }
    }
}

fn a_fault_beside_a_transform_is_reported(device: &Device) {
    let graph = Graph::new();
    let divisors = graph.buffer(&upload(device, DType::I32, &[4], &[1.0, 2.0, 0.0, 4.0]));
    graph.output("y", ((divisors + 1) / divisors).cast(DType::F32).rfft([0]));
    for options in each_provider(device) {
        let error = compiled(device, &graph, &options).run().unwrap_err().to_string();
        assert!(error.starts_with("div at") && error.contains("division by zero"), "{error}");
    }
}

fn mistakes_are_explained(device: &Device) {
    use DType::{BF16, C32, F32, I32};
    use ErrorKind::{Shape, Type};
    let axes = |axes: &[i64]| Attributes::new().with("axes", axes.to_vec());
    for (name, dtype, shape, attributes, kind, text) in [
        ("fft", BF16, &[4][..], axes(&[0]), Type, "not bf16"),
        ("irfft", I32, &[4], axes(&[0]), Type, "not i32"),
        ("rfft", C32, &[4], axes(&[0]), Type, "use `fft`"),
        ("fft", C32, &[], axes(&[-1]), Shape, "has no axis -1"),
        ("fft", C32, &[4, 4], axes(&[1, -1]), Shape, "axis 1 twice"),
        ("ifft", C32, &[4], axes(&[]), Shape, "`axes` is empty"),
        ("rfft", F32, &[4, 0], axes(&[1]), Shape, "is empty"),
        ("irfft", C32, &[1], axes(&[0]), Shape, "0 samples"),
        ("irfft", C32, &[4], axes(&[0]).with("n", -3), Shape, "-3 samples"),
        ("irfft", C32, &[4], axes(&[0]).with("n", i64::MAX), Shape, "too long"),
    ] {
        let graph = Graph::new();
        graph.call(name, &[graph.input("x", dtype, shape).into()], attributes);
        let error = assert_error(device.compile(&graph), kind, text);
        assert!(error.help().is_some() && error.to_string().starts_with(name), "{error}");
    }
}

fn a_nan_stays_in_its_signal(device: &Device) {
    for n in [45, 64, 6561, 12_000] {
        let graph = Graph::new();
        let x = graph.full(DType::F32, [4, n], 0.0);
        x.index(0, 1).assign(f64::NAN);
        graph.output("y", x.rfft([1]).irfft([1], n).index(1, n / 2));
        for options in each_provider(device) {
            let mut plan = compiled(device, &graph, &options);
            assert_same(&run_for_y(&mut plan), &[0.0, f64::NAN, 0.0, 0.0], (n, tasks(&plan)));
        }
    }
}
