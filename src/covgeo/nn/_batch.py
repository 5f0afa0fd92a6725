"""The arithmetic of batch normalisation: X → R (W X W)ᵖ R, on matrices `(N, bands, n, n)`.

W = M^-½ for the mean of a sample's domain, R is the root of the bias, and p = s / √v.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from covgeo._arrays.checks import symmetrized
from covgeo._arrays.coercion import Array, detached, like, namespace
from covgeo._linalg.frechet import Spectrum, derivative
from covgeo._linalg.gradient import Call, FirstDerivative, Looped, Primitive
from covgeo._linalg.scalar import EXP, LOG
from covgeo._linalg.spectral import spectral, spectrum
from covgeo.nn._layer import congruent

_LEAST_VARIANCE = 1e-12  # so that equal matrices go to the bias, and their rounding stays small


class Batch(NamedTuple):
    """The domains in a batch."""

    present: np.ndarray
    groups: np.ndarray  # each sample's place in `present`
    sizes: np.ndarray
    own: np.ndarray  # which of them are normalised by their statistics in this batch

    @classmethod
    def of(cls, domains: np.ndarray, training: bool) -> Self:
        sizes = np.bincount(domains)
        (present,) = sizes.nonzero()
        sizes = sizes[present]
        return cls(present, present.searchsorted(domains), sizes, (sizes > 1) & training)

    def for_samples(self, values: Array) -> Array:
        return values[self.groups] if len(values) > 1 else values

    def own_sums(self, values: Array, *, averaged: bool = False) -> Array:
        """Those of each domain, or zero for one that goes by its running statistics."""
        members = np.arange(len(self.present))[:, None] == self.groups
        weights = members * (self.own / (self.sizes if averaged else 1))[:, None]
        sums = like(weights, values) @ values.reshape(len(values), -1)
        return sums.reshape(-1, *values.shape[1:])

    def own_or(self, own: Array, running: Array) -> Array:
        flags = like(self.own, own).reshape(-1, *[1] * (own.ndim - 1))
        return namespace(own).where(flags, own, running)


@dataclass
class Normalisation(Primitive):
    """One pass, of X and such of log G and log s as are learned.

    With constant statistics, run `compute` on the tensors, and it has every derivative. Call it
    as a primitive where gradients pass through the means. Those have first derivatives only, and
    one recorded step is much quicker on a small batch than the dozens in `compute`.
    """

    batch: Batch
    whiteners: Any  # of the batch's own means, if it has any
    frames: Array  # the raw W of each domain
    variances: Array  # the raw running ones, until `compute` puts in the batch's own; or None

    @np.errstate(all="ignore")  # the layer checks the result
    def compute(self, X: Array, log_bias: Array = None, log_spread: Array = None) -> Array:
        self.W = self.batch.for_samples(like(self.frames, X))
        self.centred = congruent(self.W, X)
        if self.variances is not None:
            self.centred = self._rescaled(self.centred, log_spread)
        if log_bias is None:
            return self.centred
        self.log_root = (log_bias + log_bias.mT) / 4
        self.R = spectral(self.log_root, EXP)
        return congruent(self.R, self.centred)

    def _rescaled(self, centred: Array, log_spread: Array) -> Array:
        xp, self.before = namespace(centred), spectrum(centred)
        self.logs = derivative(LOG, self.before)
        self.variances = like(self.variances, centred)
        if self.batch.own.any():
            own = self.batch.own_sums(_inner(self.logs, self.logs), averaged=True)
            self.variances = self.batch.own_or(own, self.variances)
        scales = self.batch.for_samples((self.variances + _LEAST_VARIANCE) ** -0.5)[..., None]
        powers = scales if log_spread is None else scales * xp.exp(log_spread)[..., None]
        self.scales, self.powers = scales[..., None], powers[..., None]
        values = xp.log(self.before.values) * detached(powers)
        self.after = Spectrum(self.logs * self.powers, values, self.before.bases)
        return derivative(EXP, self.after)

    def _at_one_spread(self, change: Array) -> Array:
        """A change of the logarithms, less what only alters their variance. It is self-adjoint."""
        along = self.batch.own_sums(_inner(self.logs, change), averaged=True)
        along = self.batch.for_samples(along)[..., None, None]
        return self.powers * (change - along * self.scales**2 * self.logs)

    def pullback(self, call: Call, gradient: Array) -> list[Array]:
        return _Linear(self._pulled)(gradient, *call.inputs)

    def _pulled(self, G: Array, X: Array, *learned: Array) -> tuple[Array, ...]:
        G, found = symmetrized(G), []
        if learned:
            half = G @ self.R
            found.append(self._through_root(2 * (self.centred @ half.mT).sum(0)))
            G = self.R @ half
        if self.variances is not None:
            G = derivative(EXP, self.after, G)
            if learned:
                found.append(_inner(G, self.after.matrices).sum(0).reshape(learned[1].shape))
            G = derivative(LOG, self.before, self._at_one_spread(G))
        half = G @ self.W
        of_frames = 2 * self.batch.own_sums(X @ half.mT)
        return symmetrized(self.W @ half) + self.whiteners.pulled(of_frames), *found

    def pushforward(self, call: Call, *tangents: Array) -> Array:
        pairs = zip(call.inputs, tangents, strict=True)
        tangents = tuple(x.new_zeros(x.shape) if dx is None else dx for x, dx in pairs)
        return _Linear(self._pushed)(*call.inputs, *tangents)

    def _pushed(self, X: Array, *others: Array) -> Array:
        dX, *of_learned = others[len(others) // 2 :]
        dW = self.whiteners.pushed(symmetrized(dX))
        dW = self.batch.for_samples(self.batch.own_or(dW, 0 * dW))
        change = symmetrized((self.W @ dX + 2 * dW @ X) @ self.W)
        if self.variances is not None:
            change = self._at_one_spread(derivative(LOG, self.before, change))
            if of_learned:
                change = change + of_learned[1][..., None, None] * self.after.matrices
            change = derivative(EXP, self.after, change)
        if not of_learned:
            return change
        dR = self._through_root(of_learned[0])
        return symmetrized((self.R @ change + 2 * dR @ self.centred) @ self.R)

    def _through_root(self, change: Array) -> Array:
        at = spectrum(self.log_root, positive=False)
        return derivative(EXP, at, change.reshape(self.R.shape)) / 2

    def mapped(self, *inputs: Array) -> NoReturn:
        raise NotImplementedError("SPDBatchNorm cannot train under vmap. Call eval().")


@dataclass
class _Linear(FirstDerivative, Looped):
    """A linear map on raw arrays. It takes the inputs too, so that a second derivative stops."""

    apply: Callable[..., Array]

    def compute(self, *inputs: Array) -> Any:
        return self.apply(*inputs)


def _inner(A: Array, B: Array) -> Array:
    return (A * B).sum((-2, -1))
