"""Input past a limit is refused, and a file that cannot be written is named."""

import errno
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from covgeo._files.atomic import check_writable, replacing
from covgeo._files.results import write_columns
from covgeo._files.tables import Table


@pytest.fixture(autouse=True)
def in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def read(path):
    table = Table(path)
    return list(table.blocks(table.features))


@pytest.mark.parametrize("rows", [0, 20])
@pytest.mark.parametrize("cells", ["1.5,", "word"])
@pytest.mark.slow
def test_a_huge_line_or_cell_is_refused(rows, cells):
    Path("t.csv").write_text("a,b\n1.5,2.5\n" * rows + cells * 5_000_000 + "\n")
    with pytest.raises(ValueError, match="a line is over 16,777,216 characters"):
        read("t.csv")


def test_a_quoted_cell_of_too_many_lines_is_refused():
    Path("t.csv").write_text("a,b,c\n" + "1.5,2.5,x\n" * 3000 + '1,2,"' + "word\n" * 2000 + '"')
    with pytest.raises(ValueError, match="goes on for over 1,000 lines"):
        read("t.csv")


def workbook(**members):
    pd.DataFrame({"a": [1.5]}).to_excel("plain.xlsx", index=False)
    with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile("t.xlsx", "w", 8, True, 1) as book:
        own = {name: plain.read(name) for name in plain.namelist()}
        for name, xml in (own | {f"xl/{k}.xml": v for k, v in members.items()}).items():
            book.writestr(name, xml)
    return "t.xlsx"


def test_a_workbook_that_unpacks_hugely_is_refused():
    with pytest.raises(ValueError, match="unpacks to 60 MB"):
        read(workbook(styles=b" " * 60_000_000))


def test_a_workbook_that_repeats_a_long_text_is_refused():
    cells = "".join(f'<row><c r="A{i}" t="s"><v>0</v></c></row>' for i in range(1, 10_000))
    members = {"sharedStrings": f"<sst><si><t>{'x' * 30_000}</t></si></sst>"}
    with pytest.raises(ValueError, match="repeats texts to over 256 MB"):
        read(workbook(**members, **{"worksheets/sheet1": f"<sheetData>{cells}</sheetData>"}))


def test_parquet_that_unpacks_hugely_is_refused():
    parquet.write_table(pa.table({"a": np.zeros(11_000_000, np.int8)}), "t.parquet")
    with pytest.raises(ValueError, match="unpack to 11,000,000 cells"):
        read("t.parquet")


def test_parquet_that_repeats_a_long_text_is_refused():
    note = pa.DictionaryArray.from_arrays(np.zeros(1000, np.int32), ["x" * 10**6])
    parquet.write_table(pa.table({"a": np.ones(1000), "note": note}), "t.pq", store_schema=False)
    with pytest.raises(ValueError, match="hold over 64 MB"):
        read("t.pq")


def test_a_full_disk_names_the_output_and_leaves_no_draft():
    def blocks():
        yield [["1"]]
        raise OSError(errno.ENOSPC, "No space left on device")

    full = pytest.raises(OSError, match=r"^Cannot write s\.csv: No space left on device\.$")
    with full, replacing("s.csv") as draft:
        write_columns(draft, ["a"], blocks())
    assert not list(Path().iterdir())


def test_an_output_that_excel_holds_is_noticed_before_the_work(monkeypatch):
    def shared(path, mode):
        raise PermissionError(errno.EACCES, "Permission denied", str(path))

    Path("s.csv").touch()
    monkeypatch.setattr(Path, "open", shared)  # as on Windows, where os.access allows it
    with pytest.raises(PermissionError, match=r"s\.csv: it is open in another program"):
        check_writable("s.csv")
