"""Measures the CPU's cases beside NumPy, or beside PyTorch for what NumPy lacks.

A CPU is seldom quiet. So the two sides take turns, and each keeps the least of its medians.
"""

import statistics
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from command import Sitting
from cpu_cases import CASES, Smaller
from peer_timing import BATCHES, WARM_UP_RUNS, host_us
from peer_workloads import Run, torch
from results import Result
from survey import Prepared, error_of, saved, successes

VERSIONS = f"NumPy {np.__version__}, PyTorch {torch.__version__}"
ROUNDS = 3
# A peer that would take longer over all its runs gets fewer, as in `kernweave bench`.
BUDGET_US = 1e6
# The threads of a BLAS spin for a while after a call, and would slow the other side down.
SETTLE_S = 0.2


def median_us(run: Run) -> float:
    runs = min(max(int(BUDGET_US / host_us(run)), 3), WARM_UP_RUNS + BATCHES)
    return statistics.median([host_us(run) for _ in range(runs)][-BATCHES:])


def measure_one(name: str, sitting: Sitting) -> Result:
    ours = CASES[name]
    with tempfile.TemporaryDirectory() as folder:
        case, arguments = saved(name, ours.make, Smaller(True, ours.sizes), Path(folder))
        inputs = case.inputs.values()
        if ours.numpy:
            peers = {"NumPy": partial(ours.numpy, *(x.numpy() for x in inputs))}
        else:
            peers = {"PyTorch": partial(case.plain, *inputs)}
            # Few processors compute in f16, and on the others PyTorch is far quicker in f32.
            if any(x.dtype == torch.float16 for x in inputs):
                peers["PyTorch in f32"] = partial(case.plain, *(x.float() for x in inputs))
        reports, times = [], {way: list[float]() for way in peers if sitting.times_peers}
        for _ in range(ROUNDS):
            reports.append(sitting.report("bench", *arguments, "--paths", "auto"))
            for way, samples in times.items():
                samples.append(median_us(peers[way]))
            time.sleep(SETTLE_S)
        checked = Prepared(arguments, Path(folder, "y.safetensors"), case.plain(*inputs), {})
        return Result(
            workload=name,
            family=ours.family,
            setting=f"{reports[0]['description']}; {VERSIONS}",
            kernweave_us=round(min(report["median_us"] for report in reports), 2),
            kernweave_compile_s=reports[0]["compile_s"],
            peers_us={way: round(min(samples), 2) for way, samples in times.items()},
            error=error_of(checked, sitting),
        )


def measure(names: list[str], sitting: Sitting) -> Iterator[Result]:
    for _, result in successes({name: partial(measure_one, name, sitting) for name in names}):
        yield result
