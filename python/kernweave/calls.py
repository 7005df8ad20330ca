"""The arguments of one call, sorted into what a plan depends on and what a run is given."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native, tracing, trees
from .arrays import HOST, Layout, Library, Located, dense_layout, library_named, library_of
from .dtypes import dtype_of
from .errors import ArgumentError
from .sizes import Size
from .tensor import Constant, Tensor


class Spec:
    """Stands for a dense array in `explain`, which needs no data. A `Size` stands at its most."""

    def __init__(self, dtype: object, shape: Sequence[int | Size]) -> None:
        self.sizes: Mapping[int, Size] = {
            axis: it for axis, it in enumerate(shape) if isinstance(it, Size)
        }
        lengths = tuple(it.most if isinstance(it, Size) else it for it in shape)
        self.layout = dense_layout(dtype_of(dtype), lengths)


@dataclass(frozen=True, eq=False)
class _Identity:
    """A tensor's own `==` is element-wise."""

    constant: Constant

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.constant is other.constant

    def __hash__(self) -> int:
        return id(self.constant)


class Call:
    __slots__ = (
        "arrays", "floats", "gpu", "has_data", "is_mixed", "kinds", "leader", "leaves",
        "libraries", "located", "places", "structure",
    )  # fmt: skip

    def __init__(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        self.arrays: list[Any] = []
        self.libraries: list[Library] = []
        self.located: list[Located] = []
        self.places: list[_native.Place] = []
        self.floats: list[float] = []
        self.has_data = True
        self.leader: Library | None = None
        """That of the first array on a GPU, or else of the first array."""
        self.gpu = HOST
        self.is_mixed = False
        """Its arrays are of several libraries."""
        self.leaves: list[Any] = []
        by_position = trees.flatten(arguments, self.leaves)
        self.structure = by_position, trees.flatten(named, self.leaves) if named else None
        self.kinds = tuple([self._sort(leaf) for leaf in self.leaves])

    @property
    def library(self) -> Library:
        """That of the results."""
        return self.leader or library_named("numpy")

    def _sort(self, leaf: Any) -> Hashable:
        if isinstance(leaf, float):
            self.floats.append(leaf)
            return float
        if not isinstance(leaf, np.integer) and (library := library_of(leaf)):
            return self.add(library, leaf)
        if isinstance(leaf, Spec):
            self.has_data = False
            return leaf.layout
        if isinstance(leaf, Constant):
            self._follow(leaf.library, leaf.located[0].gpu)
            return _Identity(leaf)
        if isinstance(leaf, Tensor):
            tracing.current()
        if not isinstance(leaf, Hashable):
            problem = f"a {type(leaf).__name__} cannot be an argument"
            help = (
                "pass arrays, numbers and hashable values, in tuples, lists, dicts and dataclasses"
            )
            raise ArgumentError(problem, help)
        # With its type, since 1 == True.
        return id(type(leaf)), leaf

    def add(self, library: Library, array: Any) -> Layout:
        """Makes `array` the run's next input."""
        layout, address, _ = located = library.locate(array)
        self.arrays.append(array)
        self.libraries.append(library)
        self.located.append(located)
        self.places.append((address, layout.gpu == HOST))
        if library is not self.leader or layout.gpu != self.gpu:
            self._follow(library, layout.gpu)
        return layout

    def _follow(self, library: Library, gpu: int) -> None:
        self.is_mixed |= self.leader not in (None, library)
        if self.leader is None or (self.gpu == HOST and gpu != HOST):
            self.leader, self.gpu = library, gpu

    def rebuilt(self, leaves: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments, with these in place of its leaves."""
        rest, (by_position, by_name) = iter(leaves), self.structure
        return trees.unflatten(by_position, rest), trees.unflatten(by_name, rest) if by_name else {}

    def copy(self) -> "Call":
        other = copy.copy(self)
        other.arrays, other.libraries = self.arrays.copy(), self.libraries.copy()
        other.located, other.places = self.located.copy(), self.places.copy()
        return other

    def with_kinds(self, kinds: Sequence[Hashable]) -> "Call":
        """One to trace, whose arrays have other layouts."""
        other = self.copy()
        other.kinds, other.has_data = tuple(kinds), False
        return other

    def check_data(self) -> "Call":
        if not self.has_data:
            raise ArgumentError(
                "a `Spec` has no data to run on", "pass an array, or call `explain`"
            )
        return self

    def refuse_capture(self, why: str, help: str) -> None:
        """Fails before something that would break the caller's capture of a CUDA graph."""
        if self.gpu != HOST and any(it.is_capturing() for it in {self.library, *self.libraries}):
            raise ArgumentError(f"the stream is being captured, and {why}", help)

    def wait(self) -> None:
        """Waits for the work that makes its arrays."""
        self.refuse_capture(
            "this call must wait", "call the function itself, on one library's arrays"
        )
        for library, array, located in zip(self.libraries, self.arrays, self.located, strict=True):
            library.wait(array, located[0].gpu)

    def check_writable(self, number: int) -> None:
        """Refuses to write an array that cannot change, or that another input overlaps."""
        if not self.libraries[number].is_writable(self.arrays[number]):
            problem = "the function writes an array that is read-only"
            raise ArgumentError(problem, "write to a `.copy()` inside it, and return that")
        extents = [it.extent(array) for it, array in zip(self.libraries, self.arrays, strict=True)]
        start, end = extents.pop(number)
        if any(max(start, first) < min(end, last) for first, last in extents):
            problem = "the function writes an array that shares memory with another"
            raise ArgumentError(problem, "pass a copy of one, or take both views inside it")
