"""A function's graph and its plan, for one kind of call at one size."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from . import _native, tracing, trees
from .arrays import HOST, Layout, Library, dense_layout, library_of
from .bindings import Bindings
from .calls import Call
from .dtypes import DType
from .errors import ArgumentError, Error
from .families import Family
from .tensor import NeedsNumber, Tensor


class Interface(NamedTuple):
    """What a traced function takes besides its arguments, and what it gives."""

    captured: list[tuple[Library, Any, Layout]]
    fixes_floats: bool
    """Python looked at a float argument, so their values are part of the graph."""
    outputs: list[Layout]
    written: dict[int, tuple[DType, tuple[int, ...]]]
    """By input. Their new contents follow the outputs."""
    structure: trees.Structure
    leaves: list[Any]
    """Of what it returns, with the class `Tensor` in place of each output."""

    def add_captured(self, call: Call) -> None:
        for library, array, _ in self.captured:
            call.add(library, array)

    def captures_lie_as_traced(self) -> bool:
        return all(library.locate(array)[0] == layout for library, array, layout in self.captured)

    def arguments(self, call: Call) -> tuple[_native.Arguments, list[tuple[Library, Any]]]:
        """What a run is given, and the memory for its results. It adds to the `call`."""
        wanted = [(call.library, layout) for layout in self.outputs]
        self.add_captured(call)
        for number, (dtype, shape) in self.written.items():
            # Of the input's own library and device, since it is copied there.
            gpu = call.located[number][0].gpu
            wanted.append((call.libraries[number], dense_layout(dtype, shape, gpu)))
        outputs, allocated = [], []
        for library, layout in wanted:
            address, memory = library.allocate(layout)
            outputs.append((address, layout.gpu == HOST))
            allocated.append((library, memory))
        return (call.places, [] if self.fixes_floats else call.floats, outputs), allocated


def traced(
    function: Callable[..., Any], device: _native.Device, call: Call
) -> tuple[_native.Graph, Interface]:
    """Traces again whenever the function turns out to write an input or to look at a float."""
    written: frozenset[int] = frozenset()
    fixes_floats = False
    while True:
        trace = tracing.Trace(device, written)
        try:
            with trace.entered():
                return trace.graph, _trace(function, trace, call, fixes_floats)
        except tracing.WritesInput as write:
            written |= {write.number}
        except NeedsNumber:
            if fixes_floats:
                problem = "Python needs the value of an operation on numbers"
                raise ArgumentError(problem, "compute it with `math`") from None
            fixes_floats = True
        except Exception as error:
            # Code such as `np.sqrt(p)` or `p.is_integer()` fails on anything but a real float.
            if fixes_floats or not call.floats or isinstance(error, Error):
                raise
            fixes_floats = True


def _trace(
    function: Callable[..., Any], trace: tracing.Trace, call: Call, fixes_floats: bool
) -> Interface:
    def stand_in(leaf: Any, kind: Hashable) -> Any:
        if kind is float and not fixes_floats:
            return trace.scalar(float(leaf), is_argument=True)
        if isinstance(leaf, np.integer):
            return int(leaf)
        return trace.input(kind) if isinstance(kind, Layout) else leaf

    def is_output(leaf: Any) -> bool:
        return isinstance(leaf, Tensor) or library_of(leaf) is not None

    trace.locate()
    arguments, named = call.rebuilt(list(map(stand_in, call.leaves, call.kinds)))
    leaves: list[Any] = []
    structure = trees.flatten(function(*arguments, **named), leaves)
    for leaf in leaves:
        # It may hold tensors, which would never become arrays.
        if not is_output(leaf) and hasattr(leaf, "__dict__") and not isinstance(leaf, DType | Enum):
            problem = f"the function returns a {type(leaf).__name__}"
            raise ArgumentError(problem, "return tensors, in tuples, lists, dicts and dataclasses")
    outputs = list(map(trace.tensor, filter(is_output, leaves)))
    for number, output in enumerate([*outputs, *trace.written.values()]):
        trace.graph.output(f"output {number}", output.handle)
    return Interface(
        captured=trace.captured,
        fixes_floats=fixes_floats,
        outputs=[dense_layout(it.dtype, it.shape, call.gpu) for it in outputs],
        written={number: (it.dtype, it.shape) for number, it in trace.written.items()},
        structure=structure,
        leaves=[Tensor if is_output(leaf) else leaf for leaf in leaves],
    )


class Watch:
    """What a function read from outside, for all the sizes of one kind of call.

    It is renewed after each trace, so that what a trace itself changes, such as a cache of masks by
    length, does not make the other sizes stale.
    """

    def __init__(self) -> None:
        self.bindings = Bindings([])
        self.interface: Interface | None = None
        """The last trace's."""

    def renew(self, function: Callable[..., Any], call: Call) -> None:
        self.bindings = Bindings([function, *(it for it in call.leaves if not library_of(it))])

    def is_current(self) -> bool:
        have_moved = self.interface and not self.interface.captures_lie_as_traced()
        return not have_moved and self.bindings.are_unchanged()


class Compiled(NamedTuple):
    """A plan, and how to give it a call's arguments."""

    interface: Interface
    plan: _native.Plan
    watch: Watch
    family: Family | None
    """What it shares with the plans of other sizes, if its sizes are free."""

    def is_current(self) -> bool:
        """Whether tracing again would give the same graph, as far as can be told."""
        interface = self.interface
        if interface.captured and not interface.captures_lie_as_traced():
            return False
        return self.watch.bindings.are_unchanged()

    def run(self, call: Call) -> Any:
        interface, library, gpu = self.interface, call.library, call.gpu
        arguments, allocated = interface.arguments(call)
        for number in interface.written:
            call.check_writable(number)
        # Only one stream orders the run, and work on another could make, change or free an array.
        if has_other_streams := call.is_mixed or call.gpu != gpu:
            call.wait()
        wait = has_other_streams or not library.has_streams
        self.plan.run(arguments, 0 if gpu == HOST else library.stream(gpu), wait)
        results = iter([maker.finish(memory) for maker, memory in allocated])
        returned = [next(results) if leaf is Tensor else leaf for leaf in interface.leaves]
        for number in interface.written:
            call.arrays[number][...] = next(results)
        return trees.unflatten(interface.structure, iter(returned))
