"""Cutting Dask collections into blocks, and making tasks of them."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, TypeGuard
from uuid import uuid4

import dask.array as da
import numpy as np
from dask import delayed
from dask.delayed import Delayed

from covgeo._runtime.pool import serial
from covgeo.dask import _tasks
from covgeo.spd import Divergence

_BRANCHES = 8  # of a tree of merges


def is_frame(X: object) -> TypeGuard[Any]:
    return hasattr(X, "to_dask_array")


def numeric(frame: Any) -> Any:
    """With floats for nullable, Arrow and bool columns, which would make an array of objects."""
    plain = "float32", "float64", "int64"
    return frame.astype({name: float for name, kind in frame.dtypes.items() if kind not in plain})


def whole_rows(X: da.Array) -> da.Array:
    if X.ndim < 2:
        raise ValueError(f"X must have samples along axis 0 and at least one more, not {X.shape}.")
    if max(X.numblocks[1:]) == 1:
        return X
    X = measured(X)
    joined = math.prod(X.numblocks[1:])  # fewer rows make up for it, so that blocks keep their size
    return X.rechunk((max(max(X.chunks[0]) // joined, 1), *[-1] * (X.ndim - 1)))


def measured(X: da.Array) -> da.Array:
    return X.copy().compute_chunk_sizes() if np.isnan(X.shape).any() else X


def matrices(values: Any, name: str, most: int = 2**31, order: int | None = None) -> da.Array:
    """Whole matrices, in blocks of one length, none of them empty."""
    X = measured(da.asarray(values))
    if X.ndim != 3 or X.shape[1] != X.shape[2] or not X.size or order not in (None, X.shape[2]):
        n = order or "n"
        raise ValueError(f"{name} must be a stack (N, {n}, {n}) that is not empty, not {X.shape}.")
    return X.rechunk((min(max(X.chunks[0]), most), -1, -1))


def blocks(X: da.Array) -> Iterator[tuple[int, Delayed]]:
    """Each block, after the index of its first row."""
    return zip(np.cumsum((0, *X.chunks[0][:-1])).tolist(), X.to_delayed().ravel(), strict=True)


def factored(X: da.Array, name: str, metric: Divergence) -> list[Delayed]:
    return [task(_tasks.factor, block, name, first, metric) for first, block in blocks(X)]


def concatenate(
    parts: Sequence[Delayed], lengths: Sequence[int], tail: tuple[int, ...], dtype: type
) -> da.Array:
    pairs = zip(parts, lengths, strict=True)
    return da.concatenate([da.from_delayed(part, (rows, *tail), dtype) for part, rows in pairs])


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    with serial(), np.errstate(all="ignore"):
        return function(*arguments)


def task(function: Callable[..., Any], *arguments: Any) -> Delayed:
    name = f"{function.__name__.strip('_')}-{uuid4().hex}"
    return delayed(alone)(function, *arguments, dask_key_name=name)


def tree(join: Callable[[Any, Any], Any], parts: list[Delayed]) -> Delayed:
    """Join in a fixed order, so that the result does not depend on which worker finishes first."""
    while len(parts) > 1:
        groups = (parts[k : k + _BRANCHES] for k in range(0, len(parts), _BRANCHES))
        parts = [task(reduce, join, group) for group in groups]
    return parts[0]
