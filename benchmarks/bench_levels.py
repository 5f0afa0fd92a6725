"""The kernels beside pyRiemann under AVX-512 and under AVX2, to which both libraries are held."""

from harness import duration, race, recordings, relative_error, simulated

# isort: split
import json
import os
import subprocess
import sys
from functools import partial

import numpy as np
from pyriemann.geometry.base import logm
from pyriemann.geometry.distance import pairwise_distance
from pyriemann.geometry.mean import mean_riemann
from threadpoolctl import threadpool_info

from covgeo import spd
from covgeo._kernels.levels import supported

PAIRS = spd.pairwise_distances, pairwise_distance
LOGM = spd.logm, logm
MEAN = spd.mean, mean_riemann


def jobs():
    """The name, the two functions and their arguments."""
    for n, side in (8, 250), (22, 128), (64, 32):
        sets = np.split(simulated(2 * side, n), 2)
        yield f"Pairwise distances, {side} × {side}, n = {n}", PAIRS, sets
    for n in 8, 22:
        yield f"logm, 2,000, n = {n}", LOGM, [simulated(2000, n)]
    yield "Mean, 1,000, n = 22", MEAN, [simulated(1000, 22)]
    for name, recording in recordings().items():
        X = np.random.default_rng(0).permutation(recording["covs"]).astype(float)
        yield f"Pairwise distances, 128 × 128 of {name}", PAIRS, [X[:128], X[128:256]]
        yield f"logm, all of {name}", LOGM, [X]
        yield f"Mean, all of {name}", MEAN, [X]


def measure():
    column = {}
    for name, functions, arguments in jobs():
        pair = (partial(function, *arguments) for function in functions)
        (ours, found), (peer, expected) = race(*pair, budget=1)
        if not relative_error(found, expected) <= 1e-6:
            raise SystemExit(f"{name}: the answers differ")
        column[name] = f"{duration(ours)} | {peer / ours:.1f}"
    kernels = {each.get("architecture") for each in threadpool_info()} - {None}
    return column | {"OpenBLAS's kernels": f"{', '.join(kernels)} |"}


def in_a_process(level):
    """Libraries choose their instructions as they load."""
    environment = os.environ | {"COVGEO_SIMD": level}
    printed = subprocess.check_output([sys.executable, __file__, "measure"], env=environment)
    return json.loads(printed.splitlines()[-1])


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure()))
        sys.exit()
    levels = [level for level in supported() if level != "baseline"] or ["baseline"]
    columns = list(map(in_a_process, levels))
    print("| Job |", *(f"covgeo, {level} | Ratio |" for level in levels))
    print("|---|" + "--:|--:|" * len(levels))
    for name in columns[0]:
        print(f"| {name} |", *(f"{column[name]} |" for column in columns))
