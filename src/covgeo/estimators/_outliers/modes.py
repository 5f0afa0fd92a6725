"""Operating modes, which are known by their text."""

from collections.abc import Collection

import numpy as np

from covgeo._arrays.coercion import ArrayLike
from covgeo._findings import Finding, note
from covgeo.estimators._outliers.normal import FEWEST


def as_text(modes: ArrayLike, count: int) -> list[str]:
    """The modes of `count` rows, or one for all. 1 and 1.0 are "1", and a missing mode is ""."""
    labels = np.asarray(modes, dtype=object)
    if labels.shape not in ((), (count,)):
        raise ValueError(f"modes has shape {labels.shape}, but needs one for each of {count} rows.")
    given = ("" if m is None else m for m in labels.ravel().tolist())  # the word None is a mode
    words = [f"{m:.15g}" if isinstance(m, float) else str(m) for m in given]
    words = ["" if word in ("nan", "<NA>") else word for word in words]
    return words if labels.shape else words * count


def passed_over(
    modes: np.ndarray, ignore: Collection[str], hold_off: int, left: int = 0
) -> tuple[np.ndarray, int]:
    """The mask of the rows in an ignored mode or its hold-off, and the rows `left` of that."""
    mask = np.zeros(len(modes), bool)
    for row, mode in enumerate(modes if ignore else ()):
        mask[row] = mode in ignore or left > 0
        left = hold_off if mode in ignore else max(left - 1, 0)
    return mask, left


def rows_by_mode(modes: np.ndarray, rows: np.ndarray) -> dict[str | None, np.ndarray]:
    """The indices `rows`, grouped by mode. Modes with too few of them are left out."""
    found: dict[str | None, list[int]] = {}
    for row in rows.tolist():
        found.setdefault(modes[row], []).append(row)
    if lacking := found.pop("", []):
        note(Finding("mode", f"{len(lacking):,} rows have no mode, and were not fitted."))
    enough = {mode: np.array(own) for mode, own in found.items() if len(own) >= FEWEST}
    if not enough:
        raise ValueError(
            f"None of the {len(found):,} modes has the {FEWEST} rows that a fit needs. "
            "The modes should be a few labels, such as 'idle' and 'load'."
        )
    if rare := [mode for mode in found if mode not in enough]:
        message = (
            f"{len(rare):,} mode(s), such as {rare[0]!r}, have fewer than {FEWEST} rows and get no "
            "model. Their rows will not be judged."
        )
        note(Finding("mode", message))
    return enough
