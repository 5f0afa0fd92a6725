"""The one table that says what computes each operation: a kernel, or portable array code.

A route depends on the operation, order, count, dtype and device, and on nothing else. Up to order
64 the count matters only to a mean, so a matrix gets the same bits in any batch.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

import numpy as np

from covgeo._arrays.coercion import Array
from covgeo._kernels.loading import WIDTH, load, load_all

Route = Literal["kernel", "portable"]


class Row(NamedTuple):
    kernel: str  # "module.function" in `_kernels`
    largest: int  # the order up to which it beats BLAS and LAPACK, given full lanes
    smallest: int = 1
    dtype: type = np.float64
    most_work: float = math.inf  # count × (order + 6)³, for a kernel that is not tiled


ROUTES = {
    "cholesky": Row("cholesky.cholesky", 96),
    "eigen": Row("eigen.eigen", 96),
    "compose": Row("eigen.compose", 64),
    "in_basis": Row("congruence.in_basis", 64),
    "singular": Row("jacobi.singular_values", 64),
    "triangular_root": Row("triangular_root.triangular_root", 448),
    "logarithm": Row("logarithm.logarithm", 448),
    "whitened_log": Row("whitened_log.whitened_log", 448),
    "karcher_mean": Row("karcher.karcher_mean", 64, most_work=2e7),
    "airm_pairs": Row("airm.airm_pairs", 256),
    "airm_table": Row("airm.airm_table", 256),
    "airm_close_pairs": Row("airm.airm_close_pairs", 256),
    "airm_gradients": Row("airm_gradients.airm_gradients", 64),
    "bures_pairs": Row("polar.bures_pairs", 200),
    "rotations": Row("polar.rotations", 200),
    "stein_pairs": Row("stein.stein_pairs", 96),
    # On samples the order is the number of features, and they are what fills the lanes.
    "scatter_matrices": Row("samples.scatter_matrices", 192, smallest=WIDTH),
    "squared_lengths": Row("samples.squared_lengths", 192),
    "inverse_factor": Row("inverse_factor.inverse_factor", 192),
    "pack_triangles": Row("triangles.pack_triangles", 2**31),
    "unpack_triangles": Row("triangles.unpack_triangles", 2**31),
    "transpose_float32": Row("samples.transpose_float32", 192, dtype=np.float32),
    "transpose_float64": Row("samples.transpose_float64", 192),
}

# By operation and device type, such as ("airm_pairs", "cuda"). Each takes the arguments of the
# host's kernel, as tensors, and may ignore `work`. None is listed until it has run on its device.
DEVICE_KERNELS: dict[tuple[str, str], Callable[..., Any]] = {}

_ALWAYS = 64
_forced: ContextVar[Route | None] = ContextVar("route", default=None)


def route(operation: str, order: int, count: int, dtype: Any, device: str | None) -> Route:
    """How to compute `count` items of one order. `device` is a tensor's, or None for NumPy."""
    row = ROUTES[operation]
    if device is None:
        possible = dtype == row.dtype and order >= row.smallest
    else:
        possible = (operation, device) in DEVICE_KERNELS
    # A block costs the same however few of its lanes are filled, so the nearer the order is to
    # the limit, the more items it takes to repay one.
    repays = order <= _ALWAYS or WIDTH * order <= min(count, WIDTH) * row.largest
    repays = repays and count * (order + 6) ** 3 <= row.most_work
    return (_forced.get() or ("kernel" if repays else "portable")) if possible else "portable"


def kernel_for(operation: str, stack: Array, count: int | None = None) -> Callable[..., Any] | None:
    """The kernel for raw items like those of `stack`, or None if the route is portable."""
    device = None if isinstance(stack, np.ndarray) else stack.device.type
    count = len(stack) if count is None else count
    if route(operation, stack.shape[-1], count, stack.dtype, device) == "portable":
        return None
    return DEVICE_KERNELS[operation, device] if device else load(ROUTES[operation].kernel)


@contextmanager
def forced(choice: Route) -> Iterator[None]:
    """For tests: send every order and count down one route, wherever that route exists."""
    token = _forced.set(choice)
    try:
        yield
    finally:
        _forced.reset(token)


def ready(operations: Iterable[str], order: int) -> None:
    """Load each kernel that these operations can take at this order, so that none stalls later."""
    for operation in operations:
        row = ROUTES[operation]
        if route(operation, order, WIDTH, row.dtype, None) == "kernel":
            load(row.kernel)


def precompile() -> None:
    """Load every kernel now, which takes a fraction of a second.

    Kernels are compiled when covgeo is installed, and each is otherwise loaded when it is first
    needed. In a checkout, this also compiles those whose source has changed.

    Examples
    --------
    >>> import covgeo
    >>> covgeo.precompile()
    """
    load_all()
