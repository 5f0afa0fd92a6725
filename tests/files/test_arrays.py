"""Arrays as NumPy and MATLAB users save them, and the trials in them."""

import io
import itertools
import json
import sys
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from recorders import save_v73
from samples import classes
from scipy import sparse
from scipy.io import savemat

from covgeo._files.arrays import read_arrays
from covgeo._files.trials import read_trials


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def epochs(rng):
    values, y = rng.standard_normal((40, 4, 30)).astype(np.float32), np.arange(40) % 2
    values[y == 1, 0] *= 4
    return values, y


@pytest.fixture(params=[savemat, save_v73], ids=["v7", "v7.3"])
def save(request):
    return request.param


def test_a_struct_does_not_hide_its_field_of_the_same_name(save, rng):
    X, y = classes(rng)
    save("a.mat", {"data": {"data": X.transpose(1, 2, 0), "info": {"labels": y, "who": "S1"}}})
    for names in (), ("data.data", "DATA.info.labels"):
        trials = read_trials("a.mat", *names)
        assert_array_equal(trials.values, X)
        assert_array_equal(trials.labels, y)


def test_of_two_structs_the_named_one_brings_its_own_labels(save, rng):
    X, y = classes(rng)
    save("a.mat", {"train": {"X": X, "y": y}, "test": {"X": 2 * X, "y": y[::-1]}})
    with pytest.raises(ValueError, match=r"train\.X \(60, 4, 4\).*--array"):
        read_trials("a.mat")
    assert_array_equal(read_trials("a.mat", "test.X").labels, y[::-1])


def test_cell_arrays_of_a_73_file_are_stacked(rng):
    X, y = classes(rng)
    words = np.array(["l", "right hand", "Ruhe"])[y]
    save_v73("a.mat", {"covs": list(X), "labels": words.tolist()})
    trials = read_trials("a.mat")
    assert_array_equal(trials.values, X)
    assert_array_equal(trials.labels, words)


def test_a_struct_for_each_trial_is_stacked(epochs):
    each = np.array(list(zip(*epochs, strict=True)), [("eeg", object), ("label", object)])
    savemat("a.mat", {"trial": each})
    trials = read_trials("a.mat")
    assert_array_equal(trials.values, epochs[0])
    assert_array_equal(trials.labels, epochs[1])


def test_sparse_features_come_dense(save):
    X = sparse.random_array((6, 9), density=0.3, format="csc", random_state=0)
    save("a.mat", {"fts": X, "inner": {"more": X}})
    sparse.save_npz("a.npz", X)
    for path, name in ("a.mat", "fts"), ("a.mat", "more"), ("a.npz", "X"):
        assert read_arrays(path).shapes[name] == (6, 9)
        assert_array_equal(read_arrays(path)[name], X.toarray())


def test_a_73_file_names_the_extra_that_it_needs(monkeypatch):
    save_v73("a.mat", {"X": np.eye(2)})
    monkeypatch.setitem(sys.modules, "pymatreader", None)
    with pytest.raises(ModuleNotFoundError, match=r"\.\[matlab\]"):
        read_arrays("a.mat")


@pytest.mark.parametrize("name", ["a.npz", "a.mat"])
def test_unused_members_are_not_loaded(name, epochs):
    arrays = {"epochs": epochs[0], "labels": epochs[1], "raw": np.zeros((50, 200, 400))}
    savemat(name, arrays) if name == "a.mat" else np.savez_compressed(name, **arrays)
    tracemalloc.start()
    trials = read_trials(name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert trials.values.dtype == np.float32
    assert peak < arrays["raw"].nbytes / 10


def test_notes_in_an_archive_and_standard_input_are_read(epochs, monkeypatch):
    np.savez(
        stream := io.BytesIO(), epochs=epochs[0], labels=epochs[1], notes={"by": "me"}, fs=None
    )
    with zipfile.ZipFile(stream, "a") as archive:
        archive.writestr("README.txt", "Recorded on Monday.")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stream.getvalue())))
    assert_array_equal(read_trials("-").values, epochs[0])


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_axes_in_any_order_give_the_same_epochs(order, epochs):
    savemat("a.mat", {"x_train": epochs[0].transpose(order), "y_train": epochs[1]})
    axes = ", ".join(np.array(["Trials", "channel", "time"])[list(order)])
    assert_array_equal(read_trials("a.mat", "X_train", "y_train", axes).values, epochs[0])


@pytest.mark.parametrize("axes", ["times,channels,trials", "trials,times,channels"])
@pytest.mark.parametrize("command", ["classify --model mdm", "cluster", "distances -o t.npy"])
@pytest.mark.slow
def test_doubtful_axes_are_suggested_in_place_of_regularize(axes, command, cli, epochs):
    order = [["trials", "channels", "times"].index(axis) for axis in axes.split(",")]
    savemat("a.mat", {"x_train": epochs[0].transpose(order), "y_train": epochs[1]})
    arguments = *command.split(), "a.mat", "--metric=airm", "--labels=y_train", "--json"
    refused = cli(*arguments)
    assert refused.exit_code == 1
    assert f"add --axes {axes}" in refused.stderr and "--regularize" not in refused.stderr
    assert cli(*arguments, "--estimator=oas").exit_code == 1
    report = json.loads(cli(*arguments, "--axes", axes).stdout)
    assert report.get("matrices", 40) == 40 and report.get("adjusted_rand_index", 1) == 1
    assert all(row["correct"] == 40 for row in report.get("results", []))


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ((), "Choose with --array NAME"),
        (("x_train",), "add --axes times,channels,trials"),
        (("square",), "not symmetric. If they are epochs"),
        (("middle", "y_train"), "as many with --axes"),
        (("nothing",), "--array: a.npz has no array 'nothing'. It holds x_train"),
        (("x_train", "nothing"), "--labels: a.npz has no array"),
        (("y_train",), "needs three axes"),
        (("x_train", "square"), "one number or word for each trial"),
        (("x_train", "y_train", "times,trials"), "--axes must put"),
    ],
)
def test_a_wrong_choice_of_arrays_is_explained(names, words, epochs):
    X, y = epochs
    np.savez("a.npz", x_train=X.T, y_train=y, square=X[:, :, :4], middle=X.swapaxes(0, 1))
    with pytest.raises(ValueError, match=words):
        read_trials("a.npz", *names)


def test_a_named_array_does_without_the_labels_of_another(epochs):
    np.savez("a.npz", epochs=epochs[0], labels=epochs[1], unseen=epochs[0][:7])
    trials = read_trials("a.npz", "unseen")
    assert len(trials.values) == 7 and trials.labels is None


def test_labels_stay_as_written(cli, rng):
    words = np.array(["1", "1,000", "01", "Füße"])[np.arange(60) % 4]
    np.savez("a.npz", covs=classes(rng)[0], labels=np.char.encode(words, "utf-8"))
    assert len(json.loads(cli("cluster", "a.npz", "-o", "a.csv", "--json").stdout)["sizes"]) == 4
    assert pd.read_csv("a.csv", dtype=str)["label"].tolist() == words.tolist()


@pytest.mark.parametrize("command", ["classify", "cluster"])
def test_thousands_of_classes_are_refused_before_the_matrices_are_looked_at(command, cli):
    np.savez("a.npz", covs=np.zeros((3000, 2, 2)), labels=np.arange(3000) / 7)
    assert "3,000 different values" in cli(command, "a.npz").stderr


@pytest.mark.parametrize("name", ["a.npz", "a.mat", "a.npy"])
def test_a_damaged_file_gives_only_a_value_error(name, epochs, rng, tmp_path):
    arrays = {"epochs": epochs[0][:, :2, :3], "labels": epochs[1]}
    np.savez_compressed("a.npz", **arrays)
    savemat("a.mat", {"s": arrays}, do_compression=True)
    np.save("a.npy", arrays["epochs"])
    whole = (tmp_path / name).read_bytes()
    for length in rng.integers(0, len(whole), 30):
        (tmp_path / name).write_bytes(whole[:length])
        with pytest.raises(ValueError, match=name):
            read_trials(name)
