"""One stack, prepared for many rounds of finding nearest centres and taking means."""

from collections.abc import Sequence

import numpy as np

from covgeo._arrays.checks import finite
from covgeo._linalg.factor import Points, factor
from covgeo._linalg.lengths import distance_table
from covgeo.spd._centres import each_set
from covgeo.spd._search import Bounds
from covgeo.spd.metrics._divergence import Divergence
from covgeo.spd.metrics._flat import FlatMetric

Members = tuple[np.ndarray, np.ndarray]  # indices, and weights that sum to 1


class Chart:
    """A flat metric: the matrices are embedded once, and centres are coordinates."""

    iterates = False

    def __init__(self, metric: FlatMetric, points: Points) -> None:
        self.metric, self.order, self.items = metric, points.order, metric._rows(points)

    def items_of(self, points: Points) -> np.ndarray:
        return self.metric._rows(points)

    def matrices(self, centres: np.ndarray) -> np.ndarray:
        return self.metric._from_rows(centres, self.order)

    def nearest(self, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table = distance_table(self.items, centres, self.metric._weights(centres, self.order))
        return finite(table, "A distance").min(axis=1), table.argmin(axis=1)

    def means(self, sets: Sequence[Members], *_: object) -> np.ndarray:
        return np.stack([shares @ self.items[members] for members, shares in sets])


class Manifold:
    """A curved metric: lower bounds rule out most centres, and each mean starts from the last."""

    iterates = True

    def __init__(self, metric: Divergence, points: Points) -> None:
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

    def means(self, sets: Sequence[Members], starts: np.ndarray, tolerance: float) -> np.ndarray:
        def mean(k: int) -> np.ndarray:
            return self.metric._mean(self.points[sets[k][0]], sets[k][1], starts[k], tolerance)

        return each_set(mean, len(sets), max(len(members) for members, _ in sets), self.items)


Space = Chart | Manifold


def space_of(metric: Divergence, points: Points) -> Space:
    return Chart(metric, points) if isinstance(metric, FlatMetric) else Manifold(metric, points)
