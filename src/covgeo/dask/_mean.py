"""The mean. A graph cannot stop early, so one task sends out each pass until it has converged."""

import operator
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from distributed import futures_of, get_worker, worker_client

from covgeo._arrays.coercion import ArrayLike, as_weights
from covgeo.dask import _graph, _tasks
from covgeo.spd import Divergence, _engine
from covgeo.spd._engine import Averaging, resolve


def mean(
    X: ArrayLike,
    metric: str | Divergence = "airm",
    *,
    max_iter: int = 50,
    sample_weight: ArrayLike | None = None,
) -> da.Array:
    """`covgeo.spd.mean` as a lazy array.

    Parameters
    ----------
    X : Dask array of shape (N, n, n)
        Positive definite matrices, real or complex.
    metric : str or Divergence, default "airm"
        As for `covgeo.spd.distance`.
    max_iter : int, default 50
        The most passes over the data. Passes that are not needed cost nothing. If they are too
        few, computing the mean is an error that gives its residual.
    sample_weight : array or Dask array of shape (N,), optional
        Weights that are not negative. The default is equal ones.

    Returns
    -------
    Dask array of shape (n, n)

    Notes
    -----
    The factored blocks stay on the workers, and only sums of about n × n numbers travel.

    Examples
    --------
    >>> X = da.from_array([[[1.0]], [[16.0]]], chunks=1)
    >>> mean(X, sample_weight=[3, 1]).compute().round(9)
    array([[2.]])
    """
    metric, x = resolve(metric), _graph.matrices(X, "X")
    if operator.index(max_iter) < 1:
        raise ValueError(f"max_iter must be at least 1, not {max_iter}.")
    if not (sample_weight is None or dask.is_dask_collection(sample_weight)):
        sample_weight = as_weights(sample_weight, len(x)).copy()
    weights = _graph.task(_tasks.block_weights, sample_weight, x.chunks[0])
    search = _Search(
        _engine.averaging(metric),
        _graph.factored(x, "X", metric),
        [weights[k] for k in range(x.numblocks[0])],
        max_iter,
        _engine.form_of(metric, x).hermitian,
    )
    result = dask.delayed(search.run)()
    # The scheduler cannot see that the search needs persisted blocks, and would let go of them.
    result = _graph.task(_first, result, *(_graph.task(_first, result, f) for f in futures_of(x)))
    return da.from_delayed(result, x.shape[1:], complex if search.hermitian else float)


@dataclass
class _Search:
    first: Averaging
    blocks: Sequence[Delayed]
    weights: Sequence[Delayed]
    most_passes: int
    hermitian: bool

    def run(self) -> np.ndarray:
        with _scheduler():
            blocks, weights = dask.persist(self.blocks, self.weights)
            state = self.first
            for _ in range(self.most_passes):
                shared = dask.delayed(state, traverse=False)
                parts = zip(blocks, weights, strict=True)
                sums = [_graph.task(_tasks.block_sums, shared, *part) for part in parts]
                state = _graph.alone(state.advance, _graph.tree(operator.add, sums).compute())
                if state.done:
                    return _graph.alone(_engine.averaged, state, self.hermitian)
        # A warning would stay in a worker's log.
        raise ValueError(f"The mean's residual is still {state.residual:.1e}. Raise max_iter.")


def _first(result: np.ndarray, *_: object) -> np.ndarray:
    return result


def _scheduler() -> AbstractContextManager[object]:
    """On a cluster, a task that waits for others must give up its thread to them."""
    try:
        get_worker()
    except ValueError:
        return nullcontext()
    return worker_client()
