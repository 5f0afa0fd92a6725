"""Exact nearest neighbours: lower bounds by one matrix product, true distances where needed."""

import math
from collections.abc import Callable

import numpy as np

from covgeo._arrays.checks import finite
from covgeo._arrays.coercion import Array, namespace
from covgeo._arrays.memory import check_fits
from covgeo._linalg.factor import Points
from covgeo._linalg.lengths import binade, largest, smallest, squared_distances, widened
from covgeo._runtime.pool import spans
from covgeo._runtime.tiles import results
from covgeo.spd.metrics._divergence import Divergence

_QUERIES, _STORED = 128, 2**15  # one tile of bounds
_SHORTLIST = 256  # nearly every query is settled within this many least bounds
_MARGIN = 1e-9  # of the squared norms: far above the rounding of the product


class Bounds:
    """Raw points with their bounding features, ready to be searched."""

    def __init__(self, metric: Divergence, points: Points, centre: Points | None = None) -> None:
        points = metric._prepare(points)
        self.metric, self.points = metric, points
        self.centre = metric._search_centre(points) if centre is None else centre
        features, self.rounding = metric._bounding_features(points, self.centre)
        self.scale = binade(largest(features))
        self.columns = widened(features, self.scale, _MARGIN)

    def nearest(
        self, queries: Points, k: int, features: tuple[Array, float] | None = None
    ) -> tuple[Array, Array]:
        """The k nearest points to each query, whose bounding features may be known already."""
        check_fits((len(queries), 2 * k), "The neighbours", "Query in parts.")
        queries = self.metric._prepare(queries)
        rows, rounding = features or self.metric._bounding_features(queries, self.centre)
        xp = namespace(rows)

        @np.errstate(over="ignore")
        def search(part: slice) -> tuple[Array, Array]:
            # Pulling a far query toward the points keeps its bounds valid, and finite.
            left = widened(xp.clip(rows[part] / self.scale, -1e100, 1e100), 1.0, _MARGIN)
            best = _Best(queries[part], k, lambda d: ((d + slack) / self.scale) ** 2 + 1e-280)
            for stored in spans(len(self.points), _STORED):
                best.improve(self, squared_distances(left, self.columns[stored]), stored.start)
            return best.distances, best.indices

        slack = rounding + self.rounding
        parts = spans(len(queries), _QUERIES * max(1, _STORED // 8 // len(self.points)))
        distances, indices = zip(*results(search, parts, rows), strict=True)
        return finite(xp.concat(distances), "A distance"), xp.concat(indices)


class _Best:
    """The k nearest so far, for a tile of queries."""

    def __init__(self, queries: Points, k: int, as_bound: Callable[[Array], Array]) -> None:
        self.queries, self.k, self.as_bound = queries, k, as_bound
        xp, sample = namespace(queries.matrices), queries.matrices
        self.distances = xp.full(
            (len(queries), k), math.inf, dtype=sample.dtype, device=sample.device
        )
        self.indices = xp.zeros_like(self.distances, dtype=xp.int64)

    def improve(self, stored: Bounds, bounds: Array, first: int) -> None:
        """Try the points from `first` on, least bound first, until the bounds rule out the rest."""
        xp = namespace(bounds)
        active, start = xp.arange(len(bounds), device=bounds.device), 0
        for length in max(_SHORTLIST, 2 * self.k), bounds.shape[1]:
            order = smallest(bounds, length)
            ordered = xp.take_along_axis(bounds, order, axis=1)
            # Rounds grow by half: few calls, and few pairs that a tighter radius would have spared.
            while start < order.shape[1]:
                stop = max(self.k, start + start // 2 + 1)
                hopeful = ordered[:, start:stop] <= self.as_bound(self.distances[active, -1:])
                if not hopeful.any():
                    return
                self._try(stored, active, order[:, start:stop] + first, hopeful)
                start = stop
            if length >= bounds.shape[1]:
                return
            unsettled = hopeful[:, -1]
            # The shortlist goes first in the full order, however its ties were broken.
            bounds[xp.arange(len(bounds), device=bounds.device)[:, None], order] = -math.inf
            active, bounds, start = active[unsettled], bounds[unsettled], length

    def _try(self, stored: Bounds, active: Array, candidates: Array, hopeful: Array) -> None:
        xp = namespace(candidates)
        found = xp.full_like(candidates, math.inf, dtype=self.distances.dtype)
        rows = active[xp.nonzero(hopeful)[0]]
        pairs = stored.metric._pairs(self.queries, stored.points, rows, candidates[hopeful])
        found[hopeful] = finite(pairs, "A distance")
        self.distances[active], self.indices[active] = keep_nearest(
            xp.concat([self.distances[active], found], axis=1),
            xp.concat([self.indices[active], candidates], axis=1),
            self.k,
        )


def keep_nearest(distances: Array, indices: Array, k: int) -> tuple[Array, Array]:
    """The first k of each row by distance, and among equal distances by index."""
    xp = namespace(distances)
    order = xp.argsort(indices, axis=1)
    within = xp.argsort(xp.take_along_axis(distances, order, axis=1), axis=1, stable=True)
    order = xp.take_along_axis(order, within[:, :k], axis=1)
    return xp.take_along_axis(distances, order, axis=1), xp.take_along_axis(indices, order, axis=1)
