"""The reweighted minimum covariance determinant (Rousseeuw and Van Driessen 1999).

Find the half of the rows whose covariance has the least determinant, then take back every row
that is no outlier to it.
"""

from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import blas, lapack

from covgeo._arrays.coercion import EPSILON
from covgeo.covariance import Moments
from covgeo.covariance._engine import DistanceLaw, whitening

LEFT_OUT = 0.005  # the share of Gaussian rows that the reweighting takes for outliers
_REWEIGHTINGS = 5
_RANDOM_STARTS = 30
_FLOOR = 1e-9  # added to each variance, as a share of it, so that a half on a plane has a factor


class _Half(NamedTuple):
    log_determinant: float
    squares: np.ndarray  # the squared distance of every row


def robust_support(X: np.ndarray, ties: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """The mask of the rows that are not outliers. They are in robust units, and over p + 2."""
    return _reweighted(X, _least_determinant(X, ties, random).squares)


def corrected(covariance: np.ndarray, overall_variances: np.ndarray) -> np.ndarray:
    """The covariance of the rows kept, made good for those that were not.

    A Gaussian without its tail is too narrow. And a feature that only the other rows vary in,
    such as a rare flag, keeps its overall variance.
    """
    varies = covariance.diagonal() > 0
    size = max(int(varies.sum()), 1)
    narrowing = special.chdtr(size + 2, special.chdtri(size, LEFT_OUT)) / (1 - LEFT_OUT)
    return covariance / narrowing + np.diag(np.where(varies, 0.0, overall_variances))


def _least_determinant(X: np.ndarray, ties: np.ndarray, random: np.random.RandomState) -> _Half:
    """Many starts take a few steps on a sample. The best go on to the end, on all rows."""
    size = X.shape[1]
    chosen = random.permutation(len(X))[: max(600, 8 * size)]
    sample = X[chosen]
    # With many features no random start is free of outliers, but the rows near the median can be.
    starts = [_nearest_half(np.vecdot(sample, sample), size), np.arange(len(sample))]
    starts += [random.permutation(len(sample))[: size + 1] for _ in range(_RANDOM_STARTS)]
    halves = [_concentrate(sample, rows, ties, steps=3) for rows in starts]
    halves = [_concentrate(sample, rows, ties) for rows in _best(halves, 4, size)]
    halves = [_concentrate(X, chosen[rows], ties) for rows in _best(halves, 2, size)]
    return min(halves, key=lambda half: half.log_determinant)


def _best(halves: list[_Half], count: int, size: int) -> list[np.ndarray]:
    ranked = sorted(halves, key=lambda half: half.log_determinant)
    return [_nearest_half(half.squares, size) for half in ranked[:count]]


def _nearest_half(squares: np.ndarray, size: int) -> np.ndarray:
    """The (n + p + 1) / 2 nearest rows, which is the half that withstands the most outliers."""
    count = (len(squares) + size + 1) // 2
    return np.argpartition(squares, count - 1)[:count]


def _concentrate(X: np.ndarray, rows: np.ndarray, ties: np.ndarray, steps: int = 100) -> _Half:
    """Fit some rows, then the half nearest to that fit, and so on while the determinant falls."""
    half = _fit(X, rows, ties)
    for step in range(steps):
        before, half = half, _fit(X, _nearest_half(half.squares, X.shape[1]), ties)
        if step and half.log_determinant > before.log_determinant - 1e-4:
            break
    return half


def _fit(X: np.ndarray, rows: np.ndarray, ties: np.ndarray) -> _Half:
    subset = X.take(rows, axis=0)
    mean = np.ones(len(rows)) @ subset / len(rows)
    subset -= mean
    covariance = subset.T @ subset / len(rows)
    covariance += np.diag(ties + _FLOOR * (covariance.diagonal() + 1e-6))
    lower = np.linalg.cholesky(covariance)
    inverse, _ = lapack.dtrtri(lower, lower=True)
    white = blas.dtrmm(1.0, inverse, (X - mean).T, lower=True, overwrite_b=True)
    return _Half(2 * np.log(lower.diagonal()).sum(), np.einsum("ij,ij->j", white, white))


def _reweighted(X: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Take back the rows that fit the half, then those that fit the rows so far.

    After the usual single step, a fit to a hundred rows is still much too narrow, and raises
    several times the false alarms that it promises.
    """
    size, overall_variances = X.shape[1], X.var(axis=0)
    cutoff = np.median(squares) * special.chdtri(size, LEFT_OUT) / special.chdtri(size, 0.5)
    support = squares <= cutoff
    support[_nearest_half(squares, size)] = True
    moments = Moments().update(X[support])
    for _ in range(_REWEIGHTINGS):
        covariances = corrected(moments.covariance(), overall_variances)[None]
        (upper,), (rank,), _ = whitening(moments.mean[None], covariances.__getitem__, EPSILON)
        others = np.flatnonzero(~support)
        distances = np.linalg.norm((X[others] - moments.mean) @ upper, axis=1)
        fitting = others[distances < DistanceLaw.exact(moments.count, rank).threshold(LEFT_OUT)]
        if not len(fitting):
            break
        support[fitting] = True
        moments.update(X[fitting])
    return support
