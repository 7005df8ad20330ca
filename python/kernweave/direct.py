"""Quick runs on PyTorch's tensors, whose layouts native code checks."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from . import _native, trees
from .arrays import HOST, Layout, library_named
from .calls import Call
from .plans import Compiled
from .recent import Recent
from .tensor import Tensor

MISSED = object()

_PLAIN = (int, bool, str, type(None))


def low_bits(gpu: int) -> int:
    """Those of an address that a plan can depend on."""
    return 15 if gpu == HOST else 255


class Direct:
    """A plan, for tensors that lie as some others did."""

    def __init__(
        self, plan: _native.Plan, tensors: Sequence[Any], outputs: Sequence[Layout], gpu: int
    ) -> None:
        torch = library_named("torch").module
        self.plan, self._gpu = plan, gpu
        guards = torch._C._dynamo.guards.TensorGuards
        self.fits: Callable[..., bool] = guards(
            *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
        ).check
        """Dynamo's own check of types, devices, sizes and strides."""
        self._on_host = [it.is_cpu for it in tensors]
        self._allocators = [_allocator(torch, it) for it in outputs]
        self._stream = None if gpu == HOST else torch._C._cuda_getCurrentRawStream

    def run(self, addresses: list[int], floats: list[float]) -> list[Any]:
        on_host, results, outputs = self._stream is None, [], []
        for allocate in self._allocators:
            results.append(result := allocate())
            outputs.append((result.data_ptr(), on_host))
        inputs = list(zip(addresses, self._on_host))  # noqa: B905
        stream = self._stream(self._gpu) if self._stream else 0
        self.plan.run((inputs, floats, outputs), stream, on_host)
        return results


def _allocator(torch: Any, layout: Layout) -> Callable[[], Any]:
    dtype, shape, strides = getattr(torch, layout.dtype.common_name), layout.shape, layout.strides
    if layout.gpu == HOST and 0 not in shape:
        # PyTorch aligns the host's memory to fewer bytes than an output needs.
        library = library_named("torch")
        return lambda: library.allocate(layout)[1]
    if layout.gpu != HOST and torch.cuda.device_count() == 1:
        # Inductor's, which skips the dispatcher and takes the current device.
        return functools.partial(torch._C._dynamo.guards._empty_strided_cuda, shape, strides, dtype)
    device = torch.device("cpu") if layout.gpu == HOST else torch.device("cuda", layout.gpu)
    return functools.partial(torch.empty_strided, shape, strides, dtype=dtype, device=device)


class Shortcuts:
    """A function's recent calls whose arguments were tensors and plain values, by position."""

    def __init__(self, limit: int) -> None:
        self.known = Recent[Hashable, tuple[Direct, Compiled, Callable[[], bool] | None]](limit)
        self._tensor_types: tuple[type, ...] = ()

    def run(self, arguments: tuple[Any, ...]) -> Any:
        """`MISSED`, unless there is a shortcut."""
        key, tensors, addresses, floats = self._sorted(arguments)
        if (found := self.known.get(key)) is None:
            return MISSED
        direct, compiled, needs_gradient = found
        if not (direct.fits(*tensors) and compiled.is_current()):
            return MISSED
        if needs_gradient and needs_gradient():
            return MISSED
        results, interface = direct.run(addresses, floats), compiled.interface
        if interface.structure is None and results:
            return results[0]
        rest = iter(results)
        leaves = [next(rest) if leaf is Tensor else leaf for leaf in interface.leaves]
        return trees.unflatten(interface.structure, iter(leaves))

    def add(self, arguments: tuple[Any, ...], call: Call, compiled: Compiled) -> None:
        """After a call has run the long way."""
        interface, torch = compiled.interface, call.library.module
        if (
            torch.__name__ != "torch"
            or interface.captured
            or interface.written
            or interface.fixes_floats
        ):
            return
        self._tensor_types = torch.Tensor, torch.nn.Parameter
        key, tensors, addresses, _ = self._sorted(arguments)
        # A tensor that overlaps itself was copied.
        if key and list(zip(addresses, itertools.repeat(call.gpu == HOST))) == call.places:
            direct = Direct(compiled.plan, tensors, interface.outputs, call.gpu)
            has_gradient = any(it.requires_grad for it in tensors)
            self.known.put(key, (direct, compiled, torch.is_grad_enabled if has_gradient else None))

    def _sorted(
        self, arguments: tuple[Any, ...]
    ) -> tuple[Hashable, list[Any], list[int], list[float]]:
        """The key is None for arguments that no shortcut takes."""
        key: list[Any] = []
        tensors, addresses, floats = [], [], []
        for it in arguments:
            kind = type(it)
            if kind in self._tensor_types:
                try:
                    address = it.data_ptr()
                    key += it.shape, it.dtype, address & (255 if it.is_cuda else 15)
                except RuntimeError:
                    # It is sparse or nested, as the long way will say.
                    return None, [], [], []
                tensors.append(it)
                addresses.append(address)
            elif kind is float:
                key.append(kind)
                floats.append(it)
            elif kind in _PLAIN:
                key += kind, it
            else:
                return None, [], [], []
        return tuple(key), tensors, addresses, floats
