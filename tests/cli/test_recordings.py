"""The matrix commands on EEG recordings, raw and epoched."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.io import loadmat, savemat
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline

from covgeo import estimators, spd
from covgeo.covariance import covariances

mne = pytest.importorskip("mne")

RATE, COUNT = 100, 30
NAMES = ["C3", "Cz", "C4", "Pz"]
ONSETS = 2 + 3 * np.arange(COUNT)
CHOICE = ["--event", "left", "--event", "right", "--window", "0.5", "2"]
ONE_ROW = "--metric=airm", "--model=mdm", "--json"


@pytest.fixture(autouse=True)
def quietly_in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mne.use_log_level("error"):
        yield


def simulate(seed=0, gain=3):
    """C3 is louder in each trial of "left". The stimulus channel and "Marker" give that away."""
    left = np.arange(COUNT) % 2 == 0
    signals = np.random.default_rng(seed).standard_normal((6, 95 * RATE))
    signals[4] = 0
    for onset, is_left in zip(ONSETS * RATE, left, strict=True):
        signals[0, onset : onset + 2 * RATE] *= gain if is_left else 1
        signals[5, onset : onset + 2 * RATE] *= 9 if is_left else 1
        signals[4, onset : onset + 5] = 7 if is_left else 8
    signals[[0, 1, 2, 3, 5]] *= 1e-5
    info = mne.create_info([*NAMES, "STI 014", "Marker"], RATE, 4 * ["eeg"] + ["stim", "eeg"])
    raw = mne.io.RawArray(signals, info, first_samp=250)
    return raw.set_annotations(mne.Annotations(ONSETS, 2, np.where(left, "left", "right")))


def epochs_of(raw, start=0.5, end=2):
    events, codes = mne.events_from_annotations(raw)
    return mne.Epochs(raw, events, codes, start, end, baseline=None, preload=True)


def report(result):
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def table(cli, *arguments):
    report(cli("distances", *arguments, "-o", "table.npy", "--json"))
    return np.load("table.npy")


def expected_table(*epochs, names=NAMES):
    samples = np.concatenate([each.get_data(names) for each in epochs])
    return spd.pairwise_distances(covariances(samples))


def test_raw_files_are_filtered_cut_and_pooled_as_mne_does_it(cli):
    raws = simulate(0), simulate(1).reorder_channels(NAMES[::-1])
    for k, raw in enumerate(raws):
        raw.save(f"{k}_raw.fif")
    filtered = [epochs_of(raw.filter(8, 30, method="iir")) for raw in raws]
    found = table(cli, "0_raw.fif", "1_raw.fif", *CHOICE, "--band", 8, 30)
    assert_allclose(found, expected_table(*filtered), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "writer"), [("a.edf", "edfio"), ("a.vhdr", "pybv"), ("a.set", "eeglabio")]
)
def test_other_formats_give_the_same_trials(name, writer, cli):
    pytest.importorskip(writer)
    raw = simulate().pick(NAMES)
    mne.io.RawArray(raw.get_data(), raw.info).set_annotations(
        mne.Annotations(ONSETS, 2, raw.annotations.description)
    ).export(name)
    assert_allclose(table(cli, name, *CHOICE), expected_table(epochs_of(raw)), atol=1e-3)


def test_an_epoched_file_is_cropped_and_its_events_are_its_classes(cli):
    epochs_of(raw := simulate(), -0.5, 2.4).save("trials.fif")
    assert_allclose(table(cli, "trials.fif", *CHOICE), expected_table(epochs_of(raw)), atol=1e-5)
    result = cli("classify", "trials.fif", "--band", 8, 30, *ONE_ROW)
    assert report(result)["results"][0]["correct"] == COUNT
    assert "left  (15 times)" in result.stderr and "Warning" not in result.stderr


def test_the_options_apply_to_arrays_that_give_their_rate(cli):
    epochs = epochs_of(raw := simulate(), -0.5, 2.4)
    arrays = {"data": epochs.get_data(NAMES), "srate": RATE, "y": epochs.events[:, 2] * 1.0}
    savemat("a.mat", {"EEG": arrays | {"xmin": -0.5}})
    np.savez("a.npz", **arrays)
    expected = expected_table(epochs_of(raw)["right"])
    assert_allclose(table(cli, "a.mat", "--event", 2, "--window", 0.5, 2), expected)
    assert_allclose(table(cli, "a.npz", "--event", 2, "--window", 1, 2.5), expected)
    assert "no 'tmin'" in cli("cluster", "a.npz", "--window", 1, 2.5).stderr


def test_without_event_the_events_of_all_files_are_listed(cli):
    simulate().save("a_raw.fif")
    simulate(1).save("b_raw.fif")
    result = cli("classify", "a_raw.fif", "b_raw.fif")
    assert (result.exit_code, result.stdout) == (1, "")
    assert all(f"{name}  (30 times)" in result.stderr for name in ("left", "right", "7", "8"))


def test_trigger_codes_tags_and_durations_choose_the_same_trials(cli):
    raw = simulate()
    expected = expected_table(epochs_of(raw, 0, 2))
    raw.annotations.rename({"left": "Stimulus/S  1", "right": "Stimulus/S  2"})
    raw.save("a_raw.fif")
    for choice in "--event 7 --event 8 --window 0 2", "--event s1 --event S2":
        assert_allclose(table(cli, "a_raw.fif", *choice.split()), expected, atol=1e-5)


def test_trigger_and_bad_channels_cannot_give_the_class_away(cli):
    raw = simulate(gain=1)
    raw[1] = raw.get_data("Marker") + raw.get_data("Cz")
    raw.info["bads"] = ["Cz"]
    raw.save("a_raw.fif")
    expected = expected_table(epochs_of(raw), names=["C3", "C4", "Pz"])
    assert_allclose(table(cli, "a_raw.fif", *CHOICE), expected, atol=1e-5)


def test_what_is_left_out_is_counted_and_named(cli):
    raw, other = simulate(), simulate(1)
    raw.annotations.append(raw.annotations.onset[3] + 1, 0.2, "BAD_blink")
    other.info["bads"] = ["Pz"]
    raw.crop(0, 90).save("a_raw.fif")
    other.save("b_raw.fif")
    result = cli("classify", "a_raw.fif", "b_raw.fif", *CHOICE, *ONE_ROW)
    assert (report(result)["matrices"], report(result)["order"]) == (58, 3)
    assert "left out 2 of 30 trials" in result.stderr and "marks them bad: Pz" in result.stderr


def test_repeated_bands_are_stacked_as_channels(cli):
    (raw := simulate()).save("a_raw.fif")
    bands = [epochs_of(raw.copy().filter(*band, method="iir")) for band in [(4, 14), (20, 40)]]
    stacked = np.concatenate([band.get_data(NAMES) for band in bands], axis=1)
    found = table(cli, "--band", 4, 14, "--band", 20, 40, "a_raw.fif", *CHOICE)
    assert_allclose(found, spd.pairwise_distances(covariances(stacked)), atol=1e-5)


@pytest.mark.parametrize("extra", ["", "--band 8 30", "--band 4 14 --band 20 40", "--erp"])
def test_an_average_reference_is_projected_away(extra, cli):
    raw = simulate().pick(NAMES).apply_function(lambda x: x + 1e3 * x[0])
    raw.set_eeg_reference().save("a_raw.fif")
    result = cli("classify", "a_raw.fif", *CHOICE, *extra.split(), *ONE_ROW)
    assert report(result)["order"] == (4 if extra == "--erp" else 3 * max(1, extra.count("band")))
    assert "rank 3 of 4" in result.stderr and "Shrinking" not in result.stderr


@pytest.mark.parametrize("extra", ["", "--band 8 30", "--erp"])
def test_runs_that_were_cleaned_apart_are_shrunk_and_the_command_says_so(extra, cli):
    for k in 1, 2:  # each has another channel interpolated
        raw = simulate(k).pick(NAMES)
        raw[k] = raw.get_data([3 - k, 3]).mean(axis=0)
        raw.save(f"{k}_raw.fif")
    arguments = "classify", "1_raw.fif", "2_raw.fif", *CHOICE, *extra.split(), *ONE_ROW
    result, shrunk = cli(*arguments), report(cli(*arguments, "--estimator=oas"))
    assert report(result)["results"][0]["correct"] == shrunk["results"][0]["correct"] >= 58
    assert "cleaned apart" in result.stderr and "Shrinking" in result.stderr
    assert "Use --estimator oas" in cli(*arguments, "--estimator=sample").stderr


def test_eeg_has_one_scale_whether_or_not_its_file_also_has_meg(cli):
    raws = simulate(0).pick(NAMES), simulate(1).pick(NAMES)
    magnets = mne.io.RawArray(1e-8 * raws[0].get_data([1, 2]), mne.create_info(2, RATE, "mag"))
    raws[0].save("eeg_raw.fif")
    raws[1].copy().add_channels([magnets], force_update_info=True).save("both_raw.fif")
    found = table(cli, "eeg_raw.fif", "both_raw.fif", *CHOICE)
    assert_allclose(found, expected_table(*map(epochs_of, raws)), atol=1e-5)


def test_files_in_microvolts_and_in_volts_are_not_pooled(cli):
    (epochs := epochs_of(simulate().pick(NAMES))).save("a-epo.fif")
    words = np.array(["left", "right"])[epochs.events[:, 2] - 1]
    np.savez("b.npz", epochs=1e6 * epochs.get_data(), labels=words, sfreq=RATE, ch_names=NAMES)
    assert "b.npz are 1e+06 times those of a-epo.fif" in cli("cluster", "a-epo.fif", "b.npz").stderr


def test_pooled_epochs_must_start_at_one_time(cli):
    raws = simulate(0), simulate(1)
    epochs_of(raws[0], 0, 2).save("a-epo.fif")
    epochs_of(raws[1], -0.5, 1.5).save("b-epo.fif")
    refused = cli("classify", "a-epo.fif", "b-epo.fif")
    assert refused.exit_code == 1 and "-0.5 s (tmin)" in refused.stderr
    found = table(cli, "a-epo.fif", "b-epo.fif", "--window", 0, 1.5)
    assert_allclose(found, expected_table(*(epochs_of(raw, 0, 1.5) for raw in raws)), atol=1e-5)


def test_the_channels_are_listed_and_can_be_chosen(cli):
    (raw := simulate()).save("a_raw.fif")
    said = cli("cluster", "a_raw.fif", *CHOICE).stderr
    assert (
        "Using the channels C3, Cz, C4, Pz." in said and "out the channels STI 014, Marker." in said
    )
    found = table(cli, "a_raw.fif", *CHOICE, "--channel", "C3, Marker")
    assert_allclose(found, expected_table(epochs_of(raw), names=["C3", "Marker"]), atol=1e-5)


@pytest.mark.slow
def test_xdawn_is_fitted_inside_each_fold(cli, rng):
    """Fitted to all of this noise at once, it would score far above chance."""
    epochs, y = rng.standard_normal((40, 16, 60)), np.arange(40) % 2
    np.savez("noise.npz", epochs=epochs, labels=y)
    model = make_pipeline(estimators.XdawnCovariances(4), estimators.MDM())
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    row = report(cli("classify", "noise.npz", "--erp", "--shuffle", "--plot=a.png", *ONE_ROW))[
        "results"
    ][0]
    assert row["correct"] == (cross_val_predict(model, epochs, y, cv=folds) == y).sum() < 28


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("a_raw.fif --event left --event up", "no event 'up'. The events found are"),
        ("a_raw.fif --event left --event 7 --window 0 1", "mark the same moment"),
        ("a_raw.fif --event Left --event LEFT", "matches --event Left and"),
        ("a_raw.fif --event 7 --event 8", "as in --window"),
        ("a_raw.fif --event left", "on class left alone"),
        ("a_raw.fif --event left --window 2 1", "a start and a later end"),
        ("a_raw.fif --event left --window 500 3500", "less than --window, in seconds"),
        ("a_raw.fif --event left --window 200 201", "runs past its ends"),
        ("a_raw.fif --event left --band 8 60", "below 50 Hz"),
        ("a_raw.fif --array X", "are for .npz"),
        ("a_raw.fif slow_raw.fif --event left --event right", "cannot be pooled"),
        ("a-epo.fif --window 0 1", "run from 0.5 to 2 s"),
        ("cut.edf", "Cannot read cut.edf"),
        ("cut.fif", "Cannot read cut.fif"),
        ("epochs.npz --band 8 30", "Add 'sfreq'"),
        ("covs.npz --band 8 30", "holds matrices"),
        ("covs.npz --erp --shuffle", "--erp needs epochs"),
        ("a_raw.fif --channel C3,Oz", "no channel 'Oz'"),
        ("a-epo.fif --groups run", "no column 'run'"),
        ("--band 8 30", "--band needs a DATA file"),
    ],
)
def test_bad_input_gets_a_short_message(arguments, words, cli, tmp_path):
    (raw := simulate()).save("a_raw.fif")
    epochs_of(raw).save("a-epo.fif")
    raw.resample(50).save("slow_raw.fif")
    for name in "cut.edf", "cut.fif":
        (tmp_path / name).write_bytes((tmp_path / "a_raw.fif").read_bytes()[:300])
    np.savez("epochs.npz", epochs=np.ones((20, 2, 9)), labels=np.arange(20) % 2)
    np.savez("covs.npz", covs=np.eye(2) * np.arange(1, 21)[:, None, None], labels=np.arange(20) % 2)
    result = cli("classify", *arguments.split())
    assert (result.exit_code, result.stdout) == (1, "")
    assert words in result.stderr


def test_a_band_of_one_number_is_bad_usage(cli):
    assert cli("classify", "a.edf", "--band", 8, "--json").exit_code == 2


def test_a_recording_names_the_extra_that_it_needs(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "mne", None)
    assert '".[eeg]"' in cli("classify", "a.edf").stderr


@pytest.mark.slow
def test_imagined_hands_and_feet_are_told_apart_from_edf_files(cli, data):
    choice = "--event T1 --event T2 --band 8 32 --window 0.5 3.5 --metric airm --shuffle --json"
    found = report(cli("classify", *sorted(data.glob("eeg/*.edf")), *choice.split()))
    assert (found["matrices"], found["order"]) == (45, 64)
    assert [row["correct"] for row in found["results"]] == [37, 38, 42]


@pytest.mark.slow
def test_p300_and_ssvep_epochs_reach_the_reference_results(cli, data):
    found = report(
        cli("classify", data / "eeg/p300_muse_visual.npz", "--erp", "--shuffle", *ONE_ROW)
    )
    assert found["chance"] == pytest.approx(0.845, abs=5e-4)
    assert found["results"][0]["correct"] == 2883
    assert found["results"][0]["auc"] == pytest.approx(0.709, abs=5e-4)
    bands = [word for f in (13, 17, 21) for word in ("--band", f - 0.5, f + 0.5)]
    path = data / "spd/eeg_ssvep_exo_s12_epochs.npz"
    found = report(cli("classify", path, *bands, "--estimator=oas", "--shuffle", *ONE_ROW))
    assert found["results"][0]["correct"] == 79


@pytest.mark.parametrize("style", ["mne", "eeglab"])
def test_no_filter_or_trial_crosses_a_join(style, cli):
    parts = simulate(0), simulate(1).apply_function(lambda x: x + 1e-2, picks=NAMES)
    parts[0].annotations.append(parts[0].first_time + 94, 1, "left")  # it runs over the join
    joined = mne.concatenate_raws([part.copy() for part in parts])
    if style == "eeglab":  # its marks last as long as what was cut out, and can be repeated
        joined.annotations.rename(dict.fromkeys(["BAD boundary", "EDGE boundary"], "boundary"))
        joined.annotations.set_durations({"boundary": 20})
    joined.save("a_raw.fif", fmt="double")
    expected = expected_table(*(epochs_of(part.filter(1, 30, method="iir")) for part in parts))
    assert_allclose(table(cli, "a_raw.fif", *CHOICE, "--band=1", 30), expected, atol=1e-6)


def test_an_eeglab_epoch_has_the_class_of_its_event_at_time_zero(cli):
    pytest.importorskip("eeglabio")
    epochs_of(simulate().pick(NAMES), -0.5, 2).set_annotations(None).export("a.set")
    saved = loadmat("a.set", simplify_cells=True)
    events = saved["event"]
    for k, event in enumerate(events):  # the class, then a press of the other side's key
        event["latency"] = 251.0 * k + 51
    presses = [e | {"type": {"left": "right", "right": "left"}[e["type"]]} for e in events]
    presses = [e | {"latency": e["latency"] + 70} for e in presses]
    pairs = list(zip(events, presses, strict=True))
    saved["event"] = [event for pair in pairs for event in pair]
    saved["epoch"] = [
        {"event": [2 * k + 1, 2 * k + 2], "eventtype": np.array([e["type"] for e in pair], object)}
        for k, pair in enumerate(pairs)
    ]
    savemat("a.set", {k: v for k, v in saved.items() if not k.startswith("__")}, appendmat=False)
    report(cli("cluster", "a.set", *CHOICE, "-o", "found.csv", "--json"))
    assert pd.read_csv("found.csv")["label"].tolist() == ["left", "right"] * 15


def test_erp_takes_short_epochs_of_many_channels_whose_axes_are_given(cli, rng):
    np.savez("short.npz", epochs=rng.normal(size=(30, 64, 16)), labels=np.arange(30) % 2)
    result = cli("classify", "short.npz", "--axes=trials,channels,times", "--erp")
    assert result.exit_code == 0 and "swapped" not in result.stderr
