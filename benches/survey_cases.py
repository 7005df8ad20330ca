"""Pipelines as users write them, at sizes from published models and common scientific work."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import survey_peers as peers
from peer_workloads import Data, Function, Tensor, functional, torch

BF16, F16, F32, F64 = torch.bfloat16, torch.float16, torch.float32, torch.float64
C32, F8 = torch.complex64, torch.float8_e4m3fn


@dataclass
class Case:
    """`pipeline` and `plain` compute the same `y`. `plain` takes the inputs in their order."""

    pipeline: str
    inputs: dict[str, Tensor]
    plain: Function
    by_hand: dict[str, peers.Builder] = field(default_factory=dict)
    # Whether torch.compile of `plain` is among the peers.
    is_compiled: bool = True
    # PyTorch picks among libraries for a factorisation, and not all of them can be captured.
    factorises: bool = False


def projection_32_rows(data: Data) -> Case:
    m, n, k = data.sizes(32, 6144, 4096)
    inputs = {"x": data.bf16(m, k), "w": data.weights(BF16, n, k), "b": data.bf16(n)}
    return Case("y = x @ w.T + b", inputs, functional.linear)


def down_64_rows(data: Data) -> Case:
    m, n, k = data.sizes(64, 4096, 14336)
    inputs = {"x": data.bf16(m, k), "w": data.weights(BF16, n, k)}
    inputs |= {"g": data.bf16(n), "r": data.bf16(m, n)}
    return Case("y = r + g * (x @ w.T)", inputs, lambda x, w, g, r: r + g * (x @ w.T))


def gate_128_rows(data: Data) -> Case:
    m, n, k = data.sizes(128, 14336, 4096)
    return Case(
        "y = silu(x @ a.T) * (x @ b.T)",
        {"x": data.bf16(m, k), "a": data.weights(BF16, n, k), "b": data.weights(BF16, n, k)},
        lambda x, a, b: functional.silu(x @ a.T) * (x @ b.T),
    )


def long_k(data: Data) -> Case:
    shape = data.sizes(65536, 256)
    inputs = {"a": data.bf16(*shape, scale=0.004), "b": data.bf16(*shape)}
    return Case("y = tanh(a.T @ b)", inputs, lambda a, b: torch.tanh(a.T @ b))


def odd_sizes(data: Data) -> Case:
    m, n, k = data.sizes(4097, 3001, 1001)
    return Case(
        "y = gelu(x @ w.T + b)",
        {"x": data.f16(m, k), "w": data.weights(F16, n, k), "b": data.f16(n)},
        lambda x, w, b: functional.gelu(functional.linear(x, w, b)),
    )


def small_batches(data: Data) -> Case:
    inputs = {name: data.f16(*data.sizes(8192, 32, 32)) for name in "ab"}
    return Case("y = relu(a @ b)", inputs, lambda a, b: torch.relu(a @ b))


def f32_bias_silu(data: Data) -> Case:
    m, n, k = data.sizes(4096, 2048, 1024)
    return Case(
        "y = silu(x @ w.T + b)",
        {"x": data.f32(m, k), "w": data.weights(F32, n, k), "b": data.f32(n)},
        lambda x, w, b: functional.silu(functional.linear(x, w, b)),
    )


def f64_gaussian_kernel(data: Data) -> Case:
    points, width = data.sizes(8192, 64)
    inputs = {name: data.weights(F64, points, width) for name in "xz"}
    inputs |= {"a": data.normal(F64, points, 1), "b": data.normal(F64, points)}
    pipeline = "y = exp(2 * (x @ z.T) - a - b)"
    return Case(pipeline, inputs, lambda x, z, a, b: torch.exp(2 * (x @ z.T) - a - b))


def beamformer(data: Data) -> Case:
    batch, m, n, k = data.sizes(64, 256, 1024, 128)
    inputs = {"a": data.normal(C32, batch, m, k), "b": data.normal(C32, batch, k, n)}
    return Case("y = abs(a @ b)", inputs, lambda a, b: (a @ b).abs())


def lora(data: Data) -> Case:
    tokens, width, rank = data.sizes(4096, 4096, 16)
    inputs = {"x": data.bf16(tokens, width), "w": data.weights(BF16, width, width)}
    inputs |= {"a": data.weights(BF16, rank, width), "b": data.weights(BF16, width, rank)}
    pipeline = "y = x @ w.T + 2 * ((x @ a.T) @ b.T)"
    return Case(pipeline, inputs, lambda x, w, a, b: x @ w.T + 2 * ((x @ a.T) @ b.T))


def residual_norm(data: Data) -> Case:
    tokens, width = data.sizes(32768, 768)
    inputs = {"x": data.f16(tokens, width), "w": data.weights(F16, width, width)}
    inputs |= {"r": data.f16(tokens, width), "g": data.f16(width), "b": data.f16(width)}
    return Case(
        "y = layer_norm(r + x @ w.T, g, b)",
        inputs,
        lambda x, w, r, g, b: functional.layer_norm(r + x @ w.T, (width,), g, b),
    )


def linear_log_sum_exp(data: Data) -> Case:
    tokens, vocabulary, width = data.sizes(8192, 50257, 768)
    return Case(
        "z = cast(x @ w.T, to=f32); m = max(z, axis=1, keepdims=true);"
        "y = m + log(sum(exp(z - m), axis=1, keepdims=true))",
        {"x": data.bf16(tokens, width), "w": data.weights(BF16, vocabulary, width)},
        lambda x, w: (x @ w.T).float().logsumexp(1, True),
    )


def nearest_centroid(data: Data) -> Case:
    """Small whole numbers make the scores exact, so that both sides pick the same centroid."""
    points, centroids, width = data.sizes(131072, 4096, 128)
    inputs = {
        "x": data.integers(F16, range(-2, 3), points, width),
        "c": data.integers(F16, range(-2, 3), centroids, width),
        "n": data.integers(F16, range(99), centroids),
    }
    pipeline = "y = argmax(2 * (x @ c.T) - n, axis=1)"
    return Case(pipeline, inputs, lambda x, c, n: (2 * (x @ c.T) - n).argmax(1))


def projection_rope(data: Data) -> Case:
    tokens, width, heads, half = data.sizes(4096, 1024, 32, 64)
    by_head = [tokens, heads, 2 * half]

    def plain(x: Tensor, w: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        a, b = (x @ w.T).view(by_head).chunk(2, -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

    inputs = {"x": data.bf16(tokens, width), "w": data.weights(BF16, heads * 2 * half, width)}
    return Case(
        f"h = reshape(x @ w.T, shape={by_head});"
        f"a = slice(h, axis=2, end={half}); b = slice(h, axis=2, start={half});"
        "y = concat(a * c - b * s, b * c + a * s, axis=2)",
        inputs | {name: data.bf16(tokens, 1, half) for name in "cs"},
        plain,
    )


def narrow_mlp(data: Data) -> Case:
    points, width, outputs = data.sizes(1 << 20, 64, 16)
    hidden = {name: data.weights(F16, width, width) for name in "ab"}
    return Case(
        "y = relu(relu(x @ a.T) @ b.T) @ c.T",
        {"x": data.f16(points, width), **hidden, "c": data.weights(F16, outputs, width)},
        lambda x, a, b, c: torch.relu(torch.relu(x @ a.T) @ b.T) @ c.T,
    )


def weight_gradient(data: Data) -> Case:
    shape = data.sizes(16384, 1024)
    inputs = {"d": data.bf16(*shape, scale=0.01), "h": data.bf16(*shape), "x": data.bf16(*shape)}
    return Case("y = where(h > 0, d, 0).T @ x", inputs, lambda d, h, x: (d * (h > 0)).T @ x)


def split_heads(data: Data) -> Case:
    by_head = batch, tokens, heads, head_width = data.sizes(32, 512, 12, 64)
    width = heads * head_width
    inputs = {"x": data.f16(batch * tokens, width), "w": data.weights(F16, width, width)}
    return Case(
        f"y = permute(reshape(x @ w.T + b, shape={by_head}), axes=[0, 2, 1, 3])",
        inputs | {"b": data.f16(width)},
        lambda x, w, b: functional.linear(x, w, b).view(by_head).transpose(1, 2).contiguous(),
    )


def int8_weights(data: Data) -> Case:
    rows, width = data.sizes(16, 8192)
    weight = data.integers(torch.int8, range(-127, 128), width, width)
    return Case(
        "y = (x @ cast(w, to=bf16).T) * s",
        {"x": data.bf16(rows, width), "w": weight, "s": data.scales(BF16, width)},
        lambda x, w, s: (x @ w.to(BF16).T) * s,
        {"bf16 weights": peers.widened_weights},
    )


def int4_weights(data: Data, rows: int) -> Case:
    groups, group_bytes = data.sizes(64, 64)
    width = groups * 2 * group_bytes

    def plain(x: Tensor, packed: Tensor, scale: Tensor) -> Tensor:
        nibbles = torch.cat([packed & 15, packed >> 4], -1)
        return x @ ((nibbles.to(BF16) - 8) * scale).flatten(1).T

    packed = data.integers(torch.uint8, range(256), width, groups, group_bytes)
    return Case(
        "q = cast(concat(and(p, 15), p / 16, axis=2), to=bf16) - 8;"
        f"y = x @ reshape(q * s, shape=[{width}, {width}]).T",
        {"x": data.bf16(rows, width), "p": packed, "s": data.scales(BF16, width, groups, 1)},
        plain,
        {"int4 kernel": peers.int4_kernel},
    )


def int4_1_row(data: Data) -> Case:
    return int4_weights(data, 1)


def int4_32_rows(data: Data) -> Case:
    return int4_weights(data, 32)


def fp8_row_scales(data: Data) -> Case:
    m, n, k = data.sizes(4096, 4096, 4096)
    inputs = {"x": data.normal(F8, m, k), "w": data.normal(F8, n, k)}
    return Case(
        "y = cast((x @ w.T) * a * b, to=bf16)",
        inputs | {"a": data.scales(F32, m, 1), "b": data.scales(F32, 1, n)},
        lambda x, w, a, b: torch._scaled_mm(x, w.T, a, b, out_dtype=BF16),
    )


def fp8_block_scales(data: Data) -> Case:
    m, n_blocks, k_blocks, block = data.sizes(4096, 32, 56, 128)
    n, k = n_blocks * block, k_blocks * block

    def plain(x: Tensor, w: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return (x.to(BF16) * a.to(BF16)).flatten(1) @ (w.to(BF16) * b.to(BF16)).view(n, k).T

    inputs = {
        "x": data.normal(F8, m, k_blocks, block),
        "w": data.normal(F8, n_blocks, block, k_blocks, block),
        "a": data.scales(F32, m, k_blocks, 1),
        "b": data.scales(F32, n_blocks, 1, k_blocks, 1),
    }
    return Case(
        f"y = reshape(cast(x, to=bf16) * cast(a, to=bf16), shape=[{m}, {k}])"
        f" @ reshape(cast(w, to=bf16) * cast(b, to=bf16), shape=[{n}, {k}]).T",
        inputs,
        plain,
        {"scaled_mm": peers.block_scaled_kernel},
    )


def experts_16_tokens(data: Data) -> Case:
    tokens, experts, hidden, width = data.sizes(16, 64, 1408, 2048)
    inputs = {
        "x": data.bf16(tokens, 1, 1, width),
        "w": data.bf16(experts, hidden, width, scale=0.02),
        "e": data.integers(torch.int64, range(experts), tokens, 2),
    }
    by_hand: dict[str, peers.Builder] = {"reduction": peers.experts_as_reduction}
    return Case("y = x @ gather(w, e).T", inputs, lambda x, w, e: x @ w[e].mT, by_hand)


def grouped_attention(data: Data, batch: int, queries: int, keys: int, is_causal: bool) -> Case:
    batch, queries, keys, width = data.sizes(batch, queries, keys, 128)
    inputs = {"q": data.bf16(batch, 32, queries, width)}
    settings = {"is_causal": is_causal, "enable_gqa": True}
    return Case(
        f"y = attention(q, k, v, causal={str(is_causal).lower()})",
        inputs | {name: data.bf16(batch, 8, keys, width) for name in "kv"},
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, **settings),
        peers.pinned_attention(**settings),
    )


def causal_prefill(data: Data) -> Case:
    return grouped_attention(data, batch=2, queries=4096, keys=4096, is_causal=True)


def vision(data: Data) -> Case:
    return Case(
        "y = attention(q, k, v)",
        {name: data.f16(*data.sizes(64, 12, 197, 64)) for name in "qkv"},
        functional.scaled_dot_product_attention,
        peers.pinned_attention(),
    )


def long_decode(data: Data) -> Case:
    return grouped_attention(data, batch=16, queries=1, keys=8192, is_causal=False)


def written_out(data: Data) -> Case:
    return Case(
        "y = softmax(0.125 * (q @ k.T)) @ v",
        {name: data.f16(*data.sizes(8, 16, 1024, 64)) for name in "qkv"},
        lambda q, k, v: torch.softmax(0.125 * (q @ k.mT), -1) @ v,
        peers.pinned_attention(),
    )


def soft_capped(data: Data) -> Case:
    return Case(
        "y = softmax(30 * tanh((q @ k.T) * (0.088388 / 30))) @ v",
        {name: data.bf16(*data.sizes(2, 16, 2048, 128)) for name in "qkv"},
        lambda q, k, v: torch.softmax(30 * torch.tanh((q @ k.mT) * (0.088388 / 30)), -1) @ v,
        {"FlexAttention": peers.flex_attention(lambda score, *_: 30 * torch.tanh(score / 30))},
    )


def wide_rms_norm(data: Data) -> Case:
    tokens, width = data.sizes(8192, 8192)
    return Case(
        "y = rms_norm(x + r, g)",
        {"x": data.bf16(tokens, width), "r": data.bf16(tokens, width), "g": data.bf16(width)},
        lambda x, r, g: functional.rms_norm(x + r, (width,), g, 1e-5),
    )


def vocabulary_softmax(data: Data) -> Case:
    return Case("y = softmax(x)", {"x": data.f32(*data.sizes(64, 128256))}, lambda x: x.softmax(-1))


def column_sums(data: Data) -> Case:
    inputs = {name: data.bf16(*data.sizes(65536, 1024)) for name in "xd"}
    return Case("y = sum(x * d, axis=0)", inputs, lambda x, d: (x * d).sum(0))


def batch_norm(data: Data) -> Case:
    return Case(
        "c = x - mean(x, axis=[0, 2, 3], keepdims=true);"
        "y = c * rsqrt(mean(c * c, axis=[0, 2, 3], keepdims=true) + 1e-5)",
        {"x": data.f32(*data.sizes(64, 128, 56, 56))},
        lambda x: functional.batch_norm(x, None, None, training=True),
    )


def add_transposed(data: Data) -> Case:
    inputs = {name: data.f32(*data.sizes(8192, 8192)) for name in "ab"}
    return Case("y = a + b.T", inputs, lambda a, b: a + b.T)


def to_channels_last(data: Data) -> Case:
    return Case(
        "y = permute(x, axes=[0, 2, 3, 1])",
        {"x": data.f16(*data.sizes(64, 256, 56, 56))},
        lambda x: x.permute(0, 2, 3, 1).contiguous(),
    )


def laplacian(u: Tensor) -> Tensor:
    c, lo, hi = slice(1, -1), slice(0, -2), slice(2, None)
    around = u[lo, c, c] + u[hi, c, c] + u[c, lo, c] + u[c, hi, c] + u[c, c, lo] + u[c, c, hi]
    return around - 6 * u[c, c, c]


def stencil_3d(data: Data) -> Case:
    [side] = data.sizes(384)

    def inner(*starts: int) -> str:
        text = "u"
        for axis, start in enumerate(starts):
            text = f"slice({text}, axis={axis}, start={start}, end={start + side - 2})"
        return text

    neighbours = [(0, 1, 1), (2, 1, 1), (1, 0, 1), (1, 2, 1), (1, 1, 0), (1, 1, 2)]
    pipeline = f"y = {' + '.join(inner(*at) for at in neighbours)} - 6 * {inner(1, 1, 1)}"
    return Case(pipeline, {"u": data.f32(side, side, side)}, laplacian)


def embedding_bag(data: Data) -> Case:
    rows, width, bags, per_bag = data.sizes(1_000_000, 128, 16384, 32)
    return Case(
        "y = sum(gather(t, i), axis=1)",
        {"t": data.f32(rows, width), "i": data.integers(torch.int64, range(rows), bags, per_bag)},
        lambda t, i: t[i].sum(1),
        {"embedding_bag": peers.embedding_bag},
    )


def top_50_of_vocabulary(data: Data) -> Case:
    inputs = {"x": data.f32(*data.sizes(64, 128256))}
    # The last statement names what is computed, and `plain` is compared on the values alone.
    return Case("y, i = top_k(x, k=50); y = y * 1", inputs, lambda x: x.topk(50).values)


def router_top_8(data: Data) -> Case:
    def plain(x: Tensor) -> Tensor:
        shares = x.softmax(-1).topk(8).values
        return shares / shares.sum(1, True)

    pipeline = "v, i = top_k(softmax(x), k=8); y = v / sum(v, axis=1, keepdims=true)"
    return Case(pipeline, {"x": data.f32(*data.sizes(32768), 128)}, plain)


def sort_16_million(data: Data) -> Case:
    return Case("y = sort(x)", {"x": data.f32(*data.sizes(1 << 24))}, lambda x: x.sort().values)


def argsort_rows(data: Data) -> Case:
    inputs = {"x": data.f32(*data.sizes(8192, 1024))}
    return Case("y = argsort(x)", inputs, lambda x: x.argsort(stable=True))


def cumsum_rows(data: Data) -> Case:
    return Case("y = cumsum(x)", {"x": data.f32(*data.sizes(4096, 8192))}, lambda x: x.cumsum(-1))


def cumsum_64_million(data: Data) -> Case:
    inputs = {"x": data.integers(torch.int32, range(9), *data.sizes(1 << 26))}
    return Case("y = cumsum(x)", inputs, lambda x: x.cumsum(0, dtype=torch.int32))


def stem(data: Data) -> Case:
    images, side, filters = data.sizes(64, 224, 64)
    return Case(
        "y = relu(conv2d(x, w, stride=[2, 2], pad=[3, 3]))",
        {"x": data.f16(images, 3, side, side), "w": data.weights(F16, filters, 3, 7, 7)},
        lambda x, w: functional.conv2d(x, w, stride=2, padding=3).relu(),
    )


def channels_last_conv(
    data: Data, shape: list[int], window: int, activation: str = "", is_depthwise: bool = False
) -> Case:
    """It keeps the shape, which is images × height × width × channels."""
    shape, pad = data.sizes(*shape), window // 2
    channels = shape[3]
    groups = channels if is_depthwise else 1
    activate: Function = getattr(functional, activation) if activation else lambda x: x

    def plain(x: Tensor, w: Tensor) -> Tensor:
        x, w = x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2)
        return activate(functional.conv2d(x, w, padding=pad, groups=groups)).permute(0, 2, 3, 1)

    weight = data.weights(F16, channels, window, window, channels // groups)
    return Case(
        "x = permute(x, axes=[0, 3, 1, 2]); w = permute(w, axes=[0, 3, 1, 2]);"
        f"h = {activation}(conv2d(x, w, pad=[{pad}, {pad}], groups={groups}));"
        "y = permute(h, axes=[0, 2, 3, 1])",
        {"x": data.f16(*shape), "w": weight},
        plain,
    )


def depthwise_7(data: Data) -> Case:
    return channels_last_conv(data, [64, 28, 28, 192], window=7, is_depthwise=True)


def deep_and_small(data: Data) -> Case:
    return channels_last_conv(data, [8, 7, 7, 512], window=3, activation="relu")


def diffusion_block(data: Data) -> Case:
    return channels_last_conv(data, [4, 64, 64, 320], window=3, activation="silu")


def image_filter(data: Data) -> Case:
    images, side = data.sizes(32, 1024)
    # The spectrum of a real image, since libraries differ on the inverse of any other.
    response = torch.fft.rfft2(data.f32(side, side), norm="ortho").contiguous()
    return Case(
        "y = irfft(rfft(x, axes=[1, 2]) * h, axes=[1, 2])",
        {"x": data.f32(images, side, side), "h": response},
        lambda x, h: torch.fft.irfft2(torch.fft.rfft2(x) * h),
    )


def poisson_3d(data: Data) -> Case:
    [side] = data.sizes(256)
    return Case(
        "y = irfft(rfft(x, axes=[0, 1, 2]) * k, axes=[0, 1, 2])",
        {"x": data.normal(F64, side, side, side), "k": data.normal(F64, side, side, side // 2 + 1)},
        lambda x, k: torch.fft.irfftn(torch.fft.rfftn(x) * k),
    )


def long_filter(data: Data) -> Case:
    signals, samples = data.sizes(256, 131072)
    return Case(
        "y = irfft(rfft(x) * h)",
        {"x": data.f32(signals, samples), "h": data.normal(C32, samples // 2 + 1)},
        lambda x, h: torch.fft.irfft(torch.fft.rfft(x) * h),
    )


def mel_spectrogram(data: Data) -> Case:
    frames, samples, bands = data.sizes(96000, 400, 80)
    inputs = {"x": data.f32(frames, samples), "w": data.f32(samples)}
    return Case(
        "s = abs(rfft(x * w)); y = log((s * s) @ abs(m))",
        inputs | {"m": data.f32(samples // 2 + 1, bands)},
        lambda x, w, m: torch.log(torch.fft.rfft(x * w).abs().square() @ m.abs()),
    )


def periodic_stencil(data: Data) -> Case:
    def plain(u: Tensor) -> Tensor:
        return u + 0.2 * (u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1) - 4 * u)

    around = (f"roll(u, shift={shift}, axis={axis})" for axis in (0, 1) for shift in (1, -1))
    pipeline = f"y = u + 0.2 * ({' + '.join(around)} - 4 * u)"
    return Case(pipeline, {"u": data.f32(*data.sizes(4096, 4096))}, plain)


def window_sum(data: Data) -> Case:
    return Case(
        "p = pad(x, pad_width=[0, 0, 2, 2, 2, 2]);"
        "y = sum(sliding_window_view(p, window_shape=[5, 5], axis=[1, 2]), axis=[3, 4])",
        {"x": data.f32(*data.sizes(16, 1024, 1024))},
        lambda x: functional.pad(x, [2] * 4).unfold(1, 5, 1).unfold(2, 5, 1).sum((3, 4)),
        {"avg_pool2d": lambda x: partial(functional.avg_pool2d, x, 5, 1, 2, divisor_override=1)},
    )


def edges_to_nodes(data: Data) -> Case:
    nodes, edges, width = data.sizes(50_000, 500_000, 64)
    inputs = {"x": data.f32(nodes, width), "i": data.integers(torch.int64, range(nodes), edges)}
    inputs |= {"m": data.f32(edges, width)}
    return Case("y = scatter_add(x, i, m)", inputs, lambda x, i, m: x.index_add(0, i, m))


def row_variances(data: Data) -> Case:
    inputs = {"x": data.f32(*data.sizes(8192, 4096))}
    return Case("y = var(x, axis=1, ddof=1)", inputs, lambda x: x.var(1))


def log_probabilities(data: Data) -> Case:
    inputs = {"x": data.f32(*data.sizes(1024, 32000))}
    return Case("y = log_softmax(x)", inputs, lambda x: x.log_softmax(-1))


def change_of_basis(data: Data) -> Case:
    """PyTorch contracts from the left unless opt_einsum is installed, and here that is best."""
    batch, old, new = data.sizes(256, 256, 128)
    equation = "nij,ki,lj->nkl"
    return Case(
        f'y = einsum(x, a, b, equation="{equation}")',
        {"x": data.f16(batch, old, old)} | {name: data.weights(F16, new, old) for name in "ab"},
        lambda x, a, b: torch.einsum(equation, x, a, b),
    )


def speech_conv1d(data: Data) -> Case:
    clips, width, frames = data.sizes(16, 384, 3000)
    inputs = {"x": data.f16(clips, width, frames), "w": data.weights(F16, width, width, 3)}
    return Case(
        "y = gelu(conv1d(x, w, stride=2, pad=1) + b[:, None])",
        inputs | {"b": data.f16(width)},
        lambda x, w, b: functional.gelu(functional.conv1d(x, w, b, stride=2, padding=1)),
    )


def transposed_conv(data: Data) -> Case:
    images, wide, narrow, side = data.sizes(16, 256, 128, 64)
    return Case(
        "y = relu(conv_transpose2d(x, w, stride=[2, 2], pad=[1, 1]))",
        {"x": data.f16(images, wide, side, side), "w": data.weights(F16, wide, narrow, 4, 4)},
        lambda x, w: functional.conv_transpose2d(x, w, stride=2, padding=1).relu(),
    )


def group_norm_silu(data: Data) -> Case:
    images, groups, per_group, side = data.sizes(16, 32, 10, 64)
    channels = groups * per_group
    return Case(
        f"y = silu(group_norm(x, g, b, groups={groups}))",
        {"x": data.f16(images, channels, side, side)} | {name: data.f16(channels) for name in "gb"},
        lambda x, g, b: functional.silu(functional.group_norm(x, groups, g, b)),
    )


def bilinear_upsampling(data: Data) -> Case:
    images, channels, side = data.sizes(8, 64, 128)
    size = [2 * side] * 2
    return Case(
        f'y = interpolate(x, size={size}, mode="bilinear")',
        {"x": data.f32(images, channels, side, side)},
        lambda x: functional.interpolate(x, size, mode="bilinear"),
    )


def large_cholesky(data: Data) -> Case:
    [side] = data.sizes(4096)
    root = data.weights(F32, side, side)
    inputs = {"a": root @ root.T + data.eye(side)}
    return Case("y = cholesky(a)", inputs, lambda a: torch.linalg.cholesky_ex(a).L, factorises=True)


def small_solves(data: Data) -> Case:
    [systems], side = data.sizes(65536), 8
    # The diagonal outweighs the rest, so no matrix is near a singular one.
    a = data.f32(systems, side, side) + 12 * data.eye(side)
    inputs = {"a": a, "b": data.f32(systems, side, 1)}
    return Case(
        "y = solve(a, b)", inputs, lambda a, b: torch.linalg.solve_ex(a, b).result, factorises=True
    )


def gaussian_process(data: Data) -> Case:
    """The tutorial's step of this name."""
    (points, queries), features, noise = data.sizes(2048, 1024), 8, 0.01

    def kernel(a: Tensor, b: Tensor) -> Tensor:
        return torch.exp(-0.5 * (a[:, None] - b).square().sum(2))

    def plain(x: Tensor, t: Tensor, q: Tensor) -> Tensor:
        lower = torch.linalg.cholesky_ex(kernel(x, x) + noise * data.eye(points)).L
        v = torch.linalg.solve_triangular(lower, kernel(x, q), upper=False)
        z = torch.linalg.solve_triangular(lower, t[:, None], upper=False)
        return torch.stack([z[:, 0] @ v, 1 - (v * v).sum(0)])

    x, q = (data.normal(F32, rows, features, scale=0.6) for rows in (points, queries))
    return Case(
        "d = x[:, None] - x; e = x[:, None] - q;"
        f"l = cholesky(exp(-0.5 * sum(d * d, axis=2)) + {noise} * eye(n={points}));"
        "v = solve_triangular(l, exp(-0.5 * sum(e * e, axis=2)), upper=false);"
        "z = solve_triangular(l, t, upper=false);"
        "y = stack(z @ v, 1 - sum(v * v, axis=0))",
        {"x": x, "t": x.sum(1).sin() + noise**0.5 * data.f32(points), "q": q},
        plain,
        factorises=True,
    )


def kalman_filter(data: Data) -> Case:
    """The tutorial's step of this name."""
    [tracks], steps = data.sizes(16384), 10

    def plain(
        x: Tensor, p: Tensor, f: Tensor, h: Tensor, q: Tensor, r: Tensor, z: Tensor
    ) -> Tensor:
        for seen in z:
            x, p = f @ x, f @ p @ f.T + q
            hp = h @ p
            gain = torch.linalg.solve_ex(hp @ h.T + r, hp).result.mT
            x, p = x + gain @ (seen - h @ x), p - gain @ hp
        return torch.cat([x, p], 2)

    def step(at: int) -> str:
        return (
            "x = f @ x; p = f @ p @ f.T + q; hp = h @ p; gain = solve(hp @ h.T + r, hp).T;"
            f"x = x + gain @ (z[{at}] - h @ x); p = p - gain @ hp;"
        )

    one, blur = data.eye(4), data.f32(tracks, 2, 2)
    inputs = {"x": data.f32(tracks, 4, 1), "p": one.repeat(tracks, 1, 1)}
    inputs |= {"f": one + one.roll(2, 1).triu(), "h": one[:2].clone(), "q": 0.04 * one}
    inputs |= {"r": blur @ blur.mT, "z": data.f32(steps, tracks, 2, 1)}
    pipeline = "".join(map(step, range(steps))) + "y = concat(x, p, axis=2)"
    return Case(pipeline, inputs, plain, factorises=True)


FAMILIES: dict[str, list[Callable[[Data], Case]]] = {
    "gemm": [
        projection_32_rows,
        down_64_rows,
        gate_128_rows,
        long_k,
        odd_sizes,
        small_batches,
        f32_bias_silu,
        f64_gaussian_kernel,
        beamformer,
    ],
    "pipeline": [
        lora,
        residual_norm,
        linear_log_sum_exp,
        nearest_centroid,
        projection_rope,
        narrow_mlp,
        weight_gradient,
        split_heads,
    ],
    "quantised": [
        int8_weights,
        int4_1_row,
        int4_32_rows,
        fp8_row_scales,
        fp8_block_scales,
        experts_16_tokens,
    ],
    "attention": [causal_prefill, vision, long_decode, written_out, soft_capped],
    "memory": [
        wide_rms_norm,
        vocabulary_softmax,
        column_sums,
        batch_norm,
        add_transposed,
        to_channels_last,
        stencil_3d,
        embedding_bag,
    ],
    "order": [
        top_50_of_vocabulary,
        router_top_8,
        sort_16_million,
        argsort_rows,
        cumsum_rows,
        cumsum_64_million,
    ],
    "conv": [stem, depthwise_7, deep_and_small, diffusion_block],
    "signal": [image_filter, poisson_3d, long_filter, mel_spectrogram],
    "operations": [
        periodic_stencil,
        window_sum,
        edges_to_nodes,
        row_variances,
        log_probabilities,
        change_of_basis,
        speech_conv1d,
        transposed_conv,
        group_norm_silu,
        bilinear_upsampling,
        large_cholesky,
        small_solves,
        gaussian_process,
        kalman_filter,
    ],
}
CASES = {make.__name__: make for cases in FAMILIES.values() for make in cases}
FAMILY_OF = {make.__name__: family for family, cases in FAMILIES.items() for make in cases}
