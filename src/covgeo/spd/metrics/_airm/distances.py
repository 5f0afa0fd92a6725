"""Affine-invariant distances between stacks of points.

A fast route, the kernel or LAPACK's eigenvalues, marks the pairs that it doubts: with a negative
number if they are close, and with NaN if their spectrum is wide. One careful pass takes those.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from covgeo._arrays.checks import least
from covgeo._arrays.coercion import Array, contiguous, empty, is_tensor, namespace
from covgeo._kernels.loading import WIDTH, workspace
from covgeo._linalg.decompose import TRUSTED_RCOND
from covgeo._linalg.factor import Points, table_of_pairs, table_pairs
from covgeo._linalg.gradient import Call, Looped, Primitive, is_tracked
from covgeo._linalg.lengths import norm, slope
from covgeo._runtime.pool import spans
from covgeo._runtime.routes import kernel_for
from covgeo._runtime.tiles import in_tiles, matrix_tiles, table
from covgeo.spd.metrics._airm.gradients import distance_pullback, distance_pushforward
from covgeo.spd.metrics._airm.pencil import CLOSE, log_spectrum, wide_log_spectrum


def _pairs_in_a_tile(n: int) -> int:
    """About ten milliseconds of the kernel's work."""
    return max(2 * 10**8 // (n + 6) ** 3, 64)


def airm_pairs(P: Points, Q: Points, rows: Array, columns: Array, squared: bool = False) -> Array:
    """The distance from P[rows[k]] to Q[columns[k]], for each k."""
    if is_tensor(P.matrices):
        return _Pairs(squared)(*P.arrays, *Q.arrays, rows, columns)
    return _pairs(P, Q, rows, columns, squared)


def airm_table(P: Points, Q: Points | None, squared: bool = False) -> Array:
    """The distances from each point of P to each of Q, or among P. They are those of the pairs."""
    if is_tensor(P.matrices):
        return _Pairwise(squared)(*P.arrays, *(() if Q is None else Q.arrays))
    return _table(P, Q, squared)


def _pairs(p: Points, q: Points, rows: Array, columns: Array, squared: bool = False) -> Array:
    i, j = contiguous(rows), contiguous(columns)
    kernel = kernel_for("airm_pairs", p.matrices, len(i))

    def tile(part: slice) -> Array:
        starts, ends = i[part], j[part]
        if kernel:
            out = empty((len(starts),), p.matrices)
            kernel(p.inverse, p.sizes, q.cholesky, q.sizes, starts, ends, out, workspace(p.order))
        else:
            out = _by_eigenvalues(p.inverse[starts] @ q.cholesky[ends])
        if not least(out) >= 0:
            marked = ~(out >= 0)
            out[marked] = _carefully(p, q, starts[marked], ends[marked], out[marked])
        return out

    size = _pairs_in_a_tile(p.order) // 32 * WIDTH
    result = in_tiles(tile, spans(len(i), size) if kernel else matrix_tiles(p.matrices, len(i)), i)
    return result**2 if squared else result


def _table(p: Points, Q: Points | None, squared: bool) -> Array:
    xp, q = namespace(p.matrices), p if Q is None else Q
    # The columns fill the lanes, so with only a few it is quicker to list the pairs.
    kernel = len(q) >= 3 * WIDTH and kernel_for("airm_table", p.matrices, len(q))

    def tile(rows: slice, columns: slice, block: Array) -> None:
        x, y, upper = p[rows], q[columns], Q is None and rows == columns
        out = xp.full(block.shape, -1.0, dtype=block.dtype, device=block.device)
        if kernel:
            kernel(x.inverse, x.sizes, y.cholesky, y.sizes, upper, out, workspace(p.order))
        out = xp.triu(out, k=1) if upper else out
        if not least(out) >= 0:
            i, j = xp.nonzero(~(out >= 0))
            out[i, j] = _carefully(x, y, i, j, out[i, j]) if kernel else _pairs(x, y, i, j)
        block[...] = out**2 if squared else out

    side = 1024 if is_tensor(p.matrices) else math.isqrt(_pairs_in_a_tile(p.order)) // 8 * 8
    return table(tile, p.matrices, None if Q is None else q.matrices, side)


@np.errstate(all="ignore")
def _by_eigenvalues(roots: Array) -> Array:
    """The portable route. It needs no eigenvectors, which would be most of the cost."""
    xp, products = namespace(roots), roots @ roots.mT
    values = xp.linalg.eigvalsh(xp.where(abs(products) < 1e280, products, 0.0))
    distances = norm(xp.log(values))
    sound = (values[:, 0] > TRUSTED_RCOND * values[:, -1]) & (distances < 300)
    return xp.where(sound, xp.where(distances < CLOSE, -1.0, distances), math.nan)


def _carefully(P: Points, Q: Points, rows: Array, columns: Array, marks: Array) -> Array:
    """The distances of marked pairs."""
    xp, close = namespace(marks), marks < 0
    if (count := int(close.sum())) and (
        kernel := kernel_for("airm_close_pairs", P.matrices, count)
    ):
        # Only the matrices that take part are copied, should the caller's be strided.
        (starts, i), (ends, j) = xp.unique_inverse(rows[close]), xp.unique_inverse(columns[close])
        stacks = map(contiguous, (P.inverse[starts], P.matrices[starts], Q.matrices[ends]))
        kernel(*stacks, i, j, found := empty((count,), marks), workspace(P.order))
        marks[close] = found
    for spectrum, chosen in (log_spectrum, close & ~(marks >= 0)), (wide_log_spectrum, ~close):
        (places,) = xp.nonzero(chosen)
        for part in matrix_tiles(P.matrices, len(places)):
            k = places[part]
            marks[k] = norm(spectrum(P[rows[k]], Q[columns[k]])[0])
    return marks


def _two_stacks(arrays: Sequence[Array]) -> tuple[Points, Any]:
    """The points behind the inputs of a primitive. A mirrored table has no second stack."""
    return Points(*arrays[:4]), Points(*arrays[4:8]) if len(arrays) > 4 else None


@dataclass
class _Pairs(Primitive):
    """The factors follow from the matrices, so the matrices take the whole derivative."""

    squared: bool

    def compute(self, *inputs: Array) -> Array:
        return _pairs(*_two_stacks(inputs), inputs[8], inputs[9], self.squared)

    def pullback(self, call: Call, gradient: Array) -> list[Array]:
        weights, (rows, columns) = gradient * slope(call.result, self.squared), call.inputs[8:]
        of_p, of_q = distance_pullback(*_two_stacks(call.inputs), rows, columns, weights)
        return [of_p, None, None, None, of_q]

    def pushforward(self, call: Call, *tangents: Array) -> Array:
        (P, Q), (rows, columns) = _two_stacks(call.inputs), call.inputs[8:]
        rates = distance_pushforward(P, Q, rows, columns, tangents[0], tangents[4])
        return rates * slope(call.result, self.squared)

    def mapped(self, *inputs: Array) -> Array:
        """The stacks are laid end to end, and the indices follow."""
        xp, stacks, places = namespace(inputs[0]), _two_stacks(inputs), []
        for points, indices in zip(stacks, inputs[8:], strict=True):
            count, length = points.shape
            places.append(indices + length * xp.arange(count, device=indices.device)[:, None])
        rows, columns = xp.broadcast_arrays(*places)
        P, Q = (points.stack() for points in stacks)
        return self(*P.arrays, *Q.arrays, rows.flatten(), columns.flatten()).reshape(rows.shape)


@dataclass
class _Pairwise(Looped):
    squared: bool

    def compute(self, *inputs: Array) -> Array:
        return _table(*_two_stacks(inputs), self.squared)

    def pullback(self, call: Call, gradient: Array) -> list[Array]:
        xp, (P, Q) = namespace(gradient), _two_stacks(call.inputs)
        weights = gradient * slope(call.result, self.squared, mirrored=Q is None)
        weights = xp.triu(weights + weights.mT, k=1) if Q is None else weights
        # A loss often uses few entries. But a weight of zero can still have a derivative.
        i, j = table_pairs(P, Q) if is_tracked(weights) else xp.nonzero(weights)
        of_p, of_q = distance_pullback(P, P if Q is None else Q, i, j, weights[i, j])
        return [of_p + of_q] if Q is None else [of_p, None, None, None, of_q]

    def pushforward(self, call: Call, *tangents: Array) -> Array:
        P, Q = _two_stacks(call.inputs)
        along = partial(distance_pushforward, U=tangents[0], V=tangents[0 if Q is None else 4])
        return table_of_pairs(along, P, Q) * slope(call.result, self.squared, mirrored=Q is None)
