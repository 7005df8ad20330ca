//! Products with any epilogue, on every provider and every one of its kernels.

pub mod corners;
pub mod engine;
pub mod free_sizes;
pub mod offline;
mod problem;
#[cfg(feature = "metal")]
pub mod simdgroups;
pub mod steered;
pub mod top_k;

use std::collections::BTreeSet;

use kernweave::DType::{BF16, F8E4M3, F8E5M2, F16, F32, I8, U8};
use kernweave::ErrorKind;
use kernweave::prelude::*;
use parking_lot::Mutex;
use problem::Problem;

use crate::support::*;

cases! {
    CUDA: the_automatic_choice_matches_f64, every_schedule_of_the_jit_matches_f64,
        groups_work_through_many_tiles, the_jit_uses_tf32_only_on_request,
        a_residual_accumulates_in_place, a_nan_reaches_a_fused_maximum,
        gates_and_siblings_run_as_one_step, an_integer_output_does_not_rule_out_fusion;
    CUBLAS: cublas_matches_f64;
    CUTLASS: cutlass_matches_f64_on_hopper, cutlass_matches_f64_before_hopper,
        a_quick_compile_does_not_wait_for_cutlass, what_cutlass_cannot_take_is_declined_with_the_reason;
}

const EVERY_TYPE: &[[DType; 2]] = &[
    [BF16; 2],
    [BF16; 2],
    [BF16; 2],
    [F16; 2],
    [F16; 2],
    [F32; 2],
    [F8E4M3; 2],
    [F8E5M2, F8E4M3],
    [I8; 2],
    [U8; 2],
];

/// Checks a problem with `provider` pinned, or else that it declines with a reason. Returns the
/// labels of its steps.
fn pinned(device: &Device, provider: &str, problem: &Problem) -> Vec<String> {
    let (graph, expected) = problem.build(device);
    let Some(mut plan) = unless_declined(device, &graph, &untimed().provider(provider)) else {
        return Vec::new();
    };
    problem.check(&mut plan, &expected);
    let own = plan.explain().tasks.iter().filter(|task| task.provider == provider);
    own.map(|task| task.label.clone()).collect()
}

/// Runs each problem on one candidate of `provider`, and returns the labels of all that ran.
fn sweep(
    device: &Device,
    provider: &str,
    units: Option<usize>,
    count: u64,
    problem: impl Fn(u64) -> Problem + Sync,
) -> BTreeSet<String> {
    labels_of(count, |seed| {
        let device = steered::with_candidate(device, provider, units, seed as usize);
        pinned(&device, steered::NAME, &problem(seed))
    })
}

fn labels_of(count: u64, test: impl Fn(u64) -> Vec<String> + Sync) -> BTreeSet<String> {
    let labels = Mutex::new(BTreeSet::new());
    in_parallel(seeds(count), |seed| {
        let ran = test(seed);
        labels.lock().extend(ran);
    });
    labels.into_inner()
}

#[track_caller]
fn assert_ran(labels: &BTreeSet<String>, wanted: &[&str]) {
    assert!(
        wanted.iter().all(|wanted| labels.iter().any(|label| label.contains(wanted))),
        "{labels:?}"
    );
}

fn is_hopper(device: &Device) -> bool {
    device.target().architecture().major() == 9
}

fn ignore_unless_hopper(device: &Device) {
    if !is_hopper(device) {
        ignore("the GPU or its target is no Hopper");
    }
}

fn the_automatic_choice_matches_f64(device: &Device) {
    in_parallel(seeds(16), |seed| {
        let problem = Problem::random(seed, EVERY_TYPE);
        let (graph, expected) = problem.build(device);
        let mut plan = device.compile(&graph).unwrap();
        assert_no_candidate_failed(&plan);
        problem.check(&mut plan, &expected);
    });
}

fn every_schedule_of_the_jit_matches_f64(device: &Device) {
    ignore_before(device, 8, 0);
    let labels = sweep(device, "jit", None, 200, |seed| Problem::random(seed, EVERY_TYPE));
    assert_ran(&labels, &["mma.sync 128×128", "mma.sync 64×64"]);
    if is_hopper(device) {
        assert_ran(
            &labels,
            &[
                "wgmma 128×256",
                "wgmma 256×128",
                "ping-pong 128×128",
                "ping-pong 64×64",
                "×192",
                "in pairs",
            ],
        );
    }
}

/// With few multiprocessors, the ring of stages goes round many times, from tile to tile.
fn groups_work_through_many_tiles(device: &Device) {
    ignore_unless_hopper(device);
    let small = Some(2);
    let problem = |seed| {
        Problem::plain(seed, [BF16, F16, F8E4M3][seed as usize / 20 % 3], [1, 648, 712, 328])
    };
    assert_ran(&sweep(device, "jit", small, 52, problem), &["wgmma 128", "ping-pong"]);
}

fn cublas_matches_f64(device: &Device) {
    let labels = sweep(device, "cublas", None, 60, |seed| Problem::random(seed, EVERY_TYPE));
    assert_ran(&labels, &["cublasLtMatmul"]);
}

/// Each type and layout is a build of its own, so these take turns.
fn cutlass_problem(seed: u64, kinds: &[([DType; 2], [bool; 2])]) -> Problem {
    let (dtypes, along_k) = kinds[seed as usize / 2 % kinds.len()];
    Problem {
        along_k,
        gated: false,
        siblings: 1,
        aligned: true,
        ..Problem::random(seed, &[dtypes])
    }
}

fn cutlass_matches_f64_on_hopper(device: &Device) {
    let kinds = [
        ([BF16; 2], [true; 2]),
        ([F16; 2], [false; 2]),
        ([F8E5M2, F8E4M3], [true; 2]),
        ([I8; 2], [true; 2]),
    ];
    ignore_unless_hopper(device);
    let labels = sweep(device, "cutlass", None, 48, |seed| cutlass_problem(seed, &kinds));
    assert_ran(&labels, &["ping-pong 128×128", "cooperative 128×256", "cooperative 128×128"]);
    let large = |seed| Problem::plain(seed, BF16, [2, 1672, 2056, 72]);
    assert_ran(&sweep(device, "cutlass", None, 2, large), &["128×"]);
}

fn cutlass_matches_f64_before_hopper(device: &Device) {
    let kinds = [
        ([F16; 2], [true; 2]),
        ([BF16; 2], [false; 2]),
        ([F32; 2], [true, false]),
        ([I8; 2], [true; 2]),
    ];
    let problem = |seed| {
        let mut problem = cutlass_problem(seed, &kinds);
        if problem.dtypes[0] != F32 {
            problem.sizes[1..].iter_mut().for_each(|size| *size = size.next_multiple_of(16));
        }
        problem
    };
    assert_ran(
        &sweep(&held_to(device, "sm_80"), "cutlass", None, 32, problem),
        &["multistage", "SIMT"],
    );
}

fn a_quick_compile_does_not_wait_for_cutlass(device: &Device) {
    ignore_before(device, 8, 0);
    let (graph, _) = Problem::plain(77, BF16, [1, 96, 160, 80]).build(device);
    let text = device.compile(&graph).unwrap().explain().to_string();
    assert!(
        text.contains("not cutlass") && text.contains("tune `thorough` to build and cache it"),
        "{text}"
    );
}

fn what_cutlass_cannot_take_is_declined_with_the_reason(device: &Device) {
    ignore_before(device, 8, 0);
    for (dtype, size, reason) in [
        (BF16, 33, "pad or `copy()` it"),
        (DType::F64, 32, "it sums in f64"),
        (F8E4M3, 32, "contiguous along K"),
    ] {
        let graph = Graph::new();
        let x = graph.buffer(&filled(device, dtype, &[size, size], 1.0));
        graph.output("y", x.matmul(x));
        if dtype != F8E4M3 || is_hopper(device) {
            assert_error(
                device.compile_with(&graph, &untimed().provider("cutlass")),
                ErrorKind::Provider,
                reason,
            );
        }
        assert_eq!(evaluate(device, &graph), vec![size as f64; size * size]);
    }
}

fn the_jit_uses_tf32_only_on_request(device: &Device) {
    ignore_before(device, 8, 0);
    let (graph, x) = (Graph::new(), draw(&mut random(11), F32, &[200, 200], 1.0));
    let tensor = graph.buffer(&upload(device, F32, &[200, 200], &x));
    graph.output("y", tensor.matmul(tensor.t().copy().t()));
    graph.output("z", tensor.matmul(tensor));
    for (tf32, errors) in [(false, 0.0..1e-6), (true, 1e-5..4e-4)] {
        let mut plan = device.compile_with(&graph, &untimed().provider("jit").tf32(tf32)).unwrap();
        for actual in [run_for_y(&mut plan), values(plan.output("z").unwrap())] {
            let error = relative_error(&actual, &product(&x, &x, [200; 3]));
            assert!(errors.contains(&error), "{error:e}: {}", plan.explain());
        }
    }
}

fn a_residual_accumulates_in_place(device: &Device) {
    let (graph, total) = (Graph::new(), filled(device, F16, &[200, 136], 1.0));
    let ones = |shape| graph.constant(&filled(device, F16, shape, 1.0));
    graph
        .buffer(&total)
        .assign(ones(&[200, 32]).matmul(ones(&[32, 136])) - graph.buffer(&total).abs() * 0.5);
    let mut plan = jit(device, &graph);
    (0..2).for_each(|_| plan.run().unwrap());
    assert_same(&values(&total), &[16.25; 200 * 136], plan.explain());
}

fn a_nan_reaches_a_fused_maximum(device: &Device) {
    ignore_before(device, 8, 0);
    let (graph, mut bias) = (Graph::new(), vec![0.0; 72 * 72]);
    bias[72 * 71 + 5] = f64::NAN;
    let x = graph.constant(&filled(device, BF16, &[72, 72], 1.0));
    graph.output(
        "y",
        (x.matmul(x) + graph.constant(&upload(device, BF16, &[72, 72], &bias))).max([1]),
    );
    let mut plan = jit(device, &graph);
    assert!(tasks(&plan)[0].contains("matmul add max"), "{}", plan.explain());
    assert_same(&run_for_y(&mut plan), &[&[72.0; 71][..], &[f64::NAN]].concat(), plan.explain());
}

fn gates_and_siblings_run_as_one_step(device: &Device) {
    ignore_before(device, 8, 0);
    let problem =
        Problem { gated: true, siblings: 5, ..Problem::plain(3, BF16, [1, 136, 200, 96]) };
    let (graph, expected) = problem.build(device);
    let mut plan = device.compile_with(&graph, &untimed()).unwrap();
    let products = |task: &String| task.matches("matmul").count();
    assert_eq!(tasks(&plan).iter().map(products).max(), Some(10), "{}", plan.explain());
    problem.check(&mut plan, &expected);
}

fn an_integer_output_does_not_rule_out_fusion(device: &Device) {
    let graph = Graph::new();
    let x = graph.input("x", BF16, [256, 256]);
    graph.output("y", (x.matmul(x.t()) * 2.0).cast(I8));
    graph.output("z", x.matmul(x).gt(0.5));
    assert_no_candidate_failed(&device.compile(&graph).unwrap());
}
