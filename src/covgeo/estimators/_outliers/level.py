"""What may change for good in a process, its level and its noise, from a day of hourly medians."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist

from covgeo.estimators._outliers.gaussian import FOLDS, Gaussian

HOURS = 25  # odd, so that the median never lies halfway between an old level and a new one
_DAY = 86_400  # seconds
_FARTHEST = 1e6  # deviations. Rounding in a level further out would spill into the other columns
_LEAST = 2.0  # the least distance, in deviations, that counts as an offset
_STEPS = 6  # toward a median, after which the rest is far below its own scatter
_NAMED = 20  # columns in one offset
_LOUD = 1.5  # times the usual squared score, from which an hour is noisy


class LevelFit(NamedTuple):
    """The Gaussian of single normal rows in standard units, and how their level is followed."""

    median: np.ndarray
    covariance: np.ndarray
    limit: float  # the squared distance from `median` at which a level stands off
    hours: np.ndarray  # (HOURS, p), the whitened medians with which a run starts
    stride: int  # every so many rows are looked at,
    readings: int  # and so many of those make an hour

    @property
    def day(self) -> int:
        return HOURS * self.stride * self.readings


def fit_level(
    rows: np.ndarray, gaussian: Gaussian, interval: float | None
) -> tuple[LevelFit, np.ndarray]:
    """The fit, and how far the level had moved at each row. `interval` is in seconds."""
    interval = interval or _DAY / _cycle(rows)
    stride = int(np.clip(60 / interval, 1, 60))
    readings = int(np.clip(3600 / interval, 12, 60))
    white = gaussian.measure(rows).white
    middle = _spatial_median(white)
    white -= middle
    # A level stands off if it is twice as far out as any fifth of the normal rows was. It always
    # does if it would take an ordinary row past the 1% threshold.
    wander = max(np.sum(_spatial_median(part) ** 2) for part in np.array_split(white, FOLDS))
    freedom = max(gaussian.freedom, 1)
    limit = float(np.clip(4 * wander, _LEAST**2, special.chdtri(freedom, 0.01) - freedom))
    first_day = np.tile(_spatial_median(white[: HOURS * stride * readings]), (HOURS, 1))
    median = gaussian.mean + solve_triangular(gaussian.upper, middle, trans="T")
    fit = LevelFit(median, gaussian.covariance, limit, first_day, stride, readings)
    level = MovingLevel(fit._replace(limit=np.inf))
    shifts = level.follow(rows)[0]
    return fit._replace(hours=level.state["hours"]), shifts


def _spatial_median(points: np.ndarray) -> np.ndarray:
    """The point with the least sum of distances to these, by Weiszfeld's iteration.

    It starts at the best of some of them, since from the mean it would crawl between two levels.
    """
    some = points[:: len(points) // 64 + 1]
    median = some[cdist(some, some).sum(axis=1).argmin()]
    for _ in range(_STEPS):
        distances = np.linalg.norm(points - median, axis=1)
        weights = 1 / np.hypot(
            distances, np.partition(distances, k := len(points) // 2)[k] / 4 + 1e-12
        )
        median = weights @ points / weights.sum()
    return median


def _cycle(rows: np.ndarray) -> float:
    """The rows in a day, for lack of times: the period that rules them, or else a row a minute."""
    power = np.square(np.abs(np.fft.rfft(np.nan_to_num(rows), axis=0))).sum(axis=1)
    power[0] = 0
    cycles = int(power.argmax())  # a drift or a slow wandering has most power in the first few
    rules = cycles >= 7 and power[cycles - 1 : cycles + 2].sum() > power.sum() / 4
    return len(rows) / cycles if rules and len(rows) / cycles >= 280 else 1440


def shift_of(rows: np.ndarray, fit: LevelFit) -> tuple[np.ndarray, np.ndarray]:
    """How far the level of these rows is from the fitted one, and the columns that stand off."""
    level = MovingLevel(fit._replace(hours=np.zeros_like(fit.hours)))
    level.restore(level.state | {"hours": level.summary(rows)[None]})
    return level._value, level._off


class _Hourly:
    """Follows one run. After each hour, `restore` sets a `_value` and the columns `_off`."""

    state: dict[str, Any]
    _value: np.ndarray
    _off: np.ndarray

    def __init__(self, fit: LevelFit, hours: np.ndarray, width: int) -> None:
        self._fit = fit
        self.restore({"hours": hours, "pending": np.empty((0, width)), "count": 0})

    def restore(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    def summary(self, rows: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def follow(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value and the mask of the columns that stand off, as they were before each row."""
        values = np.empty((len(rows), len(self._value)))
        off = np.empty((len(rows), len(self._off)), bool)
        stride, start = self._fit.stride, 0
        hour = stride * self._fit.readings
        while start < len(rows):
            count = self.state["count"]
            span = slice(start, min(start + hour - count, len(rows)))
            values[span], off[span] = self._value, self._off
            pending = np.concatenate([self.state["pending"], rows[span][-count % stride :: stride]])
            self.state |= {"pending": pending, "count": count + span.stop - start}
            if self.state["count"] == hour:
                hours = np.vstack([self.state["hours"][1:], self.summary(pending)])
                self.restore({"hours": hours, "pending": pending[:0], "count": 0})
            start = span.stop
        return values, off


class MovingLevel(_Hourly):
    """Takes rows, and gives the level's shift from the fitted one.

    The medians are spatial ones, in whitened coordinates. Those of each column would not keep a
    rule such as total = a + b, and breaking one raises alarms.
    """

    def __init__(self, fit: LevelFit) -> None:
        self._gaussian = Gaussian(fit.median, fit.covariance)
        super().__init__(fit, fit.hours, len(fit.median))

    def restore(self, state: dict[str, Any]) -> None:
        self.state, self._white = state, _spatial_median(state["hours"])
        self._value = solve_triangular(self._gaussian.upper, self._white, trans="T")
        self._off = np.zeros(len(self._value), bool)
        # Name the columns most to blame, one by one, until the others are in place.
        level = (self._fit.median + self._value)[None]
        for _ in range(_NAMED):
            measured = self._gaussian.measure(level)
            if measured.squares[0] <= self._fit.limit:
                break
            worst = self._gaussian.drops(level, measured.white).argmax()
            self._off[worst], level[0, worst] = True, np.nan

    def summary(self, rows: np.ndarray) -> np.ndarray:
        """The whitened median of some rows. A gap is taken to be at the present level."""
        white = self._gaussian.measure(rows.clip(-_FARTHEST, _FARTHEST) - self._value).white
        return self._white + _spatial_median(white)


class Noise(_Hourly):
    """Takes windows. Gives a divisor for their squared scores, and the columns too noisy to count.

    `squares` gives windows their squared score and each column's share, and `usual` is its median.
    An hour is summed up as its median over the usual one, and then 1 for each column to blame.
    """

    def __init__(
        self, fit: LevelFit, squares: Callable[[np.ndarray], np.ndarray], usual: float, cells: int
    ) -> None:
        self._squares, self._usual = squares, max(usual, 1)
        super().__init__(fit, np.zeros((HOURS, 1 + len(fit.median))), cells)

    def restore(self, state: dict[str, Any]) -> None:
        self.state, hours = state, state["hours"]
        # A new level makes half a day loud, which is no noise. And a quiet hour ends it at once.
        lasting = min(np.sort(hours[:, 0])[HOURS // 4], hours[-1, 0])
        self._value = np.clip([lasting], 1, _LOUD)
        self._off = hours[-3:, 1:].any(axis=0) & (lasting > _LOUD)

    def summary(self, rows: np.ndarray) -> np.ndarray:
        typical = np.median(self._squares(rows), axis=0) / self._usual
        loudness, loud = typical[0], np.zeros_like(self._off)
        # Blame the columns one by one until the others are quiet, but only when that may be needed.
        matters = np.mean(self.state["hours"][:, 0] > _LOUD) > 0.6
        while matters and typical[0] > _LOUD and loud.sum() < _NAMED and typical[1:].any():
            loud[typical[1:].argmax()] = True
            quiet = np.where(np.resize(loud, rows.shape[1]), np.nan, rows)
            typical = np.median(self._squares(quiet), axis=0) / self._usual
        return np.r_[loudness, loud]
