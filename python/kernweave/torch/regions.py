"""Part of a graph, as one plan."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from .. import _native
from ..arrays import HOST, Layout, library_named
from ..calls import Call
from ..devices import check_process
from ..errors import ArgumentError
from ..functions import KEPT_PLANS, Function, Options, jit
from ..reports import Explanation
from ..tensor import Tensor
from .lowerings.table import DTYPES
from .nodes import is_write, lower, source_of
from .sizes import Meta, meta_of

_address = torch.Tensor.data_ptr


class Region:
    """`jit` compiles it. A run goes straight to the plan, since it has hundreds of arguments."""

    def __init__(
        self,
        nodes: list[fx.Node],
        inputs: list[fx.Node],
        outputs: list[fx.Node],
        device: torch.device,
        function: Function,
    ) -> None:
        self.nodes, self._inputs, self._outputs = nodes, inputs, outputs
        self._gpu = HOST if device.type == "cpu" else device.index
        self._function = function
        self._plans: dict[bytes, tuple[Callable[..., bool], _native.Plan]] = {}
        """By the inputs' alignments: a check of their layouts, and the plan for those."""
        self._on_host = [meta_of(node).device.type == "cpu" for node in inputs]
        # The bits of an address that a plan can depend on.
        self._low_bits = 15 if self._gpu == HOST else 255
        self._allocators = [_allocator(meta_of(node), device) for node in outputs]
        self._writes: dict[torch.dtype, list[tuple[int, int]]] = {}
        """An output, and the input that it replaces, as a plan cannot write one. Those of one type
        are copied in one launch."""
        self._misplaced: list[tuple[int, Meta]] = []
        for at, node in enumerate(outputs):
            if is_write(node):
                number = inputs.index(source_of(node))
                self._writes.setdefault(meta_of(node).dtype, []).append((at, number))
            elif not meta_of(node).is_dense() or meta_of(node).device != device:
                self._misplaced.append((at, meta_of(node)))

    def traced(self, *tensors: Tensor) -> list[Tensor]:
        values: dict[fx.Node, Any] = dict(zip(self._inputs, tensors, strict=True))
        for node in self.nodes:
            values[node] = lower(node, values.__getitem__)
        return [values[it].transpose(meta_of(it).memory_order()) for it in self._outputs]

    def run(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        results = self._computed(tensors)
        for at, meta in self._misplaced:
            results[at] = _as_promised(results[at], meta)
        for writes in self._writes.values():
            targets = [tensors[number] for _, number in writes]
            torch._foreach_copy_(targets, [results[at] for at, _ in writes])
            for at, number in writes:
                results[at] = tensors[number]
        return results

    def _computed(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        check_process()
        addresses, low_bits = list(map(_address, tensors)), self._low_bits
        key = bytes([it & low_bits for it in addresses])
        fits, plan = self._plans.get(key, (None, None))
        if not (fits and plan and fits(*tensors)):
            self._check(tensors)
            with torch.no_grad():
                call = Call((self, *tensors), {})
            read: list[Any] = [owner for _, _, owner in call.located]
            if list(map(_address, read)) != addresses:
                # A plan cannot read a tensor that overlaps itself, so these are dense copies.
                return self._computed(read)
            plan = self._function._compiled(call).plan
            if len(self._plans) >= KEPT_PLANS:
                self._plans.clear()
            self._plans[key] = _same_layouts(tensors), plan
        results = [allocate() for allocate in self._allocators]
        on_host = self._gpu == HOST
        inputs = list(zip(addresses, self._on_host, strict=True))
        outputs = [(_address(it), on_host) for it in results]
        stream = 0 if on_host else torch._C._cuda_getCurrentRawStream(self._gpu)
        plan.run((inputs, [], outputs), stream, on_host)
        return results

    def _check(self, tensors: Sequence[torch.Tensor]) -> None:
        """Dynamo does not notice when a parameter's `data` is replaced."""
        for node, tensor in zip(self._inputs, tensors, strict=True):
            meta = meta_of(node)
            found, traced = (f"{it.dtype}{list(it.shape)} on {it.device}" for it in (tensor, meta))
            if found != traced:
                problem = f"a tensor is {found}, and was {traced} when the graph was traced"
                raise ArgumentError(problem, "call `torch.compiler.reset()` after such a change")

    def explain(self) -> list[Explanation]:
        """One for each plan. Inputs that are aligned otherwise have a plan of their own."""
        plans = dict.fromkeys(plan for _, plan in self._plans.values())
        return [Explanation(*plan.explain()) for plan in plans]


def function_on(device: torch.device, options: Options) -> Function:
    """It compiles any region. The plans of one function share an arena."""
    if device.type != "cpu" and options.get("device") is None:
        options = options | {"device": str(device)}
    return jit(Region.traced, **options)


def _same_layouts(tensors: Sequence[torch.Tensor]) -> Callable[..., bool]:
    """Dynamo's own check of types, devices, sizes and strides, which is native code."""
    guards: Any = torch._C._dynamo.guards.TensorGuards
    check: Callable[..., bool] = guards(
        *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
    ).check
    return check


def _allocator(meta: Meta, device: torch.device) -> Callable[[], torch.Tensor]:
    shape, strides, dtype = meta.shape, meta.strides, meta.dtype
    if not meta.is_dense():
        strides = torch.empty_permuted(shape, meta.memory_order(), device="meta").stride()
    if device.type != "cpu" or 0 in shape:
        return lambda: torch.empty_strided(shape, strides, dtype=dtype, device=device)
    # PyTorch aligns the host's memory to fewer bytes than an output needs.
    library, layout = library_named("torch"), Layout(DTYPES[dtype], shape, strides, HOST, 256)
    return lambda: library.finish(library.allocate(layout)[1])


def _as_promised(result: torch.Tensor, meta: Meta) -> torch.Tensor:
    """With gaps between its elements, or on the host."""
    if 0 in meta.strides:
        return result.to(meta.device)
    spaced = torch.empty_strided(meta.shape, meta.strides, dtype=meta.dtype, device=meta.device)
    return spaced.copy_(result)
