"""What ran in Kernweave, and what ran in PyTorch."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from ..reports import Explanation

if TYPE_CHECKING:
    from .partition import Program


class Fallback(NamedTuple):
    """An operation that PyTorch runs."""

    operation: str
    reason: str
    place: tuple[str, int] | None
    """The model's file and line."""

    def __str__(self) -> str:
        place = f" at {self.place[0]}:{self.place[1]}" if self.place else ""
        return f"{self.operation}{place}: {self.reason}"


class Report:
    """The compiled graphs that ran inside `report`, each counted once."""

    def __init__(self) -> None:
        self._programs: dict[Program, None] = {}

    @property
    def graphs(self) -> int:
        """Dynamo makes one between graph breaks. A backward pass, or other sizes, add one."""
        return len(self._programs)

    @property
    def operations(self) -> list[str]:
        """The ATen operations that Kernweave ran."""
        regions = (region for program in self._programs for region in program.regions)
        targets = (node.target for region in regions for node in region.nodes)
        return [str(it) for it in targets if hasattr(it, "overloadpacket")]

    @property
    def fallbacks(self) -> list[Fallback]:
        """The operations that PyTorch ran."""
        return [it for program in self._programs for it in program.fallbacks]

    def explain(self) -> list[Explanation]:
        """The tasks of each plan, with their providers."""
        regions = (region for program in self._programs for region in program.regions)
        return [it for region in regions for it in region.explain()]

    def __repr__(self) -> str:
        plans = sum(len(program.regions) for program in self._programs)
        heading = (
            f"{_counted(self.graphs, 'graph')}: {_counted(len(self.operations), 'operation')} in "
            f"{_counted(plans, 'plan')}, and {len(self.fallbacks)} in PyTorch"
        )
        counts = collections.Counter(self.fallbacks)
        return "\n".join([heading, *(f"{count:4} × {it}" for it, count in counts.items())])


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


# Not a context variable, since a GPU's backward pass runs on a thread of its own.
_open: list[Report] = []


@contextlib.contextmanager
def report() -> Iterator[Report]:
    """Notes the graphs that run inside it, on any thread, whenever they were compiled."""
    opened = Report()
    _open.append(opened)
    try:
        yield opened
    finally:
        _open.remove(opened)


def note(program: Program) -> None:
    for opened in _open:
        opened._programs[program] = None
