"""`covgeo classify`: cross-validate each model under each metric."""

import time
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from covgeo.cli import _trials
from covgeo.cli._shell import JsonFlag, print_json, print_table, progress

if TYPE_CHECKING:
    from covgeo._files.trials import Trials

Split = tuple[Any, Any]


class Model(StrEnum):
    mdm = "mdm"
    knn = "knn"
    tangent = "tangent"


def command(
    data: _trials.OptionalData = None,
    metric: Annotated[
        list[str] | None, typer.Option(help="A metric to try. Repeat for more. Default: all.")
    ] = None,
    model: Annotated[
        list[Model] | None,
        typer.Option(case_sensitive=False, help="A model to try. Repeat for more. Default: all."),
    ] = None,
    folds: Annotated[int, typer.Option(min=2, help="Shuffled folds, inside each group.")] = 5,
    leave_one_group_out: Annotated[
        bool, typer.Option("--leave-one-group-out", help="Test on each group in turn.")
    ] = False,
    neighbors: Annotated[int, typer.Option(min=1, help="How many neighbours vote.")] = 5,
    estimator: _trials.EstimatorOption = "sample",
    regularize: _trials.RegularizeOption = None,
    seed: _trials.SeedOption = 0,
    plot: _trials.PlotOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Cross-validate classifiers of SPD matrices under each metric.

    The models are the nearest class mean (mdm), a vote of neighbours (knn), and logistic
    regression on tangent coordinates (tangent).
    """
    from covgeo.cli._outputs import check_outputs
    from covgeo.spd.metrics._table import METRICS

    metrics = list(dict.fromkeys(map(_trials.metric_name, metric or METRICS)))
    check_outputs([data], plot=plot)
    trials = _trials.load_matrices(data, estimator, regularize)
    splits, protocol = _splits(trials, folds, leave_one_group_out, seed)
    if (model is None or Model.knn in model) and neighbors > (
        fewest := min(len(s[0]) for s in splits)
    ):
        raise ValueError(f"A fold trains on only {fewest} matrices. Lower --neighbors.")
    results = [
        _cross_validate(trials, splits, each, name, neighbors)
        for name in metrics
        for each in dict.fromkeys(model or Model)
    ]
    count, n = trials.values.shape[:2]
    if as_json:
        print_json({"matrices": count, "order": n, "protocol": protocol, "results": results})
    else:
        print(f"{count:,} matrices of {n}×{n}, {protocol}\n")
        print_table(
            ["metric", "model", "accuracy", "correct", "seconds"],
            (
                [
                    r["metric"],
                    r["model"],
                    f"{r['accuracy']:.1%}",
                    r["correct"],
                    f"{r['seconds']:.2f}",
                ]
                for r in results
            ),
        )
    if plot:
        best = max(results, key=lambda result: result["correct"])
        _trials.draw(plot, trials.values, trials.labels, best["metric"])


def _splits(trials: "Trials", folds: int, by_group: bool, seed: int) -> tuple[list[Split], str]:
    """The training and test indices of each fold, and the protocol in words."""
    import numpy as np
    from sklearn.model_selection import LeaveOneGroupOut, StratifiedKFold

    if trials.labels is None:
        raise ValueError("DATA has no array 'labels', with one class for each matrix.")
    names, labels = np.unique(trials.labels, return_inverse=True)
    groups = np.zeros(len(labels)) if trials.groups is None else trials.groups
    count = len(np.unique(groups))
    if by_group:
        if count < 2:
            raise ValueError("--leave-one-group-out needs an array 'groups' with two or more.")
        splits = list(LeaveOneGroupOut().split(labels, labels, groups))
        protocol = f"leaving out each of {count} groups"
    else:
        splits, folding = [], StratifiedKFold(folds, shuffle=True, random_state=seed)
        protocol = f"{folds} folds" + (f" inside each of {count} groups" if count > 1 else "")
        for group in np.unique(groups):
            (members,) = np.nonzero(groups == group)
            if np.bincount(labels[members]).max() < folds:
                where = f"group {group}" if count > 1 else "DATA"
                raise ValueError(f"No class in {where} has {folds} matrices. Lower --folds.")
            splits += [(members[a], members[b]) for a, b in folding.split(members, labels[members])]
    for train, _ in splits:
        if len(np.unique(labels[train])) < 2:
            raise ValueError(
                f"A fold would train on class {names[labels[train[0]]]} alone. Each group needs "
                "two classes, or with --leave-one-group-out the rest of the groups do."
            )
    return splits, protocol


def _cross_validate(
    trials: "Trials", splits: list[Split], model: Model, metric: str, neighbors: int
) -> dict[str, Any]:
    import numpy as np
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    from covgeo.estimators import MDM, KNeighborsClassifier, TangentSpace

    classifier = {
        Model.mdm: MDM(metric),
        Model.knn: KNeighborsClassifier(neighbors, metric),
        Model.tangent: make_pipeline(TangentSpace(metric), LogisticRegression(max_iter=1000)),
    }[model]
    X, y = trials.values, np.unique(np.asarray(trials.labels), return_inverse=True)[1]
    correct, start = 0, time.perf_counter()
    for train, test in progress(splits, f"{metric}, {model}"):
        # Some metrics' coordinates have the data's units, and in V² the penalty would erase them.
        unit = X[train].diagonal(0, 1, 2).mean() if model is Model.tangent else 1.0
        classifier.fit(X[train] / unit, y[train])
        correct += int((classifier.predict(X[test] / unit) == y[test]).sum())
    seconds = time.perf_counter() - start
    scores = {"accuracy": correct / len(y), "correct": correct, "seconds": seconds}
    return {"metric": metric, "model": model.value, **scores}
