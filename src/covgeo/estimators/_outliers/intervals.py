"""The rows' times: their order, and which rows follow one another at the fitted interval."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from covgeo._arrays.times import seconds, time_order
from covgeo._findings import Finding, listening, note

_SLACK = 1.15  # smooth signals that come a seventh more slowly double their false alarms
_ANOTHER = 20  # irregular steps in a row, which are another interval and no pause
_BACKWARD = 5  # steps back in a row, which no late row or change of the clocks explains


def stamps_of(X: Any, times: Any, count: int) -> np.ndarray:
    """The rows' times in seconds, from `times` or a data frame's index. NaN where there is none."""
    if times is None:
        stamps = seconds(X.index) if hasattr(X, "columns") and hasattr(X, "index") else None
        return np.full(count, np.nan) if stamps is None else stamps
    if np.ndim(times) == 0:
        times = [times]
    if (stamps := seconds(times)) is None:
        stamps = np.asarray(times)
    if stamps.dtype.kind not in "iuf" or stamps.shape != (count,):
        raise ValueError(
            f"times must have a datetime or a number of seconds for each of the {count} rows. "
            "Text can be converted with pandas.to_datetime."
        )
    return stamps.astype(np.float64, copy=False)


@contextmanager
def in_time_order(stamps: np.ndarray) -> Iterator[np.ndarray]:
    """The indices that sort the rows. What is noted of the sorted rows names them as given."""
    order, found = time_order(stamps), list[Finding]()
    order = np.arange(len(stamps)) if order is None else order
    with listening(found.append):
        yield order
    for finding in found:
        note(replace(finding, rows=tuple(int(order[row - 1]) + 1 for row in finding.rows)))


def usual_steps(stamps: np.ndarray) -> np.ndarray | None:
    """The shortest, mean and longest step between normal rows that counts as regular."""
    steps = np.diff(stamps)
    if not (forward := steps[steps > 0]).size:
        return None
    # Times to the minute on rows by the second make most steps 0, and the others 60.
    longest = _SLACK * np.quantile(forward, 0.95, method="lower")
    regular = steps[(steps >= 0) & (steps <= longest)]
    return np.array([np.quantile(regular, 0.05) / _SLACK, regular.mean(), longest])


def breaks(steps: np.ndarray, usual: np.ndarray | None) -> np.ndarray:
    return steps < 0 if usual is None else (steps < usual[0]) | (steps > usual[2])


class Intervals:
    def __init__(self, usual: np.ndarray | None) -> None:
        self._usual, self._interval = usual, np.nan if usual is None else usual[1]
        self.state: dict[str, Any] = {"last": np.full(1, np.nan), "broken": 0, "back": 0}
        self._told = False

    def tick(self, stamps: np.ndarray, before: int) -> tuple[np.ndarray, list[int]]:
        """The mask of the rows that stand apart from the one before, and those that end a pause."""
        state, pauses = self.state, []
        stamps = np.concatenate([state["last"], stamps])
        state["last"], steps = stamps[-1:], stamps[1:] - stamps[:-1]
        apart, previous = breaks(steps, self._usual), -1
        for row in apart.nonzero()[0].tolist():
            follows, previous = row == previous + 1, row
            state["broken"] = state["broken"] * follows + 1
            state["back"] = (state["back"] * follows + 1) * bool(steps[row] < 0)
            if state["back"] == _BACKWARD:
                raise ValueError(
                    "These rows arrive newest first, so they cannot be scored as they come. Sort "
                    "them by time, or score them all at once, as a named file or with predict."
                )
            if state["broken"] == 1 and not 0 <= steps[row] <= 1.5 * self._interval:
                pauses.append(row)
            elif state["broken"] == _ANOTHER and self._interval > 0 and not self._told:
                self._told = True
                message = (
                    f"By {{rows}}, the interval is {steps[row] / self._interval:.3g} times that of "
                    "the fit. Each row is judged without those before it, which finds less. Fit on "
                    "rows of this interval."
                )
                note(Finding("interval", message, rows=(before + row + 1,)))
        if previous < len(steps) - 1:
            state["broken"] = state["back"] = 0
        return apart, pauses
