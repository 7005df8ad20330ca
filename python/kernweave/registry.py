"""The operations of Rust's registry, as Python functions."""

from __future__ import annotations

import difflib
import functools
import inspect
import keyword
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from .devices import open_device
from .dtypes import DType, dtype_of
from .errors import ArgumentError

if TYPE_CHECKING:
    from .tensor import Tensor
    from .tracing import Trace

_OPERAND_NAMES = "xyzuvw"


def trace() -> Trace:
    from .tracing import current

    return current()


@dataclass(frozen=True)
class Signature:
    name: str
    least_operands: int
    most_operands: int
    attributes: list[tuple[str, Any]]
    """Each with its default, or with None if it has none."""

    def bind(
        self, arguments: Iterable[Any], named: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """Tells operands from attributes, which follow them in the registry's order."""
        rest, names = list(arguments), [name for name, _ in self.attributes]
        named = {
            "to" if name == "dtype" and "to" in names else name: it for name, it in named.items()
        }
        if self.name == "einsum" and rest and isinstance(rest[0], str):
            named["equation"] = rest.pop(0)
        if self.most_operands > len(_OPERAND_NAMES) and rest and isinstance(rest[0], list | tuple):
            rest[:1] = rest[0]
        operands: list[Any] = []
        while rest and len(operands) < self.most_operands:
            if len(operands) >= self.least_operands and not hasattr(rest[0], "shape"):
                break
            operands.append(rest.pop(0))
        if len(rest) > len(names) or named.keys() & names[: len(rest)]:
            raise ArgumentError(f"`{self.name}` has too many arguments", f"write {self}")
        return operands, dict(zip(names, rest, strict=False)) | named

    def to_python(self) -> inspect.Signature:
        Parameter = inspect.Parameter
        required = _OPERAND_NAMES[: self.least_operands]
        parameters = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in required]
        kind: Any = Parameter.POSITIONAL_OR_KEYWORD
        if self.most_operands > self.least_operands:
            parameters.append(Parameter("more", Parameter.VAR_POSITIONAL))
            kind = Parameter.KEYWORD_ONLY
        parameters += [Parameter(name, kind, default=default) for name, default in self.attributes]
        return inspect.Signature(parameters)

    def __str__(self) -> str:
        return f"{python_name(self.name)}{self.to_python()}"


def python_name(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) else name


def _signatures(device: _native.Device) -> dict[str, Signature]:
    return {python_name(it[0]): Signature(*it) for it in _native.Graph(device).operations()}


@functools.cache
def standard() -> dict[str, Signature]:
    return _signatures(open_device("cpu"))


def _integers(value: Any) -> Iterator[int]:
    if isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim):
        for part in value:
            yield from _integers(part)
    else:
        yield operator.index(value)


def _setting(name: str, value: Any) -> Any:
    if name == "to" or isinstance(value, DType):
        return dtype_of(value)
    if name in ("shape", "axes"):
        value = [value]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, bool | int | float | str):
        return value
    if getattr(value, "is_number", False):
        return float(value)
    try:
        return list(_integers(value))
    except TypeError as error:
        problem = f"the attribute `{name}` cannot be {value!r}"
        raise ArgumentError(
            problem, "give a number, a list of integers, a type or a text"
        ) from error


def call(name: str, /, *operands: Any, **attributes: Any) -> list[Tensor]:
    """The results of any operation, by name. An attribute that is None has its default."""
    settings = {key: _setting(key, it) for key, it in attributes.items() if it is not None}
    return trace().call(name, operands, settings)


def apply(name: str, /, *operands: Any, **attributes: Any) -> Tensor:
    """As `call`, for an operation with one result."""
    return call(name, *operands, **attributes)[0]


def function(name: str) -> Callable[..., Any]:
    """The function for a standard operation, or for one of the providers' in the current trace."""
    from .tracing import active

    known = {} if name.startswith("_") else standard()
    if name not in known and not name.startswith("_") and (tracing := active()):
        known = _signatures(tracing.device)
    if name not in known:
        near = ", ".join(difflib.get_close_matches(name, known, cutoff=0.7))
        raise AttributeError(
            f"there is no operation `{name}`" + (near and f"; the nearest: {near}")
        )
    return _standard_function(name) if name in standard() else _function_of(known[name])


@functools.cache
def _standard_function(name: str) -> Callable[..., Any]:
    return _function_of(standard()[name])


def _function_of(signature: Signature) -> Callable[..., Any]:
    from .functions import jit

    def traced(*arguments: Any, **named: Any) -> Any:
        operands, attributes = signature.bind(arguments, named)
        results = call(signature.name, *operands, **attributes)
        return results[0] if len(results) == 1 else tuple(results)

    # Called on arrays, outside any trace, it is a function of one operation.
    compiled = jit(traced)

    def operation(*arguments: Any, **named: Any) -> Any:
        return compiled(*arguments, **named)

    operation.__name__ = operation.__qualname__ = python_name(signature.name)
    operation.__doc__ = f"The operation `{signature.name}`, which docs/operations.md describes."
    operation.__signature__ = signature.to_python()  # type: ignore[attr-defined]
    return operation
