"""The products behind moments and Mahalanobis distances, one packed triangle for each position."""

import math
import sys

import numpy as np
from numpy.lib.stride_tricks import as_strided

from covgeo._arrays.coercion import (
    Array,
    as_float64,
    contiguous,
    detached,
    identity,
    is_tensor,
    namespace,
)
from covgeo._arrays.samples import TILE
from covgeo._kernels.loading import WIDTH, aligned, workspace
from covgeo._linalg.factor import condition_of, triangular_inverse
from covgeo._linalg.lengths import root
from covgeo._linalg.packed import order_of, packed, triangle_size, unpacked
from covgeo._runtime.pool import run_tiles, spans
from covgeo._runtime.routes import kernel_for

_HEIGHT, _WIDTH = 6, 8  # the block of rows and features that `squared_lengths` needs at least


def deviations(samples: Array, origin: Array) -> Array:
    """`(rows, positions, p)` minus `(positions, p)`, as float64 `(positions, rows, p)`."""
    if is_tensor(samples):
        return samples.double().swapaxes(0, 1) - origin[:, None]
    result = np.empty(samples.swapaxes(0, 1).shape)
    is_map = len(origin) > 1 and 0 < samples.strides[1] < min(samples.strides[::2])
    operation = "transpose_float32" if samples.itemsize == 4 else "transpose_float64"
    if is_map and samples.flags.aligned and (kernel := kernel_for(operation, samples)):
        strides = tuple(stride // samples.itemsize for stride in samples.strides)
        extent = 1 + sum((n - 1) * stride for n, stride in zip(samples.shape, strides, strict=True))
        memory = as_strided(samples, (extent,), (samples.itemsize,), writeable=False)
        kernel(memory, strides, contiguous(origin), result)
        return result
    return np.subtract(samples.swapaxes(0, 1), origin[:, None], out=result)


def means_and_scatter(rows: Array, weights: Array, out: Array = None) -> tuple[Array, Array]:
    """The weighted means of `(positions, rows, p)`, and the scatter about them, perhaps in `out`.

    NumPy rows are used up.
    """
    positions, count, size = rows.shape
    if not is_tensor(rows) and (kernel := kernel_for("scatter_matrices", rows, count)):
        means = np.empty((positions, size))
        scatter = np.empty((positions, triangle_size(size))) if out is None else out
        kernel(rows, contiguous(weights), means, scatter, workspace(1, size * size // WIDTH))
        return means, scatter
    total = weights.sum()
    means = weights @ rows / namespace(rows).where(total > 0, total, 1.0)
    if is_tensor(rows):  # no root of the weights here, whose slope at 0 is infinite
        rows = rows - means[:, None]
        return means, packed(rows.mT @ (rows * weights[:, None]))
    rows -= means[:, None]
    rows *= np.sqrt(weights)[:, None]
    return means, packed(rows.mT @ rows)


def lengths(rows: Array, uppers: Array) -> Array:
    """|x U| for the rows `(positions, rows, p)`."""
    if is_tensor(rows):
        return root((rows @ unpacked(uppers)).square().sum(-1))
    positions, count, size = rows.shape
    if not (kernel := kernel_for("squared_lengths", rows, count)):
        product = rows @ unpacked(uppers)
        return np.sqrt(np.vecdot(product, product))
    rows = _padded(rows, _HEIGHT, _WIDTH)
    squares, work = np.empty((positions, rows.shape[1])), workspace(1, size * size // WIDTH)
    kernel(rows, contiguous(uppers), size, squares, work)
    return np.sqrt(squares[:, :count])


def _padded(stack: np.ndarray, height: int, width: int) -> np.ndarray:
    """A contiguous stack, filled up with zeros to at least this height and width."""
    count, rows, columns = stack.shape
    if rows >= height and columns >= width:
        return contiguous(stack)
    padded = np.zeros((count, max(rows, height), max(columns, width)))
    padded[:, :rows, :columns] = stack
    return padded


def inverse_factor(matrices: Array, out: Array = None) -> tuple[Array, Array]:
    """U = L⁻ᵀ, so that U Uᵀ is the inverse, and the trace of each inverse correlation matrix.

    Both hold NaN after a failure. The triangles may be written to `out`.
    """
    count, size = len(matrices), order_of(matrices)
    if not is_tensor(matrices) and (kernel := kernel_for("inverse_factor", matrices[:, :size])):
        found = np.empty(matrices.shape) if out is None else out, np.empty(count)
        kernel(contiguous(matrices), size, *found, aligned(2 * (size + 12) ** 2 // WIDTH))
        return found
    squares = unpacked(matrices, symmetric=True)
    upper = inverse_factor_of_squares(squares)
    return packed(upper), condition_of(squares, upper.mT)


def inverse_factor_of_squares(matrices: Array) -> Array:
    """The same U, by LAPACK and unpacked."""
    if is_tensor(matrices):
        torch = sys.modules["torch"]
        lower, failed = torch.linalg.cholesky_ex(matrices)
        upper = torch.linalg.solve_triangular(lower.mT, identity(lower), upper=True)
        return torch.where(failed[:, None, None] > 0, torch.nan, upper)
    try:
        return triangular_inverse(np.linalg.cholesky(matrices)).mT
    except np.linalg.LinAlgError:
        return np.full(matrices.shape, np.nan)


def pairwise_lengths(left: Array, right: Array, uppers: Array, same: bool) -> Array:
    """|(x - y) U| `(N, M, positions)`, by a product, and by subtraction where that cancels."""
    xp, upper = namespace(left), unpacked(uppers)
    # Any origin gives the same distances. The product loses least around a median of the samples.
    some = as_float64(detached(right[:: len(right) // 32 + 1]), "Y")
    origin = xp.sort(some, axis=0)[len(some) // 2] if len(some) else upper[:, 0]

    def whitened(samples: Array) -> tuple[Array, Array]:
        white = deviations(samples, origin) @ upper
        return white, xp.vecdot(white, white)

    with np.errstate(all="ignore"):
        others, other_norms = whitened(right)

    @np.errstate(all="ignore")
    def block(rows: slice, start: int) -> Array:
        white, norms = whitened(left[rows])
        level = norms[..., None] + other_norms[:, None, start:]
        squares = level + (-2 * white) @ others[:, start:].mT
        sound = squares > 1e-3 * level  # at most three digits are lost
        distances = xp.moveaxis(xp.sqrt(xp.where(sound, squares, 1.0)), 0, -1)
        distances = distances.clone() if is_tensor(distances) else distances  # for autograd
        i, j = xp.nonzero(~xp.all(sound, axis=0))
        if same and is_tensor(distances):  # a constant, where a length has no second derivative
            distances[i[i == j], j[i == j]], i, j = 0.0, i[i != j], j[i != j]
        for pairs in spans(len(i), 16 * TILE // math.prod(origin.shape)):
            ends = left[rows][i[pairs]], right[start:][j[pairs]]
            gaps = as_float64(ends[0], "X") - as_float64(ends[1], "Y")
            distances[i[pairs], j[pairs]] = lengths(gaps.swapaxes(0, 1), uppers).T
        return distances

    def mirrored(square: Array) -> Array:
        return (square + square.swapaxes(0, 1)) / 2

    if is_tensor(left):
        return mirrored(block(slice(None), 0)) if same else block(slice(None), 0)
    result = np.empty((len(left), len(right), len(upper)))

    def fill(rows: slice) -> None:
        start = rows.start if same else 0
        result[rows, start:] = block(rows, start)
        if same:
            result[rows, rows] = mirrored(result[rows, rows])
            result[rows.stop :, rows] = result[rows, rows.stop :].swapaxes(0, 1)

    width = max(len(right) * len(upper), 1)
    run_tiles(fill, spans(len(left), max(TILE // width, min(32, 64 * TILE // width))))
    return result
