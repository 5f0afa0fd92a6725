import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.estimator_checks import parametrize_with_checks

import covgeo
from covgeo.estimators import LargeMarginMetric, TraceRatioMetric
from covgeo.estimators._learning import trace_ratio
from covgeo.estimators._learning.links import OtherClass, SameClass

METRICS = [TraceRatioMetric, LargeMarginMetric]


@parametrize_with_checks([TraceRatioMetric(), LargeMarginMetric(n_steps=10)])
@pytest.mark.slow
def test_scikit_learn_checks_pass(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def wine():
    X, y = load_wine(return_X_y=True)
    return scale(X), y


def all_pairs(y):
    pairs = np.column_stack(np.triu_indices(len(y), 1))
    same = y[pairs[:, 0]] == y[pairs[:, 1]]
    return {"must_link": pairs[same], "cannot_link": pairs[~same]}


def scatters(X, pairs):
    gaps = [X[listed[:, 0]] - X[listed[:, 1]] for listed in pairs.values()]
    return [gap.T @ gap for gap in gaps]


def accuracy(steps, X, y, seed=0):
    train, test, known, truth = train_test_split(X, y, test_size=0.3, stratify=y, random_state=seed)
    return make_pipeline(*steps, KNeighborsClassifier(3)).fit(train, known).score(test, truth)


@pytest.mark.parametrize(
    ("metric", "least"), [(TraceRatioMetric, 0.99), (LargeMarginMetric, 0.975)]
)
def test_three_neighbours_on_wine_reach_the_target(metric, least):
    X, y = load_wine(return_X_y=True)
    assert np.mean([accuracy([StandardScaler(), metric(6)], X, y, s) for s in range(5)]) >= least


@pytest.mark.parametrize(
    ("metric", "least"),
    [
        (TraceRatioMetric(), 0.98),
        (TraceRatioMetric(16, ridge=1), 0.9),
        (LargeMarginMetric(16), 0.96),
    ],
)
def test_rank_deficient_digits_work_and_constant_pixels_get_no_weight(metric, least):
    X, y = load_digits(return_X_y=True)
    assert accuracy([metric], X, y) >= least
    assert_allclose(metric.components_[:, X.std(axis=0) == 0], 0, atol=1e-10)


def hints(y, kind):
    pairs = np.random.default_rng(0).integers(len(y), size=(3 * len(y), 2))
    same = y[pairs[:, 0]] == y[pairs[:, 1]]
    return (
        {"y": y} if kind == "classes" else {"must_link": pairs[same], "cannot_link": pairs[~same]}
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["classes", "pairs"])
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("load", "gain"), [(load_digits, -0.01), (load_wine, 0.15)])
def test_the_default_does_no_harm_on_pixels_and_mends_mixed_units(metric, kind, load, gain):
    X, y = load(return_X_y=True)
    train, test, known, truth = train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)
    learned = metric().fit(train, **hints(known, kind)).transform
    before, after = (
        KNeighborsClassifier(3).fit(mapped(train), known).score(mapped(test), truth)
        for mapped in (np.asarray, learned)
    )
    if (metric, kind) == (TraceRatioMetric, "pairs"):  # so few pairs may not show a gain clearly
        gain = -0.01
    assert after - before >= gain


@pytest.mark.parametrize("metric", METRICS)
def test_with_too_little_to_hold_out_the_default_is_the_euclidean_distance(metric, wine):
    X = wine[0]
    Z = metric().fit_transform(X, must_link=[[0, 1]], cannot_link=[[0, 99]])
    ratios = pdist(Z) / pdist(X)
    assert_allclose(ratios, ratios[0])


@pytest.mark.parametrize("metric", METRICS)
def test_falling_back_keeps_the_order_of_neighbours_that_are_tied(metric, rng):
    X = np.c_[rng.integers(4, size=(120, 4)), np.full(120, 7)]
    Z = metric().fit_transform(X, must_link=[[0, 1]], cannot_link=[[0, 99]])
    assert_array_equal(*(pdist(rows).argsort(kind="stable") for rows in (Z, X)))


def test_the_default_large_margin_is_the_blend_that_it_reports():
    X, y = load_wine(return_X_y=True)
    metric = LargeMarginMetric(n_steps=200).fit(X, y)
    learned, plain = (
        pdist(LargeMarginMetric(13, n_steps=200).fit_transform(X, y)) ** 2,
        pdist(X) ** 2,
    )
    share, found = metric.euclidean_share_, pdist(metric.transform(X)) ** 2
    assert 0 < share < 1
    assert_allclose(found, (1 - share) * learned + share * plain * learned.sum() / plain.sum())
    alike = pdist(y[:, None]) == 0
    assert (
        np.mean(found[alike] < metric.threshold_)
        > 0.75
        > 0.25
        > np.mean(found[~alike] < metric.threshold_)
    )


@pytest.mark.parametrize("d", [1, 6, 13])
@pytest.mark.parametrize("ridge", [0, 0.5])
def test_the_trace_ratio_is_the_global_maximum(wine, d, ridge):
    within, between = scatters(wine[0], all_pairs(wine[1]))
    within += ridge * np.trace(within) / 13 * np.eye(13)
    metric = TraceRatioMetric(d, ridge=ridge).fit(*wine)
    W = metric.components_.T
    assert_allclose(W.T @ W, np.eye(d), atol=1e-13)
    assert_allclose(metric.ratio_, np.trace(W.T @ between @ W) / np.trace(W.T @ within @ W))
    # By Ky Fan's theorem no W does better if these eigenvalues add up to zero.
    slack = np.linalg.eigvalsh(between - metric.ratio_ * within)[-d:].sum()
    assert abs(slack) < 1e-10 * np.trace(between)


def test_one_direction_is_the_generalised_eigenvector_even_in_mixed_units(wine):
    within, between = scatters(wine[0], all_pairs(wine[1]))
    metric = TraceRatioMetric(1).fit(wine[0] * np.geomspace(1e-3, 1e3, 13), wine[1])
    assert_allclose(metric.ratio_, scipy.linalg.eigvalsh(between, within)[-1], rtol=1e-7)


def test_labels_mean_all_their_pairs_and_repeating_every_pair_changes_nothing(wine):
    twice = {name: np.vstack([p, p[:, ::-1]]) for name, p in all_pairs(wine[1]).items()}
    listed = TraceRatioMetric(4).fit(wine[0], **twice)
    assert_allclose(listed.components_, TraceRatioMetric(4).fit(*wine).components_, atol=1e-9)


def test_with_more_features_than_rows_each_class_becomes_a_point(rng):
    X, y = rng.normal(size=(12, 40)), np.arange(12) % 4
    metric = TraceRatioMetric(2).fit(X, y)
    within, between = scatters(X, all_pairs(y))
    still, W = scipy.linalg.null_space(within), metric.components_.T
    assert metric.ratio_ == np.inf
    assert_allclose(metric.transform(X[4:]), metric.transform(X[:-4]), atol=1e-12)
    best = np.linalg.eigvalsh(still.T @ between @ still)[-2:].sum()
    assert_allclose(np.trace(W.T @ between @ W), best)
    assert np.isfinite(TraceRatioMetric(4).fit(X, y).ratio_)


def test_a_ratio_that_is_still_rising_warns(wine, monkeypatch):
    monkeypatch.setattr(trace_ratio, "_MAX_STEPS", 1)
    with pytest.warns(ConvergenceWarning, match="still rose"):
        TraceRatioMetric(2).fit(*wine)


def test_the_descent_comes_near_the_least_loss_that_scipy_finds(wine):
    X, y = wine
    gaps = [X[pairs[:, 0]] - X[pairs[:, 1]] for pairs in all_pairs(y).values()]

    def loss(parameters):
        W, b = parameters[:-1].reshape(13, 6), parameters[-1]
        value, gradient = 0.0, np.zeros_like(parameters)
        for sign, gap in zip((1, -1), gaps, strict=True):
            hinge = np.maximum(0, 1 - sign * (b - np.square(gap @ W).sum(axis=1)))
            active = gap[hinge > 0]
            value += hinge.mean()
            gradient += sign * np.append(2 * active.T @ (active @ W), -len(active)) / len(gap)
        return value, gradient

    least = scipy.optimize.minimize(loss, np.append(np.eye(13, 6), 1), jac=True, method="L-BFGS-B")
    metric = LargeMarginMetric(6, n_steps=5000).fit(X, y)
    assert loss(np.append(metric.components_.T, metric.threshold_))[0] < 1.05 * least.fun


def test_a_far_outlier_does_not_blow_up_the_descent(rng):
    X, y = rng.normal(size=(20_000, 3)), np.arange(20_000) % 2
    X[:, 0] += 6 * y
    X[0, 1] = 1e7
    metric = LargeMarginMetric(3).fit(X, must_link=[[0, 2], [1, 3]], cannot_link=[[1, 2]])
    assert np.abs(metric.transform(X[:4])).max() < 100


def test_the_random_state_alone_decides_the_descent(wine):
    first, again, other = (
        LargeMarginMetric(n_steps=20, random_state=seed).fit(*wine).components_
        for seed in (1, 1, 2)
    )
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(("links", "kind"), [(SameClass, "must_link"), (OtherClass, "cannot_link")])
def test_drawing_from_labels_reaches_exactly_the_pairs_of_that_kind(links, kind):
    y = np.array([2, 0, 1, 0, 2, 2, 3])
    drawn = np.sort(links(y).draw(2000, np.random.RandomState(0)), axis=1)
    assert_array_equal(np.unique(drawn, axis=0), all_pairs(y)[kind])


@pytest.mark.parametrize("metric", METRICS)
def test_a_few_pairs_with_duplicates_find_the_one_useful_feature(rng, metric):
    X, y = rng.normal(size=(200, 6)) * [0.1, 3, 3, 3, 3, 3], np.arange(200) % 2
    X[:, 0] += 2 * y
    X[2] = X[0]
    pairs = {name: rng.choice(p, 60).repeat(2, axis=0) for name, p in all_pairs(y).items()}
    pairs["must_link"][:2] = [0, 2], [5, 5]
    assert accuracy([], metric(1).fit(X, **pairs).transform(X), y) == 1


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("unit", [1e-170, 1e170])
@pytest.mark.parametrize("d", [3, pytest.param(None, marks=pytest.mark.slow)])
def test_a_common_unit_does_not_change_the_shape_of_the_metric(wine, metric, unit, d):
    plain, scaled = (metric(d).fit(wine[0] * u, wine[1]).components_ for u in (1, unit))
    assert_allclose(scaled / scaled.max(), plain / plain.max(), atol=1e-8)


@pytest.mark.parametrize("metric", METRICS)
def test_a_saved_metric_gives_the_same_features(wine, metric, tmp_path):
    fitted = metric(3).fit(*wine)
    covgeo.save(fitted, tmp_path / "metric")
    assert_array_equal(
        covgeo.load(tmp_path / "metric").transform(wine[0]), fitted.transform(wine[0])
    )


@pytest.mark.parametrize("metric", METRICS)
def test_bad_input_says_what_to_change(wine, metric):
    X, y = wine
    for d, arguments, message in [
        (14, {"y": y}, "Use n_components=13 or fewer"),
        (-1, {"y": y}, "whole number"),
        (2, {"y": 0 * y}, "only one class"),
        (2, {}, "Give the class of each row"),
        (2, {"must_link": [[0, 1]]}, "both must_link and cannot_link"),
        (2, {"y": y, "must_link": [[0, 1]], "cannot_link": [[0, 99]]}, "Give either"),
        (2, {"must_link": [[0, 1]], "cannot_link": [[0, 178]]}, r"cannot_link\[0\] is \[0, 178\]"),
        (2, {"must_link": [], "cannot_link": [[0, 99]]}, "one or more pairs"),
    ]:
        with pytest.raises(ValueError, match=message):
            metric(d).fit(X, **arguments)
    with pytest.raises(ValueError, match="No two rows share a class"):
        metric(1).fit(X[:3], [0, 1, 2])
