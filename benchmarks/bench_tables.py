"""Reading a CSV of 500,000 rows and 16 columns, against pandas; and one live row through a pipe."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from covgeo._files.tables import Table

NAMES = [f"x{i}" for i in range(16)]
ECHO = """
import sys
from covgeo._files.journal import Journal
from covgeo._files.streams import STANDARD
from covgeo._files.tables import Table
with Journal(STANDARD, follow=False) as journal:
    table = Table(STANDARD, needs=sys.argv[1:], timed=True, log=journal.log(STANDARD))
    for block in table.blocks(sys.argv[1:], ["time"]):
        journal.write(["row", "time", "x0"], [block.rows, *block.text, block.values[:, 0]], block)
"""


def timed(job, path):
    """The least wall time and CPU time of three runs, and the result."""
    times = []
    for _ in range(3):
        wall, cpu = time.perf_counter(), time.process_time()
        result = job(path)
        times.append([time.perf_counter() - wall, time.process_time() - cpu])
    return np.min(times, axis=0), result


def sums(path):
    table = Table(path)
    return sum(np.nansum(block.values, axis=0) for block in table.blocks(table.features))


def stored(folder):
    rng = np.random.default_rng(0)
    full = pd.DataFrame(rng.normal(50, 10, (500_000, 16)), columns=NAMES)
    short = full.round(4)
    frames = {
        "17 digits": full,
        "4 decimals": short,
        "1% gaps, and a text column": short.mask(rng.random(full.shape) < 0.01).assign(site="a"),
    }
    for name, frame in frames.items():
        pyarrow.csv.write_csv(pa.table(frame), path := folder / "table.csv")
        ours, found = timed(sums, path)
        theirs, read = timed(pd.read_csv, path)
        np.testing.assert_allclose(found, read[NAMES].sum(), rtol=1e-9)
        for kind, own, other in zip(["wall", "CPU"], ours, theirs, strict=True):
            print(f"{name}, {kind}: {own:.2f} s, pandas {other:.2f} s, ratio {other / own:.2f}")


def live():
    frame = pd.DataFrame(np.random.default_rng(0).normal(50, 10, (2000, 16)), columns=NAMES)
    frame.insert(0, "time", pd.date_range("2025-01-01", periods=len(frame), freq="s"))
    header, first, *lines = frame.to_csv(index=False, float_format="%.4f").encode().splitlines(True)
    pipes, times = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}, []
    with subprocess.Popen([sys.executable, "-c", ECHO, *NAMES], **pipes) as process:
        os.write(process.stdin.fileno(), header + first)
        process.stdout.readline(), process.stdout.readline()
        for line in lines:
            start = time.perf_counter()
            os.write(process.stdin.fileno(), line)
            answer = process.stdout.readline()
            times.append(time.perf_counter() - start)
            assert float(answer.split(b",")[2]) == float(line.split(b",")[1])
    print(f"a live row, read and written back: median {1e3 * statistics.median(times):.2f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        stored(Path(name))
    live()
