"""Results on a real cluster of worker processes equal those of one machine."""

import os
import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import wishart

from covgeo import NotPositiveDefiniteError, spd
from covgeo.covariance import Moments
from covgeo.mahalanobis import Mahalanobis

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")
lazy = pytest.importorskip("covgeo.dask")

AWKWARD = ((7, 0, 1, 20, 12), (1, 2), (2, 1))


@pytest.fixture(scope="module")
def cluster():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **settings) as running:
        yield running


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as connection:
        connection.wait_for_workers(2, timeout=120)
        yield connection


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    return request.getfixturevalue("client") if request.param == "cluster" else None


@pytest.mark.slow
def test_matrices_in_awkward_chunks_give_the_results_of_one_machine(metric, scheduler, rng):
    X, Q = wishart(rng, 40, 3), wishart(rng, 9, 3)
    x, q = da.from_array(X, AWKWARD), da.from_array(Q, 4)
    among, across, mean, (distances, indices) = dask.compute(
        lazy.pairwise_distances(x, metric=metric),
        lazy.pairwise_distances(x, Q, metric, squared=True),
        lazy.mean(x, metric),
        lazy.nearest_neighbors(x, q, 25, metric),
    )
    assert_array_equal(among, among.T)
    assert_allclose(among, spd.pairwise_distances(X, metric=metric), rtol=1e-10)
    assert_allclose(across, spd.pairwise_distances(X, Q, metric, squared=True), rtol=1e-10)
    assert_allclose(mean, spd.mean(X, metric), atol=1e-10)
    expected = spd.NeighborIndex(X, metric).query(Q, 25)
    assert_allclose(distances, expected[0], rtol=1e-10)
    assert_array_equal(indices, expected[1])


@pytest.mark.parametrize("form", ["rows", "maps", "frame", "filtered"])
@pytest.mark.slow
def test_moments_and_distances_equal_those_of_one_machine(form, scheduler, rng):
    X = 1e9 + rng.standard_normal((40, 3, 3) if form == "maps" else (40, 3))
    x = da.from_array(X, AWKWARD[: X.ndim])
    if form == "frame":
        x = dd.from_pandas(pd.DataFrame(X), npartitions=11)
    elif form == "filtered":
        x, X = x[x[:, 0] > 1e9], X[X[:, 0] > 1e9]
    found, expected = lazy.moments(x, feature_axis=1).compute(), Moments(1).update(X)
    assert found.count == len(X)
    assert_allclose(found.covariance(), expected.covariance(), atol=1e-12)
    model = Mahalanobis.from_moments(expected)
    assert_allclose(lazy.mahalanobis(model, x).compute(), model.distance(X))


def test_the_columns_of_a_frame_are_checked_by_name(rng):
    frame = pd.DataFrame(rng.standard_normal((40, 3)), columns=list("abc"))
    model = lazy.moments(rows := dd.from_pandas(frame, npartitions=3)).compute()
    assert lazy.mahalanobis(model, rows).compute().shape == (40,)
    with pytest.raises(ValueError, match="another order"):
        lazy.mahalanobis(model, rows[["b", "a", "c"]])


@pytest.mark.parametrize("kind", ["Int64", "Float64", "double[pyarrow]", "bool", "boolean"])
def test_nullable_arrow_and_bool_columns_are_numbers(rng, kind):
    plain = pd.DataFrame({"a": rng.normal(size=40), "b": rng.integers(0, 2, 40) * 1.0})
    rows = dd.from_pandas(frame := plain.astype({"b": kind}), npartitions=3)
    model = lazy.moments(rows).compute()
    centred = (plain - plain.mean()).to_numpy()
    squares = (centred @ np.linalg.inv(plain.cov()) * centred).sum(axis=1)
    np.testing.assert_allclose(lazy.mahalanobis(model, rows).compute() ** 2, squares)
    if kind != "bool":
        frame.loc[30, "b"] = pd.NA
        with pytest.raises(ValueError, match="Row 30 of X"):
            lazy.mahalanobis(model, dd.from_pandas(frame, npartitions=3)).compute()


@pytest.mark.slow
def test_errors_give_the_place_in_the_whole_input(scheduler, rng):
    X, rows = wishart(rng, 40, 3), rng.standard_normal((40, 3))
    model = Moments().update(rows)
    X[33] = rows[33, 1] = np.nan
    x, r = da.from_array(X, AWKWARD), da.from_array(rows, (3, 2))
    for job in lazy.mean(x), lazy.pairwise_distances(x), lazy.nearest_neighbors(X[:9], x, 1)[0]:
        with pytest.raises(NotPositiveDefiniteError, match=r"[XQ]\[33\]") as error:
            job.compute()
        assert error.value.indices == [33]
    for job in lazy.moments(r), lazy.mahalanobis(model, r):
        with pytest.raises(ValueError, match="Row 33 "):
            job.compute()


def test_jobs_are_lazy_and_factor_each_block_and_measure_each_tile_once(rng, monkeypatch, tmp_path):
    from covgeo._runtime.pool import thread_count
    from covgeo.dask import _tasks

    calls = []
    for name in "factor", "tile":

        def spy(*arguments, name=name, function=getattr(_tasks, name)):  # noqa: B008
            calls.append((name, thread_count()))
            return function(*arguments)

        monkeypatch.setattr(_tasks, name, spy)
    X = wishart(rng, 40, 3)
    table = lazy.pairwise_distances(da.from_array(X, ((10, 5, 10, 7, 8), 3, 3)))
    assert not calls
    table.to_zarr(tmp_path / "table.zarr")
    assert sorted(calls) == [("factor", 1)] * 4 + [("tile", 1)] * 10
    assert_allclose(da.from_zarr(tmp_path / "table.zarr"), spd.pairwise_distances(X), rtol=1e-10)


def test_a_mean_that_needs_more_passes_says_so(rng):
    with pytest.raises(ValueError, match="Raise max_iter"):
        lazy.mean(wishart(rng, 9, 3), max_iter=2).compute()


@pytest.mark.parametrize("name", ["airm", "log_euclidean"])
@pytest.mark.slow
def test_the_mean_takes_weights_that_are_lazy_or_not(name, scheduler, rng):
    X, weights = wishart(rng, 40, 3), rng.uniform(size=40) * (np.arange(40) >= 20) * 1e308
    x, expected = da.from_array(X, AWKWARD), spd.mean(X, name, sample_weight=weights)
    for given in weights, da.from_array(weights, 9):
        assert_allclose(lazy.mean(x, name, sample_weight=given).compute(), expected, atol=1e-9)
    with pytest.raises(ValueError, match="one weight for each"):
        lazy.mean(x, sample_weight=weights[1:])
    with pytest.raises(ValueError, match=r"sample_weight\[20\] is -"):
        lazy.mean(x, sample_weight=da.from_array(-weights, 9)).compute()


def test_the_mean_is_lazy_and_makes_no_pass_after_it_has_converged(rng, monkeypatch):
    from covgeo.dask import _tasks

    states, block_sums = [], _tasks.block_sums

    def spy(state, *others):
        states.append(state.done)
        return block_sums(state, *others)

    monkeypatch.setattr(_tasks, "block_sums", spy)
    X = wishart(rng, 40, 3)
    job = lazy.mean(da.from_array(X, (20, 3, 3)), max_iter=10**6)
    assert not states
    assert_allclose(job.compute(), spd.mean(X), atol=1e-9)
    assert 0 < len(states) < 30
    assert not any(states)


def test_the_mean_of_matrices_that_are_held_on_the_workers(client, rng):
    X = wishart(rng, 40, 3)
    held = da.from_array(X, (10, 3, 3)).map_blocks(np.copy).persist()
    found = dask.compute(*(lazy.mean(k * held) for k in (1, 2, 3)))  # more jobs than threads
    assert_allclose(found, [k * spd.mean(X) for k in (1, 2, 3)], atol=1e-9)
    unreferenced = client.compute(lazy.mean((5 * held).persist()))
    assert_allclose(unreferenced.result(), 5 * spd.mean(X), atol=1e-9)


@pytest.mark.parametrize("name", ["airm", "log_cholesky"])
def test_hermitian_matrices_give_the_results_of_one_machine(name, scheduler, rng):
    signals = rng.standard_normal((40, 3, 9)) + 1j * rng.standard_normal((40, 3, 9))
    X = signals @ signals.mT.conj()
    x = da.from_array(X, AWKWARD)
    table, mean, (distances, _) = dask.compute(
        lazy.pairwise_distances(x, metric=name),
        lazy.mean(x, name),
        lazy.nearest_neighbors(x, X[:5].real, 3, name),
    )
    assert_allclose(table, spd.pairwise_distances(X, metric=name), rtol=1e-10)
    assert_allclose(mean, spd.mean(X, name), atol=1e-8)
    assert_allclose(distances, np.sort(spd.pairwise_distances(X[:5].real, X, name))[:, :3])


@pytest.mark.slow
def test_results_are_unchanged_when_a_worker_dies_part_way(client, rng, tmp_path):
    def fatal_once(block, block_id=None):
        time.sleep(0.05)
        if block_id[0] == 5 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return block

    X = wishart(rng, 160, 3)
    x = da.from_array(X, (20, 3, 3)).map_blocks(fatal_once, meta=X[:0])
    jobs = lazy.pairwise_distances(x), lazy.mean(x), lazy.nearest_neighbors(x, X[:20], 3)[1]
    interrupted = dask.compute(*jobs, lazy.moments(x))
    assert (tmp_path / "died").exists()
    for found, expected in zip(interrupted[:3], dask.compute(*jobs), strict=True):
        assert_array_equal(found, expected)
    assert_allclose(interrupted[0], spd.pairwise_distances(X), rtol=1e-10)
    assert_allclose(interrupted[3].covariance(), Moments().update(X).covariance())


def test_the_distances_command_runs_on_a_scheduler(cluster, cli, rng, tmp_path):
    X = wishart(rng, 30, 3)
    np.savez(tmp_path / "data.npz", covs=X)
    arguments = "-o", tmp_path / "table.npy", "--scheduler", cluster.scheduler_address
    assert cli("distances", tmp_path / "data.npz", *arguments).exit_code == 0
    assert_allclose(np.load(tmp_path / "table.npy"), spd.pairwise_distances(X), rtol=1e-10)
