"""The layers of SPDNet (Huang and Van Gool 2017), from signals to positive definite matrices."""

import numpy as np
import torch
from torch import Tensor, nn

from covgeo._arrays.checks import diagonal, first_flagged, greatest, least
from covgeo._arrays.coercion import Array, as_real, in_double, raw
from covgeo._errors import NotPositiveDefiniteError, warn
from covgeo._linalg.factor import as_points, factor
from covgeo._linalg.frechet import Spectrum, derivative
from covgeo._linalg.scalar import at_least
from covgeo._linalg.spectral import spectrum
from covgeo.covariance._engine import check_settings, estimate
from covgeo.nn._layer import (
    at_least_single,
    axis,
    check_input,
    congruent,
    definite,
    eager,
    narrowed,
    symmetric_input,
)
from covgeo.nn._orthonormal import OrthonormalRows

_UNLIKE = 1e3  # variances nearer than this are in one unit
_SURVIVES = 1e-5  # a floor above this outlasts rounding to float32


class CovariancePooling(nn.Module):
    """Signals or feature maps to their covariance matrices.

    Parameters
    ----------
    estimator : {"sample", "unbiased", "ledoit_wolf", "oas"}, default="sample"
        As in `covgeo.covariance.covariances`.
    shrinkage : float, default=0.0
        A fixed share a, from 0 to 1, in (1 - a) C + a T.
    target : {"identity", "diagonal"}, default="identity"
        T: the mean variance times the identity, or the diagonal of C.

    Notes
    -----
    With fewer positions than channels the result is singular. Use shrinkage, or `ReEig` next.

    Examples
    --------
    >>> CovariancePooling()(torch.tensor([[[0.0, 2, 0, 2], [1, 1, 5, 5]]]))
    tensor([[[1., 0.],
             [0., 4.]]])
    """

    def __init__(
        self, estimator: str = "sample", *, shrinkage: float = 0.0, target: str = "identity"
    ) -> None:
        super().__init__()
        check_settings(estimator, shrinkage, target)
        self.estimator, self.shrinkage, self.target = estimator, shrinkage, target

    @eager
    def forward(self, X: Tensor) -> Tensor:
        """Pool each sample over its positions.

        Parameters
        ----------
        X : tensor of shape (B, C, T) or (B, C, H, W)
            Signals or feature maps, with at least two positions.

        Returns
        -------
        tensor of shape (B, C, C)
        """
        if X.ndim < 3 or not X.numel() or X[0, 0].numel() < 2:
            raise ValueError(
                "X must be (B, C, T) or (B, C, H, W), not empty and with at least two positions, "
                f"not {tuple(X.shape)}."
            )
        signals = at_least_single(as_real(X, "X")).flatten(2)
        pooled = estimate(
            signals, self.estimator, shrinkage=self.shrinkage, target=self.target, name="X"
        )
        return narrowed(pooled, X)

    def extra_repr(self) -> str:
        """The settings, as `print(layer)` shows them."""
        return f"{self.estimator!r}, shrinkage={self.shrinkage}, target={self.target!r}"


class BiMap(nn.Module):
    """X → W X Wᵀ, for a learned W with orthonormal rows.

    Parameters
    ----------
    in_features : int
        The order of the input.
    out_features : int
        The order of the output, at most `in_features`.
    bands : int, optional
        The length of an axis before the matrices, each place of which gets a W of its own.

    Attributes
    ----------
    weight : tensor of shape ([bands,] out_features, in_features)
        W. A parametrization keeps its rows orthonormal under any optimiser.

    Notes
    -----
    This is the bilinear layer of SPDNet [1]_. It mixes the channels, so rounding can lose those
    in much smaller units than the rest. If that leaves a positive definite input singular, the
    layer warns: put `SPDBatchNorm` before it.

    References
    ----------
    .. [1] Huang and Van Gool (2017). A Riemannian network for SPD matrix learning.
       https://arxiv.org/abs/1608.04233

    Examples
    --------
    >>> BiMap(3, 2)(4 * torch.eye(3)).detach().round().abs()
    tensor([[4., 0.],
            [0., 4.]])
    """

    def __init__(self, in_features: int, out_features: int, *, bands: int | None = None) -> None:
        super().__init__()
        if not 1 <= out_features <= in_features:
            raise ValueError(
                f"out_features must be from 1 to in_features, {in_features}, not {out_features}: "
                "a larger output would be singular."
            )
        self.in_features, self.out_features, self.bands = in_features, out_features, bands
        shape = *axis(bands, "bands"), out_features, in_features
        wide = at_least_single(torch.empty(shape))  # QR needs that
        for each in wide.view(-1, out_features, in_features):
            nn.init.orthogonal_(each)
        self.weight = nn.Parameter(wide.to(torch.get_default_dtype()))
        nn.utils.parametrize.register_parametrization(self, "weight", OrthonormalRows(shape))

    @eager
    def forward(self, X: Tensor) -> Tensor:
        """Map each matrix.

        Parameters
        ----------
        X : tensor of shape (..., [bands,] in_features, in_features)
            Symmetric matrices, which may be singular.

        Returns
        -------
        tensor of shape (..., [bands,] out_features, out_features)
        """
        weight = self.weight
        check_input(X, (*weight.shape[:-2], self.in_features, self.in_features), weight, self)
        result = narrowed(congruent(weight.double(), matrices := symmetric_input(X).double()), X)
        variances = diagonal(raw(matrices, mapped=True))
        if greatest(variances) > _UNLIKE * least(variances):
            try:
                advice = "Mixing has rounded the faint channels away: put SPDBatchNorm before it."
                definite(result, self, advice)
            except NotPositiveDefiniteError as error:
                # No error, since a ReEig may follow, to which the lost eigenvalues do not matter.
                if _is_definite(X):
                    warn(str(error))
        return result

    def extra_repr(self) -> str:
        """The sizes, as `print(layer)` shows them."""
        bands = f", bands={self.bands}" if self.bands else ""
        return f"{self.in_features}, {self.out_features}{bands}"


def _is_definite(X: Tensor) -> bool:
    try:
        as_points(X.detach(), "X")
    except NotPositiveDefiniteError:
        return False
    return True


class ReEig(nn.Module):
    """Raise the eigenvalues of symmetric matrices to a floor, which makes them positive definite.

    Parameters
    ----------
    floor : float, default=1e-4
        The least eigenvalue, as a share of the matrix's Frobenius norm. It is relative, so the
        units of the data do not matter. One too low to survive the output's rounding is an error.

    Notes
    -----
    U Λ Uᵀ → U max(Λ, floor ‖X‖_F) Uᵀ, the rectifier of SPDNet [1]_.

    References
    ----------
    .. [1] Huang and Van Gool (2017). A Riemannian network for SPD matrix learning.
       https://arxiv.org/abs/1608.04233

    Examples
    --------
    >>> ReEig(0.1)(torch.tensor([[5.0, 0], [0, 0]]))
    tensor([[5.0000, 0.0000],
            [0.0000, 0.5000]])
    """

    def __init__(self, floor: float = 1e-4) -> None:
        super().__init__()
        if not 0 < floor < 1:
            raise ValueError(f"floor is a share of the matrix's norm, in (0, 1), not {floor}.")
        self.floor = floor

    @eager
    def forward(self, X: Tensor) -> Tensor:
        """Rectify each matrix.

        Parameters
        ----------
        X : tensor of shape (..., n, n)
            Symmetric matrices, which may be singular but not zero.

        Returns
        -------
        tensor of shape (..., n, n)
            Positive definite matrices.
        """
        matrices = symmetric_input(X)
        if not _clears(in_double(raw(matrices, mapped=True)), self.floor):
            matrices = _raised(matrices.double(), self.floor)
        result = narrowed(matrices, X)
        return result if self.floor > _SURVIVES else definite(result, self, "Raise the floor.")

    def extra_repr(self) -> str:
        """The floor, as `print(layer)` shows it."""
        return f"floor={self.floor}"


@np.errstate(all="ignore")
def _clears(matrices: Array, floor: float) -> bool:
    """Whether all eigenvalues are above the floor by the bound 1 / tr X⁻¹, as they usually are."""
    traces, squares = ((a * a).sum((-2, -1)) for a in (factor(matrices).inverse, matrices))
    return bool(((squares > 0) & (floor * squares**0.5 * traces < 1)).all())


def _raised(matrices: Tensor, floor: float) -> Tensor:
    """max(Λ, c) = max(Λ - c, 0) + c, in which the floor c has a gradient like any other term."""
    at = spectrum(matrices, positive=False)
    units = at.values.abs().amax(-1)[..., None, None]  # which keep the squares in range
    if (zero := raw(units, mapped=True)[..., 0, 0] == 0).any():
        raise ValueError(f"{first_flagged('X', zero)} is zero, so it has no scale for the floor.")
    floors = floor * units * torch.linalg.matrix_norm(matrices / units, keepdim=True)
    lift = floors * torch.eye(matrices.shape[-1], device=matrices.device)
    above = Spectrum(matrices - lift, at.values - floors.detach()[..., 0], at.bases)
    return derivative(at_least(0.0), above) + lift
