import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline

from covgeo import spd
from covgeo.estimators import MDM, Covariances, ERPCovariances, FilterBank, Xdawn, XdawnCovariances

peer = pytest.importorskip("pyriemann")

LABELS = np.array(["target", "other", "other"] * 100)
SCALP = np.array([0.2, 1.0, 2.0, 1.0, -0.5, 0.0])


@pytest.fixture
def epochs(rng):
    wave = np.exp(-(((np.arange(80) - 30) / 6) ** 2))
    mixing = np.eye(6) + 0.3 * rng.standard_normal((6, 6))
    noise = mixing @ (rng.standard_normal((300, 6, 80)) + rng.standard_normal((300, 6, 1)))
    return 1e-6 * (noise + (LABELS == "target")[:, None, None] * np.outer(2 * SCALP, wave))


@pytest.mark.parametrize("estimator", ["scm", "cov", "lwf", "oas"])
@pytest.mark.parametrize("settings", [{}, {"classes": ["target"]}, {"svd": 2}])
def test_erp_covariances_are_pyriemanns_up_to_signs(estimator, settings, epochs):
    found = ERPCovariances(estimator=estimator, **settings).fit_transform(epochs, LABELS)
    expected = peer.estimation.ERPCovariances(estimator=estimator, **settings)
    assert_allclose(abs(found), abs(expected.fit_transform(epochs, LABELS)), atol=1e-22)


@pytest.mark.parametrize("estimator", ["scm", "lwf", "oas"])
def test_xdawn_is_pyriemanns_up_to_signs(estimator, epochs):
    found = Xdawn(2, estimator=estimator).fit(epochs, LABELS)
    expected = peer.spatialfilters.Xdawn(2, estimator=estimator).fit(epochs, LABELS)
    signs = np.sign(np.vecdot(found.filters_, expected.filters_))[:, None]
    assert_allclose(found.filters_ * signs, expected.filters_, atol=1e-10)
    if estimator == "scm":  # pyRiemann also shrinks the covariance that makes the patterns
        assert_allclose(found.patterns_ * signs, expected.patterns_, atol=1e-10)
    assert_allclose(found.transform(epochs) * signs, expected.transform(epochs), atol=1e-16)


@pytest.mark.parametrize("estimator", ["scm", "lwf", "oas"])
def test_xdawn_covariances_are_pyriemanns_up_to_signs(estimator, epochs):
    settings = {"estimator": estimator, "xdawn_estimator": estimator}
    expected = peer.estimation.XdawnCovariances(2, **settings).fit_transform(epochs, LABELS)
    found = XdawnCovariances(2, **settings).fit_transform(epochs, LABELS)
    assert_allclose(abs(found), abs(expected), atol=1e-21)


def test_the_first_pattern_is_the_sources_also_after_referencing(epochs):
    model = Xdawn(1, classes=["target"], project=True)
    for X, scalp in (epochs, SCALP), (epochs - epochs.mean(1, keepdims=True), SCALP - SCALP.mean()):
        (pattern,) = model.fit(X, LABELS).patterns_
        assert abs(pattern @ scalp) > 0.99 * np.linalg.norm(pattern) * np.linalg.norm(scalp)


@pytest.mark.parametrize(
    ("model", "times", "words", "remedy"),
    [
        (XdawnCovariances(4), 80, "rank 6 of 8. Use n_filters=3", {"n_filters": 3}),
        (XdawnCovariances(4), 80, "estimator='oas'", {"estimator": "oas"}),
        (ERPCovariances(), 18, "rank 17 at most. Use estimator='oas'", {"estimator": "oas"}),
        (XdawnCovariances(3), 10, "fewer filters", {"n_filters": 1}),
        (XdawnCovariances(7), 80, "over the rank of the epochs, 6", {"n_filters": 2}),
        (ERPCovariances([1]), 80, r"\['other', 'target'\]", {"classes": ["target"]}),
    ],
)
def test_what_cannot_work_is_refused_at_fit_with_a_remedy(model, times, words, remedy, epochs):
    with pytest.raises(ValueError, match=words):
        model.fit(epochs[..., :times], LABELS)
    mended = model.set_params(**remedy).fit_transform(epochs[..., :times], LABELS)
    assert np.isfinite(spd.logm(mended)).all()


@pytest.mark.parametrize("channels", [2, 3, 6])
def test_by_default_xdawn_takes_as_many_filters_as_the_channels_allow(channels, epochs):
    few = epochs[:, :channels]
    model, count = Xdawn().fit(few, LABELS), min(channels, 4)
    assert_array_equal(model.filters_, Xdawn(count).fit(few, LABELS).filters_)
    assert len(model.get_feature_names_out()) == 2 * count
    matrices = XdawnCovariances().fit_transform(few, LABELS)
    assert spd.logm(matrices).shape[-1] == 4 * (channels // 2)


def test_new_epochs_that_lost_rank_in_float32_are_reported_by_the_next_step(epochs):
    model, later = XdawnCovariances(3).fit(epochs, LABELS), epochs.astype("f4") + np.float32(1e-4)
    with pytest.raises(ValueError, match="rank 11 of 12"):
        spd.logm(model.transform(later - later.mean(axis=1, keepdims=True)))


def predictions(step, classifier, X, y):
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    return cross_val_predict(make_pipeline(*step, classifier), X, y, cv=folds)


@pytest.mark.parametrize(("kind", "first"), [(ERPCovariances, [1]), (XdawnCovariances, 2)])
@pytest.mark.slow
def test_p300_predictions_are_pyriemanns(kind, first, data):
    p300 = np.load(data / "eeg/p300_muse_visual.npz")
    session = p300["groups"] == p300["groups"][0]
    X, y = p300["epochs"][session], p300["labels"][session]
    theirs = [getattr(peer.estimation, kind.__name__)(first)], peer.classification.MDM()
    ours = [kind(first)], MDM()
    assert_array_equal(predictions(*ours, X, y), predictions(*theirs, X.astype(float), y))


def test_a_filter_bank_scores_pyriemanns_79_of_96_on_ssvep(data):
    ssvep = np.load(data / "spd/eeg_ssvep_exo_s12_epochs.npz")
    steps = FilterBank([(f - 0.5, f + 0.5) for f in (13, 17, 21)], 256), Covariances("oas")
    X, y, sessions = ssvep["epochs"], ssvep["labels"], ssvep["groups"] == np.c_[1:4]
    assert sum((predictions(steps, MDM(), X[k], y[k]) == y[k]).sum() for k in sessions) == 79
