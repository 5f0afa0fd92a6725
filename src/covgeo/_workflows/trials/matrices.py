"""From files of trials to valid matrices, and a picture of them."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from covgeo import estimators, spd
from covgeo._errors import spelling, warn
from covgeo._files.streams import STANDARD, is_piped
from covgeo._files.trials import Trials
from covgeo._workflows.pooling import read_pooled
from covgeo.covariance import covariances, region_covariances
from covgeo.covariance._engine import check_settings
from covgeo.spd._engine import as_any_set

_MOST_CLASSES = 1000
_MOST_DRAWN = 1000  # matrices in the picture of the distance table
_log = logging.getLogger("covgeo")


class Recipe(NamedTuple):
    """How trials become matrices."""

    estimator: str
    regularize: float | None
    project: bool

    @property
    def shrinks(self) -> bool:
        return bool(self.regularize) or self.estimator in ("oas", "ledoit_wolf", "lwf")

    def advice(self, project: str = "") -> AbstractContextManager[None]:
        """Within the block, errors about epochs name the flags that are left to try."""
        regularize = "--estimator oas or " * (not self.shrinks) + "--regularize 1e-4"
        flags = {"axes": "--axes in that order", "oas": "--estimator oas"}
        return spelling(regularize=regularize, project=project, **flags)


def load_trials(
    paths: Sequence[Path], *, estimator: str, regularize: float | None, project: bool, **choice: Any
) -> tuple[Trials, Recipe]:
    """The trials of the files, of a pipe or else of the demo. `choice` is for `read_pooled`."""
    check_settings(estimator, 0.0, "identity")
    paths = paths or [STANDARD] * is_piped()
    if not paths and (given := [name for name, value in choice.items() if value]):
        raise ValueError(f"--{given[0]} needs a DATA file.")
    trials = read_pooled(paths, **choice) if paths else _digits()
    recipe = Recipe(estimator, regularize, project)
    if project and not trials.are_epochs:
        raise ValueError("--project needs epochs, and DATA holds matrices. Try --regularize 1e-4.")
    if trials.doubt and not recipe.shrinks:
        raise ValueError(trials.doubt)
    if trials.doubt:
        warn(trials.doubt)
    if trials.are_epochs:
        _log.info("Read {:,} epochs of {:,} channels and {:,} times.".format(*trials.values.shape))
    return trials, recipe


def _digits() -> Trials:
    from sklearn.datasets import load_digits

    digits = load_digits()
    _log.info("No DATA given: using region covariances of scikit-learn's handwritten digits.")
    descriptors = region_covariances(digits.images / 16)  # intensities from 0 to 1
    return Trials("digits", descriptors, False, digits.target)


def class_names(labels: np.ndarray) -> np.ndarray:
    names = np.unique(labels)
    if len(names) > _MOST_CLASSES:
        raise ValueError(
            f"The labels have {len(names):,} different values, and the limit is "
            f"{_MOST_CLASSES:,} classes. Name the array of classes with --labels."
        )
    return names


def signals(trials: Trials, project: bool, may_be_singular: bool) -> np.ndarray:
    """Epochs `(N, bands × channels, times)`, filtered and projected as was asked.

    Rank is judged on the samples as they were stored. A filter removes their offsets, and what it
    leaves of their rounding would then pass for signal.
    """
    count, channels, times = trials.values.shape
    epochs = trials.values[:, None] if trials.bands is None else trials.bands
    if project or not may_be_singular:
        basis = estimators.Covariances(project=True).fit(trials.values).components_
        if len(basis) < channels and not project:
            raise ValueError(
                f"The epochs have rank {len(basis)} of {channels}, as after average referencing "
                "or ICA, or with a flat channel. Add --project, which is exact."
            )
        if len(basis) < channels:
            _log.info("Projected onto the %d dimensions that the epochs span.", len(basis))
            epochs = basis @ epochs
    return epochs.reshape(count, -1, times)


def matrices_of(trials: Trials, recipe: Recipe) -> np.ndarray:
    """Valid SPD matrices, checked here so that errors give places in the whole file."""
    if not trials.are_epochs:
        with spelling(regularize="--regularize 1e-4", project=""):
            return checked(trials.values, trials.name, recipe)
    # Once `signals` has looked at the rank, projecting cannot help.
    examined = recipe.project or trials.bands is not None
    with recipe.advice(project="" if examined else "--project"):
        epochs = signals(trials, recipe.project, recipe.shrinks) if examined else trials.values
        return checked(
            covariances(epochs, recipe.estimator), f"the covariance of {trials.name}", recipe
        )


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
