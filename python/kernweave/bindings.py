"""The names that a traced function may have read, so that rebinding one traces it again."""

import collections
import operator
import os
import sysconfig
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .arrays import library_of
from .tensor import Tensor

MOST_WATCHED = 1000

# Installed code is taken not to change its own names.
_INSTALLED = (os.path.dirname(__file__), *map(sysconfig.get_path, ["stdlib", "purelib", "platlib"]))
_UNBOUND = object()


class Bindings:
    """The globals, closures, attributes and items that are nearest to some roots."""

    def __init__(self, roots: Iterable[object]) -> None:
        self._items: list[tuple[Mapping[Any, object], object, object]] = []
        self._cells: list[tuple[types.CellType, object]] = []
        self._lists: list[tuple[list[object], list[object]]] = []
        pending, seen = collections.deque(roots), set[int]()
        while pending and len(seen) < MOST_WATCHED:
            value = pending.popleft()
            if id(value) not in seen:
                seen.add(id(value))
                pending.extend(self._watch(value))

    def are_unchanged(self) -> bool:
        for mapping, key, value in self._items:
            if mapping.get(key, _UNBOUND) is not value:
                return False
        for cell, value in self._cells:
            if _contents(cell) is not value:
                return False
        for now, then in self._lists:
            if len(now) != len(then) or not all(map(operator.is_, now, then)):
                return False
        return True

    def _watch(self, value: Any) -> Iterator[object]:
        """Yields what `value` refers to."""
        if isinstance(value, types.FunctionType):
            yield from self._watch_function(value)
        elif isinstance(value, types.MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, dict) and len(value) <= MOST_WATCHED:
            yield from self._watch_keys(value, value)
        elif isinstance(value, list | tuple) and len(value) <= MOST_WATCHED:
            if isinstance(value, list):
                self._lists.append((value, value.copy()))
            yield from value
        elif isinstance(value, type | types.ModuleType | Tensor) or library_of(value):
            pass
        elif _is_ours(value):
            yield getattr(value, "function", None)
        elif hasattr(value, "__dict__"):
            yield vars(value)
            yield from (
                it for it in vars(type(value)).values() if isinstance(it, types.FunctionType)
            )

    def _watch_function(self, function: types.FunctionType) -> Iterator[object]:
        if function.__code__.co_filename.startswith(_INSTALLED):
            return
        names = set(_names(function.__code__)) & function.__globals__.keys()
        yield from self._watch_keys(function.__globals__, names)
        for cell in function.__closure__ or ():
            self._cells.append((cell, _contents(cell)))
            yield _contents(cell)

    def _watch_keys(self, mapping: Mapping[Any, object], keys: Iterable[Any]) -> Iterator[object]:
        for key in keys:
            self._items.append((mapping, key, mapping[key]))
            yield mapping[key]


def _is_ours(value: object) -> bool:
    return type(value).__module__.partition(".")[0] == __package__


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names(inner)


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNBOUND
