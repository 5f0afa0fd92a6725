"""The affine-invariant metric: d²(P, Q) = Σ log² of the eigenvalues of P⁻¹Q (Pennec et al. 2006).

With P = F Fᵀ and Q = (F G)(F G)ᵀ, the geodesic is F (G Gᵀ)ᵗ Fᵀ, positive definite for every t.
"""

from dataclasses import replace

from covgeo._linalg.airm import airm_pairs, airm_table
from covgeo._linalg.arrays import EPSILON, Array, ArrayLike, namespace
from covgeo._linalg.dispatch import in_tiles, tiles
from covgeo._linalg.factor import Points, factor, pair_up
from covgeo._linalg.iteration import TOLERANCE, Averaging
from covgeo._linalg.karcher import FirstGuess, karcher_mean
from covgeo._linalg.pencil import relative_frame, whitened_log
from covgeo._linalg.scalar import EXP
from covgeo._linalg.shortcuts import quick_airm
from covgeo._linalg.spectral import congruence, gram, gram_log, gram_power, polar, spectral
from covgeo.spd.metrics._base import Metric
from covgeo.spd.metrics._layout import symmetric_layout


def symmetric_frame(point: Points) -> Points:
    """The point with its symmetric square root in place of the Cholesky factor."""
    turn = polar(point.cholesky)
    return replace(point, cholesky=point.cholesky @ turn.mT, inverse=turn @ point.inverse)


class AffineInvariant(Metric):
    """Invariant to every P → W P Wᵀ, such as a change of units or of montage, and to inversion."""

    _aliases = ("riemann",)

    def distance(self, A: Points, B: Points) -> Array:
        return pair_up(airm_pairs, A, B)

    def geodesic(self, A: Points, B: Points, t: Array) -> Array:
        frame, _, root = relative_frame(A, B)
        return gram(frame @ gram_power(root, t / 2))

    def log_map(self, X: Points, base: Points) -> Array:
        frame, _, root = relative_frame(base, X)
        return congruence(frame, gram_log(root))

    def exp_map(self, V: Array, base: Points) -> Array:
        return gram(base.cholesky @ spectral(congruence(base.inverse, V) / 2, EXP))

    def transport(self, V: Array, start: Points, end: Points) -> Array:
        frame, inverse, root = relative_frame(start, end)
        half = namespace(root).full((1, 1), 0.5, dtype=root.dtype, device=root.device)
        return congruence(frame @ gram_power(root, half), congruence(inverse, V))

    def _shortcut(self, A: ArrayLike, B: ArrayLike) -> Array | None:
        return quick_airm(A, B)

    def _pairs(self, X: Points, Y: Points, rows: Array, columns: Array) -> Array:
        return airm_pairs(X, Y, rows, columns)

    def _table(self, X: Points, Y: Points | None) -> Array:
        return airm_table(X, Y)

    def _averaging(self) -> Averaging:
        return FirstGuess()

    def _mean(
        self, X: Points, weights: Array, start: Array = None, tolerance: float = TOLERANCE
    ) -> Array:
        return karcher_mean(X, weights, start, tolerance)

    def _tangent_features(self, X: Points, base: Points) -> Array:
        return self._whitened_logs(X, symmetric_frame(base))

    def _from_tangent_features(self, features: Array, base: Points) -> Array:
        logs = symmetric_layout(base.order).unvectorize(features)
        return gram(symmetric_frame(base).cholesky @ spectral(logs / 2, EXP))

    def _whitened_logs(self, X: Points, base: Points) -> Array:
        def features(part: slice) -> Array:
            return symmetric_layout(X.order).vectorize(whitened_log(base[None], X[part]))

        return in_tiles(features, tiles(X.matrices), X.matrices)

    def _search_centre(self, X: Points) -> Points:
        sample = X[:: 1 + len(X) // 128]
        weights = namespace(sample.condition).ones_like(sample.condition) / len(sample)
        return factor(self._mean(sample, weights, tolerance=0.1))

    def _bounding_features(self, X: Points, centre: Points) -> tuple[Array, float]:
        """|log P - log Q| ≤ d(P, Q), tightly near the identity (Bhatia 2007)."""
        condition = float(X.condition.max() + centre.condition)
        return self._whitened_logs(X, centre), 1e-8 + X.order * EPSILON * condition
