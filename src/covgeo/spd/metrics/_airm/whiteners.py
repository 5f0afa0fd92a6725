"""M^-½ for the affine-invariant means M of many small sets, as batch normalisation needs it.

A training step cannot afford a call for each mean, root and derivative, so all are done here
together. With W = M^-½ and Y = W X W, the mean is where the average of log Y vanishes. A change
of X pushes on that average, the Hessian turns the push into a step S = W dM W, and in the
eigenbasis of M, whose roots are r, dW = -S / (rᵢ + rⱼ).
"""

from functools import cached_property

import numpy as np

from covgeo._arrays.checks import as_stack, symmetrized
from covgeo._arrays.coercion import Array, like, namespace
from covgeo._linalg.decompose import compose, gram_eigen
from covgeo._linalg.factor import Points, factor
from covgeo._linalg.frechet import in_basis, symmetric_in_basis
from covgeo._linalg.scalar import exprel
from covgeo.spd.metrics._airm.gradients import conjugate_gradients
from covgeo.spd.metrics._airm.mean import karcher_mean


class Whiteners:
    """Made from raw points `(N, K)` and each row's group, of G. Each group has K means.

    `whiteners` is `(G, K, n, n)`. `pulled` and `pushed` are its first derivatives, on raw arrays.
    """

    def __init__(self, X: Points, groups: np.ndarray, tolerance: float) -> None:
        self.lower, self.tolerance = X.cholesky, tolerance
        members = np.arange(groups.max() + 1)[:, None] == groups
        self.shares = like(members / members.sum(1, keepdims=True), self.lower)
        self.groups = like(groups, self.lower)
        means = [
            karcher_mean(X[rows, band], shares[rows], None, tolerance)
            for rows, shares in zip(like(members, self.lower), self.shares, strict=True)
            for band in range(X.shape[1])
        ]
        shape = len(members), *self.lower.shape[1:]
        self.means = namespace(self.lower).stack(means).reshape(shape)
        values, axes = gram_eigen(factor(as_stack(self.means)).cholesky.mT)
        self.roots, self.axes = values.reshape(shape[:-1]) ** 0.5, axes.reshape(shape)
        self.whiteners = compose(axes, values**-0.5).reshape(shape)

    def between(self, groups: np.ndarray, starts: Points, t: float) -> Array:
        """The points at t on the geodesics from raw `starts` to the means of some groups."""
        values, bases = gram_eigen(as_stack(self.whiteners[groups] @ starts.cholesky).mT)
        roots = compose(as_stack(self.axes[groups]), self.roots[groups].reshape(values.shape))
        return compose(bases @ roots, values ** (1 - t)).reshape(starts.matrices.shape)

    def pulled(self, gradient: Array) -> Array:
        step = self._response(self._through_root(symmetrized(gradient)))
        bases, _, loewner = self._spectra
        W, pulls = (
            self.whiteners[self.groups],
            symmetric_in_basis(bases, loewner, step[self.groups]),
        )
        return symmetrized(W @ pulls @ W) * self.shares.sum(0)[:, None, None, None]

    def pushed(self, tangent: Array) -> Array:
        (bases, _, loewner), W = self._spectra, self.whiteners[self.groups]
        push = self._averages(symmetric_in_basis(bases, loewner, W @ tangent @ W))
        return self._through_root(self._response(push))

    @cached_property
    def _spectra(self) -> tuple[Array, Array, Array]:
        """The eigenbasis of each Y, and in it the Hessian of d²/2 and the derivative of log."""
        roots = self.whiteners[self.groups] @ self.lower
        values, bases = gram_eigen(as_stack(roots).mT)
        rows = values.reshape(*roots.shape[:-1], 1)
        logs = namespace(rows).log(rows)
        loewner = 1 / (rows.mT * exprel(logs - logs.mT))
        return bases.reshape(roots.shape), loewner * (rows + rows.mT) / 2, loewner

    def _response(self, push: Array) -> Array:
        bases, hessian, _ = self._spectra
        scale = float(abs(push).max()) or 1.0  # its squares must not underflow

        def apply(step: Array) -> Array:
            return self._averages(symmetric_in_basis(bases, hessian, step[self.groups]))

        return scale * conjugate_gradients(apply, push / scale, self.tolerance)

    def _through_root(self, step: Array) -> Array:
        return in_basis(self.axes, -1 / (self.roots[..., None] + self.roots[..., None, :]), step)

    def _averages(self, matrices: Array) -> Array:
        return (self.shares @ matrices.reshape(len(matrices), -1)).reshape(self.axes.shape)
