//! `conv2d`, and the layout of images.

use kernweave::prelude::*;
use rand::RngExt;

use super::operand::{Operand, Placement, dot};
use super::{Problem, Sliding, TYPES, check_all, indices, seed_count, variants};
use crate::support::*;

cases! {
    EVERY: random_convolutions_match_f64, depthwise_convolutions_match_f64,
        sliding_windows_match_f64_in_every_tiling, an_infinity_reaches_only_its_own_windows,
        an_infinite_weight_meets_no_padding_of_the_channels,
        a_residual_block_stays_channels_last_without_a_copy, a_convolution_may_overwrite_its_input,
        narrow_convolutions_sum_in_f32, a_convolution_of_no_channels_is_zero;
    COMPILED: the_layers_of_a_residual_network_match_f64;
    CPU: few_channels_take_several_tiles;
    HOST: a_copy_of_a_channels_last_image_is_row_major;
}

#[device]
fn leaky(x: f32) -> f32 {
    if x < 0.0 { 0.25 * x } else { x }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Convolution {
    pub seed: u64,
    pub dtype: DType,
    pub batch: usize,
    pub image: [usize; 2],
    /// The input and the output channels of a group.
    pub channels: [usize; 2],
    pub groups: usize,
    pub window: Sliding,
    /// Of the input, the weights and the residual.
    pub placements: [Placement; 3],
    /// Whether a bias, a residual and an activation follow.
    pub epilogue: bool,
}

impl Convolution {
    pub fn random(seed: u64) -> Self {
        let random = &mut random(seed);
        let (window, image) = Sliding::random(random);
        Self {
            seed,
            dtype: TYPES[seed as usize % TYPES.len()],
            batch: random.random_range(1..3),
            image,
            channels: [pick(random, &[1, 3, 4, 8, 16]), pick(random, &[1, 3, 5, 8, 18, 24])],
            groups: pick(random, &[1, 1, 1, 2, 3]),
            window,
            placements: [(); 3].map(|()| Placement::random(random, Placement::CHANNELS_LAST)),
            epilogue: random.random_bool(0.7),
        }
    }

    /// Channels-last throughout, with an epilogue.
    pub fn usual(
        dtype: DType,
        [batch, height, width]: [usize; 3],
        channels: [usize; 2],
        window: Sliding,
    ) -> Self {
        let (image, placements) = ([height, width], [Placement::CHANNELS_LAST; 3]);
        Self {
            seed: 1,
            dtype,
            batch,
            image,
            channels,
            groups: 1,
            window,
            placements,
            epilogue: true,
        }
    }
}

impl Convolution {
    /// The same with a plane for each channel, and OIHW weights.
    pub fn planar(self) -> Self {
        Self { placements: [Placement::ROW_MAJOR; 3], ..self }
    }

    fn shape(&self) -> [usize; 4] {
        let [down, across] = self.window.positions(self.image);
        [self.batch, self.groups * self.channels[1], down, across]
    }

    /// The input, the weights, the bias and the residual.
    pub fn operands(&self) -> [Operand; 4] {
        let Self { dtype, batch, image, channels: [inputs, _], groups, .. } = *self;
        let (random, shape, size) = (&mut random(self.seed), self.shape(), self.window.size);
        [
            ([batch, groups * inputs, image[0], image[1]], 1.0),
            ([shape[1], inputs, size[0], size[1]], 0.5),
            ([1, shape[1], 1, 1], 1.0),
            (shape, 1.0),
        ]
        .map(|(shape, scale)| Operand::random(random, dtype, shape, scale))
    }

    pub fn graph(&self, device: &Device, [x, w, bias, residual]: &[Operand; 4]) -> Graph {
        let (graph, Sliding { stride, pad, dilation, .. }) = (Graph::new(), self.window);
        let place =
            |operand: &Operand, nth: usize| operand.place(device, &graph, self.placements[nth]);
        let settings = Conv2d::new().stride(stride).pad(pad).dilation(dilation).groups(self.groups);
        let mut y = place(x, 0).conv2d(place(w, 1), settings);
        if self.epilogue {
            y = y + bias.place(device, &graph, Placement::ROW_MAJOR) + place(residual, 2);
            y = match self.dtype {
                DType::F64 => y.lt(0.0).select(y * 0.25, y),
                _ => leaky::map(y),
            };
        }
        graph.output("y", y);
        graph
    }

    pub fn expected(&self, [x, w, bias, residual]: &[Operand; 4]) -> Vec<f64> {
        let (shape @ [batch, filters, down, across], [inputs, outputs]) =
            (self.shape(), self.channels);
        // Each window is gathered once, and multiplied by all the filters of its group.
        let taps = self.window.size[0] * self.window.size[1];
        let (mut sums, depth) = (vec![0.0; shape.iter().product()], inputs * taps);
        for [n, group, p, q] in indices([batch, self.groups, down, across]) {
            let mut patch = vec![0.0; depth];
            for [[r, s], [h, v]] in self.window.taps([p, q], self.image) {
                for c in 0..inputs {
                    patch[c * taps + r * self.window.size[1] + s] =
                        x[[n, group * inputs + c, h, v]];
                }
            }
            for filter in group * outputs..(group + 1) * outputs {
                let (sum, at) = (dot(&patch, &w.values[filter * depth..]), [n, filter, p, q]);
                let shifted = sum + bias[at] + residual[at];
                sums[((n * filters + filter) * down + p) * across + q] =
                    if self.epilogue { shifted.max(0.25 * shifted) } else { sum };
            }
        }
        sums
    }
}

impl Problem for Convolution {
    fn dtype(&self) -> DType {
        self.dtype
    }

    fn build(&self, device: &Device) -> (Graph, Vec<f64>) {
        let operands = self.operands();
        (self.graph(device, &operands), self.expected(&operands))
    }
}

fn random_convolutions_match_f64(device: &Device) {
    check_all(device, seeds(seed_count(device)).map(Convolution::random));
}

fn depthwise_convolutions_match_f64(device: &Device) {
    let depthwise = |(dtype, groups, multiplier, stride)| Convolution {
        groups,
        ..Convolution::usual(dtype, [2, 7, 6], [1, multiplier], Sliding::square(3, stride, 1))
    };
    let forms = [(DType::F16, 16, 1, 1), (DType::F32, 6, 1, 2), (DType::BF16, 8, 2, 1)];
    check_all(device, forms.map(depthwise));
}

fn few_channels_take_several_tiles(device: &Device) {
    let problem = |seed: u64| {
        let (image, channels, groups) = [
            ([35, 70], [1, 1], 70),
            ([70, 3], [2, 70], 2),
            ([4, 150], [3, 64], 1),
            ([3, 4300], [1, 1], 2),
            // Too many for that: the blocked product takes several taps in each block of K.
            ([9, 31], [40, 20], 1),
        ][seed as usize % 5];
        let window = Sliding::square(3, 1 + seed as usize / 5 % 2, 1);
        Convolution { batch: 1, image, channels, groups, window, ..Convolution::random(seed) }
    };
    check_all(device, seeds(10).map(problem));
}

fn sliding_windows_match_f64_in_every_tiling(device: &Device) {
    use DType::{BF16, F16, F32};
    let grouped = |dtype, images, groups, channels, window| Convolution {
        groups,
        ..Convolution::usual(dtype, images, channels, window)
    };
    let along = |taps, pad| Sliding { size: [1, taps], pad: [0, pad], ..Sliding::square(1, 1, 0) };
    let dilated = Sliding { dilation: [2, 3], ..Sliding::square(3, 1, 2) };
    // Each has enough outputs for whole tiles on `check`, and most end in a ragged one.
    let problems = [
        grouped(BF16, [3, 17, 19], 40, [1, 1], dilated),
        grouped(F16, [2, 13, 15], 70, [1, 1], Sliding::square(7, 1, 3)),
        grouped(F16, [2, 27, 24], 24, [1, 1], Sliding::square(5, 2, 2)).planar(),
        grouped(F32, [1, 51, 37], 20, [1, 1], Sliding::square(3, 1, 0)).planar(),
        // Runs that lie a warp apart, and a row of taps in several panels.
        grouped(BF16, [2, 1, 330], 48, [1, 1], along(4, 3)).planar(),
        grouped(F32, [3, 1, 1200], 2, [1, 1], along(37, 18)).planar(),
        // Filters that share their input.
        grouped(F16, [2, 14, 11], 12, [4, 8], Sliding::square(3, 1, 1)),
        grouped(F32, [2, 20, 32], 1, [3, 12], Sliding::square(7, 2, 3)).planar(),
    ];
    for problem in problems.into_iter().take(if is_slow_host(device) { 1 } else { usize::MAX }) {
        let (graph, expected) = problem.build(device);
        problem.check(&mut jit(device, &graph), &expected);
    }
}

/// A kernel that pads K, or whose tile passes an edge, must not multiply a neighbour by zero.
fn an_infinity_reaches_only_its_own_windows(device: &Device) {
    let problem = Convolution {
        epilogue: false,
        ..Convolution::usual(DType::F16, [2, 6, 8], [3, 16], Sliding::square(3, 1, 1))
    };
    for problem in [problem, problem.planar()] {
        let mut operands = problem.operands();
        operands[0].fill_where(f64::INFINITY, |at| at == [0, 0, 2, 3] || at == [1, 2, 5, 7]);
        let finite = |values: Vec<f64>| Vec::from_iter(values.into_iter().map(f64::is_finite));
        for (_, mut plan) in variants(device, &problem.graph(device, &operands)) {
            let (actual, expected) = (run_for_y(&mut plan), problem.expected(&operands));
            assert_eq!(finite(actual), finite(expected), "{}", plan.explain());
        }
    }
}

/// A K block that has fewer channels than room must not hold the next tap's weights.
fn an_infinite_weight_meets_no_padding_of_the_channels(device: &Device) {
    for channels in [3, 24, 72] {
        let usual =
            Convolution::usual(DType::F16, [1, 6, 8], [channels, 16], Sliding::square(3, 1, 0));
        let problem = Convolution { epilogue: false, ..usual };
        for problem in [problem, problem.planar()] {
            let mut operands = problem.operands();
            operands[0].fill_where(1.0, |_| true);
            operands[1].fill_where(f64::INFINITY, |at| at == [2, 0, 1, 1] || at == [5, 0, 2, 0]);
            let classes = |values: Vec<f64>| {
                Vec::from_iter(values.into_iter().map(|it| (it.is_nan(), it.is_infinite())))
            };
            for (_, mut plan) in variants(device, &problem.graph(device, &operands)) {
                let (actual, expected) = (run_for_y(&mut plan), problem.expected(&operands));
                assert_eq!(classes(actual), classes(expected), "{}", plan.explain());
            }
        }
    }
}

fn the_layers_of_a_residual_network_match_f64(device: &Device) {
    let layers = [
        (DType::F16, [1, 32, 32], [3, 64], Sliding::square(7, 2, 3)),
        (DType::F32, [2, 14, 14], [136, 40], Sliding::square(3, 1, 1)),
        (DType::BF16, [2, 14, 14], [64, 128], Sliding::square(1, 2, 0)),
        // Enough pixels for the largest tiles in registers.
        (DType::F32, [4, 66, 66], [8, 72], Sliding::square(2, 1, 0)),
    ];
    check_all(
        device,
        layers.map(|(dtype, images, channels, window)| {
            Convolution::usual(dtype, images, channels, window)
        }),
    );
}

fn a_residual_block_stays_channels_last_without_a_copy(device: &Device) {
    let graph = Graph::new();
    let ones = |shape: &[usize]| graph.buffer(&filled(device, DType::F16, shape, 1.0));
    let (x, w) =
        (ones(&[1, 2, 2, 8]).permute([0, 3, 1, 2]), ones(&[8, 3, 3, 8]).permute([0, 3, 1, 2]));
    let (bias, same) = (ones(&[8, 1, 1]), Conv2d::new().pad([1, 1]));
    let hidden = (x.conv2d(w, same) + bias).relu();
    let y = (x + (hidden.conv2d(w, same) + bias)).relu();
    let pooled = y.max_pool2d(Pool2d::new([1, 2])) - 1058.0;
    graph.output("y", pooled.permute([0, 2, 3, 1]));

    let plan = jit(device, &graph);
    assert_eq!(
        tasks(&plan),
        ["jit: conv2d add relu", "jit: conv2d add add relu", "jit: max_pool2d sub"]
    );
    for (_, mut plan) in variants(device, &graph) {
        assert_same(&run_for_y(&mut plan), &[0.0; 16], plan.explain());
    }
}

fn a_copy_of_a_channels_last_image_is_row_major(device: &Device) {
    let graph = Graph::new();
    let x = graph.buffer(&upload(device, DType::F32, &[1, 1, 2, 2], &[1.0, 2.0, 3.0, 4.0]));
    let copy = (x.permute([0, 3, 1, 2]) * 2.0).copy();
    // Only a reshape that moves no data can be written.
    copy.flatten().index(0, 1).assign(0.0);
    graph.output("y", copy);
    assert_gives(device, &graph, &[2.0, 0.0, 4.0, 8.0]);
}

fn a_convolution_may_overwrite_its_input(device: &Device) {
    let (graph, buffer) = (Graph::new(), device.zeros(DType::F16, [1, 1, 70, 8]).unwrap());
    let x = graph.buffer(&buffer).permute([0, 3, 1, 2]);
    x.assign(1.0);
    x.assign(x + x.conv2d(graph.full(DType::F16, [8, 8, 1, 3], 1.0), Conv2d::new().pad([0, 1])));
    graph.output("y", x.index(1, 5));
    let expected: Vec<_> = (0..70).map(|at| if at % 69 == 0 { 17.0 } else { 25.0 }).collect();
    for (_, mut plan) in variants(device, &graph) {
        assert_same(&run_for_y(&mut plan), &expected, plan.explain());
    }
}

fn narrow_convolutions_sum_in_f32(device: &Device) {
    for filters in [1, 8] {
        let graph = Graph::new();
        let ones = |first| graph.full(DType::BF16, [first, 128, 2, 2], 1.0);
        graph.output("y", ones(1).conv2d(ones(filters), Conv2d::new()));
        for (_, mut plan) in variants(device, &graph) {
            assert_same(&run_for_y(&mut plan), &vec![512.0; filters], plan.explain());
        }
    }
}

fn a_convolution_of_no_channels_is_zero(device: &Device) {
    let graph = Graph::new();
    let ones = |shape: [usize; 4]| graph.full(DType::F32, shape, 1.0);
    graph.output("y", ones([1, 0, 3, 3]).conv2d(ones([2, 0, 2, 2]), Conv2d::new()));
    graph.output("none", ones([0, 1, 3, 3]).conv2d(ones([2, 1, 2, 2]), Conv2d::new()));
    assert_gives(device, &graph, &[0.0; 8]);
}
