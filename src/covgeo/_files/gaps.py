"""The gaps of a table, and the numbers that loggers write for one."""

import re
from collections.abc import Sequence

import numpy as np

from covgeo._errors import listing
from covgeo._files.tables import Table

# Runs of nines, round negative hundreds, the ends of an integer's range, and huge fill values.
_CODE = re.compile(r"-?(99+(\.9+)?|[67]999|3276[78]|65535|214748364[78])|-([1-9]00+|777+|888+)")


class Gaps:
    """Counts the NaN of each column as the rows stream by."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._rows, self._counts = names, 0, np.zeros(len(names), int)

    def add(self, rows: np.ndarray) -> None:
        self._rows += len(rows)
        self._counts += np.isnan(rows).sum(axis=0)

    def by_column(self) -> dict[str, int]:
        """How many gaps each column has that has any, the emptiest first."""
        order = np.argsort(-self._counts, kind="stable")
        return {self._names[i]: int(self._counts[i]) for i in order if self._counts[i]}

    def sentence(self) -> str:
        gaps = [
            f"{name} {n:,} ({100 * n / self._rows:.3g}%)" for name, n in self.by_column().items()
        ]
        return f"Gaps by column: {listing(gaps)}."


def gaps_of(table: Table, features: Sequence[str]) -> str:
    """For the error of a job that gaps have stopped: which columns have them, and what to do."""
    gaps = Gaps(features)
    for block in table.blocks(features):
        gaps.add(block.values)
    return f"{gaps.sentence()} To do without a column: --exclude." if gaps.by_column() else ""


def looks_like_code(value: float) -> bool:
    """Whether a value that lies far out is one that loggers write for a missing reading.

    >>> [looks_like_code(value) for value in (-999.9, -200, 9.97e36, 0, 4)]
    [True, True, True, False, False]
    """
    typed = f"{value:.0f}" if value % 1 == 0 else f"{value:.7g}"  # float32 has seven digits
    return bool(abs(value) > 1e19 or _CODE.fullmatch(typed))
