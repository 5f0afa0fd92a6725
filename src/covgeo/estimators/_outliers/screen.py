"""An outlier detector's work on rows that need no checking.

It leaves scikit-learn alone, whose import would be a third of `covgeo outliers` on a large table.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from covgeo.covariance._engine import check_shrinkage
from covgeo.estimators._outliers.fitting import Fit, fitted
from covgeo.estimators._outliers.remarks import check_width, checked_rate, note_columns
from covgeo.estimators._outliers.reservoir import Sample
from covgeo.estimators._outliers.resolution import refuse_coarser

MOST_COLUMNS = 5000
_CALIBRATIONS = "auto", "held_out", "gaussian"


@dataclass
class Screen:
    """The parameters of an `OutlierDetector`, the names of its columns, and its `Fit`."""

    robust: bool
    false_alarm_rate: float
    shrinkage: float | str
    calibration: str
    random_state: Any = 0
    names: Sequence[str] | None = None
    fit: Any = None

    def __post_init__(self) -> None:
        checked_rate(self.false_alarm_rate)
        check_shrinkage(self.shrinkage)
        if self.calibration not in _CALIBRATIONS:
            raise ValueError(
                f"calibration must be one of {_CALIBRATIONS}, not {self.calibration!r}."
            )

    @property
    def is_classical(self) -> bool:
        """Whether every row is fitted, however far out it lies."""
        return self.calibration == "gaussian" and not self.robust

    def sample(
        self, rows: np.ndarray, weights: np.ndarray | None = None, before: int = 0
    ) -> Sample:
        check_width(rows.shape[1], MOST_COLUMNS)
        return Sample.of(rows, weights, before, self.is_classical)

    def fitted(self, sample: Sample) -> tuple[Fit, np.ndarray]:
        """The fit to a whole sample, and the mask of the rows that it kept."""
        if not sample.weight > 1:
            raise ValueError(
                f"Cannot fit {sample.weight:g} sample(s), counted by weight. Give at least 2 rows, "
                "with weights that are not zero and add up to more than 1."
            )
        fit, kept = fitted(sample, self, self.names)
        return self.noted(fit), kept

    def noted(self, fit: Fit) -> Fit:
        if fit.covariance is not None:
            message = (
                f"The covariance has rank {fit.factored.rank[0]} of {len(fit.covariance)}: the "
                "rows are constant or follow from one another in {columns}. A row that breaks "
                "this rule will be flagged."
            )
            note_columns("rank", message, np.flatnonzero(fit.factored.redundant), self.names)
        return fit

    def judge(self, rows: np.ndarray, training: bool) -> tuple[np.ndarray, ...]:
        """Each row's distance, p-value and most blamed column, in one pass."""
        gaussian, missing = self.fit.gaussian, np.isnan(rows)
        measured, empty = gaussian.measure(rows), np.where(missing.all(axis=1), np.nan, 0.0)
        blamed = (gaussian.drops(rows, measured.white) - missing).argmax(axis=1)
        p_values = self.fit.p_values(measured, training)
        return np.sqrt(measured.squares) + empty, p_values + empty, blamed

    def check_rounding(self, rows: np.ndarray) -> None:
        rows, fit, rate = rows[:: len(rows) // 512 + 1], self.fit, self.false_alarm_rate
        squares, stiffness = fit.measure(rows), np.hypot.reduce(fit.gaussian.upper, axis=1)
        judged = rows, fit.gaussian.as_if_complete(squares), fit.law.threshold(rate), rate
        refuse_coarser(*judged, fit.steps, stiffness, self.names)
