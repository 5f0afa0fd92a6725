"""Samples as `(rows, positions, features)`, with one Gaussian for each position."""

import math

import numpy as np

from covgeo._kernels.pool import spans
from covgeo._linalg.arrays import Array, detached, namespace, to_numpy

TILE = 2**18  # numbers in a tile of work


class NonFiniteSampleError(ValueError):
    """A sample holds NaN or infinity. `row` counts from 0 in the batch; `feature` likewise."""

    def __init__(self, message: str, row: int = 0, feature: int = 0) -> None:
        super().__init__(message)
        self.row, self.feature = row, feature


def features_last(samples: Array, feature_axis: int, name: str) -> Array:
    """A view `(rows, ..., features)`."""
    if samples.ndim < 2 or not 0 < abs(feature_axis) < samples.ndim:
        raise ValueError(
            f"{name} has shape {tuple(samples.shape)}, but needs samples along axis 0 and features "
            f"along axis {feature_axis}. For a single sample x, pass x[None]."
        )
    return namespace(samples).moveaxis(samples, feature_axis, -1)


def flat_positions(samples: Array) -> Array:
    """`(rows, ..., features)` as `(rows, positions, features)`."""
    return samples.reshape(len(samples), math.prod(samples.shape[1:-1]), samples.shape[-1])


def refuse_non_finite(samples: Array, name: str) -> None:
    """Name the first of the samples `(rows, ..., features)` that is not finite, if any is.

    NaN and infinity always reach a result, so this pass is made only after one has shown there.
    """
    xp = namespace(samples)
    for rows in spans(len(samples), TILE // math.prod(samples.shape[1:])):
        if not xp.all(finite := xp.isfinite(samples[rows])):
            where = np.unravel_index(to_numpy(finite).argmin(), finite.shape)
            row, *position, feature = map(int, where)
            value = float(detached(samples[rows][row, *position, feature]))
            row += rows.start
            place = f" at position {tuple(position)}" if position else ""
            raise NonFiniteSampleError(
                f"Row {row} of {name} has {'NaN' if math.isnan(value) else 'infinity'} "
                f"in feature {feature}{place}. Fill or remove it first.",
                row,
                feature,
            )
