"""Times sorts, selections and running sums on the CPU, beside NumPy's.

Usage: python benches/numpy_order.py KERNWEAVE
"""

import statistics
import sys
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
from command import report_of
from numpy.typing import NDArray

Array = NDArray[np.float32]

TIMED_RUNS = 15


def top_k(x: Array, k: int) -> object:
    places = np.argpartition(x, -k)[..., -k:]
    values = np.take_along_axis(x, places, -1)
    order = np.argsort(-values)
    return np.take_along_axis(values, order, -1), np.take_along_axis(places, order, -1)


CASES: list[tuple[str, tuple[int, ...], Callable[[Array], object]]] = [
    ("y = sort(x)", (1 << 20,), np.sort),
    ("y = sort(x)", (4096, 256), np.sort),
    ("y = argsort(x)", (1 << 20,), partial(np.argsort, kind="stable")),
    ("y = argsort(x)", (4096, 256), partial(np.argsort, kind="stable")),
    ("y, at = top_k(x, k=50)", (64, 131_072), partial(top_k, k=50)),
    ("y, at = top_k(x, k=8)", (100_000, 256), partial(top_k, k=8)),
    ("y = cumsum(x)", (1 << 22,), np.cumsum),
    ("y = cumsum(x, axis=1)", (2048, 2048), partial(np.cumsum, axis=1)),
    ("y = cumsum(x, axis=0)", (2048, 2048), partial(np.cumsum, axis=0)),
]


def main() -> None:
    rng = np.random.default_rng(0)
    print(f"| f32 | Shape | Kernweave | NumPy {np.__version__} |\n| --- | --- | --- | --- |")
    for pipeline, shape, peer in CASES:
        sizes = "x".join(map(str, shape))
        options = ["--device", "cpu", "--paths", "auto", "--json"]
        report = report_of(sys.argv[1], "bench", pipeline, f"x=f32:{sizes}", *options)
        x = rng.standard_normal(shape, dtype=np.float32)
        theirs = statistics.median(timeit.repeat(partial(peer, x), number=1, repeat=TIMED_RUNS))
        ours = report["median_us"] / 1e6
        print(f"| `{pipeline}` | {sizes} | {ours * 1e3:.1f} ms | {theirs * 1e3:.1f} ms |")


if __name__ == "__main__":
    main()
