"""What every transformer of epochs owes its users, and the steps that need no labels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import covgeo
from covgeo import estimators, spd
from covgeo.covariance import covariances
from covgeo.estimators import (
    MDM,
    Covariances,
    Delays,
    ERPCovariances,
    FilterBank,
    TangentSpace,
    Xdawn,
    XdawnCovariances,
)

NAMES, LABELS = ["C3", "Cz", "C4", "Pz"], np.arange(20) % 2
STEPS = [
    Covariances(project=True),
    FilterBank([(8, 12), (15, 30)], 100),
    Delays(2, 3),
    ERPCovariances([1]),
    Xdawn(2),
    XdawnCovariances(2),
]
OTHER_SETTINGS = {"estimator": "oas", "order": 3, "bands": [(5, 6)], "n_filters": 1, "svd": 1}


@pytest.fixture(params=STEPS, ids=lambda step: type(step).__name__)
def step(request):
    return clone(request.param)


@pytest.fixture
def epochs(rng):
    return 1e-5 * rng.standard_normal((20, 4, 120))


def as_mne(epochs, sfreq=100, tmin=0):
    """With a stimulus channel, an eye channel and a bad one, all of which betray the label."""
    mne = pytest.importorskip("mne")
    info = mne.create_info(
        ["STI", *NAMES, "EOG", "T7"], sfreq, ["stim", *["eeg"] * 4, "eog", "eeg"]
    )
    info["bads"] = ["T7"]
    leak = epochs[:, :1, ::-1] * (1 + 9 * LABELS[:, None, None])
    return mne.EpochsArray(np.hstack([leak, epochs, leak, leak]), info, tmin=tmin, verbose=False)


def test_mne_epochs_and_lists_of_them_give_their_good_data_channels(step, epochs):
    expected, recorded = clone(step).fit_transform(epochs, LABELS), as_mne(epochs)
    assert_array_equal(step.fit_transform(recorded, LABELS), expected)
    assert_array_equal(step.transform([recorded[:5], recorded[5:]]), expected)
    assert step.feature_names_in_.tolist() == NAMES
    assert_array_equal(covariances(recorded), covariances(epochs))


def test_channels_are_matched_by_name(step, epochs):
    expected = step.fit_transform(recorded := as_mne(epochs), LABELS)
    assert_array_equal(step.transform(recorded.reorder_channels(NAMES[::-1])), expected)
    assert_array_equal(step.transform([pd.DataFrame(x, NAMES)[::-1] for x in epochs]), expected)
    recorded.info["bads"] = ["Cz"]
    with pytest.raises(ValueError, match=r"\['Cz'\] are missing or marked as bad"):
        step.transform(recorded)


def test_cross_validation_cannot_read_the_label_from_a_stimulus_channel(epochs):
    model = make_pipeline(Covariances("oas"), MDM())
    scores = cross_val_score(model, as_mne(epochs), LABELS, error_score="raise")
    assert_array_equal(scores, cross_val_score(model, epochs, LABELS))
    assert scores.mean() < 0.8


def test_a_fit_outlasts_new_parameters_a_failed_refit_and_saving(step, epochs, tmp_path):
    expected = step.fit_transform(as_mne(epochs), LABELS)
    names = step.get_feature_names_out()
    step.set_params(**{k: v for k, v in OTHER_SETTINGS.items() if k in step.get_params()})
    with pytest.raises(ValueError, match=r"X\[0, 0, 0\] is NaN"):
        step.fit(np.nan * epochs[:, :3], LABELS)
    covgeo.save(step, tmp_path / "step")
    for model in step, covgeo.load(tmp_path / "step"):
        assert_array_equal(model.transform(epochs), expected)
        assert_array_equal(model.get_feature_names_out(), names)


def test_every_row_has_a_name_that_reaches_a_data_frame(step, epochs):
    gives_matrices = "Covariances" in type(step).__name__
    model = make_pipeline(step, *([] if gives_matrices else [Covariances()]), TangentSpace())
    frame = model.set_output(transform="pandas").fit_transform(as_mne(epochs), LABELS)
    names = step.get_feature_names_out()
    assert len(set(names)) == step.transform(epochs).shape[1]
    assert names[0] in frame.columns[1]
    assert names[1] in frame.columns[1]
    assert_array_equal(frame.columns, model.get_feature_names_out())
    assert_allclose(frame, clone(model).fit_transform(epochs, LABELS))
    with pytest.raises(NotFittedError):
        clone(step).get_feature_names_out()


def test_no_distance_depends_on_the_channels_units(step, epochs):
    def distances(X):
        found = step.fit_transform(X, LABELS)
        return spd.pairwise_distances(found if found.shape[-1] < 50 else covariances(found))

    units = np.array([1e5, 1, 1e-8, 1e-9])[:, None]
    assert_allclose(distances(epochs * units), distances(epochs), rtol=1e-7)


def test_the_wrong_input_is_refused(step, epochs):
    with pytest.raises(ValueError, match="Shrinkage"):
        step.fit(covariances(epochs), LABELS)
    with pytest.raises(ValueError, match="3 channels, but fit saw 4"):
        step.fit(epochs, LABELS).transform(epochs[:, :3])


def test_tensors_lists_and_integers_are_taken_and_left_unchanged(step, rng):
    torch = pytest.importorskip("torch")
    counts = rng.integers(-30000, 30000, (20, 4, 120), dtype=np.int16)
    counts.flags.writeable = False
    expected = step.fit_transform(counts.astype(float), LABELS)
    for given in counts, counts.tolist(), torch.tensor(counts).float():
        assert_allclose(step.fit_transform(given, LABELS), expected)


def test_a_filter_bank_is_scipys_filters_band_after_band(epochs):
    bands = [(8, 12), (20, 45)]
    filters = [signal.butter(4, band, "bandpass", fs=100, output="sos") for band in bands]
    expected = np.hstack([signal.sosfiltfilt(each, epochs) for each in filters])
    assert_allclose(FilterBank(bands, 100).transform(epochs), expected, atol=1e-17)


def test_delays_are_earlier_samples():
    found = Delays(3, 2).transform([[[0, 1, 2, 3, 4, 5], [10, 11, 12, 13, 14, 15]]])
    assert found.tolist() == [[[4, 5], [14, 15], [2, 3], [12, 13], [0, 1], [10, 11]]]


@pytest.mark.parametrize("sizes", [2, [1, 3]])
@pytest.mark.parametrize("estimator", ["scm", "lwf", "oas"])
def test_block_covariances_are_pyriemanns(estimator, sizes, epochs):
    peer = pytest.importorskip("pyriemann.estimation").BlockCovariances(sizes, estimator)
    found = Covariances(estimator, block_size=sizes).fit_transform(epochs)
    assert_allclose(found, peer.fit_transform(epochs), atol=1e-22)


def test_windows_of_a_recording_feed_a_classifier(rng):
    gains = np.array([[3, 1], [1, 3]])[..., None]
    trials = gains[LABELS] * rng.standard_normal((20, 2, 100))
    recording = np.hstack(list(trials[:4]))
    model = make_pipeline(Covariances(window=100, flatten=True), MDM()).fit(trials, LABELS)
    assert model.predict(recording).tolist() == [0, 1, 0, 1]
    assert model.predict([recording, recording[:, 100:300]]).tolist() == [0, 1, 0, 1, 1, 0]
    assert len(model.set_params(covariances__step=10).predict(recording)) == 31
    assert Covariances(window=50).transform(trials).shape == (20, 2, 2, 2)


def test_recordings_of_unequal_length_pass_through_a_pipeline(rng):
    recordings = [rng.standard_normal((4, 200 + 7 * k)) for k in range(20)]
    recordings = [x - x.mean(axis=0) for x in recordings]
    steps = make_pipeline(FilterBank([(5, 45)], 100), Delays(2), Covariances(project=True))
    found = steps.fit_transform(recordings)
    assert found.shape == (20, 6, 6)
    assert_allclose(found[3], steps.transform(recordings[3][None])[0], atol=1e-12)


def test_complex_signals_are_projected_exactly(epochs):
    signals = epochs[..., :60] + 1j * epochs[..., 60:]
    signals[:, 3] = 1j * signals[:, 0] - signals[:, 1]
    found = spd.pairwise_distances(Covariances(project=True).fit_transform(signals))
    assert_allclose(found, spd.pairwise_distances(covariances(signals[:, :3])), rtol=1e-9)


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (FilterBank([(8, 12)], 256), "sampled at 100 Hz, but sfreq is 256"),
        (FilterBank([(12, 8)], 100), "must rise"),
        (FilterBank([(0, 8)], 100), "above 0"),
        (Delays(0), "order must be a whole number"),
        (Delays(4, 40), "at least 122 times"),
        (Covariances(block_size=3), "does not fit 4 channels"),
        (Covariances(block_size=[2, 0, 2]), "whole number"),
    ],
)
def test_bad_settings_are_explained(step, words, epochs):
    with pytest.raises(ValueError, match=words):
        step.fit(as_mne(epochs))


def test_another_time_axis_is_refused_where_averages_depend_on_it(epochs):
    model = ERPCovariances().fit(as_mne(epochs), LABELS)
    for other, words in [
        (as_mne(epochs, tmin=-0.2), "same tmin"),
        (as_mne(epochs, sfreq=128), "sampled at 128 Hz"),
        (epochs[..., :100], "100 times, but fit saw 120"),
    ]:
        with pytest.raises(ValueError, match=words):
            model.transform(other)


@pytest.mark.parametrize("offset", [0, 10, 1000])
def test_rounding_that_mnes_calibration_hides_is_not_taken_for_signal(offset, epochs, rng):
    stored = (1e5 * epochs + offset * rng.standard_normal((epochs.shape[1], 1))).astype(np.float32)
    plain = as_mne(1e-6 * stored.astype(float))  # as MNE reads EEGLAB's microvolts
    assert_array_equal(covariances(plain), covariances(1e-6 * stored.astype(float)))
    stored -= stored.mean(axis=1, keepdims=True)
    referenced, n = as_mne(1e-6 * stored.astype(float)), epochs.shape[1]
    for first in Covariances(project=False), ERPCovariances(project=False):
        with pytest.raises(ValueError, match=f"rank {n - 1} of {n}"):
            make_pipeline(first, MDM()).fit(referenced, LABELS)
    for first in Covariances(), make_pipeline(Delays(1), Covariances()):
        assert spd.logm(first.fit_transform(referenced)).shape[1:] == (n - 1, n - 1)


@pytest.mark.parametrize("lost", ["reference", "ica", "flat"])
def test_separate_fits_project_onto_one_basis(lost, epochs, rng):
    """pyRiemann's `Covariances` has no state, so programs often fit it anew on their test set."""
    n = epochs.shape[1]
    kept = {"reference": np.eye(n) - 1 / n, "flat": np.diag(np.arange(n) != 1)}
    cleaned = (
        kept.get(lost, rng.standard_normal((n, n - 2)) @ rng.standard_normal((n - 2, n))) @ epochs
    )
    trained = Covariances().fit(cleaned[::2])
    assert_allclose(
        Covariances().fit_transform(cleaned[1::2]), trained.transform(cleaned[1::2]), atol=1e-18
    )
    assert len(trained.components_) == n - 1 - (lost == "ica")


def test_runs_that_were_cleaned_apart_are_told_to_shrink_and_not_to_project(epochs, rng):
    n, cleaned = epochs.shape[1], epochs.copy()
    for run in np.array_split(cleaned, 2):
        (removed,) = np.linalg.qr(rng.standard_normal((n, 1))).Q.T
        run -= np.outer(removed, removed) @ run
    with pytest.raises(ValueError, match=r"cleaned apart.*Covariances\('oas'\)") as caught:
        make_pipeline(Covariances(), MDM()).fit(cleaned, LABELS)
    assert "referencing" not in str(caught.value) and "project" not in str(caught.value)
    assert spd.logm(Covariances("oas").fit_transform(cleaned)).shape[1:] == (n, n)


@pytest.mark.parametrize("kind", ["emg", "misc"])
def test_epochs_without_brain_channels_give_their_others_but_no_stimulus(kind, epochs):
    mne, n = pytest.importorskip("mne"), epochs.shape[1]
    info = mne.create_info(n, 100, [kind] * (n - 1) + ["stim"])
    recorded = mne.EpochsArray(epochs, info, verbose=False)
    assert_allclose(covariances(recorded), covariances(epochs[:, :-1]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("typed", [False, True], ids=["array", "mne"])
@pytest.mark.parametrize(
    "model",
    [
        Covariances("oas"),
        Covariances("lwf"),
        Covariances(shrinkage=0.1),
        make_pipeline(Covariances(), estimators.Shrinkage()),
        make_pipeline(FilterBank([(5, 40)], 100), Covariances("oas")),
        ERPCovariances(estimator="oas"),
        XdawnCovariances(2, estimator="oas", xdawn_estimator="oas"),
    ],
)
def test_shrinkage_keeps_a_class_that_only_the_magnetometers_see(model, typed, rng):
    y, signals = np.arange(60) % 2, rng.standard_normal((60, 9, 100))
    signals[y == 1, -1] += 3 * np.sin(np.arange(100))
    signals *= np.repeat([1e-5, 4e-12, 1e-13], 3)[:, None]  # volts, teslas a metre and teslas
    if typed:
        mne = pytest.importorskip("mne")
        info = mne.create_info(9, 100, np.repeat(["eeg", "grad", "mag"], 3).tolist())
        signals = mne.EpochsArray(signals, info, verbose=False)
    fitted = make_pipeline(model, MDM()).fit(signals[:30], y[:30])
    assert fitted.score(signals[30:], y[30:]) == 1


def test_each_kind_of_sensor_is_shrunk_toward_its_own_mean_variance(rng):
    signals = (
        rng.standard_normal((5, 6, 50)) * np.array([1, 2, 3, 1e-8, 2e-8, 3e-8])[:, None] * 1e-5
    )
    plain = covariances(signals)
    levels = plain.diagonal(0, 1, 2).reshape(5, 2, 3).mean(axis=2).repeat(3, axis=1)
    expected = 0.8 * plain + 0.2 * levels[..., None] * np.eye(6)
    assert_allclose(covariances(signals, shrinkage=0.2), expected)
    assert_allclose(estimators.Shrinkage(0.2).fit_transform(plain), expected)


def test_unequal_recordings_with_time_first_are_told_to_transpose(rng):
    series = [rng.standard_normal((times, 5)) for times in (80, 90, 100)]
    with pytest.raises(ValueError, match=r"pass \[x.T for x in X\]"):
        Covariances("oas").fit(series)
    assert Covariances("oas").fit_transform([x.T for x in series]).shape == (3, 5, 5)


def test_errors_lead_from_sliding_windows_to_a_fitted_classifier(epochs):
    model = make_pipeline(Covariances(window=epochs.shape[-1] // 2), MDM())
    with pytest.raises(ValueError, match="flatten=True"):
        model.fit(epochs, LABELS)
    with pytest.raises(ValueError, match=r"np.repeat\(y, 2\)"):
        model.set_params(covariances__flatten=True).fit(epochs, LABELS)
    assert len(model.fit(epochs, np.repeat(LABELS, 2)).predict(epochs)) == 2 * len(epochs)
