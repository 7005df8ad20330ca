"""Element types, and their names in other libraries."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .errors import DTypeError

Kind = Literal["bool", "unsigned", "signed", "float", "complex"]


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type. Wherever one is asked for, its name or another library's type will do."""

    name: str
    common_name: str
    """As NumPy, PyTorch and JAX call it."""
    kind: Kind
    itemsize: int
    dlpack_code: int

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        try:
            return self is dtype_of(other)
        except DTypeError:
            return False

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype_of, (self.name,)

    @property
    def is_integer(self) -> bool:
        return self.kind in ("signed", "unsigned")

    @property
    def is_inexact(self) -> bool:
        return self.kind in ("float", "complex")

    @property
    def dlpack(self) -> tuple[int, int]:
        return self.dlpack_code, 8 * self.itemsize


bool_ = DType("bool", "bool", "bool", 1, 6)
i8, i16, i32, i64 = (DType(f"i{8 * n}", f"int{8 * n}", "signed", n, 0) for n in (1, 2, 4, 8))
u8, u16, u32, u64 = (DType(f"u{8 * n}", f"uint{8 * n}", "unsigned", n, 1) for n in (1, 2, 4, 8))
f8e4m3 = DType("f8e4m3", "float8_e4m3fn", "float", 1, 10)
f8e5m2 = DType("f8e5m2", "float8_e5m2", "float", 1, 12)
bf16 = DType("bf16", "bfloat16", "float", 2, 4)
f16, f32, f64 = (DType(f"f{8 * n}", f"float{8 * n}", "float", n, 2) for n in (2, 4, 8))
c32, c64 = (DType(f"c{4 * n}", f"complex{8 * n}", "complex", n, 5) for n in (8, 16))

ALL = (bool_, i8, i16, i32, i64, u8, u16, u32, u64, f8e4m3, f8e5m2, bf16, f16, f32, f64, c32, c64)
BY_NAME = {name: dtype for dtype in ALL for name in (dtype.name, dtype.common_name)}
BY_DLPACK = {dtype.dlpack: dtype for dtype in ALL}

_UNKNOWN_TO_NUMPY = (f8e4m3, f8e5m2, bf16)


def dtype_of(given: object) -> DType:
    """Kernweave's type for a name, or for a type of NumPy's, PyTorch's, CuPy's or JAX's."""
    if isinstance(given, DType):
        return given
    name = np.dtype(given).name if isinstance(given, type) else str(given).removeprefix("torch.")
    if name not in BY_NAME:
        known = ", ".join(dtype.name for dtype in ALL)
        raise DTypeError(f"there is no type {given!r}", f"use one of: {known}")
    return BY_NAME[name]


def promoted(a: DType, b: DType) -> DType:
    """The type that NumPy's operators compute in. The floats that it lacks go as f16 does."""
    if a is b:
        return a
    names = ("float16" if it in _UNKNOWN_TO_NUMPY else it.common_name for it in (a, b))
    common = BY_NAME[np.promote_types(*names).name]
    if common is not f16:
        return common
    floats = sorted((it for it in (a, b) if it.kind == "float"), key=lambda it: it.itemsize)
    return f32 if len(floats) == 2 and floats[0].itemsize == floats[1].itemsize else floats[-1]
