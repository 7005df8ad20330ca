"""The host's time for a cached call of a small `jit` function, and its memory over many calls."""

import argparse
import json
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

import kernweave as kw

BATCHES, CALLS_IN_A_BATCH = 30, 100
THREADS, CALLS = 4, 100_000


def host_us(call: Callable[[], object], wait: Callable[[], None]) -> float:
    """A batch is short enough that the device's queue never holds the host up."""
    times = []
    for _ in range(BATCHES):
        wait()
        start = time.perf_counter()
        for _ in range(CALLS_IN_A_BATCH):
            call()
        times.append((time.perf_counter() - start) / CALLS_IN_A_BATCH * 1e6)
    return round(statistics.median(times), 1)


def megabytes_after(call: Callable[[], object], calls: int, is_cuda: bool) -> dict[str, float]:
    def work(_: int) -> None:
        for _ in range(calls // THREADS):
            call()

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, range(THREADS)))
    used = {"host_peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3}
    if is_cuda:
        free, total = torch.cuda.mem_get_info()
        used["device"] = (total - free) / 1e6
    return used


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    device = torch.device(parser.parse_args().device)
    is_cuda = device.type == "cuda"
    wait: Callable[[], None] = torch.cuda.synchronize if is_cuda else lambda: None

    x, w, b = (torch.randn(shape, device=device) for shape in [(8, 16), (16, 16), (16,)])
    layer = kw.jit(lambda x, w, b: kw.gelu(x @ w.T + b))

    def eager() -> Any:
        return torch.nn.functional.gelu(x @ w.T + b)

    def ours() -> Any:
        return layer(x, w, b)

    torch.testing.assert_close(ours(), eager(), rtol=1e-4, atol=1e-5)
    times = {"call_us": host_us(ours, wait), "eager_us": host_us(eager, wait)}
    print(json.dumps(times), flush=True)
    for calls in [CALLS // 10, CALLS]:
        print(json.dumps({"calls": calls, "mb": megabytes_after(ours, calls, is_cuda)}), flush=True)


if __name__ == "__main__":
    main()
