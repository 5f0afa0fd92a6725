"""What the estimators for evoked potentials have in common."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils import Tags

from covgeo._arrays.coercion import ArrayLike
from covgeo._errors import NotPositiveDefiniteError, spelled
from covgeo.covariance._engine import (
    Epochs,
    check_rate,
    kind_levels,
    sensor_kinds,
    shared_subspace,
    total_covariance,
)
from covgeo.estimators._matrices import as_labels
from covgeo.estimators._signals.base import EpochTransformer, warn_of_strays

FIELDS = "classes_", "evokeds_", "_outside", "_sfreq", "_tmin"
UNSHRUNK = "sample", "scm", "unbiased", "cov"


class EvokedTransformer(EpochTransformer):
    """A transformer that learns each class's average response to a stimulus."""

    classes_: np.ndarray
    evokeds_: np.ndarray

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _averages(
        self, X: ArrayLike, y: ArrayLike, classes: Sequence[Any] | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The training epochs, and the average `(classes, channels, times)` of each class."""
        epochs = self._training_epochs(X)
        if epochs.unequal or epochs.tmin != epochs.tmin:
            raise ValueError(
                "The epochs of X differ in length or in tmin, so they cannot be averaged. "
                "Crop them to the same times around the stimulus."
            )
        if np.iscomplexobj(epochs.values):
            raise ValueError("Complex data not supported: evoked potentials must be real.")
        self._sfreq, self._tmin, self._kinds = epochs.sfreq, epochs.tmin, sensor_kinds(epochs)
        labels = as_labels(y, len(epochs.values))
        present = np.unique(labels)
        self.classes_ = present if classes is None else np.array(classes).ravel()
        chosen = self.classes_.tolist()
        if not chosen or len(set(chosen) & set(present.tolist())) < len(chosen):
            raise ValueError(
                f"classes must be some of the labels in y, {present.tolist()}, each named once, "
                f"not {classes!r}."
            )
        averages = [epochs.values[labels == each].mean(axis=0, dtype=float) for each in chosen]
        return epochs.values, np.stack(averages)

    def _components(self, epochs: np.ndarray, estimator: str) -> tuple[np.ndarray, np.ndarray]:
        """A basis `(rank, channels)` to work in, and the covariance of the epochs end to end."""
        channels, project = epochs.shape[1], self._fitted_with.project
        total, full_rank = total_covariance(epochs)
        shrunk, mixed = estimator not in UNSHRUNK, bool(np.ptp(self._kinds))
        components, self._outside = np.eye(channels), np.empty((0, channels))
        if not full_rank and (not shrunk or project not in (False, "auto")):
            components, self._outside = shared_subspace([epochs], mixed)
        if shrunk and mixed and len(components) == channels:  # or shrinking would drown one kind
            components = np.diag(kind_levels(total.diagonal(), self._kinds) ** -0.5)
        if len(components) < channels and not project:
            remedy = spelled("project", f"{type(self).__name__}(project=True)")
            raise NotPositiveDefiniteError(
                f"The epochs of X have rank {len(components)} of {channels}, as after average "
                f"referencing or ICA, or with a flat channel. Use {remedy}, which works in the "
                "subspace that they share."
            )
        return components, total

    def _aligned_epochs(self, X: ArrayLike) -> np.ndarray:
        """New epochs on the time axis of the averages."""
        epochs = self._projectable_epochs(X)
        if self._sfreq and self._tmin is not None and epochs.tmin is not None:
            check_rate(epochs, self._sfreq, "fit saw")
            if not abs(epochs.tmin - self._tmin) < 0.5 / self._sfreq:
                raise ValueError(
                    f"X starts at {epochs.tmin:g} s, but the epochs of fit at {self._tmin:g} s. "
                    "Cut all epochs with the same tmin."
                )
        times = self.evokeds_.shape[-1]
        if wrong := [x.shape[-1] for x in epochs.blocks if x.shape[-1] != times]:
            raise ValueError(
                f"X has epochs of {wrong[0]} times, but fit saw {times}. "
                "Cut all epochs to the same times around the stimulus."
            )
        return epochs.values

    def _projectable_epochs(self, X: ArrayLike) -> Epochs:
        epochs = self._new_epochs(X)
        warn_of_strays(self._outside, epochs)
        return epochs

    def _check_times(self, rows: int, remedy: str) -> None:
        times = self.evokeds_.shape[-1]
        if self._fitted_with.estimator in UNSHRUNK and times <= rows:
            raise NotPositiveDefiniteError(
                f"Epochs of {times} times give {rows}×{rows} matrices of rank {times - 1} at "
                f"most. Use {shrinking()}, or {remedy}."
            )


def shrinking() -> str:
    """How advice spells the estimator that always gives full rank."""
    return spelled("oas", "estimator='oas'")
