"""Moving matrices into lanes and back.

A *packed* matrix is its lower triangle, row by row: element (i, j) is vector `row(i) + j`.
A *square* one has element (i, j) at vector `i * n + j`.

A batch that does not fill its last block repeats its last item, so no kernel has a ragged tail.
"""

from covgeo._kernels.jit import step
from covgeo._kernels.lanes import WIDTH, Lanes, Pointer, splat, transpose, unpacked, where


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
    last, source, target = count - 1 - first, items + first * size, unpacked(block)
    if size < WIDTH:
        for k in range(size * WIDTH):
            target[k] = source[min(k % WIDTH, last) * size + k // WIDTH]
        return
    for start in range(0, size, WIDTH):
        k = min(start, size - WIDTH)  # the last move steps back to fit
        transpose(source + k, size, last, target + k * WIDTH, WIDTH, WIDTH)


@step
def scatter(block: Pointer, size: int, first: int, count: int, items: Pointer) -> None:
    """The inverse of `gather`."""
    last, source, target = count - 1 - first, unpacked(block), items + first * size
    if size < WIDTH:
        for k in range(size * WIDTH):
            target[min(k % WIDTH, last) * size + k // WIDTH] = source[k]
        return
    for start in range(0, size, WIDTH):
        k = min(start, size - WIDTH)
        transpose(source + k * WIDTH, WIDTH, WIDTH, target + k, size, last)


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


@step
def unpack_symmetric(packed: Pointer, n: int, square: Pointer) -> None:
    for i in range(n):
        for j in range(i + 1):
            square[i * n + j] = square[j * n + i] = packed[row(i) + j]


@step
def pack_gram(z: Pointer, n: int, weights: Pointer, scaled: Pointer, packed: Pointer) -> None:
    """Packed Zᵀ diag(weights) Z. `scaled` has room for 2n vectors."""
    for i in range(n - 1, -1, -2):
        above = max(i - 1, 0)  # an odd n does row 0 twice
        for k in range(n):
            scaled[2 * k] = weights[k] * z[k * n + above]
            scaled[2 * k + 1] = weights[k] * z[k * n + i]
        top, low = packed + row(above), packed + row(i)
        for j in range(i, -1, -2):
            left = max(j - 1, 0)
            a = b = c = d = splat(0.0)
            for k in range(n):
                x, y = z[k * n + left], z[k * n + j]
                a += scaled[2 * k] * x
                b += scaled[2 * k] * y
                c += scaled[2 * k + 1] * x
                d += scaled[2 * k + 1] * y
            top[j] = b  # on the diagonal this is low[0], which is written properly later
            top[left], low[left], low[j] = a, c, d
