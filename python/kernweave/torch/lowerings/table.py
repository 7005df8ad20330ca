"""The table of lowerings, and PyTorch's rules for types and numbers.

A lowering is given the `Result` that PyTorch promises (the first, of several), and then every
argument of the operation's schema, by position. What it returns is cast to the promised type. Of
several results, it may give functions for those that are seldom used, and leave out the last.
It refuses by raising `Unsupported`, or by any error of Kernweave's. An empty result needs none.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from ...dtypes import ALL, DType, bool_, f32
from ...registry import apply
from ...tensor import Number, Tensor

Lowering = TypeVar("Lowering", bound=Callable[..., Any])
Operand = Tensor | Number
Results = Sequence[Tensor | Callable[[], Tensor]]

# Kernweave's 8-bit floats saturate where PyTorch's overflow, and it has no lazy conjugates.
DTYPES: dict[torch.dtype, DType] = {
    getattr(torch, it.common_name): it
    for it in ALL
    if it.kind != "complex" and not it.name.startswith("f8")
}
TORCH_DTYPES = {ours: theirs for theirs, ours in DTYPES.items()}

_TABLE: dict[str, Callable[..., Any]] = {}


class Unsupported(Exception):
    """PyTorch has to run the operation, for this reason."""


class Result(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]


def lowers(*names: str) -> Callable[[Lowering], Lowering]:
    """Each name is of one overload, as `max.dim`, or of all the others, as `max`."""

    def register(lowering: Lowering) -> Lowering:
        for name in names:
            _TABLE[name if name.startswith("prims.") else f"aten.{name}"] = lowering
        return lowering

    return register


def lowers_each(lowering: Callable[..., Any], names: Mapping[str, str]) -> None:
    """By ATen's name: Kernweave's, which the lowering is given before its other arguments."""
    for theirs, ours in names.items():
        lowers(theirs)(functools.partial(lowering, ours))


def lowering_of(operation: object) -> Callable[..., Any] | None:
    if not isinstance(operation, torch._ops.OpOverload):
        return None
    return _TABLE.get(str(operation)) or _TABLE.get(str(operation.overloadpacket))


def opmath(dtype: DType) -> DType:
    """The type that PyTorch computes in."""
    return f32 if dtype.kind == "float" and dtype.itemsize < 4 else dtype


def literal(number: Number, dtype: DType) -> Number:
    """The number as `dtype` holds it: wrapped or rounded, where Kernweave would refuse it."""
    if isinstance(number, complex):
        raise Unsupported("it has a complex number")
    if dtype is bool_:
        return bool(number)
    if dtype.kind == "float":
        return (
            torch.tensor(float(number), dtype=torch.float64, device="cpu")
            .to(TORCH_DTYPES[dtype])
            .item()
        )
    if not math.isfinite(number):
        raise Unsupported(f"{number} is no integer")
    least = torch.iinfo(TORCH_DTYPES[dtype]).min
    return (int(number) - least) % (1 << 8 * dtype.itemsize) + least


def cast(value: Operand, dtype: DType) -> Tensor:
    if not isinstance(value, Tensor):
        return apply("cast", literal(value, dtype), to=dtype)
    if value.dtype is dtype:
        return value
    if dtype is bool_:
        return apply("ne", value, 0)
    if value.dtype.kind == "float" and dtype.is_integer and dtype.itemsize < 4:
        # PyTorch wraps where Kernweave saturates.
        value = apply("cast", value, to="i32")
    return apply("cast", value, to=dtype)


def widened(x: Tensor) -> Tensor:
    return cast(x, opmath(x.dtype))


def operands(dtype: DType, *values: Operand) -> list[Any]:
    """For arithmetic in `dtype`. A number, or a wider tensor, keeps the precision of `opmath`."""
    tensors = [it for it in values if isinstance(it, Tensor)]
    if not tensors:
        return [cast(it, opmath(dtype)) for it in values]
    if any(it.dtype.kind == "float" and it.dtype is not dtype for it in tensors):
        dtype = opmath(dtype)
    return [
        cast(it, dtype) if isinstance(it, Tensor) else literal(it, opmath(dtype)) for it in values
    ]


def promoted(a: Operand, b: Operand) -> DType:
    """The type that PyTorch compares in."""

    def stand_in(value: Operand) -> Any:
        if not isinstance(value, Tensor):
            return value
        return torch.empty([1] * value.ndim, dtype=TORCH_DTYPES[value.dtype], device="cpu")

    dtype = torch.result_type(stand_in(a), stand_in(b))
    if dtype not in DTYPES:
        raise Unsupported(f"it computes in {dtype}")
    return DTYPES[dtype]


def broadcast(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x if x.shape == tuple(shape) else apply("broadcast", x, shape=shape)


def filled(out: Result, value: Operand) -> Tensor:
    return broadcast(cast(value, out.dtype), out.shape)


def with_axis(x: Tensor) -> Tensor:
    """PyTorch lets a tensor with no axes be indexed and reduced along axis 0."""
    return x if x.shape else x.reshape(1)


def narrow(x: Tensor, axis: int, start: int, end: int, step: int = 1) -> Tensor:
    return apply("slice", x, axis=axis, start=start, end=end, step=step)
