"""Logs as instruments and historians write them give the values and times of the plain table."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from covgeo._arrays.times import seconds, time_order
from covgeo._files.tables import Table, text
from covgeo._files.tables.blocks import joined
from covgeo._findings import listening

NAMES = ["flow", "head", "amps"]
FRAME = pd.DataFrame(np.random.default_rng(0).normal(40, 2, (90, 3)).round(2), columns=NAMES)
TIMES = pd.date_range("2025-03-04 22:00", periods=90, freq="5min")
WIDE = FRAME.assign(time=TIMES)


@pytest.fixture(autouse=True)
def found(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(text, "CHUNK", 2048)
    with listening((findings := []).append):
        yield findings


def read(content, features=NAMES, **options):
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False)
    if isinstance(content, str):
        Path("t.csv").write_text(content, encoding="utf-8", newline="")
    table = Table("t.csv" if isinstance(content, str) else content, timed=True, **options)
    assert table.features == features
    return joined(table.blocks(features))


def is_the_plain_table(content, frame=FRAME):
    block = read(content)
    assert_allclose(block.values, frame, rtol=1e-15)
    assert_allclose(np.diff(block.stamps), 300)
    return block


@pytest.mark.parametrize(
    "formats",
    [
        {"when": "%Y-%m-%dT%H:%M:%S+02:00"},
        {"when": "%d.%m.%Y %H:%M:%S,000"},
        {"when": "%d/%m/%Y %H:%M"},
        {"when": "%m/%d/%y %I:%M:%S %p"},
        {"when": "%d-%b-%Y %H:%M:%S UTC"},
        {"when": "%a %b %d %H:%M:%S %Y"},
        {"when": "%Y年%m月%d日 %H:%M"},
        {"when": "%H:%M"},
        {"time": "%Y%m%d%H%M"},
        {"hour": "%H:%M:%S", "day": "%Y/%m/%d"},
        {"Date": "%Y-%m-%d 00:00:00", "Time": "%H:%M:%S"},
        {"Date": "%d.%m.%Y", "Hour": "%H", "Minute": "%M"},
        {"Year": "%Y", "Month": "%m", "Day": "%d", "Time": "%H:%M"},
        {"#YY": "%y", "MM": "%m", "DD": "%d", "hh": "%H", "mm": "%M"},
        {"hh": "%H", "mm": "%M", "DD": "%d", "MM": "%m", "YYYY": "%Y"},
        {"year": "%Y", "doy": "%j", "hour": "%H", "minute": "%M", "second": "%S"},
        {"obs_day": "%d", "obs_month": "%m", "obs_year": "%Y", "obs_hour": "%H", "obs_min": "%M"},
        {"dia": "%d", "mes": "%m", "año": "%Y", "hora": "%H", "minuto": "%M"},
        {"year": "%Y", "jday": "%j", "month": "%m", "day": "%d", "hour": "%H", "min": "%M"},
        {"YYYYMMDD": "%Y%m%d", "HH": "%H", "MM": "%M"},
        {"Year": "%Y", "DOY": "%j", "HHMM": "%H%M"},
        {"a": "%Y", "b": "%m", "c": "%d", "d": "%H", "e": "%M"},
        {"année": "%Y", "mois": "%m", "jour": "%d", "heure": "%H", "m": "%M"},
        {"Tag": "%d", "Monat": "%m", "Jahr": "%Y", "Std": "%H", "Min": "%M"},
    ],
)
@pytest.mark.slow
def test_a_time_is_read_however_it_is_written_or_spread(formats):
    times = pd.DataFrame({name: TIMES.strftime(form) for name, form in formats.items()})
    block = is_the_plain_table(times.join(FRAME))
    assert block.times[0] == " ".join(times.iloc[0])


@pytest.mark.parametrize(
    ("name", "start", "step"),
    [
        ("Elapsed (s)", 0, 300),
        ("time", 40_000, 300),
        ("timestamp", 1.7e9, 300),
        ("timestamp", 1.7e12, 3e5),
        ("Date", 45_720, 300 / 86_400),
    ],
)
def test_a_plain_number_can_be_the_time(name, start, step):
    is_the_plain_table(FRAME.assign(**{name: (start + step * np.arange(90)).round(6)})[::-1])


def test_a_date_that_never_changes_is_not_the_time():
    is_the_plain_table(FRAME.assign(firmware="1.2.11", started="2025-01-01", when=TIMES))


def test_parts_that_repeat_a_whole_time_are_no_sensors():
    is_the_plain_table(WIDE.assign(year=TIMES.year, month=TIMES.month, day=TIMES.day))


def test_a_minimum_beside_a_date_is_no_minute():
    days = pd.date_range("2025-01-01", periods=90)
    frame = FRAME.assign(year=days.year, month=days.month, day=days.day, min=FRAME.flow.round())
    assert_allclose(np.diff(read(frame, [*NAMES, "min"]).stamps), 86_400)


@pytest.mark.parametrize("rows", [12, 90])
def test_the_summary_under_a_report_is_no_reading(rows):
    report = WIDE[:rows].set_index("time")
    block = read(report.to_csv() + report.agg(["min", "max", "mean"]).to_csv(header=False))
    assert_array_equal(block.values, np.r_[FRAME[:rows], np.full((3, 3), np.nan)])
    assert block.problems[rows + 1].endswith("it is a summary, with 'max' for a time")


def test_a_measured_duration_is_no_time():
    assert read(FRAME.assign(run_time=FRAME.flow), [*NAMES, "run_time"]).stamps is None


@pytest.mark.parametrize("order", [np.arange(90)[::-1], np.random.default_rng(0).permutation(90)])
def test_rows_come_in_time_order_and_keep_their_numbers_and_problems(order, found):
    frame = FRAME.mask(FRAME.flow[7] == FRAME)
    block = is_the_plain_table(frame.assign(time=TIMES).iloc[order], frame)
    assert_array_equal(order[block.rows - 1], np.arange(90))
    assert block.problems[7].startswith(f"row {block.rows[7]} ")
    assert [finding.kind for finding in found] == ["order"]


@pytest.mark.parametrize("parts", [np.arange(90) // 30, np.arange(90) % 3])
def test_parquet_parts_with_random_names_come_in_time_order(parts):
    Path("t").mkdir()
    for part, name in enumerate(["f3", "0a", "9c"]):
        WIDE[parts == part].to_parquet(f"t/{name}.parquet", index=False)
    is_the_plain_table(Path("t"))


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("jitter", [0, 20])
def test_the_hour_that_daylight_saving_repeats_keeps_its_order(rng, step, jitter):
    local = pd.date_range("2025-10-26", periods=90, freq="5min", tz="Europe/Berlin")
    stamps = seconds(local.tz_localize(None)) + rng.uniform(0, jitter, 90)
    order = time_order(stamps[::step])
    assert order is None if step == 1 else order.tolist() == [*range(89, -1, -1)]
    swapped = np.r_[60:90, 0:60]
    assert_array_equal(swapped[time_order(stamps[swapped])], np.arange(90))


@pytest.mark.parametrize("count", [60, 900])
def test_interleaved_parts_are_sorted_and_a_timer_that_was_reset_is_not(rng, count):
    times = 1.7e9 + 60 * np.arange(count) + rng.uniform(-3, 3, count)
    parts = np.concatenate([times[i::8] for i in range(8)])
    assert_array_equal(parts[time_order(parts)], times)
    assert time_order(np.r_[times, times + rng.uniform(0, 1, count)] - 1.7e9) is None


def test_a_replayed_pass_gives_the_blocks_of_a_parsed_one(monkeypatch):
    frame = FRAME.mask(FRAME.flow[7] == FRAME).assign(time=TIMES)[::-1]
    parsed = read(frame)
    monkeypatch.setattr("covgeo._files.tables.table.is_worth_keeping", lambda path: True)
    table = Table("t.csv", timed=True)
    blocks = table.blocks(NAMES, again=True)
    np.testing.assert_equal(tuple(joined(blocks)), tuple(parsed))
    Path("t.csv").write_text("")
    np.testing.assert_equal(tuple(joined(table.blocks(NAMES))), tuple(parsed))


def test_a_late_row_is_put_in_its_place_and_one_without_a_time_stays():
    stamps = np.array([np.nan, 0, 1, 3, np.nan, 4, 5, 2, 6, 7])
    assert time_order(stamps).tolist() == [0, 1, 2, 7, 3, 4, 5, 6, 8, 9]


def test_dates_durations_and_periods_have_seconds_and_numbers_do_not():
    days = pd.date_range("1970-01-02", periods=2)
    for times in days, days.tz_localize("UTC"), days.to_period(), days.to_numpy(), list(days):
        assert seconds(times).tolist() == [86_400, 172_800]
    assert seconds(days - days[0]).tolist() == [0, 86_400]
    assert seconds([1.0, 2.0]) is None


@pytest.mark.parametrize("as_index", [False, True])
def test_periods_in_parquet_are_times(as_index):
    frame = FRAME.assign(when=TIMES.to_period("min"))
    (frame.set_index("when") if as_index else frame).to_parquet("t.parquet")
    assert is_the_plain_table(Path("t.parquet")).times[0] == "2025-03-04 22:00"


def long(order="time", tag="tag", value="value"):
    return WIDE.melt("time", var_name=tag, value_name=value).sort_values(order, kind="stable")


@pytest.mark.parametrize(
    "table",
    [
        long(),
        long().sort_index(),
        long(tag="Messstelle", value="Messwert").sort_index(),
        long(tag="Messstelle", value="Messwert").assign(Qualität=192),
        long(tag="Punkt", value="Zahl").assign(
            time=lambda rows: rows.time + pd.to_timedelta(rows.index // 90 * 40, "ms")
        ),
        long(tag="key").assign(ts=lambda rows: seconds(rows.time) * 1000).drop(columns="time"),
        long().assign(ErrorFlag=False),
        long(value="Avg").assign(No=range(270), low=0, high=lambda rows: rows.index // 90 * 50),
        long(value="floatvalue").assign(
            intvalue=lambda rows: rows.floatvalue.where(rows.tag == "head"),
            floatvalue=lambda rows: rows.floatvalue.where(rows.tag != "head"),
        ),
        long().assign(unit="bar", Quality="Good", Millitm=7),
        long().assign(time=lambda rows: rows.time + pd.to_timedelta(rows.index // 90, "s")),
    ],
)
def test_a_long_table_is_its_wide_one(table):
    is_the_plain_table(table)


def test_a_long_table_may_come_newest_first():
    assert_array_equal(read(long()[::-1], NAMES[::-1]).values, FRAME[NAMES[::-1]])


@pytest.mark.parametrize(
    ("good", "bad"),
    [("Good", "Bad"), ("Good", "Comm Lost"), ("G", "B"), (192, 24), (1, 0), (0, 2), (True, False)],
)
def test_an_absent_line_and_one_of_bad_quality_are_gaps(good, bad):
    table, frame = long().assign(quality=good), FRAME.copy()
    table.loc[95, "quality"] = bad
    frame.iloc[5, 1] = frame.iloc[8, 0] = np.nan
    is_the_plain_table(table.drop(8), frame)


@pytest.mark.parametrize("order", ["time", "device"])
def test_a_tag_that_several_devices_have_is_a_column_for_each(order):
    both = pd.concat([long().assign(device="A"), long().assign(device="B", value=long().value + 1)])
    names = [f"{device} {name}" for device in "AB" for name in NAMES]
    for needs in [], names:
        block = read(both.sort_values(order, kind="stable"), names, needs=needs)
        assert_allclose(block.values, np.c_[FRAME, FRAME + 1], rtol=1e-15)


def test_modes_and_named_tags_are_not_spread_into_columns():
    read(WIDE[["time", "flow"]].assign(mode=["idle", "load", "load"] * 30), ["flow"])
    assert len(read(long(), ["value"], named=["tag"]).rows) == 270


@pytest.mark.parametrize("words", [[""], ["Bad", "I/O Timeout", "Comm Fail"], ["off"]])
def test_a_sensor_that_starts_late_is_watched(words):
    frame = pd.concat([FRAME] * 15, ignore_index=True).astype(object)
    frame.loc[:1329, "head"] = np.resize(words, 1330)
    assert_array_equal(read(frame).values[:, 1], [*[np.nan] * 1330, *FRAME["head"][-20:]])


def test_status_words_are_gaps_however_many_there_are():
    frame = pd.concat([FRAME] * 2, ignore_index=True).astype(object)
    words = [f"Fault {letter}" for letter in "ABCDEFGHIJKLMNOPQRST"]
    frame.loc[3:152, "head"] = np.resize(words, 150)
    assert_array_equal(read(frame).values[:, 1], pd.to_numeric(frame["head"], "coerce"))


def test_notes_seats_and_addresses_are_no_numbers():
    notes = ["ok"] * 89 + ["5"]
    seats, streets = [f"{i}{'ABC'[i % 3]}" for i in range(90)], [f"{i} Elm Road" for i in range(90)]
    read(FRAME.assign(note=notes, seat=seats, street=streets))


@pytest.mark.parametrize(
    "spell",
    [
        "{} L/min".format,
        "{}°C".format,
        "{} m3/h".format,
        "{} deg C".format,
        "{} % RH".format,
        "{}  [Pa]".format,
        "{} 1/min".format,
        "USD {}".format,
        "'{}".format,
        "'{}'".format,
        '="{}"'.format,
        lambda value: f"{value} kW" if value > 39 else f"{value * 1000:.0f} W",
    ],
)
def test_a_unit_or_an_apostrophe_is_no_part_of_the_number(spell):
    is_the_plain_table(FRAME.map(spell).assign(time=TIMES))


def test_a_cell_in_another_unit_is_a_gap():
    frame = FRAME.map("{} bar".format)
    frame.iloc[4, 0] = "580 psi"
    assert "'580 psi'" in read(frame).problems[4]


@pytest.mark.parametrize("words", [["OFF", "ON"], ["False", "TRUE"], [False, True]])
@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_flags_are_one_and_zero(words, suffix):
    frame = FRAME.assign(pump=np.array(words)[(bits := (FRAME.flow > 40) * 1)])
    getattr(frame, f"to_{suffix.replace('xlsx', 'excel')}")(f"t.{suffix}", index=False)
    assert_array_equal(read(Path(f"t.{suffix}"), [*NAMES, "pump"]).values[:, 3], bits)


@pytest.mark.parametrize(
    "top",
    [
        "Date,Time,1,2,3\n,,flow,head,amps\n,,COM1,COM1,COM1\n,,A20,A22,A24\n,,l/min,bar,A\n",
        "Date,Time,flow,head,amps\n,,l/min,bar,A\nMax,,100,100,50\nMin,,0,0,0\nType,,Avg,Avg,Avg\n",
        "Logger\n" + "Setting,5\n" * 600 + "Gain,,1.5,1.5,2.5\nEnd\nDate,Time,flow,head,amps\n",
        "CH,On,Name,Low,High,Gain\n" + "CH1,y,flow,0,100,2\n" * 25 + "Date,Time,flow,head,amps\n",
        'Date,Time,"flow\n","\nhead",amps\n',
    ],
    ids=["stacked", "ranges", "preamble", "channels", "wrapped"],
)
def test_no_line_of_a_header_is_a_row(top, monkeypatch):
    monkeypatch.setattr(text, "CHUNK", 2**21)
    times = pd.DataFrame({"Date": TIMES.date, "Time": TIMES.time})
    block = is_the_plain_table(top + times.join(FRAME).to_csv(index=False, header=False))
    assert block.rows.tolist() == [*range(1, 91)]


def test_a_header_above_every_row_is_skipped():
    is_the_plain_table("".join(WIDE[i : i + 1].to_csv(index=False) for i in range(90)))


def test_a_workbook_follows_a_header_that_comes_again_in_another_order():
    turned = WIDE[["time", "amps", "flow", "head"]]
    rows = [[*WIDE], *WIDE[:40].values, [*turned], *turned[40:].values]
    pd.DataFrame(rows).to_excel("t.xlsx", index=False, header=False)
    is_the_plain_table(Path("t.xlsx"))


def test_the_mark_that_ends_a_dos_file_is_no_row():
    is_the_plain_table(WIDE.to_csv(index=False) + "\x1a")
