"""Points of 3-NN accuracy that the learned metrics gain under their defaults, beside NCA.

    python benchmarks/bench_learned_metrics.py [FILE.dat ...]

The files are KEEL's: numbers, and the class last. Without any, scikit-learn's tables are taken.
"""

import harness  # noqa: F401

# isort: split
import sys
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier, NeighborhoodComponentsAnalysis
from sklearn.preprocessing import StandardScaler

from covgeo.estimators import LargeMarginMetric, TraceRatioMetric

MOST_ROWS = 1500


def tables(paths):
    for path in map(Path, paths):
        cells = np.char.strip(np.loadtxt(path, str, comments="@", delimiter=","))
        yield (
            path.stem,
            cells[:, :-1].astype(float),
            np.unique(cells[:, -1], return_inverse=True)[1],
        )
    for name in () if paths else ("iris", "wine", "breast_cancer", "digits"):
        yield name, *getattr(datasets, f"load_{name}")(return_X_y=True)


def accuracies(X, y, standardise, seed):
    train, test, known, truth = train_test_split(X, y, test_size=0.3, stratify=y, random_state=seed)
    if standardise:
        train, test = map(StandardScaler().fit(train).transform, (train, test))
    pairs = np.random.default_rng(seed).integers(len(train), size=(max(300, 2 * len(train)), 2))
    alike = known[pairs[:, 0]] == known[pairs[:, 1]]
    hints = {"y": known}, {"must_link": pairs[alike], "cannot_link": pairs[~alike]}
    metrics = [NeighborhoodComponentsAnalysis(random_state=0).fit(train, known)] + [
        kind().fit(train, **each)
        for kind in (LargeMarginMetric, TraceRatioMetric)
        for each in hints
    ]
    vote = KNeighborsClassifier(3, algorithm="brute")
    maps = np.asarray, *(metric.transform for metric in metrics)
    return [100 * vote.fit(to(train), known).score(to(test), truth) for to in maps]


def show(name, figures):
    print(f"| {name} |", *(f"{figure:.1f} |" for figure in figures), flush=True)


def main(*paths):
    print("| Table | Euclidean, % | NCA | large margin | from pairs | trace ratio | from pairs |")
    print("|---|" + "--:|" * 6)
    rows = []
    for name, X, y in tables(paths):
        if len(X) > MOST_ROWS:
            X, _, y, _ = train_test_split(X, y, train_size=MOST_ROWS, stratify=y, random_state=0)
        for standardise in False, True:
            seeds = range(5 if len(X) < 600 else 3)
            plain, *others = np.mean([accuracies(X, y, standardise, seed) for seed in seeds], 0)
            rows.append([plain, *(others - plain)])
            show(name + ", standardised" * standardise, rows[-1])
    show("mean", np.mean(rows, axis=0))
    show("least", np.min(rows, axis=0))


if __name__ == "__main__":
    main(*sys.argv[1:])
