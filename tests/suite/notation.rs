//! Rust reads like the mathematics, and plain lists of `usize` need no annotation.

use kernweave::DType::{F32, I32};
use kernweave::ErrorKind::Shape;
use kernweave::prelude::*;

use crate::support::*;

cases! {
    CHECK: negative_axes_count_from_the_end, a_reshape_works_out_one_size, kept_axes_broadcast,
        lists_of_usize_are_inferred, compound_assignments_make_new_tensors, layers_are_closures_or_functions,
        mistakes_are_refused_at_their_line;
}

/// `[[0, 1, 2], [3, 4, 5]]`.
fn matrix(graph: &Graph) -> Tensor<'_> {
    graph.arange(6).cast(F32).reshape([2, 3])
}

fn negative_axes_count_from_the_end(device: &Device) {
    let graph = Graph::new();
    let (x, first) = (graph.full(F32, [2, 3, 4], 1), 0_usize);
    let shapes: [(Tensor<'_>, &[usize]); 14] = [
        (x.sum(-1), &[2, 3]),
        (x.mean([0, -1]), &[3]),
        (x.var((first, -2)), &[4]),
        (x.permute([-1, 0, 1]), &[4, 2, 3]),
        (x.insert_axis(-1), &[2, 3, 4, 1]),
        (x.insert_axis(-4), &[1, 2, 3, 4]),
        (x.split(-1, [1, 3])[1], &[2, 3, 3]),
        (x.slice(-2, 1..), &[2, 2, 4]),
        (x.index(-3_isize, 1), &[3, 4]),
        (x.concat(&[x], -1_i64), &[2, 3, 8]),
        (x.top_k(1, -2).0, &[2, 1, 4]),
        (x.diagonal(0, [-2, -1]), &[2, 3]),
        (x.sliding_window_view([2], -1), &[2, 3, 3, 2]),
        (x.rfft(-1), &[2, 3, 3]),
    ];
    shapes.iter().for_each(|(tensor, shape)| assert_eq!(tensor.shape(), *shape));
    graph.output("y", matrix(&graph).flip(-1).cumsum(-2));
    assert_gives(device, &graph, &[2.0, 1.0, 0.0, 7.0, 5.0, 3.0]);
}

fn a_reshape_works_out_one_size(device: &Device) {
    let graph = Graph::new();
    let x = matrix(&graph);
    assert_eq!(x.reshape(-1).shape(), [6]);
    assert_eq!(x.reshape((1, -1, 2)).shape(), [1, 3, 2]);
    graph.output("y", x.reshape((x.shape()[1], -1)).sum(-1));
    assert_gives(device, &graph, &[1.0, 5.0, 9.0]);
}

fn kept_axes_broadcast(device: &Device) {
    let graph = Graph::new();
    let x = matrix(&graph);
    assert_eq!(x.argmax_keepdims(0).shape(), [1, 3]);
    graph.output("y", (x - x.mean_keepdims(-1)) * x.max_keepdims([1]));
    assert_gives(device, &graph, &[-2.0, 0.0, 2.0, -5.0, 0.0, 5.0]);
}

fn lists_of_usize_are_inferred(_: &Device) {
    fn summed(x: Tensor<'_>, axes: impl AsRef<[usize]>) -> Tensor<'_> {
        x.sum(axes)
    }
    let graph = Graph::new();
    let (x, rows, axes) = (matrix(&graph), 3_usize, vec![1]);
    let huge = graph.full(F32, [], 0).broadcast([1 << 40]);
    let shapes: [(Tensor<'_>, &[usize]); 10] = [
        (x.sum([]), &[2, 3]),
        (x.sum(Vec::new()), &[2, 3]),
        (x.sum([0, 1]).reshape([1]).reshape([]), &[]),
        (x.reshape([rows, 2]), &[3, 2]),
        (x.sum(&axes), &[2]),
        (x.sum(&axes[..]), &[2]),
        (summed(x, axes), &[2]),
        (huge.reshape([1 << 35, 32]), &[1 << 35, 32]),
        (huge.index(0, 3_000_000_000), &[]),
        ((2.0 * x).exp() + (1 - x).abs(), &[2, 3]),
    ];
    shapes.iter().for_each(|(tensor, shape)| assert_eq!(tensor.shape(), *shape));
    assert!(graph.mistake().is_none());
}

fn compound_assignments_make_new_tensors(device: &Device) {
    let graph = Graph::new();
    let x = matrix(&graph);
    let mut row = x.index(0, 1);
    row += x.index(0, 0);
    row *= 4;
    row -= 2.0;
    row /= 2;
    row %= 10;
    let mut bits = graph.full(I32, [1], 6);
    bits <<= 2;
    bits |= 9;
    bits ^= 3;
    bits &= 15;
    bits >>= 1;
    graph.output("y", x.index(0, 1).concat(&[row, bits.cast(F32)], 0));
    assert_gives(device, &graph, &[3.0, 4.0, 5.0, 5.0, 9.0, 3.0, 5.0]);
}

fn layers_are_closures_or_functions(device: &Device) {
    fn halved(x: Tensor) -> Tensor {
        f64::from(0.5_f32) * x
    }
    let graph = Graph::new();
    let bias = matrix(&graph);
    let block = graph.layer(|x| x.relu() + bias);
    let gated = graph.layer_of(|[x, gate]| gate.gt(2).select(x, 0));
    graph.output("y", halved(gated([block(block(-bias)), bias])));
    assert_gives(device, &graph, &[0.0, 0.0, 0.0, 3.0, 4.0, 5.0]);
}

fn mistakes_are_refused_at_their_line(device: &Device) {
    let refused = |text: &str, build: fn(Tensor<'_>)| {
        let graph = Graph::new();
        build(graph.input("x", F32, [2, 3]));
        let error = assert_error(device.compile(&graph), Shape, text);
        assert!(error.to_string().contains(file!()), "{error}");
    };
    refused("has no axis -3", |x| _ = x.sum(-3));
    refused("has no axis", |x| _ = x.sum(usize::MAX));
    refused("an axis twice", |x| _ = x.sum([1, -1]));
    refused("cannot gain an axis -4", |x| _ = x.insert_axis(-4));
    refused("no axis -3 that splits", |x| _ = x.split(-3, [1, 1]));
    refused("cannot take the shape", |x| _ = x.reshape((-1, -1)));
    refused("do not broadcast", |mut x| x += x.t());
}
