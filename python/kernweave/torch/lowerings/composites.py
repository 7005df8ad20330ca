"""Layers that ATen has no one operation for, in the forms that Kernweave fuses best."""

from collections.abc import Sequence

from ...registry import apply
from ...tensor import Tensor
from .table import Result, broadcast


def rms_norm(out: Result, x: Tensor, gain: Tensor, eps: float) -> Tensor:
    return apply("rms_norm", x, gain, eps=eps)


def gelu_tanh(out: Result, x: Tensor) -> Tensor:
    return apply("gelu_tanh", x)


def rotary(out: Result, x: Tensor, cos: Tensor, sin: Tensor, order: Sequence[int]) -> Tensor:
    """As paired columns in the order of `x` in memory, which a product's epilogue can take."""
    axis, half = order.index(x.ndim - 1), x.shape[-1] // 2

    def halves(whole: Tensor) -> tuple[Tensor, Tensor]:
        outer = whole.shape[:-1]
        whole = broadcast(whole, (*[1] * (x.ndim - 1 - len(outer)), *outer, 2 * half))
        return whole[..., :half].transpose(order), whole[..., half:].transpose(order)

    (a, b), (cos_a, cos_b), (sin_a, sin_b) = map(halves, (x, cos, sin))
    turned = apply("concat", a * cos_a - b * sin_a, b * cos_b + a * sin_b, axis=axis)
    return turned.transpose([order.index(it) for it in range(x.ndim)])
