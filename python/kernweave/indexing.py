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
    taken = (part for part in parts if part is not None and part is not ...)
    rest = x.ndim - sum(part.ndim if _is_mask(part) else 1 for part in taken)
    ellipses = [at for at, part in enumerate(parts) if part is ...]
    if rest < 0 or len(ellipses) > 1:
        raise IndexingError(f"{x!r} has too few axes for this subscript")
    at = ellipses[0] if ellipses else len(parts)
    return parts[:at] + [slice(None)] * rest + parts[at:]


def _is_tensor(part: Any) -> bool:
    return hasattr(part, "dtype")


def _is_mask(part: Any) -> bool:
    return _is_tensor(part) and part.dtype is bool_


def _unknown_count() -> IndexingError:
    return IndexingError(
        "a mask would select a number of elements that is not known while tracing",
        "write `kw.where(mask, x, 0)`, or `x[mask] = value` with one value and no other array",
    )


class _Selection:
    """A view, the axes of it that run backwards, and the tensors that pick from others."""

    def __init__(self, x: Tensor, subscript: Any) -> None:
        parts = _parts(x, subscript)
        if any(map(_is_mask, parts)) and sum(map(_is_tensor, parts)) > 1:
            raise _unknown_count()
        self.view = x.reshape(x.shape)
        self.reversed: list[int] = []
        self.picks: dict[int, Tensor] = {}
        self.mask: tuple[int, Tensor] | None = None
        """With the first of its axes."""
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
        if _is_mask(part):
            if part.shape != (sizes := shape[axis : axis + part.ndim]):
                raise IndexingError(f"the mask {part!r} does not fit axes of {list(sizes)}")
            self.mask = axis, part
            return axis + len(sizes)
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
    if selection.mask:
        raise _unknown_count()
    if selection.picks:
        return apply("gather", *selection.table(), axis=selection.axis)
    result = selection.forwards(selection.view)
    parts = subscript if isinstance(subscript, tuple) else [subscript]
    if not result.shape and not any(part is ... for part in parts):
        # NumPy gives one element by value, which `x[0], x[1] = x[1], x[0]` relies on.
        result = apply("copy", result)
        result.is_copy = result.is_scalar = True
    result.is_copy |= bool(selection.reversed)
    return result


def write(x: Tensor, subscript: Any, value: Any) -> None:
    value = registry.trace().operand(value)
    if _is_tensor(value):
        value = value if value.dtype is x.dtype else apply("cast", value, to=x.dtype)
        # NumPy lets it have more leading axes of length 1 than the target.
        while value.shape[:1] == (1,):
            value = value.reshape(value.shape[1:])
    elif x.dtype is bool_ and value in (0, 1):
        value = bool(value)
    selection = _Selection(x, subscript)
    target = selection.view
    if selection.mask:
        value = _masked(selection, *selection.mask, value)
    elif selection.picks:
        table, positions = selection.table()
        order = selection.order()
        value = apply("scatter", table, positions, value, axis=selection.axis)
        value = value.reshape([target.shape[axis] for axis in order])
        value = value.transpose(sorted(range(len(order)), key=order.__getitem__))
    if selection.reversed and _is_tensor(value):
        value = selection.forwards(apply("broadcast", value, shape=target.shape))
    target.assign(value)


def _masked(selection: _Selection, axis: int, mask: Tensor, value: Any) -> Tensor:
    """The view's new contents, in the subscript's order."""
    view = selection.view
    before, after = view.shape[:axis], view.shape[axis + mask.ndim :]
    if getattr(value, "shape", ()):
        one = [*before, *after]
        one.insert(selection.axis, 1)
        sizes = zip(reversed(value.shape), reversed(one), strict=False)
        if value.ndim > len(one) or any(size not in (1, wanted) for size, wanted in sizes):
            problem = f"the value {value!r} does not fit {one}, one place of the mask {mask!r}"
            raise IndexingError(problem, "write `x[...] = kw.where(mask, value, x)`")
        value = apply("broadcast", value, shape=one).reshape(*before, *[1] * mask.ndim, *after)
    mask = mask.reshape(*mask.shape, *[1] * len(after))
    return apply("where", mask, value, selection.forwards(view))
