"""`covgeo classify`: cross-validate each model under each metric."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from covgeo.cli import _trials
from covgeo.cli._shell import JsonFlag, print_json, print_table, progress


class Model(StrEnum):
    mdm = "mdm"
    knn = "knn"
    tangent = "tangent"


@_trials.loads_trials
def command(
    data: _trials.OptionalData = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(help="A metric or divergence to try. Repeat for more. Default: all metrics."),
    ] = None,
    model: Annotated[
        list[Model] | None,
        typer.Option(case_sensitive=False, help="A model to try. Repeat for more. Default: all."),
    ] = None,
    folds: Annotated[int, typer.Option(min=2, help="Blocks in time, each tested in turn.")] = 5,
    shuffle: Annotated[
        bool, typer.Option("--shuffle", help="Draw the folds at random, for independent trials.")
    ] = False,
    groups: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Hold these groups out whole: an array, a column of metadata, or 'file'.",
        ),
    ] = None,
    leave_one_group_out: Annotated[
        bool, typer.Option("--leave-one-group-out", help="Test on each group, or file, in turn.")
    ] = False,
    neighbors: Annotated[int, typer.Option(min=1, help="How many neighbours vote.")] = 5,
    erp: Annotated[
        bool, typer.Option("--erp", help="For evoked potentials: use xDAWN covariances.")
    ] = False,
    seed: _trials.SeedOption = 0,
    plot: _trials.PlotOption = None,
    as_json: JsonFlag = False,
    **loading: Any,
) -> None:
    """Cross-validate classifiers of SPD matrices or EEG under each metric.

    The models are the nearest class mean (mdm), a vote of neighbours (knn), and logistic
    regression on tangent coordinates (tangent).
    """
    from covgeo._workflows.trials.cross_validation import choose_rows, cross_validate
    from covgeo._workflows.trials.folds import Plan, make_folds
    from covgeo._workflows.trials.recipe import draw, load_trials
    from covgeo.cli._outputs import check_outputs, figure_file

    rows = choose_rows(metric, [each.value for each in model or Model])
    check_outputs(data or [], plot=plot)
    trials, recipe = load_trials(data or [], groups=groups, **loading)
    plan = make_folds(trials, Plan(folds, leave_one_group_out, bool(groups), shuffle, seed))
    summary, matrices, labels = cross_validate(trials, recipe, plan, rows, neighbors, erp, progress)
    if as_json:
        print_json(summary)
    else:
        _print(summary, plan.codes.max() + 1)
    if plot:
        best = max(summary["results"], key=lambda result: result["balanced_accuracy"])
        with figure_file(plot, (12, 5.2)) as figure:
            draw(figure, matrices, labels, best["metric"])


def _print(summary: dict[str, Any], classes: int) -> None:
    results, chance = summary["results"], summary["chance"]
    rows = [
        {
            "metric": result["metric"],
            "model": result["model"],
            "accuracy": f"{result['accuracy']:.1%}",
            "correct": result["correct"],
            "seconds": f"{result['seconds']:.2f}",
            "95% interval": "{:.1%}-{:.1%}".format(*result["interval"])
            + " *" * (result["interval"][0] <= chance),
            "balanced": f"{result['balanced_accuracy']:.1%}",
        }
        | ({} if result["auc"] is None else {"AUC": f"{result['auc']:.3f}"})
        for result in results
    ]
    print("{matrices:,} matrices of {order}×{order}, {protocol}\n".format_map(summary))
    print_table(list(rows[0]), (list(row.values()) for row in rows))
    print(
        f"\nChance is {chance:.1%} accuracy (always answering the commonest class), "
        f"{1 / classes:.1%} balanced accuracy{' and an AUC of 0.5' * ('AUC' in rows[0])}."
    )
    if any(result["interval"][0] <= chance for result in results):
        print("* This accuracy is not clearly above chance.")
    if chance > 1.2 / classes:
        print("The classes differ in size, so balanced accuracy says more than accuracy.")
    if len(rows) > 1:
        print("The best of several rows is partly luck: confirm it on new data.")
