"""Rows that arrive in pieces are the rows of the whole file."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from covgeo._files.logs import Chunk, Log
from covgeo._files.tables import Reading, Table, text
from covgeo._findings import listening

NAMES = ["flow", "Temp °C", "rpm", "valve"]
TAGS = {"long": ["time", "tag"], "by tag": ["tag", "time"]}


@pytest.fixture(autouse=True)
def quiet_in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with listening(lambda finding: None):
        yield


class Arriving(Log):
    """Counts how many of its pieces were asked for."""

    def __init__(self, pieces):
        super().__init__(Path("t.csv"))
        self.pieces, self.given = pieces, 0

    def __iter__(self):
        for piece in [*filter(None, self.pieces), b""]:
            self.given += 1
            yield Chunk(piece)


def stored(content, path="t.csv", **options):
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Table(path, timed=True, **options)


def live(pieces, **options):
    Path("t.csv").touch()
    pieces = [each if isinstance(each, bytes) else each.encode() for each in pieces]
    return Table("t.csv", timed=True, log=Arriving(pieces), **options)


def content_of(table, features):
    """Rows, values, text, problems and stamps, of all blocks together."""
    others = [name for name in table.names if name not in features]
    blocks = list(table.blocks(features, others))
    return (
        np.concatenate([block.rows for block in blocks]),
        np.concatenate([block.values for block in blocks]),
        [row for block in blocks for row in zip(*block.text, strict=True)],
        {int(block.rows[i]): why for block in blocks for i, why in block.problems.items()},
        [s for block in blocks if block.times for s in block.stamps],
    )


class Writer:
    """Saves a plant's rows in a dialect drawn at random."""

    def __init__(self, rng):
        def pick(*choices):
            return choices[rng.integers(len(choices))]

        self.rng, self.pick = rng, pick
        self.separator, self.end = pick(",", ";", "\t", "|"), pick("\n", "\r\n", "\r")
        self.marks = str.maketrans(".,", pick(".,", ",."))
        self.encoding = pick("utf-8", "utf-8-sig", "cp1252", "utf-16")
        self.time = pick("%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M", "%d/%m/%Y %I:%M %p")
        self.unit, self.flags = pick("", " L/min"), pick("01", ["OFF", "ON"], ["False", "True"])
        self.quotes_all, self.wraps = pick(False, True), pick(" ", "\n")
        self.title = pick([], ["Pump 7", ""], ["Logger,v2", "Rate,60", "Channels,4"])
        self.units = pick([], [["", "l/min", "°C", "1/min", "-", ""]])
        self.layout = pick("wide", "wide", "wide", "wide", *TAGS)

    def line(self, cells):
        def quoted(cell):
            special = self.quotes_all or set(cell) & {self.separator, '"', "\n"}
            return '"' + cell.replace('"', '""') + '"' if special else cell

        return self.separator.join(map(quoted, cells))

    def table(self, count, start, rough):
        """The bytes of a file, and the values that it holds."""
        rng = self.rng
        values = np.column_stack(
            [
                rng.normal(0, 3, count).round(2),
                rng.normal(20, 1, count).round(1),
                rng.integers(900, 1600, count),
                rng.integers(0, 2, count),
            ]
        )
        rows = [
            [
                time.strftime(self.time),
                f"{flow:g}".translate(self.marks) + self.unit,
                f"{heat:g}".translate(self.marks),
                f"{rpm:,.0f}".translate(self.marks),
                self.flags[int(valve)],
                self.pick("", "ok", "ok", 'a "b", c', "two\nlines") if rough else "ok",
            ]
            for time, (flow, heat, rpm, valve) in zip(
                pd.date_range(start, periods=count, freq="37min"), values, strict=True
            )
        ]
        for row, column in rng.integers([count, 4], size=(count // 8 * rough, 2)):
            rows[row][1 + column], values[row, column] = self.pick("", "NaN", "Bad"), np.nan
        if self.layout in TAGS:
            frame = pd.DataFrame([row[:5] for row in rows], columns=["time", *NAMES])
            frame = frame.reset_index().melt(["index", "time"], var_name="tag")
            frame = frame.sort_values("index", kind="stable") if self.layout == "long" else frame
            frame = frame[[*TAGS[self.layout], "value"]]
            lines = list(map(self.line, [frame.columns, *frame.to_numpy()]))
        else:
            header = ["time", *(name.replace(" ", self.wraps) for name in NAMES), "note"]
            lines = [*self.title, *map(self.line, [header, *self.units])]
            order = np.arange(6)
            for index, row in enumerate(rows):
                accident = rng.integers(60) if rough and index > 5 else None
                if accident == 0:
                    order = rng.permutation(6)
                    lines.append(self.line(np.array(header)[order]))
                lines += [""] * bool(accident == 1)
                lines.append(self.line(np.array(row)[order]))
                if accident == 2:
                    lines[-1], values[index] = '"' + row[0][:12], np.nan
        return (self.end.join(lines) + self.end).encode(self.encoding), values


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.slow
def test_any_table_cut_into_any_pieces_gives_the_blocks_of_the_whole_file(seed, monkeypatch):
    writer = Writer(rng := np.random.default_rng(seed))
    fit = stored(writer.table(60, "2025-01-12", rough=False)[0], "fit.csv")
    assert fit.features == NAMES
    model = {"fitted": Reading.from_dict(fit.reading.to_dict()), "needs": NAMES}
    data, values = writer.table(150, "2025-02-01", rough=True)
    whole = content_of(stored(data, **model), NAMES)
    assert_array_equal(whole[1], values)
    assert np.nanmax(whole[4]) - np.nanmin(whole[4]) <= 149 * 37 * 60
    for size in 5, 100, 3000:
        cuts = np.sort(rng.integers(len(data), size=len(data) // size))
        pieces = [data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        np.testing.assert_equal(content_of(live(pieces, **model), NAMES), whole)
    monkeypatch.setattr(text, "CHUNK", 2500)
    np.testing.assert_equal(content_of(stored(data, **model), NAMES), whole)


@pytest.mark.parametrize(
    "lines",
    [
        ["time,a,b\n", "10:00,1.5,2\n", "10:01,,3\n", '"10:02",2.5,"4"\n'],
        ["1.5 2\n", "2.5 3\n"],
        ["Pump 7\n", "Rate,5,5\n", "a,b\n", "K,bar\n", "1.5,2\n", "2.5,3\n"],
        ["Time,1,2\n", ",a,b\n", "10:00,1.5,2\n"],
        ["Time,a,b\n", "Max,90,90\n", "10:00,1.5,2\n", "10:01,2.5,3\n"],
    ],
)
def test_a_row_is_given_before_the_next_is_waited_for(lines):
    table = live(lines, needs=["a", "b"])
    waited = [table._log.given for _ in table.blocks(table.features)]
    assert waited == [i + 1 for i, line in enumerate(lines) if line.lstrip('"')[0].isdigit()]


def test_a_scan_of_a_historian_is_given_once_its_last_tag_has_come():
    lines = [f"10:0{i // 2}:00,{'ab'[i % 2]},{i}.5\n" for i in range(6)]
    table = live(["time,tag,value\n", *lines], needs=["a", "b"])
    assert [table._log.given for _ in table.blocks(["a", "b"])] == [3, 5, 7]


@pytest.mark.parametrize("has_reading", [True, False])
def test_the_first_live_row_does_not_choose_the_decimal_mark(has_reading):
    fit = stored("temp;rpm\n18,7;1.493\n19,2;1.502\n")
    model = {"fitted": fit.reading} if has_reading else {"levels": [19, 1497]}
    table = live(["temp;rpm\n20;1.500\n", "18,5;1.499\n"], needs=fit.features, **model)
    assert content_of(table, fit.features)[1].tolist() == [[20, 1500], [18.5, 1499]]


@pytest.mark.parametrize("separator", ",;")
def test_a_later_table_may_have_another_decimal_mark_than_the_fit(separator):
    fit = stored("a,b\n1.5,2.25\n2.5,3.25\n".replace(",", separator))
    table = live(["a;b\n1;2\n", "1,5;2,125\n", "1,125;2\n"], needs=["a", "b"], fitted=fit.reading)
    assert content_of(table, ["a", "b"])[1].tolist() == [[1, 2], [1.5, 2.125], [1.125, 2]]


@pytest.mark.parametrize("source", [live, lambda pieces, **model: stored("".join(pieces), **model)])
def test_a_whole_number_refutes_the_decimal_mark_that_a_fit_guessed(source):
    fit = stored('a,b\n"1,048",5\n"1,120",7\n')
    table = source(['a,b\n"1,050",5\n', "995,6\n"], needs=["a", "b"], fitted=fit.reading)
    with pytest.raises(ValueError, match="Fit again with --decimal"):
        content_of(table, ["a", "b"])


def test_a_model_keeps_its_missing_codes_and_knows_its_flags():
    fit = stored("a,b\n1.5,ON\n-999,OFF\n2.5,ON\n", reading=Reading(missing=["-999"]))
    table = live(["a,b\noff,OFF\n", "-999,1\n"], needs=["a", "b"], fitted=fit.reading)
    assert_array_equal(content_of(table, ["a", "b"])[1], [[np.nan, 0], [np.nan, 1]])


@pytest.mark.parametrize("last", ["10:30,40.25,1", "10:30,4", '"10:3', "10:3", "10:30,4\n"])
def test_a_torn_last_line_has_no_values(last):
    rows = "time,a,b\n" + "".join(f"10:{i:02},40.{i + 10},18.{i + 10}\n" for i in range(30))
    _, values, _, problems, _ = content_of(stored(rows + last), ["a", "b"])
    assert np.isnan(values[30]).all() and list(problems) == [31]
    assert not content_of(stored(rows + "10:30,40.25,18.25"), ["a", "b"])[3]


def test_joined_logs_may_repeat_their_titles_and_gain_or_lose_columns():
    first = "Started 2025-01-09,1,1\na,b,c\nK,bar,V\n" + "1.5,2.5,3.5\n" * 9
    second = "Started 2025-01-10,1,1\nnew,c,a\nK,bar,V\n" + "9,3.5,1.5\n" * 3
    values = content_of(stored(first + second, needs=["a", "b", "c"]), ["a", "b", "c"])[1]
    assert_array_equal(values, [[1.5, 2.5, 3.5]] * 9 + [[1.5, np.nan, 3.5]] * 3)


def test_piped_rows_that_come_newest_first_are_turned_round_or_refused():
    lines = ["time,a\n", *(f"2025-01-01 10:{59 - i},{i}.5\n" for i in range(9))]
    assert content_of(live(["".join(lines)], needs=["a"]), ["a"])[0].tolist() == [*range(9, 0, -1)]
    with pytest.raises(ValueError, match="newest row comes first"):
        content_of(live(lines, needs=["a"]), ["a"])


def test_columns_that_are_matched_by_position_keep_the_marks_of_the_fit():
    fit = stored("temp;rpm\n18,7;1.493\n19,2;1.502\n")
    table = live(["20;1.500\n", "18,5;1.499\n"], needs=fit.features, fitted=fit.reading)
    assert content_of(table, table.features)[1].tolist() == [[20, 1500], [18.5, 1499]]


def test_a_repeated_header_may_differ_in_order_and_letter_case():
    table = stored("a,b\n" + "1.5,2.5\n" * 40 + "B,A\n" + "2.5,1.5\n" * 40)
    assert content_of(table, ["a", "b"])[1].tolist() == [[1.5, 2.5]] * 80


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"])
def test_live_dates_of_unknown_order_go_from_day_to_day(form):
    times = pd.date_range("2025-04-01 12:00", periods=80, freq="12h").strftime(form)
    table = live(["time,a\n", *(f"{time},1.5\n" for time in times)], needs=["a"])
    assert set(np.diff(content_of(table, ["a"])[4])) == {43_200}
