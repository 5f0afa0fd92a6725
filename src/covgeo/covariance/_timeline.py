"""What happens when in a continuous recording: its events, its breaks and its bad stretches."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from covgeo._errors import listing, spelled
from covgeo.covariance._sensors import is_trigger
from covgeo.covariance._triggers import as_codes, trigger_events

# As MNE, EEGLAB, ERPLAB, BrainVision, Nihon Kohden and GDF mark them. A join has no extent,
# though EEGLAB gives it the duration of what was cut out.
_JOIN = re.compile(
    r"edge|(bad )?boundary$|-99(\.0)?$|new segment|dc correction|segment: rec start|32766$",
    re.IGNORECASE,
)
_GAP = re.compile(r"bad_acq_skip|bad_nan", re.IGNORECASE)
_BAD = re.compile(r"bad", re.IGNORECASE)
_GDF_TRIAL, _GDF_REJECTED = "768", "1023"
_BIOSEMI_EPOCH = 1 << 16  # rises when saving goes on after a pause. The bits below hold the code
STALL = 64  # samples, for which no working amplifier gives the same on every channel
_MOST_LISTED = 40  # kinds of event


class Timeline(NamedTuple):
    """Times are in samples from the recording's first, and spans are rows of [start, stop)."""

    names: np.ndarray  # of the events, in time order
    onsets: np.ndarray
    durations: np.ndarray  # in seconds
    stretches: np.ndarray  # the spans that were recorded without a break
    bad: np.ndarray  # the spans that no trial may touch
    rejected: np.ndarray  # the spans whose events give no trial

    def take(self, chosen: np.ndarray) -> "Timeline":
        """Some of the events."""
        names, onsets, durations = (column[chosen] for column in self[:3])
        return self._replace(names=names, onsets=onsets, durations=durations)

    def without_gaps(self, signals: np.ndarray) -> "Timeline":
        """With breaks around the `missing_samples` of `signals`."""
        missing = missing_samples(signals)
        gaps = np.flatnonzero(np.diff(missing, prepend=False, append=False)).reshape(-1, 2)
        known = np.r_[0, self.stretches.ravel(), len(missing)].reshape(-1, 2)
        return self._replace(stretches=_between(np.r_[known, gaps], len(missing)))

    def usable(self, first: int, stop: int) -> np.ndarray:
        """Which events give a whole trial from `first` samples after them until before `stop`."""
        at, (starts, stops) = self.onsets, self.stretches.T
        # Across a break the time since the event is unknown, so the event counts too.
        ends = np.r_[-np.inf, stops][starts.searchsorted(at + min(first, 0), "right")]
        spoilt = _touch(self.bad, at + first, at + stop) | _touch(self.rejected, at, at + 1)
        return (at + max(stop, 1) <= ends) & ~spoilt


def missing_samples(signals: np.ndarray) -> np.ndarray:
    """The times of `signals` `(channels, times)` that are not finite, or have long stood still.

    An amplifier that has lost its link repeats a sample, which a filter turns into a signal that
    is ever fainter and never flat. Only earlier samples count, so a live signal is judged alike.
    """
    changes = np.append(True, (signals[:, 1:] != signals[:, :-1]).any(axis=0)).cumsum()
    missing = ~np.isfinite(signals).all(axis=0)
    missing[STALL:] |= changes[STALL:] == changes[:-STALL]
    return missing


def _touch(spans: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Whether any of the `spans` reaches into each interval. An empty span marks its one sample."""
    begin, end = np.sort(spans[:, 0]), np.sort(np.maximum(spans[:, 1], spans[:, 0] + 1))
    return begin.searchsorted(stops) > end.searchsorted(starts, "right")


def timeline(raw: Any) -> Timeline:
    """The timeline of an MNE `Raw`, from its annotations and its trigger channels."""
    notes, rate = raw.annotations, raw.info["sfreq"]
    names, durations = np.array(notes.description.tolist(), str), np.nan_to_num(notes.duration)
    # EEGLAB puts a join halfway between two samples, and it belongs before the later.
    starts = np.floor((notes.onset - raw.first_time) * rate + 0.501).astype(int)
    spans = np.c_[starts, starts + np.rint(durations * rate).astype(int)]
    join, gap, bad = (np.array([*map(kind.match, names)], bool) for kind in (_JOIN, _GAP, _BAD))
    from_gdf = _GDF_TRIAL in names or str(raw.filenames[0]).lower().endswith(".gdf")
    rejected = (names == _GDF_REJECTED) & from_gdf

    triggers = {name: as_codes(raw.get_data([name])[0]) for name in trigger_channels(raw.info)}
    joins = starts[join]
    for name in filter(lambda name: name.lower() == "status", triggers):
        joins = np.r_[joins, 1 + np.flatnonzero(np.diff(triggers[name] & _BIOSEMI_EPOCH) > 0)]
        triggers[name] &= _BIOSEMI_EPOCH - 1
    stretches = _between(np.r_[np.c_[joins, joins], spans[gap]], raw.n_times)

    marked = ~(join | bad | rejected)
    noted = dict(
        zip(zip(starts[marked], names[marked], strict=True), durations[marked], strict=True)
    )
    events = noted | {  # a recorder may write a code both ways, a sample or two apart
        (onset, name): 0.0
        for onset, name in _pulses(triggers, rate, stretches[:, 0])
        if not any((onset + shift, name) in noted for shift in range(-2, 3))
    }
    ordered = sorted(events)
    return Timeline(
        np.array([name for _, name in ordered], str),
        np.array([onset for onset, _ in ordered], int),
        np.array([events[event] for event in ordered], float),
        stretches,
        spans[bad & ~join],
        _whole_trials(spans[rejected], starts[names == _GDF_TRIAL], raw.n_times),
    )


def trigger_channels(info: Any) -> list[str]:
    """Neuromag systems have a channel for each line of the port, beside one for their sum."""
    names = [
        name
        for name, kind in zip(info.ch_names, info.get_channel_types(), strict=True)
        if kind == "stim" or (kind in ("eeg", "misc") and is_trigger(name))
    ]
    return next(([name] for name in ("STI101", "STI 014") if name in names), names)


def _pulses(
    triggers: dict[str, np.ndarray], rate: float, joins: np.ndarray
) -> list[tuple[int, str]]:
    """An event is named by its code or, where channels disagree on that code, as in "DIN2:1"."""
    found: dict[str, dict[str, tuple[int, ...]]] = {}
    for channel, levels in triggers.items():
        codes, onsets = trigger_events(levels, rate, joins)
        for code in np.unique(codes).tolist():
            found.setdefault(code, {})[channel] = tuple(onsets[codes == code].tolist())
    return [
        (onset, code if len({*channels.values()}) == 1 else f"{channel}:{code}")
        for code, channels in found.items()
        for channel, onsets in channels.items()
        for onset in onsets
    ]


def _between(breaks: np.ndarray, length: int) -> np.ndarray:
    """The spans of `length` samples that the `breaks`, which may be empty spans, leave."""
    breaks = breaks[np.argsort(breaks[:, 0])].clip(0, length)
    spans = np.c_[np.r_[0, np.maximum.accumulate(breaks[:, 1])], np.r_[breaks[:, 0], length]]
    return spans[spans[:, 0] < spans[:, 1]]


def _whole_trials(marks: np.ndarray, trial_starts: np.ndarray, length: int) -> np.ndarray:
    """GDF marks a rejected trial at its start, before the cue, and not always with a duration."""
    if not len(trial_starts):
        return marks
    edges = np.r_[0, trial_starts, length + 1]
    trial = np.searchsorted(edges, marks[:, 0], side="right")
    return np.c_[edges[trial - 1], edges[trial]]


def event_listing(names: Iterable[str]) -> str:
    lines = [f"\n  {name}  ({count:,} times)" for name, count in sorted(Counter(names).items())]
    if not lines:
        return "No events were found."
    return f"The events found are:{listing(lines, _MOST_LISTED, '')}"


def classes_of(names: Sequence[str] | np.ndarray, wanted: Sequence[str]) -> np.ndarray:
    """The one of `wanted` that each of the events' `names` stands for, or else ""."""
    found, flag = {*map(str, names)}, spelled("event", "the event")
    class_of: dict[str, str] = {}
    for event in wanted:
        # As in MNE, "left" stands for "auditory/left" and "visual/left".
        matches = {name for name in found if {*event.split("/")} <= {*name.split("/")}}
        matches = matches or {name for name in found if _loose_tags(event) <= _loose_tags(name)}
        if not matches:
            raise ValueError(f"There is no event {event!r}. {event_listing(names)}")
        for name in sorted(matches - (set(wanted) - {event})):
            if class_of.setdefault(name, event) != event:
                raise ValueError(f"{name!r} matches {flag} {class_of[name]} and {flag} {event}.")
    return np.array([class_of.get(name, "") for name in names], str)


def _loose_tags(name: str) -> set[str]:
    """BrainVision's "Stimulus/S  1" can be typed as s1, and EEGLAB's "1.0" as 1."""
    return {tag.removesuffix(".0") for tag in "".join(name.casefold().split()).split("/")}
