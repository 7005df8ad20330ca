"""A call's arrays, split into the numbers that may follow a size and all the rest."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from . import trees
from .arrays import Layout, dense_strides
from .calls import Call, Spec
from .errors import ArgumentError, ShapeError
from .sizes import Numbers, Size

Declared = Mapping[str, Mapping[int, Size]]
"""By parameter, and then by axis."""


class _Form(NamedTuple):
    """A layout without its numbers, which are its lengths and then a pitch for each step."""

    blank: Layout
    """Its lengths are 0."""
    steps: tuple[tuple[int, bool], ...] | None
    """None if it is dense. Else the axes that move, from the fastest, and whether each one's pitch
    counts strides of the one before, as a row's length does, or elements."""

    def layout(self, numbers: Iterator[int]) -> Layout:
        shape = tuple([next(numbers) for _ in self.blank.shape])
        if self.steps is None:
            return self.blank._replace(shape=shape, strides=dense_strides(shape))
        strides, inner = [0] * len(shape), 1
        for axis, is_multiple in self.steps:
            strides[axis] = inner = next(numbers) * (inner if is_multiple else 1)
        return self.blank._replace(shape=shape, strides=tuple(strides))


class Template:
    def __init__(self, call: Call, declared: Mapping[int, Mapping[int, Size]]) -> None:
        """`declared` is by leaf, and then by axis."""
        self.numbers: list[int] = []
        self.names: list[str] = []
        self.declared: dict[int, Size] = {}
        self._fixed: list[int] = []
        self._forms = tuple(
            self._add(f"argument {leaf}", kind, declared.get(leaf, {}))
            if isinstance(kind, Layout)
            else kind
            for leaf, kind in enumerate(call.kinds)
        )
        # Where any size is declared, no other length is free.
        fixed = (tuple(self._fixed), *self.declared.items()) if self.declared else None
        self.kind: Hashable = call.structure, call.has_data, self._forms, fixed
        """What calls have in common if they differ only in the numbers."""

    def kinds(self, numbers: Numbers) -> tuple[Hashable, ...]:
        """As `Call.kinds`, for a call with other numbers."""
        rest = iter(numbers)
        return tuple([it.layout(rest) if isinstance(it, _Form) else it for it in self._forms])

    def _add(self, name: str, layout: Layout, declared: Mapping[int, Size]) -> _Form:
        shape, strides = layout.shape, layout.strides
        for axis, length in enumerate(shape):
            self._number(f"axis {axis} of {name}", length, declared.get(axis))
            self._fixed += [] if axis in declared else [length]
        blank = layout._replace(shape=(0,) * len(shape), strides=())
        if strides == dense_strides(shape):
            return _Form(blank, None)
        moving = [axis for axis, length in enumerate(shape) if length > 1 and strides[axis]]
        steps, inner = [], None
        for axis in sorted(moving, key=strides.__getitem__):
            pitch, size, is_multiple = strides[axis], None, False
            if inner is not None and pitch % strides[inner] == 0:
                pitch, is_multiple = pitch // strides[inner], True
                size = declared.get(inner) if pitch == shape[inner] else None
            self._number(f"pitch {axis} of {name}", pitch, size)
            steps.append((inner := axis, is_multiple))
        return _Form(blank, tuple(steps))

    def _number(self, name: str, value: int, size: Size | None) -> None:
        if size:
            self.declared[len(self.numbers)] = size
        self.numbers.append(value)
        self.names.append(name)


def check_declaration(function: Callable[..., Any], declared: Any) -> None:
    def is_by_axis(axes: Any) -> bool:
        items = axes.items() if isinstance(axes, Mapping) else [(None, None)]
        return all(isinstance(axis, int) and isinstance(it, Size) for axis, it in items)

    if not isinstance(declared, Mapping) or not all(map(is_by_axis, declared.values())):
        help = 'give them by parameter and axis, as in `{"x": {0: Size("rows", 1, 4096)}}`'
        raise ArgumentError(f"`sizes` cannot be {declared!r}", help)
    if declared and (unknown := declared.keys() - (known := _parameters(function))):
        problem = f"`sizes` names `{unknown.pop()}`, which is no parameter"
        raise ArgumentError(problem, f"use one of: {', '.join(known)}")


def _parameters(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)


def declared_sizes(
    function: Callable[..., Any], declared: Declared, call: Call
) -> dict[int, dict[int, Size]]:
    """By leaf, and then by axis. It refuses a call whose lengths do not fit them."""
    wanted = [
        (f"argument {at}", at, it.sizes)
        for at, it in enumerate(call.leaves)
        if isinstance(it, Spec)
    ]
    if declared:
        arguments, named = call.rebuilt(range(len(call.leaves)))
        bound = inspect.signature(function).bind(*arguments, **named).arguments
        for name, axes in declared.items():
            leaves: list[int] = []
            trees.flatten(bound.get(name, ()), leaves)
            wanted += [(f"`{name}`", at, axes) for at in leaves]
    found: dict[int, dict[int, Size]] = {}
    first: dict[str, tuple[Size, int, str]] = {}
    for name, leaf, axes in wanted:
        if not isinstance(layout := call.kinds[leaf], Layout):
            continue
        for axis, size in axes.items():
            if not -len(layout.shape) <= axis < len(layout.shape):
                problem = (
                    f"{name} is {list(layout.shape)}, and has no axis {axis} for `{size.name}`"
                )
                raise ShapeError(problem, "pass an array with that axis, or change `sizes`")
            use = size, layout.shape[axis], f"axis {axis} of {name}"
            _check_use(use, first.setdefault(size.name, use))
            found.setdefault(leaf, {})[axis % len(layout.shape)] = size
    return found


def _check_use(use: tuple[Size, int, str], first: tuple[Size, int, str]) -> None:
    (size, length, where), (first_size, first_length, first_where) = use, first
    problem = f"`{size.name}` is {length} by {where}"
    if size != first_size:
        raise ArgumentError(f"two sizes are called `{size.name}`", "use one `Size` for both")
    if length != first_length:
        help = "pass arrays that agree, or declare two sizes"
        raise ShapeError(f"{problem}, and {first_length} by {first_where}", help)
    if not size.least <= length <= size.most:
        help = "declare wider bounds, or split the data"
        raise ShapeError(f"{problem}, and its bounds are {size.least} to {size.most}", help)
