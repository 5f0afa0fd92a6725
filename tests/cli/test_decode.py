"""`covgeo decode`, on files and on live streams."""

import csv
import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from shutil import which

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sessions import CHANNELS, RATE, labels, session

import covgeo
from covgeo.estimators import MDM, Decoder

mne = pytest.importorskip("mne")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(raw, name):
    raw.save(name, fmt="double", verbose="error")
    return name


def rows(name="out.csv"):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def model():
    covgeo.save(Decoder("imagery").fit(session()), "model")
    return "model"


@pytest.mark.parametrize("paradigm", ["imagery", "p300", "ssvep"])
@pytest.mark.slow
def test_the_commands_give_the_decisions_of_the_library(paradigm, cli):
    train, test = session(paradigm, 60), session(paradigm, 20, seed=1)
    result = cli("decode", "fit", write(train, "a_raw.fif"), "--paradigm", paradigm, "-o", "model")
    assert "where chance is" in result.stdout and ", ".join(CHANNELS) in result.stdout
    assert "not clearly" not in result.stdout
    result = cli("decode", "predict", "model", write(test, "b_raw.fif"), "-o", "out.csv", "--json")
    decoder, found = Decoder(paradigm).fit(train), rows()
    names = [f"p_{name}" for name in decoder.classes_]
    assert list(found[0]) == ["onset", "label", "predicted", *names]
    assert [float(row["onset"]) for row in found] == list(test.annotations.onset)
    assert [row["label"] for row in found] == list(labels(test))
    assert [row["predicted"] for row in found] == list(decoder.predict(test))
    assert_allclose([[float(row[k]) for k in names] for row in found], decoder.predict_proba(test))
    assert json.loads(result.stdout)["correct"] == (decoder.predict(test) == labels(test)).sum()


def test_a_fit_on_noise_says_that_it_is_no_better_than_chance(cli):
    raw = session().set_annotations(session(seed=5).annotations)
    result = cli("decode", "fit", write(raw, "a_raw.fif"), "--paradigm", "imagery", "-o", "model")
    assert "not clearly above chance" in result.stdout


def test_a_trigger_channel_and_the_options_reach_the_decoder(cli):
    raw, pulses = session("ssvep"), np.zeros((1, 84 * RATE))
    pulses[0, np.arange(1, 41) * 2 * RATE] = np.unique(labels(raw), return_inverse=True)[1] + 1
    trigger = mne.io.RawArray(pulses, mne.create_info(["STI"], RATE, "stim"), verbose="error")
    write(raw.set_annotations(None).add_channels([trigger]), "a_raw.fif")
    options = "--stimulus 1=13 --stimulus 2=17 --event 1 --event 2 --event 4 --channel O1,O2,P4"
    fit = f"decode fit a_raw.fif --paradigm ssvep -o model --band 9 30 --window 0 1.5 {options}"
    summary = json.loads(cli(*fit.split(), "--json").stdout)
    assert summary["classes"] == {"1": 10, "2": 10, "4": 10}
    assert (summary["channels"], summary["stimuli"]) == (["O1", "O2", "P4"], {"1": 13, "2": 17})
    assert (summary["band"], summary["window"]) == ([9, 30], [0, 1.5])
    assert "30 of 30 correct" in cli("decode", "predict", "model", "a_raw.fif").stdout


def test_files_of_epochs_are_fitted_and_predicted(cli):
    raw = session().filter(8, 32, verbose="error")
    epochs = mne.Epochs(raw, tmin=0, tmax=1.9, baseline=None, preload=True, verbose="error")
    np.savez("a.npz", epochs=epochs.get_data(), cue=labels(raw), ch_names=CHANNELS)
    np.savez("b.npz", epochs=epochs.get_data()[:, ::-1], ch_names=CHANNELS[::-1], sfreq=RATE)
    fit = ["decode", "fit", "a.npz", "--labels", "cue", "--paradigm", "imagery", "-o", "model"]
    assert "--rate" in cli(*fit).stderr and cli(*fit, "--rate", RATE).exit_code == 0
    for name, known in (write(epochs, "c-epo.fif"), labels(raw)), ("b.npz", [""] * 40):
        cli("decode", "predict", "model", name, "-o", "out.csv")
        assert [row["predicted"] for row in rows()] == list(labels(raw))
        assert [row["label"] for row in rows()] == list(known)


def test_a_bare_array_of_the_fits_shape_is_taken_as_in_the_fit(cli):
    raw = session("p300")
    epochs = mne.Epochs(raw, tmin=-0.1, tmax=0.7, preload=True, verbose="error")
    covgeo.save(decoder := Decoder("p300").fit(epochs, codes := epochs.events[:, 2]), "model")
    np.savez("a.npz", epochs=epochs.get_data(), labels=1.0 * codes)
    summary = json.loads(cli("decode", "predict", "model", "a.npz", "--json").stdout)
    assert summary["correct"] == (decoder.predict(epochs) == codes).sum()


def test_a_recording_without_events_is_decided_at_a_step(model, cli):
    write((raw := session(seed=1)).copy().set_annotations(None), "b_raw.fif")
    assert "--step" in cli("decode", "predict", model, "b_raw.fif").stderr
    cli("decode", "predict", model, "b_raw.fif", "--step", 2, "-o", "out.csv")
    assert [row["predicted"] for row in rows()[1:41]] == list(labels(raw))


def test_an_unjudged_trial_has_no_prediction_and_a_name_stays_text(cli):
    (raw := session()).annotations.rename({"left": "=left"})
    covgeo.save(Decoder("imagery").fit(raw), "model")
    raw.annotations.append(3, 0.1, "BAD")
    result = cli("decode", "predict", "model", write(raw, "b_raw.fif"), "-o", "out.csv")
    assert "1 unjudged: marked bad" in result.stdout and "39 of 39 correct" in result.stdout
    assert rows()[0]["predicted"] == ""
    assert {row["predicted"] for row in rows()[1:]} == {"'=left", "right"}


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("fit a_raw.fif --paradigm ssvep -o out.csv", 1, "--stimulus EVENT=HZ"),
        ("fit a_raw.fif --paradigm ssvep --stimulus left=x -o out.csv", 2, "left=13"),
        ("fit a_raw.fif --paradigm imagery --event up -o out.csv", 1, "left  (20 times)"),
        ("fit a_raw.fif --paradigm imagery -o a_raw.fif", 1, "overwritten"),
        ("predict model reversed_raw.fif -o out.csv", 1, "order of the channels"),
        ("predict model a_raw.fif --step 0 -o out.csv", 1, "--step must be"),
        ("predict mdm a_raw.fif -o out.csv", 1, "holds a MDM"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(line, code, cause, model, cli):
    write(raw := session(), "a_raw.fif")
    write(raw.apply_function(lambda x: x[::-1], channel_wise=False), "reversed_raw.fif")
    covgeo.save(MDM().fit([[[1]], [[2]]], [0, 1]), "mdm")
    result = cli("decode", *line.split())
    assert result.exit_code == code and cause in result.stderr
    assert not Path("out.csv").exists()


@pytest.mark.slow
def test_real_imagery_is_decoded_from_files(cli, data):
    *train, test = (data / f"eeg/S001R{run}.edf" for run in ("06", "10", "14"))
    cli(
        "decode",
        "fit",
        *train,
        *["--paradigm", "imagery", "--event", "T1", "--event", "T2", "-o", "model"],
    )
    summary = json.loads(cli("decode", "predict", "model", test, "--json").stdout)
    assert summary["trials"] == 15 and summary["correct"] >= 13


@pytest.mark.slow
def test_a_live_stream_is_decoded_across_a_gap_and_a_restart(model):
    """LSL looks for streams by broadcast, so it only runs in a network that holds nothing else."""
    isolated = ["unshare", "--map-root-user", "--net"]
    if not (find_spec("pylsl") and which("unshare") and which("ip")):
        pytest.skip("needs pylsl, and Linux's unshare and ip")
    if subprocess.run([*isolated, "ip", "link", "set", "lo", "up"], check=False).returncode:
        pytest.skip("cannot make a network namespace")
    script = Path(__file__).parents[1] / "amplifier.py"
    done = subprocess.run(
        [*isolated, sys.executable, script, model], capture_output=True, timeout=200
    )
    assert done.returncode == 0, done.stderr.decode()
    seen, raw = json.loads(done.stdout), session(seed=1, trials=8)
    assert seen["status"] == 0 and "Lost the stream" in seen["messages"]

    expected = covgeo.load(model).decide(raw)
    assert [line["label"] for line in seen["lines"]] == list(labels(raw)) * 2
    found = np.array([[line["p_left"], line["p_right"]] for line in seen["lines"]])
    assert_allclose(found[:8], [each.probabilities for each in expected], atol=1e-5)
    assert_allclose([line["onset"] for line in seen["lines"]], seen["onsets"], 0, 0.01)
    # It came back in microvolts, with its channels reversed, and lost a second of the third trial.
    truth = [*labels(raw), *(None if k == 2 else name for k, name in enumerate(labels(raw)))]
    assert [line["predicted"] for line in seen["lines"]] == truth
    numbers = [{"left": 0, "right": 1, None: -1}[name] for name in truth]
    assert_allclose(seen["sent"], np.c_[numbers, found], atol=1e-6)
