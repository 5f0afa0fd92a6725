"""Batch normalisation of SPD matrices."""

import math
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from covgeo._arrays.checks import as_matrices, check_count
from covgeo._arrays.coercion import Array, like, raw, to_numpy
from covgeo._errors import NotPositiveDefiniteError
from covgeo._linalg.factor import Points, as_points, factor
from covgeo._linalg.gradient import is_tracked
from covgeo._linalg.scalar import power
from covgeo._linalg.spectral import spectral
from covgeo.nn._batch import Batch, Normalisation
from covgeo.nn._layer import (
    DoubleBuffers,
    at_least_single,
    axis,
    check_input,
    definite,
    eager,
    narrowed,
)
from covgeo.nn._parameter import SPDParameter
from covgeo.spd._engine import TOLERANCE, Whiteners

_SINGLE = 1e-5  # the tolerance of a mean and its gradient, where the result is rounded to float32


class _Bias(SPDParameter):
    """Half precision holds the logarithm of a bias, but may round the bias out of the cone."""

    def forward(self, X: Tensor) -> Tensor:
        return super().forward(at_least_single(X))


class SPDBatchNorm(DoubleBuffers):
    """Move the affine-invariant mean of a batch to a learned bias.

    Parameters
    ----------
    num_features : int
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
        num_features: int,
        *,
        bands: int | None = None,
        domains: int | None = None,
        dispersion: bool = False,
        momentum: float = 0.1,
        affine: bool = True,
    ) -> None:
        super().__init__()
        check_count(n := num_features, "num_features")
        if not 0 <= momentum <= 1:
            raise ValueError(f"momentum must be from 0 to 1, not {momentum}.")
        self.num_features, self.bands, self.domains, self.dispersion = n, bands, domains, dispersion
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
        batch = Batch.of(self._domains_of(X, domain), self.training)
        self._check_tracked(batch.present[~batch.own])
        matrices, source = as_matrices(X, "X")
        points = factor(raw(matrices, mapped=not self.training), source)
        matrices = matrices.reshape(-1, self.bands or 1, *self._sample[-2:])

        tolerance = TOLERANCE if X.dtype == torch.float64 else _SINGLE
        step = self._normalisation(batch, points, tolerance)
        run = step if batch.own.any() and is_tracked(matrices) else step.compute
        result = run(matrices, *self._learned()).clone()  # which the caller may change in place
        result = narrowed(result, X).reshape(X.shape)
        definite(result, self, "Its input is too far from the mean: regularize it first.")
        if batch.own.any():
            self._track(step)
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

    def _normalisation(self, batch: Batch, points: Points, tolerance: float) -> Normalisation:
        whiteners = frames = variances = None
        if batch.own.any():
            axes, shape = len(points.shape), (-1, self.bands or 1)
            rows = Points(*(each.reshape(shape + each.shape[axes:]) for each in points.arrays))
            whiteners = Whiteners(rows, batch.groups, tolerance)
            frames = whiteners.whiteners
        if not batch.own.all():
            running = spectral(self._running_means(batch.present).matrices, power(-0.5))
            frames = running if frames is None else batch.own_or(frames, running)
        if self.dispersion:
            variances = self._running_variances(batch.present)
        return Normalisation(batch, whiteners, frames, variances)

    def _learned(self) -> list[Tensor]:
        """The logarithms of the bias and the spread."""
        if not self.affine:
            return []
        log_bias = cast(Any, self.parametrizations).bias.original.double()
        return [log_bias, self.log_spread.double()] if self.dispersion else [log_bias]

    def _running_variances(self, domains: np.ndarray) -> Array:
        return raw(self.running_var.double()).reshape(-1, self.bands or 1)[domains]

    def _running_means(self, domains: np.ndarray) -> Points:
        means = raw(self.running_mean).reshape(-1, self.bands or 1, *self._sample[-2:])
        advice = "It was rounded when it was stored. Zero num_batches_tracked, and train again."
        try:
            return as_points(means[domains], "running_mean", advice)
        except NotPositiveDefiniteError:
            as_points(self.running_mean, "running_mean", advice)  # which counts all the domains
            raise

    def _track(self, step: Normalisation) -> None:
        """A domain's first batch sets its running statistics, and later ones move them."""
        batch, means = step.batch, step.whiteners.means
        counts = to_numpy(self.num_batches_tracked).reshape(-1)[batch.present]
        if (old := batch.own & (counts > 0)).any():
            starts = self._running_means(batch.present[old])
            means[old] = step.whiteners.between(old, starts, self.momentum)
        self._store("running_mean", batch, means)
        self._store("num_batches_tracked", batch, like(counts + 1, means))
        if self.dispersion:
            shares = like(np.where(old, self.momentum, 1.0)[:, None], means)
            before = self._running_variances(batch.present)
            self._store("running_var", batch, (1 - shares) * before + shares * raw(step.variances))

    def _store(self, name: str, batch: Batch, values: Array) -> None:
        """Write through a raw view, which on the host is far quicker to index than a tensor."""
        buffer = getattr(self, name)
        if name in self._double and buffer.dtype != torch.float64:  # after loading with assign=True
            setattr(self, name, buffer := buffer.double())
        view = raw(buffer) if self.domains else raw(buffer)[None]
        view[batch.present[batch.own]] = values[batch.own].reshape(-1, *view.shape[1:])
        torch.autograd.graph.increment_version(buffer)

    def extra_repr(self) -> str:
        """The settings, as `print(layer)` shows them."""
        names = "bands", "domains", "dispersion", "momentum", "affine"
        settings = (f"{name}={getattr(self, name)}" for name in names)
        return ", ".join([str(self.num_features), *settings])
