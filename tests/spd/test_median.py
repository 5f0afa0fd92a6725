import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import A, in_units, scaled_error, symmetric, wishart, with_spectrum
from sklearn.exceptions import ConvergenceWarning

from covgeo import spd
from covgeo.spd import _engine


def pull(centre, X, metric, weights=None):
    """The length of the weighted unit log maps' sum, as the length of a short geodesic."""
    lengths = spd.distance(X, centre, metric)
    units = spd.log_map(X, centre, metric) / lengths[:, None, None]
    step = lengths.min() * np.average(units, axis=0, weights=weights)
    return spd.distance(spd.exp_map(step, centre, metric), centre, metric) / lengths.min()


@pytest.mark.parametrize("scale", [1, 1e-12, 1e-150, 1e150])
def test_the_unit_log_maps_cancel_at_the_median(metric, scale, rng):
    X, weights = scale * wishart(rng, 15, 4), rng.uniform(size=15)
    assert pull(spd.median(X, metric, sample_weight=weights), X, metric, weights) < 1e-9


@pytest.mark.parametrize(("n", "count", "decades"), [(2, 5, 4), (3, 30, 6), (8, 5, 5)])
@pytest.mark.parametrize("name", ["airm", "bures_wasserstein"])
def test_the_median_converges_on_widely_spread_sets(name, n, count, decades, rng):
    X = with_spectrum(rng, 10 ** rng.uniform(0, decades, (count, n)))
    assert pull(spd.median(X, name), X, name) < 1e-8


@pytest.mark.parametrize("width", [1e-2, 1e-4])
def test_the_median_converges_on_a_thin_set(metric, width, rng):
    X = spd.geodesic(A, 9 * A, np.linspace(0, 1, 10), metric) + width * symmetric(rng, 10, 3)
    assert pull(spd.median(X, metric), X, metric) < 1e-11


@pytest.mark.parametrize("margin", [1e-2, 1e-5, 1e-8])
def test_the_median_is_a_data_point_just_when_that_outweighs_the_pull(metric, margin, rng):
    X = wishart(rng, 7, 3)
    balance = 6 * pull(X[0], X[1:], metric)
    heavy, light = ([balance * (1 + sign * margin), *[1] * 6] for sign in (1, -1))
    assert_array_equal(spd.median(X, metric, sample_weight=heavy), X[0])
    beside = spd.median(X, metric, sample_weight=light)
    assert margin / 30 < spd.distance(beside, X[0], metric) < 30 * margin
    assert pull(beside, X, metric, light) < 1e-9 + 1e-13 / margin


def test_copies_count_together_and_zero_weights_not_at_all(metric, rng):
    X = wishart(rng, 5, 3)
    assert_array_equal(spd.median(X[[1, 2, 3, 0, 0, 0, 0]], metric), X[0])
    assert scaled_error(spd.median(X[[0, 0, 0, 0]], metric), X[0]) < 1e-14
    repeated = spd.median(X[[0, 0, 1, 2, 3]], metric)
    assert scaled_error(spd.median(X, metric, sample_weight=[2, 1, 1, 1, 0]), repeated) < 1e-9


def test_on_one_geodesic_it_is_the_median_of_numbers(metric, rng):
    P, Q = wishart(rng, 2, 3)
    for times in [0.3], [0, 1], [0.9, 0, 0.2], [1, 0.1, 0, 0.7]:
        found = spd.median(spd.geodesic(P, Q, times, metric), metric)
        assert scaled_error(found, spd.geodesic(P, Q, np.median(times), metric)) < 1e-12


def test_the_airm_median_follows_the_units_and_is_pyriemanns(rng):
    peer = pytest.importorskip("pyriemann.geometry.median")
    X, units = wishart(rng, 12, 4), np.array([1e-26, 1e-12, 1, 1e4])
    centre = spd.median(X)
    assert scaled_error(centre, peer.median_riemann(X, tol=1e-12, maxiter=999)) < 1e-9
    assert scaled_error(spd.median(in_units(X, units)), in_units(centre, units)) < 1e-9


@pytest.mark.parametrize("name", ["airm", "log_euclidean", "bures_wasserstein", "euclidean"])
def test_wild_matrices_cannot_carry_the_median_away(name, rng):
    X = wishart(rng, 20, 4)
    clean = spd.median(X[2:], name)
    X[:2] *= 1e30
    assert (
        spd.distance(spd.median(X, name), clean) < 0.3 < 10 < spd.distance(spd.mean(X, name), clean)
    )


def test_batches_subsets_and_complex_matrices_have_medians(metric, rng):
    signals = rng.standard_normal((2, 6, 3, 9, 2)) @ [1, 1j]
    X = signals @ signals.mT.conj() / 9
    centres = spd.median(X, metric)
    assert_array_equal(centres[1], spd.median(X[1], metric))
    assert pull(centres[0], X[0], metric) < 1e-9
    points, members = _engine.as_any_set(X.reshape(12, 3, 3), "X"), np.arange(12).reshape(2, 6)
    assert_allclose(_engine.medians(_engine.resolve(metric), points, members), centres, atol=1e-12)


def test_a_metric_of_ones_own_has_a_median(rng):
    class Own(spd.Metric):
        def distance(self, A, B):
            return spd.distance(A.matrices, B.matrices)

        def log_map(self, X, base):
            return spd.log_map(X.matrices, base.matrices)

        def exp_map(self, V, base):
            return spd.exp_map(V, base.matrices)

    X = wishart(rng, 8, 3)
    assert scaled_error(spd.median(X, Own()), spd.median(X)) < 1e-9


@pytest.mark.parametrize("limit", ["_MOST_PASSES", "_MOST_STEPS"])
def test_a_median_that_stops_short_warns(limit, rng, monkeypatch):
    monkeypatch.setattr(f"covgeo.spd._median.{limit}", 1)
    with pytest.warns(ConvergenceWarning, match="median stopped short"):
        spd.median(wishart(rng, 8, 3))


@pytest.mark.parametrize("first", [1.0, 9.0])  # with 9, the median is that matrix
@pytest.mark.parametrize("name", ["airm", "log_cholesky", "bures_wasserstein"])
@pytest.mark.slow
def test_the_median_has_the_gradient_of_finite_differences(name, first, rng):
    torch = pytest.importorskip("torch")
    X = torch.tensor(wishart(rng, 5, 3), requires_grad=True)
    weights = torch.tensor([first, 1, 1, 1, 1], dtype=torch.float64, requires_grad=True)
    torch.manual_seed(0)
    assert torch.autograd.gradcheck(
        lambda X, w: spd.median((X + X.mT) / 2, name, sample_weight=w),
        (X, weights),
        eps=1e-4,
        fast_mode=True,
    )
