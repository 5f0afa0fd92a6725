"""Householder reduction of packed symmetric matrices to tridiagonal form."""

from covgeo._kernels.jit import step
from covgeo._kernels.lanes import Pointer, copysign, splat, sqrt, where
from covgeo._kernels.layout import row

_NEGLIGIBLE = 1e-280  # a squared norm whose reciprocal could overflow


@step
def _update_and_multiply(
    a: Pointer, m: int, v: Pointer, w: Pointer, u: Pointer, p: Pointer
) -> None:
    """A -= v wᵀ + w vᵀ and then p = A u, in one pass over the first m rows, two at a time."""
    if m & 1:
        a[0] -= 2.0 * v[0] * w[0]
        p[0] = a[0] * u[0]
    for i in range(m & 1, m, 2):
        top = a + row(i)
        low = top + (i + 1)
        v0, w0, u0, v1, w1, u1 = v[i], w[i], u[i], v[i + 1], w[i + 1], u[i + 1]
        p0 = p1 = splat(0.0)
        for k in range(i):
            vk, wk, uk = v[k], w[k], u[k]
            x = top[k] - v0 * wk - w0 * vk
            y = low[k] - v1 * wk - w1 * vk
            p[k] = p[k] + x * u0 + y * u1
            top[k], low[k] = x, y
            p0 += x * uk
            p1 += y * uk
        x = top[i] = top[i] - 2.0 * v0 * w0
        y = low[i] = low[i] - v1 * w0 - w1 * v0
        z = low[i + 1] = low[i + 1] - 2.0 * v1 * w1
        p[i] = x * u0 + y * u1 + p0
        p[i + 1] = y * u0 + z * u1 + p1


@step
def tridiagonalize(a: Pointer, n: int, bands: Pointer) -> None:
    """Reduce packed A from its last row up. `bands` has room for 4n vectors.

    Afterwards `bands[i]` is T[i, i] and `bands[n + i]` is T[i, i - 1]. Row m ≥ 2 of A holds the
    reflector I - β u uᵀ that cleared it: u below the diagonal and β on it.
    """
    diagonal, off, p, w = bands, bands + n, bands + 2 * n, bands + 3 * n
    # Each reflector's update, by v and w, waits to share a pass with the next one's product.
    v = w
    for k in range(n):
        w[k] = 0.0
    for m in range(n - 1, 1, -1):
        u, vm, wm = a + row(m), v[m], w[m]
        diagonal[m] = u[m] - 2.0 * vm * wm
        last = square = splat(0.0)
        for k in range(m):
            last = u[k] = u[k] - vm * w[k] - wm * v[k]
            square += last * last
        norm = copysign(sqrt(square), last)
        off[m] = -norm
        u[m - 1] = last + norm
        beta = u[m] = where(square > _NEGLIGIBLE, 1.0 / (square + last * norm), 0.0)
        _update_and_multiply(a, m, v, w, u, p)
        shift = splat(0.0)
        for k in range(m):
            shift += p[k] * u[k]
        shift *= 0.5 * beta
        for k in range(m):
            w[k] = (p[k] - shift * u[k]) * beta
        v = u
    diagonal[0] = a[0] - 2.0 * v[0] * w[0]
    off[0] = 0.0
    if n > 1:
        off[1] = a[1] - v[1] * w[0] - w[1] * v[0]
        diagonal[1] = a[2] - 2.0 * v[1] * w[1]
