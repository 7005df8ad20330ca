"""The values that a traced function computes with."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from . import indexing, operators, registry
from .dtypes import DType
from .errors import ShapeError, TracingError

if TYPE_CHECKING:
    from .arrays import Library, Located
    from .tracing import Trace

Number = bool | int | float
Operator = Callable[["Tensor", Any], "Tensor"]


class NeedsNumber(BaseException):
    """The function must be traced again, with its float arguments as plain numbers."""


def _forward(operator: Callable[[Any, Any], Tensor]) -> Operator:
    return lambda self, other: operator(self, other)


def _reflected(operator: Callable[[Any, Any], Tensor]) -> Operator:
    return lambda self, other: operator(other, self)


def _in_place(operator: Callable[[Any, Any], Tensor]) -> Operator:
    def update(self: Tensor, other: Any) -> Tensor:
        result = operator(self, other)
        # Python's numbers cannot change, nor can those that NumPy gives by value.
        if self.is_number or self.is_scalar or (self.is_copy and not self.shape):
            return result
        self.assign(operators.narrowed(result, self.dtype))
        return self

    return update


def _all_forms(operator: Callable[[Any, Any], Tensor]) -> tuple[Operator, Operator, Operator]:
    return _forward(operator), _reflected(operator), _in_place(operator)


class Tensor:
    """Stands for an array while a function is traced. It has a type and a shape, and no values.

    Operators and subscripts follow NumPy. Every operation is a method too: `x.sum(-1)` is
    `kw.sum(x, -1)`.
    """

    # Has NumPy's operators leave `array + tensor` to ours.
    __array_ufunc__ = None

    def __init__(
        self, trace: Trace | None, handle: int, dtype: DType, shape: tuple[int, ...]
    ) -> None:
        self.trace, self.handle = trace, handle
        self.dtype, self.shape = dtype, shape
        self.input_number: int | None = None
        """The input that it is a view of."""
        self.is_number = False
        """It stands for a Python number, and takes the type of the tensor that it meets."""
        self.is_cast = False
        """It comes from a cast, so even as a number it has a type of its own in the graph."""
        self.is_scalar = False
        """NumPy would give a scalar for it, as for a sum, and not an array with no axes."""
        self.is_copy = False
        """It looks like a view, and a write to it would be lost."""

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(registry.function(name), self)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Tensor:
        """With its axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        """With its last two axes exchanged."""
        return registry.apply("transpose", self)

    @property
    def real(self) -> Tensor:
        return self._part("real") if self.dtype.kind == "complex" else self

    @property
    def imag(self) -> Tensor:
        return self._part("imag")

    def _part(self, name: str) -> Tensor:
        part = registry.apply(name, self)
        part.is_copy = True
        return part

    def t(self) -> Tensor:
        return self.mT

    def transpose(self, *axes: int | Sequence[int]) -> Tensor:
        return registry.apply("permute", self, axes=axes or range(self.ndim)[::-1])

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        return registry.apply("reshape", self, shape=shape)

    def flatten(self) -> Tensor:
        return registry.apply("copy", self).reshape(-1)

    def ravel(self) -> Tensor:
        return self.reshape(-1)

    def squeeze(self, axis: int | Sequence[int] | None = None) -> Tensor:
        """Without these axes of length 1, or without all such."""
        ones = {at for at, length in enumerate(self.shape) if length == 1}
        axes = (
            ones
            if axis is None
            else set(map(self._axis, axis if isinstance(axis, Sequence) else [axis]))
        )
        if axes - ones:
            problem = f"axis {min(axes - ones)} of {self!r} cannot be squeezed"
            raise ShapeError(problem, "name only axes of length 1")
        return self.reshape([length for at, length in enumerate(self.shape) if at not in axes])

    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        axes, a, b = list(range(self.ndim)), self._axis(axis1), self._axis(axis2)
        axes[a], axes[b] = b, a
        return self.transpose(axes)

    def _axis(self, axis: int) -> int:
        if not -self.ndim <= axis < self.ndim:
            raise ShapeError(f"{self!r} has no axis {axis}", "count from 0, or back from -1")
        return axis % self.ndim

    def clip(self, min: Any = None, max: Any = None) -> Tensor:
        """Either bound may be None. Types are promoted, as by an operator."""
        raised = +self if min is None else operators.promoting("maximum")(self, min)
        return raised if max is None else operators.promoting("minimum")(raised, max)

    def astype(self, dtype: object) -> Tensor:
        return registry.apply("cast", self, to=dtype)

    def assign(self, source: Any) -> None:
        """Writes `source`, broadcast, in place."""
        registry.trace().assign(self, source)

    def __getitem__(self, subscript: Any) -> Tensor:
        return indexing.read(self, subscript)

    def __setitem__(self, subscript: Any, value: Any) -> None:
        indexing.write(self, subscript, value)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[at] for at in range(len(self)))

    def _has_no_value(self, help: str) -> BaseException:
        if self.is_number:
            return NeedsNumber()
        return TracingError(f"the values of {self!r} are not known while tracing", help)

    def __bool__(self) -> bool:
        raise self._has_no_value(
            "write `kw.where(condition, a, b)` to choose values, `kw.when` for a branch, or "
            "`kw.repeat_while` for a loop; and `&` and `|` in place of `and` and `or`"
        )

    def _to_number(self, *_: object, **__: object) -> NoReturn:
        raise self._has_no_value(
            "compute with Kernweave's operations, or return it to get an array"
        )

    __float__ = __int__ = __index__ = __complex__ = __round__ = __array__ = _to_number
    item = tolist = _to_number

    __add__, __radd__, __iadd__ = _all_forms(operators.add)
    __sub__, __rsub__, __isub__ = _all_forms(operators.promoting("sub"))
    __mul__, __rmul__, __imul__ = _all_forms(operators.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _all_forms(operators.true_divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _all_forms(operators.floor_divide)
    __mod__, __rmod__, __imod__ = _all_forms(operators.modulo)
    __divmod__ = _forward(operators.quotient_and_rest)
    __rdivmod__ = _reflected(operators.quotient_and_rest)
    __pow__, __rpow__, __ipow__ = _all_forms(operators.on_numbers("pow"))
    __matmul__, __rmatmul__, __imatmul__ = _all_forms(operators.promoting("matmul"))
    __and__, __rand__, __iand__ = _all_forms(operators.promoting("and"))
    __or__, __ror__, __ior__ = _all_forms(operators.promoting("or"))
    __xor__, __rxor__, __ixor__ = _all_forms(operators.promoting("xor"))
    __lshift__, __rlshift__, __ilshift__ = _all_forms(operators.on_numbers("shl"))
    __rshift__, __rrshift__, __irshift__ = _all_forms(operators.on_numbers("shr"))
    __lt__, __le__ = _forward(operators.comparing("lt")), _forward(operators.comparing("le"))
    __gt__, __ge__ = _forward(operators.comparing("gt")), _forward(operators.comparing("ge"))

    def __eq__(self, other: object) -> Tensor:  # type: ignore[override]
        return operators.comparing("eq")(self, other)

    def __ne__(self, other: object) -> Tensor:  # type: ignore[override]
        return operators.comparing("ne")(self, other)

    def __hash__(self) -> int:
        return id(self)

    def __neg__(self) -> Tensor:
        return registry.apply("neg", self)

    def __pos__(self) -> Tensor:
        return registry.apply("copy", self)

    def __abs__(self) -> Tensor:
        return +self if self.dtype.kind == "bool" else registry.apply("abs", self)

    def __invert__(self) -> Tensor:
        return registry.apply("not", self)


class Constant(Tensor):
    """What `constant` gives: a tensor for any trace, with values that never change."""

    def __init__(self, library: Library, located: Located) -> None:
        super().__init__(None, -1, located[0].dtype, located[0].shape)
        self.library, self.located = library, located
        self.on_devices: dict[object, object] = {}
        """Its buffers, which all plans and sizes share."""
