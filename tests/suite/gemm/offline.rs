//! What the providers offer for a GPU, and that it compiles. None of this needs one.

use kernweave::prelude::*;
use kernweave::provider::fused::FusedGemm;
use kernweave::provider::{Target, Version};

use super::EVERY_TYPE;
use super::problem::Problem;
use super::steered;
use crate::support::*;

cases! {
    SM_90: epilogues_take_all_that_they_can, an_epilogue_stops_where_fusing_would_be_wrong,
        gates_and_siblings_are_found, an_epilogue_may_wait_for_work_beside_its_product;
    SM_90_AND_NVRTC: an_epilogue_takes_tuples_and_bit_operations;
    CHECK: the_random_problems_match_f64_without_a_gpu;
    NVRTC: the_jits_tensor_core_kernels_compile;
    CUTLASS_HEADERS: a_cutlass_kernel_is_built_once_for_all_its_epilogues;
}

/// One offer: its number of tasks, and the label and configuration of each candidate.
pub type Seen = (usize, Vec<(String, Vec<u8>)>);

pub fn offers(device: &Device, provider: &str, graph: &Graph, options: &Options) -> Vec<Seen> {
    let all = steered::offers(device, provider, graph, options);
    let candidate = |it: kernweave::provider::host::CandidateParts| (it.label, it.config);
    all.into_iter()
        .map(|it| (it.tasks.len(), it.candidates.into_iter().map(candidate).collect()))
        .collect()
}

/// The tasks, products, siblings and operands of each of the JIT's offers on Hopper, largest first.
fn matches(device: &Device, graph: &Graph) -> Vec<[usize; 4]> {
    let describe = |(tasks, candidates): Seen| {
        let (gemm, _): (FusedGemm, serde_json::Value) =
            serde_json::from_slice(&candidates[0].1).unwrap();
        [tasks, gemm.products, gemm.siblings, gemm.operands_each()]
    };
    let mut matches: Vec<_> =
        offers(device, "jit", graph, &untimed()).into_iter().map(describe).collect();
    matches.sort_by(|a, b| b.cmp(a));
    matches
}

fn inputs<'g, const N: usize>(graph: &'g Graph, names: [&str; N]) -> [Tensor<'g>; N] {
    names.map(|name| graph.input(name, DType::BF16, [64, 64]))
}

fn epilogues_take_all_that_they_can(device: &Device) {
    let graph = Graph::new();
    let [x, w, r] = inputs(&graph, ["x", "w", "r"]);
    let before = x.matmul(w.t()) + r.index(0, 0);
    let after = r + before.silu() * graph.scalar("scale", 2.0_f32);
    graph.output("before", before);
    graph.output("narrow", after.cast(DType::F8E4M3));
    graph.output("most", after.abs().max_all());
    // Two sides, three inputs, two outputs, and the magnitudes or else their maximum.
    let found = matches(device, &graph);
    assert_eq!(found.iter().map(|found| found[3]).collect::<Vec<_>>(), [8, 8, 3], "{found:?}");
    assert_eq!(found[0][0], found[1][0] + 1);
}

fn an_epilogue_takes_tuples_and_bit_operations(device: &Device) {
    let graph = Graph::new();
    let [x, w] = ["x", "w"].map(|name| graph.input(name, DType::BF16, [2048, 2048]));
    let (y, mask) = crate::tuples::leaky::map(x.matmul(w.t()), 0.25);
    graph.output("y", y.bitcast(DType::U16) >> 7);
    graph.output("mask", mask);
    let plan = jit(device, &graph);
    assert!(
        tasks(&plan).len() == 1 && plan.explain().to_string().contains("wgmma"),
        "{}",
        plan.explain()
    );

    let offers = offers(device, "jit", &graph, &untimed());
    let (tasks, candidates) = offers.into_iter().max_by_key(|offer| offer.0).unwrap();
    assert_eq!(tasks, 5);
    compile("jit", device.target(), &candidates[0].1);
}

fn an_epilogue_stops_where_fusing_would_be_wrong(device: &Device) {
    type Tail = for<'g> fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>;
    let tails: [(&str, Tail); 4] = [
        ("reads it in another order", |y, _| y + y.t()),
        ("can fail", |y, x| y.cast(DType::I32) / x.cast(DType::I32)),
        ("waits for its reduction", |y, _| y - y.max([0])),
        ("overwrites a side", |y, x| {
            x.assign(y);
            x
        }),
    ];
    for ((what, tail), longest) in tails.into_iter().zip([2, 3, 3, 2]) {
        let graph = Graph::new();
        let x = graph.buffer(&filled(device, DType::BF16, &[64, 64], 1.0));
        graph.output("y", tail(x.matmul(x).relu(), x));
        assert_eq!(matches(device, &graph)[0][0], longest, "a task that {what}");
    }
}

fn an_epilogue_may_wait_for_work_beside_its_product(device: &Device) {
    let graph = Graph::new();
    let [x, w] = inputs(&graph, ["x", "w"]);
    graph.output("y", (x.matmul(w) * (x * x).mean([0]).sqrt()).relu());
    assert_eq!(matches(device, &graph)[0], [3, 1, 1, 4]);

    let graph = Graph::new();
    let [x, w, h, u] = inputs(&graph, ["x", "w", "h", "u"]);
    graph.output("y", (x.matmul(w) + h.matmul(u)).tanh());
    // The two as one product, and the second with the first as an input.
    assert_eq!(matches(device, &graph)[..2], [[4, 1, 1, 5], [3, 1, 1, 4]]);
}

fn gates_and_siblings_are_found(device: &Device) {
    let graph = Graph::new();
    let [x, gate, up, down] = inputs(&graph, ["x", "gate", "up", "down"]);
    graph.output("y", (x.matmul(gate).silu() * x.matmul(up)).matmul(down));
    // As a chain, and without the last product.
    assert_eq!(matches(device, &graph)[..2], [[5, 2, 1, 5], [4, 2, 1, 4]]);

    let graph = Graph::new();
    let [x, a, b, c] = inputs(&graph, ["x", "a", "b", "c"]);
    let [a, b, c] = [a, b, c].map(|w| w.matmul(w.matmul(x).tanh()).tanh());
    graph.output("y", a + b + c);
    // One set for each layer, and the second again with loads. A product is no sibling of one that it waits for.
    assert_eq!(
        matches(device, &graph)[..4],
        [[9, 1, 3, 3], [6, 1, 3, 3], [6, 1, 3, 3], [3, 1, 1, 3]]
    );
}

fn the_random_problems_match_f64_without_a_gpu(device: &Device) {
    for seed in seeds(60) {
        let mut problem = Problem::random(seed, EVERY_TYPE);
        problem.sizes = problem.sizes.map(|size| size.min(9 + size % 16));
        let (graph, expected) = problem.build(device);
        for options in [untimed(), untimed().provider("jit")] {
            problem.check(&mut compiled(device, &graph, &options), &expected);
        }
    }
}

/// Compiles a candidate to a cubin, and returns what the user was told meanwhile.
pub fn compile(provider: &str, target: &Target, config: &[u8]) -> Vec<String> {
    let (image, told) = steered::compile(provider, target, config);
    assert!(image.starts_with(b"\x7fELF"));
    told
}

/// An absent GPU of that name, and its target when it is held on `hardware`.
fn held(name: &str, hardware: Option<u32>) -> (Device, Target) {
    let device = builder().open(name).unwrap();
    let own = device.target().clone();
    let hardware = hardware.map_or(own.hardware(), |major| Version::new(major, 0, 0));
    (device, own.with_hardware(hardware))
}

fn the_jits_tensor_core_kernels_compile(_: &Device) {
    in_parallel(seeds(12), |seed| {
        let name = ["sm_90", "sm_90", "sm_90", "sm_89", "sm_80", "sm_120"][seed as usize % 6];
        let (device, target) = held(name, (seed % 12 > 6 && name.starts_with("sm_8")).then_some(9));
        // Tensor cores do not take every random problem.
        let problems = (0..8).map(|nth| Problem::random(seed + 1000 * nth, EVERY_TYPE));
        let mut largest = problems.filter_map(|problem| {
            let offers = offers(&device, "jit", &problem.build(&device).0, &untimed().tf32(true));
            offers.into_iter().max_by_key(|offer| offer.0)
        });
        let (_, candidates) = largest.next().expect("the JIT makes no offer for this GPU");
        compile("jit", &target.with_tf32(true), &candidates[seed as usize % candidates.len()].1);
    });
}

fn a_cutlass_kernel_is_built_once_for_all_its_epilogues(_: &Device) {
    let kernels =
        [("sm_90", None, DType::BF16), ("sm_80", Some(9), DType::F16), ("sm_80", None, DType::F32)];
    in_parallel(0..3, |nth| {
        let (name, hardware, dtype) = kernels[nth as usize];
        let (device, target) = held(name, hardware);
        let told = [(1, 256), (2, 200)].map(|(seed, size)| {
            let (graph, _) = Problem::plain(seed, dtype, [1, size, size, 64]).build(&device);
            let offers = offers(&device, "cutlass", &graph, &untimed());
            compile("cutlass", &target, &offers.iter().max_by_key(|offer| offer.0).unwrap().1[0].1)
        });
        assert!(
            told[0].iter().all(|line| line.starts_with("building CUTLASS")) && told[1].is_empty(),
            "{told:?}"
        );
    });
}
