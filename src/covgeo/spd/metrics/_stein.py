"""The Stein divergence: d² = log det((P + Q) / 2) - log det(P Q) / 2 = Σ log cosh(l / 2).

Its square root d is a distance, though not one along geodesics (Sra 2016).
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from covgeo._arrays.checks import symmetrized
from covgeo._arrays.coercion import (
    EPSILON,
    Array,
    contiguous,
    empty,
    identity,
    is_tensor,
    like,
    namespace,
    raw,
)
from covgeo._kernels.loading import workspace
from covgeo._linalg.decompose import compose, eigen
from covgeo._linalg.factor import Points, factor
from covgeo._linalg.spectral import gram
from covgeo._runtime.routes import kernel_for
from covgeo._runtime.tiles import in_tiles, matrix_tiles, results
from covgeo.spd.metrics._airm.mean import FirstGuess
from covgeo.spd.metrics._averaging import TOLERANCE, Averaging, inner, weighted_sum
from covgeo.spd.metrics._eigenvalue_sums import EigenvalueSum, log_determinant

_LONGEST_STEP = 6.0  # in the logarithm of any eigenvalue
_FLAT = 1e-8  # under this curvature, rounding would move the mean in its eighth digit


class Stein(EigenvalueSum):
    """Invariant to every P → W P Wᵀ and to inversion. Its mean has M⁻¹ = Σ w ((M + X) / 2)⁻¹."""

    _aliases = ("logdet",)
    _operations = (*EigenvalueSum._operations, "stein_pairs")

    def _terms(self, logs: Array) -> Array:
        xp, half = namespace(logs), abs(logs) / 2
        return xp.where(half < 20, xp.log1p(2 * xp.sinh(half / 2) ** 2), half - math.log(2))

    def _coordinates(self, X: Points) -> Array:
        return log_determinant(X)

    def _quick_pairs(self, X: Points, Y: Points, rows: Array, columns: Array) -> Array:
        def portably(part: slice) -> Array:
            return log_determinant(factor((X.matrices[rows[part]] + Y.matrices[columns[part]]) / 2))

        if not is_tensor(rows) and (kernel := kernel_for("stein_pairs", X.matrices, len(rows))):
            stacks, middle = (X.matrices, Y.matrices), empty((len(rows),), X.matrices)
            kernel(*map(contiguous, (*stacks, rows, columns)), middle, workspace(X.order))
        else:
            middle = in_tiles(portably, matrix_tiles(X.matrices, len(rows)), rows)
        return middle - (X.coordinates[rows] + Y.coordinates[columns]) / 2

    def _prepare(self, X: Points) -> Points:
        return super()._prepare(replace(X, matrices=contiguous(X.matrices)))

    def _averaging(self, start: Array = None, tolerance: float = TOLERANCE) -> Averaging:
        return _Descent(None if start is None else factor(start), tolerance)

    def _mean(
        self, X: Points, weights: Array, start: Array = None, tolerance: float = TOLERANCE
    ) -> Array:
        mean = super()._mean(X.raw(), raw(weights), start, tolerance)
        if not is_tensor(weights):
            return mean
        from covgeo._linalg.implicit import fixed_point

        def update(centre: Array) -> Array:
            precision = weighted_sum(gram(factor((X.matrices + centre) / 2).inverse.mT), weights)
            return gram(factor(precision.reshape(centre.shape)).inverse.mT)

        return fixed_point(update, like(mean, weights))


class _Pull(NamedTuple):
    """Weighted sums of T = tanh(log(L⁻¹ X L⁻ᵀ) / 2), as seen from the centre L Lᵀ."""

    centre: Points
    direction: Array  # Σ w T, which vanishes at the mean
    curvature: Array  # E = Σ w (I - T²): the Hessian is at least S → (E S + S E) / 4
    cost: float
    noise: float


@dataclass(frozen=True)
class _Descent:
    """Newton's steps on the Hessian's lower bound, scaled as by Barzilai and Borwein (1988).

    The plain fixed point gains under a bit in each pass, and far less on a widely spread set.
    """

    trial: Points | None
    tolerance: float
    best: _Pull | None = None
    step: Array = None  # from the best centre to the trial
    residual: float = math.inf
    done: bool = False

    @property
    def mean(self) -> Array:
        return None if self.trial is None else self.trial.matrices

    def gather(self, X: Points, weights: Array) -> Array:
        if (centre := self.trial) is None:
            return FirstGuess().gather(X, weights)
        xp = namespace(weights)

        def tile(part: slice) -> Array:
            x, w = X[part], weights[part]
            middle = factor((x.matrices + centre.matrices) / 2)
            root = middle.inverse @ centre.cholesky
            pulls = identity(root) - root.mT @ root
            costs = log_determinant(middle) - (log_determinant(x) + log_determinant(centre)) / 2
            numbers = xp.stack([costs, middle.condition + centre.condition]) @ w
            return xp.concat([weighted_sum(pulls, w), weighted_sum(pulls @ pulls, w), numbers])

        return sum(results(tile, matrix_tiles(X.matrices), weights))

    def advance(self, sums: Array) -> "_Descent":
        if self.trial is None:
            return replace(self, trial=FirstGuess().advance(sums).trial[0])
        xp, n, best = namespace(sums), self.trial.order, self.best
        direction, squares = symmetrized(sums[:-2].reshape(2, n, n))
        cost, noise = float(sums[-2]), EPSILON * float(sums[-1])
        here = _Pull(self.trial, direction, identity(squares) - squares, cost, noise)
        if best and not cost <= best.cost + 1e-9 + 10 * noise:
            return self._moved(best, self.step / 4)
        (values,), (basis,), _ = eigen(here.curvature[None])
        values, least = xp.clip(values, EPSILON, None), max(float(values.min()), EPSILON)

        def solved(pull: Array) -> Array:
            return basis.mT @ (4 * (basis @ pull @ basis.mT) / (values + values[:, None])) @ basis

        step, length = solved(direction), inner(direction, direction) ** 0.5
        if best and (gain := inner(self.step, change := best.direction - direction)) > 0:
            step = step * min(gain / inner(change, solved(change)), 1.0)
        done = length <= self.tolerance * least / 2 + noise
        if done and least < _FLAT:
            raise ValueError(
                "The Stein mean cannot be located: the matrices fall into two halves so far apart "
                "that the divergence is flat between them. Check their units, or use 'airm'."
            )
        state = replace(self, residual=2 * length / least, done=done)
        return state if done else state._moved(here, step)

    def _moved(self, origin: _Pull, step: Array) -> "_Descent":
        logs, bases, _ = eigen(symmetrized(step)[None])
        share = _LONGEST_STEP / max(float(abs(logs).max()), _LONGEST_STEP)
        (change,) = compose(bases, namespace(logs).exp(share * logs / 2))
        trial = factor(gram(origin.centre.cholesky @ change))
        return replace(self, trial=trial, best=origin, step=share * step)
