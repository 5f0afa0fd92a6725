"""Lloyd's algorithm, written once over the two kinds of space that a metric can give."""

from typing import NamedTuple

import numpy as np

from covgeo._linalg.lengths import norm
from covgeo.spd._engine import TOLERANCE, Space

_ROUGH = 1e-4  # the tolerance of means whose members still change: seldom enough to move one


class Partition(NamedTuple):
    centres: np.ndarray
    labels: np.ndarray
    spread: float  # the root mean square distance, which cannot overflow as the inertia can
    rounds: int
    settled: bool


def seeds(
    space: Space, weights: np.ndarray, count: int, random: np.random.RandomState
) -> np.ndarray:
    """k-means++: draw each centre by its squared distance from those before it."""
    chosen = [random.choice(len(weights), p=weights)]
    gaps = np.full(len(weights), np.inf)
    while len(chosen) < count:
        gaps = np.minimum(gaps, space.nearest(space.items[chosen[-1:]])[0])
        odds = weights * (gaps / (gaps.max() or 1)) ** 2
        chosen.append(random.choice(len(weights), p=odds / odds.sum() if odds.any() else weights))
    return space.items[chosen]


def lloyd(space: Space, weights: np.ndarray, centres: np.ndarray, most_rounds: int) -> Partition:
    """Means are rough until the clusters stand still, and then exact until they do again."""
    tolerance = _ROUGH if space.iterates else TOLERANCE
    distances, labels = space.nearest(centres)
    stale, rounds = np.arange(len(centres)), 0
    while len(stale) and rounds < most_rounds:
        rounds += 1
        if _refill(space.items, centres, labels, distances, weights > 0):
            stale = np.arange(len(centres))
        members = {k: np.flatnonzero((labels == k) & (weights > 0)) for k in stale}
        if due := [k for k in stale if len(members[k])]:
            sets = [(members[k], weights[members[k]] / weights[members[k]].sum()) for k in due]
            centres[due] = space.means(sets, centres[due], tolerance)
        before, (distances, labels) = labels, space.nearest(centres)
        moved = labels != before
        stale = np.union1d(labels[moved], before[moved])
        if tolerance > TOLERANCE and (not len(stale) or rounds == most_rounds - 1):
            tolerance, stale = TOLERANCE, np.arange(len(centres))
    return Partition(
        centres, labels, float(norm(np.sqrt(weights) * distances)), rounds, not len(stale)
    )


def _refill(
    items: np.ndarray,
    centres: np.ndarray,
    labels: np.ndarray,
    gaps: np.ndarray,
    counted: np.ndarray,
) -> bool:
    """Give each empty cluster the furthest item that another can spare. Says if any changed."""
    changed = False
    for k in np.setdiff1d(np.arange(len(centres)), labels[counted]):
        spare = counted & (np.bincount(labels[counted], minlength=len(centres))[labels] > 1)
        furthest = np.where(spare, gaps, -1).argmax()
        fellows = items[counted & (labels == labels[furthest])]
        if spare[furthest] and (fellows != items[furthest]).any():  # copies cannot be split
            centres[k], labels[furthest], changed = items[furthest], k, True
    return changed
