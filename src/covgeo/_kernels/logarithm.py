"""The matrix logarithm without eigenvectors. With T the tridiagonal form of the matrix,

    log T = ∫ s / (1 + s) I - s (T + sI)⁻¹ du    over the whole line, where s = e⁻ᵘ.

The inverse of a tridiagonal matrix costs one product an entry, so two dozen of them take a fifth
of the time of the QL iteration.
"""

import math

from covgeo._kernels.jit import (
    Kernel,
    Stack,
    StackOut,
    ValuesOut,
    Work,
    step,
)
from covgeo._kernels.lanes import (
    WIDTH,
    Lanes,
    Pointer,
    any_lane,
    scalars,
    splat,
    sqrt,
    vectors,
    where,
)
from covgeo._kernels.layout import gather, larger, row, scatter, smaller, unpack_symmetric
from covgeo._kernels.log_spectrum import log
from covgeo._kernels.quadrature import tail_rule
from covgeo._kernels.tridiagonal import reduce_square, reflect_back

# Together these leave an absolute error of 3e-15.
_STEP, _TAIL_STARTS = 0.54, 1.8
_TAIL_NODES, _TAIL_WEIGHTS = tail_rule(_STEP, 6, reach=_TAIL_STARTS)
_LEAST_RCOND = 1e-10


@step
def _spectral_bounds(d: Pointer, e: Pointer, n: int, work: Pointer) -> tuple[Lanes, Lanes]:
    """1 / |T⁻¹|∞, or 0 unless T is positive definite, and |T|∞. `work` holds 2n vectors.

    With its off-diagonal made negative, T has a positive inverse, whose row sums are one solve.
    """
    reciprocals, sums = work, work + n
    reciprocal = total = most = splat(0.0)
    least_pivot = splat(1.0)
    for k in range(n):
        most = larger(d[k] + abs(e[k]) + abs(e[k + 1]), most)
        total = sums[k] = 1.0 + abs(e[k]) * reciprocal * total
        pivot = d[k] - e[k] * e[k] * reciprocal
        least_pivot = smaller(pivot, least_pivot)
        reciprocal = reciprocals[k] = 1.0 / pivot
    total = norm = splat(0.0)
    for k in range(n - 1, -1, -1):
        total = (sums[k] + abs(e[k + 1]) * total) * reciprocals[k]
        norm = larger(total, norm)
    return where((least_pivot > 0.0) & (total > 0.0), 1.0 / norm, 0.0), most  # NaN reaches total


@step
def _add_nodes(
    d: Pointer, e: Pointer, n: int, s: Lanes, weight: Lanes, out: Pointer, work: Pointer
) -> None:
    """Add the integrand at s and at 1 / s to packed `out`. `work` holds 4n vectors.

    With T + sI = L D Lᵀ, row i of the inverse falls from its diagonal entry by the factors -L.
    """
    t = 1.0 / s
    p = q = splat(0.0)
    for k in range(n):
        square = e[k] * e[k]
        p, q = 1.0 / (d[k] + s - square * p), 1.0 / (d[k] + t - square * q)
        entry = work + 4 * k
        entry[0], entry[1], entry[2], entry[3] = -e[k + 1] * p, -e[k + 1] * q, p, q
    p_identity, q_identity = 1.0 / (1.0 + s), 1.0 / (1.0 + t)  # so that log I is exactly 0
    s, t = -weight * s, -weight * t
    for i in range(n - 1, -1, -1):
        entry, target = work + 4 * i, out + row(i)
        p, q = entry[2] + entry[0] * entry[0] * p, entry[3] + entry[1] * entry[1] * q
        target[i] += s * (p - p_identity) + t * (q - q_identity)
        x, y = s * p, t * q
        for j in range(i - 1, -1, -1):
            x, y = x * work[4 * j], y * work[4 * j + 1]
            target[j] += x + y


@step
def log_of_reduced(
    a: Pointer, d: Pointer, n: int, scale: Lanes, result: Pointer
) -> tuple[Lanes, Lanes]:
    """Packed log A, from what `reduce_packed` left. `d` has room for 6n + 1 vectors.

    Returns bounds on the eigenvalues over `scale`. The lower is 0 if the result is meaningless.
    """
    e, scratch = d + n, d + 2 * n + 1
    e[n] = 0.0
    least, most = _spectral_bounds(d, e, n, scratch)
    sound = (least > _LEAST_RCOND * most) & (least * scale > 1e-280)
    centre = sqrt(least * most)
    extent = where(sound, most / centre, 0.0)
    reciprocal = 1.0 / centre
    for k in range(2 * n):
        d[k] *= reciprocal
    shift = log(centre) + log(scale)
    for k in range(row(n)):
        result[k] = 0.0
    s, tail = splat(math.exp(-_STEP / 2)), 0
    while tail < len(_TAIL_NODES):
        inside = s * extent > _TAIL_STARTS
        if any_lane(inside):
            node, weight = s, where(inside, _STEP, 0.0)
            s = where(inside, s * math.exp(-_STEP), s)
        else:
            node, weight = s * _TAIL_NODES[tail], splat(_STEP * _TAIL_WEIGHTS[tail])
            tail += 1
        _add_nodes(d, e, n, node, weight, result, scratch)
    reflect_back(a, n, result, scratch)
    for i in range(n):
        result[row(i) + i] += shift
    return where(sound, least, 0.0), most


@Kernel
def logarithm(
    matrices: Stack, gram: bool, asymmetry: float, out: StackOut, rcond: ValuesOut, work: Work
) -> None:
    """The logarithm of each A of a stack, or of Aᵀ A if `gram`. `work` holds 2n² + 8n + 48 vectors.

    `rcond` is a lower bound on that of `eigen`. Where it is under 1e-10, `out` is meaningless.
    """
    count, n = matrices.shape[0], matrices.shape[1]
    result = vectors(work)
    square = result + row(n)
    a = square + n * n
    d = a + row(n)
    for first in range(0, count, WIDTH):
        gather(scalars(matrices), n * n, first, count, square)
        scale, skew = reduce_square(square, n, gram, a, d)
        least, most = log_of_reduced(a, d, n, scale, result)
        d[0] = where(least > 0.0, (least - skew / asymmetry) / most, 0.0)
        scatter(d, 1, first, count, scalars(rcond))
        unpack_symmetric(result, n, square)
        scatter(square, n * n, first, count, scalars(out))
