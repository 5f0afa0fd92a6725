"""The log-Euclidean metric: d(P, Q) = |log P - log Q|_F (Arsigny et al. 2007)."""

from covgeo._arrays.coercion import Array
from covgeo._linalg.scalar import EXP, LOG
from covgeo._linalg.spectral import log_differential, spectral
from covgeo._linalg.vectorization import symmetric_layout
from covgeo.spd.metrics._flat import FlatMetric


class LogEuclidean(FlatMetric):
    """Invariant to rotation, scale and inversion."""

    _aliases = ("logeuclid",)
    _layout = staticmethod(symmetric_layout)

    def embed(self, points: Array) -> Array:
        return spectral(points, LOG)

    def restore(self, coordinates: Array) -> Array:
        return spectral(coordinates, EXP)

    def differential(self, points: Array, vectors: Array) -> Array:
        return log_differential(points, vectors)

    def inverse_differential(self, points: Array, velocities: Array) -> Array:
        return log_differential(points, velocities, inverse=True)
