"""From a continuous recording to filtered trials."""

import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from covgeo._arrays.memory import check_fits
from covgeo._files.arrays import reading
from covgeo._files.recordings.quiet import quiet
from covgeo._files.trials import Trials
from covgeo.covariance._engine import Timeline

Interval = tuple[float, float]

_MOST = 2 * 10**9  # values: an hour of 306 channels at 1 kHz is half as many
_BRIEF = 0.5  # seconds: a shorter annotation marks a moment, and not the extent of a trial
_log = logging.getLogger("covgeo")


class Recording(NamedTuple):
    """A continuous recording, which may not be loaded until it is cut."""

    name: str
    raw: Any
    timeline: Timeline

    @property
    def rate(self) -> float:
        return self.raw.info["sfreq"]

    def events(self) -> list[str]:
        return self.timeline.names.tolist()

    def of_classes(self, classes: np.ndarray) -> "Recording":
        """With the events renamed, and without those whose class is ""."""
        return self._replace(timeline=self.timeline._replace(names=classes).take(classes != ""))


def usual_window(recordings: Sequence[Recording]) -> Interval:
    """From each event to the end of the shortest."""
    shortest = min(recording.timeline.durations.min() for recording in recordings)
    if shortest < _BRIEF:
        raise ValueError(
            "These events do not say how long a trial lasts. Give the seconds after each, "
            "as in --window 0.5 3.5."
        )
    _log.info("No --window given: using the %g s that the events last.", shortest)
    for _, raw, events in recordings:
        # The sample that closes the window belongs to what follows, which may be a break.
        length = round(shortest * (rate := raw.info["sfreq"]))
        if (events.usable(0, length) & ~events.usable(0, length + 1)).any():
            return 0.0, (length - 1) / rate
    return 0.0, shortest


def cut(recording: Recording, bands: Sequence[Interval], window: Interval) -> Trials:
    """Filter each unbroken stretch, so that no trial has a filter's edge in it, and cut it up."""
    (name, raw, events), rate = recording, recording.rate
    if window[1] - window[0] > raw.times[-1]:
        raise ValueError(f"{name} lasts {raw.times[-1]:g} s, less than --window, in seconds.")
    first, stop = round(window[0] * rate), round(window[1] * rate) + 1
    events = _one_at_a_time(events, name)
    shape = len(events.onsets), len(bands), len(raw.ch_names), stop - first
    if max(math.prod(shape[2:]) * shape[0] * (1 + len(bands)), shape[2] * raw.n_times) > _MOST:
        raise ValueError(
            f"{name} has {shape[2]:,} channels of {raw.n_times:,} samples and {shape[0]:,} trials "
            f"of {shape[3]:,}. The limit is {_MOST:,} values in either, with all bands."
        )
    check_fits((shape[0], shape[1] + 1, *shape[2:]), f"The trials of {name}", "Shorten --window.")
    check_fits((shape[2], raw.n_times), name, "Use fewer channels, or a lower sampling rate.")
    with reading(name), quiet():
        signals = raw.get_data()
    events = events.without_gaps(signals)
    kept = events.take(events.usable(first, stop))
    if not len(kept.onsets):
        raise ValueError(
            f"In {name}, every --window runs past its ends, over a break or into a bad stretch."
        )
    if lost := len(events.onsets) - len(kept.onsets):
        _log.info(
            f"{name}: left out {lost} of {len(events.onsets)} trials, which are marked bad or "
            "run over a break or past its ends."
        )
    starts = kept.onsets + first
    samples = starts[:, None] + np.arange(stop - first)
    filtered = np.empty((len(starts), *shape[1:]))
    for begin, end in events.stretches:
        if (within := (begin <= starts) & (starts < end)).any():
            for k, band in enumerate(bands):
                stretch = _band_passed(signals[:, begin:end], rate, band)
                filtered[within, k] = stretch[:, samples[within] - begin].swapaxes(0, 1)
    return Trials(
        "epochs",
        # MNE widens what was stored in at most 24 bits, which would pass rounding off as signal.
        np.stack([signals[:, each] for each in samples], dtype=np.float32),
        True,
        kept.names,
        rate=rate,
        start=first / rate,
        channels=list(raw.ch_names),
        kinds=raw.get_channel_types(),
        bands=filtered if bands else None,
        onsets=starts,
    )


def _one_at_a_time(events: Timeline, name: str) -> Timeline:
    _, first, same = np.unique(events.onsets, return_index=True, return_inverse=True)
    if (clash := events.names != events.names[first][same]).any():
        raise ValueError(
            f"In {name}, {events.names[first][same][clash][0]} and {events.names[clash][0]} mark "
            "the same moment, and a trial has one class. Leave one of them out."
        )
    return events.take(first)


def _band_passed(signals: np.ndarray, rate: float, band: Interval) -> np.ndarray:
    """The filter of `FilterBank`, with as much padding as it rings for."""
    import mne

    with quiet():
        return mne.filter.filter_data(signals, rate, *band, method="iir")
