"""Functions of symmetric matrices `(..., n, n)`, to the accuracy that their entries allow."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from covgeo._arrays.checks import Source, as_stack, diagonal, finite, symmetrized
from covgeo._arrays.coercion import Array, detached, identity, is_tensor, like, namespace, raw
from covgeo._linalg.decompose import (
    LEAST_RCOND,
    TRUSTED_LOG_RCOND,
    TRUSTED_RCOND,
    compose,
    eigen,
    gram_eigen,
    logarithm,
    needs_care,
    rotations,
    singular,
)
from covgeo._linalg.factor import Points, factor
from covgeo._linalg.frechet import Spectrum, derivative, solve_lyapunov
from covgeo._linalg.frechet import in_basis as in_basis
from covgeo._linalg.gradient import Call, Primitive, SelfAdjoint, aligned, is_tracked
from covgeo._linalg.scalar import EXP, LOG, ScalarFunction, at_most, power
from covgeo._runtime.tiles import in_tiles, matrix_tiles, results


def congruence(frame: Array, matrices: Array) -> Array:
    """F S Fᵀ, exactly symmetric."""
    return symmetrized(frame @ matrices @ frame.mT)


def gram(roots: Array) -> Array:
    """R Rᵀ, exactly symmetric."""
    return symmetrized(roots @ roots.mT)


# Takes a lower bound on the rcond of some matrices, and raises if they turn out invalid.
Validate = Callable[[float], None]


def _screened(
    quick: Callable[[Array], tuple[Array, ...]],
    trusted: float,
    stack: Array,
    validate: Validate | None,
) -> tuple[list[Array], Array]:
    """What `quick` finds for positive definite matrices, and a mask of those that need care."""
    *found, rcond = quick(stack)
    least = float(rcond.min()) if len(stack) else 1.0
    if validate:
        validate(least)
    if least > trusted:
        return found, None
    if not least > 0:  # perhaps only for asymmetry, at the precision of float32
        again = ~(rcond > 0)
        for values, better in zip((*found, rcond), quick(symmetrized(stack[again])), strict=True):
            values[again] = better
    steep = needs_care(stack, rcond, trusted)
    return found, steep if steep.any() else None


def _careful_eigen(stack: Array) -> tuple[Array, Array]:
    # Rotating the factor's rows, which carry the units, gets tiny eigenvector entries right too.
    bases, roots, _ = singular(factor(stack).cholesky, both=True)
    return roots * roots, bases


def _positive_eigen(stack: Array, validate: Validate | None = None) -> tuple[Array, Array]:
    """Eigenvalues and basis of positive definite matrices, as accurate as the entries allow."""
    (values, bases), steep = _screened(eigen, TRUSTED_RCOND, stack, validate)
    if steep is not None:
        values[steep], bases[steep] = _careful_eigen(stack[steep])
    return values, bases


def _positive_log(stack: Array, validate: Validate | None) -> Array:
    (logs,), steep = _screened(logarithm, TRUSTED_LOG_RCOND, stack, validate)
    if steep is not None:
        values, bases = _careful_eigen(stack[steep])
        logs[steep] = finite(compose(bases, LOG.value(values)), "The logarithm")
    return logs


def _mend_exponential(logs: Array, found: Array) -> Array:
    """In mixed units, eigenvectors are too coarse for the entries between loud and faint channels.

    Scaling and squaring only multiplies those by others, and so keeps their digits.
    """
    xp, variances = namespace(found), diagonal(found)
    graded = xp.max(variances, axis=-1) * TRUSTED_RCOND > xp.min(variances, axis=-1)
    if graded.any():
        from scipy.linalg import expm

        logs = symmetrized(logs[graded])
        found[graded] = symmetrized(logs.matrix_exp() if is_tensor(logs) else expm(logs))
    return found


@dataclass
class _Decomposition(Primitive):
    """Eigenvalues and bases, as constants."""

    of_stack: Callable[[Array], tuple[Array, ...]]
    constant_outputs = 2

    def compute(self, matrices: Array) -> tuple[Array, Array]:
        stack = as_stack(matrices)
        if len(stack) < 2 or len(parts := matrix_tiles(stack)) < 2:
            values, bases = self.of_stack(stack)[:2]
        else:
            found = results(lambda part: self.of_stack(stack[part])[:2], parts, stack)
            values, bases = map(namespace(stack).concat, zip(*found, strict=True))
        return values.reshape(matrices.shape[:-1]), bases.reshape(matrices.shape)


def spectrum(matrices: Array, positive: bool = True) -> Spectrum:
    decompose = _Decomposition(_positive_eigen if positive else eigen)
    return Spectrum(matrices, *decompose(detached(matrices)))


def gram_spectrum(roots: Array) -> Spectrum:
    """That of R Rᵀ, from R so that the condition number is not squared."""
    found = _Decomposition(lambda stack: gram_eigen(stack.mT))(detached(roots))
    return Spectrum(gram(roots) if is_tensor(roots) else None, *found)


def spectral(matrices: Array, function: ScalarFunction, source: Source | None = None) -> Array:
    """U f(Λ) Uᵀ. With a source, the matrices are checked to be positive definite on the way.

    The result of a function other than the logarithm can overflow, which callers check.
    """
    return _Spectral(function, source)(matrices)


@dataclass
class _Spectral(SelfAdjoint):
    function: ScalarFunction
    source: Source | None

    def compute(self, matrices: Array) -> Array:
        stack, shape, function, source = (
            as_stack(matrices),
            matrices.shape,
            self.function,
            self.source,
        )

        def validate(rcond: float) -> None:
            nonlocal source
            if source and not rcond > source.singular_below(shape[-1]):
                factor(matrices, source)  # all of them, so that the error counts every invalid one
                source = None

        def apply(part: slice) -> Array:
            if function is LOG:
                return _positive_log(stack[part], validate)
            if function.needs_positive:
                values, bases = _positive_eigen(stack[part], validate)
            else:
                values, bases, _ = eigen(stack[part])
            with np.errstate(over="ignore", invalid="ignore"):
                found = compose(bases, function.value(values))
                return _mend_exponential(stack[part], found) if function is EXP else found

        return in_tiles(apply, matrix_tiles(stack), stack).reshape(shape)

    def pushforward(self, call: Call, tangent: Array) -> Array:
        at = spectrum(call.inputs[0], self.function.needs_positive)
        return derivative(self.function, at, tangent)


def least_eigenvalue(matrices: Array) -> Array:
    """That of each symmetric matrix. Where it repeats, its gradient is that of their mean."""
    return _LeastEigenvalue()(matrices)


class _LeastEigenvalue(Primitive):
    def compute(self, matrices: Array) -> Array:
        return namespace(matrices).linalg.eigvalsh(matrices)[..., 0]

    def pullback(self, call: Call, gradient: Array) -> list[Array]:
        return [gradient[..., None, None] * self._gradient(call)]

    def pushforward(self, call: Call, tangent: Array) -> Array:
        return (tangent * self._gradient(call)).sum((-2, -1))

    def _gradient(self, call: Call) -> Array:
        """The projector on its eigenvectors, scaled to a trace of 1."""
        at = spectrum(call.inputs[0], positive=False)
        limit = at.values.amin(-1, True) + 1e-13 * abs(at.values).amax(-1, True)
        count = (at.values <= limit).sum(-1)
        return derivative(at_most, at, parameter=limit) / count[..., None, None]


class _ExpOfLogarithms(ScalarFunction):
    """The exponential, given the eigenvalues of its result in place of its argument's."""

    def loewner(self, values: Array) -> Array:
        return 1 / LOG.loewner(values)

    def second_divided_difference(self, a: Array, b: Array, c: Array) -> Array:
        return EXP.second_divided_difference(*map(LOG.value, (a, b, c)))


def log_differential(points: Array, vectors: Array, *, inverse: bool = False) -> Array:
    """The derivative of the logarithm at `points` along `vectors`, or the inverse of that map."""
    at = spectrum(points)
    if not inverse:
        return derivative(LOG, at, vectors)
    logs = derivative(LOG, at) if is_tensor(points) else None
    return derivative(_ExpOfLogarithms(*EXP), at._replace(matrices=logs), vectors)


def _normalized(roots: Array) -> tuple[Array, Array]:
    """Take out the scale, which could overflow when squared."""
    scale = namespace(roots).max(abs(detached(roots)), axis=(-2, -1), keepdims=True)
    return roots / scale, scale


def gram_log(roots: Array) -> Array:
    """log(R Rᵀ), from R so that the condition number is not squared."""
    roots, scale = _normalized(roots)
    return derivative(LOG, gram_spectrum(roots)) + 2 * namespace(scale).log(scale) * identity(roots)


def gram_power(roots: Array, exponents: Array) -> Array:
    """(R Rᵀ)ᵗ, for exponents `(..., 1, 1)` that broadcast against R. Each R is decomposed once."""
    roots, exponents = aligned(roots, exponents)
    roots, scale = _normalized(roots)
    at, fixed = gram_spectrum(roots), detached(exponents)
    result = derivative(power, at, parameter=fixed[..., 0])
    if is_tracked(exponents):
        # Aᵗ = Aˢ exp((t - s) log A), where s is t as a constant. The second factor is I, and
        # carries the derivatives in t.
        xp, change = namespace(roots), (exponents - fixed) * derivative(LOG, at)
        zero = xp.zeros_like(change)
        unit = derivative(EXP, Spectrum(change, zero[..., 0], zero + identity(zero)))
        result = symmetrized(result @ unit)
    return result * scale ** (2 * exponents)


class Polar(SelfAdjoint):
    """The O in A = S O, with the eigenvalues and basis of S."""

    constant_outputs = 2

    def decompose(self, stack: Array) -> tuple[Array, Array, Array]:
        return singular(stack, both=True)

    def compute(self, matrices: Array) -> tuple[Array, Array, Array]:
        (left, values, right), shape = self.decompose(as_stack(matrices)), matrices.shape
        return (left.mT @ right).reshape(shape), values.reshape(shape[:-1]), left.reshape(shape)

    def pushforward(self, call: Call, tangent: Array) -> Array:
        """dO = Ω O, where S Ω + Ω S = dA Oᵀ - O dAᵀ."""
        turn, values, bases = call.result
        stretch, twist = Spectrum(call.inputs[0] @ turn.mT, values, bases), tangent @ turn.mT
        return solve_lyapunov(stretch, twist - twist.mT) @ turn


def polar(matrices: Array, condition: Array) -> Array:
    """The orthogonal O in A = S O with S positive definite: the nearest one to A.

    `condition` is that of the points behind A. Where the quick method may lose more digits than
    their rounding has, as with mixed units, Jacobi's takes over.
    """
    if is_tracked(matrices):
        return Polar()(matrices)[0]
    stack = as_stack(matrices)
    turns, rcond = rotations(stack)
    # The error was never seen above a twentieth of its bound.
    sound = rcond * (1 / TRUSTED_LOG_RCOND + 100 * raw(condition).reshape(-1)) > 1
    if (steep := ~(sound & (rcond > LEAST_RCOND))).any():
        turns[steep] = Polar().compute(stack[steep])[0]
    return like(turns, matrices).reshape(matrices.shape)


def symmetric_frame(point: Points) -> Points:
    """The point with its symmetric square root in place of the Cholesky factor."""
    turn = polar(point.cholesky, point.condition)
    return replace(point, cholesky=point.cholesky @ turn.mT, inverse=turn @ point.inverse)


def lyapunov(points: Array, vectors: Array) -> Array:
    """The X with P X + X P = V."""
    return solve_lyapunov(spectrum(points), vectors)
