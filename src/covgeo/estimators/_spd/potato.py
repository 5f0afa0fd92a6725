"""Artifact detection by the distance from the mean of clean matrices."""

import math
from numbers import Real
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from covgeo._arrays.coercion import ArrayLike
from covgeo.estimators._base import fields, fits, updates
from covgeo.estimators._matrices import StackEstimator
from covgeo.estimators._spd.centres import blend, faded, fading, weights_of
from covgeo.spd import Divergence, _engine
from covgeo.spd._engine import AnyPoints, as_any_set, resolve, shares

_ROUNDING = 1e-8  # relative: the accuracy of a mean, and so of the distances from it
_FEWEST = 4  # matrices: among three, the odd one cannot be told from chance
_PLAINLY_OUT = 1.5  # thresholds from the core of the matrices, whose spread is underestimated


class Potato(ClassNamePrefixFeaturesOutMixin, TransformerMixin, StackEstimator):
    """The Riemannian potato: a matrix far from the mean of the clean ones is an artifact.

    Parameters
    ----------
    metric : str or Divergence, default "airm"
    threshold : float, default 3
        The z-score from which a matrix is an artifact.
    half_life : float, optional
        For `partial_fit`: a matrix's weight halves with every `half_life` later clean ones. By
        default nothing is forgotten. It may be changed between calls.

    Attributes
    ----------
    mean_ : array of shape (n, n)
        The mean M of the clean matrices.
    location_, scale_ : float
        The mean µ and standard deviation σ of the logarithms of their distances from it.
    count_ : float
        Their weight.

    Notes
    -----
    The z-score of X is (log d(X, M) - µ) / σ. `fit` removes the matrices that reach the threshold
    and starts again, until none does. Many artifacts would widen σ enough to hide each other, so
    it first removes those that lie far from the densest half. Most matrices must be clean.

    References
    ----------
    Barachant, Andreev and Congedo (2013). The Riemannian potato: an automatic and adaptive artifact
    detection method for online experiments using Riemannian geometry.
    https://hal.science/hal-00781701

    Examples
    --------
    >>> signals = np.random.default_rng(0).standard_normal((50, 4, 100))
    >>> signals[7, 0] *= 20
    >>> X = signals @ signals.mT
    >>> np.flatnonzero(Potato().fit(X).predict(X) == 0)
    array([7])
    """

    _fields = fields("mean_", "location_", "scale_", "count_")

    mean_: np.ndarray
    location_: float
    scale_: float
    count_: float

    def __init__(
        self,
        metric: str | Divergence = "airm",
        threshold: float = 3,
        *,
        half_life: float | None = None,
    ) -> None:
        self.metric = metric
        self.threshold = threshold
        self.half_life = half_life

    @fits
    def fit(
        self, X: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Find the clean matrices, their mean and the law of their distances.

        Parameters
        ----------
        X : array of shape (N, n, n)
        y : ignored
            In a pipeline these are the classes, so they cannot mark artifacts as in pyRiemann.
        sample_weight : array of shape (N,), optional
            Give known artifacts a weight of 0.

        Returns
        -------
        self
        """
        self._calibrate(X, sample_weight)
        return self

    @updates
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn from those matrices that are clean by the present model.

        It follows a slow drift. After a sudden and lasting change all matrices are artifacts, and
        it is time to `fit` again. A first call is the same as `fit`.

        Parameters
        ----------
        X : array of shape (N, n, n)
            In the order of time. One matrix is enough.
        y : ignored
        sample_weight : array of shape (N,), optional

        Returns
        -------
        self
        """
        if not hasattr(self, "mean_"):
            self._calibrate(X, sample_weight)
            return self
        points = self._new_points(X)
        weights, scores = weights_of(sample_weight, len(points)), self._scores(points)
        (clean,) = np.nonzero((scores < self._fitted_with.threshold) & (weights > 0))
        if not len(clean):
            return self
        weights = faded(weights, [clean], self.half_life)
        earlier = self.count_ * float(fading(len(clean), self.half_life))
        later, arrived = float(weights[clean].sum()), self._mean_of(points, clean, weights)
        (self.mean_,) = blend(self._geometry, self.mean_[None], arrived, earlier, later)
        self.count_, share = earlier + later, later / (earlier + later)
        shift, width = _moments(scores[clean], weights[clean])
        self.location_ += share * shift * self.scale_
        self.scale_ *= math.sqrt(1 - share + share * (width**2 + (1 - share) * shift**2))
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Score each matrix.

        Parameters
        ----------
        X : array of shape (N, n, n)

        Returns
        -------
        array of shape (N,)
            The z-scores. Higher is less like the clean matrices.
        """
        return self._scores(self._new_points(X))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Tell clean matrices from artifacts.

        Parameters
        ----------
        X : array of shape (N, n, n)

        Returns
        -------
        array of shape (N,)
            1 for a clean matrix and 0 for an artifact, as in pyRiemann.
        """
        return (self._scores(self._new_points(X)) < self._fitted_with.threshold).astype(int)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Find the chance that a clean matrix is further out, if log-distances are Gaussian.

        Parameters
        ----------
        X : array of shape (N, n, n)

        Returns
        -------
        array of shape (N,)
        """
        return ndtr(-self._scores(self._new_points(X)))

    @property
    def _n_features_out(self) -> int:
        return np.size(self.location_)

    def _calibrate(self, X: ArrayLike, sample_weight: ArrayLike | None) -> None:
        threshold, self._geometry = self.threshold, resolve(self.metric)
        if not (isinstance(threshold, Real) and threshold > 0):
            raise ValueError(f"threshold must be a positive z-score, not {threshold!r}.")
        points = _engine.prepare(self._geometry, self._training_points(X))
        weights = weights_of(sample_weight, len(points))
        (clean,) = np.nonzero(shares(weights, points))
        if len(clean) < _FEWEST:
            raise ValueError(
                f"{len(clean)} sample(s) give no z-score that could show an artifact. Give at "
                f"least {_FEWEST} matrices."
            )
        clean, kept = self._unmasked(points, clean, weights), np.zeros(1, bool)
        while not kept.all():
            mean = self._mean_of(points, clean, weights)
            gaps = self._gaps(points[clean], mean)
            apart = gaps > _ROUNDING * np.median(gaps)  # the logarithm of 0 would swamp the rest
            logs = np.log(gaps[apart])
            self.location_, self.scale_ = _moments(logs, weights[clean[apart]])
            if len(clean) < 3 or self.scale_ <= _ROUNDING:
                raise ValueError(
                    f"The {len(clean)} sample(s) taken as clean are all equally far from their "
                    "mean, so there is no z-score. Give more matrices, or raise threshold."
                )
            kept = self._z(gaps) < threshold
            clean = clean[kept]
        self.mean_ = mean[0]
        self.count_ = float(faded(weights, [clean], self.half_life)[clean].sum())

    def _unmasked(self, points: AnyPoints, given: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The given matrices, less those that a rule based on medians finds plainly out."""
        own = weights[given] / weights.max()

        def median(values: np.ndarray) -> float:
            ends = (
                np.quantile(s * values, 0.5, weights=own, method="inverted_cdf") for s in (1, -1)
            )
            return float(next(ends) - next(ends)) / 2

        def log_gaps(core: np.ndarray) -> np.ndarray:
            """From the mean of the core, less their median."""
            gaps = self._gaps(points[given], self._mean_of(points, given[core], weights))
            return np.log(np.maximum(gaps / (median(gaps) or math.inf), _ROUNDING))

        # From the mean of all to the nearer half, and from its mean to all that are like that half.
        logs = log_gaps(log_gaps(np.ones(len(given), bool)) <= 0)
        core = logs <= self.threshold * max(median(abs(logs)), _ROUNDING) / ndtri(0.75)
        if core.all():
            return given
        logs = log_gaps(core)
        # A matrix outside the core has not drawn the mean toward itself, as those inside have.
        logs[~core] += math.log1p(-1 / core.sum()) if core.sum() > 1 else 0
        inside = core & (logs > math.log(_ROUNDING))
        location, scale = _moments(logs[inside], own[inside])
        return given[
            core | (logs - location < _PLAINLY_OUT * self.threshold * max(scale, _ROUNDING))
        ]

    def _gaps(self, points: AnyPoints, mean: np.ndarray) -> np.ndarray:
        return _engine.distances_to(self._geometry, points, as_any_set(mean, "mean_"))[:, 0]

    def _mean_of(self, points: AnyPoints, members: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return _engine.means(self._geometry, points, [members], weights)

    def _scores(self, points: AnyPoints) -> np.ndarray:
        return self._z(_engine.distances_to(self._geometry, points, self._centre)[:, 0])

    def _z(self, distances: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            logs = np.log(distances) - self.location_
        return np.maximum(logs, math.log(_ROUNDING)) / self.scale_

    def _ready(self) -> None:
        self._geometry = resolve(self._fitted_with.metric)
        self._centre = _engine.prepare(self._geometry, as_any_set(self.mean_[None], "mean_"))
        _engine.ready(self._geometry, self.n_features_in_)


def _moments(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The mean and the standard deviation, which are zero for no values."""
    if not len(values):
        return 0.0, 0.0
    weights = weights / weights.max()
    mean = np.average(values, weights=weights)
    return float(mean), math.sqrt(np.average((values - mean) ** 2, weights=weights))
