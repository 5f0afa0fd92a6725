"""The gaps of a table."""

from collections.abc import Sequence

import numpy as np

from covgeo._errors import listing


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
