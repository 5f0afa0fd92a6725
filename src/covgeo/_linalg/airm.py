"""Affine-invariant distances between stacks of points, with their backward rule."""

import math

import numpy as np

from covgeo._kernels.pool import spans
from covgeo._linalg.arrays import Array, is_tensor, namespace
from covgeo._linalg.decompose import TRUSTED_FLATNESS, compose
from covgeo._linalg.dispatch import (
    announce,
    in_tiles,
    raw,
    results,
    table,
    takes_kernel,
    tiles,
    with_gradient,
    workspace,
)
from covgeo._linalg.euclidean import norm
from covgeo._linalg.factor import Points
from covgeo._linalg.pencil import CLOSE, log_spectrum, wide_log_spectrum

_LARGEST_KERNEL = 256


def _pairs_in_a_tile(n: int) -> int:
    """About ten milliseconds of work."""
    return max(2 * 10**8 // (n + 6) ** 3, 64)


def airm_pairs(P: Points, Q: Points, rows: Array, columns: Array) -> Array:
    """The distance from P[rows[k]] to Q[columns[k]], for each k."""
    p, q, i, j = P.raw(), Q.raw(), raw(rows), raw(columns)
    if takes_kernel(p.matrices, _LARGEST_KERNEL, len(i)):
        parts = spans(len(i), _pairs_in_a_tile(p.order) // 32 * 8)
        result = in_tiles(lambda part: _pairs_by_kernel(p, q, i[part], j[part]), parts, i)
    else:
        result = _pairs_portably(p, q, i, j)
    return with_gradient(result, lambda g: _pullback(p, q, i, j, g), P.matrices, Q.matrices)


def airm_table(P: Points, Q: Points | None) -> Array:
    """The distances from each point of P to each of Q, or among P."""
    if Q is not None and len(Q) < min(len(P), 64):  # the columns are what fills the lanes
        return airm_table(Q, P).mT
    other = P if Q is None else Q
    p, q = P.raw(), other.raw()
    xp = namespace(p.matrices)
    announce(len(p) * len(q))
    by_kernel = takes_kernel(p.matrices, _LARGEST_KERNEL, len(q))
    fill = _table_by_kernel if by_kernel else _table_portably

    def tile(rows: slice, columns: slice, out: Array) -> None:
        out[...] = fill(p[rows], q[columns], Q is None and rows == columns)

    def pullback(gradient: Array) -> list[Array]:
        if Q is None:
            gradient = xp.triu(gradient + gradient.mT, k=1)
        i, j = xp.nonzero(gradient)
        return _pullback(p, q, i, j, gradient[i, j])

    side = 1024 if is_tensor(p.matrices) else math.isqrt(_pairs_in_a_tile(p.order)) // 8 * 8
    if Q is not None and len(p) * len(q) <= side:  # a trial against a few means
        result = fill(p, q, False)
    else:
        result = table(tile, p.matrices, None if Q is None else q.matrices, side)
    return with_gradient(result, pullback, P.matrices, other.matrices)


def _kernel_arguments(P: Points, Q: Points) -> tuple[Array, ...]:
    return P.inverse, P.sizes, Q.cholesky, Q.sizes


def _pairs_by_kernel(P: Points, Q: Points, rows: Array, columns: Array) -> Array:
    from covgeo._kernels import airm

    out, indices = np.empty(len(rows)), map(np.ascontiguousarray, (rows, columns))
    airm.airm_pairs(*_kernel_arguments(P, Q), *indices, out, workspace(P.order))
    marked = ~(out >= 0)
    if marked.any():
        out[marked] = _settle(P, Q, rows[marked], columns[marked], out[marked])
    return out


def _table_by_kernel(P: Points, Q: Points, upper: bool) -> Array:
    from covgeo._kernels import airm

    out = np.zeros((len(P), len(Q)))
    airm.airm_table(*_kernel_arguments(P, Q), upper, out, workspace(P.order))
    out = np.triu(out, k=1) if upper else out
    if not out.min() >= 0:
        rows, columns = np.nonzero(~(out >= 0))
        out[rows, columns] = _settle(P, Q, rows, columns, out[rows, columns])
    return out


def _settle(P: Points, Q: Points, rows: Array, columns: Array, marks: Array) -> Array:
    """The distances of the pairs that the fast kernel marked as close or wide."""
    from covgeo._kernels import airm

    close = marks < 0
    if close.any():
        # Only the matrices that take part are copied, should the caller's be strided.
        starts, i = np.unique(rows[close], return_inverse=True)
        ends, j = np.unique(columns[close], return_inverse=True)
        stacks = P.inverse[starts], P.matrices[starts], Q.matrices[ends]
        found = np.empty(len(i))
        airm.airm_close_pairs(*map(np.ascontiguousarray, stacks), i, j, found, workspace(P.order))
        marks[close] = found
    for spectrum, chosen in (log_spectrum, close & np.isnan(marks)), (wide_log_spectrum, ~close):
        (places,) = np.nonzero(chosen)
        for part in tiles(P.matrices, len(places)):
            k = places[part]
            marks[k] = norm(spectrum(P[rows[k]], Q[columns[k]])[0])
    return marks


def _pairs_portably(P: Points, Q: Points, rows: Array, columns: Array) -> Array:
    xp = namespace(P.matrices)

    @np.errstate(all="ignore")
    def distances(part: slice) -> Array:
        """Most pairs need no eigenvectors, and those are most of the cost."""
        i, j = rows[part], columns[part]
        roots = P.inverse[i] @ Q.cholesky[j]
        products = roots @ roots.mT
        values = xp.linalg.eigvalsh(xp.where(abs(products) < 1e280, products, 0.0))
        out = norm(xp.log(values))
        doubtful = ~(
            (values[:, 0] > TRUSTED_FLATNESS * values[:, -1]) & (out > CLOSE) & (out < 300)
        )
        if doubtful.any():
            out[doubtful] = norm(log_spectrum(P[i[doubtful]], Q[j[doubtful]])[0])
        return out

    return in_tiles(distances, tiles(P.matrices, len(rows)), rows)


def _table_portably(P: Points, Q: Points, upper: bool) -> Array:
    xp = namespace(P.matrices)
    out = xp.ones((len(P), len(Q)), dtype=P.matrices.dtype, device=P.matrices.device)
    rows, columns = xp.nonzero(xp.triu(out, k=1) if upper else out)
    out[rows, columns] = _pairs_portably(P, Q, rows, columns)
    return out


def _pullback(P: Points, Q: Points, rows: Array, columns: Array, gradient: Array) -> list[Array]:
    """With R P Rᵀ = I and R Q Rᵀ = Λ, ∂d/∂P = -Rᵀ (log Λ / d) R and ∂d/∂Q = Rᵀ (log Λ / Λ d) R."""
    from covgeo._linalg.autograd import add_at

    xp = namespace(gradient)
    # Two stacks paired one to one, as in a loss, need no gathering or scattering.
    places = xp.arange(len(rows), device=rows.device)
    in_step = len(P) == len(Q) == len(rows) and ((rows == places) & (columns == places)).all()

    def pull(part: slice) -> tuple[Array, Array]:
        starts, ends = (P[part], Q[part]) if in_step else (P[rows[part]], Q[columns[part]])
        logs, bases = log_spectrum(starts, ends)
        lengths, frames = norm(logs)[:, None], bases @ starts.inverse
        weights = logs / xp.where(lengths > 0, lengths, 1.0) * gradient[part, None]
        return compose(frames, -weights), compose(frames, weights * xp.exp(-logs))

    parts = tiles(P.matrices, len(rows))
    if in_step and parts:
        pieces = zip(*results(pull, parts, gradient), strict=True)
        return [side[0] if len(side) == 1 else xp.concat(side) for side in pieces]
    totals = [
        xp.zeros(S.matrices.shape, dtype=gradient.dtype, device=gradient.device) for S in (P, Q)
    ]
    for part, pulled in zip(parts, results(pull, parts, gradient), strict=True):
        for total, indices, values in zip(totals, (rows, columns), pulled, strict=True):
            add_at(total, indices[part], values)
    return totals
