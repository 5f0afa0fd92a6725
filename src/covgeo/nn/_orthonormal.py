"""Weights with orthonormal rows."""

import torch
from torch import Tensor

from covgeo.nn._layer import DoubleBuffers


class OrthonormalRows(DoubleBuffers):
    """Orthonormal vectors from base C, where C is the Cayley transform of a learned skew matrix.

    It has the state of torch's `orthogonal(orthogonal_map="cayley")`, which cannot run in half
    precision. torch's default map for a wide matrix, Householder's, breaks under weight decay.
    """

    base: Tensor
    _double = ("base",)

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape
        self.register_buffer("base", torch.empty(0))  # until registering calls `right_inverse`

    def forward(self, X: Tensor) -> Tensor:
        *_, rows, columns = self.shape
        lower = torch.nn.functional.pad(self._tall(X).double().tril(), (0, columns - rows))
        # With H = (L - Lᵀ) / 2, C = (I - H)⁻¹ (I + H) = 4 (2 I - L + Lᵀ)⁻¹ - I.
        two, base = 2 * torch.eye(columns, dtype=lower.dtype, device=X.device), self.base.double()
        inverse = torch.linalg.inv_ex(lower.mT - lower + two).inverse
        return self._tall((4 * base) @ inverse[..., :rows] - base[..., :rows]).to(X.dtype)

    def _tall(self, matrix: Tensor) -> Tensor:
        """To and from the weight's vectors as columns. A square weight is left as it is."""
        return matrix.mT if self.shape[-2] < self.shape[-1] else matrix

    @torch.no_grad()
    def right_inverse(self, weight: Tensor) -> Tensor:
        """Complete the rows of `weight` to a base, at which the skew matrix is zero."""
        *bands, rows, columns = self.shape
        if weight.shape != self.shape:
            raise ValueError(f"The weight must be {self.shape}, not {tuple(weight.shape)}.")
        others = weight.new_empty(*bands, columns, columns - rows).normal_()
        base, triangle = torch.linalg.qr(torch.cat([self._tall(weight), others], dim=-1).double())
        self.base = torch.where(
            triangle.diagonal(0, -2, -1)[..., None, :] < 0, -base, base
        ).contiguous()
        return -torch.eye(rows, columns, dtype=weight.dtype, device=weight.device).repeat(
            *bands, 1, 1
        )
