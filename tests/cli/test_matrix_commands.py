import io
import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose
from samples import classes
from scipy.io import loadmat, savemat
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from typer.testing import CliRunner

from covgeo import spd
from covgeo.cli import _application
from covgeo.covariance import covariances
from covgeo.estimators import MDM, KNeighborsClassifier, TangentSpace


@pytest.fixture
def trials(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = classes(rng)
    np.savez("data.npz", covs=X, labels=y, groups=np.arange(60) // 30)
    return X, y


def correct(result):
    assert result.exit_code == 0, result.stderr
    return [row["correct"] for row in json.loads(result.stdout)["results"]]


@pytest.mark.slow
def test_the_demo_reaches_the_known_accuracies(cli):
    names = "airm", "log_euclidean", "log_cholesky", "euclidean"
    result = cli(
        "classify", "--model", "knn", "--shuffle", "--json", *(f"--metric={name}" for name in names)
    )
    assert_allclose(np.array(correct(result)) / 1797, [0.925, 0.896, 0.768, 0.763], atol=1e-3)


@pytest.mark.slow
def test_folds_stay_inside_groups_or_leave_one_out(cli, data):
    arguments = (
        "classify",
        data / "spd/eeg_ssvep_exo.npz",
        "--metric=riemann",
        "--shuffle",
        "--json",
    )
    assert correct(cli(*arguments)) == [624, 426, 583]
    assert correct(cli(*arguments, "--model", "MDM", "--leave-one-group-out")) == [508]


def test_the_table_has_a_row_for_each_metric_and_model(cli, trials, metric):
    result = cli("classify", "data.npz", "--metric", metric)
    rows = [line.split()[:3] for line in result.stdout.splitlines() if line.startswith(metric)]
    assert rows == [[metric, model, "100.0%"] for model in ("mdm", "knn", "tangent")]


def test_files_as_people_save_them_give_one_table(cli, trials, rng):
    X, y = trials
    words, cells = np.array(["left", "right hand", "rest"])[y], np.empty(60, object)
    cells[:] = list(X)
    savemat("last.mat", {"C": X.transpose(1, 2, 0), "Y": y.astype(float)[:, None]})
    savemat("cells.mat", {"Covs": cells, "Labels": words.astype(object)})
    savemat("chars.mat", {"X": X, "y": words})
    savemat("cube.mat", {"covs": X[:4].transpose(1, 2, 0)})
    np.savez("unnamed.npz", X)
    np.save("plain.npy", X)
    savemat("struct.mat", {"data": {"covs": X, "labels": y}, "subject": "S01"})
    np.savez("notes.npz", covs=X, labels=y, subject=3, notes={"rate": 256})
    for name in "last.mat", "cells.mat", "chars.mat", "struct.mat", "notes.npz":
        assert correct(cli("classify", name, "--metric=airm", "--model=mdm", "--json")) == [60]
    for name, count in ("last.mat", 60), ("cube.mat", 4), ("unnamed.npz", 60), ("plain.npy", 60):
        assert cli("distances", name, "-o", "table.npy").exit_code == 0
        assert_allclose(np.load("table.npy"), spd.pairwise_distances(X[:count]))


def test_epochs_are_turned_into_covariances(cli, trials, rng):
    X, y = trials
    np.savez("epochs.npz", epochs=spd.sqrtm(X) @ rng.standard_normal((60, 4, 300)), labels=y)
    result = cli("classify", "epochs.npz", "--estimator=oas", "--metric=airm", "--json")
    assert correct(result) == [60, 60, 60]


def test_distances_are_written_in_each_format_across_blocks(cli, trials, monkeypatch):
    monkeypatch.setattr("covgeo._workflows.trials.distances._BLOCK", 25)
    expected = spd.pairwise_distances(trials[0], metric="log_euclidean")
    readers = {
        "csv": lambda p: np.loadtxt(p, delimiter=","),
        "mat": lambda p: loadmat(p)["distances"],
    }
    for suffix, read in readers.items():
        result = cli("distances", "data.npz", "-o", f"t.{suffix}", "--metric=logeuclid", "--json")
        assert json.loads(result.stdout)["matrices"] == 60
        assert_allclose(read(f"t.{suffix}"), expected, rtol=1e-11)


@pytest.mark.slow
def test_cluster_finds_the_labels_and_writes_and_draws_them(cli, trials):
    result = cli("cluster", "data.npz", "-o", "found.csv", "--plot", "found.png", "--json")
    assert json.loads(result.stdout)["adjusted_rand_index"] == 1
    assert (pd.read_csv("found.csv").groupby("cluster")["label"].nunique() == 1).all()
    assert imread("found.png").std() > 0.1
    assert cli("classify", "data.npz", "--metric=airm", "--plot", "c.png").exit_code == 0
    assert imread("c.png").std() > 0.1


def test_lost_rank_is_named_with_the_flag_that_mends_it(cli, trials):
    X, y = trials
    X[41] = 1
    np.savez("lost.npz", covs=X, labels=y)
    assert "covs[41] is not positive definite" in cli("classify", "lost.npz").stderr
    assert "--regularize 1e-4" in cli("cluster", "lost.npz").stderr
    assert cli("classify", "lost.npz", "--metric=airm", "--regularize", "1e-4").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("classify missing.npz", "missing.npz"),
        ("classify cut.npz", "Cannot read cut.npz"),
        ("classify cut.mat", "Cannot read cut.mat"),
        ("classify empty.npz", "Cannot read empty.npz"),
        ("classify objects.npz", "Python objects"),
        ("classify data.doc", "not an .npz"),
        ("classify rows.npz", "It holds X (3, 2)"),
        ("classify bare.npz", "no array 'labels'"),
        ("classify short.npz", "59 labels"),
        ("classify single.npz", "class 0.0 alone"),
        ("classify single.npz --leave-one-group-out", "needs an array 'groups'"),
        ("classify data.npz --folds 11", "Lower --folds"),
        ("classify data.npz --neighbors 25", "Lower --neighbors"),
        ("classify data.npz --metric cosine", "Unknown metric"),
        ("classify data.npz --plot a.doc", "must end in .png"),
        ("classify data.npz --estimator mcd", "Unknown estimator"),
        ("distances eeglab.mat -o table.npy", "trials first or last"),
        ("cluster bare.npz", "with -k"),
        ("cluster data.npz -k 1001", "limit of 1,000 clusters"),
        ("cluster data.npz -k 61", "Use fewer"),
        ("distances data.npz -o data.npz", "overwritten"),
        ("distances data.npz -o table.xyz", "must end in .npy"),
        ("distances data.npz -o nowhere/table.npy", "folder does not exist"),
    ],
)
def test_bad_input_gets_a_short_message(arguments, words, cli, trials, tmp_path):
    X, y = trials
    savemat("whole.mat", {"covs": X})
    (tmp_path / "cut.npz").write_bytes((tmp_path / "data.npz").read_bytes()[:900])
    (tmp_path / "cut.mat").write_bytes((tmp_path / "whole.mat").read_bytes()[:100])
    (tmp_path / "empty.npz").touch()
    (tmp_path / "data.doc").touch()
    np.savez("objects.npz", covs=X, labels=y.astype(object))
    savemat("eeglab.mat", {"epochs": np.ones((8, 200, 60))})
    np.savez("rows.npz", X=np.ones((3, 2)))
    np.savez("bare.npz", covs=X)
    np.savez("short.npz", covs=X, labels=y[1:])
    np.savez("single.npz", covs=X, labels=np.zeros(60))
    result = cli(*arguments.split())
    assert (result.exit_code, result.stdout) == (1, "")
    assert words in result.stderr


@pytest.mark.parametrize("dtype", ["f8", "f4", "c16"])
def test_matrices_that_all_lost_one_direction_keep_their_distances(dtype, cli, trials, rng):
    X, y = trials
    referenced = (np.eye(5) - 1 / 5) @ rng.standard_normal((5, 4))
    covs = (1e-10 * referenced @ X @ referenced.T).astype(dtype)
    basis = np.linalg.qr(referenced).Q
    np.savez("lost.npz", covs=covs, labels=y)
    assert "rank 4 of 5" in cli("distances", "lost.npz", "-o", "table.npy").stderr
    assert_allclose(np.load("table.npy"), spd.pairwise_distances(basis.T @ covs @ basis), atol=1e-4)
    np.savez("indefinite.npz", covs=covs - np.full((5, 5), 1e-12, dtype), labels=y)
    assert "not positive definite" in cli("cluster", "indefinite.npz").stderr


def test_short_epochs_are_shrunk_and_the_command_says_so(cli, trials, rng):
    np.savez("short.npz", epochs=(epochs := rng.standard_normal((20, 12, 8))))
    assert (
        "only 8 times for 12 dimensions. Shrinking"
        in cli("distances", "short.npz", "-o", "t.npy").stderr
    )
    assert_allclose(np.load("t.npy"), spd.pairwise_distances(covariances(epochs, "oas")))


@pytest.mark.parametrize("offset", [0, 10, 1000])
@pytest.mark.parametrize("band", [[], ["--band", "5", "40"]], ids=["plain", "filtered"])
def test_float32_rounding_is_projected_away(offset, band, cli, trials, rng):
    X, y = trials
    signals = spd.sqrtm(X) @ rng.standard_normal((60, 4, 300))
    signals = np.concatenate([signals, 0.1 * rng.standard_normal((60, 1, 300))], axis=1)
    epochs = (signals + offset * rng.standard_normal((60, 5, 1))).astype(np.float32)
    np.savez("car.npz", epochs=epochs - epochs.mean(1, keepdims=True), labels=y, sfreq=100)
    result = cli("classify", "car.npz", *band, "--metric=airm", "--json")
    assert "rank 4 of 5" in result.stderr
    assert json.loads(result.stdout)["order"] == 4
    assert min(correct(result)) >= 58


@pytest.fixture
def unbalanced(rng, tmp_path):
    """Two overlapping classes, one four times the other."""
    y = (np.arange(200) % 5 == 0).astype(int)
    epochs = rng.standard_normal((200, 3, 30))
    epochs[y == 1, 0] *= 1.1
    np.savez(tmp_path / "rare.npz", covs=(X := covariances(epochs)), labels=y)
    return tmp_path / "rare.npz", X, y


def test_scores_agree_with_scikit_learn_and_wilson(cli, unbalanced):
    path, X, y = unbalanced
    report = json.loads(cli("classify", path, "--metric=airm", "--shuffle", "--json").stdout)
    assert report["chance"] == 0.8
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    tangent = make_pipeline(TangentSpace(), LogisticRegression())
    for row, model in zip(report["results"], [MDM(), KNeighborsClassifier(), tangent], strict=True):
        predicted = cross_val_predict(model, X, y, cv=folds)
        assert row["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(y, predicted))
        auc = cross_val_score(model, X, y, cv=folds, scoring="roc_auc").mean()
        assert row["auc"] == pytest.approx(auc)
        ends = np.array(row["interval"])  # Wilson's are where the score statistic is ±1.96
        z = (row["accuracy"] - ends) / np.sqrt(ends * (1 - ends) / 200)
        assert_allclose(z, [1.959964, -1.959964], rtol=1e-6)


def test_the_table_marks_an_accuracy_that_is_only_chance(cli, unbalanced, trials):
    table = cli("classify", unbalanced[0], "--metric=airm", "--model=knn").stdout
    assert "Chance is 80.0%" in table and "AUC" in table and "not clearly above chance" in table
    table = cli("classify", "data.npz", "--metric=airm", "--model=knn").stdout
    assert "Chance is 33.3%" in table and "AUC" not in table and "*" not in table


def test_chance_is_that_of_each_groups_own_commonest_class(cli, trials):
    y = np.repeat([0, 1, 1, 0], [24, 6, 24, 6])
    np.savez("skewed.npz", covs=trials[0], labels=y, groups=np.arange(60) // 30)
    result = cli("classify", "skewed.npz", "--metric=euclidean", "--model=mdm", "--json")
    assert json.loads(result.stdout)["chance"] == 0.8


def test_files_are_pooled_or_left_out_in_turn(cli, trials):
    X, y = trials
    np.savez("a.npz", covs=X[:30], labels=y[:30])
    savemat("b.mat", {"covs": X[30:], "labels": y[30:]})
    arguments = "classify", "a.npz", "b.mat", "--metric=airm", "--model=mdm", "--json"
    for extra, protocol in (
        ([], "5 contiguous folds"),
        (["--groups=file"], "leaving out each of 2 files"),
        (["--leave-one-group-out"], "leaving out each of 2 files"),
    ):
        report = json.loads(cli(*arguments, *extra).stdout)
        assert (report["protocol"], report["results"][0]["correct"]) == (protocol, 60)
    assert "given twice" in cli("classify", "a.npz", "./a.npz").stderr
    assert "cannot be pooled" in cli("classify", "a.npz", "data.npz").stderr
    for k in 0, 1:
        np.savez(f"only{k}.npz", covs=X[y == k], labels=y[y == k])
    assert (
        "Each file holds one class"
        in cli("classify", "only0.npz", "only1.npz", *arguments[3:]).stderr
    )


def test_a_pipe_is_read_in_place_of_the_demo_and_a_dash_is_standard_output(trials, tmp_path):
    def piped(*arguments):
        given = (tmp_path / "data.npz").read_bytes()
        result = CliRunner().invoke(_application(), arguments, input=given)
        assert result.exit_code == 0, result.stderr
        return io.StringIO(result.stdout)

    table = np.loadtxt(piped("distances", "-", "-o", "-"), delimiter=",")
    assert_allclose(table, spd.pairwise_distances(trials[0]))
    assert pd.read_csv(piped("cluster", "-o", "-"))["label"].tolist() == trials[1].tolist()
    assert json.load(piped("classify", "--metric=euclidean", "--json"))["matrices"] == 60
    assert not (tmp_path / "-").exists()


@pytest.mark.slow
def test_hermitian_matrices_work_in_each_command(cli, trials, rng):
    X, y = trials
    phases = np.exp(2j * np.pi * rng.random(4))
    Z = phases[:, None] * X * phases.conj()  # a unitary change of basis keeps AIRM's distances
    savemat("complex.mat", {"X": Z.transpose(1, 2, 0), "y": y})
    savemat("cube.mat", {"X": Z[:4].transpose(1, 2, 0)})
    assert correct(cli("classify", "complex.mat", "--json", "--plot", "a.png")) == [60] * 18
    assert json.loads(cli("cluster", "complex.mat", "--json").stdout)["adjusted_rand_index"] == 1
    for name, count in ("complex.mat", 60), ("cube.mat", 4):
        assert cli("distances", name, "-o", "table.npy").exit_code == 0
        assert_allclose(np.load("table.npy"), spd.pairwise_distances(X[:count]))


@pytest.mark.parametrize("name", ["stein", "jeffreys", "kullback_leibler"])
@pytest.mark.slow
def test_a_divergence_has_every_row_but_the_tangent(name, cli, trials, monkeypatch):
    monkeypatch.setattr("covgeo._workflows.trials.distances._BLOCK", 25)
    report = json.loads(cli("classify", "data.npz", "--metric", name, "--json").stdout)
    rows = [(row["metric"], row["model"], row["correct"]) for row in report["results"]]
    assert rows == [(name, "mdm", 60), (name, "knn", 60)]
    refused = cli("classify", "data.npz", "--metric", name, "--model=tangent")
    assert refused.exit_code == 1 and "no tangent space" in refused.stderr
    result = cli("cluster", "data.npz", "--metric", name, "--json", "--plot", "a.png")
    assert json.loads(result.stdout)["adjusted_rand_index"] == 1
    assert cli("distances", "data.npz", "--metric", name, "-o", "table.npy").exit_code == 0
    expected = spd.pairwise_distances(trials[0], metric=name)
    assert_allclose(np.load("table.npy"), expected, atol=1e-7)
