"""Subscripts, as in NumPy."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from . import registry
from .dtypes import bool_, i64
from .errors import IndexingError
from .registry import apply

if TYPE_CHECKING:
    from .tensor import Tensor


def _parts(x: Tensor, subscript: Any) -> list[Any]:
    """One slice, integer or tensor for each axis, with a None for each new one and any `...`."""
    parts = []
    for part in subscript if isinstance(subscript, tuple) else [subscript]:
        if isinstance(part, np.integer):
            part = int(part)
        if isinstance(part, list | tuple | range) and not len(part):
            part = np.zeros(0, np.int64)
        if not (part is None or part is ... or isinstance(part, slice) or type(part) is int):
            part = registry.trace().tensor(part)
            if not (part.dtype.is_integer or part.dtype is bool_):
                raise IndexingError(f"an index is {part.dtype}", "convert it to an integer")
        parts.append(part)
    rest = x.ndim - sum(part is not None and part is not ... for part in parts)
    ellipses = [at for at, part in enumerate(parts) if part is ...]
    if rest < 0 or len(ellipses) > 1:
        raise IndexingError(f"{x!r} has too few axes for this subscript")
    at = ellipses[0] if ellipses else len(parts)
    return parts[:at] + [slice(None)] * rest + parts[at:]


def _is_tensor(part: Any) -> bool:
    return hasattr(part, "dtype")


class _Selection:
    """A view, the axes of it that run backwards, and the tensors that pick from others."""

    def __init__(self, x: Tensor, subscript: Any) -> None:
        parts = _parts(x, subscript)
        if any(_is_tensor(part) and part.dtype is bool_ for part in parts):
            raise IndexingError(
                "a mask would select a number of elements that is not known while tracing",
                "write `kw.where(mask, x, 0)`, or `x[mask] = value` with one value",
            )
        self.view = x.reshape(x.shape)
        self.reversed: list[int] = []
        self.picks: dict[int, Tensor] = {}
        axis, first_pick = 0, None
        for part in parts:
            if first_pick is None and (_is_tensor(part) or type(part) is int):
                first_pick = axis
            axis = self._take(part, axis)
        # Beside a tensor, an integer counts as one. Unless they are neighbours, their axes lead.
        picking = [at for at, part in enumerate(parts) if _is_tensor(part) or type(part) is int]
        are_neighbours = picking and picking[-1] - picking[0] == len(picking) - 1
        self.axis = first_pick if are_neighbours and first_pick else 0

    def _take(self, part: Any, axis: int) -> int:
        """Returns the axis that the next part is for."""
        shape = self.view.shape
        if part is ...:
            return axis
        if type(part) is int:
            if not -shape[axis] <= part < shape[axis]:
                raise IndexingError(f"the index {part} is outside an axis of {shape[axis]}")
            self.view = apply("index", self.view, axis=axis, at=part % shape[axis])
            return axis
        if part is None:
            self.view = self.view.reshape(*shape[:axis], 1, *shape[axis:])
        elif isinstance(part, slice):
            positions = range(shape[axis])[part]
            if positions.step < 0 and len(positions) > 1:
                self.reversed.append(axis)
            ends = sorted([positions[0], positions[-1]]) if positions else [0, -1]
            step = abs(positions.step) if len(positions) > 1 else 1
            self.view = apply(
                "slice", self.view, axis=axis, start=ends[0], end=ends[1] + 1, step=step
            )
        else:
            self.picks[axis] = part
        return axis + 1

    def forwards(self, x: Tensor) -> Tensor:
        return apply("flip", x, axis=self.reversed) if self.reversed else x

    def order(self) -> list[int]:
        """The view's axes, with the picked ones together."""
        others = [axis for axis in range(self.view.ndim) if axis not in self.picks]
        return others[: self.axis] + list(self.picks) + others[self.axis :]

    def table(self) -> tuple[Tensor, Tensor]:
        """The view with the picked axes as one, and the positions along that."""
        sizes = [self.view.shape[axis] for axis in self.picks]
        table = self.forwards(self.view).transpose(self.order())
        before, after = table.shape[: self.axis], table.shape[self.axis + len(sizes) :]
        positions, *more = self.picks.values()
        if more:
            positions = apply("cast", 0, to=i64)
            for size, pick in zip(sizes, self.picks.values(), strict=True):
                # A gather checks each index against its own axis, and counts from the end.
                positions = positions * size + apply("gather", apply("arange", len=size), pick)
        return table.reshape(*before, math.prod(sizes), *after), positions


def read(x: Tensor, subscript: Any) -> Tensor:
    selection = _Selection(x, subscript)
    if selection.picks:
        return apply("gather", *selection.table(), axis=selection.axis)
    result = selection.forwards(selection.view)
    parts = subscript if isinstance(subscript, tuple) else [subscript]
    if not result.shape and not any(part is ... for part in parts):
        # NumPy gives one element by value, which `x[0], x[1] = x[1], x[0]` relies on.
        result = apply("copy", result)
        result.is_copy = True
    result.is_copy |= bool(selection.reversed)
    return result


def write(x: Tensor, subscript: Any, value: Any) -> None:
    trace = registry.trace()
    value = trace.operand(value)
    if _is_tensor(value) and value.dtype is not x.dtype:
        value = apply("cast", value, to=x.dtype)
    first, *others = subscript if isinstance(subscript, tuple) and subscript else [subscript]
    is_array = _is_tensor(first) or isinstance(first, list)
    if is_array and not others and (mask := trace.tensor(first)).dtype is bool_:
        return _write_masked(x, mask, value)
    selection = _Selection(x, subscript)
    target = selection.view
    if selection.picks:
        table, positions = selection.table()
        order = selection.order()
        value = apply("scatter", table, positions, value, axis=selection.axis)
        value = value.reshape([target.shape[axis] for axis in order])
        value = value.transpose(sorted(range(len(order)), key=order.__getitem__))
    if selection.reversed and _is_tensor(value):
        value = selection.forwards(apply("broadcast", value, shape=target.shape))
    target.assign(value)


def _write_masked(x: Tensor, mask: Tensor, value: Any) -> None:
    rest = x.ndim - mask.ndim
    if mask.shape != x.shape[: mask.ndim] or getattr(value, "ndim", 0) > rest:
        problem = f"the mask {mask!r} and the value {value!r} do not fit {x!r}"
        raise IndexingError(problem, "write `x[...] = kw.where(mask, value, x)`")
    x.assign(apply("where", mask.reshape(*mask.shape, *[1] * rest), value, x))
