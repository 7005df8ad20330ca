"""What a traced function may have read from outside, so that a change traces it again."""

import collections
import functools
import operator
import os
import sys
import sysconfig
import types
from collections.abc import Collection, Iterable, Iterator, Mapping, Sized
from typing import Any

from .arrays import library_of
from .tensor import Tensor

MOST_WATCHED = 1000

# Installed code is taken not to change its own names.
_INSTALLED = (os.path.dirname(__file__), *map(sysconfig.get_path, ["stdlib", "purelib", "platlib"]))
_UNBOUND = object()
_COLLECTIONS = (list, tuple, set, collections.deque)
_METHODS = (types.FunctionType, property, staticmethod, classmethod)


class Bindings:
    """The globals, closures, attributes and items that are nearest to some roots."""

    def __init__(self, roots: Iterable[object]) -> None:
        self._items: list[tuple[Mapping[Any, object], object, object]] = []
        self._sizes: list[tuple[Sized, int]] = []
        self._slots: list[tuple[object, str, object]] = []
        self._cells: list[tuple[types.CellType, object]] = []
        self._lists: list[tuple[Collection[object], list[object]]] = []
        self._mentioned: set[str] = set()
        self._instances: list[Mapping[str, object]] = []
        arrays = []
        pending, seen = collections.deque(roots), set[int]()
        while pending and len(seen) < MOST_WATCHED:
            value = pending.popleft()
            if id(value) not in seen:
                seen.add(id(value))
                pending.extend(self._watch(value))
                if not isinstance(value, Tensor) and (library := library_of(value)):
                    arrays.append((library, value))
        # Their libraries may have computed with them. An attribute that no code names is spared,
        # since it could be a whole data set.
        attributes = [item for instance in self._instances for item in instance.items()]
        unread = {id(value) for name, value in attributes if name not in self._mentioned}
        unread -= {id(value) for _, name, value in self._items if name in self._mentioned}
        unread -= {id(value) for _, value in self._cells}
        self._contents = [library.watch(it) for library, it in arrays if id(it) not in unread]

    def are_unchanged(self) -> bool:
        for mapping, key, value in self._items:
            if mapping.get(key, _UNBOUND) is not value:
                return False
        for sized, size in self._sizes:
            if len(sized) != size:
                return False
        for owner, name, value in self._slots:
            if getattr(owner, name, _UNBOUND) is not value:
                return False
        for cell, value in self._cells:
            if _contents(cell) is not value:
                return False
        for now, then in self._lists:
            if len(now) != len(then) or not all(map(operator.is_, now, then)):
                return False
        return all(is_unchanged() for is_unchanged in self._contents) if self._contents else True

    def _watch(self, value: Any) -> Iterator[object]:
        """Yields what `value` refers to."""
        if isinstance(value, types.FunctionType):
            yield from self._watch_function(value)
        elif isinstance(value, types.MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, functools.partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, staticmethod | classmethod):
            yield value.__func__
        elif isinstance(value, dict) and len(value) <= MOST_WATCHED:
            self._sizes.append((value, len(value)))
            yield from self._watch_keys(value, value)
        elif isinstance(value, _COLLECTIONS) and len(value) <= MOST_WATCHED:
            if not isinstance(value, tuple):
                self._lists.append((value, list(value)))
            yield from value
        elif isinstance(value, type | types.ModuleType | Tensor) or library_of(value):
            pass
        elif _is_ours(value):
            yield getattr(value, "function", None)
        elif hasattr(value, "__dict__") or hasattr(value, "__slots__"):
            yield from self._watch_instance(value)

    def _watch_instance(self, instance: object) -> Iterator[object]:
        self._instances.append(getattr(instance, "__dict__", {}))
        yield self._instances[-1]
        for base in type(instance).__mro__[:-1]:
            if _is_installed(getattr(sys.modules.get(base.__module__), "__file__", None) or ""):
                continue
            for name, member in vars(base).items():
                if isinstance(member, types.MemberDescriptorType) and "__slots__" in vars(base):
                    self._slots.append((instance, name, value := getattr(instance, name, _UNBOUND)))
                    yield value
                elif isinstance(member, _METHODS) or _is_ours(member):
                    yield member

    def _watch_function(self, function: types.FunctionType) -> Iterator[object]:
        # An installed decorator may wrap the user's code.
        yield getattr(function, "__wrapped__", None)
        if _is_installed(function.__code__.co_filename):
            return
        yield from (function.__defaults__, function.__kwdefaults__)
        names = set(_names(function.__code__))
        self._mentioned |= names
        yield from self._watch_keys(function.__globals__, names & function.__globals__.keys())
        for cell in function.__closure__ or ():
            self._cells.append((cell, _contents(cell)))
            yield _contents(cell)

    def _watch_keys(self, mapping: Mapping[Any, object], keys: Iterable[Any]) -> Iterator[object]:
        for key in keys:
            self._items.append((mapping, key, mapping[key]))
            yield mapping[key]


def _is_installed(file: str) -> bool:
    return file.startswith(_INSTALLED)


def _is_ours(value: object) -> bool:
    return type(value).__module__.partition(".")[0] == __package__


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names(inner)
        elif isinstance(inner, str):
            yield inner


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNBOUND
