import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale


@pytest.fixture
def wine(tmp_path, monkeypatch, rng):
    """source.csv and target.csv in the working folder. The target's instruments read high."""
    monkeypatch.chdir(tmp_path)
    bunch = load_wine(as_frame=True)
    table = bunch.data.assign(label=np.array(["barolo", "grignolino", "barbera"])[bunch.target])
    source, target = table[::2].copy(), table[1::2].copy()
    target[bunch.feature_names] += 2 * bunch.data.std()
    source.to_csv("source.csv", index=False)
    target.to_csv("target.csv", index=False)
    return source, target


@pytest.fixture
def adapt(cli):
    def run(*arguments, target="target.csv"):
        result = cli("adapt", *(arguments or ["source.csv"]), "--target", target, "--json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return run


def test_it_writes_predictions_and_prints_accuracy_before_and_after(wine, cli):
    source, target = wine
    target.assign(id=[f"=w{i}" for i in range(89)]).to_csv("target.csv", index=False)
    result = cli("adapt", "source.csv", "--target", "target.csv", "-o", "out.csv")
    written = pd.read_csv("out.csv")
    assert list(written) == ["row", "predicted", "label", "id"]
    assert written.id[0] == "'=w0"
    after = np.mean(written.predicted.to_numpy() == target.label.to_numpy())
    Xs, Xt = (table.iloc[:, :13].to_numpy() for table in wine)
    unit = np.sqrt(Xs.var(axis=0) + Xt.var(axis=0))
    before = KNeighborsClassifier(1).fit(Xs / unit, source.label).score(Xt / unit, target.label)
    assert f"{before:.1%} before (nearest source row), {after:.1%} after" in result.stdout
    assert after > 0.9 > before
    moved = (Xt - Xs.mean(axis=0)) / Xs.std(axis=0)
    linear = LogisticRegression().fit(scale(Xs), source.label).score(moved, target.label)
    assert f"Logistic regression on the source alone gets {linear:.1%}" in result.stdout
    summary = cli("adapt", "source.csv", "--target", "target.csv", "--json").stdout
    assert json.loads(summary)["accuracy_linear"] == linear


def test_target_labels_never_change_the_predictions(wine, adapt):
    _, target = wine
    full = adapt()
    partly = target.label.where(np.arange(89) < 10)
    for table, rows in (target.drop(columns="label"), 0), (target.assign(label=partly), 10):
        table.to_csv("target.csv", index=False)
        found = adapt()
        assert (found["predictions"], found["labelled_rows"]) == (full["predictions"], rows)
        assert (found["accuracy_after"] is None) == (rows == 0)


def test_it_ranks_several_sources_and_takes_the_closest(wine, cli, adapt, rng):
    source, _ = wine
    source.apply(rng.permutation).to_csv("shuffled.csv", index=False)
    found = adapt("shuffled.csv", "source.csv")
    assert [entry["source"] for entry in found["ranking"]] == ["source.csv", "shuffled.csv"]
    assert found["predictions"] == adapt()["predictions"]
    printed = cli("adapt", "shuffled.csv", "source.csv", "--target", "target.csv").stdout
    assert "Took source.csv" in printed


def test_column_order_letter_case_and_separator_do_not_matter(wine, adapt):
    expected, target = adapt(), wine[1]
    target = target.assign(label=target.label.str.upper()).rename(columns=str.title)
    target.iloc[:, ::-1].to_csv("target.csv", index=False, sep=";", decimal=",")
    assert adapt() == expected


def test_an_accent_stored_in_two_ways_is_one_class(wine, adapt):
    expected = adapt()["accuracy_after"]
    for name, table, spelling in zip(("source", "target"), wine, ("é", "e\u0301"), strict=True):
        table.assign(label=table.label + spelling).to_csv(f"{name}.csv", index=False)
    assert adapt()["accuracy_after"] == expected


def test_archives_and_plain_arrays_give_what_tables_give(wine, adapt):
    expected = adapt()["accuracy_after"]
    for name, table in zip(("source", "target"), wine, strict=True):
        X, y = table.iloc[:, :13].to_numpy(), np.unique(table.label, return_inverse=True)[1]
        np.savez(name, X=X, y=y)
        np.save(name, np.column_stack([X, y]))
        scipy.io.savemat(f"{name}.mat", {"fts": X, "labels": y[:, None] * 1.0})
    assert adapt("source.npz", target="target.mat")["accuracy_after"] == expected
    found = adapt("source.npy", "--label", "column_14", target="target.npy")
    assert found["accuracy_after"] == expected


def test_scale_each_undoes_a_change_of_units(wine, adapt):
    source, target = wine
    target.assign(proline=target.proline / 1000).to_csv("target.csv", index=False)
    found = adapt("source.csv", "--scale", "each")
    for name, table in ("source.csv", source), ("target.csv", target):
        pd.DataFrame(scale(table.iloc[:, :13])).add_prefix("x").assign(
            label=table.label.to_numpy()
        ).to_csv(name, index=False)
    assert found["predictions"] == adapt("source.csv", "--scale", "none")["predictions"]


def test_the_protocol_of_the_papers_picks_dslr_for_webcam(data, adapt):
    *sources, target = (data / f"domains/{name}.npz" for name in ("amazon", "dslr", "webcam"))
    found = adapt(*sources, "--proportions", "--scale", "each", target=target)
    assert [round(entry["rank_of_domain"], 4) for entry in found["ranking"]] == [0.0525, 0.0566]
    assert round(found["accuracy_before"], 4) == 0.6339
    assert found["accuracy_after"] > 0.8


def test_the_plot_has_its_four_panels(wine, adapt, tmp_path):
    adapt("source.csv", "--plot", "figure.svg")
    drawing = (tmp_path / "figure.svg").read_text(encoding="utf-8")
    for title in "Principal angles", "Subspace disagreement", "Before", "After":
        assert title in drawing


@pytest.mark.parametrize(
    ("file", "change", "options", "message"),
    [
        (1, lambda t: t.drop(columns="ash"), [], "has no column 'ash'"),
        (1, lambda t: t.assign(extra=t.ash), [], "features that source.csv lacks: extra"),
        (1, lambda t: t.assign(ash=t.ash.where(t.index != 5)), [], "row 3 (line 4): column 'ash'"),
        (1, lambda t: t.assign(ash=t.ash[9:]), [], "Gaps by column: ash 9 (10.1%)"),
        (1, lambda t: t[:4], ["--components", 5], "Use --components 3 or fewer"),
        (1, lambda t: t.assign(ash=-t.ash), ["--proportions"], "row 1 is all zero or has a neg"),
        (0, lambda t: t.assign(label="red"), [], "only one class"),
        (0, lambda t: t.rename(columns={"label": "kind"}), [], "Name them with --label"),
        (0, lambda t: t.assign(label=t.label.where(t.index != 4)), [], "row 3: the class is"),
        (0, lambda t: t.assign(y=t.ash), [], "label, y could hold the class"),
        (0, lambda t: t, ["--label", "proline"], "looks like a measurement"),
        (0, lambda t: t, ["--exclude", "colour"], "has no column 'colour'"),
        (0, lambda t: t, ["--target", "absent.csv"], "no such file"),
        (0, lambda t: t, ["-o", "target.csv"], "named twice"),
        (0, lambda t: t, ["-o", "out.xlsx"], "written as CSV"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(
    wine, cli, tmp_path, file, change, options, message
):
    change(wine[file]).to_csv(["source.csv", "target.csv"][file], index=False)
    result = cli("adapt", "source.csv", "--target", "target.csv", "-o", "out.csv", *options)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["source.csv", "target.csv"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": np.eye(4)}, "source.csv has 13 features and target.npz has 4"),
        ({"X": np.eye(13), "y": np.ones(5)}, "one class for each row"),
        ({"a": np.eye(13), "b": np.eye(13)}, "needs an array X"),
        ({"X": np.eye(13) * np.nan}, "X[0, 0] is NaN"),
    ],
)
def test_a_bad_archive_is_named(wine, cli, arrays, message):
    np.savez("target", **arrays)
    result = cli("adapt", "source.csv", "--target", "target.npz")
    assert result.exit_code == 1
    assert message in result.stderr


@pytest.mark.parametrize("spelling", ["RED", "red.", "ｒｅｄ"])
def test_a_class_in_two_spellings_is_pointed_out(wine, cli, spelling):
    labels = np.resize(["red", "white", spelling], len(wine[0]))
    wine[0].assign(label=labels).to_csv("source.csv", index=False)
    assert "look like one class" in cli("adapt", "source.csv", "--target", "target.csv").stderr


@pytest.mark.parametrize(
    "names", [["1", "1,000", "10"], ["1.0", "1.000", "01"], ["1.1", "1.10", "2."]]
)
def test_classes_stay_as_written(wine, adapt, names):
    expected, new = adapt(), dict(zip(["barolo", "grignolino", "barbera"], names, strict=True))
    for name, table in zip(("source", "target"), wine, strict=True):
        table.assign(label=table.label.map(new)).to_csv(f"{name}.csv", index=False)
    found = adapt()
    assert found["predictions"] == [new[name] for name in expected["predictions"]]
    assert found["accuracy_after"] == expected["accuracy_after"]


def test_whole_classes_match_a_target_whose_gaps_made_them_floats(wine, adapt):
    source, target = (table.assign(label=table.label.factorize()[0]) for table in wine)
    source.to_csv("source.csv", index=False)
    target.assign(label=target.label[1:]).to_csv("target.csv", index=False)
    found = adapt()
    assert set(found["predictions"]) == {"0", "1", "2"}
    assert found["accuracy_after"] > 0.9


def test_thousands_of_classes_are_refused(wine, cli, rng):
    np.savez("many", X=rng.normal(size=(9000, 13)), y=np.arange(9000) % 3000)
    assert (
        "3,000 classes, and the limit" in cli("adapt", "many.npz", "--target", "target.csv").stderr
    )


def test_sparse_features_load_and_other_members_are_left_alone(wine, adapt):
    expected = adapt()["predictions"]
    X, y = wine[0].iloc[:, :13].to_numpy(), wine[0].label.to_numpy()
    scipy.io.savemat("source.mat", {"data": {"fts": scipy.sparse.csc_array(X), "labels": y}})
    np.savez("source", X=X, y=y.astype(str), notes=np.array({"by": "me"}))
    assert adapt("source.mat")["predictions"] == adapt("source.npz")["predictions"] == expected


def test_a_likely_missing_code_stops_the_run_until_the_codes_are_declared(wine, cli):
    wine[1].assign(ash=wine[1].ash.where(wine[1].index > 9, 9999)).to_csv("target.csv", index=False)
    result = cli("adapt", "source.csv", "--target", "target.csv")
    assert result.exit_code == 1
    assert "column 'ash' has 9999 in 5 row(s), first in row 1" in result.stderr
    assert cli("adapt", "source.csv", "--target", "target.csv", "--missing=none").exit_code == 0
    result = cli("adapt", "source.csv", "--target", "target.csv", "--missing", 9999)
    assert "row 1 (line 2): column 'ash' has the missing code" in result.stderr


@pytest.mark.slow
def test_no_table_of_all_target_rows_by_all_source_rows_is_held(adapt, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    y = np.arange(5000) % 2
    for name in "source.npz", "target.npz":  # in Fortran order, as tables are read
        np.savez(name, X=np.asfortranarray(rng.normal(size=(5000, 3)) + 9 * y[:, None]), y=y)
    import covgeo._workflows.adaptation  # noqa: F401

    tracemalloc.start()
    try:
        assert adapt("source.npz", target="target.npz")["accuracy_before"] == 1
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 5000 * 5000 * 0.6
