"""What good images look like: running moments, and a bounded sample to set the threshold with."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from covgeo.covariance import Moments
from covgeo.mahalanobis import Mahalanobis


class Example(NamedTuple):
    """One image's features `(height, width, features)`, and a hash of its pixels."""

    key: int
    features: np.ndarray


def key_of(pixels: np.ndarray) -> int:
    return int.from_bytes(hashlib.sha256(pixels.tobytes()).digest()[:6])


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
        if self.pooled and self.sample:
            return int(self.moments.count) // len(self._rows(self.sample[0].features[None]))
        return int(self.moments.count)

    def with_batch(self, batch: list[Example], capacity: int) -> "Gaussians":
        moments = Moments().update(self._rows(np.stack([example.features for example in batch])))
        return self.with_other(Gaussians(self.pooled, moments, tuple(batch)), capacity)

    def with_other(self, other: "Gaussians", capacity: int) -> "Gaussians":
        sample = sorted(self.sample + other.sample, key=lambda example: example.key)[:capacity]
        return Gaussians(self.pooled, self.moments + other.moments, tuple(sample))

    def distances(self, metric: Mahalanobis, features: np.ndarray) -> np.ndarray:
        """`(images, height, width)` for features `(images, height, width, features)`."""
        return metric.distance(self._rows(features)).reshape(features.shape[:-1])

    def held_out_distances(self, ridge: float) -> Iterable[np.ndarray]:
        """For each image of the sample, its distances from a fit to all the other images."""
        return self._without_image(ridge) if self.pooled else self._without_row(ridge)

    def _rows(self, features: np.ndarray) -> np.ndarray:
        return features.reshape(-1, features.shape[-1]) if self.pooled else features

    def _without_row(self, ridge: float) -> Iterator[np.ndarray]:
        """Each Gaussian loses one row, so Sherman and Morrison's formula replaces the refit.

        With q = (x - µ)ᵀ (S / (n - 2) + εI)⁻¹ (x - µ),
        d² = (n / (n - 1))² q / (1 - qn / ((n - 1)(n - 2))).
        """
        n = self.count
        metric = Mahalanobis.from_moments(self.moments, ridge, ddof=2)
        for batch in batches(self.sample):
            q = self.distances(metric, np.stack([example.features for example in batch])) ** 2
            yield from n / (n - 1) * np.sqrt(q / (1 - q * n / ((n - 1) * (n - 2))))

    def _without_image(self, ridge: float) -> Iterator[np.ndarray]:
        """The one Gaussian loses all of an image's rows: undo their merge, and factor again."""
        mean, scatter = self.moments.mean, self.moments.covariance(0) * self.moments.count
        for example in self.sample:
            centred = self._rows(example.features) - mean
            left = self.moments.count - len(centred)
            shift = -centred.sum(axis=0) / left
            covariance = (scatter - centred.T @ centred - left * np.outer(shift, shift)) / (
                left - 1
            )
            metric = Mahalanobis(mean + shift, covariance + ridge * np.eye(len(mean)))
            yield self.distances(metric, example.features)


def batches(examples: Iterable[Example]) -> Iterator[list[Example]]:
    """Enough images at a time to repay a pass over the covariances."""
    remaining = iter(examples)
    while batch := list(islice(remaining, 50)):
        yield batch
