"""Householder reduction of square matrices to upper bidiagonal form, and the way back.

Unlike the tridiagonal form of AᵀA, this does not square the condition number. A matrix of order n
has `stride_for(n)` vectors to a row, and spare rows of zeros below it.
"""

from covgeo._kernels.jit import step
from covgeo._kernels.lanes import Lanes, Pointer, copysign, out_of_line, splat, sqrt, where

SPARE_ROWS = 3
_NEGLIGIBLE = 1e-280  # a squared norm whose reciprocal could overflow


@step
def stride_for(n: int) -> int:
    """Over n, and odd so that a column does not crowd into one set of the cache."""
    return (n + 1) | 1


@step
def _reflector(head: Pointer, square: Lanes) -> tuple[Lanes, Lanes]:
    """Turn a vector of this squared norm into u. Returns its image under I - β u uᵀ, and β."""
    first = head[0]
    norm = copysign(sqrt(square), first)
    head[0] = first + norm
    return -norm, where(square > _NEGLIGIBLE, 1.0 / (square + first * norm), 0.0)


@step
def bidiagonalize(a: Pointer, n: int, bands: Pointer) -> Lanes:
    """Reduce A to B, and return |B|, by which `bands` is divided. It has room for 6n vectors.

    `bands[2k]` is B[k, k] and `bands[2k + 1]` is B[k, k + 1]. The β of the reflector that made each
    lies 2n further on, and its u is in A, from that entry down or to the right.
    """
    out_of_line()
    stride = stride_for(n)
    betas, y, z = bands + 2 * n, bands + 4 * n, bands + 5 * n
    # y is the next column below its diagonal, times the rows there. It is gathered while they are
    # updated, so that a step passes over the matrix once.
    for j in range(n):
        y[j] = 0.0
    for i in range(1, n):
        for j in range(n):
            y[j] += a[i * stride] * a[i * stride + j]
    for k in range(n):
        v = a + k * stride
        bands[2 * k], beta = _reflector(v + k, v[k] * v[k] + y[k])
        square = overlap = splat(0.0)
        for j in range(k + 1, n):
            z[j], y[j] = beta * (y[j] + v[k] * v[j]), 0.0
            v[j] -= v[k] * z[j]
            square += v[j] * v[j]
        bands[2 * k + 1], gamma = _reflector(v + (k + 1), square)
        betas[2 * k], betas[2 * k + 1] = beta, gamma
        for j in range(k + 1, n):
            overlap += z[j] * v[j]
        for i in range(k + 1, n, 2):
            top, low = a + i * stride, a + (i + 1) * stride
            u0, u1 = top[k], low[k]
            x0 = x1 = splat(0.0)
            for j in range(k + 1, n):
                x0 += top[j] * v[j]
                x1 += low[j] * v[j]
            x0, x1 = gamma * (x0 - u0 * overlap), gamma * (x1 - u1 * overlap)
            c0 = top[k + 1] - u0 * z[k + 1] - x0 * v[k + 1] if i > k + 1 else splat(0.0)
            c1 = low[k + 1] - u1 * z[k + 1] - x1 * v[k + 1]
            for j in range(k + 1, n):
                zj, vj = z[j], v[j]
                p, q = top[j] - u0 * zj - x0 * vj, low[j] - u1 * zj - x1 * vj
                top[j], low[j], y[j] = p, q, y[j] + c0 * p + c1 * q
    square = splat(_NEGLIGIBLE)
    for k in range(2 * n):
        square += bands[k] * bands[k]
    norm = sqrt(square)
    for k in range(2 * n):
        bands[k] /= norm
    return norm


@step
def _reflect_rows(x: Pointer, n: int, reflectors: Pointer, shift: int, betas: Pointer) -> None:
    """Apply to each row of X the reflectors in the rows k of a matrix, from column k + `shift`."""
    out_of_line()
    stride = stride_for(n)
    for i in range(0, n, 4):
        r0 = x + i * stride
        r1, r2, r3 = r0 + stride, r0 + 2 * stride, r0 + 3 * stride
        for k in range(n - 1 - shift, -1, -1):
            u, beta = reflectors + k * stride, betas[2 * k + shift]
            a = b = c = d = splat(0.0)
            for j in range(k + shift, n):
                uj = u[j]
                a, b, c, d = a + r0[j] * uj, b + r1[j] * uj, c + r2[j] * uj, d + r3[j] * uj
            a, b, c, d = a * beta, b * beta, c * beta, d * beta
            for j in range(k + shift, n):
                uj = u[j]
                r0[j] -= a * uj
                r1[j] -= b * uj
                r2[j] -= c * uj
                r3[j] -= d * uj


@step
def _turn_over(a: Pointer, n: int) -> None:
    out_of_line()
    stride = stride_for(n)
    for i in range(n):
        for j in range(i):
            a[i * stride + j], a[j * stride + i] = a[j * stride + i], a[i * stride + j]


@step
def restore_bases(x: Pointer, n: int, a: Pointer, bands: Pointer) -> None:
    """X becomes (U X Vᵀ)ᵀ, where A was U B Vᵀ. This uses A up."""
    _reflect_rows(x, n, a, 1, bands + 2 * n)
    _turn_over(x, n)
    _turn_over(a, n)
    _reflect_rows(x, n, a, 0, bands + 2 * n)
