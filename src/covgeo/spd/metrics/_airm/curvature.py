"""A model of the mean's Hessian that needs no eigenvectors.

With S the logarithm of a whitened matrix, its Hessian multiplies each entry, in the eigenvectors
of S, by g(δ) = (δ/2) coth(δ/2), where δ is the gap between two eigenvalues. The model is a + c δ²,
and δ² acts on V as S²V + VS² - 2 S V S. With R = √(w c) S and Q = Σ R², that sums to

    H V = (Σ w a) V + Q V + V Q - 2 Σ R V R.

For a spectrum of variance v, g averages about √(1 + v/3), and c = 1 / (12 √(1 + v/5)) took the
fewest passes on two sets of real EEG. The model only steers, so float32 is ample.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from covgeo._arrays.coercion import Array, contiguous, identity, like, namespace
from covgeo._linalg.vectorization import symmetric_layout
from covgeo._runtime.tiles import results

# Up to here, Σ R ⊗ R is formed once, which costs less than two products with the R themselves.
_LARGEST_GRAM = 32


def typical_stiffness(variances: Array) -> Array:
    return (1 + variances / 3) ** 0.5


class Piece(NamedTuple):
    """One tile's share of the model."""

    flat: Array  # Σ w a
    roots: Array  # the Gram matrix of the packed R, or the R side by side, `(n, count n)`

    @classmethod
    def of(cls, logs: Array, variances: Array, weights: Array) -> "Piece":
        xp, n = namespace(logs), logs.shape[-1]
        c = 1 / (12 * (1 + variances / 5) ** 0.5)
        flat = weights @ (typical_stiffness(variances) - 2 * c * variances)
        scales = xp.astype((weights * c) ** 0.5, xp.float32)[:, None]
        if n <= _LARGEST_GRAM:
            rows = xp.astype(symmetric_layout(n).pack(logs), xp.float32) * scales
            return cls(flat, rows.mT @ rows)
        return cls(
            flat, contiguous(xp.astype(logs, xp.float32).swapaxes(0, 1) * scales).reshape(n, -1)
        )


def hessian_model(pieces: Sequence[Piece], n: int) -> Callable[[Array], Array]:
    """The product with H, for symmetric `(n, n)` matrices."""
    sample = pieces[0].roots
    xp, flat, layout = namespace(sample), sum(piece.flat for piece in pieces), symmetric_layout(n)
    if n <= _LARGEST_GRAM:
        gram = sum((piece.roots for piece in pieces[1:]), sample).reshape(-1)
        operator = xp.take(gram, like(_operator_places(n), gram)).reshape(-1, n * n)

    def sandwich(V: Array) -> Array:
        narrow = xp.astype(V, xp.float32)
        if n <= _LARGEST_GRAM:
            return layout.unpack(operator @ narrow.reshape(-1))

        def product(piece: Piece) -> Array:
            return (piece.roots.reshape(-1, n) @ narrow).reshape(n, -1) @ piece.roots.mT

        return xp.astype(sum(results(product, pieces, sample)), xp.float64)

    if n <= _LARGEST_GRAM:
        squares = sandwich(identity(sample[:n, :n]))
    else:
        squares = sum(results(lambda piece: piece.roots @ piece.roots.mT, pieces, sample))
    squares = xp.astype(squares, xp.float64)

    def apply(V: Array) -> Array:
        half = squares @ V - sandwich(V)
        return flat * V + half + half.mT

    return apply


@lru_cache(maxsize=4)
def _operator_places(n: int) -> np.ndarray:
    """Where Σ R[i, k] R[j, l] is in the Gram matrix, for each i ≤ j and then each k and l."""
    places, (i, j) = symmetric_layout(n).sources.reshape(n, n), np.triu_indices(n)
    return (places[i, :, None] * len(i) + places[j, None, :]).ravel()
