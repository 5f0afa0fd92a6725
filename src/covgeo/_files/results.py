"""Results as CSV that a spreadsheet shows as it was written."""

import codecs
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covgeo._files.atomic import replacing

# What a spreadsheet would run as a formula: these first characters, except in a plain number.
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[+-]?[0-9.,]+([eE][+-]?[0-9]+)?|-inf")
_SPECIAL = r'^[\pC\pZ=+\-@＝＋－＠]|[",\r\n]'  # any other cell is written as it is
_FEW_ROWS = 8
_BLOCK_ROWS = 2**13


def write_csv(
    path: str | os.PathLike[str], header: Sequence[str] | None, rows: Iterable[Iterable[object]]
) -> None:
    """Write `rows`, which may be a generator, whole or not at all. None is an empty cell.

    Text that looks like a formula gets a leading apostrophe. The file is UTF-8, and starts with
    a byte-order mark only if it is not plain ASCII, since Excel would otherwise garble it.
    """
    cells = (list(map(_text, row)) for row in rows)
    blocks = iter(lambda: list(zip(*islice(cells, _BLOCK_ROWS), strict=True)), [])
    write_columns(path, header, blocks)


def write_columns(
    path: str | os.PathLike[str], header: Sequence[str] | None, blocks: Iterable[Sequence[Any]]
) -> None:
    """As `write_csv`, but fast: a block is a list of columns, of text or of NumPy numbers.

    NaN and masked numbers are empty cells.
    """
    plain, names = True, [] if header is None else [[[_text(name)] for name in header]]
    with replacing(path) as draft, tempfile.TemporaryFile(dir=draft.parent) as body:
        for lines in map(csv_lines, chain(names, blocks)):
            plain = plain and lines.isascii()
            body.write(lines)
        body.seek(0)
        with draft.open("wb") as file:
            file.write(b"" if plain else codecs.BOM_UTF8)
            shutil.copyfileobj(body, file)


def csv_lines(columns: Sequence[Any]) -> bytes:
    """The rows of a block as UTF-8. Arrow's own writer would put all text in quotation marks."""
    if len(columns[0]) <= _FEW_ROWS:
        rows = zip(*map(_few_cells, columns), strict=True)
        return "".join(",".join(row) + "\r\n" for row in rows).encode()
    *cells, last = map(_cells, columns)
    last = pc.binary_join_element_wise(last, "\r\n", "", null_handling="replace")
    lines = pc.binary_join_element_wise(*cells, last, ",", null_handling="replace")
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()].to_pybytes()


def _few_cells(column: Any) -> list[str]:
    """As `_cells`, without the calls to Arrow that would take most of a live row's time."""
    if isinstance(column, np.ndarray) and (column.dtype == np.float64 or column.dtype.kind == "i"):
        # In this range Python spells a number as Arrow does, but for the ".0" of a whole one.
        numbers = [None if x != x else x for x in column.tolist()]
        if all(not x or 1e-4 <= abs(x) < 1e10 for x in numbers):
            return ["" if x is None else repr(x).removesuffix(".0") for x in numbers]
    elif isinstance(column, list | tuple) or getattr(column, "dtype", None) == np.dtype(object):
        return [_escaped(cell) if cell else "" for cell in column]
    return [cell or "" for cell in _cells(column).to_pylist()]


def _cells(column: Any) -> pa.Array:
    if isinstance(column, np.ndarray) and column.dtype.kind in "fiu":
        return pa.array(column, from_pandas=True).cast(pa.string())
    if isinstance(column, pa.DictionaryArray):
        return _cells(column.dictionary).take(column.indices)
    cells = pa.array(column, pa.string())
    if (special := pc.match_substring_regex(cells, _SPECIAL).fill_null(False)).true_count:
        escaped = pa.array(map(_escaped, cells.filter(special).to_pylist()), pa.string())
        return pc.replace_with_mask(cells, special, escaped)
    return cells


def _escaped(cell: str) -> str:
    if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        cell = "'" + cell
    return '"' + cell.replace('"', '""') + '"' if re.search(r'[",\r\n]', cell) else cell


def _text(cell: object) -> str:
    """A file name that is not valid Unicode gets a ? for each stray byte."""
    return "" if cell is None else str(cell).encode(errors="replace").decode()


def copied_names(names: Sequence[str], ours: Collection[str]) -> list[str]:
    """The names of columns that are copied beside ours. One that clashes gains "input_"."""

    def unused(name: str) -> str:
        return unused(f"input_{name}") if name in ours or name in names else name

    return [unused(name) if name in ours else name for name in names]
