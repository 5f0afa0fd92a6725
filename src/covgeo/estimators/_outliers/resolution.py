"""Rows that are rounded more coarsely than the fitted ones, which would all look like outliers."""

from collections.abc import Sequence

import numpy as np

from covgeo.estimators._outliers.remarks import listed

ENOUGH = 20  # rows to show their rounding


def refuse_coarser(
    rows: np.ndarray,
    squares: np.ndarray,
    threshold: float,
    rate: float,
    fitted_steps: np.ndarray | float,
    stiffness: np.ndarray,
    names: Sequence[str] | None,
) -> None:
    """Stop if too many rows are flagged, and their rounding explains it.

    `squares` are the rows' squared scores, and an error e in a column adds (e stiffness)² to them.
    """
    flagged = squares > threshold**2
    if len(rows) < ENOUGH or flagged.mean() <= rate + max(rate, 4 * (rate / len(rows)) ** 0.5):
        return
    steps = _usual_steps(rows)
    with np.errstate(over="ignore"):  # steps of q add a variance of q²/12
        added = np.where(steps > 2.5 * fitted_steps, np.square(steps * stiffness) / 12, 0.0)
    coarse = added > threshold**2 / 50
    if coarse.any() and np.median(squares[flagged]) < threshold**2 + 10 * added.sum():
        raise ValueError(
            f"These rows are rounded more coarsely than the fitted ones, in "
            f"{listed(np.flatnonzero(coarse), names)}: to steps of up to "
            f"{steps[coarse].max():.2g}. That would flag {flagged.mean():.0%} of them. Give more "
            "digits, or fit on rows that are rounded alike."
        )


def steps_of(rows: np.ndarray) -> np.ndarray:
    """The coarsest step to which each column of fitted rows may have been rounded."""
    return np.array([_step(each, 1.0) if len(each) > 3 else np.inf for each in _distinct(rows)])


def _usual_steps(rows: np.ndarray) -> np.ndarray:
    """The step to which each column seems to be rounded."""
    columns = _distinct(rows)
    steps = np.array([_step(values, 0.9) for values in columns])
    varies = np.array(list(map(len, columns))) > 3
    # A valve that stays at 100 or at 0 has as many decimals as the other columns.
    usual = np.median(steps[varies]) if varies.any() else 0.0
    return np.where(varies, steps, np.minimum(steps, usual))


def _distinct(rows: np.ndarray) -> list[np.ndarray]:
    rows = rows[:: len(rows) // 512 + 1].astype(np.float64)
    return [np.unique(column[~np.isnan(column)]) for column in rows.T]


@np.errstate(over="ignore", invalid="ignore")  # a placeholder such as 1e308 lies on no grid
def _step(values: np.ndarray, share: float) -> float:
    """The coarsest grid that holds the values: decimals, significant digits, float32 or even.

    With significant digits the step grows with the value, and this is that quantile of them.
    """
    sizes = np.abs(values[values != 0])
    if not len(sizes):
        return 1.0
    single = bool(sizes.max() < 1e38) and bool((values.astype(np.float32) == values).all())
    blur = np.finfo(np.float32 if single else float).eps

    def holds(numbers: np.ndarray, step: np.ndarray | float, slack: np.ndarray | float) -> bool:
        return bool((np.abs(numbers - step * np.round(numbers / step)) <= slack).all())

    def pick(steps: np.ndarray) -> float:
        return np.quantile(steps, share, method="lower")

    found: list[float] = [float(blur) * pick(sizes)]
    leading = 10 ** np.floor(np.log10(sizes))
    for digits in range(6 if single else 13):
        if holds(sizes, steps := leading / 10.0**digits, 4 * blur * sizes):
            # A lone 500 is rounded to units, not to hundreds.
            found.append(pick(steps) if len(values) > 3 else min(steps.min(), 1))
            break
    if len(values) > 3:  # any two values lie on a grid
        gaps = np.diff(values)
        found += [gaps.min()] * holds(gaps, gaps.min(), 1e-3 * gaps.min())
    return float(max(found))
