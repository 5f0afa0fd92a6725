"""Derivatives of functions of symmetric matrices, from their eigenvalues and eigenvectors.

Eigenvectors have no derivative where eigenvalues repeat, so here they are constants. Each rule
speaks of the matrix itself, and is the same primitive one order higher.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from covgeo._arrays.checks import as_stack, symmetrized
from covgeo._arrays.coercion import Array, contiguous, empty, is_tensor, namespace
from covgeo._kernels.loading import workspace
from covgeo._linalg.decompose import compose
from covgeo._linalg.gradient import Call, Primitive, aligned, total
from covgeo._linalg.scalar import ScalarFunction
from covgeo._runtime.pool import spans
from covgeo._runtime.routes import kernel_for
from covgeo._runtime.tiles import in_tiles

_IN_CACHE = 2**14  # numbers in a tile, whose dozen temporaries then stay in the processor's cache


class Spectrum(NamedTuple):
    """Symmetric matrices Bᵀ diag(values) B."""

    matrices: Array  # only their derivatives are used, so for NumPy this may be None
    values: Array
    bases: Array

    def aligned_with(self, *others: Array) -> tuple[Array, ...]:
        """The three fields and other matrices, all with equally many batch axes."""
        if all(each.ndim == self.bases.ndim for each in others):
            return *self, *others
        bases, *rest = aligned(self.bases, *others)
        front = (None,) * (bases.ndim - self.bases.ndim)
        matrices = None if self.matrices is None else self.matrices[front]
        return matrices, self.values[front], bases, *rest


def in_basis(bases: Array, multipliers: Array, matrices: Array) -> Array:
    """Multiply matrices entry by entry in the given bases."""
    return bases.mT @ (multipliers * (bases @ matrices @ bases.mT)) @ bases


def derivative(
    function: ScalarFunction | Callable[[Array], ScalarFunction],
    at: Spectrum,
    *directions: Array,
    parameter: Array = None,
) -> Array:
    """f(A), or its first or second derivative along the symmetric parts of `directions`.

    With a constant `parameter` `(..., 1)` of the batch shape of A, f is `function(parameter)`.
    """
    if len(directions) > 2:
        raise NotImplementedError(
            "covgeo's matrix functions have first and second derivatives only, and this needs a "
            "third. The log-Euclidean maps and transport use up the first themselves."
        )
    matrices, values, bases, *vectors = at.aligned_with(*directions)
    if parameter is not None:
        parameter = parameter[(None,) * (values.ndim - parameter.ndim)]
    return _Derivative(function)(matrices, values, bases, parameter, *vectors)


@dataclass
class _Derivative(Primitive):
    """⟨G, Dᵏf(A)[E, ...]⟩ is symmetric in G and the E, so each rule is this primitive again."""

    function: ScalarFunction | Callable[[Array], ScalarFunction]

    def compute(
        self, _: Array, values: Array, bases: Array, parameter: Array, *directions: Array
    ) -> Array:
        f = self.function if isinstance(self.function, ScalarFunction) else self.function(parameter)
        if not directions:
            images, n = f.value(values), values.shape[-1]
            if images.shape != values.shape:  # each matrix has several parameters
                bases = namespace(bases).broadcast_to(bases, (*images.shape, n))
            return compose(as_stack(bases), images.reshape(-1, n)).reshape(bases.shape)
        if len(directions) == 2:
            return _second(f, values, bases, *directions)
        (vectors,), n = directions, values.shape[-1]
        tiled = parameter is None and not is_tensor(bases) and vectors.shape == bases.shape
        if not tiled or bases.size <= _IN_CACHE:
            return _first(f, values, bases, vectors)
        stacks = values.reshape(-1, n), as_stack(bases), as_stack(vectors)
        parts = spans(len(stacks[0]), _IN_CACHE // n**2)
        found = in_tiles(lambda part: _first(f, *(s[part] for s in stacks)), parts, bases)
        return found.reshape(bases.shape)

    def _along(self, call: Call, vectors: Array, place: int) -> Array:
        """The derivative in input `place` along `vectors`, which is its own adjoint."""
        others = [each for k, each in enumerate(call.inputs) if k > 3 and k != place]
        at, parameter = Spectrum(*call.inputs[:3]), call.inputs[3]
        return derivative(self.function, at, *others, vectors, parameter=parameter)

    def pullback(self, call: Call, gradient: Array) -> list[Array]:
        return [
            self._along(call, gradient, k) if wanted and k not in (1, 2, 3) else None
            for k, wanted in enumerate(call.wanted)
        ]

    def pushforward(self, call: Call, *tangents: Array) -> Array:
        return total(*(self._along(call, t, k) for k, t in enumerate(tangents) if t is not None))


def _first(f: ScalarFunction, values: Array, bases: Array, vectors: Array) -> Array:
    return symmetric_in_basis(bases, f.loewner(values), vectors)


def symmetric_in_basis(bases: Array, multipliers: Array, vectors: Array) -> Array:
    """`in_basis` on raw arrays, for symmetric multipliers and the symmetric part of `vectors`."""
    n = bases.shape[-1]
    if not (kernel := kernel_for("in_basis", bases, math.prod(bases.shape[:-2]))):
        return symmetrized(in_basis(bases, multipliers, vectors))
    inputs = bases, multipliers, vectors
    if not bases.shape == multipliers.shape == vectors.shape:
        inputs = namespace(bases).broadcast_arrays(*inputs)
    out = empty(inputs[0].shape, bases)
    kernel(*(contiguous(as_stack(each)) for each in inputs), as_stack(out), workspace(n, n * n))
    return out


def _second(f: ScalarFunction, values: Array, bases: Array, E: Array, F: Array) -> Array:
    """In the eigenbasis, entry (i, j) is Σ f[λi, λk, λj] (Eik Fkj + Fik Ekj), summed over k."""
    E, F = (bases @ symmetrized(vectors) @ bases.mT for vectors in (E, F))
    rows, half = values[..., None], 0.0
    for k in range(values.shape[-1]):
        curvature = f.second_divided_difference(rows, rows.mT, rows[..., k : k + 1, :])
        half = half + curvature * E[..., :, k : k + 1] * F[..., k : k + 1, :]
    return 2 * symmetrized(bases.mT @ half @ bases)


def solve_lyapunov(at: Spectrum, vectors: Array) -> Array:
    """The X with A X + X A = V."""
    return _Lyapunov()(*at.aligned_with(vectors))


class _Lyapunov(Primitive):
    def compute(self, _: Array, values: Array, bases: Array, vectors: Array) -> Array:
        return in_basis(bases, 1 / (values[..., :, None] + values[..., None, :]), vectors)

    def pullback(self, call: Call, gradient: Array) -> list[Array]:
        pulled, X = solve_lyapunov(Spectrum(*call.inputs[:3]), gradient), call.result
        return [-symmetrized(pulled @ X.mT + X.mT @ pulled), None, None, pulled]

    def pushforward(self, call: Call, *tangents: Array) -> Array:
        change, _, _, vectors = tangents
        if change is not None:
            change = symmetrized(change)
            vectors = total(vectors, -change @ call.result - call.result @ change)
        return solve_lyapunov(Spectrum(*call.inputs[:3]), vectors)
