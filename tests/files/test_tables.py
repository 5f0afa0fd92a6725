import datetime
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from covgeo._files.tables import Reading, Table, sources, text
from covgeo._findings import listening

pytestmark = pytest.mark.filterwarnings("ignore:.* (Read|Line|The table|No header|In column)")

NAMES = ["heat", "load", "count"]
VALUES = np.column_stack(
    [
        np.random.default_rng(0).normal(0, 2, 30).round(2),
        np.random.default_rng(1).normal(50_000, 900, 30).round(1),
        np.random.default_rng(2).integers(500, 5000, 30),
    ]
)


def lines(separator=",", spell="{:.12g}".format, names=NAMES):
    rows = [[f"s{i}", *map(spell, row)] for i, row in enumerate(VALUES)]
    return [separator.join(row) for row in [["site", *names], *rows]]


def comma(value):
    return f"{value:.12g}".replace(".", ",")


def continental(value):
    return f"{value:,.12g}".translate(str.maketrans(".,", ",."))


@pytest.fixture
def saved(tmp_path):
    def save(rows, encoding="utf-8", end="\n", name="table.csv"):
        (tmp_path / name).write_bytes((end.join(rows) + end).encode(encoding))
        return tmp_path / name

    return save


def read_table(path, reading=None):
    table = Table(path, reading)
    values, others = table.read(table.features)
    return SimpleNamespace(names=table.features, values=values, text=others)


def remarks(path):
    found = []
    with listening(found.append):
        read_table(path)
    return [finding.message.removeprefix(f"{path}: ") for finding in found]


def problems(path):
    table = Table(path)
    return [why for block in table.blocks(table.features) for why in block.problems.values()]


SPELLINGS = {
    "clean": lines(),
    "tabs": lines("\t"),
    "bars": lines("|"),
    "aligned with spaces": lines("   "),
    "space after the comma": lines(", "),
    "semicolons": lines(";"),
    "decimal commas": lines(";", comma),
    "quoted decimal commas": lines(",", lambda value: f'"{comma(value)}"'),
    "thousands commas": lines(",", '"{:,.12g}"'.format),
    "thousands points": lines(";", continental),
    "thousands spaces": lines(";", lambda value: continental(value).replace(".", "\xa0")),
    "exponents": lines(",", "{:.10E}".format),
    "typographic minus": lines(",", lambda value: f"{value:.12g}".replace("-", "−")),
    "accounting": lines(",", lambda value: f"(${-value})" if value < 0 else f"${value}"),
    "title": ["Plant 7, week 12", "", *lines()],
    "title without a gap": ["Plant 7", *lines()],
    "title with commas": ["Plant 7, week 12, night shift, line 2, as measured", *lines()],
    "title as wide as the table": ["Plant,week,shift,line", "", *lines()],
    "long preamble": [*(f"setting {i} is on" for i in range(90)), *lines()],
    "padded title": ["Plant 7;;;", ";;;", *lines(";", comma)],
    "export details": ["Exported,2024-01-31", "Rows,30", *lines()],
    "groups above the names": [",inside,,outside", *lines()],
    "separator hint": ["sep=;", *lines(";")],
    "empty rows": ["", *lines()[:5], "", " ", ",,,", *lines()[5:], ",,,", ""],
    "trailing separators": [line + "," for line in lines()],
    "trailing separators in the data": [lines()[0], *(line + "," for line in lines()[1:])],
    "indented by a column": ["," + line for line in lines()],
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_table_reads_the_same_however_it_was_saved(saved, spelling):
    table = read_table(saved(SPELLINGS[spelling]))
    assert table.names == NAMES
    assert_array_equal(table.values, VALUES)
    assert table.text["site"] == [f"s{i}" for i in range(30)]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("utf-8", ["温度", "Größe", "°C"]),
        ("utf-8-sig", ["温度", "Größe", "°C"]),
        ("utf-16", ["温度", "Größe", "°C"]),
        ("utf-8", ["α", "°C", "€"]),
        ("gb18030", ["温度", "压力", "流量"]),
        ("gb18030", ["温度(℃)", "相对湿度", "PM2.5浓度"]),
        ("cp1252", ["Température", "Größe", "Humidité"]),
        ("cp1252", ["Temp °C", "Preis €", "µm"]),
    ],
)
def test_names_survive_every_encoding_and_line_end(saved, encoding, names, end):
    table = read_table(saved(lines(";", comma, names), encoding, end))
    assert (table.names, list(table.text)) == (names, ["site"])
    assert_array_equal(table.values, VALUES)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gb18030"])
def test_a_character_may_be_cut_by_the_end_of_a_chunk(saved, encoding):
    rows = [f"{'北京上海广州深圳' * 20},{i % 7}.5" for i in range(7000)]
    table = read_table(saved(["城市,温度", *rows], encoding))
    assert (table.names, len(table.values)) == (["温度"], 7000)


@pytest.mark.parametrize("names", [["Höhe", "Länge", "Größe"], ["Temp °C", "flow", "head"]])
def test_western_names_are_not_taken_for_chinese(saved, names):
    path = saved(lines(names=names), "cp1252")
    assert read_table(path).names == names
    assert remarks(path) == ["Read as cp1252. If names look wrong: --encoding."]


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ["flow m³/h", "area m²", "Ø mm"]),
        ("cp1250", ["Ciśnienie", "Przepływ", "Wilgotność"]),
        ("cp1251", ["Вода", "Темп", "Расход"]),
        ("cp949", ["온도", "압력", "유량"]),
    ],
)
def test_a_doubtful_code_page_is_asked_for_and_a_model_remembers_it(saved, encoding, names):
    path = saved(lines(names=names), encoding)
    with pytest.raises(ValueError, match=r"not utf-8 text\. .* give its --encoding"):
        Table(path)
    fitted = Table(path, Reading(encoding)).reading
    assert Table(path, fitted=fitted).features == names
    assert Table(saved(lines(names=names), "utf-8"), fitted=fitted).features == names


def test_a_late_byte_of_another_encoding_asks_for_the_encoding(saved):
    path = saved(["site,x", *[f"{'a' * 200},1.5"] * 12_000, "Köln,2.5"], "cp1252")
    with pytest.raises(ValueError, match=r"not utf-8 text\. .* give its --encoding"):
        read_table(path)
    assert read_table(path, reading=Reading(encoding="cp1252")).text["site"][-1] == "Köln"


@pytest.mark.parametrize("rows", [lines(), lines(";", comma), ["Plant 7", *lines("\t")]])
def test_without_a_header_the_first_row_is_data(saved, rows):
    table = read_table(saved([row for row in rows if "heat" not in row]))
    assert table.names == ["column_2", "column_3", "column_4"]
    assert_array_equal(table.values, VALUES)


@pytest.mark.parametrize("names", [["0", "1", "2"], ["400", "410", "420"]])
def test_numbered_columns_are_a_header_and_that_is_said(saved, names):
    path = saved(["Spectra", *lines(names=names)])
    assert_array_equal(read_table(path).values, VALUES)
    assert "Line 2 was taken as the header" in " ".join(remarks(path))


def test_the_header_can_be_given(saved):
    path = saved(lines(names=["3.5", "1.5", "9"]))
    assert read_table(path, reading=Reading(header=1)).names == ["3.5", "1.5", "9"]
    assert len(read_table(path, reading=Reading(header=0)).values) == 31


@pytest.mark.parametrize("title", [[], ["Readings of plant 7"]])
def test_a_single_column_keeps_its_name(saved, title):
    table = read_table(saved([*title, "oil heat", "1.5", "2.5", "0.25", "7"]))
    assert (table.names, table.values.ravel().tolist()) == (["oil heat"], [1.5, 2.5, 0.25, 7])


@pytest.mark.parametrize(
    "rows",
    [
        ["site;note;x", "a;b;1,5", "c;d;2,5", "e;f;0,25"],
        ["site,codes,x", "a,1;2;3,1.5", "c,4;5;6,2.5", "e,7;8;9,0.25"],
        ["site,x", "lot 1234 a,1.5", "lot 2345 b,2.5", "lot 3456 c,0.25"],
    ],
)
def test_text_full_of_other_separators_does_not_mislead(saved, rows):
    table = read_table(saved(rows))
    assert (table.names, table.values.ravel().tolist()) == (["x"], [1.5, 2.5, 0.25])


@pytest.mark.parametrize("site", ["", "site,"])
def test_a_first_row_without_a_number_is_not_mistaken_for_the_header(saved, site):
    [problem] = problems(saved([site + cell for cell in ("x", "oops", "1.5", "2.5", "7")]))
    assert problem.startswith("row 1 (line 2): column 'x' has 'oops'")


def test_utf_16_without_its_mark_asks_for_the_encoding(saved):
    path = saved(lines(), "utf-16-le")
    with pytest.raises(ValueError, match="--encoding, such as utf-16-le"):
        read_table(path)
    assert read_table(path, reading=Reading(encoding="utf-16-le")).names == NAMES


def test_a_single_column_of_decimal_commas_is_not_split(saved):
    path = saved(["heat", "1,5", "2,5", "0,25"])
    with pytest.raises(ValueError, match="decimal commas"):
        read_table(path)


def test_unquoted_decimal_commas_between_commas_are_refused(saved):
    with pytest.raises(ValueError, match="header on line 1 has 4 cells, but the rows have 6"):
        read_table(saved(lines(",", comma)))


def test_a_number_with_two_readings_is_not_guessed(saved):
    path = saved(["a;b", "1.234;5", "987;6", "2.345;9"])
    with pytest.raises(ValueError, match=r"column 'a', 1\.234 could be a decimal.*--decimal"):
        read_table(path)
    assert read_table(path, reading=Reading(decimal=",")).values[:, 0].tolist() == [1234, 987, 2345]
    assert read_table(path, reading=Reading(decimal=".")).values[0, 0] == 1.234


def test_a_column_wholly_in_doubt_is_read_as_decimals_and_that_is_said(saved):
    path = saved(["a;b", "1,234;5", "9,870;6", "2,345;9"])
    assert read_table(path).values[:, 0].tolist() == [1.234, 9.87, 2.345]
    assert "1,234 was read as a decimal" in remarks(path)[0]


@pytest.mark.slow
def test_the_whole_column_settles_a_doubtful_number(saved):
    whole = ["5;7", "6;3"] * 600
    assert read_table(saved(["a;b", *whole, "1.234;2,5"])).values[-1].tolist() == [1234, 2.5]
    thousands = ['"1,048",7', '"2,500",3'] * 200_000
    assert read_table(saved(["a,b", *thousands, '"1,200,000",4'])).values[0, 0] == 1048
    with pytest.raises(ValueError, match="1,048 could be a decimal"):
        read_table(saved(["a,b", *thousands, "995,4"]))


@pytest.mark.parametrize("row", [1, 2, 30])
@pytest.mark.parametrize("cell", ["", "n/a", "NaN", "inf", "#DIV/0!", "about 3", "1_0", "1e999"])
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.slow
def test_a_stray_cell_is_located_and_its_column_still_used(saved, row, cell, header):
    rows = lines()
    rows[row] = f"s,1.5,{cell},7"
    path = saved(rows if header else rows[1:])
    [problem] = problems(path)
    assert len(Table(path).features) == 3
    name = "load" if header else "column_3"
    assert problem.startswith(f"row {row} (line {row + header}): column '{name}'")
    assert cell in problem
    with pytest.raises(ValueError, match=rf"table\.csv, row {row} "):
        read_table(path)


def test_a_point_among_decimal_commas_is_reported(saved):
    [problem] = problems(saved([*lines(";", comma), "s;1.5;2,5;3"]))
    assert "column 'heat' has '1.5'" in problem


def test_ragged_rows_and_totals_are_reported_not_dropped(saved):
    rows = lines()
    total = ",".join(["All", *map(str, VALUES.sum(axis=0))])
    found = problems(saved([rows[0], ",K,kg,pcs", *rows[1:], total]))
    assert found == ["row 31 (line 33): it is the total of the rows above"]
    assert problems(saved([*rows, "", "s,1.5,2.5", "s,1.5,2,5,7"])) == [
        "row 31 (line 33): it seems to be cut short",
        "row 32 (line 34): it has more cells than the table's 4 columns",
    ]


@pytest.mark.parametrize(
    "units", [[",K,kg,pcs"], [",[°C],,1/s"], [",-,-,-"], ["TS,C,N,1", ",Avg,Avg,Tot"]]
)
@pytest.mark.parametrize("names", [NAMES, ["oil heat", "axle load", "part count"]])
@pytest.mark.parametrize("line", [None, 1])
def test_rows_of_units_are_left_out_with_a_remark(saved, units, names, line):
    header, *rows = lines(names=names)
    path = saved([header, *units, *rows])
    table = read_table(path, Reading(header=line))
    assert table.names == names
    assert_array_equal(table.values, VALUES)
    assert "taken as part of the header" in remarks(path)[0]


@pytest.mark.parametrize(
    "row", ["s,,,", "s,x,1,2", ",NaN,NaN,NaN", "s99,ERR,low,ERR", ",error,error,error"]
)
def test_a_bad_first_row_is_not_taken_for_units(saved, row):
    header, *rows = lines()
    [problem] = problems(saved([header, row, *rows]))
    assert problem.startswith("row 1 (line 2)")


def test_an_open_quotation_mark_does_not_swallow_rows(saved):
    rows = lines()
    rows[20] = '"' + rows[20]
    with pytest.raises(ValueError, match=r"\(line 21\): it has a quotation mark that is never"):
        read_table(saved(rows))


def test_ids_times_and_counters_are_not_measurements(rng, tmp_path):
    names = ["ID", "sensorId", "Time", "start_date", "编号", "grid", "response_time", "humid"]
    frame = pd.DataFrame(rng.normal(size=(20, 8)), columns=names).assign(nothing=None)
    frame.to_csv(tmp_path / "t.csv")
    table = Table(tmp_path / "t.csv")
    assert table.features == ["grid", "response_time", "humid"]
    assert table.unused["column_1"] == "a row counter"
    assert table.unused["nothing"] == "empty"


def test_repeated_names_become_distinct_and_names_match_loosely(saved):
    table = Table(saved(lines(names=["x", "x", " Gro\u0308ße  2"])))
    assert table.features[:2] == ["x", "x.1"]
    assert table.column("GRÖSSE 2") == table.features[2]
    with pytest.raises(ValueError, match=r"no column 'y'\. It has site, x"):
        table.column("y")


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "npy"])
def test_every_format_streams_the_same_rows_and_problems(suffix, rng, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_CELLS", 1)  # 256 rows
    monkeypatch.setattr(text, "CHUNK", 4096)
    frame = pd.DataFrame(rng.normal(size=(600, 3)).round(8), columns=NAMES)
    frame.loc[300, "load"] = np.nan
    path = tmp_path / f"t.{suffix}"
    {
        "csv": lambda: frame.to_csv(path, index=False),
        "xlsx": lambda: frame.to_excel(path, index=False, startrow=2, startcol=1),
        "parquet": lambda: frame.to_parquet(path, row_group_size=250),
        "npy": lambda: np.save(path, frame.to_records(index=False)),
    }[suffix]()
    blocks = list(Table(path).blocks(NAMES))
    assert len(blocks) >= 3
    assert_array_equal(np.concatenate([block.values for block in blocks]), frame)
    [problem] = problems(path)
    assert problem.startswith("row 301") and "'load'" in problem


@pytest.mark.parametrize("array", [VALUES, np.asfortranarray(VALUES), VALUES[:, 2].astype(">i4")])
def test_plain_arrays_are_tables(array, tmp_path):
    np.save(tmp_path / "t.npy", array)
    assert_array_equal(read_table(tmp_path / "t.npy").values, array.reshape(30, -1))


def test_parquet_ids_and_times_keep_every_digit(tmp_path):
    ids = pd.array([2**62 + 1, None, 5], "Int64")
    time = datetime.datetime(2024, 1, 31, 8, 30)
    pd.DataFrame({"id": ids, "at": time, "x": [1, 5, 2]}).to_parquet(tmp_path / "t.parquet")
    text = read_table(tmp_path / "t.parquet").text
    assert text == {"id": [str(2**62 + 1), "", "5"], "at": ["2024-01-31 08:30:00"] * 3}


def test_a_workbook_is_read_from_its_first_sheet_of_numbers_or_the_one_named(tmp_path):
    path = tmp_path / "t.XLSX"
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame({"Notes": ["see the data"]}).to_excel(book, sheet_name="notes", index=False)
        pd.DataFrame(VALUES, columns=NAMES).to_excel(book, sheet_name="May", index=False)
        pd.DataFrame(-VALUES, columns=NAMES).to_excel(book, sheet_name="June", index=False)
    assert_array_equal(read_table(path).values, VALUES)
    assert "sheet 'May' of 3" in remarks(path)[0]
    assert_array_equal(read_table(path, reading=Reading(sheet="June")).values, -VALUES)
    with pytest.raises(ValueError, match="no sheet 'July', only notes, May, June"):
        Table(path, Reading(sheet="July"))


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "npy"])
@pytest.mark.parametrize("content", [b"", bytes(range(256)) * 8])
def test_an_empty_or_foreign_file_is_refused_by_name(suffix, content, tmp_path):
    (tmp_path / f"t.{suffix}").write_bytes(content)
    with pytest.raises(ValueError, match=rf"Cannot read .*t\.{suffix}: "):
        read_table(tmp_path / f"t.{suffix}")


@pytest.mark.parametrize("array", [np.zeros((2, 2, 2)), np.zeros((0, 2)), np.array([{}, {}])])
def test_an_array_that_is_no_table_is_refused(array, tmp_path):
    np.save(tmp_path / "t.npy", array)
    with pytest.raises(ValueError, match=r"shape|no rows|objects"):
        read_table(tmp_path / "t.npy")


@pytest.mark.parametrize("name", ["ionosphere", "cardio", "satimage-2", "shuttle", "musk"])
@pytest.mark.slow
def test_real_tables_read_as_pandas_reads_them(data, name):
    frame = pd.read_csv(data / "tables" / f"{name}.csv")
    table = read_table(data / "tables" / f"{name}.csv")
    assert table.names == list(frame)
    np.testing.assert_allclose(table.values, frame, rtol=1e-12)
