"""Reads and writes at positions that a tensor gives. One that is out of range fails the run."""

from collections.abc import Sequence
from typing import Any

from ...dtypes import bool_, i64, u8, u64
from ...registry import apply
from ...tensor import Number, Tensor
from .elementwise import scaled, where
from .table import (
    Operand,
    Result,
    Unsupported,
    broadcast,
    cast,
    lowers,
    narrow,
    promoted,
    with_axis,
)


def _from_start(index: Tensor) -> Tensor:
    """For the operations in which a negative index is an error, and does not count from the end."""
    return cast(index, u64)


@lowers("embedding")
def embedding(out: Result, table: Tensor, index: Tensor, *_: Any) -> Tensor:
    return apply("gather", table, _from_start(index))


@lowers("index_select")
def index_select(out: Result, x: Tensor, axis: int, index: Tensor) -> Tensor:
    return apply("gather", with_axis(x), _from_start(index), axis=axis).reshape(out.shape)


@lowers("take")
def take(out: Result, x: Tensor, index: Tensor) -> Tensor:
    return apply("gather", x.reshape(x.size), index)


def _cropped(x: Tensor, shape: Sequence[int], but: int | None = None) -> Tensor:
    for axis, size in enumerate(shape):
        x = x if axis == but else narrow(x, axis, 0, size)
    return x


@lowers("gather")
def gather(out: Result, x: Tensor, axis: int, index: Tensor, *_: Any) -> Tensor:
    x, index = with_axis(x), with_axis(index)
    table = _cropped(x, index.shape, but=axis % x.ndim)
    return apply("take_along_axis", table, _from_start(index), axis=axis).reshape(out.shape)


def _subscript(indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    if any(it is not None and it.dtype in (bool_, u8) for it in indices):
        raise Unsupported("a mask selects a number of elements that depends on its values")
    return tuple(slice(None) if it is None else it for it in indices)


@lowers("index.Tensor", "_unsafe_index.Tensor")
def index(out: Result, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return x[_subscript(indices)]


def _put(x: Tensor, axis: int, index: Tensor, values: Tensor, adds: bool) -> Tensor:
    """`values` go where `gather` would read."""
    if not index.size:
        return x
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    values = broadcast(cast(values, x.dtype), (*before, *index.shape, *after))
    values, index = values.reshape(*before, index.size, *after), index.reshape(index.size)
    if adds and x.dtype is bool_:
        return _put(cast(x, i64), axis, index, values, adds)
    if index.size == 1 and not adds:
        # As for a step of decoding. No index can repeat, so nothing has to choose among values.
        result, start = apply("copy", x), index.reshape(())
        start = (
            start
            if start.dtype is u64
            else apply("gather", apply("arange", len=x.shape[axis]), start)
        )
        return apply("assign_at", result, start, values, axis=axis)
    return apply("scatter_add" if adds else "scatter", x, index, values, axis=axis)


def _positions(x: Tensor) -> Tensor:
    return apply("arange", len=x.size).reshape(x.shape)


@lowers("index_put", "_unsafe_index_put")
def index_put(
    out: Result, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, adds: bool
) -> Tensor:
    (axis, first), *others = [(at, it) for at, it in enumerate(indices) if it is not None]
    rest = x.ndim - axis - first.ndim
    # With one value for all the places of a mask, their number does not matter.
    if not others and first.dtype is bool_ and (values.ndim <= rest or values.shape[~rest] == 1):
        before, after = x.shape[:axis], x.shape[x.ndim - rest :]
        value = values.reshape(values.shape[-(axis + 1 + rest) :])
        value = broadcast(cast(value, x.dtype), (*before, 1, *after))
        value = value.reshape(*before, *[1] * first.ndim, *after)
        mask = first.reshape(*first.shape, *[1] * rest)
        return where(out, mask, x + value if adds else value, x)
    subscript = _subscript(indices)
    positions = _positions(x)[subscript] if others else first
    # PyTorch drops leading axes of size 1 that the target lacks.
    rank = positions.ndim + (0 if others else x.ndim - 1)
    values = values.reshape(values.shape[max(values.ndim - rank, 0) :])
    if others:
        return _put(x.reshape(x.size), 0, positions, values, adds).reshape(x.shape)
    return _put(x, axis, positions, values, adds)


@lowers("index_copy")
def index_copy(
    out: Result, x: Tensor, axis: int, index: Tensor, values: Tensor, adds: bool = False
) -> Tensor:
    x, index = with_axis(x), _from_start(with_axis(index))
    return _put(x, axis % x.ndim, index, values, adds).reshape(out.shape)


@lowers("index_add")
def index_add(
    out: Result, x: Tensor, axis: int, index: Tensor, values: Tensor, alpha: Number
) -> Tensor:
    return index_copy(out, x, axis, index, cast(scaled(out, values, alpha), x.dtype), adds=True)


@lowers("scatter.src", "scatter.value")
def scatter(
    out: Result, x: Tensor, axis: int, index: Tensor, values: Operand, adds: bool = False
) -> Tensor:
    if not index.size:
        return x
    index = with_axis(index)
    if isinstance(values, Tensor):
        values = _cropped(with_axis(values), index.shape)
    positions = gather(Result(i64, index.shape), _positions(x), axis, index)
    return _put(x.reshape(x.size), 0, positions, cast(values, x.dtype), adds).reshape(x.shape)


@lowers("scatter_add")
def scatter_add(out: Result, x: Tensor, axis: int, index: Tensor, values: Tensor) -> Tensor:
    return scatter(out, x, axis, index, values, adds=True)


@lowers("bucketize.Tensor")
def bucketize(out: Result, x: Tensor, edges: Tensor, _: bool, is_right: bool) -> Tensor:
    dtype = promoted(with_axis(x), edges)
    side = "right" if is_right else "left"
    return apply("searchsorted", cast(edges, dtype), cast(x, dtype), side=side)


@lowers("searchsorted.Tensor")
def searchsorted(
    out: Result, edges: Tensor, x: Tensor, _: bool, is_right: bool, side: str | None, sorter: Any
) -> Tensor:
    if sorter is not None or edges.ndim > 1:
        raise Unsupported("it has a sorter, or several lists")
    return bucketize(out, x, edges, False, is_right or side == "right")
