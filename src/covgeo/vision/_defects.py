"""From an anomaly map back to the image's own pixels, and the defects that it shows there."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from covgeo.vision._framing import Box
from covgeo.vision._images import resampled

_MOST_CELLS = 2**22  # far finer than any map


class Defect(NamedTuple):
    """A connected area above the threshold: its box, its size in pixels and its highest value."""

    left: int
    top: int
    width: int
    height: int
    area: int
    peak: float


class Levels:
    """A map laid over an image: its `values`, and where they are `over` the threshold.

    Both have a cell for each pixel or, in a large image, for each square of a few pixels. They are
    zero outside the region.
    """

    def __init__(
        self, anomaly_map: np.ndarray, shape: tuple[int, ...], region: Box | None, threshold: float
    ) -> None:
        self._shape, self.score = shape[:2], float(anomaly_map.max())
        left, top, width, height = region or (0, 0, shape[1], shape[0])
        self._step = step = math.ceil(math.sqrt(shape[0] * shape[1] / _MOST_CELLS))
        self.values = np.zeros([math.ceil(side / step) for side in self._shape], np.float32)
        rows, columns = (
            slice(start // step, math.ceil((start + size) / step))
            for start, size in [(top, height), (left, width)]
        )
        self.values[rows, columns] = resampled(anomaly_map, *self.values[rows, columns].shape)
        # Resampling lowers a peak a little, yet a part that is only just rejected must show where.
        least = min(threshold, self.values.max()) if self.score > threshold else np.inf
        self.over = self.values >= least

    def mask(self) -> np.ndarray:
        """`over`, at each pixel of the image."""
        height, width = self._shape
        return self.over.repeat(self._step, 1)[:, :width].repeat(self._step, 0)[:height]

    def defects(self) -> list[Defect]:
        """Worst first. A part that passes has none."""
        labels, _ = ndimage.label(self.over, np.ones((3, 3)))
        down, across = (np.r_[0 : side : self._step, side] for side in self._shape)  # cells' edges
        defects = []
        for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
            inside = labels[rows, columns] == label
            heights, widths = np.diff(down)[rows], np.diff(across)[columns]
            box = across[columns.start], down[rows.start], widths.sum(), heights.sum()
            sizes = map(int, [*box, heights @ inside @ widths])
            defects.append(Defect._make([*sizes, float(self.values[rows, columns][inside].max())]))
        return sorted(defects, key=lambda defect: -defect.peak)
