"""Iterations that need only sums over the data, and so run the same in memory and on a cluster."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

from covgeo._arrays.checks import symmetrized
from covgeo._arrays.coercion import EPSILON, Array, detached
from covgeo._errors import stopped_short
from covgeo._linalg.factor import Points, as_points
from covgeo._linalg.lengths import norm
from covgeo._runtime.tiles import matrix_tiles, results

TOLERANCE = 1e-9  # of a mean's residual, which has no units
TOO_UNLIKE = (
    "Float64 cannot hold it under this metric, as happens when the matrices are of very "
    "different sizes. Use 'airm', or leave out the extreme matrices."
)


class Averaging(Protocol):
    """One state of the search for a mean. States are never changed, only succeeded."""

    @property
    def mean(self) -> Array:
        """The best matrix so far."""

    @property
    def residual(self) -> float: ...

    @property
    def done(self) -> bool: ...

    def gather(self, X: Points, weights: Array) -> Array:
        """A vector of sums over some of the points. Those of disjoint sets add up."""

    def advance(self, sums: Array) -> "Averaging":
        """The next state, given the sums over all points, whose weights add up to 1."""


def converge(state: Averaging, X: Points, weights: Array, most_passes: int) -> Array:
    for _ in range(most_passes):
        state = state.advance(state.gather(X, weights))
        if state.done:
            return state.mean
    stopped_short(
        f"The mean stopped short after {most_passes} passes: its residual is {state.residual:.1e}."
    )
    return state.mean


def weighted_sum(matrices: Array, weights: Array) -> Array:
    """Σ w X of a stack, as a vector."""
    return weights @ matrices.reshape(len(matrices), -1)


@dataclass(frozen=True)
class OnePass:
    """A mean that has a closed form in some sums."""

    gather: Callable[[Points, Array], Array]
    finish: Callable[[Array], Array]
    mean: Array = None
    residual: float = 0.0
    done: bool = False

    def advance(self, sums: Array) -> "OnePass":
        return replace(self, mean=self.finish(sums), done=True)


@dataclass(frozen=True)
class FixedPoint:
    """M ← exp(Σ w log X) at M, starting from the arithmetic mean."""

    metric: Any  # with log and exp maps
    tolerance: float = TOLERANCE
    mean: Array = None
    residual: float = math.inf
    done: bool = False

    def gather(self, X: Points, weights: Array) -> Array:
        if self.mean is None:
            return weighted_sum(X.matrices, weights)
        base = as_points(self.mean, "The mean")

        def tile(part: slice) -> Array:
            return weighted_sum(self.metric.log_map(X[part], base), weights[part])

        return sum(results(tile, matrix_tiles(X.matrices), weights))

    def advance(self, sums: Array) -> "FixedPoint":
        total = symmetrized(sums.reshape(math.isqrt(len(sums)), -1))
        if self.mean is None:
            return replace(self, mean=total)
        base = as_points(self.mean, "The mean")
        # Whitened, the velocity is a relative change in every direction.
        residual = float(norm(detached(base.inverse @ total @ base.inverse.mT).reshape(-1)))
        # This converges only linearly, so more than the last step remains.
        done = residual <= self.tolerance / 10 + 10 * EPSILON * float(base.condition)
        return replace(self, mean=self.metric.exp_map(total, base), residual=residual, done=done)


def inner(a: Array, b: Array) -> float:
    """tr AᵀB."""
    return float(a.reshape(-1) @ b.reshape(-1))
