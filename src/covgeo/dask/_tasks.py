"""What a worker does with one block."""

from typing import Any, NamedTuple

import numpy as np

from covgeo._arrays.coercion import as_weights
from covgeo._arrays.samples import NonFiniteSampleError
from covgeo.covariance import Moments
from covgeo.mahalanobis import Mahalanobis
from covgeo.spd import Divergence, _engine
from covgeo.spd._engine import AnyPoints, Averaging, Index, as_any_set, keep_nearest


class Part(NamedTuple):
    """The moments of some rows, or their first bad one. Joining finds its place in the whole."""

    moments: Moments
    rows: int
    bad_row: int | None = None

    def join(self, later: "Part") -> "Part":
        if self.bad_row is not None:
            return self
        if later.bad_row is not None:
            return later._replace(bad_row=self.rows + later.bad_row)
        return Part(self.moments + later.moments, self.rows + later.rows)

    def unwrap(self) -> Moments:
        if self.bad_row is not None:
            raise _row_error(self.bad_row)
        return self.moments


def _row_error(row: int) -> NonFiniteSampleError:
    return NonFiniteSampleError(
        f"Row {row} of X holds NaN, infinity or a value too large to square. Drop or repair it.",
        row,
    )


def block_moments(block: Any, feature_axis: int) -> Part:
    try:
        return Part(Moments(feature_axis).update(block), len(block))
    except NonFiniteSampleError as error:
        return Part(Moments(feature_axis), len(block), error.row)


def block_distances(model: Mahalanobis, block: np.ndarray, first: int) -> np.ndarray:
    try:
        return model.distance(block)
    except NonFiniteSampleError as error:
        raise _row_error(first + error.row) from None


def factor(block: np.ndarray, name: str, first: int, metric: Divergence) -> AnyPoints:
    return _engine.prepare(metric, as_any_set(block, name, first=first))


def tile(
    metric: Divergence, squared: bool, rows: AnyPoints, columns: AnyPoints | None
) -> np.ndarray:
    return _engine.table(metric, rows, columns, squared)


def block_weights(weights: np.ndarray | None, lengths: tuple[int, ...]) -> list[np.ndarray]:
    """Each block's part of weights that sum to 1."""
    given = np.ones(sum(lengths)) if weights is None else as_weights(weights, sum(lengths))
    return np.split(_engine.normalized(given), np.cumsum(lengths[:-1], dtype=int))


def block_sums(state: Averaging, block: AnyPoints, weights: np.ndarray) -> Any:
    return state.gather(_engine.real_points(block), weights)


def search(index: Index, first: int, queries: AnyPoints, k: int) -> tuple[np.ndarray, np.ndarray]:
    distances, indices = index.nearest(queries, min(k, len(index.points)))
    return distances, indices + first


def join_neighbors(k: int, *found: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    distances, indices = zip(*found, strict=True)
    return keep_nearest(np.hstack(distances), np.hstack(indices), k)
