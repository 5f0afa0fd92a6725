"""The trace-ratio metric."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from covgeo._errors import stopped_short
from covgeo._runtime.pool import serial
from covgeo.estimators._base import fields
from covgeo.estimators._learning.links import about_means
from covgeo.estimators._learning.metric import LearnedMetric, unturned
from covgeo.estimators._learning.supervision import (
    ByClasses,
    Fold,
    Supervision,
    plainest_of_the_best,
)
from covgeo.grassmann._engine import (
    above_rounding,
    centred,
    check_ranks,
    leading_directions,
    pca_basis,
    with_fixed_signs,
)

_TOLERANCE = 1e-12
_MAX_STEPS = 100
_WIDTHS = 0.75, 0.5, 0.25  # as shares of the rank
_MOST_DIRECTIONS = 128  # principal ones, among which a chosen projection lies


def _with_the_given_ridge(state: dict[str, Any]) -> dict[str, Any]:
    ridge = (state["parameters"] | state.get("fitted_with", {})).get("ridge", 0.0)
    return state | {"fitted": state["fitted"] | {"ridge_": ridge}}


class TraceRatioMetric(LearnedMetric):
    """The orthogonal projection that best separates pairs that do not belong together.

    A projection depends on units, so standardise first.

    Parameters
    ----------
    n_components : int, optional
        The width d of W. By default it is chosen on held-out rows or pairs. Unless a projection is
        clearly better there, it is the full rank, at which the distance is the Euclidean one.
    ridge : float, default 0
        The maximum favours directions that hardly vary, such as the corner pixels of images. This
        multiple of Sw's mean eigenvalue is added to Sw, which stops that. With both defaults, a
        ridge of 1 is tried as well.

    Attributes
    ----------
    components_ : array of shape (d, D)
        Wᵀ, with the best direction first, unless the default keeps the columns as they are.
    ratio_ : float
        The maximum. It is infinite when d directions make every must-link pair coincide.
    ridge_ : float
        The ridge that was used.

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

    _fields = fields("components_", "ratio_", "ridge_", columns="_columns")
    _migrations = (_with_the_given_ridge,)

    def __init__(self, n_components: int | None = None, *, ridge: float = 0.0) -> None:
        self.n_components = n_components
        self.ridge = ridge

    @serial()  # a choice must not turn on the rounding that differs between thread counts
    def _learn(self, X: np.ndarray, rounding: float, supervision: Supervision) -> None:
        if not 0 <= self.ridge < np.inf:
            raise ValueError(f"ridge must be a finite number of at least 0, not {self.ridge!r}.")
        rows = centred(X)
        if self.n_components is None:
            span, d, self.ridge_ = self._choose(rows, X, rounding, supervision)
        else:
            span = above_rounding(X, _differing(rows, supervision), rounding)
            d, self.ridge_ = self.n_components, self.ridge
            check_ranks(d, "n_components", data=span)
        directions, self.ratio_ = _Problem(rows, span, supervision).solve(d, self.ridge_)
        if self.n_components is None:
            directions = unturned(X, directions)
        self.components_ = with_fixed_signs(directions).T.copy()

    def _choose(
        self, rows: np.ndarray, given: np.ndarray, rounding: float, supervision: Supervision
    ) -> tuple[np.ndarray, int, float]:
        """The directions to search in, the width and the ridge."""
        whole = above_rounding(given, pca_basis(given, rows.shape[1]), rounding)
        check_ranks(1, "n_components", data=whole)
        leading = whole[:, :_MOST_DIRECTIONS]
        scores = rows @ leading
        ridges = (self.ridge,) if self.ridge else (1.0, 0.0)
        # Pairs cannot show what a narrow projection does to the nearest neighbours.
        widths = _WIDTHS if isinstance(supervision, ByClasses) else _WIDTHS[:1]
        settings = [(share, ridge) for share in widths for ridge in ridges]

        def candidates(fold: Fold) -> Iterator[np.ndarray]:
            known = scores[fold.rows]
            if not (span := _differing(known, fold.supervision)).size:
                return
            yield rows[fold.sample]
            problem = _Problem(known, span, fold.supervision)
            for share, ridge in settings:
                yield scores[fold.sample] @ problem.solve(_width(share, span), ridge)[0]

        if not (chosen := plainest_of_the_best(supervision, candidates)):
            return whole, whole.shape[1], self.ridge
        (share, ridge), span = settings[chosen - 1], leading @ _differing(scores, supervision)
        return span, _width(share, span), ridge


def _width(share: float, span: np.ndarray) -> int:
    return max(1, round(share * span.shape[1]))


def _differing(X: np.ndarray, supervision: Supervision) -> np.ndarray:
    """The directions in which some pair differs.

    Ranks come from the rows, since the scatter matrices have lost half the digits.
    """
    gaps = [about_means(X, links.groups()) for links in (supervision.alike, supervision.unlike)]
    return leading_directions(np.vstack(gaps), min(len(X) - 1, X.shape[1]) or 1)


class _Problem:
    """The scatter matrices within a span, to be solved for any width and ridge."""

    def __init__(self, X: np.ndarray, span: np.ndarray, supervision: Supervision) -> None:
        self.span, rows, alike = span, X @ span, supervision.alike
        self.between, self.within = supervision.unlike.scatter(rows), alike.scatter(rows)
        self.varying = leading_directions(about_means(X, alike.groups()) @ span, span.shape[1])

    def solve(self, d: int, ridge: float) -> tuple[np.ndarray, float]:
        size, rank = self.varying.shape
        if d <= size - rank and not (ridge and rank):
            still = np.linalg.qr(self.varying, mode="complete").Q[:, rank:]
            return self.span @ still @ _top(still.T @ self.between @ still, d), np.inf
        within = self.within + ridge * self.within.diagonal().mean() * np.eye(size)
        directions, ratio = _best_ratio(self.between, within, d)
        return self.span @ directions, ratio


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
