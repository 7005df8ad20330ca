//! Every kernel of the JIT for convolutions on tensor cores, and that all layers compile for a GPU.

use std::collections::BTreeSet;

use kernweave::DType::{BF16, F16, F32};
use kernweave::prelude::*;
use serde_json::Value;

use super::attention::Heads;
use super::convolution::Convolution;
use super::operand::Placement;
use super::pooling::Pooling;
use super::{Problem, Sliding, indices};
use crate::gemm::offline::{compile, offers};
use crate::gemm::steered::{self, gpu};
use crate::support::*;

cases! {
    CUDA: every_kernel_matches_f64, groups_work_through_many_tiles, tf32_is_used_only_on_request;
    SM_90: a_span_holds_every_tap_of_its_tile, what_suits_hopper_is_offered_with_its_epilogue;
    SM_90_AND_NVRTC: convolutions_on_tensor_cores_compile;
    NVRTC: generated_layers_compile;
}

/// Channels-last problems that Hopper's kernel takes.
fn spanning() -> [Convolution; 6] {
    let uneven = Sliding { size: [2, 5], stride: [2, 1], pad: [1, 3], dilation: [1, 2] };
    let padded_pixels = Placement::CHANNELS_LAST.with_margins([8, 0]);
    [
        // The weights stay in shared memory, and tiles cross from image to image.
        Convolution::usual(F16, [3, 13, 11], [64, 64], Sliding::square(3, 1, 1)),
        // They do not, the last slice is partly empty, and the last tile of filters is ragged.
        Convolution::usual(BF16, [2, 9, 10], [136, 200], Sliding::square(3, 1, 1)),
        Convolution::usual(F16, [2, 21, 18], [24, 72], Sliding::square(3, 2, 1)),
        Convolution::usual(BF16, [1, 17, 19], [320, 37], Sliding::square(1, 1, 0)),
        Convolution {
            epilogue: false,
            ..Convolution::usual(F16, [1, 1, 1], [8, 8], Sliding::square(1, 1, 0))
        },
        Convolution {
            placements: [padded_pixels, Placement::ROW_MAJOR, Placement::ROW_MAJOR],
            ..Convolution::usual(F16, [2, 13, 23], [16, 16], uneven)
        },
    ]
}

/// Problems that only the gathering kernel takes.
fn gathering() -> [Convolution; 4] {
    let same = Sliding::square(3, 1, 1);
    [
        Convolution::usual(F16, [2, 23, 20], [3, 64], Sliding::square(7, 2, 3)),
        Convolution {
            placements: [Placement::ROW_MAJOR; 3],
            ..Convolution::usual(BF16, [2, 9, 10], [20, 70], same)
        },
        Convolution { groups: 3, ..Convolution::usual(F16, [2, 9, 10], [16, 24], same) },
        Convolution::usual(F16, [2, 5, 6], [8, 16], Sliding::square(2, 1, 1)),
    ]
}

/// The label and the configuration of each candidate of the largest offer on Hopper, and its tasks.
fn candidates(device: &Device, problem: &Convolution) -> (usize, Vec<(String, Vec<u8>)>) {
    let all = offers(device, "jit", &problem.build(device).0, &untimed().tf32(true));
    all.into_iter().max_by_key(|offer| offer.0).unwrap_or_default()
}

/// Checks each candidate for this GPU, and gives their labels.
fn check_every_kernel(device: &Device, problem: &Convolution) -> BTreeSet<String> {
    let mut labels = BTreeSet::new();
    for nth in 0.. {
        let device = steered::with_candidate(device, "jit", None, nth);
        let (graph, expected) = problem.build(&device);
        let mut plan = device.compile_with(&graph, &untimed().provider(steered::NAME)).unwrap();
        let step = plan.explain().tasks.iter().find(|task| task.provider == steered::NAME);
        if !labels.insert(step.unwrap().label.clone()) {
            break;
        }
        problem.check(&mut plan, &expected);
    }
    labels
}

fn every_kernel_matches_f64(device: &Device) {
    ignore_before(device, 8, 0);
    let problems = spanning().into_iter().chain(gathering());
    let labels: BTreeSet<_> = problems.flat_map(|it| check_every_kernel(device, &it)).collect();
    // Four or five tiles gather, as shared memory allows, and on Hopper five more span.
    assert!([4, 5, 10].contains(&labels.len()), "{labels:?}");
}

fn groups_work_through_many_tiles(device: &Device) {
    ignore_before(device, 8, 0);
    let window = Sliding { size: [3, 1], pad: [1, 0], ..Sliding::square(1, 1, 0) };
    // Weights that stay for all of a group's tiles, and weights that do not.
    for (images, channels) in [([15, 99, 100], [8, 16]), ([4, 99, 100], [8, 136])] {
        check_every_kernel(device, &Convolution::usual(F16, images, channels, window));
    }
}

fn tf32_is_used_only_on_request(device: &Device) {
    ignore_before(device, 8, 0);
    let (graph, expected) =
        Convolution::usual(F32, [2, 9, 10], [20, 40], Sliding::square(3, 1, 1)).build(device);
    let [strict, fast] = [Profile::Default, Profile::Fast].map(|profile| {
        let options = untimed().provider("jit").profile(profile);
        relative_error(&run_for_y(&mut device.compile_with(&graph, &options).unwrap()), &expected)
    });
    assert!(strict < 1e-6 && (1e-5..1e-3).contains(&fast), "{strict:e} and {fast:e}");
}

fn what_suits_hopper_is_offered_with_its_epilogue(device: &Device) {
    for (problems, spans) in [(&spanning()[..], true), (&gathering()[..], false)] {
        for problem in problems {
            let (tasks, candidates) = candidates(device, problem);
            assert_eq!(tasks, if problem.epilogue { 4 } else { 1 }, "{problem:?}");
            assert_eq!(candidates[0].0.starts_with("wgmma"), spans, "{problem:?}");
        }
    }
    let strict = Convolution::usual(F32, [1, 4, 4], [8, 8], Sliding::square(1, 1, 0));
    assert!(offers(device, "jit", &strict.build(device).0, &untimed()).is_empty());
}

fn a_span_holds_every_tap_of_its_tile(device: &Device) {
    let mut checked = 0;
    for seed in seeds(60) {
        let (window, [height, width]) = Sliding::random(&mut random(seed));
        let (batch, image) = (1 + seed as usize % 5, [height + 9, width + 20]);
        let problem = Convolution::usual(F16, [batch, image[0], image[1]], [8, 4], window);
        let [down, across] = window.positions(image);
        let pixels: Vec<_> = indices([batch, down, across]).collect();
        let line = |n: usize, [y, x]: [usize; 2]| ((n * image[0] + y) * image[1] + x) as i64;
        for (_, config) in candidates(device, &problem).1 {
            let config: Value = serde_json::from_slice(&config).unwrap();
            let size = |name| config[1]["Convolution"]["kernel"]["Spanning"][name].as_i64();
            let Some((rows, sub_tiles)) = size("rows").zip(size("span_sub_tiles")) else {
                continue;
            };
            for tile in pixels.chunks(rows as usize) {
                let [n, p, q] = tile[0];
                let first =
                    line(n, [p * window.stride[0], q * window.stride[1]]) - line(0, window.pad);
                let taps = |&[n, p, q]: &[usize; 3]| {
                    window.taps([p, q], image).map(move |[_, at]| line(n, at))
                };
                assert!(
                    tile.iter()
                        .flat_map(taps)
                        .all(|at| (first..first + 64 * sub_tiles).contains(&at)),
                    "{problem:?}"
                );
            }
            checked += 1;
        }
    }
    assert!(checked >= seeds(60).count() / 2, "only {checked} kernels span");
}

fn convolutions_on_tensor_cores_compile(device: &Device) {
    let tf32 = Convolution::usual(F32, [1, 5, 5], [4, 8], Sliding::square(3, 1, 1));
    let problems: Vec<_> = spanning().into_iter().chain(gathering()).chain([tf32]).collect();
    for (nth, problem) in problems.iter().enumerate() {
        let mut candidates = candidates(device, problem).1;
        let spans = candidates[0].0.starts_with("wgmma");
        candidates.retain(|(label, _)| label.starts_with("wgmma") == spans);
        let target = if spans { gpu(9, 0) } else { gpu(8, 0) };
        compile("jit", &target, &candidates[(nth + 1) % candidates.len()].1);
    }
}

fn generated_layers_compile(device: &Device) {
    let convolutions = [1, 2, 3].map(|seed| Convolution::random(seed).build(device));
    let poolings = [0, 1].map(|seed| Pooling::random(seed).build(device));
    let attention =
        Heads::forms().into_iter().step_by(2).chain([Heads::random(0)]).map(|it| it.build(device));
    let source = |(graph, _): (Graph, _)| {
        device.compile_with(&graph, &untimed()).unwrap().explain().source()
    };
    for source in convolutions.into_iter().chain(poolings).chain(attention).map(source) {
        assert_compiles(&source, "sm_90a", &[]);
    }
}
