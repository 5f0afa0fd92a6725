"""xDAWN: the spatial filters in which an evoked potential stands out most."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from scipy.linalg import eigh

from covgeo._arrays.checks import check_count
from covgeo._arrays.coercion import ArrayLike
from covgeo._errors import NotPositiveDefiniteError
from covgeo.covariance._engine import check_settings, estimate, evoked_covariances, filtered
from covgeo.estimators._base import fields, fits
from covgeo.estimators._signals.evoked import FIELDS, UNSHRUNK, EvokedTransformer, shrinking
from covgeo.grassmann._engine import with_fixed_signs

_FILTERS = 4  # for each class, as in the literature


class _XdawnFilters(EvokedTransformer):
    _fields = fields(*FIELDS, "filters_", "patterns_")

    def _fit_filters(self, X: ArrayLike, y: ArrayLike, estimator: str, shared: bool) -> int:
        """Returns the epochs' rank. If that is `shared`, all classes' filters must fit in it."""
        if (count := self._fitted_with.n_filters) is not None:
            check_count(count, "n_filters")
        check_settings(estimator, 0.0, "identity")
        epochs, averages = self._averages(X, y, self._fitted_with.classes)
        basis, total = self._components(epochs, estimator)
        if count is None:
            count = int(np.clip(len(basis) // (len(averages) if shared else 1), 1, _FILTERS))
        if count > len(basis):
            raise ValueError(f"n_filters={count} is over the rank of the epochs, {len(basis)}.")
        if estimator in UNSHRUNK:
            noise = basis @ total @ basis.T
        else:
            noise = estimate(basis @ np.hstack(tuple(epochs)), estimator)
        evoked = estimate(basis @ averages, estimator)
        filters = np.stack([_by_falling_ratio(each, noise)[:count] for each in evoked]) @ basis
        filters /= np.linalg.norm(filters, axis=-1, keepdims=True)
        self.filters_ = np.concatenate(filters)
        mixing = self.filters_ @ total
        self.patterns_ = mixing / np.vecdot(mixing, self.filters_)[:, None]
        self.evokeds_ = np.concatenate(filters @ averages)
        return len(basis)

    def _filter_names(self) -> list[str]:
        count = len(self.filters_) // len(self.classes_)
        return [f"xdawn{i}[{label}]" for label in self.classes_ for i in range(count)]


def _by_falling_ratio(evoked: np.ndarray, total: np.ndarray) -> np.ndarray:
    """The generalised eigenvectors as rows. Standardising the channels takes out their units."""
    deviations = np.sqrt(total.diagonal())
    scales = np.outer(deviations, deviations)
    return with_fixed_signs(eigh(evoked / scales, total / scales)[1][:, ::-1]).T / deviations


class Xdawn(_XdawnFilters):
    """Spatial filters that raise the power of each class's average response over that of the EEG.

    Parameters
    ----------
    n_filters : int, optional
        The filters for each class: by default four, or the rank of the epochs if that is less.
    classes : sequence of labels, optional
        The classes that get filters, by default all.
    estimator : {"sample", "unbiased", "ledoit_wolf", "oas"}, default="sample"
        The estimator of the two covariances in the ratio below.
    project : bool or "auto", default="auto"
        Work in the subspace that the training epochs share, as in `Covariances`.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The classes that have filters.
    filters_ : ndarray of shape (classes × n_filters, channels)
        The filters, of unit length, class by class and the best first.
    patterns_ : ndarray of shape (classes × n_filters, channels)
        How each filter's source shows on the scalp.
    evokeds_ : ndarray of shape (classes × n_filters, times)
        Each class's average response, through its own filters.
    n_features_in_ : int
        The number of channels.
    feature_names_in_ : ndarray of shape (channels,)
        Their names, if the epochs had any.

    Notes
    -----
    With E the covariance of a class's average and C that of all epochs end to end, the filters
    are the generalised eigenvectors w with the largest wᵀEw / wᵀCw. A pattern is Cw / wᵀCw,
    where C is never shrunk.

    References
    ----------
    Rivet, Souloumiac, Attina and Gibert (2009), xDAWN algorithm to enhance evoked potentials:
    application to brain-computer interface. https://doi.org/10.1109/TBME.2009.2012869

    Examples
    --------
    >>> epochs = np.random.default_rng(0).standard_normal((20, 8, 100))
    >>> Xdawn(2).fit_transform(epochs, np.arange(20) % 2).shape
    (20, 4, 100)
    """

    def __init__(
        self,
        n_filters: int | None = None,
        *,
        classes: Sequence[int | str] | None = None,
        estimator: str = "sample",
        project: bool | Literal["auto"] = "auto",
    ) -> None:
        self.n_filters = n_filters
        self.classes = classes
        self.estimator = estimator
        self.project = project

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Find the filters.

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
        self._fit_filters(X, y, self.estimator, shared=False)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray | list[np.ndarray]:
        """The filtered epochs.

        Parameters
        ----------
        X : array of shape (N, channels, times), mne.Epochs, or list
            Epochs of any length. A list may hold recordings of unequal length.

        Returns
        -------
        ndarray of shape (N, classes × n_filters, times)
            Recordings of unequal length give a list.
        """
        return self._output(self._projectable_epochs(X).map(self._filtered))

    def _filtered(self, signals: np.ndarray) -> np.ndarray:
        return filtered(self.filters_, signals) + self.filters_ @ signals[..., :1]

    def _names_out(self, names: np.ndarray) -> ArrayLike:
        return self._filter_names()


class XdawnCovariances(_XdawnFilters):
    """`ERPCovariances` of the signals that `Xdawn` filters out, which makes the matrices small.

    Parameters
    ----------
    n_filters : int, optional
        The filters for each class. Without shrinkage, all together cannot exceed the channels. The
        default is four, or as many as that allows.
    classes : sequence of labels, optional
        The classes that get filters, by default all.
    estimator : {"sample", "unbiased", "ledoit_wolf", "oas"}, default="sample"
        The estimator of the matrices that come out.
    xdawn_estimator : {"sample", "unbiased", "ledoit_wolf", "oas"}, default="sample"
        The `estimator` of `Xdawn`.
    project : bool or "auto", default="auto"
        Work in the subspace that the training epochs share, as in `Covariances`.

    Attributes
    ----------
    classes_, filters_, patterns_, evokeds_, n_features_in_, feature_names_in_
        As in `Xdawn`.

    Notes
    -----
    For an epoch X, the result is the covariance of the rows of [`evokeds_`; `filters_` X].

    References
    ----------
    Rivet, Souloumiac, Attina and Gibert (2009), xDAWN algorithm to enhance evoked potentials:
    application to brain-computer interface. https://doi.org/10.1109/TBME.2009.2012869

    Barachant and Congedo (2014), A plug&play P300 BCI using information geometry.
    https://arxiv.org/abs/1409.0107

    Examples
    --------
    >>> epochs = np.random.default_rng(0).standard_normal((20, 16, 100))
    >>> XdawnCovariances(2).fit_transform(epochs, np.arange(20) % 2).shape
    (20, 8, 8)
    """

    def __init__(
        self,
        n_filters: int | None = None,
        *,
        classes: Sequence[int | str] | None = None,
        estimator: str = "sample",
        xdawn_estimator: str = "sample",
        project: bool | Literal["auto"] = "auto",
    ) -> None:
        self.n_filters = n_filters
        self.classes = classes
        self.estimator = estimator
        self.xdawn_estimator = xdawn_estimator
        self.project = project

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Find the filters, and each class's average response through them.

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
        rank = self._fit_filters(X, y, self.xdawn_estimator, shared=self.estimator in UNSHRUNK)
        classes = len(self.classes_)
        if self.estimator in UNSHRUNK and len(self.filters_) > rank:
            fewer = f"n_filters={rank // classes}" if rank >= classes else "fewer classes"
            raise NotPositiveDefiniteError(
                f"{len(self.filters_) // classes} filters for each of {classes} classes give "
                f"signals of rank {rank} of {len(self.filters_)}. Use {fewer}, or {shrinking()}."
            )
        self._check_times(2 * len(self.filters_), "fewer filters")
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The covariances of the filtered averages with each filtered epoch.

        Parameters
        ----------
        X : array of shape (N, channels, times), mne.Epochs, or a list of them
            Epochs on the time axis of those in `fit`.

        Returns
        -------
        ndarray of shape (N, n, n)
            n is 2 × classes × n_filters.
        """
        epochs, estimator = self._aligned_epochs(X), self._fitted_with.estimator
        return self._output(evoked_covariances(self.evokeds_, self.filters_, epochs, estimator))

    def _names_out(self, names: np.ndarray) -> ArrayLike:
        filters = self._filter_names()
        return [name.replace("[", "[evoked ", 1) for name in filters] + filters
