"""Where a batch of matrices is computed, and how it is cut up.

Primitives compute on *raw* arrays: NumPy arrays, including views of CPU tensors, or detached
tensors on other devices. `with_gradient` then joins the result to torch's graph.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from covgeo._kernels.pool import map_tiles, spans
from covgeo._linalg.arrays import Array, is_tensor, namespace

_HOST_DEVICES = {"cpu"}
_WORTH_LOADING = 16  # matrices or pairs: smaller jobs never wait for Numba
_kernels_loaded = False
_scratch = threading.local()


def raw(values: Array) -> Array:
    if not is_tensor(values):
        return values
    return values.numpy(force=True) if values.device.type in _HOST_DEVICES else values.detach()


def with_gradient(
    result: Array, pullback: Callable[[Array], Sequence[Array]], *inputs: Array
) -> Array:
    """The raw `result` as a function of `inputs`, if those are tensors.

    `pullback` takes the raw gradient of the result and gives a raw gradient for each input.
    """
    if not is_tensor(inputs[0]):
        return result
    from covgeo._linalg.autograd import attach

    return attach(result, pullback, inputs)


def announce(count: int = 2**31) -> None:
    """Note the size of a whole job first, so that all its steps and tiles take the same path.

    Models, indexes and Dask give no size. They always take the kernels, so every bit repeats.
    """
    global _kernels_loaded
    _kernels_loaded = _kernels_loaded or count >= _WORTH_LOADING


def takes_kernel(stack: Array, largest: int, count: int | None = None) -> bool:
    """Whether `count` items like these go to a kernel that beats LAPACK up to order `largest`.

    A block costs the same however few of its eight lanes are filled, so the nearer the order is
    to the limit, the more items it takes.
    """
    count, n = len(stack) if count is None else count, stack.shape[-1]
    announce(count)
    filled = min(count, 8) / 8
    return _kernels_loaded and isinstance(stack, np.ndarray) and n * n <= largest**2 * filled


def workspace(n: int) -> np.ndarray:
    """This thread's room for any of the kernels on matrices of order n."""
    if getattr(_scratch, "order", 0) < n:
        from covgeo._kernels import lanes

        _scratch.memory, _scratch.order = lanes.workspace(2 * n * n + 8 * n + 48), n
    return _scratch.memory


def tiles(stack: Array, count: int | None = None) -> list[slice]:
    """Slices of about a megabyte of matrices like these, or much more on an accelerator."""
    count = len(stack) if count is None else count
    announce(count)
    numbers = 2**24 if is_tensor(stack) and is_tensor(raw(stack)) else 2**17
    return spans(count, max(numbers // stack.shape[-1] ** 2 // 8, 1) * 8)


def in_tiles(work: Callable[[slice], Array], parts: Sequence[slice], sample: Array) -> Array:
    """Join the results of `work` along the first axis, for arrays of the kind of `sample`."""
    if len(parts) < 2:
        return work(parts[0] if parts else slice(0, 0))
    if is_tensor(sample):
        return namespace(sample).concat(list(results(work, parts, sample)))
    out: Any = None
    for part, result in zip(parts, map_tiles(work, parts), strict=True):
        if out is None:
            out = np.empty((parts[-1].stop, *result.shape[1:]), result.dtype)
        out[part] = result
    return out


def results(work: Callable[[Any], Any], parts: Sequence[Any], sample: Array) -> Any:
    """Iterate over `work(part)` in order, on the pool.

    Tensors stay on the calling thread, which owns torch's gradient mode and streams.
    """
    return map(work, parts) if len(parts) < 2 or is_tensor(sample) else map_tiles(work, parts)


def run(work: Callable[[Any], None], parts: Sequence[Any], sample: Array) -> None:
    """`results`, for work that writes its own output."""
    deque(results(work, parts, sample), maxlen=0)


def table(
    work: Callable[[slice, slice, Array], None],
    X: Array,
    Y: Array | None,
    side: int,
    stretch: int = 1,
) -> Array:
    """Fill `(len(X), len(Y))` from tiles of `side` rows and `stretch` times as many columns.

    `work(rows, columns, out)` writes one tile. Without Y, the table is symmetric with a zero
    diagonal. A tile then starts on the diagonal or right of it, and only what is above it is used.
    """
    xp, height = namespace(X), len(X)
    width = height if Y is None else len(Y)
    out = xp.empty((height, width), dtype=X.dtype, device=X.device)
    announce(height * width)

    def fill(tile: tuple[slice, slice]) -> None:
        rows, columns = tile
        work(rows, columns, out[rows, columns])
        if Y is None and rows.start == columns.start:
            above = xp.triu(out[rows, rows], k=1)
            out[rows, rows], columns = above + above.mT, slice(rows.stop, columns.stop)
        if Y is None:
            out[columns, rows] = out[rows, columns].mT

    # The tiles of a thin table grow the other way.
    across = side * stretch * max(side // height, 1)
    grid = [
        (rows, columns)
        for rows in spans(height, side * (1 if Y is None else max(side * stretch // width, 1)))
        for columns in spans(width, across, rows.start if Y is None else 0)
    ]
    run(fill, grid, X)
    return out
