"""Orthonormal tangent coordinates for a metric that states no inner product.

A geodesic has constant speed, so |V| = d(P, exp(hV)) / h exactly, for any short step h. The lengths
of the basis vectors and of their pairwise sums then give the Gram matrix, by polarisation.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from covgeo._arrays.coercion import Array
from covgeo._linalg.factor import Points, as_points
from covgeo._linalg.spectral import congruence, symmetric_frame
from covgeo._linalg.vectorization import symmetric_layout
from covgeo._runtime.tiles import in_tiles, matrix_tiles

_STEP = 0.125  # as a relative change of P: inside the cone, and far above rounding
_LARGEST_ORDER = 64  # it takes n⁴/8 distances, which is two million here


class MeasuredFrame(NamedTuple):
    """Coordinates G^½ vec(P^-½ V P^-½), where G is the metric's Gram matrix in those entries."""

    base: Points
    whitening: Points  # the base, with its symmetric root as its factor
    root: Array  # G^½

    @classmethod
    def at(cls, base: Points, metric: Any) -> Self:
        if base.order > _LARGEST_ORDER:
            raise ValueError(
                f"The tangent space of {metric!r} is measured with n⁴/8 distances, too many above "
                f"order {_LARGEST_ORDER}. Use fewer channels, or a FlatMetric or built-in metric."
            )
        whitening, layout = symmetric_frame(base), symmetric_layout(base.order)
        axes = congruence(whitening.cholesky, layout.unvectorize(np.eye(len(layout.kept))))
        rows, columns = np.triu_indices(len(axes))

        def squared_lengths(part: slice) -> Array:
            ends = metric.exp_map(_STEP * (axes[rows[part]] + axes[columns[part]]), base)
            return (metric.distance(as_points(ends, "exp_map"), base) / _STEP) ** 2

        sums = np.empty((len(axes), len(axes)))
        found = in_tiles(squared_lengths, matrix_tiles(axes, len(rows)), axes)
        sums[rows, columns] = sums[columns, rows] = found
        own = sums.diagonal() / 4
        advice = "Its distance and exp_map disagree, or the channels are in very different units."
        gram = as_points(
            (sums - own - own[:, None]) / 2, f"The inner product of {metric!r}", advice
        )
        return cls(base, whitening, symmetric_frame(gram).cholesky)

    def coordinates(self, vectors: Array) -> Array:
        whitened = congruence(self.whitening.inverse, vectors)
        return symmetric_layout(self.base.order).vectorize(whitened) @ self.root

    def vectors(self, coordinates: Array) -> Array:
        entries = np.linalg.solve(self.root.T, coordinates.T).T
        whitened = symmetric_layout(self.base.order).unvectorize(entries)
        return congruence(self.whitening.cholesky, whitened)
