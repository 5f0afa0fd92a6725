"""What the estimators of rows share: their input, and how they name its rows and columns."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from covgeo._arrays.coercion import ArrayLike, as_real
from covgeo._arrays.samples import refuse_non_finite
from covgeo._errors import listing
from covgeo._findings import Finding, note
from covgeo.estimators._base import Estimator

_ROWS_NAMED = 10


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
        if not 0 < self.false_alarm_rate < 1:
            raise ValueError(
                f"false_alarm_rate must be between 0 and 1, not {self.false_alarm_rate}."
            )
        return self.false_alarm_rate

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
            self._check_width(rows.shape[1])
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

    def _check_width(self, columns: int) -> None:
        if columns > self._most_columns:
            raise ValueError(
                f"There are {columns:,} columns, and {type(self).__name__} takes at most "
                f"{self._most_columns:,}. Fit related columns in groups, with a model for each."
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def refuse_infinity(rows: np.ndarray) -> None:
    if np.isinf(rows).any():
        refuse_non_finite(np.where(np.isnan(rows), 0.0, rows), "X")


def named(columns: Iterable[int], names: Sequence[str] | None) -> tuple[str, ...]:
    return tuple(str(k if names is None else names[k]) for k in columns)


def listed(columns: Iterable[int], names: Sequence[str] | None) -> str:
    """Such as "column 3", or "columns 'flow', 'heat'"."""
    words = [word if names is None else repr(word) for word in named(columns, names)]
    return f"column{'s' * (len(words) > 1)} {listing(words, 6)}"


def note_columns(
    kind: str, message: str, columns: Iterable[int], names: Sequence[str] | None, *rows: int
) -> None:
    """Note a finding about some columns, if there are any. `message` has "{columns}" for them."""
    if columns := list(columns):
        message = message.replace("{columns}", listed(columns, names))
        note(Finding(kind, message, named(columns, names), rows))


def note_far(
    numbers: np.ndarray,
    stray: np.ndarray,
    far: np.ndarray,
    culprits: np.ndarray,
    names: Sequence[str] | None,
    scale: float = 1.0,
) -> None:
    """Note the rows that are `far` or have a `stray` cell. Each stands for `scale` rows."""
    if not len(rows := numbers[far | stray.any(axis=1)]):
        return
    blamed = Counter([*culprits.tolist(), *stray.nonzero()[1].tolist()])
    columns, count = [column for column, _ in blamed.most_common()], round(len(rows) * scale)
    message = (
        f"{'About ' * (scale > 1)}{count:,} row(s) lie far from all the others, in "
        f"{listed(columns, names)}: {{rows}}. They are kept out of the fit, and such rows will be "
        "flagged."
    )
    first = tuple((rows[:_ROWS_NAMED] + 1).tolist())
    note(Finding("far", message, named(columns, names), first, count))
