"""When calls that differ only in their sizes get one plan, and the compiling of it."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from . import _native
from .errors import Error
from .recent import Recent
from .sizes import Numbers, Pattern, Size, fitted

FREE_AFTER = 8
"""So many sizes get a plan of their own first, which together cost about as much as free sizes do.
It is no measured time, since a second process must choose the same bounds to find them cached."""

_KEPT_NUMBERS = 256
_KEPT_GROUPS = 64
# A function may take only multiples of some number.
_TRIED_BELOW_BOUND = 16

T = TypeVar("T")


class Case(NamedTuple):
    """One call, among those that differ from it only in some numbers."""

    numbers: Numbers
    names: Sequence[str]
    declared: Mapping[int, Size]
    """By position in the numbers."""
    graph: _native.Graph
    graph_at: Callable[[Numbers], _native.Graph]
    arguments: Callable[[], _native.Arguments | None]
    """Of a run, if the call has data."""


@dataclasses.dataclass(frozen=True, eq=False)
class Family:
    """What the plans of all the sizes within some bounds share."""

    pattern: Pattern
    signature: str
    native: _native.Family

    def plan_ahead(
        self, within: Sequence[Size], trace_at: Callable[[Numbers], tuple[_native.Graph, T]]
    ) -> list[tuple[_native.Plan, T]]:
        """The plan for each size that it serves `within` these, and what came with its graph."""
        plans: dict[Numbers, tuple[_native.Plan, T]] = {}
        tried: set[Numbers] = set()

        def trace(values: Sequence[int]) -> _native.Graph | None:
            tried.add(values := tuple(values))
            with _left_to_a_call():
                graph, rest = trace_at(self.pattern.numbers(values))
                if graph.signature() == self.signature:
                    plans[values] = self.native.at(values, graph), rest
                    return graph
            return None

        self.native.plan_ahead(_bounds(within), trace)
        # It has not asked for the sizes that had a plan already.
        sizes = {it.name: it for it in (*self.pattern.sizes, *within)}.values()
        for values in itertools.product(*(range(it.least, it.most + 1) for it in sizes)):
            if values not in tried:
                trace(values)
        return list(plans.values())


class _Group:
    """The cases whose graphs have the same inputs and outputs."""

    def __init__(self) -> None:
        self.seen = Recent[Numbers, None](_KEPT_NUMBERS)
        self.family: Family | None = None
        self.misses, self.patience = 0, FREE_AFTER
        """Fixed plans since the last try at free sizes, and how many the next waits for."""

    def is_due(self) -> bool:
        return self.misses >= self.patience and len(self.seen) > 1


class Families:
    """The plans with free sizes for one kind of call."""

    def __init__(self, options: _native.Options, *, may_guess: bool) -> None:
        self._options, self._may_guess = options, may_guess
        self._groups = Recent[Hashable, _Group](_KEPT_GROUPS)

    def plan(self, case: Case, variant: Hashable = None) -> tuple[_native.Plan, Family | None]:
        """Also what the plan shares with those of other sizes, if its sizes are free."""
        key = variant, case.graph.signature()
        group = self._groups.get(key) or self._groups.put(key, _Group())
        group.seen.put(case.numbers, None)
        plan = _member(group.family, case)
        if plan is None and case.declared and group.family is None:
            group.family = self._compile(group, case)
            plan = _member(group.family, case)
        elif plan is None and self._may_guess and group.is_due():
            group.misses = 0
            # Nobody asked for these bounds, so it is no mistake if they need too much memory.
            with contextlib.suppress(Error):
                group.family = self._compile(group, case)
            plan = _member(group.family, case)
            group.patience *= 1 if plan else 2
        if plan:
            return plan, group.family
        plan = case.graph.compile(self._options)
        group.misses += 1
        return plan, None

    def current(self) -> list[Family]:
        """What `plan` has given with its plans, unless a wider one has replaced it."""
        return [group.family for group in self._groups.values() if group.family]

    def _compile(self, group: _Group, case: Case) -> Family:
        pattern = fitted(list(group.seen), case.names, case.declared)
        signature = case.graph.signature()

        def trace(values: Sequence[int]) -> _native.Graph | None:
            with _left_to_a_call():
                graph = case.graph_at(pattern.numbers(values))
                return graph if graph.signature() == signature else None
            return None

        own = pattern.values(case.numbers)
        assert own is not None
        most, largest = _largest(trace, pattern.sizes, own, case.graph)
        sizes = [dataclasses.replace(it, most=n) for it, n in zip(pattern.sizes, most, strict=True)]
        native = _native.Family(_bounds(sizes), self._options, largest, trace)
        return Family(dataclasses.replace(pattern, sizes=sizes), signature, native)


def _left_to_a_call() -> contextlib.suppress:
    """For a trace at a size that nobody has passed. A call there traces it again, and raises."""
    return contextlib.suppress(Exception)


def _bounds(sizes: Sequence[Size]) -> list[tuple[str, int, int]]:
    return [(it.name, it.least, it.most) for it in sizes]


def _member(family: Family | None, case: Case) -> _native.Plan | None:
    if family is None or (values := family.pattern.values(case.numbers)) is None:
        return None
    plan = family.native.at(values, case.graph)
    try:
        plan.prepare(case.arguments())
    except Error:
        # Such as a result whose shape is an exception at this size. A plan of its own will do.
        return None
    return plan


def _largest(
    trace: Callable[[Sequence[int]], _native.Graph | None],
    sizes: list[Size],
    values: list[int],
    graph: _native.Graph,
) -> tuple[list[int], _native.Graph]:
    """The greatest sizes at which the function can be traced. At `values` it gave `graph`."""
    if at_bounds := trace(most := [it.most for it in sizes]):
        return most, at_bounds
    for nth, bound in enumerate(most):
        refused = bound + 1
        while values[nth] + 1 < refused:
            is_near = bound - refused < _TRIED_BELOW_BOUND
            value = refused - 1 if is_near else (values[nth] + refused) // 2
            if found := trace(tried := [*values[:nth], value, *values[nth + 1 :]]):
                values, graph = tried, found
            else:
                refused = value
    return values, graph
