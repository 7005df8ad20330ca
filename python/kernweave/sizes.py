"""Free sizes, and how the numbers that describe a call follow from them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .errors import ArgumentError

Numbers = tuple[int, ...]


@dataclass(frozen=True)
class Size:
    """A length that may change from call to call, from `least` to `most`, with no compile."""

    name: str
    least: int
    most: int

    def __post_init__(self) -> None:
        are_integers = isinstance(self.least, int) and isinstance(self.most, int)
        if not (isinstance(self.name, str) and are_integers and 0 <= self.least <= self.most):
            help = 'give a name, the least and the most, as in `Size("rows", 1, 4096)`'
            raise ArgumentError(f"{self} is no range of lengths", help)


class _Line(NamedTuple):
    """A number that is so many `times` a size, `plus` some. A constant has 0 times any."""

    size: int
    times: int
    plus: int


@dataclass(frozen=True)
class Pattern:
    sizes: list[Size]
    _leaders: list[int]
    """For each size, the position of a number that equals it."""
    _lines: list[_Line]

    def numbers(self, values: Sequence[int]) -> Numbers:
        return tuple([times * values[size] + plus for size, times, plus in self._lines])

    def values(self, numbers: Numbers) -> list[int] | None:
        """Those of the sizes, if there are any within the bounds that give these numbers."""
        values = [numbers[at] for at in self._leaders]
        pairs = zip(self.sizes, values, strict=True)
        are_within = all(size.least <= value <= size.most for size, value in pairs)
        return values if are_within and self.numbers(values) == numbers else None


def fitted(seen: Sequence[Numbers], names: Sequence[str], declared: Mapping[int, Size]) -> Pattern:
    """The fewest sizes that explain what was `seen`. Numbers that moved in step share one."""
    columns = list(zip(*seen, strict=True))
    sizes: list[Size] = []
    leaders: list[int] = []
    lines: dict[int, _Line] = {}

    def precedence(at: int) -> tuple[bool, int, int]:
        # So n leads, and 2n and n + 1 follow.
        return at not in declared, max(columns[at]) - min(columns[at]), min(columns[at])

    for at in sorted(range(len(columns)), key=precedence):
        column, size = columns[at], declared.get(at)
        if size:
            line = _Line(sizes.index(size), 1, 0) if size in sizes else None
        elif len(set(column)) == 1:
            line = _Line(0, 0, column[0])
        else:
            fits = (_line(nth, columns[leader], column) for nth, leader in enumerate(leaders))
            line = next(filter(None, fits), None)
        if line is None:
            line = _Line(len(sizes), 1, 0)
            sizes.append(size or _around(names[at], column))
            leaders.append(at)
        lines[at] = line
    return Pattern(sizes, leaders, [lines[at] for at in range(len(columns))])


def _line(size: int, xs: Numbers, ys: Numbers) -> _Line | None:
    (x0, y0), (x1, y1) = min(points := list(zip(xs, ys, strict=True))), max(points)
    times = (y1 - y0) // (x1 - x0) if x1 > x0 else 0
    plus = y0 - times * x0
    holds = times > 0 and all(y == times * x + plus for x, y in points)
    return _Line(size, times, plus) if holds else None


def _around(name: str, seen: Numbers) -> Size:
    """Powers of two, which the next process is likely to find in the cache. The room above is
    modest, since a plan has the memory of its largest size."""
    least, most = min(seen), max(seen)
    return Size(
        name, least and max(1, (1 << least.bit_length()) // 4), 1 << (most * 3 // 2).bit_length()
    )
