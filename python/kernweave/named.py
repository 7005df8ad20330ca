"""Functions that become one named operation, for which providers can compete."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from . import _native, tracing
from .arrays import dense_layout
from .errors import ArgumentError
from .functions import jit
from .tensor import Number, Tensor


class _Recording(tracing.Trace):
    """Notes each call, for Rust to replay as the operation's decomposition."""

    def __init__(self, device: _native.Device) -> None:
        super().__init__(device)
        self.calls: list[tuple[str, list[_native.Operand], dict[str, Any]]] = []

    def _call(
        self, name: str, operands: Sequence[Tensor | Number], attributes: Mapping[str, Any]
    ) -> list[Tensor]:
        self.calls.append((name, list(map(tracing.native_operand, operands)), dict(attributes)))
        return super()._call(name, operands, attributes)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise ArgumentError(
            "an operation computes only from its tensor arguments and literals",
            "pass arrays as arguments, and keep writes, loops and other `operation`s outside it",
        )

    scalar = assign = repeat_while = when = define = _capture = _check_writable = _refuse


class Operation:
    """What `operation` gives."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.function, self.name = function, function.__name__
        self.settings: dict[str, dict[str, Any]] = {}
        """The keyword arguments of each trace, by its key."""
        self._compiled = jit(self._traced)

    def __call__(self, *operands: Any, **settings: Any) -> Any:
        return self._compiled(*operands, **settings)

    def _traced(self, *operands: Any, **settings: Any) -> Any:
        trace = tracing.current()
        tensors = [trace.tensor(it) for it in operands]
        if any(tensor.is_number for tensor in tensors):
            raise ArgumentError(f"`{self.name}` is given a number", "pass it by keyword")
        settings = {name: self._setting(name, it) for name, it in settings.items()}
        recording = _Recording(trace.device)
        with recording.entered():
            layouts = [dense_layout(it.dtype, it.shape) for it in tensors]
            returned = self.function(*[recording.input(it) for it in layouts], **settings)
            is_several = isinstance(returned, tuple | list)
            results = list(map(recording.tensor, returned if is_several else [returned]))
        body = recording.calls, [(it.handle, it.dtype, it.shape) for it in results]
        key = hashlib.sha256(repr((body, settings)).encode()).hexdigest()
        self.settings[key] = settings
        trace.define(self.name, key, body)
        results = trace.call(self.name, tensors, {"body": key})
        return tuple(results) if is_several else results[0]

    @staticmethod
    def _setting(name: str, value: Any) -> Any:
        if isinstance(value, Tensor) and not value.is_number:
            raise ArgumentError(f"the keyword argument `{name}` is a tensor", "pass it by position")
        return float(value) if isinstance(value, Tensor) else value


def operation(function: Callable[..., Any]) -> Operation:
    """Names a function of tensors, so that a `provider` can offer to run it whole.

    Its body says what it means: that runs wherever no provider wins, and is what each is checked
    and timed against. Tensors are passed by position, and settings by keyword.
    """
    return Operation(function)
