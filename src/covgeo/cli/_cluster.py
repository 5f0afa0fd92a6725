"""`covgeo cluster`: k-means of SPD matrices."""

from pathlib import Path
from typing import Annotated, Any

import typer

from covgeo.cli import _trials
from covgeo.cli._shell import JsonFlag, print_json, print_table


@_trials.loads_trials
def command(
    data: _trials.OptionalData = None,
    clusters: Annotated[
        int | None,
        typer.Option("--clusters", "-k", min=1, help="Default: as many as DATA has labels."),
    ] = None,
    metric: _trials.MetricOption = "airm",
    restarts: Annotated[int, typer.Option(min=1, help="Keep the best of this many runs.")] = 10,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write each matrix's cluster as CSV.")
    ] = None,
    seed: _trials.SeedOption = 0,
    plot: _trials.PlotOption = None,
    as_json: JsonFlag = False,
    **loading: Any,
) -> None:
    """Cluster SPD matrices by k-means, and compare the clusters with any labels."""
    from covgeo._files.results import write_csv
    from covgeo._workflows.trials.clustering import cluster
    from covgeo._workflows.trials.recipe import draw, load_trials
    from covgeo.cli._outputs import check_outputs, figure_file
    from covgeo.spd._engine import name_of

    metric = name_of(metric)
    check_outputs(data or [], output, plot=plot)
    trials, recipe = load_trials(data or [], **loading)
    matrices, summary, columns = cluster(trials, recipe, clusters, metric, restarts, seed)
    if output:
        write_csv(output, list(columns), zip(*(c.tolist() for c in columns.values()), strict=True))
    if as_json:
        print_json(summary)
    else:
        print_table(["cluster", "matrices"], enumerate(summary["sizes"]))
        print(f"\nInertia under {metric}: {summary['inertia']:.6g}")
        if trials.labels is not None:
            print(f"Adjusted Rand index against the labels: {summary['adjusted_rand_index']:.3f}")
    if plot:
        with figure_file(plot, (12, 5.2)) as figure:
            draw(figure, matrices, summary["clusters"], metric)
