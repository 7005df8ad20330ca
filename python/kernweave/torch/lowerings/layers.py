"""Products, convolutions, pooling and norms."""

import math
from collections.abc import Sequence
from typing import Any

from ...registry import apply
from ...tensor import Number, Tensor
from .elementwise import add, scaled
from .table import Result, Results, Unsupported, cast, filled, lowers, opmath, widened

Sizes = Sequence[int]


@lowers("mm.default", "bmm.default", "mv", "dot")
def matmul(out: Result, a: Tensor, b: Tensor) -> Tensor:
    return apply("matmul", a, b)


@lowers("addmm.default", "baddbmm.default")
def addmm(out: Result, bias: Tensor, a: Tensor, b: Tensor, beta: Number, alpha: Number) -> Tensor:
    product = scaled(out, apply("matmul", a, b), alpha)
    # With no beta, not even a NaN in the bias counts.
    return cast(product, out.dtype) if beta == 0 else add(out, product, scaled(out, bias, beta))


def _each(sizes: Sizes, axes: int) -> list[int]:
    return list(sizes) * axes if len(sizes) == 1 else list(sizes)


def _channels_last(x: Tensor) -> Tensor:
    """Tensor cores want it, and the layers that follow keep it. It copies only if it must."""
    pixels = x.transpose(0, *range(2, x.ndim), 1)
    return pixels.reshape(x.size).reshape(pixels.shape).transpose(0, -1, *range(1, x.ndim - 1))


def _per_channel(vector: Tensor, rank: int) -> Tensor:
    return vector.reshape(vector.size, *[1] * (rank - 2))


@lowers("convolution")
def convolution(
    out: Result,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    pad: Sizes,
    dilation: Sizes,
    is_transposed: bool,
    output_pad: Sizes,
    groups: int,
) -> Tensor:
    axes = x.ndim - 2
    given = {"stride": stride, "pad": pad, "dilation": dilation}
    given |= {"output_pad": output_pad} if is_transposed else {}
    settings = {name: _each(it, axes) for name, it in given.items()}
    if axes == 1:
        x, weights = x[:, :, None], weights[:, :, None]
        settings = {name: [int("pad" not in name), *it] for name, it in settings.items()}
    if axes == 3 and is_transposed:
        raise Unsupported("it is a transposed convolution in three dimensions")
    name = "conv_transpose2d" if is_transposed else f"conv{x.ndim - 2}d"
    y = apply(name, _channels_last(x), weights, groups=groups, **settings)
    y = y if bias is None else y + _per_channel(cast(bias, y.dtype), y.ndim)
    return y.reshape(out.shape)


def _pooled(
    name: str, out: Result, x: Tensor, window: Sizes, stride: Sizes, pad: Sizes, dilation: Sizes
) -> Tensor:
    images = x if x.ndim == 4 else x[None]
    given = {"window": window, "stride": stride or window, "pad": pad, "dilation": dilation}
    y = apply(name, images, **{key: _each(it, 2) for key, it in given.items()})
    return y.reshape(out.shape)


def _overhang(
    out: Result, x: Tensor, window: Sizes, stride: Sizes, pad: Sizes, dilation: Sizes
) -> list[tuple[int, int]]:
    """How far the window that `ceil_mode` adds reaches past the padding, as widths to pad by."""
    settings = (_each(it, 2) for it in (window, stride or window, pad, dilation))
    axes = zip(x.shape[-2:], out.shape[-2:], *settings, strict=True)
    return [(0, 0)] * (x.ndim - 2) + [
        (0, max((count - 1) * step + gap * (taps - 1) + 1 - size - 2 * edge, 0))
        for size, count, taps, step, edge, gap in axes
    ]


@lowers("max_pool2d_with_indices")
def max_pool(
    out: Result, x: Tensor, window: Sizes, stride: Sizes, pad: Sizes, dilation: Sizes, _: bool
) -> Results:
    widths = _overhang(out, x, window, stride, pad, dilation)
    if any(map(any, widths)) and x.dtype.kind == "float":
        x = apply("pad", x, pad_width=widths, constant_values=-math.inf)
    return [_pooled("max_pool2d", out, x, window, stride, pad, dilation)]


@lowers("avg_pool2d")
def avg_pool(
    out: Result,
    x: Tensor,
    window: Sizes,
    stride: Sizes,
    pad: Sizes,
    _: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Tensor:
    if (counts_padding or divisor) and any(pad):
        widths = [(0, 0)] * (x.ndim - 2) + [(it, it) for it in _each(pad, 2)]
        x, pad = apply("pad", x, pad_width=widths), [0]
    widths = _overhang(out, x, window, stride, pad, [1])
    overhangs = any(map(any, widths))

    def averaged(images: Tensor) -> Tensor:
        images = apply("pad", widened(images), pad_width=widths) if overhangs else images
        means = out._replace(shape=(*images.shape[:-2], *out.shape[-2:]))
        return _pooled("avg_pool2d", means, images, window, stride, pad, [1])

    mean = averaged(x)
    if divisor:
        return mean * (math.prod(_each(window, 2)) / divisor)
    # The zeros of the overhang never count.
    ones = Result(x.dtype, (*[1] * (x.ndim - 2), *x.shape[-2:]))
    return mean / averaged(filled(ones, 1)) if overhangs else mean


def _alike(x: Tensor, shape: Sizes, *parameters: tuple[Tensor | None, int]) -> list[Tensor]:
    """`x` and its parameters in one type. Each comes with the number that stands for None."""
    is_mixed = any(it is not None and it.dtype is not x.dtype for it, _ in parameters)
    kind = Result(opmath(x.dtype) if is_mixed else x.dtype, tuple(shape))
    return [
        cast(x, kind.dtype),
        *(filled(kind, usual if it is None else it) for it, usual in parameters),
    ]


def _statistics(rows: Tensor, eps: float, shape: Sizes) -> Results:
    """The mean and the reciprocal deviation along the last axis, which the gradient needs."""
    return [
        lambda: apply("mean", widened(rows), axis=-1).reshape(shape),
        lambda: apply("rsqrt", apply("var", widened(rows), axis=-1) + eps).reshape(shape),
    ]


def _as_rows(x: Tensor, shape: Sizes) -> tuple[Tensor, Sizes]:
    """With the normalised axes as one, and the shape of a number for each row."""
    outer = x.shape[: x.ndim - len(shape)]
    return x.reshape(*outer, math.prod(shape)), (*outer, *[1] * len(shape))


@lowers("native_layer_norm")
def layer_norm(out: Result, x: Tensor, shape: Sizes, gain: Any, bias: Any, eps: float) -> Results:
    rows, kept = _as_rows(x, shape)
    y = apply("layer_norm", *_alike(x, shape, (gain, 1), (bias, 0)), eps=eps)
    return [y, *_statistics(rows, eps, kept)]


@lowers("_fused_rms_norm")
def rms_norm(out: Result, x: Tensor, shape: Sizes, gain: Any, eps: float | None) -> Results:
    if eps is None:
        eps = 2.0 ** (-52 if x.dtype.itemsize == 8 else -23)

    def reciprocal() -> Tensor:
        rows, kept = _as_rows(widened(x), shape)
        return apply("rsqrt", apply("mean", rows * rows, axis=-1) + eps).reshape(kept)

    return [apply("rms_norm", *_alike(x, shape, (gain, 1)), eps=eps), reciprocal]


@lowers("native_group_norm")
def group_norm(
    out: Result,
    x: Tensor,
    gain: Any,
    bias: Any,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    eps: float,
) -> Results:
    y = apply("group_norm", *_alike(x, [channels], (gain, 1), (bias, 0)), groups=groups, eps=eps)
    rows = x.reshape(batch, groups, channels // groups * pixels)
    return [y, *_statistics(rows, eps, (batch, groups))]


@lowers("_native_batch_norm_legit_no_training")
def batch_norm(
    out: Result,
    x: Tensor,
    gain: Any,
    bias: Any,
    mean: Tensor,
    variance: Tensor,
    _: float,
    eps: float,
) -> Results:
    given = _alike(x, mean.shape, (mean, 0), (variance, 1), (gain, 1), (bias, 0))
    # On the CPU the other two are empty.
    return [
        apply("batch_norm", *given, eps=eps),
        mean,
        lambda: apply("rsqrt", widened(variance) + eps),
    ]
