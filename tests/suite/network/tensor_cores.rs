//! Every kernel of the JIT for convolutions on tensor cores, and that all layers compile for a GPU.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use kernweave::DType::{BF16, F16, F32};
use kernweave::prelude::*;
use kernweave::provider::host::OfferParts;
use parking_lot::Mutex;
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
    CUDA: every_spanning_kernel_matches_f64, every_gathering_kernel_matches_f64,
        every_halo_kernel_matches_f64, repacked_images_match_f64, groups_work_through_many_tiles,
        constant_weights_are_packed_once, tf32_is_used_only_on_request;
    SM_90: a_span_holds_every_tap_of_its_tile, what_suits_hopper_is_offered_with_its_epilogue;
    SM_90_AND_NVRTC: convolutions_on_tensor_cores_compile;
    NVRTC: generated_layers_compile;
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Family {
    Spanning,
    Gathering,
    Halo,
    Repacked,
}

impl Family {
    const ALL: [Self; 4] = [Self::Spanning, Self::Gathering, Self::Halo, Self::Repacked];

    fn of(label: &str) -> Self {
        match label.split(' ').next() {
            _ if label.ends_with("repacked") => Self::Repacked,
            Some("wgmma") => Self::Spanning,
            Some("halo") => Self::Halo,
            _ => Self::Gathering,
        }
    }

    /// Problems that it takes on Hopper.
    fn problems(self) -> Vec<Convolution> {
        let (usual, square, same) = (Convolution::usual, Sliding::square, Sliding::square(3, 1, 1));
        let uneven = Sliding { size: [2, 5], stride: [2, 1], pad: [1, 3], dilation: [1, 2] };
        let placed = |input, problem| Convolution {
            placements: [input, Placement::ROW_MAJOR, Placement::ROW_MAJOR],
            ..problem
        };
        let signal = Sliding { size: [1, 10], stride: [1, 5], ..square(1, 1, 0) };
        match self {
            Self::Spanning => vec![
                // The weights stay in shared memory, and tiles cross from image to image.
                usual(F16, [3, 13, 11], [64, 64], same),
                // They do not, the last K block is partly empty, and the last tile of filters is ragged.
                usual(BF16, [2, 9, 10], [136, 200], same),
                usual(F16, [2, 21, 18], [24, 72], square(3, 2, 1)),
                usual(BF16, [1, 17, 19], [320, 37], square(1, 1, 0)),
                Convolution { epilogue: false, ..usual(F16, [1, 1, 1], [16, 1], square(1, 1, 0)) },
                placed(
                    Placement::CHANNELS_LAST.with_margins([8, 0]),
                    usual(F16, [2, 13, 23], [16, 16], uneven),
                ),
                Convolution { groups: 3, ..usual(F16, [2, 9, 10], [128, 24], same) },
                // Each row of taps has its own span: the image is wide, or the window large.
                usual(F16, [1, 3, 500], [16, 3], same),
                usual(BF16, [2, 8, 9], [16, 24], square(7, 1, 3)),
                // The result is larger than the image, so a window can start before an earlier one.
                usual(F16, [7, 5, 6], [24, 16], square(3, 1, 2)),
                usual(BF16, [2, 5, 6], [200, 70], square(2, 1, 1)),
            ],
            Self::Gathering => vec![
                Convolution { groups: 3, ..usual(F16, [2, 9, 10], [96, 24], same) },
                // Its pieces run along the pixels.
                usual(F16, [5, 6, 12], [75, 70], square(1, 1, 0)).planar(),
            ],
            Self::Halo => vec![
                usual(F16, [2, 23, 20], [3, 64], square(7, 2, 3)),
                // Whole pieces are loaded, and whole columns stored.
                usual(F16, [3, 40, 32], [3, 72], square(7, 2, 3)).planar(),
                usual(BF16, [2, 1, 1503], [1, 20], signal).planar(),
                Convolution { groups: 3, ..usual(F16, [2, 13, 23], [4, 6], uneven) },
                usual(F32, [2, 12, 14], [2, 40], same).planar(),
                // Pixels are whole pieces, with and without a gap after each.
                Convolution { groups: 3, ..usual(F16, [2, 9, 10], [16, 24], same) },
                usual(BF16, [2, 13, 23], [8, 8], square(3, 2, 1)),
            ],
            Self::Repacked => vec![
                // A plane of the result is runs of four.
                usual(BF16, [2, 9, 12], [20, 70], same).planar(),
                // Planes are runs of eight, and of single pixels.
                usual(F16, [3, 8, 9], [75, 24], same).planar(),
                usual(F16, [3, 7, 7], [24, 40], same).planar(),
                // The taps become channels.
                usual(F16, [2, 17, 18], [18, 40], square(2, 2, 1)).planar(),
                Convolution { groups: 3, ..usual(F16, [2, 9, 10], [17, 40], same) },
            ],
        }
    }

    /// `device`, with only the `nth` of its kernels on offer, for so many `units`. The count of them
    /// is left in `count`.
    fn steer(
        self,
        device: &Device,
        units: Option<usize>,
        nth: usize,
        count: Arc<AtomicUsize>,
    ) -> Device {
        steered::open(device, "jit", units, move |_, _, offers| {
            for OfferParts { candidates, .. } in offers {
                // A GPU without `wgmma` gathers instead.
                let has = |family| candidates.iter().any(|it| Self::of(&it.label) == family);
                let family =
                    if self == Self::Spanning && !has(self) { Self::Gathering } else { self };
                candidates.retain(|it| Self::of(&it.label) == family);
                count.store(candidates.len(), Relaxed);
                let mut chosen = candidates.swap_remove(nth % candidates.len());
                chosen.long_shot = false;
                *candidates = vec![chosen];
            }
        })
    }

    /// Checks each of its kernels for each of the `problems`, and gives their labels.
    fn check(
        self,
        device: &Device,
        units: Option<usize>,
        problems: &[Convolution],
    ) -> BTreeSet<String> {
        ignore_before(device, 8, 0);
        let labels = Mutex::new(BTreeSet::new());
        let known = Vec::from_iter(problems.iter().map(|_| (OnceLock::new(), Arc::default())));
        let check = |at: usize, nth| {
            let (problem, (data, count)) = (&problems[at], &known[at]);
            let (operands, expected) = data.get_or_init(|| {
                let operands = problem.operands();
                let expected = problem.expected(&operands);
                (operands, expected)
            });
            let device = self.steer(device, units, nth, Arc::clone(count));
            let options = untimed().provider(steered::NAME).tf32(true);
            let mut plan =
                device.compile_with(&problem.graph(&device, operands), &options).unwrap();
            let step = plan.explain().tasks.iter().find(|task| task.provider == steered::NAME);
            labels.lock().insert(step.unwrap().label.clone());
            // TF32 keeps as many bits as f16.
            let dtype = if problem.dtype == F32 { F16 } else { problem.dtype };
            Convolution { dtype, ..*problem }.check(&mut plan, expected);
        };
        // The first kernel of each problem tells how many others there are.
        in_parallel(0..problems.len() as u64, |at| check(at as usize, 0));
        let others = |at: usize| (1..known[at].1.load(Relaxed)).map(move |nth| (at, nth));
        let others = Vec::from_iter((0..problems.len()).flat_map(others));
        in_parallel(0..others.len() as u64, |at| {
            check(others[at as usize].0, others[at as usize].1)
        });
        labels.into_inner()
    }
}

/// The label and the configuration of each candidate of the largest offer on Hopper, and its tasks.
fn candidates(device: &Device, problem: &Convolution) -> (usize, Vec<(String, Vec<u8>)>) {
    let graph = problem.graph(device, &problem.operands());
    let all = offers(device, "jit", &graph, &untimed().tf32(true));
    all.into_iter().max_by_key(|offer| offer.0).unwrap_or_default()
}

/// The distinct sizes of tiles among `labels`.
fn tiles(labels: &BTreeSet<String>) -> usize {
    BTreeSet::from_iter(labels.iter().map(|it| it.split([' ', ',']).nth(1))).len()
}

fn every_spanning_kernel_matches_f64(device: &Device) {
    let labels = Family::Spanning.check(device, None, &Family::Spanning.problems());
    assert!(tiles(&labels) >= 4 && labels.iter().any(|it| it.contains("split-K")), "{labels:?}");
}

fn every_gathering_kernel_matches_f64(device: &Device) {
    // These go through registers.
    let unaligned = [Family::Halo.problems()[0], Family::Repacked.problems()[0]];
    let deep = Convolution::usual(BF16, [2, 5, 6], [200, 70], Sliding::square(2, 1, 1));
    let problems = [&Family::Gathering.problems()[..], &unaligned, &[deep]].concat();
    let labels = Family::Gathering.check(device, None, &problems);
    assert!(tiles(&labels) >= 4, "{labels:?}");
}

fn every_halo_kernel_matches_f64(device: &Device) {
    let labels = Family::Halo.check(device, None, &Family::Halo.problems());
    assert!(tiles(&labels) >= 4, "{labels:?}");
}

fn repacked_images_match_f64(device: &Device) {
    // Few channels take in the taps of a row.
    let problems = [&Family::Repacked.problems()[..], &Family::Halo.problems()[..1]].concat();
    assert!(!Family::Repacked.check(device, None, &problems).is_empty());
}

fn groups_work_through_many_tiles(device: &Device) {
    let window = Sliding { size: [3, 1], pad: [1, 0], ..Sliding::square(1, 1, 0) };
    let problems = [
        // Weights that stay for all of a group's tiles, and weights that do not.
        Convolution::usual(F16, [4, 30, 33], [16, 16], window),
        Convolution::usual(F16, [2, 30, 33], [16, 136], window),
        // Three groups share the last two tiles.
        Convolution::usual(F16, [1, 18, 33], [640, 8], Sliding::square(3, 1, 1)),
    ];
    let labels = Family::Spanning.check(device, Some(3), &problems);
    let is_hopper = labels.iter().any(|it| it.starts_with("wgmma"));
    assert!(!is_hopper || labels.iter().any(|it| it.contains("stream-K")), "{labels:?}");
}

fn constant_weights_are_packed_once(device: &Device) {
    ignore_before(device, 8, 0);
    let problem = Convolution { epilogue: false, ..Family::Halo.problems()[1] };
    let (operands, graph) = (problem.operands(), Graph::new());
    let x = operands[0].place(device, &graph, Placement::ROW_MAJOR);
    let w = graph.constant(&upload(device, F16, &[72, 3, 7, 7], &operands[1].values));
    graph.output("y", x.conv2d(w, Conv2d::new().stride([2, 2]).pad([3, 3])));
    let mut plan = jit(device, &graph);
    problem.check(&mut plan, &problem.expected(&operands));
    let explained = plan.explain();
    assert!(
        explained.tasks[0].label.starts_with("halo") && explained.arena_bytes == 0,
        "{explained}"
    );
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
    for family in Family::ALL {
        for problem in family.problems() {
            let (tasks, candidates) = candidates(device, &problem);
            assert_eq!(tasks, if problem.epilogue { 4 } else { 1 }, "{problem:?}");
            // With few filters a halo is the first guess, wherever one fits.
            let guess = Family::of(&candidates[0].0);
            assert!(
                guess == family || (guess == Family::Halo && problem.channels[1] <= 32),
                "{problem:?}"
            );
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
        let start = |[n, p, q]: [usize; 3]| line(n, [p * window.stride[0], q * window.stride[1]]);
        let steps = pixels.windows(2).map(|pair| start(pair[0]) - start(pair[1]));
        let backward_step = steps.fold(0, i64::max);
        let as_given = |(label, _): &(String, _)| Family::of(label) == Family::Spanning;
        for (_, config) in candidates(device, &problem).1.into_iter().filter(as_given) {
            let config: Value = serde_json::from_slice(&config).unwrap();
            let size = |name| config[1]["Convolution"]["kernel"]["Spanning"][name].as_i64();
            let Some((rows, sub_tiles)) = size("rows").zip(size("span_sub_tiles")) else {
                continue;
            };
            let tap_rows = size("tap_rows").unwrap() as usize;
            for tile in pixels.chunks(rows as usize) {
                let corner = start(tile[0]) - backward_step - line(0, window.pad);
                for &[n, p, q] in tile {
                    for [[r, _], at] in window.taps([p, q], image) {
                        let first = corner + line(0, [(r - r % tap_rows) * window.dilation[0], 0]);
                        let span = first..first + 64 * sub_tiles;
                        assert!(span.contains(&line(n, at)), "{problem:?}");
                    }
                }
            }
            checked += 1;
        }
    }
    assert!(checked >= seeds(60).count() / 2, "only {checked} kernels span");
}

fn convolutions_on_tensor_cores_compile(device: &Device) {
    let problems =
        Family::ALL.map(|family| family.problems().into_iter().map(move |it| (family, it)));
    let problems = Vec::from_iter(problems.into_iter().flatten());
    in_parallel(0..problems.len() as u64, |nth| {
        let (family, problem) = problems[nth as usize];
        let mut candidates = candidates(device, &problem).1;
        candidates.retain(|(label, _)| Family::of(label) == family);
        let (label, config) = &candidates[nth as usize % candidates.len()];
        compile("jit", &gpu(if label.starts_with("wgmma") { 9 } else { 8 }, 0), config);
    });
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
