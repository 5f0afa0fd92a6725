"""Approximate joint diagonalisation of positive definite matrices.

Pham (2001), https://doi.org/10.1137/S089547980035689X. It minimises the mean over k of
log det diag(B Cₖ Bᵀ) - log det(B Cₖ Bᵀ), by transforming one pair of B's rows at a time.
"""

import numpy as np

from covgeo._arrays.checks import diagonal
from covgeo._errors import stopped_short

_TOLERANCE = 1e-6  # of the decrease of the summed criterion in a sweep, for each off-diagonal entry
_MOST_SWEEPS = 1000


def joint_diagonalizer(matrices: np.ndarray) -> np.ndarray:
    """B `(n, n)`, whose rows make each of the `(K, n, n)` matrices nearly diagonal."""
    count, n = matrices.shape[:2]
    filters = np.diag(diagonal(matrices).mean(axis=0) ** -0.5)
    matrices = filters @ matrices @ filters
    # Pairs with one sum i + j share no row. Taken by that sum, they give what Pham's order gives.
    rows, columns = np.tril_indices(n, -1)
    fronts = [(rows[k], columns[k]) for s in range(1, 2 * n - 2) for k in [rows + columns == s]]
    for _ in range(_MOST_SWEEPS):
        gain = count * sum(_turn(matrices, filters, i, j) for i, j in fronts)
        if gain <= _TOLERANCE * n * (n - 1):
            return filters
    stopped_short(
        f"Joint diagonalisation stopped short after {_MOST_SWEEPS} sweeps: "
        f"the last one still gained {gain:.1e}."
    )
    return filters


def _turn(matrices: np.ndarray, filters: np.ndarray, i: np.ndarray, j: np.ndarray) -> float:
    """Transform the disjoint pairs of rows (i, j) in place, and give the criterion's decrease."""
    first, second, cross = matrices[:, i, i], matrices[:, j, j], matrices[:, i, j]
    ratios = np.array([cross / first, cross / second, second / first, first / second])
    g_ij, g_ji, w_ij, w_ji = ratios.sum(axis=1) / len(matrices)
    # The Newton system [[w_ij, 1], [1, w_ji]] h = 2 g, in its eigenvectors. It is singular where
    # two rows have proportional variances in all matrices, and any mixture of them then serves.
    balance, coupling = np.sqrt(w_ji / w_ij), np.sqrt(w_ij * w_ji)
    even = (balance * g_ij + g_ji) / (coupling + 1)
    odd = (balance * g_ij - g_ji) / np.maximum(coupling - 1, 1e-9)
    h_ij, h_ji = even + odd, (even - odd) / balance
    damping = 1 + np.sqrt(1 - h_ij * h_ji)
    rows, partners = np.concatenate([i, j]), np.concatenate([j, i])
    steps = np.concatenate([h_ij / damping, h_ji / damping])[:, None]
    for each in matrices, matrices.mT, filters:
        each[..., rows, :] -= steps * each[..., partners, :]
    return float(g_ij @ h_ij + g_ji @ h_ji) / 2
