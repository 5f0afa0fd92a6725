"""Running means, half-lives and the potato."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import classes, in_units, wishart

from covgeo import spd
from covgeo.estimators import MDM, Potato, Recenter


@pytest.mark.parametrize("cuts", [[], [1, 2, 30, 31], range(1, 60)])
def test_weights_halve_with_each_half_life_however_the_stream_is_cut(cuts, rng):
    X, y = classes(rng)
    mdm, recenter = MDM("log_euclidean", half_life=5), Recenter("log_euclidean", half_life=5)
    for part in np.split(np.arange(60), list(cuts)):
        mdm.partial_fit(X[part], y[part])
        recenter.partial_fit(X[part], groups=y[part])
    weights = 0.5 ** (np.arange(20)[::-1] / 5)
    expected = [spd.mean(X[y == k], "log_euclidean", sample_weight=weights) for k in range(3)]
    for model in mdm, recenter:
        assert_allclose(model.means_, expected, atol=1e-12)
        assert_allclose(model.counts_, weights.sum())


def test_after_a_long_calibration_one_half_life_moves_the_mean_half_way(rng):
    X, later = wishart(rng, 400, 3), np.broadcast_to(50 * np.eye(3), (10, 3, 3))
    model = MDM(half_life=10).fit(X, np.zeros(400, int))
    assert_allclose(model.means_[0], spd.mean(X))
    for matrix in later:
        model.partial_fit([matrix], [0])
    assert_allclose(model.means_[0], spd.geodesic(spd.mean(X), later[0], 0.5), atol=1e-9)


def test_running_probabilities_approach_those_of_one_fit(rng):
    y, online = np.arange(400) % 2, MDM("euclidean")
    X = in_units(wishart(rng, 400, 3), 1 + np.eye(3)[y])
    for matrix, label in zip(X[:, None], y[:, None], strict=True):
        online.partial_fit(1e-12 * matrix, label)
    expected = MDM("euclidean").fit(X, y).predict_proba(X)
    assert_allclose(online.predict_proba(1e-12 * X), expected, atol=0.05)


def test_a_running_mean_of_single_trials_approaches_the_mean_and_the_spread(rng):
    X, online = wishart(rng, 100, 3), Recenter(stretch=True)
    with pytest.raises(ValueError, match="single matrix, which has no spread"):
        online.partial_fit(X[:1]).transform(X[:1])
    for matrix in X[1:]:
        online.partial_fit([matrix])
    whole = Recenter(stretch=True).fit(X)
    assert spd.distance(online.transform(X), whole.transform(X)).max() < 0.03
    with pytest.raises(ValueError, match="in every call"):
        online.partial_fit(X, groups=np.zeros(100))


@pytest.mark.parametrize("kind", [MDM, Recenter, Potato])
@pytest.mark.parametrize("half_life", [0, -3, np.nan, "5"])
def test_a_half_life_must_be_a_positive_number(kind, half_life, rng):
    with pytest.raises(ValueError, match="half_life must be"):
        kind(half_life=half_life).fit(*classes(rng))


def test_labels_that_turn_from_numbers_into_text_are_refused(rng):
    X, y = classes(rng)
    with pytest.raises(ValueError, match="string and number"):
        MDM().fit(X, y).partial_fit(X, y.astype(str))


def test_the_potato_scores_real_eeg_with_artifacts_as_pyriemann_does(data):
    from pyriemann import artifact_detection

    X = np.load(data / "spd/eeg_mi_cho2017.npz")["covs"][:200]
    X[::25] *= np.geomspace(10, 1e4, 8)[:, None, None]
    ours, theirs = Potato().fit(X), artifact_detection.Potato().fit(X)
    assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-6)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert not ours.predict(X[::25]).any()


@pytest.mark.parametrize("name", ["airm", "euclidean"])
def test_the_potato_gives_the_same_scores_in_any_unit(name, rng):
    X = wishart(rng, 40, 3)
    for unit in 1e-150, 1e150:
        assert_allclose(
            Potato(name).fit_transform(unit * X), Potato(name).fit_transform(X), 0, 1e-7
        )


def test_a_live_potato_follows_a_drift_and_learns_nothing_from_artifacts(rng):
    X = wishart(rng, 500, 4, 60) * np.r_[np.ones(100), np.geomspace(1, 4, 400)][:, None, None]
    X[105::10] *= 30
    fixed, live, verdicts = Potato().fit(X[:100]), Potato(half_life=20).fit(X[:100]), []
    for matrix in X[100:, None]:
        verdicts.append(live.predict(matrix)[0])
        live.partial_fit(matrix)
    assert not any(verdicts[5::10])
    assert sum(verdicts) >= 355  # of 360
    assert not fixed.predict(X[-50:]).any()


def test_the_running_law_of_the_potato_is_that_of_all_its_log_distances(rng):
    X = wishart(rng, 60, 3)
    model = Potato(threshold=np.inf).fit(X[:30])
    logs = np.log(spd.distance(X, model.mean_))
    model.partial_fit(X[30:])
    assert_allclose([model.location_, model.scale_, model.count_], [logs.mean(), logs.std(), 60])


def test_the_potato_says_when_there_are_too_few_matrices_for_a_z_score(rng):
    X = wishart(rng, 11, 3)
    X[0] *= 1e6
    for few in X[:1], X[:3], X[[1] * 20]:
        with pytest.raises(ValueError, match="no z-score"):
            Potato().fit(few)
    model = Potato().fit(X)
    assert np.isfinite(model.transform([model.mean_]))


@pytest.mark.parametrize(("count", "dirty"), [(6, 1), (10, 1), (100, 13), (100, 30), (100, 40)])
def test_artifacts_do_not_hide_each_other_from_the_potato(count, dirty, rng):
    X, clean = wishart(rng, count, 6, 100), np.arange(count) >= dirty
    X[~clean] *= 100
    model = Potato().fit(X)
    assert not model.predict(X[~clean]).any()
    assert_allclose(model.mean_, Potato().fit(X[clean]).mean_, atol=1e-8)
