"""The Mahalanobis distance, for one Gaussian or one a position."""

from typing import Any, Self

import numpy as np

from covgeo._linalg.arrays import Array, ArrayLike, as_float64
from covgeo.covariance._moments import Moments

__all__ = ["Mahalanobis"]


class Mahalanobis:
    """d(x) = |L⁻¹ (x - µ)|."""

    def __init__(self, mean: ArrayLike, covariance: ArrayLike, *, feature_axis: int = -1) -> None:
        self.mean, self.feature_axis = as_float64(mean, "mean"), feature_axis
        self._whitener = np.linalg.inv(np.linalg.cholesky(as_float64(covariance, "covariance")))
        self.rank = np.full(self.mean.shape[:-1], self.mean.shape[-1])[()]

    @classmethod
    def from_moments(cls, moments: Moments, ridge: float = 0.0, *, ddof: float = 1) -> Self:
        """The Gaussian with covariance S / (n - ddof) + ridge I."""
        covariance = moments.covariance(ddof) + ridge * np.eye(moments.mean.shape[-1])
        return cls(moments.mean, covariance, feature_axis=moments.feature_axis)

    def whiten(self, X: ArrayLike) -> Array:
        centred = np.moveaxis(np.moveaxis(X, self.feature_axis, -1) - self.mean, 0, -2)
        return np.moveaxis(centred @ self._whitener.mT, (-2, -1), (0, self.feature_axis))

    def distance(self, X: ArrayLike) -> Array:
        return np.linalg.norm(self.whiten(X), axis=self.feature_axis)

    def _state(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        model = cls.__new__(cls)
        vars(model).update(state)
        return model
