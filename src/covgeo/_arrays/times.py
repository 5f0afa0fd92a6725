"""The times of rows, and the order that they give."""

from itertools import pairwise
from typing import Any

import numpy as np


def seconds(times: Any) -> np.ndarray | None:
    """A pandas index or column of dates, durations or periods in seconds. None for any other."""
    import pandas as pd

    index = pd.Index(times)
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex):
        index = index - pd.Timestamp("1970-01-01", tz=index.tz and "UTC")
    return index.total_seconds().to_numpy() if isinstance(index, pd.TimedeltaIndex) else None


def time_order(stamps: np.ndarray) -> np.ndarray | None:
    """The permutation that puts rows in time order, or None if they are in it.

    A stretch of times that has just been gone through, as when daylight saving ends or a timer is
    reset, stays where it is. A row whose time is NaN stays behind the row above it.

    >>> time_order(np.array([3.0, 4.0, 1.0, 2.0])), time_order(np.array([1.0, 2.0, 3.0, 2.0, 3.0]))
    (array([2, 3, 0, 1]), None)
    """
    rows = np.arange(len(stamps))
    steps = np.diff(stamps[~np.isnan(stamps)])
    if not (steps < 0).any():
        return None
    if (steps < 0).sum() > (steps > 0).sum():  # newest first, and so are rows of equal time
        rows = rows[::-1]
    keys = stamps[rows]
    known = np.maximum.accumulate(np.where(np.isnan(keys), 0, np.arange(len(keys))))
    keys = np.nan_to_num(keys[known], nan=-np.inf)
    order = rows[np.argsort(_without_repeats(keys), kind="stable")]
    return None if (np.diff(order) == 1).all() else order


def _without_repeats(times: np.ndarray) -> np.ndarray:
    """With each repeated stretch moved up to the time at which the clock was put back."""
    starts = np.flatnonzero(times[1:] < times[:-1]) + 1
    if not 0 < len(starts) <= max(1, len(times) // 4):  # shuffled rows have no stretches
        return times
    runs = np.split(times, starts)
    steps = np.concatenate([np.diff(run[np.isfinite(run)]) for run in runs])
    spacing = np.median(steps[steps > 0]) if (steps > 0).any() else 0
    moved, has_ties = [runs[0]], np.mean(steps == 0) > 0.1 if len(steps) else False
    for earlier, run in pairwise(runs):
        overlap = run[run <= earlier[-1]]
        # Late rows and interleaved parts also step back, but to times that were not there.
        nearest = np.abs(earlier - overlap[len(overlap) // 2]).min()
        is_hour = 0 <= 3600 - (earlier[-1] - run[0]) <= 2 * spacing
        goes_beyond = max(run[0] - earlier[0], run[-1] - earlier[-1]) > spacing
        is_timer = abs(run[0]) < 1e8 and abs(run[0] - earlier[0]) < spacing
        is_near = nearest < 0.6 * spacing and (is_timer or (is_hour and goes_beyond))
        is_repeat = is_near or (nearest == 0 and not has_ties)
        moved.append(np.maximum(run, moved[-1][-1]) if is_repeat else run)
    return np.concatenate(moved)
