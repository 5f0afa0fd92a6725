"""Single matrices as packed upper triangles: each row from its diagonal on, end to end."""

from covgeo._kernels.jit import Kernel, Rows, RowsOut, Stack, StackOut, step
from covgeo._kernels.lanes import WIDTH, Pointer, as_vectors, out_of_line, scalars


@step
def _copy(source: Pointer, target: Pointer, n: int) -> None:
    if n < WIDTH:
        for j in range(n):
            target[j] = source[j]
        return
    for start in range(0, n, WIDTH):
        j = min(start, n - WIDTH)  # the last move steps back to fit
        as_vectors(target + j)[0] = as_vectors(source + j)[0]


@step
def pack_upper(square: Pointer, stride: int, n: int, triangle: Pointer) -> None:
    out_of_line()
    for i in range(n):
        _copy(square + i * (stride + 1), triangle, n - i)
        triangle = triangle + (n - i)


@step
def unpack_upper(triangle: Pointer, n: int, square: Pointer, stride: int) -> None:
    """What lies below the diagonal is left as it is."""
    out_of_line()
    for i in range(n):
        _copy(triangle, square + i * (stride + 1), n - i)
        triangle = triangle + (n - i)


@Kernel
def pack_triangles(squares: Stack, triangles: RowsOut) -> None:
    count, n, _ = squares.shape
    for k in range(count):
        pack_upper(scalars(squares) + k * n * n, n, n, scalars(triangles) + k * triangles.shape[1])


@Kernel
def unpack_triangles(triangles: Rows, symmetric: bool, squares: StackOut) -> None:
    """Below the diagonal is the mirror image if `symmetric`, and else zeros."""
    count, n, _ = squares.shape
    for k in range(count):
        square = scalars(squares) + k * n * n
        unpack_upper(scalars(triangles) + k * triangles.shape[1], n, square, n)
        for i in range(n):
            for j in range(i):
                square[i * n + j] = square[j * n + i] if symmetric else 0.0
