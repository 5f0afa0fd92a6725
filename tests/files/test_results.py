import csv

import numpy as np
import pytest

from covgeo._files.results import csv_lines, write_csv


def written(path, cell):
    write_csv(path, [cell], [[cell]])
    with path.open(encoding="utf-8-sig", newline="") as file:
        [header], [row] = csv.reader(file)
    assert header == row
    return row


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1", "＝1"])
def test_text_that_looks_like_a_formula_stays_text(text, tmp_path):
    assert written(tmp_path / "t.csv", text) == "'" + text


@pytest.mark.parametrize("cell", ["-1.5e-3", -1.5, np.float64(-0.1), 'a,"b"\nc', "a=b", "温度"])
def test_anything_else_is_written_as_it_is(cell, tmp_path):
    assert written(tmp_path / "t.csv", cell) == str(cell)


def test_only_text_beyond_ascii_gets_a_byte_order_mark(tmp_path):
    write_csv(tmp_path / "t.csv", ["a", "b"], [[None, 1]])
    assert (tmp_path / "t.csv").read_bytes() == b"a,b\r\n,1\r\n"
    write_csv(tmp_path / "t.csv", ["a"], [["é"]])
    assert (tmp_path / "t.csv").read_bytes() == "a\r\né\r\n".encode("utf-8-sig")


def test_a_failure_part_way_leaves_the_old_file(tmp_path):
    (tmp_path / "t.csv").write_text("old")
    with pytest.raises(ZeroDivisionError):
        write_csv(tmp_path / "t.csv", ["a"], ([1 / n] for n in (1, 0)))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_row_is_written_alone_as_it_is_among_many(rng):
    numbers = np.r_[rng.normal(size=300) * 10.0 ** rng.integers(-12, 24, 300), 0, -0.0, 7, np.nan]
    texts = np.resize(np.array(["a", None, "=1", "-1", '"', "\u2003+", "a,b"], object), 304)
    columns = [numbers, numbers.round(), np.ma.array(np.arange(304), mask=numbers < 0), texts]
    rows = (csv_lines([column[i : i + 1] for column in columns]) for i in range(304))
    assert b"".join(rows) == csv_lines(columns)
