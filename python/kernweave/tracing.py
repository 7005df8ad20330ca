"""The graph that a traced function is adding to."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from . import _native, operators
from .arrays import HOST, Layout, Library, library_of
from .dtypes import BY_NAME
from .errors import ArgumentError, TracingError
from .tensor import Constant, NeedsNumber, Number, Tensor

_PACKAGE = os.path.dirname(__file__) + os.sep

# The operations that name their operand's memory anew.
_VIEWS = frozenset(["broadcast", "diagonal", "index", "permute", "reshape", "slice", "transpose"])

_current: ContextVar[Trace | None] = ContextVar("kernweave_trace", default=None)


class WritesInput(BaseException):
    """Asks for another trace, with a copy of this input. No `except Exception` stops it."""

    def __init__(self, number: int) -> None:
        self.number = number


def active() -> Trace | None:
    return _current.get()


@contextlib.contextmanager
def _within(trace: Trace | None) -> Iterator[None]:
    token = _current.set(trace)
    try:
        yield
    finally:
        _current.reset(token)


def suspended() -> contextlib.AbstractContextManager[None]:
    """Inside it, operations run at once on arrays."""
    return _within(None)


def current() -> Trace:
    if (trace := _current.get()) is None:
        raise TracingError(
            "a tensor is used outside the function that it was traced in",
            "return it from the `jit` function, which gives an array for it",
        )
    return trace


class _FloatArgument(Tensor):
    """Notices the ways of looking at a float that would otherwise quietly see a tensor."""

    def _look(self) -> None:
        if active() is self.trace and not sys._getframe(2).f_code.co_filename.startswith(_PACKAGE):
            raise NeedsNumber

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` asks for."""
        self._look()
        return Tensor

    def __hash__(self) -> int:
        self._look()
        return id(self)

    def __repr__(self) -> str:
        self._look()
        return super().__repr__()


class Trace:
    """One run of a user's function on tensors."""

    def __init__(self, device: _native.Device, written: frozenset[int] = frozenset()) -> None:
        self.device = device
        self.graph = _native.Graph(device)
        self.captured: list[tuple[Library, Any, Layout]] = []
        """The arrays that are inputs and no arguments. They follow those that are."""
        self.written: dict[int, Tensor] = {}
        """By input: the copy that takes the function's writes."""
        self.place: tuple[str, int] | None = None
        """The line to blame, in place of the caller's."""
        self._to_copy = written
        self._known: dict[int, tuple[object, Tensor]] = {}
        self._inputs = self._scalars = 0

    def entered(self) -> contextlib.AbstractContextManager[None]:
        return _within(self)

    def input(self, layout: Layout) -> Tensor:
        number, (dtype, shape, strides, gpu, alignment) = self._inputs, layout
        if gpu != HOST and self.device.name.partition("@")[0] != f"cuda:{gpu}":
            problem = f"an array is on cuda:{gpu}, and the function runs on {self.device.name}"
            raise ArgumentError(problem, "move the array, or give `jit` that `device`")
        self._inputs += 1
        tensor = self._tensor(self.graph.input(f"input {number}", dtype, shape, strides, alignment))
        if number in self._to_copy:
            # In its own order, which decides whether a reshape of it is a view.
            order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
            copy = self.call("copy", [tensor.transpose(order)], {})[0]
            back = [order.index(axis) for axis in range(len(shape))]
            return self.written.setdefault(number, copy.transpose(back))
        tensor.input_number = number
        return tensor

    def scalar(self, value: Number | complex, *, is_argument: bool = False) -> Tensor:
        self._scalars += 1
        given = (value.real, value.imag) if isinstance(value, complex) else value
        described = self.graph.scalar(f"number {self._scalars}", given, is_argument)
        tensor = self._tensor(described, _FloatArgument if is_argument else Tensor)
        tensor.is_number = True
        return tensor

    def operand(self, value: Any) -> Tensor | Number:
        """What `value` is in this graph: a tensor of its own, or a literal."""
        if isinstance(value, Tensor) and value.trace is self:
            return value
        if isinstance(value, bool | int | float):
            return value
        if isinstance(value, complex):
            return self.scalar(value)
        if isinstance(value, Tensor) and not isinstance(value, Constant):
            problem = "a tensor is of another trace"
            raise TracingError(problem, "pass it as an argument, and keep none between calls")
        if isinstance(value, list | tuple) and _holds_tensor(value):
            return operators.stacked([self.operand(it) for it in value])
        if isinstance(value, list | tuple | range):
            value = np.asarray(value)
        if id(value) not in self._known:
            self._known[id(value)] = value, self._capture(value)
        return self._known[id(value)][1]

    def _capture(self, value: Any) -> Tensor:
        if isinstance(value, Constant):
            if self.device not in value.on_devices:
                (dtype, shape, _, gpu, _), address, owner = value.located
                made = self.device.constant((address, gpu == HOST), dtype, shape, owner)
                value.on_devices.setdefault(self.device, made)
            return self._tensor(self.graph.constant(value.on_devices[self.device]))
        if (library := library_of(value)) is None:
            problem = f"a {type(value).__name__} cannot be an operand"
            raise ArgumentError(problem, "pass a tensor, an array or a number")
        layout = library.locate(value)[0]
        self.captured.append((library, value, layout))
        return self.input(layout)

    def call(self, name: str, values: Sequence[Any], attributes: Mapping[str, Any]) -> list[Tensor]:
        self.locate()
        operands = [self.operand(value) for value in values]
        tensors = [it for it in operands if isinstance(it, Tensor)]
        if not tensors and name not in ("cast", "bitcast"):
            # The graph would compute on literals in f32, and `sqrt(2)` may meet an f64.
            operands = [it if isinstance(it, bool) else self.scalar(float(it)) for it in operands]
        if name == "assign_at" and tensors:
            self._check_writable(tensors[0])
        results = self._call(name, operands, attributes)
        for result in results:
            if name in _VIEWS and tensors:
                result.input_number, result.is_copy = tensors[0].input_number, tensors[0].is_copy
            is_of_numbers = bool(operands) and all(it.is_number for it in tensors)
            result.is_number = is_of_numbers and not result.shape and name != "cast"
            result.is_cast = name == "cast" or any(it.is_cast for it in tensors)
            keeps_kind = name in _VIEWS or name in ("copy", "cast")
            is_of_scalar = bool(tensors) and tensors[0].is_scalar
            result.is_scalar = not result.shape and (is_of_scalar or not keeps_kind)
        return results

    def _call(
        self, name: str, operands: Sequence[Tensor | Number], attributes: Mapping[str, Any]
    ) -> list[Tensor]:
        described = self.graph.call(name, [native_operand(it) for it in operands], dict(attributes))
        return [self._tensor(it) for it in described]

    def assign(self, target: Tensor, source: Any) -> None:
        self.locate()
        target = self.tensor(target)
        self._check_writable(target)
        self.graph.assign(target.handle, native_operand(self.operand(source)))

    def repeat_while(
        self, max_trips: int, condition: Callable[[], Any], body: Callable[[], object]
    ) -> Tensor:
        def run_body() -> None:
            body()

        self.locate()
        test = lambda: self.tensor(condition()).handle  # noqa: E731
        return self._tensor(self.graph.repeat_while(max_trips, test, run_body))

    def when(self, condition: Any, body: Callable[[], object]) -> None:
        self.locate()
        self.graph.when(self.tensor(condition).handle, body)

    def define(self, name: str, key: str, body: _native.Body) -> None:
        self.graph.define(name, key, body)

    def tensor(self, value: Any) -> Tensor:
        operand = self.operand(value)
        return operand if isinstance(operand, Tensor) else self.scalar(operand)

    def locate(self) -> None:
        """Lays what follows to the user's line."""
        frame = sys._getframe()
        while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
            frame = frame.f_back
        self.graph.locate(*(self.place or (frame.f_code.co_filename, frame.f_lineno or 0)))

    def _tensor(self, described: _native.Described, kind: type[Tensor] = Tensor) -> Tensor:
        handle, dtype, shape = described
        return kind(self, handle, BY_NAME[dtype], tuple(shape))

    @staticmethod
    def _check_writable(target: Tensor) -> None:
        if target.is_copy:
            raise ArgumentError(
                "one element, a complex number's part and a slice with a negative step are copies, "
                "so a write would not reach their source",
                "write `x[…] = …`, or work on a `.copy()`",
            )
        if target.input_number is not None:
            raise WritesInput(target.input_number)


def _holds_tensor(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_tensor, value))
    return isinstance(value, Tensor) and not value.is_number


def native_operand(operand: Tensor | Number) -> _native.Operand:
    return (operand.handle,) if isinstance(operand, Tensor) else operand
