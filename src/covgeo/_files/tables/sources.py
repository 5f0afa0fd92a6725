"""An open table of any format, as blocks of cells that are read a bounded number at a time."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from covgeo._files.logs import Origin
from covgeo._files.tables.cells import Column, key, readings, text
from covgeo._files.tables.outline import RawRow, outline_of
from covgeo._files.tables.reading import Reading
from covgeo._findings import Finding, note

BLOCK_CELLS = 2**18
MOST_COLUMNS = 250_000
_SAMPLE_CELLS = 2**15
_MOST_IN_ONE_LINE = 20_000  # if that line is the whole table


class RawBlock(NamedTuple):
    """Consecutive rows, as they are written."""

    columns: Sequence[Column]
    lines: Sequence[int] = ()  # where each row is in the file, if the format has lines
    broken: Mapping[int, str] = {}  # the rows whose cells cannot be trusted, and why
    origin: Origin | None = None  # which file of a followed log they are from

    def part(self, start: int, stop: int | None = None) -> "RawBlock":
        rows = range(len(self.columns[0]))[start:stop]
        broken = {row - start: why for row, why in self.broken.items() if row in rows}
        columns = [column[start:stop] for column in self.columns]
        return RawBlock(columns, self.lines[start:stop], broken, self.origin)


class TableSource:
    """An open table. Its errors are ValueErrors that continue the sentence "Cannot read FILE:".

    `path` is where its bytes are, and `name` is what the user calls it.
    """

    header: Sequence[Any] | None = None
    index: Sequence[str] = ()  # the columns that the file declares to be its index
    separator: str | None = None
    titles: Sequence[RawRow] = ()  # above the header
    heading: Sequence[RawRow] = ()  # the header, and the lines of units under it
    width = first_line = 0
    is_live = False
    _empty_line = 0  # the first one below the header whose cells are all empty

    def __init__(self, path: Path, name: Path, reading: Reading) -> None:
        self.path, self.name, self.reading = path, name, reading
        self._remarks: set[str] = set()

    def _blocks(self) -> Iterator[RawBlock]:
        raise NotImplementedError

    def blocks(self) -> Iterator[RawBlock]:
        """All rows. Those of a live source can be gone through only once."""
        return self._begun[1] if self.is_live else self._blocks()

    @functools.cached_property
    def _begun(self) -> tuple[RawBlock, Iterator[RawBlock]]:
        blocks = self._blocks()
        if not self.width or (first := next(blocks, None)) is None:
            raise ValueError("it has no rows of data.")
        return first, chain([first], blocks if self.is_live else ())

    @property
    def sample(self) -> RawBlock:
        """The first rows."""
        return self._begun[0].part(0, min(max(8, 8 * _SAMPLE_CELLS // self.width), 1000))

    def forget_sample(self) -> None:
        if not self.is_live:
            del self._begun

    @property
    def block_rows(self) -> int:
        return max(256, BLOCK_CELLS // self.width)

    @functools.cached_property
    def names(self) -> dict[str, int]:
        """One name for each column, all different, with its position."""
        names: dict[str, int] = {}
        repeats: Counter[str] = Counter()
        for index, written in enumerate([*(self.header or ()), *[""] * self.width][: self.width]):
            name = stem = " ".join(text(written)[:1000].split()) or f"column_{index + 1}"
            while name in names:
                repeats[stem] += 1
                name = f"{stem}.{repeats[stem]}"
            names[name] = index
        return names

    @functools.cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        alike = defaultdict(list)
        for name in self.names:
            alike[key(name)].append(name)
        return alike

    def find(self, name: str) -> str | None:
        """The column of this name, if need be in another letter case or spacing."""
        matches = [name] if name in self.names else self._names_by_key.get(key(name), [])
        return matches[0] if len(matches) == 1 else None

    def column(self, block: RawBlock, name: str) -> Column:
        return block.columns[self.names[name]]

    def remark(self, sentence: str, kind: str = "reading") -> None:
        """Say how the table was read, once however often it is."""
        if sentence not in self._remarks:
            self._remarks.add(sentence)
            note(Finding(kind, f"{self.name}: {sentence}"))

    def is_filled(self, row: RawRow) -> bool:
        if not any(map(text, row.cells)):
            if len(row.cells) >= self.width and 0 < self.first_line <= row.line:
                self._empty_line = self._empty_line or row.line
            return False
        if 0 < self._empty_line < row.line:  # those at the end move no row's number
            self.remark(
                f"Line {self._empty_line} has only empty cells. Such lines are skipped, and do "
                "not count as rows. To keep one as a row, write NA in it."
            )
        return True

    def _top(self, every_row: Iterable[RawRow]) -> list[RawRow]:
        """Enough of the first rows to tell the layout by."""
        rows, cells = [], 0
        for row in filter(self.is_filled, every_row):
            rows.append(row)
            cells += len(row.cells)
            if len(rows) >= 2000 or (cells > _SAMPLE_CELLS and len(rows) >= 8):
                break
        if len(rows) == 1 and cells > _MOST_IN_ONE_LINE and not self.is_live:
            raise ValueError(
                f"it is one line of {cells:,} cells, and the limit for that is "
                f"{_MOST_IN_ONE_LINE:,}. Put each row on a line of its own."
            )
        return rows

    def _lay_out(self, rows: Sequence[RawRow], needs: Sequence[str]) -> None:
        """Find the header of a table that someone may have typed, with a title or empty rows."""
        if not rows:
            raise ValueError("it is empty.")
        given = self.reading.header
        header, self.first_line, self.width, units = outline_of(rows, given, self.separator, needs)
        self.header, top = (header.cells, header.line) if header else (None, self.first_line)
        self.titles = [row for row in rows if row.line < top]
        self.heading = [row for row in rows if top <= row.line < self.first_line]
        if self.titles:
            self.remark(f"The table starts on line {top}. What is above it was skipped.")
        if given is None and header is None:
            self.remark("No header was found. If there is one, give its line: --header.")
        elif given is None and header and any(map(readings, header.cells[:_SAMPLE_CELLS])):
            self.remark(f"Line {top} was taken as the header. If it is data: --header 0.")
        if len(units) > 1:
            self.remark(
                f"Lines {units[0]} to {units[-1]} were taken as part of the header, with the names "
                f"on line {top}. If another line has them: --header."
            )
        elif units:
            self.remark(f"Line {units[0]} was taken as part of the header.")


def cells_of(rows: Sequence[RawRow], width: int, broken: Mapping[int, str]) -> RawBlock:
    """Rows of any length as columns of Python's objects."""
    blank = [""] * width
    cells = chain.from_iterable([*row.cells[:width], *blank[len(row.cells) :]] for row in rows)
    ragged = {
        i: f"it has more cells than the table's {width} columns"
        for i, row in enumerate(rows)
        if len(row.cells) > width and any(map(text, row.cells[width:]))
    }
    columns: Any = np.fromiter(cells, object).reshape(-1, width).T
    return RawBlock(columns, [row.line for row in rows], {**ragged, **broken})
