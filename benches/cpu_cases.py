"""The survey at a CPU's sizes, with NumPy's version of each case that it has the means for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import survey_cases
from peer_workloads import Data, Function, functional, torch
from survey_cases import BF16, F32, F64, Case

Array: TypeAlias = Any


@dataclass
class Smaller(Data):
    """Gives a case these sizes in the place of its own."""

    own_sizes: tuple[int, ...]

    def sizes(self, *sizes: int) -> list[int]:
        if len(sizes) != len(self.own_sizes):
            raise ValueError(f"{self.own_sizes} cannot stand for {sizes}")
        return list(self.own_sizes)


@dataclass
class CpuCase:
    family: str
    make: Callable[[Data], Case]
    sizes: tuple[int, ...]
    # It takes the inputs in their order. Without it, the peer is PyTorch.
    numpy: Function | None = None


def surveyed(name: str, *sizes: int, numpy: Function | None = None) -> tuple[str, CpuCase]:
    return name, CpuCase(survey_cases.FAMILY_OF[name], survey_cases.CASES[name], sizes, numpy)


def of_x(pipeline: str, dtype: object, plain: Function, *shape: int) -> Callable[[Data], Case]:
    return lambda data: Case(pipeline, {"x": data.normal(dtype, *shape)}, plain)


def gemv(dtype: object) -> Callable[[Data], Case]:
    def make(data: Data) -> Case:
        inputs = {"x": data.normal(dtype, 1, 4096), "w": data.weights(dtype, 4096, 4096)}
        return Case("y = x @ w.T", inputs, functional.linear)

    return make


def gemm_gelu(data: Data) -> Case:
    """The README's pipeline. NumPy is timed on its product alone."""
    inputs = {"x": data.f32(2048, 1024), "w": data.weights(F32, 1024, 1024), "b": data.f32(1024)}
    return Case(
        "y = gelu_tanh(x @ w.T + b)",
        inputs,
        lambda x, w, b: functional.gelu(functional.linear(x, w, b), approximate="tanh"),
    )


def softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def silu(x: Array) -> Array:
    return x / (1 + np.exp(-x))


def batch_norm(x: Array) -> Array:
    centred = x - x.mean((0, 2, 3), keepdims=True)
    return centred / np.sqrt((centred * centred).mean((0, 2, 3), keepdims=True) + 1e-5)


def top_k(x: Array, k: int) -> Array:
    places = np.argpartition(x, -k)[..., -k:]
    values = np.take_along_axis(x, places, -1)
    return np.take_along_axis(values, np.argsort(-values), -1)


def router(x: Array) -> Array:
    shares = top_k(softmax(x), 8)
    return shares / shares.sum(1, keepdims=True)


def mel_spectrogram(x: Array, w: Array, m: Array) -> Array:
    return np.log(np.square(np.abs(np.fft.rfft(x * w))) @ np.abs(m))


def waves(x: Array, library: Any = np) -> Array:
    return library.sin(3 * x) * library.cos(x) + library.log(1 + x * x)


def waves_in(dtype: object) -> CpuCase:
    pipeline = "y = sin(3 * x) * cos(x) + log(1 + x * x)"
    return CpuCase("math", of_x(pipeline, dtype, lambda x: waves(x, torch), 1 << 21), (), waves)


def alone(family: str, pipeline: str, dtype: object, numpy: Function, *shape: int) -> CpuCase:
    """A case of one input, whose result NumPy gives too."""

    def plain(x: Any) -> Any:
        return torch.from_numpy(numpy(x.numpy()))

    return CpuCase(family, of_x(pipeline, dtype, plain, *shape), (), numpy)


SURVEYED = [
    surveyed("projection_32_rows", 32, 3072, 2048),
    surveyed("down_64_rows", 64, 1024, 3584),
    surveyed("gate_128_rows", 128, 1792, 1024),
    surveyed("long_k", 8192, 256),
    surveyed("odd_sizes", 1025, 751, 501),
    surveyed("small_batches", 2048, 32, 32),
    surveyed("f32_bias_silu", 1024, 1024, 512, numpy=lambda x, w, b: silu(x @ w.T + b)),
    surveyed("f64_gaussian_kernel", 2048, 64, numpy=lambda x, z, a, b: np.exp(2 * x @ z.T - a - b)),
    surveyed("beamformer", 8, 128, 512, 128, numpy=lambda a, b: np.abs(a @ b)),
    surveyed("lora", 512, 1024, 16),
    surveyed("residual_norm", 1024, 768),
    surveyed("linear_log_sum_exp", 256, 6283, 768),
    surveyed("nearest_centroid", 8192, 512, 128),
    surveyed("projection_rope", 512, 1024, 8, 64),
    surveyed("narrow_mlp", 65536, 64, 16),
    surveyed("weight_gradient", 2048, 512),
    surveyed("split_heads", 4, 256, 12, 64),
    surveyed("int8_weights", 16, 2048),
    surveyed("int4_1_row", 32, 64),
    surveyed("int4_32_rows", 16, 64),
    surveyed("fp8_row_scales", 512, 1024, 1024),
    surveyed("fp8_block_scales", 512, 8, 8, 128),
    surveyed("experts_16_tokens", 16, 16, 704, 1024),
    surveyed("causal_prefill", 1, 512, 512, 128),
    surveyed("vision", 4, 12, 197, 64),
    surveyed("long_decode", 2, 1, 2048, 128),
    surveyed("written_out", 1, 8, 1024, 64),
    surveyed("soft_capped", 1, 8, 512, 128),
    surveyed("wide_rms_norm", 512, 8192),
    surveyed("vocabulary_softmax", 32, 128256, numpy=softmax),
    surveyed("column_sums", 8192, 1024),
    surveyed("batch_norm", 16, 64, 56, 56, numpy=batch_norm),
    surveyed("add_transposed", 2048, 2048, numpy=lambda a, b: a + b.T),
    surveyed("to_channels_last", 8, 256, 56, 56, numpy=lambda x: x.transpose(0, 2, 3, 1).copy()),
    surveyed("stencil_3d", 160, numpy=survey_cases.laplacian),
    surveyed("embedding_bag", 100_000, 128, 2048, 32, numpy=lambda t, i: t[i].sum(1)),
    surveyed("top_50_of_vocabulary", 32, 128256, numpy=lambda x: top_k(x, 50)),
    surveyed("router_top_8", 16384, numpy=router),
    surveyed("sort_16_million", 1 << 20, numpy=np.sort),
    surveyed("argsort_rows", 1024, 1024, numpy=lambda x: x.argsort(kind="stable")),
    surveyed("cumsum_rows", 512, 8192, numpy=lambda x: x.cumsum(-1)),
    surveyed("cumsum_64_million", 1 << 22, numpy=lambda x: x.cumsum(dtype=np.int32)),
    surveyed("stem", 4, 224, 64),
    surveyed("depthwise_7", 4, 28, 28, 192),
    surveyed("deep_and_small", 4, 7, 7, 512),
    surveyed("diffusion_block", 1, 32, 32, 320),
    surveyed("image_filter", 4, 512, numpy=lambda x, h: np.fft.irfft2(np.fft.rfft2(x) * h)),
    surveyed("poisson_3d", 96, numpy=lambda x, k: np.fft.irfftn(np.fft.rfftn(x) * k)),
    surveyed("long_filter", 16, 131072, numpy=lambda x, h: np.fft.irfft(np.fft.rfft(x) * h)),
    surveyed("mel_spectrogram", 6000, 400, 80, numpy=mel_spectrogram),
]

# What a user of NumPy tries first.
CASES = dict(SURVEYED) | {
    "gemm_gelu": CpuCase("gemm", gemm_gelu, (), lambda x, w, _: x @ w.T),
    "f32_gemv": CpuCase("gemm", gemv(F32), (), lambda x, w: x @ w.T),
    "bf16_gemv": CpuCase("gemm", gemv(BF16), ()),
    "sum_down": alone("memory", "y = sum(x, axis=0)", F32, lambda x: x.sum(0), 2048, 2048),
    "sum_of_threes": alone("memory", "y = sum(x, axis=1)", F32, lambda x: x.sum(1), 1 << 20, 3),
    "argmax_rows": alone("memory", "y = argmax(x, axis=1)", F32, lambda x: x.argmax(1), 2048, 2048),
    "sort_rows": alone("order", "y = sort(x)", F32, np.sort, 4096, 256),
    "cumsum_down": alone("order", "y = cumsum(x, axis=0)", F32, lambda x: x.cumsum(0), 2048, 2048),
    "f32_waves": waves_in(F32),
    "f64_waves": waves_in(F64),
    "f32_sin": alone("math", "y = sin(x)", F32, np.sin, 1 << 21),
    "f64_exp": alone("math", "y = exp(x)", F64, np.exp, 1 << 21),
    "f64_tanh": alone("math", "y = tanh(x)", F64, np.tanh, 1 << 21),
}
FAMILY_OF = {name: case.family for name, case in CASES.items()}
