"""The reweighted minimum covariance determinant (Rousseeuw and Van Driessen 1999).

Find the half of the rows whose covariance has the least determinant, then keep every row that is
not an outlier to that half.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, special

_KEPT = 0.975  # the share of Gaussian rows that the reweighting keeps
_RANDOM_STARTS = 30
_FLOOR = 1e-9  # added to each variance, as a share of it, so that a half on a plane has a factor


class _Half(NamedTuple):
    log_determinant: float
    squares: np.ndarray  # the squared distance of every row


def robust_support(X: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """The mask of the rows of `X` `(n, p)` that are not outliers."""
    standard, ridge = _standardised(X)
    count, size = standard.shape
    if size == 0 or _half_size(standard) >= count:
        return np.ones(count, bool)

    # Many starts take a few steps on a sample. The best go on to the end, on all rows.
    chosen = random.permutation(count)[: max(600, 8 * size)]
    sample = standard[chosen]
    starts = [_nearest(sample, np.vecdot(sample, sample)), np.arange(len(sample))]
    starts += [random.permutation(len(sample))[: size + 1] for _ in range(_RANDOM_STARTS)]
    halves = [_concentrate(sample, rows, ridge, 3) for rows in starts]
    halves = [_concentrate(sample, _nearest(sample, h.squares), ridge) for h in _best(halves, 4)]
    starts = [chosen[_nearest(sample, half.squares)] for half in _best(halves, 2)]
    (half,) = _best([_concentrate(standard, rows, ridge) for rows in starts], 1)
    return half.squares <= _cutoff(half.squares, size)


def consistency(size: int, kept: float = _KEPT) -> float:
    """What the covariance of the central share `kept` of a Gaussian must be multiplied by."""
    return float(kept / special.chdtr(size + 2, special.chdtri(size, 1 - kept))) if size else 1.0


def _cutoff(squares, size):
    return np.median(squares) / special.chdtri(size, 0.5) * special.chdtri(size, 1 - _KEPT)


def _standardised(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The features that vary, in robust units, and the variance that their ties are given.

    Half of the rows may share one value of a feature, such as a flag or a count of zero. Their
    determinant is then 0 and all other rows are outliers. So ties are spread over the typical step
    from the median, the more the commoner they are. A feature without ties gets nothing.
    """
    columns, ridge = [], []
    for column in X.T:
        values, counts = np.unique(column, return_counts=True)
        if len(values) > 1:
            shifted = column - np.quantile(column, 0.5, method="lower")
            columns.append(shifted / np.median(np.abs(shifted[shifted != 0])))
            ridge.append(((counts.max() - 1) / len(X) / 2) ** 2)
    return np.reshape(columns, (-1, len(X))).T.copy(), np.array(ridge)


def _half_size(X: np.ndarray) -> int:
    return (sum(X.shape) + 1) // 2


def _nearest(X: np.ndarray, squares: np.ndarray) -> np.ndarray:
    size = _half_size(X)
    return np.flatnonzero(squares <= np.partition(squares, size - 1)[size - 1])


def _best(halves: list[_Half], count: int) -> list[_Half]:
    return sorted(halves, key=lambda half: half.log_determinant)[:count]


def _concentrate(X: np.ndarray, rows: np.ndarray, ridge: np.ndarray, steps: int = 100) -> _Half:
    """Fit some rows, then the half nearest to that fit, and so on while the determinant falls."""
    half = _fit(X, rows, ridge)
    for step in range(steps):
        before, half = half, _fit(X, _nearest(X, half.squares), ridge)
        if step and half.log_determinant > before.log_determinant - 1e-4:
            break
    return half


def _fit(X: np.ndarray, rows: np.ndarray, ridge: np.ndarray) -> _Half:
    subset = X.take(rows, axis=0)
    mean = np.ones(len(rows)) @ subset / len(rows)
    subset -= mean
    covariance = subset.T @ subset / len(rows)
    covariance += np.diag(ridge + _FLOOR * (1e-6 + covariance.diagonal()))
    lower = np.linalg.cholesky(covariance)
    white = linalg.blas.dtrmm(
        1.0, linalg.lapack.dtrtri(lower, lower=True)[0], (X - mean).T, lower=True, overwrite_b=True
    )
    return _Half(2 * np.log(lower.diagonal()).sum(), np.einsum("ij,ij->j", white, white))
