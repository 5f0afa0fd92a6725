"""Softmax models with a few weights, which turn scores into calibrated probabilities."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax


def fit_softmax(
    features: np.ndarray,
    targets: np.ndarray,
    penalty: np.ndarray | float,
    offsets: np.ndarray | float = 0.0,
) -> np.ndarray:
    """The most likely weights w for the logits `features @ w + offsets`, under a ridge penalty.

    `features` is `(N, classes, weights)`, and each row of `targets` sums to 1.
    """
    ridge = np.broadcast_to(penalty, features.shape[2])

    def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(features @ w + offsets, axis=1)
        gradient = np.tensordot(np.exp(logs) - targets, features, 2) + ridge * w
        return ridge @ w**2 / 2 - np.vdot(targets, logs), gradient

    def curvature(w: np.ndarray) -> np.ndarray:
        shares = np.exp(log_softmax(features @ w + offsets, axis=1))[..., None]
        centred = features - (shares * features).sum(axis=1, keepdims=True)
        return np.tensordot(shares * centred, centred, ((0, 1), (0, 1))) + np.diag(ridge)

    start, options = np.zeros(len(ridge)), {"gtol": 1e-9 * len(features)}
    return minimize(loss, start, jac=True, hess=curvature, method="trust-exact", options=options).x
