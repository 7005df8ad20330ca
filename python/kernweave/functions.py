"""Functions that are traced, compiled and run on arrays."""

from __future__ import annotations

import functools
import threading
import types
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

from . import _native, reports, tracing, trees
from .arrays import HOST, Layout, Library, Located, dense_strides, library_named, library_of
from .bindings import Bindings
from .devices import Plugin, open_device
from .dtypes import dtype_of
from .errors import ArgumentError
from .tensor import Constant, NeedsNumber, Tensor

if TYPE_CHECKING:
    from .providers import Provider

KEPT_PLANS = 64


class Options(TypedDict, total=False):
    """What `jit` takes. docs/python.md describes each."""

    device: str | None
    target: str | None
    providers: Sequence[Provider | Plugin]
    pin: str | None
    tune: Literal["off", "quick", "thorough"]
    profile: Literal["default", "fast", "debug", "repro"]
    fuse: bool
    capture: bool
    tf32: bool
    memory_limit: int | None


_DEVICE_OPTIONS = ("device", "target", "providers")
_PLAN_DEFAULTS: dict[str, Any] = {
    "pin": None,
    "tune": "quick",
    "profile": "default",
    "fuse": True,
    "capture": True,
    "tf32": False,
    "memory_limit": None,
}


class Spec:
    """Stands for a dense array in `explain`, which needs no data."""

    def __init__(self, dtype: object, shape: Sequence[int]) -> None:
        self.layout = Layout(dtype_of(dtype), tuple(shape), dense_strides(tuple(shape)), HOST, 256)


class Call:
    """The arguments of one call, sorted into what a plan depends on and what a run is given."""

    def __init__(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        self.leaves: list[Any] = []
        self.structure = trees.flatten((arguments, named), self.leaves)
        self.arrays: list[Any] = []
        self.located: list[Located] = []
        self.floats: list[float] = []
        self.library: Library | None = None
        """That of the results: the first array's on a GPU, or else the first array's."""
        self.gpu = HOST
        self.kinds: tuple[Hashable, ...] = tuple([self._sort(leaf) for leaf in self.leaves])

    def _sort(self, leaf: Any) -> Hashable:
        if isinstance(leaf, float):
            self.floats.append(leaf)
            return float
        if library := library_of(leaf):
            return self.add(library, leaf)
        if isinstance(leaf, Spec):
            return leaf.layout
        if isinstance(leaf, Constant):
            self._follow(leaf.library, leaf.located[0].gpu)
            return _Identity(leaf)
        if isinstance(leaf, Tensor):
            tracing.current()
        # With its type, since 1 == True.
        return type(leaf), leaf

    def add(self, library: Library, array: Any) -> Layout:
        located = library.locate(array)
        self.arrays.append(array)
        self.located.append(located)
        self._follow(library, located[0].gpu)
        return located[0]

    def _follow(self, library: Library, gpu: int) -> None:
        if self.library is None or (self.gpu == HOST and gpu != HOST):
            self.library, self.gpu = library, gpu

    def places(self) -> list[_native.Place]:
        return [(address, layout.gpu == HOST) for layout, address, _ in self.located]


@dataclass(frozen=True, eq=False)
class _Identity:
    """A tensor's own `==` is element-wise."""

    constant: Constant

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.constant is other.constant

    def __hash__(self) -> int:
        return id(self.constant)


class Traced:
    """A function's graph for one kind of call."""

    def __init__(self, function: Callable[..., Any], device: _native.Device, call: Call) -> None:
        written: frozenset[int] = frozenset()
        self.fixes_floats = False
        while True:
            self.trace = tracing.Trace(device, written)
            try:
                with self.trace.entered():
                    return self._run(function, call)
            except tracing.WritesInput as write:
                written |= {write.number}
            except NeedsNumber:
                if self.fixes_floats:
                    problem = "Python needs the value of an operation on numbers"
                    raise ArgumentError(problem, "compute it with `math`") from None
                self.fixes_floats = True

    def _run(self, function: Callable[..., Any], call: Call) -> None:
        trace = self.trace
        trace.locate()

        def stand_in(leaf: Any, kind: Hashable) -> Any:
            if kind is float and not self.fixes_floats:
                return trace.scalar(float(leaf), is_argument=True)
            return trace.input(kind) if isinstance(kind, Layout) else leaf

        arguments, named = trees.unflatten(call.structure, map(stand_in, call.leaves, call.kinds))
        self.leaves: list[Any] = []
        self.structure = trees.flatten(function(*arguments, **named), self.leaves)
        self.is_output = [isinstance(it, Tensor) or bool(library_of(it)) for it in self.leaves]
        returned = [
            it for it, is_output in zip(self.leaves, self.is_output, strict=True) if is_output
        ]
        outputs = [*map(trace.tensor, returned), *trace.written.values()]
        for number, output in enumerate(outputs):
            trace.graph.output(f"output {number}", output.handle)
        self.layouts = [
            Layout(it.dtype, it.shape, dense_strides(it.shape), call.gpu, 256) for it in outputs
        ]


class Compiled:
    """A plan, and how to give it a call's arguments. It keeps nothing of the graph."""

    def __init__(self, traced: Traced, bindings: Bindings, options: _native.Options) -> None:
        trace = traced.trace
        self.plan = trace.graph.compile(options)
        self.captured = list(
            zip(
                trace.captured,
                trace.layouts[len(trace.layouts) - len(trace.captured) :],
                strict=True,
            )
        )
        self.written = list(trace.written)
        self.layouts, self.structure = traced.layouts, traced.structure
        self.leaves = [
            Tensor if is_output else it
            for it, is_output in zip(traced.leaves, traced.is_output, strict=True)
        ]
        self.fixes_floats, self.bindings = traced.fixes_floats, bindings

    def is_current(self) -> bool:
        """Whether tracing again would give the same graph, as far as can be told."""
        if not self.bindings.are_unchanged():
            return False
        return all(_library(array).locate(array)[0] == layout for array, layout in self.captured)

    def arguments(self, call: Call, library: Library) -> tuple[_native.Arguments, list[Any]]:
        """What a run is given, and the memory for its results."""
        gpu = call.gpu
        for array, _ in self.captured:
            call.add(_library(array), array)
        allocated = [library.allocate(layout) for layout in self.layouts]
        outputs = [(address, gpu == HOST) for address, _ in allocated]
        floats = [] if self.fixes_floats else call.floats
        return (call.places(), floats, outputs), [memory for _, memory in allocated]

    def run(self, call: Call) -> Any:
        library = call.library or library_named("numpy")
        arguments, memory = self.arguments(call, library)
        self._check_written(call)
        stream, wait = 0, True
        if call.library and call.gpu != HOST:
            stream = call.library.stream(call.gpu)
            # Another library could free or change its array meanwhile.
            wait = not library.has_streams or any(
                library_of(it) is not library for it in call.arrays
            )
        self.plan.run(arguments, stream, wait)
        results = map(library.finish, memory)
        returned = [next(results) if leaf is Tensor else leaf for leaf in self.leaves]
        for number, result in zip(self.written, results, strict=True):
            call.arrays[number][...] = result
        return trees.unflatten(self.structure, iter(returned))

    def _check_written(self, call: Call) -> None:
        for number in self.written:
            start, end = _extent(call.located[number])
            others = (_extent(it) for at, it in enumerate(call.located) if at != number)
            if any(max(start, first) < min(end, last) for first, last in others):
                problem = "the function writes an array that shares memory with another"
                raise ArgumentError(problem, "pass a copy of one, or take both views inside it")


def _library(array: Any) -> Library:
    library = library_of(array)
    assert library
    return library


def _extent(located: Located) -> tuple[int, int]:
    (dtype, shape, strides, _, _), address, _ = located
    span = 0 if 0 in shape else 1 + sum((n - 1) * it for n, it in zip(shape, strides, strict=True))
    return address, address + span * dtype.itemsize


class Function:
    """What `jit` gives. Calling it runs a plan, which is compiled for each new kind of call."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        if unknown := options.keys() - {*_DEVICE_OPTIONS, *_PLAN_DEFAULTS}:
            known = ", ".join([*_DEVICE_OPTIONS, *_PLAN_DEFAULTS])
            raise ArgumentError(f"there is no option `{min(unknown)}`", f"use one of: {known}")
        functools.update_wrapper(self, function, updated=())
        self.function, self.options = function, options
        self._plans: dict[Hashable, Compiled] = {}
        self._plan_options: dict[_native.Device, _native.Options] = {}
        self._compiling = threading.RLock()

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if tracing.active():
            return self.function(*arguments, **named)
        call = _with_data(Call(arguments, named))
        return self._compiled(call).run(call)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def with_options(self, **options: Unpack[Options]) -> Function:
        """The same function with some options changed, and plans of its own."""
        return Function(self.function, self.options | options)

    def explain(self, *arguments: Any, **named: Any) -> reports.Explanation:
        """What runs where for these arguments, and why. A `Spec` may stand for an array."""
        return reports.Explanation(*self._compiled(Call(arguments, named)).plan.explain())

    def profile(self, *arguments: Any, **named: Any) -> reports.Profile:
        """Each task's time, against the device's limits. It changes no argument."""
        call = _with_data(Call(arguments, named))
        compiled = self._compiled(call)
        library = call.library or library_named("numpy")
        given, _results = compiled.arguments(call, library)
        _follow_their_stream(call.arrays)
        return reports.Profile(*compiled.plan.profile(given, 20))

    def bench(self, *arguments: Any, **named: Any) -> reports.Benchmark:
        """Checks and times every provider against the JIT. It changes no argument."""
        call = _with_data(Call(arguments, named))
        device = self._device(call)
        trace = Traced(self.function, device, call).trace
        for array in trace.captured:
            call.add(_library(array), array)
        _follow_their_stream(call.arrays)
        name = getattr(self.function, "__name__", "function")
        options = self._options(device)
        return reports.Benchmark(*trace.graph.bench(name, options, call.places(), call.located))

    def _device(self, call: Call) -> _native.Device:
        name, target = self.options.get("device"), self.options.get("target")
        if name is None and call.gpu != HOST:
            name = f"cuda:{call.gpu}"
        elif name is None and target is None:
            name = "cpu"
        return open_device(
            None if name == "best" else name, target, tuple(self.options.get("providers", ()))
        )

    def _options(self, device: _native.Device) -> _native.Options:
        given = {name: it for name, it in self.options.items() if name in _PLAN_DEFAULTS}
        return _native.Options(device, **(_PLAN_DEFAULTS | given))

    def _compiled(self, call: Call) -> Compiled:
        key = call.structure, call.kinds
        try:
            return self._find(key, call) or self._compile(key, call)
        except TypeError:
            for leaf, kind in zip(call.leaves, call.kinds, strict=True):
                if not isinstance(leaf, Hashable) and isinstance(kind, tuple) and len(kind) == 2:
                    problem = f"a {type(leaf).__name__} cannot be an argument"
                    help = "pass arrays, numbers and hashable values, in tuples, lists and dicts"
                    raise ArgumentError(problem, help) from None
            raise

    def _find(self, key: Hashable, call: Call) -> Compiled | None:
        found = self._plans.get(key)
        if found is None and call.floats:
            found = self._plans.get(_with_floats(key, call))
        return found if found and found.is_current() else None

    def _compile(self, key: Hashable, call: Call) -> Compiled:
        with self._compiling:
            if found := self._find(key, call):
                return found
            device = self._device(call)
            if device not in self._plan_options:
                self._plan_options[device] = self._options(device)
            traced = Traced(self.function, device, call)
            bindings = Bindings([self.function, *call.leaves])
            compiled = Compiled(traced, bindings, self._plan_options[device])
            self._plans[_with_floats(key, call) if compiled.fixes_floats else key] = compiled
            if len(self._plans) > KEPT_PLANS:
                del self._plans[next(iter(self._plans))]
            return compiled


def _with_floats(key: Hashable, call: Call) -> Hashable:
    # As text, since -0.0 == 0.0 and NaN equals nothing.
    return key, repr(call.floats)


def _with_data(call: Call) -> Call:
    if any(type(leaf) is Spec for leaf in call.leaves):
        raise ArgumentError("a `Spec` has no data to run on", "pass an array, or call `explain`")
    return call


# A run of nothing, after which the device's queue is behind the work that makes these arrays.
_follow_their_stream = Function(lambda arrays: None, {})


@overload
def jit(function: Callable[..., Any], /, **options: Unpack[Options]) -> Function: ...
@overload
def jit(**options: Unpack[Options]) -> Callable[[Callable[..., Any]], Function]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Compiles a function of arrays into one plan, on the device where the arrays are.

    It takes the arrays of NumPy, PyTorch, CuPy or JAX without a copy, and gives new ones of the
    same kind. Use it as `@jit`, or with `Options` as `@jit(tune="thorough")`.
    """
    if function is None:
        return lambda function: Function(function, options)
    return Function(function, options)


def bench(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> reports.Benchmark:
    """Checks and times `function` on every provider, against the JIT."""
    compiled = function if isinstance(function, Function) else jit(function)
    return compiled.bench(*arguments, **named)
