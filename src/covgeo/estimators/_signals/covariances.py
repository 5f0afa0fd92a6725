"""Epochs to covariance matrices, as a step of a Pipeline."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Literal, Self

import numpy as np
from scipy.linalg import block_diag
from sklearn.utils import Tags

from covgeo._arrays.checks import check_count
from covgeo._arrays.coercion import ArrayLike
from covgeo.covariance._engine import (
    Epochs,
    check_settings,
    estimate,
    filtered,
    sensor_kinds,
    shared_subspace,
    shrinks,
    spanned_subspace,
)
from covgeo.estimators._base import fields, fits
from covgeo.estimators._signals.base import EpochTransformer, component_names, warn_of_strays


def _from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    """It shrank all channels as one kind, and at first projected them as one block."""
    fitted = state["fitted"]
    if "n_features_in_" in fitted:
        rank = len(fitted["components_"]) if "components_" in fitted else fitted["n_features_in_"]
        fitted = {"_ranks": [rank], "_kinds": np.zeros(rank, int)} | fitted
    return state | {"fitted": fitted}


class Covariances(EpochTransformer):
    """The covariance matrix of each epoch, as `covgeo.covariance.covariances` gives it.

    Parameters
    ----------
    estimator : {"sample", "unbiased", "ledoit_wolf", "oas"}, default="sample"
        pyRiemann's "scm", "cov" and "lwf" are the first three.
    shrinkage : float, default=0.0
        A fixed amount of shrinkage, from 0 to 1.
    target : {"identity", "diagonal"}, default="identity"
        What shrinkage moves toward. With the identity, each kind of sensor, such as MEG beside EEG,
        keeps a scale of its own. With the diagonal, each channel does.
    window, step : int, optional
        Give a matrix for each stretch of `window` samples, one every `step` (default `window`).
        Like `flatten`, they may be changed after the fit.
    project : bool or "auto", default="auto"
        Work in the subspace that the training epochs share, as after average referencing or ICA.
        Unlike shrinkage, that loses nothing. "auto" does so unless the matrices are shrunk. Runs
        that were cleaned apart, and epochs with fewer times than channels, need shrinkage.
    block_size : int or sequence of int, optional
        Estimate consecutive blocks of this many channels on their own, and leave zeros between
        them. After a `FilterBank`, the number of electrodes gives a block for each band.
    flatten : bool, default=False
        Put the windows of all epochs in one stack, which a classifier takes directly.

    Attributes
    ----------
    components_ : ndarray of shape (rank, channels)
        When projecting, a basis of the subspace: the identity if no direction is lost. It is
        orthonormal, after standardising the channels if their units differ.
    n_features_in_ : int
        The number of channels.
    feature_names_in_ : ndarray of shape (channels,)
        Their names, if the epochs had any.

    Notes
    -----
    For a centred epoch X, C = X Xᵀ / times. With `project`, X is `components_` times the epoch.

    References
    ----------
    Barachant, Bonnet, Congedo and Jutten (2012), Multiclass brain-computer interface
    classification by Riemannian geometry. https://doi.org/10.1109/TBME.2011.2172210

    Examples
    --------
    >>> epochs = np.random.default_rng(0).standard_normal((5, 4, 100))
    >>> Covariances().fit_transform(epochs - epochs.mean(1, keepdims=True)).shape
    (5, 3, 3)
    >>> Covariances(window=50, step=25, flatten=True).fit_transform(epochs).shape
    (15, 4, 4)
    """

    _fields = fields("components_", "_outside", "_ranks", "_kinds")
    _migrations = (_from_version_1,)

    def __init__(
        self,
        estimator: str = "sample",
        *,
        shrinkage: float = 0.0,
        target: str = "identity",
        window: int | None = None,
        step: int | None = None,
        project: bool | Literal["auto"] = "auto",
        block_size: int | Sequence[int] | None = None,
        flatten: bool = False,
    ) -> None:
        self.estimator = estimator
        self.shrinkage = shrinkage
        self.target = target
        self.window = window
        self.step = step
        self.project = project
        self.block_size = block_size
        self.flatten = flatten

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = self.project not in (False, "auto")
        return tags

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Note the channels and, with `project`, find the subspace.

        Parameters
        ----------
        X : array of shape (N, channels, times), mne.Epochs, or list
            A list may hold `Epochs`, or recordings `(channels, times)` of unequal length.
        y : ignored

        Returns
        -------
        self
        """
        check_settings(self.estimator, self.shrinkage, self.target)
        epochs = self._training_epochs(X, single=self.window is not None)
        blocks = _slices(_block_sizes(self.block_size, epochs.channels))
        shrunk = shrinks(self.estimator, self.shrinkage)
        self._kinds = kinds = _kinds_of(epochs, shrunk)
        if not shrunk if self.project == "auto" else self.project:
            find = spanned_subspace if self.project == "auto" else shared_subspace
            parts = [
                find([x[..., rows, :] for x in epochs.blocks], bool(np.ptp(kinds[rows])))
                for rows in blocks
            ]
            self.components_ = block_diag(*(part.components for part in parts))
            self._outside = block_diag(*(part.outside for part in parts))
            self._ranks = [len(part.components) for part in parts]
            self._kinds = np.concatenate(
                [  # a projection puts the kinds on one scale
                    np.zeros(len(part.components), int) if len(part.outside) else kinds[rows]
                    for part, rows in zip(parts, blocks, strict=True)
                ]
            )
        return self

    def transform(self, X: ArrayLike) -> np.ndarray | list[np.ndarray]:
        """The covariance matrices.

        Parameters
        ----------
        X : array of shape (N, channels, times), mne.Epochs, or list
            As for `fit`. With a `window`, it may be one recording `(channels, times)`.

        Returns
        -------
        ndarray of shape (N, n, n)
            n is the number of channels or, with `project`, the rank. With a `window` and without
            `flatten`, each recording gives `(windows, n, n)`, in a list if their lengths differ.
        """
        settings = self._settings
        check_settings(settings.estimator, settings.shrinkage, settings.target)
        epochs = self._new_epochs(X, single=self.window is not None)
        sizes = _block_sizes(settings.block_size, epochs.channels)
        shrunk = shrinks(settings.estimator, settings.shrinkage)
        kinds = self._kinds if hasattr(self, "_kinds") else _kinds_of(epochs, shrunk)
        if len(getattr(self, "_outside", ())):
            warn_of_strays(self._outside, epochs)
            epochs = epochs._replace(values=epochs.map(partial(filtered, self.components_)))
            sizes = self._ranks
        matrices = epochs.map(partial(self._matrices, sizes, kinds if shrunk else None))
        if self.window is None:
            matrices = np.asarray(matrices)
        elif self.flatten and (epochs.unequal or matrices.ndim == 4):
            matrices = np.concatenate(matrices)
        return self._output(matrices)

    def _knows_axes(self) -> bool:
        return self.block_size is not None

    def _matrices(
        self, sizes: list[int], kinds: np.ndarray | None, signals: np.ndarray
    ) -> np.ndarray:
        settings = {name: self._settings[name] for name in ("estimator", "shrinkage", "target")}
        settings |= {"window": self.window, "step": self.step}
        first, *rest = (
            estimate(
                signals[..., rows, :], kinds=None if kinds is None else kinds[rows], **settings
            )
            for rows in _slices(sizes)
        )
        if not rest:
            return first
        out = np.zeros((*first.shape[:-2], sum(sizes), sum(sizes)), first.dtype)
        for rows, block in zip(_slices(sizes), [first, *rest], strict=True):
            out[..., rows, rows] = block
        return out

    def _names_out(self, names: np.ndarray) -> ArrayLike:
        return component_names(self.components_, names) if hasattr(self, "components_") else names


def _kinds_of(epochs: Epochs, shrunk: bool) -> np.ndarray:
    """Guessing the kinds of an array's channels takes time, and only shrinkage needs them."""
    return sensor_kinds(epochs) if shrunk or epochs.kinds else np.zeros(epochs.channels, int)


def _block_sizes(block_size: int | Sequence[int] | None, channels: int) -> list[int]:
    if block_size is None:
        return [channels]
    sizes = np.ravel(block_size).tolist()
    for size in sizes:
        check_count(size, "block_size")
    if np.ndim(block_size) == 0:
        sizes *= channels // sizes[0]
    if sum(sizes) != channels:
        raise ValueError(
            f"block_size={block_size} does not fit {channels} channels. "
            "Give a size that divides their number, or sizes that add up to it."
        )
    return sizes


def _slices(sizes: list[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
