"""One session, as many instruments write it. Each file must give the very samples of its trials."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from recorders import write_edf, write_gdf, write_xdf

from covgeo._workflows.trials.pooling import read_pooled
from covgeo.covariance._engine import electrodes, trigger_events

mne = pytest.importorskip("mne")

RATE, SECONDS = 64, 26
SIGNALS = np.random.default_rng(0).integers(-200, 200, (3, RATE * SECONDS))
EEG = dict(zip(["C3", "C4", "Cz"], SIGNALS, strict=True))
CODES = np.array([1, 2, 2, 1, 2, 1, 1, 1, 2, 2, 1, 2])
ONSETS = RATE * (1 + 2 * np.arange(12))
TIMES = np.arange(RATE * SECONDS) / RATE
NOTES = [(onset / RATE, 1, str(code)) for onset, code in zip(ONSETS, CODES, strict=True)]


@pytest.fixture(autouse=True)
def quietly_in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mne.use_log_level("error"):
        yield


def pulses(length=4, codes=CODES):
    levels = np.zeros(len(TIMES), int)
    levels[ONSETS[:, None] + np.arange(length)] = codes[:, None]
    return levels


def assert_session(path, lost=(), events=("1", "2"), **options):
    options = {"window": (0, 1.25)} | options
    trials, kept = (
        read_pooled([Path(path)], event=events, **options),
        np.delete(np.arange(12), lost),
    )
    assert trials.labels.tolist() == [events[code - 1] for code in CODES[kept]]
    samples = ONSETS[kept, None] + np.arange(trials.values.shape[-1])
    assert_allclose(trials.values, 1e-6 * SIGNALS[:, samples].swapaxes(0, 1), rtol=1e-6)
    assert trials.rate == RATE


def as_raw(**others):
    info = mne.create_info([*EEG, *others], RATE, ["eeg"] * 3 + ["stim"] * len(others))
    return mne.io.RawArray(np.vstack([1e-6 * SIGNALS, *others.values()]), info)


@pytest.mark.parametrize("name", ["a.edf", "a.bdf"])
def test_a_paused_file_is_cut_at_the_right_samples(name):
    def clock(stored):
        return stored + 0.25 + 2.5 * (stored >= 6) + 100 * (stored >= 15)

    notes = [(clock(onset), *rest) for onset, *rest in NOTES] + [(7.0, 1, "1")]  # in the pause
    write_edf(name, EEG, RATE, notes, began=clock(np.arange(SECONDS)))
    assert_session(name, lost=[2])
    assert_session(name, window=None)  # the third trial lasts until the pause


def test_records_that_overlap_in_time_are_refused():
    write_edf("a.edf", EEG, RATE, NOTES, began=np.r_[:10, 9.5:25])
    with pytest.raises(ValueError, match="records overlap in time"):
        assert_session("a.edf")


@pytest.mark.parametrize("encoding", ["utf-8", "latin1"])
def test_notes_may_have_accents_in_either_encoding(encoding):
    names = "Füße", "été"
    notes = [(onset, 1, names[int(code) - 1]) for onset, _, code in NOTES]
    write_edf("a.edf", EEG, RATE, notes, encoding=encoding)
    assert_session("a.edf", events=names)


def test_no_trial_or_filter_crosses_brainvisions_new_segment():
    pybv = pytest.importorskip("pybv")
    join, settings = ONSETS[5] + 20, {"sfreq": RATE, "ch_names": [*EEG], "folder_out": "."}
    for name, jump in ("a", 0), ("b", 1e-2):
        signals = 1e-6 * SIGNALS + jump * (np.arange(len(TIMES)) >= join)
        pybv.write_brainvision(
            data=signals, fname_base=name, events=np.c_[ONSETS, CODES], **settings
        )
        with open(f"{name}.vmrk", "a") as markers:
            markers.write(f"Mk99=New Segment,,{join + 1},1,0,20200101120000000000\n")
    for name in "a.vhdr", "a.eeg":
        assert_session(name, lost=[5], events=("s1", "s2"))
    options = {"event": ["s1", "s2"], "window": (0, 1), "band": [(1, 20)]}
    level, jumped = (read_pooled([Path(f"{name}.vhdr")], **options).bands for name in "ab")
    assert_allclose(jumped, level, atol=1e-8)


def test_a_trial_that_gdf_marks_as_rejected_is_left_out():
    events = [*zip(ONSETS - 32, [768] * 12, strict=True), *zip(ONSETS, 768 + CODES, strict=True)]
    write_gdf("a.gdf", EEG, RATE, sorted([*events, (ONSETS[3] - 32, 1023)]))
    assert_session("a.gdf", lost=[3], events=("769", "770"))


def early_line():
    """On its way to 3, the port shows 1 for a sample, and 2 on its way back."""
    levels = pulses(codes=2 * CODES - 1)
    levels[ONSETS[CODES == 2] - 1], levels[ONSETS[CODES == 2] + 4] = 1, 2
    return levels


STATUS = {
    "pulses": pulses(),
    "of one sample": pulses(1),
    "that step down from another": pulses() + np.roll(pulses(codes=0 * CODES + 9), -4),
    "held between others": np.where(pulses(64), pulses(64), 9 * (TIMES > 0.5)),
    "with a high byte": pulses() | 0xFF00,
    "with a high byte after a while": (pulses() | 0xFF00) * (TIMES > 0.5),
    "on a level of 128": pulses() + 128,
    "from a level of 255": np.where(pulses(), pulses(), 255),
    "under status bits": pulses() | 0x9C0000 - 2**24 | (TIMES < 0.2) << 16 | (TIMES % 7 < 3) << 22,
}


@pytest.mark.parametrize("kind", STATUS)
def test_codes_on_biosemis_status_channel_are_neither_lost_nor_invented(kind):
    others = dict.fromkeys(["EXG1", "GSR1", "Erg1", "Resp", "Plet", "Temp"], 100 * pulses(64))
    write_edf("a.bdf", EEG | others | {"Status": STATUS[kind]}, RATE)
    assert_session("a.bdf")


def test_a_level_that_the_port_passes_through_is_no_event():
    write_edf("a.bdf", EEG | {"Status": early_line()}, RATE)
    assert_session("a.bdf", events=("1", "3"))


def test_a_pause_that_biosemi_marks_with_its_epoch_bit_is_a_break():
    write_edf("a.bdf", EEG | {"Status": pulses() | (abs(TIMES - 5.6) < 0.1) << 16}, RATE)
    assert_session("a.bdf", lost=[2])


@pytest.mark.parametrize(
    ("levels", "events"),
    [
        ("0 0 2 2 1 1 2 2 1 1", "2@2 1@4 2@6 1@8"),
        ("5 5 2 2 1 1 2 2 1 1", "2@2 1@4 2@6 1@8"),
        ("1 1 0 0 2 2 0 0 1 1", "1@0 2@4 1@8"),
        ("0 0 1 1 129 129 1 1 0 0", "1@2 129@4"),
        ("0 0 1 2 0 0 0 0 0 0", "1@2 2@3"),
        ("8 8 9 8 8 8 10 8 8 8", "9/1@2 10/2@6"),
        ("3 -7 12 5 0 -2 9 4 1 8", ""),
    ],
    ids=["held", "set earlier", "at the start", "button", "adjacent", "stuck line", "analogue"],
)
def test_the_events_of_a_trigger_channel(levels, events):
    found = trigger_events(np.array(levels.split(), int), 100, np.zeros(1, int))
    assert [f"{name}@{sample}" for name, sample in zip(*found, strict=True)] == events.split()


def test_a_trigger_channel_is_read_beside_a_blink_and_across_joined_runs():
    whole = as_raw(STI=pulses()).set_annotations(mne.Annotations(3.5, 0.2, "BAD_blink"))
    runs = whole.copy().crop(0, 9.5, include_tmax=False), whole.copy().crop(9.5)
    mne.concatenate_raws([*runs]).save("a_raw.fif")
    assert_session("a_raw.fif", lost=[1, 4])


def test_a_code_that_is_also_an_annotation_is_one_event():
    write_edf("a.edf", EEG | {"Trigger": np.roll(pulses(), 1)}, RATE, NOTES)
    assert_session("a.edf")


@pytest.mark.parametrize("unit", ["uV", "mV", ""])
@pytest.mark.parametrize("slower", [1, 4])
def test_a_headsets_marker_is_read_in_any_unit_and_at_any_rate(unit, slower):
    others = dict.fromkeys(["COUNTER", "INTERPOLATED", "RAW_CQ", "CQ_C3", "GYROX"], pulses(64))
    others |= {"MarkerIndex": pulses(codes=np.arange(1, 13)), "MARKER": pulses()[::slower]}
    write_edf("a.edf", EEG | others, RATE, units={"MARKER": unit})
    assert_session("a.edf")


def test_meg_reference_sensors_are_not_used():
    raw = as_raw(STI=pulses())
    info = mne.create_info(["BG1", "eye"], RATE, ["ref_meg", "eog"])
    raw.add_channels([mne.io.RawArray(1e-13 * SIGNALS[:2], info)]).save("a_raw.fif")
    assert_session("a_raw.fif")


@pytest.mark.parametrize(
    ("brain", "others"),
    [
        ("A1,A2,A3,B1,B2,C1", "EXG1,EXG2,GSR1,Erg1,Status"),
        ("EEG Fp1-A2,EEG C3-A2,EEG O1-A2", "EOG LOC-A2,EMG Chin,SaO2,POL DC01"),
        ("EEG.AF3,EEG.F7", "EEG.Counter,EEG.RawCq,CQ.AF3,MOT.AccX,POW.AF3.Theta,EQ.OVERALL"),
        ("EXG Channel 0,EXG Channel 1", "Sample Index,Accel Channel 0,Other,Analog Channel 0"),
        ("RAW_TP9,RAW_AF7", "Alpha_TP9,AUX_RIGHT,Gyro_X,HSI_TP9,HeadBandOn,Battery"),
        ("E1,E2,E3,Cz", "ECG,DIN"),
        ("Fc5.,Cz..,Afz.,T10.,Iz..", "x_dir,Photodiode"),
        ("EXG Channel 0,EXG Channel 1", "Not Used,Not Used.1,Digital Channel 0 (D11)"),
        ("EEG.AF3,EEG.Pz", "EEG.FwBufferSize,EEG.FwClockTime"),
        ("Fp1,Fp2", "attention,meditation,poorSignal"),
        ("C3,Cz,C4", "DC01,DC02,DC03,DC04"),
        ("C3,Cz,C4", "AIN1,Force,Knob"),
        ("left front,right front,back", "Trigger"),
    ],
)
def test_electrodes_are_told_from_other_inputs_by_name(brain, others):
    assert electrodes(f"{others},{brain}".split(",")) == brain.split(",")


@pytest.mark.parametrize("inherited", [False, True])
def test_bids_sidecars_overrule_the_file(inherited):
    pytest.importorskip("mne_bids")
    (folder := Path("set/sub-01/eeg")).mkdir(parents=True)
    path, early = folder / "sub-01_task-a_run-1_eeg.edf", [(t - 0.25, *rest) for t, *rest in NOTES]
    write_edf(path, EEG | {"Pz": pulses(64), "Fp1": pulses(64)}, RATE, early)
    stem = Path("set/task-a") if inherited else folder / "sub-01_task-a_run-1"
    events = pd.DataFrame(NOTES, columns=["onset", "duration", "value"]).assign(trial_type="cue")
    events.to_csv(f"{stem}_events.tsv", sep="\t", index=False)
    events[:3].to_csv(folder / "sub-01_task-a_run-2_events.tsv", sep="\t", index=False)
    channels = {"name": [*EEG, "Pz", "Fp1"], "type": ["EEG"] * 4 + ["VEOG"]}
    channels["status"] = ["good", "n/a", "good", "bad", "good"]
    pd.DataFrame(channels).to_csv(
        f"{stem}_channels.tsv", sep="\t", index=False, encoding="utf-8-sig"
    )
    assert_session(path)


def test_bids_events_without_a_trial_type_are_named_by_the_one_column_that_could():
    pytest.importorskip("mne_bids")
    write_edf("sub-01_eeg.edf", EEG, RATE)
    events = pd.DataFrame(NOTES, columns=["onset", "duration", "event_type"])
    events.to_csv("sub-01_events.tsv", sep="\t", index=False)
    assert_session("sub-01_eeg.edf")
    events.assign(condition=1).to_csv("sub-01_events.tsv", sep="\t", index=False)
    with pytest.raises(ValueError, match="Call that one trial_type"):
        assert_session("sub-01_eeg.edf")


@pytest.mark.parametrize(
    ("names", "asked", "used"),
    [
        ("C3,Cz,TRIGGER", None, "C3,Cz"),
        ("acc_x,acc_y,light", None, "acc_x,acc_y,light"),
        ("C3..,EEG.Cz,RAW_C4 (µV)", ["c4,C3,Cz"], "RAW_C4 (µV),C3..,EEG.Cz"),
    ],
)
def test_the_channels_of_arrays_are_chosen_as_those_of_recordings(names, asked, used):
    np.savez("a.npz", epochs=SIGNALS.reshape(3, -1, RATE).swapaxes(0, 1), ch_names=names.split(","))
    assert read_pooled([Path("a.npz")], channel=asked).channels == used.split(",")


@pytest.mark.slow
def test_a_real_run_that_mne_bids_converted_keeps_its_trials(data):
    mne_bids, original = pytest.importorskip("mne_bids"), data / "eeg/S001R06.edf"
    raw, place = mne.io.read_raw(original), mne_bids.BIDSPath("01", task="mi", root="set")
    raw.info["bads"] = ["Iz.."]
    written = mne_bids.write_raw_bids(raw, place, event_id={"T0": 1, "T1": 2, "T2": 3}, verbose=0)
    ours, plain = (read_pooled([path], event=["T1", "T2"]) for path in (written.fpath, original))
    assert ours.labels.tolist() == plain.labels.tolist()
    assert_allclose(ours.values, plain.values[:, :-1])


@pytest.mark.parametrize("lost", [0, 5, 200])
def test_xdf_markers_meet_their_samples_despite_jitter_other_clocks_and_a_loss(lost, rng, cli):
    pytest.importorskip("pyxdf")
    stamps = 5000 + 1.0002 * (TIMES + lost / RATE * (TIMES > 9.5))
    rows, kinds = np.c_[SIGNALS.T, pulses(64)], dict.fromkeys(EEG, "EEG") | {"P1": "AUX"}
    eeg = "amp", "EEG", RATE, kinds, stamps + rng.uniform(-0.004, 0.004, len(stamps)), rows, 0
    markers = "cues", "Markers", 0, {"cue": ""}, stamps[ONSETS], [*map(str, CODES)], 77
    write_xdf("a.xdf", markers, ("eyes", "Gaze", *eeg[2:]), eeg)
    assert_session("a.xdf", lost=[4] * bool(lost))
    write_xdf("two.xdf", markers, ("other", *eeg[1:5], -rows, 0), eeg)
    assert "'other', 'amp'. Name one with --stream" in cli("classify", "two.xdf").stderr
    assert_session("two.xdf", lost=[4] * bool(lost), stream="amp")


def headband(times, **others):
    return pd.DataFrame(times | EEG | others)


def mind_monitor(path):
    """Stamps come in packets, and an event has a row of its own."""
    moments = pd.Timestamp("2024-03-01 23:59:50") + pd.to_timedelta(TIMES // 0.125 * 0.125, "s")
    table = pd.DataFrame({"TimeStamp": moments, "Alpha_C3": 0.3, "AUX_RIGHT": pulses(64)})
    table = table.assign(**{f"RAW_{name}": x for name, x in EEG.items()}, HeadBandOn=1)
    marks = {"TimeStamp": moments[ONSETS], "Elements": [f"/Marker/{code}" for code in CODES]}
    marks = pd.DataFrame(marks, index=ONSETS - 0.5)
    pd.concat([table, marks]).sort_index().to_csv(path, index=False)


def with_preamble(lines, table):
    return lambda path: Path(path).write_text(lines + table.to_csv(index=False).replace(",", ", "))


UNIX, MARKS = np.round(1.7e9 + TIMES, 3), pulses(1)
WORDS = np.array(["", "1", "2", "start"])[MARKS + 3 * (TIMES == 0)]
HEADBANDS = {
    "muse-lsl": lambda path: headband({"timestamps": UNIX}, Marker0=MARKS).to_csv(path),
    "milliseconds": lambda path: headband({"t": 1000 * UNIX}, event=WORDS).to_csv(path, sep="\t"),
    "decimal commas": lambda path: headband({"Time (s)": TIMES}, Trigger=pulses() * 1.0).to_csv(
        path, sep=";", decimal=",", index=False, encoding="utf-16"
    ),
    "names in one word": lambda path: headband({"UnixTimeMs": 1000 * UNIX}, cue=MARKS).to_csv(path),
    "lsl": lambda path: headband({"lsl_ts": UNIX}, condition=WORDS).to_csv(path),
    "mind monitor": mind_monitor,
    "openbci": with_preamble(
        "%OpenBCI Raw EXG Data\n%Number of channels = 3\n%Sample Rate = 64 Hz\n",
        headband({"Sample Index": np.arange(len(TIMES)) % 256}, Other=0, Marker=MARKS),
    ),
    "emotiv": with_preamble(
        "title:a, start timestamp:1.7e9, headset type:X, sampling rate:eeg_64;mot_32, a:1, b:2\n",
        headband({"Timestamp": UNIX}, MarkerIndex=MARKS.cumsum(), MarkerValueInt=WORDS),
    ),
}


@pytest.mark.parametrize("kind", HEADBANDS)
def test_a_headbands_table_is_a_recording(kind):
    HEADBANDS[kind]("a.csv")
    assert_session("a.csv")


def test_rows_that_a_headband_lost_or_left_empty_are_breaks():
    table = headband({"timestamps": UNIX + 12 / RATE * (TIMES > 3.5)}, Marker0=MARKS)
    table.assign(C4=table["C4"].mask(TIMES == 7.5)).to_csv("a.csv", index=False)
    assert_session("a.csv", lost=[1, 3])


@pytest.mark.parametrize("times", [{}, {"time": np.arange(len(TIMES))}])
def test_a_table_that_does_not_tell_its_rate_asks_for_it(times, cli):
    headband(times, Trigger=MARKS).to_csv("a.csv", index=False)
    assert "Give the sampling rate with --rate" in cli("classify", "a.csv").stderr
    assert_session("a.csv", rate=RATE)


HANDS, NUMBERS = "--event left --event right", "--event 1 --event 2 --window 0 1"


@pytest.mark.parametrize(
    ("arguments", "count", "order"),
    [
        (f"recordings/paused.edf {HANDS}", 24, 3),
        (f"recordings/latin1.edf {HANDS}", 24, 3),
        (f"recordings/bids/sub-01/eeg/sub-01_task-hands_eeg.edf {HANDS}", 24, 3),
        ("recordings/trigger_step.bdf --event 1 --event 3 --window 0 1", 24, 3),
        (f"recordings/trigger_held.bdf {NUMBERS}", 24, 3),
        (f"recordings/trigger_high_byte.bdf {NUMBERS}", 24, 3),
        (f"recordings/headset_marker.edf {NUMBERS}", 24, 3),
        (f"recordings/headband.csv {NUMBERS}", 20, 3),
        *((f"matlab/{name}.mat", 40, 4) for name in ("cell", "cell73", "opaque", "EEG", "ft")),
    ],
)
def test_files_that_others_made_are_classified_without_a_miss(arguments, count, order, cli, data):
    name, *options = arguments.split()
    if not (path := data.parent / "cases" / name).exists():
        pytest.skip("there are no cases beside the real data sets")
    found = json.loads(
        cli("classify", path, *options, "--metric=airm", "--model=mdm", "--json").stdout
    )
    assert (found["matrices"], found["order"], found["results"][0]["correct"]) == (
        count,
        order,
        count,
    )
