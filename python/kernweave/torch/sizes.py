"""A graph with symbolic sizes, made concrete for the arguments of one call."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass(frozen=True)
class Meta:
    """What PyTorch promises of a tensor."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: torch.device

    def memory_order(self) -> list[int]:
        """The axes, from the slowest."""
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])

    def is_dense(self) -> bool:
        """Whether it has no gaps and no overlaps, in any order of the axes."""
        span = 1
        for axis in reversed(self.memory_order()):
            if self.shape[axis] > 1 and self.strides[axis] != span:
                return 0 in self.shape
            span *= self.shape[axis]
        return True


@dataclass(frozen=True)
class Opaque:
    """A value that only PyTorch can compute with."""

    reason: str


_DATA_DEPENDENT = Opaque("a size depends on the values of a tensor")


def meta_of(node: fx.Node) -> Any:
    """A `Meta`, an `Opaque`, None, or a tuple of those."""
    return node.meta["kernweave"]


def _numbers(value: Any) -> Sequence[Any]:
    if isinstance(value, torch.Tensor):
        return (*value.shape, *value.stride()) if value.layout is torch.strided else ()
    return (value,)


def _inputs(graph: fx.Graph) -> Iterator[Any]:
    return (node.meta.get("val") for node in graph.nodes if node.op == "placeholder")


def symbolic_inputs(graph: fx.Graph) -> list[int]:
    """The positions of the inputs whose values, sizes or strides may vary."""
    varies = (any(isinstance(it, _SYMBOLIC) for it in _numbers(value)) for value in _inputs(graph))
    return [at for at, it in enumerate(varies) if it]


def key(symbolic: list[int], arguments: list[Any]) -> Hashable:
    return tuple([_numbers(arguments[at]) for at in symbolic])


def given(graph: fx.Graph, arguments: list[Any]) -> dict[Any, Any]:
    """The values of a graph's symbols, and of the expressions that those do not settle."""
    known = {}
    for value, argument in zip(_inputs(graph), arguments, strict=True):
        for symbolic, number in zip(_numbers(value), _numbers(argument), strict=False):
            if isinstance(symbolic, _SYMBOLIC) and symbolic.node.expr.free_symbols:
                known[symbolic.node.expr] = number
    return {it: n for it, n in known.items() if it.is_Symbol or it.free_symbols - known.keys()}


def symbols_of_sizes(graph: fx.Graph) -> set[Any]:
    values = (node.meta.get("val") for node in graph.nodes)
    numbers = (it for value in values if isinstance(value, torch.Tensor) for it in _numbers(value))
    expressions = {it.node.expr for it in numbers if isinstance(it, torch.SymInt)}
    return {symbol for it in expressions for symbol in it.free_symbols}


class _Sizes:
    def __init__(self, given: dict[Any, Any]) -> None:
        self._given, self._known = given, dict(given)

    def number(self, value: Any) -> Any:
        """None if it depends on the values of a tensor."""
        if not isinstance(value, _SYMBOLIC):
            return value
        expression = value.node.expr
        if expression not in self._known:
            found = expression.xreplace(self._given)
            is_known = not getattr(found, "free_symbols", None)
            self._known[expression] = value.node.pytype(found) if is_known else None
        return self._known[expression]

    def meta(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(self.meta, value))
        if value is None:
            return None
        if not isinstance(value, torch.Tensor):
            return Opaque("it has a value that is no tensor, and is not known until the run")
        if value.layout is not torch.strided or value.is_nested:
            return Opaque("it has a sparse or nested tensor")
        shape, strides = (tuple(map(self.number, it)) for it in (value.shape, value.stride()))
        if None in shape or None in strides:
            return _DATA_DEPENDENT
        return Meta(value.dtype, shape, strides, value.device)


def specialised(module: fx.GraphModule, given: dict[Any, Any]) -> fx.Graph:
    """A copy with numbers in place of the arithmetic on sizes, and a `meta_of` for each node."""
    sizes, graph = _Sizes(given), fx.Graph()
    copies: dict[fx.Node, Any] = {}
    unreliable: set[fx.Node] = set()
    for node in module.graph.nodes:
        # PyTorch finds the size of this one's result by running it on zeros.
        if node.target is torch.ops.aten._unique.default or unreliable & set(node.all_input_nodes):
            unreliable.add(node)
        value = node.meta.get("val")
        if node.op == "get_attr":
            value = getattr(module, node.target, None)
        number = sizes.number(value) if isinstance(value, (*_SYMBOLIC, int, float)) else None
        if number is None or node.op == "placeholder":
            copies[node] = graph.node_copy(node, copies.__getitem__)
            copies[node].meta["kernweave"] = (
                _DATA_DEPENDENT if node in unreliable else sizes.meta(value)
            )
            if node.op == "get_attr":
                copies[node].meta["constant"] = value
        if number is not None:
            copies[node] = number
    return graph
