"""Alarms on a process, whose rows come in time order."""

import copy
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted

from covgeo._arrays.coercion import ArrayLike
from covgeo._findings import Finding, note
from covgeo.estimators._base import fields, fits, updates
from covgeo.estimators._outliers.chart import ChartFit, ControlChart
from covgeo.estimators._outliers.intervals import breaks, in_time_order, stamps_of, usual_steps
from covgeo.estimators._outliers.modes import as_text, passed_over, rows_by_mode
from covgeo.estimators._outliers.normal import FEWEST, fit_chart, moved
from covgeo.estimators._outliers.rows import RowEstimator
from covgeo.estimators._outliers.silence import patience
from covgeo.estimators._outliers.stream import Episode, Stream, Verdicts

Labels = ArrayLike | None


def _with_fixed_level(state: dict[str, Any]) -> dict[str, Any]:
    """Version 1 knew no moving level, and measured a constant in a tiny unit."""
    charts = []
    for fit in state["fitted"]["fits"]:
        unit, used = fit["unit"].copy(), np.flatnonzero(~np.isnan(fit["unit"]))
        unit[used[fit["covariance"].diagonal()[: len(used)] < 1e-12]] = np.inf
        charts.append(fit | {"unit": unit, "steps": np.nan, "level": None})
    return state | {"fitted": state["fitted"] | {"fits": charts}}


class ProcessMonitor(OutlierMixin, RowEstimator):
    """Raise alarms on sensor rows in time order, at a false-alarm rate set on held-out rows.

    Fit it on normal operation. An alarm is for what is new: the monitor follows a level that has
    moved for good, and reports that as an offset. Each call that scores takes its rows for one run;
    `stream` scores a run a row at a time. NaN is a gap, in the fit as well.

    Parameters
    ----------
    false_alarm_rate : float
        The share of normal rows that raise an alarm. It may be changed after the fit.
    lags : int
        How many earlier rows are judged together with each row. A short fit uses fewer.
    smoothing : float, optional
        The weight of the newest score in a moving average, such as 0.1. That finds weaker lasting
        faults, and reacts and recovers more slowly.
    ignore : sequence
        Operating modes whose rows are neither fitted nor judged, such as "cleaning". Like
        `hold_off`, it may be changed after the fit.
    hold_off : int
        How many more rows are ignored after such a mode ends.

    Attributes
    ----------
    threshold_ : float, or dict of them by mode
        The score above which a row raises an alarm.
    offset_ : float, or dict of them by mode
        The negative of `threshold_`.
    drifting_ : ndarray (p,)
        The mask of the columns that drift within a day in the normal rows. A step in one of them
        raises an alarm, and where it then sits is a matter for the offset.
    interval_ : float or None
        The seconds between the fitted rows, if they had times.
    modes_ : list of str or None
        The operating modes that have a model, as text.

    Notes
    -----
    A Gaussian is fitted to windows (xₜ, xₜ₋₁, ..., xₜ₋ₗ), less the median of the past day.
    A squared score is (d² + s²) / 2, where d² is the squared Mahalanobis distance and s² is the
    part of d² that a steady offset would explain. With smoothing λ, the chart is
    cₜ = (1 - λ) cₜ₋₁ + λ min(score², 10 m), where m is the normal rows' median squared score.
    The normal rows are cut into five blocks in time, and the threshold is a quantile of the scores
    that each block gets from a fit to the other four.

    References
    ----------
    Ku, Storer and Georgakis (1995). Disturbance detection and isolation by dynamic principal
    component analysis. https://doi.org/10.1016/0169-7439(95)00076-3

    Roberts (1959). Control chart tests based on geometric moving averages.
    https://doi.org/10.1080/00401706.1959.10489860

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1030, 3))
    >>> normal, later = X[:1000], X[1000:]
    >>> later[20:, 1] += 8
    >>> monitor = ProcessMonitor().fit(normal)
    >>> monitor.predict(later)[18:22]
    array([ 1,  1, -1, -1])
    >>> [(each.start, each.end, each.columns[0]) for each in monitor.episodes(later)]
    [(20, 29, 1)]
    """

    _steps: np.ndarray | None = None  # from `usual_steps`
    _in_seconds = True

    _most_columns = 1000
    _fields = fields(
        "modes_",
        fits="_fits",
        patience="_patience",
        steps="_steps",
        mode_column="_mode_column",
        labels="_labels",
        reading="_reading",
    )
    _migrations = (_with_fixed_level,)

    def __init__(
        self,
        false_alarm_rate: float = 0.01,
        *,
        lags: int = 2,
        smoothing: float | None = None,
        ignore: Sequence[Any] = (),
        hold_off: int = 10,
    ) -> None:
        self.false_alarm_rate = false_alarm_rate
        self.lags = lags
        self.smoothing = smoothing
        self.ignore = ignore
        self.hold_off = hold_off

    @fits
    def fit(
        self, X: ArrayLike, y: None = None, *, modes: Labels = None, times: Labels = None
    ) -> Self:
        """Learn normal operation and the threshold, without the rows that are far from all others.

        Parameters
        ----------
        X : array_like (n, p)
            Normal rows. Without times they are in time order, with a row of NaN between runs.
        y : None
            Ignored.
        modes : array_like (n,), optional
            Each row's operating mode. Each mode then gets its own model and threshold, and the
            other methods need `modes` too.
        times : array_like (n,), optional
            Datetimes or seconds; by default a data frame's index of datetimes. They put the rows in
            order, and a pause starts a new run. Without them, a day is a long cycle that rules
            the rows, or else 1,440 rows.

        Returns
        -------
        ProcessMonitor
            This monitor. After an error it is as it was.
        """
        self._check_parameters()
        rows = self._validated(X, reset=True, least=1).astype(np.float64, copy=False)
        self._mode_column = getattr(modes, "name", None)  # by which the command finds them again
        self.modes_: list[str] | None = None if modes is None else []
        labels, stamps = self._modes(modes, len(rows)), stamps_of(X, times, len(rows))
        with in_time_order(stamps) as order:
            rows, labels, stamps = rows[order], labels[order], stamps[order]
            ignored, _ = passed_over(labels, self._ignored_modes(), self.hold_off)
            present = np.flatnonzero(~np.isnan(rows).all(axis=1) & ~ignored)
            runs = {None: present} if modes is None else rows_by_mode(labels, present)
            self.modes_ = None if modes is None else list(map(str, runs))
            for mode in set(self._ignored_modes()) - set(labels):
                note(Finding("mode", f"No row is in the mode {mode!r}, which is to be ignored."))
            self._steps = usual_steps(stamps)
            apart = breaks(np.diff(stamps, prepend=np.nan), self._steps)
            interval = self.interval_ if self._in_seconds else None
            self._fits = [
                fit_chart(rows, own, apart, self.lags, interval, self._names)._asdict()
                for own in runs.values()
            ]
        self._patience = patience(rows[present])
        return self

    @updates
    def accept(self, X: ArrayLike, *, modes: Labels = None, times: Labels = None) -> Self:
        """Take the level of some recent rows for normal, and keep all else that was fitted.

        Parameters
        ----------
        X, modes, times
            As for `predict`. The last day of rows in each mode gives its level.

        Returns
        -------
        ProcessMonitor
            This monitor. If the rows end at another level than most of that day, it is an error.
        """
        rows = self._rows(X).astype(np.float64, copy=False)
        labels = self._modes(modes, len(rows))
        with in_time_order(stamps_of(X, times, len(rows))) as order:
            rows, labels = rows[order], labels[order]
        ignored, _ = passed_over(labels, self._ignored_modes(), self.hold_off)
        present = ~np.isnan(rows).all(axis=1) & ~ignored
        own = [rows[present & (labels == mode)] for mode in self._charts]
        if max(map(len, own)) < FEWEST:
            raise ValueError(f"A new level needs at least {FEWEST} rows in a mode with a model.")
        self._fits = [
            (moved(chart, some, self._names) if len(some) >= FEWEST else chart.fit)._asdict()
            for chart, some in zip(self._charts.values(), own, strict=True)
        ]
        return self

    def fit_predict(
        self, X: ArrayLike, y: None = None, *, modes: Labels = None, times: Labels = None
    ) -> np.ndarray:
        """`fit(X).predict(X)`. A fault that fills over 15% of the rows is learned as normal.

        Parameters
        ----------
        X, y, modes, times
            As for `fit`.

        Returns
        -------
        ndarray (n,)
            As for `predict`.
        """
        return self.fit(X, modes=modes, times=times).predict(X, modes=modes, times=times)

    def predict(self, X: ArrayLike, *, modes: Labels = None, times: Labels = None) -> np.ndarray:
        """Say which rows need attention.

        Parameters
        ----------
        X : array_like (n, p)
            A run, in time order unless it has times.
        modes, times : array_like (n,), optional
            As for `fit`.

        Returns
        -------
        ndarray (n,)
            -1 for an alarm, an offset, or a row that cannot be judged because it has no reading or
            an unknown mode. Otherwise 1.
        """
        found = self._verdicts(X, modes, times)
        clear = (found.score <= found.threshold) & ~found.offset.any(axis=1)
        return np.where(clear | found.ignored, 1, -1)

    def score_samples(
        self, X: ArrayLike, *, modes: Labels = None, times: Labels = None
    ) -> np.ndarray:
        """The negative score, so that lower is more abnormal.

        Parameters
        ----------
        X, modes, times
            As for `predict`.

        Returns
        -------
        ndarray (n,)
            The negative scores, or NaN for a row that was not judged.
        """
        return -self._verdicts(X, modes, times).score

    def decision_function(
        self, X: ArrayLike, *, modes: Labels = None, times: Labels = None
    ) -> np.ndarray:
        """The threshold minus the score.

        Parameters
        ----------
        X, modes, times
            As for `predict`.

        Returns
        -------
        ndarray (n,)
            Margins, which are negative for alarms.
        """
        found = self._verdicts(X, modes, times)
        return found.threshold - found.score

    def contributions(
        self, X: ArrayLike, *, modes: Labels = None, times: Labels = None
    ) -> np.ndarray:
        """Each column's share of the squared score. The largest is most to blame.

        Parameters
        ----------
        X, modes, times
            As for `predict`.

        Returns
        -------
        ndarray (n, p)
            Shares in proportion to what the row's squared distance would lose without each column,
            or the window's where the row alone is not far out.
        """
        return self._verdicts(X, modes, times).contributions

    def episodes(
        self, X: ArrayLike, *, modes: Labels = None, times: Labels = None
    ) -> list[Episode]:
        """The alarms of a run, gathered into episodes.

        Five rows without an alarm end an episode. So does a single one, if the next alarm is over
        twice the episode's peak.

        Parameters
        ----------
        X, modes, times
            As for `predict`.

        Returns
        -------
        list of named tuples
            `start` and `end` index the first and last alarm, `alarms` counts them, and `peak` is
            the highest score. `columns` holds the three columns most to blame at the start, by
            name if the fit had names. Later on, a fault has spread to other columns.
        """
        return self._verdicts(X, modes, times).episodes

    def stream(self) -> Stream:
        """Start a run that is scored as it arrives, with the results of scoring it whole.

        Returns
        -------
        object
            Its `update(rows, modes=None, times=None)` takes the next row `(p,)` or rows `(n, p)`.
            That gives a named tuple of `score`, `threshold`, `p_value`, `alarm` and `ignored`
            `(n,)`, `contributions` and the mask `offset` `(n, p)`, and the `episodes` that these
            rows began or prolonged. Its `dead` lists the columns that have fallen silent.

        Examples
        --------
        >>> normal = np.random.default_rng(0).normal(size=(1000, 2))
        >>> stream = ProcessMonitor().fit(normal).stream()
        >>> [stream.update(row).alarm.item() for row in ([0, 1], [np.nan, 0], [9, 0])]
        [False, False, True]
        """
        check_is_fitted(self)
        return Stream(copy.copy(self))  # which a later fit leaves alone

    @property
    def threshold_(self) -> float | dict[str | None, float]:
        return self._thresholds(1)

    @property
    def offset_(self) -> float | dict[str | None, float]:
        return self._thresholds(-1)

    @property
    def drifting_(self) -> np.ndarray:
        check_is_fitted(self)
        return np.any([fit["drifting"] for fit in self._fits], axis=0)

    @property
    def interval_(self) -> float | None:
        check_is_fitted(self)
        return None if self._steps is None else float(self._steps[1])

    def _ready(self) -> None:
        charts = [ControlChart(ChartFit(**fit), self._fitted_with.smoothing) for fit in self._fits]
        modes: Sequence[str | None] = [None] if self.modes_ is None else self.modes_
        self._charts: dict[str | None, ControlChart] = dict(zip(modes, charts, strict=True))

    def _thresholds(self, sign: int) -> float | dict[str | None, float]:
        check_is_fitted(self)
        found = {m: sign * chart.law.threshold(self._rate()) for m, chart in self._charts.items()}
        return found.get(None, found)

    def _verdicts(self, X: ArrayLike, modes: Labels, times: Labels) -> Verdicts:
        rows = self._rows(X)
        labels, stamps = self._modes(modes, len(rows)), stamps_of(X, times, len(rows))
        with in_time_order(stamps) as order:
            found = self.stream()._advance(rows[order], labels[order], stamps[order])
        back, at = np.argsort(order), order.tolist()
        episodes = [
            each._replace(start=at[each.start], end=at[each.end]) for each in found.episodes
        ]
        arrays = {name: part[back] for name, part in found._asdict().items() if name != "episodes"}
        return Verdicts(episodes=episodes, **arrays)

    def _modes(self, modes: Labels, count: int) -> np.ndarray:
        if (modes is None) != (self.modes_ is None):
            fitted = f"the modes {self.modes_}: pass" if self.modes_ else "no modes: leave out"
            raise ValueError(f"This monitor was fitted with {fitted} modes=.")
        return np.array([None] * count if modes is None else as_text(modes, count), object)

    def _ignored_modes(self) -> list[str]:
        given = (
            list(self.ignore)
            if np.iterable(self.ignore) and not isinstance(self.ignore, str)
            else [self.ignore]
        )
        ignore = as_text(given, len(given))
        if ignore and getattr(self, "modes_", ()) is None:
            raise ValueError("To ignore a mode, the monitor must be fitted with modes.")
        if not isinstance(self.hold_off, Integral) or self.hold_off < 0:
            raise ValueError(f"hold_off must be a number of rows, not {self.hold_off!r}.")
        return ignore

    def _check_parameters(self) -> None:
        self._rate()
        if not isinstance(self.lags, Integral) or not 0 <= self.lags <= 1000:
            raise ValueError(f"lags must be a whole number from 0 to 1000, not {self.lags!r}.")
        smoothing = 1 if self.smoothing is None else self.smoothing
        if not isinstance(smoothing, Real) or not 0 < smoothing <= 1:
            raise ValueError(
                f"smoothing must be None, or above 0 and at most 1, not {smoothing!r}."
            )
