"""A table of numbers, stored or live, as blocks of rows.

`Table.blocks` streams a table and reports each bad cell. `Table.read` reads a whole one and
refuses a bad cell. Rows are counted from 1, at the first row of data.
"""

import bisect
import functools
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from covgeo._arrays.times import time_order
from covgeo._errors import listing
from covgeo._files.live import Log, Position
from covgeo._files.streams import STANDARD, on_disk
from covgeo._files.tables import cells
from covgeo._files.tables.census import Spellings
from covgeo._files.tables.clock import TIME_NAME, Clock
from covgeo._files.tables.formats import typed_source
from covgeo._files.tables.historian import widened
from covgeo._files.tables.layout import is_index
from covgeo._files.tables.reading import Reading
from covgeo._files.tables.sources import Cells
from covgeo._files.tables.text import Text

_ID_OR_TIME = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid|timestamp|date|datetime)|id[ _.-].*|index|idx|row|no\.|#|time"
    r"|record|rownames|unnamed: 0[.\d]*|level_0|__index_level_\d+__)"
    r"|.*[a-z](Id|ID)|.*(编号|序号|日期)|时间|时间戳"
)


class Block(NamedTuple):
    """Some rows of a table."""

    rows: np.ndarray  # their numbers in the file
    values: np.ndarray  # (rows, features) in float64: NaN in a gap, and all along a broken row
    text: list[list[str]]  # one list for each text column asked for
    problems: dict[int, str]  # by position in the block: "row 3 (line 5): column 'x' is empty"
    times: list[str] | None = None  # as they are written
    stamps: np.ndarray | None = None  # in seconds, or NaN
    position: Position | None = None  # how far a followed log has been read


class Table:
    """An open table.

    `names` are its columns and `features` those that hold measurements. `unused` says why each of
    the others does not. How it was read is told through `note`.

    To score a table, give what the model knows: the `fitted` reading, the columns that it `needs`
    and their means as `levels`. `named` are other columns that the user spoke of. With `timed`,
    which may name the column of times, stored rows come in time order. A `log` gives live rows.
    `check_width` can refuse the number of columns before they are examined, which takes a while if
    they are many. `copy` is what `on_disk` gave for a pipe, if that has been emptied already.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        reading: Reading | None = None,
        *,
        fitted: Reading | None = None,
        needs: Sequence[str] = (),
        levels: Sequence[float] = (),
        named: Sequence[str] = (),
        timed: bool | str = False,
        log: Log | None = None,
        check_width: Callable[[int], None] | None = None,
        copy: Path | None = None,
    ) -> None:
        self.path, self._log, self._is_timed = Path(path), log, bool(timed)
        reading, fitted = reading or Reading(), fitted or Reading()
        reading = replace(reading, missing=[*dict.fromkeys([*reading.missing, *fitted.missing])])
        if self.path != STANDARD and not self.path.exists() and not (log and log.resumes):
            raise FileNotFoundError(f"Cannot read {path}: there is no such file.")
        with self._named_errors():
            stored = self.path if log else (copy or on_disk(self.path)).absolute()
            source = None if log else typed_source(stored, self.path, reading, needs)
            self.source = source or Text(stored, self.path, reading, fitted, needs, log)
            self._head = getattr(self.source, "head", "") if log else ""
            if check_width:
                check_width(self.source.width)
            self._clock = self._find_clock(fitted, timed, needs)
            if wide := widened(self.source, self._clock, fitted, needs, named):
                self.source = wide
                if check_width:
                    check_width(wide.width)
                self._clock = self._find_clock(fitted, timed, needs)
            if timed and self._clock.columns:
                self._clock.settle()
            self.has_header, self.time_columns = self.source.header is not None, self._clock.columns
            self.unused = self._no_measurements()
            means = {self.find(n) or n: level for n, level in zip(needs, levels, strict=False)}
            self._spellings = Spellings(self.source, fitted, means, self.unused)
            self.source.forget_sample()
        for name, census in self._spellings.census.items():
            if name not in self.time_columns and not census.is_numeric:
                self.unused.setdefault(name, "empty" if census.is_empty else "not numbers")
        self.features = [name for name in self.names if name not in self.unused]
        self._codes = reading.codes

    @property
    def names(self) -> list[str]:
        return list(self.source.names)

    @property
    def reading(self) -> Reading:
        """What was settled, for a model to keep."""
        spellings = self._spellings.of
        return replace(
            self.source.reading,
            separator=self.source.separator,
            spellings={name: spellings[name] for name in self.features},
            times=self.time_columns,
            day_first=self._clock.day_first,
        )

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, OSError, pa.ArrowNotImplementedError) as error:
            raise ValueError(f"Cannot read {self.path}: {error}") from None

    def _find_clock(self, fitted: Reading, timed: bool | str, needs: Sequence[str]) -> Clock:
        source, taken = self.source, set(map(self.find, needs)) - {None}
        clock = Clock(source, fitted, self.column(timed) if isinstance(timed, str) else None, taken)
        for name in () if clock.columns else source.names:
            if name in fitted.times or (TIME_NAME.search(name) and name not in taken):
                # A plain number is the time if its name leaves no doubt, or if it keeps rising.
                stamps = clock.stamps(cells.texts(source.column(source.sample, name)))
                rises = timed and len(stamps) >= 20 and abs(np.sign(np.diff(stamps)).mean()) == 1
                is_named = name in fitted.times or _ID_OR_TIME.fullmatch(name)
                if rises or (is_named and not np.isnan(stamps).all()):
                    clock.columns = [name]
                    break
        return clock

    def _no_measurements(self) -> dict[str, str]:
        """The columns that are known for ids, times, counters or an index, and for which."""
        source, sample, names = self.source, self.source.sample, self.names
        # pandas leaves the names above an index empty. A named one shows only in its values.
        unnamed = len([*takewhile("".__eq__, map(cells.text, source.header or ()))])
        numbered = self.has_header and len(names) > 1 and is_index(cells.texts(sample.columns[0]))
        unused = dict.fromkeys([*source.index, *names[: unnamed or numbered]], "an index")
        for name, column in zip(names, sample.columns, strict=True):
            if name in self.time_columns or _ID_OR_TIME.fullmatch(name):
                unused[name] = "an id or time"
            elif len(column) >= 10 and _counts(column[:3]) and _counts(column):
                unused[name] = "a row counter"
        return {name: unused[name] for name in names if name in unused}

    def find(self, name: str) -> str | None:
        """The column of this name, if need be in another letter case or spacing."""
        if name in self.source.names:
            return name
        matches = [own for own in self.source.names if cells.key(own) == cells.key(name)]
        return matches[0] if len(matches) == 1 else None

    def column(self, name: str) -> str:
        """As `find`, for a column that must be there."""
        if (found := self.find(name)) is None:
            raise ValueError(f"{self.path} has no column {name!r}. It has {listing(self.names)}.")
        return found

    def read(self, features: Sequence[str]) -> tuple[np.ndarray, dict[str, list[str]]]:
        """All rows: `features` as finite numbers, and every other column as it is written."""
        if not features:
            raise ValueError(
                f"{self.path} has no columns of numbers. It has {listing(self.names)}."
            )
        used = set(features)
        others = [name for name in self.names if name not in used]
        whole = _joined(list(self.blocks(features, others)))
        for problem in whole.problems.values():
            raise ValueError(f"{self.path}, {problem}. Mend or remove that row.")
        return whole.values, dict(zip(others, whole.text, strict=True))

    def blocks(self, features: Sequence[str], text: Sequence[str] = ()) -> Iterator[Block]:
        """Read the columns `features` as numbers and `text` as they are written."""
        with self._named_errors():
            blocks = self._in_file_order(features, text)
            if self._is_timed and self.time_columns:
                blocks = self._live_in_order(blocks) if self._log else self._stored_in_order(blocks)
            yield from blocks

    def _stored_in_order(self, blocks: Iterator[Block]) -> Iterator[Block]:
        stamps = np.concatenate([each.stamps for each in self._in_file_order([], [])])
        return blocks if self._order(stamps) is None else self._sorted(blocks)

    def _live_in_order(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """Rows that come newest first are an export, which has an end to wait for."""
        backward, before = 0, math.nan
        for index, block in enumerate(blocks):
            for stamp in block.stamps[:10].tolist():  # type: ignore[index]
                backward, before = (
                    backward + 1 if stamp < before else backward * (stamp == before),
                    stamp,
                )
            if backward >= 5 and (index or getattr(self._log, "follows", False)):
                raise ValueError("its newest row comes first. Give it as a file, without --follow.")
            yield from self._sorted(chain([block], blocks)) if backward >= 5 else [block]

    def _order(self, stamps: Any) -> np.ndarray | None:
        if self._clock.is_daily:  # without dates, rows can only be told to run backward
            backward = np.mean(np.diff(stamps) < 0) > 0.5 if len(stamps) > 2 else False
            return np.arange(len(stamps))[::-1] if backward else None
        return time_order(stamps)

    def _sorted(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """The blocks of a table whose rows are out of order, which is held in memory for this."""
        whole = _joined(list(blocks))
        if (order := self._order(whole.stamps)) is None:
            order = np.arange(len(whole.rows))
        self.source.remark("The rows are out of order, and were taken in time order.", "order")
        for start in range(0, len(order), self.source.block_rows):
            picked = (rows := order[start : start + self.source.block_rows]).tolist()
            *text, times = ([each[i] for i in picked] for each in (*whole.text, whole.times or []))
            problems = {i: whole.problems[r] for i, r in enumerate(picked) if r in whole.problems}
            stamps = np.asarray(whole.stamps)[rows]
            yield Block(whole.rows[rows], whole.values[rows], text, problems, times, stamps)

    def _in_file_order(self, features: Sequence[str], text: Sequence[str]) -> Iterator[Block]:
        done, totals, before = self._log.rows_done if self._log else 0, _Totals(), math.nan
        for block in self.source.blocks():
            if (
                block.origin and block.lines[0] <= block.origin.lines_done
            ):  # judged by an earlier run
                block = block.part(bisect.bisect(block.lines, block.origin.lines_done))
                if not block.lines:
                    continue
            values = self._values(block, features)
            faults = self._faults(block, values, features)
            if features and totals.ends(values):
                faults[len(values) - 1] = "it is the total of the rows above"
                values[-1] = np.nan
            problems = {
                index: f"row {done + 1 + index}"
                + (f" (line {block.lines[index]})" if block.lines else "")
                + f": {faults[index]}"
                for index in sorted(faults)
            }
            times = stamps = position = None
            if self._is_timed and self.time_columns:
                stamps = self._clock.stamps(times := self._clock.times(block), before)
                stamps[list(block.broken)] = np.nan
                before = next((s for s in stamps[::-1] if not math.isnan(s)), before)
            rows, done = np.arange(done + 1, done + 1 + len(values)), done + len(values)
            if block.origin:
                position = Position(block.origin.mark, block.lines[-1], done, self._head)
            texts = [cells.texts(self.source.column(block, name)) for name in text]
            yield Block(rows, values, texts, problems, times, stamps, position)

    def _values(self, block: Cells, features: Sequence[str]) -> np.ndarray:
        spellings, values = self._spellings, np.empty((len(features), len(block.columns[0])))
        for is_first_try in True, False:
            for index, name in enumerate(features):
                found = spellings.of[name].values(self.source.column(block, name))
                values[index] = found
                for code in self._codes:  # compared as stored: -999.9 is another number in float32
                    values[index, found == code] = np.nan
            if not is_first_try or not spellings.learn_from(block, features, values):
                break
        for name in features:
            if name in spellings.doubts:
                raise ValueError(spellings.doubts[name])
            if spellings.of[name].guessed and (example := spellings.census[name].doubtful):
                self.source.remark(
                    f"In column {name!r}, {example} was read as a decimal. "
                    "If that mark separates thousands, give the other as --decimal."
                )
        values[np.isinf(values)] = np.nan
        return values.T

    def _faults(self, block: Cells, values: np.ndarray, features: Sequence[str]) -> dict[int, str]:
        """Say why each NaN is one, and blank the rows whose cells cannot be trusted."""
        if not (bad := np.isnan(values)).any() and not block.broken:
            return {}
        found, fault = defaultdict(list), functools.cache(self._fault)
        for index in np.flatnonzero(bad.any(axis=0)).tolist():
            name, rows = features[index], np.flatnonzero(bad[:, index])
            written = cells.texts(self.source.column(block, name).take(rows))
            for row, cell in zip(rows.tolist(), written, strict=True):
                found[row].append(fault(name, cell))
        # A short row is harmless if all that it lacks is a closing note.
        broken = {
            row: why for row, why in block.broken.items() if row in found or "fewer" not in why
        }
        values[list(broken)] = np.nan
        return {row: listing(each, 5, "; ") for row, each in found.items()} | broken

    def _fault(self, name: str, cell: str) -> str:
        """Why a cell of this column has no value."""
        if not cell:
            return f"column {name!r} is empty"
        if (
            cell in self.source.reading.missing
            or cells.number(cell, self._spellings.of[name].decimal) in self._codes
        ):
            return f"column {name!r} has the missing code {cell}"
        return f"column {name!r} has {cell[:40]!r}, which cannot be read as a number"


def _counts(column: cells.Column) -> bool:
    values = [cells.number(cell, ".") for cell in cells.listed(column)]
    return all(value == values[0] + i for i, value in enumerate(values))


def _joined(blocks: Sequence[Block]) -> Block:
    rows, values, text, problems, times, stamps, _ = zip(*blocks, strict=True)
    starts = np.cumsum([0, *map(len, rows)]).tolist()
    return Block(
        np.concatenate(rows),
        np.concatenate(values),
        [list(chain.from_iterable(column)) for column in zip(*text, strict=True)],
        {
            start + i: why
            for start, own in zip(starts, problems, strict=False)
            for i, why in own.items()
        },
        times[0] and list(chain.from_iterable(times)),
        None if stamps[0] is None else np.concatenate(stamps),
    )


class _Totals:
    """Recognises a closing row of totals by its arithmetic, whatever its label."""

    def __init__(self) -> None:
        self.rows = 0
        self.sum: Any = 0.0
        self.largest: Any = 0.0

    @np.errstate(all="ignore")
    def ends(self, values: np.ndarray) -> bool:
        finite = np.nan_to_num(values) if np.isnan(values).any() else values
        above, last = self.sum + finite[:-1].sum(axis=0), finite[-1]
        largest = np.maximum(self.largest, np.abs(finite[:-1]).max(axis=0, initial=0.0))
        self.rows, self.sum = self.rows + len(values), above + last
        self.largest = np.maximum(largest, size := np.abs(last))
        # The tolerance allows for rows that were rounded after they were added up.
        agrees = np.abs(last - above) < 1e-4 * size
        is_most = self.rows > 5 and 2 * np.count_nonzero(agrees) > np.count_nonzero(last)
        return is_most and bool((agrees & (size > 2 * largest)).any())
