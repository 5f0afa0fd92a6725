"""The sum of the squared logarithms of a tridiagonal matrix's eigenvalues, without finding them.

With b = 1 / (1 + eᵘ) and a = 1 - b,

    Σ log² λ = ∫ log( det(aT + bI) det(bT + aI) / det T ) du    over the whole line.

Each determinant is a three-term recurrence, and the equal weights of the trapezoid rule turn the
sum of logarithms into the logarithm of one product.

`bands` holds the diagonal of T and then its *squared* off-diagonal, which starts with a zero.
Up to order 3, a T of determinant 1 is known by tr T - n and tr T⁻¹ - n, and it holds those.
"""

import math

from covgeo._kernels.jit import step
from covgeo._kernels.lanes import Lanes, Pointer, any_lane, binade, exponent, splat, where
from covgeo._kernels.quadrature import tail_rule

_STEP = 0.62  # a relative error of 3e-12 in the sum at most
_RATIO = math.exp(-_STEP)
_TAIL_STARTS = 0.65  # at this value of s times the extent of the spectrum
_SERIES_TERMS = 14  # ample for eigenvalues within 0.11 of 1
_TAIL_NODES, _TAIL_WEIGHTS = tail_rule(_STEP, 4, reach=_TAIL_STARTS)
_ATANH = tuple(2 / k for k in range(21, 0, -2))
# log²(1 + x) = Σ (-1)ᵏ 2 (1 + 1/2 + ... + 1/(k-1)) xᵏ / k. The sign goes with the power sums.
_LOG_SQUARED = tuple(2 * sum(1 / j for j in range(1, k)) / max(k, 1) for k in range(_SERIES_TERMS))


@step
def log(x: Lanes) -> Lanes:
    """The logarithm of positive, normal numbers."""
    shifted = x * math.sqrt(2.0)
    power = binade(shifted)
    z = (x - power) / (x + power)
    square, series = z * z, splat(0.0)
    for coefficient in _ATANH:
        series = series * square + coefficient
    return z * series + math.log(2.0) * exponent(shifted)


@step
def invariants(bands: Pointer, n: int) -> tuple[Lanes, Lanes, Lanes]:
    """det T, tr T and tr T⁻¹. The last is the derivative of log det(T + sI) at s = 0."""
    p0 = q0 = q1 = trace = splat(0.0)
    p1 = splat(1.0)
    for k in range(n):
        d, e = bands[k], bands[n + k]
        q0, q1 = q1, d * q1 + (p1 - e * q0)
        p0, p1 = p1, d * p1 - e * p0
        trace += d
    return p1, trace, q1 / p1


@step
def _mirrored_determinants(bands: Pointer, n: int, s: Lanes) -> Lanes:
    """det(aT + bI) det(bT + aI) with a = 1 / (1 + s) and b = 1 - a."""
    a = 1.0 / (1.0 + s)
    b = s * a
    if n <= 3:
        c, gap = a * b, bands[0] - bands[1]
        return (1.0 + c * bands[0]) * (1.0 + c * bands[1]) + c * c * c * (gap * gap)
    aa, bb = a * a, b * b
    p0 = q0 = splat(1.0)
    p1, q1 = a * bands[0] + b, b * bands[0] + a
    for k in range(1, n):
        d, e = bands[k], bands[n + k]
        p0, p1 = p1, (a * d + b) * p1 - aa * e * p0
        q0, q1 = q1, (b * d + a) * q1 - bb * e * q0
    return p1 * q1


@step
def by_quadrature(bands: Pointer, n: int, determinant: Lanes, extent: Lanes) -> Lanes:
    """Σ log² λ, where `extent` bounds every λ and 1 / λ. The error is absolute, near n × 1e-15."""
    reciprocal = 1.0 / determinant
    s, product, binades = splat(math.sqrt(_RATIO)), splat(1.0), splat(0.0)
    while True:
        inside = s * extent > _TAIL_STARTS
        if not any_lane(inside):
            break
        product *= where(inside, _mirrored_determinants(bands, n, s) * reciprocal, 1.0)
        binades += exponent(product)
        product /= binade(product)  # an overflow becomes NaN here
        s = where(inside, s * _RATIO, s)
    total = log(product) + math.log(2.0) * binades
    for k in range(len(_TAIL_NODES)):
        node = _mirrored_determinants(bands, n, s * _TAIL_NODES[k]) * reciprocal
        total += _TAIL_WEIGHTS[k] * log(node)
    return 2.0 * _STEP * total


@step
def by_series(bands: Pointer, n: int, work: Pointer) -> Lanes:
    """Σ log²(1 + λ) for a small T, to full relative accuracy. `work` holds 48 vectors.

    The recurrence gives the first coefficients of det(I + zT), and Newton's identities turn them
    into the sums of (-λ)ᵏ.
    """
    newer, older, sums = work + 2, work + 18, work + 32
    for k in range(32):
        work[k] = 0.0
    newer[0] = 1.0
    for i in range(n):
        d, e = bands[i], bands[n + i]
        for k in range(min(i + 1, _SERIES_TERMS - 1), -1, -1):
            older[k] = newer[k] + d * newer[k - 1] - e * older[k - 2]
        newer, older = older, newer
    total = splat(0.0)
    for k in range(1, _SERIES_TERMS):
        power_sum = -k * newer[k]
        for j in range(1, k):
            power_sum -= newer[k - j] * sums[j]
        sums[k] = power_sum
        total += _LOG_SQUARED[k] * power_sum
    return total
