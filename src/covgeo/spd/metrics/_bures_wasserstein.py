"""The Bures-Wasserstein metric: d² = tr P + tr Q - 2 tr (P^½ Q P^½)^½ (Bhatia et al. 2019).

With Cholesky factors L and K, the last trace is the sum of the singular values of Kᵀ L, which a
kernel finds. For close pairs the difference cancels. There d is the equal |L - K O|, where the
rotation O brings K nearest to L. Geodesics are straight lines from L to K O.
"""

import math
import operator
from functools import partial
from typing import NamedTuple

import numpy as np

from covgeo._arrays.checks import symmetrized
from covgeo._arrays.coercion import (
    EPSILON,
    Array,
    anywhere,
    contiguous,
    detached,
    empty,
    identity,
    is_tensor,
    like,
    namespace,
    raw,
)
from covgeo._kernels.loading import WIDTH, workspace
from covgeo._linalg.decompose import singular, singular_values
from covgeo._linalg.factor import Points, as_points, table_of_pairs
from covgeo._linalg.gradient import is_tracked
from covgeo._linalg.lengths import norm
from covgeo._linalg.ordering import in_order, log_variances
from covgeo._linalg.scalar import SQRT
from covgeo._linalg.spectral import gram, in_basis, lyapunov, polar, spectral
from covgeo._linalg.vectorization import symmetric_layout
from covgeo._runtime.routes import kernel_for
from covgeo._runtime.tiles import in_tiles, matrix_tiles, table
from covgeo.spd.metrics._base import Metric

# d² errs by about 2e-15 of the traces. Above this share of them, d has twelve digits.
_CANCELLED = 1e-3
_TRANSPORT_TOLERANCE = 1e-9
_MOST_TRANSPORT_STEPS = 2**12


def _nearest_roots(A: Points, B: Points) -> tuple[Array, Array]:
    """Square roots of A and B that are as near to each other as can be.

    Loud channels go first, or the product of the factors would round the faint ones away.
    """
    A, B, back = in_order(A, B, -log_variances(A) - log_variances(B))
    condition = namespace(A.condition).minimum(A.condition, B.condition)
    return back(A.cholesky), back(B.cholesky @ polar(B.cholesky.mT @ A.cholesky, condition))


def _gap(A: Points, B: Points) -> Array:
    """L - K O as rows. Between equal matrices it is exactly zero, but keeps its derivatives."""
    gap = operator.sub(*_nearest_roots(A, B))
    same = namespace(gap).all(A.matrices == B.matrices, axis=(-2, -1), keepdims=True)
    return (gap - detached(gap) * same).reshape(*gap.shape[:-2], A.order**2)


def _by_traces(P: Points, Q: Points, rows: Array, columns: Array) -> Array:
    """The distances of pairs from two raw stacks, or NaN where the difference cancels."""
    if kernel := kernel_for("bures_pairs", P.matrices, len(rows)):
        out, work = empty((len(rows),), P.matrices), workspace(P.order, 12 * P.order)
        kernel(P.cholesky, Q.cholesky, contiguous(rows), contiguous(columns), _CANCELLED, out, work)
        return out
    xp, L, K = namespace(rows), P.cholesky[rows], Q.cholesky[columns]
    traces = (L * L + K * K).sum((1, 2))
    squares = traces - 2 * singular_values(K.mT @ L).sum(1)
    return xp.sqrt(xp.where(squares > _CANCELLED * traces, squares, math.nan))


def _check_inside(stretch: Array) -> None:
    """A line of square roots that passes a singular one has left the cone and come back."""
    as_points(detached(stretch), "The stretch of the step", "The geodesic ends there: go less far.")


class BuresWasserstein(Metric):
    """The optimal transport distance between centred Gaussians. Invariant to rotation."""

    _aliases = ("wasserstein",)
    _operations = ("cholesky", "eigen", "compose", "singular", "bures_pairs", "rotations")

    def distance(self, A: Points, B: Points) -> Array:
        return norm(_gap(A, B))

    def _square(self, A: Points, B: Points) -> Array:
        return norm(_gap(A, B), squared=True)

    def _pairs(
        self, X: Points, Y: Points, rows: Array, columns: Array, squared: bool = False
    ) -> Array:
        if squared or is_tracked(X.matrices) or is_tracked(Y.matrices):
            return super()._pairs(X, Y, rows, columns, squared)
        P, Q, carefully = X.raw(), Y.raw(), super()._pairs

        def tile(part: slice) -> Array:
            i, j = raw(rows)[part], raw(columns)[part]
            found = _by_traces(P, Q, i, j)
            if (close := ~(found > 0)).any():
                found[close] = carefully(P, Q, i[close], j[close])
            return found

        return like(in_tiles(tile, matrix_tiles(P.matrices, len(rows)), P.matrices), rows)

    def _table(self, X: Points, Y: Points | None, squared: bool = False) -> Array:
        if is_tensor(X.matrices):
            return table_of_pairs(partial(self._pairs, squared=squared), X, Y)
        other = X if Y is None else Y

        def tile(rows: slice, columns: slice, out: Array) -> None:
            wanted = np.ones(out.shape, bool)
            i, j = np.nonzero(np.triu(wanted, 1) if Y is None and rows == columns else wanted)
            out[i, j] = self._pairs(X[rows], other[columns], i, j)

        side = max(64 // X.order, 1) * WIDTH
        return table(tile, X.matrices, None if Y is None else Y.matrices, side)

    def geodesic(self, A: Points, B: Points, t: Array) -> Array:
        first, last = _nearest_roots(A, B)
        root = (1 - t) * first + t * last
        if anywhere((t < 0) | (t > 1)):
            _check_inside(symmetrized(first.mT @ root))
        return gram(root)

    def log_map(self, X: Points, base: Points) -> Array:
        first, last = _nearest_roots(base, X)
        return 2 * symmetrized((last - first) @ first.mT)

    def exp_map(self, V: Array, base: Points) -> Array:
        stretch = identity(V) + symmetrized(lyapunov(base.matrices, V))
        _check_inside(stretch)
        return gram(stretch @ base.cholesky)

    def transport(self, V: Array, start: Points, end: Points) -> Array:
        """There is no closed form, so the equation of parallel transport is integrated.

        Along the line R(t) of roots, V lifts to Y = S R with V = Y Rᵀ + R Yᵀ and S symmetric. Y
        changes only by a turn of the root: Y' = R K, where RᵀR K + K RᵀR = YᵀR' - R'ᵀY is skew.
        """
        first, last = _nearest_roots(start, end)
        velocity = last - first

        def rate(t: float, lift: Array) -> Array:
            root, twist = first + t * velocity, lift.mT @ velocity
            return root @ lyapunov(gram(root.mT), twist - twist.mT)

        def integrate(steps: int) -> Array:
            lift = lyapunov(start.matrices, V) @ first
            # Steps crowd toward the ends, where a root can be near to singular.
            times = (1 - np.cos(np.linspace(0, math.pi, steps + 1))) / 2
            for t, h in zip(times[:-1].tolist(), np.diff(times).tolist(), strict=True):
                a = rate(t, lift)
                b = rate(t + h / 2, lift + h / 2 * a)
                c = rate(t + h / 2, lift + h / 2 * b)
                lift = lift + h / 6 * (a + 2 * b + 2 * c + rate(t + h, lift + h * c))
            return lift

        steps, coarse = 8, integrate(4)
        lift, settled = coarse, namespace(V).zeros_like(coarse[..., :1, :1]) > 0
        while True:
            fine = integrate(steps)
            change, size = (abs(detached(Y)).sum((-2, -1)) for Y in (fine - coarse, fine))
            # Each vector keeps the first result that passes, however many steps the others need.
            lift = namespace(V).where(settled, lift, fine + (fine - coarse) / 15)  # order four
            settled = settled | (change <= 15 * _TRANSPORT_TOLERANCE * size)[..., None, None]
            if settled.all():
                return 2 * symmetrized(lift @ last.mT)
            if steps == _MOST_TRANSPORT_STEPS:
                raise ValueError(
                    "Bures-Wasserstein transport did not converge: the geodesic passes too near "
                    "to singular matrices. Try regularize(start) and regularize(end)."
                )
            steps, coarse = 2 * steps, fine

    def _tangent_frame(self, base: Points) -> "_Eigenframe":
        bases, roots, _ = singular(base.cholesky[None], both=True)
        return _Eigenframe(base, bases[0], (2 * (roots**2 + roots.mT**2)) ** -0.5)

    def _bounding_features(self, X: Points, centre: Points) -> tuple[Array, float]:
        """|P^½ - Q^½| ≤ √2 d(P, Q) (Araki and Yamagami 1981)."""
        rows = symmetric_layout(X.order).vectorize(spectral(X.matrices, SQRT)) / math.sqrt(2)
        return rows, math.sqrt(EPSILON) * float(norm(rows).max())


class _Eigenframe(NamedTuple):
    base: Points
    bases: Array  # its eigenvectors
    lengths: Array  # of each entry in them: 1 / √(2λi + 2λj)

    def coordinates(self, vectors: Array) -> Array:
        scaled = in_basis(self.bases, self.lengths, vectors)
        return symmetric_layout(self.base.order).vectorize(scaled)

    def vectors(self, coordinates: Array) -> Array:
        scaled = symmetric_layout(self.base.order).unvectorize(coordinates)
        return symmetrized(in_basis(self.bases, 1 / self.lengths, scaled))
