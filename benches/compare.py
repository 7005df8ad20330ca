#!/usr/bin/env python3
"""Runs the suite, the survey and the specialists under Kernweave and its peers; prints ratios."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from chart import chart
from command import Sitting
from results import SUITE, Result, append, have_peers, load, microseconds, report, select

CACHES = ["KERNWEAVE_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"]


def start(arguments: argparse.Namespace) -> tuple[list[str], Iterator[Result]]:
    """The workloads that were asked for, and their results as they come."""
    # Only measuring needs PyTorch.
    import cpu_cases
    import cpu_survey
    import suite
    import survey
    from peer_workloads import WORKLOADS

    device = "cpu" if arguments.cpu or arguments.smoke else "cuda:0"
    sitting = Sitting(arguments.kernweave, not arguments.ours, arguments.smoke, device)
    if arguments.cpu:
        names = select(cpu_cases.FAMILY_OF, arguments.names)
        return names, cpu_survey.measure(names, sitting)
    names = select(dict.fromkeys(WORKLOADS, SUITE) | survey.FAMILY_OF, arguments.names)
    return names, chain(
        suite.measure([name for name in names if name in WORKLOADS], sitting),
        survey.measure([name for name in names if name in survey.FAMILY_OF], sitting),
    )


def measure(arguments: argparse.Namespace) -> tuple[list[str], dict[str, Result]]:
    """The workloads that were asked for, and the results of those that did not fail."""
    with tempfile.TemporaryDirectory() as empty:
        os.environ.update({cache: str(Path(empty, cache)) for cache in CACHES})
        names, measured = start(arguments)
        results: dict[str, Result] = {}
        for result in measured:
            if result.workload not in results:
                progress = f"[{len(results) + 1}/{len(names)}] {result.workload}"
                print(f"{progress}: {microseconds(result.kernweave_us)}", file=sys.stderr)
            results[result.workload] = result
            if arguments.save:
                append(result, arguments.save)
    return names, results


def compare(arguments: argparse.Namespace) -> None:
    if arguments.load:
        found = load(arguments.load)
        names = select({name: result.family for name, result in found.items()}, arguments.names)
    else:
        names, found = measure(arguments)
    results = [found[name] for name in names if name in found]
    if not results:
        raise ValueError("there is no result")
    print(report(results))
    if arguments.svg:
        if not have_peers(results):
            raise ValueError("--svg draws ratios, which need the peers' times")
        arguments.svg.write_text(chart(results), encoding="utf-8")
    failed = [name for name in names if name not in found or not found[name].is_right]
    if failed:
        raise ValueError(f"there is no right result for {', '.join(failed)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="`suite`, `survey`, `specialists`, a family, or one workload or case (default: all)",
    )
    parser.add_argument("--kernweave", default="kernweave", metavar="FILE", help="the command")
    parser.add_argument("--ours", action="store_true", help="time Kernweave alone")
    files = parser.add_mutually_exclusive_group()
    files.add_argument("--save", type=Path, metavar="FILE", help="append each result as it comes")
    files.add_argument("--load", type=Path, metavar="FILE", help="use saved results; run nothing")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="draw the ratios")
    devices = parser.add_mutually_exclusive_group()
    devices.add_argument("--cpu", action="store_true", help="run the CPU's survey, beside NumPy")
    devices.add_argument(
        "--smoke", action="store_true", help="try the scripts on the CPU; the ratios mean nothing"
    )
    try:
        compare(parser.parse_args())
    except (ImportError, OSError, TypeError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"compare: {error}")


if __name__ == "__main__":
    main()
