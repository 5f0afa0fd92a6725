"""Tables as R, NumPy, pandas, loggers, spreadsheets and people write them."""

import csv
import io
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import parquet

from covgeo._files.tables import Reading, Table, sources, text

pytestmark = pytest.mark.filterwarnings("ignore:.* (Read|Line|The table|No header|In column)")

NAMES = ["heat", "light", "gas"]
FRAME = pd.DataFrame(np.random.default_rng(0).normal(20, 2, (60, 3)).round(2), columns=NAMES)


@pytest.fixture(autouse=True)
def small_blocks_in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(sources, "BLOCK_CELLS", 1)  # 256 rows
    monkeypatch.setattr(text, "CHUNK", 4096)
    monkeypatch.chdir(tmp_path)


def text_of(content, path="t.csv"):
    with open(path, "w", newline="", encoding="utf-8") as file:
        file.write(content)
    return path


def holds_the_frame(path, reading=None, frame=FRAME):
    """Check the features of a table, and give its other columns."""
    table = Table(path, reading)
    assert table.features == list(frame)
    values, others = table.read(table.features)
    assert_array_equal(values, frame)
    return others


def streamed(path, reading=None):
    table = Table(path, reading)
    blocks = list(table.blocks(table.features))
    problems = [problem for block in blocks for problem in block.problems.values()]
    return np.concatenate([block.values for block in blocks]), problems


@pytest.mark.parametrize("separator", [",", " ", "\t", ";"])
@pytest.mark.parametrize(
    "index", [range(1, 61), range(900, 0, -15), [f"car {i}" for i in range(60)]]
)
@pytest.mark.parametrize("line", [None, 1])
def test_r_writes_no_name_above_its_row_names(separator, index, line):
    frame = FRAME.set_axis(list(map(str, index)))
    frame.to_csv("t.csv", sep=separator, index_label=False, quoting=csv.QUOTE_NONNUMERIC)
    assert holds_the_frame("t.csv", Reading(header=line)) == {"column_1": list(frame.index)}


def test_a_header_that_lacks_a_measurements_name_is_not_shifted():
    with pytest.raises(ValueError, match="has 2 cells, but the rows have 3"):
        Table(text_of("heat,light\n" + FRAME.to_csv(index=False, header=False)))


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("heat light gas", {}),
        ("heat,light,gas", {}),
        ("heat, light, gas", {"delimiter": ","}),
        ("heat light gas", {"delimiter": ","}),
        ("heat\tlight\tgas", {"delimiter": "\t"}),
        ("heat light gas", {"comments": "#"}),
        ("heat light gas", {"comments": "% "}),
        ("heat   light   gas", {"fmt": "%9.2f"}),
        ("Measured on Monday\nheat light gas", {}),
        ("heat light gas\ndegC lx ppm", {}),
    ],
)
def test_the_comment_sign_of_savetxt_is_no_name(header, options):
    np.savetxt("t.txt", FRAME, header=header, **options)
    holds_the_frame("t.txt")


@pytest.mark.parametrize("comment", ["my data", "readings", "what the three sensors gave today"])
def test_a_comment_that_names_no_columns_is_a_title(comment):
    np.savetxt("t.txt", FRAME, header=comment)
    holds_the_frame("t.txt", frame=FRAME.set_axis(["column_1", "column_2", "column_3"], axis=1))


def test_a_number_sign_can_name_a_counter():
    FRAME.rename_axis("#").to_csv("t.txt", sep=" ")
    assert list(holds_the_frame("t.txt")) == ["#"]


@pytest.mark.parametrize("writer", ["csv", "excel", "parquet"])
@pytest.mark.parametrize(
    "index",
    [
        pd.Index(np.random.default_rng(0).choice(10**6, 60)),
        pd.Index(np.arange(60) % 7),
        pd.Index(np.linspace(0, 1, 60) ** 2),
        pd.Index(np.random.default_rng(0).permutation(90)[:60], name="sample"),
        pd.Index(np.arange(60) * 10 + 1000, name="sample"),
        pd.MultiIndex.from_product([[3, 1, 2], range(20)]),
    ],
)
def test_the_index_of_pandas_is_no_measurement(writer, index):
    path = {"csv": "t.csv", "excel": "t.xlsx", "parquet": "t.parquet"}[writer]
    getattr(FRAME.set_axis(index), f"to_{writer}")(path)
    assert len(holds_the_frame(path)) == index.nlevels


def test_parquet_declares_its_index_whatever_that_holds():
    FRAME.set_index("heat").to_parquet("t.parquet")
    assert Table("t.parquet").unused == {"heat": "an index"}


def test_whole_measurements_in_the_first_column_are_no_index(rng):
    frame = FRAME.assign(heat=np.sort(rng.choice(10**5, 60, replace=False)))
    frame.to_csv("t.csv", index=False)
    holds_the_frame("t.csv", frame=frame)


def test_a_loggers_four_lines_of_header_give_its_names():
    header = (
        '"TOA5","station","CR1000","4711","CR1000.Std.32","CPU:met.CR1","2209","minute"\n'
        '"TIMESTAMP","RECORD","heat","light","gas"\n"TS","RN","Deg C","lx","ppm"\n'
        '"","","Avg","Avg","Smp"\n'
    )
    times = pd.date_range("2024-03-01", periods=60, freq="min").astype(str)
    frame = FRAME.set_axis(pd.MultiIndex.from_arrays([times, np.arange(60) % 45]))
    holds_the_frame(text_of(header + frame.to_csv(header=False, quoting=csv.QUOTE_NONNUMERIC)))


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize("marked", [[5, 30], [0], [599], [250, 255, 256, 300], range(1, 600)])
@pytest.mark.parametrize("places", [[0], [3], [0, 1], [0, 4]])
@pytest.mark.slow
def test_ditto_marks_lose_no_row(separator, marked, places):
    frame = pd.concat([FRAME] * 10, ignore_index=True)
    table, notes = frame.copy(), np.where(frame.index.isin(marked), '"', "ok").tolist()
    for place in places:
        table.insert(place, f"note{place}", notes)
    rows = [table.columns, *table.astype(str).to_numpy()]
    others = holds_the_frame(text_of("\n".join(map(separator.join, rows))), frame=frame)
    assert list(others.values()) == [notes] * len(places)


@pytest.mark.parametrize("place", [0, 1, 3])
@pytest.mark.parametrize(
    "note", ["one\ntwo", '\n\n"a", b\n', "a, b, c, d\ne, f, g, h", ",", '5" pipe']
)
@pytest.mark.slow
def test_a_quoted_cell_may_hold_anything_even_across_blocks(place, note):
    frame = pd.concat([FRAME] * 10, ignore_index=True)
    table, notes = frame.copy(), [note if i in (7, 254, 255, 599) else "ok" for i in range(600)]
    table.insert(place, "note", notes)
    table.to_csv("t.csv", index=False)
    assert holds_the_frame("t.csv", frame=frame) == {"note": [each.strip() for each in notes]}
    with open("t.csv", "a") as file:
        file.write(",,,,1\n")
    line = 602 + 4 * note.count("\n")
    assert streamed("t.csv")[1][0].startswith(f"row 601 (line {line})")


def test_a_row_whose_cells_may_have_moved_gives_no_numbers():
    rows = FRAME.to_csv(index=False, sep=" ") + "21.25 22.25\n1.5 2.5 3.5 4.5\n"
    values, problems = streamed(text_of(rows))
    assert np.isnan(values[60:]).all()
    assert "fewer cells" in problems[0] and "more cells" in problems[1]


@pytest.mark.parametrize("writer", ["csv", "semicolons", "excel", "parquet", "float32"])
def test_missing_codes_become_gaps(writer):
    frame = FRAME.astype(np.float32 if writer == "float32" else float)
    frame.iloc[3, 0], frame.iloc[5, 2] = frame.dtypes.iloc[0].type([-999.9, 9999])
    path = {"excel": "t.xlsx", "parquet": "t.parquet", "float32": "t.parquet"}.get(writer, "t.csv")
    write = {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}[path[2:]]
    write(path, index=False, **({"sep": ";", "decimal": ","} if writer == "semicolons" else {}))
    values, problems = streamed(path, Reading(missing=["-999.9", "9999"]))
    assert np.argwhere(np.isnan(values)).tolist() == [[3, 0], [5, 2]]
    assert all("has the missing code" in problem for problem in problems)


def test_a_column_that_is_mostly_a_missing_word_is_still_used():
    FRAME.astype(object).assign(gas=["off"] * 40 + [*FRAME.gas[40:]]).to_csv("t.csv", index=False)
    assert np.isnan(streamed("t.csv")[0][:, 2]).sum() == 40
    assert np.isnan(streamed("t.csv", Reading(missing=["off"]))[0][:, 2]).sum() == 40


def test_a_folder_of_parquet_parts_is_one_table_in_their_order(tmp_path):
    (tmp_path / "t").mkdir()
    for part in range(12):
        rows = FRAME[5 * part : 5 * part + 5]
        rows[NAMES[::-1] if part == 3 else NAMES].to_parquet(f"t/part.{part}.parquet")
    (tmp_path / "t/_SUCCESS").touch()
    (tmp_path / "t/.part.0.parquet").touch()
    holds_the_frame("t")
    FRAME.assign(more=1).to_parquet("t/part.12.parquet")
    with pytest.raises(ValueError, match=r"part\.12\.parquet has other columns"):
        streamed("t")


def test_partitions_of_a_folder_become_a_column():
    sites = ["a b"] * 30 + ["c"] * 30
    FRAME.assign(site=sites, year=2024).to_parquet("t", partition_cols=["year", "site"])
    assert holds_the_frame("t") == {"year": ["2024"] * 60, "site": sites}


@pytest.mark.parametrize(
    "kind", [pa.date32(), pa.date64(), pa.timestamp("s"), pa.timestamp("ms", "UTC")]
)
def test_a_date_beyond_pythons_range_does_not_stop_a_parquet_file(kind):
    far = 2**31 - 1 if kind == pa.date32() else 86_400_000 * 10**7
    parquet.write_table(pa.table(FRAME).append_column("until", pa.array([far] * 60, kind)), "t.pq")
    assert list(holds_the_frame("t.pq")) == ["until"]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_standard_input_is_told_by_its_first_bytes(suffix, monkeypatch, tmp_path):
    write = {"csv": FRAME.to_csv, "xlsx": FRAME.to_excel, "parquet": FRAME.to_parquet}[suffix]
    write(path := tmp_path / f"t.{suffix}")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    holds_the_frame("-")


def edited_workbook(*replacements):
    FRAME.to_excel("plain.xlsx", index=False)
    with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile("t.xlsx", "w") as edited:
        members = {name: plain.read(name).decode() for name in plain.namelist()}
        for old, new in replacements:
            assert any(old in xml for xml in members.values())
            members = {name: xml.replace(old, new) for name, xml in members.items()}
        for name, xml in members.items():
            edited.writestr(name, xml)
    return "t.xlsx"


def test_a_strict_open_xml_workbook_is_read():
    usual, strict = "schemas.openxmlformats.org/{}/2006/{}", "purl.oclc.org/ooxml/{}/{}"
    parts = ("spreadsheetml", "main"), ("officeDocument", "relationships")
    holds_the_frame(edited_workbook(*((usual.format(*p), strict.format(*p)) for p in parts)))


def test_styles_do_not_matter_to_a_workbook():
    far = "".join(f'<row r="{i}"><c r="XFD{i}" s="0"/></row>' for i in range(100, 5000))
    edits = ("</fills>", "<fill/></fills>"), ("</sheetData>", far + "</sheetData>")
    holds_the_frame(edited_workbook(*edits))


@pytest.mark.parametrize("cell", ["A2000000000", "XFD1048576"])
def test_a_workbook_with_a_cell_far_from_the_table_is_refused(cell):
    row = f'<row r="{cell.lstrip("AXFD")}"><c r="{cell}"><v>1</v></c></row></sheetData>'
    with pytest.raises(ValueError, match="limit for that is ten million cells"):
        Table(edited_workbook(("</sheetData>", row)))


def test_a_workbook_keeps_its_error_cells_ids_and_numbers_typed_as_text():
    book = openpyxl.Workbook()
    for row in ["id", "a", "b"], [7, 1.234, "2,5"], ["#N/A"] * 3, [8, "0,5", 3], [9, 2.5, 4]:
        book.active.append(row)
    book.save("t.xlsx")
    [block] = Table("t.xlsx").blocks(["a", "b"], ["id"])
    assert_array_equal(block.values, [[1.234, 2.5], [np.nan] * 2, [0.5, 3], [2.5, 4]])
    assert block.text == [["7", "#N/A", "8", "9"]]


def test_a_line_of_too_many_columns_is_refused():
    with pytest.raises(ValueError, match="over 250,000 columns"):
        Table(text_of("1.5," * 300_000))


def test_a_table_that_is_one_long_line_is_refused():
    with pytest.raises(ValueError, match="one line of 240,000 cells"):
        Table(text_of(",".join(["1.5"] * 240_000)))
