"""A decoder on a live signal, with events from a second stream."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from covgeo._files.lsl import Inlet, Outlet
from covgeo.covariance._engine import classes_of
from covgeo.estimators import Decoder

_GAP = 0.25  # seconds between two samples. Drivers that stamp on arrival jitter by less
_LONGEST_GAP = 30.0  # seconds that are filled in: by then no window or event waits for them
_MEMORY = 5.0  # seconds of time stamps that set the clock
_PATIENCE = 0.05  # seconds to wait for a sample, before looking for events and for Ctrl-C
_log = logging.getLogger("covgeo")


class SampleClock:
    """Ties the count of samples to their time stamps, which jitter and may skip."""

    def __init__(self, rate: float) -> None:
        self._rate, self._count, self._origins = rate, 0, np.empty(0)
        self.origin = np.nan  # when the first sample was taken, going by the recent ones
        self.latest = -np.inf

    def regular(self, samples: np.ndarray, stamps: np.ndarray) -> np.ndarray:
        """The next samples, with rows of NaN for those that were skipped."""
        steps = np.diff(stamps, prepend=self.latest if self._count else stamps[0])
        lost = np.where(steps - 1 / self._rate > _GAP, np.minimum(steps, _LONGEST_GAP), 0)
        places = np.cumsum(np.maximum(np.rint(lost * self._rate), 1).astype(int)) - 1
        rows = np.full((places[-1] + 1, samples.shape[1]), np.nan)
        rows[places] = samples
        origins = stamps - (self._count + places) / self._rate
        gaps = np.flatnonzero(lost)
        origins = origins[gaps[-1] :] if len(gaps) else np.r_[self._origins, origins]
        self._origins = origins[-int(_MEMORY * self._rate) - 1 :]
        self.origin = float(np.median(self._origins))
        self._count, self.latest = self._count + len(rows), stamps[-1]
        return rows


def live_decisions(
    decoder: Decoder,
    signal: Inlet,
    markers: Inlet | None,
    *,
    events: Sequence[str] | None,
    channels: Sequence[str] | None,
    step: float | None,
    ended: Callable[[], bool],
) -> Iterator[Any]:
    """Decisions with onsets on LSL's clock. A loss of the signal ends with an unjudged one."""
    while not ended():
        if markers:
            markers.connect()
        if not signal.connect():
            time.sleep(_PATIENCE)
            continue
        # It may come back with other channels, units or rate, so nothing is carried over.
        stream, clock = _start(decoder, signal, channels, step), SampleClock(signal.rate)
        waiting: list[tuple[float, str]] = []
        while not ended():
            if (pulled := signal.pull(_PATIENCE)) is None:
                yield from _stamped(stream.end(), clock)
                break
            waiting += _marks(markers, events)
            if not pulled[1]:
                continue
            rows = clock.regular(*map(np.array, pulled))
            due = [mark for mark in waiting if mark[0] <= clock.latest]
            waiting = [mark for mark in waiting if mark[0] > clock.latest]
            onsets, labels = [at - clock.origin for at, _ in due], [name for _, name in due]
            yield from _stamped(stream.update(rows, onsets, labels), clock)


def _stamped(decisions: list[Any], clock: SampleClock) -> list[Any]:
    return [each._replace(onset=clock.origin + each.onset) for each in decisions]


def _start(decoder: Decoder, signal: Inlet, channels: Sequence[str] | None, step: Any) -> Any:
    if not signal.rate:
        raise ValueError(
            f"{signal.name!r} is a stream of events, not a signal. Give it to --markers instead."
        )
    expected = len(channels or signal.channels or range(decoder.n_features_in_))
    if signal.width != expected:
        raise ValueError(
            f"{signal.name!r} has {signal.width} channels, not {expected}. Name them all, in "
            "their order, with --channel."
        )
    if not (names := channels or signal.channels):
        _log.info("%r does not name its channels. Taking them in the fit's order.", signal.name)
    return decoder.stream(step, channels=names, sfreq=signal.rate)


def _marks(markers: Inlet | None, events: Sequence[str] | None) -> Iterator[tuple[float, str]]:
    """The events that have come. A numeric stream's codes are named as a trigger's are."""
    if not (markers and markers.connect() and (pulled := markers.pull())):
        return
    if markers.rate:
        raise ValueError(f"{markers.name!r} is a regular signal, and --markers needs events.")
    for (value, *_), stamp in zip(*pulled, strict=True):
        name = value if isinstance(value, str) else f"{value:.10g}"
        for event in events or []:
            with suppress(ValueError):  # the name is not this event's
                classes_of([name], [event])
                yield stamp, event
                break
        if not events:
            yield stamp, name


class DecisionOutlet:
    """Sends the number of the predicted class, or -1 for none, and then each probability."""

    def __init__(self, name: str, decoder: Decoder) -> None:
        self._classes = decoder.classes_.tolist()
        channels = ["predicted", *(f"p_{each}" for each in self._classes)]
        self._outlet = Outlet(name, "Decisions", channels)

    def push(self, decision: Any) -> None:
        number = -1 if decision.doubt else self._classes.index(decision.predicted)
        self._outlet.push(np.r_[number, decision.probabilities], decision.onset)
