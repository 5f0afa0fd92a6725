"""The products behind moments and Mahalanobis distances, one matrix for each position.

These work on a tile. `fast` says that the whole job is large enough to wait for a kernel.
"""

import math
import sys

import numpy as np
from numpy.lib.stride_tricks import as_strided

from covgeo._linalg.arrays import Array, identity, is_tensor, namespace
from covgeo._linalg.factor import triangular_inverse


def repays_kernels(shape: tuple[int, ...]) -> bool:
    """Whether a job of `(rows, positions, p)` is `fast`. For large p nothing beats BLAS."""
    return 8 <= shape[-1] <= 192 and math.prod(shape) * shape[-1] > 2**27


def deviations(samples: Array, origin: Array, fast: bool = False) -> Array:
    """`(rows, positions, p)` minus `(positions, p)`, as float64 `(positions, rows, p)`."""
    if is_tensor(samples):
        return samples.double().swapaxes(0, 1) - origin[:, None]
    result = np.empty(samples.swapaxes(0, 1).shape)
    is_map = len(origin) > 1 and 0 < samples.strides[1] < min(samples.strides[::2])
    if fast and is_map and samples.flags.aligned and samples.dtype in (np.float32, np.float64):
        from covgeo._kernels.samples import TRANSPOSE

        strides = tuple(stride // samples.itemsize for stride in samples.strides)
        extent = 1 + sum((n - 1) * stride for n, stride in zip(samples.shape, strides, strict=True))
        memory = as_strided(samples, (extent,), (samples.itemsize,), writeable=False)
        TRANSPOSE[samples.dtype.name](memory, strides, np.ascontiguousarray(origin), result)
        return result
    return np.subtract(samples.swapaxes(0, 1), origin[:, None], out=result)


def gram(rows: Array, weights: Array | None, fast: bool = False) -> Array:
    """The weighted sum of x xᵀ over `(positions, rows, p)`, exactly symmetric."""
    if is_tensor(rows):  # no root of the weights here, whose slope at 0 is infinite
        product = rows.mT @ (rows if weights is None else rows * weights[:, None])
        return (product + product.mT) / 2
    if weights is not None:
        rows = rows * np.sqrt(weights)[:, None]
    if not fast:
        return rows.mT @ rows
    from covgeo._kernels import samples

    products = np.empty((len(rows), rows.shape[-1], rows.shape[-1]))
    samples.gram(np.ascontiguousarray(rows), products)
    return products


def lengths(rows: Array, upper: Array, fast: bool = False) -> Array:
    """|x U| for the rows `(positions, rows, p)` and triangles `(positions, p, p)`."""
    if fast and not is_tensor(rows):
        from covgeo._kernels import lanes, samples

        if rows.shape[1] >= samples.HEIGHT:
            squares, work = np.empty(rows.shape[:2]), lanes.workspace(samples.HEIGHT + 1)
            samples.squared_lengths(*map(np.ascontiguousarray, (rows, upper)), squares, work)
            return np.sqrt(squares)
    product = rows @ upper
    if is_tensor(product):
        return namespace(product).linalg.vector_norm(product, axis=-1)  # with gradient 0 at 0
    return np.sqrt(np.vecdot(product, product))


def inverse_factor(matrices: Array, fast: bool = False) -> Array:
    """The upper triangles U = L⁻ᵀ, so that U Uᵀ is the inverse. They hold NaN after a failure."""
    if is_tensor(matrices):
        torch = sys.modules["torch"]
        lower, failed = torch.linalg.cholesky_ex(matrices)
        upper = torch.linalg.solve_triangular(lower.mT, identity(lower), upper=True)
        return torch.where(failed[:, None, None] > 0, torch.nan, upper)
    if fast:
        from covgeo._kernels import lanes, samples

        uppers, work = (
            np.empty(matrices.shape),
            lanes.workspace((matrices.shape[-1] + 12) ** 2 // 4),
        )
        samples.inverse_factor(np.ascontiguousarray(matrices), uppers, work)
        return uppers
    try:
        return triangular_inverse(np.linalg.cholesky(matrices)).mT
    except np.linalg.LinAlgError:
        return np.full(matrices.shape, np.nan)
