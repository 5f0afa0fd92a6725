"""Sensors that fall silent or freeze. A distance sees neither, since both look ordinary."""

from collections.abc import Sequence

import numpy as np

from covgeo.estimators._outliers.remarks import note_columns

_MESSAGES = {
    "dead": "By {rows}, there has been no reading in {columns} for far longer than in the fit. Is "
    "a sensor dead? Rows are scored on their other cells.",
    "frozen": "By {rows}, the readings have stayed the same in {columns} for far longer than in "
    "the fit. Is a sensor frozen, or at the end of its range?",
}


def patience(rows: np.ndarray) -> np.ndarray:
    """For how many rows each column may be missing, and may stay the same: `(2, p)`.

    That is several times the longest that it did in these normal rows.
    """
    still = _stillness(rows, np.full(rows.shape[1], np.nan))
    longest = streaks(still, np.zeros((2, rows.shape[1]))).max(axis=0)
    limits = np.maximum([[10], [30]], [[3], [5]] * longest)
    return np.where(longest > len(rows) / 2, np.inf, limits)  # such as a setpoint


class Silence:
    """Reports each dead or frozen column of a run once."""

    def __init__(self, limits: np.ndarray, names: Sequence[str] | None) -> None:
        self._limits, self._names = limits, names
        self.state = {
            "previous": np.full(limits.shape[1], np.nan),
            "streaks": np.zeros(limits.shape),
            "told": np.zeros(limits.shape, bool),
        }

    @property
    def dead(self) -> list[int]:
        return np.flatnonzero(self.state["told"][0]).tolist()

    def watch(self, rows: np.ndarray, before: int) -> None:
        """Take the rows that follow `before` earlier ones."""
        state = self.state
        lengths = streaks(_stillness(rows, state["previous"]), state["streaks"])
        state |= {"previous": rows[-1].copy(), "streaks": lengths[-1]}
        if not (over := (lengths >= self._limits) & ~state["told"]).any():
            return
        found, when = over.any(axis=0), before + 1 + over.argmax(axis=0)
        state["told"] = state["told"] | found
        for (kind, message), some, at in zip(_MESSAGES.items(), found, when, strict=True):
            for row in np.unique(at[some]).tolist():
                note_columns(kind, message, np.flatnonzero(some & (at == row)), self._names, row)


def streaks(holds: np.ndarray, carried: np.ndarray, skip: np.ndarray | bool = False) -> np.ndarray:
    """In how many rows on end something `holds`, up to each row, after `carried` earlier rows.

    A row to `skip` neither counts nor ends a streak.
    """
    total = carried + np.cumsum(holds, axis=0)
    return total - np.maximum.accumulate(np.where(holds | skip, 0, total), axis=0)


def _stillness(rows: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """Whether each cell is missing, and whether it repeats the one above: `(n, 2, p)`."""
    return np.stack([np.isnan(rows), rows == np.concatenate([previous[None], rows[:-1]])], axis=1)
