"""Count, mean and scatter as arrays: of a batch, and of two summaries together.

With δ = µb - µa and n = na + nb (Chan, Golub and LeVeque 1979):

    µ = µa + δ nb / n        S = Sa + Sb + δ δᵀ na nb / n
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from covgeo._arrays.coercion import Array, as_float64, detached, namespace
from covgeo._linalg.gaussians import deviations, means_and_scatter
from covgeo._linalg.packed import packed, packed_diagonal, room_for_triangles
from covgeo._runtime.pool import map_tiles, run_tiles
from covgeo._runtime.tiles import sample_tiles


class Summary(NamedTuple):
    """Moments along one axis of positions, with the scatter as packed triangles.

    The mean is `origin + offset`, left unsummed so that data near 1e9 keep all their digits.
    """

    count: Array
    origin: Array
    offset: Array
    scatter: Array

    def mean(self) -> Array:
        return self.origin + self.offset

    def at(self, span: slice) -> "Summary":
        return Summary(self.count, self.origin[span], self.offset[span], self.scatter[span])

    def times(self, weight: Array) -> "Summary":
        return self._replace(count=self.count * weight, scatter=self.scatter * weight)

    def is_finite(self) -> bool:
        xp = namespace(self.scatter)
        return bool(xp.all(xp.isfinite(packed_diagonal(self.scatter))))


def _centred(count: Array, origin: Array, offset: Array, scatter: Array) -> Summary:
    """The origin follows the mean, however far that drifts, and so never gives a sample away."""
    mean = detached(origin + offset)
    return Summary(count, mean, offset - (mean - origin), scatter)


@np.errstate(all="ignore")
def _summarise(samples: Array, weights: Array | None, out: Array) -> Summary:
    xp = namespace(samples)
    # Measured from one of the samples, a constant feature has a scatter of exactly zero.
    anchor = samples[0 if weights is None else xp.argmax(weights)]
    origin = as_float64(detached(anchor), "batch")
    each = xp.ones(len(samples), dtype=xp.float64, device=origin.device)
    each = each if weights is None else weights
    offset, scatter = means_and_scatter(deviations(samples, origin), each, out)
    return _centred(xp.sum(each), origin, offset, scatter)


@np.errstate(all="ignore")
def merge(a: Summary, b: Summary) -> Summary:
    xp = namespace(a.scatter)
    if a.count < b.count:  # a small step from the heavier mean rounds least
        a, b = b, a
    count = a.count + b.count
    share = b.count / xp.where(count > 0, count, 1.0)
    gap = (b.origin - a.origin) + (b.offset - a.offset)
    scatter = packed((a.count * share * gap)[..., None] * gap[:, None])
    scatter += a.scatter
    scatter += b.scatter
    return _centred(count, a.origin, a.offset + share * gap, scatter)


def extend(past: Summary | None, samples: Array, weights: Array | None) -> Summary:
    """A new summary of `past` and the samples `(rows, positions, features)`, tile by tile."""
    row_spans, position_spans = sample_tiles(samples)
    _, positions, features = samples.shape

    def extended(span: slice, out: Array = None) -> Summary:
        def part(rows: slice) -> Summary:
            return _summarise(samples[rows, span], None if weights is None else weights[rows], out)

        batch = reduce(merge, map_tiles(part, row_spans))
        return merge(past.at(span), batch) if past else batch

    if len(position_spans) == 1:
        return extended(position_spans[0])
    count, (origin, offset) = np.empty(()), np.empty((2, positions, features))
    # In a stream, the memory that the last update gave up is the quickest to have.
    scatter = np.empty(past.scatter.shape) if past else room_for_triangles(positions, features)

    def fill(span: slice) -> None:
        out = scatter[span] if len(row_spans) == 1 else None  # which spares a pass over memory
        count[()], origin[span], offset[span], scatter[span] = extended(span, out)

    run_tiles(fill, position_spans)
    return Summary(count[()], origin, offset, scatter)
