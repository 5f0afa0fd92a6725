"""Validation and Cholesky factorisation in one pass, so that each matrix is factored once."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from covgeo._linalg.arrays import Array, ArrayLike, detached, is_tensor, like, namespace
from covgeo._linalg.checks import (
    LARGEST_VARIANCE,
    Source,
    as_matrices,
    as_stack,
    check_definite,
    diagonal,
    symmetrized,
)
from covgeo._linalg.dispatch import raw, run, takes_kernel, tiles, with_gradient, workspace

_LARGEST_KERNEL = 96


@dataclass
class Points:
    """Matrices `(..., n, n)` that are known to be positive definite. Index it like an array."""

    matrices: Array
    cholesky: Array  # L, with L Lᵀ the matrix
    inverse: Array  # of L
    condition: Array  # trace of the inverse correlation matrix: how much rounding is amplified
    coordinates: Array = None  # in a flat metric's chart, once that has been asked for

    def __len__(self) -> int:
        return len(self.matrices)

    def __sizeof__(self) -> int:
        """Dask decides by this what to move between workers and what to spill."""
        return sum(getattr(values, "nbytes", 0) for values in vars(self).values())

    def __getitem__(self, index: Any) -> "Points":
        return self._map(lambda values: values[index])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.matrices.shape[:-2])

    @property
    def order(self) -> int:
        return self.matrices.shape[-1]

    @cached_property
    def sizes(self) -> Array:
        """det^(1/n) of each matrix."""
        xp = namespace(self.cholesky)
        return xp.exp(xp.log(diagonal(self.cholesky)).sum(-1) * (2 / self.order))

    def stack(self) -> "Points":
        """The same points with their batch axes flattened into one."""
        axes, count = len(self.shape), math.prod(self.shape)
        return self if axes == 1 else self._map(lambda a: a.reshape(count, *a.shape[axes:]))

    def raw(self) -> "Points":
        return self._map(raw) if is_tensor(self.matrices) else self

    def owned(self) -> "Points":
        """Points to keep: `matrices` can be the caller's array, which they may go on to change."""
        return self if is_tensor(self.matrices) else replace(self, matrices=self.matrices.copy())

    def detached(self) -> "Points":
        return self._map(detached)

    def _map(self, function: Any) -> "Points":
        fields = self.matrices, self.cholesky, self.inverse, self.condition, self.coordinates
        return Points(*(None if values is None else function(values) for values in fields))


def pair_up(
    function: Callable[[Points, Points, Array, Array], Array], A: Points, B: Points
) -> Array:
    """Apply a function of two stacks and their index pairs to points that broadcast."""
    rows, columns = (np.arange(math.prod(X.shape)).reshape(X.shape) for X in (A, B))
    if A.shape != B.shape:
        rows, columns = np.broadcast_arrays(rows, columns)
    indices = like(rows.flatten(), A.matrices), like(columns.flatten(), A.matrices)
    return function(A.stack(), B.stack(), *indices).reshape(rows.shape)[()]


def as_points(values: ArrayLike, name: str, advice: str = "") -> Points:
    """Validate and factor `(..., n, n)`, or raise an error that names the unfit matrices."""
    matrices, source = as_matrices(values, name)
    return factor(matrices, source._replace(advice=advice) if advice else source)


def factor(matrices: Array, source: Source | None = None) -> Points:
    """Factor float64 matrices. Without a source they are trusted, as reordered points are."""
    stack = as_stack(matrices)
    xp, n = namespace(stack), stack.shape[-1]
    lower, inverse = (xp.empty(stack.shape, dtype=stack.dtype, device=stack.device) for _ in "LW")
    evidence = xp.empty((len(stack), 2), dtype=stack.dtype, device=stack.device)
    fill = _by_kernel if takes_kernel(stack, _LARGEST_KERNEL) else _portably
    run(lambda s: fill(stack[s], lower[s], inverse[s], evidence[s]), tiles(stack), stack)
    condition, skew = evidence[:, 0], evidence[:, 1]
    if source:
        # The least eigenvalue of the correlation matrix is above 1 / condition.
        clear = (condition < 1 / source.singular_below(n)) & (skew <= source.asymmetry)
        if not clear.all():
            check_definite(stack, ~clear, source)
    lower, inverse = lower.reshape(matrices.shape), inverse.reshape(matrices.shape)
    condition = condition.reshape(matrices.shape[:-2])
    if is_tensor(matrices):
        # A copy in either case, since the caller may change theirs before the backward pass.
        own = symmetrized(stack) if skew.any() else xp.asarray(stack, copy=True)
        own = with_gradient(own.reshape(matrices.shape), _symmetric_gradient, matrices)
        return _differentiable(own, lower, inverse, like(condition, matrices))
    return Points(symmetrized(matrices) if skew.any() else matrices, lower, inverse, condition)


def _by_kernel(stack: Array, lower: Array, inverse: Array, evidence: Array) -> None:
    from covgeo._kernels.cholesky import cholesky

    work = workspace(stack.shape[-1])
    cholesky(np.ascontiguousarray(stack), LARGEST_VARIANCE, lower, inverse, evidence, work)


@np.errstate(all="ignore")
def _portably(stack: Array, lower: Array, inverse: Array, evidence: Array) -> None:
    xp, variances = namespace(stack), diagonal(stack)
    least = xp.min(variances, axis=1)
    difference = stack.mT - stack
    evidence[:, 1] = xp.max(difference, axis=(1, 2)) / least
    try:
        lower[...] = xp.linalg.cholesky(stack + 0.5 * difference)
        inverse[...] = triangular_inverse(lower)
    except xp.linalg.LinAlgError:
        lower[...] = inverse[...] = math.nan
    in_range = (least >= 1 / LARGEST_VARIANCE) & (xp.max(variances, axis=1) <= LARGEST_VARIANCE)
    evidence[:, 0] = xp.where(in_range, condition_of(stack, inverse), math.nan)


def condition_of(stack: Array, inverse: Array) -> Array:
    """The trace of each inverse correlation matrix, given the inverse of a square root."""
    return (inverse * diagonal(stack)[:, None, :] * inverse).sum((1, 2))


def triangular_inverse(lower: Array) -> Array:
    """The inverses of a raw stack of lower triangular matrices."""
    if is_tensor(lower) or lower.shape[-1] < (24 if len(lower) < 8 else 64):
        # Elimination never pivots on an upper triangle, so this is plain substitution.
        return namespace(lower).linalg.inv(lower.mT).mT
    from scipy.linalg.lapack import dtrtri

    return np.stack([dtrtri(matrix.T)[0].T for matrix in lower])


def halved_lower(matrices: Array) -> Array:
    """The lower triangular H with H + Hᵀ equal to a symmetric matrix."""
    xp = namespace(matrices)
    return 0.5 * (xp.tril(matrices) + xp.tril(matrices, k=-1))


def _symmetric_gradient(gradient: Array) -> list[Array]:
    """Most are symmetric already, and looking is several times cheaper than averaging."""
    return [gradient if (gradient == gradient.mT).all() else symmetrized(gradient)]


def _differentiable(matrices: Array, L: Array, W: Array, condition: Array) -> Points:
    cholesky = with_gradient(L, lambda g: [W.mT @ halved_lower(L.mT @ g) @ W], matrices)
    inverse = with_gradient(W, lambda g: [-W.mT @ g @ W.mT], cholesky)
    return Points(matrices, cholesky, inverse, condition)
