"""The jobs that people wait for, beside pyRiemann: means, folds and large matrices.

python benchmarks/bench_jobs.py [means] [folds] [tangent] [bures] [classify]
"""

from harness import DATA, compare, duration, heading, recordings, simulated

# isort: split
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from pyriemann import classification, tangentspace
from pyriemann.geometry.distance import pairwise_distance
from pyriemann.geometry.mean import mean_riemann
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline

from covgeo import spd
from covgeo.estimators import MDM, TangentSpace

FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)


def motor_imagery():
    """The 90 rest and imagery trials of three PhysioNet runs, as covariances of 64 channels."""
    import mne

    mne.set_log_level("error")
    raws = [mne.io.read_raw(path, preload=True) for path in sorted(DATA.glob("eeg/*.edf"))]
    raw = mne.concatenate_raws([raw.filter(8, 32) for raw in raws])
    epochs = mne.Epochs(raw, mne.events_from_annotations(raw)[0], tmin=0.5, tmax=3.5, baseline=None)
    return np.array([np.cov(epoch) for epoch in epochs.get_data()]), epochs.events[:, 2]


def mean(job, X, target):
    compare(job, partial(spd.mean, X), partial(mean_riemann, X), target, spd.distance)


def folds(job, ours, peer, X, y, target):
    compare(job, *(partial(cross_val_score, each, X, y, cv=FOLDS) for each in (ours, peer)), target)


def means():
    if not (real := recordings()):
        return
    heading("Means of real EEG", "pyRiemann")
    for name, recording in real.items():
        X, n = recording["covs"].astype(float), recording["covs"].shape[-1]
        mean(f"Mean of {len(X)} {name} matrices, {n}×{n}", X, 18)
        mean(f"Mean of the first 200 {name} matrices", X[:200], 18)
        mean(f"Mean of the first 16 {name} matrices", X[:16], 12)
    mean("Mean of the first 16 PhysioNet matrices, 64×64", motor_imagery()[0][:16], 12)


def cross_validation():
    if not (real := recordings()):
        return
    heading("Cross-validation of real EEG", "pyRiemann")
    X, y = motor_imagery()
    folds("MDM, 5 folds of 90 PhysioNet matrices", MDM(), classification.MDM(), X, y, 8)
    ssvep = real["SSVEP"]
    for person in np.unique(ssvep["groups"])[[0, 5, 11]]:
        X, y = (ssvep[key][ssvep["groups"] == person] for key in ("covs", "labels"))
        X, who = X.astype(float), f"5 folds of SSVEP person {person}, {len(X)} matrices"
        folds(f"MDM, {who}", MDM(), classification.MDM(), X, y, 10)
        steps = TangentSpace(), tangentspace.TangentSpace()
        models = (make_pipeline(step, LogisticRegression(max_iter=1000)) for step in steps)
        folds(f"Tangent space and logistic regression, {who}", *models, X, y, 6)


def tangent_spaces():
    heading("Large matrices, simulated", "pyRiemann")
    for n, count, target in (128, 48, 5), (200, 32, 3), (400, 16, 2.5):
        X, spaces = simulated(count, n), (TangentSpace(), tangentspace.TangentSpace())
        jobs = (partial(space.fit_transform, X) for space in spaces)
        compare(f"TangentSpace.fit_transform, {count} of {n}×{n}", *jobs, target)


def bures_wasserstein():
    heading("Bures-Wasserstein, simulated", "pyRiemann")
    ours, peer = (
        partial(f, metric="wasserstein") for f in (spd.pairwise_distances, pairwise_distance)
    )
    for n, side, target in (22, 64, None), (48, 40, 8), (80, 24, None):
        sets = np.split(simulated(2 * side, n), 2)
        jobs = partial(ours, *sets), partial(peer, *sets)
        compare(f"Table, {side} × {side}, n = {n}", *jobs, target)
    Q, X = np.split(simulated(110, 48), [10])
    compare(
        "5 neighbours of 10 among 100, n = 48",
        lambda: spd.NeighborIndex(X, "wasserstein").query(Q, 5)[0],
        lambda: np.sort(peer(Q, X))[:, :5],
        8,
    )


def classify():
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "trials.npz")
        np.savez(file, covs=simulated(200, 80), labels=np.arange(200) % 2)
        command, start = [sys.executable, "-m", "covgeo", "classify", file], time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
    seconds = duration(time.perf_counter() - start)
    print(
        f"\nA default `classify` of 200 matrices of 80×80, on one thread: {seconds} (target 20 s)"
    )


if __name__ == "__main__":
    parts = {
        "means": means,
        "folds": cross_validation,
        "tangent": tangent_spaces,
        "bures": bures_wasserstein,
        "classify": classify,
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
