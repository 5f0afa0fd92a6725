"""From files of trials to valid matrices, and a picture of them."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from covgeo import spd
from covgeo._arrays.memory import check_fits
from covgeo._errors import NotPositiveDefiniteError, listing, spelling
from covgeo._files.streams import STANDARD, is_piped
from covgeo._files.trials import MOST_TRIALS, Trials
from covgeo._workflows.trials.pooling import read_pooled
from covgeo.covariance import region_covariances
from covgeo.covariance._engine import (
    Epochs,
    check_settings,
    common_subspace,
    estimate,
    refuse_non_finite,
    sensor_kinds,
    shrinks,
    spanned_subspace,
    why_singular,
)
from covgeo.spd._engine import as_any_set

MOST_CLASSES, _MOST_ROWS, _MOST_ENTRIES = 1000, 4096, 10**9
_MOST_DRAWN = 1000  # matrices in the picture of the distance table
_log = logging.getLogger("covgeo")


class Recipe(NamedTuple):
    """How trials become matrices."""

    estimator: str | None  # None is the sample covariance, or OAS where that is singular
    regularize: float | None
    project: bool  # even if the matrices are shrunk

    @property
    def shrinks(self) -> bool:
        return shrinks(self.estimator or "sample", self.regularize or 0.0)

    def shrinking(self, reason: str) -> "Recipe":
        """The recipe for epochs whose sample covariances are singular, for this reason."""
        if self.shrinks:
            return self
        if self.estimator:
            raise ValueError(f"{reason} Use --estimator oas or --regularize 1e-4.")
        _log.info("%s Shrinking their covariances, as with --estimator oas.", reason)
        return self._replace(estimator="oas")

    def advice(self) -> AbstractContextManager[None]:
        """Within the block, errors about epochs name the flags that are left to try."""
        regularize = "--estimator oas or " * (not self.shrinks) + "--regularize 1e-4"
        return spelling(regularize=regularize, project="", oas="--estimator oas")


def load_trials(
    paths: Sequence[Path],
    *,
    estimator: str | None,
    regularize: float | None,
    project: bool,
    **choice: Any,
) -> tuple[Trials, Recipe]:
    """The trials of the files, of a pipe or else of the demo. `choice` is for `read_pooled`."""
    check_settings(estimator or "sample", 0.0, "identity")
    paths = paths or [STANDARD] * is_piped()
    if not paths and (given := [name for name, value in choice.items() if value]):
        raise ValueError(f"--{given[0]} needs a DATA file.")
    trials = read_pooled(paths, **choice) if paths else _digits()
    _check_size(trials)
    if trials.channels:
        _log.info("Using the channels %s.", listing(trials.channels, _MOST_ROWS))
    if trials.are_epochs:
        refuse_non_finite(trials.values, trials.name)
        _log.info("Read {:,} epochs of {:,} channels and {:,} times.".format(*trials.values.shape))
    return trials, Recipe(estimator, regularize, project)


def _check_size(trials: Trials) -> None:
    count, order = trials.values.shape[:2]
    order *= 1 if trials.bands is None else trials.bands.shape[1]
    if count > MOST_TRIALS or order > _MOST_ROWS or count * order**2 > _MOST_ENTRIES:
        raise ValueError(
            f"DATA gives {count:,} matrices of {order:,}×{order:,}. The limits are {MOST_TRIALS:,} "
            f"matrices, {_MOST_ROWS:,} rows in each and {_MOST_ENTRIES:,} entries in all."
        )
    check_fits((3, count, order, order), "The matrices and their factors", "Use fewer trials.")


def _digits() -> Trials:
    from sklearn.datasets import load_digits

    digits = load_digits()
    _log.info("No DATA given: using region covariances of scikit-learn's handwritten digits.")
    descriptors = region_covariances(digits.images / 16)  # intensities from 0 to 1
    return Trials("digits", descriptors, False, digits.target)


def class_names(labels: np.ndarray) -> np.ndarray:
    names = np.unique(labels)
    if len(names) > MOST_CLASSES:
        raise ValueError(
            f"The labels have {len(names):,} different values, and the limit is "
            f"{MOST_CLASSES:,} classes. Name the array of classes with --labels."
        )
    return names


def signals(trials: Trials, recipe: Recipe) -> tuple[np.ndarray, np.ndarray | None, Recipe]:
    """Epochs `(N, bands × rank, times)`, the kind of each row, and a recipe that suits them.

    Rank is judged on the samples as they were stored. A filter removes their offsets, and what it
    leaves of their rounding would then pass for signal.
    """
    count, channels, times = trials.values.shape
    stored = _on_one_scale(trials.values, trials.kinds)
    epochs = stored[:, None] if trials.bands is None else _on_one_scale(trials.bands, trials.kinds)
    kinds = sensor_kinds(Epochs(stored, kinds=trials.kinds))
    basis = np.eye(channels)
    if recipe.project or not recipe.shrinks:
        basis = spanned_subspace([stored], mixed=bool(np.ptp(kinds))).components
    if not recipe.shrinks and (reason := why_singular(stored, basis)):
        recipe = recipe.shrinking(reason)
    if len(basis) < channels:
        _say_projected(len(basis), channels)
        epochs = basis @ epochs
    stacked = epochs.reshape(count, -1, times)
    filtered = trials.bands is not None and not recipe.shrinks
    if filtered and (reason := why_singular(stacked, np.eye(stacked.shape[1]))):
        recipe = recipe.shrinking(reason)
    # A projection has put the kinds on one scale.
    return stacked, np.tile(kinds, epochs.shape[1]) if len(basis) == channels else None, recipe


def _on_one_scale(epochs: np.ndarray, kinds: Sequence[str]) -> np.ndarray:
    """Near MNE's display units if sensors differ, or flat metrics would see only the loudest."""
    if len(set(kinds)) < 2:
        return epochs
    from mne.defaults import DEFAULTS

    scales = np.array([DEFAULTS["scalings"].get(kind, 1.0) for kind in kinds])
    return np.ldexp(epochs, np.frexp(scales)[1][:, None])  # a power of two keeps the digits


def _say_projected(rank: int, channels: int) -> None:
    _log.info(
        f"All trials have rank {rank} of {channels}, as after average referencing or ICA, or with "
        "a flat channel. Projected onto the dimensions that they span, which loses nothing."
    )


def matrices_of(trials: Trials, recipe: Recipe) -> np.ndarray:
    """Valid SPD matrices, checked here so that errors give places in the whole file."""
    if trials.are_epochs:
        epochs, kinds, recipe = signals(trials, recipe)
        with recipe.advice():
            matrices = estimate(epochs, recipe.estimator or "sample", kinds=kinds)
            return checked(matrices, f"the covariance of {trials.name}", recipe)
    with spelling(regularize="--regularize 1e-4", project=""):
        try:
            return checked(trials.values, trials.name, recipe)
        except NotPositiveDefiniteError as error:
            everywhere = len(error.indices) == len(trials.values)
            if not everywhere or (basis := common_subspace(trials.values)) is None:
                raise
        _say_projected(*basis.shape)
        return checked(basis @ trials.values @ basis.conj().T, trials.name, recipe)


def checked(matrices: np.ndarray, name: str, recipe: Recipe) -> np.ndarray:
    if recipe.regularize is not None:
        matrices = spd.regularize(matrices, recipe.regularize)
    return as_any_set(matrices, name).matrices


def draw(figure: Any, matrices: np.ndarray, labels: np.ndarray, metric: str) -> None:
    from covgeo import plot

    left, right = figure.subplots(1, 2)
    plot.embedding(matrices, labels, metric, ax=left)
    some = slice(None, None, 1 + (len(matrices) - 1) // _MOST_DRAWN)
    table = spd.pairwise_distances(matrices[some], metric=metric)
    plot.distance_matrix(table, labels[some], ax=right)
