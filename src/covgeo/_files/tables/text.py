"""Delimited text, stored or live. It comes in pieces, and where they are cut makes no difference."""

import codecs
import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from charset_normalizer import from_bytes

from covgeo._files.live import Log, Origin, Piece
from covgeo._files.tables.cells import FEW, key, quantity, readings
from covgeo._files.tables.layout import Row, extent, first_data, separator_of
from covgeo._files.tables.reading import Reading
from covgeo._files.tables.sources import MOST_COLUMNS, Cells, Source, cells_of

PIECE = 2**21  # bytes
_LONGEST = 2**24  # characters in a line
_MOST_LINES = 1000  # in one cell, and above the first row of a live table
_NOT_A_TABLE = (
    "it is not CSV, TSV, xlsx, Parquet or .npy. "
    "If it is text, give its --encoding, such as utf-16-le, cp1251 or cp932."
)


class Text(Source):
    """With a `log`, it waits for the first row that has a reading of the columns `needs`."""

    def __init__(
        self,
        path: Path,
        name: Path,
        reading: Reading,
        fitted: Reading,
        needs: Sequence[str],
        log: Log | None,
    ) -> None:
        super().__init__(path, name, reading)
        self.is_live, head = log is not None, list[Piece]()
        pieces = iter(log) if log else self._pieces()
        for piece in pieces:
            head.append(piece)
            if piece.data and not re.search(rb"[\r\n]", piece.data):
                _check_length(sum(len(each.data) for each in head[-_LONGEST // 2**16 :]))
                continue
            data = b"".join(each.data for each in head)
            self.encoding = reading.encoding or _encoding_of(data, fitted.encoding)
            lines = "".join(text for text, _, _ in self._texts(head))
            rows = self._top_of(lines.split("\n", 2 * _MOST_LINES)[: 2 * _MOST_LINES], needs, piece)
            if log and rows and (first := first_data(rows, needs)):
                # A layout is told from what most rows look like, and titles may outnumber them.
                rows += [first] * max(
                    0, min(len(rows), 50 - sum(r.line > first.line for r in rows))
                )
                break
            if len(rows) >= (200 if log else 8) or len(data) > _LONGEST:
                break
        if not reading.encoding and not self.encoding.startswith("utf"):
            self.remark(f"Read as {self.encoding}. If names look wrong: --encoding.")
        header = self._lay_out(rows, needs)
        self.reading = replace(reading, encoding=self.encoding)
        above = [row for row in rows if row.line < self.first_line]
        self.header_line = header.line if header else 0
        self.above = {_shape(row.cells): row.line for row in above}
        # What a restart reads first, in case the log's present file has no header.
        top = "\n".join(lines.split("\n")[: self.first_line + 4]).rstrip("\n") + "\n" if log else ""
        self.head = top.encode(self.encoding, "replace").decode("latin-1")
        self._arriving = chain(head, pieces) if log else None

    def _top_of(self, lines: list[str], needs: Sequence[str], last: Piece) -> list[Row]:
        filled = [line[:2000] for line in lines if line.strip()]
        if filled and "\0" in filled[0]:
            raise ValueError(_NOT_A_TABLE)
        # The last lines are well below any title. Of a live table's, only the very last may be.
        few = self.is_live and len(filled) < 80
        self.separator: str = separator_of(filled[-1:] if few else filled[-40:], filled, needs)
        return self._top(_Parser(self).rows(lines, 1, final=not last.data))

    def _pieces(self) -> Iterator[Piece]:
        with self.path.open("rb") as file:
            while data := file.read(max(PIECE, 2**8 * self.width)):
                yield Piece(data)
        yield Piece(b"")

    def _texts(self, pieces: Iterable[Piece]) -> Iterator[tuple[str, Origin | None, bool]]:
        """The lines that each piece completes, and whether their file ends with them."""
        try:
            decoder = codecs.getincrementaldecoder(self.encoding)(
                "replace" if self.is_live else "strict"
            )
            rest = before = ""
            for data, origin in pieces:
                if not (new := decoder.decode(data, final=not data)) and data:
                    continue
                # A piece can end between the two characters of a Windows line end.
                text, before = rest + (new.removeprefix("\n") if before == "\r" else new), new[-1:]
                if "\r" in text:
                    text = text.replace("\r\n", "\n").replace("\r", "\n")
                end = text.rfind("\n") + 1 if data else len(text)
                _check_length(max(text.find("\n"), len(rest := text[end:])))
                if not data:
                    decoder.reset()
                yield text[:end].replace("\ufeff", ""), origin, not data
        except LookupError:
            raise ValueError(f"there is no text encoding named {self.encoding!r}.") from None
        except UnicodeError:
            raise ValueError(
                f"it is not all {self.encoding} text. Give its --encoding, such as cp1252."
            ) from None

    def _blocks(self) -> Iterator[Cells]:
        parser, line, skip, waiting = _Parser(self), 1, self.first_line - 1, ""
        for new, origin, final in self._texts(self._arriving or self._pieces()):
            *skipped, text = (waiting + new).split("\n", skip)
            line, skip = line + len(skipped), skip - len(skipped)
            block, count, waiting = parser.parse("" if skip else text, line, final)
            if block:
                yield block._replace(origin=origin)
            line += count
            if final:
                line, parser.is_heading = 1, True


class _Parser:
    """One pass through the lines. It keeps the order of columns that the latest header gave."""

    def __init__(self, source: Text) -> None:
        self._source, self._separator, self._width = source, source.separator, source.width
        self._names = [key(name) for name in source.header or ()]
        self._words = {name for name in self._names if name and not readings(name)}
        self._order: list[int | None] | None = None
        self._recent: deque[str] = deque(maxlen=50)
        self._unclosed: set[int] = set()
        self._taken = 0
        self.is_heading = False  # whether no row has come since a header, or since the file began

    def parse(self, text: str, first: int, final: bool) -> tuple[Cells | None, int, str]:
        """The rows of some lines, how many lines they took, and the lines of an unfinished row."""
        count = text.count("\n")
        if count > FEW and not (self.is_heading or final) and (columns := self._whole(text, count)):
            self._recent += text.rsplit("\n", 51)[-51:-1]
            return Cells(columns, range(first, first + count)), count, ""
        lines, rows, broken = text.split("\n"), list[Row](), dict[int, str]()
        unended = first + count if lines[-1] else None
        for row in self.rows(lines if unended else lines[:-1], first, final):
            if not self._source.is_filled(row) or self._is_header(row):
                continue
            if why := self._fault(row, row.line == unended):
                broken[len(rows)] = why
            self._recent.append(lines[row.line - first])
            if self._order:
                cells = [*row.cells, *[""] * self._width]
                row = Row(row.line, ["" if i is None else cells[i] for i in self._order])
            rows.append(row)
        block = cells_of(rows, self._source.width, broken) if rows else None
        if block and len(rows) > FEW:
            block = block._replace(columns=[pa.array(each, pa.string()) for each in block.columns])
        return block, self._taken, "\n".join(lines[self._taken :])

    def rows(self, lines: Sequence[str], first: int, final: bool) -> Iterator[Row]:
        """The rows of these lines, up to one whose quoted cell may go on in lines yet to come."""
        self._taken = 0
        while (start := self._taken) < len(lines):
            line = lines[start]
            if len(line) > MOST_COLUMNS and line.count(self._separator) > MOST_COLUMNS:
                if self._separator != " " or len(line.split(None, MOST_COLUMNS)) > MOST_COLUMNS:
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
            yield Row(first + start, cells)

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
        except csv.Error:
            return None, int(not is_starved)
        if own.count('"') > 1 and len(cells) < self._width == len(own):  # two marks for ditto
            return None, 1
        return cells, reader.line_num

    def _is_row(self, line: str, above: list[str]) -> bool:
        """Whether a line is a row of its own, which a ditto mark or a torn line would swallow."""
        cells = [cell.strip('" ') for cell in self._split(line)]
        if len(cells) == self._width and line.count('"') % 2 == 0 and any(map(readings, cells)):
            return True
        pairs = zip(map(readings, above), map(readings, cells), strict=False)
        return len(cells) == len(above) and any(map(all, pairs))

    def _split(self, line: str) -> list[str]:
        return line.split(self._separator.strip(" ") or None)

    def _is_header(self, row: Row) -> bool:
        """Whether a row repeats a line from above the data, as when logs are joined or rotated."""
        source = self._source
        if self._words and sum(map(str.isalpha, map(_initial, row.cells))) * 2 > len(self._words):
            names = [key(cell) for cell in row.cells]
            if self._names[0] == "" and len(names) == len(self._names) - 1:  # as R writes it
                names.insert(0, "")
            names = names[1:] if row.cells[0].strip() == "#" != source.header[0] else names
            if 2 * len(self._words.intersection(names)) > len(self._words):
                self._width, self.is_heading = max(len(names), 1), True
                places = {
                    name: deque(i for i, own in enumerate(names) if own == name)
                    for name in {*self._names}
                }
                order = [places[name].popleft() if places[name] else None for name in self._names]
                self._order = None if names == self._names else order
                self._width = source.width if self._order is None else self._width
                return True
        if source.above and (self.is_heading or source.header_line > 1):
            line = source.above.get(_shape(row.cells))
            if line and (self.is_heading or line < source.header_line):
                return True
        self.is_heading = False
        return False

    def _fault(self, row: Row, is_unended: bool) -> str | None:
        """Why the cells of a row cannot be trusted."""
        cells, width = row.cells, self._width
        if row.line in self._unclosed:
            self._unclosed.remove(row.line)
            return "it has a quotation mark that is never closed"
        if self._order and extent(cells) > width:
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
            if len(other) == len(cells) < self._width:  # this writer leaves out empty cells
                return False
            if len(other) > last and quantity(other[last].strip('"'))[0]:
                if size(other[last]) <= size(cells[last]):
                    return False
                seen += 1
        return seen >= 5 and bool(readings(cells[last]))

    def _whole(self, text: str, count: int) -> list[pa.Array] | None:
        """The columns as Arrow reads them, if each line is one full row of data."""
        separator, width = self._separator, self._width
        if '"' in text:
            # Arrow would close a cell that is open at the end, and keep a quote after a space.
            last = text[text.rfind("\n", 0, -1) :]
            if text.count('"') % 2 or last.count('"') % 2 or f'{separator} "' in text:
                return None
        elif separator == " ":  # spaces may align the columns
            text = "\n".join(" ".join(line.split()) for line in text.split("\n"))
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data := text.encode()),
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
        words = pa.array(self._words, pa.string())
        for column in filled[0], filled[-1]:  # a header has a known name in one of them
            if pc.is_in(pc.utf8_lower(pc.utf8_trim(column, " #")), words).true_count:
                return None
        empty = pa.nulls(count, pa.string())
        return [empty if i is None else filled[i] for i in self._order or range(width)]


def _initial(cell: str) -> str:
    return cell.lstrip(" #[(0123456789")[:1]


def _shape(cells: Sequence[str]) -> str:
    """A line without its digits, so that a title is known again under another date."""
    line = "\t".join(cell.strip() for cell in cells).rstrip()
    return re.sub(r"\d+", "0", line) if re.search(r"[^\W\d]", line) else line


def _check_length(line: int) -> None:
    if line > _LONGEST:
        raise ValueError(f"a line is over {_LONGEST:,} characters, the limit.")


def _encoding_of(head: bytes, fitted: str | None) -> str:
    """Unicode if the bytes are valid as that, or else the fit's encoding, or else a usual one.

    A header is too short for the library's own judgement, which takes "Temp °C" for Chinese. So it
    only chooses among the encodings that are likely, by which is valid.
    """
    end = len(head) // 2 * 2 if b"\0" in head else max(head.rfind(b"\n"), head.rfind(b"\r")) + 1
    likely = ["utf_8", "utf_16"]
    if fitted and not fitted.startswith("utf"):
        if head.isascii():  # it says nothing of what follows
            return fitted
        likely.append(codecs.lookup(fitted).name)
    elif re.search(rb"([\xb0-\xd7][\xa1-\xfe]){2}", head):  # two common Chinese characters
        likely.append("gb18030")
    elif not re.search(rb"[\xc0-\xff]{3}", head):  # Western words are not all accents
        likely.append("cp1252")
    match = from_bytes(head[: end or None], steps=1, chunk_size=1, cp_isolation=likely).best()
    if match is None:
        raise ValueError(_NOT_A_TABLE)
    return match.encoding
