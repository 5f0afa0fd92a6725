"""Recenter and Procrustes, and what a pipeline fails to hand on."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from samples import classes, in_units, wishart
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    LeaveOneGroupOut,
    cross_val_predict,
    cross_val_score,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler
from sklearn.semi_supervised import SelfTrainingClassifier

import covgeo
from covgeo import spd
from covgeo.estimators import (
    MDM,
    GeodesicFlowClassifier,
    GeodesicFlowKernel,
    Procrustes,
    Recenter,
    SampledGeodesicFlow,
    Shrinkage,
    TraceRatioMetric,
)
from covgeo.estimators._transfer import flow_classifier, rotation

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.fixture
def people(rng):
    """Four people in turn, whose channels have very different gains."""
    (X, y), groups = classes(rng, 120), np.arange(120) % 4
    return in_units(X, np.exp(4 * rng.standard_normal((4, 4)))[groups]), y, groups


def test_adapt_whitens_each_batch_by_its_own_mean_and_refuses_a_small_one(rng):
    X, model = wishart(rng, 12, 3), Recenter(adapt=True)
    assert_allclose(spd.mean(model.fit(X[:8]).transform(7 * X[8:])), np.eye(3), atol=1e-9)
    with pytest.raises(ValueError, match=r"X has 3 samples.* at least 4.* partial_fit"):
        model.transform(X[:3])
    groups = np.arange(12) % 2
    for half in (
        model.fit(X, groups=groups).transform(7 * X, groups).reshape(6, 2, 3, 3).swapaxes(0, 1)
    ):
        assert_allclose(spd.mean(half), np.eye(3), atol=1e-9)


def test_a_single_matrix_is_a_centre_for_others_but_not_for_itself(rng):
    X, names = wishart(rng, 6, 3), np.array(list("aaaabb"))
    model = Recenter().fit(X[:4], groups=names[:4]).partial_fit(X[4:5], groups=["b"])
    with pytest.raises(ValueError, match=r"X\[4\] stands on a single matrix.* the identity"):
        model.transform(X[:5], groups=names[:5])
    with pytest.raises(ValueError, match="single matrix"):
        Recenter().fit_transform(X[[0, 0]])
    W = spd.invsqrtm(X[4])
    assert_allclose(model.transform(X[5:], groups=["b"]), W @ X[5:] @ W)
    found = model.partial_fit(X[5:], groups=["b"]).transform(X[4:], groups=names[4:])
    assert_allclose(found, Recenter().fit_transform(X[4:]))


@pytest.mark.parametrize("adapt", [False, True])
def test_stretch_gives_every_group_a_spread_of_one(adapt, rng):
    X = np.concatenate([spd.powm(wishart(rng, 10, 3), power) for power in (0.3, 1, 3)])
    groups = np.repeat(["a", "b", "c"], 10)
    model = Recenter(adapt=adapt, stretch=True).fit(X[:20], groups=groups[:20])
    squares = spd.distance(model.transform(X, groups), np.eye(3)).reshape(3, 10) ** 2
    assert_allclose(squares.mean(axis=1), 1)


@pytest.mark.parametrize("adapt", [False, True])
def test_folds_that_mix_people_who_lie_far_apart_need_no_groups(adapt, people, routing):
    X, y, groups = people
    model = make_pipeline(Recenter(adapt=adapt), MDM())
    found = cross_val_score(model, X, y, scoring="accuracy", params={"groups": groups})
    assert_array_equal(found, cross_val_score(model, X, y, params={"groups": groups}))
    assert found.min() > 0.95
    assert (cross_val_predict(model, X, y, params={"groups": groups}) == y).mean() > 0.95


def test_people_who_overlap_are_not_guessed_and_the_advice_works(rng):
    (X, y), groups = classes(rng, 120), np.arange(120) % 4
    X = X * (1 + groups[:, None, None] / 10)
    model = Recenter().fit(X[:80], groups=groups[:80])
    for batch in X[80:], X[80:81]:
        with pytest.raises(ValueError, match=r"groups=, or set adapt=True.* recentre before"):
            model.transform(batch)
    assert cross_val_score(MDM(), Recenter().fit_transform(X, groups=groups), y).min() > 0.95


def test_leaving_one_person_out_stops_until_adapt_is_set(people, routing):
    X, y, groups = people

    def scores(step):
        model = make_pipeline(step, MDM())
        return cross_val_predict(model, X, y, cv=LeaveOneGroupOut(), params={"groups": groups}) == y

    with pytest.raises(ValueError, match="set adapt=True"):
        scores(Recenter())
    assert scores(Recenter(adapt=True)).mean() > 0.95


@pytest.mark.parametrize("fitted", [2, 3])
def test_several_people_of_whom_some_are_new_are_not_taken_for_one(people, fitted):
    X, _, groups = people
    model = Recenter(adapt=True).fit(X[groups < fitted], groups=groups[groups < fitted])
    with pytest.raises(ValueError, match=r"X holds several.* Pass groups="):
        model.transform(X[groups >= 2])


def elsewhere(rng, X, power=1.7):
    """The same trials, stretched about their mean and seen through other electrodes."""
    mixing = rng.standard_normal(X.shape[1:]) * np.geomspace(1e-6, 1e-13, X.shape[1])[:, None]
    return mixing @ spd.powm(Recenter().fit_transform(X), power) @ mixing.T


@pytest.mark.parametrize("n", [4, 9])
def test_procrustes_undoes_a_mixing_and_a_stretch_exactly(n, rng):
    X, y = classes(rng, 30, n)
    target = elsewhere(rng, X)
    model = Procrustes().fit(X, y, X_target=target, y_target=y)
    assert spd.distance(model.transform(target), X).max() < 1e-5
    assert_allclose(model.stretch_, 1 / 1.7)


@pytest.mark.parametrize("kinds", [2, 3, 4])
def test_a_few_labelled_trials_in_other_proportions_keep_a_classifier_working(kinds, rng):
    (X, y), (later, truth) = classes(rng, 120, 6, kinds), classes(rng, 180, 6, kinds)
    target, classifier = elsewhere(rng, later), MDM().fit(X, y)
    few = np.union1d(np.arange(4 * kinds), np.arange(0, 60, kinds))
    model = Procrustes().fit(X, y, X_target=target[few], y_target=truth[few])
    assert classifier.score(model.transform(target[60:]), truth[60:]) > 0.97


@pytest.mark.parametrize("kinds", [2, 3])
def test_procrustes_leaves_a_target_that_is_the_source_where_it_is(kinds, rng):
    X, y = classes(rng, 30, 5, kinds)
    assert_allclose(Procrustes().fit(X, y, X_target=X, y_target=y).transform(X), X, atol=1e-6)


def test_procrustes_does_not_fit_the_noise_of_a_few_trials_from_the_same_session(rng):
    X, y = wishart(rng, 400, 8), np.arange(400) % 4
    X = in_units(X, 1 + 1.5 * np.eye(8)[y])
    classifier, model = (
        MDM().fit(X[:200], y[:200]),
        Procrustes().fit(X[:200], y[:200], X[-8:], y[-8:]),
    )
    plain = classifier.score(X[200:-8], y[200:-8])
    assert classifier.score(model.transform(X[200:-8]), y[200:-8]) > plain - 0.02
    model.amount_ = 1.0
    assert classifier.score(model.transform(X[200:-8]), y[200:-8]) < plain - 0.05


def correct_after_procrustes(X, y, source, target, labelled):
    places = np.flatnonzero(target)
    few = np.concatenate([places[y[places] == name][:labelled] for name in np.unique(y)])
    rest, move = np.setdiff1d(places, few), Procrustes().fit(X[source], y[source], X[few], y[few])
    return np.sum(MDM().fit(X[source], y[source]).predict(move.transform(X[rest])) == y[rest])


@pytest.mark.slow
def test_procrustes_spares_the_next_ssvep_session_and_helps_another_person(data):
    found = np.load(data / "spd/eeg_ssvep_exo.npz")
    X, y, groups, sessions = (found[name] for name in ("covs", "labels", "groups", "sessions"))
    people, later, other = np.unique(groups), 0, 0
    for person, previous in zip(people, np.roll(people, 1), strict=True):
        own = groups == person
        first, *rest = (own & (sessions == name) for name in dict.fromkeys(sessions[own]))
        later += sum(correct_after_procrustes(X, y, first, session, 2) for session in rest)
        other += correct_after_procrustes(X, y, own, groups == previous, 5)
    assert later >= 222  # 228 without a move
    assert other >= 382  # 270 without


def test_procrustes_moves_only_the_target_among_both_domains(rng, routing):
    X, y = classes(rng)
    both, domain = np.r_[X, elsewhere(rng, X)], np.repeat([1, -1], len(X))
    moved = Procrustes().fit_transform(both, np.r_[y, y], sample_domain=domain)
    assert_array_equal(moved[: len(X)], X)
    assert spd.distance(moved[len(X) :], X).max() < 1e-5
    model = make_pipeline(Shrinkage(1e-6, target="diagonal"), Procrustes(), MDM())
    folds = KFold(2, shuffle=True, random_state=0)
    assert (
        cross_val_score(model, both, np.r_[y, y], cv=folds, params={"sample_domain": domain}).min()
        > 0.9
    )
    few = np.r_[y, y[:9], np.full(len(X) - 9, -1)]
    expected = Procrustes().fit(X, y, both[len(X) :][:9], y[:9]).rotation_
    assert_allclose(Procrustes().fit(both, few, sample_domain=domain).rotation_, expected)
    with pytest.raises(ValueError, match="MDM would learn the target's label -1"):
        model.fit(both, few, sample_domain=domain)


def test_procrustes_in_a_pipeline_trains_on_the_source_and_predicts_the_target(rng, routing):
    X, y = classes(rng)
    target, steps = elsewhere(rng, X), [Shrinkage(1e-6, target="diagonal"), Procrustes(), MDM()]
    with pytest.raises(ValueError, match=r"skip the pipeline's earlier steps \(Shrinkage\)"):
        make_pipeline(*steps).fit(X, y, X_target=target, y_target=y)
    model = make_pipeline(*steps, transform_input=["X_target"])
    assert model.fit(X, y, X_target=target, y_target=y).score(target, y) == 1


def test_procrustes_names_what_the_target_lacks(rng, monkeypatch):
    X, y = classes(rng)
    with pytest.raises(ValueError, match="needs a few labelled matrices"):
        Procrustes().fit(X, y, X_target=X)
    with pytest.raises(ValueError, match=r"y_target has \[0, 1\]"):
        Procrustes().fit(X, y, X_target=X[:2], y_target=y[:2])
    with pytest.raises(ValueError, match="X_target are all the same"):
        Procrustes().fit(X, y, X_target=X[[0, 0, 0]], y_target=y[:3])
    monkeypatch.setattr(rotation, "_MOST_ROUNDS", 1)
    with pytest.warns(ConvergenceWarning, match="rotation stopped short"):
        Procrustes().fit(X, y, X_target=elsewhere(rng, X[:6]), y_target=y[:6])


@pytest.fixture
def domains(rng):
    y = np.arange(90) % 3
    source, target = 20 + 3 * rng.standard_normal((2, 90, 6)) + 12 * np.eye(6)[y]
    return source, y, target + 1


@pytest.mark.parametrize("kind", [GeodesicFlowKernel, SampledGeodesicFlow, GeodesicFlowClassifier])
@pytest.mark.parametrize(
    "first", [StandardScaler(), Normalizer(), PCA(), FunctionTransformer(np.log)]
)
def test_a_target_that_skips_a_pipelines_steps_is_refused_and_the_advice_works(
    kind, first, domains
):
    source, y, target = domains
    steps = [("first", first), ("flow", kind(2))]
    if kind is not GeodesicFlowClassifier:
        steps.append(("vote", KNeighborsClassifier()))
    with pytest.raises(ValueError, match=r"X_target would skip .*transform_input=\['X_target'\]"):
        Pipeline(steps).fit(source, y, flow__X_target=target)
    expected = kind(2).fit(first.fit_transform(source), y, first.transform(target)).angles_
    with sklearn.config_context(enable_metadata_routing=True):
        routed = Pipeline(steps, transform_input=["X_target"]).fit(source, y, X_target=target)
    assert_allclose(routed["flow"].angles_, expected)


def test_a_skipped_step_is_refused_through_nested_and_cached_pipelines(domains, tmp_path):
    source, y, target = domains
    inner = Pipeline([("flow", GeodesicFlowKernel(2)), ("vote", KNeighborsClassifier())])
    inner.fit(source, y, flow__X_target=target)  # a first step has nothing to skip
    with pytest.raises(ValueError, match="StandardScaler"):
        make_pipeline(StandardScaler(), inner).fit(source, y, pipeline__flow__X_target=target)
    cached = Pipeline([("scale", StandardScaler()), *inner.steps], memory=str(tmp_path))
    with pytest.raises(ValueError, match="StandardScaler"):
        cached.fit(source, y, flow__X_target=target)


@pytest.fixture
def stacked(domains):
    source, y, target = domains
    return np.r_[source, target + 20], np.r_[y, np.full(90, -1)], np.repeat([1, -2], 90)


@pytest.mark.parametrize("kind", [GeodesicFlowKernel, SampledGeodesicFlow, GeodesicFlowClassifier])
def test_both_domains_in_one_x_give_the_fit_of_two_arrays_whatever_the_targets_labels(
    kind, stacked
):
    X, y, domain = stacked
    expected = kind(2).fit(X[:90], y[:90], X[90:]).components_
    for labels in y, np.r_[y[:90], y[:90]], y.astype(str):
        assert_array_equal(kind(2).fit(X, labels, sample_domain=domain).components_, expected)


@pytest.mark.parametrize("routed", [False, True])
def test_a_search_over_an_ordinary_pipeline_takes_both_domains(routed, stacked, tmp_path):
    X, y, domain = stacked
    pipeline = Pipeline([("scale", StandardScaler()), ("flow", GeodesicFlowClassifier())])
    search = GridSearchCV(
        pipeline, {"flow__n_components": [2, 3]}, cv=KFold(2, shuffle=True, random_state=0)
    )
    with sklearn.config_context(enable_metadata_routing=routed):
        search.fit(X, y, **{"sample_domain" if routed else "flow__sample_domain": domain})
    assert search.cv_results_["mean_test_score"].min() > 0.95
    assert search.score(X[90:], y[:90]) > 0.95
    scale, flow = search.best_estimator_
    covgeo.save(flow, tmp_path / "flow")
    assert covgeo.load(tmp_path / "flow").score(scale.transform(X), y) > 0.95


def test_minus_one_is_a_label_like_any_other_after_a_fit_on_two_arrays(stacked):
    X, y, _ = stacked
    model, truth = GeodesicFlowClassifier().fit(X[:90], y[:90], X[90:]), np.r_[y[:45], y[-45:]]
    assert model.score(X[90:], truth) == np.mean(model.target_labels_ == truth)


def test_a_classifier_that_would_learn_the_mask_is_refused_and_the_advice_works(stacked, routing):
    X, y, domain = stacked
    X[90:] -= 20
    steps = StandardScaler(), GeodesicFlowKernel(3)
    with pytest.raises(ValueError, match=r"label -1 as a class.*SelfTrainingClassifier"):
        make_pipeline(*steps, KNeighborsClassifier()).fit(X, y, sample_domain=domain)
    model = make_pipeline(*steps, SelfTrainingClassifier(KNeighborsClassifier(), max_iter=0))
    assert model.fit(X, y, sample_domain=domain).score(X[90:], y[:90]) > 0.95


class OwnNeighbours(KNeighborsClassifier):
    pass


def test_the_mask_is_kept_from_every_supervised_step_wherever_it_stands(stacked, routing):
    X, y, domain = stacked
    flow, vote = GeodesicFlowKernel(3), KNeighborsClassifier()
    for name, *steps in [
        ("OwnNeighbours", flow, OwnNeighbours()),
        ("KNeighborsClassifier", flow, make_pipeline(StandardScaler(), vote)),
        ("KNeighborsClassifier", flow, GridSearchCV(vote, {"n_neighbors": [3]})),
        ("TraceRatioMetric", TraceRatioMetric(2), GeodesicFlowClassifier()),
        ("SelectKBest", make_union(PCA(2), SelectKBest(k=2)), GeodesicFlowClassifier()),
    ]:
        with pytest.raises(ValueError, match=f"^{name} would learn the target's label -1"):
            make_pipeline(*steps).fit(X, y, sample_domain=domain)


def test_a_classifier_that_knows_the_mask_may_be_nested(stacked, routing):
    X, y, domain = stacked
    X[90:] -= 20
    vote = SelfTrainingClassifier(KNeighborsClassifier(), max_iter=0)
    for last in make_pipeline(Normalizer(), vote), GridSearchCV(vote, {"threshold": [0.5]}):
        model = make_pipeline(StandardScaler(), GeodesicFlowKernel(3), last)
        assert model.fit(X, y, sample_domain=domain).score(X[90:], y[:90]) > 0.95


@pytest.mark.parametrize("mask", [-1, np.nan])
def test_masked_rows_are_not_scored_when_the_classes_are_one_and_minus_one(mask, stacked):
    X, y, domain = stacked
    signs = np.where(domain < 0, mask, np.where(y == y[0], 1, -1))
    model = GeodesicFlowClassifier().fit(X, signs, sample_domain=domain)
    expected = np.mean(model.predict(X, sample_domain=domain)[:90] == signs[:90])
    assert model.score(X, signs, sample_domain=domain) == expected > 0.95


def test_a_bad_sample_domain_says_why(stacked):
    X, y, domain = stacked
    for arguments, words in [
        ({"sample_domain": domain[1:]}, "each of the 180 rows"),
        ({"sample_domain": domain < 0}, "not bool"),
        ({"sample_domain": abs(domain)}, "marks 0 of 180"),
        ({"sample_domain": domain, "X_target": X}, "not both"),
    ]:
        with pytest.raises(ValueError, match=words):
            GeodesicFlowClassifier().fit(X, y, **arguments)


def test_relabelling_that_is_cut_short_warns(rng, monkeypatch):
    source, target = rng.standard_normal((2, 90, 6))
    monkeypatch.setattr(flow_classifier, "_ROUNDS", 1)
    with pytest.warns(ConvergenceWarning, match=r"\d+ of 90 target rows changed class"):
        GeodesicFlowClassifier().fit(source, np.arange(90) % 3, X_target=target)
