"""MATLAB's cells and objects, and the structs of EEGLAB and FieldTrip."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal
from recorders import Object, matlab_object, save_v73
from scipy.io import savemat

from covgeo._files.arrays import read_arrays
from covgeo._workflows.trials.pooling import read_pooled

FILE = Path("a.mat")
EPOCHS = np.random.default_rng(0).standard_normal((12, 4, 50))
Y = np.array([1, 2, 2, 1, 1, 1, 2, 1, 2, 2, 1, 2])
NAMES = ["Fz", "Cz", "Pz", "VEOG"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[savemat, save_v73], ids=["v7", "v7.3"])
def save(request):
    return lambda **variables: request.param(FILE, variables)


def cells(items, rows=1):
    return np.fromiter(items, object).reshape(rows, -1, order="F")


def records(**fields):
    return np.array(list(zip(*fields.values(), strict=True)), [(name, object) for name in fields])


def assert_read(values, classes, **options):
    trials = read_pooled([FILE], **options)
    assert_allclose(trials.values, values, rtol=1e-6)
    assert trials.labels.tolist() == list(classes)
    return trials


@pytest.mark.parametrize(
    "labels", [Y, Y.reshape(3, 4, order="F"), cells(Y, 3)], ids=["vector", "matrix", "cells"]
)
def test_cells_are_counted_down_each_column(labels, save):
    save(epochs=cells(EPOCHS, 3), labels=labels)
    assert_read(EPOCHS, Y)


def test_a_matrix_of_structs_is_counted_down_each_column(save):
    save(trial=records(eeg=EPOCHS, y=Y).reshape(3, 4, order="F"))
    assert_read(EPOCHS, Y)


@pytest.mark.parametrize("compressed", [False, True])
def test_objects_beside_the_data_are_set_aside(compressed):
    savemat(FILE, {"epochs": EPOCHS, "y": Y})
    content = FILE.read_bytes()
    objects = [matlab_object("subject", "string"), matlab_object("when", "datetime")]
    if compressed:
        objects = [struct.pack("<2I", 15, len(x)) + x for x in map(zlib.compress, objects)]
    FILE.write_bytes(content[:128] + objects[0] + content[128:] + objects[1])
    assert assert_read(EPOCHS, Y).groups is None


@pytest.mark.filterwarnings("error")
def test_objects_in_a_73_file_are_set_aside():
    notes = {"subject": Object("string"), "group": Object("categorical")}
    save_v73(FILE, {"epochs": EPOCHS, "y": Y, "notes": notes, "subjects": Object("datetime")})
    assert assert_read(EPOCHS, Y).groups is None


def test_labels_that_are_an_object_are_named_with_their_remedy():
    savemat(FILE, {"epochs": EPOCHS})
    FILE.write_bytes(FILE.read_bytes() + matlab_object("labels", "string"))
    with pytest.raises(ValueError, match=r"'labels' in a\.mat: it is a MATLAB object.*cellstr"):
        read_pooled([FILE])


def test_files_that_matlab_wrote_give_scipys_numbers():
    written = sorted(Path(scipy.io.__file__).parent.glob("matlab/tests/data/test*matrix_*.mat"))
    if not written:
        pytest.skip("this SciPy came without its test files")
    for path in written:
        ((name, found),) = read_arrays(path).items()
        assert_array_equal(found, scipy.io.loadmat(path)[name])


def eeglab(**changes):
    """Each epoch has its class at time zero, which is its eleventh sample, and a response."""
    latencies = (50 * np.arange(12)[:, None] + [11.0, 31.0]).ravel()
    types = [kind for y in Y for kind in (float(y), "press")]
    return {
        "setname": "a",
        "subject": "",
        "group": "",
        "data": EPOCHS.transpose(1, 2, 0),
        "srate": 100.0,
        "xmin": -0.1,
        "chanlocs": records(labels=NAMES, type=["EEG", "", "", ""]),
        "event": records(type=types, latency=latencies, duration=[np.empty(0)] * 24),
    } | changes


def test_an_eeglab_struct_gives_its_brain_channels_and_the_events_at_time_zero(save):
    save(EEG=eeglab())
    trials = assert_read(EPOCHS[:, :3], Y.astype(str))
    assert (trials.rate, trials.start, trials.channels) == (100, -0.1, NAMES[:3])
    save(**eeglab(chanlocs=records(labels=NAMES, type=["EEG", "EEG", "EMG", "EOG"])))
    assert_read(EPOCHS[:, :2], Y.astype(str))
    save(EEG=eeglab(event=np.empty(0), epoch=records(eventtype=Y * 1.0)))
    assert_read(EPOCHS[:, :3], Y)
    save(EEG=eeglab(group="controls"), labels=Y[::-1])
    assert_read(EPOCHS[:, :3], Y[::-1])


def test_as_many_channels_as_trials_are_not_taken_for_classes(save):
    save(EEG=eeglab(data=EPOCHS[:4].transpose(1, 2, 0), event=np.empty(0)))
    trials = read_pooled([FILE])
    assert trials.labels is None
    assert_array_equal(trials.values, EPOCHS[:4, :3])


def test_a_continuous_eeglab_struct_is_cut_and_its_boundaries_are_kept(save):
    pytest.importorskip("mne")
    events = records(type=[*Y * 1.0, "boundary"], latency=[*50.0 * np.arange(12) + 1, 20.5])
    save(EEG=eeglab(data=np.hstack(tuple(EPOCHS)), event=events, xmin=0.0))
    assert_read(1e-6 * EPOCHS[1:, :3], Y[1:].astype(str), event=["1", "2"], window=(0, 0.49))


def fieldtrip(**changes):
    times = cells([np.arange(-10, 40) / 100] * 12)
    fields = {"trial": cells(EPOCHS), "time": times, "label": cells(NAMES, 4), "fsample": 100.0}
    return fields | {"trialinfo": Y[:, None] * 1.0, "hdr": {"label": cells(NAMES)}} | changes


def test_a_fieldtrip_struct_has_its_classes_in_trialinfo(save):
    save(data=fieldtrip())
    trials = assert_read(EPOCHS[:, :3], Y)
    assert (trials.rate, trials.start, trials.channels) == (100, -0.1, NAMES[:3])
    save(timelock=fieldtrip(trial=EPOCHS, time=np.arange(-10, 40) / 100))
    assert_read(EPOCHS[:, :3, 10:], Y, window=(0, 0.39))


def test_of_several_columns_in_trialinfo_one_must_be_named(save, cli):
    save(data=fieldtrip(trialinfo=np.c_[np.arange(12.0), Y]))
    assert "--labels trialinfo:1" in cli("classify", FILE).stderr
    assert_read(EPOCHS[:, :3], Y, labels="trialinfo:2")


def test_fieldtrip_trials_are_cut_to_the_times_that_they_share(save):
    spans = [slice(k % 3, 50 - k % 2) for k in range(12)]
    trial = cells(x[:, span] for x, span in zip(EPOCHS, spans, strict=True))
    save(data=fieldtrip(trial=trial, time=cells(np.arange(-10, 40)[span] / 100 for span in spans)))
    assert assert_read(EPOCHS[:, :3, 2:49], Y).start == -0.08
