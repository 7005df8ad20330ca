//! Every sum stays accurate as it grows. Terms of one sign are the worst case, and equal ones most so.

use kernweave::prelude::*;
use kernweave::provider::DeviceKind;
use kernweave::{Attention, Conv2d, Csr, Pool2d, Rival};
use rand::RngExt;

use super::assert_within;
use crate::support::*;

cases! {
    EVERY: products_do_not_drift, layers_do_not_drift, reductions_do_not_drift, sparse_products_do_not_drift,
        an_infinite_term_makes_a_long_sum_infinite, narrow_integers_add_up_in_64_bits, a_sum_can_have_any_type;
    MULTIPLIERS: a_million_tenths_square_to_ten_thousand_on_every_provider, ones_add_up_past_the_last_whole_f32;
    COMPILED: long_sums_of_narrow_floats_do_not_drift;
}

const ALLOWED: f64 = 1e-4;

/// More rows than a GEMV takes.
const ROWS: usize = 17;

/// Positive numbers that repeat, so that their sums are quick to work out.
struct Terms {
    period: Vec<f64>,
    len: usize,
}

impl Terms {
    fn tensor<'g>(&self, device: &Device, graph: &'g Graph, dtype: DType) -> Tensor<'g> {
        let mut bytes =
            dtype.encode(self.period.iter().copied()).repeat(self.len.div_ceil(self.period.len()));
        bytes.truncate(self.len * dtype.size());
        graph.buffer(&device.upload_bytes(&bytes, dtype, [self.len]).unwrap())
    }

    fn sum_of(&self, function: fn(f64) -> f64) -> f64 {
        let sum = |count: usize| self.period[..count].iter().copied().map(function).sum::<f64>();
        sum(self.period.len()) * (self.len / self.period.len()) as f64
            + sum(self.len % self.period.len())
    }

    fn sum(&self) -> f64 {
        self.sum_of(|x| x)
    }

    fn mean(&self) -> f64 {
        self.sum() / self.len as f64
    }

    fn squares(&self) -> f64 {
        self.sum_of(|x| x * x)
    }
}

/// A name, the elements that it holds for each term, the sums of a vector of terms, and their value.
type Case = (&'static str, usize, for<'g> fn(Tensor<'g>) -> Tensor<'g>, fn(&Terms) -> f64);

/// The first seed has as many equal terms as the device has time for. The others have any number.
fn draw_terms(device: &Device, dtype: DType, seed: u64, width: usize) -> Terms {
    let most: usize = match device.kind() {
        _ if let Ok(asked) = std::env::var("KERNWEAVE_TERMS") => asked.parse().unwrap(),
        DeviceKind::Check => 5000,
        DeviceKind::Cpu => (1 << 24).min((1 << 25) / width),
        // One thread or one group takes some of these sums.
        _ => 1 << 17,
    };
    let mut random = random(seed);
    let len =
        if seed == 0 { most } else { (most as f64).powf(random.random_range(0.6..1.0)) as usize };
    let period =
        (0..if seed.is_multiple_of(2) { 1 } else { 1021 }).map(|_| random.random_range(0.05..1.0));
    Terms { period: rounded(dtype, period), len }
}

/// The automatic choice, and each provider that takes the graph.
fn every_way(device: &Device, graph: &Graph, terms: DType) -> impl Iterator<Item = Plan> {
    let takes_sums = |name: &&str| !["cufft", "cusolver", "cutlass", "faer", "nccl"].contains(name);
    let pinned = device.providers().into_iter().filter(takes_sums).filter_map(|name| {
        let plan = unless_declined(device, graph, &untimed().provider(name));
        assert!(plan.is_some() || name != "jit");
        plan.filter(|plan| plan.explain().tasks.iter().any(|task| task.provider == name))
    });
    let has_rivals = device.providers().iter().filter(|it| **it != "faer").count() > 1
        && device.kind() != DeviceKind::Check;
    pinned.chain(has_rivals.then(|| {
        let plan = device.compile(graph).unwrap();
        // Some of cuBLASLt's kernels add all of a long sum on tensor cores, and are rightly ruled out.
        let is_too_rough = |rival: &Rival| {
            let disagrees =
                rival.reason.as_ref().is_some_and(|it| it.contains("it disagrees with"));
            terms == DType::BF16 && rival.provider == "cublas" && disagrees
        };
        for rival in plan.explain().tasks.iter().flat_map(|task| &task.rivals) {
            assert!(!rival.failed || is_too_rough(rival), "{}", plan.explain());
        }
        plan
    }))
}

fn sweep(device: &Device, dtype: DType, allowed: f64, cases: &[Case]) {
    for seed in seeds(if is_gpu(device) { 3 } else { 2 }) {
        for &(name, width, build, expected) in cases {
            let (graph, terms) = (Graph::new(), draw_terms(device, dtype, seed, width));
            graph.output("y", build(terms.tensor(device, &graph, dtype)));
            for mut plan in every_way(device, &graph, dtype) {
                let context = format!(
                    "{name} of {} {dtype} terms, seed {seed}: {}",
                    terms.len,
                    plan.explain()
                );
                assert_within(
                    &run_for_y(&mut plan),
                    expected(&terms),
                    allowed,
                    format_args!("{context}"),
                );
            }
        }
    }
}

fn rows(x: Tensor<'_>, count: usize) -> Tensor<'_> {
    x.broadcast([count, x.len()]).copy()
}

fn columns(x: Tensor<'_>, count: usize) -> Tensor<'_> {
    x.broadcast([count, x.len()]).t().copy()
}

fn products_do_not_drift(device: &Device) {
    let cases: [Case; 7] = [
        ("groups", 4, grouped, Terms::squares),
        ("two vectors", 1, |x| x.matmul(x), Terms::squares),
        ("a vector and rows", ROWS, |x| rows(x, ROWS).matmul(x), Terms::squares),
        ("a vector and columns", ROWS, |x| x.matmul(columns(x, ROWS)), Terms::squares),
        ("rows", 2 * ROWS, |x| rows(x, ROWS).matmul(rows(x, ROWS).t()), Terms::squares),
        ("columns", 2 * ROWS, |x| columns(x, ROWS).t().matmul(columns(x, ROWS)), Terms::squares),
        ("complex vectors", 4, |x| x.cast(DType::C32).matmul(x).real(), Terms::squares),
    ];
    sweep(device, DType::F32, ALLOWED, &cases);
}

fn grouped(x: Tensor<'_>) -> Tensor<'_> {
    let right = columns(x, 2).broadcast([2, x.len(), 2]);
    rows(x, 2).grouped_matmul(right, x.graph().full(DType::I32, [2], 1))
}

fn convolved(x: Tensor<'_>, filters: usize, [channels, taps]: [usize; 2]) -> Tensor<'_> {
    let weights = rows(x, filters).reshape([filters, channels, 1, taps]);
    x.reshape([1, channels, 1, taps]).conv2d(weights, Conv2d::new())
}

/// Each of the `queries` weighs all the terms alike, which fill each column of the values.
fn attended(x: Tensor<'_>, queries: usize, width: usize) -> Tensor<'_> {
    let values = columns(x, width).reshape([1, 1, x.len(), width]);
    let [queries, keys] =
        [queries, x.len()].map(|len| x.graph().full(x.dtype(), [1, 1, len, width], 0));
    queries.attention(keys, values, Attention::new())
}

fn layers_do_not_drift(device: &Device) {
    let cases: [Case; 7] = [
        ("a filter over channels", 1, |x| convolved(x, 1, [x.len(), 1]), Terms::squares),
        ("a filter over taps", 1, |x| convolved(x, 1, [1, x.len()]), Terms::squares),
        ("filters", 8, |x| convolved(x, 4, [x.len(), 1]), Terms::squares),
        (
            "a wide pool",
            1,
            |x| x.reshape([1, 1, 1, x.len()]).avg_pool2d(Pool2d::new([1, x.len()])),
            Terms::mean,
        ),
        (
            "a tall pool",
            2,
            |x| columns(x, 2).reshape([1, 1, x.len(), 2]).avg_pool2d(Pool2d::new([x.len(), 2])),
            Terms::mean,
        ),
        ("one query", 2, |x| attended(x, 1, 1), Terms::mean),
        ("queries", 8, |x| attended(x, 5, 2), Terms::mean),
    ];
    sweep(device, DType::F32, ALLOWED, &cases);
}

fn reductions_do_not_drift(device: &Device) {
    let cases: [Case; 8] = [
        ("sum", 1, |x| x.sum_all(), Terms::sum),
        ("sums of columns", 3, |x| columns(x, 3).sum([0]), Terms::sum),
        ("means of many rows", 1 << 10, |x| x.broadcast([64, x.len()]).mean([1]), Terms::mean),
        ("dot", 1, |x| x.dot(x), Terms::squares),
        ("norm", 1, |x| x.norm(), |terms| terms.squares().sqrt()),
        ("abs_sum", 1, |x| x.abs_sum(), Terms::sum),
        ("cumsum", 1, |x| x.cumsum(0).index(0, x.len() - 1), Terms::sum),
        (
            "softmax",
            2,
            |x| x.softmax(0).index(0, 0),
            |terms| terms.period[0].exp() / terms.sum_of(f64::exp),
        ),
    ];
    sweep(device, DType::F32, ALLOWED, &cases);
}

/// Tensor cores truncate as they add.
fn long_sums_of_narrow_floats_do_not_drift(device: &Device) {
    let cases: [Case; 3] = [
        (
            "rows",
            2 * ROWS,
            |x| rows(x, ROWS).matmul_to(rows(x, ROWS).t(), DType::F32),
            Terms::squares,
        ),
        (
            "filters",
            64,
            |x| convolved(x.slice(0, ..x.len() / 8 * 8), 8, [x.len() / 8 * 8, 1]),
            Terms::squares,
        ),
        ("queries", 64, |x| attended(x, 16, 16), Terms::mean),
    ];
    sweep(device, DType::BF16, 2.0 * DType::BF16.epsilon(), &cases);
}

fn sparse_products_do_not_drift(device: &Device) {
    for seed in seeds(2) {
        let terms = draw_terms(device, DType::F32, seed, 8);
        let (len, places) = (terms.len as u32, Vec::from_iter(0..=terms.len as u32));
        let (ones, places) = (vec![1.0_f32; terms.len], &places[..]);
        let one_row = Csr::from_parts([1, terms.len], &[0, len], &places[..terms.len], &ones);
        let diagonal = Csr::from_parts([terms.len; 2], places, &places[..terms.len], &ones);
        for matrix in [one_row, diagonal] {
            let graph = Graph::new();
            let matrix = graph.sparse(&device.upload_sparse(&matrix.unwrap()).unwrap());
            graph.output("y", matrix.matmul(terms.tensor(device, &graph, DType::F32)).sum_all());
            for mut plan in every_way(device, &graph, DType::F32) {
                assert_within(&run_for_y(&mut plan), terms.sum(), ALLOWED, plan.explain());
            }
        }
    }
}

fn a_million_tenths_square_to_ten_thousand_on_every_provider(device: &Device) {
    let library = if device.kind() == DeviceKind::Cuda { "cublas" } else { "cpu" };
    for shape in [&[1_000_000][..], &[1_000_000, 32]] {
        let graph = Graph::new();
        let x = graph.buffer(&filled(device, DType::F32, shape, 0.1));
        graph.output("y", if shape.len() == 1 { x } else { x.t() }.matmul(x));
        let pins = device.providers().into_iter().filter(|name| ["jit", library].contains(name));
        for options in pins.map(|name| Options::new().provider(name)).chain([Options::new()]) {
            let mut plan = compiled(device, &graph, &options);
            assert_within(&run_for_y(&mut plan), 10_000.0, ALLOWED, plan.explain());
        }
    }
}

fn ones_add_up_past_the_last_whole_f32(device: &Device) {
    let graph = Graph::new();
    let x = graph.buffer(&filled(device, DType::F32, &[20_000_000], 1.0));
    graph.output("y", x.matmul(x));
    for mut plan in every_way(device, &graph, DType::F32) {
        assert_within(&run_for_y(&mut plan), 2e7, 1e-6, plan.explain());
    }
}

fn an_infinite_term_makes_a_long_sum_infinite(device: &Device) {
    let graph = Graph::new();
    let x = graph.full(DType::F32, [40_001], 1.0);
    x.index(0, 5).assign(f64::INFINITY);
    let pooled = x.reshape([1, 1, 1, x.len()]).avg_pool2d(Pool2d::new([1, x.len()]));
    let sums = [x.matmul(x), pooled, attended(x, 5, 1)].map(Tensor::flatten);
    graph.output("y", x.sum_all().flatten().concat(&sums, 0));
    for mut plan in every_way(device, &graph, DType::F32) {
        assert_same(&run_for_y(&mut plan), &[f64::INFINITY; 8], plan.explain());
    }
}

fn narrow_integers_add_up_in_64_bits(device: &Device) {
    use DType::{Bool, I8, I16, I32, I64, U8, U16, U64};
    for (dtype, value, result) in [
        (U8, 200.0, U64),
        (I8, -100.0, I64),
        (U16, 60_000.0, U64),
        (I16, 3e4, I64),
        (Bool, 1.0, I64),
        (I32, 7.0, I32),
    ] {
        let graph = Graph::new();
        let x = graph.buffer(&filled(device, dtype, &[1000], value));
        let [sum, running, product] = [x.sum_all(), x.cumsum(0), x.slice(0, ..3).prod_all()];
        assert_eq!([sum, running, product].map(Tensor::dtype), [result; 3]);
        graph.output("y", running.slice(0, 998..).concat(&[sum.flatten(), product.flatten()], 0));
        let expected = [999.0 * value, 1000.0 * value, 1000.0 * value, value.powi(3)];
        assert_same(&evaluate(device, &graph), &expected, dtype);
        assert_same(&run_for_y(&mut jit(device, &graph)), &expected, dtype);
    }
}

fn a_sum_can_have_any_type(device: &Device) {
    use DType::{F16, F32, I32, U8};
    for (dtype, value, to, expected) in [
        (U8, 200.0, U8, 64.0),
        (U8, 200.0, I32, 2e5),
        (U8, 200.0, F32, 2e5),
        (F16, 200.0, F32, 2e5),
        (F32, 1e-9, F16, 17.0 / 16_777_216.0),
    ] {
        let graph = Graph::new();
        let x = graph.buffer(&filled(device, dtype, &[1000], value));
        let call = |name| graph.call(name, &[x.into()], Attributes::new().with("to", to))[0];
        let y = call("cumsum").slice(0, 999..).concat(&[call("sum").flatten()], 0);
        assert_eq!([y.dtype(), call("prod").dtype()], [to; 2]);
        graph.output("y", y);
        assert_same(&evaluate(device, &graph), &[expected; 2], (dtype, to));
        assert_same(&run_for_y(&mut jit(device, &graph)), &[expected; 2], (dtype, to));
    }
}
