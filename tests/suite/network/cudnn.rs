//! What the `cudnn` provider takes, and what it stages.

use kernweave::ErrorKind;
use kernweave::prelude::*;
use kernweave::provider::Setup;

use super::attention::Heads;
use super::convolution::Convolution;
use super::operand::Placement;
use super::pooling::Pooling;
use super::{Problem, Sliding, TYPES};
use crate::gemm::steered;
use crate::support::*;

cases! {
    CUDNN: a_bias_a_residual_and_an_activation_fuse, attention_in_every_form_matches_f64,
        a_nan_stays_in_its_windows, softmax_matches_f64_along_any_axis, tf32_is_used_only_on_request,
        what_cudnn_cannot_take_is_declined_with_the_reason, one_shape_gets_a_plan_for_each_type_and_layout;
    SM_90_AND_NVRTC: the_staging_kernels_compile;
}

fn pinned() -> Options {
    untimed().provider("cudnn")
}

/// A channels-last tensor, and its values in memory's order.
fn image<'g>(
    device: &Device,
    graph: &'g Graph,
    dtype: DType,
    shape: [usize; 4],
    seed: u64,
) -> (Tensor<'g>, Vec<f64>) {
    let values = draw(&mut random(seed), dtype, &shape, 1.0);
    (graph.buffer(&upload(device, dtype, &shape, &values)).permute([0, 3, 1, 2]), values)
}

fn a_bias_a_residual_and_an_activation_fuse(device: &Device) {
    const PIXELS: usize = 2 * 6 * 6;
    const CHANNELS: usize = 16;
    type Activation = (DType, &'static str, fn(f64) -> f64);
    let activations: [Activation; 8] = [
        (DType::F32, "relu", |x| x.max(0.0)),
        (DType::F16, "relu", |x| x.max(0.0)),
        (DType::BF16, "relu", |x| x.max(0.0)),
        (DType::F16, "tanh", f64::tanh),
        (DType::F16, "sigmoid", |x| 1.0 / (1.0 + (-x).exp())),
        (DType::BF16, "silu", |x| x / (1.0 + (-x).exp())),
        (DType::F16, "gelu", |x| x * (1.0 + libm::erf(x / 2.0_f64.sqrt())) / 2.0),
        (DType::F16, "gelu_tanh", gelu_tanh),
    ];
    for (dtype, name, function) in activations {
        let graph = Graph::new();
        let [(x, xs), (r, rs)] =
            [1, 2].map(|seed| image(device, &graph, dtype, [2, 6, 6, CHANNELS], seed));
        let (w, ws) = image(device, &graph, dtype, [CHANNELS, 1, 1, CHANNELS], 3);
        let (bias, biases) = image(device, &graph, dtype, [1, 1, 1, CHANNELS], 4);
        let sum = r + (x.conv2d(w, Conv2d::new()) + bias);
        graph.output(
            "y",
            graph.call(name, &[sum.into()], Attributes::new())[0].permute([0, 2, 3, 1]),
        );
        let element = |at: usize| {
            let (pixel, filter) =
                (&xs[at / CHANNELS * CHANNELS..], &ws[at % CHANNELS * CHANNELS..]);
            let sum: f64 = (0..CHANNELS).map(|c| pixel[c] * filter[c]).sum();
            function(sum + biases[at % CHANNELS] + rs[at])
        };
        let mut plan = device.compile_with(&graph, &pinned()).unwrap();
        assert_eq!(tasks(&plan), [format!("cudnn: conv2d add add {name}")], "{}", plan.explain());
        let expected = Vec::from_iter((0..PIXELS * CHANNELS).map(element));
        assert_close(&run_for_y(&mut plan), &expected, dtype, name);
    }
}

fn attention_in_every_form_matches_f64(device: &Device) {
    ignore_before(device, 8, 0);
    for problem in seeds(24).map(Heads::for_tensor_cores) {
        let (graph, expected) = problem.build(device);
        problem.check(&mut device.compile_with(&graph, &pinned()).unwrap(), &expected);
    }
}

/// A plan that was kept for a shape alone would read the next problem by the last one's strides.
fn one_shape_gets_a_plan_for_each_type_and_layout(device: &Device) {
    ignore_before(device, 8, 0);
    fn check(device: &Device, problem: impl Problem) {
        let (graph, expected) = problem.build(device);
        let mut plan = compiled(device, &graph, &pinned());
        assert!(tasks(&plan).iter().any(|it| it.starts_with("cudnn")), "{}", plan.explain());
        problem.check(&mut plan, &expected);
    }
    let margins = [[0, 0], [8, 0], [1, 0]];
    for (dtype, margins) in TYPES.into_iter().flat_map(|dtype| margins.map(|it| (dtype, it))) {
        for order in [Placement::ROW_MAJOR, Placement::CHANNELS_LAST] {
            let placement = order.with_margins(margins);
            let usual = Convolution::usual(dtype, [2, 9, 7], [8, 16], Sliding::square(3, 1, 1));
            check(device, Convolution { placements: [placement; 3], epilogue: false, ..usual });
            // cuDNN has no engine that pools f64.
            if matches!(dtype, DType::F16 | DType::F32) {
                check(device, Pooling::usual(dtype, placement));
            }
        }
        if dtype.size() == 2 {
            for order in [Placement::ROW_MAJOR, Placement::HEADS_INSIDE] {
                check(device, Heads::usual(dtype, order.with_margins(margins)));
            }
        }
    }
}

fn a_nan_stays_in_its_windows(device: &Device) {
    for (dtype, channels_last) in [(DType::F16, true), (DType::F32, true), (DType::F32, false)] {
        let graph = Graph::new();
        let ones = |[n, c, h, w]: [usize; 4]| match channels_last {
            true => graph.full(dtype, [n, h, w, c], 1.0).permute([0, 3, 1, 2]),
            false => graph.full(dtype, [n, c, h, w], 1.0),
        };
        let (x, w) = (ones([1, 8, 4, 6]), ones([8, 8, 3, 3]));
        x.index(3, 0).assign(f64::NAN);
        let layers = [
            (x.conv2d(w, Conv2d::new()) + ones([1, 8, 1, 1])).relu() - 72.0,
            x.max_pool2d(Pool2d::new([3, 3])),
            x.avg_pool2d(Pool2d::new([3, 3])),
        ];
        graph.output("y", layers[0].concat(&layers[1..], 0));
        let mut plan = device.compile_with(&graph, &pinned()).unwrap();
        assert_same(&run_for_y(&mut plan), &[f64::NAN, 1.0, 1.0, 1.0].repeat(48), plan.explain());
    }
}

fn softmax_matches_f64_along_any_axis(device: &Device) {
    let shape = [5, 300, 7];
    for (dtype, axis) in [(DType::F32, 0), (DType::F16, 1), (DType::BF16, 2), (DType::F64, 1)] {
        let (graph, x) = (Graph::new(), draw(&mut random(5), dtype, &shape, 3.0));
        graph.output("y", graph.buffer(&upload(device, dtype, &shape, &x)).softmax(axis));
        let mut plan = device.compile_with(&graph, &pinned()).unwrap();
        assert_eq!(tasks(&plan), ["cudnn: softmax"]);
        let step: usize = shape[axis + 1..].iter().product();
        let element = |at: usize| {
            let first = at - at / step % shape[axis] * step;
            x[at].exp() / (0..shape[axis]).map(|nth| x[first + nth * step].exp()).sum::<f64>()
        };
        let expected = Vec::from_iter((0..x.len()).map(element));
        assert_close(&run_for_y(&mut plan), &expected, dtype, (dtype, axis));
    }
}

fn tf32_is_used_only_on_request(device: &Device) {
    let layer = Convolution::usual(DType::F32, [2, 28, 28], [64, 64], Sliding::square(3, 1, 1));
    let (graph, expected) = Convolution { epilogue: false, ..layer }.build(device);
    let [strict, loose] = [false, true].map(|tf32| {
        let mut plan = device.compile_with(&graph, &pinned().tf32(tf32)).unwrap();
        relative_error(&run_for_y(&mut plan), &expected)
    });
    assert!(strict < 1e-6 && (1e-5..2e-3).contains(&loose), "{strict:e} and {loose:e}");
}

fn what_cudnn_cannot_take_is_declined_with_the_reason(device: &Device) {
    ignore_before(device, 8, 0);
    type Layer = for<'g> fn(Tensor<'g>) -> Tensor<'g>;
    let cases: [(Layer, &str); 5] = [
        (|x| x.cast(DType::BF16).avg_pool2d(Pool2d::new([2, 2])), "bf16 wrongly"),
        (|x| x.max_pool2d(Pool2d::new([2, 2]).dilation([2, 2])), "without dilation"),
        (|x| x.attention(x, x, Attention::new()), "multiples of 8"),
        (|x| x.t().attention(x.t(), x.t(), Attention::new().scale(-1.0)), "positive scale"),
        (|x| x.t().softmax(3), "dense"),
    ];
    for (layer, reason) in cases {
        let graph = Graph::new();
        graph.output("y", layer(graph.input("x", DType::F16, [1, 2, 8, 12])));
        assert_error(device.compile_with(&graph, &pinned()), ErrorKind::Provider, reason);
        assert!(device.compile(&graph).unwrap().explain().to_string().contains(reason));
    }
}

fn the_staging_kernels_compile(device: &Device) {
    let (provider, target) = (steered::provider("cudnn"), device.target());
    let problems = (0..8).flat_map(|seed| {
        let pooling =
            Pooling::usual(TYPES[seed as usize % 4], Placement::CHANNELS_LAST).build(device);
        [
            Heads::for_tensor_cores(seed).build(device),
            Convolution::random(seed).build(device),
            pooling,
        ]
    });
    let causal = Graph::new();
    let x = causal.input("x", DType::BF16, [1, 1, 16, 16]);
    causal.output("y", x.attention(x, x, Attention::new().causal(true).mask(x)));
    causal.output("written out", x.matmul(x.t()).softmax(3).matmul(x));
    let activated = ["relu", "tanh", "sigmoid", "silu", "gelu", "gelu_tanh"].map(|name| {
        let graph = Graph::new();
        let x = graph.input("x", DType::F16, [8, 8, 1, 1]);
        let sum = x.conv2d(x, Conv2d::new()) + x + x.slice(0, ..1);
        graph.output("y", graph.call(name, &[sum.into()], Attributes::new())[0]);
        graph
    });
    let mut sources = String::new();
    for graph in problems.map(|(graph, _)| graph).chain([causal]).chain(activated) {
        for offer in steered::offers(device, "cudnn", &graph, &untimed()) {
            let config = &offer.candidates[0].config;
            sources += &provider.source(&Setup::for_compile(config, target)).unwrap();
            steered::compile("cudnn", target, config);
        }
    }
    for used in [
        "pack<u16>(at",
        "pack<u32>(at",
        "mask<u8>(at",
        "mask<u16>(at",
        "PerBatch<i32>{",
        "tamed_mask(at",
        "Zero{}",
        "retake_weightless_row(",
        "convolve_if_found<GeluTanh>(at",
        "convolve_if_found<None>(at",
        "maximum<f16>(at",
        "maximum<f64>(at",
    ] {
        assert!(sources.contains(used), "nothing uses {used}");
    }
}
