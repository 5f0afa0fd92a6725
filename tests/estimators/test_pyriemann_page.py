"""Every line of docs/pyriemann.md, run in both libraries."""

import re
import warnings
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import classes, symmetric
from scipy.special import softmax
from sklearn.pipeline import make_pipeline

import covgeo
from covgeo import covariance, estimators, spd

PAGE = (Path(__file__).parents[2] / "docs/pyriemann.md").read_text("utf-8")
INTRODUCTION, SAME, DIFFERENT, _ = re.split(r"^## .*$", PAGE, flags=re.M)
PEER_MODULES = [
    *("artifact_detection", "classification", "clustering", "estimation", "spatialfilters"),
    *("tangentspace", "transfer", "geometry.base", "geometry.covariance", "geometry.distance"),
    *("geometry.geodesic", "geometry.mean", "geometry.median", "geometry.tangentspace"),
]


def rows(text):
    cells = [line[1:-1].split("|") for line in text.splitlines() if line.startswith("| ")]
    return [[cell.strip() for cell in row] for row in cells if row[-1].strip() != "covgeo"]


@pytest.fixture(scope="module")
def peer():
    modules = [import_module(f"pyriemann.{name}") for name in PEER_MODULES]
    return SimpleNamespace(**{k: v for module in modules for k, v in vars(module).items()})


@pytest.fixture
def given(rng):
    (X, y), new = classes(rng, 30, 4, 2), classes(rng, 10, 4, 2)[0]
    new *= np.geomspace(1, 3, 10)[:, None, None]
    epochs = rng.standard_normal((30, 4, 50)) + y[:, None, None] * rng.standard_normal((4, 50))
    groups, V = np.repeat(["a", "b"], 15), symmetric(rng, 4)
    return SimpleNamespace(X=X, y=y, new=new, epochs=epochs, groups=groups, A=X[0], B=X[1], V=V)


def flat(result):
    parts = result if isinstance(result, tuple) else [result]
    return np.concatenate([np.ravel(part) for part in parts])


@pytest.mark.parametrize(("theirs", "ours"), rows(SAME))
def test_both_sides_of_a_row_give_the_same_result(theirs, ours, peer, given):
    shared = vars(given) | {"make_pipeline": make_pipeline}
    names = {name: getattr(estimators, name) for name in estimators.__all__}
    found = eval(ours.strip("`"), names | shared | {"spd": spd, "covariance": covariance})
    expected = eval(theirs.strip("`"), vars(peer) | shared)
    assert_allclose(flat(found), flat(expected), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", re.findall(r'`"(\w+)"`', INTRODUCTION))
def test_pyriemanns_names_mean_the_same(name, peer, given):
    if name in ("scm", "cov", "lwf", "oas"):
        models = (kind(name) for kind in (estimators.Covariances, peer.Covariances))
        assert_allclose(*(model.fit_transform(given.epochs) for model in models))
    else:
        found = spd.pairwise_distances(given.X, given.new, name)
        assert_allclose(found, peer.pairwise_distance(given.X, given.new, metric=name))


DIFFERENCES = {}


def difference(subject):
    return lambda check: DIFFERENCES.setdefault(subject, check)


@pytest.mark.parametrize("subject", [row[0] for row in rows(DIFFERENT)])
def test_each_difference_is_as_described(subject, peer, given):
    (check,) = (check for start, check in DIFFERENCES.items() if subject.startswith(start))
    check(peer, **vars(given))


@difference("A singular")
def invalid_matrices(peer, A, B, **_):
    for bad in np.ones((4, 4)), np.triu(A):
        with warnings.catch_warnings(action="ignore"):
            peer.distance(bad, B)
        with pytest.raises(covgeo.NotPositiveDefiniteError, match="A is not"):
            spd.distance(bad, B)


@difference("Tangent features")
def tangent_features(peer, X, **_):
    for name in "riemann", "euclid", "logeuclid", "logchol", "wasserstein":
        ours = (space := estimators.TangentSpace(name)).fit_transform(X)
        theirs, lengths = (
            peer.TangentSpace(name).fit_transform(X),
            spd.distance(X, space.reference_, name),
        )
        assert_allclose(np.linalg.norm(ours, axis=1), lengths)
        same = name in ("riemann", "euclid")
        assert np.allclose(ours, theirs, atol=1e-6) == same
        assert np.allclose(np.linalg.norm(theirs, axis=1), lengths, rtol=0.01) == same


@difference("`predict_proba` of `MDM`")
def probabilities(peer, X, y, **_):
    assert_allclose(peer.MDM("euclid").fit(1e-12 * X, y).predict_proba(1e-12 * X), 0.5)
    for name in "MDM", "FgMDM":
        ours, theirs = (getattr(library, name)().fit(X, y) for library in (estimators, peer))
        odds = [np.diff(np.log(model.predict_proba(X))) for model in (ours, theirs)]
        assert_allclose(odds[1], -np.diff(ours.transform(X) ** 2), atol=1e-6)
        assert_allclose(odds[0] / odds[1], (odds[0] / odds[1])[0, 0], rtol=1e-5)
        assert not np.allclose(*odds, rtol=0.01)


@difference("`inertia_`")
def inertia(peer, X, **_):
    ours = estimators.KMeans(2, init=X[:2]).fit(X)
    distances = ours.transform(X).min(axis=1)
    assert_allclose(ours.inertia_, distances @ distances)
    assert_allclose(peer.Kmeans(2, init=X[:2], n_init=1).fit(X).inertia_, distances.sum())


@difference("Complex epochs")
def complex_shrinkage(peer, epochs, **_):
    signals = epochs + 1j * epochs[::-1, ::-1]
    for name in "lwf", "oas":
        ours, theirs = (
            library.Covariances(name).transform(signals) for library in (estimators, peer)
        )
        stacked = peer.Covariances(name).transform(np.concatenate([signals.real, signals.imag], 1))
        assert_allclose(theirs.real, stacked[:, :4, :4] + stacked[:, 4:, 4:])
        assert not np.allclose(ours, theirs, rtol=1e-4)
    sample = covariance.covariances(signals)[0]
    norm, trace = np.linalg.norm(sample) ** 2, sample.trace().real
    amount = min((norm + trace**2) / 51 / (norm - trace**2 / 4), 1)
    assert_allclose(ours[0], (1 - amount) * sample + amount * trace / 4 * np.eye(4))


@difference("`tsupdate=True` under")
def flat_update(peer, X, new, **_):
    for name in "euclid", "logeuclid":
        recipe = make_pipeline(estimators.Recenter(name, adapt=True), estimators.TangentSpace(name))
        theirs = peer.TangentSpace(name, tsupdate=True).fit(X).transform(new)
        assert not np.allclose(recipe.fit(X).transform(new), theirs, atol=0.01)
        assert_allclose(theirs, peer.TangentSpace(name).fit_transform(new))


@difference("The neighbours' `predict_proba`")
def votes(peer, X, new, **_):
    y = np.arange(30) // 15
    model = estimators.KNeighborsClassifier().fit(X, y)
    distances, indices = model.kneighbors(new)
    assert_allclose(model.predict_proba(new)[:, 1], y[indices].mean(axis=1))
    expected = np.vecdot(softmax(-(distances**2), axis=1), y[indices])
    assert_allclose(peer.KNearestNeighbor().fit(X, y).predict_proba(new)[:, 1], expected)


@difference("The neighbours' `sample_weight`")
def weighted_votes(peer, X, y, **_):
    assert_array_equal(peer.KNearestNeighbor().fit(X, y, y).predict(X), y)
    assert estimators.KNeighborsClassifier().fit(X, y, y).predict(X).all()


@difference("k-means")
def starts(peer, X, **_):
    assert (peer.Kmeans().init, peer.Kmeans().tol > 0) == ("random", True)
    model = estimators.KMeans(5, random_state=0).fit(X)
    assert model.init == "k-means++"
    assert_array_equal(estimators.MDM().fit(X, model.labels_).predict(X), model.labels_)


@difference("`tsupdate=True` on")
def small_batches(peer, X, **_):
    assert_allclose(peer.TangentSpace(tsupdate=True).fit(X).transform(X[:1]), 0, atol=1e-12)
    with pytest.raises(ValueError, match="at least 4"):
        estimators.Recenter(adapt=True).fit(X).transform(X[:3])


@difference("`CSP`")
def many_filters(peer, X, y, **_):
    assert peer.CSP(6).fit_transform(X, y).shape == (30, 4)
    with pytest.raises(ValueError, match="4 channels"):
        estimators.CSP(6).fit(X, y)


@difference("`Potato.partial_fit`")
def artifacts(peer, X, **_):
    mean, artifact = estimators.Potato().fit(X).mean_, 1e4 * X[:1]
    moved = peer.Potato().fit(X).partial_fit(artifact, alpha=0.1).covmean_
    assert_allclose(moved, spd.geodesic(mean, artifact[0], 0.1), atol=1e-7)
    assert_array_equal(estimators.Potato(half_life=5).fit(X).partial_fit(artifact).mean_, mean)


@difference("`Potato.fit`")
def masking(peer, X, **_):
    X = X * np.where(np.arange(30) < 6, 1e3, 1)[:, None, None]
    assert peer.Potato().fit(X).predict(X).all()
    assert_array_equal(estimators.Potato().fit(X).predict(X), np.arange(30) >= 6)


@difference("`Shrinkage`")
def imaginary_parts(peer, **_):
    X = np.array([[[2, 1j], [-1j, 2]]])
    assert_allclose(peer.Shrinkage(0.5).transform(X), X)
    assert_allclose(estimators.Shrinkage(0.5).transform(X), [[[2, 0.5j], [-0.5j, 2]]])


@difference("Procrustes")
def who_moves(peer, X, y, **_):
    target, domains = X[:, ::-1, ::-1], np.repeat(["source", "target"], 30)
    both = peer.encode_domains(np.r_[X, target], np.r_[y, y], domains)
    with warnings.catch_warnings(action="ignore"):
        turned = peer.TLRotate("target", maxiter=20).fit_transform(*both)
    assert_array_equal(turned[30:], target)
    assert not np.allclose(turned[:30], X)
    step = estimators.Procrustes()
    assert_array_equal(step.fit_transform(X, y, X_target=target, y_target=y), X)
    assert estimators.MDM().fit(X, y).score(step.transform(target), y) == 1


@difference("The function `covariances`")
def divisors(peer, epochs, **_):
    assert_allclose(covariance.covariances(epochs), peer.covariances(epochs) * 49 / 50)
    assert_allclose(covariance.covariances(epochs), peer.Covariances().transform(epochs))


@difference("Threads")
def threads(peer, **_):
    assert set(peer.MDM().get_params()) - set(estimators.MDM().get_params()) == {"n_jobs"}
    assert "set_num_threads" in covgeo.__all__


@difference("A `dict`")
def two_metrics(peer, X, y, **_):
    metrics = {"mean": "logeuclid", "distance": "riemann"}
    assert peer.MDM(metrics).fit(X, y).score(X, y) == 1
    with pytest.raises(ValueError, match="Unknown metric"):
        estimators.MDM(metrics).fit(X, y)


def test_the_advice_of_the_first_version_is_refused_or_does_not_adapt(given):
    with pytest.raises(ValueError, match="Shrinkage"):
        estimators.Covariances(shrinkage=0.1).fit_transform(given.X)
    assert (
        spd.distance(spd.mean(estimators.Recenter().fit(given.X).transform(given.new)), np.eye(4))
        > 0.5
    )
