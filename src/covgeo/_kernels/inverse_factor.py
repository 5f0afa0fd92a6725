"""The Cholesky factor of one padded matrix, and its inverse, with the lanes along the rows."""

import math

from covgeo._kernels.jit import Kernel, Rows, RowsOut, ValuesOut, Work, step
from covgeo._kernels.lanes import WIDTH, Pointer, as_vectors, out_of_line, scalars, splat
from covgeo._kernels.padded import HEIGHT, across_lanes, block_product, padded_shape
from covgeo._kernels.triangles import pack_upper, unpack_upper


@step
def _eliminate(
    target: Pointer, factors: Pointer, along: int, rows: Pointer, stride: int, depth: int, n: int
) -> None:
    """From `n` numbers of a row, take `factors[k * along]` times row k of `rows`, for k < depth."""
    for j in range(0, n, WIDTH):
        rest = as_vectors(target + j)[0]
        for k in range(depth):
            rest -= factors[k * along] * as_vectors(rows + k * stride + j)[0]
        as_vectors(target + j)[0] = rest


@step
def _scale(target: Pointer, factor: float, n: int) -> None:
    for j in range(0, n, WIDTH):
        as_vectors(target + j)[0] *= factor


@step
def factor_upper(a: Pointer, height: int, width: int) -> None:
    """The upper triangle of A becomes R, with RᵀR = A. What lies below it is never read."""
    out_of_line()
    for top in range(0, height, HEIGHT):
        left = top - top % WIDTH
        for j in range(left, width, WIDTH):
            sums = block_product(a + top, 1, width, a + j, width, top)
            for r in range(HEIGHT):
                as_vectors(a + (top + r) * width + j)[0] -= sums[r]
        for i in range(top, top + HEIGHT):
            row, above = a + i * width, a + top * width
            _eliminate(row + left, above + i, width, above + left, width, i - top, width - left)
            _scale(row + left, 1.0 / math.sqrt(row[i]), width - left)


@step
def invert_upper(a: Pointer, height: int, width: int, u: Pointer) -> None:
    """U becomes the inverse of the upper triangle of A, from the last row up."""
    out_of_line()
    for top in range(height - HEIGHT, -1, -HEIGHT):
        left, end = top - top % WIDTH, top + HEIGHT
        for j in range(left, width, WIDTH):
            depth = min(j + WIDTH, height) - end
            sums = block_product(a + top * width + end, width, 1, u + end * width + j, width, depth)
            for r in range(HEIGHT):
                as_vectors(u + (top + r) * width + j)[0] = -sums[r]
        for i in range(end - 1, top - 1, -1):
            row, diagonal = u + i * width + left, a + i * width + i
            u[i * width + i] = 1.0
            _eliminate(row, diagonal + 1, 1, row + width, width, end - 1 - i, width - left)
            _scale(row, 1.0 / diagonal[0], width - left)


@Kernel
def inverse_factor(
    matrices: Rows, size: int, uppers: RowsOut, conditions: ValuesOut, work: Work
) -> None:
    """L⁻ᵀ for each packed matrix of order `size`, and the trace of its inverse correlation matrix.

    Each is padded with the identity to whole blocks. Unlike a matrix in each lane, this stays in
    the cache at order 100. `work` holds two matrices of side `size` + 12, all zero.
    """
    positions, entries = matrices.shape
    _, height, width = padded_shape(size)
    a, u = scalars(work), scalars(work) + height * width
    for position in range(positions):
        matrix = scalars(matrices) + position * entries
        for i in range(height):
            for j in range(i - i % WIDTH, width, WIDTH):
                as_vectors(a + i * width + j)[0] = 0.0
            a[i * width + i] = 1.0
        unpack_upper(matrix, size, a, width)
        factor_upper(a, height, width)
        invert_upper(a, height, width, u)
        pack_upper(u, width, size, scalars(uppers) + position * entries)
        condition = splat(0.0)
        for i in range(size):
            squares = splat(0.0)
            for j in range(i - i % WIDTH, width, WIDTH):
                x = as_vectors(u + i * width + j)[0]
                squares += x * x
            condition += matrix[0] * squares
            matrix = matrix + (size - i)
        conditions[position] = across_lanes(condition, as_vectors(a))
