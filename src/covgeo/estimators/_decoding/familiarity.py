"""How far a window is from those that a decoder was fitted on.

A classifier is surest where it has seen nothing: in other units, another band or another order of
the channels. So each window is compared with the training set in three ways that need no labels.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np
from scipy import fft

from covgeo import spd
from covgeo.spd._engine import Tangent, as_set

DOUBTS = (
    "far louder or fainter than in the fit",
    "in another frequency band than in the fit",
    "spread over the channels unlike any in the fit",
)
# A limit is this many times the departure that nine in ten training windows stay under. Another
# session of the same person came to 1.3 times at most, and 64 reversed channels to 3.7.
_MARGIN = 2.5
# However alike the training windows are: eight times the amplitude, an angle between spectra that
# no two people showed, and a factor of e in the variance of a typical direction.
_LEAST_LIMITS = np.log(8), 0.65, 1.0
_BANDS, _CHANNELS = 12, 16  # enough for a spectrum


@dataclass
class Familiarity:
    """The typical training window, and how far from it a window may be."""

    spectrum: np.ndarray
    mean: np.ndarray  # of the covariances
    recentred: bool  # then each channel may have a new gain
    limits: np.ndarray
    level_range: float  # how far the mean log-variance strays from that of `mean`

    @classmethod
    def fit(
        cls, loudness: np.ndarray, windows: np.ndarray, covariances: np.ndarray, recentred: bool
    ) -> Self:
        spectrum = _spectra(windows).mean(axis=0)
        spectrum /= np.linalg.norm(spectrum)
        typical = cls(spectrum, spd.mean(covariances), recentred, np.ones(len(DOUBTS)), 0.0)
        coordinates = typical.coordinates(covariances)
        # Each window has drawn the mean toward itself by its share.
        held_out = typical.remoteness(loudness, windows, coordinates) / (1 - 1 / len(windows))
        typical.limits = np.maximum(_MARGIN * np.quantile(held_out, 0.9, axis=0), _LEAST_LIMITS)
        typical.level_range = float(np.quantile(abs(typical._levels(coordinates)), 0.95))
        return typical

    def coordinates(self, covariances: np.ndarray) -> np.ndarray:
        """In the tangent space at the mean."""
        if not self.recentred:
            return self._space.features(as_set(covariances, "The covariances"))
        # Only their length counts then, which the eigenvalues give in half the time.
        gains = np.sqrt(self.mean.diagonal() / covariances.diagonal(0, 1, 2))
        whiteners = self.roots[1] * gains[:, None]
        values = np.linalg.eigvalsh(whiteners @ covariances @ whiteners.mT)
        coordinates = np.zeros((len(values), len(self.diagonal)))
        coordinates[:, self.diagonal > 0] = np.log(values.clip(1e-300))
        return coordinates

    def remoteness(
        self, loudness: np.ndarray, windows: np.ndarray, coordinates: np.ndarray
    ) -> np.ndarray:
        """`(N, 3)`, as shares of the limits. `loudness` is the amplitude of each kind of sensor."""
        shapes = coordinates - self._levels(coordinates)[:, None] * self.diagonal
        departures = [
            np.abs(np.log(loudness)).max(axis=1),
            np.arccos(np.minimum(_spectra(windows) @ self.spectrum, 1)),
            np.sqrt(np.vecdot(shapes, shapes) / len(self.mean)),
        ]
        return np.transpose(departures) / self.limits

    def gains(self, coordinates: np.ndarray) -> np.ndarray:
        """The part of each window's log-variance that is put down to the amplifier.

        It is none within the range of the fit, and all of it from twice that range on. A classifier
        that has learned from differences of a tenth would give a doubled signal always one class.
        """
        levels = self._levels(coordinates)
        return np.sign(levels) * np.clip(2 * (abs(levels) - self.level_range), 0, abs(levels))

    def trust(self, remoteness: np.ndarray) -> np.ndarray:
        """The factor `(N, 1)` on the logits, whose error grows as a window leaves the training set.

        Its gain has been taken out and, by recentring, every change but that of the spectrum.
        """
        worst = remoteness[:, 1] if self.recentred else remoteness[:, 1:].max(axis=1)
        return np.maximum(_MARGIN * worst, 1)[:, None] ** -2.0

    @cached_property
    def diagonal(self) -> np.ndarray:
        """The coordinates of the identity, along which a gain moves a window."""
        return np.equal(*self._space.entries()[:2]).astype(float)

    @cached_property
    def roots(self) -> tuple[np.ndarray, np.ndarray]:
        return roots(self.mean)

    @cached_property
    def _space(self) -> Tangent:
        return Tangent("airm", self.mean)

    def _levels(self, coordinates: np.ndarray) -> np.ndarray:
        return coordinates @ self.diagonal / len(self.mean)


def roots(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The square root of a shrunk, and so well-conditioned, matrix and its inverse."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values**0.5 @ vectors.T, vectors * values**-0.5 @ vectors.T


def _spectra(windows: np.ndarray) -> np.ndarray:
    """Unit vectors: the root of each band's share of the power."""
    taper, edges = _analysis(windows.shape[2])
    some = windows[:, :: 1 + (windows.shape[1] - 1) // _CHANNELS]
    waves = fft.rfft((some - some.mean(axis=2, keepdims=True)) * taper)
    powers = np.add.reduceat((waves.real**2 + waves.imag**2).sum(axis=1), edges, axis=1) + 1e-300
    return np.sqrt(powers / powers.sum(axis=1, keepdims=True))


@cache
def _analysis(times: int) -> tuple[np.ndarray, np.ndarray]:
    """A taper, and the first Fourier bin of each of some bands that widen with the frequency."""
    edges = np.unique(np.geomspace(2, times // 2 + 1, _BANDS).round().astype(int))[:-1]
    return np.hanning(times + 2)[1:-1], np.r_[0, edges]
