"""What the transformers of epochs have in common."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from covgeo._arrays.coercion import ArrayLike
from covgeo._arrays.samples import as_numpy
from covgeo._errors import warn
from covgeo.covariance._engine import (
    Epochs,
    as_epochs,
    check_signals,
    leave,
    refuse_non_finite,
)
from covgeo.estimators._matrices import StackTransformer


class EpochTransformer(StackTransformer):
    """A transformer of epochs `(N, channels, times)`. Its features are the channels."""

    def _training_epochs(self, X: ArrayLike, single: bool = False) -> Epochs:
        epochs = _checked(X, None, single, self._knows_axes())
        self.n_features_in_ = epochs.channels
        self._note_names(epochs.names)
        return epochs

    def _new_epochs(self, X: ArrayLike, single: bool = False) -> Epochs:
        """With `single`, one recording `(channels, times)` will do."""
        if not (fitted := "n_features_in_" in vars(self)):
            check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        epochs = _checked(X, names, single, fitted or self._knows_axes())
        if epochs.channels != (channels := getattr(self, "n_features_in_", epochs.channels)):
            raise ValueError(f"X has {epochs.channels} channels, but fit saw {channels}.")
        return epochs

    def _knows_axes(self) -> bool:
        """Whether the parameters show that the user has counted the channels."""
        return False

    def _output(self, stack: Any) -> Any:
        return stack if isinstance(stack, list) else super()._output(stack)


def _checked(X: ArrayLike, names: Any, single: bool, known_axes: bool) -> Epochs:
    epochs = as_epochs(X, "X", names)
    known_axes |= epochs.known_axes
    epochs = epochs._replace(values=epochs.map(as_numpy), known_axes=known_axes)
    if not epochs.unequal and epochs.values.ndim not in ((2, 3) if single else (3,)):
        raise ValueError(f"X must be epochs (N, channels, times), not {epochs.values.shape}.")
    check_signals(epochs, "X")
    refuse_non_finite(epochs.values, "X")
    return epochs


def warn_of_strays(outside: np.ndarray, epochs: Epochs) -> None:
    if not len(outside):
        return
    strays = np.flatnonzero(np.concatenate([leave(outside, block) for block in epochs.blocks]))
    if len(strays):
        warn(
            f"{len(strays)} epochs, the first X[{strays[0]}], leave the subspace of the "
            "training set, and that part is dropped. Was their reference or ICA the same?"
        )


def component_names(components: np.ndarray, channels: np.ndarray) -> list[str]:
    """A basis of full rank is the identity, so its components are the channels themselves."""
    rank = len(components)
    return list(channels) if rank == len(channels) else [f"component{i}" for i in range(rank)]
