import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

import covgeo
from covgeo._files.tables import sources
from covgeo.estimators import OutlierDetector

FEATURES = ["heat", "load", "leak"]


@pytest.fixture(autouse=True)
def small_chunks_in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(sources, "BLOCK_CELLS", 1)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def frame(rng):
    """600 rows, saved as t.csv. Row 401 is 10σ out in the column with the smallest units."""
    values = rng.normal(size=(600, 3)) @ [[1, 0.8, 0], [0, 0.6, 0], [0, 0, 1]]
    values[400, 2] = 10
    frame = pd.DataFrame(values * [1, 1e6, 1e-9], columns=FEATURES)
    frame.insert(0, "id", [f"{i:04}" for i in range(600)])
    frame.insert(1, "time", pd.date_range("2024-01-01", periods=600, freq="h").astype(str))
    frame.to_csv("t.csv", index=False)
    return frame


@pytest.fixture
def scores(cli):
    def run(*arguments):
        result = cli("outliers", *arguments, "-o", "scores.csv")
        assert result.exit_code == 0, result.stderr
        return pd.read_csv("scores.csv", dtype={"id": str}), result

    return run


GAUSSIAN = "--calibration", "gaussian"


def distances(rows, fitted):
    rows, fitted = (frame[FEATURES].to_numpy(float) / [1, 1e6, 1e-9] for frame in (rows, fitted))
    precision = np.linalg.inv(np.cov(fitted.T))
    return cdist(rows, [fitted.mean(axis=0)], "mahalanobis", VI=precision).ravel()


def test_every_row_gets_its_distance_p_value_verdict_and_blame(frame, scores):
    found, result = scores("t.csv", "--false-alarm-rate", 0.01, *GAUSSIAN)
    assert ",".join(found) == "row,id,time,distance,p_value,outlier,top_feature,problem"
    assert_array_equal(found[["id", "time"]], frame[["id", "time"]])
    assert_array_equal(found["row"], np.arange(1, 601))
    expected = distances(frame, frame)
    assert_allclose(found["distance"], expected, rtol=1e-10)
    assert_allclose(found["p_value"], stats.beta.sf(expected**2 * 600 / 599**2, 1.5, 298), 1e-8)
    assert_array_equal(found["outlier"], found["p_value"] < 0.01)
    worst = result.stdout.splitlines()[4].split()
    assert (worst[:2], worst[-2:]) == (["401", "0400"], ["yes", "leak"])
    assert "Using 3 columns: heat, load, leak" in result.stderr
    assert "Not used: id (an id or time), time (an id or time)" in result.stderr


def test_json_holds_the_worst_rows_of_all_chunks(frame, cli):
    summary = json.loads(cli("outliers", "t.csv", "--json", "--top", 7, *GAUSSIAN).stdout)
    assert (summary["used"], summary["rows"], summary["unscored"]) == (FEATURES, 600, 0)
    expected = np.argsort(-distances(frame, frame))[:7] + 1
    assert [row["row"] for row in summary["worst"]] == expected.tolist()
    assert f"[default: {summary['false_alarm_rate']}]" in " ".join(
        cli("outliers", "--help").stdout.split()
    )


def test_without_a_table_it_scores_the_wine_data(cli):
    summary = json.loads(cli("outliers", "--json").stdout)
    assert (summary["rows"], len(summary["used"])) == (178, 13)


def test_a_row_with_a_bad_cell_is_scored_on_its_other_cells_and_says_why(frame, scores):
    dirty = frame.astype({"load": object})
    dirty.loc[[0, 299], "load"] = ["broken", None]
    dirty.loc[7, FEATURES] = None
    dirty.to_csv("t.csv", index=False)
    found, result = scores("t.csv", "--save", "model")
    model, units = covgeo.load("model"), np.array([1, 1e-9])
    mean, covariance = (
        model.location_[::2] / units,
        model.covariance_[::2, ::2] / np.outer(units, units),
    )
    others = frame.loc[[0, 299], ["heat", "leak"]] / units
    marginal = cdist(others, [mean], "mahalanobis", VI=np.linalg.inv(covariance))
    assert_allclose(found["distance"][[0, 299]], marginal.ravel(), rtol=1e-9)
    assert found.loc[7, ["distance", "p_value", "outlier", "top_feature"]].isna().all()
    assert found["problem"][299] == "row 300 (line 301): column 'load' is empty"
    assert "1 of 600 rows could not be scored" in result.stderr
    assert "Gaps by column: load 3 (0.5%), heat 1 (0.167%), leak 1" in result.stderr
    assert "t.csv, row 1 (line 2): column 'load' has 'broken'" in result.stderr


def test_a_dead_sensor_is_named_once_and_hides_no_fault(frame, scores, cli):
    scores("t.csv", "--save", "model")
    frame.assign(load=None, heat=frame.heat + 9).to_csv("later.csv", index=False)
    found, result = scores("later.csv", "--model", "model")
    assert found["outlier"].all()
    assert "no reading at all of load" in result.stderr
    assert json.loads(cli("outliers", "later.csv", "--model", "model", "--json").stdout)[
        "gaps"
    ] == {"load": 600}


def test_a_table_without_a_complete_row_is_fitted(frame, scores):
    frame.assign(a=frame.heat[::2] ** 2, b=frame.heat[1::2] ** 2).to_csv("t.csv", index=False)
    found, result = scores("t.csv")
    assert "Gaps by column: a 300 (50%), b 300 (50%)" in result.stderr
    assert found["outlier"][400] == 1


def test_far_rows_are_named_by_their_file_kept_out_of_the_fit_and_scored(frame, cli):
    frame[:300].to_csv("a.csv", index=False)
    frame.assign(leak=frame.leak.where(frame.index % 20 > 0, -999))[300:].to_csv(
        "b.csv", index=False
    )
    result = cli("outliers", "a.csv", "b.csv", "--json", "--save", "model")
    (far,) = json.loads(result.stdout)["findings"]
    assert (far["kind"], far["columns"], far["rows"][:2]) == ("far", ["leak"], [1, 21])
    assert "row 1 of b.csv, row 21 of b.csv" in far["message"] in result.stderr
    later = json.loads(cli("outliers", "t.csv", "--model", "model", "--json").stdout)
    assert later["worst"][0]["row"] == 401


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda rows: rows, 0),
        (lambda rows: rows.assign(heat=rows.heat.where(rows.index > 0)), 0),
        (lambda rows: rows.assign(heat=rows.heat.where(rows.index > 0, 50)), 3),
        (lambda rows: rows.assign(heat=None), 3),
        (lambda rows: rows.assign(**rows[FEATURES][1:]), 3),
    ],
)
def test_check_exits_with_3_unless_all_was_judged_normal(frame, cli, scores, change, code):
    scores("t.csv", "--save", "model", "--false-alarm-rate", 1e-6)
    change(frame[:30]).to_csv("later.csv", index=False)
    assert cli("outliers", "later.csv", "--model", "model").exit_code == 0
    assert (
        cli("outliers", "later.csv", "--model", "model", "--check", "-o", "s.csv").exit_code == code
    )
    assert len(pd.read_csv("s.csv")) == 30


def test_the_rate_holds_on_new_rows_with_heavy_tails(rng, scores):
    rows = stats.multivariate_t(np.zeros(6), df=4, seed=rng).rvs(6000)
    np.save("a.npy", rows[:3000])
    np.save("b.npy", rows[3000:])
    scores("a.npy", "--false-alarm-rate", 0.01, "--save", "model")
    assert 0.003 < scores("b.npy", "--model", "model")[0]["outlier"].mean() < 0.015


def test_rows_in_time_order_are_pointed_to_the_monitor(frame, cli):
    assert "Warning" not in cli("outliers", "t.csv").stderr
    frame[FEATURES].rolling(10).mean().dropna().to_csv("t.csv", index=False)
    result = cli("outliers", "t.csv", "--json")
    assert result.stderr.count("covgeo monitor") == 1
    assert "order" in json.loads(result.stdout)["doubts"]


def test_a_coarser_export_that_would_flag_every_row_is_refused(rng, scores, cli):
    rows = pd.DataFrame(rng.normal(size=(400, 2)), columns=["a", "b"]).eval("total = a + b")
    rows["total"] += rng.normal(0, 1e-6, 400)
    rows.round(9).to_csv("fine.csv", index=False)
    rows.round(1).assign(total=rows.total.round(2)).to_csv("coarse.csv", index=False)
    scores("fine.csv", "--save", "model")
    result = cli("outliers", "coarse.csv", "--model", "model")
    assert (result.exit_code, "rounded more coarsely" in result.stderr) == (1, True)


def test_columns_can_be_excluded_and_included(frame, scores):
    found, result = scores("t.csv", "--exclude", "LEAK", "--include", "id")
    assert "Using 3 columns: id, heat, load" in result.stderr
    assert "leak (left out)" in result.stderr
    assert_allclose(found["leak"], frame["leak"])


def test_copied_text_stays_text_and_keeps_clear_of_our_columns(frame, scores):
    frame.rename(columns={"leak": "=leak"}).assign(distance="=1+1").to_csv("t.csv", index=False)
    found, _ = scores("t.csv")
    assert (found["input_distance"][0], found["top_feature"][400]) == ("'=1+1", "'=leak")


@pytest.mark.parametrize(
    ("flags", "parameters"),
    [
        ([], {}),
        (["--robust"], {"robust": True}),
        (["--shrinkage", "0.2"], {"shrinkage": 0.2}),
        (["--shrinkage", "oas"], {"shrinkage": "oas"}),
        (["--shrinkage", "ledoit_wolf"], {"shrinkage": "ledoit_wolf"}),
    ],
)
def test_fitting_options_give_the_estimators_scores(frame, scores, flags, parameters):
    expected = OutlierDetector(**parameters).fit(frame[FEATURES]).distance(frame[FEATURES])
    assert_allclose(scores("t.csv", *flags)[0]["distance"], expected, rtol=1e-10)


def test_a_saved_model_scores_a_later_file_by_column_name(frame, scores):
    scores("t.csv", "--save", "model", *GAUSSIAN)
    later = frame[:5].assign(heat=3.0, extra=1.5)
    later.iloc[:, ::-1].rename(columns=str.upper).to_csv("later.csv", sep=";", decimal=",")
    found, result = scores("later.csv", "--model", "model")
    expected = distances(later, frame)
    assert_allclose(found["distance"], expected, rtol=1e-10)
    assert_allclose(found["p_value"], stats.f.sf(expected**2 * 200 * 597 / 601 / 599, 3, 597))
    assert "EXTRA (left out)" in result.stderr


def test_columns_without_names_are_matched_by_position_and_that_is_said(frame, scores, cli):
    scores("t.csv", "--save", "named", *GAUSSIAN)
    covgeo.save(OutlierDetector(calibration="gaussian").fit(frame[FEATURES].to_numpy()), "nameless")
    np.save("t.npy", frame[FEATURES])
    for table, model in ("t.npy", "named"), ("t.csv", "nameless"):
        found, result = scores(table, "--model", model)
        assert_allclose(found["distance"], distances(frame, frame), rtol=1e-10)
        assert "matched by position" in result.stderr
    np.save("wide.npy", frame[FEATURES * 2])
    assert (
        "6 columns of numbers, and 3" in cli("outliers", "wide.npy", "--model", "nameless").stderr
    )


def test_the_plot_samples_a_long_table_but_keeps_its_worst_row(frame, cli, monkeypatch, tmp_path):
    figures, savefig = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda *a, **k: (figures.append(a[0]), savefig(*a, **k)))
    monkeypatch.setattr("covgeo._workflows.rows.cloud._BY_LOT", 50)
    assert cli("outliers", "t.csv", "--plot", "p.png").exit_code == 0
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    measured, whitened = figures[0].axes
    ordinary, outliers = (points.get_offsets() for points in measured.collections)
    assert 100 < len(ordinary) + len(outliers) <= 150
    assert (measured.get_ylabel(), whitened.get_title()) == ("leak", "Whitened")
    assert outliers[:, 1].max() == pytest.approx(1e-8, rel=1e-9, abs=0)


def test_many_files_are_scored_as_one_table(frame, scores):
    frame[:1].to_csv("a.csv", index=False)
    frame[1:350].iloc[:, :0:-1].to_parquet("b.parquet")
    frame[350:].to_csv("c.tsv", sep="\t", index=False)
    found, _ = scores("a.csv", "b.parquet", "c.tsv")
    assert_allclose(found["p_value"], scores("t.csv")[0]["p_value"], rtol=1e-9)
    assert found.loc[400, ["file", "row", "id"]].tolist() == ["c.tsv", 51, "0400"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv", "no such file"),
        ("t.csv --exclude lek", "has no column 'lek'. It has id, time, heat"),
        ("t.csv --exclude heat --exclude load --exclude leak", "no columns to score"),
        ("t.csv -o t.csv", "named twice"),
        ("t.csv -o s.xlsx", "written as CSV"),
        ("t.csv -o s.csv --save absent/model", "folder does not exist"),
        ("t.csv --plot p.txt", "must end in .png"),
        ("t.csv ./t.csv", "would count twice"),
        ("t.csv --plot p.png --exclude heat --exclude load", "at least two columns"),
        ("t.csv --false-alarm-rate 5", "between 0 and 1"),
        ("t.csv --model model --false-alarm-rate 5", "between 0 and 1"),
        ("t.csv --shrinkage lots", "lots"),
        ("t.csv --calibration guess", "guess"),
        ("t.csv --model model --calibration gaussian", "scores without fitting"),
        ("t.csv -o - --json", "would share standard output"),
        ("t.csv -o s.csv --save S.CSV", "named twice"),
        ("t.csv --decimal x", "decimal mark"),
        ("t.csv --encoding x", "no text encoding named 'x'"),
        ("t.csv --model short.csv", "not written by covgeo.save"),
        ("t.csv --model moments", "holds Moments"),
        ("t.csv --model model --robust", "scores without fitting"),
        ("t.csv --model model --exclude leak", "cannot be excluded"),
        ("short.csv --model model", "short.csv lacks leak"),
        ("t.csv short.csv", "short.csv lacks leak"),
        ("short.csv -o s.csv", "Cannot fit 1 sample"),
        ("short.csv --robust", "Cannot fit 1 sample"),
        ("blank.csv --model model -o s.csv", "No row could be scored. blank.csv, row 1"),
    ],
)
def test_bad_input_is_explained_and_changes_no_file(frame, cli, tmp_path, arguments, message):
    (tmp_path / "short.csv").write_text("heat,load\n1,2\nNA,\n")
    frame[:3].assign(**dict.fromkeys(FEATURES)).to_csv("blank.csv", index=False)
    covgeo.save(OutlierDetector().fit(frame[FEATURES]), "model")
    covgeo.save(covgeo.load("model").moments_, "moments")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = cli("outliers", *arguments.split())
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(("columns", "limit"), [(5001, "at most 5,000"), (10_001, "transpose")])
def test_too_many_columns_are_refused_before_fitting(cli, rng, columns, limit):
    np.save("wide.npy", rng.normal(size=(3, columns)))
    assert limit in cli("outliers", "wide.npy").stderr


def test_memory_does_not_grow_with_the_rows(cli, rng, monkeypatch):
    monkeypatch.setattr("covgeo.estimators._outliers.reservoir._ROWS", 500)

    def peak(rows):
        np.save("t.npy", rng.normal(size=(rows, 8)))
        tracemalloc.start()
        assert cli("outliers", "t.npy", "-o", "scores.csv").exit_code == 0
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(100)
    assert peak(10_000) - peak(1_000) < 9_000 * 8 * 8 / 4  # a quarter of the added numbers


@pytest.mark.parametrize(("name", "reference"), [("ionosphere", 0.931), ("cardio", 0.897)])
def test_real_tables_reach_the_reference_auc(data, scores, name, reference):
    found, _ = scores(data / "tables" / f"{name}.csv", "--exclude", "label", *GAUSSIAN)
    assert roc_auc_score(found["label"], found["distance"]) > reference - 0.005


def test_a_placeholder_that_would_overflow_is_an_outlier_like_any_other(cli, frame, scores):
    cli("outliers", "t.csv", "--save", "model")
    frame.loc[499, "heat"] = 1.7e308
    frame.to_csv("later.csv", index=False)
    for flags in [], ["--model", "model"]:
        found, _ = scores("later.csv", *flags)
        assert found.loc[499, ["outlier", "top_feature"]].tolist() == [1, "heat"]
