"""Lines of delimited text as rows of cells. Arrow splits regular lines, and Python the others."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from covgeo._files.tables.cells import FEW, key, quantity, readings
from covgeo._files.tables.headers import Headers, probes
from covgeo._files.tables.outline import RawRow, extent
from covgeo._files.tables.sources import MOST_COLUMNS, RawBlock, TableSource, cells_of

_MOST_LINES = 1000  # in one cell


class Parser:
    """One pass through the lines."""

    def __init__(self, source: TableSource, separator: str) -> None:
        self._source, self._separator, self.headers = source, separator, Headers(source)
        self._recent: deque[str] = deque(maxlen=50)
        self._unclosed: set[int] = set()
        self._taken = 0

    def parse(self, text: str, first: int, final: bool) -> tuple[RawBlock | None, int, str]:
        """The rows of some lines, how many lines they took, and the lines of an unfinished row."""
        count = int(np.count_nonzero(np.frombuffer(data := text.encode(), np.uint8) == ord("\n")))
        is_bulk = count > FEW and not (self.headers.is_heading or final)
        if is_bulk and (columns := self._whole(data, count)):
            self._recent += text.rsplit("\n", 51)[-51:-1]
            return RawBlock(columns, range(first, first + count)), count, ""
        lines, rows, broken = text.split("\n"), list[RawRow](), dict[int, str]()
        unended = first + count if lines[-1] else None
        for row in self.rows(lines if unended else lines[:-1], first, final):
            if not self.headers.is_data(row):
                continue
            if why := self._fault(row, row.line == unended):
                broken[len(rows)] = why
            self._recent.append(lines[row.line - first])
            rows.append(self.headers.arranged(row))
        block = cells_of(rows, self._source.width, broken) if rows else None
        if block and len(rows) > FEW:
            block = block._replace(columns=[pa.array(each, pa.string()) for each in block.columns])
        return block, self._taken, "\n".join(lines[self._taken :])

    def rows(self, lines: Sequence[str], first: int, final: bool) -> Iterator[RawRow]:
        """The rows of these lines, up to one whose quoted cell may go on in lines yet to come."""
        self._taken = 0
        while (start := self._taken) < len(lines):
            line = lines[start]
            if len(line) > MOST_COLUMNS and len(self._split(line)) > MOST_COLUMNS:
                raise ValueError(
                    f"line {first + start} has over {MOST_COLUMNS:,} columns, the limit."
                )
            cells, count = self._quoted(lines, start, final) if '"' in line else (None, 1)
            if not count:
                return
            if cells is None:
                cells = self._split(line)
                if line.count('"') % 2 and '"' not in map(str.strip, cells):
                    self._unclosed.add(first + start)
            self._taken += count
            yield RawRow(first + start, cells)

    def _quoted(
        self, lines: Sequence[str], start: int, final: bool
    ) -> tuple[list[str] | None, int]:
        """The cells of a row and its count of lines. Without cells, its marks open no cell."""
        own, is_starved = self._split(lines[start]), False

        def continued() -> Iterator[str]:
            nonlocal is_starved
            yield lines[start] + "\n"
            for line in lines[start + 1 : start + _MOST_LINES]:
                if self._is_row(line, own):
                    return
                yield line + "\n"
            is_starved = not final and len(lines) < start + _MOST_LINES

        reader = csv.reader(
            continued(), delimiter=self._separator, skipinitialspace=True, strict=True
        )
        try:
            cells = next(reader)
        except csv.Error as error:
            is_long = reader.line_num >= _MOST_LINES or "field limit" in str(error)
            if is_long and self.headers.width and reader.line_num > 1:
                raise ValueError(
                    f"a quoted cell that starts with {lines[start][:40]!r} goes on for over "
                    f"{_MOST_LINES:,} lines or {csv.field_size_limit():,} characters, the limit."
                ) from None
            return None, int(not is_starved)
        if own.count('"') > 1 and len(cells) < self.headers.width == len(own):
            return None, 1  # two marks for ditto
        return cells, reader.line_num

    def _is_row(self, line: str, above: list[str]) -> bool:
        """Whether a line is a row of its own, which a ditto mark or a torn line would swallow."""
        cells = [cell.strip('" ') for cell in self._split(line)]
        if (
            len(cells) == self.headers.width
            and line.count('"') % 2 == 0
            and any(map(readings, cells))
        ):
            return True
        pairs = zip(map(readings, above), map(readings, cells), strict=False)
        return len(cells) == len(above) >= self.headers.width and any(map(all, pairs))

    def _split(self, line: str) -> list[str]:
        return line.split(self._separator.strip(" ") or None, MOST_COLUMNS)

    def _fault(self, row: RawRow, is_unended: bool) -> str | None:
        """Why the cells of a row cannot be trusted."""
        cells, width = row.cells, self.headers.width
        if row.line in self._unclosed:
            self._unclosed.remove(row.line)
            return "it has a quotation mark that is never closed"
        if self.headers.order and extent(cells) > width:
            return f"it has more cells than the table's {width} columns"
        if (is_unended or len(cells) < width) and self._is_cut(cells):
            return "it seems to be cut short"
        if len(cells) < width and (self._separator == " " or len(cells) == 1):
            return f"it has fewer cells than the table's {width} columns"
        return None

    def _is_cut(self, cells: Sequence[str]) -> bool:
        """Whether the last cell is shorter than any number above it, as a torn one would be."""

        def size(cell: str) -> int:  # digits that are lost after the third decimal do no harm
            return len(re.sub(r"(?<=[.,]\d{3})\d+", "", cell.strip('" ').lstrip("+-")))

        last, seen = len(cells) - 1, 0
        for other in map(self._split, self._recent):
            if len(other) == len(cells) < self.headers.width:  # this writer leaves out empty cells
                return False
            if len(other) > last and quantity(other[last].strip('"'))[0]:
                if size(other[last]) <= size(cells[last]):
                    return False
                seen += 1
        return seen >= 5 and bool(readings(cells[last]))

    def _whole(self, data: bytes, count: int) -> list[pa.Array] | None:
        """The columns as Arrow reads them, if each line is one full row of data."""
        separator, width = self._separator, self.headers.width
        if b'"' in data:
            # Arrow would close a cell that is open at the end, and keep a quote after a space.
            (quotes,) = np.nonzero((codes := np.frombuffer(data, np.uint8)) == ord('"'))
            is_spaced = (codes[quotes - 1] == ord(" ")) & (codes[quotes - 2] == ord(separator))
            if len(quotes) % 2 or data.count(b'"', data.rfind(b"\n", 0, -1)) % 2 or is_spaced.any():
                return None
        elif separator == " ":  # spaces may align the columns
            data = b"\n".join(b" ".join(line.split()) for line in data.split(b"\n"))
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 1, autogenerate_column_names=True
                ),
                pyarrow.csv.ParseOptions(delimiter=separator),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types={f"f{i}": pa.string() for i in range(width)},
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            return None
        filled = [column.chunk(0) for column in table.columns if column.type != pa.null()]
        if (len(table), len(filled)) != (count, width):
            return None
        blanks = (pc.equal(pc.utf8_trim_whitespace(each), "").fill_null(True) for each in filled)
        if all(rows.true_count for rows in accumulate(blanks, pc.and_)):
            return None
        names = (str(name).strip() for name in self._source.header or ())
        words = pa.array(
            [name.lower() for name in names if key(name) in self.headers.words], pa.string()
        )
        for index in probes(width):
            if pc.is_in(pc.utf8_lower(pc.ascii_trim(filled[index], " #")), words).true_count:
                return None
        empty = pa.nulls(count, pa.string())
        return [empty if i is None else filled[i] for i in self.headers.order or range(width)]
