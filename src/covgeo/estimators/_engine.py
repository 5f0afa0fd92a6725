"""What the workflows may use of `estimators`, beyond its public names. It loads no estimator."""

from typing import Any

import numpy as np

from covgeo.estimators._outliers.screen import Screen
from covgeo.estimators._outliers.stream import CALM, Episode, Stream, Verdicts

__all__ = ["CALM", "Episode", "Screen", "Verdicts"]

advance, checkpoint, restore = Stream._advance, Stream._checkpoint, Stream._restore


def merged(first: Any, second: Any) -> Any:
    return first._merged(second)


def screen_of(detector: Any) -> Screen:
    return detector._screen(detector._fit)


def detector_of(screen: Screen) -> Any:
    from covgeo.estimators import OutlierDetector

    settings = dict(vars(screen))
    fit, names = settings.pop("fit"), settings.pop("names")
    return OutlierDetector(**settings)._adopt(fit, names)


def reading_of(model: Any) -> dict[str, Any] | None:
    return model._reading


def keep_reading(model: Any, reading: dict[str, Any]) -> None:
    model._reading = reading


def centres(model: Any) -> list[np.ndarray]:
    """A typical row of a detector, or of each of a monitor's modes."""
    return [fit["centre"] for fit in model._fits] if hasattr(model, "_fits") else [model.location_]


def ignored_modes(monitor: Any) -> list[str]:
    return monitor._ignored_modes()


def mode_column(monitor: Any) -> str | None:
    """The name of the column that held the modes in the fit, if it had one."""
    return monitor._mode_column if isinstance(monitor._mode_column, str) else None


def count_in_rows(monitor: Any) -> None:
    """Say that the times of the coming fit have an unknown unit, which cannot measure a day."""
    monitor._in_seconds = False


def fitted_rows(monitor: Any) -> int:
    return sum(len(fit["held_out"]) for fit in monitor._fits)
