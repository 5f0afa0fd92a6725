"""A result depends on its matrix alone: not on the batch, the threads or earlier calls."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import classes, in_units, symmetric, wishart, with_spectrum

import covgeo
from covgeo import spd
from covgeo._arrays import memory
from covgeo._kernels import objects
from covgeo._kernels.loading import load
from covgeo._runtime import pool, routes
from covgeo.covariance import Moments
from covgeo.estimators import (
    MDM,
    KMeans,
    KNeighborsClassifier,
    OutlierDetector,
    Recenter,
    TangentSpace,
)
from covgeo.mahalanobis import Mahalanobis


def assorted(rng, n):
    """Ordinary matrices, and one for each careful path: close, steep, graded and skewed."""
    X = wishart(rng, 11, n)
    X[1], X[2] = X[0] * (1 + 1e-4), with_spectrum(rng, np.geomspace(1, 1e-8, n))
    X[3] = in_units(X[3], np.geomspace(1, 1e-10, n))
    X[4, 0, -1] *= 1 + 1e-12
    return X


def assert_alone_as_in_the_batch(function, X):
    assert_array_equal(np.concatenate([function(each[None]) for each in X]), function(X))


@pytest.mark.parametrize("n", [2, 9, 40, 64])
def test_a_matrix_function_gives_the_same_bits_alone_and_in_a_batch(n, rng):
    X = assorted(rng, n)
    for function in spd.logm, spd.sqrtm, spd.invsqrtm, partial(spd.powm, exponent=0.3):
        assert_alone_as_in_the_batch(function, X)
    assert_alone_as_in_the_batch(spd.expm, symmetric(rng, 11, n))


@pytest.mark.parametrize("n", [3, 9, 40])
def test_the_geometry_gives_the_same_bits_alone_and_in_a_batch(metric, n, rng):
    X = assorted(rng, n)
    assert_alone_as_in_the_batch(lambda B: spd.distance(X[0], B, metric), X)
    assert_alone_as_in_the_batch(lambda B: spd.log_map(B, X[0], metric), X)
    assert_alone_as_in_the_batch(lambda B: spd.geodesic(X[0], B, 0.3, metric), X)
    if n == 3:
        assert_alone_as_in_the_batch(lambda B: spd.transport(X[5], X[0], B, metric), X[4:])


def test_an_airm_table_of_any_shape_holds_the_bits_of_its_pairs(rng):
    X = np.concatenate([assorted(rng, 9), wishart(rng, 80, 9)])
    for rows, columns in (X, X[:3]), (X[:3], X), (X[:1], X[1:2]), (X, X):
        assert_array_equal(
            spd.pairwise_distances(rows, columns), spd.distance(rows[:, None], columns)
        )


def test_a_model_gives_a_live_trial_the_bits_that_it_has_in_a_batch(metric, rng):
    X, y = classes(rng, 70)
    for model in MDM(metric), KMeans(3, metric, n_init=1), TangentSpace(metric), Recenter(metric):
        assert_alone_as_in_the_batch(model.fit(X, y).transform, X)


@pytest.mark.parametrize("p", [1, 3, 8, 37, 64])
def test_a_row_gets_the_same_mahalanobis_distance_alone_and_in_a_batch(p, rng):
    rows = rng.standard_normal((200, p))
    assert_alone_as_in_the_batch(
        Mahalanobis.from_moments(Moments().update(rows)).distance, rows[:20]
    )


@pytest.fixture
def on_one_and_three_threads(monkeypatch):
    """Compare a job's bits, and make sure that it did use the pool at its last step."""
    entered, in_pool = [], pool._in_pool
    monkeypatch.setattr(pool, "_in_pool", lambda *work: entered.append(work) or in_pool(*work))

    def compare(job):
        monkeypatch.setattr(pool, "_requested", 1)
        expected = job()
        assert not entered
        covgeo.set_num_threads(3)
        assert_array_equal(job(), expected)
        return [work.__qualname__ for work, *_ in entered]

    return compare


def test_a_table_does_not_depend_on_the_thread_count(metric, rng, on_one_and_three_threads):
    X = wishart(rng, 130 if metric == "bures_wasserstein" else 600, 4)
    assert "table.<locals>.fill" in on_one_and_three_threads(
        partial(spd.pairwise_distances, X, metric=metric)
    )


def test_a_mean_does_not_depend_on_the_thread_count(metric, rng, on_one_and_three_threads):
    assert on_one_and_three_threads(partial(spd.mean, wishart(rng, 600, 16), metric))


def test_up_to_order_64_even_one_matrix_takes_the_kernel():
    for operation, row in routes.ROUTES.items():
        for order in range(row.smallest, 65):
            assert routes.route(operation, order, 1, row.dtype, None) == "kernel"
        assert routes.route(operation, row.largest + 1, 10**6, row.dtype, None) == "portable"
        assert routes.route(operation, 8, 10**6, np.float16, None) == "portable"
        assert routes.route(operation, 8, 10**6, row.dtype, "cuda") == "portable"


def test_a_kernel_listed_for_a_device_is_taken_there(rng, monkeypatch):
    torch = pytest.importorskip("torch")

    def compose(bases, values, out, work):
        out[...] = 2 * (bases.mT * values[:, None]) @ bases

    monkeypatch.setattr("covgeo._arrays.coercion._HOST_DEVICES", set())
    monkeypatch.setitem(routes.DEVICE_KERNELS, ("compose", "cpu"), compose)
    X = wishart(rng, 3, 4)
    assert_allclose(spd.sqrtm(torch.tensor(X)), 2 * spd.sqrtm(X))


@pytest.mark.slow
def test_fit_and_load_leave_no_kernel_for_a_prediction_to_wait_for(metric, rng, tmp_path):
    (X, y), rows = classes(rng), rng.standard_normal((30, 9))
    awkward = np.concatenate([assorted(rng, 4), X[:1], [spd.mean(X[y == 0], metric)]])
    for model, training, new in (
        (MDM(metric), X, awkward),
        (KNeighborsClassifier(3, metric), X, awkward),
        (KMeans(2, metric, n_init=1), X, awkward),
        (TangentSpace(metric), X, awkward),
        (Recenter(metric), X, awkward),
        (OutlierDetector(), rows, rows),
    ):
        covgeo.save(model.fit(training, y), tmp_path / "model")
        for make in partial(model.fit, training, y), partial(covgeo.load, tmp_path / "model"):
            load.cache_clear()
            fitted, loaded = make(), load.cache_info().misses
            getattr(fitted, "predict", getattr(fitted, "transform", None))(new)
            assert load.cache_info().misses == loaded > 0


def test_precompile_loads_every_kernel_and_each_has_a_route():
    load.cache_clear()
    covgeo.precompile()
    assert load.cache_info().currsize == len(routes.ROUTES)
    assert sorted(row.kernel for row in routes.ROUTES.values()) == sorted(objects.kernels())


def test_an_output_larger_than_the_container_is_refused(tmp_path, monkeypatch):
    (tmp_path / "v2").write_text("max\n")
    (tmp_path / "v1").write_text("500000000\n")
    monkeypatch.setattr(memory, "_LIMIT_FILES", [tmp_path / name for name in ("none", "v2", "v1")])
    with pytest.raises(MemoryError, match=r"0\.8 GB .* has 0\.5 GB"):
        spd.pairwise_distances(np.ones((10_000, 1, 1)))
