"""Covariances that see the waveform of an evoked potential."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np

from covgeo._arrays.checks import check_count
from covgeo._arrays.coercion import ArrayLike
from covgeo.covariance._engine import check_settings, evoked_covariances
from covgeo.estimators._base import fields, fits
from covgeo.estimators._signals.base import component_names
from covgeo.estimators._signals.evoked import FIELDS, EvokedTransformer


class ERPCovariances(EvokedTransformer):
    """The covariance of each epoch together with the average response of each class.

    A plain covariance does not change if the samples are shuffled in time, so it misses an evoked
    potential. Its covariance with the average response shows whether an epoch has that waveform.

    Parameters
    ----------
    classes : sequence of labels, optional
        The classes to average, by default all. For P300, the target class is enough.
    estimator : {"sample", "unbiased", "ledoit_wolf", "oas"}, default="sample"
        As in `Covariances`.
    svd : int, optional
        Keep only this many principal components of each average.
    project : bool or "auto", default="auto"
        Work in the subspace that the training epochs share, as in `Covariances`.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The classes that were averaged.
    evokeds_ : ndarray of shape (classes × rank, times)
        Their averages, one above the other. With `svd`, each has that many rows.
    components_ : ndarray of shape (rank, channels)
        A basis of the subspace. It is the identity, unless `project` found lost rank or kinds of
        sensor were put on one scale for shrinkage.
    n_features_in_ : int
        The number of channels.
    feature_names_in_ : ndarray of shape (channels,)
        Their names, if the epochs had any.

    Notes
    -----
    For averages P₁, ..., Pₖ and an epoch X, the result is the covariance of the rows of
    [P₁; ...; Pₖ; X].

    References
    ----------
    Barachant and Congedo (2014), A plug&play P300 BCI using information geometry.
    https://arxiv.org/abs/1409.0107

    Examples
    --------
    >>> epochs = np.random.default_rng(0).standard_normal((20, 4, 100))
    >>> ERPCovariances(classes=[1]).fit_transform(epochs, np.arange(20) % 2).shape
    (20, 8, 8)
    """

    _fields = fields(*FIELDS, "components_")

    def __init__(
        self,
        classes: Sequence[int | str] | None = None,
        *,
        estimator: str = "sample",
        svd: int | None = None,
        project: bool | Literal["auto"] = "auto",
    ) -> None:
        self.classes = classes
        self.estimator = estimator
        self.svd = svd
        self.project = project

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Average the epochs of each class.

        Parameters
        ----------
        X : array of shape (N, channels, times), mne.Epochs, or a list of them
            Epochs that all start at the same time from their stimulus.
        y : array of shape (N,)
            Their labels.

        Returns
        -------
        self
        """
        check_settings(self.estimator, 0.0, "identity")
        epochs, averages = self._averages(X, y, self.classes)
        self.components_, _ = self._components(epochs, self.estimator)
        averages, rank = self.components_ @ averages, len(self.components_)
        if self.svd is not None:
            check_count(self.svd, "svd")
            if self.svd > min(averages.shape[1:]):
                raise ValueError(f"svd={self.svd} is over the rank, {min(averages.shape[1:])}.")
            averages = np.linalg.svd(averages, full_matrices=False).U[..., : self.svd].mT @ averages
        self.evokeds_ = np.concatenate(averages)
        self._check_times(len(self.evokeds_) + rank, "XdawnCovariances, whose matrices are smaller")
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The covariances of the averages with each epoch.

        Parameters
        ----------
        X : array of shape (N, channels, times), mne.Epochs, or a list of them
            Epochs on the time axis of those in `fit`.

        Returns
        -------
        ndarray of shape (N, n, n)
            n is (classes + 1) × channels, or less with `svd` or `project`.
        """
        epochs, estimator = self._aligned_epochs(X), self._fitted_with.estimator
        return self._output(evoked_covariances(self.evokeds_, self.components_, epochs, estimator))

    def _names_out(self, names: np.ndarray) -> ArrayLike:
        own = component_names(self.components_, names)
        svd = self._fitted_with.svd
        rows = own if svd is None else [f"svd{i}" for i in range(svd)]
        return [f"{row}[evoked {label}]" for label in self.classes_ for row in rows] + own
