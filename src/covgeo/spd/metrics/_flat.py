"""Metrics that are the Frobenius distance in a chart, and all that follows from the chart."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar

import numpy as np

from covgeo._arrays.checks import finite, symmetrized
from covgeo._arrays.coercion import Array, ArrayOrTensor, like
from covgeo._linalg.factor import Points, as_points, halved_lower
from covgeo._linalg.lengths import distance_table, norm
from covgeo._linalg.spectral import gram
from covgeo._linalg.vectorization import full_layout, lower_layout
from covgeo._runtime.tiles import in_tiles, matrix_tiles
from covgeo.spd.metrics._averaging import Averaging, OnePass
from covgeo.spd.metrics._base import Metric


class FlatMetric(Metric):
    """d(P, Q) = ‖embed(P) - embed(Q)‖_F. A subclass gives the chart and its inverse.

    Distances, means, geodesics, search and every estimator follow from `embed` and `restore`.
    Log and exp maps and transport also need the two differentials. All four take and return
    float64 arrays `(..., n, n)`, or tensors if the caller passed tensors.

    Examples
    --------
    >>> from covgeo import spd
    >>> class Root(spd.FlatMetric):
    ...     def embed(self, points):
    ...         return spd.sqrtm(points)
    ...     def restore(self, coordinates):
    ...         return coordinates @ coordinates
    >>> spd.mean([[[1.0]], [[9.0]]], Root())
    array([[4.]])
    """

    _layout = staticmethod(full_layout)

    @abstractmethod
    def embed(self, points: ArrayOrTensor) -> ArrayOrTensor:
        """The coordinates of SPD matrices.

        Parameters
        ----------
        points : array of shape (..., n, n)
            Positive definite matrices.

        Returns
        -------
        array of shape (..., n, n)
            Their places in the chart, which need not be symmetric.
        """

    @abstractmethod
    def restore(self, coordinates: ArrayOrTensor) -> ArrayOrTensor:
        """The SPD matrices with these coordinates.

        Parameters
        ----------
        coordinates : array of shape (..., n, n)
            Places in the chart, such as averages of what `embed` gives.

        Returns
        -------
        array of shape (..., n, n)
            Positive definite matrices, which the caller checks.
        """

    def differential(self, points: ArrayOrTensor, vectors: ArrayOrTensor) -> ArrayOrTensor:
        """The derivative of `embed` at `points` along symmetric `vectors`.

        Parameters
        ----------
        points : array of shape (..., n, n)
            Positive definite matrices.
        vectors : array of shape (..., n, n)
            Symmetric matrices that broadcast against them.

        Returns
        -------
        array of shape (..., n, n)
            Velocities in the chart.
        """
        raise NotImplementedError(f"{self!r} needs a `differential` for this.")

    def inverse_differential(
        self, points: ArrayOrTensor, velocities: ArrayOrTensor
    ) -> ArrayOrTensor:
        """The symmetric vectors at `points` whose `differential` is `velocities`.

        Parameters
        ----------
        points : array of shape (..., n, n)
            Positive definite matrices.
        velocities : array of shape (..., n, n)
            Velocities in the chart that broadcast against them.

        Returns
        -------
        array of shape (..., n, n)
            Symmetric matrices.
        """
        raise NotImplementedError(f"{self!r} needs an `inverse_differential` for this.")

    def distance(self, A: Points, B: Points) -> ArrayOrTensor:
        return self._length(self._rows(A) - self._rows(B), A.order)

    def geodesic(self, A: Points, B: Points, t: ArrayOrTensor) -> ArrayOrTensor:
        return self.restore((1 - t) * self._embed(A) + t * self._embed(B))

    def log_map(self, X: Points, base: Points) -> ArrayOrTensor:
        return self.inverse_differential(base.matrices, self._embed(X) - self._embed(base))

    def exp_map(self, V: ArrayOrTensor, base: Points) -> ArrayOrTensor:
        return self.restore(self._embed(base) + self.differential(base.matrices, V))

    def transport(self, V: ArrayOrTensor, start: Points, end: Points) -> ArrayOrTensor:
        return self.inverse_differential(end.matrices, self.differential(start.matrices, V))

    def _embed(self, X: Points) -> Array:
        return self.embed(X.matrices)

    def _rows(self, X: Points) -> Array:
        """The coordinates, packed into rows."""
        if X.coordinates is not None:
            return X.coordinates
        stack, layout = X.stack(), self._layout(X.order)
        parts = matrix_tiles(stack.matrices)
        rows = in_tiles(lambda part: layout.pack(self._embed(stack[part])), parts, X.matrices)
        return finite(rows, f"The chart of {self!r}").reshape(*X.shape, len(layout.kept))

    def _from_rows(self, rows: Array, n: int) -> Array:
        return symmetrized(self.restore(self._layout(n).unpack(rows)))

    def _weights(self, rows: Array, n: int) -> Array:
        return like(self._layout(n).weights, rows)

    def _length(self, rows: Array, n: int, squared: bool = False) -> Array:
        return norm(rows * self._weights(rows, n), squared)

    def _prepare(self, X: Points) -> Points:
        return replace(X, coordinates=self._rows(X))

    def _pairs(
        self, X: Points, Y: Points, rows: Array, columns: Array, squared: bool = False
    ) -> Array:
        x, y, parts = self._rows(X), self._rows(Y), matrix_tiles(X.matrices, len(rows))
        return in_tiles(
            lambda s: self._length(x[rows[s]] - y[columns[s]], X.order, squared), parts, rows
        )

    def _table(self, X: Points, Y: Points | None, squared: bool = False) -> Array:
        x = self._rows(X)
        return distance_table(
            x, None if Y is None else self._rows(Y), self._weights(x, X.order), squared
        )

    def _averaging(self, start: Array = None, tolerance: float = 0) -> Averaging:
        return OnePass(self._chart_sums, self._from_chart_sums)

    def _chart_sums(self, X: Points, weights: Array) -> Array:
        """The order of the matrices travels as the last of the sums."""
        return np.append(weights @ self._rows(X), weights.sum() * X.order)

    def _from_chart_sums(self, sums: Array) -> Array:
        return self._from_rows(sums[:-1], round(sums[-1]))

    def _mean(self, X: Points, weights: Array, start: Array = None, tolerance: float = 0) -> Array:
        return self._from_rows(weights @ self._rows(X), X.order)

    def _tangent_frame(self, base: Points) -> Points:
        return self._prepare(base)

    def _tangent_features(self, X: Points, base: Points) -> Array:
        rows = self._rows(X)
        return (rows - self._rows(base)) * self._weights(rows, X.order)

    def _from_tangent_features(self, features: Array, base: Points) -> Array:
        rows = features / self._weights(features, base.order)
        return self._from_rows(self._rows(base) + rows, base.order)

    def _bounding_features(self, X: Points, centre: Points) -> tuple[Array, float]:
        return self._tangent_features(X, centre), 0.0


class CholeskyMetric(FlatMetric):
    """A flat metric whose chart is a map of the Cholesky factor to a lower triangular matrix."""

    _layout = staticmethod(lower_layout)
    _operations: ClassVar[tuple[str, ...]] = ("cholesky",)

    @abstractmethod
    def _chart(self, factors: Array) -> Array: ...

    @abstractmethod
    def _unchart(self, coordinates: Array) -> Array: ...

    @abstractmethod
    def _chart_differential(self, factors: Array, changes: Array) -> Array: ...

    @abstractmethod
    def _unchart_differential(self, factors: Array, velocities: Array) -> Array: ...

    def embed(self, points: Array) -> Array:
        return self._embed(as_points(points, "points"))

    def _embed(self, X: Points) -> Array:
        return self._chart(X.cholesky)

    def restore(self, coordinates: Array) -> Array:
        return gram(self._unchart(coordinates))

    def differential(self, points: Array, vectors: Array) -> Array:
        base = as_points(points, "points")
        change = base.cholesky @ halved_lower(base.inverse @ vectors @ base.inverse.mT)
        return self._chart_differential(base.cholesky, change)

    def inverse_differential(self, points: Array, velocities: Array) -> Array:
        factors = as_points(points, "points").cholesky
        return 2 * symmetrized(self._unchart_differential(factors, velocities) @ factors.mT)
