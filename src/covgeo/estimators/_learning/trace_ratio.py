"""The trace-ratio metric."""

import numpy as np

from covgeo._errors import stopped_short
from covgeo.estimators._base import fields
from covgeo.estimators._learning.links import LearnedMetric, Links, about_means
from covgeo.grassmann._engine import (
    above_rounding,
    centred,
    check_ranks,
    leading_directions,
    with_fixed_signs,
)

_TOLERANCE = 1e-12
_MAX_STEPS = 100


class TraceRatioMetric(LearnedMetric):
    """The orthogonal projection that best separates pairs that do not belong together.

    A projection depends on units, so standardise first.

    Parameters
    ----------
    n_components : int, optional
        The width d of W. The default is half the rank, since at the full rank the distance is the
        Euclidean one.
    ridge : float, default 0
        The maximum favours directions that hardly vary, such as the corner pixels of images. This
        multiple of Sw's mean eigenvalue is added to Sw, which stops that: try 0.1 to 1.

    Attributes
    ----------
    components_ : array of shape (d, D)
        Wᵀ, with the best direction first.
    ratio_ : float
        The maximum. It is infinite when d directions make every must-link pair coincide.

    Notes
    -----
    With Sw and Sb the sums of (xi - xj)(xi - xj)ᵀ over must-link and cannot-link pairs, it finds
    the global maximum of tr(WᵀSbW) / tr(WᵀSwW) with WᵀW = I. Directions in which no pair differs
    are left out.

    References
    ----------
    Xiang, Nie and Zhang (2008). Learning a Mahalanobis distance metric for data clustering and
    classification. https://doi.org/10.1016/j.patcog.2008.05.018

    Examples
    --------
    >>> X = [[0, 0], [0, 9], [1, 1], [1, 8]]
    >>> TraceRatioMetric(1).fit(X, [0, 0, 1, 1]).components_.round(9) + 0
    array([[1., 0.]])
    """

    _fields = fields("components_", "ratio_", columns="_columns")

    def __init__(self, n_components: int | None = None, *, ridge: float = 0.0) -> None:
        self.n_components = n_components
        self.ridge = ridge

    def _learn(self, X: np.ndarray, rounding: float, alike: Links, unlike: Links) -> None:
        if not 0 <= self.ridge < np.inf:
            raise ValueError(f"ridge must be a finite number of at least 0, not {self.ridge!r}.")
        given, X = X, centred(X)
        # Ranks come from the rows, since the scatter matrices have lost half the digits.
        joined = about_means(X, alike.groups())
        span = leading_directions(
            np.vstack([joined, about_means(X, unlike.groups())]), min(len(X) - 1, X.shape[1]) or 1
        )
        span = above_rounding(given, span, rounding)
        check_ranks(self.n_components or 1, "n_components", data=span)
        d = self.n_components or (span.shape[1] + 1) // 2
        rows = X @ span
        between, within = unlike.scatter(rows), alike.scatter(rows)
        within[np.diag_indices_from(within)] += self.ridge * within.diagonal().mean()

        varying = span.T @ leading_directions(joined, span.shape[1])
        if d <= span.shape[1] - varying.shape[1] and not (self.ridge and varying.size):
            still = np.linalg.qr(varying, mode="complete").Q[:, varying.shape[1] :]
            directions, self.ratio_ = still @ _top(still.T @ between @ still, d), np.inf
        else:
            directions, self.ratio_ = _best_ratio(between, within, d)
        self.components_ = with_fixed_signs(span @ directions).T.copy()


def _best_ratio(between: np.ndarray, within: np.ndarray, d: int) -> tuple[np.ndarray, float]:
    """Newton's method on the sum of the top d eigenvalues of Sb - λ Sw. The ratio only rises."""
    ratio = np.trace(between) / np.trace(within)
    for _ in range(_MAX_STEPS):
        W = _top(between - ratio * within, d)
        before, ratio = ratio, np.vdot(W, between @ W) / np.vdot(W, within @ W)
        if ratio - before <= _TOLERANCE * ratio:
            break
    else:
        stopped_short(
            f"The trace ratio still rose by {1 - before / ratio:.1e} of itself in the last step."
        )
    return W, float(ratio)


def _top(symmetric: np.ndarray, d: int) -> np.ndarray:
    return np.linalg.eigh(symmetric).eigenvectors[:, : -d - 1 : -1]
