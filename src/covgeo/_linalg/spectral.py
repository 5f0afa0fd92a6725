"""Functions of symmetric matrices `(..., n, n)`, with their backward rules."""

from collections.abc import Callable

import numpy as np

from covgeo._linalg.arrays import Array, detached, identity, namespace
from covgeo._linalg.checks import Source, as_stack, diagonal, symmetrized
from covgeo._linalg.decompose import TRUSTED_FLATNESS, compose, eigen, gram_eigen, singular
from covgeo._linalg.dispatch import in_tiles, raw, tiles, with_gradient
from covgeo._linalg.factor import factor
from covgeo._linalg.scalar import LOG, ScalarFunction, log_curvature, power


def congruence(frame: Array, matrices: Array) -> Array:
    """F S Fᵀ, exactly symmetric."""
    return symmetrized(frame @ matrices @ frame.mT)


def gram(roots: Array) -> Array:
    """R Rᵀ, exactly symmetric."""
    return symmetrized(roots @ roots.mT)


def in_basis(bases: Array, multipliers: Array, matrices: Array) -> Array:
    """Multiply matrices entry by entry in the given bases."""
    return bases.mT @ (multipliers * (bases @ matrices @ bases.mT)) @ bases


def _positive_eigen(
    stack: Array, validate: Callable[[], object] | None = None
) -> tuple[Array, Array]:
    """Eigenvalues and basis of positive definite matrices, as accurate as the entries allow."""
    values, bases, flatness = eigen(stack)
    if (flatness > TRUSTED_FLATNESS).all():
        return values, bases
    if validate:
        validate()
    xp, variances = namespace(stack), diagonal(stack)
    # With variances alike, rounding the entries already moved the least eigenvalue as much as
    # `eigen` does. It is mixed units that the SVD of the Cholesky factor saves.
    graded = xp.max(variances, axis=1) > 30 * xp.min(variances, axis=1)
    least, most = xp.min(values, axis=1), xp.max(values, axis=1)
    steep = ~(least > xp.where(graded, TRUSTED_FLATNESS * most, TRUSTED_FLATNESS**2 * most))
    if steep.any():
        # Rotating the rows, which carry the units, gets tiny eigenvector entries right as well.
        bases[steep], roots, _ = singular(factor(stack[steep]).cholesky, both=True)
        values[steep] = roots * roots
    return values, bases


def spectral(matrices: Array, function: ScalarFunction, source: Source | None = None) -> Array:
    """U f(Λ) Uᵀ. With a source, the matrices are checked to be positive definite on the way."""
    stack, shape = as_stack(matrices), matrices.shape
    # A flat spectrum proves validity, except at the precision of half floats.
    unchecked = [source] if source else []

    def validate() -> None:
        if unchecked:
            factor(stack, source)
            unchecked.clear()

    def decompose(part: slice) -> tuple[Array, ...]:
        if function.needs_positive:
            return _positive_eigen(stack[part], validate)
        return eigen(stack[part])[:2]

    @np.errstate(over="ignore", invalid="ignore")  # callers check that the result is finite
    def apply(part: slice) -> Array:
        values, bases = decompose(part)
        return compose(bases, function.value(values))

    def pullback(gradient: Array) -> list[Array]:
        def pull(part: slice) -> Array:
            values, bases = decompose(part)
            return symmetrized(in_basis(bases, function.slopes(values), as_stack(gradient)[part]))

        return [in_tiles(pull, tiles(stack), stack).reshape(shape)]

    if source and source.singular_below(shape[-1]) > TRUSTED_FLATNESS:
        validate()
    return with_gradient(in_tiles(apply, tiles(stack), stack).reshape(shape), pullback, matrices)


def log_differential(points: Array, vectors: Array, *, inverse: bool = False) -> Array:
    """The derivative of the logarithm at `points` along `vectors`, or the inverse of that map."""
    xp, shape = namespace(raw(points)), points.shape
    values, bases = _positive_eigen(as_stack(points))
    slopes, bases = LOG.slopes(values).reshape(shape), bases.reshape(shape)

    def apply(matrices: Array) -> Array:
        return symmetrized(in_basis(bases, 1 / slopes if inverse else slopes, matrices))

    def pullback(gradient: Array) -> list[Array]:
        pulled = apply(gradient)
        along, against = (-result, pulled) if inverse else (raw(vectors), symmetrized(gradient))
        along, against = bases @ along @ bases.mT, bases @ against @ bases.mT
        rows, total = values.reshape(*shape[:-1], 1), xp.zeros_like(against)
        for k in range(shape[-1]):
            curvature = log_curvature(rows, rows.mT, rows[..., k : k + 1, :])
            total += curvature * along[..., :, k : k + 1] * against[..., k : k + 1, :]
        return [2 * congruence(bases.mT, total), pulled]

    result = apply(raw(vectors))
    return with_gradient(result, pullback, points, vectors)


def _normalized(roots: Array) -> tuple[Array, Array]:
    """Take out the scale, which could overflow when squared."""
    scale = namespace(roots).max(abs(detached(roots)), axis=(-2, -1), keepdims=True)
    return roots / scale, scale


def gram_log(roots: Array) -> Array:
    """log(R Rᵀ), from R so that the condition number is not squared."""
    roots, scale = _normalized(roots)
    stack, shape = as_stack(roots), roots.shape
    values, bases = gram_eigen(stack.mT)

    def pullback(gradient: Array) -> list[Array]:
        pulled = in_basis(bases, LOG.slopes(values), symmetrized(as_stack(gradient)))
        return [(2 * pulled @ stack).reshape(shape)]

    logarithm = with_gradient(compose(bases, LOG.value(values)).reshape(shape), pullback, roots)
    return logarithm + 2 * namespace(scale).log(scale) * identity(roots)


def gram_power(roots: Array, exponents: Array) -> Array:
    """(R Rᵀ)ᵗ, for exponents `(..., 1, 1)` that broadcast against R. Each R is decomposed once."""
    roots, scale = _normalized(roots)
    xp, n = namespace(raw(roots)), roots.shape[-1]
    shape = np.broadcast_shapes(roots.shape, exponents.shape)
    values, bases = gram_eigen(as_stack(roots).mT)
    values = xp.broadcast_to(values.reshape(roots.shape[:-1]), shape[:-1]).reshape(-1, n)
    bases = as_stack(xp.broadcast_to(bases.reshape(roots.shape), shape))
    function = power(xp.broadcast_to(raw(exponents), (*shape[:-2], 1, 1)).reshape(-1, 1))
    powers = function.value(values)

    def pullback(gradient: Array) -> list[Array]:
        gradient = symmetrized(as_stack(gradient))
        pulled = in_basis(bases, function.slopes(values), gradient).reshape(shape)
        rates = (gradient * compose(bases, powers * xp.log(values))).sum((1, 2))
        return [2 * pulled @ raw(roots), rates.reshape(*shape[:-2], 1, 1)]

    result = with_gradient(compose(bases, powers).reshape(shape), pullback, roots, exponents)
    return result * scale ** (2 * exponents)


def polar(matrices: Array) -> Array:
    """The orthogonal O in A = S O with S positive definite: the nearest one to A."""
    left, values, right = singular(as_stack(matrices), both=True)

    def pullback(gradient: Array) -> list[Array]:
        inner = left @ as_stack(gradient) @ right.mT
        turn = (inner - inner.mT) / (values[:, :, None] + values[:, None, :])
        return [(left.mT @ turn @ right).reshape(matrices.shape)]

    return with_gradient((left.mT @ right).reshape(matrices.shape), pullback, matrices)


def lyapunov(points: Array, vectors: Array) -> Array:
    """The X with P X + X P = V."""
    values, bases = _positive_eigen(as_stack(points))
    sums = (values[:, :, None] + values[:, None, :]).reshape(points.shape)

    def solve(matrices: Array) -> Array:
        return in_basis(bases.reshape(points.shape), 1 / sums, matrices)

    def pullback(gradient: Array) -> list[Array]:
        pulled = solve(gradient)
        return [-symmetrized(pulled @ result.mT + result.mT @ pulled), pulled]

    result = solve(raw(vectors))
    return with_gradient(result, pullback, points, vectors)
