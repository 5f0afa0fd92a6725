"""The classifier of each paradigm, as plain arrays that can be saved.

Each is fitted on tangent coordinates, samples or covariances, and gives `evidence`: logits
`(N, classes)` that ignore how common each class is.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from scipy.linalg import solve
from scipy.optimize import linear_sum_assignment
from sklearn.linear_model import LogisticRegression

from covgeo.covariance._engine import (
    Epochs,
    evoked_covariances,
    ledoit_wolf_amount,
    toward_identity,
)
from covgeo.estimators._signals.xdawn import XdawnCovariances
from covgeo.estimators._spd.ssvep import fit_flicker, flicker_features
from covgeo.spd._engine import Tangent, as_set, shares

_BINS = 34  # of a window, for the discriminant: about 40 a second in the usual 0.8 s
_MOST_SOURCES = 64  # for the discriminant, whose covariance has (sources × bins)² entries
_HALF_WIDTH = 0.5  # hertz, on each side of a stimulus
_SHRINKAGE = 0.02  # a band holds fewer waveforms than there are channels


@dataclass
class Imagery:
    """Logistic regression on the tangent coordinates of covariances."""

    coef: np.ndarray  # (coordinates, classes)
    intercept: np.ndarray

    @classmethod
    def fit(cls, coordinates: np.ndarray, codes: np.ndarray) -> Self:
        return cls(*_logistic(coordinates, codes))

    def evidence(self, coordinates: np.ndarray) -> np.ndarray:
        return coordinates @ self.coef + self.intercept


def _logistic(rows: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    model = LogisticRegression(class_weight="balanced", max_iter=1000).fit(rows, codes)
    coef, intercept = model.coef_, model.intercept_
    if len(coef) == 1:
        coef, intercept = np.r_[-coef, coef] / 2, np.r_[-intercept, intercept] / 2
    return coef.T.copy(), intercept


@dataclass
class P300:
    """The same on xDAWN covariances, added to a linear discriminant of the waveform."""

    loudness: np.ndarray  # (channels, 1): the usual standard deviation
    filters: np.ndarray
    evokeds: np.ndarray
    reference: np.ndarray
    coef: np.ndarray
    waveform_coef: np.ndarray  # (bins, channels, classes)
    intercept: np.ndarray

    @classmethod
    def fit(cls, windows: np.ndarray, codes: np.ndarray) -> Self:
        loudness = np.median(windows.std(axis=2), axis=0)[:, None]
        loudness[loudness == 0] = loudness.max()
        windows = _levelled(windows, loudness)
        xdawn = XdawnCovariances(min(2, windows.shape[1]), estimator="oas")
        covariances = xdawn.fit_transform(Epochs(windows, known_axes=True), codes)
        points = as_set(covariances, "The covariances")
        space, coordinates = Tangent.at_mean("airm", points, shares(None, points))
        coef, intercept = _logistic(coordinates, codes)
        waveform_coef, offset = _toeplitz_discriminant(_binned(windows), codes)
        learned = xdawn.filters_, xdawn.evokeds_, space.reference, coef, waveform_coef
        return cls(loudness, *learned, intercept + offset)

    def evidence(self, windows: np.ndarray) -> np.ndarray:
        windows = _levelled(windows, self.loudness)
        covariances = evoked_covariances(self.evokeds, self.filters, windows, "oas")
        spatial = self._space.features(as_set(covariances, "The covariances")) @ self.coef
        return spatial + np.tensordot(_binned(windows), self.waveform_coef, 2) + self.intercept

    @cached_property
    def _space(self) -> Tangent:
        return Tangent("airm", self.reference)


def _levelled(windows: np.ndarray, loudness: np.ndarray) -> np.ndarray:
    """Centred, and no channel louder than usual, so that a blink cannot outvote the others."""
    centred = windows - windows.mean(axis=2, keepdims=True)
    return centred / np.maximum(centred.std(axis=2, keepdims=True), loudness)


def _binned(windows: np.ndarray) -> np.ndarray:
    """Means `(N, bins, channels)` of a few samples each."""
    count, channels, times = windows.shape
    size = max(1, round(times / _BINS))
    return windows[..., : times - times % size].reshape(count, channels, -1, size).mean(axis=3).mT


def _toeplitz_discriminant(rows: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fisher's discriminant for noise whose covariance depends only on the lag.

    Sosulski and Tangermann (2022), Introducing block-Toeplitz covariance matrices to remaster
    linear discriminant analysis for event-related potential brain-computer interfaces.
    """
    count, bins, _ = rows.shape
    sources = np.linalg.eigh(np.tensordot(rows, rows, ((0, 1), (0, 1))))[1][:, -_MOST_SOURCES:]
    flat = (rows @ sources).reshape(count, -1)
    means = np.array([flat[codes == code].mean(axis=0) for code in range(codes.max() + 1)])
    noise = flat - means[codes]
    covariance = noise.T @ noise / count
    amount = max(float(ledoit_wolf_amount(noise, covariance)), 1e-6)
    covariance = toward_identity(covariance, amount)
    blocks = covariance.reshape(bins, sources.shape[1], bins, -1)
    # Dividing every lag by the same count tapers the long ones, and keeps the matrix definite.
    by_lag = np.array([blocks.trace(lag, 0, 2) / bins for lag in range(1 - bins, bins)])
    lags = np.arange(bins) - np.arange(bins)[:, None]
    toeplitz = by_lag[lags + bins - 1].swapaxes(1, 2).reshape(covariance.shape)
    middle = means.mean(axis=0)
    coef = solve(toeplitz, (means - middle).T, assume_a="pos")
    intercept = -np.vecdot((means + middle) / 2, coef.T)
    return sources @ coef.reshape(bins, sources.shape[1], -1), intercept


@dataclass
class SSVEP:
    """The model of `SSVEPClassifier`."""

    owners: np.ndarray  # (classes, stimuli)
    filters: np.ndarray
    coef: np.ndarray

    @classmethod
    def fit(cls, blocks: np.ndarray, codes: np.ndarray, owners: np.ndarray | None) -> Self:
        """Without `owners`, each stimulus goes to the class in which its power stands out most."""
        if owners is None:
            powers = np.linalg.slogdet(blocks).logabsdet
            powers -= powers.mean(axis=1, keepdims=True) * (powers.shape[1] > 1)
            means = np.array([powers[codes == code].mean(0) for code in range(codes.max() + 1)])
            owners = np.zeros(means.shape, bool)
            owners[linear_sum_assignment(means, maximize=True)] = True
        return cls(owners, *fit_flicker(blocks, codes, owners))

    def evidence(self, blocks: np.ndarray) -> np.ndarray:
        return flicker_features(blocks, self.filters, self.owners) @ self.coef


def band_covariances(windows: np.ndarray, frequencies: np.ndarray, sfreq: float) -> np.ndarray:
    """The covariance `(N, stimuli, n, n)` of the part of each window that is near each frequency.

    That part is fitted by least squares. A filter as narrow would ring for longer than a short
    window lasts, and would delay a live decision by a second.
    """
    centred = windows - windows.mean(axis=2, keepdims=True)
    parts = centred[:, None] @ _waveforms(tuple(frequencies), sfreq, windows.shape[2])
    return toward_identity(parts @ parts.mT, _SHRINKAGE)


@lru_cache(16)
def _waveforms(frequencies: tuple[float, ...], sfreq: float, times: int) -> np.ndarray:
    """For each frequency, an orthonormal basis of sinusoids whose amplitude changes slowly."""
    width = np.diff(np.sort(frequencies)).min(initial=2 * _HALF_WIDTH)
    degree = max(round(width * times / sfreq) - 1, 0)
    envelopes = np.polynomial.legendre.legvander(np.linspace(-1, 1, times), degree)
    phases = 2 * np.pi * np.outer(frequencies, np.arange(times) / sfreq)[..., None]
    return np.linalg.qr(np.dstack([envelopes * np.sin(phases), envelopes * np.cos(phases)])).Q
