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
from .calls import Call, Spec
from .devices import Bundling, Plugin, check_process, open_device
from .direct import MISSED, Shortcuts
from .errors import ArgumentError
from .families import Case, Families, Family
from .plans import Compiled, Interface, Watch, traced
from .recent import Recent
from .sizes import Numbers, Size
from .templates import Declared, Template, check_declaration, declared_sizes

if TYPE_CHECKING:
    from .providers import Provider

KEPT_PLANS = 64
KEPT_SIZES = 1024
"""Of plans with free sizes, all together."""
PROFILED_RUNS = 20


class Options(TypedDict, total=False):
    """What `jit` takes. docs/python.md describes each."""

    sizes: Declared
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
_OPTIONS = ("sizes", *_DEVICE_OPTIONS, *_PLAN_DEFAULTS)


class Function:
    """What `jit` gives. Calling it runs a plan, which is compiled for each new kind of call."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        if unknown := options.keys() - set(_OPTIONS):
            known = ", ".join(_OPTIONS)
            raise ArgumentError(f"there is no option `{min(unknown)}`", f"use one of: {known}")
        check_declaration(function, options.get("sizes", {}))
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
        self._fixed = Recent[Hashable, Compiled](KEPT_PLANS)
        self._free = Recent[Hashable, Compiled](KEPT_SIZES)
        self._ahead: dict[Family, dict[Hashable, Compiled]] = {}
        """It is replaced and never changed, so reading needs no lock."""
        self._kinds = Recent[Hashable, tuple[Watch, Families]](KEPT_PLANS)
        self._shortcuts = Shortcuts(KEPT_SIZES)
        self._plan_options: dict[_native.Device, _native.Options] = {}
        self._compiling = threading.RLock()

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if tracing.active():
            return self.function(*arguments, **named)
        check_process()
        shortcuts = self._shortcuts
        if shortcuts.known and not named and (result := shortcuts.run(arguments)) is not MISSED:
            return result
        call = Call(arguments, named).check_data()
        compiled = self._compiled(call)
        result = compiled.run(call)
        if not named:
            shortcuts.add(arguments, call, compiled)
        return result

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

    def plan_ahead(self, *arguments: Any, within: Sequence[Size] = (), **named: Any) -> None:
        """Traces and plans every combination of the declared `sizes` now, so that no call waits.

        The arguments are those of any one call, and nothing is run on them. A size that is named
        `within` takes only those lengths, as in `within=[Size("rows", 1, 128)]`. The plans are kept
        beside the recent ones. Calls from other threads wait until it returns.
        """
        if not isinstance(within, list | tuple) or not all(isinstance(it, Size) for it in within):
            help = 'give a list of sizes, as in `[Size("rows", 1, 128)]`'
            raise ArgumentError(f"`within` cannot be {within!r}", help)
        call = Call(arguments, named).check_data()
        call.refuse_capture("planning ahead may wait for the device", "plan before the capture")
        template, device = self._template(call), self._device(call)
        if not template.declared:
            help = 'declare them, as in `jit(sizes={"x": {0: Size("rows", 1, 4096)}})`'
            raise ArgumentError("these arguments have no declared sizes to plan ahead", help)

        def trace_at(numbers: Numbers) -> tuple[_native.Graph, tuple[Hashable, Interface]]:
            kinds = template.kinds(numbers)
            graph, interface = traced(self.function, device, call.with_kinds(kinds))
            return graph, (_key_for(interface, (call.structure, kinds), call), interface)

        with self._compiling:
            _, _, watch, family = self._compiled(call)
            if family is None:
                problem = "these arguments have a plan of fixed sizes"
                raise ArgumentError(problem, "give arrays that lie as those of the first call did")
            try:
                plans = family.plan_ahead(within, trace_at)
            finally:
                watch.renew(self.function, call)
            new = {key: Compiled(it, plan, watch, family) for plan, (key, it) in plans}
            self._ahead = self._ahead | {family: self._ahead.get(family, {}) | new}

    def explain(self, *arguments: Any, **named: Any) -> reports.Explanation:
        """What runs where for these arguments, and why. A `Spec` may stand for an array."""
        call = Call(arguments, named)
        compiled = self._compiled(call)
        if compiled.family is None:
            return reports.Explanation(*compiled.plan.explain(None))
        if call.has_data:
            given, _results = compiled.interface.arguments(call)
            return reports.Explanation(*compiled.plan.explain(given))
        with self._compiling:
            compiled.plan.prepare(None)
            return reports.Explanation(*compiled.plan.explain(None))

    def profile(self, *arguments: Any, **named: Any) -> reports.Profile:
        """Each task's time, against the device's limits. It changes no argument."""
        call = Call(arguments, named).check_data()
        compiled = self._compiled(call)
        given, _results = compiled.interface.arguments(call)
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

    def _families(self, device: _native.Device) -> Families:
        if device not in self._plan_options:
            self._plan_options[device] = self._options(device)
        # A bundle's plans must not depend on the order of the calls.
        return Families(self._plan_options[device], may_guess=self._bundling == Bundling())

    def _template(self, call: Call) -> Template:
        return Template(call, declared_sizes(self.function, self.options.get("sizes", {}), call))

    def _compiled(self, call: Call) -> Compiled:
        check_process()
        key: Hashable = call.structure, call.kinds
        if not call.has_data:
            key = key, *(tuple(it.sizes.items()) for it in call.leaves if isinstance(it, Spec))
        found = self._find(key, call)
        return found if found and found.is_current() else self._compile(key, call)

    def _find(self, key: Hashable, call: Call) -> Compiled | None:
        found = self._kept(key)
        return self._kept(_with_floats(key, call)) if found is None and call.floats else found

    def _kept(self, key: Hashable) -> Compiled | None:
        found = self._fixed.get(key) or self._free.get(key)
        return found or next((it[key] for it in self._ahead.values() if key in it), None)

    def _compile(self, key: Hashable, call: Call) -> Compiled:
        with self._compiling:
            if found := self._find(key, call):
                if found.is_current():
                    return found
                self._forget(found.watch)
            help = "call it once on such arguments before the capture"
            call.refuse_capture("the function is not compiled for these arguments", help)
            device, template = self._device(call), self._template(call)
            if (known := self._kinds.get(template.kind)) and not known[0].is_current():
                self._forget(known[0])
                known = None
            watch, families = self._kinds.put(
                template.kind, known or (Watch(), self._families(device))
            )
            compiled = self._plan(call, device, template, watch, families)
            key = _key_for(compiled.interface, key, call)
            (self._fixed if compiled.family is None else self._free).put(key, compiled)
            self._drop_unreachable()
            return compiled

    def _plan(
        self,
        call: Call,
        device: _native.Device,
        template: Template,
        watch: Watch,
        families: Families,
    ) -> Compiled:
        has_traced_others = False

        def graph_at(numbers: Numbers) -> _native.Graph:
            nonlocal has_traced_others
            has_traced_others = True
            return traced(self.function, device, call.with_kinds(template.kinds(numbers)))[0]

        try:
            graph, interface = traced(self.function, device, call)
            watch.interface = interface
        finally:
            watch.renew(self.function, call)
        kept = call.copy()

        @functools.cache
        def arguments() -> tuple[_native.Arguments | None, object]:
            return interface.arguments(kept) if call.has_data else (None, None)

        numbers, names, declared = tuple(template.numbers), template.names, template.declared
        case = Case(numbers, names, declared, graph, graph_at, lambda: arguments()[0])
        try:
            plan, family = families.plan(case, interface.fixes_floats and repr(call.floats))
        finally:
            if has_traced_others:
                watch.renew(self.function, call)
        return Compiled(interface, plan, watch, family)

    def _forget(self, watch: Watch) -> None:
        """All the sizes of a kind of call."""
        self._kinds.discard(lambda it: it[0] is watch)
        self._fixed.discard(lambda it: it.watch is watch)
        self._drop_unreachable()

    def _drop_unreachable(self) -> None:
        """The sizes and shortcuts that would keep a plan that was dropped or widened."""
        current = {it for _, families in self._kinds.values() for it in families.current()}
        self._free.discard(lambda it: it.family not in current)
        self._ahead = {family: it for family, it in self._ahead.items() if family in current}
        live = {id(it) for plans in (self._fixed, self._free) for it in plans.values()}
        self._shortcuts.known.discard(
            lambda it: id(it[1]) not in live and it[1].family not in self._ahead
        )


def _is_provider(value: object) -> bool:
    return isinstance(value, str | os.PathLike) or hasattr(value, "consider")


def _key_for(interface: Interface, key: Hashable, call: Call) -> Hashable:
    return _with_floats(key, call) if interface.fixes_floats else key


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
