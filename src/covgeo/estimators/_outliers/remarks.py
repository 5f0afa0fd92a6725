"""What is refused or noted about rows, and how its rows and columns are named."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from covgeo._arrays.samples import refuse_non_finite
from covgeo._errors import listing
from covgeo._findings import Finding, note

_ROWS_NAMED = 10


def checked_rate(rate: float) -> float:
    if not 0 < rate < 1:
        raise ValueError(f"false_alarm_rate must be between 0 and 1, not {rate}.")
    return rate


def check_width(columns: int, most: int) -> None:
    if columns > most:
        raise ValueError(
            f"There are {columns:,} columns, and this model takes at most {most:,}. Fit related "
            "columns in groups, with a model for each."
        )


def refuse_infinity(rows: np.ndarray) -> None:
    if np.isinf(rows).any():
        refuse_non_finite(np.where(np.isnan(rows), 0.0, rows), "X")


def named(columns: Iterable[int], names: Sequence[str] | None) -> tuple[str, ...]:
    return tuple(str(k if names is None else names[k]) for k in columns)


def listed(columns: Iterable[int], names: Sequence[str] | None) -> str:
    """Such as "column 3", or "columns 'flow', 'heat'"."""
    words = [word if names is None else repr(word) for word in named(columns, names)]
    return f"column{'s' * (len(words) > 1)} {listing(words, 6)}"


def note_columns(
    kind: str, message: str, columns: Iterable[int], names: Sequence[str] | None, *rows: int
) -> None:
    """Note a finding about some columns, if there are any. `message` has "{columns}" for them."""
    if columns := list(columns):
        message = message.replace("{columns}", listed(columns, names))
        note(Finding(kind, message, named(columns, names), rows))


def note_far(
    numbers: np.ndarray,
    stray: np.ndarray,
    far: np.ndarray,
    culprits: np.ndarray,
    names: Sequence[str] | None,
    scale: float = 1.0,
) -> None:
    """Note the rows that are `far` or have a `stray` cell. Each stands for `scale` rows."""
    if not len(rows := numbers[far | stray.any(axis=1)]):
        return
    blamed = Counter([*culprits.tolist(), *stray.nonzero()[1].tolist()])
    columns, count = [column for column, _ in blamed.most_common()], round(len(rows) * scale)
    message = (
        f"{'About ' if scale > 1 else ''}{count:,} row(s) lie far from all the others, in "
        f"{listed(columns, names)}: {{rows}}. They are kept out of the fit, and such rows will be "
        "flagged."
    )
    first = tuple((rows[:_ROWS_NAMED] + 1).tolist())
    note(Finding("far", message, named(columns, names), first, count))
