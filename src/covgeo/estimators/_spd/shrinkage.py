"""Shrinkage of covariance matrices that are already estimated."""

from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from sklearn.utils import Tags

from covgeo._arrays.checks import diagonal
from covgeo._arrays.coercion import ArrayLike
from covgeo.covariance._engine import kind_levels, kinds_by_size
from covgeo.estimators._base import fields, fits
from covgeo.estimators._channels import channel_names
from covgeo.estimators._matrices import StackTransformer
from covgeo.spd._engine import form_of, ready, resolve


def _from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    """It shrank all channels as one kind."""
    if channels := state["fitted"].get("n_features_in_"):
        return state | {"fitted": state["fitted"] | {"_kinds": np.zeros(channels, int)}}
    return state


class Shrinkage(StackTransformer):
    """Move each matrix toward a diagonal one, which restores a lost rank.

    It learns nothing, so `transform` also works without `fit`.

    Parameters
    ----------
    shrinkage : float, default 0.1
        The share a of the target, from 0 to 1.
    target : {"identity", "diagonal"}, default "identity"
        The matrix's mean variance times the identity, as in pyRiemann, or its own diagonal. Kinds
        of sensor whose variances lie a million times apart, as those of MEG and EEG do, each have
        a mean variance of their own.

    Attributes
    ----------
    n_features_in_ : int
        The number of channels.

    Notes
    -----
    The result is (1 - a) X + a tr(X) / n I, or (1 - a) X + a diag(X). If that is not positive
    definite, it is an error.

    References
    ----------
    Ledoit and Wolf (2004). A well-conditioned estimator for large-dimensional covariance matrices.
    https://doi.org/10.1016/S0047-259X(03)00096-4

    Examples
    --------
    >>> Shrinkage(0.5).fit_transform([[[1, 3], [3, 9]]])
    array([[[3. , 1.5],
            [1.5, 7. ]]])
    """

    _fields = fields("_kinds")
    _migrations = (_from_version_1,)

    def __init__(
        self, shrinkage: float = 0.1, *, target: Literal["identity", "diagonal"] = "identity"
    ) -> None:
        self.shrinkage = shrinkage
        self.target = target

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Check the matrices, and note their channels.

        Parameters
        ----------
        X : array of shape (N, n, n)
            Covariance matrices, which may be singular.
        y : ignored

        Returns
        -------
        self
        """
        self._kinds = self._shrunk(X)[1]
        self.n_features_in_ = len(self._kinds)
        self._note_names(channel_names(X))
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Shrink each matrix.

        Parameters
        ----------
        X : array of shape (N, n, n)

        Returns
        -------
        array of shape (N, n, n)
            Positive definite matrices.
        """
        return self._output(self._shrunk(X)[0])

    def _ready(self) -> None:
        ready(resolve("euclidean"), self.n_features_in_)

    def _shrunk(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The result, and the kind of each channel."""
        share, target = self._settings.shrinkage, self._settings.target
        if not (isinstance(share, Real) and 0 <= float(share) <= 1):
            raise ValueError(f"shrinkage must be from 0 to 1, not {share!r}.")
        if target not in ("identity", "diagonal"):
            raise ValueError(f"target must be 'identity' or 'diagonal', not {target!r}.")
        matrices, source = self._unfactored(X)
        form = form_of(None, matrices)
        matrices = form.matrices(form.vectors(matrices, source))  # finite and exactly symmetric
        variances = diagonal(matrices).real
        if (variances < 0).any():  # the mean variance would cover that up
            places = (variances < 0).any(axis=1).nonzero()[0]
            source.refuse(places, "no covariance (a variance is negative)", "Try regularize(X).")
        kinds = self._kinds if hasattr(self, "_kinds") else kinds_by_size(variances)
        if target == "identity":
            variances = kind_levels(variances, kinds)
        shrunk = (1 - share) * matrices
        np.einsum("kii->ki", shrunk)[...] += share * variances
        advice = f"That is after shrinkage={share}. Raise it, or use regularize(X) instead."
        form.factor(shrunk, source._replace(advice=advice))
        return shrunk, kinds
