"""Frequency bands as channels of their own."""

import functools
import math
from typing import Self

import numpy as np
from scipy import signal
from sklearn.utils import Tags

from covgeo._arrays.coercion import ArrayLike
from covgeo._arrays.memory import check_fits
from covgeo._runtime.pool import run_tiles, spans
from covgeo.covariance._engine import Epochs, as_bands, check_rate, filtered, refuse_non_finite
from covgeo.estimators._base import fields, fits
from covgeo.estimators._signals.base import EpochTransformer
from covgeo.estimators._signals.causal import ORDER, CausalFilter, as_chunk, band_passes

_PADDING = 3 * (2 * ORDER + 1)  # the samples that `sosfiltfilt` mirrors at each end


class FilterBank(EpochTransformer):
    """Band-pass the epochs in each of several bands, and stack the results as channels.

    A covariance is blind to frequency. After this step it holds the power in each band, which is
    what tells the stimuli of an SSVEP experiment apart.

    Parameters
    ----------
    bands : array of shape (bands, 2)
        The lower and upper edge of each band, in hertz.
    sfreq : float
        The sampling rate in hertz. MNE epochs must agree with it.
    causal : bool, default=False
        Filter forward only, as a live signal must be. `stream` then takes it in pieces.

    Attributes
    ----------
    n_features_in_ : int
        The number of channels.
    feature_names_in_ : ndarray of shape (channels,)
        Their names, if the epochs had any.

    Notes
    -----
    Each filter is `scipy.signal.butter(4, band, "bandpass")`, run forward and backward by
    `scipy.signal.sosfiltfilt`, so it shifts no phase. With `causal` it is run forward, as if the
    signal had stood at its first sample until then. `transform` filters each epoch on its own.

    References
    ----------
    Kalunga, Chevallier, Barthélemy, Djouani, Monacelli and Hamam (2016), Online SSVEP-based BCI
    using Riemannian geometry. https://doi.org/10.1016/j.neucom.2016.01.007

    Examples
    --------
    >>> epochs = np.random.default_rng(0).standard_normal((5, 8, 512))
    >>> FilterBank([(12, 14), (16, 18)], sfreq=256).fit_transform(epochs).shape
    (5, 16, 512)
    """

    _fields = fields()

    def __init__(self, bands: ArrayLike, sfreq: float, *, causal: bool = False) -> None:
        self.bands = bands
        self.sfreq = sfreq
        self.causal = causal

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Note the channels.

        Parameters
        ----------
        X : array of shape (N, channels, times) or (channels, times), mne.Epochs, or list
            A list may hold `Epochs`, or recordings `(channels, times)` of unequal length.
        y : ignored

        Returns
        -------
        self
        """
        self._filters(self._training_epochs(X, single=True))
        return self

    def transform(self, X: ArrayLike) -> np.ndarray | list[np.ndarray]:
        """All channels in the first band, then all in the second, and so on.

        Parameters
        ----------
        X : array of shape (N, channels, times) or (channels, times), mne.Epochs, or list
            As for `fit`.

        Returns
        -------
        ndarray of shape (N, bands × channels, times)
            Recordings of unequal length give a list.
        """
        epochs = self._new_epochs(X, single=True)
        through = functools.partial(_through, self._filters(epochs), self._settings.causal)
        return self._output(epochs.map(through))

    def stream(self) -> "BandStream":
        """Start to filter one continuous signal that arrives in pieces.

        Returns
        -------
        object
            Its ``update(chunk)`` takes the next `(samples, channels)` and gives
            `(samples, bands × channels)`. Together these are `transform` of the whole signal.

        Examples
        --------
        >>> live = FilterBank([(12, 14), (16, 18)], sfreq=256, causal=True).stream()
        >>> live.update(np.ones((5, 8))).shape
        (5, 16)
        """
        if not (settings := self._settings).causal:
            raise ValueError(
                "This bank also filters backward, so it needs the whole signal. Use causal=True, "
                "in training as well."
            )
        filters = band_passes(settings.bands, settings.sfreq)
        return BandStream(filters, vars(self).get("n_features_in_"))

    def _filters(self, epochs: Epochs) -> list[np.ndarray]:
        settings, times = self._settings, min(block.shape[-1] for block in epochs.blocks)
        check_rate(epochs, settings.sfreq)
        filters = band_passes(settings.bands, settings.sfreq)
        if times <= _PADDING and not settings.causal:
            raise ValueError(f"Filtering needs over {_PADDING} times in an epoch, not {times}.")
        return filters

    def _names_out(self, names: np.ndarray) -> ArrayLike:
        bands = as_bands(self._settings.bands, self._settings.sfreq)
        return [f"{name}[{low:g}-{high:g}Hz]" for low, high in bands for name in names]


class BandStream:
    """A causal `FilterBank` that keeps its state from one chunk to the next."""

    def __init__(self, filters: list[np.ndarray], channels: int | None) -> None:
        self._filters, self._channels = list(map(CausalFilter, filters)), channels

    def update(self, chunk: ArrayLike) -> np.ndarray:
        """Filter the next `(samples, channels)`."""
        signals = as_chunk(chunk, self._channels)
        if not signals.size:
            return np.empty((0, len(self._filters) * len(signals)))
        refuse_non_finite(signals.T, "chunk")
        self._channels = len(signals)
        return np.concatenate([each(signals) for each in self._filters]).T


def _through(filters: list[np.ndarray], causal: bool, signals: np.ndarray) -> np.ndarray:
    *batch, channels, times = signals.shape
    shape = (math.prod(batch), len(filters), channels, times)
    check_fits(shape, "The filtered epochs", "Use fewer bands, or fewer epochs at a time.")
    stack = filtered(np.eye(channels), signals).reshape(-1, channels, times)
    out = np.empty(shape, stack.dtype)

    def fill(part: slice) -> None:
        for band, sections in enumerate(filters):
            if causal:
                out[part, band] = CausalFilter(sections)(stack[part])
            else:
                out[part, band] = signal.sosfiltfilt(sections, stack[part])

    run_tiles(fill, spans(len(stack), 2**18 // (channels * times)))
    return out.reshape(*batch, -1, times)
