//! Schedulers, loaders, prologues and wide epilogues in every mix.

use std::collections::{BTreeSet, HashSet};

use kernweave::DType::{BF16, F16, F32, F64};
use kernweave::ErrorKind;
use kernweave::prelude::*;
use kernweave::provider::host::CandidateParts;
use rand::RngExt;

use super::problem::{Problem, Prologue, Tail};
use super::{assert_ran, is_hopper, labels_of, offline, pinned, steered};
use crate::support::*;

cases! {
    CHECK: the_mixed_problems_match_f64_without_a_gpu;
    SM_90: each_prologue_and_tail_is_one_step, rows_are_scattered_by_the_product, a_wide_norm_is_one_more_step,
        a_fused_concat_takes_no_memory;
    SM_90_AND_NVRTC: a_sum_of_products_is_one_step, the_mixed_problems_compile, chains_and_f64_compile;
    CUDA: every_mix_matches_f64, every_mix_matches_f64_in_f32, scattered_rows_match_f64, gathered_lines_match_f64,
        odd_pitches_match_f64, a_summand_may_lie_either_way, chains_match_f64, f64_runs_on_tensor_cores, tiles_that_are_shared_along_k_repeat_their_bits,
        constants_are_packed_once, wrong_group_sizes_fail_the_run, row_reductions_keep_special_values;
}

fn the_mixed_problems_match_f64_without_a_gpu(device: &Device) {
    for seed in seeds(24) {
        let mut problem = Problem::mixed(seed);
        (problem.sizes[1], problem.sizes[3]) = (problem.sizes[1].min(2), problem.sizes[3].min(16));
        let (graph, expected) = problem.build(device);
        problem.check(&mut compiled(device, &graph, &untimed()), &expected);
    }
}

fn each_prologue_and_tail_is_one_step(device: &Device) {
    use Prologue::{Concat, Function, Gather, Int4, Int8, Scaled};
    let sides = [Int8, Int4, Function, Gather, Concat].into_iter();
    let sides = sides.flat_map(|it| [[it, Prologue::None], [Prologue::None, it]]);
    let scaled = [[[1, 128], [128, 128]], [[1, 256], [1, 256]]].map(|it| it.map(Scaled));
    let tails = [
        Tail::Gate(128),
        Tail::Gate(1),
        Tail::Rope(32),
        Tail::Heads(64),
        Tail::Split(72),
        Tail::Softmax(128),
        Tail::LayerNorm(64),
        Tail::Quantize(128),
    ];
    for (nth, prologues) in sides.chain(scaled).enumerate() {
        let (tail, groups) = (tails[nth % tails.len()], [0, 0, 3][nth % 3]);
        let plain = Problem::plain(nth as u64, BF16, [1, 128, 256, 256]);
        let problem = Problem { prologues, tail, groups, ..plain };
        let plan = jit(device, &problem.build(device).0);
        // Indices are checked apart, and an input may be compared before it is broadcast.
        let steps =
            tasks(&plan).into_iter().filter(|it| !matches!(&**it, "jit: gather" | "jit: gt"));
        assert_eq!(steps.count(), 1, "{problem:?}: {}", plan.explain());
    }
}

fn rows_are_scattered_by_the_product(device: &Device) {
    for (seed, &tail) in (0..9).zip([Tail::Cache(32), Tail::Scatter, Tail::Qkv(32)].iter().cycle())
    {
        let dtype = [BF16, F16, F32][seed as usize / 3];
        let problem = Problem { tail, ..Problem::plain(seed, dtype, [1, 128, 256, 64]) };
        let plan = jit(device, &problem.build(device).0);
        let is_fused = |it: &String| {
            it.contains("matmul") && (it.ends_with("assign_at") || it.ends_with("scatter"))
        };
        // The arena has only positions.
        let explained = plan.explain();
        assert!(
            tasks(&plan).iter().any(is_fused) && explained.arena_bytes <= 4096,
            "{problem:?}: {explained}"
        );
    }
}

fn a_fused_concat_takes_no_memory(device: &Device) {
    let graph = Graph::new();
    let x = graph.input("x", BF16, [512, 128]);
    let p = x.matmul(x.t());
    graph.output("y", p.slice(1, 200..512).concat(&[p.slice(1, 0..200)], 1).relu());
    let plan = jit(device, &graph);
    assert_eq!((tasks(&plan).len(), plan.explain().arena_bytes), (1, 0), "{}", plan.explain());
}

/// The generated product takes the norm's first tasks, which must go back to it when ranks displace that.
fn a_wide_norm_is_one_more_step(device: &Device) {
    let graph = Graph::new();
    let [x, w] = ["x", "w"].map(|name| graph.input(name, BF16, [768, 768]));
    let (gain, sum) = (graph.input("gain", BF16, [768]), x.matmul(w.t()) + x);
    graph.output("y", sum.layer_norm(gain, gain, 1e-5));
    assert_eq!(tasks(&jit(device, &graph)).len(), 2);
}

fn a_sum_of_products_is_one_step(device: &Device) {
    for [k, rank] in [[512, 16], [331, 6]] {
        let graph = Graph::new();
        let [x, w] = ["x", "w"].map(|name| graph.input(name, BF16, [512, k]));
        let [down, up] =
            [("down", [rank, k]), ("up", [512, rank])].map(|it| graph.input(it.0, BF16, it.1));
        graph.output("y", (x.matmul(w.t()) + x.matmul(down.t()).matmul(up.t()) * 2.0).relu());
        assert_eq!(tasks(&jit(device, &graph)), ["jit: matmul", "jit: matmul matmul mul add relu"]);
    }
}

fn the_mixed_problems_compile(_: &Device) {
    in_parallel(seeds(16), |seed| {
        let device = builder().open(["sm_90", "sm_90", "sm_89"][seed as usize % 3]).unwrap();
        let problem = if seed % 4 == 3 { Problem::mixed_f32(seed) } else { Problem::mixed(seed) };
        let graph = problem.build(&device).0;
        let offers = offline::offers(&device, "jit", &graph, &untimed());
        let (_, candidates) = offers.into_iter().max_by_key(|offer| offer.0).unwrap();
        offline::compile("jit", device.target(), &candidates[seed as usize % candidates.len()].1);
    });
}

/// `device`, on which the JIT makes only its largest offer for each product, with the candidate of a `pick`.
pub fn largest_offers(
    device: &Device,
    units: Option<usize>,
    pick: impl Fn(&[&str]) -> usize + Send + Sync + 'static,
) -> Device {
    steered::open(device, "jit", units, move |_, _, offers| {
        offers.sort_by_key(|offer| std::cmp::Reverse(offer.tasks.len()));
        let mut taken = HashSet::new();
        offers.retain(|offer| {
            offer.tasks.iter().all(|task| !taken.contains(task)) && {
                taken.extend(offer.tasks.clone());
                true
            }
        });
        for offer in offers {
            let nth = pick(&Vec::from_iter(offer.candidates.iter().map(|it| &*it.label)));
            offer.candidates =
                vec![CandidateParts { long_shot: false, ..offer.candidates.swap_remove(nth) }];
        }
    })
}

/// The labels of the candidates that ran so many problems, each on one of its largest offers.
fn ran(device: &Device, count: u64, problem: impl Fn(u64) -> Problem + Sync) -> BTreeSet<String> {
    ignore_before(device, 8, 0);
    // With few multiprocessors, a group has many tiles, and parts of others.
    labels_of(count, |seed| {
        let pick = move |labels: &[&str]| seed as usize / 2 % labels.len();
        let device = largest_offers(device, (seed % 2 == 1).then_some(3), pick);
        pinned(&device, steered::NAME, &problem(seed))
    })
}

fn every_mix_matches_f64(device: &Device) {
    let labels = ran(device, 112, Problem::mixed);
    assert_ran(&labels, &["mma.sync", "repacked", "split-K"]);
    if is_hopper(device) {
        assert_ran(&labels, &["wgmma 128", "ping-pong"]);
    }
}

fn every_mix_matches_f64_in_f32(device: &Device) {
    let labels = ran(device, 48, Problem::mixed_f32);
    assert_ran(&labels, &["SIMT 128×128", "SIMT 64×64", "repacked", "split-K"]);
}

fn scattered_rows_match_f64(device: &Device) {
    let problem = |seed| {
        let random = &mut random(seed);
        let (tail, n) = pick(
            random,
            &[
                (Tail::Cache(4), 72),
                (Tail::Cache(32), 192),
                (Tail::Qkv(32), 256),
                (Tail::Qkv(8), 80),
                (Tail::Scatter, 128),
                (Tail::Scatter, 67),
                (Tail::Scatter, 70),
            ],
        );
        let sizes = [pick(random, &[1, 2]), pick(random, &[70, 128]), n, 64];
        Problem { tail, ..Problem::plain(seed, pick(random, &[BF16, F16, F32]), sizes) }
    };
    assert_ran(&ran(device, 32, problem), &["mma", "SIMT"]);
}

/// K goes round the pipeline several times, and ends within a piece.
fn gathered_lines_match_f64(device: &Device) {
    use Prologue::{Gather, Int4};
    let problem = |seed| {
        let (random, none) = (&mut random(seed), Prologue::None);
        let prologues =
            pick(random, &[[Gather, none], [none, Gather], [Gather, Gather], [Gather, Int4]]);
        let (groups, k) = (pick(random, &[0, 3]), pick(random, &[1024, 900]));
        Problem { prologues, groups, ..Problem::plain(seed, BF16, [1, 200, 136, k]) }
    };
    assert_ran(&ran(device, 20, problem), &[if is_hopper(device) { "wgmma" } else { "mma.sync" }]);
}

/// Lines start anywhere, and are long enough to be cut from aligned pieces.
fn odd_pitches_match_f64(device: &Device) {
    ignore_before(device, 8, 0);
    let labels = labels_of(32, |seed| {
        let (nth, random) = (seed as usize, &mut random(seed));
        let sizes = [1 + nth % 2, pick(random, &[25, 131]), pick(random, &[7, 97, 154]), 331];
        let (dtype, summand) =
            [(BF16, Some((6, 2.0))), (BF16, None), (F16, None), (DType::I8, None)][nth / 2 % 4];
        let problem = Problem { aligned: false, summand, ..Problem::plain(seed, dtype, sizes) };
        let device = largest_offers(device, None, move |labels| nth % labels.len());
        pinned(&device, steered::NAME, &problem)
    });
    assert_ran(&labels, &["mma.sync", "repacked"]);
}

fn a_summand_may_lie_either_way(device: &Device) {
    ignore_before(device, 8, 0);
    let ([m, n], depths) = ([136, 200], [128, 24]);
    in_parallel(0..4, |seed| {
        let (random, graph) = (&mut random(seed), Graph::new());
        let mut side = |rows: usize, k: usize, along_k: bool| {
            let values = draw(random, F16, &[rows, k], 1.0);
            let across = Vec::from_iter((0..rows * k).map(|at| values[at % rows * k + at / rows]));
            let tensor = match along_k {
                true => graph.buffer(&upload(device, F16, &[rows, k], &values)),
                false => constant(device, &graph, F16, &[k, rows], &across).t(),
            };
            (tensor, values, across)
        };
        let ways = [[true; 2], [seed % 2 == 0, seed / 2 == 0]];
        let [(first, ours), (second, theirs)] = [0, 1].map(|nth| {
            let (a, b) = (side(m, depths[nth], ways[nth][0]), side(n, depths[nth], ways[nth][1]));
            (a.0.matmul(b.0.t()), product(&a.1, &b.2, [m, n, depths[nth]]))
        });
        graph.output("y", first + second);
        let mut plan = jit(device, &graph);
        let is_packed = plan.explain().tasks[0].label.contains("repacked");
        assert_eq!((tasks(&plan).len(), is_packed), (1, seed > 0), "{}", plan.explain());
        let sums = Vec::from_iter(ours.iter().zip(theirs).map(|(ours, theirs)| ours + theirs));
        assert_close(&run_for_y(&mut plan), &sums, F16, seed);
    });
}

fn chains_match_f64(device: &Device) {
    ignore_before(device, 8, 0);
    in_parallel(seeds(24), |seed| {
        let device = largest_offers(device, Some(2), move |labels| seed as usize % labels.len());
        let problem = Problem::chain(seed);
        let labels = pinned(&device, steered::NAME, &problem);
        // The widest do not fit every GPU.
        assert!(labels.len() == 1 || seed % 3 > 0, "{problem:?}: {labels:?}");
    });
}

fn f64_runs_on_tensor_cores(device: &Device) {
    let architecture = device.target().architecture();
    if !matches!((architecture.major(), architecture.minor()), (8, 0) | (9..=10, _)) {
        ignore("the GPU or its target has no quick tensor cores for f64");
    }
    let labels = labels_of(24, |seed| {
        let device = largest_offers(device, None, move |labels| seed as usize % labels.len());
        let deep = || Problem::plain(seed, F64, [1, 40, 72, 1096]);
        let problem = if seed == 0 { deep() } else { Problem::random(seed, &[[F64; 2]]) };
        pinned(&device, steered::NAME, &problem)
    });
    assert_ran(&labels, &["mma.sync", "split-K"]);
}

fn chains_and_f64_compile(device: &Device) {
    for problem in [Problem::chain(0), Problem::plain(1, F64, [1, 70, 72, 40])] {
        let plan = jit(device, &problem.build(device).0);
        let products = plan.explain().tasks.iter().filter(|it| it.ops.contains(&"matmul".into()));
        assert_eq!(
            Vec::from_iter(products.map(|it| it.label.contains("mma"))),
            [true],
            "{}",
            plan.explain()
        );
    }
}

fn tiles_that_are_shared_along_k_repeat_their_bits(device: &Device) {
    ignore_before(device, 8, 0);
    let labels = labels_of(16, |seed| {
        let pick = move |labels: &[&str]| {
            let shared = (0..labels.len()).filter(|&nth| labels[nth].contains("-K"));
            shared.cycle().nth(seed as usize).unwrap_or(0)
        };
        let device = largest_offers(device, Some([5, 7, 12][seed as usize % 3]), pick);
        let dtype = [BF16, DType::F8E4M3, DType::I8, F16][seed as usize % 4];
        let problem = Problem::plain(seed, dtype, [1, [24, 72][seed as usize / 8 % 2], 136, 6144]);
        let (graph, expected) = problem.build(&device);
        let Some(mut plan) = unless_declined(&device, &graph, &untimed().provider(steered::NAME))
        else {
            return Vec::new();
        };
        let mut runs = (0..4).map(|_| {
            problem.check(&mut plan, &expected);
            plan.read_bytes("y0").unwrap()
        });
        let first = runs.next().unwrap();
        assert!(runs.all(|bits| bits == first), "{problem:?}");
        plan.explain().tasks.iter().map(|task| task.label.clone()).collect()
    });
    assert_ran(&labels, if is_hopper(device) { &["split-K", "stream-K"] } else { &["split-K"] });
}

fn constants_are_packed_once(device: &Device) {
    ignore_before(device, 8, 0);
    let (random, graph, sizes @ [m, n, k]) = (&mut random(4), Graph::new(), [520, 1030, 201]);
    let (x, w) = (draw(random, F16, &[m, k], 1.0), draw(random, F16, &[k, n], 1.0));
    let padded = Vec::from_iter(x.chunks(k).flat_map(|row| [row, &[0.0; 7]].concat()));
    let left = graph.buffer(&upload(device, F16, &[m, k + 7], &padded)).slice(1, 0..k);
    graph.output("y", left.matmul(constant(device, &graph, F16, &[k, n], &w)));
    let mut plan = jit(device, &graph);
    let explained = plan.explain();
    assert!(
        explained.tasks[0].label.contains("repacked") && explained.arena_bytes == 0,
        "{explained}"
    );
    assert_close(&run_for_y(&mut plan), &product(&x, &w, sizes), F16, sizes);
}

fn wrong_group_sizes_fail_the_run(device: &Device) {
    ignore_before(device, 8, 0);
    let (graph, groups) = (Graph::new(), 70);
    let ones = |shape: &[usize]| graph.constant(&filled(device, BF16, shape, 1.0));
    let sizes = graph.input("sizes", DType::I64, [groups]);
    graph.output("y", ones(&[200, 8]).grouped_matmul(ones(&[groups, 8, 8]), sizes));
    let mut plan = jit(device, &graph);
    assert!(plan.explain().to_string().contains("mma"), "{}", plan.explain());
    for (at, size) in [(0, -1), (69, 63), (33, 1 << 32), (5, i64::MAX)] {
        let mut sizes = vec![2_i64; groups];
        sizes[at] = size;
        plan.write("sizes", &sizes).unwrap();
        assert_error(plan.run(), ErrorKind::Fault, "more rows than there are");
    }
    plan.write("sizes", &vec![2_i64; groups]).unwrap();
    assert_eq!(run_for_y(&mut plan), [vec![8.0; 140 * 8], vec![0.0; 60 * 8]].concat());
}

/// The product is zero, so each row is what is added to it.
fn row_reductions_keep_special_values(device: &Device) {
    ignore_before(device, 8, 0);
    let (random, graph, [m, n]) = (&mut random(5), Graph::new(), [96, 600]);
    let (infinity, greatest) = (f64::INFINITY, f64::from(f32::MAX));
    let row = |nth: usize| {
        let usual = [-infinity, -0.0, -3.0, -greatest][nth % 4];
        let rare = [f64::NAN, infinity, 0.0, greatest, 2.5, -infinity][nth / 4 % 6];
        Vec::from_iter((0..n).map(|_| if random.random_ratio(1, 200) { rare } else { usual }))
    };
    let values = Vec::from_iter((0..m).flat_map(row));
    let zeros = |shape: &[usize]| graph.constant(&filled(device, BF16, shape, 0.0));
    let x = constant(device, &graph, F32, &[m, n], &values)
        - zeros(&[m, 16]).matmul(zeros(&[16, n])).cast(F32);
    graph.output("y", (x - x.max([1]).insert_axis(1)).exp().sum([1]));
    graph.output("best", x.argmax([1]));
    let mut plan = jit(device, &graph);
    assert_eq!(tasks(&plan).len(), 1, "{}", plan.explain());

    let best = |row: &[f64]| {
        let beats = |a: f64, b: f64| a > b || (a.is_nan() && !b.is_nan());
        (0..n).fold(0, |best, at| if beats(row[at], row[best]) { at } else { best })
    };
    let sums = run_for_y(&mut plan);
    for ((row, sum), found) in values.chunks(n).zip(sums).zip(output_values(&plan, "best")) {
        let expected: f64 = row.iter().map(|x| (x - row[best(row)]).exp()).sum();
        assert!(
            (sum.is_nan() && expected.is_nan()) || (sum / expected - 1.0).abs() < 1e-5,
            "{sum} for {expected}"
        );
        assert_eq!(found, best(row) as f64);
    }
}
