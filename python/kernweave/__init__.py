"""One task graph of JIT-compiled kernels and native-library calls, on the arrays that you hold.

>>> import numpy as np, kernweave as kw
>>> layer = kw.jit(lambda x, w: kw.relu(x @ w.T - 1))
>>> layer(np.ones((1, 3), np.float32), np.ones((2, 3), np.float32))
array([[2., 2.]], dtype=float32)

Every operation of the registry is a function of this module. docs/python.md is the manual.
"""

from collections.abc import Callable as _Callable
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from . import _native, registry
from .building import (
    clip,
    constant,
    full,
    ones,
    ravel,
    repeat_while,
    squeeze,
    swapaxes,
    when,
    zeros,
)
from .calls import Spec
from .dtypes import (
    DType,
    bf16,
    bool_,
    c32,
    c64,
    f8e4m3,
    f8e5m2,
    f16,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    u8,
    u16,
    u32,
    u64,
)  # fmt: skip
from .errors import (
    ArgumentError,
    DTypeError,
    Error,
    Fault,
    IndexingError,
    OutOfMemory,
    ShapeError,
    TracingError,
)
from .functions import Function, Options, bench, jit
from .named import Operation, operation
from .providers import Operand, Provider, provider
from .registry import call
from .reports import Benchmark, Explanation, Profile
from .sizes import Size
from .tensor import Tensor

if _TYPE_CHECKING:
    from .operations import *

__version__ = _native.VERSION

__all__ = [
    "ArgumentError", "Benchmark", "DType", "DTypeError", "Error", "Explanation", "Fault",
    "Function", "IndexingError", "Operand", "Operation", "Options", "OutOfMemory", "Profile",
    "Provider", "ShapeError", "Size", "Spec", "Tensor", "TracingError", "bench", "bf16", "bool_",
    "c32", "c64", "call", "clip", "constant", "f8e4m3", "f8e5m2", "f16", "f32", "f64", "full", "i8",
    "i16", "i32", "i64", "jit", "ones", "operation", "provider", "ravel", "repeat_while", "squeeze",
    "swapaxes", "u8", "u16", "u32", "u64", "when", "zeros",
]  # fmt: skip


def __getattr__(name: str) -> _Callable[..., _Any]:
    return registry.function(name)


def __dir__() -> list[str]:
    return [*__all__, *registry.standard()]
