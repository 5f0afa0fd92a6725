import io
import json
import signal
import subprocess
import sys
import time
from itertools import chain
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import covgeo
from covgeo._files import logs
from covgeo._workflows.rows.trace import Trace
from covgeo.estimators._engine import Verdicts


def plant(rng, count):
    noise = lfilter([1], [1, -0.7], rng.normal(size=(count, 3)), axis=0)
    table = pd.DataFrame(50 + noise @ (np.eye(3) + 0.5), columns=["flow", "heat", "load"]).round(4)
    table.insert(0, "time", pd.date_range("2025-01-01", periods=count, freq="min"))
    return table


@pytest.fixture
def write(tmp_path):
    def write(table, name="later.csv", **options):
        table.to_csv(tmp_path / name, index=False, **options)
        return tmp_path / name

    return write


@pytest.fixture
def model(cli, rng, write, tmp_path):
    normal, path = write(plant(rng, 3000), "normal.csv"), tmp_path / "model"
    assert cli("monitor", "fit", normal, "-o", path, "--false-alarm-rate", 0.0005).exit_code == 0
    return path


@pytest.fixture
def later(rng, model):
    table = plant(rng, 120)
    table.loc[60:79, "heat"] += 15
    return table


@pytest.fixture
def arriving(monkeypatch):
    """Let a followed log give these pieces, and then end."""

    def set_pieces(pieces):
        monkeypatch.setattr(logs.Log, "__iter__", lambda _: map(logs.Chunk, chain(pieces, [b""])))

    return set_pieces


def scores(result):
    return pd.read_csv(io.BytesIO(result.stdout_bytes))


def test_the_scores_are_the_librarys_and_the_episodes_have_their_times(cli, model, later, write):
    result = cli("monitor", "score", model, write(later), "-o", output := model.with_name("s.csv"))
    found, monitor = pd.read_csv(output), covgeo.load(model)
    assert_allclose(found.score, -monitor.score_samples(later.drop(columns="time")), rtol=1e-14)
    assert np.flatnonzero(found.alarm).tolist() == np.flatnonzero(found.episode == 1).tolist()
    assert np.flatnonzero(found.alarm).tolist() == list(range(60, 82))
    assert "1 2025-01-01 01:00:00 2025-01-01 01:21:00 22" in " ".join(result.stdout.split())
    (episode,) = json.loads(cli("monitor", "score", model, write(later), "--json").stdout)[
        "episodes"
    ]
    assert (episode["start_row"], episode["end_row"], episode["columns"][0]) == (61, 82, "heat")


def test_check_fails_on_alarms_and_on_what_could_not_be_judged(cli, model, later, write):
    def code(table, *flags):
        return cli("monitor", "score", model, write(table), *flags).exit_code

    calm = later[:50]
    assert [code(later), code(later, "--check"), code(calm, "--check")] == [0, 3, 0]
    assert code(calm.assign(load=calm.load.mask(calm.index == 5)), "--check") == 0
    assert code(calm.assign(load=np.nan), "--check") == 3
    assert (
        code(
            calm.set_index("time").mask(calm.index.to_numpy()[:, None] == [5] * 3).reset_index(),
            "--check",
        )
        == 3
    )
    assert code(calm.drop(columns="load"), "--check") == 1


def test_a_dead_sensor_is_reported_once_and_its_rows_are_scored(cli, model, later, write):
    later.loc[20:, "flow"] = -200
    result = cli("monitor", "score", model, write(later), "-o", "-", "--missing=-200")
    assert result.stderr.count("Warning") == result.stderr.count("no reading in column 'flow'") == 1
    assert "flow" not in scores(result).top_feature[20:].tolist()
    assert scores(result).alarm[60:80].eq(1).all()
    assert "column 'flow' has the missing code -200" in scores(result).problem[20]


FORMS = {
    "plain": lambda table: table.to_csv(index=False),
    "european": lambda table: table.to_csv(
        index=False, sep=";", decimal=",", lineterminator="\r\n"
    ),
    "title": lambda table: "\ufeffPump 7\nSite: North\nBy: logger\n\n" + table.to_csv(index=False),
    "units": lambda table: table.to_csv(index=False, sep="\t").replace(
        "\n", "\nUTC\tl/s\t°C\tkW\n", 1
    ),
    "no header": lambda table: table.to_csv(index=False, header=False).rstrip(),
    "formulas": lambda table: table.assign(alarm="=1+1", note='a, "b"').to_csv(index=False),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.slow
def test_a_table_that_trickles_in_gives_the_bytes_of_the_file(cli, model, later, arriving, form):
    later = later[50:90].astype({"load": object})
    later.loc[[55, 57], "load"] = None, "ERR"
    data = FORMS[form](later).encode()
    (path := model.with_name("later.csv")).write_bytes(data)
    expected = cli("monitor", "score", model, path, "-o", "-")
    pieces = (data[start : start + 7] for start in range(0, len(data), 7))
    arriving(pieces)
    result = cli("monitor", "score", model, path, "--follow")
    assert result.stdout_bytes == expected.stdout_bytes
    assert scores(result).alarm.sum() == 22
    assert b",=" not in result.stdout_bytes
    assert "starts at 2025-01-01 01:00:00. Most to blame: heat" in result.stderr
    assert "ended at 2025-01-01 01:21:00" in result.stderr


def start(*arguments):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-m", "covgeo", "monitor", "score", *map(str, arguments)]
    # A job in the background ignores Ctrl-C, and so would its children.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(command, text=True, bufsize=1, **pipes)
    finally:
        signal.signal(signal.SIGINT, before)


@pytest.mark.slow
def test_a_pipe_answers_each_row_before_the_next_is_written(model, later):
    header, *lines = later.to_csv(index=False).splitlines(keepends=True)
    with start(model, "-", "--check") as process:
        process.stdin.write(header + lines[0])
        answers = [process.stdout.readline(), process.stdout.readline()]
        for line in lines[1:]:
            process.stdin.write(line)
            answers.append(process.stdout.readline())
        process.communicate()
    assert pd.read_csv(io.StringIO("".join(answers))).alarm.sum() == 22
    assert process.returncode == 3


@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGINT to send")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_follow_waits_for_a_half_written_line_and_ends_on_a_signal(model, later, write, stop):
    path, line = write(later[:3]), later[3:4].to_csv(index=False, header=False)
    with path.open("a", buffering=1) as file:
        print(line[:-7], end="", file=file, flush=True)  # its last number is now 5, not 5x.xxxx
        with start(model, path, "--follow", "--plot", model.with_name("chart.png")) as process:
            answers = [process.stdout.readline() for _ in range(4)]
            time.sleep(0.2)
            file.write(line[-7:])
            answers.append(process.stdout.readline())
            process.send_signal(stop)
            _, told = process.communicate()
    expected = -covgeo.load(model).score_samples(later[:4].drop(columns="time"))
    assert_allclose(pd.read_csv(io.StringIO("".join(answers))).score, expected, rtol=1e-14)
    assert (process.returncode, "in 4 rows" in told) == (0, True)
    assert model.with_name("chart.png").exists()


def test_any_cuts_rotations_and_restarts_give_the_verdicts_of_the_whole_file(
    cli, model, rng, write, monkeypatch
):
    later = plant(rng, 1500)
    later.loc[100:, "heat"] += 25  # so the level moves, and a restart must keep it
    later.loc[1300:1310, "load"] += 15
    expected = cli("monitor", "score", model, write(later), "-o", "-").stdout_bytes
    model.with_name("later.csv").unlink()
    header, body = later.to_csv(index=False).encode().split(b"\n", 1)
    log, output = model.with_name("log.csv"), model.with_name("s.csv")
    log.write_bytes(header + b"\n")
    monkeypatch.setattr(logs.time, "sleep", Mock(side_effect=KeyboardInterrupt))
    for turn, piece in enumerate(
        np.split(np.frombuffer(body, "u1"), np.sort(rng.integers(100, len(body), 6)))
    ):
        rest, end, new = (
            piece.tobytes().partition(b"\n") if turn % 2 else (piece.tobytes(), b"", b"")
        )
        log.write_bytes(log.read_bytes() + rest + end)
        if end:
            log.rename(log.with_name(f"log.csv.{turn}"))
            log.write_bytes(header + b"\n" + new)
        assert cli("monitor", "score", model, log, "--follow", "-o", output).exit_code == 0
    assert output.read_bytes() == expected
    assert pd.read_csv(output).offset.iloc[-1] == "heat"


def test_an_offset_is_announced_once_drawn_checked_and_accepted(cli, model, rng, write):
    moved = plant(rng, 3000).assign(heat=lambda table: table.heat + 25)
    path, chart = write(moved[:2000]), model.with_name("chart.svg")
    result = cli("monitor", "score", model, path, "-o", "-", "--plot", chart)
    assert result.stderr.count("there is an offset from the fitted level in column 'heat'") == 1
    assert scores(result).offset[900:].eq("heat").all()
    assert scores(result).alarm[900:].sum() < 5
    assert "<!-- offset -->" in chart.read_text()
    accepted = cli("monitor", "accept", model, path, "-o", new := model.with_name("new"), "--json")
    (heat,) = (each for each in json.loads(accepted.stdout)["levels"] if each["column"] == "heat")
    assert heat["to"] - heat["from"] == pytest.approx(25, abs=1)
    assert cli("monitor", "score", new, write(moved[2000:2100]), "--check").exit_code == 0


def test_a_flag_in_words_that_flips_is_an_offset_and_fails_the_check(cli, rng, write, tmp_path):
    table = plant(rng, 2030).assign(bypass="OFF")
    cli("monitor", "fit", write(table[:2000]), "-o", tmp_path / "m", "--false-alarm-rate", 1e-5)
    table.loc[2020:, "bypass"] = "ON"
    result = cli("monitor", "score", tmp_path / "m", write(table[2000:]), "-o", "-", "--check")
    assert scores(result).offset.fillna("").tolist() == [""] * 20 + ["bypass"] * 10
    assert (scores(result).alarm.sum(), result.exit_code) == (0, 3)


def test_readings_of_a_column_that_the_fit_could_not_learn_fail_the_check(
    cli, rng, write, tmp_path
):
    table = plant(rng, 1020)
    table.loc[8:999, "load"] = np.nan
    cli("monitor", "fit", write(table[:1000]), "-o", tmp_path / "m", "--false-alarm-rate", 1e-5)
    result = cli("monitor", "score", tmp_path / "m", write(table[1000:]), "--check")
    assert (result.exit_code, "'load', so these are not watched" in result.stderr) == (3, True)


def test_an_ignored_mode_passes_the_check(cli, rng, write, tmp_path):
    table = plant(rng, 2100).assign(mode=np.where(np.arange(2100) % 100 < 20, "Wash", "run"))
    table.loc[table.index % 100 < 23, "flow"] = 0
    flags = "--by", "mode", "--ignore", "wash", "--hold-off", 3, "--false-alarm-rate", 1e-5
    cli("monitor", "fit", write(table[:2000]), "-o", tmp_path / "m", *flags)
    result = cli("monitor", "score", tmp_path / "m", write(table[2000:]), "-o", "-", "--check")
    assert (scores(result).score.isna().sum(), result.exit_code) == (23, 0)


def test_the_fits_decimal_mark_holds_for_a_first_live_row_that_hides_it(cli, rng, write, arriving):
    table = pd.DataFrame({"temp": rng.normal(19, 0.5, 600), "rpm": rng.normal(1495, 9, 600)})
    lines = [f"{t:.1f};{r:,.0f}\n".translate({44: ".", 46: ","}) for t, r in table.to_numpy()]
    (path := write(table)).write_text("temp;rpm\n" + "".join(lines[:550]))
    cli("monitor", "fit", path, "-o", model := path.with_name("m"))
    arriving(line.encode() for line in ["temp;rpm\n", "20;1.500\n", *lines[550:]])
    assert scores(cli("monitor", "score", model, path, "--follow")).alarm.sum() < 5


def test_live_rows_of_another_table_are_refused_and_spoil_no_output(cli, model, later, write):
    (output := model.with_name("s.csv")).write_text("earlier")
    path = write(later.rename(columns={"heat": "warmth"}))
    result = cli("monitor", "score", model, path, "--follow", "-o", output)
    assert (result.exit_code, output.read_text()) == (1, "earlier")
    assert "lacks heat" in result.stderr


def test_by_fits_each_mode_and_reports_a_new_one(cli, rng, write, tmp_path):
    table = plant(rng, 2300).assign(mode=np.where(np.arange(2300) // 100 % 2, "Load", "1"))
    table.loc[table["mode"] == "Load", "flow"] += 40
    fitted = cli(
        "monitor", "fit", write(table[:2000]), "--by", "mode", "-o", tmp_path / "m", "--json"
    )
    assert json.loads(fitted.stdout)["modes"] == ["1", "Load"]
    later = table[2000:].assign(mode=np.repeat(["1.0", "load", "wash"], 100))
    result = cli("monitor", "score", tmp_path / "m", write(later), "-o", "-", "--check")
    assert scores(result).alarm[:200].mean() < 0.05
    assert scores(result).alarm.isna().tolist() == [False] * 200 + [True] * 100
    assert result.exit_code == 3
    assert "no verdict on row 201 (2025-01-02 12:40:00). The mode 'wash'" in result.stderr


def test_a_fit_takes_rows_with_gaps_and_several_runs_but_no_clock(cli, rng, write):
    table = plant(rng, 600).assign(time=None, total=np.arange(600) ** 1.5)
    table.loc[::7, "flow"] = np.nan
    paths = write(table[:300], "a.csv"), write(table[300:], "b.csv")
    summary = json.loads(cli("monitor", "fit", *paths, "--json").stdout)
    assert (summary["rows"], summary["used"]) == (600, ["flow", "heat", "load"])
    assert summary["not_used"]["total"] == "a clock or counter"


def test_rows_that_come_newest_first_are_scored_in_time_order(cli, model, later, write):
    forward, backward = (
        scores(cli("monitor", "score", model, write(each), "-o", "-"))
        for each in (later, later[::-1])
    )
    assert backward.drop(columns="row").equals(forward.drop(columns="row"))
    assert backward.row.tolist() == list(range(120, 0, -1))


def test_without_a_file_the_simulated_faults_are_found_and_drawn(cli, tmp_path):
    result = cli("monitor", "score", "--json", "--plot", tmp_path / "chart.svg")
    long = [each for each in json.loads(result.stdout)["episodes"] if each["alarms"] > 20]
    found = [(each["start"][11:16], each["columns"][0]) for each in long]
    assert found == [("08:00", "pressure"), ("18:00", "vibration")]
    assert all(word in (tmp_path / "chart.svg").read_text() for word in ("threshold", "pressure"))
    assert "episodes" in cli("monitor").stdout


def test_the_chart_of_a_long_run_is_bounded_and_keeps_its_peaks(rng):
    trace, scores = Trace([]), rng.random(300_000)
    scores[[5, 123_456]] = 9
    for part in np.split(scores, 300):
        trace.add(Verdicts(part, np.ones(1000), *[None] * 3, [], np.zeros((1000, 0)), None), str)
    assert len(trace._points) < 10_000
    assert [row for row, score, *_ in trace._points if score == 9] == [5, 123_456]


def test_another_kind_of_model_is_refused(cli, later, write, tmp_path):
    cli("outliers", path := write(later), "--save", tmp_path / "detector")
    result = cli("monitor", "score", tmp_path / "detector", path)
    assert (result.exit_code, "holds OutlierDetector" in result.stderr) == (1, True)


@pytest.mark.parametrize("kind", ["csv", "xlsx", "live"])
def test_a_row_of_empty_cells_is_named_once_and_na_keeps_it(cli, model, later, arriving, kind):
    def run(table):
        path = model.with_name("later.xlsx" if kind == "xlsx" else "later.csv")
        (table.to_excel if kind == "xlsx" else table.to_csv)(path, index=False)
        arriving(path.read_bytes().splitlines(True))
        return cli("monitor", "score", model, path, "-o", "-", *["--follow"] * (kind == "live"))

    later = later.astype(object)
    later.loc[[118, 119]] = None
    assert "empty cells" not in run(later).stderr
    later.loc[[30, 40]] = None
    result = run(later)
    assert result.stderr.count("only empty cells") == result.stderr.count("Line 32 has only") == 1
    assert len(scores(result)) == 116
    later.loc[[30, 40], "flow"] = "NA"
    assert np.flatnonzero(scores(run(later)).alarm.isna()).tolist() == [30, 40]


def test_a_byte_order_mark_costs_live_rows_no_cell(cli, model, later, write, arriving):
    path = write(later.drop(columns="time"), header=False, encoding="utf-8-sig", float_format="%e")
    expected = cli("monitor", "score", model, path, "-o", "-")
    arriving(path.read_bytes().splitlines(True))
    assert cli("monitor", "score", model, path, "--follow").stdout_bytes == expected.stdout_bytes
    assert scores(expected).problem.isna().all()


def test_a_mode_may_be_called_none(cli, rng, write):
    table = plant(rng, 600).assign(additive=np.repeat(["None", "Lime"], 300))
    result = cli("monitor", "fit", write(table), "--by", "additive", "--json")
    assert json.loads(result.stdout)["modes"] == ["None", "Lime"]


@pytest.mark.slow
def test_a_file_on_standard_input_is_not_replaced_by_its_scores(model, later, write):
    before = (path := write(later)).read_bytes()
    with path.open("rb") as data:
        command = [sys.executable, "-m", "covgeo", "monitor", "score", model, "-", "-o", path]
        result = subprocess.run(command, stdin=data, capture_output=True, text=True, check=False)
    assert "would be overwritten" in result.stderr
    assert path.read_bytes() == before


@pytest.mark.parametrize("gap", ["", "NaN"])
def test_live_rows_are_answered_though_most_sensors_are_dead(cli, model, later, arriving, gap):
    def interrupted():
        text = later[:12].assign(flow=np.nan, load=np.nan).to_csv(index=False, na_rep=gap)
        yield from text.encode().splitlines(True)
        raise KeyboardInterrupt

    arriving(interrupted())
    result = cli("monitor", "score", model, model.with_name("normal.csv"), "--follow")
    assert scores(result).score.notna().sum() == 12
    assert "no reading in columns 'flow', 'load'" in result.stderr


@pytest.mark.parametrize("first", [[50, 50, 50], [np.nan, 50.25, 50.5]])
def test_later_live_rows_show_the_decimal_mark(cli, model, later, write, arriving, first):
    later = later.round({"flow": 3})
    later.iloc[0, 1:] = first
    path = write(later, sep=";", decimal=",", float_format="%g")
    expected = cli("monitor", "score", model, path, "-o", "-")
    arriving(path.read_bytes().splitlines(True))
    result = cli("monitor", "score", model, path, "--follow")
    assert result.stdout_bytes == expected.stdout_bytes
    assert scores(result).problem[1:].isna().all()
