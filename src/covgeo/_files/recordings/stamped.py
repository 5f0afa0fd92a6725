"""Samples that each came with a time stamp, as over Bluetooth or a network."""

import logging
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from covgeo.covariance._engine import electrodes

_AROUND = 32  # samples on either side of a break, which is more than a packet holds
_DRIFT = 0.005  # between the clocks of a headband and a computer
_log = logging.getLogger("covgeo")


class Sampling(NamedTuple):
    times: np.ndarray  # of each sample, without the jitter
    joins: np.ndarray  # the samples before which some were lost
    rate: float

    def samples_at(self, stamps: np.ndarray) -> np.ndarray:
        """The sample nearest to each stamp, or -1 if none was recorded then."""
        order = np.argsort(self.times, kind="stable")
        nearest = order[
            np.rint(np.interp(stamps, self.times[order], np.arange(len(order)))).astype(int)
        ]
        return np.where(abs(self.times[nearest] - stamps) <= 1 / self.rate, nearest, -1)


def sampling_of(stamps: np.ndarray) -> Sampling:
    """Stamps jitter, and those of a packet may be equal, so one long step proves no loss.

    After a loss, all stamps lag further behind the count of samples than any did before it.
    """
    count = len(stamps)
    around = max(_AROUND, 2 * count // len(np.unique(stamps)))
    lag = max(1, min(2 * around, count // 4))
    if count < 2 or not (period := np.median(stamps[lag:] - stamps[:-lag]) / lag) > 0:
        raise ValueError("its time stamps do not advance")
    for _ in range(2):  # losses bias the first period, and those that it finds no longer do
        lags = stamps - stamps[0] - period * np.arange(count)
        back, ahead = {"origin": (around - 1) // 2}, {"origin": -(around // 2)}
        low, high = (
            [extreme(lags, around, mode="nearest", **side) for side in (back, ahead)]
            for extreme in (minimum_filter1d, maximum_filter1d)
        )
        shifts = np.maximum(low[1][1:] - high[0][:-1], low[0][:-1] - high[1][1:])
        # Near an end there are too few stamps to tell a small loss from a packet.
        shifts[:around] -= np.ptp(lags[around : 2 * around]) if count > 2 * around else 0
        shifts[-around:] -= np.ptp(lags[-2 * around : -around]) if count > 2 * around else 0
        joins = 1 + np.flatnonzero(shifts > period / 2)
        stretch = np.searchsorted(joins, np.arange(count), "right")
        places, offsets = (
            x - (np.bincount(stretch, x) / np.bincount(stretch))[stretch]
            for x in (np.arange(count), stamps - stamps[0])
        )
        period = places @ offsets / (places @ places)
    return Sampling(stamps - offsets + period * places, joins, _nominal(1 / period))


def _nominal(rate: float) -> float:
    """The roundest rate that this could be, by another clock."""
    round_ones = [2 ** round(np.log2(rate)), *(step * round(rate / step) for step in (50, 5, 1))]
    return float(next((each for each in round_ones if abs(each - rate) < _DRIFT * rate), rate))


def raw_of(
    name: str,
    channels: list[str],
    signals: np.ndarray,
    sampling: Sampling,
    events: list[tuple[int, str]],
) -> Any:
    """A `Raw` of `signals` `(channels, times)`, in volts or microvolts. Events are at samples."""
    import mne

    signals, brain = signals.astype(float), np.isin(channels, electrodes(channels))
    if brain.any() and np.nanmax(abs(signals[brain]), initial=0) > 1:  # no EEG reaches a volt
        signals[brain] *= 1e-6
    if len(sampling.joins):
        _log.info(
            f"{name}: samples were lost at {sampling.joins[0] / sampling.rate:g} s"
            + (
                f" and in {len(sampling.joins) - 1:,} more places."
                if len(sampling.joins) > 1
                else "."
            )
        )
    marks = events + [(sample, "EDGE boundary") for sample in sampling.joins]
    notes = mne.Annotations([at / sampling.rate for at, _ in marks], 0, [text for _, text in marks])
    return mne.io.RawArray(
        signals, mne.create_info(channels, sampling.rate, "eeg")
    ).set_annotations(notes)
