"""Python's operators, with NumPy's promotion of types and its rounding of quotients."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import registry
from .dtypes import DType, bool_, c32, c64, f64, i8, i64, promoted, u64
from .errors import DTypeError
from .registry import apply

if TYPE_CHECKING:
    from .tensor import Tensor

_GENERALITY = {"bool": 0, "unsigned": 1, "signed": 1, "float": 2, "complex": 3}


def _type_of(operand: Any) -> tuple[DType, bool]:
    """Also whether it is a Python number, which follows a tensor of its kind."""
    if isinstance(operand, bool | int | float):
        return {bool: bool_, int: i64}.get(type(operand), f64), True
    return operand.dtype, operand.is_number


def common(a: Any, b: Any, at_least: Callable[[DType], DType] = lambda it: it) -> tuple[Any, Any]:
    """Both as operands of one type."""
    operands = [registry.trace().operand(it) for it in (a, b)]
    (first, is_number), (second, other_is_number) = map(_type_of, operands)
    if is_number == other_is_number:
        dtype = promoted(first, second)
    else:
        number, dtype = (first, second) if is_number else (second, first)
        if _GENERALITY[number.kind] > _GENERALITY[dtype.kind]:
            dtype = promoted(dtype, c32) if number is c64 and dtype.is_inexact else number
    dtype = at_least(dtype)

    def converted(operand: Any) -> Any:
        if isinstance(operand, bool):
            return operand if dtype is bool_ else int(operand)
        if isinstance(operand, int | float) or operand.dtype is dtype:
            return operand
        # The graph converts such a number itself, where a cast might be a launch.
        if operand.is_number and operand.dtype.is_inexact and not operand.is_cast:
            return operand
        cast = operand.astype(dtype)
        cast.is_number = operand.is_number
        return cast

    return converted(operands[0]), converted(operands[1])


def stacked(items: list[Any]) -> Tensor:
    """As `np.array` of a list of operands."""
    dtype = functools.reduce(promoted, (_type_of(it)[0] for it in items))
    return apply("stack", *(apply("cast", it, to=dtype) for it in items))


def narrowed(value: Tensor, dtype: DType) -> Tensor:
    """The result of an update such as `+=`, in its target's type."""
    if _GENERALITY[value.dtype.kind] > _GENERALITY[dtype.kind]:
        raise DTypeError(f"{dtype} cannot be updated with {value.dtype}", "write `x = x + y`")
    return value if value.dtype is dtype else value.astype(dtype)


def promoting(name: str, on_flags: str | None = None) -> Callable[[Any, Any], Tensor]:
    def operator(a: Any, b: Any) -> Tensor:
        a, b = common(a, b)
        are_flags = _type_of(a)[0] is _type_of(b)[0] is bool_
        return apply(on_flags if on_flags and are_flags else name, a, b)

    return operator


def comparing(name: str) -> Callable[[Any, Any], Tensor]:
    def operator(a: Any, b: Any) -> Tensor:
        a, b = map(registry.trace().operand, (a, b))
        (first, is_number), (second, other_is_number) = _type_of(a), _type_of(b)
        are_integers = first.is_integer and second.is_integer
        if is_number or other_is_number or not are_integers or promoted(first, second) is not f64:
            return apply(name, *common(a, b))
        # No integer type holds both, and f64 would round them. A negative one is the less.
        signed, signs = (b, (0, b)) if first is u64 else (a, (a, 0))
        unsigned = apply(name, a.astype(u64), b.astype(u64))
        return apply("where", signed < 0, apply(name, *signs), unsigned)

    return operator


def on_numbers(name: str) -> Callable[[Any, Any], Tensor]:
    return lambda a, b: apply(name, *common(a, b, _as_number))


def _as_number(dtype: DType) -> DType:
    return i8 if dtype is bool_ else dtype


add = promoting("add", on_flags="or")
multiply = promoting("mul", on_flags="and")


def true_divide(a: Any, b: Any) -> Tensor:
    return apply("div", *common(a, b, lambda it: it if it.is_inexact else f64))


def _remainder(a: Any, b: Any) -> tuple[Any, Any, Tensor, Tensor]:
    """The operands, the remainder with the sign of `a`, and where `b` has the other sign."""
    a, b = common(a, b, _as_number)
    rest = apply("rem", a, b)
    return a, b, rest, (rest != 0) & ((rest < 0) ^ (b < 0))


def modulo(a: Any, b: Any) -> Tensor:
    _, b, rest, signs_differ = _remainder(a, b)
    return apply("where", signs_differ, rest + b, rest)


def floor_divide(a: Any, b: Any) -> Tensor:
    a, b, rest, signs_differ = _remainder(a, b)
    quotient = apply("div", a, b)
    if rest.dtype.is_inexact:
        # The floor of the rounded quotient would make `1 // 0.1` ten, and it is nine.
        exact = apply("round", apply("div", apply("sub", a, rest), b))
        quotient = apply("where", b == 0, quotient, exact)
    return apply("where", signs_differ, quotient - 1, quotient)


def quotient_and_rest(a: Any, b: Any) -> Any:
    return floor_divide(a, b), modulo(a, b)
