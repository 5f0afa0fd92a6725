"""How a table is laid out, judged from its first rows: its separator and its header."""

import csv
import math
import re
import sys
from collections.abc import Iterable, Sequence
from itertools import islice, pairwise, takewhile, zip_longest
from statistics import median_high
from typing import Any, NamedTuple

from covgeo._files.tables.cells import (
    TIME,
    is_missing,
    is_reading,
    key,
    mostly,
    quantity,
    readings,
    text,
)

_COLUMNS_EXAMINED = 2000  # enough to tell a header from data
_DITTO = re.compile(r'(?<![^\t;|,])"(?![^\t;|,\r\n])')
_COMMENT = re.compile(r"(#|%|//)$|#(?! ?of |n/a|\w+[/!?])(\s+|(?=[a-z]))", re.IGNORECASE)
_UNIT = re.compile(
    r"[\[(].*[\])]|\S{0,4}[°%/²³µ^]\S{0,4}|[-KCF]|deg.*|pp[mb]|rpm|lx|yr|mo|dy|hr?|mi?n|sec|psi"
    r"|[kmchMG]?(m|g|s|Pa|V|A|Wh?|Hz|bar|l|L|N|J)"
)


class RawRow(NamedTuple):
    line: int
    cells: Sequence[Any]


class Outline(NamedTuple):
    header: RawRow | None
    first_line: int  # of the data
    width: int
    units: Sequence[int] = ()  # the lines between the header and the data


def separator_of(lines: Sequence[str], top: Sequence[str], needs: Sequence[str]) -> str:
    """Of the separators that split most lines, the one that leaves the most digits in numbers.

    `csv.Sniffer` is misled by titles and by decimal commas. If a line of `top` names the columns
    `needs`, that settles it.
    """
    for line in top[:100] if len(needs) > 1 else ():
        for separator in "\t;|,":
            if _has_names(line.replace('"', "").split(separator), needs[:20]):
                return separator
    lines = [_DITTO.sub("", line) for line in lines]

    def merit(separator: str) -> tuple[bool, bool, int]:
        rows = [next(csv.reader([line], delimiter=separator)) for line in lines]
        splits = 2 * sum(len(row) > 1 for row in rows) > len(rows)
        read = readings if separator == " " else lambda cell: quantity(cell)[0]
        digits = sum(len(cell.strip()) for row in rows for cell in row if read(cell))
        if not splits:
            return False, separator == ",", 0
        return digits > 0, separator != " ", digits

    return max("\t;|, ", key=merit)


def _has_names(cells: Sequence[Any], needs: Sequence[str]) -> bool:
    return len(cells) >= len(needs) > 0 and set(map(key, needs)) <= set(map(key, cells))


def first_data(rows: Sequence[RawRow], needs: Sequence[str]) -> RawRow | None:
    """A typical row of a live table with the columns `needs`, once its data have surely begun."""

    def count(row: RawRow) -> int:
        return sum(map(is_reading, row.cells))

    rows, tags = rows[:200], set(map(key, needs))
    named = (i for i, row in enumerate(rows) if _has_names(_uncommented(row, 0).cells, needs))
    if (header := next(named, None)) is not None:
        # The lines of a stacked header may have numbers too, but they have no time.
        times = [i for i, name in enumerate(rows[header].cells) if key(name) in ("date", "time")]
        data = [row for row in rows[header + 1 :] if count(row)]
        if times and len(data) < 5:
            data = [row for row in data if re.search(r"\d", "".join(row.cells[times[0] :][:1]))]
    elif not (data := [row for row in rows[1:] if tags.intersection(map(key, row.cells))]):
        # Lines of a preamble have numbers too, but seldom many in a row, or a time.
        least = 5 if any(map(_is_time, rows[-1].cells[:_COLUMNS_EXAMINED])) else 30
        data = list(rows[-least:])
        is_nameless = all(name.startswith("column_") for name in needs)
        row = rows[-1 if is_nameless else 0]
        is_bare = count(row) >= len(needs) and not any(map(str.isalpha, _words(row).values()))
        if not is_bare and sum(2 * count(row) > len(needs) for row in data) < least:
            return None
    return max(filter(count, reversed(data)), key=count, default=None)


def outline_of(
    rows: Sequence[RawRow], header_line: int | None, separator: str | None, needs: Sequence[str]
) -> Outline:
    """Find the header among rows that are not empty. `header_line` 0 says that there is none."""
    rows = _under_one_header(rows)
    body = [row.cells for row in rows[len(rows) // 2 :][-50:]]
    width = median_high(map(extent, body))
    columns = list(islice(zip_longest(*body), _COLUMNS_EXAMINED))
    numeric = {i for i, column in enumerate(columns) if mostly(column, lambda c: quantity(c)[0])}
    timed = {i for i, column in enumerate(columns) if mostly(column, _is_time)}
    if measured := {i for i in numeric if not mostly(columns[i], readings)}:
        rows = [_without_units(row, measured) for row in rows]
    if header_line is None:
        header = next((row for row in rows[:200] if _has_names(row.cells, needs)), None)
        if header is None:
            header, first_line = _find_header(rows, body, numeric, timed, width)
    else:
        header, first_line = next((r for r in rows if r.line == header_line), None), header_line + 1
        if header_line and header is None:
            raise ValueError(f"line {header_line} is empty, so it cannot be the header.")
    if header is None:
        return Outline(None, first_line, max(width, median_high(map(len, body))))
    below = [row for row in rows if row.line > header.line]
    units = _rows_of_units(below[:-1][:30], body[-1], numeric, timed)
    names, data = _uncommented(header, width).cells, [row.cells for row in below[len(units) :]]
    if len(names) == width - 1 and _has_row_names(data, separator):
        names = ["", *names]
    elif len(names) < width and header_line is None and numeric:
        raise ValueError(
            f"the header on line {header.line} has {len(names)} cells, but the rows have {width}. "
            "Name every column. If the numbers have decimal commas, save the table with semicolons."
        )
    above = [row.cells for row in rows if row.line < header.line]
    if above and extent(above[-1]) == width:  # in a stack of headers, the top names the times
        names = [
            above[-1][i] if i in timed and i < width and not n else n for i, n in enumerate(names)
        ]
    # A cell of the header may be wrapped over several lines.
    first_line = below[len(units)].line if data else sys.maxsize
    return Outline(RawRow(header.line, names), first_line, max(width, extent(names)), units)


def _under_one_header(rows: Sequence[RawRow]) -> list[RawRow]:
    """Without repeats of a line of names, and up to where the names come in another order."""
    kept, headers = list[RawRow](), dict[tuple[str, ...], int]()
    for row in rows:
        if not any(quantity(cell)[0] for cell in row.cells[:20]):
            names = tuple(_words(row).values())
            if names in headers and row is not rows[-1]:
                continue
            if len(set(names)) == len(names) > 1 and not any(map(TIME.search, names)):
                alike = (at for old, at in headers.items() if 2 * len({*old} & {*names}) > len(old))
                if len(kept) - next(alike, len(kept)) > 5 and len(headers) < len(kept) / 2:
                    break
                headers[names] = len(kept)
        kept.append(row)
    return kept


def _without_units(row: RawRow, columns: set[int]) -> RawRow:
    """With a plain number for each that has a unit, so that the row is known for data."""
    cells = enumerate(row.cells)
    return RawRow(row.line, ["0.5" if i in columns and quantity(c)[0] else c for i, c in cells])


def _is_time(cell: Any) -> bool:
    return bool(TIME.search(text(cell)))


def _count_numbers(row: RawRow, numeric: set[int]) -> int:
    return sum(bool(readings(row.cells[i])) for i in numeric if i < len(row.cells))


def _start_of_data(rows: Sequence[RawRow], numeric: set[int], timed: set[int]) -> tuple[int, int]:
    """Where the header may begin, and the first row of numbers below it, or -1.

    A preamble has lines of numbers too, but they are few or have no time, and names follow them.
    """
    top, start, numbers, seen = 0, -1, list[int](), set[str]()
    in_preamble = bool(timed)
    for i, row in enumerate(rows):
        if 2 * _count_numbers(row, numeric) > len(numeric):
            start, numbers = i if start < 0 else start, [*numbers, i]
            in_preamble &= not any(_is_time(row.cells[j]) for j in timed if j < len(row.cells))
            if len(numbers) > 20 and not in_preamble:
                break
        elif words := {name for place, name in _words(row).items() if place in numeric}:
            is_early = words.isdisjoint(seen) and len(numbers) <= max(1, i // 3)
            are_names = len(words) == len(numeric) > 1 and not mostly(words, _UNIT.fullmatch)
            if numbers and are_names and (is_early or in_preamble):
                top, start = numbers[-1] + 1, -1
            seen |= words
    return top, start


def _find_header(
    rows: Sequence[RawRow],
    body: Sequence[Sequence[Any]],
    numeric: set[int],
    timed: set[int],
    width: int,
) -> tuple[RawRow | None, int]:
    """The header, and the line on which the data start if there is none."""
    top, start = _start_of_data(rows, numeric, timed)
    if start < 0:
        return rows[0], rows[0].line + 1
    rows, start = rows[top:], start - top
    above = [_uncommented(row, width) for row in rows[:start]]
    comments = {row.line for row in rows[:start] if _COMMENT.match(text(row.cells[0]))}
    set_apart = {row.line for row, below in pairwise(above) if below.line > row.line + 1}

    def likeness(row: RawRow) -> tuple[int, ...]:
        """Names vary more than groups or units. A title stands apart, or reads like prose."""
        names = set(_words(row).values())
        return (
            min(len(names), width),
            row.line not in set_apart,
            extent(row.cells) <= width,
            3 * sum(bool(_UNIT.fullmatch(name)) for name in names) <= len(names),
            row.line * (row.line in comments),  # the last of a block of comments
            -"".join(names).count(" "),
        )

    counted = not _has_fractions(cells[0] for cells in body)  # then # may name the first column
    candidates = [
        row
        for row in above
        if len(_words(row).keys() & numeric) > _count_numbers(row, numeric)
        and (len(_words(row)) > 1 or width <= 2)
        and (not _COMMENT.fullmatch(text(row.cells[0])) or (counted and len(row.cells) == width))
    ]
    header = max(candidates, key=likeness, default=None)
    if _is_numbered(rows[start], body) and not (header and 2 * extent(header.cells) > width):
        header = rows[start]
    titles = [row.line for row in above if _words(row) and not _count_numbers(row, numeric)]
    return header, max(titles, default=rows[0].line - 1) + 1


def _words(row: RawRow) -> dict[int, str]:
    cells = enumerate(row.cells[:_COLUMNS_EXAMINED])
    return {i: text(cell) for i, cell in cells if not (is_missing(cell) or readings(cell))}


def _uncommented(row: RawRow, width: int) -> RawRow:
    """The names behind the # that `numpy.savetxt` writes, if there is one for each column."""
    if not (mark := _COMMENT.match(first := text(row.cells[0]))):
        return row
    cells = [*filter(None, [first[mark.end() :]]), *row.cells[1:]]
    ways = cells, re.split(r"[,;\s]+", " ".join(map(text, cells)).strip())
    return next((RawRow(row.line, names) for names in ways if width in (0, len(names))), row)


def _rows_of_units(
    below: Sequence[RawRow], data: Sequence[Any], numeric: set[int], timed: set[int]
) -> list[int]:
    """The lines under the header that are no data: units, channels, ranges and the like."""

    def lacks_time(row: RawRow) -> bool:
        times = "".join(text(cell) for i, cell in enumerate(row.cells) if i in timed)
        has_moved = any(map(_is_time, row.cells[:_COLUMNS_EXAMINED]))
        return (
            bool(timed)
            and not re.search(r"\d", times)
            and not (has_moved and _has_fractions(row.cells))
        )

    stack = list(takewhile(lambda row: lacks_time(row) or _is_units(row, data, numeric), below))
    # A row of measurements that has lost its time is still a row.
    while stack and not _words(stack[-1]) and _has_fractions(stack[-1].cells):
        stack.pop()
    return [row.line for row in stack]


def _is_units(row: RawRow, data: Sequence[Any], numeric: set[int]) -> bool:
    """Whether a row has words over the numbers of `data`, and no time or id like those of it."""
    pairs = list(enumerate(zip(map(text, row.cells), map(text, data), strict=False)))
    filled = [cell for i, (cell, _) in pairs if i in numeric and cell]
    words = [cell for cell in filled if cell == "-" or not (is_missing(cell) or readings(cell))]
    shapes = [[re.sub(r"\d+", "0", cell) for cell in pair] for i, pair in pairs if i not in numeric]
    return (
        2 * len(words) > len(filled)
        and (len(set(words)) > 1 or bool(_UNIT.fullmatch(words[0])) or len(words[0]) < 4)
        and not any(own and own == usual for own, usual in shapes[:_COLUMNS_EXAMINED])
    )


def _has_row_names(data: Sequence[Sequence[Any]], separator: str | None) -> bool:
    """R writes no name above them. A decimal comma between commas also adds a cell to each row."""
    first = [text(cells[0]) for cells in data]
    split = separator == "," and not _has_fractions(data[-1]) and not is_index(first)
    return len(set(first)) == len(first) and not _has_fractions(first) and not split


def _has_fractions(cells: Iterable[Any]) -> bool:
    return any(value % 1 for cell in cells for value in readings(cell).values())


def is_index(column: Sequence[str]) -> bool:
    """Whether whole numbers all differ, where measured ones in that range would surely repeat.

    Of n drawn from R values, none repeats with a chance of about exp(-n²/2R), here under 0.1%.
    """
    values = sorted({int(cell) for cell in column if cell.isdecimal() and len(cell) < 20})
    step = math.gcd(*(value - values[0] for value in values))
    count = len(values)
    return 0 < count == len(column) and count**2 * step > 14 * (values[-1] - values[0])


def _is_numbered(row: RawRow, body: Sequence[Sequence[Any]]) -> bool:
    """Whether a row names columns of fractions by evenly rising whole numbers, as 0, 1, 2 do."""
    values = [
        min(found.values()) for found in map(readings, row.cells[:_COLUMNS_EXAMINED]) if found
    ]
    steps = {after - before for before, after in pairwise(values)}
    if len(steps) != 1 or min(steps) <= 0 or any(value % 1 for value in values):
        return False
    return (len(values) > 2 or values == [0, 1]) and _has_fractions(body[-1])


def extent(cells: Sequence[Any]) -> int:
    """The number of cells up to the last one that is filled."""
    return next((len(cells) - i for i, cell in enumerate(reversed(cells)) if text(cell)), 0)
