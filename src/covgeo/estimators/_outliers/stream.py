"""One run of a process under watch: what must be remembered from one row to the next."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from covgeo._arrays.coercion import ArrayLike, as_real, to_numpy
from covgeo._findings import Finding, note
from covgeo.estimators._outliers.intervals import Intervals, stamps_of
from covgeo.estimators._outliers.modes import passed_over
from covgeo.estimators._outliers.remarks import note_columns, refuse_infinity
from covgeo.estimators._outliers.silence import Silence
from covgeo.estimators._outliers.watch import Watch

CALM = 5  # rows without an alarm that end an episode
_TILE = 2048  # rows
_ANEW = 10_000  # rows without an offset in a column, after which the next one is announced again
_MODES_NAMED = 20  # a column of ids, given as the modes by mistake, would have no end of them


class Episode(NamedTuple):
    """Alarms with fewer than five quiet rows between them. Rows are counted from 0."""

    start: int  # the row of the first alarm
    end: int  # and that of the last
    alarms: int
    peak: float  # the highest score
    columns: tuple[str | int, ...]  # up to three, those most to blame at the start


class Verdicts(NamedTuple):
    """The results for some rows. Where a row was not judged, its numbers are NaN."""

    score: np.ndarray
    threshold: np.ndarray
    p_value: np.ndarray
    alarm: np.ndarray
    contributions: np.ndarray  # (n, p)
    episodes: list[Episode]  # those with an alarm in these rows, as they stand now
    offset: np.ndarray  # (n, p), the mask of the columns that stand off their fitted level
    ignored: np.ndarray  # the mask of the rows in an ignored mode or its hold-off


class Stream:
    """Scores a run as its rows arrive, in flat memory. `ProcessMonitor.stream` makes one."""

    def __init__(self, monitor: Any) -> None:
        self._monitor, self._names, rate = monitor, monitor._names, monitor._rate()
        self._ignore = monitor._ignored_modes()
        self._watches = {m: Watch(chart, rate, self._names) for m, chart in monitor._charts.items()}
        self._silence, self._intervals = (
            Silence(monitor._patience, self._names),
            Intervals(monitor._steps),
        )
        self._unjudged: set[str | None] = set()  # the causes that have been reported
        self.state: dict[str, Any] = {
            "count": 0,
            "mode": None,
            "hold_off": 0,
            "episode": None,
            "last_offset": np.full(monitor.n_features_in_, -np.inf),
        }

    @property
    def dead(self) -> list[str | int]:
        """The columns that have been reported for giving no readings."""
        return list(map(self._name, self._silence.dead))

    def update(
        self, X: ArrayLike, modes: ArrayLike | str | None = None, times: ArrayLike | None = None
    ) -> Verdicts:
        """Score the next rows `(n, p)`, or the next row `(p,)`, in their `modes` and at `times`."""
        if hasattr(X, "to_frame"):  # one row of a data frame, which has its names and its time
            X = X.to_frame().T
        rows = self._rows(X)
        return self._advance(
            rows, self._monitor._modes(modes, len(rows)), stamps_of(X, times, len(rows))
        )

    def _advance(self, rows: np.ndarray, labels: np.ndarray, stamps: np.ndarray) -> Verdicts:
        rows, state = rows.astype(np.float64, copy=False), self.state
        count, before = len(rows), state["count"]
        apart, pauses = self._intervals.tick(stamps, before)
        ignored, state["hold_off"] = passed_over(
            labels, self._ignore, self._monitor.hold_off, state["hold_off"]
        )
        squares = np.full((count, 1 + rows.shape[1]), np.nan)
        threshold, p_value = np.full((2, count), np.nan)
        offset, paused = np.zeros(rows.shape, bool), set(pauses)
        for span in _stretches(labels, ignored, pauses):
            mode, first = labels[span.start], before + span.start
            if ignored[span.start]:
                state["mode"] = ""
                continue
            self._silence.watch(rows[span], first)
            changed, state["mode"] = mode != state["mode"], mode
            if (watch := self._watches.get(mode)) is None:
                self._report_mode(mode, first)
                continue
            if changed or span.start in paused:
                watch.restart()
            judged, *found = watch.score(rows[span], apart[span])
            squares[span][judged], offset[span][judged] = found
            threshold[span] = watch.threshold
            p_value[span] = watch.chart.law.p_values(np.sqrt(squares[span, 0]))
            if not judged.all():
                self._report(None, first + int(judged.argmin()), "It has no reading.")
        score, shares = np.sqrt(squares[:, 0]), squares[:, 1:]
        alarm = score > threshold
        episodes = self._episodes(alarm.nonzero()[0], score, shares)
        if offset.any():
            self._announce(offset)
        state["count"] += count
        return Verdicts(score, threshold, p_value, alarm, shares, episodes, offset, ignored)

    def _checkpoint(self) -> dict[str, Any]:
        """All that a later stream needs to go on from here, as arrays and plain values."""
        parts = self._parts().items()
        return {f"{name}.{key}": value for name, part in parts for key, value in part.state.items()}

    def _restore(self, checkpoint: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.state = {key: checkpoint[f"{name}.{key}"] for key in part.state}
        for watch in self._watches.values():
            for follower in watch.followers:
                follower.restore(follower.state)

    def _parts(self) -> dict[str, Any]:
        parts: dict[str, Any] = {
            "run": self,
            "silence": self._silence,
            "intervals": self._intervals,
        }
        for k, watch in enumerate(self._watches.values()):
            parts |= {f"mode{k}.{j}": each for j, each in enumerate([watch, *watch.followers])}
        return parts

    def _rows(self, X: ArrayLike) -> np.ndarray:
        width = self._monitor.n_features_in_
        if hasattr(X, "columns"):
            X = self._monitor._rows(X)
        rows = np.atleast_2d(to_numpy(as_real(X, "X")))
        if rows.shape[1:] != (width,):
            raise ValueError(f"X has shape {np.shape(X)}, but must be (n, {width}) or ({width},).")
        refuse_infinity(rows)
        return rows

    def _report_mode(self, mode: str | None, row: int) -> None:
        known = ", ".join(map(repr, self._watches))
        cause = f"The mode {mode!r} was not seen in the fit" if mode else "Its mode is missing"
        self._report(mode, row, f"{cause}: the modes with a model are {known}.")

    def _report(self, cause: str | None, row: int, why: str) -> None:
        if cause not in self._unjudged and len(self._unjudged) < _MODES_NAMED:
            self._unjudged.add(cause)
            note(Finding("unjudged", f"There is no verdict on {{rows}}. {why}", rows=(row + 1,)))

    def _announce(self, offset: np.ndarray) -> None:
        last, onsets = self.state["last_offset"].copy(), dict[int, list[int]]()
        for column in np.flatnonzero(offset.any(axis=0)).tolist():
            rows = self.state["count"] + offset[:, column].nonzero()[0]
            for row in rows[rows - np.concatenate([last[column, None], rows[:-1]]) > _ANEW]:
                onsets.setdefault(int(row) + 1, []).append(column)
            last[column] = rows[-1]
        self.state["last_offset"] = last
        message = (
            "From {rows}, there is an offset from the fitted level in {columns}. If that is the "
            "new normal, accept the level, or fit again if the noise has grown."
        )
        for row, columns in sorted(onsets.items()):
            note_columns("offset", message, columns, self._names, row)

    def _episodes(self, alarms: np.ndarray, score: np.ndarray, shares: np.ndarray) -> list[Episode]:
        if not len(alarms):
            return []
        episodes, latest = {}, self.state["episode"]
        episode = latest and Episode(*latest)._replace(columns=tuple(latest[-1]))  # from JSON
        for group in np.split(alarms, np.flatnonzero(np.diff(alarms) > 1) + 1):
            start, end = (self.state["count"] + int(row) for row in group[[0, -1]])
            if episode is None or _has_ended(episode, start, score[group[0]]):
                blame = shares[group[0]]
                worst = [j for j in np.argsort(-blame, kind="stable")[:3] if blame[j] > 0]
                episode = Episode(start, end, 0, 0.0, tuple(map(self._name, worst)))
            peak = max(episode.peak, float(score[group].max()))
            episode = episode._replace(end=end, alarms=episode.alarms + len(group), peak=peak)
            episodes[episode.start] = episode
        self.state["episode"] = episode
        return list(episodes.values())

    def _name(self, column: int) -> str | int:
        return int(column) if self._names is None else str(self._names[column])


def _has_ended(episode: Episode, row: int, score: float) -> bool:
    """Whether an alarm is a new onset. A false alarm before a fault must not take its blame."""
    quiet = row - episode.end - 1
    return quiet >= CALM or (quiet > 0 and score > 2 * episode.peak)


def _stretches(modes: np.ndarray, ignored: np.ndarray, pauses: list[int]) -> Iterator[slice]:
    """Tiles of consecutive rows that are alike in mode and in being ignored, without a pause."""
    edges, row = {0, *pauses, *range(0, len(modes), _TILE)}, 0
    for _, alike in groupby(zip(modes, ignored.tolist(), strict=True)):
        edges.add(row := row + len(list(alike)))
    return (slice(*pair) for pair in pairwise(sorted(edges)))
