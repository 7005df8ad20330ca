"""Measures the survey's and the specialists' cases under Kernweave and PyTorch, on equal inputs.

Compiling takes PyTorch most of the time, so worker processes prepare the cases side by side. Then
one case at a time has the GPU and is timed. Last, the workers check the results side by side.
"""

import os
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from itertools import cycle
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

import specialist_cases
import survey_cases
from command import Sitting, output_of
from peer_timing import captured, compile_settings, host_us, median_us, relative_error, setting
from peer_workloads import Data, Run, Tensor, torch
from results import SPECIALISTS, Result
from survey_cases import Case

safetensors: Any = import_module("safetensors.torch")
T = TypeVar("T")

CASES = survey_cases.CASES | specialist_cases.CASES
FAMILY_OF = survey_cases.FAMILY_OF | dict.fromkeys(specialist_cases.CASES, SPECIALISTS)

# Each has a CUDA context of its own.
MAX_WORKERS = 16


@dataclass
class Prepared:
    # The pipeline and its inputs, as the command takes them.
    arguments: list[str]
    result_file: Path
    expected: Tensor
    peers: dict[str, Run]


# In a worker, its own cases.
prepared: dict[str, Prepared] = {}


def built_by_hand(name: str, case: Case) -> Iterator[tuple[str, Run]]:
    """Leaves out a peer whose wheel is not installed."""
    for way, build in case.by_hand.items():
        try:
            yield way, build(*case.inputs.values())
        except ModuleNotFoundError as error:
            print(f"compare: {name}: {way} is left out: {error}", file=sys.stderr)


def saved(
    name: str, make: Callable[[Data], Case], data: Data, folder: Path
) -> tuple[Case, list[str]]:
    """A case with its inputs in a file, and the command's arguments for it."""
    torch.set_grad_enabled(False)
    torch.manual_seed(zlib.crc32(name.encode()))
    case, file = make(data), folder / f"{name}.safetensors"
    safetensors.save_file({key: x.contiguous().cpu() for key, x in case.inputs.items()}, file)
    return case, [case.pipeline, *(f"{key}={file}:{key}" for key in case.inputs)]


def all_captured(peers: dict[str, Run]) -> dict[str, Run]:
    # PyTorch may otherwise factorise with MAGMA, which waits for the device.
    torch.backends.cuda.preferred_linalg_library("cusolver")
    try:
        return {way: captured(run) for way, run in peers.items()}
    finally:
        torch.backends.cuda.preferred_linalg_library("default")


def prepare(name: str, folder: Path, captures: bool, sitting: Sitting) -> None:
    torch.backends.cudnn.benchmark = True
    # Kernweave's default profile keeps all of f32 too.
    torch.backends.cudnn.allow_tf32 = False
    case, arguments = saved(name, CASES[name], Data(sitting.is_smoke), folder)

    inputs, peers = case.inputs.values(), dict[str, Run]()
    if sitting.times_peers:
        peers["CUDA graph"] = partial(case.plain, *inputs)
        if case.is_compiled:
            compiled = torch.compile(case.plain, **compile_settings("default", sitting.is_smoke))
            peers["torch.compile"] = partial(compiled, *inputs)
        if not sitting.is_smoke:
            peers.update(built_by_hand(name, case))
        uncaptured = {f"{way}, uncaptured": run for way, run in peers.items()}
        uncaptured["plain"] = uncaptured.pop("CUDA graph, uncaptured")
        if not captures:
            peers = uncaptured
        elif not sitting.is_smoke:
            peers = all_captured(peers) | (uncaptured if case.factorises else {})
    expected = case.plain(*inputs).cpu()
    prepared[name] = Prepared(arguments, folder / f"{name}.y.safetensors", expected, peers)
    torch.cuda.empty_cache()


def lone_launch_us(sitting: Sitting) -> float:
    """What `profile`, which waits for each run, adds to runs that go back to back on a GPU."""
    if sitting.is_smoke:
        return 0.0
    alone, back_to_back = (sitting.report(x, "y = x + 1", "x=f32:4") for x in ("profile", "bench"))
    return float(alone["run_us"] - back_to_back["median_us"])


def time_both(name: str, launch_us: float, sitting: Sitting) -> Result:
    case, timer = prepared[name], host_us if sitting.is_smoke else median_us
    times = successes({way: partial(timer, run) for way, run in case.peers.items()})
    peers_us = {way: round(time, 2) for way, time in times}
    case.peers.clear()
    torch.cuda.empty_cache()
    ours = sitting.report("profile", *case.arguments)
    return Result(
        workload=name,
        family=FAMILY_OF[name],
        setting=setting(sitting.is_smoke),
        kernweave_us=round(ours["run_us"] - launch_us, 2),
        kernweave_compile_s=ours["compile_s"],
        peers_us=peers_us,
        tasks=[(task["provider"], task["label"], task["time_us"]) for task in ours["tasks"]],
    )


def error_of(case: Prepared, sitting: Sitting) -> float:
    """The cache gives `run` the plan that was timed."""
    output_of(*sitting.command("run", *case.arguments, "--out", f"y={case.result_file}"))
    return relative_error(safetensors.load_file(case.result_file)["y"], case.expected)


def checked(result: Result, sitting: Sitting) -> Result:
    return replace(result, error=error_of(prepared.pop(result.workload), sitting))


def successes(calls: Mapping[str, Callable[[], T]]) -> Iterator[tuple[str, T]]:
    """Goes on after a failure, and leaves out what failed."""
    for name, call in calls.items():
        try:
            yield name, call()
        except Exception as error:  # noqa: BLE001 - PyTorch's errors have no narrower base.
            print(f"compare: {name}: {type(error).__name__}: {error}", file=sys.stderr)


def measure(names: list[str], sitting: Sitting) -> Iterator[Result]:
    """Gives each result once it is timed, and again once it is checked."""
    if not names:
        return
    launch_us = lone_launch_us(sitting)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workers: dict[str, ProcessPoolExecutor] = {}

        # A case lives in one process's memory, so each worker is a pool of its own.
        def new_worker() -> ProcessPoolExecutor:
            pool = ProcessPoolExecutor(1, get_context("spawn"))
            stack.callback(pool.shutdown, cancel_futures=True)
            return pool

        def assign(names: list[str]) -> dict[str, ProcessPoolExecutor]:
            count = min(MAX_WORKERS, os.cpu_count() or 1, len(names))
            return dict(zip(names, cycle([new_worker() for _ in range(count)])))

        def start(name: str, work: Callable[..., T], *arguments: object) -> Future[T]:
            return workers[name].submit(work, *arguments, sitting)

        def timed(name: str) -> Result:
            return start(name, time_both, name, launch_us).result()

        def prepare_all(names: list[str], captures: bool) -> list[str]:
            workers.update(assign(names))
            calls = {name: start(name, prepare, name, folder, captures).result for name in names}
            return [name for name, _ in successes(calls)]

        ready = prepare_all(names, captures=True)
        # A failed capture leaves its process unusable, so the second try is in a new one.
        ready += prepare_all([name for name in names if name not in ready], captures=False)
        results = {}
        for name, result in successes({name: partial(timed, name) for name in ready}):
            results[name] = result
            yield result
        checks = successes({name: partial(start, name, checked, results[name]) for name in results})
        for _, result in successes({name: check.result for name, check in checks}):
            yield result
