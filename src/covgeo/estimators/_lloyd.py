"""Lloyd's algorithm, written once over the two kinds of space that a metric can give."""

from typing import NamedTuple

import numpy as np

from covgeo._linalg.checks import finite
from covgeo._linalg.euclidean import distance_table, norm
from covgeo._linalg.factor import Points, factor
from covgeo._linalg.iteration import TOLERANCE
from covgeo.spd import FlatMetric, Metric
from covgeo.spd._search import Bounds

_ROUGH = 1e-4  # the tolerance of means whose members still change: seldom enough to move one


class Chart:
    """A flat metric: the matrices are embedded once, and centres are coordinates."""

    def __init__(self, metric: FlatMetric, points: Points) -> None:
        self.metric, self.order, self.items = metric, points.order, metric._rows(points)

    def items_of(self, points: Points) -> np.ndarray:
        return self.metric._rows(points)

    def matrices(self, centres: np.ndarray) -> np.ndarray:
        return self.metric._from_rows(centres, self.order)

    def nearest(self, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table = distance_table(self.items, centres, self.metric._weights(centres, self.order))
        return finite(table, "A distance").min(axis=1), table.argmin(axis=1)

    def mean(self, members: np.ndarray, weights: np.ndarray, *_: object) -> np.ndarray:
        return weights @ self.items[members]


class Manifold:
    """A curved metric: lower bounds rule out most centres, and each mean starts from the last."""

    def __init__(self, metric: Metric, points: Points) -> None:
        self.metric, self.points, self.items = metric, points, points.matrices
        self.origin = metric._search_centre(points)
        self.features = metric._bounding_features(points, self.origin)

    def items_of(self, points: Points) -> np.ndarray:
        return points.matrices

    def matrices(self, centres: np.ndarray) -> np.ndarray:
        return centres

    def nearest(self, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bounds = Bounds(self.metric, factor(centres), self.origin)
        distances, labels = bounds.nearest(self.points, 1, self.features)
        return distances[:, 0], labels[:, 0]

    def mean(
        self, members: np.ndarray, weights: np.ndarray, start: np.ndarray, tolerance: float
    ) -> np.ndarray:
        return self.metric._mean(self.points[members], weights, start, tolerance)


Space = Chart | Manifold


class Run(NamedTuple):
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


def lloyd(space: Space, weights: np.ndarray, centres: np.ndarray, most_rounds: int) -> Run:
    """Means are rough until the clusters stand still, and then exact until they do again."""
    tolerance = _ROUGH if isinstance(space, Manifold) else TOLERANCE
    distances, labels = space.nearest(centres)
    stale, rounds = np.arange(len(centres)), 0
    while len(stale) and rounds < most_rounds:
        rounds += 1
        if _refill(space.items, centres, labels, distances, weights > 0):
            stale = np.arange(len(centres))
        for k in stale:
            (members,) = np.nonzero((labels == k) & (weights > 0))
            if len(members):
                shares = weights[members] / weights[members].sum()
                centres[k] = space.mean(members, shares, centres[k], tolerance)
        before, (distances, labels) = labels, space.nearest(centres)
        moved = labels != before
        stale = np.union1d(labels[moved], before[moved])
        if tolerance > TOLERANCE and (not len(stale) or rounds == most_rounds - 1):
            tolerance, stale = TOLERANCE, np.arange(len(centres))
    return Run(centres, labels, float(norm(np.sqrt(weights) * distances)), rounds, not len(stale))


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
