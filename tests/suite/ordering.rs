//! The sorts, selections and running sums of the JIT and the `cpu` provider, on every type and on random views.

use std::cmp::Ordering;

use kernweave::prelude::*;
use kernweave::provider::Layout;
use rand::RngExt;
use rand::seq::SliceRandom;

use crate::support::*;

cases! {
    EVERY: every_method_orders_every_type, positions_sort_by_their_own_bits, scans_run_along_any_axis_and_over_many_groups;
    GROUPED: narrow_keys_sort_by_digits, many_rows_sort_in_large_shares, a_scan_gives_the_same_bits_in_every_run;
    HOST: sorts_keep_the_order_and_the_bits_of_equal_elements, running_sums_cast_wrap_and_round, temporaries_follow_the_job;
    CPU: threads_share_a_long_lane, lanes_that_lie_apart_are_ordered_together, narrow_keys_have_room_for_any_position,
        long_running_sums_do_not_drift;
}

fn real_types() -> Vec<DType> {
    DType::ALL.iter().copied().filter(|dtype| !dtype.is_complex()).collect()
}

/// An element's exact value.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Exact {
    Integer(i128),
    Float(f64),
    Nan,
}

/// A view of a buffer, with an axis to work along.
struct Sample<'g> {
    x: Tensor<'g>,
    axis: usize,
    bytes: Vec<u8>,
    layout: Layout,
}

impl<'g> Sample<'g> {
    /// The axes lie in a random order, and one of them may have gaps or repeat an element.
    fn new(
        device: &Device,
        graph: &'g Graph,
        random: &mut Random,
        (dtype, shape, axis): (DType, [usize; 3], usize),
        fill: fn(&mut Random, DType, usize) -> Vec<u8>,
    ) -> Self {
        let (odd, step) = (random.random_range(0..3), pick(random, &[0, 1, 1, 1, 2, 2]));
        let (mut stored, mut order) = (shape, [0, 1, 2]);
        stored[odd] = if step == 0 && odd != axis { 1 } else { shape[odd] * step.max(1) };
        order.shuffle(random);
        let stored = order.map(|axis| stored[axis]);
        let back = [0, 1, 2].map(|axis| order.iter().position(|&it| it == axis).unwrap());
        let bytes = fill(random, dtype, stored.iter().product());
        let x = graph.buffer(&device.upload_bytes(&bytes, dtype, stored).unwrap());
        let x = x.permute(back).step_by(odd, step.max(1)).broadcast(shape);
        let mut strides = back.map(|nth| Layout::dense(&stored).strides()[nth]);
        strides[odd] *= if odd == axis { step.max(1) } else { step };
        Self { x, axis, bytes, layout: Layout::from_axes(shape.into_iter().zip(strides), 0) }
    }

    /// For each lane: where its elements are in the buffer, and where those of a dense result of `len` are.
    fn lanes(&self, len: usize) -> impl Iterator<Item = (Vec<usize>, Vec<usize>)> {
        let (shape, stride) = (self.layout.shape(), self.layout.strides()[self.axis]);
        let (size, inner) = (shape[self.axis], shape[self.axis + 1..].iter().product::<usize>());
        (0..self.layout.len() / size).map(move |nth| {
            let first = |len| nth / inner * inner * len + nth % inner;
            let (from, to) = (self.layout.position(first(size)), first(len));
            let places = |start, step, len| (0..len).map(|at| start + at * step).collect();
            (places(from, stride, size), places(to, inner, len))
        })
    }

    fn values(&self) -> Vec<Exact> {
        let dtype = self.x.dtype();
        let exact = |(value, bytes): (f64, &[u8])| match dtype {
            DType::I64 => Exact::Integer(i64::from_ne_bytes(bytes.try_into().unwrap()).into()),
            DType::U64 => Exact::Integer(u64::from_ne_bytes(bytes.try_into().unwrap()).into()),
            _ if !dtype.is_float() => Exact::Integer(value as i128),
            _ if value.is_nan() => Exact::Nan,
            _ => Exact::Float(value),
        };
        dtype
            .decode(&self.bytes)
            .into_iter()
            .zip(self.bytes.chunks(dtype.size()))
            .map(exact)
            .collect()
    }
}

/// Any bits, with many ties and special values.
fn any_bits(random: &mut Random, dtype: DType, len: usize) -> Vec<u8> {
    let special = [0.0, -0.0, 1.0, -1.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, -f64::NAN];
    let (special, size) = (dtype.encode(special), dtype.size());
    let (mut bytes, share) = (vec![0; len * size], pick(random, &[0, 1, 8, 64]));
    random.fill(&mut bytes[..]);
    // Without one bit of its exponent, no float is a NaN. Equal keys then have equal bits.
    if share == 0 && dtype.is_float() {
        bytes.chunks_mut(size).for_each(|element| element[size - 1] &= !0x20);
    }
    for _ in 0..len * share / 64 {
        let [to, from] = [len, 8].map(|count| random.random_range(0..count) * size);
        bytes[to..to + size].copy_from_slice(&special[from..from + size]);
    }
    if dtype == DType::Bool {
        bytes.iter_mut().for_each(|byte| *byte &= 1);
    }
    bytes
}

/// Floats whose sums are exact in any order, and integers of any size.
fn exact_terms(random: &mut Random, dtype: DType, len: usize) -> Vec<u8> {
    match dtype.is_float() {
        true => dtype.encode((0..len).map(|_| f64::from(random.random_range(-600..600)) / 2.0)),
        false => any_bits(random, dtype, len),
    }
}

/// A device, and the provider that is to run everything there.
type Runner<'d> = (&'d Device, &'static str);

fn plan_on((device, provider): Runner<'_>, graph: &Graph) -> Plan {
    let plan = compiled(device, graph, &untimed().provider(provider));
    assert!(tasks(&plan).iter().all(|task| task.starts_with(provider)), "{}", plan.explain());
    plan
}

/// Runs the graph on the provider alone, and compares its outputs bit for bit.
fn assert_outputs(runner: Runner<'_>, sample: &Sample<'_>, expected: &[(&str, Vec<u8>)]) {
    let mut plan = plan_on(runner, sample.x.graph());
    expected.iter().for_each(|(name, _)| poison(plan.output(name).unwrap()));
    plan.run().unwrap();
    for (name, bytes) in expected {
        let Sample { x, axis, layout, .. } = sample;
        let is_same = plan.read_bytes(name).unwrap() == *bytes;
        assert!(is_same, "{name} of {} {layout} along {axis}: {}", x.dtype(), plan.explain());
    }
}

fn check_order(
    runner: Runner<'_>,
    random: &mut Random,
    problem: (DType, [usize; 3], usize),
    k: usize,
) {
    let graph = Graph::new();
    let sample = Sample::new(runner.0, &graph, random, problem, any_bits);
    let (Sample { x, axis, .. }, values) = (&sample, sample.values());
    let (len, size, (best, places)) = (x.shape()[*axis], x.dtype().size(), x.top_k(k, *axis));
    graph.output("sort", x.sort(*axis));
    graph.output("argsort", x.argsort(*axis));
    graph.output("best", best);
    graph.output("places", places);

    let expected = |count: usize, direction: fn(Ordering) -> Ordering| {
        let [mut elements, mut positions] = [size, 8].map(|it| vec![0; x.len() / len * count * it]);
        for (from, to) in sample.lanes(count) {
            let (lane, mut order) =
                (Vec::from_iter(from.iter().map(|&at| values[at])), Vec::from_iter(0..len));
            order.sort_by(|&a, &b| direction(lane[a].partial_cmp(&lane[b]).unwrap()));
            for (at, to) in order.into_iter().zip(to) {
                elements[to * size..][..size]
                    .copy_from_slice(&sample.bytes[from[at] * size..][..size]);
                positions[to * 8..][..8].copy_from_slice(&(at as i64).to_ne_bytes());
            }
        }
        (elements, positions)
    };
    let (up, down) = (expected(len, |order| order), expected(k, Ordering::reverse));
    let outputs = [("sort", up.0), ("argsort", up.1), ("best", down.0), ("places", down.1)];
    assert_outputs(runner, &sample, &outputs);
}

fn check_sums(
    runner: Runner<'_>,
    random: &mut Random,
    problem: (DType, [usize; 3], usize),
    to: DType,
) {
    let graph = Graph::new();
    // Wide integers have no exact sums as floats.
    let small =
        |random: &mut Random, dtype: DType, len| dtype.encode(draw(random, DType::I8, &[len], 9.0));
    let fill = if to.is_float() && problem.0.is_integer() { small } else { exact_terms };
    let sample = Sample::new(runner.0, &graph, random, problem, fill);
    let (x, values, size) = (sample.x, sample.values(), to.size());
    graph.output("sums", x.cumsum_to(sample.axis, to));

    let terms = x.dtype().decode(&sample.bytes);
    let cast = rounded(to, terms.iter().copied());
    let (mut floats, mut integers) = (vec![0.0; x.len()], vec![0; x.len() * size]);
    for (from, places) in sample.lanes(x.shape()[sample.axis]) {
        let (mut float, mut integer) = (0.0, 0_i128);
        for (from, at) in from.into_iter().zip(places) {
            float += terms[from];
            integer += if let Exact::Integer(it) = values[from] { it } else { cast[from] as i128 };
            floats[at] = float;
            integers[at * size..][..size].copy_from_slice(&integer.to_le_bytes()[..size]);
        }
    }
    let expected = if to.is_float() { to.encode(floats) } else { integers };
    assert_outputs(runner, &sample, &[("sums", expected)]);
}

/// A shape with `len` along a random axis, and that axis.
fn shape_with(random: &mut Random, len: usize, others: &[usize]) -> ([usize; 3], usize) {
    let (mut shape, axis) = ([(); 3].map(|()| pick(random, others)), random.random_range(0..3));
    shape[axis] = len;
    (shape, axis)
}

fn sorts_keep_the_order_and_the_bits_of_equal_elements(device: &Device) {
    for mut random in seeds(1).map(random) {
        for dtype in real_types() {
            for (lens, others) in
                [(1..4, [1, 7]), (4..64, [1, 2]), (4..128, [4, 5]), (256..900, [1, 3])]
            {
                let len = random.random_range(lens);
                let (shape, axis) = shape_with(&mut random, len, &others);
                let most = pick(&mut random, &[len, len.div_ceil(9), len.div_ceil(9)]);
                let k = random.random_range(1..=most);
                check_order((device, "cpu"), &mut random, (dtype, shape, axis), k);
            }
        }
    }
}

fn lanes_that_lie_apart_are_ordered_together(device: &Device) {
    for mut random in seeds(1).map(random) {
        for dtype in [DType::U8, DType::BF16, DType::F32, DType::I64] {
            for k in [9, 600] {
                check_order((device, "cpu"), &mut random, (dtype, [1101, 3, 13], 0), k);
            }
        }
    }
}

fn narrow_keys_have_room_for_any_position(device: &Device) {
    for len in [65_535, 65_537] {
        check_order((device, "cpu"), &mut random(0), (DType::F16, [1, 1, len], 2), 3);
    }
}

fn running_sums_cast_wrap_and_round(device: &Device) {
    for mut random in seeds(1).map(random) {
        for dtype in real_types() {
            for to in real_types().into_iter().filter(|&to| to != DType::Bool) {
                let (len, others) = pick(&mut random, &[(1, [1, 9]), (5, [2, 11]), (270, [1, 3])]);
                let (shape, axis) = shape_with(&mut random, len, &others);
                check_sums((device, "cpu"), &mut random, (dtype, shape, axis), to);
            }
        }
    }
}

fn every_method_orders_every_type(device: &Device) {
    // The lengths of a row, the rows, and the greatest `k`: few of few, short rows that share a tile,
    // longer ones, several passes, and chunks. A GPU needs more rows before it narrows.
    let more = if is_gpu(device) { 40 } else { 1 };
    let methods = [
        (1..33, 9, 32),
        (33..150, 11 * more, 40),
        (150..2100, 2, 20),
        (8200..8400, 1, 40),
        (1100 * more..1200 * more, 1, 70 * more),
    ];
    let dtypes = Vec::from_iter(real_types().into_iter().filter(|&it| has_type(device, it)));
    // Each type meets some methods in each round, and all of them in five.
    let per_round = if compiles_slowly(device) { methods.len() } else { 2 * dtypes.len() };
    for seed in seeds(1) {
        let random = &mut random(seed);
        for nth in (0..per_round).map(|nth| seed as usize * per_round + nth) {
            let (lens, rows, most) = methods[(nth + nth / dtypes.len()) % methods.len()].clone();
            let (dtype, len) =
                (dtypes[dtypes.len() - 1 - nth % dtypes.len()], random.random_range(lens));
            let (mut shape, axis) = shape_with(random, len, &[1]);
            shape[(axis + random.random_range(1..3)) % 3] = rows + usize::from(nth % 7 == 0);
            let k = random.random_range(1..=most.min(len));
            check_order((device, "jit"), random, (dtype, shape, axis), k);
        }
    }
}

/// Keys that come from `top_k`, `argmax` or a sort are known to be small, unless something changes them.
fn positions_sort_by_their_own_bits(device: &Device) {
    type Build = for<'g> fn(Tensor<'g>) -> Tensor<'g>;
    let builds: [(Build, bool); 6] = [
        (|x| x.top_k(50, 1).1.flatten(), true),
        (|x| x.argmax([1]).cast(DType::I32), true),
        (|x| x.argsort(1).slice(0, 0..9), true),
        (|x| x.flatten().argsort(0), true),
        (|x| x.argsort(1).cast(DType::I8).flatten(), false),
        (
            |x| {
                let positions = x.argsort(1);
                positions.slice(1, 0..1).assign(-7);
                positions.flatten()
            },
            false,
        ),
    ];
    let values = draw(&mut random(3), DType::F32, &[200, 257], 1.0);
    for (nth, (build, is_narrow)) in builds.into_iter().enumerate() {
        let graph = Graph::new();
        let keys = build(graph.buffer(&upload(device, DType::F32, &[200, 257], &values)));
        let len = keys.shape()[keys.shape().len() - 1];
        graph.output("keys", keys);
        graph.output("y", keys.argsort(-1));
        graph.output("greatest", keys.top_k(3, -1).0);
        let mut plan = plan_on((device, "jit"), &graph);
        let (order, keys) = (run_for_y(&mut plan), output_values(&plan, "keys"));
        let greatest = output_values(&plan, "greatest");
        for ((keys, order), greatest) in
            keys.chunks(len).zip(order.chunks(len)).zip(greatest.chunks(3))
        {
            let mut expected = Vec::from_iter(0..len);
            expected.sort_by(|&a, &b| keys[a].total_cmp(&keys[b]));
            assert!(order.iter().map(|&it| it as usize).eq(expected.iter().copied()), "{nth}");
            assert!(expected.iter().rev().map(|&at| &keys[at]).take(3).eq(greatest), "{nth}");
        }
        let passes = |label: &str| label.matches("_scatter").count();
        let most = plan.explain().tasks.iter().map(|it| passes(&it.label)).max();
        assert!(!is_narrow || most <= Some(4), "{nth}: {}", plan.explain());
    }
}

fn narrow_keys_sort_by_digits(device: &Device) {
    for (dtype, len) in [(DType::I8, 700), (DType::F16, 2500)] {
        check_order((device, "jit"), &mut random(1), (dtype, [2, len, 1], 1), len / 2);
    }
}

fn many_rows_sort_in_large_shares(device: &Device) {
    for (seed, (len, dtype)) in seeds(2).zip([(576, DType::F32), (45, DType::I32)].iter().cycle()) {
        let rows = 10 * 512 * capabilities(device).units / len + 1;
        check_order((device, "jit"), &mut random(seed), (*dtype, [rows, *len, 1], 1), 1);
    }
}

fn scans_run_along_any_axis_and_over_many_groups(device: &Device) {
    use DType::{BF16, Bool, F16, F32, F64, I8, I32, I64, U8, U64};
    let types = [
        (F32, F32),
        (I32, I32),
        (BF16, F32),
        (I8, I64),
        (F64, F64),
        (U8, U8),
        (F16, F16),
        (Bool, I32),
        (U64, U64),
    ];
    // A length, and the sizes beside it. On a GPU the last three have trees of several levels.
    let more = if is_gpu(device) { 80 } else { 1 };
    let shapes = [
        (3, [50, 7]),
        (96, [1, 24]),
        (1001, [1, 3]),
        (30_000 * more, [1, 1]),
        (9000 * more, [1, 2]),
        (200 * more, [1, 33]),
    ];
    for seed in seeds(if is_slow_host(device) { 6 } else { 24 }) {
        let random = &mut random(seed);
        let ((dtype, to), (len, others)) =
            (pick(random, &types), shapes[seed as usize % shapes.len()]);
        let (mut shape, axis) = shape_with(random, len, &[1]);
        (shape[(axis + 1) % 3], shape[(axis + 2) % 3]) = others.into();
        check_sums(
            (device, "jit"),
            random,
            (at_most(device, dtype), shape, axis),
            at_most(device, to),
        );
    }
}

fn a_scan_gives_the_same_bits_in_every_run(device: &Device) {
    let (graph, len) = (Graph::new(), if is_gpu(device) { 5_000_000 } else { 30_000 });
    let x = Vec::from_iter(draw(&mut random(3), DType::F32, &[len], 1.0).into_iter().map(f64::abs));
    graph.output("y", constant(device, &graph, DType::F32, &[len], &x).cumsum(0));
    let mut plan = jit(device, &graph);
    let (first, mut exact) = (run_for_y(&mut plan), 0.0);
    for (sum, term) in first.iter().zip(&x) {
        exact += term;
        assert!((sum - exact).abs() <= 1e-6 * exact, "{sum} for {exact}");
    }
    (0..3).for_each(|_| assert!(run_for_y(&mut plan) == first));
}

fn threads_share_a_long_lane(device: &Device) {
    use DType::{BF16, F32, F64, I8, I16, I64};
    for mut random in seeds(1).map(random) {
        for (dtype, shape, k) in [
            (F32, [1, 40_001, 1], 50),
            (F64, [1, 33_333, 1], 2000),
            (BF16, [1, 33_001, 1], 30_000),
            (I8, [7, 300, 9], 8),
            (F32, [11, 200, 9], 100),
        ] {
            check_order((device, "cpu"), &mut random, (dtype, shape, 1), k);
        }
        for (dtype, shape, to) in
            [(F32, [2, 200_003, 1], F32), (I16, [1, 14_001, 15], I64), (F64, [1, 520, 1025], F64)]
        {
            check_sums((device, "cpu"), &mut random, (dtype, shape, 1), to);
        }
    }
}

fn long_running_sums_do_not_drift(device: &Device) {
    for (dtype, allowed) in [(DType::F32, 1e-7), (DType::F64, 1e-14)] {
        for (width, term) in [(1, 0.1), (8, 0.1), (1, f64::INFINITY), (8, f64::INFINITY)] {
            let (graph, len) = (Graph::new(), 400_000 / width);
            graph.output("y", graph.buffer(&filled(device, dtype, &[len, width], term)).cumsum(0));
            let (y, term) =
                (run_for_y(&mut plan_on((device, "cpu"), &graph)), rounded(dtype, [term])[0]);
            for (at, sum) in y.into_iter().enumerate().step_by(97) {
                let exact = (at / width + 1) as f64 * term;
                assert!(sum == exact || (sum / exact - 1.0).abs() < allowed, "{sum} for {exact}");
            }
        }
    }
}

fn temporaries_follow_the_job(device: &Device) {
    type Build = for<'g> fn(Tensor<'g>) -> Tensor<'g>;
    let builds: [(Build, f64); 4] = [
        (|x| x.sort(0), 2.1),
        (|x| x.argsort(0), 4.1),
        (|x| x.top_k(50, 0).1, 0.1),
        (|x| x.cumsum(0), 0.1),
    ];
    for (build, share) in builds {
        for shape in [[1 << 20, 1], [1 << 15, 32]] {
            let graph = Graph::new();
            graph.output("y", build(graph.input("x", DType::F32, shape)));
            let plan =
                plan_on((device, if device.name() == "cpu" { "cpu" } else { "jit" }), &graph);
            let bytes = plan.explain().arena_bytes;
            assert!(bytes as f64 <= share * f64::from(4 << 20), "{}", plan.explain());
        }
    }
}
