"""What the programs of one graph share: a plan with free sizes for each of their regions."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from torch import fx

from ..families import Families
from ..recent import Recent
from ..sizes import Numbers
from . import rewrites, sizes

_KEPT_REGIONS = 1024


class Point(NamedTuple):
    """A graph at the sizes of one call."""

    numbers: Numbers
    """The values of the symbols that sizes depend on."""
    names: list[str]
    others: Hashable
    """Those of the rest, such as a float's."""
    graph_at: Callable[[Numbers], fx.Graph]
    families: Recent[Hashable, Families]


class Symbols:
    def __init__(self, module: fx.GraphModule) -> None:
        self._module = module
        self._families = Recent[Hashable, Families](_KEPT_REGIONS)

    @functools.cached_property
    def _of_sizes(self) -> set[Any]:
        return sizes.symbols_of_sizes(self._module.graph)

    def specialise(self, arguments: list[Any]) -> tuple[fx.Graph, Point]:
        given = sizes.given(self._module.graph, arguments)
        free = [
            it
            for it, n in given.items()
            if it.free_symbols <= self._of_sizes and type(n) is int and n >= 0
        ]

        def graph_at(numbers: Numbers) -> fx.Graph:
            graph = sizes.specialised(self._module, given | dict(zip(free, numbers, strict=True)))
            rewrites.simplify(graph)
            return graph

        numbers = tuple(given[it] for it in free)
        others = repr([item for item in given.items() if item[0] not in free])
        return graph_at(numbers), Point(
            numbers, list(map(str, free)), others, graph_at, self._families
        )
