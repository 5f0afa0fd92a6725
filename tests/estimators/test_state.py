"""What holds for every estimator: a model depends on its fit alone, and names are checked."""

import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from samples import classes
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils import get_tags

import covgeo
from covgeo import estimators
from covgeo.estimators import (
    CSP,
    MDM,
    Covariances,
    KMeans,
    Potato,
    Recenter,
    Shrinkage,
    TangentSpace,
)

CHANNELS = ["C3", "Cz", "C4", "Pz"]
ON_EPOCHS = {"Covariances", "Delays", "ERPCovariances", "FilterBank", "Xdawn", "XdawnCovariances"}
ON_EPOCHS |= {"Decoder"}
SETTINGS = {
    "Decoder": {"paradigm": "imagery"},
    "SSVEPClassifier": {"stimuli": [0, 1]},
    "FilterBank": {"bands": [(8, 30)], "sfreq": 128},
    "Delays": {"order": 2},
    "XdawnCovariances": {"n_filters": 1},
}
# Settings of prediction alone, which are documented to take effect without a new fit.
LIVE = {"n_neighbors", "false_alarm_rate", "contamination", "window", "step", "flatten"}
LIVE |= {"ignore", "hold_off"}


class Case:
    """An estimator of the given name, with data of its kind."""

    def __init__(self, name, rng):
        self.model = getattr(estimators, name)(**SETTINGS.get(name, {}))
        self.y = np.arange(120) % 2
        if name in ON_EPOCHS:
            self.X = rng.standard_normal((120, 4, 64)) * (1 + np.eye(4)[self.y][..., None])
        elif get_tags(self.model).input_tags.three_d_array:
            self.X, _ = classes(rng, 120, 4, 2)
        else:
            self.X = rng.standard_normal((120, 4)) + 2 * np.eye(4)[self.y]

    def fit(self, X):
        wanted = self.model.get_metadata_routing().consumes("fit", ["X_target", "y_target"])
        target = {"X_target": X[::-1], "y_target": self.y[::-1]}
        return self.model.fit(X, self.y, **{name: target[name] for name in wanted})

    def named(self, X, names):
        if X.ndim == 2:
            return pd.DataFrame(X, columns=names)
        return [pd.DataFrame(matrix, index=names, columns=names) for matrix in X]


def answers(model, X):
    methods = "transform", "predict", "predict_proba", "decision_function"
    return [getattr(model, name)(X) for name in methods if hasattr(model, name)]


def assert_same(model, X, expected):
    for found, wanted in zip(answers(model, X), expected, strict=True):
        assert_array_equal(found, wanted)


@pytest.fixture(params=estimators.__all__)
def case(request, rng):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about these small data, and not the state
        yield Case(request.param, rng)


def test_parameters_that_change_after_a_fit_change_no_answer_live_or_saved(case, tmp_path):
    model = case.fit(case.X)
    expected = answers(model, case.X)
    assert expected
    model.set_params(**dict.fromkeys(set(model.get_params()) - LIVE, "changed"))
    covgeo.save(model, tmp_path / "model")
    for twin in model, covgeo.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert twin.get_params() == model.get_params()
        assert_same(twin, case.X, expected)


@pytest.mark.slow
def test_a_fit_or_an_update_that_fails_changes_nothing(case):
    framed = type(case.model).__name__ not in ON_EPOCHS
    X = case.named(case.X, CHANNELS) if framed else case.X
    model = case.fit(X)
    expected, before = answers(model, X), dict(vars(model))
    bad = case.X.copy()
    bad[-1] = np.inf
    with pytest.raises(ValueError, match=r"inf|finite"):
        case.fit(case.named(bad, list("abcd")) if framed else bad)
    if hasattr(model, "partial_fit"):
        with pytest.raises(ValueError, match=r"inf|finite"):
            model.partial_fit(case.named(bad, CHANNELS) if framed else bad, case.y)
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())
    assert_same(model, X, expected)


@pytest.mark.slow
def test_a_second_fit_keeps_nothing_of_the_first_and_none_of_the_callers_memory(case):
    if "random_state" in case.model.get_params():
        case.model.set_params(random_state=0)
    fresh = clone(case.model)
    case.fit(3 * case.X[::-1].copy())
    refitted = case.fit(lent := case.X.copy())
    lent[:] = np.nan
    case.model = fresh
    assert_same(refitted, case.X, answers(case.fit(case.X), case.X))


@pytest.mark.parametrize("names", [CHANNELS, [450.0, 500.0, 550.0, 600.0]])
@pytest.mark.parametrize("case", sorted(set(estimators.__all__) - ON_EPOCHS), indirect=True)
@pytest.mark.slow
def test_data_frames_in_another_order_are_matched_or_refused(case, names, tmp_path):
    X = case.named(case.X, names)
    covgeo.save(model := case.fit(X), tmp_path / "model")
    turned = case.named(np.flip(case.X, range(1, case.X.ndim)), names[::-1])
    for twin in model, covgeo.load(tmp_path / "model"):
        try:
            assert_same(twin, turned, answers(model, X))
        except ValueError as error:
            assert " order" in str(error)


def test_matrices_of_one_set_and_frames_of_two_domains_must_agree_in_their_names(rng):
    frames = [pd.DataFrame(rng.standard_normal((30, 4)), columns=CHANNELS) for _ in range(3)]
    frames[2] = frames[2][CHANNELS[::-1]]
    with pytest.raises(ValueError, match="Matrix 2 has 'Pz' where matrix 0 has 'C3'"):
        MDM().fit([frame.cov() for frame in frames], [0, 1, 1])
    numbered = [frame.rename(columns=CHANNELS.index) for frame in frames]
    for source, _, target in frames, numbered:
        with pytest.raises(ValueError, match=" order"):
            estimators.GeodesicFlowKernel(1).fit(source, X_target=target)


@pytest.fixture
def epochs(rng):
    mne = pytest.importorskip("mne")
    signals = rng.standard_normal((30, 4, 64)) * (1 + np.eye(4)[np.arange(30) % 2][..., None])
    return mne.EpochsArray(signals, mne.create_info(CHANNELS, 128, "eeg"), verbose=False)


@pytest.mark.parametrize(
    ("last", "names"),
    [
        (TangentSpace(), ["C3*C3", "C3*Cz", "C3*C4"]),
        (TangentSpace("log_cholesky"), ["C3*C3", "Cz*C3", "Cz*Cz"]),
        (CSP(2), ["csp0", "csp1"]),
        (MDM(), ["mdm0", "mdm1"]),
        (KMeans(random_state=0), ["kmeans0", "kmeans1"]),
        (Potato(), ["potato0"]),
    ],
)
def test_names_and_data_frames_come_out_of_a_pipeline_on_epochs(last, names, epochs):
    y, model = np.arange(30) % 2, make_pipeline(Covariances(), Shrinkage(), Recenter(), last)
    plain = model.fit_transform(epochs, y)
    assert type(model[:-1].transform(epochs)) is np.ndarray
    assert model.get_feature_names_out()[:3].tolist() == names
    model = clone(model.set_output(transform="pandas"))
    for frame in model.fit_transform(epochs, y), model.transform(epochs):
        assert frame.columns.tolist() == model.get_feature_names_out().tolist()
        assert frame.columns[:3].tolist() == names
        assert_array_equal(frame.to_numpy().reshape(plain.shape).round(7), plain.round(7))


def test_filtered_matrices_pass_through_a_pipeline_of_data_frames(epochs):
    steps = Covariances(), CSP(2, log=False), TangentSpace(), LogisticRegression()
    model = make_pipeline(*steps).set_output(transform="pandas").fit(epochs, np.arange(30) % 2)
    assert model[-1].feature_names_in_.tolist() == ["csp0*csp0", "csp0*csp1", "csp1*csp1"]


@pytest.mark.parametrize("entry", [1, 1j])
def test_a_tangent_feature_is_named_after_the_entry_that_moves_it(entry, metric):
    moved = np.eye(4, dtype=type(entry * 1.0))
    space = TangentSpace(metric).fit([moved])
    moved[1, 3], moved[3, 1] = 1e-3 * entry, 1e-3 * np.conj(entry)
    name = space.get_feature_names_out(CHANNELS)[abs(space.transform([moved])).argmax()]
    assert name.removesuffix(" (imaginary)" * (entry == 1j)) in ("Cz*Pz", "Pz*Cz")
    assert ("imaginary" in name) == (entry == 1j)


def test_tangent_coordinates_in_another_order_are_refused(rng):
    space = TangentSpace().set_output(transform="pandas")
    frame = space.fit_transform(classes(rng)[0]).iloc[:, ::-1]
    for use, given in (space.inverse_transform, frame), (space.patterns, frame.iloc[0]):
        with pytest.raises(ValueError, match="same order"):
            use(given)


def test_what_a_file_of_the_first_release_lacks_is_an_error_that_says_to_fit_again():
    folder = Path(__file__).parent.parent / "saved/format1"
    with pytest.raises(ValueError, match="Fit it again"):
        covgeo.load(folder / "recenter.safetensors").partial_fit([np.eye(3)], groups=["left"])


@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize(
    "name",
    [
        "GeodesicFlowClassifier",
        "GeodesicFlowKernel",
        "SampledGeodesicFlow",
        "LargeMarginMetric",
        "TraceRatioMetric",
    ],
)
def test_the_rounding_of_float32_rows_is_not_taken_for_further_directions(name, offset, rng):
    case = Case(name, rng)
    rows = (case.X[:, :3] @ rng.standard_normal((3, 12)) + offset).astype(np.float32)
    case.model.set_params(n_components=4)
    with pytest.raises(ValueError, match=r"rank 3 .* Use n_components=3"):
        case.fit(rows)
    case.model.set_params(n_components=3)
    assert np.linalg.matrix_rank(case.fit(rows).components_) >= 3
