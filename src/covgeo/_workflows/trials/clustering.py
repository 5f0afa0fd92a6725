"""k-means of trials, and how well the clusters agree with their labels."""

import logging
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import adjusted_rand_score

from covgeo._files.trials import Trials
from covgeo._workflows.trials.recipe import MOST_CLASSES, Recipe, class_names, matrices_of
from covgeo.estimators import KMeans


class Clustering(NamedTuple):
    matrices: np.ndarray
    summary: dict[str, Any]
    columns: dict[str, np.ndarray]  # with a row for each matrix


def cluster(
    trials: Trials, recipe: Recipe, count: int | None, metric: str, restarts: int, seed: int
) -> Clustering:
    """`count` clusters, or as many as there are classes."""
    if count is None:
        if trials.labels is None:
            raise ValueError("DATA has no labels to count. Give the number of clusters with -k.")
        count = len(class_names(trials.labels))
    if count > MOST_CLASSES:
        raise ValueError(f"-k {count} is over the limit of {MOST_CLASSES:,} clusters.")
    matrices = matrices_of(trials, recipe)
    logging.getLogger("covgeo").info(
        f"Clustering {len(matrices):,} matrices into {count}, {restarts} times over"
    )
    model = KMeans(count, metric, n_init=restarts, random_state=seed).fit(matrices)
    found, sizes = model.labels_, np.bincount(model.labels_, minlength=count)
    summary = {"metric": metric, "inertia": model.inertia_, "sizes": sizes}
    distances = model.transform(matrices).min(axis=1)
    columns = {"index": np.arange(len(found)), "cluster": found, "distance": distances}
    if trials.labels is not None:
        codes = np.unique(trials.labels, return_inverse=True)[1]
        summary["adjusted_rand_index"] = adjusted_rand_score(codes, found)
        columns["label"] = trials.labels
    return Clustering(matrices, summary | {"clusters": found}, columns)
