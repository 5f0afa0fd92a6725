"""`covgeo outliers` from file to file: peak memory on ten times the rows, and rows a second."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import relative_error

# isort: split
import numpy as np
import pandas as pd

ROWS, COLUMNS = 50_000, 16

# A process inherits the peak of its parent, so a small one stands between.
PEAK = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
PEER = """
import sys, pandas as pd
from sklearn.covariance import EmpiricalCovariance
X, n = (table := pd.read_csv(sys.argv[1])).to_numpy(), len(table)
distance = (EmpiricalCovariance().fit(X).mahalanobis(X) * (n - 1) / n) ** 0.5
pd.DataFrame({"distance": distance}).to_csv(sys.argv[2])
"""
WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "parquet": lambda table, path: table.to_parquet(path),
    "npy": lambda table, path: np.save(path, table.to_numpy()),
}


def measure(*arguments):
    """Seconds, with start-up, and peak megabytes of one Python process."""
    start = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-c", PEAK, *map(str, arguments)])
    return time.perf_counter() - start, int(peak) / (1e6 if sys.platform == "darwin" else 1e3)


def show(job, small, large, target):
    (quick, low), (slow, high) = small, large
    goal = "" if target is None else f"{target:.0%}" + " (short)" * (high / low - 1 > target)
    rate = 9 * ROWS / (slow - quick)  # the difference leaves out start-up
    print(
        f"| {job} | {low:.0f} MB | {high:.0f} MB | {high / low - 1:+.1%} | {goal} | {rate:,.0f} |"
    )


def main(folder):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(10 * ROWS, COLUMNS)) @ rng.normal(size=(COLUMNS, COLUMNS))
    table = pd.DataFrame(values.round(4)).add_prefix("x")
    scores = folder / "scores.csv"

    print(f"\n## covgeo outliers, {COLUMNS} columns\n")
    print(f"| Job | {ROWS:,} rows | {10 * ROWS:,} rows | Growth | At most | Rows a second |")
    print("|---|--:|--:|--:|--:|--:|")
    distances = {}
    for suffix, write in WRITERS.items():
        paths = [folder / f"{rows}.{suffix}" for rows in (ROWS, 10 * ROWS)]
        write(table[:ROWS], paths[0])
        write(table, paths[1])
        show(suffix, *(measure("-m", "covgeo", "outliers", p, "-o", scores) for p in paths), 0.1)
        distances[suffix] = pd.read_csv(scores)["distance"]
    peer = [measure("-c", PEER, folder / f"{rows}.csv", scores) for rows in (ROWS, 10 * ROWS)]
    show("csv with pandas and scikit-learn, distances only", *peer, None)

    expected = pd.read_csv(scores)["distance"]
    gap = max(relative_error(found, expected) for found in distances.values())
    print(f"\nThe distances differ by {gap:.0e}.")
    if not gap <= 1e-7:
        raise SystemExit("The answers differ.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
