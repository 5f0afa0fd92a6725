"""Telling which of several flickering stimuli a person looks at."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin

from covgeo import spd
from covgeo._arrays.coercion import ArrayLike
from covgeo.estimators._base import fields, fits
from covgeo.estimators._matrices import StackEstimator, as_labels, check_several
from covgeo.estimators._softmax import fit_softmax
from covgeo.spd._engine import AnyPoints

_FILTERS = 2  # a response travels over the scalp, so its sine and cosine have different patterns
_CONSTANT = 3.0  # the feature behind the threshold of rest, which is thus hardly penalised


class SSVEPClassifier(ClassifierMixin, StackEstimator):
    """Classify filter-bank covariances by how much power each stimulus's band has gained.

    All stimuli share one small model, so it needs few trials and carries over between sessions.

    Parameters
    ----------
    stimuli : sequence of labels
        The class of each band, in the order of the `FilterBank`. A class may have several bands,
        as for its harmonics. Any other class in y is rest. Several such share its probability.

    Attributes
    ----------
    classes_ : array of shape (classes,)
    filters_ : array of shape (bands, 2, channels)
        The spatial filters whose power the band's stimulus raises most.
    coef_ : array of shape (5,)
        The weights of a band's two log-powers, of their means over the bands, and of a constant.

    Notes
    -----
    Only the diagonal blocks of X are read, one for each band. They are whitened by their mean, and
    the filters are eigenvectors of the change in their logarithm when the stimulus is looked at.
    A stimulus's logit is linear in the log-powers, and that of rest is 0.

    Examples
    --------
    >>> X = np.array([[9, 1], [8, 2], [1, 9], [2, 7], [1, 1], [2, 2]])[:, None] * np.eye(2)
    >>> y = ["13 Hz", "13 Hz", "17 Hz", "17 Hz", "rest", "rest"]
    >>> SSVEPClassifier(["13 Hz", "17 Hz"]).fit(X, y).predict([np.diag([1, 12])])
    array(['17 Hz'], dtype='<U5')
    """

    _fields = fields("classes_", "filters_", "coef_", owners="_owners")

    def __init__(self, stimuli: Sequence[Any]) -> None:
        self.stimuli = stimuli

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Find the filters and the weights.

        Parameters
        ----------
        X : array of shape (N, bands × channels, bands × channels)
            Covariances of the signals that a `FilterBank` gives.
        y : array of shape (N,)

        Returns
        -------
        self
        """
        points = self._training_points(X)
        self.classes_, codes = np.unique(as_labels(y, len(points)), return_inverse=True)
        check_several(self.classes_)
        known = self.classes_.tolist()
        if np.ndim(self.stimuli) != 1 or not {*self.stimuli} or {*self.stimuli} - {*known}:
            raise ValueError(
                f"stimuli must list the class of each band, from {known}, not {self.stimuli!r}."
            )
        self._owners = np.array([[name == each for each in self.stimuli] for name in known])
        self.filters_, self.coef_ = fit_flicker(self._blocks(points), codes, self._owners)
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Find the probability of each class.

        Parameters
        ----------
        X : array of shape (N, bands × channels, bands × channels)

        Returns
        -------
        array of shape (N, classes)
        """
        blocks = self._blocks(self._new_points(X))
        return softmax(flicker_features(blocks, self.filters_, self._owners) @ self.coef_, axis=1)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Find the most probable class.

        Parameters
        ----------
        X : array of shape (N, bands × channels, bands × channels)

        Returns
        -------
        array of shape (N,)
        """
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    def _blocks(self, points: AnyPoints) -> np.ndarray:
        matrices, bands = points.matrices, self._owners.shape[1]
        if np.iscomplexobj(matrices):
            raise ValueError("Complex data not supported: the filters are real. Pass X.real.")
        channels, rest = divmod(points.order, bands)
        if rest:
            raise ValueError(
                f"X has {points.order} rows, which are not {bands} bands of the same channels. "
                "Give stimuli one class for each band of the FilterBank."
            )
        return np.einsum("nbibj->nbij", matrices.reshape(-1, bands, channels, bands, channels))


def fit_flicker(
    blocks: np.ndarray, codes: np.ndarray, owners: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The filters and weights for covariances `(N, bands, n, n)`.

    `owners` is `(classes, bands)`, and marks the bands of each class.
    """
    whiteners, rises = [], []
    for band, looked_at in zip(blocks.swapaxes(0, 1), owners[codes].T, strict=True):
        whiteners.append(whitener := spd.invsqrtm(spd.mean(band)))
        white = whitener @ band @ whitener
        logs = spd.logm((white + white.mT) / 2)
        rises.append(logs[looked_at].mean(axis=0) - logs[~looked_at].mean(axis=0))
    # All stimuli drive the same cortex, so each band borrows from the mean of all.
    directions = np.linalg.eigh(rises + np.mean(rises, axis=0)).eigenvectors[..., -_FILTERS:]
    filters = directions.mT @ whiteners
    features = flicker_features(blocks, filters, owners)
    return filters, fit_softmax(features, np.eye(len(owners))[codes], penalty=1.0)


def flicker_features(blocks: np.ndarray, filters: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """`(N, classes, weights)`: the mean over a class's bands, which for rest is zero."""
    powers = np.log(np.vecdot(filters @ blocks, filters))
    common = np.broadcast_to(powers.mean(axis=1, keepdims=True), powers.shape)
    by_band = np.dstack([powers, common, np.full(powers.shape[:2], _CONSTANT)])
    return owners / np.maximum(owners.sum(axis=1, keepdims=True), 1) @ by_band
