"""The formats whose cells have types: xlsx, Parquet and .npy."""

import functools
import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet, types

from covgeo._errors import needs_extra
from covgeo._files.tables.cells import Column, readings, text
from covgeo._files.tables.headers import Headers
from covgeo._files.tables.outline import RawRow
from covgeo._files.tables.reading import Reading
from covgeo._files.tables.sources import RawBlock, TableSource, cells_of

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)><(?!/)')
_SHARED_TEXT = re.compile(rb' t="s"[^>]*><(?:\w+:)?v>(\d+)')
_PARQUET = ".parquet", ".parq", ".pq"
_MOST_TEXT = 2**28  # bytes that repeats of one text may grow to, in a sheet or a block of Parquet


class _Workbook(TableSource):
    def __init__(self, path: Path, name: Path, reading: Reading, needs: Sequence[str]) -> None:
        super().__init__(path, name, reading)
        sheets, chosen, sheet = self._sheet()
        if len(sheets) > 1 and not reading.sheet:
            self.remark(f"Read sheet {chosen!r} of {len(sheets)}. For another: --sheet.")
        self._lay_out(self._top(_rows(sheet)), needs)

    def _sheet(self) -> tuple[list[str], str, Any]:
        return _load_sheet(self.path, self.reading.sheet, self.path.stat().st_ctime_ns)

    def _blocks(self) -> Iterator[RawBlock]:
        below = (row for row in _rows(self._sheet()[2]) if row.line >= self.first_line)
        headers = Headers(self)
        rows = map(headers.arranged, filter(headers.is_data, below))
        while some := list(islice(rows, self.block_rows)):
            yield cells_of(some, self.width, {})


@functools.lru_cache(maxsize=1)  # a sheet is loaded whole, and gone through several times
def _load_sheet(path: Path, wanted: str | None, version: int) -> tuple[list[str], str, Any]:
    """The names of all sheets, and the name and cells of `wanted`, or of the first with numbers."""
    with needs_extra("excel", "Reading xlsx"):
        import python_calamine as calamine
    try:
        book = calamine.CalamineWorkbook.from_filelike(_unpacked(path))
        names, visible = book.sheet_names, calamine.SheetVisibleEnum.Visible
        if wanted and wanted not in names:
            raise ValueError(f"it has no sheet {wanted!r}, only {', '.join(names)}.")
        shown = [each.name for each in book.sheets_metadata if each.visible == visible]
        for name in [wanted] if wanted else shown:
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            top = islice((cells for cells in sheet.iter_rows() if any(c != "" for c in cells)), 100)
            if wanted or sum(any(map(readings, cells)) for cells in top) >= 5:
                return names, name, sheet
        return names, names[0], book.get_sheet_by_index(0, load_merged_cells=False)
    except (calamine.CalamineError, zipfile.BadZipFile, zlib.error, IndexError) as error:
        raise ValueError(f"it is not a whole xlsx workbook ({error}).") from None


def _unpacked(path: Path) -> io.BytesIO:
    """Calamine would blank errors such as #N/A, and fill all the space up to the last cell."""
    with zipfile.ZipFile(path) as packed, zipfile.ZipFile(copy := io.BytesIO(), "w") as plain:
        size = sum(member.file_size for member in packed.infolist())
        if size > min(2e9, max(5e7, 50 * path.stat().st_size)):  # real ones grow about tenfold
            raise ValueError(
                f"it unpacks to {size / 1e6:,.0f} MB. The limit is 2 GB, and 50 times its own "
                "size. Save it as CSV."
            )
        shared = b"".join(packed.read(n) for n in packed.namelist() if "sharedStrings" in n)
        lengths = dict(enumerate(map(len, re.split(rb"</(?:\w+:)?si>", shared))))
        for name in packed.namelist():
            xml = packed.read(name)
            if sum(lengths.get(int(cell[1]), 0) for cell in _SHARED_TEXT.finditer(xml)) > max(
                _MOST_TEXT, 2 * len(xml)
            ):
                raise ValueError("a sheet repeats texts to over 256 MB, the limit. Delete them.")
            ends = {cell[1]: cell[2] for cell in _FILLED_CELL.finditer(xml)}
            right = max(ends, key=lambda letters: (len(letters), letters), default=b"")
            width = sum((letter - 64) * 26**i for i, letter in enumerate(reversed(right)))
            if width * (last := max(map(int, ends.values()), default=0)) > max(1e7, len(xml)):
                raise ValueError(
                    f"a sheet reaches column {right.decode()} and row {last:,} but is mostly "
                    "empty. The limit for that is ten million cells. Delete the stray ones."
                )
            plain.writestr(name, xml.replace(b' t="e"', b' t="str"'))
    copy.seek(0)
    return copy


def _rows(sheet: Any) -> Iterator[RawRow]:
    indent = [""] * (sheet.start or (0, 0))[1]
    for line, cells in enumerate(sheet.iter_rows(), 1):
        # A workbook stores the id 7 as 7.0.
        whole = (int(c) if type(c) is float and abs(c) < 1e16 and c % 1 == 0 else c for c in cells)
        yield RawRow(line, [*indent, *whole])


class _Parquet(TableSource):
    """One file, or the parts in a folder. Folders named as in `site=north` add a column."""

    def __init__(self, path: Path, name: Path, reading: Reading) -> None:
        from pyarrow import dataset

        super().__init__(path, name, reading)
        found = (p for p in path.rglob("*") if p.suffix.lower() in (*_PARQUET, "") and p.is_file())
        parts = [p for p in found if not re.search(r"(^|/)[._]", p.relative_to(path).as_posix())]
        parts.sort(key=lambda part: re.sub(r"\d+", lambda n: n[0].zfill(20), str(part)))
        if path.is_dir() and not parts:
            raise ValueError("it is a folder without Parquet files. Name the tables in it.")
        whole = dataset.dataset(
            [part.as_posix() for part in parts or [path]],
            partitioning="hive",
            partition_base_dir=(path if parts else path.parent).as_posix(),
        )
        self._parts = {
            part.path: dataset.get_partition_keys(part.partition_expression)
            for part in whole.get_fragments()
        }
        self.header, self.width = whole.schema.names, len(whole.schema)
        pandas = whole.schema.pandas_metadata or {}
        indices = (name for name in pandas.get("index_columns", ()) if isinstance(name, str))
        self.index = [*indices, *next(iter(self._parts.values()))]
        kinds = {each["field_name"]: str(each["numpy_type"]) for each in pandas.get("columns", ())}
        self._periods = {name: kind for name, kind in kinds.items() if kind.startswith("period[")}

    def _blocks(self) -> Iterator[RawBlock]:
        header = list(self.header or ())
        for part, keys in self._parts.items():
            schema = parquet.read_schema(part)
            if {*schema.names, *keys} != {*header}:
                raise ValueError(f"{part} has other columns than {next(iter(self._parts))}.")
            # Without a buffer a whole column is read at once. With a small one, a page is.
            # Text stays coded until its size is known.
            with parquet.ParquetFile(
                part, buffer_size=2**10, pre_buffer=False, read_dictionary=schema.names
            ) as file:
                _check_growth(file.metadata, Path(part).stat().st_size)
                for batch in file.iter_batches(self.block_rows, use_threads=False):
                    for key in keys.keys() - schema.names:
                        batch = batch.append_column(key, pa.repeat(text(keys[key]), len(batch)))
                    batch = batch if batch.schema.names == header else batch.select(header)
                    pairs = zip(batch.columns, map(self._periods.get, header), strict=True)
                    yield RawBlock([_column(*pair) for pair in pairs])


def _check_growth(file: parquet.FileMetaData, size: int) -> None:
    groups = map(file.row_group, range(file.num_row_groups))
    chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
    cells = sum(chunk.num_values for chunk in chunks)
    unpacked = sum(chunk.total_uncompressed_size for chunk in chunks)
    if cells > max(1e7, 100 * size) or unpacked > max(5e7, 100 * size):
        raise ValueError(
            f"its {size:,} bytes unpack to {cells:,} cells and {unpacked:,} bytes. "
            "The limit is 100 of either for each byte."
        )


def _column(cells: pa.Array, period: str | None) -> Column:
    if period:  # pandas stores a month, say, as its count from 1970
        import pandas as pd

        ordinals = getattr(cells, "storage", cells).fill_null(pd.NaT.value).to_numpy()
        return np.array(pd.PeriodIndex.from_ordinals(ordinals, freq=period[7:-1]), object)
    if types.is_dictionary(cells.type):
        if not types.is_primitive(cells.type.value_type):
            sizes = pc.binary_length(cells.dictionary).take(cells.indices)
            if (pc.sum(sizes).as_py() or 0) > _MOST_TEXT // 4:
                raise ValueError(f"{len(cells):,} cells of a column hold over 64 MB, the limit.")
        cells = cells.dictionary_decode()
    kind = cells.type
    if types.is_floating(kind) or (types.is_integer(kind) and not cells.null_count):
        return cells.to_numpy(zero_copy_only=False)
    if types.is_timestamp(kind) and not kind.tz:
        return pc.replace_substring_regex(cells.cast(pa.string()), r"\.0+$", "").fill_null("")
    if not (types.is_integer(kind) or kind in (pa.string(), pa.large_string())):
        with suppress(OverflowError, ValueError):  # Python has no date beyond the year 9999
            return np.fromiter(cells.to_pylist(), object, len(cells))
    return cells.cast(pa.string()).fill_null("")


class _Array(TableSource):
    def __init__(self, path: Path, name: Path, reading: Reading) -> None:
        super().__init__(path, name, reading)
        array = np.lib.format.open_memmap(path, "r")
        self.header, self._length = array.dtype.names, (*array.shape, 0)[0]
        if array.ndim not in ([1] if self.header else [1, 2]):
            raise ValueError(f"its shape is {array.shape}, and a table's is (rows, columns).")
        self.width = len(self.header) if self.header else (*array.shape, 1)[1]

    def _blocks(self) -> Iterator[RawBlock]:
        for start in range(0, self._length, size := self.block_rows):
            # Mapped anew each time, or the pages that were read would stay in memory.
            rows = np.array(np.lib.format.open_memmap(self.path, "r")[start : start + size])
            yield RawBlock(
                [rows[name] for name in self.header or ()] or [*rows.reshape(len(rows), -1).T]
            )


def typed_source(
    path: Path, name: Path, reading: Reading, needs: Sequence[str]
) -> TableSource | None:
    """None for text, which is whatever has no other format's suffix."""
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in _PARQUET:
        return _Parquet(path, name, reading)
    if suffix in (".xlsx", ".xlsm"):
        return _Workbook(path, name, reading, needs)
    return _Array(path, name, reading) if suffix == ".npy" else None
