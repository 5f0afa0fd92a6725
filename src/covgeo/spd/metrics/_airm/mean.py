"""The affine-invariant mean: the M at which Σ w log(M^-½ X M^-½) vanishes.

The iterate is the Cholesky factor L of M, and a step S moves it to that of L exp(S) Lᵀ. Whitening
by L takes the units out of everything, and its frame turns so little from step to step that L-BFGS
applies as it is. That starts from the model of the Hessian in `curvature.py`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from covgeo._arrays.checks import symmetrized
from covgeo._arrays.coercion import EPSILON, Array, contiguous, identity, namespace
from covgeo._kernels.loading import WIDTH, workspace
from covgeo._linalg.decompose import TRUSTED_LOG_RCOND
from covgeo._linalg.factor import Points, condition_of, factor, triangular_inverse
from covgeo._linalg.spectral import gram
from covgeo._runtime.routes import kernel_for
from covgeo._runtime.tiles import matrix_tiles, results
from covgeo.spd.metrics._airm.curvature import Piece, hessian_model, typical_stiffness
from covgeo.spd.metrics._airm.pencil import whitened_log
from covgeo.spd.metrics._averaging import TOLERANCE, Averaging, converge, inner, weighted_sum

_MOST_PASSES = 200
_MEMORY = 10
_MODELLED_PASSES = 2  # after that, the Hessian hardly changes
_SHORT_STEP = 0.3  # and after a step as short as this, even the first model holds
_LONGEST_STEP = 12.0  # so that the Cholesky factor of exp(S) keeps its digits

Operator = Callable[[Array], Array]


class _Pull(NamedTuple):
    """Weighted sums over the points, as seen from a centre."""

    centre: Points
    direction: Array  # Σ w log(L⁻¹ X L⁻ᵀ), whose length bounds the distance to the mean
    cost: float  # Σ w d²
    stiffness: float  # a typical eigenvalue of the Hessian
    condition: float  # of the points and the centre: ε times this is the direction's noise


@dataclass(frozen=True)
class FirstGuess:
    """The average of the points scaled to one determinant, times their typical size."""

    tolerance: float = TOLERANCE
    mean, residual, done = None, math.inf, False

    def gather(self, X: Points, weights: Array) -> Array:
        def tile(part: slice) -> Array:
            xp, x, w = namespace(weights), X[part], weights[part]
            return xp.concat([weighted_sum(x.matrices, w / x.sizes), (w @ xp.log(x.sizes))[None]])

        return sum(results(tile, matrix_tiles(X.matrices), weights))

    def advance(self, sums: Array) -> "Descent":
        return Descent(factor(_guess(sums)[None]), self.tolerance)


def _guess(sums: Array) -> Array:
    return sums[:-1].reshape(math.isqrt(len(sums)), -1) * math.exp(sums[-1])


@dataclass(frozen=True)
class Descent:
    """L-BFGS with backtracking. `trial` is the centre, a stack of one, to be measured next."""

    trial: Points
    tolerance: float = TOLERANCE
    models_due: int = 0  # only for points that are all in memory, where the model can stay
    logs: Array = None  # if given, each pass leaves its logarithms here
    hessian: Operator | None = None
    best: _Pull | None = None
    step: Array = None  # from the best centre to the trial
    history: tuple[tuple[Array, Array], ...] = ()  # steps, with the changes of gradient
    done: bool = False

    @property
    def mean(self) -> Array:
        """The last step is too short to need checking, but the logarithms are from before it."""
        stepped = self.done and self.logs is None
        return (self.best.centre if self.best and not stepped else self.trial).matrices[0]

    @property
    def residual(self) -> float:
        return _length(self.best.direction) if self.best else math.inf

    def gather(self, X: Points, weights: Array) -> Any:
        xp, n = namespace(weights), X.order

        def tile(part: slice) -> tuple[Array, Piece | None]:
            logs, w = whitened_log(self.trial, X[part]), weights[part]
            if self.logs is not None:
                self.logs[part] = logs
            rows = logs.reshape(-1, n * n)
            squares, traces = xp.linalg.vecdot(rows, rows), rows[:, :: n + 1].sum(1)
            variances = abs(squares / n - (traces / n) ** 2)
            each = squares, typical_stiffness(variances), X.condition[part] + self.trial.condition
            sums = xp.concat([w @ rows, xp.concat(each).reshape(3, -1) @ w])
            return sums, Piece.of(logs, variances, w) if self.models_due else None

        sums, pieces = zip(*results(tile, matrix_tiles(X.matrices), weights), strict=True)
        return (sum(sums), pieces) if self.models_due else sum(sums)

    def advance(self, sums: Any) -> "Descent":
        sums, pieces = sums if self.models_due else (sums, None)
        n, state = self.trial.order, self
        here = _Pull(self.trial, symmetrized(sums[:-3].reshape(n, n)), *map(float, sums[-3:]))
        done = _length(here.direction) <= self.tolerance + EPSILON * here.condition
        if done:
            state = replace(self, hessian=None, history=(), done=True)
        elif self.best and not self._gains(here, self.best):
            shorter = self.step / 2
            return replace(self, trial=_move(self.best.centre, shorter)[0], step=shorter)
        elif pieces:
            state = replace(self, hessian=hessian_model(pieces, n), models_due=self.models_due - 1)
        elif self.best and inner(self.step, change := self.best.direction - here.direction) > 0:
            state = replace(self, history=(*self.history[1 - _MEMORY :], (self.step, change)))
        trial, step = _move(here.centre, _quasi_newton_step(here, state.hessian, state.history))
        if state.models_due and _length(_traceless(step)) < _SHORT_STEP:
            state = replace(state, models_due=0)
        return replace(state, trial=trial, best=here, step=step)

    def _gains(self, here: _Pull, best: _Pull) -> bool:
        # Near the end the cost is too flat to compare, and the gradient has to decide.
        slack = 1e-9 + EPSILON * here.condition if _length(here.direction) < self.residual else 0
        return here.cost <= best.cost * (1 + slack)


def _length(a: Array) -> float:
    return math.sqrt(inner(a, a))


def _traceless(a: Array) -> Array:
    return a - a.trace() / len(a) * identity(a)


def _quasi_newton_step(
    here: _Pull, hessian: Operator | None, history: tuple[tuple[Array, Array], ...]
) -> Array:
    """L-BFGS's two loops, around the two steps of conjugate gradients that a model repays."""
    rest, shares = here.direction, []
    for earlier, change in reversed(history):
        shares.append(inner(earlier, rest) / inner(earlier, change))
        rest = rest - shares[-1] * change
    heading = _traceless(rest)
    step, rest = rest - heading, heading  # along the identity, the Hessian is 1
    # Within a fiftieth, what remains is about the error of the model itself.
    enough, stride = max(TOLERANCE**2, 4e-4 * inner(rest, rest)), 1 / here.stiffness
    for _ in range(2):
        if hessian and (left := inner(rest, rest)) > enough:
            image = hessian(heading)
            stride = left / inner(heading, image)
            step, rest = step + stride * heading, rest - stride * image
            heading = rest + inner(rest, rest) / left * heading
    step = step + stride * heading  # a further step, whose length is guessed
    for earlier, change in history:
        step = step + (shares.pop() - inner(change, step) / inner(earlier, change)) * earlier
    return step


def _move(centre: Points, step: Array) -> tuple[Points, Array]:
    """The centre after a step, and that step, which is shortened if it is very long."""
    eye, growth = identity(step), float(step.trace()) / len(step)
    length = _length(step - growth * eye)
    share = _LONGEST_STEP / max(length, _LONGEST_STEP)
    # Any curve that starts along the step will do, so a cubic serves as the exponential.
    squarings = 1 + max(math.ceil(math.log2(share * length + 1e-9)), 0)
    small = (step - growth * eye) * (share / 2**squarings)
    change = eye + small @ (eye + small @ (eye / 2 + small / 6))
    for _ in range(squarings):
        change = change @ change
    lower = namespace(step).linalg.cholesky(change[None]) * math.exp(share * growth / 2)
    frame, inverse = centre.cholesky @ lower, triangular_inverse(lower) @ centre.inverse
    matrices = gram(frame)
    return Points(matrices, frame, inverse, condition_of(matrices, inverse)), share * step


def first_state(start: Array, tolerance: float) -> Averaging:
    return FirstGuess(tolerance) if start is None else Descent(factor(start[None]), tolerance)


def mean_in_one_call(X: Points, weights: Array, start: Array, tolerance: float) -> Array | None:
    """The mean of a small raw stack by its kernel, unless that has no route or has a doubt."""
    count, n = len(X), X.order
    if not (kernel := kernel_for("karcher_mean", X.matrices)):
        return None
    mean = _guess(FirstGuess().gather(X, weights)) if start is None else contiguous(start * 1.0)
    tolerance += EPSILON * float(weights @ X.condition)
    work = workspace(n, (count // WIDTH + 3) * n * n + 2 * (n + 12) ** 2)
    limits = TRUSTED_LOG_RCOND, tolerance, _MOST_PASSES
    return (
        mean if kernel(contiguous(X.cholesky), contiguous(weights), *limits, mean, work) else None
    )


def mean_by_passes(
    X: Points, weights: Array, start: Array, tolerance: float, logs: Array = None
) -> Array:
    """The same for any raw stack. `logs` receives those of X, whitened by the mean's factor."""
    start = _guess(FirstGuess().gather(X, weights)) if start is None else start
    state = Descent(factor(start[None]), tolerance, _MODELLED_PASSES, logs)
    return converge(state, X, weights, _MOST_PASSES)


def karcher_mean(X: Points, weights: Array, start: Array, tolerance: float) -> Array:
    """The mean of a raw stack under weights that sum to 1. `start` is a good guess, or None."""
    mean = mean_in_one_call(X, weights, start, tolerance)
    return mean_by_passes(X, weights, start, tolerance) if mean is None else mean
