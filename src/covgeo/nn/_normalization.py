"""Batch normalisation of SPD matrices."""

import math
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from covgeo._arrays.checks import as_matrices, check_count
from covgeo._arrays.coercion import like, raw, to_numpy
from covgeo._errors import NotPositiveDefiniteError
from covgeo._linalg.factor import Points, as_points, factor
from covgeo._linalg.scalar import EXP, LOG, power
from covgeo._linalg.spectral import spectral
from covgeo.nn._layer import (
    DoubleBuffers,
    at_least_single,
    axis,
    check_input,
    congruent,
    definite,
    eager,
    narrowed,
)
from covgeo.nn._parameter import SPDParameter
from covgeo.spd._engine import TOLERANCE, Whiteners

_SINGLE = 1e-5  # the tolerance of a mean and its gradient, where the result is rounded to float32
_LEAST_VARIANCE = 1e-12  # so that equal matrices go to the bias, and their rounding stays small


class _Batch(NamedTuple):
    """The domains in a batch."""

    present: np.ndarray
    groups: np.ndarray  # each sample's place in `present`
    own: np.ndarray  # which of them are normalised by their statistics in this batch

    @classmethod
    def of(cls, domains: np.ndarray, training: bool) -> Self:
        sizes = np.bincount(domains)
        (present,) = sizes.nonzero()
        return cls(present, present.searchsorted(domains), (sizes[present] > 1) & training)

    def for_samples(self, values: Tensor) -> Tensor:
        return values[self.groups] if len(values) > 1 else values

    def averages(self, values: Tensor) -> Tensor:
        members = np.arange(len(self.present))[:, None] == self.groups
        return like(members / members.sum(1, keepdims=True), values) @ values

    def own_or(self, own: Tensor | None, running: Tensor) -> Tensor:
        if own is None:
            return running
        return torch.where(like(self.own, own).view(-1, *[1] * (own.ndim - 1)), own, running)


class _Bias(SPDParameter):
    """Half precision holds the logarithm of a bias, but may round the bias out of the cone."""

    def forward(self, X: Tensor) -> Tensor:
        return super().forward(at_least_single(X))


class SPDBatchNorm(DoubleBuffers):
    """Move the affine-invariant mean of a batch to a learned bias.

    Parameters
    ----------
    n : int
        The order of the matrices.
    bands : int, optional
        The length of an axis before the matrices, each place of which gets statistics and a bias
        of its own. Without it, all leading axes are the batch and share one mean.
    domains : int, optional
        The number of people, sessions or sites, including those to be tested. Each has statistics
        of its own, and all share the bias [2]_. `forward` then needs `domain`.
    dispersion : bool, default=False
        Whether the spread about the mean is also rescaled, to a learned value that starts at 1.
    momentum : float, default=0.1
        How far each batch moves the running statistics toward its own, from 0 to 1.
    affine : bool, default=True
        Whether to learn the bias and the spread. If not, they are the identity and 1.

    Attributes
    ----------
    bias : tensor of shape ([bands,] n, n)
        G, which a parametrization keeps positive definite. Only with `affine`.
    log_spread : tensor of shape ([bands])
        log s. Only with `affine` and `dispersion`.
    running_mean : tensor of shape ([domains,] [bands,] n, n)
        It starts at the first batch's mean, so the units of the data do not matter. It stays in
        float64 when the layer is cast, since a narrower dtype could not hold every mean.
    running_var : tensor of shape ([domains,] [bands])
        Only with `dispersion`.
    num_batches_tracked : tensor of shape ([domains])
        The number of batches behind the running statistics.

    Notes
    -----
    X → G^½ (M^-½ X M^-½)ᵖ G^½ [1]_. The power p is 1, or with `dispersion` s / √v, where v is the
    mean squared AIRM distance from M. In training M and v are those of the batch's matrices of
    one domain and band. In ``eval()``, and for a domain with one sample in the batch, they are the
    running ones. A new domain gets those from one unlabelled batch in training mode.

    References
    ----------
    .. [1] Brooks, Schwander, Barbaresco, Schneider and Cord (2019). Riemannian batch
       normalization for SPD neural networks. https://arxiv.org/abs/1909.02414
    .. [2] Kobler, Hirayama, Zhao and Kawanabe (2022). SPD domain-specific batch normalization to
       crack interpretable unsupervised domain adaptation in EEG. https://arxiv.org/abs/2206.01323

    Examples
    --------
    >>> X = torch.tensor([1e-12, 4e-12, 50, 200]).reshape(4, 1, 1)
    >>> SPDBatchNorm(1, domains=2)(X, torch.tensor([0, 0, 1, 1])).detach().flatten()
    tensor([0.5000, 2.0000, 0.5000, 2.0000])
    """

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    _double = "running_mean", "running_var"

    def __init__(
        self,
        n: int,
        *,
        bands: int | None = None,
        domains: int | None = None,
        dispersion: bool = False,
        momentum: float = 0.1,
        affine: bool = True,
    ) -> None:
        super().__init__()
        check_count(n, "n")
        if not 0 <= momentum <= 1:
            raise ValueError(f"momentum must be from 0 to 1, not {momentum}.")
        self.n, self.bands, self.domains, self.dispersion = n, bands, domains, dispersion
        self.momentum, self.affine = momentum, affine
        outer, inner = axis(domains, "domains"), axis(bands, "bands")
        self._sample = *inner, n, n
        self.register_buffer("running_mean", torch.eye(n).double().repeat(*outer, *inner, 1, 1))
        self.register_buffer("running_var", torch.ones(outer + inner).double(), dispersion)
        self.register_buffer("num_batches_tracked", torch.zeros(outer, dtype=torch.long))
        if affine:
            self.bias = nn.Parameter(torch.eye(n).repeat(*inner, 1, 1))
            # "Unsafe" only in that the bias may be wider than what is stored.
            nn.utils.parametrize.register_parametrization(self, "bias", _Bias(), unsafe=True)
        if affine and dispersion:
            self.log_spread = nn.Parameter(torch.zeros(inner))

    @eager
    def forward(self, X: Tensor, domain: Tensor | int | None = None) -> Tensor:
        """Normalise a batch, and in training update the running statistics.

        Parameters
        ----------
        X : tensor of shape (..., [bands,] n, n)
            Positive definite matrices.
        domain : int or integer tensor of shape (...), optional
            The domain of all the samples or of each, from 0.

        Returns
        -------
        tensor of shape (..., [bands,] n, n)
            Positive definite matrices.
        """
        check_input(X, self._sample, self.running_mean, self)
        batch = _Batch.of(self._domains_of(X, domain), self.training)
        self._check_tracked(batch.present[~batch.own])
        matrices, source = as_matrices(X, "X")
        points = factor(raw(matrices, mapped=not self.training), source)
        matrices = matrices.reshape(-1, self.bands or 1, self.n, self.n)

        frames = variances = None
        if batch.own.any():
            rows = Points(
                *(a.reshape(*matrices.shape[:2], *a.shape[X.ndim - 2 :]) for a in points.arrays)
            )
            whiteners = Whiteners(
                rows, batch.groups, TOLERANCE if X.dtype == torch.float64 else _SINGLE
            )
            frames = whiteners(matrices)
        if not batch.own.all():
            running = spectral(self._running_means(batch.present).matrices, power(-0.5))
            frames = batch.own_or(frames, torch.as_tensor(running))
        frames = batch.for_samples(frames)
        if self.dispersion:
            matrices, variances = self._rescaled(congruent(frames, matrices), batch)
            frames = torch.eye(self.n, dtype=matrices.dtype, device=X.device)
        if self.affine:
            frames = self._root_of_bias() @ frames
        result = narrowed(congruent(frames, matrices), X).reshape(X.shape)
        definite(result, self, "Its input is too far from the mean: regularize it first.")
        if batch.own.any():
            self._track(batch, whiteners, variances)
        return result

    def _domains_of(self, X: Tensor, domain: Tensor | int | None) -> np.ndarray:
        shape = tuple(X.shape[: -len(self._sample)])
        if not X.numel():
            raise ValueError("X is empty. Give at least one matrix.")
        if self.domains is None:
            if domain is not None:
                raise ValueError("To pass domain, build the layer with SPDBatchNorm(domains=...).")
            return np.zeros(math.prod(shape), int)
        if domain is None:
            raise ValueError("This SPDBatchNorm has domains, so call it as layer(X, domain).")
        given = to_numpy(domain)
        if given.dtype.kind not in "iu" or given.shape not in ((), shape):
            raise ValueError(
                f"domain must be one integer, or integers of shape {shape}, "
                f"not {given.dtype} of shape {given.shape}."
            )
        if (outside := given[(given < 0) | (given >= self.domains)]).size:
            raise ValueError(f"domain must be from 0 to {self.domains - 1}, not {outside[0]}.")
        return np.broadcast_to(given.astype(int), shape).ravel()

    def _check_tracked(self, needed: np.ndarray) -> None:
        if self.domains is None:
            if self.training and len(needed):
                raise ValueError(
                    "SPDBatchNorm needs more than one sample to train on. Call eval()."
                )
        elif len(missing := needed[to_numpy(self.num_batches_tracked)[needed] == 0]):
            raise ValueError(
                f"Domain {missing[0]} has no running statistics yet. First pass two or more of "
                "its samples in one batch in train() mode, under torch.no_grad() if it is not to "
                "be learned from. That needs no labels."
            )

    def _rescaled(self, centred: Tensor, batch: _Batch) -> tuple[Tensor, Tensor]:
        """Matrices about the identity at the learned spread, and the variances that they had."""
        logs = spectral(centred, LOG)
        variances = self.running_var.view(-1, self.bands or 1)[batch.present].double()
        if batch.own.any():
            variances = batch.own_or(batch.averages(logs.square().sum((2, 3))), variances)
        powers = (variances + _LEAST_VARIANCE).rsqrt()
        if self.affine:
            powers = powers * self.log_spread.double().exp()
        return spectral(logs * batch.for_samples(powers)[..., None, None], EXP), variances

    def _root_of_bias(self) -> Tensor:
        logarithm = cast(Any, self.parametrizations).bias.original.double()
        return spectral((logarithm + logarithm.mT) / 4, EXP)

    def _running_means(self, domains: np.ndarray) -> Points:
        means = raw(self.running_mean).reshape(-1, self.bands or 1, self.n, self.n)
        advice = "It was rounded when it was stored. Zero num_batches_tracked, and train again."
        try:
            return as_points(means[domains], "running_mean", advice)
        except NotPositiveDefiniteError:
            as_points(self.running_mean, "running_mean", advice)  # which counts all the domains
            raise

    def _track(self, batch: _Batch, whiteners: Whiteners, variances: Tensor | None) -> None:
        """A domain's first batch sets its running statistics, and later ones move them."""
        counts = to_numpy(self.num_batches_tracked).reshape(-1)[batch.present]
        means, old = whiteners.means, batch.own & (counts > 0)
        if old.any():
            means[old] = whiteners.between(
                old, self._running_means(batch.present[old]), self.momentum
            )
        if self.running_mean.dtype != torch.float64:  # as after load_state_dict(assign=True)
            self.running_mean = self.running_mean.double()
        domains = like(batch.present[batch.own], self.running_mean)
        self.running_mean.view(-1, *means.shape[1:])[domains] = torch.as_tensor(means[batch.own])
        if variances is not None:
            running = self.running_var.view(-1, self.bands or 1)
            shares = like(np.where(old, self.momentum, 1.0)[batch.own, None], running)
            moved = running[domains].double().lerp(variances.detach()[batch.own], shares)
            running[domains] = moved.to(running.dtype)
        self.num_batches_tracked.view(-1)[domains] += 1

    def extra_repr(self) -> str:
        """The settings, as `print(layer)` shows them."""
        names = "bands", "domains", "dispersion", "momentum", "affine"
        return ", ".join([str(self.n), *(f"{name}={getattr(self, name)}" for name in names)])
