"""Learned SPD matrices."""

from torch import Tensor, nn

from covgeo._arrays.checks import symmetrized
from covgeo.spd import expm, logm


class SPDParameter(nn.Module):
    """A parametrization that keeps a weight `(..., n, n)` positive definite.

    Notes
    -----
    The weight is exp((A + Aᵀ) / 2) for an unconstrained A, and has the dtype of A. It must be
    positive definite when it is registered or assigned, and keeps its value.

    Examples
    --------
    >>> import torch
    >>> layer = nn.Module()
    >>> layer.weight = nn.Parameter(torch.eye(3))
    >>> _ = nn.utils.parametrize.register_parametrization(layer, "weight", SPDParameter())
    """

    def forward(self, X: Tensor) -> Tensor:
        """The weight behind an unconstrained value.

        Parameters
        ----------
        X : tensor of shape (..., n, n)
            Any square matrices.

        Returns
        -------
        tensor of shape (..., n, n)
            Positive definite matrices.
        """
        return expm(symmetrized(X))

    def right_inverse(self, X: Tensor) -> Tensor:
        """The unconstrained value behind a weight.

        Parameters
        ----------
        X : tensor of shape (..., n, n)
            Positive definite matrices.

        Returns
        -------
        tensor of shape (..., n, n)
            Their logarithms.
        """
        return logm(X)
