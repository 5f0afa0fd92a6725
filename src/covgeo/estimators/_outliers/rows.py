"""What the estimators of rows share: how they take their input."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from covgeo._arrays.coercion import ArrayLike, as_real
from covgeo.estimators._base import Estimator
from covgeo.estimators._outliers.remarks import check_width, checked_rate, refuse_infinity


class RowEstimator(Estimator):
    """An estimator of tables in which NaN is a gap. Its false-alarm rate may change after a fit."""

    false_alarm_rate: float
    _most_columns: int
    _labels: list[str] | None = None  # of a data frame whose columns have numbers for names
    _reading: dict[str, Any] | None = None  # how the command's fitted table spelled its cells

    @property
    def _names(self) -> Sequence[str] | None:
        return getattr(self, "feature_names_in_", None)

    def _rate(self) -> float:
        return checked_rate(self.false_alarm_rate)

    def _rows(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return self._validated(X, reset=False, least=0)

    def _validated(self, X: ArrayLike, reset: bool, least: int) -> np.ndarray:
        if isinstance(X, np.ma.MaskedArray):  # scikit-learn would use what lies under the mask
            X = as_real(X, "X")
        rows = validate_data(
            self,
            X,
            reset=reset,
            dtype=[np.float64, np.float32],
            ensure_all_finite=False,
            ensure_min_samples=least,
        )
        refuse_infinity(rows)
        if reset:
            check_width(rows.shape[1], self._most_columns)
        if self._names is None and hasattr(X, "columns"):  # scikit-learn checks only text
            labels = list(map(str, X.columns))
            if reset:
                self._labels = labels
            elif self._labels not in (None, labels):
                raise ValueError(
                    f"X has the columns {labels}, but the fit had {self._labels}. "
                    "Give the same columns in the same order."
                )
        return rows

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
