"""The input and the picture that `classify`, `cluster` and `distances` share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from covgeo.cli._shell import say

if TYPE_CHECKING:
    from covgeo._files.trials import Trials

_FILE = "An .npz or .mat file with 'covs' (N, n, n) or 'epochs' (N, channels, times)"
Data = Annotated[Path, typer.Argument(metavar="DATA", help=f"{_FILE}.")]
OptionalData = Annotated[
    Path | None,
    typer.Argument(
        metavar="[DATA]",
        help=f"{_FILE}, 'labels', and perhaps 'groups'. Default: handwritten digits.",
    ),
]
MetricOption = Annotated[str, typer.Option(help="The metric, such as airm or log_euclidean.")]
EstimatorOption = Annotated[
    str, typer.Option(help="For epochs: sample, unbiased, ledoit_wolf or oas.")
]
RegularizeOption = Annotated[
    float | None,
    typer.Option(metavar="SHARE", help="Add this share of each variance to it, such as 1e-4."),
]
SeedOption = Annotated[int, typer.Option(min=0, help="The seed of the random choices.")]
PlotOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Draw the data in this .png, .svg or .pdf.")
]

_MOST_DRAWN = 1000  # matrices in the picture of the distance table


def load_matrices(path: Path | None, estimator: str, regularize: float | None) -> "Trials":
    """Trials whose values are valid SPD matrices, so that errors give places in the whole file."""
    from covgeo import NotPositiveDefiniteError, spd
    from covgeo._files.trials import Trials, read_trials
    from covgeo.covariance import covariances, region_covariances
    from covgeo.covariance._signals import check_settings
    from covgeo.spd._inputs import as_set

    check_settings(estimator, 0.0, "identity")
    if path is None:
        from sklearn.datasets import load_digits

        digits = load_digits()
        say("No DATA given: using region covariances of scikit-learn's handwritten digits.")
        descriptors = region_covariances(digits.images / 16)  # intensities from 0 to 1
        trials = Trials("digits", descriptors, False, digits.target, None)
    else:
        trials = read_trials(path)
    matrices = trials.values
    if trials.are_epochs:
        say("Read {:,} epochs of {:,} channels and {:,} times.".format(*matrices.shape))
        matrices = covariances(matrices, estimator)
    if regularize is not None:
        matrices = spd.regularize(matrices, regularize)
    name = f"the covariance of {trials.name}" if trials.are_epochs else trials.name
    try:
        return trials._replace(values=as_set(matrices, name).matrices)
    except NotPositiveDefiniteError as error:
        raise ValueError(str(error).replace(f"regularize({name})", "--regularize 1e-4")) from None


def metric_name(spelling: str) -> str:
    from covgeo.spd.metrics._table import METRICS, resolve

    metric = resolve(spelling)
    return next(name for name, known in METRICS.items() if known is metric)


def draw(path: Path, matrices: Any, labels: Any, metric: str) -> None:
    from covgeo import plot, spd
    from covgeo.cli._outputs import figure_file

    with figure_file(path, (12, 5.2)) as figure:
        left, right = figure.subplots(1, 2)
        plot.embedding(matrices, labels, metric, ax=left)
        some = slice(None, None, 1 + (len(matrices) - 1) // _MOST_DRAWN)
        table = spd.pairwise_distances(matrices[some], metric=metric)
        plot.distance_matrix(table, labels[some], ax=right)
