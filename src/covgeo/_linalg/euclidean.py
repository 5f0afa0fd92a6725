"""Euclidean lengths and distance tables that neither overflow nor cancel."""

import numpy as np

from covgeo._kernels.pool import spans
from covgeo._linalg.arrays import Array, is_tensor, namespace
from covgeo._linalg.dispatch import raw, table, with_gradient

# A squared distance from a matrix product errs by ε times the squared norms. Under this share
# of them it would have fewer than 12 digits, and is found by subtraction.
_CANCELLED = 1e-3


@np.errstate(over="ignore", invalid="ignore")
def norm(vectors: Array) -> Array:
    """The length along the last axis. Its gradient at zero is zero."""
    values = raw(vectors)
    xp = namespace(values)
    lengths = xp.sqrt(xp.linalg.vecdot(values, values))
    if not ((lengths > 1e-140) & (lengths < 1e140)).all():
        scale = binade(xp.max(abs(values), axis=-1))
        scaled = values / scale[..., None]
        lengths = xp.sqrt(xp.linalg.vecdot(scaled, scaled)) * scale

    def pullback(gradient: Array) -> list[Array]:
        return [values / xp.where(lengths > 0, lengths, 1.0)[..., None] * gradient[..., None]]

    return with_gradient(lengths, pullback, vectors)


def binade(values: Array) -> Array:
    """A power of two near each raw value, by which division is exact."""
    xp = namespace(values)
    return 2.0 ** xp.floor(xp.log2(xp.clip(values, 1e-300, 1e300)))


def product_factors(rows: Array, margin: float = 0.0) -> tuple[Array, Array]:
    """Two widenings of the rows such that left(x) · right(y) = |x - y|² - margin (|x|² + |y|²)."""
    xp = namespace(rows)
    squares = (1 - margin) * xp.linalg.vecdot(rows, rows)[:, None]
    ones = xp.ones_like(squares)
    return xp.concat([-2 * rows, squares, ones], axis=1), xp.concat([rows, ones, squares], axis=1)


def distance_table(X: Array, Y: Array | None = None, weights: Array = 1.0) -> Array:
    """|weights (x - y)| for all rows of X and of Y, or of X with itself, by matrix products."""
    x, y, weights = raw(X), raw(X if Y is None else Y), raw(weights)
    xp = namespace(x)
    centre = (x / len(x)).sum(0)
    centred = [(rows - centre) * weights for rows in ([x] if Y is None else [x, y])]
    scale = binade(xp.max(xp.stack([xp.maximum(rows.max(), -rows.min()) for rows in centred])))
    factors = [product_factors(rows / scale) for rows in centred]
    left, right = factors[0][0], factors[-1][1]
    # Cancellation needs |y| near |x|, so the limit can go by x alone.
    limits = _CANCELLED * left[:, -2:-1] + 1e-280

    def tile(rows: slice, columns: slice) -> Array:
        squared = left[rows] @ right[columns].mT
        cancelled = squared <= limits[rows]
        block = xp.sqrt(abs(squared)) * scale
        if cancelled.any():
            i, j = xp.nonzero(cancelled)
            for part in spans(len(i), 2**17 // x.shape[1]):
                differences = x[rows][i[part]] - y[columns][j[part]]
                block[i[part], j[part]] = norm(differences * weights)
        return block

    def pullback(gradient: Array) -> list[Array]:
        pull = gradient / xp.where(result > 0, result, xp.inf)
        a, b = centred[0] * weights, centred[-1] * weights
        return [pull.sum(1)[:, None] * a - pull @ b, pull.sum(0)[:, None] * b - pull.mT @ a]

    result = table(tile, x, None if Y is None else y, 4096 if is_tensor(x) else 256)
    return with_gradient(result, pullback, X, X if Y is None else Y)


def smallest(values: Array, count: int) -> Array:
    """The columns of the `count` least values in each row, least first."""
    if is_tensor(values):
        return values.topk(min(count, values.shape[1]), largest=False).indices
    if count >= values.shape[1]:
        return values.argsort(axis=1)
    columns = values.argpartition(count - 1, axis=1)[:, :count]
    order = np.take_along_axis(values, columns, axis=1).argsort(axis=1)
    return np.take_along_axis(columns, order, axis=1)
