"""The last layers on the manifold: positive definite matrices to flat coordinates."""

import torch
from torch import Tensor, nn

from covgeo._arrays.checks import as_matrices, finite
from covgeo._arrays.coercion import in_dtype_of
from covgeo._linalg.factor import as_points
from covgeo._linalg.scalar import LOG
from covgeo._linalg.spectral import spectral
from covgeo._linalg.vectorization import lower_layout, symmetric_layout
from covgeo.nn._layer import eager
from covgeo.spd._engine import log_cholesky_chart


class _Coordinates(nn.Module):
    """Ordinary layers come next, and in a network cast to half precision they take only that."""

    _cast: Tensor

    def __init__(self, *, flatten: bool = False) -> None:
        super().__init__()
        self.flatten = flatten
        self.register_buffer("_cast", torch.empty(0), persistent=False)

    def _dtype(self, X: Tensor) -> torch.dtype:
        if self._cast.element_size() < 4:
            return self._cast.dtype
        return torch.promote_types(X.dtype, torch.float32)


class LogEig(_Coordinates):
    """The matrix logarithm, in which Frobenius distances are the log-Euclidean ones.

    Parameters
    ----------
    flatten : bool, default=False
        Return rows: the upper triangle, with √2 times the entries off the diagonal.

    Notes
    -----
    U Λ Uᵀ → U log(Λ) Uᵀ, the last layer of SPDNet [1]_.

    References
    ----------
    .. [1] Huang and Van Gool (2017). A Riemannian network for SPD matrix learning.
       https://arxiv.org/abs/1608.04233

    Examples
    --------
    >>> LogEig(flatten=True)(torch.tensor([[2.0, 1], [1, 2]]))
    tensor([0.5493, 0.7768, 0.5493])
    """

    @eager
    def forward(self, X: Tensor) -> Tensor:
        """Take the logarithm of each matrix.

        Parameters
        ----------
        X : tensor of shape (..., n, n)
            Positive definite matrices.

        Returns
        -------
        tensor of shape (..., n, n), or (..., n(n+1)/2) with `flatten`
            In half precision if the layer has been cast to it.
        """
        matrices, source = as_matrices(X, "X")
        logs = finite(spectral(matrices, LOG, source), "The logarithm")
        chart = symmetric_layout(X.shape[-1]).vectorize(logs) if self.flatten else logs
        return chart.to(self._dtype(X))  # a logarithm fits any


class LogCholesky(_Coordinates):
    """The Cholesky factor, with the logarithm of its diagonal.

    Parameters
    ----------
    flatten : bool, default=False
        Return rows: the lower triangle, row by row.

    Notes
    -----
    Frobenius distances in this chart are those of the Log-Cholesky metric [1]_. Unlike `LogEig`
    it depends on units, so put `SPDBatchNorm` before it.

    References
    ----------
    .. [1] Lin (2019). Riemannian geometry of symmetric positive definite matrices via Cholesky
       decomposition. https://arxiv.org/abs/1908.09326

    Examples
    --------
    >>> LogCholesky(flatten=True)(torch.tensor([[1.0, 3], [3, 13]]))
    tensor([0.0000, 3.0000, 0.6931])
    """

    @eager
    def forward(self, X: Tensor) -> Tensor:
        """Chart each matrix.

        Parameters
        ----------
        X : tensor of shape (..., n, n)
            Positive definite matrices.

        Returns
        -------
        tensor of shape (..., n, n), or (..., n(n+1)/2) with `flatten`
            In half precision if the layer has been cast to it.
        """
        chart = log_cholesky_chart(as_points(X, "X"))
        chart = lower_layout(X.shape[-1]).pack(chart) if self.flatten else chart
        return in_dtype_of(chart, [X.new_empty(0, dtype=self._dtype(X))])
