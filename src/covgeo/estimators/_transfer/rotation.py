"""The rotation that brings one set of symmetric matrices nearest to another."""

import numpy as np
from scipy.optimize import minimize

from covgeo._errors import stopped_short

_MOST_ROUNDS, _STEPS = 400, 50
_TOLERANCE = 1e-8  # of the gain in a round, against the squared norm of the matrices
_TIE = 1e-6  # a preference for not turning, which decides only what the matrices leave open


def best_rotation(goals: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """An orthogonal U at a minimum of Σ |Aₖ - U Bₖ Uᵀ|², for goals A and matrices B `(K, n, n)`.

    The problem is not convex. Descent starts from the best of the rotations that align one pair's
    eigenvectors, which is exact if any rotation is, and from the identity.
    """
    size = np.sqrt(np.square(goals).sum() + np.square(matrices).sum()) or 1.0
    goals, matrices = goals / size, matrices / size

    def cost(rotation: np.ndarray) -> float:
        return float(np.square(goals - rotation @ matrices @ rotation.T).sum())

    aligned = min((_aligned(goals, matrices, k) for k in range(len(goals))), key=cost)
    starts = np.eye(len(aligned)), aligned
    still, turned = (_descend(goals, matrices, start) for start in starts)
    return still if cost(still) < (1 + _TIE) * cost(turned) else turned


def _aligned(goals: np.ndarray, matrices: np.ndarray, k: int) -> np.ndarray:
    """Pair k's eigenvectors are matched in order. The other pairs then decide their signs."""
    left, right = np.linalg.eigh(goals[k]).eigenvectors, np.linalg.eigh(matrices[k]).eigenvectors
    right = right * np.where(np.vecdot(left.T, right.T) < 0, -1, 1)
    agreement = ((left.T @ goals @ left) * (right.T @ matrices @ right)).sum(axis=0)
    np.fill_diagonal(agreement, 0)
    leading = np.linalg.eigh(agreement + _TIE / len(left) ** 2).eigenvectors[:, -1]
    return left * np.where(leading < 0, -1, 1) @ right.T


def _descend(goals: np.ndarray, matrices: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """Cayley's map distorts long turns, so L-BFGS starts again from wherever it has got to."""
    for _ in range(_MOST_ROUNDS):
        turn, gain = _short_turn(rotation.T @ goals @ rotation, matrices)
        rotation = rotation @ turn
        if gain <= _TOLERANCE:
            return rotation
    stopped_short(
        f"The rotation stopped short after {_MOST_ROUNDS * _STEPS} steps: "
        f"the last {_STEPS} still gained {gain:.1e}."
    )
    return rotation


def _short_turn(goals: np.ndarray, matrices: np.ndarray) -> tuple[np.ndarray, float]:
    """A better rotation 2 (I - S)⁻¹ - I than the identity, for a skew S, and what it gains."""
    eye = np.eye(goals.shape[-1])

    def resolvent(entries: np.ndarray) -> np.ndarray:
        square = entries.reshape(eye.shape)
        return np.linalg.inv(eye - square + square.T)

    def cost_and_slope(entries: np.ndarray) -> tuple[float, np.ndarray]:
        inverse = resolvent(entries)
        half = (2 * inverse - eye) @ matrices
        misfit = half @ (2 * inverse - eye).T - goals
        slope = 8 * inverse.T @ (misfit @ half).sum(axis=0) @ inverse.T
        return float(np.square(misfit).sum()), (slope - slope.T).ravel()

    limits = {"maxiter": _STEPS, "ftol": 0, "gtol": 1e-10}
    found = minimize(
        cost_and_slope, np.zeros(eye.size), jac=True, method="L-BFGS-B", options=limits
    )
    return 2 * resolvent(found.x) - eye, np.square(matrices - goals).sum() - found.fun
