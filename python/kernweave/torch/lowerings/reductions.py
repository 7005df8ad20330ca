"""Reductions, scans and sorts."""

import math
from collections.abc import Sequence
from typing import Any

from ...dtypes import bool_, i64
from ...registry import apply, call
from ...tensor import Tensor
from .table import Result, Results, cast, lowers, lowers_each, narrow, widened, with_axis

Axes = Sequence[int] | int | None


def reduced(name: str, out: Result, x: Tensor, axes: Axes = None, **attributes: Any) -> Tensor:
    """No axes mean all of them."""
    axes = axes if isinstance(axes, int) else axes or None
    return apply(name, with_axis(x), axis=axes, **attributes).reshape(out.shape)


def _accumulated(x: Tensor, out: Result) -> Tensor:
    """In the result's type. Flags are counted."""
    x = cast(x, out.dtype)
    return cast(x, i64) if x.dtype is bool_ else x


def _plain(name: str, out: Result, x: Tensor, axes: Axes = None, *_: Any) -> Tensor:
    return reduced(name, out, x, axes)


def _typed(name: str, out: Result, x: Tensor, axes: Any = None, *_: Any) -> Tensor:
    # The overloads for all axes have a type in their place.
    return reduced(
        name, out, _accumulated(x, out), axes if isinstance(axes, int | Sequence) else None
    )


def _of_flags(name: str, out: Result, x: Tensor, axes: Axes = None, *_: Any) -> Tensor:
    """Here an empty list means no axes."""
    return cast(x, bool_) if axes == [] else reduced(name, out, x, axes)


def _with_position(name: str, out: Result, x: Tensor, axis: int, _: bool) -> Results:
    return [lambda: reduced(name, out, x, axis), lambda: reduced(f"arg{name}", out, x, axis)]


def _scan(name: str, out: Result, x: Tensor, axis: int, _: Any) -> Tensor:
    return apply(name, with_axis(_accumulated(x, out)), axis=axis).reshape(out.shape)


def _normalised(name: str, out: Result, x: Tensor, axis: int, _: Any) -> Tensor:
    return apply(name, with_axis(cast(x, out.dtype)), axis=axis).reshape(out.shape)


lowers_each(_plain, {"amax": "max", "amin": "min", "max.default": "max", "min.default": "min"})
lowers_each(_plain, {"argmax": "argmax", "argmin": "argmin"})
lowers_each(_typed, {name: name for name in ("sum", "prod", "mean", "logsumexp")})
lowers_each(_of_flags, {"any": "any", "all": "all"})
lowers_each(_with_position, {"max.dim": "max", "min.dim": "min"})
lowers_each(_scan, {"cumsum": "cumsum", "cumprod": "cumprod"})
lowers_each(_normalised, {"_softmax": "softmax", "_log_softmax": "log_softmax"})


@lowers("var.correction")
def var(out: Result, x: Tensor, axes: Axes, correction: float | None, *_: Any) -> Tensor:
    count = x.size // math.prod(out.shape)
    freedom = count - (1 if correction is None else correction)
    variance = reduced("var", out, widened(x), axes)
    return (
        variance if freedom == count else variance * (count / freedom if freedom > 0 else math.inf)
    )


@lowers("var_mean.correction")
def var_mean(out: Result, x: Tensor, axes: Axes, correction: float | None, _: bool) -> Results:
    return [lambda: var(out, x, axes, correction), lambda: reduced("mean", out, x, axes)]


def _ordered(out: Result, x: Tensor, count: int, axis: int, is_descending: bool) -> Results:
    x = with_axis(x)

    def part(at: int) -> Tensor:
        if is_descending:
            return call("top_k", x, k=count, axis=axis)[at].reshape(out.shape)
        ordered = apply(("sort", "argsort")[at], x, axis=axis)
        return narrow(ordered, axis, 0, count).reshape(out.shape)

    return [lambda: part(0), lambda: part(1)]


@lowers("sort.default")
def sort(out: Result, x: Tensor, axis: int, is_descending: bool) -> Results:
    return _ordered(out, x, with_axis(x).shape[axis], axis, is_descending)


@lowers("sort.stable")
def stable_sort(out: Result, x: Tensor, _: bool, axis: int, is_descending: bool) -> Results:
    return sort(out, x, axis, is_descending)


@lowers("topk")
def topk(out: Result, x: Tensor, count: int, axis: int, is_largest: bool, _: bool) -> Results:
    return _ordered(out, x, count, axis, is_largest)
