"""The arrays of other libraries: where they lie, and making more of their kind."""

import contextlib
import functools
import importlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _native
from .devices import open_device
from .dtypes import BY_DLPACK, DType, dtype_of
from .errors import ArgumentError, DTypeError, Error

HOST = -1
"""In place of a GPU's number."""

_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_PINNED = 1, 2, 3
_LEGACY_STREAM = 1


class Layout(NamedTuple):
    """All that a plan assumes of an array."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    gpu: int
    alignment: int


Located = tuple[Layout, int, object]
"""A layout, an address, and what keeps the memory alive."""


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def dense_layout(dtype: DType, shape: tuple[int, ...], gpu: int = HOST) -> Layout:
    return Layout(dtype, shape, dense_strides(shape), gpu, 256)


@functools.lru_cache(maxsize=4096)
def _layout(
    dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...] | None, gpu: int, low_bits: int
) -> Layout | None:
    """None if a plan cannot read the array where it lies."""
    if low_bits % dtype.itemsize:
        return None
    dense = dense_strides(shape)
    if strides is None or 0 in shape:
        strides = dense
    # Arrays that differ only in a stride that is never taken share a plan.
    strides = tuple(
        it if n > 1 else usual for n, it, usual in zip(shape, strides, dense, strict=True)
    )
    span = 1
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if stride and size > 1 and 0 not in shape:
            if stride < span:
                return None
            span += stride * (size - 1)
    # Few classes, since each has its own plan. Only a GPU's libraries gain from more than 16.
    classes = (16,) if gpu == HOST else (256, 16)
    alignment = next((it for it in classes if low_bits % it == 0), dtype.itemsize)
    return Layout(dtype, shape, strides, gpu, alignment)


def _extent(
    address: int, itemsize: int, shape: Sequence[int], strides: Sequence[int]
) -> tuple[int, int]:
    """Strides count bytes."""
    if 0 in shape:
        return address, address
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    back = sum(it for it in reaches if it < 0)
    return address + back, address + sum(reaches) - back + itemsize


def exported(
    address: int, layout: Layout, owner: object = None, *, is_read_only: bool = False
) -> _native.Exported:
    dtype, shape, strides, gpu, _ = layout
    device = (_DLPACK_CPU, 0) if gpu == HOST else (_DLPACK_CUDA, gpu)
    axes = list(zip(shape, strides, strict=True))
    return _native.Exported(address, dtype.dlpack, axes, device, is_read_only, owner)


class Library:
    """Any library with DLPack and the array API's `from_dlpack`, such as JAX."""

    has_streams = False
    """Otherwise a run is waited for."""

    def __init__(self, module: Any) -> None:
        self.module = module

    def locate(self, array: Any) -> Located:
        """Where an array lies, or a dense copy of one that overlaps itself or runs backwards."""
        located = self._locate(array) or self._locate(self._dense_copy(array))
        if located is None:
            raise ArgumentError("an array's elements overlap or are misaligned", "pass a copy")
        return located

    def _locate(self, array: Any) -> Located | None:
        kind, number = array.__dlpack_device__()
        if kind not in (_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_PINNED):
            problem = f"an array is on a device of DLPack's type {int(kind)}"
            raise ArgumentError(problem, "move it to the CPU, or to a CUDA device")
        gpu = int(number) if kind == _DLPACK_CUDA else HOST
        stream = None if gpu == HOST else self.stream(gpu) or _LEGACY_STREAM
        try:
            capsule = array.__dlpack__(stream=stream, max_version=(1, 1))
        except TypeError:
            # DLPack's own way to tell a producer that is older than version 1.
            capsule = array.__dlpack__(stream=stream)
        address, code, shape, strides = _native.describe(capsule)
        if code not in BY_DLPACK:
            raise DTypeError(f"there is no type {array.dtype}", "convert the array first")
        layout = _layout(BY_DLPACK[code], shape, strides, gpu, address % 256)
        return layout and (layout, address, capsule)

    def _dense_copy(self, array: Any) -> Any:
        return self.module.asarray(array, copy=True)

    def extent(self, array: Any) -> tuple[int, int]:
        """The bounds of the array's own bytes, where `locate` may give a copy's."""
        (dtype, shape, strides, _, _), address, _ = self.locate(array)
        return _extent(address, dtype.itemsize, shape, [it * dtype.itemsize for it in strides])

    def is_writable(self, array: Any) -> bool:
        return bool(self.module.__name__ != "jax.numpy")

    def watch(self, array: Any) -> Callable[[], bool]:
        """Gives a test of whether the array still holds what it does now."""
        if not self.is_writable(array):
            return lambda: True
        xp, then = self.module, self._dense_copy(array)
        # Reading the answer would break a capture.
        return lambda: (
            self.is_capturing()
            or bool(xp.all((array == then) | ((array != array) & (then != then))))  # noqa: PLR0124
        )

    def wait(self, array: Any, gpu: int) -> None:
        """Waits for the work that makes an array."""
        if hasattr(array, "block_until_ready"):
            array.block_until_ready()

    def stream(self, gpu: int) -> int:
        """The `CUstream` that the library is putting its work on."""
        return 0

    def is_capturing(self) -> bool:
        """Whether the library's work is going into a CUDA graph."""
        return False

    def allocate(self, layout: Layout) -> tuple[int, Any]:
        """The address of a new result, and what to give `finish` once the run is queued."""
        device = open_device("cpu" if layout.gpu == HOST else f"cuda:{layout.gpu}")
        address, owner = device.allocate(layout.dtype, math.prod(layout.shape))
        return address, exported(address, layout, owner)

    def finish(self, result: Any) -> Any:
        return self.module.from_dlpack(result)

    @contextlib.contextmanager
    def working_on(self, stream: int, gpu: int, *, may_allocate: bool) -> Iterator[None]:
        """Has the library put its work on a stream of Kernweave's."""
        raise Error(f"{self.module.__name__} cannot work on a stream", "use PyTorch or CuPy")


def refuse_allocation(*_: object) -> Any:
    raise Error(
        "the function allocated GPU memory, which a replay would use after it is freed",
        "write only to the results that it is given, or pass `capture=False`",
    )


class NumPy(Library):
    def _locate(self, array: Any) -> Located | None:
        if isinstance(array, np.ma.MaskedArray):
            raise ArgumentError("a masked array would lose its mask", "pass `x.filled(…)`")
        self._check(dtype_of(array.dtype.name))
        try:
            return super()._locate(np.asarray(array))
        except BufferError:
            # The other byte order, or strides that are no whole elements.
            return None

    def _dense_copy(self, array: Any) -> Any:
        return np.array(array, dtype=array.dtype.newbyteorder("="), order="C")

    def extent(self, array: Any) -> tuple[int, int]:
        array = np.asarray(array)
        return _extent(array.ctypes.data, array.itemsize, array.shape, array.strides)

    def is_writable(self, array: Any) -> bool:
        return isinstance(array, np.ndarray) and array.flags.writeable

    def watch(self, array: Any) -> Callable[[], bool]:
        then = array.tobytes()
        return lambda: bool(array.tobytes() == then)

    def allocate(self, layout: Layout) -> tuple[int, Any]:
        self._check(layout.dtype)
        return super().allocate(layout)

    @staticmethod
    def _check(dtype: DType) -> None:
        if dtype.name in ("bf16", "f8e4m3", "f8e5m2"):
            problem = f"NumPy cannot exchange {dtype} arrays"
            raise DTypeError(problem, "convert inside the function, or use PyTorch or JAX")


class PyTorch(Library):
    """Its own accessors are quicker than its `__dlpack__`, which also refuses parameters."""

    has_streams = True

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self._dtype_of = functools.cache(dtype_of)

    def _locate(self, array: Any) -> Located | None:
        torch = self.module
        if array.requires_grad and torch.is_grad_enabled():
            raise ArgumentError(
                "a tensor requires a gradient, and `jit` has no backward pass",
                'call it under `torch.no_grad()`, or use `torch.compile(backend="kernweave")`',
            )
        if (
            array.layout is not torch.strided
            or array.is_nested
            or not (array.is_cuda or array.is_cpu)
        ):
            problem = f"a tensor is {array.layout}, on {array.device}"
            raise ArgumentError(problem, "pass a dense one, on the CPU or on CUDA")
        if array.is_conj() or array.is_neg():
            return None
        address, dtype = array.data_ptr(), self._dtype_of(array.dtype)
        layout = _layout(
            dtype, tuple(array.shape), array.stride(), array.get_device(), address % 256
        )
        if layout is None:
            return None
        if not address and array.numel():
            raise ArgumentError(f"a {type(array).__name__} has no memory", "pass a plain tensor")
        return layout, address, array

    def _dense_copy(self, array: Any) -> Any:
        return self.module.empty(array.shape, dtype=array.dtype, device=array.device).copy_(array)

    def extent(self, array: Any) -> tuple[int, int]:
        size = array.element_size()
        return _extent(array.data_ptr(), size, array.shape, [it * size for it in array.stride()])

    def watch(self, array: Any) -> Callable[[], bool]:
        if array.is_inference():
            return super().watch(array)
        then = array._version
        return lambda: bool(array._version == then)

    def wait(self, array: Any, gpu: int) -> None:
        if gpu != HOST:
            self.module.cuda.current_stream(gpu).synchronize()

    def stream(self, gpu: int) -> int:
        stream: int = self.module._C._cuda_getCurrentRawStream(gpu)
        return stream

    def is_capturing(self) -> bool:
        cuda = self.module.cuda
        return bool(cuda.is_initialized() and cuda.is_current_stream_capturing())

    def allocate(self, layout: Layout) -> tuple[int, Any]:
        if layout.gpu == HOST:
            address, memory = super().allocate(layout)
            return address, self.module.from_dlpack(memory)
        dtype = getattr(self.module, layout.dtype.common_name)
        result = self.module.empty(layout.shape, dtype=dtype, device=layout.gpu)
        return result.data_ptr(), result

    def finish(self, result: Any) -> Any:
        return result

    @contextlib.contextmanager
    def working_on(self, stream: int, gpu: int, *, may_allocate: bool) -> Iterator[None]:
        cuda = self.module.cuda

        def allocations() -> int:
            return int(cuda.memory_stats(gpu).get("allocation.all.allocated", 0))

        before = allocations()
        with cuda.stream(cuda.ExternalStream(stream, gpu)):
            yield
        if not may_allocate and allocations() != before:
            refuse_allocation()


class CuPy(Library):
    has_streams = True

    def _locate(self, array: Any) -> Located | None:
        # CuPy 14's `__dlpack__` turns a negative stride into a huge one.
        return None if min(array.strides, default=0) < 0 else super()._locate(array)

    def _dense_copy(self, array: Any) -> Any:
        return array.copy(order="C")

    def extent(self, array: Any) -> tuple[int, int]:
        return _extent(array.data.ptr, array.itemsize, array.shape, array.strides)

    def wait(self, array: Any, gpu: int) -> None:
        with self.module.cuda.Device(gpu):
            self.module.cuda.get_current_stream().synchronize()

    def stream(self, gpu: int) -> int:
        return int(self.module.cuda.get_current_stream(gpu).ptr)

    def is_capturing(self) -> bool:
        return bool(self.module.cuda.get_current_stream().is_capturing())

    def allocate(self, layout: Layout) -> tuple[int, Any]:
        with self.module.cuda.Device(layout.gpu):
            result = self.module.empty(layout.shape, layout.dtype.common_name)
        return result.data.ptr, result

    def finish(self, result: Any) -> Any:
        return result

    @contextlib.contextmanager
    def working_on(self, stream: int, gpu: int, *, may_allocate: bool) -> Iterator[None]:
        cuda = self.module.cuda
        allocator = cuda.get_allocator() if may_allocate else refuse_allocation
        with cuda.Device(gpu), cuda.ExternalStream(stream), cuda.using_allocator(allocator):
            yield


@functools.cache
def library_named(name: str) -> Library:
    kind = {"numpy": NumPy, "torch": PyTorch, "cupy": CuPy}.get(name, Library)
    return kind(importlib.import_module(name))


_BY_TYPE: dict[type, Library | None] = {}


def library_of(value: Any) -> Library | None:
    """None unless `value` is an array."""
    kind = type(value)
    if kind not in _BY_TYPE:
        _BY_TYPE[kind] = _find_library(value)
    return _BY_TYPE[kind]


def _find_library(value: Any) -> Library | None:
    if isinstance(value, np.generic):
        return library_named("numpy")
    if not hasattr(type(value), "__dlpack__"):
        return None
    for base in type(value).__mro__:
        if (package := base.__module__.partition(".")[0]) in ("numpy", "torch", "cupy"):
            return library_named(package)
    if not hasattr(value, "__array_namespace__"):
        problem = f"a {type(value).__name__} does not say which library makes its kind"
        raise ArgumentError(problem, "wrap it with NumPy's or PyTorch's `from_dlpack`")
    return library_named(value.__array_namespace__().__name__)
