"""From images to maps, scores and verdicts, whatever computes the map."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from covgeo._errors import warn
from covgeo.vision._defects import Defect, Levels
from covgeo.vision._framing import Framing
from covgeo.vision._images import Source, Sources, UnreadableImageError, each_image, read_pages
from covgeo.vision._threshold import threshold_of


class Inspection(NamedTuple):
    """The verdict on one image. `source` is its path or page, or the object that was passed."""

    source: Source
    score: float
    defective: bool
    anomaly_map: np.ndarray


class DefectDetector(ABC):
    """What a fitted inspector and an exported one have in common."""

    _framing: Framing
    _chosen_threshold: float | None

    @property
    @abstractmethod
    def good_scores(self) -> np.ndarray: ...

    @abstractmethod
    def _map(self, image: np.ndarray) -> np.ndarray:
        """The anomaly map of pixels that have passed the framing's check."""

    @property
    def false_alarm_rate(self) -> float:
        """The share of good parts that may be rejected. Setting it moves `threshold`."""
        return self._rate

    @false_alarm_rate.setter
    def false_alarm_rate(self, rate: float) -> None:
        if not 0 < rate < 1:
            raise ValueError(f"The false-alarm rate must be between 0 and 1 (5% is 0.05): {rate}.")
        self._rate, self._chosen_threshold = float(rate), None

    @property
    def threshold(self) -> float:
        """The score above which a part is rejected: the ⌈(m + 1)(1 - rate)⌉-th of m `good_scores`.

        A new good image is about as likely to rank anywhere among them, which gives the rate. A
        threshold that you set holds until the rate is set or the model learns again.
        """
        if self._chosen_threshold is not None:
            return self._chosen_threshold
        count, rate = len(self.good_scores), self.false_alarm_rate
        if count < (needed := math.ceil(round(1 / rate, 9)) - 1):
            warn(
                f"{count} good images are too few for a false-alarm rate of {100 * rate:g}%, "
                f"which needs a fit to {needed:,} images with that rate set. The "
                f"threshold is their highest score: expect about {100 / (count + 1):.2g}%."
            )
        return threshold_of(self.good_scores, rate)

    @threshold.setter
    def threshold(self, threshold: float) -> None:
        if not 0 < threshold < math.inf:
            raise ValueError(f"The threshold must be a score above 0, not {threshold}.")
        self._chosen_threshold = float(threshold)

    def score(self, images: Sources) -> np.ndarray:
        """Score images. A score does not depend on the other images.

        Parameters
        ----------
        images : folder, image or iterable of images
            A file of several pages counts as its worst. One that cannot be read is an error.

        Returns
        -------
        ndarray of shape (N,)
            Above `threshold`, a part is rejected.
        """
        return np.array([self._worst(source)[0].max() for source in each_image(images)])

    def anomaly_maps(self, images: Sources) -> np.ndarray:
        """Show where each image differs from the good ones.

        Parameters
        ----------
        images : folder, image or iterable of images
            A file of several pages counts as its worst. One that cannot be read is an error.

        Returns
        -------
        ndarray of shape (N, height, width)
            Maps of `image_size` times `tiles`, each over a whole image or over `region`. A map's
            maximum is the image's score.
        """
        maps = (self._worst(source)[0] for source in each_image(images))
        return np.fromiter(maps, np.dtype((np.float64, self._framing.shape)))

    def inspect(self, images: Sources) -> Iterator[Inspection]:
        """Judge one image after another, and each page of a file that has several.

        Parameters
        ----------
        images : folder, image or iterable of images
            A file that cannot be read is rejected with an infinite score, and a warning says why.

        Yields
        ------
        named tuple
            The `source` (a path, a page with its `path` and `number`, or the object passed), its
            `score`, whether it is rejected as `defective`, and its `anomaly_map`.
        """
        threshold = self.threshold
        for source in each_image(images):
            for page, image in read_pages(source, self._framing.check):
                if isinstance(image, UnreadableImageError):
                    warn(f"{image} It is rejected.")
                    anomaly_map = np.full(self._framing.shape, np.inf)
                else:
                    anomaly_map = self._map(image)
                score = float(anomaly_map.max())
                yield Inspection(page, score, score > threshold, anomaly_map)

    def defects(self, image: Source) -> list[Defect]:
        """Find the connected areas where an image's map is above the threshold.

        Parameters
        ----------
        image : file name, page, PIL image, array or tensor
            One image. A file that cannot be read has one defect, of no size and an infinite peak.

        Returns
        -------
        list of named tuples
            Each defect's `left`, `top`, `width`, `height` and `area` in the upright image's own
            pixels, and the `peak` of the map there, worst first. Empty if the part passes.
        """
        try:
            anomaly_map, shape = self._worst(image)
        except UnreadableImageError as error:
            warn(f"{error} It is rejected.")
            return [Defect(0, 0, 0, 0, 0, math.inf)]
        return Levels(anomaly_map, shape, self._framing.region, self.threshold).defects()

    def _worst(self, source: Source) -> tuple[np.ndarray, tuple[int, ...]]:
        """The map and the shape of the page that scores highest."""

        def judged(image: np.ndarray | UnreadableImageError) -> tuple[np.ndarray, tuple[int, ...]]:
            if isinstance(image, UnreadableImageError):
                raise image
            return self._map(image), image.shape

        pages = (judged(image) for _, image in read_pages(source, self._framing.check))
        return max(pages, key=lambda page: page[0].max())
