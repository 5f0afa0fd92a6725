"""The Euclidean metric: d(P, Q) = |P - Q|_F."""

from covgeo._arrays.coercion import Array
from covgeo._linalg.vectorization import symmetric_layout
from covgeo.spd.metrics._flat import FlatMetric


class Euclidean(FlatMetric):
    """Invariant to rotation. Its means swell, and its lines leave the cone outside t in [0, 1]."""

    _aliases = ("euclid",)
    _operations = ("cholesky",)
    _layout = staticmethod(symmetric_layout)

    def embed(self, points: Array) -> Array:
        return points

    def restore(self, coordinates: Array) -> Array:
        return coordinates

    def differential(self, points: Array, vectors: Array) -> Array:
        return vectors + 0 * points  # broadcast, and never the caller's own array

    def inverse_differential(self, points: Array, velocities: Array) -> Array:
        return self.differential(points, velocities)
