"""Times NumPy's bare `x @ w.T`, the baseline for the `cpu_pipeline` benchmark."""

import statistics
import timeit

import numpy as np

M, N, K = 2048, 1024, 1024
WARM_UP_RUNS = 10
TIMED_RUNS = 100


def main() -> None:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((M, K), dtype=np.float32)
    w = rng.standard_normal((N, K), dtype=np.float32)
    # A plan reuses its output, so NumPy is spared the allocation too.
    y = np.empty((M, N), dtype=np.float32)

    times = timeit.repeat(
        lambda: np.matmul(x, w.T, out=y), number=1, repeat=WARM_UP_RUNS + TIMED_RUNS
    )
    median = statistics.median(times[WARM_UP_RUNS:])
    print(f"NumPy {np.__version__}, f32 x @ w.T at {M}x{N}x{K}: median {median * 1e3:.2f} ms")


if __name__ == "__main__":
    main()
