"""Moments, Mahalanobis distances and the robust fit, beside PyTorch, scikit-learn and SciPy.

python benchmarks/bench_moments.py [memory] [maps] [tables] [robust]
"""

import harness  # isort: skip

import multiprocessing
import resource
import sys
import time
import warnings

import numpy as np
import pandas as pd
import torch
from scipy.spatial.distance import cdist
from sklearn.covariance import EmpiricalCovariance, MinCovDet
from sklearn.metrics import roc_auc_score

from covgeo.covariance import Moments
from covgeo.estimators import OutlierDetector
from covgeo.mahalanobis import Mahalanobis

RIDGE = 0.01
random = np.random.default_rng(0)


def fit(batches, feature_axis):
    moments = Moments(feature_axis)
    for batch in batches:
        moments.update(batch)
    return Mahalanobis.from_moments(moments, RIDGE)


def torch_fit(maps):
    """One `torch.cov` for each position and a batched inverse, in float32, as anomalib does."""
    samples = maps.flatten(2)
    _, size, positions = samples.shape
    covariances, ridge = torch.zeros(size, size, positions), RIDGE * torch.eye(size)
    for position in range(positions):
        covariances[:, :, position] = torch.cov(samples[:, :, position].T) + ridge
    return samples.mean(dim=0), torch.linalg.inv(covariances.permute(2, 0, 1))


def torch_distances(maps, mean, inverses):
    deviations = (maps.flatten(2) - mean).permute(2, 0, 1)
    squares = (torch.matmul(deviations, inverses) * deviations).sum(dim=2)
    return squares.T.reshape(len(maps), *maps.shape[2:]).sqrt()


def feature_maps():
    harness.heading("A Gaussian for each position of (154, 100, 56, 56) float32", "PyTorch")
    maps = torch.from_numpy(random.standard_normal((154, 100, 56, 56), np.float32))
    harness.compare(
        "Moments and factorisation",
        lambda: fit([maps], 1),
        lambda: torch_fit(maps),
        target=4,
        difference=lambda ours, theirs: harness.relative_error(
            ours.distance(maps[:8]), torch_distances(maps[:8], *theirs)
        ),
        tolerance=1e-4,  # the peer computes in float32
        budget=12,
    )
    model, peer = fit([maps], 1), torch_fit(maps)
    harness.compare(
        "Scoring",
        lambda: model.distance(maps),
        lambda: torch_distances(maps, *peer),
        target=3,
        tolerance=1e-4,
        budget=6,
    )


def tables():
    harness.heading("Mahalanobis distances of rows with 64 features", "Peer")
    X = random.normal(size=(500_000, 64)) @ (np.eye(64) + random.normal(size=(64, 64)) / 16)
    peer = EmpiricalCovariance().fit(X)
    model = Mahalanobis(peer.location_, peer.covariance_)
    harness.compare(
        "Scoring 500,000 rows (scikit-learn)",
        lambda: model.distance(X),
        lambda: np.sqrt(peer.mahalanobis(X)),
        target=4,
    )
    harness.compare(
        "1,000 × 1,000 pairwise (SciPy)",
        lambda: model.pairwise(X[:1000], X[1000:2000]),
        lambda: cdist(X[:1000], X[1000:2000], "mahalanobis", VI=peer.precision_),
        target=50,
    )


def robust_fits():
    if harness.DATA is None:
        print("\nThe robust fits were skipped: COVGEO_DATA does not name the real data sets.")
        return
    harness.heading("Robust fit; the answer is the ROC AUC", "MinCovDet")
    for name in "satimage-2", "shuttle":
        table = pd.read_csv(harness.DATA / "tables" / f"{name}.csv")
        labels, X = table.pop("label"), table.to_numpy(float)
        ours, detector = harness.fastest(lambda X=X: OutlierDetector(robust=True).fit(X))
        with warnings.catch_warnings(action="ignore"):
            start = time.perf_counter()  # once: it takes many seconds
            peer = MinCovDet(random_state=0).fit(X)
            theirs = time.perf_counter() - start
        loss = roc_auc_score(labels, peer.mahalanobis(X)) - roc_auc_score(
            labels, detector.distance(X)
        )
        harness.report(f"{name}, {len(X):,} × {X.shape[1]}", ours, theirs, 5, abs(loss))
        if loss > 0.005:
            raise SystemExit(f"{name}: the AUC is lower by {loss:.4f}")


def _growth(shape, batches):
    batch = random.standard_normal(shape, np.float32)
    few = batch[:200, :, :2, :2] if batch.ndim > 2 else batch[:200]
    fit([few], 1).distance(few)  # which loads the kernels, and leaves no peak of its own
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    model = fit([batch] * batches, 1)
    for _ in range(batches):
        model.distance(batch)
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)


def peak_memory(shape, batches):
    """MB that fitting and scoring add to the peak resident size of a process with the input."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(_growth, (shape, batches)) / 1e6


def memory():
    print("\n## Peak memory above the input, to fit and score\n")
    peak = peak_memory((154, 100, 56, 56), 1)
    print(f"(154, 100, 56, 56) in one batch: {peak:.0f} MB (target 300)\n")
    print("| Batch | 2 batches | 20 batches |")
    print("|---|--:|--:|")
    for shape in (50_000, 64), (8, 100, 56, 56):
        print(f"| {shape} | {peak_memory(shape, 2):.0f} MB | {peak_memory(shape, 20):.0f} MB |")


if __name__ == "__main__":
    parts = {"memory": memory, "maps": feature_maps, "tables": tables, "robust": robust_fits}
    for name in sys.argv[1:] or parts:
        parts[name]()
