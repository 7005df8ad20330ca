//! Attention as an offer: what is matched, and every kernel of the JIT's on tensor cores.

use std::collections::BTreeSet;

use kernweave::DType::{BF16, F16, F32};
use kernweave::prelude::*;
use kernweave::provider::host::OfferParts;
use serde_json::Value;

use super::attention::Heads;
use super::written_out::{Mask, Score, Written};
use super::{Problem, providers};
use crate::gemm::offline::compile;
use crate::gemm::steered;
use crate::support::*;

cases! {
    CUDA: the_operation_matches_f64, score_and_mask_functions_match_f64, every_schedule_matches_f64, few_queries_of_grouped_heads_match_f64,
        the_greatest_numbers_do_not_overflow, a_row_of_minus_infinities_gives_nan,
        written_out_attention_is_chosen_and_passes_its_check;
    CUDNN: cudnn_takes_written_out_attention_with_only_a_scale;
    SM_90: every_random_function_is_matched_whole, positions_are_never_stored, few_queries_of_grouped_heads_share_a_tile, work_on_the_result_does_not_displace_it,
        what_would_change_its_meaning_is_not_matched, what_no_kernel_takes_is_declined_with_the_reason;
    SM_90_AND_NVRTC: attention_on_tensor_cores_compiles;
}

fn is_attention(offer: &OfferParts) -> bool {
    offer.candidates[0].label.contains("attention")
}

fn offers(device: &Device, provider: &str, graph: &Graph) -> Vec<OfferParts> {
    steered::offers(device, provider, graph, &untimed()).into_iter().filter(is_attention).collect()
}

/// Checks the `nth` candidate, counting round and round, and gives its label. There are only three
/// groups, so each works through several tiles.
fn check_candidate(device: &Device, problem: &impl Problem, nth: usize) -> String {
    let device = steered::open(device, "jit", Some(3), move |_, _, offers| {
        offers.retain(is_attention);
        for OfferParts { candidates, .. } in offers {
            *candidates = vec![candidates.swap_remove(nth % candidates.len())];
            candidates[0].long_shot = false;
        }
    });
    let (graph, expected) = problem.build(&device);
    let mut plan = compiled(&device, &graph, &untimed().provider(steered::NAME));
    // The second run starts from the count of tiles that the first has left.
    (0..2).for_each(|_| problem.check(&mut plan, &expected));
    let step = plan.explain().tasks.iter().find(|task| task.provider == steered::NAME);
    step.unwrap_or_else(|| panic!("{problem:?} is not offered")).label.clone()
}

fn the_operation_matches_f64(device: &Device) {
    ignore_before(device, 8, 0);
    in_parallel(seeds(40), |seed| {
        _ = check_candidate(device, &Heads::of_many_tiles(seed), seed as usize)
    });
}

fn score_and_mask_functions_match_f64(device: &Device) {
    ignore_before(device, 8, 0);
    in_parallel(seeds(42), |seed| {
        _ = check_candidate(device, &Written::random(seed, 400), seed as usize / 2)
    });
}

fn few_queries_of_grouped_heads_match_f64(device: &Device) {
    ignore_before(device, 8, 0);
    in_parallel(seeds(21), |seed| {
        let (problem, queries) = (Written::random(seed, 400), [1, 1, 4, 30][seed as usize % 4]);
        let lengths = [queries, problem.lengths[1]];
        check_candidate(device, &Written { outer: [2, 2, 3], lengths, ..problem }, seed as usize);
    });
}

fn every_schedule_matches_f64(device: &Device) {
    ignore_before(device, 8, 0);
    let (lengths, widths) = ([400, 530], [64, 64]);
    let problem =
        Written { outer: [1, 1, 2], lengths, widths, mask: Mask::Causal, ..Written::random(0, 8) };
    let count = offers(device, "jit", &problem.build(device).0)[0].candidates.len();
    let labels = parking_lot::Mutex::new(BTreeSet::new());
    in_parallel(0..count as u64, |nth| {
        let label = check_candidate(device, &problem, nth as usize);
        labels.lock().insert(label);
    });
    assert!(count >= 2 && labels.lock().len() == count, "{labels:?}");
}

fn the_greatest_numbers_do_not_overflow(device: &Device) {
    ignore_before(device, 8, 0);
    let greatest_bf16 = f32::from_bits(0x7f7f_0000).into();
    for (dtype, side, value) in
        [(F16, 65504.0, 65504.0), (BF16, 1e18, greatest_bf16), (BF16, 0.0, greatest_bf16)]
    {
        let graph = Graph::new();
        let [q, v] =
            [side, value].map(|it| graph.buffer(&filled(device, dtype, &[1, 300, 64], it)));
        graph.output("y", (q.matmul_to(q.t(), F32) * 0.3).softmax(2).cast(dtype).matmul(v));
        let mut plan = jit(device, &graph);
        assert_eq!(tasks(&plan).len(), 1, "{}", plan.explain());
        assert_same(&run_for_y(&mut plan), &[value; 300 * 64], (dtype, side));
    }
}

fn a_row_of_minus_infinities_gives_nan(device: &Device) {
    ignore_before(device, 8, 0);
    for (dtype, provider) in providers(device).flat_map(|name| [(F16, name), (BF16, name)]) {
        let graph = Graph::new();
        // The first and the last query are infinite, and the values of the second head are zero.
        let rows = [f64::NEG_INFINITY, 1.0, 1.0, 1.0, 1.0, f64::INFINITY];
        let q = rows.repeat(2).into_iter().flat_map(|it| [it; 16]).collect::<Vec<_>>();
        let q = graph.buffer(&upload(device, dtype, &[2, 6, 16], &q));
        let k = graph.buffer(&filled(device, dtype, &[2, 200, 16], 1.0));
        let v = graph.buffer(&upload(
            device,
            dtype,
            &[2, 200, 8],
            &[[3.0; 1600], [0.0; 1600]].concat(),
        ));
        graph.output("y", (q.matmul(k.t()) * 0.25).softmax(2).matmul(v));
        let mut plan = compiled(device, &graph, &untimed().provider(provider));
        assert_eq!(tasks(&plan).len(), 1, "{}", plan.explain());
        let head = |value| rows.map(|it| [if it.is_finite() { value } else { f64::NAN }; 8]);
        assert_same(
            &run_for_y(&mut plan),
            &[3.0, 0.0].map(head).concat().concat(),
            (dtype, provider),
        );
    }
}

fn written_out_attention_is_chosen_and_passes_its_check(device: &Device) {
    ignore_before(device, 8, 0);
    let graph = Graph::new();
    let [q, k, v] = ["q", "k", "v"].map(|name| graph.input(name, BF16, [2, 8, 2048, 64]));
    let is_seen = graph.arange(2048).le(graph.arange(2048).reshape([2048, 1]));
    let scores = is_seen.select(20.0 * (q.matmul(k.t()) / 160.0).tanh(), f64::NEG_INFINITY);
    graph.output("y", scores.softmax(3).matmul(v));
    let plan = compiled(device, &graph, &Options::new().provider("jit"));
    assert_eq!(tasks(&plan).len(), 1, "{}", plan.explain());
    assert!(plan.explain().tasks[0].label.contains("attention"), "{}", plan.explain());
}

fn cudnn_takes_written_out_attention_with_only_a_scale(device: &Device) {
    ignore_before(device, 8, 0);
    for seed in seeds(4) {
        let widths = [64, 24];
        let problem = Written {
            widths,
            score: Score::Scaled,
            mask: Mask::None,
            ..Written::random(seed, 100)
        };
        let (graph, expected) = problem.build(device);
        let mut plan = compiled(device, &graph, &untimed().provider("cudnn"));
        assert_eq!(tasks(&plan).len(), 1, "{}", plan.explain());
        problem.check(&mut plan, &expected);
        let masked = Written { mask: Mask::Causal, ..problem };
        assert!(offers(device, "cudnn", &masked.build(device).0).is_empty());
    }
}

fn every_random_function_is_matched_whole(device: &Device) {
    for problem in seeds(42).map(|seed| Written::random(seed, 12)) {
        let offers = offers(device, "jit", &problem.build(device).0);
        assert_eq!(offers.len(), 1, "{problem:?}");
        let config: Value = serde_json::from_slice(&offers[0].candidates[0].config).unwrap();
        let flag = |name| config["problem"]["function"][name] == true;
        let is_added = matches!(problem.mask, Mask::Added { .. });
        let only_scales = matches!(problem.score, Score::Scaled | Score::Negated) && !is_added;
        // Padding is a vector, so it is stored and added.
        if problem.mask != Mask::Padding {
            assert_eq!(flag("changes_scores"), !only_scales, "{problem:?}");
        }
        // A bias may hold -∞ too.
        if !is_added && problem.mask != Mask::Padding && !matches!(problem.score, Score::Biased(_))
        {
            assert_eq!(flag("hides_keys"), problem.mask != Mask::None, "{problem:?}");
        }
    }
}

fn positions_are_never_stored(device: &Device) {
    let graph = Graph::new();
    let x = graph.input("x", BF16, [4, 4096, 64]);
    let positions = graph.arange(4096);
    let distance = positions.reshape([4096, 1]) - positions;
    let scores = x.matmul(x.t()) - distance.cast(BF16);
    graph.output("y", distance.ge(0).select(scores, f64::NEG_INFINITY).softmax(2).matmul(x));
    let plan = jit(device, &graph);
    assert!(tasks(&plan).len() == 1 && plan.explain().arena_bytes < 1 << 16, "{}", plan.explain());
}

fn few_queries_of_grouped_heads_share_a_tile(device: &Device) {
    for seed in seeds(21) {
        let problem = Written { outer: [2, 2, 3], lengths: [1, 48], ..Written::random(seed, 12) };
        let config = &offers(device, "jit", &problem.build(device).0)[0].candidates[0].config;
        let config: Value = serde_json::from_slice(config).unwrap();
        assert_eq!(config["problem"]["attention"]["query"]["shape"][2], 3, "{problem:?}");
    }
}

fn work_on_the_result_does_not_displace_it(device: &Device) {
    let graph = Graph::new();
    let x = graph.input("x", BF16, [4, 512, 64]);
    graph.output("y", x.matmul(x.t()).softmax(2).matmul(x).relu());
    assert_eq!(tasks(&jit(device, &graph)), ["jit: matmul softmax matmul", "jit: relu"]);
}

fn what_would_change_its_meaning_is_not_matched(device: &Device) {
    type Weigh = for<'g> fn(Tensor<'g>) -> Tensor<'g>;
    let cases: [(&str, usize, Weigh); 8] = [
        ("nothing", 1, |scores| scores.softmax(1)),
        ("a softmax down the columns", 0, |scores| scores.softmax(0)),
        ("transposed scores", 0, |scores| (scores + scores.t()).softmax(1)),
        ("transposed weights", 0, |scores| scores.softmax(1).t()),
        ("work on the weights", 0, |scores| scores.softmax(1).sqrt()),
        ("a reduction of the scores", 0, |scores| (scores * scores.max([0])).softmax(1)),
        ("scores that are an output", 0, |scores| {
            scores.graph().output("scores", scores);
            scores.softmax(1)
        }),
        ("weights that are an output", 0, |scores| {
            let weights = scores.softmax(1);
            scores.graph().output("weights", weights);
            weights
        }),
    ];
    for (what, count, weigh) in cases {
        let graph = Graph::new();
        let x = graph.input("x", F16, [64, 64]);
        graph.output("y", weigh(x.matmul(x.t())).matmul(x));
        assert_eq!(offers(device, "jit", &graph).len(), count, "{what}");
    }

    // The values are the keys, but only after they have been overwritten.
    let graph = Graph::new();
    let x = graph.buffer(&filled(device, F16, &[64, 64], 1.0));
    let weights = x.matmul(x.t()).softmax(1);
    x.assign(2.0);
    graph.output("y", weights.matmul(x));
    let plan = jit(device, &graph);
    assert!(
        !plan.explain().tasks.iter().any(|it| it.label.contains("attention")),
        "{}",
        plan.explain()
    );
}

fn what_no_kernel_takes_is_declined_with_the_reason(device: &Device) {
    let cases = [
        (F32, 64, 1, "f16 and bf16"),
        (F16, 12, 1, "multiples of 8"),
        (F16, 264, 1, "up to 256"),
        (BF16, 64, 2, "contiguous"),
    ];
    for (dtype, width, step, reason) in cases {
        let graph = Graph::new();
        let x = graph.input("x", dtype, [32, width, step]).index(2, 0);
        graph.output("y", x.matmul(x.t()).softmax(1).matmul(x));
        let plan = jit(device, &graph);
        assert!(plan.explain().to_string().contains(reason), "{reason}: {}", plan.explain());
    }
}

fn attention_on_tensor_cores_compiles(_: &Device) {
    in_parallel(seeds(8), |seed| {
        let device = builder().open(if seed % 3 == 2 { "sm_80" } else { "sm_90" }).unwrap();
        let (graph, _) = match seed {
            0..3 => Heads::of_many_tiles(seed).shortened().build(&device),
            _ => Written::random(seed, 40).build(&device),
        };
        let candidates = offers(&device, "jit", &graph).remove(0).candidates;
        compile("jit", device.target(), &candidates[seed as usize % candidates.len()].config);
    });
}
