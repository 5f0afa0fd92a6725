"""Moving matrices into lanes and back.

A *packed* matrix is its lower triangle, row by row: element (i, j) is vector `row(i) + j`.
A *square* one has element (i, j) at vector `i * n + j`.

A batch that does not fill its last block repeats its last item, so no kernel has a ragged tail.
"""

from covgeo._kernels.jit import step
from covgeo._kernels.lanes import WIDTH, Lanes, Pointer, splat, unpacked, where


@step
def row(i: int) -> int:
    return (i * (i + 1)) >> 1


@step
def larger(a: Lanes, b: Lanes) -> Lanes:
    return where(a > b, a, b)


@step
def smaller(a: Lanes, b: Lanes) -> Lanes:
    return where(a < b, a, b)


@step
def gather(items: Pointer, size: int, first: int, count: int, block: Pointer) -> None:
    """Element k of items `first`, `first + 1`, ... becomes vector k."""
    last, target = count - 1 - first, unpacked(block)
    source = items + first * size
    for k in range(size):
        for lane in range(WIDTH):
            target[k * WIDTH + lane] = source[min(lane, last) * size + k]


@step
def scatter(block: Pointer, size: int, first: int, count: int, items: Pointer) -> None:
    """The inverse of `gather`."""
    last, source = count - 1 - first, unpacked(block)
    target = items + first * size
    for k in range(size):
        for lane in range(WIDTH):
            target[min(lane, last) * size + k] = source[k * WIDTH + lane]


@step
def pack_lane(matrix: Pointer, n: int, packed: Pointer, lane: int) -> None:
    """Put the lower triangle of one matrix in one lane."""
    target = unpacked(packed) + lane
    for i in range(n):
        for j in range(i + 1):
            target[j * WIDTH] = matrix[i * n + j]
        target = target + (i + 1) * WIDTH


@step
def pack_symmetric(square: Pointer, n: int, packed: Pointer) -> Lanes:
    """Average the two triangles, and return the largest difference between them."""
    skew = splat(0.0)
    for i in range(n):
        target = packed + row(i)
        for j in range(i + 1):
            below = square[i * n + j]
            difference = square[j * n + i] - below
            target[j] = below + 0.5 * difference
            skew = larger(abs(difference), skew)
    return skew


@step
def unpack_lower(packed: Pointer, n: int, square: Pointer) -> None:
    for i in range(n):
        for j in range(i + 1):
            square[j * n + i] = 0.0
            square[i * n + j] = packed[row(i) + j]
