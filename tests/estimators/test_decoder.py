"""The decoder: from recordings, epochs and arrays to decisions, whole or in pieces."""

import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sessions import CHANNELS, PARADIGMS, RATE, labels, session
from sklearn.metrics import balanced_accuracy_score, log_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score

import covgeo
from covgeo import spd
from covgeo.estimators import Covariances, Decoder, TangentSpace
from covgeo.estimators._decoding import decoder as module
from covgeo.estimators._decoding.familiarity import roots
from covgeo.estimators._decoding.judge import Session

mne = pytest.importorskip("mne")
EACH = pytest.mark.parametrize("kind", [*PARADIGMS, "recentred"])


@pytest.fixture(autouse=True)
def _quiet():
    with mne.use_log_level("error"):
        yield


@functools.cache
def fitted(kind="imagery"):
    paradigm = "imagery" if kind == "recentred" else kind
    raw = session(paradigm, 100 if kind == "p300" else 40)
    return Decoder(paradigm, recenter=kind == "recentred").fit(raw)


def later(kind="imagery"):
    return session(fitted(kind).paradigm, 20, seed=1)


def changed(raw, change):
    return raw.copy().apply_function(change, channel_wise=False)


def cut(raw, tmin=0.5, tmax=2.0):
    return mne.Epochs(raw, tmin=tmin, tmax=tmax, baseline=None, preload=True)


def table(decisions):
    return np.array([[each.onset, *each.probabilities] for each in decisions])


@EACH
def test_another_session_is_decoded_and_left_unchanged(kind):
    raw = later(kind)
    assert fitted(kind).held_out_["balanced_accuracy"] > 0.9
    assert fitted(kind).score(raw, labels(raw)) >= (0.9 if kind == "p300" else 0.95)
    assert_array_equal(raw.get_data(), later(kind).get_data())


@EACH
def test_a_saved_or_pickled_decoder_gives_the_same_bits(kind, tmp_path):
    covgeo.save(decoder := fitted(kind), tmp_path / "model")
    for twin in covgeo.load(tmp_path / "model"), pickle.loads(pickle.dumps(decoder)):
        assert_array_equal(twin.predict_proba(later(kind)), decoder.predict_proba(later(kind)))
        assert (twin.window_, twin.stimuli_) == (decoder.window_, decoder.stimuli_)


@pytest.mark.parametrize("paradigm", PARADIGMS)
def test_a_saved_decoder_holds_no_trials(paradigm, tmp_path):
    for count in 20, 60:
        covgeo.save(Decoder(paradigm).fit(session(paradigm, count)), tmp_path / str(count))
    assert np.ptp([file.stat().st_size for file in tmp_path.iterdir()]) < 100


@EACH
def test_a_stream_in_any_pieces_gives_the_decisions_of_the_whole_recording(kind, rng):
    decoder, raw = fitted(kind), later(kind).crop(0, 30)
    samples = raw.get_data().T
    pieces = np.split(samples, np.sort(np.r_[1, 1, 2, rng.integers(0, len(samples), 30)]))
    live = decoder.stream(0.7)
    found = table([each for piece in pieces for each in live.update(piece)])
    assert_array_equal(found, table(decoder.stream(0.7).update(samples)))
    assert_allclose(found, table(decoder.decide(raw, step=0.7)), atol=1e-9)

    live, onsets = decoder.stream(None), raw.annotations.onset[:14]
    found = live.update(samples[:999]) + live.update(samples[999:], onsets, labels(raw)[:14])
    assert_allclose(table(found), table(decoder.decide(raw)[:14]), atol=1e-9)
    assert [each.label for each in found] == list(labels(raw)[:14])


def test_no_decision_depends_on_later_samples():
    raw, expected = later(), fitted().predict_proba(later())
    raw[:, 12 * RATE :] = raw.get_data()[:, 12 * RATE :][:, ::-1]
    assert_array_equal(fitted().predict_proba(raw)[:5], expected[:5])


def test_a_long_recording_gives_the_same_in_tiles(monkeypatch):
    expected = fitted("recentred").predict_proba(later())
    monkeypatch.setattr(module, "_TILE", 5000)
    assert_allclose(fitted("recentred").predict_proba(later()), expected, atol=1e-12)


@pytest.mark.parametrize("kind", PARADIGMS)
@pytest.mark.parametrize(
    ("change", "tolerance"),
    [
        (lambda raw: changed(raw, lambda x: 1e6 * x), 1e-6),
        (lambda raw: raw.reorder_channels(CHANNELS[::-1]), 0),
        (lambda raw: raw.rename_channels(lambda name: f"EEG {name.upper()}-REF"), 0),
        (lambda raw: raw.resample(250), 0.15),
        (lambda raw: changed(raw, lambda x: 3 * x), 0.1),
    ],
    ids=["microvolts", "order", "spelling", "rate", "gain"],
)
def test_what_can_be_converted_is(kind, change, tolerance):
    expected = fitted(kind).predict_proba(later(kind))
    assert_allclose(fitted(kind).predict_proba(change(later(kind))), expected, 0, tolerance)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda raw: changed(raw, lambda x: x[::-1]), "order of the channels"),
        (lambda raw: changed(raw, lambda x: 30 * x), "units"),
        (lambda raw: changed(raw.filter(26, 32), lambda x: 3 * x), "frequency band"),
        (lambda raw: changed(raw, lambda x: 0 * x), "flat"),
    ],
    ids=["reversed", "gain", "band", "flat"],
)
def test_a_recording_unlike_the_fit_is_refused_and_live_is_unjudged(change, cause):
    with pytest.raises(ValueError, match=cause):
        fitted().predict(raw := change(later()))
    decisions = fitted().stream(2).update(raw.get_data().T)
    assert all(each.predicted is None and each.doubt for each in decisions)
    assert_allclose(table(decisions)[:, 1:], 0.5)


def test_a_missing_or_bad_channel_is_named():
    (bad := later()).info["bads"] = ["Cz"]
    for raw in bad, later().drop_channels("Cz"):
        with pytest.raises(ValueError, match="lacks Cz"):
            fitted().predict(raw)


def test_an_artifact_a_gap_and_a_bad_stretch_cost_only_their_own_trials():
    raw, truth = later(), labels(later())
    raw[0, 5 * RATE : 5 * RATE + 9] = 1.0
    raw[2, 11 * RATE] = np.nan
    raw.annotations.append(21, 0.1, "BAD_cough")
    found = [each.predicted for each in fitted().decide(raw)]
    assert found == [None if k in (1, 4, 9) else name for k, name in enumerate(truth)]
    live = fitted().stream(None).update(raw.get_data().T, 2.0 * np.arange(1, 21))
    assert [k for k, each in enumerate(live) if each.doubt] == [1, 4]


def test_an_event_that_is_reported_too_late_or_never_completed_is_unjudged():
    (live := fitted().stream(None)).update(later().get_data().T)
    assert [bool(each.doubt) for each in live.update([], [2, 38, 43.5])] == [True, False]
    assert [(each.onset, each.predicted) for each in live.end()] == [(43.5, None)]


def test_epochs_count_as_filtered_unless_a_band_is_given():
    train, test = session(), later()
    for band, ready in (None, lambda raw: raw.copy().filter(8, 32)), ((8, 32), lambda raw: raw):
        decoder = Decoder("imagery", band=band).fit(cut(ready(train)))
        assert decoder.score(cut(ready(test)), labels(test)) == 1
        assert decoder.score(test, labels(test)) == 1  # a recording is always filtered
    decoder = Decoder("imagery", sfreq=RATE).fit(cut(train.filter(8, 32)).get_data(), labels(train))
    with pytest.raises(ValueError, match="Epochs count as filtered"):
        decoder.predict(cut(test).get_data())


def test_arrays_that_are_described_give_a_decoder_for_recordings():
    train, test = session("p300", 100), later("p300")
    decoder = Decoder("p300", sfreq=RATE, band=(1, 30), window=(0, 0.8), channels=CHANNELS)
    decoder.fit(cut(train, 0, 1).get_data(), labels(train))
    assert decoder.score(test.reorder_channels(CHANNELS[::-1]), labels(test)) >= 0.9


@pytest.mark.parametrize("arrays", [False, True])
def test_scikit_learn_cross_validates_a_decoder(arrays):
    epochs = cut(raw := session().filter(8, 32))
    X = epochs.get_data() if arrays else epochs
    assert cross_val_score(Decoder("imagery"), X, labels(raw), cv=2, scoring="roc_auc").min() == 1


@pytest.mark.parametrize("kind", PARADIGMS)
def test_an_average_reference_in_the_fit_is_applied_to_later_recordings(kind):
    decoder = Decoder(kind).fit(session(kind, 60).set_eeg_reference())
    expected = decoder.predict_proba(later(kind).set_eeg_reference())
    assert_allclose(decoder.predict_proba(later(kind)), expected, atol=1e-6)
    assert decoder.score(later(kind), labels(later(kind))) >= 0.9


def test_faint_meg_beside_eeg_is_heard():
    def mixed(raw):
        raw = changed(raw, lambda x: x * np.repeat([1e-8, 1], 4)[:, None])
        return raw.set_channel_types(dict.fromkeys(CHANNELS[:4], "mag"), on_unit_change="ignore")

    assert Decoder("imagery").fit(mixed(session())).score(mixed(later()), labels(later())) == 1


def test_a_sensor_that_is_no_electrode_is_used_only_when_named():
    raw = session().rename_channels({"O2": "Erg1"})
    assert list(Decoder("imagery").fit(raw).feature_names_in_) == CHANNELS[:7]
    decoder = Decoder("imagery", channels=["c3", "C4", "Erg1"]).fit(raw)
    assert list(decoder.feature_names_in_) == ["C3", "C4", "Erg1"]
    assert decoder.score(raw, labels(raw)) > 0.9


def test_overlapping_windows_with_random_labels_score_as_chance(rng):
    signal = rng.standard_normal((16, 40, 400)) * rng.uniform(0.5, 2, (16, 40, 1))
    windows = [signal[:, trial, k : k + 300] for trial in range(40) for k in range(0, 100, 20)]
    y, order = np.repeat(rng.permutation(40) % 2, 5), rng.permutation(200)
    decoder = Decoder("imagery").fit(np.array(windows)[order], y[order])
    assert decoder.held_out_["balanced_accuracy"] < 0.7


def test_a_copy_of_a_recording_does_not_make_noise_decodable():
    raw = session("p300", 60).set_annotations(session("p300", 60, seed=5).annotations)
    once, twice = (Decoder("p300").fit(X).held_out_["auc"] for X in (raw, [raw, raw.copy()]))
    assert twice < once + 0.1 < 0.9


def test_the_running_mean_moves_along_geodesics(rng):
    X = np.array([np.cov(x) for x in rng.standard_normal((9, 3, 20))])
    mean, total, expected = X[0], 0.25, []
    for matrix in X[1:]:
        total = total * 0.5 ** (1 / 16) + 1
        expected.append(TangentSpace().fit([mean]).transform([matrix])[0] * (1 - 1 / total))
        mean = spd.geodesic(mean, matrix, 1 / total)
    assert_allclose(Session().recentred(X[1:], roots(X[0])), expected, atol=1e-9)


def test_recentring_follows_a_change_of_contact():
    raw = changed(later(), lambda x: x * np.array([[3, 1, 1, 2, 1, 0.5, 1, 1]]).T)
    assert fitted("recentred").score(raw, labels(raw)) >= 0.9


@pytest.mark.parametrize("stimuli", [{"b": 13, "a": 17, "c": 21}, [13, 17, 21]])
def test_stimuli_are_given_by_class_or_found_from_the_data(stimuli):
    raw = session("ssvep")
    raw.annotations.rename({"13 Hz": "b", "17 Hz": "a", "21 Hz": "c"})
    assert Decoder("ssvep", stimuli=stimuli).fit(raw).stimuli_ == {"b": 13, "a": 17, "c": 21}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"paradigm": "motor"}, "one of imagery"),
        ({"paradigm": "ssvep"}, "frequency of its own"),
        ({"paradigm": "ssvep", "stimuli": {"up": 13}}, "none of the classes"),
        ({"paradigm": "p300", "recenter": True}, "imagery alone"),
        ({"band": (8, 70)}, "half the sampling rate"),
        ({"band": (32, 8)}, "two rising numbers"),
        ({"window": (0, 0.01)}, "too short"),
        ({"window": (500, 3500)}, "in seconds"),
        ({"sfreq": 250}, "sampled at 128"),
        ({"events": ["left"]}, "only one class"),
        ({"events": ["left", "up"]}, "no event 'up'"),
        ({"channels": ["C3", "T7"]}, "lacks T7"),
    ],
)
def test_a_wrong_setting_is_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        Decoder(**{"paradigm": "imagery"} | settings).fit(session())


@pytest.mark.parametrize(
    ("shape", "classes", "cause"),
    [
        ((6, 1025, 2000), 2, "1,024 channels"),
        ((900, 2, 9), 300, "256 classes"),
        ((5, 2, 9), 2, "least 3"),
    ],
)
def test_input_past_a_limit_is_refused(shape, classes, cause, rng):
    with pytest.raises(ValueError, match=cause):
        Decoder("imagery").fit(rng.random(shape, np.float32), np.arange(shape[0]) % classes)


def test_events_that_are_no_classes_must_be_sorted_out():
    (raw := session()).annotations.append(0.5, 0, "start")
    with pytest.raises(ValueError, match="'start' is too rare"):
        Decoder("imagery").fit(raw)
    (raw := session()).annotations.append(raw.annotations.onset.copy(), 0, "cue")
    with pytest.raises(ValueError, match="mark the same moment"):
        Decoder("imagery").fit(raw)
    assert Decoder("imagery", events=["left", "right"]).fit(raw).counts_.tolist() == [20, 20]


@pytest.mark.slow
@pytest.mark.parametrize("recenter", [False, True])
def test_real_imagery_is_decoded_in_a_later_run(recenter, data):
    *train, test = (mne.io.read_raw(data / f"eeg/S001R{run}.edf") for run in ("06", "10", "14"))
    decoder = Decoder("imagery", events=["T1", "T2"], recenter=recenter).fit(train)
    for gain in 1, 2, 1e6:
        decisions = decoder.decide(changed(test.load_data(), lambda x, gain=gain: gain * x))
        assert sum(each.predicted == each.label for each in decisions) >= 13
    with pytest.raises(ValueError, match="order of the channels"):
        decoder.predict(changed(test, lambda x: x[::-1]))


@pytest.mark.slow
def test_real_p300_is_decoded_within_a_session(data):
    arrays, scores = np.load(data / "eeg/p300_muse_visual.npz"), []
    epochs, targets, sessions = (arrays[key] for key in ("epochs", "labels", "groups"))
    for X, y in ((epochs[sessions == k], targets[sessions == k]) for k in np.unique(sessions)):
        for train, test in StratifiedKFold(5).split(X, y):
            decoder, truth = Decoder("p300").fit(X[train], y[train]), y[test]
            found = decoder.predict_proba(X[test])[:, 1]
            balanced = balanced_accuracy_score(truth, decoder.predict(X[test]))
            scores.append([roc_auc_score(truth, found), balanced, log_loss(truth, found)])
    auc, balanced, loss = np.mean(scores, axis=0)
    assert auc >= 0.735 and balanced > 0.67 and loss < 0.38


@pytest.mark.slow
def test_real_ssvep_is_decoded_in_another_session_from_one_second(data):
    arrays = np.load(data / "spd/eeg_ssvep_exo_s12_epochs.npz")
    X, y = arrays["epochs"][..., :256], arrays["labels"]
    decoder = Decoder("ssvep", sfreq=256, stimuli={1: 13, 2: 17, 3: 21})
    assert cross_val_score(decoder, X, y, cv=StratifiedKFold(3)).mean() > 0.85


@pytest.mark.parametrize("epoched", [False, True])
def test_training_recordings_in_other_units_are_converted(epoched):
    runs = [session(seed=seed, trials=12) for seed in range(3)]
    if epoched:
        runs = [mne.Epochs(run, tmin=0, tmax=1.9, baseline=None, preload=True) for run in runs]
    mixed = runs[0], runs[1].copy().apply_function(lambda x: 1e6 * x)
    found, expected = (Decoder("imagery", band=(8, 32)).fit(X) for X in (mixed, runs[:2]))
    assert_allclose(found.predict_proba(runs[2]), expected.predict_proba(runs[2]), rtol=1e-6)


def test_epochs_of_the_right_length_at_another_time_are_refused():
    raw = session()
    before = mne.Epochs(raw.copy().filter(8, 32), tmin=-1.5, tmax=0, baseline=None, preload=True)
    with pytest.raises(ValueError, match="Cut them to cover it"):
        Decoder("imagery").fit(raw).predict(before)


def test_a_signal_that_stands_still_is_missing_in_the_fit_and_live():
    raw = session()
    raw[:, 20 * RATE : 40 * RATE] = raw.get_data()[:, 20 * RATE, None]
    decoder, test = Decoder("imagery").fit(raw), session(seed=1)
    assert decoder.counts_.sum() == 30 and decoder.score(test, labels(test)) == 1
    stream, whole = decoder.stream(1), decoder.decide(raw, step=1)
    live = [each for x in np.array_split(raw.get_data().T, 300) for each in stream.update(x)]
    assert [each.doubt for each in live] == [each.doubt for each in whole]
    assert_allclose([each.probabilities for each in live], [each.probabilities for each in whole])


def test_epochs_that_were_flat_before_their_filter_are_left_out(rng):
    X, y = rng.standard_normal((20, 3, 64)), np.arange(20) % 2
    X[:4] *= 1e-14
    assert Decoder("imagery").fit(X, y).counts_.tolist() == [8, 8]


def test_short_epochs_of_many_channels_are_not_taken_for_swapped_ones(rng):
    X = rng.normal(0, 1e-5, (60, 64, 16))
    epochs = mne.EpochsArray(X, mne.create_info(64, 32, "eeg"))
    assert Decoder("p300").fit(epochs, np.arange(60) % 2).predict(epochs).shape == (60,)
    assert Covariances("oas").fit(epochs).transform(X).shape == (60, 64, 64)
    whole = Covariances("oas", block_size=64).fit_transform(X)
    assert_allclose(whole, Covariances("oas").fit_transform(epochs))
    with pytest.raises(ValueError, match="look swapped"):
        Covariances("oas").fit(X)
