"""Spatial patterns: how the sources that a model relies on appear on the channels."""

from typing import NamedTuple

import numpy as np

from covgeo._linalg.lengths import norm
from covgeo.spd._engine import Tangent

# Of a standard deviation. AIRM's patterns are the same for any step, and a short one keeps the
# other metrics inside the cone.
_STEP = 1e-3


class Scatter(NamedTuple):
    """The covariance of centred rows: those rows, or their products if these take less room."""

    values: np.ndarray
    multiplied: bool
    unit: float  # that of the rows, whose squares could leave the range of float64

    @classmethod
    def of(cls, rows: np.ndarray, weights: np.ndarray) -> "Scatter":
        unit = float(max(rows.max(), -rows.min())) or 1.0
        root = rows * (np.sqrt(weights) / unit)[:, None]
        multiplied = len(rows) > 4 * rows.shape[1]
        return cls(root.T @ root if multiplied else root, multiplied, unit)

    def activations(self, coef: np.ndarray) -> np.ndarray:
        """Σw / √(wᵀΣw) for rows w: how the features move with one deviation of each score."""
        coef = coef / np.where(coef.any(axis=1), norm(coef), 1)[:, None]
        moved = coef @ self.values if self.multiplied else coef @ self.values.T @ self.values
        if not ((variances := np.vecdot(moved, coef)) > 0).all():
            raise ValueError(
                "coef gives every training matrix the same score, so it has no patterns. "
                "If it is zero, fit the model with a weaker penalty."
            )
        return self.unit * moved / np.sqrt(variances)[:, None]


def spatial_patterns(tangent: Tangent, activations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Patterns `(K, n, n)` in rows, and each one's change of log-variance, the greatest first."""
    ahead, behind = (tangent.matrices(step * activations) for step in (_STEP, -_STEP))
    root = np.linalg.cholesky(tangent.reference)
    whiten = np.linalg.inv(root.T).T  # elimination never pivots on an upper triangle
    rates, vectors = np.linalg.eigh(whiten @ (ahead - behind) @ whiten.conj().T / (2 * _STEP))
    order = np.argsort(-np.abs(rates), axis=1, kind="stable")
    patterns = np.take_along_axis((root @ vectors).mT, order[..., None], axis=1)
    return patterns * orientation(patterns), np.take_along_axis(rates, order, axis=1)


def orientation(patterns: np.ndarray) -> np.ndarray:
    """The signs `(..., 1)` that make the greatest entry of each row positive."""
    greatest = np.take_along_axis(patterns, np.abs(patterns).argmax(-1, keepdims=True), -1)
    return np.sign(greatest).conj()
