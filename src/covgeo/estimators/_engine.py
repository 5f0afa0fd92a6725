"""What the workflows may use of `estimators`, beyond its public names."""

from typing import Any

import numpy as np

from covgeo.estimators._outliers.detector import OutlierDetector
from covgeo.estimators._outliers.monitor import ProcessMonitor
from covgeo.estimators._outliers.rows import RowEstimator
from covgeo.estimators._outliers.stream import CALM, Episode, Stream, Verdicts

__all__ = ["CALM", "Episode", "Verdicts"]

merged = OutlierDetector._merged
sample_of, fit_sample = OutlierDetector._sample_of, OutlierDetector._fit_sample
judge, check_rounding = OutlierDetector._judge, OutlierDetector._check_rounding
ignored_modes = ProcessMonitor._ignored_modes
check_width = RowEstimator._check_width
advance, checkpoint, restore = Stream._advance, Stream._checkpoint, Stream._restore


def reading_of(model: RowEstimator) -> dict[str, Any] | None:
    return model._reading


def keep_reading(model: RowEstimator, reading: dict[str, Any]) -> None:
    model._reading = reading


def centres(model: OutlierDetector | ProcessMonitor) -> list[np.ndarray]:
    """A typical row of each operating mode."""
    if isinstance(model, OutlierDetector):
        return [model.location_]
    return [fit["centre"] for fit in model._fits]


def mode_column(monitor: ProcessMonitor) -> str | None:
    """The name of the column that held the modes in the fit, if it had one."""
    return monitor._mode_column if isinstance(monitor._mode_column, str) else None


def count_in_rows(monitor: ProcessMonitor) -> None:
    """Say that the times of the coming fit have an unknown unit, which cannot measure a day."""
    monitor._in_seconds = False


def fitted_rows(monitor: ProcessMonitor) -> int:
    return sum(len(fit["held_out"]) for fit in monitor._fits)
