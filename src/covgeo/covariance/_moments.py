"""Count, mean and scatter of a stream, updated in batches and merged in any order."""

import copy
import functools
import math
import operator
from typing import Any, NamedTuple, Self

import numpy as np

from covgeo._kernels.pool import map_tiles, spans
from covgeo._linalg.arrays import (
    Array,
    ArrayLike,
    as_float64,
    as_real,
    as_weights,
    check_fits,
    detached,
    in_dtype_of,
    is_tensor,
    like,
    namespace,
)
from covgeo._linalg.samples import TILE, features_last, flat_positions, refuse_non_finite


class _Summary(NamedTuple):
    """The mean is `origin + offset`, left unsummed so that data near 1e9 keep their digits."""

    count: Any
    origin: Array
    offset: Array
    scatter: Array


def _summarise(samples: Array, weights: Array | None) -> _Summary:
    xp = namespace(samples)
    samples = as_float64(samples, "batch")
    origin = detached(samples[0 if weights is None else xp.argmax(weights)]) + 0.0
    shifted = xp.moveaxis(samples - origin, 0, 1)
    if weights is None:
        count, offset = len(samples), xp.mean(shifted, axis=1)
    else:
        count = xp.sum(weights)
        offset = weights @ shifted / (count if count > 0 else 1)
    centred = shifted - offset[:, None]
    weighted = centred if weights is None else centred * weights[:, None]
    scatter = weighted.mT @ centred
    return _Summary(count, origin, offset, (scatter + scatter.mT) / 2)


def _merge(a: _Summary, b: _Summary) -> _Summary:
    if a.count < b.count:
        a, b = b, a
    count = a.count + b.count
    share = b.count / (count if count > 0 else 1)
    gap = (b.origin - a.origin) + (b.offset - a.offset)
    offset = a.offset + share * gap
    origin = detached(a.origin + offset)
    bridge = gap[..., :, None] * gap[..., None, :] * (a.count * share)
    return _Summary(count, origin, offset - (origin - a.origin), a.scatter + b.scatter + bridge)


class Moments:
    """Count, mean and covariance of samples that arrive in batches."""

    def __init__(self, feature_axis: int = -1, *, half_life: float | None = None) -> None:
        self.feature_axis = operator.index(feature_axis)
        self.half_life = half_life
        self._summary: _Summary | None = None
        self._template: Array | None = None

    @np.errstate(all="ignore")
    def update(self, batch: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        samples = features_last(as_real(batch, "batch"), self.feature_axis, "batch")
        refuse_non_finite(samples, "batch")
        if len(samples):
            weights = None if sample_weight is None else as_weights(sample_weight, len(samples))
            count, *arrays = _summarise(flat_positions(samples), weights)
            new = _Summary(count, *(a.reshape(samples.shape[1:-1] + a.shape[1:]) for a in arrays))
            self._summary = _merge(self._summary, new) if self._summary else new
        return self

    def __add__(self, other: "Moments") -> "Moments":
        total = copy.copy(self if self._summary else other)
        if self._summary and other._summary:
            total._summary = _merge(self._summary, other._summary)
        return total

    @property
    def count(self) -> Any:
        return self._summary.count if self._summary else 0

    @property
    def mean(self) -> Array:
        return self._summary.origin + self._summary.offset

    def covariance(self, ddof: float = 1) -> Array:
        return self._summary.scatter / (self.count - ddof)

    def _state(self) -> dict[str, Any]:
        summary = self._summary._asdict() if self._summary else None
        return {"feature_axis": self.feature_axis, "half_life": self.half_life, "summary": summary}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        moments = cls(state["feature_axis"], half_life=state["half_life"])
        moments._summary = state["summary"] and _Summary(**state["summary"])
        return moments
