"""The fit of a control chart to one operating mode's normal rows."""

from collections.abc import Sequence

import numpy as np

from covgeo._arrays.memory import check_fits
from covgeo._findings import Finding, note
from covgeo._runtime.pool import serial
from covgeo.estimators._outliers.chart import ChartFit, ControlChart, of_windows, windows
from covgeo.estimators._outliers.gaussian import (
    FOLDS,
    Gaussian,
    estimated,
    held_out_squares,
    mostly_tied,
    with_rare_columns,
)
from covgeo.estimators._outliers.level import fit_level, shift_of
from covgeo.estimators._outliers.remarks import listed, note_columns, note_far
from covgeo.estimators._outliers.resolution import steps_of
from covgeo.estimators._outliers.trimming import culprits, robust_units, strays, trimmed

FEWEST = 2 * FOLDS
_ROWS_PER_CELL = 2.5  # below which a fit shrinks: four folds of five then have two rows for a cell
_MOST_CELLS = 4000  # in a window
_CORE = 0.85  # of the rows. A state that takes more than the rest, such as idling, is normal
_RARE = 0.002  # of the rows. A column that changes more seldom is a constant with exceptions
_RARE_FLAG = 0.025  # the same for a flag, which would set the threshold all by itself
_DRIFT_SHARE = 1 / 3  # of a column's variance, in the means of its fifths
_DRIFT_ROOM = 20  # the deviation of a drifting column's level, in deviations of the column


@serial()
def fit_chart(
    X: np.ndarray,
    own: np.ndarray,
    apart: np.ndarray,
    lags: int,
    interval: float | None,
    names: Sequence[str] | None,
) -> ChartFit:
    """Fit the rows with the indices `own`. A run ends at any other row, and before one `apart`."""
    used = _watched(X[own], lags, names)
    given = np.where(used, X[own], np.nan)
    given, own = _without_far_rows(given, own, names)
    centre, unit = np.full((2, len(used)), np.nan)
    centre[used], unit[used] = _units(given[:, used])
    note_columns(
        "constant",
        "The normal rows are constant, or nearly so, in {columns}. A change there will be reported "
        "as an offset, outside the score.",
        np.flatnonzero(np.isinf(unit)),
        names,
    )
    rows = (given[:, used] - centre[used]) / unit[used]
    lags = _possible_lags(len(rows), rows.shape[1], lags)
    shrinkage = "oas" if len(rows) < _ROWS_PER_CELL * rows.shape[1] else 0.0
    single = Gaussian(*estimated(rows, np.ones(len(rows)), shrinkage))
    level, shifts = fit_level(rows, single, interval)

    apart = np.r_[np.zeros(lags, bool), apart[own] | (np.diff(own, prepend=-1) > 1)]
    cells = windows(np.vstack([np.full((lags, rows.shape[1]), np.nan), rows]), apart, lags)
    cells -= np.tile(shifts, lags + 1)
    drifting = np.zeros(len(used), bool)
    drifting[used] = _drifts(rows - shifts)
    mean, covariance, held_out = _cross_fitted(cells, drifting[used], mostly_tied(rows), shrinkage)
    steps = steps_of(given)
    return ChartFit(centre, unit, drifting, mean, covariance, held_out, steps, level._asdict())


def moved(chart: ControlChart, rows: np.ndarray, names: Sequence[str] | None) -> ChartFit:
    """The fit, at the level of the last day of these rows."""
    fit, used, level = chart.fit, chart.used, chart.level
    if level is None:
        raise ValueError("This model was fitted before 0.3, and has no level to move. Fit again.")
    rows = rows[-level.day :]
    centre, constant = fit.centre.copy(), np.isinf(fit.unit)
    for column in np.flatnonzero(constant & ~np.isnan(rows).all(axis=0)):
        centre[column] = rows[~np.isnan(rows[:, column]), column][-1]
    standard = chart.standard(rows)
    shift, _ = shift_of(standard, level)
    if (off := shift_of(standard[-max(len(rows) // 5, FEWEST) :] - shift, level)[1]).any():
        raise ValueError(
            f"These rows end at another level than most of them, in "
            f"{listed(np.flatnonzero(used)[off], names)}. Give only the rows since the change."
        )
    centre[used] += shift * np.where(constant, 0.0, fit.unit)[used]
    return fit._replace(centre=centre, level=level._replace(hours=0 * level.hours)._asdict())


def _watched(rows: np.ndarray, lags: int, names: Sequence[str] | None) -> np.ndarray:
    readings = np.count_nonzero(~np.isnan(rows), axis=0)
    used = readings >= max(min(len(rows) / 4, 5 * (lags + 1) * len(readings)), FEWEST)
    if not used.any():
        raise ValueError(
            f"A fit needs a column with at least {FEWEST} readings. "
            f"The fullest has {readings.max()} sample(s)."
        )
    message = "Too few readings to fit {columns}, left unwatched."
    note_columns("unwatched", message, np.flatnonzero(~used), names)
    return used


def _without_far_rows(
    rows: np.ndarray, numbers: np.ndarray, names: Sequence[str] | None
) -> tuple[np.ndarray, np.ndarray]:
    """The rows and their numbers, less the empty ones and those far from all others."""
    rows, numbers = (each[~np.isnan(rows).all(axis=1)] for each in (rows, numbers))
    stray, far = strays(rows, _CORE) & (len(rows) >= 2 * FEWEST), np.zeros(len(rows), bool)
    units = robust_units(rows := np.where(stray, np.nan, rows))
    if (cells := units.standard(rows)).size and len(rows) >= 2 * FEWEST:
        _, kept, far = trimmed(cells, units.ties, _CORE, timed=True)
        note_far(numbers, stray, far, culprits(cells, units, kept, far), names)
    return rows[stay := ~far & ~np.isnan(rows).all(axis=1)], numbers[stay]


def _units(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median and deviation, which is infinite for a constant."""
    centre, unit, _ = robust_units(rows)  # in which the squares stay in range
    changes = (steps := np.abs(rows - centre)) > 0
    is_flag = ((steps == unit) == changes).all(axis=0)
    varies = (unit > 0) & (changes.mean(axis=0) > np.where(is_flag, _RARE_FLAG, _RARE))
    unit[~varies] = np.inf
    unit[varies] *= np.nanstd((rows - centre)[:, varies] / unit[varies], axis=0)
    return centre, unit


def _possible_lags(count: int, columns: int, lags: int) -> int:
    possible = int(np.clip(count / (_ROWS_PER_CELL * columns) - 1, 0, lags))
    if columns * (possible + 1) > _MOST_CELLS:
        raise ValueError(
            f"A window of {columns:,} columns and {possible} lags has over {_MOST_CELLS:,} cells. "
            f"Give at most {_MOST_CELLS // columns - 1} lags."
        )
    check_fits((4, count, columns * (possible + 1)), "Fitting these rows", "Give fewer rows.")
    if count < (needed := _ROWS_PER_CELL * columns * (lags + 1)):
        message = (
            f"{count:,} rows are few for {columns} columns, so the fit has {possible} lag(s), and "
            f"will find less. Give at least {needed:,.0f} rows."
        )
        note(Finding("few_rows", message))
    return possible


def _drifts(rows: np.ndarray) -> np.ndarray:
    """Whether much of each column's variance lies between the means of its fifths."""

    def drifts(column: np.ndarray) -> bool:
        between = np.var([part.mean() for part in np.array_split(column, FOLDS)])
        # Independent readings put χ²(4)/n there, which is over 20/n once in 2,000 columns.
        return between > max(column.var(), 1e-12) * max(_DRIFT_SHARE, 20 / len(column))

    return np.array([drifts(column[~np.isnan(column)]) for column in rows.T])


def _cross_fitted(
    cells: np.ndarray, drifting: np.ndarray, tied: np.ndarray, shrinkage: float | str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean and covariance of all windows, and each fifth's squared scores from the others.

    A drifting column may sit anywhere: its lags share an offset of a large variance. As that
    variance grows, this becomes differencing.
    """
    columns, copies = len(drifting), cells.shape[1] // len(drifting)
    variances = np.nanvar(cells[:, :columns], axis=0)
    room = np.kron(np.ones((copies, copies)), np.diag(drifting * variances * _DRIFT_ROOM**2))

    def fit(weights: np.ndarray) -> Gaussian:
        mean, covariance = estimated(cells, weights, shrinkage)
        return of_windows(
            mean, with_rare_columns(covariance, whole, np.tile(tied, copies)) + room, columns
        )

    mean, whole = estimated(cells, every := np.ones(len(cells)), shrinkage)
    return mean, whole + room, held_out_squares(cells, every, fit)
