"""Views, copies, and tensors that are made from nothing.

Inside a plan Kernweave chooses the layouts, so a copy that only changes strides is its operand.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from ...dtypes import f64, i64
from ...registry import apply
from ...tensor import Number, Tensor
from .table import (
    Operand,
    Result,
    Results,
    Unsupported,
    broadcast,
    cast,
    filled,
    literal,
    lowers,
    narrow,
)


@lowers("alias", "detach", "clone", "lift_fresh_copy", "_to_copy", "prims.convert_element_type")
def same(out: Result, x: Tensor, *_: Any) -> Tensor:
    return x


@lowers("view.default", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze")
def reshape(out: Result, x: Tensor, *_: Any) -> Tensor:
    return x.reshape(out.shape)


@lowers("view.dtype")
def bitcast(out: Result, x: Tensor, _: Any) -> Tensor:
    return apply("bitcast", x, to=out.dtype)


@lowers("expand")
def expand(out: Result, x: Tensor, *_: Any) -> Tensor:
    return broadcast(x, out.shape)


@lowers("prims.broadcast_in_dim")
def broadcast_in_dim(out: Result, x: Tensor, shape: Sequence[int], axes: Sequence[int]) -> Tensor:
    sizes = dict(zip(axes, x.shape, strict=True))
    return broadcast(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


@lowers("permute")
def permute(out: Result, x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.transpose(axes)


@lowers("transpose.int", "t")
def transpose(out: Result, x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    if x.ndim < 2:
        return x
    axes = list(range(x.ndim))
    axes[first], axes[second] = axes[second], axes[first]
    return x.transpose(axes)


@lowers("select.int")
def select(out: Result, x: Tensor, axis: int, at: int) -> Tensor:
    return apply("index", x, axis=axis, at=at % x.shape[axis])


@lowers("slice.Tensor")
def sliced(out: Result, x: Tensor, axis: int, start: Any, end: Any, step: int) -> Tensor:
    taken = range(x.shape[axis])[start:end:step]
    return narrow(x, axis, taken[0], taken[-1] + 1, step if len(taken) > 1 else 1)


@lowers("split_with_sizes")
def split(out: Result, x: Tensor, sizes: Sequence[int], axis: int) -> Results:
    ends = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [functools.partial(narrow, x, axis, start, end) for start, end in ends]


@lowers("diagonal.default")
def diagonal(out: Result, x: Tensor, offset: int, first: int, second: int) -> Tensor:
    return apply("diagonal", x, offset=offset, axis1=first, axis2=second)


@lowers("unfold")
def unfold(out: Result, x: Tensor, axis: int, size: int, step: int) -> Tensor:
    if not x.shape:
        return x.reshape(out.shape)
    windows = apply("sliding_window_view", x, window_shape=[size], axis=[axis])
    return narrow(windows, axis % x.ndim, 0, x.shape[axis] - size + 1, step)


@lowers("copy", "copy_", "fill")
def overwritten(out: Result, _: Tensor, value: Operand, *__: Any) -> Tensor:
    return filled(out, value)


@lowers("slice_scatter")
def slice_scatter(
    out: Result, x: Tensor, part: Tensor, axis: int, start: Any, end: Any, step: int
) -> Tensor:
    if part.shape == x.shape:
        return part
    if not part.size:
        return x
    result = apply("copy", x)
    sliced(out, result, axis, start, end, step).assign(cast(part, x.dtype))
    return result


@lowers("select_scatter")
def select_scatter(out: Result, x: Tensor, part: Tensor, axis: int, at: int) -> Tensor:
    result = apply("copy", x)
    select(out, result, axis, at).assign(cast(part, x.dtype))
    return result


@lowers("diagonal_scatter")
def diagonal_scatter(
    out: Result, x: Tensor, part: Tensor, offset: int, first: int, second: int
) -> Tensor:
    result = apply("copy", x)
    diagonal(out, result, offset, first, second).assign(cast(part, x.dtype))
    return result


@lowers("cat")
def cat(out: Result, parts: Sequence[Tensor], axis: int) -> Tensor:
    parts = [cast(it, out.dtype) for it in parts if it.size]
    return parts[0] if len(parts) == 1 else apply("concat", *parts, axis=axis)


@lowers("flip", "prims.rev")
def flip(out: Result, x: Tensor, axes: Sequence[int]) -> Tensor:
    return apply("flip", x, axis=axes) if axes and x.shape else x


@lowers("roll")
def roll(out: Result, x: Tensor, shifts: Sequence[int], axes: Sequence[int]) -> Tensor:
    return apply("roll", x, shift=shifts, axis=axes or None) if x.shape else x


@lowers("repeat")
def repeat(out: Result, x: Tensor, counts: Sequence[int]) -> Tensor:
    return apply("tile", x, reps=counts) if counts else x


@lowers("tril")
def tril(out: Result, x: Tensor, offset: int) -> Tensor:
    return apply("tril", x, k=offset)


@lowers("triu")
def triu(out: Result, x: Tensor, offset: int) -> Tensor:
    return apply("triu", x, k=offset)


@lowers("constant_pad_nd")
def pad(out: Result, x: Tensor, widths: Sequence[int], value: Number) -> Tensor:
    """The widths come in pairs from the last axis, and a negative one crops."""
    pairs = [(0, 0)] * x.ndim
    for axis, before, after in zip(
        reversed(range(x.ndim)), widths[::2], widths[1::2], strict=False
    ):
        start, end = max(-before, 0), x.shape[axis] + min(after, 0)
        if start >= end:
            return filled(out, value)
        x, pairs[axis] = narrow(x, axis, start, end), (max(before, 0), max(after, 0))
    if x.shape == out.shape:
        return x
    return apply("pad", x, pad_width=pairs, constant_values=literal(value, x.dtype))


@lowers("full", "full_like")
def full(out: Result, _: Any, value: Number, *__: Any) -> Tensor:
    return filled(out, value)


@lowers("scalar_tensor")
def scalar(out: Result, value: Number, *_: Any) -> Tensor:
    return filled(out, value)


@lowers("empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided")
def empty(out: Result, *_: Any) -> Tensor:
    return filled(out, 0)


def _steps(out: Result, start: Number, step: Number) -> Tensor:
    if isinstance(start, Tensor) or isinstance(step, Tensor):
        raise Unsupported("its range is given by tensors")
    are_whole = isinstance(start, int) and isinstance(step, int)
    dtype = i64 if are_whole or out.dtype.is_integer else f64
    steps = cast(apply("arange", len=out.shape[0]), dtype)
    steps = steps if step == 1 else steps * literal(step, dtype)
    return steps if start == 0 else steps + literal(start, dtype)


@lowers("arange.default")
def arange(out: Result, *_: Any) -> Tensor:
    return _steps(out, 0, 1)


@lowers("arange.start")
def arange_from(out: Result, start: Number, *_: Any) -> Tensor:
    return _steps(out, start, 1)


@lowers("arange.start_step")
def arange_by(out: Result, start: Number, _: Number, step: Number, *__: Any) -> Tensor:
    return _steps(out, start, step)


@lowers("prims.iota")
def iota(out: Result, _: int, start: int, step: int, *__: Any) -> Tensor:
    return _steps(out, start, step)
