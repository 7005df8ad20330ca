"""Arithmetic, comparisons and functions of single elements."""

from typing import Any

from ... import operators
from ...dtypes import BY_NAME, bool_
from ...registry import apply
from ...tensor import Number, Tensor
from .table import (
    Operand,
    Result,
    Unsupported,
    cast,
    literal,
    lowers,
    lowers_each,
    operands,
    opmath,
    promoted,
)

# These take operands of the result's type.
_SAME_NAMES = [
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "copysign", "cos", "cosh", "erf",
    "exp", "exp2", "hardswish", "hypot", "log", "log10", "log2", "maximum", "minimum", "mul",
    "neg", "relu", "rsqrt", "sigmoid", "silu", "sin", "sinh", "sqrt", "tan", "tanh",
]  # fmt: skip
_DIRECT = {name: name for name in _SAME_NAMES} | {
    "expm1": "exp_m1",
    "log1p": "ln_1p",
    "reciprocal": "recip",
    "fmod": "rem",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
    "bitwise_not": "not",
    "bitwise_left_shift": "shl",
    "bitwise_right_shift": "shr",
    "__lshift__": "shl",
    "__rshift__": "shr",
}
_ROUNDINGS = {
    "ceil": "ceil",
    "floor": "floor",
    "trunc": "trunc",
    "round.default": "round_ties_even",
}
_ON_FLAGS = {"add": "or", "mul": "and", "maximum": "or", "minimum": "and"}
_POWERS = {0.5: "sqrt", -0.5: "rsqrt", -1: "recip"}


def direct(name: str, out: Result, *values: Operand) -> Tensor:
    name = _ON_FLAGS.get(name, name) if out.dtype is bool_ else name
    return apply(name, *operands(out.dtype, *values))


def _rounding(name: str, out: Result, x: Tensor) -> Tensor:
    return apply(name, x) if x.dtype.kind == "float" else x


def _comparison(name: str, out: Result, a: Operand, b: Operand) -> Tensor:
    dtype = promoted(a, b)
    return apply(
        name, cast(a, dtype), cast(b, dtype) if isinstance(b, Tensor) else literal(b, dtype)
    )


def _logical(name: str, out: Result, *values: Tensor) -> Tensor:
    return apply(name, *(cast(it, bool_) for it in values))


def _test(name: str, out: Result, x: Tensor) -> Tensor:
    return apply(name, x) if x.dtype.kind == "float" else apply("ne", x, x)


lowers_each(direct, _DIRECT)
lowers_each(_rounding, _ROUNDINGS)
lowers_each(_comparison, {name: name for name in ["eq", "ne", "lt", "le", "gt", "ge"]})
lowers_each(_logical, {f"logical_{name}": name for name in ["and", "or", "xor", "not"]})
lowers_each(_test, {"isnan": "is_nan", "isinf": "is_infinite"})


def scaled(out: Result, x: Operand, factor: Number) -> Operand:
    if factor == 1:
        return x
    return direct("mul", out, x, factor) if isinstance(x, Tensor) else x * factor


@lowers("add")
def add(out: Result, a: Operand, b: Operand, alpha: Number = 1) -> Tensor:
    if alpha != 1:
        out = out._replace(dtype=opmath(out.dtype))
    return direct("add", out, a, scaled(out, b, alpha))


@lowers("sub")
def sub(out: Result, a: Operand, b: Operand, alpha: Number) -> Tensor:
    if alpha != 1:
        out = out._replace(dtype=opmath(out.dtype))
    return direct("sub", out, a, scaled(out, b, alpha))


@lowers("prims.fma")
def fma(out: Result, a: Operand, b: Operand, c: Operand) -> Tensor:
    """Dynamo writes it for `addcmul_` and the like, whose own kernels may round twice."""
    out = out._replace(dtype=opmath(out.dtype))
    return direct("add", out, direct("mul", out, a, b), c)


@lowers("div", "true_divide")
def div(out: Result, a: Operand, b: Operand, rounding: str | None = None) -> Tensor:
    if rounding == "floor":
        return floor_divide(out, a, b)
    quotient = direct("div", out, a, b)
    return _rounding("trunc", out, quotient) if rounding else quotient


def _in_opmath(out: Result, *values: Operand) -> list[Tensor]:
    return [cast(it, opmath(out.dtype)) for it in values]


@lowers("floor_divide")
def floor_divide(out: Result, a: Operand, b: Operand) -> Tensor:
    return operators.floor_divide(*_in_opmath(out, a, b))


@lowers("remainder")
def remainder(out: Result, a: Operand, b: Operand) -> Tensor:
    return operators.modulo(*_in_opmath(out, cast(a, out.dtype), cast(b, out.dtype)))


@lowers("pow")
def power(out: Result, base: Operand, exponent: Operand) -> Tensor:
    is_float = out.dtype.kind == "float"
    if not isinstance(exponent, Tensor):
        if exponent in (1, 2, 3) or (not is_float and exponent >= 0):
            return apply("pow", cast(base, out.dtype), int(exponent))
        if is_float and exponent in _POWERS:
            return direct(_POWERS[exponent], out, base)
    if not is_float:
        raise Unsupported("an integer's exponent is a tensor, or negative")
    return direct("powf", out, base, exponent)


@lowers("fmax")
def fmax(out: Result, a: Tensor, b: Tensor, name: str = "maximum") -> Tensor:
    a, b = cast(a, out.dtype), cast(b, out.dtype)
    return where(
        out, apply("ne", a, a), b, where(out, apply("ne", b, b), a, direct(name, out, a, b))
    )


@lowers("fmin")
def fmin(out: Result, a: Tensor, b: Tensor) -> Tensor:
    return fmax(out, a, b, "minimum")


@lowers("abs")
def absolute(out: Result, x: Tensor) -> Tensor:
    return x if x.dtype.kind in ("bool", "unsigned") else apply("abs", x)


@lowers("sign")
def sign(out: Result, x: Tensor) -> Tensor:
    return x if x.dtype is bool_ else cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


@lowers("signbit")
def signbit(out: Result, x: Tensor) -> Tensor:
    if x.dtype.kind == "float":
        x = apply("bitcast", x, to=BY_NAME[f"i{8 * x.dtype.itemsize}"])
    return x < 0


@lowers("gelu")
def gelu(out: Result, x: Tensor, approximate: str) -> Tensor:
    return apply("gelu_tanh" if approximate == "tanh" else "gelu", x)


@lowers("clamp", "clamp_min")
def clamp(out: Result, x: Tensor, least: Any, most: Any = None) -> Tensor:
    for name, bound in (("maximum", least), ("minimum", most)):
        if bound is not None:
            x = direct(name, out, x, cast(bound, out.dtype))
    return x


@lowers("clamp_max")
def clamp_max(out: Result, x: Tensor, most: Operand) -> Tensor:
    return clamp(out, x, None, most)


@lowers("where.self")
def where(out: Result, condition: Tensor, a: Operand, b: Operand) -> Tensor:
    return apply("where", cast(condition, bool_), cast(a, out.dtype), cast(b, out.dtype))


@lowers("masked_fill")
def masked_fill(out: Result, x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return where(out, mask, value, x)
