"""Exact PCA and PLS bases, at a cost that does not grow with the square of the features."""

import numpy as np
import scipy.linalg

from covgeo._arrays.coercion import EPSILON
from covgeo._linalg.lengths import norm

# A Gram matrix squares the condition number. Below this share of its top eigenvalue, more than
# six digits would go, and the SVD takes over.
_GRAM_RANGE = 1e-6


def centred(X: np.ndarray) -> np.ndarray:
    """A centred copy whose largest entry is 1, so that its squares stay in range."""
    rows = X - X[0]  # a constant column is now exactly zero, and an offset costs no digits
    rows -= rows.mean(axis=0)
    rows /= max(rows.max(), -rows.min()) or 1.0
    return rows


def spread(X: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The standard deviation of the rows along each column of `directions`."""
    scores = (X - X[0]) @ directions
    size = np.abs(scores).max(initial=0) or 1.0  # squares in extreme units would leave the range
    return size * (scores / size).std(axis=0)


def leading_directions(rows: np.ndarray, count: int) -> np.ndarray:
    """The top `count` right singular vectors `(D, count)`, or as many as the rank allows."""
    count = min(count, *rows.shape)
    wide = rows.shape[0] < rows.shape[1]
    gram = rows @ rows.T if wide else rows.T @ rows
    top = len(gram) - count, len(gram) - 1
    values, vectors = scipy.linalg.eigh(gram.T, subset_by_index=top, overwrite_a=True)
    # LAPACK may return too few when the cut falls inside a repeated eigenvalue.
    if len(values) == count and values[0] > _GRAM_RANGE * values[-1]:
        vectors = vectors[:, ::-1]
        directions = np.linalg.qr((vectors.T @ rows).T).Q if wide else vectors
    else:
        _, values, right = np.linalg.svd(rows, full_matrices=False)
        directions = right[:count][values[:count] > max(rows.shape) * EPSILON * values[0]].T
    return with_fixed_signs(directions)


def with_fixed_signs(directions: np.ndarray) -> np.ndarray:
    """Each column with its largest entry positive, whichever sign LAPACK gave it."""
    from sklearn.utils.extmath import svd_flip

    return svd_flip(directions.copy(), None)[0]


def pca_basis(X: np.ndarray, count: int) -> np.ndarray:
    """The first `count` principal directions `(D, count)`, or as many as the rank allows."""
    return leading_directions(centred(X), min(count, max(len(X) - 1, 1)))


def above_rounding(X: np.ndarray, directions: np.ndarray, precision: float) -> np.ndarray:
    """Those directions along which the rows vary by more than rounding to `precision` explains.

    An entry errs by a fifth of `precision` times its size, offset included. The strongest
    direction of such noise stands out by 1 + √(D / n). Ten times that leaves room for a few steps
    of arithmetic, such as average referencing.
    """
    count, features = X.shape
    noise = precision * norm(directions.T * (norm(X.T) / count**0.5))
    return directions[:, spread(X, directions) > 2 * (1 + (features / count) ** 0.5) * noise]


def pls_basis(X: np.ndarray, classes: np.ndarray, count: int) -> np.ndarray:
    """Orthonormal PLS weights `(D, count)` for classes 0, 1, ..., or as many as there are.

    Each is the direction that covaries most with what the scores of the earlier ones leave
    unexplained of the class indicators. Only that covariance is deflated, never the data
    (Dayal and MacGregor 1997).
    """
    rows = centred(X)
    count = min(count, len(X) - 1, X.shape[1])
    indicators = np.eye(classes.max() + 1)[classes]
    covariance = rows.T @ indicators
    rounding = max(rows.shape) * EPSILON * np.linalg.norm(rows) * len(rows) ** 0.5
    weights, scores = np.empty((X.shape[1], 0)), np.empty((len(X), 0))
    while weights.shape[1] < count and np.linalg.norm(covariance) > rounding:
        weight = _unit_beside(weights, leading_directions(covariance.T, 1))
        score = _unit_beside(scores, rows @ weight)
        covariance -= (rows.T @ score) @ (score.T @ indicators)
        weights, scores = np.hstack([weights, weight]), np.hstack([scores, score])
    return weights


def _unit_beside(basis: np.ndarray, vector: np.ndarray) -> np.ndarray:
    for _ in range(2):  # the second pass removes the rounding of the first
        vector = vector - basis @ (basis.T @ vector)
    return vector / np.linalg.norm(vector)
