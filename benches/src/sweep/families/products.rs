//! Matrix products, what surrounds them, and attention.

use kernweave::DType::{self, BF16, C32, F8E4M3, F16, F32, F64, I8, I64, U8};

use super::{ACTIVATIONS, HALVES, NETWORK_TYPES};
use crate::draw::{Draw, Form};

pub const GEMM: &[Form] = &[linear, linear, few_rows, long_k, batched];
pub const PIPELINE: &[Form] = &[gate, lora, residual_norm, reduced_scores, split_heads, narrow_mlp];
pub const QUANTISED: &[Form] = &[int8_weights, int4_weights, fp8_row_scales];
pub const ATTENTION: &[Form] = &[prefill, prefill, decode, written_out];

/// Declares the sides of `x @ w.T`. Either may lie transposed.
fn sides(draw: &mut Draw, dtype: DType, [m, n, k]: [usize; 3]) {
    draw.any_layout("x", dtype, &[m, k], 0.15);
    draw.any_layout("w", dtype, &[n, k], 0.3);
    draw.multiplies(dtype, &[m, n, k]);
}

/// M, N and K for many tokens.
fn layer(draw: &mut Draw, dtype: DType) -> [usize; 3] {
    let [n, k] = [(); 2].map(|()| draw.size(64, 8192));
    [draw.filling(dtype, &[n + k]), n, k]
}

fn with_epilogue(draw: &mut Draw, dtype: DType, sizes @ [m, n, _]: [usize; 3]) -> String {
    sides(draw, dtype, sizes);
    draw.input("b", dtype, &[n]);
    draw.moves(dtype, &[m, n]);
    let activated = format!("{}(x @ w.T + b)", draw.pick(ACTIVATIONS));
    if draw.chance(0.6) {
        return format!("y = {activated}");
    }
    draw.input("r", dtype, &[m, n]);
    format!("y = r + {activated}")
}

fn linear(draw: &mut Draw) -> String {
    let dtype = draw.pick(&[F16, F16, BF16, BF16, F32, F64]);
    let sizes = layer(draw, dtype);
    with_epilogue(draw, dtype, sizes)
}

fn few_rows(draw: &mut Draw) -> String {
    let (dtype, m, k) = (draw.pick(NETWORK_TYPES), draw.size(1, 256), draw.size(1024, 16384));
    let n = draw.filling(dtype, &[k]);
    with_epilogue(draw, dtype, [m, n, k])
}

fn long_k(draw: &mut Draw) -> String {
    let (dtype, [m, n]) = (draw.pick(NETWORK_TYPES), [(); 2].map(|()| draw.size(16, 1024)));
    let k = draw.filling(dtype, &[m + n]);
    draw.input("a", dtype, &[k, m]);
    draw.input("b", dtype, &[k, n]);
    draw.moves(dtype, &[m, n]);
    draw.multiplies(dtype, &[m, n, k]);
    format!("y = {}(a.T @ b)", draw.pick(ACTIVATIONS))
}

fn batched(draw: &mut Draw) -> String {
    let (dtype, [m, n, k]) =
        (draw.pick(&[F16, BF16, F32, C32]), [(); 3].map(|()| draw.size(16, 512)));
    let batch = draw.filling(dtype, &[m * k + k * n + m * n]);
    for (name, shape) in [("a", [batch, m, k]), ("b", [batch, k, n])] {
        let order = draw.pick(&[[0, 1, 2], [0, 1, 2], [0, 2, 1], [1, 0, 2]]);
        draw.stored(name, dtype, &shape, &order);
    }
    draw.moves(dtype.real(), &[batch, m, n]);
    draw.multiplies(dtype, &[batch, m, n, k]);
    "y = abs(a @ b)".into()
}

fn gate(draw: &mut Draw) -> String {
    let (dtype, m, k) = (draw.pick(HALVES), draw.size(1, 4096), draw.size(512, 8192));
    let n = draw.filling(dtype, &[2 * k + m]);
    sides(draw, dtype, [m, n, k]);
    draw.input("u", dtype, &[n, k]);
    draw.moves(dtype, &[m, n]);
    draw.multiplies(dtype, &[m, n, k]);
    "y = silu(x @ w.T) * (x @ u.T)".into()
}

fn lora(draw: &mut Draw) -> String {
    let (dtype, rank) = (draw.pick(HALVES), draw.size(4, 64));
    let sizes @ [m, n, k] = layer(draw, dtype);
    sides(draw, dtype, sizes);
    draw.input("a", dtype, &[rank, k]);
    draw.input("b", dtype, &[n, rank]);
    draw.moves(dtype, &[m, n]);
    draw.multiplies(dtype, &[m, rank, n + k]);
    "y = x @ w.T + 2 * ((x @ a.T) @ b.T)".into()
}

fn residual_norm(draw: &mut Draw) -> String {
    let dtype = draw.pick(NETWORK_TYPES);
    let sizes @ [m, n, _] = layer(draw, dtype);
    sides(draw, dtype, sizes);
    draw.input("r", dtype, &[m, n]);
    draw.input("g", dtype, &[n]);
    draw.moves(dtype, &[m, n]);
    draw.pick(&["y = rms_norm(r + x @ w.T, g)", "y = layer_norm(r + x @ w.T, g, g)"]).into()
}

fn reduced_scores(draw: &mut Draw) -> String {
    let (dtype, n, k) = (draw.pick(HALVES), draw.size(64, 32768), draw.size(32, 1024));
    let m = draw.filling(dtype, &[k + n / 8]);
    sides(draw, dtype, [m, n, k]);
    let (result, pipeline) = draw.pick(&[
        (I64, "y = argmax(x @ w.T, axis=1)"),
        (
            F32,
            "z = cast(x @ w.T, to=f32); m = max(z, axis=1, keepdims=true); \
             y = m + log(sum(exp(z - m), axis=1, keepdims=true))",
        ),
    ]);
    draw.moves(result, &[m]);
    pipeline.into()
}

fn split_heads(draw: &mut Draw) -> String {
    let (dtype, heads, width) = (draw.pick(NETWORK_TYPES), draw.size(4, 32), head_width(draw));
    let (tokens, k) = (draw.size(64, 2048), draw.size(256, 4096));
    let batch = draw.filling(dtype, &[tokens, heads * width + k]);
    sides(draw, dtype, [batch * tokens, heads * width, k]);
    let shape = [batch, tokens, heads, width];
    draw.moves(dtype, &shape);
    format!("y = permute(reshape(x @ w.T, shape={shape:?}), axes=[0, 2, 1, 3])")
}

fn narrow_mlp(draw: &mut Draw) -> String {
    let (dtype, [k, hidden, n]) = (draw.pick(HALVES), [(); 3].map(|()| draw.size(8, 256)));
    let m = draw.filling(dtype, &[k + n]);
    sides(draw, dtype, [m, hidden, k]);
    draw.input("u", dtype, &[n, hidden]);
    draw.moves(dtype, &[m, n]);
    draw.multiplies(dtype, &[m, n, hidden]);
    format!("y = {}(x @ w.T) @ u.T", draw.pick(&ACTIVATIONS[1..]))
}

/// Declares `x` and the result for some rows times weights of so many `bits`. Gives their type, N and K.
fn beside_weights(draw: &mut Draw, bits: usize) -> (DType, usize, usize) {
    let (dtype, m, k) = (draw.pick(HALVES), draw.size(1, 512), 128 * draw.size(8, 128));
    let n = draw.filling(U8, &[k * bits / 8]);
    draw.input("x", dtype, &[m, k]);
    draw.moves(dtype, &[m, n]);
    draw.multiplies(dtype, &[m, n, k]);
    (dtype, n, k)
}

fn int8_weights(draw: &mut Draw) -> String {
    let (dtype, n, k) = beside_weights(draw, 8);
    draw.any_layout("w", I8, &[n, k], 0.25);
    draw.input("s", dtype, &[n]);
    format!("y = (x @ cast(w, to={dtype}).T) * s")
}

fn int4_weights(draw: &mut Draw) -> String {
    let ((dtype, n, k), group) = (beside_weights(draw, 4), draw.pick(&[32, 64, 128]));
    draw.input("p", U8, &[n, k / group, group / 2]);
    draw.input("s", dtype, &[n, k / group, 1]);
    format!(
        "q = cast(concat(and(p, 15), p / 16, axis=2), to={dtype}) - 8; \
         y = x @ reshape(q * s, shape=[{n}, {k}]).T"
    )
}

fn fp8_row_scales(draw: &mut Draw) -> String {
    let (dtype, m, k) = (draw.pick(HALVES), draw.size(1, 8192), 16 * draw.size(32, 512));
    let n = draw.filling(F8E4M3, &[k + 2 * m]);
    for (name, scales, rows, shape) in [("x", "a", m, [m, 1]), ("w", "b", n, [1, n])] {
        draw.input(name, F8E4M3, &[rows, k]);
        draw.input(scales, F32, &shape);
    }
    draw.moves(dtype, &[m, n]);
    draw.multiplies(F8E4M3, &[m, n, k]);
    format!("y = cast((x @ w.T) * a * b, to={dtype})")
}

fn head_width(draw: &mut Draw) -> usize {
    draw.pick(&[32, 64, 64, 64, 80, 96, 128, 128, 128, 256])
}

/// Declares `q`, `k` and `v`. So many query heads `share` their keys, and see one in `sparsity` of them.
fn heads(draw: &mut Draw, [queries, keys]: [usize; 2], share: usize, sparsity: usize) {
    let (dtype, key_heads, width) = (draw.pick(HALVES), draw.size(1, 16), head_width(draw));
    let batch = draw.filling(dtype, &[key_heads, share * queries + 2 * keys, width]);
    let (order, heads) = (draw.pick(&[[0, 1, 2, 3], [0, 2, 1, 3]]), key_heads * share);
    draw.stored("q", dtype, &[batch, heads, queries, width], &order);
    for name in ["k", "v"] {
        draw.stored(name, dtype, &[batch, key_heads, keys, width], &order);
    }
    draw.moves(dtype, &[batch, heads, queries, width]);
    draw.multiplies(dtype, &[batch, heads, queries, keys / sparsity, 2 * width]);
}

fn prefill(draw: &mut Draw) -> String {
    let (tokens, share, causal) = (draw.size(64, 8192), draw.pick(&[1, 1, 4]), draw.chance(0.5));
    heads(draw, [tokens; 2], share, 1 + usize::from(causal));
    format!("y = attention(q, k, v, causal={causal})")
}

fn decode(draw: &mut Draw) -> String {
    let sizes = [draw.pick(&[1, 1, 1, 2, 4, 8]), draw.size(512, 32768)];
    let share = draw.pick(&[1, 2, 4, 8]);
    heads(draw, sizes, share, 1);
    "y = attention(q, k, v)".into()
}

fn written_out(draw: &mut Draw) -> String {
    let sizes = [draw.size(64, 4096), draw.size(64, 4096)];
    heads(draw, sizes, 1, 1);
    let scores = draw.pick(&["0.125 * (q @ k.T)", "30 * tanh((q @ k.T) * 0.004)"]);
    format!("y = softmax({scores}) @ v")
}
