"""Folds, and the scores of classifiers over them."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.pipeline import make_pipeline

from covgeo import spd
from covgeo._files.trials import Trials
from covgeo._workflows.trials.folds import Folds, Split
from covgeo._workflows.trials.recipe import Recipe, checked, matrices_of, signals
from covgeo.covariance._engine import Epochs
from covgeo.estimators import MDM, KNeighborsClassifier, TangentSpace, XdawnCovariances
from covgeo.spd._engine import METRICS, name_of, resolve

_Z = 1.959963984540054  # the normal quantile of 97.5%
_XDAWN_FILTERS = 4  # for each class, as in the literature
_log = logging.getLogger("covgeo")

Features = Callable[[np.ndarray, np.ndarray], Split]  # a fold's indices to its matrices


class Candidate(NamedTuple):
    metric: str
    model: str


class Outcome(NamedTuple):
    """One model on one fold."""

    predicted: np.ndarray
    margin: np.ndarray  # how much the second class is favoured over the first
    seconds: float


class Scores(NamedTuple):
    summary: dict[str, Any]
    matrices: np.ndarray  # with their labels, for a picture
    labels: np.ndarray


def choose_rows(metrics: Sequence[str] | None, models: Sequence[str]) -> list[Candidate]:
    """Each model under each metric, except a tangent space under a divergence."""
    names = dict.fromkeys(map(name_of, metrics or METRICS))
    divergences = [name for name in names if not isinstance(resolve(name), spd.Metric)]
    rows = [Candidate(name, model) for name in names for model in dict.fromkeys(models)]
    rows = [row for row in rows if row.model != "tangent" or row.metric not in divergences]
    if divergences and "tangent" in models:
        remark = f"A divergence has no tangent space: no such row for {', '.join(divergences)}."
        if not rows:
            raise ValueError(f"{remark} Use --model mdm or knn.")
        _log.info(remark)
    return rows


def cross_validate(
    trials: Trials,
    recipe: Recipe,
    folds: Folds,
    rows: Sequence[Candidate],
    neighbors: int,
    erp: bool,
    progress: Callable[..., Iterable[Split]],
) -> Scores:
    fewest = min(len(train) for train, _ in folds.splits)
    if neighbors > fewest and any(row.model == "knn" for row in rows):
        raise ValueError(f"A fold trains on only {fewest} matrices. Lower --neighbors.")
    if erp:
        features = _xdawn_features(trials, recipe, folds.codes)
        # Filters fitted to a trial would flatter its place in the picture.
        shown, labels = features(*folds.splits[0])[1], folds.labels[folds.splits[0][1]]
    else:
        shown, labels = matrices_of(trials, recipe), folds.labels
    outcomes: dict[Candidate, list[Outcome]] = {row: [] for row in rows}
    for train, test in progress(folds.splits, "Cross-validating"):
        known, new = features(train, test) if erp else (shown[train], shown[test])
        for row in rows:
            outcomes[row].append(_try(row, neighbors, known, folds.codes[train], new))
    summary = {
        "matrices": len(folds.codes),
        "order": shown.shape[-1],
        "protocol": folds.protocol,
        "chance": folds.chance,
        "results": [row._asdict() | _scores(outcomes[row], folds) for row in rows],
    }
    return Scores(summary, shown, labels)


def _xdawn_features(trials: Trials, recipe: Recipe, codes: np.ndarray) -> Features:
    if not trials.are_epochs:
        raise ValueError("--erp needs epochs or a recording, and DATA holds matrices.")
    epochs, _, recipe = signals(trials, recipe._replace(project=True))
    # More filters in all than there are channels would make every matrix singular.
    filters = int(np.clip(epochs.shape[1] // (codes.max() + 1), 1, _XDAWN_FILTERS))
    if epochs.shape[-1] <= 2 * filters * (codes.max() + 1) or epochs.shape[1] <= codes.max():
        recipe = recipe.shrinking("The epochs are too short or have too few channels for xDAWN.")
    _log.info("Fitting %d xDAWN filters for each class, inside each fold.", filters)

    def features(train: np.ndarray, test: np.ndarray) -> Split:
        with recipe.advice():
            xdawn = XdawnCovariances(filters, estimator=recipe.estimator or "sample")
            training: Any = Epochs(epochs[train], known_axes=True)
            xdawn.fit(training, codes[train])
            known, new = (
                checked(xdawn.transform(epochs[part]), "a fold's xDAWN covariance", recipe)
                for part in (train, test)
            )
        return known, new

    return features


def _try(
    row: Candidate, neighbors: int, known: np.ndarray, y: np.ndarray, new: np.ndarray
) -> Outcome:
    start = time.perf_counter()
    if row.model == "mdm":  # distances, since probabilities round to 0 and 1 and then tie
        evidence = -(MDM(row.metric).fit(known, y).transform(new) ** 2)
    elif row.model == "knn":
        evidence = KNeighborsClassifier(neighbors, row.metric).fit(known, y).predict_proba(new)
    else:
        # Some metrics' coordinates have the data's units, and in V² the penalty would erase them.
        unit = known.diagonal(0, 1, 2).real.mean()
        model = make_pipeline(TangentSpace(row.metric), LogisticRegression(max_iter=1000))
        evidence = model.fit(known / unit, y).predict_proba(new / unit)
    seconds = time.perf_counter() - start
    return Outcome(np.unique(y)[evidence.argmax(axis=1)], evidence[:, 1] - evidence[:, 0], seconds)


def _wilson(share: float, count: float) -> list[float]:
    """The 95% interval of a share. SciPy's takes only whole counts."""
    spread = _Z**2 / count
    reach = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    ends = (share + spread / 2 + sign * reach for sign in (-1, 1))
    return [min(max(end / (1 + spread), 0.0), 1.0) for end in ends]


def _scores(outcomes: Sequence[Outcome], folds: Folds) -> dict[str, Any]:
    truths = [folds.codes[test] for _, test in folds.splits]
    truth, predicted = np.concatenate(truths), np.concatenate([o.predicted for o in outcomes])
    correct = int((truth == predicted).sum())
    # Margins of different models are not on one scale, so AUC is averaged and not pooled.
    areas = [
        roc_auc_score(y, outcome.margin)
        for y, outcome in zip(truths, outcomes, strict=True)
        if truth.max() == 1 and y.min() < y.max()
    ]
    return {
        "accuracy": correct / len(truth),
        "correct": correct,
        "seconds": sum(outcome.seconds for outcome in outcomes),
        "interval": _wilson(correct / len(truth), folds.independent),
        "balanced_accuracy": balanced_accuracy_score(truth, predicted),
        "auc": np.mean(areas) if areas else None,
    }
