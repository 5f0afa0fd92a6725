"""The picture of `covgeo monitor score`, from a bounded summary of a run of any length."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from covgeo.estimators._engine import Episode, Verdicts
from covgeo.plot._engine import literal

_POINTS = 4096
_COLUMNS = 10
_ALARM, _OFFSET = "tab:red", "tab:blue"


class Trace:
    """The highest score of each stretch of rows. The stretches double as the run grows."""

    def __init__(self, names: Sequence[str]) -> None:
        self.before = 0  # the rows of an earlier process, after a restart
        self._names, self._count, self._stretch = names, 0, 1
        self._points: list[tuple[int, float, float, str]] = []  # row, score, threshold and time
        self._episodes: dict[int, Episode] = {}
        self._offsets: dict[str, list[list[int]]] = defaultdict(list)  # first and last rows

    def add(self, found: Verdicts, time: Callable[[int], str]) -> None:
        scores, thresholds = found.score, found.threshold
        while self._count + len(scores) > _POINTS * self._stretch:
            self._stretch *= 2
        rows = self._count + np.arange(len(scores))
        for k in self._peaks(rows, scores / thresholds).tolist():
            self._points.append((self._count + k, scores[k], thresholds[k], time(k)))
        self._episodes |= {each.start: each for each in found.episodes}
        for column in np.flatnonzero(found.offset.any(axis=0)).tolist():
            spans, off = self._offsets[self._names[column]], rows[found.offset[:, column]]
            for run in np.split(off, np.flatnonzero(np.diff(off) > self._stretch) + 1):
                if not spans or run[0] - spans[-1][1] > self._stretch:
                    spans.append([run[0], run[0]])
                spans[-1][1] = run[-1]
        self._count += len(scores)
        if len(self._points) > 2 * _POINTS:
            rows, scores, thresholds, _ = map(np.array, zip(*self._points, strict=True))
            self._points = [self._points[k] for k in self._peaks(rows, scores / thresholds)]

    def _peaks(self, rows: np.ndarray, heights: np.ndarray) -> np.ndarray:
        order = np.argsort(-heights)  # NaN comes last
        return order[np.unique(rows[order] // self._stretch, return_index=True)[1]]

    def draw(self, figure: Any, title: str) -> None:
        """The scores above, and below them the columns that are blamed or stand off."""
        from matplotlib.ticker import LogLocator, MaxNLocator

        rows, scores, thresholds, times = map(np.array, zip(*self._points, strict=True))
        chart, columns = figure.subplots(2, sharex=True, height_ratios=[2, 1])
        chart.plot(rows, scores, color="0.2", linewidth=0.7, label="score")
        chart.plot(rows, thresholds, "--", color=_ALARM, drawstyle="steps-mid", label="threshold")

        def shade(spans: list[Any], label: str, color: str, alpha: float, top: float = 1) -> None:
            style = {"color": color, "alpha": alpha, "linewidth": 0, "label": label}
            if spans:
                chart.broken_barh(spans, (0, top), transform=chart.get_xaxis_transform(), **style)

        shade(list(map(self._of_episode, self._episodes.values())), "episode", _ALARM, 0.2)
        offsets = [self._span(*each) for spans in self._offsets.values() for each in spans]
        shade(offsets, "offset", _OFFSET, 1, top=0.02)
        shade(
            [(row - 0.5, self._stretch) for row in rows[np.isnan(scores)]], "not judged", "0.85", 1
        )
        if (scores > 0).any():
            chart.set_yscale("log")
            low, high = chart.get_ylim()
            chart.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1e3 * low else (1,)))
            chart.yaxis.set_major_formatter("{x:g}")
            chart.yaxis.set_minor_formatter("")
        chart.set(ylabel="score", xlim=(-0.5, self._count - 0.5))
        chart.set_title(title, loc="left", fontsize="medium", wrap=True)
        chart.legend(loc="upper left", ncols=5)
        self._draw_columns(columns)
        ticks = np.searchsorted(rows, MaxNLocator(5, integer=True).tick_values(0, rows[-1]))
        ticks = np.unique(ticks[ticks < len(rows)])
        columns.set_xticks(rows[ticks], [literal(time, 32) for time in times[ticks]])

    def _draw_columns(self, ax: Any) -> None:
        weights = Counter({n: sum(b - a + 1 for a, b in s) for n, s in self._offsets.items()})
        blamed = defaultdict(list)
        for episode in self._episodes.values():
            for rank, column in enumerate(episode.columns):
                name = column if isinstance(column, str) else self._names[column]
                weights[name] += episode.alarms // (1 + rank)
                blamed[name, rank].append(self._of_episode(episode))
        names = [name for name, _ in weights.most_common(_COLUMNS)]
        for place, name in enumerate(names):
            for rank, alpha in enumerate((1, 0.45, 0.2)):
                ax.broken_barh(
                    blamed[name, rank], (place - 0.4, 0.55), color=_ALARM, alpha=alpha, lw=0
                )
            offsets = [self._span(*each) for each in self._offsets[name]]
            ax.broken_barh(offsets, (place + 0.15, 0.25), color=_OFFSET, lw=0)
        ax.set_yticks(range(len(names)), [literal(name, 32) for name in names])
        ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
        title = "Red: blamed at the start of an episode, darkest first. Blue: off the fitted level."
        ax.set_title(title, loc="left", fontsize="medium")

    def _of_episode(self, episode: Episode) -> tuple[float, float]:
        return self._span(episode.start - self.before, episode.end - self.before)

    def _span(self, first: int, last: int) -> tuple[float, float]:
        """Its left edge and width, which is enough to be seen."""
        return first - 0.5, max(last - first + 1, self._count / 1000)
