"""No fold of `classify` is tested on samples that it was trained on."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.signal import butter, detrend, sosfiltfilt

from covgeo._files.trials import Trials
from covgeo._workflows.trials.folds import Plan, make_folds
from covgeo._workflows.trials.pooling import read_pooled
from covgeo.covariance._engine import contiguous_folds, trial_starts

KNN = "--metric=airm", "--model=knn", "--json"
DEFAULT = Plan(5, leave_one_group_out=False, whole_groups=False, shuffle=False, seed=0)

# 40 stretches of noise with labels at random, and ten windows of 100 samples in each.
SIGNAL = np.random.default_rng(0).standard_normal((4, 8000))
STARTS = (200 * np.arange(40)[:, None] + 7 * np.arange(10)).ravel()
WINDOWS = SIGNAL[:, STARTS[:, None] + np.arange(100)].swapaxes(0, 1)
LABELS = np.repeat(np.random.default_rng(1).permutation(40) % 2, 10)
ORDER = np.random.default_rng(2).permutation(400)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_apart(splits, starts):
    """Every trial is tested once, and trains whenever it shares no sample with the test."""
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(len(starts)))
    for train, test in splits:
        clear = (abs(starts[:, None] - starts[test]) >= 100).all(axis=1)
        assert_array_equal(train, np.flatnonzero(clear))


def test_random_labels_on_overlapping_windows_score_chance_unless_shuffled(cli):
    np.savez("a.npz", epochs=WINDOWS[ORDER], labels=LABELS[ORDER])
    honest, shuffled = (cli("classify", "a.npz", *KNN, *extra) for extra in ([], ["--shuffle"]))
    assert json.loads(honest.stdout)["results"][0]["accuracy"] < 0.65
    assert json.loads(shuffled.stdout)["results"][0]["accuracy"] > 0.85
    low, high = json.loads(honest.stdout)["results"][0]["interval"]
    assert low < 0.5 < high and high - low > 0.2  # the samples would make 65 trials, and not 400
    assert "flatter" in shuffled.stderr and "Warning" not in honest.stderr


@pytest.mark.parametrize(
    "cleaned",
    [
        lambda x: x,
        lambda x: (x - x[..., :20].mean(axis=-1, keepdims=True)).astype(np.float32),
        lambda x: x / x.std(axis=-1, keepdims=True),
        detrend,
    ],
    ids=["as cut", "less a baseline", "scaled", "detrended"],
)
def test_shared_samples_are_found_in_any_order(cleaned):
    trials = Trials("epochs", cleaned(WINDOWS[ORDER]), True, LABELS[ORDER])
    assert_apart(make_folds(trials, DEFAULT._replace(folds=7)).splits, STARTS[ORDER])


@pytest.mark.parametrize("step", [1, 2, 33, 90])
def test_sliding_windows_are_put_back_together_whatever_their_step(step, rng):
    starts = step * rng.permutation(80)
    windows = SIGNAL[:, starts[:, None] + np.arange(100)].swapaxes(0, 1)
    assert_array_equal(trial_starts(windows), starts)


@pytest.mark.parametrize("decimation", [1, 2])
def test_windows_that_were_filtered_one_by_one_are_placed_by_their_events(decimation, tmp_path):
    mne = pytest.importorskip("mne")
    smooth = sosfiltfilt(butter(4, (0.03, 0.2), "band", output="sos"), WINDOWS)
    events, info = np.c_[2 * STARTS, 0 * STARTS, LABELS + 1], mne.create_info(4, 200, "eeg")
    with mne.use_log_level("error"):
        epochs = mne.EpochsArray(smooth.repeat(2, axis=-1)[ORDER], info, events[ORDER])
        epochs.decimate(decimation).save("a-epo.fif")
    splits = make_folds(read_pooled([tmp_path / "a-epo.fif"]), DEFAULT._replace(folds=7)).splits
    assert_apart(splits, STARTS[ORDER])


def test_epochs_that_are_only_numbered_are_not_taken_to_overlap(rng, tmp_path):
    mne = pytest.importorskip("mne")
    for step in 1, 10:
        events = np.c_[step * np.arange(40), [0] * 40, 1 + np.arange(40) % 2]
        epochs = mne.EpochsArray(WINDOWS[::10], mne.create_info(4, 100, "eeg"), events, verbose=0)
        epochs.save("a-epo.fif", overwrite=True, verbose=0)
        splits = make_folds(read_pooled([tmp_path / "a-epo.fif"]), DEFAULT).splits
        assert_apart(splits, STARTS[::10])
        assert_array_equal(splits[1][1], np.arange(8, 16))


@pytest.mark.slow
def test_trials_of_a_raw_recording_that_overlap_do_not_train_each_other(tmp_path):
    mne = pytest.importorskip("mne")
    raw = mne.io.RawArray(SIGNAL, mne.create_info(4, 100, "eeg"), verbose=0)
    raw.set_annotations(mne.Annotations(STARTS / 100, 0, LABELS)).save("a_raw.fif", verbose=0)
    trials = read_pooled([tmp_path / "a_raw.fif"], event=["0", "1"], window=(0, 0.99))
    assert_apart(make_folds(trials, DEFAULT._replace(folds=7)).splits, STARTS)


def test_a_copy_of_a_matrix_never_trains_the_test_of_its_original():
    originals = np.r_[:30, 5:20]
    covs = np.eye(2) * (1.0 + originals[:, None, None])
    for train, test in make_folds(Trials("covs", covs, False, originals % 2), DEFAULT).splits:
        assert not {*originals[train]} & {*originals[test]}


def test_classes_that_were_recorded_in_turn_are_each_divided_in_time():
    splits = contiguous_folds(np.repeat(["rest", "task"], [10, 20]), 5)
    assert_array_equal(splits[1][1], [2, 3, 14, 15, 16, 17])


@pytest.mark.parametrize("shuffle", [False, True])
def test_named_groups_are_held_out_whole(shuffle, tmp_path):
    blocks = np.arange(40) % 13
    np.savez("a.npz", epochs=WINDOWS[::10], labels=LABELS[::10], block=blocks, subject=blocks % 2)
    trials = read_pooled([tmp_path / "a.npz"], groups="block")
    folds = make_folds(trials, DEFAULT._replace(whole_groups=True, shuffle=shuffle))
    assert len(folds.splits) == 5 and folds.protocol.endswith("of whole groups")
    for train, test in folds.splits:
        assert len(train) + len(test) == 40 and not {*blocks[train]} & {*blocks[test]}


def test_groups_may_be_a_column_of_the_epochs_metadata(cli):
    mne = pytest.importorskip("mne")
    events, runs = np.c_[STARTS, 0 * STARTS, LABELS], pd.DataFrame({"run": STARTS // 2000})
    epochs = mne.EpochsArray(
        WINDOWS, mne.create_info(4, 100, "eeg"), events, metadata=runs, verbose=0
    )
    epochs.save("a-epo.fif", verbose=0)
    assert (
        "leaving out each of 4 groups"
        in cli("classify", "a-epo.fif", "--groups=run", *KNN[:2]).stdout
    )
