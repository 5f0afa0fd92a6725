"""A uniform sample of a stream of rows, which keeps a fit's memory flat."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from covgeo.covariance import Moments

_ROWS = 2**15  # they give a deviation to 0.4%, and show a false-alarm rate of 1 in 10,000
_ROWS_PER_COLUMN = 25


@dataclass(frozen=True)
class Sample:
    """Each row draws a lot, and those with the lowest stay. So samples can be added together."""

    rows: np.ndarray
    weights: np.ndarray
    numbers: np.ndarray  # the rows' places in the stream, from 0
    lots: np.ndarray
    seen: int
    weight: float  # of all the rows seen that have a reading
    complete: Moments | None  # for an exact fit, the moments of all those without gaps

    @classmethod
    def of(cls, rows: np.ndarray, weights: np.ndarray | None, before: int, exact: bool) -> Self:
        """The sample of `rows`, which follow `before` others in their stream."""
        gaps = np.isnan(rows).sum(axis=1)
        complete = None
        if exact:
            whole = gaps == 0 if gaps.any() else slice(None)
            complete = Moments().update(rows[whole], None if weights is None else weights[whole])
        weights = (gaps < rows.shape[1]) * (1.0 if weights is None else weights)
        # A row's lot depends on its place alone, so the batches may have any size.
        lots = np.random.Generator(np.random.PCG64(0).advance(before)).random(len(rows))
        every = cls(rows, weights, np.arange(len(rows)), lots, len(rows), weights.sum(), complete)
        return every._drawn()

    def __add__(self, other: Self) -> Self:
        return replace(
            self,
            rows=np.concatenate([self.rows, other.rows]),
            weights=np.concatenate([self.weights, other.weights]),
            numbers=np.concatenate([self.numbers, self.seen + other.numbers]),
            lots=np.concatenate([self.lots, other.lots]),
            seen=self.seen + other.seen,
            weight=self.weight + other.weight,
            complete=self.complete and other.complete and self.complete + other.complete,
        )._drawn()

    @property
    def scale(self) -> float:
        """How many rows of the stream each of these stands for."""
        return 1.0 if self.seen <= self._room else self.weight / self.weights.sum()

    @property
    def _room(self) -> int:
        return max(_ROWS, _ROWS_PER_COLUMN * self.rows.shape[1])

    def _drawn(self) -> Self:
        stay = np.flatnonzero(self.weights)
        if len(stay) > self._room:
            stay = np.sort(stay[np.argpartition(self.lots[stay], self._room)[: self._room]])
        return replace(
            self,
            rows=self.rows[stay].astype(np.float64, copy=False),
            weights=self.weights[stay],
            numbers=self.numbers[stay],
            lots=self.lots[stay],
        )
