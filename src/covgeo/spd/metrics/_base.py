"""What a metric must give, and what follows from that for any metric."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

from covgeo._linalg.arrays import EPSILON, Array, ArrayLike, detached, is_tensor, namespace
from covgeo._linalg.checks import finite, symmetrized
from covgeo._linalg.dispatch import in_tiles, table, tiles
from covgeo._linalg.euclidean import norm
from covgeo._linalg.factor import Points, as_points
from covgeo._linalg.iteration import TOLERANCE, Averaging, converge

_MOST_PASSES = 2000


class Metric(ABC):
    """A Riemannian metric on SPD matrices. Pass an instance wherever a metric's name is taken.

    A subclass gives `distance`, `log_map` and `exp_map`. Geodesics, means, pairwise distances,
    search, `MDM`, `KNeighborsClassifier` and `KMeans` follow. If the metric is the Frobenius
    distance in some chart, subclass `FlatMetric`.

    The functions of `covgeo.spd` call these methods with *points*: validated float64 matrices
    `.matrices`, of shapes `(..., n, n)` that broadcast, with their lower factors `.cholesky`.
    Tangent vectors and results are plain arrays.
    """

    _aliases: ClassVar[tuple[str, ...]] = ()

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    @abstractmethod
    def distance(self, A: Points, B: Points) -> Array:
        """The distances `(...)`, not squared."""

    @abstractmethod
    def log_map(self, X: Points, base: Points) -> Array:
        """The velocity at `base` of the geodesic that reaches X at time 1."""

    @abstractmethod
    def exp_map(self, V: Array, base: Points) -> Array:
        """Where the geodesic that leaves `base` with velocity V is at time 1."""

    def transport(self, V: Array, start: Points, end: Points) -> Array:
        """V carried along the geodesic from `start` to `end`."""
        raise NotImplementedError(f"{self!r} does not define parallel transport.")

    def geodesic(self, A: Points, B: Points, t: Array) -> Array:
        """The point at times `t`, which has shape `(..., 1, 1)`."""
        return self.exp_map(t * self.log_map(B, A), A)

    def _shortcut(self, A: ArrayLike, B: ArrayLike) -> Array | None:
        """The distances of a few unvalidated matrices, if there is a quick way to be sure."""
        return None

    def _prepare(self, X: Points) -> Points:
        """X with whatever is worth working out once for each point."""
        return X

    def _pairs(self, X: Points, Y: Points, rows: Array, columns: Array) -> Array:
        """The distance from X[rows[k]] to Y[columns[k]], for each k."""
        parts = tiles(X.matrices, len(rows))
        return in_tiles(lambda part: self.distance(X[rows[part]], Y[columns[part]]), parts, rows)

    def _pairwise(self, X: Points, Y: Points | None) -> Array:
        """`_table`, known to be finite."""
        distances = self._table(X, Y)
        finite(distances.max(), "A distance")
        return distances

    def _table(self, X: Points, Y: Points | None) -> Array:
        """The distances from each of the stack X to each of Y, or among X."""
        other = X if Y is None else Y

        def tile(rows: slice, columns: slice, out: Array) -> None:
            out[...] = self.distance(X[rows, None], other[None, columns])

        side = math.isqrt(tiles(X.matrices, 2**18)[0].stop)
        return table(tile, X.matrices, None if Y is None else Y.matrices, side)

    def _averaging(self) -> Averaging:
        """The first state of the search for a mean, for data that are not in one place."""
        return _FixedPoint(self)

    def _mean(
        self, X: Points, weights: Array, start: Array = None, tolerance: float = TOLERANCE
    ) -> Array:
        """The mean of a stack under weights that sum to 1. `start` is a good guess."""
        state = _FixedPoint(self, tolerance, start)
        mean = converge(state, X.detached(), detached(weights), _MOST_PASSES)
        if not is_tensor(mean):
            return mean
        from covgeo._linalg.autograd import fixed_point

        def update(centre: Array) -> Array:
            state = _FixedPoint(self, mean=centre)
            return state.advance(state.gather(X, weights)).mean

        return fixed_point(update, mean)

    def _tangent_features(self, X: Points, base: Points) -> Array:
        """Orthonormal coordinates `(N, d)` of the log map at one point."""
        raise NotImplementedError(f"{self!r} has no tangent coordinates. Subclass FlatMetric.")

    def _from_tangent_features(self, features: Array, base: Points) -> Array:
        raise NotImplementedError(f"{self!r} has no tangent coordinates. Subclass FlatMetric.")

    def _search_centre(self, X: Points) -> Points:
        """One point from which `_bounding_features` of the stack X are tight."""
        return X[0]

    def _bounding_features(self, X: Points, centre: Points) -> tuple[Array, float]:
        """Rows `(N, d)` no further apart than their points, and a bound on their rounding."""
        return namespace(X.condition).zeros_like(X.condition)[:, None], 0.0


@dataclass(frozen=True)
class _FixedPoint:
    """M ← exp(Σ w log X) at M, starting from the arithmetic mean."""

    metric: Metric
    tolerance: float = TOLERANCE
    mean: Array = None
    residual: float = math.inf
    done: bool = False

    def gather(self, X: Points, weights: Array) -> Array:
        if self.mean is None:
            return weights @ X.matrices.reshape(len(X), -1)
        base = as_points(self.mean, "The mean")
        velocities = ((part, self.metric.log_map(X[part], base)) for part in tiles(X.matrices))
        return sum(weights[part] @ V.reshape(len(V), -1) for part, V in velocities)

    def advance(self, sums: Array) -> "_FixedPoint":
        total = symmetrized(sums.reshape(math.isqrt(len(sums)), -1))
        if self.mean is None:
            return replace(self, mean=total)
        base = as_points(self.mean, "The mean")
        # Whitened, the velocity is a relative change in every direction.
        residual = float(norm(detached(base.inverse @ total @ base.inverse.mT).reshape(-1)))
        # This converges only linearly, so more than the last step remains.
        done = residual <= self.tolerance / 10 + 10 * EPSILON * float(base.condition)
        return replace(self, mean=self.metric.exp_map(total, base), residual=residual, done=done)
