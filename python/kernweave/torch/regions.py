"""Part of a graph, as one plan."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from .. import _native
from ..arrays import HOST, Layout
from ..calls import Call
from ..devices import check_process
from ..direct import Direct, low_bits
from ..errors import ArgumentError
from ..families import Case
from ..functions import KEPT_PLANS, Function, Options, jit
from ..plans import traced
from ..recent import Recent
from ..reports import Explanation
from ..sizes import Numbers
from ..tensor import Tensor
from .lowerings.table import DTYPES
from .nodes import is_write, lower, source_of
from .sizes import Meta, meta_of
from .symbols import Point

_address = torch.Tensor.data_ptr


class Region:
    """At one set of sizes. Its plan may serve others too."""

    def __init__(
        self,
        nodes: list[fx.Node],
        inputs: list[fx.Node],
        outputs: list[fx.Node],
        device: torch.device,
        function: Function,
        point: Point,
    ) -> None:
        self.nodes, self._inputs, self._outputs = nodes, inputs, outputs
        self._gpu = HOST if device.type == "cpu" else device.index
        self._function, self._point = function, point
        self._runs = Recent[bytes, Direct](KEPT_PLANS)
        """By the low bits of the inputs' addresses."""
        self._plans = Recent[tuple[Any, ...], _native.Plan](KEPT_PLANS)
        """By the inputs' layouts."""
        self._results = [_allocated(meta_of(node), self._gpu) for node in outputs]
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
        addresses, bits = list(map(_address, tensors)), low_bits(self._gpu)
        key = bytes([it & bits for it in addresses])
        direct = self._runs.get(key)
        if not (direct and direct.fits(*tensors)):
            self._check(tensors)
            with torch.no_grad():
                call = Call(tuple(tensors), {})
            read: list[Any] = [owner for _, _, owner in call.located]
            if list(map(_address, read)) != addresses:
                # A plan cannot read a tensor that overlaps itself, so these are dense copies.
                return self._computed(read)
            with self._function._compiling:
                plan = self._plans.get(call.kinds) or self._plans.put(call.kinds, self._plan(call))
            direct = self._runs.put(key, Direct(plan, tensors, self._results, self._gpu))
        return direct.run(addresses, [])

    def _plan(self, call: Call) -> _native.Plan:
        help = "call it once on such arguments before the capture"
        call.refuse_capture("the graph is not compiled for these arguments", help)
        device, point = self._function._device(call), self._point
        parts = self.nodes, self._inputs, self._outputs
        layouts = [layout for layout, _, _ in call.located]

        def graph_at(numbers: Numbers) -> _native.Graph:
            by_name = {node.name: node for node in point.graph_at(numbers).nodes}
            nodes, inputs, outputs = ([by_name[it.name] for it in part] for part in parts)
            kinds = list(map(_promised, layouts, inputs))
            return traced(
                functools.partial(_lowered, nodes, inputs, outputs), device, call.with_kinds(kinds)
            )[0]

        graph, interface = traced(functools.partial(_lowered, *parts), device, call)
        arguments = functools.cache(lambda: interface.arguments(call))
        case = Case(point.numbers, point.names, {}, graph, graph_at, lambda: arguments()[0])
        if not point.numbers or not all(map(_lies_as_promised, layouts, self._inputs)):
            return self._function._families(device).plan(case)[0]
        names = tuple(tuple(node.name for node in part) for part in parts)
        kind = names, point.others, tuple(it.alignment for it in layouts)
        families = point.families.get(kind) or self._function._families(device)
        return point.families.put(kind, families).plan(case)[0]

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
        return [Explanation(*plan.explain(None)) for plan in self._plans.values()]


def _lowered(
    nodes: list[fx.Node], inputs: list[fx.Node], outputs: list[fx.Node], *tensors: Tensor
) -> list[Tensor]:
    values: dict[fx.Node, Any] = dict(zip(inputs, tensors, strict=True))
    for node in nodes:
        values[node] = lower(node, values.__getitem__)
    return [values[it].transpose(meta_of(it).memory_order()) for it in outputs]


def function_on(device: torch.device, options: Options) -> Function:
    """It holds the options of every region there, whose plans share an arena."""
    if device.type != "cpu" and options.get("device") is None:
        options = options | {"device": str(device)}
    return jit(_lowered, **options)


def _promised(like: Layout, node: fx.Node) -> Layout:
    return like._replace(shape=meta_of(node).shape, strides=meta_of(node).strides)


def _lies_as_promised(layout: Layout, node: fx.Node) -> bool:
    """Only then do the sizes tell its strides."""
    axes = zip(layout.shape, layout.strides, meta_of(node).strides, strict=True)
    return all(length < 2 or stride == promised for length, stride, promised in axes)


def _allocated(meta: Meta, gpu: int) -> Layout:
    strides = meta.strides
    if not meta.is_dense():
        strides = torch.empty_permuted(meta.shape, meta.memory_order(), device="meta").stride()
    return Layout(DTYPES[meta.dtype], meta.shape, strides, gpu, 256)


def _as_promised(result: torch.Tensor, meta: Meta) -> torch.Tensor:
    """With gaps between its elements, or on the host."""
    if 0 in meta.strides:
        return result.to(meta.device)
    spaced = torch.empty_strided(meta.shape, meta.strides, dtype=meta.dtype, device=meta.device)
    return spaced.copy_(result)
