"""Divergences that are a sum of f(l) over the logarithms l of the eigenvalues of Q⁻¹P.

Each has a quick formula in traces and determinants, which cancels for close pairs. Those pairs are
done again from l, which `log_spectrum` gives to full accuracy.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from covgeo._arrays.checks import diagonal
from covgeo._arrays.coercion import Array, detached, is_tensor, namespace
from covgeo._linalg.factor import Points, factor, pair_up, table_of_pairs, table_pairs
from covgeo._linalg.gradient import Call, Primitive
from covgeo._linalg.lengths import root, squares
from covgeo._linalg.vectorization import symmetric_layout
from covgeo._runtime.tiles import in_tiles, matrix_tiles, table
from covgeo.spd.metrics._airm.pencil import log_spectrum
from covgeo.spd.metrics._divergence import Divergence

# A quick sum errs by ε times the two matrices' `_amplification`. At this share of that, it has 11
# digits. From `_FAR` on, its error is as small as what rounding the input has caused already.
_CANCELLED, _FAR = 1e-5, 0.1


def log_determinant(X: Points) -> Array:
    return 2 * namespace(X.cholesky).log(diagonal(X.cholesky)).sum(-1)


class EigenvalueSum(Divergence):
    """The value is the sum, or its square root if `_power` is 2."""

    @abstractmethod
    def _terms(self, logs: Array) -> Array:
        """f(l), without cancellation."""

    @abstractmethod
    def _coordinates(self, X: Points) -> Array:
        """What the quick formula needs of each point of a stack."""

    @abstractmethod
    def _quick_pairs(self, X: Points, Y: Points, rows: Array, columns: Array) -> Array:
        """The sums for index pairs of prepared stacks. It must be differentiable."""

    def _quick_table(self, X: Points, Y: Points, upper: bool) -> Array:
        """If `upper`, the sums are needed only above the diagonal."""
        sums, places = np.full((len(X), len(Y)), _FAR), table_pairs(X, None if upper else Y)
        sums[places] = self._quick_pairs(X, Y, *places)
        return sums

    def distance(self, A: Points, B: Points) -> Array:
        return pair_up(self._pairs, A, B)

    @np.errstate(all="ignore")
    def _prepare(self, X: Points) -> Points:
        return replace(X, coordinates=self._coordinates(X)) if X.coordinates is None else X

    @np.errstate(all="ignore")
    def _pairs(
        self, X: Points, Y: Points, rows: Array, columns: Array, squared: bool = False
    ) -> Array:
        X, Y = self._prepare(X), self._prepare(Y)

        def tile(part: slice) -> Array:
            i, j = rows[part], columns[part]
            sums = self._quick_pairs(X, Y, i, j)
            if is_tensor(sums):
                return _Mended(self)(sums, detached(X.matrices)[i], detached(Y.matrices)[j])
            return self._mended(sums, X, Y, i, j)

        return self._value(in_tiles(tile, matrix_tiles(X.matrices, len(rows)), rows), squared)

    @np.errstate(all="ignore")
    def _table(self, X: Points, Y: Points | None, squared: bool = False) -> Array:
        X = self._prepare(X)
        other = X if Y is None else self._prepare(Y)
        if is_tensor(X.matrices):
            pairs = partial(self._pairs, squared=squared)
            return table_of_pairs(pairs, X, None if Y is None else other)

        def tile(rows: slice, columns: slice, out: Array) -> None:
            x, y = X[rows], other[columns]
            sums = self._quick_table(x, y, upper=Y is None and rows == columns)
            i, j = np.nonzero(~_at_least(_FAR, sums))
            sums[i, j] = self._mended(sums[i, j], x, y, i, j)
            out[...] = self._value(sums, squared)

        side = max(min(2048 // X.order, 256), 8)
        return table(tile, X.matrices, None if Y is None else other.matrices, side)

    def _mended(self, sums: Array, X: Points, Y: Points, rows: Array, columns: Array) -> Array:
        """Raw quick sums, with those that have cancelled or overflowed done again."""
        xp = namespace(sums)
        (near,) = xp.nonzero(~_at_least(_FAR, sums))
        for part in matrix_tiles(X.matrices, len(near)):
            places = near[part]
            same = xp.all(X.matrices[rows[places]] == Y.matrices[columns[places]], axis=(1, 2))
            sums[places[same]], places = 0.0, places[~same]
            P, Q = X[rows[places]], Y[columns[places]]
            least = _CANCELLED * (_amplification(P) + _amplification(Q))
            if (doubtful := ~_at_least(least, sums[places])).any():
                logs, _ = log_spectrum(Q[doubtful], P[doubtful])
                sums[places[doubtful]] = self._terms(logs).sum(-1)
        return sums

    def _value(self, sums: Array, squared: bool) -> Array:
        if self._power == 2:
            return sums if squared else root(sums)
        return squares(sums) if squared else sums


@dataclass
class _Mended(Primitive):
    """For tensors: the careful sums, with the derivatives of the quick ones."""

    divergence: EigenvalueSum

    def compute(self, quick: Array, P: Array, Q: Array) -> Array:
        xp, sums, near = namespace(quick), quick * 1, ~_at_least(_FAR, quick)
        X, Y = (factor(xp.broadcast_to(S, (*near.shape, *S.shape[-2:]))[near]) for S in (P, Q))
        places = xp.arange(len(X), device=sums.device)
        sums[near] = self.divergence._mended(sums[near], X, Y, places, places)
        return sums

    def pullback(self, call: Call, gradient: Array) -> list[Array]:
        return [gradient]

    def pushforward(self, call: Call, tangent: Array, *_: Array) -> Array:
        return tangent


def _at_least(least: Array, sums: Array) -> Array:
    return (sums >= least) & (sums < math.inf)


def _amplification(X: Points) -> Array:
    return X.condition + abs(log_determinant(X))


class TraceSum(EigenvalueSum):
    """The sum is the inner product of a row made from P and one made from Q.

    A table is then one matrix product. `_coordinates` gives both rows of each point, `(N, 2, d)`.
    """

    _power = 1

    def _quick_pairs(self, X: Points, Y: Points, rows: Array, columns: Array) -> Array:
        return namespace(rows).linalg.vecdot(X.coordinates[rows, 0], Y.coordinates[columns, 1])

    def _quick_table(self, X: Points, Y: Points, upper: bool) -> Array:
        return X.coordinates[:, 0] @ Y.coordinates[:, 1].T


def trace_rows(X: Points) -> tuple[Array, Array]:
    """Rows for P and for P⁻¹. Those of P and of Q⁻¹ have the inner product tr(Q⁻¹P) / 2."""
    layout = symmetric_layout(X.order)
    return layout.vectorize(X.matrices) / 2, layout.vectorize(X.inverse.mT @ X.inverse)
