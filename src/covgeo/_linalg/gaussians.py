"""The products behind moments and Mahalanobis distances, one matrix for each position."""

import sys

import numpy as np

from covgeo._linalg.arrays import Array, identity, is_tensor, namespace


def deviations(samples: Array, origin: Array, fast: bool = False) -> Array:
    """`(rows, positions, p)` minus `(positions, p)`, as float64 `(positions, rows, p)`."""
    if is_tensor(samples):
        return samples.double().swapaxes(0, 1) - origin[:, None]
    return np.subtract(samples.swapaxes(0, 1), origin[:, None], order="C", dtype=np.float64)


def gram(rows: Array, weights: Array | None, fast: bool = False) -> Array:
    """The weighted sum of x xᵀ over `(positions, rows, p)`, exactly symmetric."""
    if is_tensor(rows):  # no root of the weights here, whose slope at 0 is infinite
        product = rows.mT @ (rows if weights is None else rows * weights[:, None])
        return (product + product.mT) / 2
    if weights is not None:
        rows = rows * np.sqrt(weights)[:, None]
    return rows.mT @ rows


def lengths(rows: Array, upper: Array, fast: bool = False) -> Array:
    """|x U| for the rows `(positions, rows, p)` and triangles `(positions, p, p)`."""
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
    try:
        # LU does not pivot on an upper triangle, so this is back substitution.
        return np.linalg.inv(np.linalg.cholesky(matrices).mT)
    except np.linalg.LinAlgError:
        return np.full(matrices.shape, np.nan)
