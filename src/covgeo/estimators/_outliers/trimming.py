"""Which rows a fit leaves out, so that outliers cannot hide one another.

A Gaussian is concentrated on the core of the rows (Rousseeuw and Van Driessen 1999), and then takes
back those that fit it. Of the others, some are merely the tail, and count for the threshold. Those
beyond the `fence` are far from all the rest, and count for nothing.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from covgeo._arrays.samples import TILE
from covgeo.covariance._engine import fence
from covgeo.estimators._outliers.gaussian import Gaussian, estimated
from covgeo.estimators._outliers.mcd import LEFT_OUT

_STEPS = 3  # of concentration
_DIRECTIONS = 64  # rows that are asked where a cluster lies: one of 10% is missed once in 800 fits
_UPSET = 5  # rows that an excursion lasts, and times the usual distance that it reaches
_STRAY = 5  # the factor by which a stray cell is further out than the one before it
_REACH = 0.75  # interquartile ranges. From 0.5 to 1, ADBench's outliers rank about equally well


class Units(NamedTuple):
    """Robust units for the columns. `unit` is 0 for a constant."""

    centre: np.ndarray
    unit: np.ndarray
    ties: np.ndarray  # a variance, in these units, over which tied values are spread

    def standard(self, rows: np.ndarray) -> np.ndarray:
        """The columns that vary, in these units."""
        varies = self.unit > 0
        with np.errstate(over="ignore"):
            return ((rows[:, varies] - self.centre[varies]) / self.unit[varies]).clip(-1e50, 1e50)


def robust_units(rows: np.ndarray) -> Units:
    """Each column's median, and its typical step from there.

    Most rows may share one value of a column, such as a count of zero. A core of them would have no
    variance there, and all other rows would be outliers. So ties are spread evenly over part of a
    step, the more the commoner they are.
    """
    centre, unit, ties = np.zeros((3, rows.shape[1]))
    for j, column in enumerate(rows.T):
        if not len(ordered := np.sort(column[~np.isnan(column)])):
            continue
        centre[j] = ordered[len(ordered) // 2]
        steps = np.abs(ordered - centre[j])
        # A step under this share of the value is the rounding of a long sum.
        if len(steps := steps[steps > 1e-13 * abs(centre[j])]):
            runs = np.diff(np.flatnonzero(np.diff(ordered)), prepend=-1, append=len(ordered) - 1)
            unit[j], ties[j] = np.median(steps), ((runs.max() - 1) / len(ordered)) ** 2 / 12
    return Units(centre, unit, ties[unit > 0])


def strays(rows: np.ndarray, core: float) -> np.ndarray:
    """The mask of the cells that are far from the rest of their column, if those spoil many rows.

    A code for "missing" in 3% of each of 16 columns leaves no core of rows to trim down to. Such
    cells lie beyond a wide empty stretch, and are either few or all the same. But 0 in many rows is
    how an idle machine reads.
    """
    centre, unit, _ = robust_units(rows)
    found = np.zeros(rows.shape, bool)
    for j in np.flatnonzero(unit):
        with np.errstate(over="ignore"):
            sizes = (np.abs(rows[:, j] - centre[j]) / unit[j]).clip(5, 1e100)
        ordered = np.sort(sizes[~np.isnan(sizes)])
        for edge in ordered[:-1][ordered[1:] > _STRAY * ordered[:-1]][::-1]:
            values = rows[sizes > edge, j]
            if len(values) <= (1 - core) * len(ordered) or values.min() == values.max() != 0:
                found[:, j] = sizes > edge
    return found & (found.any(axis=1).mean() > 0.8 * (1 - core))


class Trimmed(NamedTuple):
    gaussian: Gaussian  # in standard units
    kept: np.ndarray  # the mask of the rows that fit it
    far: np.ndarray  # and of those that are far from all the others


def trimmed(
    cells: np.ndarray, ties: np.ndarray, core: float | np.ndarray, *, timed: bool = False
) -> Trimmed:
    """Trim rows in standard units. `core` is the share that is taken to be normal, or its mask."""
    if isinstance(core, np.ndarray):
        kept, usual = core, 0.5
        gaussian, squares = _fitted(cells, kept, ties)
    else:
        squares, usual = _outlyingness(cells, ties), core
        for _ in range(_STEPS):
            gaussian, squares = _fitted(cells, squares <= np.quantile(squares, core), ties)
        low, middle, high = np.quantile(squares, [0.25, 0.5, 0.75])
        size = cells.shape[1]
        gaussian_reach = middle * special.chdtri(size, LEFT_OUT) / special.chdtri(size, 0.5)
        # Tukey's fence on the logarithms, which reaches further where the tails are heavy.
        reach = max(gaussian_reach, high * (high / max(low, high / 100, 1e-9)) ** _REACH)
        kept = squares <= max(reach, np.quantile(squares, core))
        gaussian, squares = _fitted(cells, kept, ties)
    sizes = _with_upsets(np.sqrt(squares), kept, usual, timed)
    far = sizes > fence(sizes, usual)
    return Trimmed(gaussian, kept & ~far, far)


def _with_upsets(distances: np.ndarray, kept: np.ndarray, usual: float, timed: bool) -> np.ndarray:
    """Give each row of an upset the distance of its peak, however smoothly it got there."""
    inside = ~kept
    inside[1:-1] |= inside[:-2] & inside[2:]
    starts = np.flatnonzero(~inside | np.r_[True, ~inside[:-1]])
    lengths, peaks = np.diff(starts, append=len(kept)), np.maximum.reduceat(distances, starts)
    upsets = np.add.reduceat(~kept, starts) >= _UPSET
    upsets &= peaks > _UPSET * np.quantile(distances, usual)
    upsets[[0, -1]] &= timed  # a table that is sorted by a column has that column's tails there
    return np.where(upsets.repeat(lengths), peaks.repeat(lengths), distances)


def culprits(cells: np.ndarray, units: Units, kept: np.ndarray, far: np.ndarray) -> np.ndarray:
    """The column most to blame for each far row."""
    if not far.any():
        return np.empty(0, int)
    gaussian = Gaussian(*estimated(cells, kept.astype(float), 0.01))
    drops = gaussian.drops(cells[far], gaussian.measure(cells[far]).white)
    return np.flatnonzero(units.unit)[drops.argmax(axis=1)]


def _fitted(cells: np.ndarray, kept: np.ndarray, ties: np.ndarray) -> tuple[Gaussian, np.ndarray]:
    """The Gaussian of the kept rows, and each row's squared distance from a fit without it."""
    count, size = kept.sum(), cells.shape[1]
    shrinkage = min((size / count) ** 2, 1.0)
    mean, covariance = estimated(cells, kept.astype(float), shrinkage)
    gaussian = Gaussian(mean, covariance + np.diag(ties))
    squares = gaussian.squares(cells)
    leverages = np.minimum(kept * (1 - shrinkage) * squares / count, 0.99)
    return gaussian, squares / (1 - leverages)


def _outlyingness(cells: np.ndarray, ties: np.ndarray) -> np.ndarray:
    """A first ranking that no group of outliers can sway (Stahel 1981, Donoho 1982).

    Most outliers stand out in the columns themselves. A cluster that only breaks their correlations
    does not, but once the rows are whitened, each of its members points at all the others.
    """
    cells = np.nan_to_num(cells)
    plain = np.vecdot(cells, cells)
    if len(cells) < 3 * cells.shape[1]:
        return plain
    cells = cells.clip(-30, 30)
    gaussian, _ = _fitted(cells, np.ones(len(cells), bool), ties)
    white = (cells - gaussian.mean) @ gaussian.upper
    some = np.random.default_rng(0).permutation(len(cells))[: TILE // _DIRECTIONS]
    along = white @ white[some[:_DIRECTIONS]].T
    along = np.abs(along - np.median(along[some], axis=0))
    along[some[:_DIRECTIONS], np.arange(along.shape[1])] = 0  # any row is far along its own
    projected = np.square((along / np.median(along[some], axis=0).clip(1e-9)).max(axis=1))
    return np.maximum(*(each / max(np.median(each), 1e-9) for each in (plain, projected)))
