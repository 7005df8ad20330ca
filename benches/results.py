"""Both sides' times, as they are saved and as tables."""

import json
import statistics
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

SUITE, SURVEY, SPECIALISTS = "suite", "survey", "specialists"
# Thirty layers in bf16 come to about a third of this.
MAX_RELATIVE_ERROR = 0.06


@dataclass
class Result:
    workload: str
    # The card and PyTorch's version.
    setting: str
    kernweave_us: float
    kernweave_compile_s: float
    family: str = SUITE
    # In a new process, with the cache that the first one left.
    kernweave_warm_s: float | None = None
    # Empty if Kernweave alone was timed.
    peers_us: dict[str, float] = field(default_factory=dict)
    peer_compile_s: float | None = None
    # Of a survey case: each task's provider, label and time, and the result's error.
    tasks: list[tuple[str, str, float]] = field(default_factory=list)
    error: float | None = None

    @property
    def best_peer(self) -> str:
        return min(self.peers_us, key=self.peers_us.__getitem__)

    @property
    def best_peer_us(self) -> float:
        return self.peers_us[self.best_peer]

    @property
    def ratio(self) -> float:
        return self.kernweave_us / self.best_peer_us

    @property
    def is_right(self) -> bool:
        """`kernweave bench` gives no time for a wrong workload of the suite."""
        return self.family == SUITE or (self.error is not None and self.error <= MAX_RELATIVE_ERROR)


def part_of(family: str) -> str:
    return family if family in (SUITE, SPECIALISTS) else SURVEY


def select(families: dict[str, str], names: list[str]) -> list[str]:
    """The workloads that `names` call by their own name, their family or their part."""
    known = {name: {name, family, part_of(family)} for name, family in families.items()}
    unknown = set(names).difference(*known.values())
    if unknown:
        choices = dict.fromkeys([*map(part_of, families.values()), *families.values(), *families])
        raise ValueError(f"nothing is named {', '.join(unknown)}; there are {', '.join(choices)}")
    return [name for name, calls in known.items() if not names or calls.intersection(names)]


def append(result: Result, path: Path) -> None:
    with path.open("a") as file:
        print(json.dumps(asdict(result)), file=file)


def load(path: Path) -> dict[str, Result]:
    """The last result of each workload in a file that has one on each line."""
    results = (Result(**json.loads(line)) for line in path.read_text().splitlines() if line.strip())
    return {result.workload: result for result in results}


def settings(results: list[Result]) -> str:
    return "; ".join(dict.fromkeys(result.setting for result in results))


def have_peers(results: list[Result]) -> bool:
    return all(result.peers_us for result in results)


def mean(results: list[Result]) -> str:
    """Of the ratios, or without peers of the times."""
    if have_peers(results):
        return f"{statistics.geometric_mean(result.ratio for result in results):.2f}"
    return microseconds(statistics.geometric_mean(result.kernweave_us for result in results))


def summary(results: list[Result]) -> str:
    unit = " of the best peer's time" if have_peers(results) else ""
    return f"Geometric mean of {len(results)}: {mean(results)}{unit}"


def microseconds(time: float) -> str:
    return f"{time:,.1f} µs"


def markdown(heads: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heads, ["---"] * len(heads), *rows])


def verdict(result: Result) -> str:
    if result.error is None:
        return "not checked"
    return f"{result.error:.1e}{'' if result.is_right else ' WRONG'}"


def table(results: list[Result]) -> str:
    """Of results that are all of one part."""
    is_suite, has_peers = results[0].family == SUITE, have_peers(results)
    columns: list[tuple[bool, str, Callable[[Result], str]]] = [
        (not is_suite, "Family", lambda it: it.family),
        (True, "Workload" if is_suite else "Case", lambda it: it.workload),
        (True, "Kernweave", lambda it: microseconds(it.kernweave_us)),
        (has_peers, "Best peer", lambda it: f"{microseconds(it.best_peer_us)} ({it.best_peer})"),
        (has_peers, "Ratio", lambda it: f"{it.ratio:.2f}"),
        (not is_suite, "Difference", verdict),
        (
            is_suite and has_peers,
            "torch.compile",
            lambda it: microseconds(it.peers_us["torch.compile"]),
        ),
        (
            is_suite,
            "Compiling, cold and warm",
            lambda it: f"{it.kernweave_compile_s:.1f} s, {it.kernweave_warm_s:.2f} s",
        ),
        (is_suite and has_peers, "torch.compile's, cold", lambda it: f"{it.peer_compile_s:.0f} s"),
    ]
    shown = {head: cell for is_shown, head, cell in columns if is_shown}
    return markdown(list(shown), [[cell(result) for cell in shown.values()] for result in results])


def grouped(results: list[Result], key: Callable[[Result], str]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return groups


def report(results: list[Result]) -> str:
    """As Markdown. Each part has its own table and mean."""
    paragraphs = [settings(results)]
    for part in grouped(results, lambda result: part_of(result.family)).values():
        paragraphs.append(table(part))
        families = grouped(part, lambda result: result.family)
        if len(families) > 1:
            rows = [[name, str(len(cases)), mean(cases)] for name, cases in families.items()]
            paragraphs.append(markdown(["Family", "Cases", "Geometric mean"], rows))
        paragraphs.append(summary(part))
    return "\n\n".join(paragraphs)
