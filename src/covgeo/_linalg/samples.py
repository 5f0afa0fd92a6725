"""Samples as `(rows, positions, features)`: their layout, their tiles and their library."""

import math
import sys
from collections.abc import Callable

import numpy as np

from covgeo._kernels.pool import run_tiles, spans
from covgeo._linalg.arrays import (
    Array,
    detached,
    in_dtype_of,
    is_tensor,
    like,
    namespace,
    to_numpy,
)

TILE = 2**16  # numbers in a tile that stays in the processor's cache


class NonFiniteSampleError(ValueError):
    """A sample holds NaN or infinity, or overflows. `row` is its index in the batch."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


def features_last(samples: Array, feature_axis: int, name: str) -> Array:
    """A view `(rows, ..., features)`."""
    if not 0 < abs(feature_axis) < samples.ndim or 0 in samples.shape[1:]:
        raise ValueError(
            f"{name} has shape {tuple(samples.shape)}, but needs samples along axis 0 and features "
            f"along axis {feature_axis}. For a single sample x, pass x[None]."
        )
    return namespace(samples).moveaxis(samples, feature_axis, -1)


def flat_positions(samples: Array) -> Array:
    """`(rows, ..., features)` as `(rows, positions, features)`."""
    return samples.reshape(len(samples), math.prod(samples.shape[1:-1]), samples.shape[-1])


def tiles(samples: Array) -> tuple[list[slice], list[slice]]:
    """Spans of rows and of positions. A tensor is one tile."""
    rows, positions, features = samples.shape
    if is_tensor(samples):
        return [slice(0, rows)], [slice(0, positions)]
    # Sixteen float32 fill a cache line, and many rows pay for touching a matrix.
    across = min(positions, max(16, TILE // (features * max(rows, features))))
    return spans(rows, max(TILE // (across * features), features, 256)), spans(positions, across)


def map_samples(work: Callable[[Array, slice], Array], samples: Array, *tail: int) -> Array:
    """`(rows, positions, *tail)`, from `work(tile, span)`, which gives `(span, rows, *tail)`."""
    if is_tensor(samples):
        return work(samples, slice(None)).swapaxes(0, 1)
    result = np.empty((*samples.shape[:2], *tail))

    @np.errstate(all="ignore")  # callers look at the result
    def fill(tile: tuple[slice, slice]) -> None:
        result[tile] = work(samples[tile], tile[1]).swapaxes(0, 1)

    row_spans, position_spans = tiles(samples)
    run_tiles(fill, [(rows, span) for span in position_spans for rows in row_spans])
    return result


def first_non_finite(values: Array) -> tuple[int, ...] | None:
    xp = namespace(values)
    size = len(values) if is_tensor(values) else 16 * TILE // max(math.prod(values.shape[1:]), 1)
    for rows in spans(len(values), size):
        if not xp.all(finite := xp.isfinite(values[rows])):
            row, *rest = map(int, np.unravel_index(to_numpy(finite).argmin(), finite.shape))
            return rows.start + row, *rest
    return None


def refuse_non_finite(samples: Array, name: str) -> None:
    """Name the first of the samples `(rows, ..., features)` that is not finite, if any is."""
    if where := first_non_finite(samples):
        row, *position, feature = where
        value = "NaN" if math.isnan(detached(samples[where])) else "infinity"
        place = f" at position {tuple(position)}" if position else ""
        raise NonFiniteSampleError(
            f"Row {row} of {name} has {value} in feature {feature}{place}. Fill or remove it.", row
        )


def working(*arrays: Array | None) -> list[Array]:
    """The arrays in one library: NumPy, with its kernels, unless a gradient or device forbids."""
    for array in arrays:
        if is_tensor(array) and not _is_plain(array):
            return [each if each is None else like(each, array) for each in arrays]
    return [_view(each) if is_tensor(each) else each for each in arrays]


def template(*arrays: Array) -> Array | None:
    """An empty tensor of the dtype and device of the first tensor here, or None without one."""
    return next((each.new_empty(0) for each in arrays if is_tensor(each)), None)


def returned(result: Array, model: Array | None) -> Array:
    """A float64 result in the library, dtype and device of a `template`."""
    if model is None:
        return result[()]
    return in_dtype_of(sys.modules["torch"].as_tensor(result, device=model.device), [model])


def _is_plain(tensor: Array) -> bool:
    torch = sys.modules["torch"]
    backward = tensor.requires_grad and torch.is_grad_enabled()
    forward = torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    return tensor.device.type == "cpu" and not backward and not forward


def _view(tensor: Array) -> np.ndarray:
    # NumPy has no bfloat16.
    return to_numpy(tensor.float() if tensor.element_size() < 4 else tensor)
