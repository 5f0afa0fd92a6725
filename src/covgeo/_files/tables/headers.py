"""Headers that come again below the first, as when logs are joined or rotated."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from covgeo._files.tables.cells import key, readings, text
from covgeo._files.tables.outline import RawRow
from covgeo._files.tables.sources import TableSource


class Headers:
    """Sees the rows of one pass, and keeps the `order` and `width` that the latest header gave."""

    def __init__(self, source: TableSource) -> None:
        self._source, self._names = source, [key(name) for name in source.header or ()]
        self._titles = {_shape(row.cells) for row in source.titles}
        self._units = {_shape(row.cells) for row in source.heading}
        self.words = {name for name in self._names if name and not readings(name)}
        self.order: list[int | None] | None = None
        self.width = source.width
        self.is_heading = False  # whether no row has come since a header, or since the file began

    def is_data(self, row: RawRow) -> bool:
        """Whether a row is neither empty, nor repeats a line from above the data."""
        if not self._source.is_filled(row):
            return False
        if any(key(row.cells[i]) in self.words for i in probes(len(row.cells))):
            is_comment = row.cells[0] == "#" and self._source.separator == " "
            names = list(map(key, row.cells[is_comment:]))
            if 2 * len(self.words.intersection(names)) > len(self.words):
                self._reorder(names)
                self.is_heading = True
                return False
        if self._titles or self.is_heading:
            shape = _shape(row.cells)
            if shape in self._titles or (self.is_heading and shape in self._units):
                return False
        self.is_heading = False
        return True

    def arranged(self, row: RawRow) -> RawRow:
        """With its cells in the order of the first header."""
        if not self.order:
            return row
        cells = [*row.cells, *[""] * self.width]
        return RawRow(row.line, ["" if i is None else cells[i] for i in self.order])

    def _reorder(self, names: list[str]) -> None:
        self.order, self.width = None, self._source.width
        if list(filter(None, names)) != list(filter(None, self._names)):
            places = defaultdict(list)
            for place, name in enumerate(names):
                places[name].append(place)
            self.order = [places[name].pop(0) if places[name] else None for name in self._names]
            self.order += [None] * (self.width - len(self._names))
            self.width = len(names)


def probes(width: int) -> set[int]:
    """The columns in which a header is looked for. It may have gained new ones at either end."""
    return {0, width // 2, width - 1}


def _shape(cells: Sequence[Any]) -> str:
    """A line without its digits, so that a title is known again under another date."""
    line = "\t".join(map(text, cells)).rstrip()
    return re.sub(r"\d+", "0", line) if re.search(r"[^\W\d]", line) else line
