"""`covgeo distances`: write the table of all distances."""

from collections.abc import Iterator
from itertools import combinations_with_replacement
from pathlib import Path
from typing import Annotated, Any

import typer

from covgeo.cli import _trials
from covgeo.cli._scheduler import SchedulerOption, connected
from covgeo.cli._shell import JsonFlag, print_json, progress

_BLOCK = 1024  # matrices a side in one step of the progress bar


def command(
    data: _trials.Data,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The .npy, .csv or .mat file to write.")
    ],
    metric: _trials.MetricOption = "airm",
    estimator: _trials.EstimatorOption = "sample",
    regularize: _trials.RegularizeOption = None,
    scheduler: SchedulerOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Write the distance between every two SPD matrices."""
    import numpy as np

    from covgeo._files.arrays import check_table_output, write_table
    from covgeo._linalg.arrays import check_fits
    from covgeo.cli._outputs import check_outputs

    metric = _trials.metric_name(metric)
    check_outputs([data], output)
    matrices = _trials.load_matrices(data, estimator, regularize).values
    count = len(matrices)
    check_table_output(output, count)
    check_fits((count, count), "The table", "Write it to Zarr with covgeo.dask.pairwise_distances.")
    table = np.empty((count, count))
    with connected(scheduler) as client:
        tiles = _on_cluster(matrices, metric, client) if client else _here(matrices, metric)
        for rows, columns, tile in tiles:
            table[rows, columns], table[columns, rows] = tile, tile.T
    write_table(output, "distances", table)
    if as_json:
        print_json({"output": output, "matrices": count, "metric": metric})
    else:
        print(f"Wrote {count:,} × {count:,} {metric} distances to {output}")


def _here(matrices: Any, metric: str) -> Iterator[tuple[slice, slice, Any]]:
    from covgeo._kernels.pool import spans
    from covgeo._linalg.factor import factor
    from covgeo.spd.metrics._table import METRICS

    geometry = METRICS[metric]
    points, parts = geometry._prepare(factor(matrices)), spans(len(matrices), _BLOCK)
    for rows, columns in progress(list(combinations_with_replacement(parts, 2)), "Distances"):
        tile = geometry._pairwise(points[rows], None if rows == columns else points[columns])
        yield rows, columns, tile


def _on_cluster(matrices: Any, metric: str, client: Any) -> Iterator[tuple[slice, slice, Any]]:
    import dask.array as da
    from distributed import as_completed

    from covgeo._kernels.pool import spans
    from covgeo.dask import pairwise_distances

    size = min(_BLOCK, 1 + len(matrices) // 8)
    blocks = pairwise_distances(da.from_array(matrices, (size, -1, -1)), metric=metric).to_delayed()
    places = list(combinations_with_replacement(enumerate(spans(len(matrices), size)), 2))
    futures = client.compute([blocks[i, j] for (i, _), (j, _) in places])
    pending = {future: (a[1], b[1]) for future, (a, b) in zip(futures, places, strict=True)}
    for future in progress(as_completed(futures), "Distances", len(futures)):
        yield *pending[future], future.result()
        future.release()
