//! Every family of kernels, with the free size along the axis that it works on.

use kernweave::DType::{F32, I32};
use kernweave::prelude::*;

use super::{assert_equals_fixed, sized};
use crate::support::*;

cases! {
    EVERY: maps_and_views_follow_their_size, reductions_follow_their_size, orders_follow_their_size,
        products_follow_their_size, layers_follow_their_size, kernels_and_loops_follow_their_size;
    CUDA: products_on_tensor_cores_follow_their_size, epilogues_on_tensor_cores_follow_their_size,
        layers_on_tensor_cores_follow_their_size;
}

type Build = for<'g> fn(&'g Graph, usize) -> Tensor<'g>;

fn assert_all_follow(device: &Device, cases: &[(&str, Build)]) {
    // A slow compiler gets sizes that share few kernels.
    let (bounds, sizes) = match () {
        _ if compiles_slowly(device) => (33..=39, &[34, 39][..]),
        _ if is_gpu(device) => (1..=1100, &[1, 7, 64, 333, 1024, 1100][..]),
        _ => (1..=70, &[1, 2, 33, 64][..]),
    };
    for &(name, build) in cases {
        let build = move |graph: &Graph, n| graph.output("y", build(graph, n));
        let mut plan = sized(device, bounds.clone(), &untimed(), build);
        assert!(
            !plan.explain().to_string().contains("so a size's first run compiles"),
            "{}",
            plan.explain()
        );
        sizes.iter().for_each(|&size| assert_equals_fixed(device, &mut plan, size, build, name));
    }
}

fn x<const N: usize>(graph: &Graph, shape: [usize; N]) -> Tensor<'_> {
    graph.input("x", F32, shape)
}

fn maps_and_views_follow_their_size(device: &Device) {
    assert_all_follow(
        device,
        &[
            ("transposed", |it, n| x(it, [n, 40]).t() + it.arange(n).cast(F32)),
            ("joined", |it, n| {
                x(it, [3, n]).roll(1, 1).concat(&[it.input("w", F32, [3, 2 * n])], 1)
            }),
            ("gathered", |it, n| x(it, [n + 3, 5]).gather(it.input("at", I32, [n]), 0)),
        ],
    );
}

fn reductions_follow_their_size(device: &Device) {
    assert_all_follow(
        device,
        &[
            ("mean", |it, n| x(it, [n, 24]).mean([0])),
            ("softmax", |it, n| x(it, [5, n]).softmax(1)),
            ("cumsum", |it, n| x(it, [3, n]).cumsum(1)),
        ],
    );
}

fn orders_follow_their_size(device: &Device) {
    assert_all_follow(
        device,
        &[
            ("argsort", |it, n| x(it, [3, n]).argsort(1)),
            ("top_k", |it, n| x(it, [2, n + 2]).top_k(3, 1).1),
        ],
    );
}

fn products_follow_their_size(device: &Device) {
    assert_all_follow(
        device,
        &[
            ("rows", |it, n| x(it, [n, 48]).matmul(it.input("w", F32, [48, 20])).relu()),
            ("depth", |it, n| x(it, [12, n]).matmul(it.input("w", F32, [n, 20]))),
        ],
    );
}

fn layers_follow_their_size(device: &Device) {
    assert_all_follow(
        device,
        &[
            ("attention", |it, n| {
                let [k, v] = ["k", "v"].map(|name| it.input(name, F32, [1, 2, n, 16]));
                x(it, [1, 2, n, 16]).attention(k, v, Attention::new().causal(true))
            }),
            ("convolution", |it, n| {
                x(it, [1, 2, 6, n + 2]).conv2d(it.input("w", F32, [4, 2, 3, 3]), Conv2d::new())
            }),
        ],
    );
}

/// It reads the length, so padding would show.
#[kernel]
fn mirror(x: &View<f32>, y: &mut Out<f32>, at: Index1) {
    y[at] = x[x.len() - 1 - at];
}

fn kernels_and_loops_follow_their_size(device: &Device) {
    assert_all_follow(
        device,
        &[
            ("kernel", |it, n| {
                let y = it.empty(F32, [n]);
                mirror::launch(n, x(it, [n]), y);
                y
            }),
            ("loop", |it, n| {
                let (y, w) = (x(it, [n, 8]).copy(), it.input("w", F32, [8, 8]));
                it.repeat_while(3, || y.max_all().lt(1000), || y.assign(y.matmul(w) + y.max([0])));
                y
            }),
        ],
    );
}

/// Tuning checks every likely candidate, at the top of each range.
#[cfg(all(feature = "cublas", feature = "cutlass"))]
fn assert_tensor_cores_follow(device: &Device, nth_third: usize) {
    use crate::gemm::free_sizes::graphs::{Constants, GRAPHS, Maker};

    ignore_before(device, 8, 9);
    for &(name, build) in GRAPHS.chunks(GRAPHS.len().div_ceil(3)).nth(nth_third).unwrap() {
        let (maker, constants) = (device.clone(), std::sync::Arc::new(Constants::default()));
        let build = move |graph: &Graph, n| {
            graph.output("y", build(&Maker::new(&maker, graph, &constants), n))
        };
        let mut plan = sized(device, 129..=264, &Options::new().provider("jit"), build.clone());
        for size in [130, 200, 259] {
            assert_equals_fixed(device, &mut plan, size, &build, name);
        }
    }
}

#[cfg(not(all(feature = "cublas", feature = "cutlass")))]
fn assert_tensor_cores_follow(_: &Device, _: usize) {
    ignore("the graphs are among the tests of cuBLAS and CUTLASS");
}

fn products_on_tensor_cores_follow_their_size(device: &Device) {
    assert_tensor_cores_follow(device, 0);
}

fn epilogues_on_tensor_cores_follow_their_size(device: &Device) {
    assert_tensor_cores_follow(device, 1);
}

fn layers_on_tensor_cores_follow_their_size(device: &Device) {
    assert_tensor_cores_follow(device, 2);
}
