"""Jobs of a few small matrices, whose time would otherwise all be Python's.

Each is the plain formula in as few NumPy calls as can vouch for it. On any doubt it returns None,
and the general path then gives the answer or the error.
"""

import math

import numpy as np

from covgeo._linalg.arrays import ArrayLike
from covgeo._linalg.checks import as_stack
from covgeo._linalg.decompose import TRUSTED_FLATNESS, logarithm_takes_kernel, needs_care
from covgeo._linalg.pencil import CLOSE

# The most rows in all the matrices of a job. A single matrix may have any number.
_MOST_ROWS = 128
_TRIPWIRE = 1e60  # times this, the precision of a variance near underflow overflows, and fails
_LOG_SPREAD = -math.log(TRUSTED_FLATNESS)


def _is_small(values: ArrayLike, times: int = 1) -> bool:
    if type(values) is not np.ndarray or values.dtype != np.float64 or values.ndim < 2:
        return False
    n = values.shape[-1]
    return values.shape[-2] == n and 0 < times * values.size <= n * max(n, _MOST_ROWS)


def _symmetric(matrices: np.ndarray) -> np.ndarray:
    if matrices.tobytes() == matrices.mT.tobytes():
        return matrices
    half, variances = 0.5 * (matrices.mT - matrices), matrices.diagonal(0, -2, -1)
    if not half.max() <= 1e-9 * variances.min():
        raise ValueError
    return matrices + half


@np.errstate(all="ignore")
def quick_logm(X: ArrayLike) -> np.ndarray | None:
    if not _is_small(X) or (X.size > 100 and logarithm_takes_kernel(as_stack(X))):
        return None
    try:
        values, vectors = np.linalg.eigh(_symmetric(X))
    except ValueError:
        return None
    logs = np.log(values)
    if not _between(-600, logs[..., 0], 600):
        return None
    if not _is_flat(logs) and needs_care(X, values[..., 0] / values[..., -1]).any():
        return None
    half = vectors * (0.5 * logs[..., None, :]) @ vectors.mT
    return half + half.mT


@np.errstate(all="ignore")
def quick_airm(A: ArrayLike, B: ArrayLike) -> np.ndarray | None:
    """A valid A and a flat spectrum of A⁻¹B prove that B is valid too."""
    if not (_is_small(A) and _is_small(B) and A.shape[-1] == B.shape[-1]):
        return None
    if A.shape != B.shape and not _is_small(A, B.size // B.shape[-1] ** 2):
        return None
    try:
        inverse = np.linalg.inv(np.linalg.cholesky(_symmetric(A), upper=True))
        roots = np.linalg.cholesky(_symmetric(B), upper=True) @ inverse
        logs = np.log(np.linalg.eigvalsh(roots.mT @ roots))
    except ValueError:
        return None
    conditions = np.vecdot(np.vecdot(inverse, _TRIPWIRE * inverse), A.diagonal(0, -2, -1))
    distances = np.sqrt(np.vecdot(logs, logs))
    sound = _between(CLOSE, distances, 100) and _between(0, conditions, 1e7 * _TRIPWIRE)
    return distances if sound and _is_flat(logs) else None


def _is_flat(logs: np.ndarray) -> bool:
    return _between(-1, logs[..., -1] - logs[..., 0], _LOG_SPREAD)


def _between(low: float, values: np.ndarray, high: float) -> bool:
    if values.size > 24:
        return bool(low < values.min() and values.max() < high)
    # Python compares a few numbers sooner than NumPy starts a reduction.
    return all(low < value < high for value in values.ravel().tolist())
