"""What good images look like: running moments, and a bounded sample to set the threshold with."""

import copy
import hashlib
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from covgeo.covariance import Moments
from covgeo.vision._held_out import from_each_position, from_pooled, with_repeats

_BATCH = 32  # images: enough to repay a pass over the covariances


class Example(NamedTuple):
    """One image's features `(height, width, features)`, and a hash of its pixels."""

    key: int
    features: np.ndarray

    @classmethod
    def of(cls, pixels: np.ndarray, features: np.ndarray) -> Self:
        return cls(int.from_bytes(hashlib.sha256(pixels.tobytes()).digest()[:6]), features)


@dataclass(frozen=True)
class Gaussians:
    """One Gaussian for each position, or one for all if `pooled`.

    `sample` holds the images with the smallest keys. That is a uniform sample of all the images
    seen, and the same one however they were ordered, split or merged.
    """

    pooled: bool
    moments: Moments = field(default_factory=Moments)
    sample: tuple[Example, ...] = ()

    @property
    def count(self) -> int:
        """The number of images."""
        rows = math.prod(self.sample[0].features.shape[:2]) if self.pooled and self.sample else 1
        return int(self.moments.count) // rows

    @property
    def distinct(self) -> int:
        """The number of different images in the sample."""
        return len({example.key for example in self.sample})

    def extended(self, examples: Iterator[Example], capacity: int) -> "Gaussians":
        moments, sample = copy.copy(self.moments), self.sample
        while batch := tuple(islice(examples, _BATCH)):
            rows = np.stack([example.features for example in batch])
            moments.update(rows.reshape(-1, rows.shape[-1]) if self.pooled else rows)
            sample = _smallest(sample + batch, capacity)
        return Gaussians(self.pooled, moments, sample)

    def merged(self, other: "Gaussians", capacity: int) -> "Gaussians":
        sample = _smallest(self.sample + other.sample, capacity)
        return Gaussians(self.pooled, self.moments + other.moments, sample)

    def held_out_distances(self, ridge: float, group_repeats: bool) -> Iterator[np.ndarray]:
        """For each different image of the sample, its distances from a fit to the other images."""
        features = [example.features for example in self.sample]
        copies: dict[int, list[int]] = {}
        for image, example in enumerate(self.sample):
            copies.setdefault(example.key, []).append(image)
        groups = list(copies.values())
        if group_repeats:
            shots = with_repeats([features[first] for first, *_ in groups])
            groups = [[image for shot in part for image in groups[shot]] for part in shots]
            if repeats := sum(len(part) > 1 for part in shots):
                logging.getLogger("covgeo").warning(
                    f"{repeats} of {len(shots)} good images look like repeated shots of a part, "
                    "and were held out together, which raises the threshold. If each image shows "
                    "another part, use group_repeats=False (--no-group-repeats)."
                )
        distances = from_pooled if self.pooled else from_each_position
        return distances(self.moments, ridge, features, groups)


def _smallest(examples: tuple[Example, ...], count: int) -> tuple[Example, ...]:
    return tuple(sorted(examples, key=lambda example: example.key)[:count])
