"""Symmetric and upper triangular matrices `(N, p, p)` in half the memory, `(N, p (p + 1) / 2)`.

A packed triangle holds each row from its diagonal on, end to end.
"""

import math
import mmap
from functools import lru_cache

import numpy as np

from covgeo._arrays.coercion import Array, contiguous, is_tensor, like, namespace
from covgeo._runtime.routes import kernel_for

_HUGE = 2**22  # bytes, from which NumPy asks for huge pages


def triangle_size(order: int) -> int:
    return order * (order + 1) // 2


def order_of(triangles: Array) -> int:
    return math.isqrt(2 * triangles.shape[-1])


@lru_cache(maxsize=8)
def _diagonal_places(order: int) -> np.ndarray:
    i = np.arange(order)
    return i * (2 * order + 1 - i) // 2


def packed_diagonal(triangles: Array) -> Array:
    return triangles[:, like(_diagonal_places(order_of(triangles)), triangles)]


def packed_identity(triangles: Array) -> Array:
    """One identity matrix of the order, library and device of these."""
    identity = np.zeros(triangles.shape[-1])
    identity[_diagonal_places(order_of(triangles))] = 1
    return like(identity, triangles)


def packed(squares: Array) -> Array:
    """The upper triangles of a float64 stack."""
    count, order, _ = squares.shape
    if not is_tensor(squares) and (kernel := kernel_for("pack_triangles", squares)):
        kernel(contiguous(squares), triangles := np.empty((count, triangle_size(order))))
        return triangles
    rows, columns = (like(index, squares) for index in np.triu_indices(order))
    return contiguous(squares[:, rows, columns])


def unpacked(triangles: Array, *, symmetric: bool = False) -> Array:
    """The upper triangular matrices, or the symmetric ones."""
    order = order_of(triangles)
    if not is_tensor(triangles):
        squares = np.empty((len(triangles), order, order))
        if kernel := kernel_for("unpack_triangles", squares):
            kernel(contiguous(triangles), symmetric, squares)
            return squares
    i, j = np.ogrid[:order, :order]
    places = _diagonal_places(order)[np.minimum(i, j)] + abs(i - j)
    squares = contiguous(triangles[:, like(places, triangles)])
    return squares if symmetric else namespace(squares).triu(squares)


def room_for_triangles(count: int, order: int) -> np.ndarray:
    """`np.empty`, in ordinary pages.

    A virtual machine may hand its free huge pages back to the host. Touching one again then takes
    several times as long as filling it, and ordinary pages are the last to be handed back.
    """
    shape = count, triangle_size(order)
    if (size := 8 * math.prod(shape)) < _HUGE:
        return np.empty(shape)
    try:
        return np.ndarray(shape, buffer=mmap.mmap(-1, size, access=mmap.ACCESS_COPY))
    except OSError:
        raise MemoryError(f"No room for {size / 1e9:,.1f} GB of covariances.") from None
