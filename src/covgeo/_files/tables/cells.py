"""What one cell holds. Cells are text, or the numbers, dates and None of a typed file."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Column: TypeAlias = pa.Array | np.ndarray  # much text in Arrow, and any other cells in NumPy

FEW = 32  # cells, up to which Python is quicker than a call to Arrow
FLAGS = {"on": 1.0, "off": 0.0, "true": 1.0, "false": 0.0}
TIME = re.compile(r"\d:\d\d|(?<![\d.,])\d{1,4}([-/.])(\d\d?|[A-Za-z]{3})\1(\d\d?|\d{4})(?![\d.,])")

_LONGEST_NUMBER = 400  # characters: 1e308, written out
_MISSING = re.compile(r"|-+|[.?—–]|#?n/?a|<na>|[+-]?nan|nat|null|none|#[\w/]+[!?]", re.IGNORECASE)
_PLAIN = {mark: rf"^[+-]?[0-9]+([{mark}][0-9]*)?([eE][+-]?[0-9]+)?$" for mark in ".,"}
_IS_PLAIN = {mark: re.compile(pattern).match for mark, pattern in _PLAIN.items()}
_USUAL = re.compile(r"-?\d+\.(\d\d?|\d{4,})")  # it cannot be a separator of thousands
_CURRENCY = re.compile(r"^([-+(]?)(?:[A-Z]{0,2}[$€£¥₹]|USD|EUR|CHF|GBP) ?| ?[$€£¥₹]$")
_AS_TEXT = re.compile(r"""^(?:'|=")(.*?)['"]?$""")  # so that a spreadsheet leaves it as it is
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")  # as accountants write it
_WITH_UNIT = re.compile(  # such as L/min, 1/min, [Pa], deg C or % RH
    r"(.{0,40}?\d)\s*((?![eE][+-]?\d)(?:(?:deg\w*|[%°]|in|mm) )?"
    r"[\[(]?(?:[^\W\d_]|[°℃℉%‰]|(?<=[ \[(])1/)\S{0,11})"
)
_PREFIXES = {"µ": 1e-6, "μ": 1e-6, "m": 1e-3, "": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}


def _notation(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+"
    digits = rf"(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"([+-]?(?:{digits})(?:[eE][+-]?\d+)?)( ?%)?")


_NOTATIONS = {".": _notation(".", ","), ",": _notation(",", ".")}
_TO_PLAIN = {".": str.maketrans("", "", ", '’"), ",": str.maketrans(",", ".", ". '’")}


def text(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()


def key(name: Any) -> str:
    """What the spellings of one name share."""
    return " ".join(unicodedata.normalize("NFKC", text(name)).casefold().lstrip("#").split())


def is_missing(cell: Any) -> bool:
    return _MISSING.fullmatch(text(cell)) is not None


def readings(cell: Any) -> dict[str, float]:
    """The cell's value under each decimal mark that makes it a number.

    >>> readings("1,5"), readings("1,234"), readings("(12)"), readings("1.2.3")
    ({',': 1.5}, {'.': 1234.0, ',': 1.234}, {'.': -12.0, ',': -12.0}, {})
    """
    if not isinstance(cell, str):
        real = type(cell) in (float, int, Decimal, np.longdouble) and math.isfinite(cell)
        return dict.fromkeys(".,", float(cell)) if real else {}
    if len(cell := cell.strip()) > _LONGEST_NUMBER:
        return {}
    if _USUAL.fullmatch(cell):
        return {".": float(cell)}
    spelling = unicodedata.normalize("NFKC", cell).replace("−", "-")
    spelling = _CURRENCY.sub(r"\1", _AS_TEXT.sub(r"\1", spelling))
    if negative := _NEGATIVE.fullmatch(spelling):
        spelling = "-" + (negative[1] or negative[2])
    return {
        mark: float(match[1].translate(_TO_PLAIN[mark])) / (100 if match[2] else 1)
        for mark, notation in _NOTATIONS.items()
        if (match := notation.fullmatch(spelling))
    }


def number(cell: Any, decimal: str | None) -> float:
    """The cell's value, or NaN. Without a decimal mark, only a cell with one reading has one."""
    found = readings(cell)
    if decimal is not None:
        return found.get(decimal, math.nan)
    values = set(found.values())
    return values.pop() if len(values) == 1 else math.nan


def quantity(cell: Any) -> tuple[dict[str, float], str]:
    """The `readings` of a cell that may end in a unit, and that unit.

    >>> quantity("40.10 L/min")
    ({'.': 40.1}, 'L/min')
    """
    if (found := readings(cell)) or not (parts := _WITH_UNIT.fullmatch(text(cell))):
        return found, ""
    return readings(parts[1]), parts[2]


def is_reading(cell: Any) -> bool:
    """Whether a cell is a number, with or without a unit, or a flag such as ON."""
    return bool(quantity(cell)[0]) or text(cell).lower() in FLAGS


def mostly(column: Iterable[Any], test: Callable[[Any], object]) -> bool:
    """Whether at least half of the filled cells pass a test."""
    found = [bool(test(cell)) for cell in column if not is_missing(cell)]
    return 2 * sum(found) >= len(found) > 0


def counts(column: Sequence[Any]) -> bool:
    """Whether ten cells or more number their rows, as 1, 2, 3 do."""
    first = number(column[0], ".")
    return len(column) >= 10 and all(number(c, ".") == first + i for i, c in enumerate(column))


def conversion(unit: str, into: str) -> float:
    """The factor between units that differ by a prefix at most, as kW and W do. Else NaN."""
    for prefix, size in _PREFIXES.items():
        base = unit.removeprefix(prefix)
        if base and unit.startswith(prefix) and into in (other + base for other in _PREFIXES):
            return size / _PREFIXES[into.removesuffix(base)]
    return math.nan


@dataclass(frozen=True)
class Spelling:
    """How a column writes its numbers."""

    decimal: str | None = None  # without one, only whole numbers can be read
    unit: str = ""
    flag: bool = False  # whether ON is 1 and OFF is 0. Among other numbers, they are gaps
    guessed: bool = False  # whether the decimal mark might separate thousands

    def value(self, cell: Any) -> float:
        if type(cell) is float:
            return cell
        if self.decimal and type(cell) is str and _IS_PLAIN[self.decimal](cell):
            return float(cell.replace(",", "."))
        found, unit = quantity(cell)
        if not found:
            return FLAGS.get(text(cell).lower(), math.nan) if self.flag else math.nan
        if self.decimal is None and found.get(".") != found.get(","):
            return math.nan
        factor = conversion(unit, self.unit) if unit else 1.0
        return found.get(self.decimal or ".", math.nan) * factor

    def values(self, column: Column) -> np.ndarray:
        """The `value` of each cell. Arrow converts the plain ones, and Python only the others."""
        if isinstance(column, np.ndarray):
            typed = column.dtype.kind in "fiub"
            return column if typed else np.array(list(map(self.value, listed(column))), float)
        pointed = column
        if self.decimal != ".":  # the cast must fail on a mark that is not ours
            pointed = translated(column, b",.", b".x" if self.decimal else b"xx")
        with suppress(pa.ArrowInvalid):
            return pointed.cast(pa.float64()).to_numpy(zero_copy_only=False)
        plain = pc.match_substring_regex(pointed := pc.ascii_trim_whitespace(pointed), _PLAIN["."])
        values = np.array(pc.if_else(plain, pointed, "nan").cast(pa.float64()))
        others = pc.invert(plain).fill_null(False)
        rest = column.filter(others).dictionary_encode()
        distinct = np.array(list(map(self.value, rest.dictionary.to_pylist())), float)
        values[np.array(others)] = distinct[rest.indices.to_numpy()]
        return values


def translated(column: pa.Array, old: bytes, new: bytes) -> pa.Array:
    """With some ASCII characters exchanged, at the speed of a copy."""
    valid, offsets, data = column.buffers()
    data = pa.py_buffer(data.to_pybytes().translate(bytes.maketrans(old, new)))
    return pa.Array.from_buffers(
        column.type, len(column), [valid, offsets, data], -1, column.offset
    )


def listed(column: Column) -> list[Any]:
    """The cells as Python's numbers where they are typed so, and else as text."""
    typed = isinstance(column, np.ndarray) and column.dtype.kind in "fiuO"
    return column.tolist() if typed else texts(column)


def texts(column: Column) -> list[str]:
    if isinstance(column, np.ndarray):
        return list(map(text, column))
    return pc.utf8_trim_whitespace(column.fill_null("")).to_numpy(zero_copy_only=False).tolist()
