"""What comes out is positive definite, in the dtype that it comes out in, or it is an error."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import A, B, symmetric, wishart, with_spectrum
from sklearn.exceptions import ConvergenceWarning

from covgeo import NotPositiveDefiniteError, spd
from covgeo.spd import _engine

NEARLY_SINGULAR = np.array([[1, 1 - 1e-4], [1 - 1e-4, 1]])


def test_a_log_cholesky_mean_that_float64_cannot_hold_is_refused_as_its_geodesic_is(rng):
    X = wishart(rng, 20, 22)
    X[0] *= 1e8
    points, chart = _engine.as_set(X, "X"), _engine.resolve("log_cholesky")
    for call in (
        lambda: spd.mean(X, chart),
        lambda: spd.mean(X[:2], chart, sample_weight=[1, 19]),
        lambda: spd.geodesic(spd.mean(X[1:], chart), X[0], 1 / 20, chart),
        lambda: _engine.means(chart, points, [np.arange(20)]),
        lambda: _engine.Tangent.at_mean(chart, points, _engine.shares(None, points)),
    ):
        with pytest.raises(NotPositiveDefiniteError, match=r"[Uu]se 'airm'"):
            call()
    assert_allclose(np.linalg.slogdet(spd.mean(X, "airm"))[1], np.linalg.slogdet(X)[1].mean())


@pytest.mark.parametrize("ratio", [1e2, 1e4, 1e5, 1e6, 1e8, 1e20])
@pytest.mark.parametrize("name", ["airm", "log_euclidean", "log_cholesky", "logm_cholesky"])
def test_a_mean_keeps_the_average_log_determinant_or_is_an_error(name, ratio, rng):
    X = wishart(rng, 20, 22)
    X[0] *= ratio
    try:
        centre = spd.mean(X, name)
    except NotPositiveDefiniteError:
        assert name == "log_cholesky" and ratio > 1e2
    else:
        assert_allclose(np.linalg.slogdet(centre), [1, np.linalg.slogdet(X)[1].mean()], atol=1e-2)


@pytest.mark.parametrize(
    ("function", "given", "too_much", "advised", "words"),
    [
        (lambda X, k: spd.expm(k * X), np.array([[0, 1], [1, 0]]), 30, 3, "Scale X down"),
        (spd.powm, NEARLY_SINGULAR, 5, 2, "exponent nearer to 0"),
        (spd.powm, NEARLY_SINGULAR, -5, -2, "exponent nearer to 0"),
        (spd.regularize, np.ones((2, 2)), 1e-17, 1e-9, "greater strength"),
        (lambda X, t: spd.geodesic(np.eye(2), X, t), NEARLY_SINGULAR, 5, 2, "Go less far"),
        (lambda X, t: spd.exp_map(t * X, np.eye(2)), np.ones((2, 2)), 30, 3, "Go less far"),
    ],
)
def test_a_singular_result_is_an_error_whose_advice_works(
    function, given, too_much, advised, words
):
    with pytest.raises(NotPositiveDefiniteError, match=words):
        function(given, too_much)
    assert np.linalg.eigvalsh(function(given, advised))[0] > 0


def test_a_result_that_is_singular_only_once_narrowed_is_an_error():
    torch = pytest.importorskip("torch")
    X = torch.tensor(NEARLY_SINGULAR)
    far = torch.tensor(np.stack([np.eye(2), np.eye(2), 1e11 * NEARLY_SINGULAR]))
    for function, given in (
        (lambda X: spd.expm(10 * X), X),
        (lambda X: spd.powm(X, 2), X),
        (lambda X: spd.regularize(X, 1e-9), X.round()),
        (lambda X: spd.geodesic(np.eye(2), X, 2), X),
        (lambda X: spd.exp_map(10 * X, np.eye(2)), X),
        (lambda X: spd.mean(X, "log_cholesky", sample_weight=[5, 5, 1]), far),
    ):
        assert torch.linalg.eigvalsh(function(given))[0] > 0
        for dtype in torch.float32, torch.complex64:
            with pytest.raises(NotPositiveDefiniteError, match="double precision"):
                function(given.to(dtype))


def test_an_ill_conditioned_float32_result_that_is_definite_passes(rng):
    torch = pytest.importorskip("torch")
    logs = torch.tensor(with_spectrum(rng, np.linspace(-8, 8, 32)), dtype=torch.float32)
    assert torch.linalg.eigvalsh(spd.expm(logs).double())[0] > 0.5 * np.exp(-8)


def test_tangent_features_too_long_to_map_back_are_an_error(metric):
    with pytest.raises(NotPositiveDefiniteError):
        _engine.Tangent(metric, np.eye(2)).matrices(np.array([[0, 1e9, 0]]))


def test_an_underflow_is_never_silent():
    with pytest.raises(ValueError, match="under the range"):
        spd.distance(1e-200 * A, 1e-200 * B, "euclidean", squared=True)
    torch = pytest.importorskip("torch")
    X = torch.tensor(1e-26 * np.stack([A, B]), dtype=torch.float32)
    assert spd.distance(*X, "euclidean") > 1e-27
    with pytest.raises(ValueError, match=r"underflows torch\.float32"):
        spd.pairwise_distances(X, metric="euclidean", squared=True)


def test_integers_that_float64_rounds_are_never_rounded_in_silence():
    huge = 2**60 * np.eye(2, dtype=int)
    assert spd.distance(huge, 2 * huge, "euclidean") == 2**60.5
    for other in huge + 1, (huge + 1).astype(np.uint64), [[2**70 + 1, 0], [0, 2**70]]:
        with pytest.warns(UserWarning, match=r"B holds integers beyond 2\*\*53"):
            spd.distance(huge, other, "euclidean")
    for dtype in np.int64, np.uint64, object:
        with pytest.raises(ValueError, match="drops the digits in which its values differ"):
            spd.pairwise_distances(np.array([huge + 1, huge], dtype))
    with pytest.raises(ValueError, match="too large"):
        spd.logm([[10**400]])
    with pytest.warns(UserWarning, match="integers beyond"):
        spd.logm(pytest.importorskip("torch").tensor(huge + 1))


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="longdouble is float64 here")
def test_extended_precision_passes_unless_the_answer_needs_it():
    wide = np.longdouble(A) / 3
    assert_allclose(spd.logm(wide), spd.logm(A / 3), rtol=1e-14)
    for exponent in -400, 400:
        with pytest.raises(ValueError, match="beyond the range of float64"):
            spd.logm(wide * np.longdouble(10) ** exponent)
    with pytest.raises(ValueError, match="drops the digits in which its values differ"):
        spd.pairwise_distances([wide, wide + 1e-17])


def test_a_mean_that_stops_short_warns(rng, monkeypatch):
    monkeypatch.setattr("covgeo.spd.metrics._divergence._MOST_PASSES", 2)
    for name in "bures_wasserstein", "stein":
        with pytest.warns(ConvergenceWarning, match="stopped short after 2 passes: its residual"):
            spd.mean(wishart(rng, 5, 3), name)


@pytest.mark.parametrize("shapes", [[(40,), (), (40,)], [(3, 1), (19,), ()], [(), (5,), (2, 7, 1)]])
def test_maps_in_tiles_are_those_of_the_whole(metric, shapes, rng, monkeypatch):
    P, Q = (wishart(rng, int(np.prod(s)), 3).reshape(*s, 3, 3) for s in shapes[:2])
    t = rng.uniform(size=shapes[2])
    V = 0.01 * t[..., None, None] * symmetric(rng, 3)

    def maps():
        moved = spd.transport(V, P, Q, metric)
        return (
            spd.geodesic(P, Q, t, metric),
            spd.log_map(P, Q, metric),
            spd.exp_map(V, Q, metric),
            moved,
        )

    whole = maps()
    monkeypatch.setattr("covgeo._runtime.tiles._MOST_MATRICES", 16)
    for found, expected in zip(maps(), whole, strict=True):
        assert_allclose(found, expected, rtol=0, atol=1e-13)


def test_errors_in_tiles_give_places_in_the_whole(rng, monkeypatch):
    monkeypatch.setattr("covgeo._runtime.tiles._MOST_MATRICES", 8)
    X, t = wishart(rng, 40, 3), np.where(np.isin(np.arange(40), [17, 35]), -9, 0.5)
    for call in (
        lambda: spd.log_map(t[:, None, None] * X, A),
        lambda: spd.geodesic(X, 4 * X, t, "euclidean"),
        lambda: spd.geodesic(X, 4 * X, t, "bures_wasserstein"),
    ):
        with pytest.raises(NotPositiveDefiniteError) as error:
            call()
        assert_array_equal(error.value.indices, [17, 35])


def test_maps_take_little_more_memory_than_their_output(rng, monkeypatch):
    monkeypatch.setattr("covgeo._runtime.tiles._MOST_MATRICES", 64)
    monkeypatch.setattr("covgeo._runtime.pool._requested", 1)
    X = wishart(rng, 3000, 8)
    for call in (
        lambda: spd.geodesic(X, X[::-1], 0.3),
        lambda: spd.log_map(X, X[0]),
        lambda: spd.exp_map(X, X[::-1]),
        lambda: spd.transport(X, X[0], X),
    ):
        call()  # loads the kernels
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 1.6 * X.nbytes
