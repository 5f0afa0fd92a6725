"""The derivatives of the affine-invariant distance and mean, on tensors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from covgeo._arrays.checks import symmetrized
from covgeo._arrays.coercion import Array, contiguous, empty, namespace, raw
from covgeo._errors import stopped_short
from covgeo._kernels.loading import workspace
from covgeo._linalg.decompose import TRUSTED_RCOND, compose
from covgeo._linalg.factor import Points, factor
from covgeo._linalg.frechet import derivative, in_basis
from covgeo._linalg.gradient import Call, FirstDerivative, Looped, Primitive, total
from covgeo._linalg.scalar import LOG
from covgeo._linalg.spectral import congruence, gram_spectrum
from covgeo._runtime.pool import spans
from covgeo._runtime.routes import kernel_for
from covgeo._runtime.tiles import in_tiles, matrix_tiles, results, run
from covgeo.spd.metrics._airm.mean import karcher_mean
from covgeo.spd.metrics._airm.pencil import CLOSE, log_spectrum, relative_frame, stiffness

_MOST_CONJUGATE_STEPS = 500
_GATHERED = 2**20  # numbers in the matrices that are gathered at one time


def distance_pullback(
    P: Points, Q: Points, rows: Array, columns: Array, weights: Array
) -> Sequence[Array]:
    """The gradients in P and in Q of the weighted sum of d²/2 over the pairs."""
    weights = weights[:, None, None]
    if _in_step(P, Q, rows, columns):
        return [weights * side for side in _Gradients()(*P.arrays, *Q.arrays)]
    sums = [namespace(weights).zeros_like(points.matrices) for points in (P, Q)]
    for part, sides in _by_pairs(P, Q, rows, columns):
        for k, indices in enumerate((rows, columns)):
            sums[k] = sums[k].index_add(0, indices[part], weights[part] * sides[k])
    return sums


def distance_pushforward(
    P: Points, Q: Points, rows: Array, columns: Array, U: Array, V: Array
) -> Array:
    """How d²/2 changes for each pair, as P moves along U and Q along V."""
    rates = [P.condition[:0]]
    for part, (of_p, of_q) in _by_pairs(P, Q, rows, columns):
        first = None if U is None else of_p * U[rows[part]]
        rates.append(total(first, None if V is None else of_q * V[columns[part]]).sum((1, 2)))
    return namespace(rows).concat(rates)


def _in_step(P: Points, Q: Points, rows: Array, columns: Array) -> bool:
    """Two stacks paired one to one, as in a loss, need no gathering or scattering."""
    i, j = raw(rows), raw(columns)
    places = namespace(i).arange(len(i), device=i.device)
    return len(P) == len(Q) == len(i) > 0 and bool(((i == places) & (j == places)).all())


def _by_pairs(P: Points, Q: Points, rows: Array, columns: Array) -> Iterator[tuple[slice, Any]]:
    for part in spans(len(rows), max(_GATHERED // P.order**2, len(P), len(Q))):
        yield part, _Gradients()(*P[rows[part]].arrays, *Q[columns[part]].arrays)


class _Gradients(Primitive):
    """With R P Rᵀ = I and R Q Rᵀ = Λ, d²/2 has the gradients -Rᵀ log Λ R and Rᵀ (log Λ / Λ) R."""

    def compute(self, *inputs: Array) -> tuple[Array, ...]:
        P, Q = Points(*inputs[:4]).stack(), Points(*inputs[4:]).stack()
        of_p, of_q = (empty(P.matrices.shape, P.matrices) for _ in "PQ")

        def fill(part: slice) -> None:
            _fill_gradients(P[part], Q[part], of_p[part], of_q[part])

        run(fill, matrix_tiles(P.matrices), P.matrices)
        return of_p.reshape(inputs[0].shape), of_q.reshape(inputs[0].shape)

    def mapped(self, *inputs: Array) -> tuple[Array, ...]:
        count = max(map(len, inputs))
        return self(*(values.expand(count, *values.shape[1:]) for values in inputs))

    def pushforward(self, call: Call, *tangents: Array) -> tuple[Array, Array]:
        return self._hessian(call, tangents[0], tangents[4])

    def pullback(self, call: Call, U: Array, V: Array) -> list[Array]:
        of_p, of_q = self._hessian(call, U, V)
        return [of_p, None, None, None, of_q]

    def _hessian(self, call: Call, U: Array, V: Array) -> tuple[Array, Array]:
        P, Q = Points(*call.inputs[:4]), Points(*call.inputs[4:])
        U, V = (namespace(P.matrices).zeros_like(P.matrices) if E is None else E for E in (U, V))
        return _change_of_gradient(P, Q, U, V), _change_of_gradient(Q, P, V, U)


def _fill_gradients(P: Points, Q: Points, of_p: Array, of_q: Array) -> None:
    rest: Any = slice(None)
    if kernel := kernel_for("airm_gradients", P.matrices):
        evidence, work = empty((len(P), 2), of_p), workspace(P.order, P.order**2)
        kernel(contiguous(P.inverse), contiguous(Q.cholesky), of_p, of_q, evidence, work)
        rest = ~((evidence[:, 0] > TRUSTED_RCOND) & (evidence[:, 1] >= CLOSE**2))
        if not rest.any():
            return
    logs, bases = log_spectrum(P[rest], Q[rest])
    frames, slopes = bases @ P.inverse[rest], logs * namespace(logs).exp(-logs)
    of_p[rest], of_q[rest] = compose(frames, -logs), compose(frames, slopes)


def _change_of_gradient(P: Points, Q: Points, U: Array, V: Array) -> Array:
    """That of -Wᵀ log(S) W along U and V, where W P Wᵀ = I and S = W Q Wᵀ.

    Any such W will do, so let it change by -(W U Wᵀ) W / 2.
    """
    _, W, root = relative_frame(P, Q)
    at, U, V = gram_spectrum(root), congruence(W, U), congruence(W, V)
    return congruence(W.mT, U @ derivative(LOG, at) + derivative(LOG, at, U @ at.matrices - V))


@dataclass
class Mean(Looped):
    """The mean of `(weights, *points.arrays)`.

    It is the condition that defines the mean that is differentiated, not the steps that found it.
    """

    start: Array
    tolerance: float

    def compute(self, weights: Array, *points: Array) -> Array:
        return karcher_mean(Points(*points), weights, raw(self.start), self.tolerance)

    def pullback(self, call: Call, gradient: Array) -> Sequence[Array]:
        return _MeanPullback()(gradient, call.result, *call.inputs)

    def pushforward(self, call: Call, of_weights: Array, of_points: Array, *_: Array) -> Array:
        return _MeanPushforward()(call.result, of_weights, of_points, *call.inputs)


class _Balance:
    """Σ w log(W X Wᵀ) = 0 near a raw mean, whose inverse factor is W."""

    def __init__(self, mean: Array, weights: Array, X: Points) -> None:
        self.centre, self.weights = factor(mean[None]), weights[:, None, None]
        self.parts = matrix_tiles(X.matrices)
        spectra = results(lambda part: log_spectrum(self.centre, X[part]), self.parts, weights)
        self.logs, self.bases = map(namespace(mean).concat, zip(*spectra, strict=True))

    def response(self, force: Array) -> Array:
        """The whitened step of the mean that makes up for a change of the sum."""
        hessian = self.weights * stiffness(abs(self.logs[:, :, None] - self.logs[:, None, :]))
        # Its squares must not underflow, whatever the units of the loss.
        scale = float(abs(force).max()) or 1.0
        return scale * conjugate_gradients(
            lambda v: in_basis(self.bases, hessian, v).sum(0), force / scale
        )

    def through_logs(self, vectors: Array, part: slice) -> Array:
        """The weighted change of each logarithm along whitened vectors."""
        loewner = LOG.loewner(namespace(vectors).exp(self.logs[part]))
        return self.weights[part] * in_basis(self.bases[part], loewner, vectors)


class _MeanPullback(FirstDerivative, Looped):
    def compute(self, gradient: Array, mean: Array, weights: Array, *points: Array) -> Any:
        balance = _Balance(mean, weights, Points(*points))
        response = balance.response(congruence(balance.centre.cholesky[0].mT, gradient))
        W = balance.centre.inverse
        return (compose(balance.bases, balance.logs) * response).sum((1, 2)), in_tiles(
            lambda part: W.mT @ balance.through_logs(response, part) @ W, balance.parts, weights
        )


class _MeanPushforward(FirstDerivative, Looped):
    def compute(self, mean: Array, dw: Array, dX: Array, weights: Array, *points: Array) -> Array:
        balance = _Balance(mean, weights, Points(*points))
        L, W = balance.centre.cholesky[0], balance.centre.inverse
        forces = total(
            None if dw is None else dw[:, None, None] * compose(balance.bases, balance.logs),
            None if dX is None else balance.through_logs(congruence(W, dX), slice(None)),
        )
        return congruence(L, balance.response(symmetrized(forces.sum(0))))


def conjugate_gradients(
    apply: Callable[[Array], Array], target: Array, tolerance: float = 1e-12
) -> Array:
    """The Hessian's eigenvalues lie between 1 and the spread of the points, so this is quick."""
    solution, residual, direction = 0 * target, target, target
    size = first = float((target * target).sum())
    for _ in range(_MOST_CONJUGATE_STEPS):
        if not size > tolerance**2 * first:
            return solution
        image = apply(direction)
        stride = size / float((direction * image).sum())
        solution, residual = solution + stride * direction, residual - stride * image
        size, before = float((residual * residual).sum()), size
        direction = residual + size / before * direction
    stopped_short(f"The mean's gradient stopped short: residual {(size / first) ** 0.5:.1e}.")
    return solution
