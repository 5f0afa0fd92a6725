"""One thread pool for all tiles of work.

Kernels are serial and release the GIL, so they are safe under any threads and after a fork.
"""

import operator
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

from covgeo._kernels.loading import loading

Tile = TypeVar("Tile")
Result = TypeVar("Result")

_requested: int | None = None
_local = threading.local()


def set_num_threads(n: int | None) -> None:
    """Set how many threads covgeo computes on. Results do not depend on it.

    Parameters
    ----------
    n : int or None
        None restores the default: ``OMP_NUM_THREADS`` if that is set, and else every core that
        this process may use, within its container's quota.

    Examples
    --------
    >>> import covgeo
    >>> covgeo.set_num_threads(1)
    >>> covgeo.set_num_threads(None)
    """
    global _requested
    if n is not None and operator.index(n) < 1:
        raise ValueError(f"The number of threads must be at least 1, not {n}.")
    _requested = n


def thread_count() -> int:
    if getattr(_local, "serial", False):
        return 1
    if _requested is not None:
        return _requested
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return max(1, min(int(limit), _cores())) if limit.isdecimal() else _cores()


@cache
def _cores() -> int:
    with loading:
        from joblib import cpu_count

    return cpu_count()


@contextmanager
def serial() -> Iterator[None]:
    """Keep this thread's work, BLAS included, on this thread: for use inside another pool."""
    before = getattr(_local, "serial", False)
    _local.serial = True
    try:
        with _one_blas_thread:
            yield
    finally:
        _local.serial = before


def spans(count: int, size: int, first: int = 0) -> list[slice]:
    """Cut `range(first, count)` into slices. Never derive their `size` from the thread count."""
    size = max(size, 1)
    return [slice(start, min(start + size, count)) for start in range(first, count, size)]


def map_tiles(work: Callable[[Tile], Result], tiles: Sequence[Tile]) -> Iterator[Result]:
    """Yield `work(tile)` in order, holding only a few results for each thread at a time."""
    if len(tiles) < 2:
        yield from map(work, tiles)
        return
    threads = thread_count()
    for window in spans(len(tiles), 16 * threads):
        yield from _results(work, tiles[window], threads)


def run_tiles(work: Callable[[Tile], object], tiles: Sequence[Tile]) -> None:
    """Run `work` on every tile, for work that writes its own output.

    Each tile should take milliseconds, since Ctrl-C is noticed between tiles.
    """
    if len(tiles) == 1:
        work(tiles[0])
    elif tiles:
        _results(work, tiles, thread_count())


def _results(work: Callable[[Tile], Result], tiles: Sequence[Tile], threads: int) -> list[Result]:
    with serial():
        return list(map(work, tiles)) if threads == 1 else _in_pool(work, tiles, threads)


def _in_pool(work: Callable[[Tile], Result], tiles: Sequence[Tile], threads: int) -> list[Result]:
    """The caller and its helpers each take the next tile, so that no thread waits on another."""
    waiting, errors = deque(enumerate(tiles)), {}
    results: list[Any] = [None] * len(tiles)

    def drain() -> None:
        while True:
            try:
                index, tile = waiting.popleft()
            except IndexError:
                return
            try:
                results[index] = work(tile)
            except Exception as error:
                errors[index] = error
                waiting.clear()

    # The context carries NumPy's floating-point error settings.
    helpers = [_pool(threads - 1).submit(copy_context().run, drain) for _ in range(threads - 1)]
    try:
        drain()
    finally:
        waiting.clear()
        wait([helper for helper in helpers if not helper.cancel()])
    if errors:
        raise errors[min(errors)]  # the one that a single thread would have met
    return results


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    # A tile that starts tiles of its own runs them in place, or the pool would wait for itself.
    return ThreadPoolExecutor(threads, "covgeo", lambda: setattr(_local, "serial", True))


@cache
def _blas() -> Any:
    with loading:
        import scipy.linalg  # noqa: F401  (SciPy has its own BLAS, which is found once loaded)
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController().select(user_api="blas")


class _OneBlasThread:
    """BLAS has one setting for the whole process, so the last caller out restores it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock, self._callers, self._limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        libraries = _blas()
        with self._lock:
            if not self._callers:
                self._limit.enter_context(libraries.limit(limits=1))
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers = max(self._callers - 1, 0)
            if not self._callers:
                self._limit.close()


_one_blas_thread = _OneBlasThread()

if hasattr(os, "register_at_fork"):  # a child inherits neither the threads nor their locks' owners
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=_cores.cache_clear)  # it may be pinned to fewer
    os.register_at_fork(after_in_child=_one_blas_thread.reset)
