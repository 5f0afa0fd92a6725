"""One operating mode of a run: its rows' scores, and the columns that stand off their level."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from covgeo.estimators._outliers.chart import ControlChart, windows
from covgeo.estimators._outliers.level import MovingLevel, Noise
from covgeo.estimators._outliers.resolution import ENOUGH, refuse_coarser
from covgeo.estimators._outliers.silence import streaks

# The score hardly sees where a drifting column sits, and the level takes half a day to move. So
# such a column stands off as soon as it has been so many deviations out for so many rows.
_BAND, _LASTING = 20, 5
_REVIEWS = ENOUGH, 10 * ENOUGH  # the numbers of rows at which a run's rounding is looked at


class Watch:
    def __init__(self, chart: ControlChart, rate: float, names: Sequence[str] | None) -> None:
        self.chart, self.threshold = chart, chart.law.threshold(rate)
        self._rate, self._names, fit = rate, names, chart.fit
        self.followers: list[MovingLevel | Noise] = []
        if level := chart.level:
            self.followers = [MovingLevel(level), Noise(level, chart.median, len(fit.unit))]
        self._constant = np.isinf(fit.unit)
        # A constant is no reading to judge a row by, unless there is nothing else.
        varies = np.isfinite(fit.unit)
        self._telling = varies if varies.any() else chart.used
        self._band = np.where(fit.drifting[chart.used], _BAND, np.inf)
        self._first = np.empty((0, 1 + len(fit.unit)))  # squared scores, and their rows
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
        if not len(rows):
            return judged, np.empty((0, 1 + rows.shape[1])), offset
        if self.followers:
            squares, off = self._about_level(cells)
            noise, loud = self.followers[1].follow(squares)
            squares /= noise
            offset |= loud
            offset[:, chart.used] |= off
        else:
            squares = chart.squares(cells)
        self._review(rows, squares[:, 0])
        squares = chart.smoothed(squares, state["last"])
        state["last"] = squares[-1]
        return judged, squares, offset

    def _about_level(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chart, newest = self.chart, cells[:, : self.chart.columns]
        shifts, off = self.followers[0].follow(newest)
        squares = chart.squares(cells - np.concatenate([shifts] * (chart.lags + 1), axis=1))
        # A row that is back at the fitted level is neither new nor off, though the level lags.
        if (doubted := np.flatnonzero(off.any(axis=1))).size:
            fitted, bar = chart.squares(cells[doubted]), self.threshold**2
            off[doubted[(fitted[:, 0] <= bar) & (squares[doubted, 0] > bar)]] = False
            squares[doubted] = np.where(
                fitted[:, :1] < squares[doubted, :1], fitted, squares[doubted]
            )
        outside = streaks(np.abs(newest) > self._band, self.state["outside"], np.isnan(newest))
        self.state["outside"] = outside[-1]
        return squares, off | (outside >= _LASTING)

    def _review(self, rows: np.ndarray, squares: np.ndarray) -> None:
        if (before := len(self._first)) >= _REVIEWS[-1]:
            return
        self._first = np.vstack([self._first, np.column_stack([squares, rows])])[: _REVIEWS[-1]]
        for count in _REVIEWS:
            if before < count <= len(self._first):
                first, chart = self._first[:count], self.chart
                bar = max(self.threshold, np.sqrt(np.quantile(chart.fit.held_out, 1 - self._rate)))
                judged = first[:, 1:], first[:, 0], bar, self._rate
                refuse_coarser(*judged, chart.fit.steps, chart.stiffness(), self._names)
