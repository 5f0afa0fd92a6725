"""Products of samples with small matrices, one for each position, that skip the triangle of zeros.

All arrays are row-major, and the matrices are packed triangles. The lanes hold neighbouring
features, of which there must be at least 8. A block at a ragged edge steps back to overlap its
neighbour.
"""

import math

import numba

from covgeo._kernels.jit import (
    Kernel,
    Rows,
    RowsOut,
    Stack,
    StackOut,
    Strides,
    Values,
    Values32,
    Work,
    step,
)
from covgeo._kernels.lanes import (
    WIDTH,
    as_vectors,
    prefetch,
    scalars,
    splat,
    unpacked,
    vectors,
)
from covgeo._kernels.padded import HEIGHT, block_product
from covgeo._kernels.triangles import pack_upper, unpack_upper


@step
def _transpose(memory: Values, strides: Strides, origin: Rows, out: StackOut) -> None:
    """`out[position, row] = sample - origin[position]`, for positions that share cache lines.

    `strides` are those of rows, positions and features in `memory`.
    """
    positions, count, size = out.shape
    for row in range(count):
        # The processor cannot foresee these jumps, so ask for the next row's lines.
        for feature in range(size):
            for end in 0, positions - 1:
                ahead = (row + 1) * strides[0] + end * strides[1] + feature * strides[2]
                prefetch(numba.intp(memory.ctypes.data) + ahead * memory.itemsize)
        for position in range(positions):
            start = row * strides[0] + position * strides[1]
            for feature in range(size):
                value = memory[numba.uintp(start + feature * strides[2])]
                out[position, row, feature] = value - origin[position, feature]


@Kernel
def transpose_float32(memory: Values32, strides: Strides, origin: Rows, out: StackOut) -> None:
    _transpose(memory, strides, origin, out)


@Kernel
def transpose_float64(memory: Values, strides: Strides, origin: Rows, out: StackOut) -> None:
    _transpose(memory, strides, origin, out)


@Kernel
def scatter_matrices(
    rows: StackOut, weights: Values, means: RowsOut, products: RowsOut, work: Work
) -> None:
    """The weighted means `(positions, p)` of rows `(positions, n, p)`, and the scatter about them.

    The rows are used up. Each position is centred just before its product, while it is in cache.
    `work` holds p² numbers.
    """
    positions, count, size = rows.shape
    total = 0.0
    for k in range(count):
        total += weights[k]
    for position in range(positions):
        x = scalars(rows) + position * count * size
        mean, product = scalars(means) + position * size, scalars(work)
        for j in range(size):
            mean[j] = 0.0
        for k in range(count):
            weight = weights[k]
            for j in range(size):
                mean[j] += weight * x[k * size + j]
        for j in range(size):
            mean[j] /= total if total > 0.0 else 1.0
        for k in range(count):
            root = math.sqrt(weights[k])
            for j in range(size):
                x[k * size + j] = (x[k * size + j] - mean[j]) * root
        for left in range(0, size, WIDTH):
            j = min(left, size - WIDTH)
            for top in range(0, j + WIDTH, HEIGHT):
                i = min(top, size - HEIGHT)
                sums = block_product(x + i, 1, size, x + j, size, count)
                for r in range(HEIGHT):
                    as_vectors(product + (i + r) * size + j)[0] = sums[r]
        pack_upper(product, size, size, scalars(products) + position * products.shape[1])


@Kernel
def squared_lengths(rows: Stack, uppers: Rows, order: int, squares: RowsOut, work: Work) -> None:
    """|x U|² `(positions, n)` for n ≥ 6 rows `(positions, n, p)`, padded with zeros from `order`.

    `work` holds 7 vectors and p² numbers.
    """
    positions, count, size = rows.shape
    totals, unseen = vectors(work), vectors(work) + HEIGHT
    upper = unpacked(unseen + 1)
    for k in range(size * size):
        upper[k] = 0.0
    for lane in range(WIDTH):  # the first block counts only what the second does not overlap
        unpacked(unseen)[lane] = 1.0 if lane <= (size - 1) % WIDTH else 0.0
    for position in range(positions):
        unpack_upper(scalars(uppers) + position * uppers.shape[1], order, upper, size)
        for top in range(0, count, HEIGHT):
            first = position * count + min(top, count - HEIGHT)
            for r in range(HEIGHT):
                totals[r] = 0.0
            for end in range(size, 0, -WIDTH):
                j = max(end - WIDTH, 0)
                sums = block_product(scalars(rows) + first * size, size, 1, upper + j, size, end)
                counted = splat(1.0) if j else unseen[0]
                for r in range(HEIGHT):
                    totals[r] += sums[r] * counted * sums[r]
            for r in range(HEIGHT):
                total = 0.0
                for lane in range(WIDTH):
                    total += unpacked(totals + r)[lane]
                scalars(squares)[first + r] = total
