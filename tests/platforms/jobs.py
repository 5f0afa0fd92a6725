"""One job of each core command, in a process of its own. `emulate.sh` runs these, and CI does not.

Each works in a folder with a space and an accent in its name, and prints to a pipe, for which
Windows takes a code page and not UTF-8.
"""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import wishart
from scipy.linalg import eigvalsh

import covgeo
from covgeo.covariance import Moments

NAMES = ["flow", "Δp", "T °C"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    (tmp_path / "mes données").mkdir()
    monkeypatch.chdir(tmp_path / "mes données")


def run(command, given=b"", code=0):
    arguments = [sys.executable, "-m", "covgeo", *command.split()]
    done = subprocess.run(arguments, input=given, capture_output=True)
    assert done.returncode == code, done.stderr.decode(errors="replace")
    assert b"Traceback" not in done.stderr
    return done


@pytest.fixture
def matrices(rng):
    """Two classes that are far apart."""
    X, y = wishart(rng, 40, 5), np.arange(40) % 2
    X[y == 1] *= 100
    np.savez("trials.npz", covs=X, labels=y)
    return X, y


@pytest.fixture
def rows(rng):
    """Normal rows in normal.csv, and in new.csv others of which the 51st is off in one column."""
    normal, new = rng.standard_normal((2, 400, 3))
    new[50, 1] = 12
    for name, values in ("normal", normal), ("new", new):
        pd.DataFrame(values, columns=NAMES).to_csv(f"{name}.csv", index=False)
    return normal, new


def test_classify_separates_two_classes(matrices):
    results = json.loads(run("classify trials.npz --json --plot trials.png").stdout)["results"]
    assert max(each["accuracy"] for each in results) == 1


def test_cluster_finds_two_classes(matrices):
    run("cluster trials.npz -k 2 -o clusters.csv")
    assert abs(np.corrcoef(pd.read_csv("clusters.csv")["cluster"], matrices[1])[0, 1]) > 0.999


def test_distances_equal_scipys(matrices):
    run("distances trials.npz -o table.npy")
    X, _ = matrices
    expected = [np.linalg.norm(np.log(eigvalsh(each, X[0]))) for each in X[1:]]
    assert_allclose(np.load("table.npy")[0, 1:], expected, rtol=1e-9)


def test_outliers_blames_the_cell_that_is_off(rows):
    run("outliers new.csv -o scores.csv")
    scores = pd.read_csv("scores.csv")
    assert scores["p_value"].argmin() == 50
    assert "Δp" in scores.iloc[50].tolist()


def test_monitor_scores_a_pipe_as_it_scores_a_file(rows):
    run("monitor fit normal.csv -o plant.model")
    run("monitor score plant.model new.csv -o stored.csv --check", code=3)
    with open("new.csv", "rb") as file:
        run("monitor score plant.model - -o live.csv", file.read())
    stored, live = pd.read_csv("stored.csv"), pd.read_csv("live.csv")
    assert stored["alarm"][50]
    pd.testing.assert_frame_equal(live, stored)


def test_merge_gives_the_moments_of_all_rows(rows):
    for k, part in enumerate(rows):
        covgeo.save(Moments().update(part), f"{k}.moments")
    run("merge 0.moments 1.moments -o both.moments")
    assert_allclose(covgeo.load("both.moments").mean, np.concatenate(rows).mean(0))


def test_adapt_labels_a_shifted_domain(rng):
    y = np.arange(120) % 2
    source, target = rng.standard_normal((2, 120, 8)) + 6 * y[:, None]
    pd.DataFrame(source).add_prefix("x").assign(label=y).to_csv("source.csv", index=False)
    pd.DataFrame(target + 0.5).add_prefix("x").to_csv("target.csv", index=False)
    run("adapt source.csv --target target.csv -o labels.csv")
    assert pd.read_csv("labels.csv")["predicted"].tolist() == y.tolist()


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows locks an open file")
def test_an_output_that_excel_holds_is_noticed_before_the_input_is_read(rows):
    import _winapi

    with open("empty.csv", "w"):
        pass
    access, others_may_read = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE, 1
    held = _winapi.CreateFile("new.csv", access, others_may_read, 0, _winapi.OPEN_EXISTING, 0, 0)
    try:
        assert b"new.csv" in run("outliers empty.csv -o new.csv", code=1).stderr
    finally:
        _winapi.CloseHandle(held)
