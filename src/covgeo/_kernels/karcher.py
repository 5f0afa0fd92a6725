"""The whole iteration of an affine-invariant mean, for sets so small that Python would dominate.

It is the method of `mean.py` and `curvature.py` in `spd/metrics/_airm`, without the safeguards:
where a matrix needs care or a step gains nothing, it gives up. The iterate is Wᵀ, for the inverse
Cholesky factor W of the mean.
"""

import math

from covgeo._kernels.congruence import times
from covgeo._kernels.inverse_factor import factor_upper, invert_upper
from covgeo._kernels.jit import Kernel, RowsOut, Stack, Values, Work, step
from covgeo._kernels.lanes import (
    WIDTH,
    Pointer,
    any_lane,
    out_of_line,
    scalars,
    splat,
    sqrt,
    unpacked,
    vectors,
)
from covgeo._kernels.layout import row, unpack_symmetric
from covgeo._kernels.padded import (
    Shape,
    across_lanes,
    add_to_diagonal,
    combine,
    inner,
    padded_shape,
    product,
    sum_of_lanes,
)
from covgeo._kernels.whitened_log import log_of_block


@step
def _add_lower(square: Pointer, n: int, packed: Pointer) -> None:
    out_of_line()
    for i in range(n):
        for j in range(i + 1):
            packed[row(i) + j] += square[i * n + j]


@step
def _keep_curvature(log: Pointer, weight: Pointer, n: int, root: Pointer) -> tuple[float, float]:
    """Square R = √(w c) S for a block of logarithms S. Returns Σ w a and Σ w g."""
    trace = squares = splat(0.0)
    for i in range(n):
        for j in range(i):
            squares += 2.0 * log[row(i) + j] * log[row(i) + j]
        trace, squares = trace + log[row(i) + i], squares + log[row(i) + i] * log[row(i) + i]
    variance = abs(squares / n - trace * trace / (n * n))
    typical, c = sqrt(1.0 + variance / 3.0), 1.0 / (12.0 * sqrt(1.0 + variance / 5.0))
    w = weight[0]
    unpack_symmetric(log, n, root)
    scale = sqrt(w * c)
    for k in range(n * n):
        root[k] *= scale
    return across_lanes(w * (typical - 2.0 * c * variance), weight), across_lanes(
        w * typical, weight
    )


@step
def _bend(
    v: Pointer, q: Pointer, roots: Pointer, blocks: int, sums: Pointer, out: Pointer, shape: Shape
) -> None:
    """Q V + V Q - 2 Σ R V R. `out` has room for two matrices, and `sums` for 2n² vectors more."""
    n, height, width = shape
    half, whole, qv = sums + row(n), sums + (row(n) + n * n), out + height * width
    for block in range(blocks):
        root = roots + block * n * n
        times(root, v, width, n, False, half)
        times(half, root, n, n, True, whole)
        _add_lower(whole, n, sums)
    sum_of_lanes(sums, out, shape)
    product(q, False, v, qv, shape)
    for i in range(n):
        for j in range(n):
            out[i * width + j] = qv[i * width + j] + qv[j * width + i] - 2.0 * out[i * width + j]


@step
def _whiten_by(e: Pointer, inverse: Pointer, u: Pointer, shape: Shape) -> None:
    """Wᵀ becomes Wᵀ R⁻¹, where Rᵀ R = E. This uses E up."""
    out_of_line()
    factor_upper(e, shape[1], shape[2])
    invert_upper(e, shape[1], shape[2], u)
    product(inverse, False, u, e, shape)
    combine(1.0, e, 0.0, e, inverse, shape)


@step
def _exponential(s: Pointer, out: Pointer, spare: Pointer, shape: Shape) -> None:
    """The square of a cubic for exp(S / 2): positive definite, and as exact as a step needs."""
    combine(1.0 / 6.0, s, 0.0, s, spare, shape)
    for share in 0.25, 0.5:
        add_to_diagonal(spare, 1.0, shape[1], shape)
        product(s, False, spare, out, shape)
        combine(share, out, 0.0, out, spare, shape)
    add_to_diagonal(spare, 1.0, shape[1], shape)
    product(spare, True, spare, out, shape)


@Kernel
def karcher_mean(
    factors: Stack,
    weights: Values,
    trusted: float,
    tolerance: float,
    most_passes: int,
    mean: RowsOut,
    work: Work,
) -> bool:
    """Improve the guess `mean` until its residual is within `tolerance`. Says whether it got there.

    No rcond of a whitened matrix may be under `trusted`. `work` holds what `log_of_block` needs,
    n² vectors for each block of the stack and one more, and 12 matrices of side n + 12.
    """
    count, n = factors.shape[0], factors.shape[1]
    shape = padded_shape(n)
    _, height, width = shape
    size, blocks = height * width, (count + WIDTH - 1) // WIDTH
    inverse = scalars(work)
    u, q, pull, before = inverse + size, inverse + 2 * size, inverse + 3 * size, inverse + 4 * size
    moved, rest, heading, x = before + size, before + 2 * size, before + 3 * size, before + 4 * size
    change, image, spare = x + size, x + 2 * size, x + 3 * size
    one = vectors(work) + 12 * size // WIDTH
    squares = one + 1
    sums = squares + row(n)
    logs = sums + row(n)
    roots = logs + (2 * n * n + 8 * n)
    for k in range(12 * size // WIDTH + 1 + 2 * row(n)):
        vectors(work)[k] = 0.0

    add_to_diagonal(inverse, 1.0, height, shape)
    add_to_diagonal(spare, 1.0, height, shape)
    for i in range(n):
        for j in range(n):
            spare[i * width + j] = mean[i, j]
    _whiten_by(spare, inverse, u, shape)

    residual, flat, typical = math.inf, 0.0, 0.0
    for passes in range(most_passes):
        if passes < 2:  # after that, the Hessian hardly changes
            flat = typical = 0.0
        for first in range(0, count, WIDTH):
            rcond = log_of_block(inverse, 1, width, factors, first, logs)
            if any_lane(rcond <= trusted):
                return False
            for lane in range(WIDTH):
                unpacked(one)[lane] = weights[first + lane] if first + lane < count else 0.0
            for k in range(row(n)):
                sums[k] += one[0] * logs[k]
            if passes < 2:
                root = roots + first // WIDTH * n * n
                a, g = _keep_curvature(logs, one, n, root)
                flat, typical = flat + a, typical + g
                times(root, root, n, n, True, logs)
                _add_lower(logs, n, squares)
        if passes < 2:
            sum_of_lanes(squares, q, shape)
        sum_of_lanes(sums, pull, shape)
        earlier, residual = residual, math.sqrt(inner(pull, pull, one, shape))
        if not residual < earlier:
            return False
        growth = 0.0  # along the identity, where the Hessian is exactly 1
        for i in range(n):
            growth += pull[i * (width + 1)] / n
        add_to_diagonal(pull, -growth, n, shape)

        # L-BFGS with a memory of one, around two steps of conjugate gradients.
        combine(1.0, before, -1.0, pull, change, shape)
        secant = inner(moved, change, one, shape) if passes > 1 else 0.0
        reciprocal = 1.0 / secant if secant > 0.0 else 0.0
        share = inner(moved, pull, one, shape) * reciprocal
        combine(1.0, pull, -share, change, rest, shape)
        combine(1.0, rest, 0.0, rest, heading, shape)
        combine(0.0, rest, 0.0, rest, x, shape)
        left = inner(rest, rest, one, shape)
        enough, stride = max(tolerance * tolerance, 4e-4 * left), 1.0 / typical
        for _ in range(2):
            if left > enough:
                _bend(heading, q, roots, blocks, sums, image, shape)
                combine(1.0, image, flat, heading, image, shape)
                stride = left / inner(heading, image, one, shape)
                combine(1.0, x, stride, heading, x, shape)
                combine(1.0, rest, -stride, image, rest, shape)
                left, last = inner(rest, rest, one, shape), left
                combine(1.0, rest, left / last, heading, heading, shape)
        combine(1.0, x, stride, heading, x, shape)
        share -= inner(change, x, one, shape) * reciprocal
        combine(1.0, x, share, moved, moved, shape)
        combine(1.0, pull, 0.0, pull, before, shape)

        _exponential(moved, x, spare, shape)
        combine(math.exp(growth), x, 0.0, x, x, shape)
        for i in range(n, height):
            x[i * (width + 1)] = 1.0
        _whiten_by(x, inverse, u, shape)
        if residual <= tolerance:  # that last step was too short to need checking
            invert_upper(inverse, height, width, u)
            product(u, True, u, x, shape)
            for i in range(n):
                for j in range(n):
                    mean[i, j] = x[i * width + j]
            return True
    return False
