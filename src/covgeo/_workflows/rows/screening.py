"""`covgeo outliers`: a detector fitted on tables and applied to them, block by block."""

import functools
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from covgeo._errors import listing
from covgeo._files.results import copied_names
from covgeo._files.tables import Block
from covgeo._findings import Finding, listening, note
from covgeo._runtime.pool import serial
from covgeo._workflows.rows.cloud import Cloud
from covgeo._workflows.rows.matching import Matched
from covgeo._workflows.rows.report import Report
from covgeo.estimators._engine import Screen, detector_of, keep_reading

_RESULTS = ["distance", "p_value", "outlier", "top_feature"]
_APART = 2**40  # rows, so that each table draws lots of its own without knowing the others' length


class Scored(NamedTuple):
    """A block and its scores, which are NaN in the rows that have no number to go by."""

    block: Block
    distance: np.ndarray
    p_value: np.ndarray
    blamed: np.ndarray  # the index of the feature with the largest share of the distance


class Screening:
    """`client` is that of a Dask cluster, or None to work here."""

    def __init__(
        self,
        screen: Screen,
        tables: Sequence[Matched],
        report: Report,
        client: Any,
        *,
        top: int,
        draw: bool,
    ) -> None:
        self._screen, self._tables, self._report, self._client = screen, tables, report, client
        self._features, self._top, self._training = tables[0].features, top, False
        if draw and len(self._features) < 2:
            raise ValueError("--plot needs at least two columns of numbers.")
        self._carried = list(dict.fromkeys(name for each in tables for name in each.carried))
        self._place = ["file", "row"] if len(tables) > 1 else ["row"]
        copies = copied_names(self._carried, [*self._place, *_RESULTS, "problem"])
        self.header = [*self._place, *copies, *_RESULTS, "problem"]
        self._worst: list[dict[str, Any]] = []
        self._cloud = Cloud(self._features) if draw else None
        screen.names = self._features
        report.use(tables)

    def fit(self) -> None:
        again = len(self._tables) == 1 and not self._client  # which spares parsing it twice
        whole: Any = None
        ends = [0]
        for _, sample in self._each(functools.partial(_sample, self._screen, again)):
            whole = whole + sample if whole else sample
            ends.append(whole.seen)

        def place(row: int) -> tuple[int, str]:
            k = int(np.searchsorted(ends, row)) - 1
            of = f" of {self._tables[k].table.path}" * (len(self._tables) > 1)
            return row - ends[k], f"row {row - ends[k]:,}{of}"

        self._report.place, self._training = place, True
        self._screen.fit, _ = self._screen.fitted(whole)

    def detector(self) -> Any:
        """The fit, as it is saved."""
        keep_reading(detector := detector_of(self._screen), self._tables[0].table.reading.to_dict())
        return detector

    def blocks(self) -> Iterator[list[Any]]:
        """The output file as blocks of columns. Running through them fills the report."""
        rate = self._screen.false_alarm_rate
        for source, scored in self._each(functools.partial(_score, self._screen, self._training)):
            block, distance, p_value, blamed = scored
            count, unscored, flagged = len(distance), np.isnan(distance), p_value < rate
            text = dict(zip(source.carried, block.text, strict=True))
            file = str(source.table.path).encode(errors="replace").decode()
            columns = [
                *[[file] * count, block.rows][-len(self._place) :],
                *(text.get(name, [None] * count) for name in self._carried),
                distance,
                p_value,
                np.ma.array(flagged, int, mask=unscored),
                pa.DictionaryArray.from_arrays(blamed, self._features, mask=unscored),
                self._report.explain(block, f"{file}, "),
            ]
            self._report.add(block.values, int(flagged.sum()), int(unscored.sum()))
            self._keep_worst(scored, columns)
            if self._cloud:
                self._cloud.add(block.values, distance, flagged)
            yield columns
        self._report.finish()

    def summary(self) -> dict[str, Any]:
        serial = [each.message for each in self._report.findings if each.kind == "serial"]
        return self._report.summary() | {
            "outliers": self._report.flagged,
            "false_alarm_rate": self._screen.false_alarm_rate,
            "worst": self._worst,
            "doubts": {"order": serial[0]} if serial else {},
        }

    def headline(self) -> str:
        rate = self._screen.false_alarm_rate
        return self._report.headline("outlier", rate, f" at p < {rate:g}")

    def table(self) -> tuple[list[str], list[list[object]]]:
        """The worst rows for the screen, which has room for only a few of the copied columns."""
        shown = self.header[: len(self._place) + min(len(self._carried), 4)]
        return [*shown, *_RESULTS], [
            [
                *("" if row[name] is None else row[name] for name in shown),
                f"{row['distance']:#.4g}",
                f"{row['p_value']:.2g}",
                "yes" if row["outlier"] else "no",
                row["top_feature"],
            ]
            for row in self._worst
        ]

    def draw(self, figure: Any) -> None:
        assert self._cloud
        self._cloud.draw(figure, self._screen.fit.moments.mean, self._screen.fit.covariance)

    def _keep_worst(self, scored: Scored, columns: list[Any]) -> None:
        # Distances alone do not compare between rows with gaps and rows without.
        bar = self._worst[-1]["p_value"] if 0 < self._top == len(self._worst) else 1
        rivals = np.flatnonzero(scored.p_value <= bar)
        order = np.lexsort([-scored.distance[rivals], scored.p_value[rivals]])
        for index in rivals[order[: self._top]]:
            cells = (_plain(column[index]) for column in columns[:-1])
            self._worst.append(dict(zip(self.header[:-1], cells, strict=True)))
        self._worst.sort(key=lambda row: (row["p_value"], -row["distance"]))
        del self._worst[self._top :]

    def _each(self, work: Callable[[Matched, int], Iterable[Any]]) -> Iterator[tuple[Matched, Any]]:
        """What `work` yields for each table and its number, in order."""
        numbered = enumerate(self._tables)
        if (client := self._client) is None:
            yield from ((each, result) for k, each in numbered for result in work(each, k))
            return
        # Stay only a little ahead, or finished files would pile up in the workers' memory.
        futures = (client.submit(_on_worker, work, each, k, pure=False) for k, each in numbered)
        pending = deque(islice(futures, max(8, 2 * sum(client.nthreads().values()))))
        for each in self._tables:
            results, findings = pending.popleft().result()
            pending.extend(islice(futures, 1))
            for finding in findings:
                note(finding)
            yield from ((each, result) for result in results)


def _on_worker(work: Callable[..., Iterable[Any]], *task: Any) -> tuple[list[Any], list[Finding]]:
    findings: list[Finding] = []
    with serial(), listening(findings.append):
        return list(work(*task)), findings


def _sample(screen: Screen, again: bool, source: Matched, number: int) -> Iterator[Any]:
    def samples() -> Iterator[Any]:
        for block in source.table.blocks(source.features, again=again):
            yield screen.sample(block.values, None, number * _APART + int(block.rows[0]) - 1)

    none = screen.sample(np.empty((0, len(source.features))))
    yield functools.reduce(operator.add, samples(), none)


def _score(screen: Screen, training: bool, source: Matched, _: int) -> Iterator[Scored]:
    for k, block in enumerate(source.table.blocks(source.features, source.carried)):
        if k == 0:
            _note_serial(block.values[:2000], source.features)
            if not training:
                screen.check_rounding(block.values)
        yield Scored(block, *screen.judge(block.values, training))


def _note_serial(rows: np.ndarray, names: Sequence[str]) -> None:
    """Whether neighbouring rows lie on the same side of the median more often than by chance."""
    if len(rows) < 20:
        return
    median = np.ma.median(np.ma.masked_invalid(rows), axis=0).data
    sides = (rows > median) * 1.0 - (rows < median)
    sides -= sides.mean(axis=0)
    agreement = (sides[1:] * sides[:-1]).sum(axis=0) / np.square(sides).sum(axis=0).clip(1e-9)
    sorts = ~((rows[1:] > rows[:-1]).any(axis=0) & (rows[1:] < rows[:-1]).any(axis=0))  # as keys do
    # An agreement of 0.25 is a correlation of 0.38 between Gaussian neighbours.
    alike = (agreement > max(0.25, 5 / np.sqrt(len(rows)))) & ~sorts
    if columns := tuple(names[j] for j in np.flatnonzero(alike).tolist()):
        message = (
            f"Each row resembles the one before it, in {listing(columns, 6)}. If the rows are in "
            "time order, covgeo monitor uses that, and follows their level."
        )
        note(Finding("serial", message, columns))


def _plain(cell: Any) -> Any:
    if isinstance(cell, pa.Scalar):
        return cell.as_py()
    return cell.item() if isinstance(cell, np.generic) else cell
