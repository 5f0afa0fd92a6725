"""Both domains in one X, as in skada: a negative `sample_domain` marks the target's rows."""

from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing, indexable

from covgeo._arrays.coercion import Array, ArrayLike
from covgeo.estimators._matrices import on_host


def in_target(sample_domain: ArrayLike, count: int) -> np.ndarray:
    """A flag for each of `count` rows."""
    domains = np.asarray(on_host(sample_domain))
    if domains.dtype.kind not in "iuf" or domains.shape != (count,) or np.isnan(domains).any():
        raise ValueError(
            f"sample_domain must hold a number for each of the {count} rows of X, negative for "
            f"the target, not {domains.dtype} of shape {domains.shape}."
        )
    return domains < 0


def is_masked(y: Array, classes: Array = ()) -> np.ndarray:
    """Which labels stand for none: NaN, and -1 or "-1" unless that is among the `classes`."""
    labels, classes = (np.asarray(on_host(each)).ravel().astype(str) for each in (y, classes))
    masks = [["-1", "-1.0"], ["nan"], ["None"], ["<NA>"]]
    return np.isin(labels, [s for mask in masks if not np.isin(classes, mask).any() for s in mask])


def apart(X: Array, y: Array, sample_domain: ArrayLike, X_target: Array) -> tuple[Any, ...]:
    """The source's rows and labels, and the target's. A data frame stays one."""
    if X_target is not None:
        raise ValueError("Give the target either as X_target or by sample_domain, not both.")
    X, y = indexable(on_host(X), on_host(y))
    target = in_target(sample_domain, len(X))
    if target.all() or not target.any():
        raise ValueError(
            f"sample_domain marks {target.sum()} of {len(target)} rows as the target, by a "
            "negative number. Both domains need rows, so shuffle any folds."
        )
    labels = [None if y is None else labels_of(y, rows) for rows in (~target, target)]
    return _safe_indexing(X, ~target), labels[0], _safe_indexing(X, target), labels[1]


def labels_of(y: Array, rows: np.ndarray) -> np.ndarray:
    """Some of the labels, in the dtype that they would have had without masks among them."""
    return np.array(np.asarray(y)[rows].tolist())
