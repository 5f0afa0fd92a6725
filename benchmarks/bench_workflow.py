"""Whole estimators beside pyRiemann's on the real EEG sets, one thread each."""

from harness import compare, heading, recordings

# isort: split
from functools import partial

import numpy as np
from pyriemann import classification, clustering, tangentspace
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from covgeo.estimators import MDM, KMeans, KNeighborsClassifier, TangentSpace


def disagreement(found, expected):
    return np.mean(found != expected)


def main(name, X, y):
    # Both start from the same centres and run until no matrix moves.
    start = X[np.random.default_rng(0).choice(len(X), 4, replace=False)]
    compare(
        f"{name}: AIRM k-means, 4 clusters",
        lambda: KMeans(4, init=start).fit(X).labels_,
        lambda: clustering.Kmeans(4, init=start, tol=1e-9).fit(X).labels_,
        10,
        disagreement,
    )
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    compare(
        f"{name}: 5-fold AIRM kNN, pooled",
        partial(cross_val_predict, KNeighborsClassifier(5), X, y, cv=folds),
        partial(cross_val_predict, classification.KNearestNeighbor(5), X, y, cv=folds),
        50 if name == "SSVEP" else None,
        disagreement,
    )
    compare(
        f"{name}: tangent space, fit and transform",
        lambda: TangentSpace().fit(X).transform(X),
        lambda: tangentspace.TangentSpace().fit(X).transform(X),
        5,
    )
    trials = X[np.linspace(0, len(X) - 1, 100).astype(int), None]
    ours, peer = MDM().fit(X, y), classification.MDM().fit(X, y)
    compare(
        f"{name}: MDM.predict on one trial, 100 in turn",
        lambda: np.concatenate([ours.predict(trial) for trial in trials]),
        lambda: np.concatenate([peer.predict(trial) for trial in trials]),
        3,
        disagreement,
    )


if __name__ == "__main__":
    if real := recordings():
        heading("Estimators on real EEG", "pyRiemann")
    for name, recording in real.items():
        main(name, recording["covs"], recording["labels"])
