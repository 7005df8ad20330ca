//! Work that memory bounds: maps, reductions, sorts and scans.

use kernweave::DType::{self, BF16, F16, F32, F64, I32, I64};

use super::{ACTIVATIONS, FLOATS};
use crate::draw::{Draw, Form, product};

pub const MEMORY: &[Form] =
    &[map, permutation, reduction, reduction, standardised, row_norm, stencil, embedding_bag];
pub const ORDER: &[Form] = &[sort, top_k, cumsum];

/// A row of up to so many elements is sorted in a multiprocessor's shared memory.
const LONGEST_ON_CHIP: usize = 8192;

/// Declares `x`, with one of these `types` and `ranks`.
fn tensor(draw: &mut Draw, types: &[DType], ranks: &[usize]) -> (DType, Vec<usize>) {
    let (dtype, rank) = (draw.pick(types), draw.pick(ranks));
    let shape = draw.shape(dtype, rank);
    draw.any_layout("x", dtype, &shape, 0.2);
    (dtype, shape)
}

/// One or more axes of a `shape`, and that shape with ones for them.
fn some_axes(draw: &mut Draw, shape: &[usize]) -> (Vec<usize>, Vec<usize>) {
    let bits = 1 + draw.below((1 << shape.len()) - 1);
    let is_taken = |axis: &usize| bits >> axis & 1 == 1;
    let kept = (0..shape.len()).map(|axis| if is_taken(&axis) { 1 } else { shape[axis] });
    ((0..shape.len()).filter(is_taken).collect(), kept.collect())
}

/// Usually the last.
fn an_axis(draw: &mut Draw, shape: &[usize]) -> usize {
    if draw.chance(0.6) { shape.len() - 1 } else { draw.below(shape.len()) }
}

fn map(draw: &mut Draw) -> String {
    let (dtype, shape) = tensor(draw, FLOATS, &[2, 2, 3, 4]);
    let broadcast = some_axes(draw, &shape).1;
    draw.any_layout("z", dtype, &shape, 0.7);
    draw.input("b", dtype, &broadcast);
    draw.moves(dtype, &shape);
    format!("y = {}(x * b + z)", draw.pick(ACTIVATIONS))
}

fn permutation(draw: &mut Draw) -> String {
    let (dtype, rank) = (draw.pick(FLOATS), draw.pick(&[2, 3, 4, 4, 5]));
    let shape = draw.shape(dtype, rank);
    draw.input("x", dtype, &shape);
    draw.moves(dtype, &shape);
    format!("y = permute(x, axes={:?})", draw.order(rank))
}

fn reduction(draw: &mut Draw) -> String {
    let (dtype, shape) = tensor(draw, FLOATS, &[2, 2, 3, 4]);
    let ((axes, kept), how) =
        (some_axes(draw, &shape), draw.pick(&["sum", "mean", "max", "argmax"]));
    draw.moves(if how == "argmax" { I64 } else { dtype }, &kept);
    if draw.chance(0.6) {
        return format!("y = {how}(x, axis={axes:?})");
    }
    draw.any_layout("z", dtype, &shape, 0.2);
    format!("y = {how}(x * z, axis={axes:?})")
}

fn standardised(draw: &mut Draw) -> String {
    let (dtype, shape) = tensor(draw, FLOATS, &[2, 3, 4, 4]);
    let axes = some_axes(draw, &shape).0;
    draw.moves(dtype, &shape);
    format!(
        "c = x - mean(x, axis={axes:?}, keepdims=true); \
         y = c * rsqrt(mean(c * c, axis={axes:?}, keepdims=true) + 1e-4)"
    )
}

fn row_norm(draw: &mut Draw) -> String {
    let (dtype, shape) = tensor(draw, FLOATS, &[2, 2, 3]);
    draw.moves(dtype, &shape);
    if draw.chance(0.5) {
        return format!("y = softmax(x, axis={})", an_axis(draw, &shape));
    }
    draw.input("g", dtype, &shape[shape.len() - 1..]);
    draw.pick(&["y = rms_norm(x, g)", "y = layer_norm(x, g, g)"]).into()
}

fn stencil(draw: &mut Draw) -> String {
    let (dtype, rank) = (draw.pick(&[F32, F32, F64, F16]), draw.pick(&[1, 2, 2, 3, 3]));
    let mut inner = Vec::from_iter((1..rank).map(|_| draw.size(32, [8192, 512][rank - 2])));
    inner.insert(0, draw.filling(dtype, &inner));
    draw.input("u", dtype, &Vec::from_iter(inner.iter().map(|size| size + 2)));
    draw.moves(dtype, &inner);
    let shifted = |along: usize, by: usize| {
        (0..rank).fold("u".to_owned(), |text, axis| {
            let start = if axis == along { by } else { 1 };
            format!("slice({text}, axis={axis}, start={start}, end={})", start + inner[axis])
        })
    };
    let around = Vec::from_iter((0..rank).flat_map(|axis| [shifted(axis, 0), shifted(axis, 2)]));
    format!("y = {} - {} * {}", around.join(" + "), 2 * rank, shifted(0, 1))
}

/// The pipeline draws the indices, since the command's random integers are all small.
fn embedding_bag(draw: &mut Draw) -> String {
    let (dtype, width, each) =
        (draw.pick(&[F16, BF16, F32]), draw.size(16, 1024), draw.size(1, 64));
    let bags = draw.filling(dtype, &[each, width]);
    let rows = 4 * bags * each;
    draw.table("t", dtype, &[rows, width], bags * each * width);
    draw.moves(dtype, &[bags, width]);
    format!(
        "i = cast(uniform(shape=[{bags}, {each}]) * {}, to=i32); y = sum(gather(t, i), axis=1)",
        rows - rows / 1024 - 1,
    )
}

fn sort(draw: &mut Draw) -> String {
    let (dtype, shape) = tensor(draw, &[F16, BF16, F32, F32, F32, F64, I32], &[1, 2, 2, 2]);
    let (axis, how) = (an_axis(draw, &shape), draw.pick(&["sort", "argsort"]));
    draw.moves(if how == "sort" { dtype } else { I64 }, &shape);
    if shape[axis] > LONGEST_ON_CHIP {
        // A radix sort counts its digits, and then moves the keys and any indices once for each byte.
        let between = 2 * (dtype.size() - 1);
        draw.moves(dtype, &[1 + between, product(&shape)]);
        draw.moves(I32, &[if how == "sort" { 0 } else { between }, product(&shape)]);
    }
    format!("y = {how}(x, axis={axis})")
}

fn top_k(draw: &mut Draw) -> String {
    let (_, mut shape) = tensor(draw, &[F16, BF16, F32, F32], &[1, 2, 2, 2, 3]);
    let axis = an_axis(draw, &shape);
    shape[axis] = draw.size(1, (shape[axis] / 4).clamp(1, 1024));
    draw.moves(I64, &shape);
    let scores = draw.pick(&["x", "x", "abs(x)"]);
    format!("v, y = top_k({scores}, k={}, axis={axis})", shape[axis])
}

fn cumsum(draw: &mut Draw) -> String {
    let (dtype, shape) = tensor(draw, &[F16, BF16, F32, F32, F64, I32, I64], &[1, 2, 2, 3]);
    draw.moves(dtype, &shape);
    format!("y = cumsum({}, axis={})", draw.pick(&["x", "x * x"]), an_axis(draw, &shape))
}
