"""The geometry of `_arc.py` without principal vectors, for tensors that are differentiated.

Principal vectors have no derivative where angles are equal or zero, although the geodesic has one.
Here each function of the angles is a power series in a d × d matrix, and is smooth everywhere.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

from covgeo._arrays.checks import greatest
from covgeo._arrays.coercion import Array, anywhere, identity, namespace, raw
from covgeo._linalg.decompose import svd
from covgeo._linalg.gradient import Call, Primitive, total
from covgeo._linalg.lengths import slope
from covgeo._linalg.scalar import SQRT
from covgeo._linalg.spectral import Polar, spectral
from covgeo.grassmann._arc import MINOR_SERIES, angles_between

ROUNDING = 1e-12  # radians: angles that are nearer than this count as equal
_LONGEST = 1e3  # radians: the series work on squares, and keep ten digits up to here

# cos θ and sin θ / θ in powers of θ², for θ up to 1.
_COS = [(-1) ** k / math.factorial(2 * k) for k in range(11)]
_SINC = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]
# θ / sin θ in powers of (1 - cos θ) / 2, which is at most ½.
_STRETCH = list(accumulate(range(1, 60), lambda term, k: term * k / (k + 0.5), initial=1.0))


@dataclass(frozen=True)
class SmoothArc:
    """Φ(t) = start cos(t Θ) + tangent sin(t Θ) / Θ, where Θ² = tangentᵀ tangent."""

    start: Array
    tangent: Array

    @classmethod
    def between(cls, start: Array, end: Array) -> Self:
        return cls(start, _velocities(start, end)[0])

    @classmethod
    def along(cls, start: Array, velocity: Array) -> Self:
        return cls(start, velocity)

    def at(self, t: Array | float) -> Array:
        step = t * self.tangent
        cos, sinc = _cos_and_sinc(step.mT @ step)
        return self.start @ cos + step @ sinc

    def velocity(self) -> Array:
        return self.tangent

    def flow_factor(self) -> Array:
        """`Arc.flow_factor`, with each half turned back into the basis of the start."""
        squares = self.tangent.mT @ self.tangent
        cos, sinc = _cos_and_sinc(squares / 4)
        midpoint = self.start @ cos + self.tangent @ sinc / 2
        travel = self.tangent @ cos - self.start @ squares @ sinc / 2  # times Θ
        minor = _series(MINOR_SERIES, squares) / 2
        major = identity(squares) - squares @ minor
        halves = [midpoint @ spectral(major, SQRT), travel @ spectral(minor, SQRT)]
        return namespace(squares).concat(halves, axis=-1)


def _series(coefficients: Sequence[float], matrices: Array) -> Array:
    eye = identity(matrices)
    result = coefficients[-1] * eye
    for coefficient in coefficients[-2::-1]:
        result = (result @ matrices).add(eye, alpha=coefficient)
    return result


def _cos_and_sinc(squares: Array) -> tuple[Array, Array]:
    """cos Θ and sin Θ / Θ from Θ²: halve the angles, sum the series, and double them again."""
    longest = math.sqrt(greatest(raw(abs(squares).sum(-1), mapped=True)))
    if not longest <= _LONGEST:
        raise ValueError(
            f"A turn of {longest:.3g} radians is too long to differentiate accurately. "
            f"Keep it under {_LONGEST:g}, or detach the tensors."
        )
    halvings = math.ceil(math.log2(max(longest, 1.0)))
    squares = squares / 4**halvings
    cos, sinc = _series(_COS, squares), _series(_SINC, squares)
    for _ in range(halvings):
        cos, sinc, squares = cos @ cos - squares @ sinc @ sinc, sinc @ cos, 4 * squares
    return cos, sinc


class _Alignment(Polar):
    """The polar factor of a product of orthonormal bases, which is singular at a right angle."""

    def decompose(self, stack: Array) -> tuple[Array, Array, Array]:
        left, values, right = svd(stack)
        return left.mT, values, right

    def pushforward(self, call: Call, tangent: Array) -> Array:
        if anywhere(call.result[1] <= ROUNDING):
            raise ValueError(
                "The geodesic has no gradient where a principal angle is 90°, since it jumps "
                "between several shortest paths. Detach the bases, or move one of them a little."
            )
        return super().pushforward(call, tangent)


def alignment(basis: Array, reference: Array) -> Array:
    """The rotation O that brings `basis @ O` nearest to `reference`."""
    return _Alignment()(basis.mT @ reference)[0]


def _velocities(start: Array, end: Array) -> tuple[Array, Array]:
    """Those from each basis to the other, along one shortest path."""
    turn = alignment(end, start)
    end = end @ turn
    cosines = start.mT @ end
    stretch = _series(_STRETCH, (identity(cosines) - cosines) / 2)
    return (end - start @ cosines) @ stretch, (start - end @ cosines) @ stretch @ turn.mT


@dataclass
class Distance(Primitive):
    """The gradient of d²/2 in each basis is minus the velocity toward the other."""

    squared: bool

    def compute(self, A: Array, B: Array) -> Array:
        length = namespace(A).linalg.vector_norm(angles_between(A, B), axis=-1)
        return length**2 if self.squared else length

    def pullback(self, call: Call, gradient: Array) -> list[Array]:
        return [gradient[..., None, None] * side for side in self._gradients(call)]

    def pushforward(self, call: Call, *tangents: Array) -> Array:
        pairs = zip(self._gradients(call), tangents, strict=True)
        return total(*(side * each for side, each in pairs if each is not None)).sum((-2, -1))

    def _gradients(self, call: Call) -> list[Array]:
        slopes = slope(call.result * (call.result > ROUNDING), self.squared)
        return [-slopes[..., None, None] * velocity for velocity in _velocities(*call.inputs)]
