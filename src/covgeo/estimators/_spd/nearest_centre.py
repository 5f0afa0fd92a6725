"""What `MDM` and `FgMDM` have in common: everything that follows from distances to classes."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin

from covgeo._arrays.coercion import ArrayLike
from covgeo.estimators._matrices import StackEstimator, is_plain
from covgeo.estimators._spd.temperature import Temperature, probabilities
from covgeo.spd._engine import AnyPoints


class NearestCentre(
    ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, StackEstimator
):
    """A classifier by the least distance to one centre for each class."""

    _temperature: Temperature

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Measure the distance to each class.

        Parameters
        ----------
        X : array of shape (N, n, n)

        Returns
        -------
        array of shape (N, classes)
        """
        return self._distances(self._new_points(X))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Find the nearest class.

        Parameters
        ----------
        X : array of shape (N, n, n)

        Returns
        -------
        array of shape (N,)
        """
        nearest = self._distances(self._new_points(X)).argmin(axis=1)
        return self.classes_[nearest]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Turn the distances into probabilities.

        Parameters
        ----------
        X : array of shape (N, n, n)

        Returns
        -------
        array of shape (N, classes)

        Notes
        -----
        They are the softmax of -(d / s)², for a unit s that was fitted with the model.
        """
        return probabilities(self._distances(self._new_points(X)), self._temperature.unit)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Find the share of correct predictions.

        Parameters
        ----------
        X : array of shape (N, n, n)
        y : array of shape (N,)
        sample_weight : array of shape (N,), optional

        Returns
        -------
        float
        """
        found = self.predict(X)
        if sample_weight is None and is_plain(y, len(found)) and y.dtype.kind == found.dtype.kind:
            return int(np.count_nonzero(found == y)) / len(found)
        from sklearn.metrics import accuracy_score  # its checks take longer than a small fit

        return accuracy_score(y, found, sample_weight=sample_weight)

    @property
    def _n_features_out(self) -> int:
        return len(self.classes_)

    def _distances(self, points: AnyPoints) -> np.ndarray:
        raise NotImplementedError

    def _state(self) -> dict[str, Any]:
        state = super()._state()
        state["fitted"]["temperature"] = self._temperature._asdict()
        return state

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        temperature = Temperature(**state["fitted"]["temperature"])
        return super()._from_state(
            state | {"fitted": state["fitted"] | {"temperature": temperature}}
        )


def check_weighted(classes: np.ndarray, counts: np.ndarray) -> None:
    if not counts.all():
        raise ValueError(
            f"sample_weight is zero for all of class {classes[counts.argmin()]}. "
            "Give it some weight, or leave its samples out."
        )
