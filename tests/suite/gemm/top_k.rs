//! A top-k of a product's scores, which are never stored.

use kernweave::DType::{BF16, F16, F32};
use kernweave::prelude::*;
use rand::RngExt;

use super::engine::largest_offers;
use super::{offline, steered};
use crate::support::*;

cases! {
    SM_90_AND_NVRTC: a_top_k_of_scores_is_one_step_that_compiles;
    CUDA: a_top_k_of_scores_keeps_ties_and_special_values;
}

/// The scores' type, the product's rows and columns, and `k`.
const PROBLEMS: [(DType, [usize; 2], usize); 7] = [
    (F16, [200, 600], 8),
    (F32, [70, 333], 5),
    (BF16, [130, 4400], 16),
    (F32, [300, 64], 2),
    (BF16, [33, 66_000], 3),
    (F16, [64, 40], 1),
    (F16, [257, 13], 13),
];

/// The graph and its scores. They are small whole numbers, so they are exact, and many are equal.
fn build(device: &Device, seed: u64) -> (Graph, Vec<f64>) {
    let ((dtype, [m, n], k), random) =
        (PROBLEMS[seed as usize % PROBLEMS.len()], &mut random(seed));
    let (graph, depth, operands) = (Graph::new(), 24, if dtype == F32 { BF16 } else { dtype });
    let [x, w] = [[m, depth], [depth, n]].map(|shape| draw(random, DType::I8, &shape, 3.0));
    let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::NEG_INFINITY];
    let rare = |_| if random.random_ratio(4, n as u32) { pick(random, &special) } else { -3.0 };
    let bias = Vec::from_iter((0..n).map(rare));
    let scores = product(&x, &w, [m, n, depth])
        .into_iter()
        .zip(bias.iter().cycle())
        .map(|(sum, bias)| sum + bias)
        .collect();

    let [x, w] = [(x, [m, depth]), (w, [depth, n])]
        .map(|(it, shape)| constant(device, &graph, operands, &shape, &it));
    let (best, places) =
        (x.matmul_to(w, dtype) + constant(device, &graph, dtype, &[n], &bias)).top_k(k, 1);
    graph.output("y", best);
    graph.output("places", places);
    (graph, scores)
}

fn a_top_k_of_scores_is_one_step_that_compiles(device: &Device) {
    in_parallel(0..3, |seed| {
        let graph = build(device, seed).0;
        assert_eq!(tasks(&jit(device, &graph)), ["jit: matmul add top_k"]);
        let offers = offline::offers(device, "jit", &graph, &untimed());
        let (_, candidates) = offers.into_iter().max_by_key(|offer| offer.0).unwrap();
        offline::compile("jit", device.target(), &candidates[0].1);
    });
}

fn a_top_k_of_scores_keeps_ties_and_special_values(device: &Device) {
    ignore_before(device, 8, 0);
    in_parallel(seeds(14), |seed| {
        let device = largest_offers(device, None, move |labels| seed as usize * 5 % labels.len());
        let ((graph, scores), (_, [_, n], k)) =
            (build(&device, seed), PROBLEMS[seed as usize % PROBLEMS.len()]);
        let mut plan = compiled(&device, &graph, &untimed().provider(steered::NAME));
        assert_eq!(tasks(&plan).len(), 1, "{}", plan.explain());

        let rank = |score: f64| (score.is_nan(), if score.is_nan() { 0.0 } else { score });
        let (mut best, mut places) = (Vec::new(), Vec::new());
        for row in scores.chunks(n) {
            let mut order = Vec::from_iter(0..n);
            order.sort_by(|&a, &b| rank(row[b]).partial_cmp(&rank(row[a])).unwrap());
            best.extend(order[..k].iter().map(|&at| row[at]));
            places.extend(order[..k].iter().map(|&at| at as f64));
        }
        poison(plan.output("places").unwrap());
        assert_same(&run_for_y(&mut plan), &best, (seed, plan.explain()));
        assert_same(&output_values(&plan, "places"), &places, (seed, plan.explain()));
    });
}
