"""Classification by the nearest class mean."""

from typing import Any, Literal, Self

import numpy as np

from covgeo._arrays.coercion import ArrayLike
from covgeo.estimators._base import fields, fits, updates
from covgeo.estimators._matrices import as_labels
from covgeo.estimators._spd.centres import (
    Averager,
    Centres,
    fading,
    joined,
    root_mean_square,
    weights_of,
)
from covgeo.estimators._spd.nearest_centre import NearestCentre, check_weighted
from covgeo.estimators._spd.temperature import Temperature
from covgeo.spd import Divergence, _engine, distance, pairwise_distances
from covgeo.spd._engine import AnyPoints, as_any_set, resolve

_MOST_WITNESSES = 500  # trials, which settle a temperature to about a tenth
_MOST_COPIES = 1e9  # of one trial, so that no sum overflows


def _from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    """Its unit was 1 or, where distances have units, the spread within the classes.

    Without a spread, which the first release did not save, it was the span of the means.
    """
    fitted = dict(state["fitted"])
    metric = (state["parameters"] | state.get("fitted_with", {}))["metric"]
    means, counts, unit = fitted["means_"], fitted["counts_"], 1.0
    spreads = fitted.pop("spreads", np.zeros(len(counts)))
    sizes, eye = np.array([1, 4])[:, None, None], np.eye(means.shape[-1])
    small, large = distance(sizes * eye, sizes * (eye + 1), metric)
    if abs(large - small) > 1e-6 * small:
        apart = float(pairwise_distances(means[counts > 0], metric=metric).max())
        spread = root_mean_square(spreads, counts)
        unit = spread if spread > 1e-8 * apart else apart or 1.0
    return state | {"fitted": fitted | {"temperature": {"unit": unit}}}


class MDM(NearestCentre):
    """Minimum distance to mean: each matrix takes the class whose centre is nearest.

    Parameters
    ----------
    metric : str or Divergence, default "airm"
        It gives both the centres and the distances.
    center : {"mean", "median"}, default "mean"
        The geometric median resists artifacts among the training matrices.
    half_life : float, optional
        For `partial_fit`: a matrix's weight halves with every `half_life` later ones of its class.
        By default nothing is forgotten. It may be changed between calls.

    Attributes
    ----------
    classes_ : array of shape (classes,)
    means_ : array of shape (classes, n, n)
        The centre of each class.
    counts_ : array of shape (classes,)
        The weight behind each centre.

    Notes
    -----
    A class's mean M minimises Σ w d²(X, M) over its matrices X, and its median Σ w d(X, M).

    The probabilities are calibrated on the training matrices. A matrix's distance from its own
    class, times n / (n - 1), stands in for what it would be if the matrix had been held out.

    References
    ----------
    Barachant, Bonnet, Congedo and Jutten (2012). Multiclass brain-computer interface
    classification by Riemannian geometry. https://doi.org/10.1109/TBME.2011.2172210

    Examples
    --------
    >>> MDM().fit([[[1]], [[4]], [[100]]], ["rest", "rest", "move"]).predict([[[3]], [[20]]])
    array(['rest', 'move'], dtype='<U4')
    """

    _fields = fields("classes_", "means_", "counts_", temperature="_temperature")
    _migrations = (_from_version_1,)

    def __init__(
        self,
        metric: str | Divergence = "airm",
        *,
        center: Literal["mean", "median"] = "mean",
        half_life: float | None = None,
    ) -> None:
        self.metric = metric
        self.center = center
        self.half_life = half_life

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Find the centre of each class.

        Parameters
        ----------
        X : array of shape (N, n, n)
            Their order does not matter, with a half-life or without.
        y : array of shape (N,)
        sample_weight : array of shape (N,), optional

        Returns
        -------
        self
        """
        points = self._training_points(X)
        labels, weights = as_labels(y, len(points)), weights_of(sample_weight, len(points))
        self._adopt(self._averager().start(points, labels, weights))
        check_weighted(self.classes_, self.counts_)
        self._calibrate(points, labels, weights)
        return self

    @updates
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Move each mean toward that of its new matrices, by their share of the class's weight.

        Parameters
        ----------
        X : array of shape (N, n, n)
            In the order of time.
        y : array of shape (N,)
            New classes may appear at any time.
        classes : array, optional
            A class that is listed here but not seen yet has a mean of zeros, an infinite distance
            and a probability of 0.
        sample_weight : array of shape (N,), optional

        Returns
        -------
        self

        Notes
        -----
        For a flat metric the result is the weighted mean of all matrices so far. Otherwise it is
        the inductive mean, which depends on the order and approaches that mean as matrices come.
        """
        if self._fitted_with.center == "median":
            raise ValueError("A median needs all matrices at once. Use fit, or center='mean'.")
        fitted = hasattr(self, "means_")
        points = self._new_points(X) if fitted else self._training_points(X)
        labels, weights = as_labels(y, len(points)), weights_of(sample_weight, len(points))
        if classes is not None and len(strangers := np.setdiff1d(labels, classes)):
            raise ValueError(f"y holds {strangers[0]}, which is not among classes.")
        if tuned := fitted and len(self._centres) > 1:
            self._recalibrate(points, labels, weights)
        centres = self._averager().update(
            self._so_far() if fitted else None, points, labels, weights
        )
        if classes is not None:
            centres = centres.among(joined(centres.names, np.asarray(classes)))
        self._adopt(centres)
        if not tuned:
            self._calibrate(points, labels, weights)
        return self

    def _distances(self, points: AnyPoints) -> np.ndarray:
        found = _engine.distances_to(self._geometry, points, self._centres)
        if len(self._centres) == len(self.classes_):
            return found
        distances = np.full((len(points), len(self.classes_)), np.inf)
        distances[:, self.counts_ > 0] = found
        return distances

    def _calibrate(self, points: AnyPoints, labels: np.ndarray, weights: np.ndarray) -> None:
        """Fit the temperature to matrices that the centres have just been given."""
        span = float(_engine.table(self._geometry, self._centres).max())
        self._temperature, codes = Temperature(span or 1.0), self.classes_.searchsorted(labels)
        copies = _as_copies(weights)
        totals, own = np.bincount(codes, copies)[codes], np.minimum(copies, 1)
        rows = np.flatnonzero((own > 0) & (own < totals))  # a lone matrix is its own mean
        if not span or not len(rows):
            return
        if len(rows) > _MOST_WITNESSES:
            rows = np.sort(np.random.RandomState(0).permutation(rows)[:_MOST_WITNESSES])
        distances = self._distances(points if len(rows) == len(points) else points[rows])
        exponent = 2 / _engine.power(self._geometry)  # a divergence is a square already
        growth = (totals[rows] / (totals - own)[rows]) ** exponent
        distances[np.arange(len(rows)), codes[rows]] *= growth
        self._temperature = self._temperature.refitted(distances, codes[rows], copies[rows])

    def _recalibrate(self, points: AnyPoints, labels: np.ndarray, weights: np.ndarray) -> None:
        """Until they are learned, new matrices are truly held out."""
        (rows,) = np.nonzero(np.isin(labels, self.classes_[self.counts_ > 0]) & (weights > 0))
        if len(rows):
            kept = float(fading(len(rows) / len(self._centres), self.half_life))
            codes, copies = self.classes_.searchsorted(labels[rows]), _as_copies(weights[rows])
            distances = self._distances(points[rows])
            self._temperature = self._temperature.nudged(distances, codes, copies, kept)

    def _so_far(self) -> Centres:
        return Centres(self.classes_, self.means_, self.counts_, np.zeros(len(self.classes_)))

    def _adopt(self, centres: Centres) -> None:
        self.classes_, self.means_, self.counts_, _ = centres
        self._prepare()

    def _prepare(self) -> None:
        self._geometry, seen = resolve(self._fitted_with.metric), self.counts_ > 0
        self._centres = _engine.prepare(self._geometry, as_any_set(self.means_[seen], "means_"))

    def _ready(self) -> None:
        if not hasattr(self, "_centres"):  # after a load
            self._prepare()
        _engine.ready(self._geometry, self.n_features_in_)

    def _averager(self) -> Averager:
        if (center := self._fitted_with.center) not in ("mean", "median"):
            raise ValueError(f"center must be 'mean' or 'median', not {center!r}.")
        metric = resolve(self._fitted_with.metric)
        return Averager(metric, None, self.half_life, median=center == "median")


def _as_copies(weights: np.ndarray) -> np.ndarray:
    """As in scikit-learn, a weight of 2 is two trials. Small weights can only be relative."""
    usual = weights.max() * np.mean(weights[weights > 0] / weights.max())
    return np.minimum(weights / min(usual, 1), _MOST_COPIES)
