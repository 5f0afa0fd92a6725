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
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from covgeo._errors import listing
from covgeo._files.logs import Log, Position
from covgeo._files.streams import STANDARD, on_disk
from covgeo._files.tables import cells
from covgeo._files.tables.blocks import Block, Totals, joined, taken, with_direction
from covgeo._files.tables.census import Spellings
from covgeo._files.tables.clock import Clock
from covgeo._files.tables.formats import typed_source
from covgeo._files.tables.historian import widened
from covgeo._files.tables.outline import is_index
from covgeo._files.tables.reading import Reading
from covgeo._files.tables.replay import Replay, is_worth_keeping
from covgeo._files.tables.sources import RawBlock
from covgeo._files.tables.text import Text

_ID_OR_TIME = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid|timestamp|date|datetime)|id[ _.-].*|index|idx|row|no\.|#|time"
    r"|record|rownames|unnamed: 0[.\d]*|level_0|__index_level_\d+__)"
    r"|.*[a-z](Id|ID)|.*(编号|序号|日期)|时间|时间戳"
)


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
        check_width: Callable[[int], None] = lambda width: None,
        copy: Path | None = None,
    ) -> None:
        self.path, self._log = Path(path), log
        self._replays: dict[tuple[str, ...], Replay] = {}
        reading, fitted = reading or Reading(), fitted or Reading()
        reading = replace(reading, missing=[*dict.fromkeys([*reading.missing, *fitted.missing])])
        if self.path != STANDARD and not self.path.exists() and not (log and log.resumes):
            raise FileNotFoundError(f"Cannot read {path}: there is no such file.")
        with self._named_errors():
            stored = self.path if log else (copy or on_disk(self.path)).absolute()
            source = None if log else typed_source(stored, self.path, reading, needs)
            self.source = source or Text(stored, self.path, reading, fitted, needs, log)
            check_width(self.source.width)
            self._clock = self._find_clock(fitted, timed, needs)
            if wide := widened(self.source, self._clock, fitted, needs, named):
                check_width(wide.width)
                self.source = wide
                self._clock = self._find_clock(fitted, timed, needs)
            self.has_header, self.time_columns = self.source.header is not None, self._clock.columns
            self._is_timed = bool(timed and self.time_columns)
            if self._is_timed:
                self._clock.settle()
            self.unused = self._no_measurements()
            self._spellings = Spellings(self.source, fitted, needs, levels, self.unused)
            self.source.forget_sample()  # many tables may be open at once
        for name, census in self._spellings.census.items():
            if not census.is_numeric:
                self.unused.setdefault(name, census.contents)
        self.features = [name for name in self.names if name not in self.unused]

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
            tick=self._clock.tick,
        )

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, OSError, pa.ArrowNotImplementedError) as error:
            raise ValueError(f"Cannot read {self.path}: {error}") from None

    def _find_clock(self, fitted: Reading, timed: bool | str, needs: Sequence[str]) -> Clock:
        given = self.column(timed) if isinstance(timed, str) else None
        return Clock(self.source, fitted, given, set(map(self.find, needs)), bool(timed))

    def _no_measurements(self) -> dict[str, str]:
        """The columns that are known for ids, times, counters or an index, and for which."""
        source, sample, names = self.source, self.source.sample, self.names
        # pandas leaves the names above an index empty. A named one shows only in its values.
        unnamed = len([*takewhile("".__eq__, map(cells.text, source.header or ()))])
        numbered = self.has_header and len(names) > 1 and is_index(cells.texts(sample.columns[0]))
        unused = dict.fromkeys([*source.index, *names[: unnamed or numbered]], "an index")
        for name, column in zip(names, sample.columns, strict=True):
            if name in self._clock.all_columns or _ID_OR_TIME.fullmatch(name):
                unused[name] = "an id or time"
            elif cells.counts(cells.listed(column[:10])) and cells.counts(cells.listed(column)):
                unused[name] = "a row counter"
        return {name: unused[name] for name in names if name in unused}

    def find(self, name: str) -> str | None:
        return self.source.find(name)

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
        whole = joined(self.blocks(features, others))
        for problem in whole.problems.values():
            raise ValueError(f"{self.path}, {problem}. Mend or remove that row.")
        return whole.values, dict(zip(others, whole.text, strict=True))

    def blocks(
        self, features: Sequence[str], text: Sequence[str] = (), *, again: bool = False
    ) -> Iterator[Block]:
        """Read the columns `features` as numbers and the others in `text` as they are written.

        With `again`, the numbers are kept in a temporary file for the next call to replay.
        """
        with self._named_errors():
            blocks = self._in_file_order(features, text, again)
            if not self._is_timed:
                yield from blocks
            elif self._log:
                for block, is_backward in with_direction(blocks):
                    if is_backward and (self._log.follows or block.rows[0] > 1):
                        raise ValueError("its newest row comes first. Score it as a whole file.")
                    # Such rows are an export, which has an end to wait for.
                    yield from self._sorted(chain([block], blocks)) if is_backward else [block]
            else:
                # Numbers are parsed along with the times only if the next pass can reuse them.
                first = self._in_file_order(features if self._can_replay() else [], [], True)
                stamps = np.concatenate([each.stamps for each in first])
                yield from blocks if self._clock.order(stamps) is None else self._sorted(blocks)

    def _can_replay(self) -> bool:
        return isinstance(self.source, Text) and is_worth_keeping(self.source.path)

    def _sorted(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """The blocks of a table whose rows are out of order, which is held in memory for this."""
        whole, size = joined(blocks), self.source.block_rows
        if (order := self._clock.order(np.asarray(whole.stamps))) is None:
            yield whole
            return
        self.source.remark("The rows are out of order, and were taken in time order.", "order")
        yield from (taken(whole, order[i : i + size]) for i in range(0, len(order), size))

    def _parsed(
        self, features: Sequence[str]
    ) -> Iterator[tuple[RawBlock, np.ndarray, dict[int, str]]]:
        """The cells of the other columns, the values of `features`, and their faults by row."""
        totals, used = Totals(), set(features)
        for block in self.source.blocks():
            if block.origin and block.origin.lines_done:  # by an earlier run
                block = block.part(bisect.bisect(block.lines, block.origin.lines_done))
                if not block.lines:
                    continue
            block = block._replace(broken={**block.broken, **self._clock.summaries(block)})
            values = self._spellings.values(block, features)
            faults = self._faults(block, values, features)
            if features and totals.ends(values):
                faults[len(values) - 1] = "it is the total of the rows above"
                values[-1] = np.nan
            if len(values) > cells.FEW:  # the text of the numbers need not be kept
                pairs = zip(self.source.names, block.columns, strict=True)
                rest = [pa.nulls(len(values)) if name in used else own for name, own in pairs]
                block = block._replace(columns=rest)
            yield block, values, faults

    def _in_file_order(
        self, features: Sequence[str], text: Sequence[str], again: bool
    ) -> Iterator[Block]:
        done, before = self._log.rows_done if self._log else 0, math.nan
        replay, kept = None, self._replays.pop(tuple(features), None)
        parsed: Iterable[Any] = kept or self._parsed(features)
        if again and self._can_replay():
            parsed = (replay := Replay()).record(parsed)
        for block, values, faults in parsed:
            problems, lines = {}, block.lines
            for i in sorted(faults):
                line = f" (line {lines[i]})" if lines else ""
                problems[i] = f"row {done + 1 + i}{line}: {faults[i]}"
            times = stamps = position = None
            if self._is_timed:
                times, stamps = self._clock.times(block), self._clock.stamps(block, before)
                before = next((s for s in stamps[::-1] if not math.isnan(s)), before)
            rows, done = np.arange(done + 1, done + 1 + len(values)), done + len(values)
            if block.origin and self._log:
                position = Position(block.origin.mark, lines[-1], done, self._log.head)
            texts = [cells.texts(self.source.column(block, name)) for name in text]
            yield Block(rows, values, texts, problems, times, stamps, position)
        self._replays = {tuple(features): replay} if replay else {}

    def _faults(
        self, block: RawBlock, values: np.ndarray, features: Sequence[str]
    ) -> dict[int, str]:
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
        return {
            r: why[0] if len(why) == 1 else listing(why, 5, "; ") for r, why in found.items()
        } | broken

    def _fault(self, name: str, cell: str) -> str:
        """Why a cell of this column has no value."""
        if not cell:
            return f"column {name!r} is empty"
        if (
            cell in self.source.reading.missing
            or cells.number(cell, self._spellings.of[name].decimal) in self._spellings.codes
        ):
            return f"column {name!r} has the missing code {cell}"
        return f"column {name!r} has {cell[:40]!r}, which cannot be read as a number"
