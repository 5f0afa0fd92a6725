"""The low-rank large-margin metric."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from covgeo._arrays.checks import check_count
from covgeo._arrays.coercion import EPSILON
from covgeo._runtime.pool import serial
from covgeo.estimators._base import fields
from covgeo.estimators._learning.links import Links, differences
from covgeo.estimators._learning.metric import LearnedMetric, unturned
from covgeo.estimators._learning.supervision import Fold, Supervision, plainest_of_the_best
from covgeo.grassmann._engine import above_rounding, centred, check_ranks, pca_basis, spread

_USUAL_DIMENSION = 32
_PAIRS = 128  # of each kind in a step
_RATE = 0.1
_SHARES = 1.0, 0.9, 0.75, 0.5, 0.25  # of the Euclidean distance, in the variance
_THRESHOLD_PAIRS = 2048


def _learned_alone(state: dict[str, Any]) -> dict[str, Any]:
    return state | {"fitted": state["fitted"] | {"euclidean_share_": 0.0}}


class LargeMarginMetric(LearnedMetric):
    """A low-rank metric with a margin between pairs that belong together and pairs that do not.

    Parameters
    ----------
    n_components : int, optional
        The rank d of the metric. By default a metric of rank 32 at most is blended with the
        Euclidean one, in a proportion chosen on held-out rows or pairs, and d is the data's rank.
    n_steps : int, default 1000
        The number of gradient steps, each on 256 pairs. As in the paper, this and the low rank are
        all that guards against overfitting, so the descent is not meant to converge.
    random_state : int, RandomState or None, default 0
        It draws the pairs.

    Attributes
    ----------
    components_ : array of shape (d, D)
        Wᵀ.
    threshold_ : float
        b. Two rows belong together if their squared distance after `transform` is below it.
    euclidean_share_ : float
        The share of the variance after `transform` that the Euclidean distance contributes.

    Notes
    -----
    It lowers the mean of max(0, 1 - y (b - ‖Wᵀ(xi - xj)‖²)) over W and b, where y is 1 for
    must-link pairs and -1 for cannot-link ones, and both kinds weigh the same. It starts from PCA
    whitening, and the step size decreases as it goes.

    References
    ----------
    Simonyan, Parkhi, Vedaldi and Zisserman (2013). Fisher vector faces in the wild.
    https://www.robots.ox.ac.uk/~vgg/publications/2013/Simonyan13/simonyan13.pdf

    Examples
    --------
    >>> X = [[0, 0], [0, 9], [1, 1], [1, 8]]
    >>> metric = LargeMarginMetric(2).fit(X, [0, 0, 1, 1])
    >>> Z = metric.transform(X)
    >>> ((Z - Z[0]) ** 2).sum(axis=1) < metric.threshold_
    array([ True,  True, False, False])
    """

    _fields = fields("components_", "threshold_", "euclidean_share_", columns="_columns")
    _migrations = (_learned_alone,)

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_steps: int = 1000,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_components = n_components
        self.n_steps = n_steps
        self.random_state = random_state

    @serial()  # descent would magnify the rounding that differs between thread counts
    def _learn(self, X: np.ndarray, rounding: float, supervision: Supervision) -> None:
        check_count(self.n_steps, "n_steps")
        whole = above_rounding(X, pca_basis(X, self.n_components or X.shape[1]), rounding)
        check_ranks(self.n_components or 1, "n_components", data=whole)
        basis = whole[:, : self.n_components or _USUAL_DIMENSION]
        W, self.threshold_ = self._low_rank(X, basis, supervision)
        self.components_, self.euclidean_share_ = W.T, 0.0
        if self.n_components is None:
            self.euclidean_share_ = self._choose(centred(X), basis, supervision)
            self.components_ = _blended(X, W, whole, self.euclidean_share_).T.copy()
            self.threshold_ = self._best_threshold((X - X[0]) @ self.components_.T, supervision)

    def _choose(self, X: np.ndarray, basis: np.ndarray, supervision: Supervision) -> float:
        """The Euclidean share."""

        def candidates(fold: Fold) -> Iterator[np.ndarray]:
            known, plain = X[fold.rows], X[fold.sample]
            start = above_rounding(known, pca_basis(known, basis.shape[1]), EPSILON)
            if not start.size:
                return
            learned = plain @ self._low_rank(known, start, fold.supervision)[0]
            parts = [part / np.sqrt(part.var(axis=0).sum() or 1) for part in (plain, learned)]
            for share in _SHARES:
                yield np.hstack([np.sqrt(share) * parts[0], np.sqrt(1 - share) * parts[1]])

        return _SHARES[plainest_of_the_best(supervision, candidates)]

    def _best_threshold(self, Z: np.ndarray, supervision: Supervision) -> float:
        """The squared distance that misjudges the fewest of as many pairs of each kind."""
        random, kinds = (
            check_random_state(self.random_state),
            (supervision.alike, supervision.unlike),
        )
        gaps = (differences(Z, links.draw(_THRESHOLD_PAIRS, random)) for links in kinds)
        near, far = (np.sort(np.vecdot(each, each)) for each in gaps)
        levels = np.unique(np.r_[0, near, far, 2 * near[-1]])
        cuts = (levels[:-1] + levels[1:]) / 2 if len(levels) > 1 else np.ones(1)
        return float(cuts[(near.searchsorted(cuts) - far.searchsorted(cuts)).argmax()])

    def _low_rank(
        self, X: np.ndarray, basis: np.ndarray, supervision: Supervision
    ) -> tuple[np.ndarray, float]:
        """W and b, from the leading principal directions."""
        spreads = spread(X, basis)

        def levelled(rows: np.ndarray) -> np.ndarray:
            """Whiten the top d directions and scale the rest with the last, so one rate suits all.

            Whitening the rest too would raise noise to the level of the signal.
            """
            inside = rows @ basis
            outside = rows - inside @ basis.T
            outside -= (outside @ basis) @ basis.T  # its rounding would be magnified next
            return (inside / spreads) @ basis.T + outside / spreads[-1]

        start = basis * np.sqrt(2 / basis.shape[1])  # the mean squared distance is then 4
        rows = levelled(X - X[0])
        W, threshold = self._descend(rows, start, supervision.alike, supervision.unlike)
        return levelled(W.T).T, threshold

    def _descend(
        self, rows: np.ndarray, W: np.ndarray, alike: Links, unlike: Links
    ) -> tuple[np.ndarray, float]:
        random = check_random_state(self.random_state)
        signs, threshold = np.repeat([1.0, -1.0], _PAIRS), 3.0
        for rate in np.linspace(_RATE, 0, self.n_steps, endpoint=False):
            pairs = np.vstack([alike.draw(_PAIRS, random), unlike.draw(_PAIRS, random)])
            gaps = differences(rows, pairs)
            mapped = gaps @ W
            violated = signs * (threshold - np.vecdot(mapped, mapped)) < 1
            pull = signs * violated / len(signs)
            slope = gaps.T @ (mapped * pull[:, None])
            # A far outlier makes the loss steep. Never step past its minimum along the slope.
            steepness = np.square(gaps[pull > 0] @ slope).sum() / len(signs)
            W -= slope * (min(rate, np.vdot(slope, slope) / steepness) if steepness else rate)
            threshold += rate * pull.sum()
        return W, float(threshold)


def _blended(X: np.ndarray, W: np.ndarray, whole: np.ndarray, share: float) -> np.ndarray:
    """A root of (1 - share) W Wᵀ + share c I within `whole`, where c I has the variance of W."""
    plain = np.sqrt(share) * math.hypot(*spread(X, W)) / math.hypot(*spread(X, whole))
    if share == 1:
        return 2.0 ** round(math.log2(plain)) * unturned(X, whole)  # a power of two rounds nothing
    axes, gains, _ = np.linalg.svd(np.sqrt(1 - share) * whole.T @ W, full_matrices=False)
    return plain * whole + (whole @ axes * (np.hypot(gains, plain) - plain)) @ axes.T
