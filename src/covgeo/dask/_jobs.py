"""The graph of each job."""

import operator
from functools import partial

import dask.array as da
import numpy as np
from dask import delayed
from dask.base import tokenize
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from covgeo._arrays.coercion import ArrayLike
from covgeo.covariance import Moments
from covgeo.dask import _graph, _tasks
from covgeo.mahalanobis import Mahalanobis
from covgeo.spd import Divergence
from covgeo.spd._engine import Index, resolve

_LARGEST_TILE = 2048  # matrices a side: 34 MB of distances


def moments(X: ArrayLike, *, feature_axis: int = -1) -> Delayed:
    """The count, mean and covariance of samples, by a tree of merges.

    Parameters
    ----------
    X : Dask array or DataFrame of shape (samples, ...)
        Samples lie along axis 0.
    feature_axis : int, default -1
        The axis of the features. Feature maps such as `(B, C, H, W)` take 1.

    Returns
    -------
    Delayed
        Its ``.compute()`` gives the `covgeo.covariance.Moments`.

    Examples
    --------
    >>> moments(da.from_array([[1.0], [2.0], [3.0]], chunks=2)).compute().covariance()
    array([[1.]])
    """
    blocks = (
        _graph.numeric(X).to_delayed()
        if _graph.is_frame(X)
        else _graph.whole_rows(da.asarray(X)).to_delayed().ravel()
    )
    parts = [_graph.task(_tasks.block_moments, block, feature_axis) for block in blocks]
    return _graph.task(_tasks.Part.unwrap, _graph.tree(_tasks.Part.join, parts))


def mahalanobis(model: Mahalanobis | Moments, X: ArrayLike) -> da.Array:
    """The Mahalanobis distance of each sample, block by block.

    Parameters
    ----------
    model : Mahalanobis or Moments
        The model, or the moments to make one from.
    X : Dask array or DataFrame of shape (samples, ...)
        Laid out as the samples of the model were.

    Returns
    -------
    Dask array
        Of the shape of X without its features.

    Examples
    --------
    >>> X = da.from_array([[1.0], [2.0], [3.0]], chunks=2)
    >>> mahalanobis(moments(X).compute(), X).compute().round(9)
    array([1., 0., 1.])
    """
    model = Mahalanobis.from_moments(model) if isinstance(model, Moments) else model
    if not isinstance(model, Mahalanobis):
        raise TypeError("model must be a Mahalanobis or Moments. Call .compute() on a lazy one.")
    if _graph.is_frame(X):
        X = _graph.numeric(X)
        model.distance(X._meta)  # which checks the columns, while they still have names
        X = X.to_dask_array(lengths=True)
    rows = _graph.measured(_graph.whole_rows(da.asarray(X)))
    tail = model.distance(np.zeros((0, *rows.shape[1:]))).shape[1:]  # which also checks the shape
    shared = delayed(model, traverse=False)  # sent to each worker once
    parts = [
        _graph.task(_tasks.block_distances, shared, block, first)
        for first, block in _graph.blocks(rows)
    ]
    return _graph.concatenate(parts, rows.chunks[0], tail, float)


def pairwise_distances(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    metric: str | Divergence = "airm",
    *,
    squared: bool = False,
) -> da.Array:
    """`covgeo.spd.pairwise_distances` as a lazy array in even tiles, ready for Zarr.

    Parameters
    ----------
    X : Dask array of shape (N, n, n)
        Positive definite matrices, real or complex. Each block is factored once.
    Y : Dask array of shape (M, n, n), optional
        Without it, X is compared with itself, and a symmetric table is mirrored.
    metric : str or Divergence, default "airm"
        As for `covgeo.spd.distance`.
    squared : bool, default False
        Whether to square the values.

    Returns
    -------
    Dask array of shape (N, M)

    Examples
    --------
    >>> pairwise_distances(da.from_array([[[1.0]], [[np.e]]], chunks=1)).compute().round(12)
    array([[0., 1.],
           [1., 0.]])
    """
    metric, x = resolve(metric), _graph.matrices(X, "X", _LARGEST_TILE)
    y = x if Y is None else _graph.matrices(Y, "Y", _LARGEST_TILE, x.shape[-1])
    rows = _graph.factored(x, "X", metric)
    columns = rows if Y is None else _graph.factored(y, "Y", metric)
    name = "distances-" + tokenize([block.key for block in (*rows, *columns)], Y is None, squared)
    tile, layer = partial(_graph.alone, _tasks.tile, metric, squared), {}
    for i, j in np.ndindex(len(rows), len(columns)):
        if Y is None and i > j and metric.symmetric:
            layer[name, i, j] = Task((name, i, j), np.transpose, TaskRef((name, j, i)))
        else:
            other = None if Y is None and i == j else TaskRef(columns[j].key)
            layer[name, i, j] = Task((name, i, j), tile, TaskRef(rows[i].key), other)
    graph = HighLevelGraph.from_collections(name, layer, [*rows, *columns])
    return da.Array(graph, name, (x.chunks[0], y.chunks[0]), dtype=float)


def nearest_neighbors(
    X: ArrayLike, Q: ArrayLike, k: int, metric: str | Divergence = "airm"
) -> tuple[da.Array, da.Array]:
    """The k nearest matrices of X to each query, exactly as by `covgeo.spd.NeighborIndex`.

    Parameters
    ----------
    X : Dask array of shape (N, n, n)
        The positive definite matrices to search, real or complex.
    Q : Dask array of shape (M, n, n)
        The queries.
    k : int
        How many neighbours, from 1 to N.
    metric : str or Divergence, default "airm"
        As for `covgeo.spd.distance`.

    Returns
    -------
    distances, indices : Dask arrays of shape (M, k)
        The indices are into the whole of X. Compute both in one `dask.compute`, so that the search
        runs once.

    Examples
    --------
    >>> X = da.from_array([[[1.0]], [[2.0]], [[8.0]]], chunks=2)
    >>> nearest_neighbors(X, [[[3.0]]], k=2)[1].compute()
    array([[1, 2]])
    """
    metric, x = resolve(metric), _graph.matrices(X, "X")
    q = _graph.matrices(Q, "Q", _LARGEST_TILE, x.shape[-1])
    if not 1 <= operator.index(k) <= len(x):
        raise ValueError(f"k must be from 1 to the {len(x)} matrices of X, not {k}.")
    indexes = [_graph.task(Index, metric, block) for block in _graph.factored(x, "X", metric)]
    firsts, found = [first for first, _ in _graph.blocks(x)], []
    for queries in _graph.factored(q, "Q", metric):
        parts = [
            _graph.task(_tasks.search, *each, queries, k)
            for each in zip(indexes, firsts, strict=True)
        ]
        found.append(_graph.tree(partial(_tasks.join_neighbors, k), parts))
    return (
        _graph.concatenate([pair[0] for pair in found], q.chunks[0], (k,), float),
        _graph.concatenate([pair[1] for pair in found], q.chunks[0], (k,), np.int64),
    )
