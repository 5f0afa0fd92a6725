"""Minimum distance to mean, after geodesic filtering."""

from typing import Any, Self

import numpy as np

from covgeo._arrays.coercion import ArrayLike
from covgeo._linalg.lengths import norm
from covgeo.estimators._base import fields, fits
from covgeo.estimators._matrices import as_labels, check_several, on_host
from covgeo.estimators._spd.centres import Averager, by_name
from covgeo.estimators._spd.discriminant import discriminant_directions
from covgeo.estimators._spd.nearest_centre import NearestCentre, check_weighted
from covgeo.estimators._spd.temperature import Temperature
from covgeo.spd import FlatMetric, Metric, _engine
from covgeo.spd._engine import AnyPoints, as_any_set, shares

_FOLDS = 3


def _from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    fitted = dict(state["fitted"])
    fitted["temperature"] = {"unit": fitted.pop("unit")}
    return state | {"fitted": fitted}


class FgMDM(NearestCentre):
    """`MDM` on matrices from which all that does not separate the classes has been filtered.

    Parameters
    ----------
    metric : str or Metric, default "airm"

    Attributes
    ----------
    classes_ : array of shape (classes,)
    reference_ : array of shape (n, n)
        The mean of all training matrices.
    components_ : array of shape (classes - 1, features)
        Orthonormal directions in the coordinates of `TangentSpace`, which the filter keeps.

    Notes
    -----
    With t the tangent coordinates of a matrix and W the components, the filtered matrix has the
    coordinates t WᵀW. W spans Fisher's discriminant, with each class's covariance shrunk toward
    its diagonal by Ledoit and Wolf's rule. The probabilities are calibrated on three folds.

    References
    ----------
    Barachant, Bonnet, Congedo and Jutten (2010). Riemannian geometry applied to BCI
    classification. https://hal.science/hal-00602700

    Examples
    --------
    >>> X = np.array([[1, 1], [1.1, 9], [1, 90], [2, 1], [2.2, 9], [2, 90]])[:, None] * np.eye(2)
    >>> FgMDM().fit(X, list("aaabbb")).predict([np.diag([1.9, 500])])
    array(['b'], dtype='<U1')
    """

    _fields = fields(
        "classes_", "reference_", "components_", means="_means", temperature="_temperature"
    )
    _migrations = (_from_version_1,)

    def __init__(self, metric: str | Metric = "airm") -> None:
        self.metric = metric

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Find the filter, and the mean of each class after it.

        Parameters
        ----------
        X : array of shape (N, n, n)
        y : array of shape (N,)
            Two or more classes.
        sample_weight : array of shape (N,), optional
            Relative weights, in the means and in the discriminant.

        Returns
        -------
        self
        """
        points = self._training_points(X)
        labels, parts = as_labels(y, len(points)), shares(on_host(sample_weight), points)
        self.classes_, members = by_name(labels, parts)
        check_several(self.classes_)
        check_weighted(self.classes_, np.array([parts[rows].sum() for rows in members]))
        self._tangent, features = _engine.Tangent.at_mean(self.metric, points, parts)
        self.reference_ = self._tangent.reference
        self.components_ = discriminant_directions(features, members, parts)
        if not len(self.components_):
            raise ValueError("Every class has the same mean, so no filter can separate them.")
        coordinates = features @ self.components_.T
        if self._is_flat():
            self._means = np.array([np.average(coordinates[k], 0, parts[k]) for k in members])
        else:
            filtered = self._filtered(coordinates)
            self._means = Averager(self._tangent.metric).start(filtered, labels, parts).means
        self._temperature = Temperature(float(norm(coordinates).max()))
        if min(map(len, members)) >= _FOLDS:
            distances, codes, weights = _held_out(features, members, parts)
            self._temperature = self._temperature.refitted(
                distances, codes, weights / weights.mean()
            )
        return self

    def _is_flat(self) -> bool:
        """Along one geodesic, as under a flat metric, distances are those of the coordinates.

        The means are then coordinates too, which cannot leave the cone as Euclidean matrices can.
        """
        return len(self.components_) == 1 or isinstance(self._tangent.metric, FlatMetric)

    def _filtered(self, coordinates: np.ndarray) -> AnyPoints:
        return as_any_set(self._tangent.matrices(coordinates @ self.components_), "The filtered X")

    def _distances(self, points: AnyPoints) -> np.ndarray:
        coordinates = self._tangent.features(points) @ self.components_.T
        if self._is_flat():
            return norm(coordinates[:, None] - self._means)
        means = as_any_set(self._means, "The class means")
        return _engine.distances_to(self._tangent.metric, self._filtered(coordinates), means)

    def _ready(self) -> None:
        # Made anew after a fit too, so that a saved model gives the same bits.
        self._tangent = _engine.Tangent(self._fitted_with.metric, self.reference_)
        _engine.ready(self._tangent.metric, self.n_features_in_)


def _held_out(
    features: np.ndarray, members: list[np.ndarray], weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's distances under a filter that has not seen it, with its class and its weight.

    They are taken in the tangent space, which for two classes is exact.
    """
    distances = np.empty((len(features), len(members)))
    thirds = [np.array_split(rows, _FOLDS) for rows in members]
    for held in map(np.concatenate, zip(*thirds, strict=True)):
        rest, parts = [np.setdiff1d(rows, held) for rows in members], weights.copy()
        parts[held] = 0
        parts /= parts.sum()
        centred = features - parts @ features
        coordinates = centred @ discriminant_directions(centred, rest, parts).T
        means = np.array([np.average(coordinates[rows], 0, parts[rows]) for rows in rest])
        distances[held] = norm(coordinates[held, None] - means) if means.size else 0
    rows = np.concatenate(members)
    return distances[rows], np.repeat(range(len(members)), list(map(len, members))), weights[rows]
