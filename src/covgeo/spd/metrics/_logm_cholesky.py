"""The metric whose chart is the matrix logarithm of the Cholesky factor."""

from covgeo._arrays.coercion import Array
from covgeo._linalg.triangular import differential, triangular_exp, triangular_log
from covgeo.spd.metrics._flat import CholeskyMetric


class LogmCholesky(CholeskyMetric):
    """Invariant to scale, unlike Lin's metric, with which it is often confused."""

    _operations = ("cholesky", "triangular_root")

    def _chart(self, factors: Array) -> Array:
        return triangular_log(factors)

    def _unchart(self, coordinates: Array) -> Array:
        return triangular_exp(coordinates)

    def _chart_differential(self, factors: Array, changes: Array) -> Array:
        return differential(triangular_log, factors, changes)

    def _unchart_differential(self, factors: Array, velocities: Array) -> Array:
        return differential(triangular_exp, triangular_log(factors), velocities)
