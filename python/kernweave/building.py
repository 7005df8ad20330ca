"""What a traced function can do besides calling operations."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from . import registry, tracing
from .arrays import library_of
from .dtypes import f32
from .errors import ArgumentError
from .functions import jit
from .tensor import Constant, Tensor

Shape = int | Sequence[int]


@jit
def _full(shape: Shape, value: Any, dtype: object) -> Tensor:
    filled = registry.apply("broadcast", registry.apply("cast", value, to=dtype), shape=shape)
    return registry.apply("copy", filled)


def full(shape: Shape, value: Any, dtype: object = f32) -> Any:
    """A new tensor, with `value` in every element."""
    return _full(shape, value, dtype)


def zeros(shape: Shape, dtype: object = f32) -> Any:
    """A new tensor of zeros."""
    return full(shape, 0, dtype)


def ones(shape: Shape, dtype: object = f32) -> Any:
    """A new tensor of ones."""
    return full(shape, 1, dtype)


def _of_method(name: str) -> Callable[..., Any]:
    """A tensor's method, as a function that takes arrays too."""
    method = getattr(Tensor, name)

    @functools.wraps(method)
    def function(x: Any, /, *arguments: Any, **named: Any) -> Any:
        return method(tracing.current().tensor(x), *arguments, **named)

    return jit(function)


clip, ravel, squeeze, swapaxes = map(_of_method, ["clip", "ravel", "squeeze", "swapaxes"])


def constant(array: Any) -> Tensor:
    """A copy of `array` that never changes, so that providers may repack it once.

    Make it outside the function, and use it as an argument or from a closure.
    """
    library = library_of(array)
    if library is None:
        raise ArgumentError(f"a {type(array).__name__} cannot be a constant", "pass an array")
    with tracing.suspended():
        return Constant(library, library.locate(registry.function("copy")(array)))


def repeat_while(
    max_trips: int, condition: Callable[[], Any], body: Callable[[], object]
) -> Tensor:
    """Runs `body` while `condition` holds, on the device, and gives the number of trips.

    State passes from trip to trip by writes to tensors from outside, such as `x[...] = x / 2`.
    """
    if not 0 <= max_trips < 2**32:
        raise ArgumentError(f"a loop cannot have {max_trips} trips", "give a limit below 2**32")
    return tracing.current().repeat_while(max_trips, condition, body)


def when(condition: Any, body: Callable[[], object]) -> None:
    """Runs `body` if `condition` holds at this point of a run. Results leave it by writes."""
    tracing.current().when(condition, body)
