import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import exact_airm, in_units, scaled_error, wishart, with_spectrum
from sklearn.exceptions import ConvergenceWarning

from covgeo import spd
from covgeo.estimators import TangentSpace


def residual(centre, X):
    """|mean log(M^-½ X M^-½)| by LAPACK's SVD."""
    left, values, _ = np.linalg.svd(
        np.linalg.solve(np.linalg.cholesky(centre), np.linalg.cholesky(X))
    )
    return np.linalg.norm((left * 2 * np.log(values)[:, None] @ left.mT).mean(axis=0))


@pytest.mark.parametrize(
    ("n", "count", "decades"), [(2, 3, 10), (3, 30, 10), (8, 5, 8), (22, 40, 6)]
)
def test_the_airm_mean_converges_on_widely_spread_sets(n, count, decades, rng, path):
    X = with_spectrum(rng, 10 ** rng.uniform(0, decades, (count, n)))
    X *= 10 ** rng.uniform(-20, 20, (count, 1, 1))
    assert residual(spd.mean(X), X) < 1e-6


def test_the_airm_mean_of_two_distant_matrices_is_their_midpoint(rng, path):
    P, Q = with_spectrum(rng, [np.geomspace(1, 1e6, 5)] * 2)
    assert spd.distance(spd.mean([P, Q] * 2), exact_airm(P, Q)[1]) < 1e-9


def test_the_airm_mean_follows_channels_in_mixed_units(rng, path):
    X, units = wishart(rng, 50, 9), np.tile([1e-13, 1e-11, 1e-5], 3)
    assert scaled_error(spd.mean(in_units(X, units)), in_units(spd.mean(X), units)) < 1e-10


def test_every_mean_converges_on_real_eeg(metric, data):
    X = np.load(data / "spd/eeg_ssvep_exo.npz")["covs"][::9]
    centre = spd.mean(X, metric)
    velocity = spd.log_map(X, centre, metric).mean(axis=0)
    assert scaled_error(centre + velocity, centre) < 1e-8


@pytest.mark.parametrize(
    ("name", "module"),
    [("airm", "spd.metrics._airm.mean"), ("bures_wasserstein", "spd.metrics._divergence")],
)
def test_a_mean_that_stops_short_warns_with_its_residual(name, module, rng, monkeypatch):
    monkeypatch.setattr(f"covgeo.{module}._MOST_PASSES", 3)
    with pytest.warns(ConvergenceWarning, match=r"stopped short.*residual is \d\.\de-"):
        spd.mean(wishart(rng, 5, 4), name)


class Inverse(spd.FlatMetric):
    def embed(self, points):
        return np.linalg.inv(points)

    def restore(self, coordinates):
        return np.linalg.inv(coordinates)


class Straight(spd.Metric):
    def distance(self, A, B):
        return np.linalg.norm(A.matrices - B.matrices, axis=(-2, -1))

    def log_map(self, X, base):
        return X.matrices - base.matrices

    def exp_map(self, V, base):
        return base.matrices + V


@pytest.mark.parametrize(("own", "chart"), [(Inverse(), np.linalg.inv), (Straight(), np.asarray)])
def test_a_metric_of_ones_own_gets_means_geodesics_tables_and_search(own, chart, rng):
    X = wishart(rng, 30, 3)
    assert_allclose(chart(spd.mean(X, own)), chart(X).mean(axis=0))
    assert_allclose(chart(spd.geodesic(X[0], X[1], 0.5, own)), chart(X[:2]).mean(axis=0))
    table = spd.pairwise_distances(chart(X), metric="euclidean")
    assert_allclose(spd.pairwise_distances(X, metric=own), table)
    assert_allclose(spd.NeighborIndex(X, own).query(X, 4)[0], np.sort(table)[:, :4])
    with pytest.raises(NotImplementedError, match=type(own).__name__):
        spd.transport(X[0], X[1], X[2], own)


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1], [1, 2, 0]])
def test_bures_wasserstein_keeps_the_faint_channels_of_mixed_units(order, rng, path):
    X = in_units(wishart(rng, 20, 6), np.tile(np.array([1e-26, 1e-22, 1e-10])[order], 2))
    name = "bures_wasserstein"
    centre = spd.mean(X, name)
    assert scaled_error(centre + spd.log_map(X, centre, name).mean(axis=0), centre) < 1e-8
    assert spd.distance(spd.exp_map(spd.log_map(X, X[0], name), X[0], name), X).max() < 1e-9
    space = TangentSpace(name)
    assert spd.distance(space.inverse_transform(space.fit_transform(X)), X).max() < 1e-9


def test_a_tiny_weight_on_a_huge_matrix_counts_in_either_place():
    for step in 1, -1:
        X, weights = [[[1e20]], [[1.0]]][::step], [1e-20, 1][::step]
        assert_allclose(spd.mean(X, "euclidean", sample_weight=weights), 2)
