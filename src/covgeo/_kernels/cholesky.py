"""Cholesky factors and their inverses, with the evidence that validation needs."""

import math

from covgeo._kernels.jit import (
    Kernel,
    RowsOut,
    Stack,
    StackOut,
    Work,
    step,
)
from covgeo._kernels.lanes import WIDTH, Lanes, Pointer, scalars, splat, sqrt, vectors, where
from covgeo._kernels.layout import (
    gather,
    larger,
    pack_symmetric,
    row,
    scatter,
    smaller,
    unpack_lower,
)


@step
def _factor(a: Pointer, n: int, reciprocals: Pointer) -> None:
    """Packed A becomes L, by columns and two rows at a time, so that no sum waits for another."""
    for j in range(n):
        top = a + row(j)
        for i in range(n - 1, j - 1, -2):
            middle, low = a + row(max(i - 1, j)), a + row(i)  # an odd count does row j twice
            x, y = middle[j], low[j]
            for k in range(j):
                x -= middle[k] * top[k]
                y -= low[k] * top[k]
            middle[j], low[j] = x, y
        top[j] = sqrt(top[j])
        reciprocal = reciprocals[j] = 1.0 / top[j]
        for i in range(j + 1, n):
            a[row(i) + j] *= reciprocal


@step
def _invert(a: Pointer, n: int, reciprocals: Pointer, variances: Pointer) -> Lanes:
    """Packed L becomes its inverse. Returns the trace of the inverse correlation matrix."""
    trace = splat(0.0)
    for i in range(n):
        current = a + row(i)
        for j in range(0, i, 2):  # an odd i spoils the diagonal, which is written next
            column = a + row(j) + j
            x, y = -current[j] * column[0], splat(0.0)
            for k in range(j + 1, i):
                column = column + k
                x -= current[k] * column[0]
                y -= current[k] * column[1]
            current[j], current[j + 1] = x * reciprocals[i], y * reciprocals[i]
        current[i] = reciprocals[i]
        for j in range(i + 1):
            trace += current[j] * variances[j] * current[j]
    return trace


@Kernel
def cholesky(
    matrices: Stack,
    limit: float,
    factors: StackOut,
    inverses: StackOut,
    evidence: RowsOut,
    work: Work,
) -> None:
    """Factor a stack `(count, n, n)`. `work` holds 2n² + 4n vectors.

    `evidence` is `(count, 2)`: the trace of the inverse correlation matrix, and the asymmetry as
    a share of the least variance. The trace is NaN where the factorisation fails, or where a
    variance is outside 1 / limit to limit.
    """
    count, n = matrices.shape[0], matrices.shape[1]
    square = vectors(work)
    packed = square + n * n
    variances = packed + row(n)
    reciprocals, found = variances + n, variances + 2 * n
    for first in range(0, count, WIDTH):
        gather(scalars(matrices), n * n, first, count, square)
        skew = pack_symmetric(square, n, packed)
        least = most = square[0]
        for i in range(n):
            variance = variances[i] = square[i * n + i]
            least, most = smaller(variance, least), larger(variance, most)
        _factor(packed, n, reciprocals)
        unpack_lower(packed, n, square)
        scatter(square, n * n, first, count, scalars(factors))
        trace = _invert(packed, n, reciprocals, variances)
        unpack_lower(packed, n, square)
        scatter(square, n * n, first, count, scalars(inverses))
        found[0] = where((least >= 1.0 / limit) & (most <= limit), trace, math.nan)
        found[1] = skew / least
        scatter(found, 2, first, count, scalars(evidence))
