"""Repeated rows, which change the law of distances while there are few rows for each column."""

from hashlib import blake2b

import numpy as np

from covgeo.covariance import Moments
from covgeo.covariance._engine import DistanceLaw

_FEW = 20  # rows for each column. Beyond that, under 5% of the rows can have a direction each


def fingerprints(rows: np.ndarray, weights: np.ndarray | None) -> np.ndarray | None:
    """A number for each distinct row, which lets a stream count them. None if the rows are many."""
    rows = rows if weights is None else rows[weights > 0]
    if len(rows) > _FEW * (rows.shape[1] + 1):
        return None
    alike = np.add(rows, 0.0, dtype=np.float64, order="C")  # -0.0 and float32 included
    numbers = [int.from_bytes(blake2b(row.data, digest_size=7).digest()) for row in alike]
    return np.unique(np.array(numbers, np.int64))


def united(moments: Moments, *parts: np.ndarray | None) -> np.ndarray | None:
    """The fingerprints of all the rows in `moments`, from those of its parts."""
    known = [part for part in parts if part is not None]
    if len(known) < len(parts) or (
        moments.count and moments.count > _FEW * (len(moments.mean) + 1)
    ):
        return None
    return np.unique(np.concatenate(known))


def counted(count: float, distinct: np.ndarray | None) -> float:
    """How many of `count` rows add nothing, since they repeat others."""
    # Where most rows repeat others, they are counts or codes, and each is a draw like any other.
    if distinct is None or 2 * len(distinct) <= count:
        return 0
    return max(count - len(distinct), 0)


def laws(
    moments: Moments, distinct: np.ndarray | None, rank: int, shrinkage: float
) -> tuple[DistanceLaw, DistanceLaw]:
    """The laws of new rows and of training rows."""
    count, covariance = moments.count, moments.covariance()
    repeats = counted(count, distinct)
    if shrinkage:
        new = DistanceLaw.shrunk(count - repeats, covariance, shrinkage)
        return new, DistanceLaw.shrunk(count, covariance, shrinkage, repeats) if repeats else new
    new = DistanceLaw.exact(count - repeats, rank)
    return new, DistanceLaw.exact(
        count, rank, count if too_few(moments, distinct, rank) else repeats
    )


def too_few(moments: Moments, distinct: np.ndarray | None, rank: int) -> bool:
    """Whether each row has a direction of its own, so that its distance says nothing."""
    count, columns = moments.count, int(np.count_nonzero(moments.covariance().diagonal()))
    different = count if distinct is None else min(len(distinct), count)
    # In a wide table, a row that is an average of others is as good as a repeat.
    return rank > 0 and (different <= rank + 1 or count <= min(columns, 2 * rank) + 1)
