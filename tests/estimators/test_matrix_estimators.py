import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from samples import classes, wishart
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, adjusted_rand_score
from sklearn.model_selection import LeaveOneGroupOut, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline

import covgeo
from covgeo import NotPositiveDefiniteError, spd
from covgeo.covariance import covariances
from covgeo.estimators import (
    CSP,
    MDM,
    Covariances,
    FgMDM,
    KMeans,
    KNeighborsClassifier,
    Potato,
    Recenter,
    TangentSpace,
)
from covgeo.spd.metrics._registry import resolve

NAMES = "airm", "log_euclidean", "log_cholesky", "euclidean"


class Root(spd.FlatMetric):
    def embed(self, points):
        return spd.sqrtm(points)

    def restore(self, coordinates):
        return coordinates @ coordinates


def tangent_classifier(metric):
    return make_pipeline(TangentSpace(metric), LogisticRegression(max_iter=1000))


def correct_within_groups(model, recording, unit=1):
    X, y, groups = (recording[name] for name in ("covs", "labels", "groups"))
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    members = [groups == group for group in np.unique(groups)]
    return sum(
        (cross_val_predict(model, unit * X[m], y[m], cv=folds) == y[m]).sum() for m in members
    )


@pytest.mark.parametrize(
    ("file", "make", "counts"),
    [
        ("eeg_ssvep_exo", MDM, [624, 570, 514, 442]),
        ("eeg_ssvep_exo", KNeighborsClassifier, [426, 457, 403, 462]),
        ("eeg_ssvep_exo", tangent_classifier, [583]),
        ("eeg_mi_cho2017", MDM, [448, 432, 395, 360]),
        ("eeg_mi_cho2017", KNeighborsClassifier, [432, 406, 360, 360]),
        ("eeg_mi_cho2017", tangent_classifier, [465]),
    ],
)
@pytest.mark.slow
def test_pyriemanns_counts_on_real_eeg_are_reproduced(file, make, counts, data):
    recording = np.load(data / f"spd/{file}.npz")
    models = [make(metric=name) for name in NAMES[: len(counts)]]
    assert [correct_within_groups(model, recording) for model in models] == counts


@pytest.mark.slow
def test_log_euclidean_tangent_accuracy_is_the_same_in_volts_and_microvolts(data):
    recording, model = np.load(data / "spd/eeg_ssvep_exo.npz"), tangent_classifier("log_euclidean")
    assert correct_within_groups(model, recording) == correct_within_groups(model, recording, 1e12)


@pytest.mark.slow
def test_recentring_lifts_ssvep_across_people_from_508_to_581(data):
    recording = np.load(data / "spd/eeg_ssvep_exo.npz")
    X, y, groups = (recording[name] for name in ("covs", "labels", "groups"))
    plain = cross_val_predict(MDM(), X, y, groups=groups, cv=LeaveOneGroupOut())
    recentred = 0
    with sklearn.config_context(enable_metadata_routing=True):
        for train, test in LeaveOneGroupOut().split(X, y, groups):
            model = make_pipeline(Recenter(), MDM()).fit(X[train], y[train], groups=groups[train])
            recentred += (model.predict(X[test], groups=groups[test]) == y[test]).sum()
    assert ((plain == y).sum(), recentred) == (508, 581)


def test_mdm_and_tangent_features_equal_pyriemann(rng):
    from pyriemann import classification, tangentspace

    (X, y), weights = classes(rng), rng.random(60)
    ours, theirs = (model.fit(X, y, weights) for model in (MDM(), classification.MDM()))
    assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-7)
    expected = tangentspace.TangentSpace().fit_transform(X)
    assert_allclose(TangentSpace().fit_transform(X), expected, atol=1e-7)


def test_online_mdm_is_exact_for_flat_metrics_and_near_for_curved_ones(metric, rng):
    (X, y), weights, online = classes(rng, 90), rng.random(90), MDM(metric)
    for part in np.split(np.arange(90), [1, 2, 30, 31]):
        online.partial_fit(X[part], y[part], sample_weight=weights[part])
    whole = MDM(metric).fit(X, y, weights)
    gap = spd.distance(online.means_, whole.means_).max()
    assert gap < (1e-12 if isinstance(resolve(metric), spd.FlatMetric) else 5e-3)
    assert_allclose(online.counts_, whole.counts_)


def test_a_class_that_is_not_seen_yet_is_never_predicted_and_can_arrive_later(rng, tmp_path):
    X, y = classes(rng)
    covgeo.save(MDM().partial_fit(X[y > 0], y[y > 0], classes=[0, 1, 2]), tmp_path / "mdm")
    model = covgeo.load(tmp_path / "mdm")
    assert not model.predict_proba(X)[:, 0].any()
    assert model.partial_fit(X[y == 0], y[y == 0]).score(X, y) == 1


def test_a_tied_vote_goes_to_the_first_class():
    model = KNeighborsClassifier(2).fit([[[1]], [[2]], [[9]]], ["z", "m", "a"])
    assert model.predict([[[1]]]) == ["m"]
    assert_array_equal(model.predict_proba([[[1]]]), [[0, 0.5, 0.5]])


def test_neighbours_among_the_training_set_leave_each_matrix_out():
    model = KNeighborsClassifier(1).fit([[[1]], [[1]], [[1]], [[5]]], [0, 0, 1, 1])
    assert_array_equal(model.kneighbors(return_distance=False), [[1], [0], [0], [0]])


@pytest.mark.parametrize(
    "kind", [MDM, KNeighborsClassifier, KMeans, TangentSpace, Recenter, FgMDM, CSP, Potato]
)
def test_a_bad_trial_at_predict_time_is_named(kind, rng):
    X, y = classes(rng, 12)
    model = kind().fit(X, y)
    use = model.predict if hasattr(model, "predict") else model.transform
    X[7] = 1
    with pytest.raises(NotPositiveDefiniteError, match=r"X\[7\] is not positive"):
        use(X)
    with pytest.raises(ValueError, match="same channels"):
        use(X[:2, :3, :3])


def test_tangent_coordinates_are_isometric_and_can_be_undone(metric, rng):
    X, space = wishart(rng, 12, 4), TangentSpace(metric)
    rows = space.fit_transform(X)
    assert rows.shape == (12, 10)
    assert_allclose(np.linalg.norm(rows, axis=1), spd.distance(X, space.reference_, metric))
    assert_allclose(rows.mean(axis=0), 0, atol=1e-9)
    assert_allclose(space.inverse_transform(rows), X, atol=1e-11)
    near = space.inverse_transform(1e-4 * rows)
    assert_allclose(spd.pairwise_distances(near, metric=metric), 1e-4 * cdist(rows, rows), 1e-6)


def test_recenter_whitens_known_groups_by_their_old_mean_and_new_ones_by_their_own(rng):
    X, groups = wishart(rng, 12, 3), np.repeat(["a", "b", "c"], 4)
    model = Recenter().fit(X[:8], groups=groups[:8])
    whitened = model.transform(X, groups)
    for group in whitened.reshape(3, 4, 3, 3):
        assert_allclose(spd.mean(group), np.eye(3), atol=1e-9)
    assert_allclose(model.transform(X[:1], ["a"]), whitened[:1])
    with pytest.raises(ValueError, match="Group c has 1 sample"):
        model.transform(X[:1], ["c"])
    with pytest.raises(ValueError, match="set adapt=True"):
        model.transform(X[8:])


def test_kmeans_finds_the_classes_and_ends_at_a_fixed_point(metric, rng):
    (X, y), weights = classes(rng), 1 + rng.random(60)
    model = KMeans(3, metric, n_init=4, random_state=0).fit(X, sample_weight=weights)
    assert adjusted_rand_score(y, model.labels_) == 1
    table = spd.pairwise_distances(X, model.cluster_centers_, metric)
    assert_array_equal(model.labels_, table.argmin(axis=1))
    assert_allclose([model.inertia_, -model.score(X, None, weights)], weights @ table.min(1) ** 2)
    for k, centre in enumerate(model.cluster_centers_):
        members = model.labels_ == k
        assert_allclose(
            centre, spd.mean(X[members], metric, sample_weight=weights[members]), 0, 1e-8
        )


@pytest.mark.parametrize("name", ["airm", "log_euclidean"])
def test_kmeans_refills_an_empty_cluster_and_says_when_it_cannot(name, rng):
    X, _ = classes(rng)
    model = KMeans(3, name, init=[X[0], 1e6 * X[1], 1e9 * X[2]]).fit(X)
    assert np.bincount(model.labels_, minlength=3).all()
    with pytest.warns(ConvergenceWarning, match="only 2 distinct"):
        KMeans(3, name, random_state=0).fit(X[[0, 1] * 5])
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        KMeans(6, name, max_iter=1, random_state=0).fit(wishart(rng, 100, 3))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_projection_after_average_referencing_is_exact_in_mixed_units(dtype, rng, tmp_path):
    epochs = rng.standard_normal((10, 7, 200)) * np.repeat([1e-5, 1e-13], [4, 3])[:, None]
    epochs[:, :4] -= epochs[:, :4].mean(axis=1, keepdims=True)
    covgeo.save(Covariances(project=True).fit(epochs.astype(dtype)), tmp_path / "model")
    model = covgeo.load(tmp_path / "model")
    expected = spd.pairwise_distances(covariances(epochs[:, 1:]))  # one channel is redundant
    found = spd.pairwise_distances(model.transform(epochs.astype(dtype)))
    assert_allclose(found, expected, rtol=100 * np.finfo(dtype).eps)
    epochs[4, 0] *= 2
    with pytest.warns(UserWarning, match=r"X\[4\], leave the subspace"):
        model.transform(epochs)


def test_groups_may_be_dates_in_any_resolution(rng, tmp_path):
    X, days = wishart(rng, 6, 2), np.repeat(np.array(["2026-01-05", "2026-01-06"], "M8[D]"), 3)
    model = Recenter()
    expected = model.fit_transform(X, groups=days.astype("M8[ns]"))
    covgeo.save(model, tmp_path / "model")
    assert_allclose(covgeo.load(tmp_path / "model").transform(X[2:4], days[2:4]), expected[2:4])


@pytest.mark.parametrize("kind", [MDM, FgMDM])
@pytest.mark.parametrize("name", ["euclidean", "bures_wasserstein", Root()])
def test_probabilities_are_the_same_in_any_unit_where_distances_have_units(kind, name, rng):
    X, y = classes(rng, kinds=2)
    expected = kind(name).fit(X, y).predict_proba(X)
    assert (expected[np.arange(60), y] > 0.7).all()
    for unit in 1e-140, 1e-12, 1e140:
        assert_allclose(kind(name).fit(unit * X, y).predict_proba(unit * X), expected, atol=1e-7)


def test_probabilities_have_a_scale_without_a_spread(rng):
    X, y = classes(rng, kinds=2)
    model = MDM("wasserstein").fit(1e-12 * X[:2], y[:2])
    assert_allclose(model.predict_proba(model.means_).diagonal(), 1 / (1 + np.exp(-1)))


@pytest.mark.parametrize("labels", [np.arange(3), np.array(["a", "b", "c"]), np.arange(3.0)])
def test_the_score_is_scikit_learns_accuracy(labels, rng):
    (X, y), weights = classes(rng), rng.random(60)
    model, truth = MDM().fit(X, labels[y]), labels[np.where(np.arange(60) < 9, 0, y)]
    assert model.score(X, truth) == model.score(X, list(truth)) == 0.9
    assert model.score(X, truth, weights) == accuracy_score(truth, labels[y], sample_weight=weights)


def test_a_neighbour_votes_with_its_weight_and_one_without_weight_is_left_out(tmp_path):
    X, y = np.array([1, 2, 3, 9, 27.0])[:, None, None], [0, 0, 1, 1, 0]
    covgeo.save(KNeighborsClassifier(3).fit(X, y, [1, 0, 6, 1, 2]), tmp_path / "model")
    model = covgeo.load(tmp_path / "model")
    assert_allclose(model.predict_proba(X[1:2]), [[1 / 8, 7 / 8]])
    assert_array_equal(model.kneighbors(None, 1, False)[:2], [[2], [2]])
    with pytest.raises(ValueError, match="n_samples = 4"):
        model.kneighbors(X, 5)


def test_the_tangent_space_of_one_matrix_is_refused_since_its_coordinates_are_zero(rng):
    X = wishart(rng, 9, 3)
    for same in X[:1], X[[0, 0, 0]]:
        with pytest.raises(ValueError, match=r"only one sample.* Call fit on the training"):
            TangentSpace().fit_transform(same)
    assert TangentSpace().fit(X).transform(X[:1]).all()
