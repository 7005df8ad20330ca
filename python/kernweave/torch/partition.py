"""Splits a graph into regions that Kernweave runs, and the operations between them."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from ..functions import Function
from .nodes import is_item, is_view, is_write, place_of, reads, refusal, source_of
from .regions import Region
from .reports import Fallback
from .sizes import Meta, meta_of
from .symbols import Point


@dataclass(frozen=True, eq=False)
class Program:
    """A graph for one set of sizes."""

    run: Callable[[list[Any]], Any]
    regions: list[Region]
    fallbacks: list[Fallback]


def partition(
    module: fx.GraphModule,
    graph: fx.Graph,
    point: Point,
    functions: Callable[[torch.device], Function],
) -> Program:
    """Keeps the graph's order, and so that of its random numbers and its side effects."""
    split = _Split(graph)
    outer = fx.Graph()
    takes_a_list: Any = fx.graph._BoxedCodeGen
    outer.set_codegen(takes_a_list())
    values: dict[fx.Node, fx.Node] = {}
    regions = []

    def value_of(node: fx.Node) -> fx.Node:
        if node not in values:
            values[node] = outer.node_copy(node, value_of)
        return values[node]

    for step in split.steps:
        if isinstance(step, fx.Node):
            value_of(step)
            continue
        nodes, inputs = split.closure(step)
        outputs = [node for node in step if node in split.stored or is_write(node)]
        if outputs:
            function = functions(split.device)
            regions.append(Region(nodes, inputs, outputs, split.device, function, point))
            results = outer.call_function(regions[-1].run, tuple(map(value_of, inputs)))
            for at, node in enumerate(outputs):
                values[node] = outer.call_function(operator.getitem, (results, at))
    return Program(fx.GraphModule(module, outer).forward, regions, split.fallbacks)


def _device_of(graph: fx.Graph) -> torch.device:
    metas = (meta_of(node) for node in graph.nodes)
    gpus = (it.device for it in metas if isinstance(it, Meta) and it.device.type == "cuda")
    return next(gpus, torch.device("cpu"))


class _Split:
    """A view belongs to no step. Each side takes it anew from its base, so it is never copied."""

    def __init__(self, graph: fx.Graph) -> None:
        self.device = _device_of(graph)
        self.steps: list[fx.Node | list[fx.Node]] = []
        """A node for PyTorch, or a run of them for Kernweave."""
        self.fallbacks: list[Fallback] = []
        self.stored: set[fx.Node] = set()
        """What a later step reads."""
        self._views: set[fx.Node] = set()
        self._taken: set[fx.Node] = set()
        for node in graph.nodes:
            self._place(node)
        self._drop_unread()

    def _place(self, node: fx.Node) -> None:
        if node.op != "call_function":
            # A constant is fetched where it is first read, and so ends no region.
            self.steps += [] if node.op == "get_attr" else [node]
            return
        if is_item(node):
            is_taken = source_of(node) in self._taken
        elif reason := refusal(node, self.device):
            self.fallbacks.append(Fallback(str(node.target), reason, place_of(node)))
            is_taken = False
        else:
            is_taken = True
        if not is_taken:
            self.steps.append(node)
            return
        self._taken.add(node)
        if is_view(node):
            self._views.add(node)
        elif is_item(node):
            runs = (it for it in reversed(self.steps) if isinstance(it, list))
            next(run for run in runs if source_of(node) in run).append(node)
        elif self.steps and isinstance(self.steps[-1], list):
            self.steps[-1].append(node)
        else:
            self.steps.append([node])

    def _drop_unread(self) -> None:
        """From the end, since a rewrite leaves nodes that only PyTorch would have read."""
        for step in reversed(self.steps):
            if isinstance(step, fx.Node):
                self.stored.update(map(self._base, step.all_input_nodes))
                continue
            live: set[fx.Node] = set()
            for node in reversed(step):
                if node in live or node in self.stored or is_write(node):
                    live.update([node, *map(self._base, reads(node))])
            step[:] = [node for node in step if node in live]
            self.stored |= live.difference(step)

    def _base(self, node: fx.Node) -> fx.Node:
        while node in self._views:
            node = source_of(node)
        return node

    def closure(self, run: list[fx.Node]) -> tuple[list[fx.Node], list[fx.Node]]:
        """The run with the views that it reads, and its inputs."""
        nodes: dict[fx.Node, None] = {}
        inputs: dict[fx.Node, None] = {}

        def add(node: fx.Node) -> None:
            for operand in reads(node):
                if operand in self._views and operand not in nodes:
                    add(operand)
                elif operand not in nodes:
                    inputs[operand] = None
            nodes[node] = None

        for node in run:
            add(node)
        return list(nodes), list(inputs)
