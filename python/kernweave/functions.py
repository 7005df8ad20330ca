"""Functions that are traced, compiled and run on arrays."""

from __future__ import annotations

import functools
import os
import sys
import threading
import types
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

from . import _native, reports, tracing
from .arrays import HOST
from .calls import Call
from .devices import Bundling, Plugin, check_process, open_device
from .errors import ArgumentError
from .plans import Compiled, traced

if TYPE_CHECKING:
    from .providers import Provider

KEPT_PLANS = 64
PROFILED_RUNS = 20


class Options(TypedDict, total=False):
    """What `jit` takes. docs/python.md describes each."""

    device: str | None
    target: str | None
    providers: Sequence[Provider | Plugin]
    bundle: str | os.PathLike[str] | None
    save_bundle: str | os.PathLike[str] | None
    compile: bool
    pin: str | None
    tune: Literal["off", "quick", "thorough"]
    profile: Literal["default", "fast", "debug", "repro"]
    fuse: bool
    capture: bool
    tf32: bool
    memory_limit: int | None


_DEVICE_OPTIONS = ("device", "target", "providers", *Bundling._fields)
_PLAN_DEFAULTS: dict[str, Any] = {
    "pin": None,
    "tune": "quick",
    "profile": "default",
    "fuse": True,
    "capture": True,
    "tf32": False,
    "memory_limit": None,
}


class Function:
    """What `jit` gives. Calling it runs a plan, which is compiled for each new kind of call."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        if unknown := options.keys() - {*_DEVICE_OPTIONS, *_PLAN_DEFAULTS}:
            known = ", ".join([*_DEVICE_OPTIONS, *_PLAN_DEFAULTS])
            raise ArgumentError(f"there is no option `{min(unknown)}`", f"use one of: {known}")
        providers = options.get("providers", ())
        if not isinstance(providers, list | tuple) or not all(map(_is_provider, providers)):
            help = "give a list of plugins' paths, and of functions under `@provider`"
            raise ArgumentError(f"`providers` cannot be {providers!r}", help)
        files = options.get("bundle"), options.get("save_bundle")
        if not all(isinstance(it, str | os.PathLike | None) for it in files):
            raise ArgumentError("a bundle is not named by a path", "give a text or a `Path`")
        # A file is opened only at a call, which may be in another folder.
        bundle, saved = (None if it is None else os.path.abspath(it) for it in files)
        self._bundling = Bundling(bundle, saved, options.get("compile", True))
        functools.update_wrapper(self, function, updated=())
        self.function, self.options = function, options
        self._plans: dict[Hashable, Compiled] = {}
        self._plan_options: dict[_native.Device, _native.Options] = {}
        self._compiling = threading.RLock()

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if tracing.active():
            return self.function(*arguments, **named)
        call = Call(arguments, named).check_data()
        return self._compiled(call).run(call)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        # As a decorator, it has taken the name by which its function would be pickled.
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return Function, (self.function, self.options)

    def with_options(self, **options: Unpack[Options]) -> Function:
        """The same function with some options changed, and plans of its own."""
        return Function(self.function, self.options | options)

    def explain(self, *arguments: Any, **named: Any) -> reports.Explanation:
        """What runs where for these arguments, and why. A `Spec` may stand for an array."""
        return reports.Explanation(*self._compiled(Call(arguments, named)).plan.explain())

    def profile(self, *arguments: Any, **named: Any) -> reports.Profile:
        """Each task's time, against the device's limits. It changes no argument."""
        call = Call(arguments, named).check_data()
        compiled = self._compiled(call)
        given, _results = compiled.arguments(call)
        call.wait()
        return reports.Profile(*compiled.plan.profile(given, PROFILED_RUNS))

    def bench(self, *arguments: Any, **named: Any) -> reports.Benchmark:
        """Checks and times every provider against the JIT. It changes no argument."""
        call = Call(arguments, named).check_data()
        device = self._device(call)
        graph, interface = traced(self.function, device, call)
        interface.add_captured(call)
        call.wait()
        name, options = getattr(self.function, "__name__", "function"), self._options(device)
        return reports.Benchmark(*graph.bench(name, options, call.places, call.located))

    def _device(self, call: Call) -> _native.Device:
        check_process()
        name, target = self.options.get("device"), self.options.get("target")
        if name is None and call.gpu != HOST:
            name = f"cuda:{call.gpu}"
        elif name is None and target is None:
            name = "cpu"
        providers: Any = tuple(self.options.get("providers", ()))
        return open_device(None if name == "best" else name, target, providers, self._bundling)

    def _options(self, device: _native.Device) -> _native.Options:
        given: dict[str, Any] = {
            name: self.options.get(name, it) for name, it in _PLAN_DEFAULTS.items()
        }
        return _native.Options(device, **given)

    def _compiled(self, call: Call) -> Compiled:
        check_process()
        key = call.structure, call.kinds
        return self._find(key, call) or self._compile(key, call)

    def _find(self, key: Hashable, call: Call) -> Compiled | None:
        found = self._plans.get(key)
        if found is None and call.floats:
            found = self._plans.get(_with_floats(key, call))
        return found if found and found.is_current() else None

    def _compile(self, key: Hashable, call: Call) -> Compiled:
        with self._compiling:
            if found := self._find(key, call):
                return found
            help = "call it once on such arguments before the capture"
            call.refuse_capture("the function is not compiled for these arguments", help)
            device = self._device(call)
            if device not in self._plan_options:
                self._plan_options[device] = self._options(device)
            compiled = Compiled(self.function, device, self._plan_options[device], call)
            self._plans.pop(key, None)
            self._plans[_with_floats(key, call) if compiled.interface.fixes_floats else key] = (
                compiled
            )
            if len(self._plans) > KEPT_PLANS:
                del self._plans[next(iter(self._plans))]
            return compiled


def _is_provider(value: object) -> bool:
    return isinstance(value, str | os.PathLike) or hasattr(value, "consider")


def _with_floats(key: Hashable, call: Call) -> Hashable:
    # As text, since -0.0 == 0.0 and NaN equals nothing.
    return key, repr(call.floats)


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
