"""Every size and batch beside pyRiemann, and the time to start."""

from harness import duration, race, relative_error, simulated

# isort: split
import subprocess
import sys
import time
from functools import partial

from pyriemann.geometry.base import logm
from pyriemann.geometry.distance import distance_riemann, pairwise_distance
from pyriemann.geometry.mean import mean_riemann

from covgeo import spd

ORDERS = 2, 3, 8, 22, 64, 128, 256
JOBS = {
    "distance": (spd.distance, distance_riemann, 2),
    "pairwise": (spd.pairwise_distances, pairwise_distance, 2),
    "logm": (spd.logm, logm, 1),
    "mean": (spd.mean, mean_riemann, 1),
}


def sweep(counts):
    print("\n## Times pyRiemann\n")
    print("| Job | Batch |", " | ".join(f"n = {n}" for n in ORDERS), "|")
    print("|---|" + "--:|" * (1 + len(ORDERS)))
    for name, (ours, peer, arguments) in JOBS.items():
        for count in counts:
            ratios = []
            for n in ORDERS:
                sets = simulated(arguments * count, n).reshape(arguments, count, n, n)
                jobs = partial(ours, *sets), partial(peer, *sets)
                (mine, found), (theirs, expected) = race(*jobs, repeats=5, budget=0.5)
                if relative_error(found, expected) > 1e-6:
                    raise SystemExit(f"{name}, n = {n}: the answers differ")
                ratios.append(f"{theirs / mine:.1f}")
            print(f"| {name} | {count} |", " | ".join(ratios), "|", flush=True)


def python(*arguments):
    start = time.perf_counter()
    command = [sys.executable, *arguments]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def starting():
    print("\n## Starting\n")
    for name, arguments in (
        ("import covgeo", ["-c", "import covgeo"]),
        ("covgeo --help", ["-m", "covgeo", "--help"]),
    ):
        print(f"{name}: {duration(min(python(*arguments) for _ in range(5)))}")
    print(f"The demo: {duration(python('-m', 'covgeo', 'classify'))}")


if __name__ == "__main__":
    sweep([1, 4, 16])
    starting()
