"""What a decoder settles from its parameters and its training data, before it cuts any trial."""

import logging
import math
import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from covgeo._errors import listing, spelled
from covgeo.covariance._engine import (
    Epochs,
    Timeline,
    brain_channels,
    check_rate,
    classes_of,
    event_listing,
    matching_channels,
    sensor_kinds,
    timeline,
)
from covgeo.estimators._decoding.windows import (
    Cutter,
    chosen_events,
    epoch_events,
    mne_parts,
    places,
    read_epochs,
)

Interval = tuple[float, float]

_BANDS = {"imagery": (8.0, 32.0), "p300": (1.0, 30.0)}
_EVOKED = 0.0, 0.8
_SUSTAINED = 0.5, 3.5  # the first moment holds the response to the cue itself
_BRIEF = 0.5  # seconds: a shorter annotation marks a moment, and not the extent of a trial
_MOST_CHANNELS = 1024
_SHORTEST = 8  # samples in a window
_NUMBER = r"\d+(?:\.\d+)?"
FEWEST = 3  # trials of a class: one to hold out, and two for a mean and a spread
_log = logging.getLogger("covgeo")


def settle(X: Any, given: Any) -> tuple[Cutter, np.ndarray]:
    """The cutter for a decoder's parameters, and the kind of sensor of each channel."""
    band, window = _interval(given.band, "band"), _interval(given.window, "window")
    events, names = as_names(given.events), as_names(given.channels)
    if raws := mne_parts(X, "raw"):
        lines = list(map(timeline, raws))
        events = _usual_events(lines, events)
        window = window or _usual_window(given.paradigm, raws, lines, events)
        if window[1] - window[0] > max(raw.times[-1] for raw in raws):
            raise ValueError(f"{spelled('window', 'window')}, in seconds, outlasts the recording.")
        names, rate = _channels(raws, names), raws[0].info["sfreq"]
        band = band or _usual_band(given, events, rate)
        kinds = raws[0].get_channel_types(names)
        epochs = Epochs(np.empty((0, len(names), 0)), names, rate, kinds=kinds)
    elif parts := mne_parts(X, "epochs"):
        epochs = read_epochs(X, _channels(parts, names))
        events = events or np.unique(np.concatenate(list(map(epoch_events, parts)))).tolist()
        if not band and given.paradigm != "p300":
            band = _recorded_band(parts[0].info)
    else:
        epochs = read_epochs(X, names)
        if names and len({*names}) != epochs.channels:
            raise ValueError(f"channels has {len({*names})} names for {epochs.channels} channels.")
        epochs = epochs._replace(names=epochs.names or names)
    if epochs.channels > _MOST_CHANNELS:
        raise ValueError(
            f"A decoder takes at most {_MOST_CHANNELS:,} channels, not {epochs.channels:,}. Choose "
            "some, or check that epochs are (N, channels, times)."
        )
    if given.sfreq is not None:
        check_rate(epochs, given.sfreq)
    sfreq = epochs.sfreq or given.sfreq
    if sfreq is None and (band or window or given.paradigm == "ssvep"):
        raise ValueError(f"X does not say its sampling rate. Give {spelled('sfreq', 'sfreq')}.")
    length = round((window[1] - window[0]) * sfreq) if window else epochs.values.shape[2]
    if length < _SHORTEST:
        raise ValueError(f"A window of {length} samples is too short. Give at least {_SHORTEST}.")
    cutter = Cutter(
        channels=epochs.names,
        count=epochs.channels,
        sfreq=None if sfreq is None else float(sfreq),
        band=band,
        filters_epochs=given.band is not None,
        start=window[0] if window else epochs.tmin,
        crops_arrays=given.window is not None,
        locked=given.paradigm == "p300",
        length=length,
        events=events or [],
    )
    return cutter, sensor_kinds(epochs)


def _interval(pair: Any, name: str) -> Interval | None:
    if pair is None:
        return None
    numbers = np.ndim(pair) == 1 and len(pair) == 2 and all(isinstance(x, Real) for x in pair)
    if not (numbers and -math.inf < pair[0] < pair[1] < math.inf):
        raise ValueError(f"{spelled(name, name)} must be two rising numbers, not {pair!r}.")
    return float(pair[0]), float(pair[1])


def as_names(names: Any) -> list[str] | None:
    return None if names is None else [str(name) for name in np.ravel(names)]


def _channels(parts: list[Any], wanted: list[str] | None) -> list[str]:
    """Those wanted, or else the brain channels that are good in all of MNE's objects."""
    if wanted:
        present = parts[0].ch_names
        return [present[k] for k in places([*dict.fromkeys(wanted)], present, "The recording")]
    # Cross-validation cuts epochs into thousands of parts that are all alike.
    distinct = {(*part.ch_names, None, *part.info["bads"]): part.info for part in parts}
    shared, *others = each = list(map(brain_channels, distinct.values()))
    for present in others:
        found = matching_channels(shared, present)
        shared = [name for name in shared if name in found]
    if not shared:
        raise ValueError(
            "No channel that records the brain is good throughout. Name those to use with "
            f"{spelled('channel', 'channels=')}, from {listing(parts[0].ch_names)}."
        )
    if len(shared) < max(map(len, each)):
        _log.info("Using the %d channels that are good in every recording.", len(shared))
    return shared


def _usual_events(lines: list[Timeline], given: list[str] | None) -> list[str]:
    if not len(found := np.concatenate([line.names for line in lines])):
        raise ValueError("No events were found, so there are no trials. Mark the start of each.")
    if given:
        classes_of(found, given)  # which refuses a name that no recording has
        return given
    names, counts = np.unique_counts(found)
    if counts.min() < FEWEST:
        raise ValueError(
            f"'{names[counts.argmin()]}' is too rare to be a class. Name the events that start a "
            f"trial with {spelled('event', 'events=')}. {event_listing(found)}"
        )
    return names.tolist()


def _usual_window(
    paradigm: str, raws: list[Any], lines: list[Timeline], events: list[str]
) -> Interval:
    """A sustained response ends with its trial: as the events say, or else at the next one."""
    if paradigm == "p300":
        return _EVOKED
    end = _SUSTAINED[1]
    for raw, line in zip(raws, lines, strict=True):
        trials = chosen_events(line, events)
        if (duration := np.median(trials.durations)) >= _BRIEF:
            end = min(end, float(duration))
        elif len(gaps := np.diff(np.unique(trials.onsets))):
            end = min(end, float(np.median(gaps)) / raw.info["sfreq"])
    return min(_SUSTAINED[0], end / 4), end


def _usual_band(given: Any, events: list[str], sfreq: Any) -> Interval:
    if given.paradigm == "ssvep":
        frequencies = stimulus_frequencies(given.stimuli, events, sfreq)
        low, high = 0.7 * frequencies.min(), 1.3 * frequencies.max()
    else:
        low, high = _BANDS[given.paradigm]
    return round(float(low), 6), round(float(min(high, 0.49 * sfreq)), 6)


def _recorded_band(info: Any) -> Interval | None:
    """The band that MNE has filtered epochs to. A power is the same after any filter of it."""
    low, high = info["highpass"], info["lowpass"]
    return (float(low), float(high)) if 0 < low < high < info["sfreq"] / 2 else None


def stimulus_frequencies(stimuli: Any, classes: list[Any], sfreq: float) -> np.ndarray:
    """From a mapping, a list, or the names of classes such as "13 Hz"."""
    if stimuli is None:
        stimuli = [hertz for name in classes if (hertz := _named_frequency(str(name)))]
    values = list(stimuli.values()) if isinstance(stimuli, Mapping) else np.ravel(stimuli).tolist()
    possible = all(isinstance(value, Real) and 0 < float(value) < sfreq / 2 for value in values)
    if not (values and possible and len(set(values)) == len(values)):
        raise ValueError(
            f"Give each stimulus a frequency of its own, under {sfreq / 2:g} Hz, as in "
            + spelled("stimuli", f"stimuli={{{classes[0]!r}: 13}}")
            + f". The classes are {listing(list(map(str, classes)))}."
        )
    return np.array(values, float)


def _named_frequency(name: str) -> float | None:
    """A bare number, as MOABB names its classes, could as well be a trigger's code."""
    match = re.search(rf"({_NUMBER})[ _]?hz", name, re.IGNORECASE)
    return float(match[1]) if match else None


def stimulus_owners(stimuli: Any, frequencies: np.ndarray, classes: list[Any]) -> np.ndarray | None:
    """Which class `(classes, stimuli)` looks at each stimulus, or None if only the data can say."""
    if isinstance(stimuli, Mapping):
        if strangers := [key for key in stimuli if not any(_same(key, name) for name in classes)]:
            raise ValueError(f"The stimulus {strangers[0]!r} is none of the classes, {classes}.")
        return np.array([[_same(key, name) for key in stimuli] for name in classes])
    if len(frequencies) > len(classes):
        raise ValueError(f"There are {len(frequencies)} stimuli for only {len(classes)} classes.")
    spoken = [list(map(float, re.findall(_NUMBER, str(name)))) for name in classes]
    owners = np.array([np.isin(frequencies, numbers) for numbers in spoken])
    return owners if (owners.sum(axis=0) == 1).all() and owners.sum(axis=1).max() == 1 else None


def _same(key: Any, name: Any) -> bool:
    return bool(key == name or str(key) == str(name))
