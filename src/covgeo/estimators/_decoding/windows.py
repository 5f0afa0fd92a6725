"""Recordings, epochs and arrays, brought to the channels, rate, band and window of one decoder."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.signal import resample_poly

from covgeo._arrays.memory import check_fits
from covgeo._arrays.samples import as_numpy
from covgeo._errors import listing, spelled
from covgeo.covariance._engine import (
    Epochs,
    Timeline,
    as_epochs,
    borne_out,
    brain_channels,
    check_signals,
    classes_of,
    event_listing,
    matching_channels,
    refuse_non_finite,
    timeline,
    trial_starts,
)
from covgeo.estimators._signals.causal import CausalFilter, band_passes

_PIECE = 2**14  # samples that are filtered at once


class Run(NamedTuple):
    """The trials of one recording, or a set of epochs. One that cannot be used is cut as NaN."""

    cut: Callable[[slice], np.ndarray]  # gives (trials, channels, times)
    events: np.ndarray | None  # the name of each trial's event, if it has one
    onsets: np.ndarray  # in seconds from the start of the recording, or NaN
    starts: Callable[[], np.ndarray]  # in samples, such that trials that share any overlap


@dataclass
class Cutter:
    """What makes the windows of one decoder."""

    channels: list[str] | None
    count: int  # of channels
    sfreq: float | None
    band: tuple[float, float] | None
    filters_epochs: bool
    start: float | None  # in seconds after the event. Arrays do not say
    crops_arrays: bool  # whether an array that is longer than the window begins at its event
    locked: bool  # whether the signal is a waveform at a fixed time after the event
    length: int
    events: list[str]

    def runs(
        self, X: Any, events: Sequence[str] | None = None, step: float | None = None
    ) -> Iterator[Run]:
        """A recording has a trial for each of its `events`, or else one every `step` seconds."""
        if not (raws := mne_parts(X, "raw")):
            if step is not None:
                raise ValueError(f"{spelled('step', 'step')} is for a recording, not for epochs.")
            return iter([self._of_epochs(X)])
        if self.sfreq is None or (self.start is None and step is None):
            raise ValueError(
                "This decoder was fitted on arrays, and does not know where to cut a recording. "
                f"Fit it with sfreq and {spelled('window', 'window')}, or give it epochs."
            )
        return (self._of_raw(raw, events or self.events, step) for raw in raws)

    def first_tick(self, step: float, rate: float) -> int:
        """Regular onsets are multiples of `step`, from the first whose window lies after 0 s."""
        if not (isinstance(step, Real) and 1 <= step * rate < math.inf):
            raise ValueError(
                f"{spelled('step', 'step')} must be at least one sample, {1 / rate:g} s, "
                f"not {step!r}."
            )
        return math.ceil(-self.extent(rate)[0] / (step * rate))

    def places(self, present: Sequence[str], subject: str) -> list[int]:
        """Where the decoder's channels are among these."""
        if self.channels is None:
            self.check_count(len(present), subject)
            return list(range(self.count))
        return places(self.channels, present, subject)

    def check_count(self, count: int, subject: str) -> None:
        if count != self.count:
            raise ValueError(
                f"{subject} has {count} channels, but the fit saw {self.count}, and they cannot be "
                "matched by name. Give the same channels in the same order."
            )

    def extent(self, rate: float) -> tuple[int, int]:
        """A window's first sample after its event, and its length, at any sampling rate."""
        length = round(self.length * rate / (self.sfreq or rate))
        return round((self.start or 0) * rate), length

    def share(self, step: float | None) -> float:
        """How much of a window is new, if one is judged every `step` seconds."""
        return min(step * self.sfreq / self.length, 1) if step and self.sfreq else 1

    def new_filter(self, rate: float) -> Any:
        """A function of the consecutive pieces of one signal."""
        return CausalFilter(*band_passes(self.band, rate)) if self.band else np.asarray

    def resampled(self, windows: np.ndarray) -> np.ndarray:
        if (times := windows.shape[-1]) == self.length:
            return windows
        return resample_poly(windows, self.length, times, axis=-1, padtype="line")

    def _of_raw(self, raw: Any, wanted: Sequence[str], step: float | None) -> Run:
        rate, events, names = raw.info["sfreq"], timeline(raw), None
        first, length = self.extent(rate)
        if step is None:
            events = chosen_events(events, wanted)
            onsets, names = events.onsets, events.names
        else:
            ticks = np.arange(self.first_tick(step, rate), (raw.n_times - first) / (step * rate))
            onsets = np.rint(ticks * step * rate).astype(int)
            onsets = onsets[onsets + first + length <= raw.n_times]
            if not len(onsets):
                raise ValueError(f"The recording is shorter than a window, {length / rate:g} s.")
        signals = raw.get_data(self._picks(raw), verbose="warning")
        events = events.without_gaps(signals)
        for start, stop in events.stretches:
            through = self.new_filter(rate)
            for begin in range(start, stop, _PIECE):
                piece = signals[:, begin : min(begin + _PIECE, stop)]
                piece[:] = through(piece)
        lead = first if step is None else 0  # only an event must lie in its window's stretch

        def cut(part: slice) -> np.ndarray:
            starts = onsets[part] + first
            shape = len(starts), self.count, self.length
            check_fits(shape, "The trials", "Use a shorter window, or fewer events.")
            values = np.full(shape, np.nan)
            for k in events._replace(onsets=starts - lead).usable(lead, lead + length).nonzero()[0]:
                values[k] = self.resampled(signals[:, starts[k] : starts[k] + length])
            return values

        return Run(cut, names, onsets / rate, lambda: onsets * self.length // length)

    def _picks(self, part: Any) -> list[int]:
        good = [name for name in part.ch_names if name not in part.info["bads"]]
        good = brain_channels(part.info) if self.channels is None else good
        return [part.ch_names.index(good[place]) for place in self.places(good, "The recording")]

    def _of_epochs(self, X: Any) -> Run:
        parts, events = mne_parts(X, "epochs"), None
        if parts:
            epochs = read_epochs(X, [parts[0].ch_names[k] for k in self._picks(parts[0])])
            events = np.concatenate([epoch_events(part) for part in parts])
        else:
            epochs = read_epochs(X, self.channels)
            self.check_count(epochs.channels, "X")
        rate = epochs.sfreq or self.sfreq or 1.0

        def cut(part: slice) -> np.ndarray:
            values = epochs.values[part].astype(float, copy=False)
            values = self.new_filter(rate)(values) if self.filters_epochs else values
            return self.resampled(self._cropped(values, rate, epochs.tmin))

        def starts() -> np.ndarray:
            if not parts:
                return trial_starts(epochs.values)
            steps = np.diff(np.concatenate([part.events[:, 0] for part in parts]), prepend=0)
            # The count of samples falls where another recording begins.
            stated = np.cumsum(np.where(steps > 0, steps, epochs.values.shape[2]))
            return trial_starts(epochs.values, borne_out(epochs.values, stated))

        return Run(cut, events, np.full(len(epochs.values), np.nan), starts)

    def _cropped(self, values: np.ndarray, rate: float, tmin: float | None) -> np.ndarray:
        (first, length), times = self.extent(rate), values.shape[2]
        slack = math.ceil(length / self.length)  # MNE's epochs include their last moment
        if tmin is not None and self.start is not None:
            first = round((self.start - tmin) * rate)
            # A sustained response may be cut a little apart. MNE's tmin is 0 if nobody gave it.
            near = 2 * abs(first) <= length or tmin == 0
            if near and not self.locked and abs(times - length) <= slack:
                first = 0
        elif abs(times - length) <= slack:
            first = 0
        elif not self.crops_arrays:
            raise ValueError(
                f"X has epochs of {times} times, but the fit saw {length}. Cut all alike, at one "
                "sampling rate."
            )
        if first < 0 or (short := first + length - times) > slack:
            begin, start = tmin or 0.0, self.start or 0.0
            raise ValueError(
                f"The epochs of X run from {begin:g} to {begin + times / rate:g} s after their "
                f"events, but the window from {start:g} to {start + length / rate:g} s. "
                "Cut them to cover it."
            )
        cropped = values[..., first : first + length]
        return np.pad(cropped, [(0, 0), (0, 0), (0, short)], "edge") if short > 0 else cropped


def mne_parts(X: Any, kind: str) -> list[Any]:
    """X as a list of MNE's objects of one kind, "raw" or "epochs", or an empty list."""
    if (mne := sys.modules.get("mne")) is None:
        return []
    boxed = isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.dtype == object)
    parts, wanted = list(X) if boxed else [X], mne.io.BaseRaw if kind == "raw" else mne.BaseEpochs
    return parts if all(isinstance(part, wanted) for part in parts) else []


def read_epochs(X: Any, names: Sequence[str] | None) -> Epochs:
    epochs = as_epochs(X, "X", names)
    if epochs.unequal or epochs.tmin != epochs.tmin:
        raise ValueError(
            "The epochs of X differ in length or in tmin. Crop them to the same times."
        )
    epochs = epochs._replace(values=as_numpy(epochs.values))
    if epochs.values.ndim != 3 or np.iscomplexobj(epochs.values):
        raise ValueError(
            f"X must be a Raw, Epochs, or real epochs (N, channels, times), not an array of shape "
            f"{epochs.values.shape} and {epochs.values.dtype}. A continuous array goes to "
            "stream().update, or into mne.io.RawArray."
        )
    check_signals(epochs, "X")
    refuse_non_finite(epochs.values, "X")
    return epochs


def epoch_events(epochs: Any) -> np.ndarray:
    names = {code: name for name, code in epochs.event_id.items()}
    return np.array([names[code] for code in epochs.events[:, 2]])


def chosen_events(events: Timeline, wanted: Sequence[str]) -> Timeline:
    """The events that start a trial, named by their classes. A recording may lack some classes."""
    held = [name for name in wanted if _occurs(name, events.names)]
    if not held:
        raise ValueError(
            f"The recording has no event named {' or '.join(wanted)}. Name those that start a "
            f"trial with {spelled('event', 'events=')} or, to decide on all of it, give "
            f"{spelled('step', 'step= to decide')}. {event_listing(events.names)}"
        )
    names = classes_of(events.names, held)
    return events._replace(names=names).take(names != "")


def _occurs(name: str, names: np.ndarray) -> bool:
    try:
        classes_of(names, [name])
    except ValueError:
        return False
    return True


def places(wanted: Sequence[str], present: Sequence[str], subject: str) -> list[int]:
    """Where each wanted channel is. An exact name wins over one that is only spelled alike."""
    found = matching_channels(wanted, present)
    if missing := [name for name in wanted if name not in found]:
        raise ValueError(
            f"{subject} lacks {listing(missing)}, or marks them as bad. Interpolate them, or "
            f"fit the decoder without them. Its good channels are {listing(list(present))}."
        )
    return [found[name] for name in wanted]
