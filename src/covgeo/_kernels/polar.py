"""The polar decomposition A = O S without singular values: the trace of S, and the rotation O.

With B the bidiagonal form of A, scaled to norm 1, and s = eᵘ,

    tr S = 1/π ∫ √s tr BᵀB (BᵀB + sI)⁻¹ du,      O = 1/π ∫ √s B (BᵀB + sI)⁻¹ du.

Both integrands follow from recurrences along the 2n - 1 entries of B in which nothing cancels.
The nodes run down from above the spectrum, and each one tells Σ s / (σ² + s), which shows when
they have passed below it.
"""

import math
import sys

from covgeo._kernels.bidiagonal import SPARE_ROWS, bidiagonalize, restore_bases, stride_for
from covgeo._kernels.jit import Indices, Kernel, Stack, StackOut, ValuesOut, Work, step
from covgeo._kernels.lanes import (
    WIDTH,
    Lanes,
    Pointer,
    any_lane,
    binade,
    out_of_line,
    scalars,
    splat,
    sqrt,
    vectors,
    where,
)
from covgeo._kernels.layout import gather, larger, pack_lane, row, scatter
from covgeo._kernels.quadrature import tail_rule

# Together these leave a relative error under 1e-15.
_STEP, _HIGHEST, _BELOW = 0.52, 2.0, 0.45
_RATIO = math.exp(-_STEP)
_TAIL_NODES, _TAIL_WEIGHTS = tail_rule(_STEP, 8, power=0.5)
_LOWEST = 1e-33  # a singular value under the root of this is rounding
_SMALLEST = sys.float_info.min


@step
def _add_trace(bands: Pointer, n: int, s: Lanes, weight: Lanes, total: Pointer) -> Lanes:
    """With z = 1 / s and D = det(I + z BᵀB), the trace is z D' / D."""
    z = 1.0 / s
    d0 = d1 = splat(1.0)
    e0 = e1 = splat(0.0)
    for first in range(0, 2 * n, 16):
        for k in range(first, min(first + 16, 2 * n)):
            w = z * bands[k] * bands[k]
            d0, d1, e0, e1 = d1, d1 + w * d0, e1, e1 + w * (d0 + e0)
        shrink = 1.0 / d1  # before it can overflow
        d0, d1, e0, e1 = d0 * shrink, splat(1.0), e0 * shrink, e1 * shrink
    total[0] += weight * sqrt(s) * e1
    return n - e1


@step
def _add_rotation(bands: Pointer, n: int, s: Lanes, weight: Lanes, out: Pointer) -> Lanes:
    """B (BᵀB + sI)⁻¹ is the real part of (G - i√s I)⁻¹, for the tridiagonal G = [[0, Bᵀ], [B, 0]].

    Rows and columns of B alternate in G. A column of its inverse falls from the diagonal by the
    ratios b / pivot, and every other entry is real.
    """
    t, stride = sqrt(s), stride_for(n)
    ratios, falls, rests = bands + 4 * n, bands + 6 * n, bands + 8 * n
    ratio = before = rest = total = splat(0.0)
    for j in range(2 * n):  # from both ends at once, so that two divisions overlap
        ratios[j], falls[j], before = ratio, -before * ratio, ratio
        ratio = bands[j] / (t + (bands[j - 1] * ratio if j else splat(0.0)))
        k = 2 * n - 1 - j
        rests[k] = rest = bands[k] * bands[k] / (t + rest)
    for i in range(n):
        j = 2 * i
        above = bands[j - 1] * ratios[j] if i else splat(0.0)
        p, q = t / (t + above + rests[j]), t / (t + bands[j] * ratios[j + 1] + rests[j + 1])
        total += q
        x, y = weight * q * ratios[j + 1], weight * p * ratios[j]  # for row i and for column i
        out[i * stride + i] += x
        for k in range(i - 1, -1, -1):
            x *= falls[2 * k + 2]
            out[i * stride + k] += x
            out[k * stride + i] += y
            y *= falls[2 * k + 1]
    return total


@step
def _add(bands: Pointer, n: int, whole: bool, s: Lanes, weight: Lanes, out: Pointer) -> Lanes:
    out_of_line()
    if whole:
        return _add_rotation(bands, n, s, weight, out)
    return _add_trace(bands, n, s, weight, out)


@step
def _integrate(bands: Pointer, n: int, whole: bool, out: Pointer) -> Lanes:
    """Add the `whole` of O to `out`, or else tr S. Returns a lower bound on the least σ."""
    s, weight = splat(_HIGHEST), splat(_STEP / math.pi)
    for k in range(len(_TAIL_NODES)):
        _add(bands, n, whole, s / _TAIL_NODES[k], weight * _TAIL_WEIGHTS[k], out)
    going = weight
    while any_lane(going > 0.0):
        s = where(going > 0.0, s * _RATIO, s)
        inside = _add(bands, n, whole, s, going, out) > _BELOW
        going = where(inside & (s > _LOWEST), going, 0.0)
    for k in range(len(_TAIL_NODES)):
        _add(bands, n, whole, s * (_RATIO * _TAIL_NODES[k]), weight * _TAIL_WEIGHTS[k], out)
    return sqrt(s)


@Kernel
def rotations(matrices: Stack, out: StackOut, rcond: ValuesOut, work: Work) -> None:
    """The O of each matrix, to within ε / `rcond`. `work` holds 2n² + 20n + 12 vectors."""
    count, n = matrices.shape[0], matrices.shape[1]
    stride = stride_for(n)
    size = (n + SPARE_ROWS) * stride
    a = vectors(work)
    o, bands = a + size, a + 2 * size
    for first in range(0, count, WIDTH):
        gather(scalars(matrices), n * n, first, count, o)
        scale = splat(_SMALLEST)
        for k in range(n * n):
            scale = larger(abs(o[k]), scale)
        scale = 1.0 / binade(scale)
        for i in range(n + SPARE_ROWS):
            for j in range(stride):
                a[i * stride + j] = o[i * n + j] * scale if max(i, j) < n else splat(0.0)
        for k in range(size):
            o[k] = 0.0
        bidiagonalize(a, n, bands)
        least = _integrate(bands, n, True, o)
        restore_bases(o, n, a, bands)
        for i in range(n):
            for j in range(n):
                a[i * n + j] = o[j * stride + i]
        scatter(a, n * n, first, count, scalars(out))
        a[0] = least
        scatter(a, 1, first, count, scalars(rcond))


@step
def _normalize(factor: Pointer, n: int) -> tuple[Lanes, Lanes]:
    """Divide a packed factor by a power of two near its norm. Returns that, and the old square."""
    square = splat(0.0)
    for i in range(n):
        part = splat(0.0)  # short sums round less
        for k in range(row(i), row(i + 1)):
            part += factor[k] * factor[k]
        square += part
    scale = binade(sqrt(square))
    reciprocal = 1.0 / scale
    for k in range(row(n)):
        factor[k] *= reciprocal
    return scale, square


@step
def _cross(left: Pointer, a: Pointer, n: int) -> None:
    """A = Lᵀ A in place, for packed L and lower triangular A, in blocks of 2 × 2."""
    stride = stride_for(n)
    for i in range(0, n, 2):
        top, low, corner = a + i * stride, a + (i + 1) * stride, left[row(i) + i]
        for j in range(0, n, 2):
            p, q, r, s = corner * top[j], corner * top[j + 1], splat(0.0), splat(0.0)
            for k in range(max(i + 1, j), n):
                x, y = left + (row(k) + i), a + (k * stride + j)
                p, q, r, s = p + x[0] * y[0], q + x[0] * y[1], r + x[1] * y[0], s + x[1] * y[1]
            top[j], top[j + 1], low[j], low[j + 1] = p, q, r, s


@Kernel
def bures_pairs(
    starts: Stack,
    ends: Stack,
    rows: Indices,
    columns: Indices,
    cancelled: float,
    out: ValuesOut,
    work: Work,
) -> None:
    """√(|L|² + |K|² - 2 tr S) with Lᵀ K = O S, for the factors starts[rows[k]], ends[columns[k]].

    It is NaN where under the share `cancelled` of the terms is left. `work` is as for `rotations`.
    """
    count, n = rows.shape[0], starts.shape[1]
    stride = stride_for(n)
    a = vectors(work)
    left = a + (n + 1) * stride
    right, bands = left + row(n), left + 2 * row(n)
    for first in range(0, count, WIDTH):
        for lane in range(WIDTH):
            k = min(first + lane, count - 1)
            pack_lane(scalars(starts) + rows[k] * n * n, n, left, lane)
            pack_lane(scalars(ends) + columns[k] * n * n, n, right, lane)
        (x, xx), (y, yy) = _normalize(left, n), _normalize(right, n)
        for i in range(n + 1):
            for j in range(stride):
                a[i * stride + j] = right[row(i) + j] if j <= i < n else splat(0.0)
        _cross(left, a, n)
        norm = bidiagonalize(a, n, bands)
        a[0] = 0.0
        _integrate(bands, n, False, a)
        square = (xx + yy) - 2.0 * (a[0] * norm) * (x * y)
        a[0] = where(square > cancelled * (xx + yy), sqrt(square), math.nan)
        scatter(a, 1, first, count, scalars(out))
