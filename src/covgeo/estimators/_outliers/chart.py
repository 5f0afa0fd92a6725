"""The control chart of one operating mode: from windows of rows to scores, blame and a threshold.

A window is a row beside the rows just before it, less the level. Most faults last, so the part of
its squared distance that a steady offset would explain counts twice: that part has a degree of
freedom for each column, and not for each cell.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from covgeo._runtime.pool import serial
from covgeo.covariance._engine import HeldOutLaw
from covgeo.estimators._outliers.gaussian import Gaussian, inverse_factor
from covgeo.estimators._outliers.level import LevelFit

_CAP = 10  # medians. One wild row would otherwise hold a smoothed chart up for long
_TINY = np.finfo(float).tiny


class ChartFit(NamedTuple):
    """What is saved of one operating mode. Windows are in standard units, the newest row first."""

    centre: np.ndarray  # (p,)
    unit: np.ndarray  # (p,), NaN for a column that is left out, and infinite for a constant
    drifting: np.ndarray  # (p,)
    mean: np.ndarray  # (cells,)
    covariance: np.ndarray  # (cells, cells)
    held_out: np.ndarray  # the squared scores of the normal rows, in time order
    steps: np.ndarray  # (p,), to which the columns were rounded
    level: dict[str, Any] | None  # the fields of a `LevelFit`. Without one, the level stays put


def windows(rows: np.ndarray, apart: np.ndarray, lags: int) -> np.ndarray:
    """Each of the rows `(lags + n, p)` but the first `lags`, beside those before it.

    Before a row that stands `apart`, there are only gaps.
    """
    cells = np.concatenate([rows[lags - lag : len(rows) - lag] for lag in range(lags + 1)], axis=1)
    if apart.any():
        for lag in range(1, lags + 1):
            cells[apart[lags + 1 - lag : len(rows) + 1 - lag], lag * rows.shape[1] :] = np.nan
    return cells


def of_windows(mean: np.ndarray, covariance: np.ndarray, columns: int) -> Gaussian:
    upper = inverse_factor(covariance)
    # Column j of `steady` is where an offset in column j, at every lag, moves a whitened window.
    steady = np.linalg.qr(upper.reshape(-1, columns, len(upper)).sum(axis=0).T).Q
    return Gaussian(mean, covariance, upper, (np.eye(len(upper)) + steady @ steady.T) / 2)


def _dispersion(squares: np.ndarray, days: int) -> float:
    """The variance over the mean of each day's count of the highest 1% of scores."""
    high = squares > np.quantile(squares, 0.99)
    if days < 2 or not high.any():
        return 1.0
    counts = [day.sum() for day in np.array_split(high, days)]
    return float(np.var(counts, ddof=1) / np.mean(counts))


class ControlChart:
    def __init__(self, fit: ChartFit, smoothing: float | None) -> None:
        self.fit, self.smoothing, self.used = fit, smoothing, ~np.isnan(fit.unit)
        self.columns = columns = int(self.used.sum())
        self.lags = len(fit.mean) // columns - 1
        self._centre, self._unit = fit.centre[self.used], fit.unit[self.used]
        with serial():
            self._gaussian = of_windows(fit.mean, fit.covariance, columns)
            # For each column, a basis of what its cells can do to a whitened window.
            axes = self._gaussian.axes
            bases = np.linalg.qr(axes.reshape(-1, columns, len(axes)).transpose(1, 2, 0)).Q.mT
        self._window_axes = bases.reshape(len(axes), -1)
        # Whitening is triangular, so a window's first coordinates are those of its newest row.
        newest = axes[:columns, :columns]
        self._row_axes = newest / np.linalg.norm(newest, axis=1, keepdims=True)
        self._far_row = special.chdtri(columns, 1e-4)
        self.median = float(np.median(fit.held_out))
        squares = self.smoothed(fit.held_out[:, None], None)[:, 0]
        # Neighbouring scores share rows, so high ones come in runs: about half the chart's memory.
        run = max((self.lags + 1 / (smoothing or 1)) / 2, 1)
        self.level = None if fit.level is None else LevelFit(**fit.level)
        days = len(squares) // self.level.day if self.level else 0
        self.law = HeldOutLaw(np.sqrt(squares), run, _dispersion(squares, days))

    @np.errstate(over="ignore")  # a placeholder such as 1e308 is an alarm like any other
    def standard(self, rows: np.ndarray) -> np.ndarray:
        """The columns that are used, in standard units. A constant is always 0."""
        cells = (rows[:, self.used] - self._centre) / self._unit
        return np.minimum(np.maximum(cells, -1e100), 1e100)

    def squares(self, cells: np.ndarray) -> np.ndarray:
        """The squared score of each window, then each used column's share of it."""
        measured = self._gaussian.measure(cells, np.vecmat)
        squares = self._gaussian.as_if_complete(measured)[:, None]
        return np.concatenate([squares, self._blame(measured.white, np.isnan(cells)) * squares], 1)

    def smoothed(self, squares: np.ndarray, last: np.ndarray | None) -> np.ndarray:
        """`last` is the result for the window before these, or None at the start of a run."""
        if self.smoothing is None:
            return squares
        from scipy.signal import lfilter  # slow to import

        if last is None:
            last = self.median * np.r_[1, np.ones(self.columns) / self.columns][: squares.shape[1]]
        cap, memory = _CAP * self.median + _TINY, 1 - self.smoothing
        capped = squares * (cap / np.maximum(squares[:, :1], cap))
        return lfilter([self.smoothing], [1, -memory], capped, axis=0, zi=memory * last[None])[0]

    @cached_property
    def stiffness(self) -> np.ndarray:
        """What noise of deviation 1 in each column adds to the score, in quadrature."""
        gaussian, stiffness = self._gaussian, np.zeros(len(self.used))
        squares = np.vecdot(gaussian.upper @ gaussian.weights, gaussian.upper)
        stiffness[self.used] = np.sqrt(squares.reshape(-1, self.columns).sum(axis=0)) / self._unit
        return stiffness

    def _blame(self, white: np.ndarray, missing: np.ndarray) -> np.ndarray:
        """Shares of 1, in proportion to what the distance would lose without each column.

        A window spreads a fault over all the columns that its dynamics tie together. So it is asked
        only where the newest row alone shows nothing, as after a jump in a smooth signal.
        """
        row = white[:, : self.columns]
        missing = missing.reshape(len(white), -1, self.columns)
        of_row = np.square(np.matvec(self._row_axes, row)) * ~missing[:, 0]
        cells = np.matvec(self._window_axes, white).reshape(len(white), self.columns, -1)
        of_window = np.vecdot(cells, cells) * ~missing.all(axis=1)
        drops = np.where(np.vecdot(row, row)[:, None] > self._far_row, of_row, of_window)
        return drops / (drops.sum(axis=1, keepdims=True) + _TINY)
