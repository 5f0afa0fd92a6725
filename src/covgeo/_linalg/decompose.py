"""Eigenvalues and singular values of raw stacks `(N, n, n)`, by kernel or by LAPACK.

Eigenvectors and singular vectors are always the *rows* of a basis, in no particular order.
"""

import math

import numpy as np

from covgeo._arrays.checks import diagonal, symmetrized
from covgeo._arrays.coercion import EPSILON, Array, contiguous, empty, is_tensor, namespace
from covgeo._kernels.loading import workspace
from covgeo._runtime.routes import kernel_for

# `eigen` errs by ε times the greatest eigenvalue: the least keeps 11 digits down to this ratio.
TRUSTED_RCOND = 1e-5
TRUSTED_LOG_RCOND = 1e-6  # the logarithm of the least then errs by 1e-10 at most
LEAST_RCOND = 1e-10

_ASYMMETRY = math.sqrt(EPSILON)
_LARGEST_GRAM_IN_LANES = 32  # above this order, BLAS forms Aᵀ A sooner


def eigen(stack: Array, *, gram: bool = False) -> tuple[Array, Array, Array]:
    """Eigenvalues, basis and rcond of each A, or of Aᵀ A if `gram`.

    `rcond`, the reciprocal condition number, is the least eigenvalue over the greatest. It is
    positive only for a finite, positive definite matrix that is symmetric to rounding.
    """
    if not (kernel := kernel_for("eigen", stack)):
        return _portable_eigen(stack, gram)
    count, n = stack.shape[:2]
    found = empty((count, n), stack), empty((count, n, n), stack), empty((count,), stack)
    kernel(contiguous(stack), gram, _ASYMMETRY, *found, workspace(n))
    return found


@np.errstate(all="ignore")
def _portable_eigen(stack: Array, gram: bool) -> tuple[Array, Array, Array]:
    xp = namespace(stack)
    stack = stack.mT @ stack if gram else stack
    difference = stack.mT - stack
    skew = xp.max(difference, axis=(1, 2))  # not finite if any entry is not
    if skew.any():
        stack = xp.where(xp.isfinite(skew)[:, None, None], stack + 0.5 * difference, 0.0)
    values, columns = xp.linalg.eigh(stack)
    least = values[:, 0]
    rcond = xp.where(least > 1e-280, (least - skew / _ASYMMETRY) / values[:, -1], 0.0)
    return values, columns.mT, rcond


def needs_care(matrices: Array, rcond: Array, trusted: float = TRUSTED_RCOND) -> Array:
    """Which positive definite matrices deserve `singular` of their factor in place of `eigen`.

    With variances alike, rounding the entries has already moved the least eigenvalue as much as
    `eigen` does. It is mixed units that the careful path saves.
    """
    xp, variances = namespace(matrices), diagonal(matrices)
    graded = xp.max(variances, axis=-1) > 30 * xp.min(variances, axis=-1)
    return ~(rcond > LEAST_RCOND) | (graded & (rcond <= trusted))


def logarithm(stack: Array, *, gram: bool = False) -> tuple[Array, Array]:
    """The logarithm of each A, or of Aᵀ A if `gram`, and a lower bound on its rcond.

    Where the rcond is under `LEAST_RCOND`, the logarithm is meaningless.
    """
    if not (kernel := kernel_for("logarithm", stack)):
        values, bases, rcond = eigen(stack, gram=gram)
        xp = namespace(values)
        return compose(bases, xp.log(xp.where(values > 0, values, 1.0))), rcond
    if gram and stack.shape[-1] > _LARGEST_GRAM_IN_LANES:
        stack, gram = stack.mT @ stack, False
    found = empty(stack.shape, stack), empty((len(stack),), stack)
    kernel(contiguous(stack), gram, _ASYMMETRY, *found, workspace(stack.shape[-1]))
    return found


def compose(bases: Array, values: Array) -> Array:
    """Bᵀ diag(values) B, exactly symmetric."""
    if not (kernel := kernel_for("compose", bases)):
        return symmetrized((bases.mT * values[:, None, :]) @ bases)
    out = empty(bases.shape, bases)
    kernel(contiguous(bases), contiguous(values), out, workspace(bases.shape[-1]))
    return out


def singular(stack: Array, *, both: bool = False) -> tuple[Array, Array, Array]:
    """Each A as leftᵀ diag(values) right. `left` is meaningful only if `both`.

    Every value keeps its relative accuracy however the rows and columns are scaled.
    """
    found = empty(stack.shape, stack), empty(stack.shape[:2], stack), empty(stack.shape, stack)
    if kernel := kernel_for("singular", stack):
        kernel(contiguous(stack), both, *found, workspace(stack.shape[-1]))
        return found
    if is_tensor(stack):
        return _sorted_svd(stack)
    from scipy.linalg.lapack import dgejsv

    for k, matrix in enumerate(stack):
        # joba=2 pivots rows and columns; jobr=0 and jobp=0 leave tiny values as they are.
        values, right, left, scale, _, failed = dgejsv(matrix.T, joba=2, jobr=0, jobp=0)
        found[0][k], found[2][k] = left.T, right.T
        found[1][k] = math.nan if failed else values * (scale[0] / scale[1])
    return found


def rotations(stack: Array) -> tuple[Array, Array]:
    """The orthogonal polar factor of each matrix, and an rcond: the error is under ε / rcond."""
    if kernel := kernel_for("rotations", stack):
        found, n = (empty(stack.shape, stack), empty((len(stack),), stack)), stack.shape[-1]
        kernel(contiguous(stack), *found, workspace(n, 12 * n))
        return found
    left, values, right = svd(stack)
    return left @ right, values[:, -1] / values[:, 0]


def svd(matrices: Array) -> tuple[Array, Array, Array]:
    """The library's thin SVD of `(..., m, n)`, whose left vectors are columns."""
    return namespace(matrices).linalg.svd(matrices, full_matrices=False, **_householder(matrices))


def singular_values(matrices: Array) -> Array:
    return namespace(matrices).linalg.svdvals(matrices, **_householder(matrices))


def _householder(matrices: Array) -> dict[str, str]:
    """Ask CUDA for LAPACK's method: its default is a Jacobi iteration of less accuracy."""
    return {"driver": "gesvd"} if getattr(matrices, "is_cuda", False) else {}


def _sorted_svd(stack: Array) -> tuple[Array, Array, Array]:
    """Householder's SVD copes with mixed scales when the large rows and columns come first."""
    xp = namespace(stack)
    rows = xp.argsort(-xp.max(abs(stack), axis=2), axis=1)[:, :, None]
    columns = xp.argsort(-xp.max(abs(stack), axis=1), axis=1)[:, None, :]
    left, values, right = svd(
        xp.take_along_axis(xp.take_along_axis(stack, rows, axis=1), columns, axis=2)
    )
    left = xp.take_along_axis(left, xp.argsort(rows, axis=1), axis=1)
    return left.mT, values, xp.take_along_axis(right, xp.argsort(columns, axis=2), axis=2)


def gram_eigen(stack: Array) -> tuple[Array, Array]:
    """Eigenvalues and basis of Aᵀ A, without the squared condition number where that matters."""
    values, bases, rcond = eigen(stack, gram=True)
    steep = ~(rcond > TRUSTED_RCOND)
    if steep.any():
        bases[steep], roots, _ = singular(stack[steep].mT, both=True)
        values[steep] = roots * roots
    return values, bases
