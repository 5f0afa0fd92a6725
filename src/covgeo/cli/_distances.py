"""`covgeo distances`: write the table of all distances."""

from pathlib import Path
from typing import Annotated, Any

import typer

from covgeo.cli import _trials
from covgeo.cli._scheduler import SchedulerOption, connected
from covgeo.cli._shell import JsonFlag, print_json, progress


@_trials.loads_trials
def command(
    data: _trials.Data,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The .npy, .csv or .mat file to write.")
    ],
    metric: _trials.MetricOption = "airm",
    scheduler: SchedulerOption = None,
    as_json: JsonFlag = False,
    **loading: Any,
) -> None:
    """Write the distance between every two SPD matrices."""
    from covgeo._arrays.memory import check_fits
    from covgeo._files.arrays import check_table_output, write_table
    from covgeo._workflows.trials.distances import distance_table
    from covgeo._workflows.trials.recipe import load_trials, matrices_of
    from covgeo.cli._outputs import check_outputs
    from covgeo.spd._engine import name_of

    metric = name_of(metric)
    check_outputs(data, output)
    trials, recipe = load_trials(data, **loading)
    count = len(trials.values)
    check_table_output(output, count)
    check_fits((count, count), "The table", "Write it to Zarr with covgeo.dask.pairwise_distances.")
    matrices = matrices_of(trials, recipe)
    with connected(scheduler) as client:
        table = distance_table(matrices, metric, client, progress)
    write_table(output, "distances", table)
    if as_json:
        print_json({"output": output, "matrices": count, "metric": metric})
    else:
        print(f"Wrote {count:,} × {count:,} {metric} distances to {output}")
