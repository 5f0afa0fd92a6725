"""`covgeo outliers` from file to file: CPU time beside a pandas script, and peak memory."""

import subprocess
import sys
import tempfile
from pathlib import Path

from harness import heading, relative_error, report

# isort: split
import numpy as np
import pandas as pd

ROWS, COLUMNS = 50_000, 16

# A process inherits the peak of its parent, so a small one stands between.
USAGE = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True, capture_output=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""
PEER = """
import sys, pandas as pd
from sklearn.covariance import EmpiricalCovariance
table = (pd.read_csv if sys.argv[1].endswith("csv") else pd.read_parquet)(sys.argv[1])
X, n = table.to_numpy(), len(table)
distance = (EmpiricalCovariance().fit(X).mahalanobis(X) * (n - 1) / n) ** 0.5
pd.DataFrame({"distance": distance}).to_csv(sys.argv[2])
"""
WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "parquet": lambda table, path: table.to_parquet(path),
    "npy": lambda table, path: np.save(path, table.to_numpy()),
}


def measure(*arguments):
    """CPU seconds, with start-up, and peak megabytes of one Python process."""
    usage = subprocess.check_output([sys.executable, "-c", USAGE, *map(str, arguments)])
    seconds, peak = map(float, usage.split())
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e3)


def main(folder):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(10 * ROWS, COLUMNS)) @ rng.normal(size=(COLUMNS, COLUMNS))
    table = pd.DataFrame(values.round(4)).add_prefix("x")
    ours, theirs, peaks = folder / "ours.csv", folder / "theirs.csv", {}

    def command(path, *flags):
        return measure("-m", "covgeo", "outliers", path, "-o", ours, *flags)

    def difference():
        return relative_error(*(pd.read_csv(path)["distance"] for path in (ours, theirs)))

    heading(f"covgeo outliers on {10 * ROWS:,} × {COLUMNS}, CPU time", "pandas, distances only")
    for suffix, write in WRITERS.items():
        small, large = folder / f"small.{suffix}", folder / f"large.{suffix}"
        write(table[:ROWS], small)
        write(table, large)
        _, low = command(small)
        if suffix == "npy":
            peaks[suffix] = low, command(large)[1]
            continue
        turns = [(command(large), measure("-c", PEER, large, theirs)) for _ in range(3)]
        (seconds, high), (peer_seconds, peer_high) = map(min, zip(*turns, strict=True))
        report(suffix, seconds, peer_seconds, 1 if suffix == "csv" else None, difference())
        # The default fits a sample of so long a table. The classical fit is the peer's, exactly.
        command(large, "--calibration", "gaussian")
        if not difference() <= 1e-7:
            raise SystemExit("The answers differ.")
        peaks[suffix] = low, high
        peaks[f"{suffix} with pandas"] = measure("-c", PEER, small, theirs)[1], peer_high

    print(f"\n| Peak memory | {ROWS:,} rows | {10 * ROWS:,} rows | Growth |")
    print("|---|--:|--:|--:|")
    for job, (low, high) in peaks.items():
        over = " (over 10%)" * (job in WRITERS and high > 1.1 * low)
        print(f"| {job} | {low:.0f} MB | {high:.0f} MB | {high / low - 1:+.1%}{over} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
