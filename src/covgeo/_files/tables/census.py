"""What the cells of each column show: whether it holds numbers, and how it writes them."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from covgeo._files.tables import cells
from covgeo._files.tables.cells import FEW, FLAGS, Column, Spelling
from covgeo._files.tables.reading import Reading
from covgeo._files.tables.sources import RawBlock, TableSource

_FEW_WORDS = 12  # as most instruments have for their status, such as Bad and I/O Timeout
_MOST_WORDS = 200  # that are told apart. More are free text


class Census:
    """The kinds of cell that one column has had so far."""

    def __init__(self, missing: Collection[str]) -> None:
        self._missing = missing
        self.units: Counter[str] = Counter()  # of the numbers; "" counts those without one
        self.proofs: Counter[str] = Counter()  # numbers that only one decimal mark can explain
        self.words: Counter[str] = Counter()
        self.flags = 0
        self.binary = True  # whether every number is 0 or 1
        self.doubtful = self.whole = ""  # examples, such as 1,048 and 995

    def add(self, column: Column) -> None:
        if isinstance(column, np.ndarray) and column.dtype.kind in "fiu":
            self.units[""] += int(np.isfinite(column).sum())
            self.binary = False
            return
        for cell, count in _kinds(column):
            if (written := cells.text(cell)) in self._missing or cells.is_missing(written):
                continue
            found, unit = cells.quantity(cell)
            if not found:
                if written.lower() in FLAGS:
                    self.flags += count
                else:
                    self.words[written if len(self.words) < _MOST_WORDS else ""] += count
                continue
            self.units[unit] += count
            self.binary &= min(found.values()) in (0, 1) and not unit
            if len(found) == 1:
                self.proofs[next(iter(found))] += count
            elif found["."] != found[","]:
                self.doubtful = self.doubtful or written
            elif found["."]:
                self.whole = self.whole or written

    @property
    def findings(self) -> object:
        """All that bears on the column's `Spelling`."""
        return self.proof, self.unit, self.binary, self.doubtful, self.whole

    @property
    def proof(self) -> str | None:
        return max(self.proofs, key=self.proofs.__getitem__, default=None)

    @property
    def unit(self) -> str:
        """What nearly all numbers end in. The letters of seats 12A and 12B are no unit."""
        unit = max(self.units, key=self.units.__getitem__, default="")
        odd = sum(
            n for own, n in self.units.items() if own and math.isnan(cells.conversion(own, unit))
        )
        return unit if 10 * odd <= self.units.total() else ""

    @property
    def is_numeric(self) -> bool:
        numbers = self.units.total() if self.unit else self.units[""]
        words = self.words.total() + self.units.total() - numbers
        if self.binary:
            return numbers + self.flags >= max(words, 1) or (self.flags > 0 and self._has_few_words)
        # Status words may fill most of a sensor's column, but a note that is a number makes none.
        is_sensor = 20 * numbers >= max(words, 200) and "" not in self.words
        return numbers >= max(words, 1) or is_sensor or (numbers > 2 and self._has_few_words)

    @property
    def contents(self) -> str:
        """What it holds, if it is not numeric."""
        if self.units[""]:
            return "mostly not numbers"
        return "not numbers" if self.units.total() or self.words or self.flags else "empty"

    @property
    def is_open(self) -> bool:
        """Whether it may yet turn out to be a sensor that was silent, or off, at the start."""
        if self.is_numeric:
            return self.binary and self.flags > 0
        has_status = self._has_few_words or (self.units[""] > 0 and "" not in self.words)
        return has_status and self.units.total() == self.units[""]

    @property
    def is_settled(self) -> bool:
        return not self.is_open and (bool(self.proof) or not self.is_numeric)

    @property
    def _has_few_words(self) -> bool:
        return len(self.words) <= _FEW_WORDS


def _kinds(column: Column) -> Iterable[tuple[Any, int]]:
    """One cell of each kind, with the count of its kind. 25.7 and 93.4 are of one kind."""
    if isinstance(column, np.ndarray) or len(column) <= FEW:
        return ((cell, 1) for cell in cells.listed(column))
    column = column.drop_null()
    kinds = cells.translated(column, b"3456789", b"2222222").dictionary_encode().indices
    _, first, counts = np.unique(kinds.to_numpy(), return_index=True, return_counts=True)
    return zip(cells.texts(column.take(first)), counts.tolist(), strict=True)


class Spellings:
    """The `Spelling` of each column, from the table's own cells or else from the fit.

    The first rows settle most columns. For the others a stored table is read to its end, while a
    live one goes on learning from its rows. `levels` are the means of the columns that a model
    `needs`, and the columns `skipped` are no measurements.
    """

    def __init__(
        self,
        source: TableSource,
        fitted: Reading,
        needs: Sequence[str],
        levels: Sequence[float],
        skipped: Collection[str],
    ) -> None:
        self._source, self._is_alike = source, fitted.separator == source.separator
        self._surveyed, self._guessed, self.codes = set[str](), set[str](), source.reading.codes
        self.census = {name: Census(source.reading.missing) for name in source.names}
        self._candidates = [name for name in source.names if name not in skipped]
        self.of: dict[str, Spelling] = {}
        self.doubts: dict[str, str] = {}  # why a column cannot be read
        self._count(source.sample, list(source.names))
        numeric = [name for name in self._candidates if self.census[name].is_numeric]
        own = [source.find(name) or "" for name in needs]
        if len(numeric) == len(needs) and (source.header is None or not any(own)):
            own = numeric
        # What the model knows, under this table's names. Without any, they go by position.
        pairs = zip(own, map(fitted.spellings.get, needs), strict=True)
        self._saved = {name: spelling for name, spelling in pairs if spelling}
        self._levels = dict(zip(own, levels, strict=False))
        self._conclude()

    def values(self, block: RawBlock, names: Sequence[str]) -> np.ndarray:
        """The numbers of these columns as `(rows, columns)`, with NaN for a gap."""
        values = self._read(block, names)
        # Cells that gave no value may prove a mark, and any live one may refute a guess.
        failed = (names[i] for i in np.flatnonzero(np.isnan(values).any(axis=0)).tolist())
        unsure = {name for name in failed if not self.census[name].proof}
        if unsure := unsure.union(self._guessed if self._source.is_live else ()):
            before = dict(self.of)
            self._learn(block, list(unsure))
            values = values if before == self.of else self._read(block, names)
        for name in filter(self.doubts.__contains__, names):
            raise ValueError(self.doubts[name])
        for name in filter(self._guessed.__contains__, names):
            if example := self.census[name].doubtful:
                self._source.remark(
                    f"In column {name!r}, {example} was read as a decimal. "
                    "If that mark separates thousands, give the other as --decimal."
                )
        return values

    def _read(self, block: RawBlock, names: Sequence[str]) -> np.ndarray:
        places = list(map(self._source.names.__getitem__, names))
        values = np.empty((len(names), len(block.columns[0])))
        if isinstance(block.columns, np.ndarray):  # one call to NumPy, for a live row's sake
            pairs = zip(
                map(self.of.__getitem__, names), block.columns[places].tolist(), strict=True
            )
            values.flat = [spelling.value(cell) for spelling, own in pairs for cell in own]
        else:
            for index, (name, place) in enumerate(zip(names, places, strict=True)):
                values[index] = found = self.of[name].values(block.columns[place])
                for code in self.codes if found.dtype == np.float32 else ():
                    values[index, found == code] = np.nan  # -999.9 is another number in float32
        for code in *self.codes, np.inf, -np.inf:
            values[values == code] = np.nan
        return values.T

    def _learn(self, block: RawBlock, names: Sequence[str]) -> None:
        known = [self.census[name].findings for name in names]
        self._count(block, names)
        if known != [self.census[name].findings for name in names]:
            self._conclude()

    def _conclude(self) -> None:
        self._settle()
        unsure = [name for name in self._candidates if self._is_open(name)]
        if unsure and not self._source.is_live:
            if {*self.doubts, *self._guessed}.intersection(unsure):
                unsure = self._candidates  # a mark that any column proves will do
            self._survey(unsure)
            self._settle()

    def _survey(self, names: Sequence[str]) -> None:
        """Count whole columns, or as much of each as leaves no doubt."""
        names = [name for name in names if name not in self._surveyed]
        self._surveyed.update(names)
        self.census |= {name: Census(self._source.reading.missing) for name in names}
        for block in self._source.blocks() if names else ():
            self._count(block, names)
            names = [name for name in names if not self.census[name].is_settled]
            if not names:
                break

    def _count(self, block: RawBlock, names: Sequence[str]) -> None:
        for name in names:
            self.census[name].add(self._source.column(block, name))

    def _is_open(self, name: str) -> bool:
        return self.census[name].is_open or name in self.doubts or name in self._guessed

    def _settle(self) -> None:
        numeric = (self.census[name] for name in self._candidates)
        proofs = {census.proof for census in numeric if census.proof and census.is_numeric}
        shared = proofs.pop() if len(proofs) == 1 else None
        saved = self._saved
        # The fit's marks hold for tables that are written as the fitted one was.
        alike = self._is_alike and all(
            census.proof in (None, saved[name].decimal) or saved[name].guessed
            for name, census in self.census.items()
            if name in saved and saved[name].decimal
        )
        self.doubts = {}
        for name, census in self.census.items():
            before = saved.get(name, Spelling(flag=True))
            mark, guessed = self._mark(name, shared, before if alike else Spelling())
            flag = before.flag and census.binary
            self.of[name] = Spelling(mark, before.unit or census.unit, flag, guessed)
        self._guessed = {name for name, spelling in self.of.items() if spelling.guessed}

    def _mark(self, name: str, shared: str | None, before: Spelling) -> tuple[str | None, bool]:
        """The decimal mark of a column, and whether it is a guess."""
        census = self.census[name]
        known = self._source.reading.decimal or census.proof
        if before.guessed:
            known = known or shared
            if known != before.decimal and (known or census.whole):
                self.doubts[name] = (
                    f"the fit took the {before.decimal!r} in column {name!r} for a decimal mark, "
                    "and this table suggests that it separates thousands. Fit again with --decimal."
                )
            return before.decimal, not known
        if mark := known or before.decimal or shared:
            return mark, False
        if self._source.separator == "," and "," not in census.doubtful:
            return ".", False
        if not census.doubtful:
            return None, False
        found = cells.quantity(census.doubtful)[0]
        if level := abs(self._levels.get(name, 0)):  # the readings are a factor of 1,000 apart
            return min(found, key=lambda mark: abs(math.log(abs(found[mark]) / level))), False
        if census.whole:
            self.doubts[name] = (
                f"in column {name!r}, {census.doubtful} could be a decimal or have a thousands "
                "separator. Give the decimal mark: --decimal . or --decimal ,"
            )
            return None, False
        # Every number is in doubt by the same factor, which is only a matter of units.
        return "." if "." in census.doubtful else ",", True
