"""The picture of `covgeo outliers`, from a uniform sample of the rows and the most distant ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_BY_LOT, _BY_DISTANCE = 3000, 100


class Cloud:
    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._random, self._seen = names, np.random.default_rng(0), 0
        self._rows = np.empty((0, 3 + len(names)))  # a lot, the distance, the flag and the values

    def add(self, values: np.ndarray, distances: np.ndarray, flagged: np.ndarray) -> None:
        self._seen += int(np.sum(~np.isnan(distances)))
        more = np.column_stack([self._random.random(len(values)), -distances, flagged, values])
        rows = np.concatenate([self._rows, more[~np.isnan(more).any(axis=1)]])
        by_lot, by_distance = rows[:, :2].argsort(axis=0).T
        self._rows = rows[np.union1d(by_lot[:_BY_LOT], by_distance[:_BY_DISTANCE])]

    def draw(self, figure: Any, mean: np.ndarray, covariance: np.ndarray) -> None:
        from covgeo.plot import ellipses

        if not (drawn := len(self._rows)):
            raise ValueError("--plot draws only complete rows, and there are none. Leave it out.")
        marks: dict[str, Any] = {"outliers": self._rows[:, 2] > 0, "feature_names": self._names}
        for ax, whiten in zip(figure.subplots(1, 2), (False, True), strict=True):
            ellipses(self._rows[:, 3:], mean, covariance, whiten=whiten, ax=ax, **marks)
        if drawn < self._seen:
            figure.suptitle(
                f"{drawn:,} of {self._seen:,} rows: a sample of the complete ones, and the most "
                "distant"
            )
