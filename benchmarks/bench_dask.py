"""Scaling over worker processes, and moments of more data than the workers can hold."""

from harness import compare, duration, fastest, heading, relative_error, simulated

# isort: split
import logging
import warnings

import dask.array as da
from distributed import Client

from covgeo import dask as lazy

MEMORY_LIMIT = 10**9  # bytes a worker


def cluster(workers):
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    return Client(n_workers=workers, threads_per_worker=1, memory_limit=MEMORY_LIMIT, **settings)


def scaling():
    X, runs = simulated(4096, 22), []
    for workers in 1, 2:
        with cluster(workers):
            blocks = da.from_array(X, (512, -1, -1)).persist()
            runs.append(fastest(lambda x=blocks: lazy.pairwise_distances(x).sum(axis=1).compute()))
    (one, expected), (two, found) = runs
    pairs = len(X) * (len(X) - 1) / 2
    print(f"\n## AIRM pairwise distances of {len(X):,} matrices of 22×22 on Dask\n")
    print(f"One worker {duration(one)}, two {duration(two)}: {one / two:.2f} times (target 1.6).")
    print(f"{pairs / two / 2:,.0f} pairs a second a worker.")
    print(f"The answers differ by {relative_error(found, expected):.0e}.")


def moments():
    with cluster(2):
        X = da.random.default_rng(0).random((16_000_000, 64), chunks=(100_000, 64))
        heading(
            f"Moments of {X.nbytes / 1e9:.1f} GB on two workers of {MEMORY_LIMIT / 1e9:.0f} GB",
            "dask.array.cov",
        )
        compare(
            "Covariance of 16,000,000 × 64, generation included",
            lambda: lazy.moments(X).compute().covariance(),
            lambda: da.cov(X, rowvar=False).compute(),
        )


if __name__ == "__main__":
    # The matrices are sent to the workers before the timing starts.
    warnings.filterwarnings("ignore", "Sending large graph")
    scaling()
    moments()
