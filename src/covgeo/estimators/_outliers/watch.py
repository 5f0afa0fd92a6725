"""One operating mode of a run: its rows' scores, and the columns that stand off their level."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from covgeo.estimators._outliers.chart import ControlChart, windows
from covgeo.estimators._outliers.level import MovingLevel, Noise
from covgeo.estimators._outliers.remarks import note_columns
from covgeo.estimators._outliers.resolution import ENOUGH, refuse_coarser
from covgeo.estimators._outliers.silence import streaks

# The score hardly sees where a drifting column sits, and the level takes half a day to move. So
# such a column stands off as soon as it has been so many deviations out for so many rows.
_BAND, _LASTING = 20, 5
_STRETCH = 200  # rows


class Watch:
    def __init__(self, chart: ControlChart, rate: float, names: Sequence[str] | None) -> None:
        self.chart, self.threshold = chart, chart.law.threshold(rate)
        self._rate, self._names, fit = rate, names, chart.fit
        self.followers: list[MovingLevel | Noise] = []
        if level := chart.level:
            self.followers = [
                MovingLevel(level),
                Noise(level, chart.squares, chart.median, len(fit.mean)),
            ]
        self._constant = np.isinf(fit.unit)
        # A constant is no reading to judge a row by, unless there is nothing else.
        varies = np.isfinite(fit.unit)
        self._telling = varies if varies.any() else chart.used
        self._filled = np.r_[True, chart.used]
        self._unwatched = ~chart.used  # and not yet reported
        self._band = np.where(fit.drifting[chart.used], _BAND, np.inf)
        self._recent, self._waiting = list[np.ndarray](), ENOUGH  # squared scores, and their rows
        self._unsmoothed = max(self.threshold, np.sqrt(np.quantile(fit.held_out, 1 - rate)))
        self.state: dict[str, Any] = {"outside": np.zeros(chart.columns)}
        self.restart()

    def restart(self) -> None:
        lags, columns = self.chart.lags, self.chart.columns
        past, apart = np.full((lags, columns), np.nan), np.zeros(lags, bool)
        self.state |= {"past": past, "apart": apart, "last": None}

    def score(self, rows: np.ndarray, apart: np.ndarray) -> tuple[np.ndarray, ...]:
        """The mask of the rows that can be judged, and their `ControlChart.squares` and offsets."""
        chart, state, count = self.chart, self.state, len(rows)
        standard = np.concatenate([state["past"], chart.standard(rows)])
        apart = np.concatenate([state["apart"], apart])
        state |= {"past": standard[count:], "apart": apart[count:]}
        judged = ~np.isnan(rows[:, self._telling]).all(axis=1)
        cells, rows = windows(standard, apart, chart.lags)[judged], rows[judged]
        offset = self._constant & (np.abs(rows - chart.fit.centre) > 1e-7 * abs(chart.fit.centre))
        result = np.zeros((len(rows), 1 + rows.shape[1]))
        if not len(rows):
            return judged, result, offset
        if self.followers:
            squares, off = self._about_level(cells)
            offset[:, chart.used] |= off
        else:
            squares = chart.squares(cells)
        self._review(rows, squares[:, 0])
        result[:, self._filled] = squares = chart.smoothed(squares, state["last"])
        state["last"] = squares[-1]
        return judged, result, offset

    def _about_level(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chart, newest = self.chart, cells[:, : self.chart.columns]
        shifts, off = self.followers[0].follow(newest)
        shifts = np.concatenate([shifts] * (chart.lags + 1), axis=1)
        noise, loud = self.followers[1].follow(cells - shifts)
        if loud.any():
            cells = np.where(np.tile(loud, chart.lags + 1), np.nan, cells)
        squares = chart.squares(cells - shifts)
        # A row that is back at the fitted level is neither new nor off, though the level lags.
        if (doubted := np.flatnonzero(off.any(axis=1))).size:
            fitted, bar = chart.squares(cells[doubted]), self.threshold**2
            off[doubted[(fitted[:, 0] <= bar) & (squares[doubted, 0] > bar)]] = False
            squares[doubted] = np.where(
                fitted[:, :1] < squares[doubted, :1], fitted, squares[doubted]
            )
        outside = streaks(np.abs(newest) > self._band, self.state["outside"], np.isnan(newest))
        self.state["outside"] = outside[-1]
        return squares / noise, off | loud | (outside >= _LASTING)

    def _review(self, rows: np.ndarray, squares: np.ndarray) -> None:
        """Look at the rounding of a run's first rows, and then of each stretch of `_STRETCH`."""
        if self._unwatched.any() and (read := self._unwatched & ~np.isnan(rows).all(axis=0)).any():
            self._unwatched &= ~read
            message = "The fit had too few readings of {columns}, so these are not watched."
            note_columns("unwatched", message, np.flatnonzero(read), self._names)
        self._recent.append(np.column_stack([squares, rows]))
        self._waiting -= len(rows)
        while self._waiting <= 0:
            recent = np.concatenate(self._recent)
            due, later = np.split(recent, [len(recent) + self._waiting])
            self._recent, self._waiting = [later], self._waiting + _STRETCH
            judged = due[:, 1:], due[:, 0], self._unsmoothed, self._rate
            refuse_coarser(*judged, self.chart.fit.steps, self.chart.stiffness, self._names)
