"""SPD matrices as vectors that any scikit-learn model can take."""

from typing import Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted

from covgeo._linalg.arrays import ArrayLike
from covgeo._linalg.checks import finite
from covgeo._linalg.factor import Points, as_points
from covgeo.estimators._matrices import StackEstimator, on_host
from covgeo.spd import Metric
from covgeo.spd._geometry import in_cone
from covgeo.spd._inputs import shares
from covgeo.spd.metrics._table import resolve


class TangentSpace(ClassNamePrefixFeaturesOutMixin, TransformerMixin, StackEstimator):
    """Coordinates `(N, n(n+1)/2)` at the mean M, `reference_`, whose length is the distance from M.

    Under AIRM they are the upper triangle by rows of log(M^-½ X M^-½), with the off-diagonal
    entries times √2, as in pyRiemann (Barachant et al. 2012). Under a flat metric they are
    chart(X) - chart(M), and keep all distances. A `FlatMetric` of your own gives n² coordinates.

    >>> TangentSpace().fit_transform([[[1.0]], [[np.e**2]]]).round(9)
    array([[-1.],
           [ 1.]])
    """

    def __init__(self, metric: str | Metric = "airm") -> None:
        self.metric = metric

    def fit(self, X: ArrayLike, y: ArrayLike = None, sample_weight: ArrayLike = None) -> Self:
        """Take the weighted mean of X `(N, n, n)` as the reference."""
        self._fit(X, sample_weight)
        return self

    def fit_transform(
        self, X: ArrayLike, y: ArrayLike = None, sample_weight: ArrayLike = None
    ) -> np.ndarray:
        """`fit` and `transform`, factoring and embedding each matrix once."""
        return self._features(self._fit(X, sample_weight))

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The coordinates of X `(N, n, n)`."""
        return self._features(self._new_points(X))

    @np.errstate(all="ignore")
    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """The matrices `(N, n, n)` with these coordinates."""
        check_is_fitted(self)
        features, base = check_array(on_host(X), dtype=np.float64), self._base()
        if features.shape[1] != (expected := self._n_features_out):
            raise ValueError(f"X has {features.shape[1]} features, but this space has {expected}.")
        return in_cone(resolve(self.metric)._from_tangent_features(features, base), "result")

    @property
    def _n_features_out(self) -> int:
        return self._features(self._base()[None]).shape[1]

    def _fit(self, X: ArrayLike, sample_weight: ArrayLike) -> Points:
        metric = resolve(self.metric)
        points = metric._prepare(self._training_points(X))
        self.reference_ = metric._mean(points, shares(on_host(sample_weight), points))
        self.n_features_in_ = points.order
        return points

    def _base(self) -> Points:
        return as_points(self.reference_, "reference_")

    def _features(self, points: Points) -> np.ndarray:
        return finite(resolve(self.metric)._tangent_features(points, self._base()), "A coordinate")
