"""Decisions on a signal that arrives in pieces."""

import bisect
import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from covgeo._arrays.coercion import ArrayLike
from covgeo._arrays.memory import check_fits
from covgeo.covariance._engine import STALL, missing_samples
from covgeo.estimators._decoding.judge import Judge, Likelihoods, Session
from covgeo.estimators._decoding.windows import Cutter
from covgeo.estimators._signals.causal import as_chunk

_PATIENCE = 10.0  # seconds: how long after its window an event may still be reported
_REHEARSALS = 8  # before the first decision, since Python speeds up only code that has run


class Decision(NamedTuple):
    """What a decoder makes of one window."""

    onset: float  # of the event that the window follows, in seconds from the first sample
    predicted: Any  # a class, or None if the window is unjudged
    probabilities: np.ndarray  # for an unjudged window, the classes' shares in the fit
    doubt: str  # why it is unjudged, or ""
    label: str | None = None  # the name of the event, if it has one


def decisions(
    judge: Judge, classes: np.ndarray, verdicts: Likelihoods, onsets: Any, labels: Any
) -> list[Decision]:
    likelihoods, doubts = verdicts
    winners = classes[likelihoods.argmax(axis=1)].tolist()
    predicted = [None if doubt else winner for winner, doubt in zip(winners, doubts, strict=True)]
    columns = onsets, predicted, judge.calibration.probabilities(likelihoods), doubts, labels
    return list(map(Decision._make, zip(*columns, strict=True)))


class DecisionStream:
    """The state of a decoder on one continuous signal: its filter, and the last few seconds."""

    def __init__(
        self,
        cutter: Cutter,
        judge: Judge,
        classes: np.ndarray,
        step: float | None,
        channels: Sequence[str] | None,
        sfreq: float | None,
    ) -> None:
        rate: Any = cutter.sfreq if sfreq is None else sfreq
        if rate is None or not 0 < rate < math.inf:
            raise ValueError(f"A stream needs its sampling rate in hertz as sfreq, not {rate!r}.")
        if step is None and cutter.start is None:
            raise ValueError("This decoder does not know where its window lies. Fit with window.")
        self._tick = 0 if step is None else cutter.first_tick(step, rate)
        self._cutter, self._judge, self._classes = cutter, judge, classes
        self._rate, self._step = float(rate), step
        self._width = cutter.count if channels is None else len(channels)
        self._picks = slice(None) if channels is None else cutter.places(channels, "The stream")
        self._first, self._length = cutter.extent(self._rate)
        self._filter = cutter.new_filter(self._rate)
        self._session = Session(cutter.share(step))

        # Twice what is kept, so that samples are seldom moved.
        self._kept = max(self._length, -self._first) + math.ceil(_PATIENCE * rate)
        check_fits((cutter.count, 2 * self._kept), "The stream's last seconds", "Check its rate.")
        self._recent = np.full((cutter.count, 2 * self._kept), np.nan)
        self._unfiltered = np.empty((cutter.count, 0))
        self._seen = self._dropped = 0
        self._events: list[tuple[int, str | None]] = []  # that wait for their window

        noise = np.random.default_rng(0).normal(size=(1, cutter.count, self._length))
        for _ in range(_REHEARSALS):
            window = cutter.resampled(cutter.new_filter(self._rate)(noise))
            decisions(judge, classes, judge.verdicts(window, Session()), [0.0], [None])
            judge.warm_up(cutter.length)

    def update(
        self, chunk: ArrayLike, onsets: ArrayLike = (), labels: Sequence[str] | None = None
    ) -> list[Decision]:
        """Take the next samples, and decide on each window that they complete.

        Parameters
        ----------
        chunk : array of shape (samples, channels)
            Any number of samples. A row of NaN stands for a break, after which the filter starts
            anew.
        onsets : array of shape (events,), optional
            Events to decide on, in seconds from the stream's first sample. Each may be given ahead
            of its window, or up to 10 s after it.
        labels : sequence of str, optional
            Their names, which come back with the decisions.

        Returns
        -------
        list of Decision
        """
        signals = as_chunk(chunk, self._width)[self._picks]
        self._expect(np.ravel(onsets), labels)
        found = list(self._due())
        for piece in self._pieces(signals):
            self._keep(piece)
            found += self._due()
        return found

    def end(self) -> list[Decision]:
        """The unjudged decisions that were next due, for a signal that has broken off."""
        if self._step and self._seen:
            self._expect(np.array([self._tick * self._step]), None)
        waiting, self._events = self._events, []
        return [self._decide(*event) for event in waiting]

    def _expect(self, onsets: np.ndarray, labels: Sequence[str | None] | None) -> None:
        labels = [None] * len(onsets) if labels is None else labels
        if len(labels) != len(onsets) or not np.isfinite(onsets).all():
            raise ValueError("onsets must be finite seconds, with one of labels for each.")
        for onset, label in zip(onsets.tolist(), labels, strict=True):
            bisect.insort(self._events, (round(onset * self._rate), label), key=lambda e: e[0])

    def _pieces(self, signals: np.ndarray) -> Iterator[np.ndarray]:
        """The filtered signal, in pieces that fit the buffer."""
        latest = np.concatenate([self._unfiltered, signals], axis=1)
        whole = ~missing_samples(latest)[self._unfiltered.shape[1] :]
        self._unfiltered = latest[:, -STALL:]
        changes = np.flatnonzero(whole[1:] != whole[:-1]) + 1
        cuts = sorted({*changes.tolist(), *range(0, len(whole), self._kept), len(whole)})
        for start, stop in pairwise(cuts):
            if whole[start]:
                yield self._filter(signals[:, start:stop])
            else:
                self._filter = self._cutter.new_filter(self._rate)
                yield np.full((1, stop - start), np.nan)

    def _keep(self, piece: np.ndarray) -> None:
        end, count = self._seen - self._dropped, piece.shape[1]
        if end + count > self._recent.shape[1]:
            self._recent[:, : self._kept] = self._recent[:, end - self._kept : end]
            self._dropped, end = self._seen - self._kept, self._kept
        self._recent[:, end : end + count] = piece
        self._seen += count

    def _due(self) -> Iterator[Decision]:
        """One window at a time, so that the size of the chunks cannot change a single bit."""
        latest = self._seen - self._first - self._length  # the last onset whose window is whole
        while True:
            tick = round(self._tick * self._step * self._rate) if self._step else math.inf
            if self._events and self._events[0][0] <= min(tick, latest):
                yield self._decide(*self._events.pop(0))
            elif tick <= latest:
                self._tick += 1
                yield self._decide(int(tick), None)
            else:
                return

    def _decide(self, onset: int, label: str | None) -> Decision:
        start = onset + self._first - self._dropped
        if 0 <= start <= self._seen - self._dropped - self._length:
            window = self._cutter.resampled(self._recent[None, :, start : start + self._length])
        else:
            window = np.full((1, self._cutter.count, self._cutter.length), np.nan)
        verdicts = self._judge.verdicts(window, self._session)
        return decisions(self._judge, self._classes, verdicts, [onset / self._rate], [label])[0]
