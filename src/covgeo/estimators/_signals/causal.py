"""Band-pass filters that look only backward, and so can run on a live signal."""

import functools

import numpy as np
from scipy import signal

from covgeo._arrays.coercion import ArrayLike
from covgeo.covariance._engine import as_bands

ORDER = 4


def band_passes(bands: ArrayLike, sfreq: float) -> list[np.ndarray]:
    """The second-order sections of a Butterworth filter for each band."""
    edges = as_bands(bands, sfreq)
    if edges.min() == 0 or edges.max() == sfreq / 2:
        raise ValueError(f"A band-pass needs edges above 0 and under {sfreq / 2:g} Hz.")
    return [_butterworth(low, high, float(sfreq)) for low, high in edges.tolist()]


@functools.lru_cache(256)  # designing a filter takes longer than running it on a live trial
def _butterworth(low: float, high: float, sfreq: float) -> np.ndarray:
    return signal.butter(ORDER, [low, high], "bandpass", fs=sfreq, output="sos")


class CausalFilter:
    """Filters consecutive pieces `(..., times)` of a signal exactly as if they were one.

    The signal is taken to have stood at its first sample for ever, so an offset rings no filter.
    """

    def __init__(self, sections: np.ndarray) -> None:
        self._sections = sections
        self._origin: np.ndarray | None = None

    def __call__(self, piece: np.ndarray) -> np.ndarray:
        if self._origin is None:
            self._origin = piece[..., :1].astype(np.result_type(piece, float))
            self._state = np.zeros((len(self._sections), *piece.shape[:-1], 2))
        out, self._state = signal.sosfilt(self._sections, piece - self._origin, zi=self._state)
        return out


def as_chunk(chunk: ArrayLike, channels: int | None) -> np.ndarray:
    """A piece of a live signal as `(channels, samples)`, from the rows that amplifiers send."""
    values = np.asarray(chunk)
    if values.dtype.kind not in "iuf":
        raise ValueError(f"A chunk must hold real numbers, not {values.dtype}.")
    if values.ndim == 1:  # one sample, or the empty list of an idle inlet
        values = values[None] if len(values) else values.reshape(0, channels or 0)
    if values.ndim != 2 or values.shape[1] != (channels or values.shape[1]):
        turned = values.ndim == 2 and len(values) == channels
        raise ValueError(
            f"A chunk must be (samples, {channels or 'channels'}), not {values.shape}."
            + " Pass chunk.T." * turned
        )
    return values.T.astype(float, copy=False)
