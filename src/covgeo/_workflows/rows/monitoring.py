"""`covgeo monitor score`: the verdicts on a run, and its episodes, as its blocks go by."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from typing import Any

import numpy as np

from covgeo._files.journal import Journal
from covgeo._files.results import copied_names
from covgeo._files.tables import Block
from covgeo._workflows.rows.matching import Matched, names_of
from covgeo._workflows.rows.normal_runs import mode_spelling
from covgeo._workflows.rows.report import Report, counted
from covgeo._workflows.rows.trace import Trace
from covgeo.estimators import ProcessMonitor
from covgeo.estimators import _engine as engine

_RESULTS = ["score", "threshold", "p_value", "alarm", "episode", "top_feature", "offset", "problem"]
_SHOWN = 100  # episodes, or modes without a model


def mode_column(monitor: ProcessMonitor, by: str | None) -> str | None:
    if by and monitor.modes_ is None:
        raise ValueError("The model has no modes. Fit it with --by, or leave --by out.")
    if monitor.modes_ and not (by := by or engine.mode_column(monitor)):
        raise ValueError("The model has operating modes. Name their column with --by.")
    return by


def fingerprint(monitor: ProcessMonitor) -> str:
    """It differs between fits, so that no run goes on from another model's level."""
    thresholds = repr(copy(monitor).set_params(false_alarm_rate=0.01).threshold_).encode()
    return hashlib.sha256(np.array(engine.centres(monitor)).tobytes() + thresholds).hexdigest()


class Monitoring:
    """Scores a run. `announce` is told of each episode as it begins and ends.

    Unless `keep` is set, only the latest episode is held, so that an endless run has flat memory.
    """

    def __init__(
        self,
        monitor: ProcessMonitor,
        source: Matched,
        report: Report,
        by: str | None,
        announce: Callable[[str], None] | None,
        *,
        keep: bool,
        draw: bool,
    ) -> None:
        self._source, self._report, self._announce, self._keep = source, report, announce, keep
        self._by = source.carried.index(source.table.column(by)) if by else None
        monitor.set_params(ignore=list(map(mode_spelling(monitor.modes_ or []), monitor.ignore)))
        self._modes = [*(monitor.modes_ or []), *monitor.ignore]
        self._spell = mode_spelling(self._modes)
        self._stream, self._rate = monitor.stream(), monitor.false_alarm_rate
        self._names = np.array([*names_of(monitor), None])
        self.header = ["row", *copied_names(source.carried, ["row", *_RESULTS]), *_RESULTS]
        self.trace = Trace(names_of(monitor)) if draw else None
        self._episodes: list[dict[str, Any]] = []
        self._latest: dict[str, Any] = {"episode": 0}
        self._closes: int | None = None  # the count of rows at which it ends, unless it goes on
        self._count = self._ignored = self._first = 0  # the last is an episode's number
        self._offsets, self._unseen = np.zeros(len(source.features), int), Counter[str]()
        report.use([source], {source.table.column(by): "the mode"} if by else {})

    def blocks(self) -> Iterator[tuple[Block, list[Any]]]:
        """Each block with its columns of the output. Running through them fills the report."""
        table, features, carried = self._source
        for block in table.blocks(features, carried):
            count = len(block.rows)
            modes = np.full(count, None)
            if self._by is not None:
                modes[:] = list(map(self._spell, block.text[self._by]))
            stamps = np.full(count, np.nan) if block.stamps is None else block.stamps
            self._block, self._report.place = block, self._place
            found = engine.advance(self._stream, block.values, modes, stamps)
            absent = np.isnan(found.score)
            if self._by is not None and absent.any():
                self._explain_modes(block, modes, found.ignored)
            ignored = int(found.ignored.sum())
            self._report.add(block.values, int(found.alarm.sum()), int(absent.sum()) - ignored)
            problems = self._report.explain(block)
            problems[found.ignored] = "in an ignored mode, or its hold-off"
            columns = [
                block.rows,
                *block.text,
                found.score,
                found.threshold + 0 * found.score,
                found.p_value,
                found.alarm + 0 * found.score,
                np.where(found.alarm, self._episode_numbers(found), np.nan),
                self._names[np.where(absent, -1, found.contributions.argmax(axis=1))],
                self._offset_names(found.offset),
                problems,
            ]
            if self.trace:
                self.trace.add(found, lambda row: self._time(self._count + row))
            self._count, self._ignored = self._count + count, self._ignored + ignored
            yield block, columns

    def finish(self) -> None:
        self._say("Episode {episode} had its last alarm at {end}, and has not ended.")
        self._report.finish()

    def follow(self, journal: Journal) -> None:
        """Write each verdict as its row comes, from where the journal stands, until Ctrl-C."""

        def checkpoint() -> dict[str, Any]:
            ours = {"episodes": [self._latest, self._closes, self._count]}
            return engine.checkpoint(self._stream) | ours

        if journal.state:
            engine.restore(self._stream, journal.state)
            self._latest, self._closes, self._count = journal.state["episodes"]
        if self.trace:
            self.trace.before = self._count
        with suppress(KeyboardInterrupt):
            for block, columns in self.blocks():
                journal.write(self.header, columns, block, checkpoint)

    def summary(self) -> dict[str, Any]:
        return self._report.summary() | {
            "alarms": self._report.flagged,
            "ignored": self._ignored,
            "false_alarm_rate": self._rate,
            "episodes": self._episodes,
            "offsets": {self._names[j]: self._offsets[j] for j in np.flatnonzero(self._offsets)},
            "dead": list(map(self._name, self._stream.dead)),
            "unseen_modes": self._unseen,
        }

    def headline(self) -> str:
        episodes = self._first and self._latest["episode"] - self._first + 1
        detail = f", in {counted(episodes, 'episode')}"
        if columns := int(np.sum(self._offsets > 0)):
            detail += f", and an offset in {counted(columns, 'column')}"
        return self._report.headline("alarm", self._rate, detail, self._ignored)

    def table(self) -> tuple[list[str], list[list[object]]]:
        """The episodes for the screen: all of them, or the longest."""
        shown = sorted(self._episodes, key=lambda each: -each["alarms"])[:_SHOWN]
        if len(shown) < len(self._episodes):
            message = f"Showing the {len(shown)} longest episodes. -o and --json have them all."
            logging.getLogger("covgeo").info(message)
        keys = ["episode", "start", "end", "alarms"]
        return [*keys, "peak", "most to blame at the start"], [
            [*map(each.get, keys), f"{each['peak']:.4g}", ", ".join(each["columns"])]
            for each in sorted(shown, key=lambda each: each["episode"])
        ]

    def _explain_modes(self, block: Block, modes: np.ndarray, ignored: np.ndarray) -> None:
        for row, mode in enumerate(modes):
            if ignored[row]:
                block.problems.pop(row, None)
            elif mode not in self._modes:
                why = f"the mode {mode!r} was not seen in the fit" if mode else "it has no mode"
                block.problems[row] = f"row {block.rows[row]}: {why}"
                if mode in self._unseen or len(self._unseen) < _SHOWN:
                    self._unseen[mode] += 1

    def _offset_names(self, offset: np.ndarray) -> np.ndarray:
        names = np.full(len(offset), None)
        if offset.any():
            self._offsets += offset.sum(axis=0)
            changes = ((offset[1:] != offset[:-1]).any(axis=1).nonzero()[0] + 1).tolist()
            for start, stop in zip([0, *changes], [*changes, None], strict=True):
                names[start:stop] = ", ".join(self._names[:-1][offset[start]]) or None
        return names

    def _episode_numbers(self, found: engine.Verdicts) -> np.ndarray:
        """Record the episodes of a block, and give the episode's number for each of its alarms."""
        numbers = np.zeros(len(found.alarm))
        for start, end, alarms, peak, columns in found.episodes:
            if start >= self._count:
                self._close()
                self._latest = {
                    "episode": self._latest["episode"] + 1,
                    "start_row": self._place(start + 1)[0],
                    "start": self._time(start),
                    "columns": list(map(self._name, columns)),
                }
                self._episodes += [self._latest] * self._keep
                self._closes = end
                self._say("Episode {episode} starts at {start}. Most to blame: {blamed}.")
            last = {"end_row": self._place(end + 1)[0], "end": self._time(end)}
            self._latest |= last | {"alarms": alarms, "peak": peak}
            self._closes = end + 1 + engine.CALM
            self._first = self._first or self._latest["episode"]
            numbers[max(start - self._count, 0) :] = self._latest["episode"]
        if self._closes is not None and self._count + len(numbers) >= self._closes:
            self._close()
        return numbers

    def _close(self) -> None:
        self._say("Episode {episode} ended at {end}, after {alarms:,} alarm(s).")
        self._closes = None

    def _say(self, form: str) -> None:
        """Announce something of the latest episode, if it has not ended."""
        if self._announce and self._closes is not None:
            self._announce(form.format(**self._latest, blamed=", ".join(self._latest["columns"])))

    def _name(self, column: str | int) -> str:
        return column if isinstance(column, str) else self._names[column]

    def _place(self, position: int) -> tuple[int, str]:
        """The number and name of a row of this block, given its place in the run from 1."""
        number = int(self._block.rows[position - 1 - self._count])
        time = self._block.times and self._block.times[position - 1 - self._count]
        return number, f"row {number:,}" + f" ({time})" * bool(time)

    def _time(self, index: int) -> str:
        time = self._block.times and self._block.times[index - self._count]
        return time or f"row {self._block.rows[index - self._count]}"
