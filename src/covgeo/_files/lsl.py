"""Streams of the Lab Streaming Layer, which may come, go and come back."""

import logging
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from covgeo._errors import listing, needs_extra

with needs_extra("lsl", "A live stream"):
    import pylsl
    from pylsl.util import LostError
    from pylsl.util import TimeoutError as LateError

_FORGOTTEN = 2.0  # seconds after which a stream that no longer answers is not listed
_SETTLING = 1.0  # seconds in which a second stream of the same name would have answered too
_OPENING = 2.0  # seconds for each step of making a connection
_SILENCE = 5.0  # seconds. A pulled cable closes no connection, so silence must count as loss
_log = logging.getLogger("covgeo")


class Inlet:
    """The stream of one name. Its time stamps are on this machine's clock."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.rate = 0.0  # samples a second, or 0 for a stream of events
        self.width = 0
        self.channels: list[str] | None = None
        self._inlet: Any = None
        self._resolver = pylsl.ContinuousResolver(forget_after=_FORGOTTEN)
        self._unseen = time.monotonic()  # when it was last not listed
        self._heard, self._said, self._uid = time.monotonic(), "", ""

    def connect(self) -> bool:
        """Whether the stream is open, after one attempt to open it. This never waits for it."""
        if self._inlet is not None:
            return True
        present = self._resolver.results()
        recent = time.monotonic() - self._heard < _FORGOTTEN
        lost = self._uid if recent else ""  # a stream that has just ended is still listed
        found = [each for each in present if each.name() == self.name and each.uid() != lost]
        if len(found) > 1:  # either could be another person's
            self._say(f"{len(found)} streams are named {self.name!r}. Waiting until only one is.")
        elif not found:
            self._unseen = time.monotonic()
            if not recent:
                others = listing(sorted({repr(each.name()) for each in present})) or "none"
                self._say(f"Waiting for the stream {self.name!r}. Others on the network: {others}.")
        elif time.monotonic() - self._unseen > _SETTLING:
            self._open(found[0])
        return self._inlet is not None

    def pull(self, patience: float = 0.0) -> tuple[list[Any], list[float]] | None:
        """What has come, after waiting for a first sample. None says that the stream is lost."""
        try:
            first, stamp = self._inlet.pull_sample(patience)
            if first is not None:
                samples, stamps = self._inlet.pull_chunk()
                self._heard = time.monotonic()
                return [first, *samples], [stamp, *stamps]
            if not self.rate or time.monotonic() - self._heard < _SILENCE:
                return [], []
        except (LostError, LateError):
            pass
        self._inlet = None
        self._heard = self._unseen = time.monotonic()
        self._say(f"Lost the stream {self.name!r}. Waiting for it to return.")
        return None

    def _open(self, found: Any) -> None:
        # liblsl's own recovery would join the samples before and after a loss without a sign.
        inlet = pylsl.StreamInlet(found, recover=False, processing_flags=pylsl.proc_clocksync)
        try:
            info = inlet.info(_OPENING)
            inlet.time_correction(_OPENING)
            inlet.open_stream(_OPENING)
        except (LostError, LateError):
            return
        textual = info.channel_format() == pylsl.cf_string
        self.rate, self.width = 0.0 if textual else info.nominal_srate(), info.channel_count()
        labels = info.get_channel_labels() or []
        self.channels = [label or "" for label in labels] if len(labels) == self.width else None
        self._inlet, self._heard, self._uid = inlet, time.monotonic(), found.uid()
        self._say(f"Reading {self.name!r}" + f" at {self.rate:g} Hz" * bool(self.rate) + ".")

    def _say(self, message: str) -> None:
        if message != self._said:
            _log.info(message)
        self._said = message


class Outlet:
    """A stream of rows of numbers, which come at no regular rate."""

    def __init__(self, name: str, kind: str, channels: Sequence[str]) -> None:
        if not name:
            raise ValueError("An outlet needs a name.")
        # With a source's identifier, readers find it again after a restart.
        info = pylsl.StreamInfo(name, kind, len(channels), 0, "float32", f"covgeo {name}")
        info.set_channel_labels(list(channels))
        self._outlet = pylsl.StreamOutlet(info)

    def push(self, row: np.ndarray, stamp: float) -> None:
        self._outlet.push_sample(row.tolist(), stamp)
