"""Workloads that have a kernel or a layer written for them alone. They are measured as the survey's
cases are, and have a table and a mean of their own."""

from collections.abc import Callable
from functools import partial
from importlib import import_module

from peer_workloads import Data, Run, Tensor, functional, torch
from survey_cases import BF16, F8, F32, Case

# The elements along an axis that share a scale.
BLOCK = 128
EXPERTS, CHOICES = 64, 6


def in_blocks(data: Data, *sizes: int) -> list[int]:
    """Sizes that are whole blocks in a smoke test too."""
    return [BLOCK * blocks for blocks in data.sizes(*(size // BLOCK for size in sizes))]


def dequantized(values: Tensor, scales: Tensor) -> Tensor:
    """The two matrices' shapes give that of a block."""
    rows, columns = scales.shape
    blocks = values.float().view(rows, -1, columns, BLOCK)
    return (blocks * scales[:, None, :, None]).view(values.shape).to(BF16)


def int4_weight(packed: Tensor, scales: Tensor) -> Tensor:
    nibbles = torch.stack([packed & 15, packed >> 4], -1).flatten(1)
    return dequantized(nibbles.float() - 8, scales)


def humming(x: Tensor, packed: Tensor, scales: Tensor) -> Run:
    """It quantises the weights again, and repacks them for its kernels."""
    weight = int4_weight(packed, scales)
    n, k = weight.shape
    layer = import_module("humming.layer").HummingLayer(
        n, k, {"dtype": "uint4", "group_size": BLOCK}, torch_dtype=x.dtype
    )
    layer.to(x.device).load_from_unquantized(weight)
    layer.transform()
    return partial(layer.forward, x)


def int4(data: Data, rows: int) -> Case:
    [m], [n, k] = data.sizes(rows), in_blocks(data, 8192, 8192)
    inputs = {
        "x": data.bf16(m, k),
        "w": data.integers(torch.uint8, range(256), n, k // 2),
        "s": data.scales(BF16, n, k // BLOCK),
    }
    return Case(
        f"y = x @ dequantize(w, s, 8, bits=4, block={BLOCK}).T",
        inputs,
        lambda x, w, s: x @ int4_weight(w, s).T,
        {"Humming": humming},
        is_compiled=False,
    )


def deep_gemm(x: Tensor, x_scales: Tensor, weight: Tensor, weight_scales: Tensor) -> Run:
    product = import_module("deep_gemm").fp8_gemm_nt
    # Given row-major scales for `x`, it would transpose them in each call.
    by_column = x_scales.T.contiguous().T
    y = torch.empty(len(x), len(weight), dtype=BF16, device=x.device)
    return partial(product, (x, by_column), (weight, weight_scales), y)


def fp8(data: Data, m: int, n: int, k: int) -> Case:
    [m], [n, k] = data.sizes(m), in_blocks(data, n, k)
    inputs = {
        "x": data.normal(F8, m, k),
        "xs": data.scales(F32, m, k // BLOCK),
        "w": data.normal(F8, n, k),
        "ws": data.scales(F32, n // BLOCK, k // BLOCK),
    }
    return Case(
        f"y = dequantize(x, xs, block={BLOCK}, to=bf16)"
        f" @ dequantize(w, ws, block=[{BLOCK}, {BLOCK}], to=bf16).T",
        inputs,
        lambda x, xs, w, ws: dequantized(x, xs) @ dequantized(w, ws).T,
        {"DeepGEMM": deep_gemm},
        is_compiled=False,
    )


def experts_layer(x: Tensor, router: Tensor, up: Tensor, down: Tensor, experts: Tensor) -> Tensor:
    best = torch.topk(torch.softmax(x @ router.T, 1), CHOICES)
    by_expert = torch.sort(best.indices.view(-1))
    offsets = torch.searchsorted(by_expert.values, experts, right=True).to(torch.int32)
    product = partial(torch._grouped_mm, offs=offsets)

    packed, hidden = product(x[by_expert.indices // CHOICES], up.mT), down.shape[2]
    gated = functional.silu(packed[:, :hidden]) * packed[:, hidden:]
    places = torch.argsort(by_expert.indices).view(-1, CHOICES)
    return torch.sum(product(gated, down.mT)[places] * best.values.unsqueeze(2), 1)


def moe(data: Data, tokens: int) -> Case:
    """The router picks out a token's first features, which are a shuffle of evenly spaced scores.
    Those are exact and never tie, so both sides choose the same experts."""
    [tokens], [width, hidden] = data.sizes(tokens), in_blocks(data, 2048, 1408)
    x = data.bf16(tokens, width)
    x[:, :EXPERTS] = (data.f32(tokens, EXPERTS).argsort() - EXPERTS // 2) / 16
    inputs = {
        "x": x,
        "router": torch.eye(EXPERTS, width, dtype=BF16, device=data.device),
        "up": data.bf16(EXPERTS, 2 * hidden, width, scale=width**-0.5),
        "down": data.bf16(EXPERTS, width, hidden, scale=hidden**-0.5),
        "experts": torch.arange(EXPERTS, device=data.device),
    }
    pipeline = f"""
        shares, chosen = top_k(softmax(x @ router.T), k={CHOICES})
        chosen = reshape(chosen, shape=[-1])
        order = argsort(chosen)
        sizes = sum(chosen == reshape(experts, shape=[-1, 1]), axis=1)
        packed = grouped_matmul(gather(x, order / {CHOICES}), up.T, sizes)
        gated = silu(slice(packed, axis=1, end={hidden})) * slice(packed, axis=1, start={hidden})
        places = reshape(argsort(order), shape=[-1, {CHOICES}])
        by_token = gather(grouped_matmul(gated, down.T, sizes), places)
        y = sum(by_token * reshape(shares, shape=[-1, {CHOICES}, 1]), axis=1)
    """
    return Case(pipeline, inputs, experts_layer)


CASES: dict[str, Callable[[Data], Case]] = {
    "humming_1_row": partial(int4, rows=1),
    "humming_32_rows": partial(int4, rows=32),
    "humming_4096_rows": partial(int4, rows=4096),
    "deepgemm_64_rows": partial(fp8, m=64, n=7168, k=16384),
    "deepgemm_4096_rows": partial(fp8, m=4096, n=4096, k=7168),
    "moe_16_tokens": partial(moe, tokens=16),
    "moe_4096_tokens": partial(moe, tokens=4096),
}
