"""The table of all distances, block by block, here or on a Dask cluster."""

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import Any

import numpy as np

from covgeo._runtime.pool import spans
from covgeo.spd import Divergence, _engine

_BLOCK = 1024  # matrices a side in one step of the progress bar

Place = tuple[int, int]


def distance_table(
    matrices: np.ndarray, name: str, client: Any, progress: Callable[..., Iterable[Any]]
) -> np.ndarray:
    metric, count = _engine.resolve(name), len(matrices)
    parts = spans(count, min(_BLOCK, 1 + count // 8) if client else _BLOCK)
    places = [
        (i, j) for i, j in product(range(len(parts)), repeat=2) if i <= j or not metric.symmetric
    ]
    if client:
        tiles = _on_cluster(metric, matrices, parts, places, client)
    else:
        tiles = _here(metric, matrices, parts, places)
    table = np.empty((count, count))
    for (i, j), tile in progress(tiles, "Distances", len(places)):
        table[parts[i], parts[j]] = tile
        if metric.symmetric:
            table[parts[j], parts[i]] = tile.T
    return table


def _here(
    metric: Divergence, matrices: np.ndarray, parts: list[slice], places: list[Place]
) -> Iterator[tuple[Place, np.ndarray]]:
    points = _engine.prepare(metric, _engine.as_any_set(matrices, "X"))
    for i, j in places:
        yield (i, j), _engine.table(metric, points[parts[i]], None if i == j else points[parts[j]])


def _on_cluster(
    metric: Divergence, matrices: np.ndarray, parts: list[slice], places: list[Place], client: Any
) -> Iterator[tuple[Place, np.ndarray]]:
    import dask.array as da
    from distributed import as_completed

    from covgeo.dask import pairwise_distances

    stack = da.from_array(matrices, (parts[0].stop, -1, -1))
    blocks = pairwise_distances(stack, metric=metric).to_delayed()
    pending = dict(zip(client.compute([blocks[place] for place in places]), places, strict=True))
    for future in as_completed(pending):
        yield pending[future], future.result()
        future.release()
