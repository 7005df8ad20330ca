//! Graphs that the seeded problems do not draw: odd views, types and sizes, and features in rare company.

use std::cell::RefCell;

use kernweave::DType::{self, BF16, Bool, C32, F8E4M3, F32, F64, I8, I32, I64, U8};
use kernweave::ErrorKind;
use kernweave::prelude::*;
use kernweave::provider::Setup;
use kernweave::provider::fused::FusedGemm;

use super::engine::largest_offers;
use super::{is_hopper, offline, steered};
use crate::support::*;

cases! {
    SM_90: a_warp_holds_whole_spans, a_wide_result_keeps_its_sides_wide,
        scores_with_many_paths_are_matched, what_a_kernel_reads_is_not_overwritten;
    SM_90_AND_NVRTC: a_sum_in_f64_keeps_its_factor;
    CUDA: each_corner_matches_the_checking_device;
}

/// Gives a graph the same random data on every device.
struct Inputs<'g> {
    device: &'g Device,
    graph: &'g Graph,
    random: RefCell<Random>,
}

impl<'g> Inputs<'g> {
    fn new(device: &'g Device, graph: &'g Graph) -> Self {
        Self { device, graph, random: RefCell::new(random(20)) }
    }

    fn of(&self, dtype: DType, shape: &[usize]) -> Tensor<'g> {
        let scale = if dtype.real().is_float() { 1.0 } else { 8.0 };
        let values = draw(&mut self.random.borrow_mut(), dtype, shape, scale);
        self.graph.buffer(&upload(self.device, dtype, shape, &values))
    }

    fn bf16(&self, shape: &[usize]) -> Tensor<'g> {
        self.of(BF16, shape)
    }

    fn flags(&self, shape: &[usize]) -> Tensor<'g> {
        let values = Vec::from_iter((0..count(Bool, shape)).map(|at| (at % 7 % 2) as f64));
        self.graph.buffer(&upload(self.device, Bool, shape, &values))
    }

    fn list(&self, values: &[f64]) -> Tensor<'g> {
        self.graph.buffer(&upload(self.device, I32, &[values.len()], values))
    }

    fn product(&self, [m, n, k]: [usize; 3]) -> Tensor<'g> {
        self.bf16(&[m, k]).matmul(self.bf16(&[n, k]).t())
    }

    /// 8-bit floats times their `scales`.
    fn scaled(&self, shape: &[usize], scales: Tensor<'g>) -> Tensor<'g> {
        (self.of(F8E4M3, shape).cast(scales.dtype()) * scales).cast(BF16)
    }

    fn experts(&self, x: Tensor<'g>, w: Tensor<'g>) -> Tensor<'g> {
        x.grouped_matmul(w, self.list(&[9.0, 0.0, 7.0]))
    }
}

type Corner = for<'g> fn(&Inputs<'g>) -> Tensor<'g>;

fn normalised(x: Tensor<'_>) -> Tensor<'_> {
    let last = x.shape().len() - 1;
    x * ((x * x).mean([last]).insert_axis(last) + 1e-3).rsqrt()
}

fn heads_of_96<'g>(it: &Inputs<'g>) -> Tensor<'g> {
    normalised(it.product([20, 192, 16]).reshape([20, 2, 96]))
}

fn sum_in_f64<'g>(it: &Inputs<'g>) -> Tensor<'g> {
    let product = |k| it.of(F64, &[20, k]).matmul(it.of(F64, &[24, k]).t());
    product(40) + product(8) * 0.1
}

fn wide_result<'g>(it: &Inputs<'g>) -> Tensor<'g> {
    let side = || it.of(F8E4M3, &[24, 128]).cast(BF16);
    side().matmul_to(side().t(), F32)
}

const CORNERS: &[(&str, Corner)] = &[
    ("heads of 96", heads_of_96),
    ("a sum in f64", sum_in_f64),
    ("a wide result of 8-bit floats", wide_result),
    ("flags in a load", |it| {
        it.flags(&[20, 40]).select(it.bf16(&[20, 40]), 0.0).matmul(it.bf16(&[40, 24]))
    }),
    ("i64 in a load", |it| it.bf16(&[20, 40]).matmul(it.of(I64, &[40, 24]).cast(BF16))),
    ("complex numbers in a load", |it| {
        it.of(C32, &[20, 40]).abs().cast(BF16).matmul(it.bf16(&[40, 24]))
    }),
    ("a load of f64", |it| (it.of(F32, &[20, 40]).cast(F64) * 0.1).matmul(it.of(F64, &[40, 24]))),
    ("a load of integers", |it| {
        it.of(I8, &[20, 48]).matmul_to(((it.of(U8, &[24, 48]) & 3).cast(I8) - 1).t(), I32)
    }),
    ("one-hot rows", |it| {
        let hot = it.of(I64, &[20, 1]).eq(it.graph.arange(16).cast(I64));
        hot.cast(BF16).matmul(it.bf16(&[16, 24]))
    }),
    ("a slice of a load", |it| {
        it.of(I8, &[30, 64]).cast(BF16).slice(0, 3..23).slice(1, 5..45).matmul(it.bf16(&[40, 24]))
    }),
    ("a load for a whole batch", |it| {
        it.of(I8, &[20, 40]).cast(BF16).matmul(it.bf16(&[3, 40, 24]))
    }),
    ("a folded batch of turned loads", |it| {
        it.of(I8, &[3, 40, 12]).cast(BF16).t().matmul(it.of(I8, &[40, 24]).cast(BF16))
    }),
    ("a load of one column", |it| {
        it.of(I8, &[20, 1]).cast(BF16).matmul(it.of(I8, &[1, 24]).cast(BF16))
    }),
    ("a broadcast load", |it| {
        it.of(I8, &[20, 1]).cast(BF16).broadcast([20, 40]).matmul(it.bf16(&[40, 24]))
    }),
    ("a Gram matrix of a load", |it| {
        let x = it.of(I8, &[24, 40]).cast(BF16);
        x.matmul(x.t())
    }),
    ("one scale for each side", |it| {
        let (left, right) = (it.graph.scalar("scale", 0.3_f32), it.of(F64, &[1]));
        it.scaled(&[20, 128], left).matmul(it.scaled(&[24, 128], right).t())
    }),
    ("slices of scaled sides", |it| {
        let x = it.scaled(&[30, 144], it.of(F32, &[30, 1])).slice(0, 0..20);
        x.matmul(it.scaled(&[24, 144], it.of(F32, &[24, 3]).slice(1, 2..3)).t())
    }),
    ("scales as exponents in a batch", |it| {
        let scales = |shape| (it.of(I8, shape).cast(F32) * 0.25).exp2();
        it.scaled(&[2, 20, 128], scales(&[2, 1, 1])).matmul(it.scaled(&[2, 128, 24], scales(&[24])))
    }),
    ("a scaled gate", |it| {
        let x = it.scaled(&[20, 128], it.of(F32, &[20, 1]));
        let half = || x.matmul(it.scaled(&[24, 128], it.of(F32, &[24, 1])).t());
        half().silu() * half()
    }),
    ("a gate of decoded experts", |it| {
        let (x, sizes) = (it.bf16(&[20, 32]), it.list(&[9.0, 0.0, 7.0]));
        let half = || x.grouped_matmul(it.of(I8, &[3, 32, 24]).cast(BF16), sizes);
        half().silu() * half()
    }),
    ("experts that share their weights", |it| {
        it.experts(it.bf16(&[32, 20]).t(), it.bf16(&[32, 24]).broadcast([3, 32, 24]))
    }),
    ("experts in f64", |it| it.experts(it.of(F64, &[20, 16]), it.of(F64, &[3, 16, 24]))),
    ("a difference of batches in heads", |it| {
        let product = |k| it.bf16(&[2, 20, k]).matmul(it.bf16(&[2, k, 64]));
        (product(72) - product(8) * 0.3).reshape([2, 20, 2, 32]).permute([0, 2, 1, 3]).copy()
    }),
    ("a softmax of a sum", |it| (it.product([20, 40, 16]) + it.product([20, 40, 8])).softmax(1)),
    ("a sum of products in place", |it| {
        let total = it.bf16(&[20, 40]);
        total.assign(it.product([20, 40, 16]) + it.product([20, 40, 8]) * 2.0 + total);
        total * 2.0
    }),
    ("a chain with a residual and a norm", |it| {
        let x = it.bf16(&[20, 40]);
        let hidden = (x.matmul(it.bf16(&[40, 33])) * it.bf16(&[20, 1]) + it.bf16(&[20, 33])).relu();
        normalised(hidden.matmul(it.bf16(&[33, 40])) + x)
    }),
    ("a chain through one column", |it| it.product([20, 1, 16]).tanh().matmul(it.bf16(&[1, 24]))),
    ("a gated chain that ends in a total", |it| {
        let x = it.bf16(&[20, 16]);
        let half = || x.matmul(it.bf16(&[16, 48]));
        (half().silu() * half()).matmul(it.bf16(&[48, 10])).abs().sum([0])
    }),
    ("one column of a result", |it| it.product([20, 40, 16]).index(1, 7) * it.bf16(&[20])),
    ("ranges that overlap", |it| {
        let y = it.product([20, 40, 16]) + it.bf16(&[40]);
        (y.slice(1, 3..29) * it.bf16(&[20, 26])).concat(&[y.slice(1, 16..40).relu()], 1)
    }),
    ("a turned result", |it| it.product([20, 40, 16]).t() + it.bf16(&[40, 20])),
    ("pairs of three columns", |it| {
        let y = (it.product([20, 36, 16]) + it.bf16(&[20, 36])).reshape([20, 6, 2, 3]);
        y.index(2, 0) * y.index(2, 1)
    }),
    ("every other column", |it| it.product([20, 40, 16]).step_by(1, 2).relu()),
    ("a norm whose scale is kept", |it| {
        let y = it.product([20, 64, 16]).reshape([20, 2, 32]);
        let scale = (y.abs().max([2]) + it.bf16(&[2]).abs()).insert_axis(2);
        (y / scale).concat(&[scale], 2)
    }),
    ("a cache that takes new heads", |it| {
        let (cache, y) = (it.bf16(&[2, 30, 16]), it.product([20, 64, 16]) + it.bf16(&[64]));
        cache.slice(1, 5..25).assign(y.slice(1, 32..).reshape([20, 2, 16]).permute([1, 0, 2]));
        (y.slice(1, ..32) * 2.0).flatten().concat(&[cache.flatten()], 0)
    }),
    ("scaled siblings", |it| {
        let side = |rows| it.scaled(&[rows, 128], it.of(F32, &[rows, 1]));
        let product = || side(20).matmul(side(24).t()).relu();
        product().concat(&[product(), product()], 0)
    }),
    ("a softmax of two columns", |it| it.product([20, 2, 16]).softmax(1)),
    ("a norm of integers", |it| {
        normalised(it.of(I8, &[20, 32]).matmul_to(it.of(I8, &[32, 40]), I32).cast(F32))
    }),
    ("a loss of a batch in f64", |it| {
        let y = it.of(F64, &[2, 20, 16]).matmul(it.of(F64, &[2, 16, 300])).cast(F32);
        let most = y.max([2]);
        (y - most.insert_axis(2)).exp().sum([2]).ln() + most
    }),
];

fn build(device: &Device, corner: Corner) -> Graph {
    let graph = Graph::new();
    graph.output("y", corner(&Inputs::new(device, &graph)));
    graph
}

fn largest_offer(device: &Device, corner: Corner) -> offline::Seen {
    let offers = offline::offers(device, "jit", &build(device, corner), &untimed());
    offers.into_iter().max_by_key(|offer| offer.0).unwrap()
}

/// A warp with 256 columns has all 192, but its steps do not come in threes.
fn a_warp_holds_whole_spans(device: &Device) {
    let (tasks, candidates) = largest_offer(device, heads_of_96);
    let labels = Vec::from_iter(candidates.into_iter().map(|it| it.0));
    assert!(tasks > 3 && labels.iter().all(|it| it.contains("×192")), "{tasks}: {labels:?}");
}

fn a_wide_result_keeps_its_sides_wide(device: &Device) {
    for (_, candidates) in offline::offers(device, "jit", &build(device, wide_result), &untimed()) {
        let (gemm, _): (FusedGemm, serde_json::Value) =
            serde_json::from_slice(&candidates[0].1).unwrap();
        assert_eq!(gemm.a.dtype, BF16);
    }
}

fn a_sum_in_f64_keeps_its_factor(device: &Device) {
    let (_, candidates) = largest_offer(device, sum_in_f64);
    let setup = Setup::for_compile(&candidates[0].1, device.target());
    assert!(steered::provider("jit").source(&setup).unwrap().contains("SUMMAND_SCALE = 1e-1;"));
    offline::compile("jit", device.target(), &candidates[0].1);
}

/// A search that followed each of the 2⁴⁰ paths would not end.
fn scores_with_many_paths_are_matched(device: &Device) {
    let graph = Graph::new();
    let [q, k, v] = ["q", "k", "v"].map(|name| graph.input(name, BF16, [128, 64]));
    let scores = (0..40).fold(q.matmul(k.t()), |scores, _| scores + scores);
    graph.output("y", scores.softmax(1).matmul(v));
    assert_eq!(tasks(&jit(device, &graph)).len(), 1);
}

fn what_a_kernel_reads_is_not_overwritten(device: &Device) {
    let load: Corner = |it| {
        let codes = it.of(I8, &[200, 40]);
        let x = codes.cast(BF16);
        codes.assign(codes + 1);
        x.matmul(it.bf16(&[40, 40])) + codes.cast(BF16)
    };
    let chain: Corner = |it| {
        let x = it.bf16(&[200, 40]);
        x.assign(x.matmul(it.bf16(&[40, 24])).relu().matmul(it.bf16(&[24, 40])) + x);
        x * 2.0
    };
    for (corner, reason) in [(load, "must run between"), (chain, "overlaps another operand")] {
        let device = largest_offers(device, None, |_| 0);
        let plan = device.compile_with(&build(&device, corner), &untimed().provider(steered::NAME));
        assert_error(plan, ErrorKind::Provider, reason);
    }
}

fn each_corner_matches_the_checking_device(device: &Device) {
    ignore_before(device, 8, 0);
    in_parallel(0..2 * CORNERS.len() as u64, |seed| {
        let (nth, checking) = (seed as usize / 2, builder().open("check").unwrap());
        let (name, corner) = CORNERS[nth];
        let expected = run_for_y(&mut compiled(&checking, &build(&checking, corner), &untimed()));
        // The likeliest schedule, and some other.
        let schedule = if seed % 2 == 0 { 0 } else { 5 * nth };
        let device = largest_offers(device, None, move |labels| schedule % labels.len());
        let options = untimed().provider(steered::NAME);
        let Some(mut plan) = unless_declined(&device, &build(&device, corner), &options) else {
            return assert!(!is_hopper(&device), "{name} is declined");
        };
        let error = relative_error(&run_for_y(&mut plan), &expected);
        // The two may round at different tasks.
        let allowed = match plan.output("y").unwrap().dtype() {
            BF16 => 2e-2,
            F32 => 1e-5,
            _ => 1e-13,
        };
        assert!(error <= allowed, "{name}: the error is {error:e}: {}", plan.explain());
    });
}
