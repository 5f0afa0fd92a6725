import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import in_units, scaled_error, symmetric, wishart, with_spectrum

from covgeo import spd
from covgeo._runtime.routes import forced
from covgeo.spd import _engine

PEERS = {"stein": "logdet", "jeffreys": "kullback_sym", "kullback_leibler": "kullback"}
UNITS = np.array([1e-26, 1e-12, 1, 1e4])


@pytest.fixture(params=list(PEERS))
def name(request):
    return request.param


@mpmath.workdps(700)
def exact(P, Q, name):
    """The textbook formulas, with digits to spare for their cancellation."""
    P, Q = mpmath.matrix(P.tolist()), mpmath.matrix(Q.tolist())

    def one_way(P, Q):
        ratio = Q**-1 * P
        return (sum(ratio[k, k] - 1 for k in range(len(P))) - mpmath.log(mpmath.det(ratio))) / 2

    if name == "stein":
        ratio = mpmath.det((P + Q) / 2) / mpmath.sqrt(mpmath.det(P) * mpmath.det(Q))
        return float(mpmath.sqrt(mpmath.log(ratio.real)))
    return float((one_way(P, Q) + (one_way(Q, P) if name == "jeffreys" else 0)).real)


@pytest.mark.parametrize("gap", [1, 1e-1, 1e-2, 1e-3, 1e-6, 1e-10, 1e-14])
@pytest.mark.parametrize("units", [np.ones(4), UNITS, np.full(4, 1e150), np.full(4, 1e-150)])
@pytest.mark.slow
def test_pairs_keep_their_digits_however_close_and_in_any_units(name, gap, units, rng, path):
    P, other = wishart(rng, 2, 4)
    X = in_units(np.stack([P, P + gap * (other - P)]), units)
    expected = np.array([[0, exact(*X, name)], [exact(*X[::-1], name), 0]])
    assert_allclose(spd.distance(X[:, None], X, name), expected, rtol=1e-10)
    assert_allclose(spd.pairwise_distances(X, metric=name), expected, rtol=1e-10)


@pytest.mark.parametrize("units", [UNITS, np.full(4, 1e150)])
def test_pairs_in_opposite_units_keep_their_digits(name, units, rng, path):
    P, Q = wishart(rng, 2, 4)
    P, Q = in_units(P, units), in_units(Q, 1 / units)
    assert_allclose(spd.distance(P, Q, name), exact(P, Q, name), rtol=1e-10)


def test_ill_conditioned_pairs_lose_no_more_than_their_rounding_has(name, rng, path):
    P, Q = with_spectrum(rng, [np.geomspace(1, 1e8, 5)] * 2)
    for other in Q, P + 1e-9 * Q, P + 1e-13 * Q:
        assert_allclose(spd.distance(P, other, name), exact(P, other, name), rtol=1e-7)


def test_a_value_beyond_float64_is_an_error():
    with pytest.raises(ValueError, match="beyond the range"):
        spd.distance([[1e200]], [[1e-200]], "jeffreys")


def test_values_means_and_spellings_are_pyriemanns(name, rng):
    distances = pytest.importorskip("pyriemann.geometry.distance")
    from pyriemann.geometry import mean

    signals = rng.standard_normal((7, 3, 9, 2)) @ [1, 1j]
    for X in wishart(rng, 7, 3), signals @ signals.mT.conj():
        assert _engine.name_of(PEERS[name]) == name
        for squared in False, True:
            expected = distances.pairwise_distance(X[:3], X[3:], PEERS[name], squared)
            found = spd.pairwise_distances(X[:3], X[3:], PEERS[name], squared=squared)
            assert_allclose(found, expected, rtol=1e-10)
        weights = rng.uniform(size=7)
        expected = {
            "stein": lambda X, **given: mean.mean_logdet(X, tol=1e-12, maxiter=999, **given),
            "jeffreys": mean.mean_kullback_sym,
            "kullback_leibler": mean.mean_euclid,
        }[name](X, sample_weight=weights)
        assert scaled_error(spd.mean(X, name, sample_weight=weights), expected) < 1e-9


@pytest.mark.parametrize("n", [*range(1, 12), 22, 97])
def test_the_stein_kernel_agrees_with_lapack_for_every_remainder(n, rng):
    X = wishart(rng, 18, n)
    logs = np.linalg.slogdet(X)[1]
    expected = np.linalg.slogdet((X[0] + X[1:]) / 2)[1] - (logs[0] + logs[1:]) / 2
    with forced("kernel"):
        for count in range(1, 18):
            found = spd.distance(X[0], X[1 : count + 1], "stein", squared=True)
            assert_allclose(found, expected[:count], rtol=1e-10, atol=1e-14)


def test_a_table_of_many_tiles_and_its_neighbours_are_those_of_the_pairs(name, rng):
    X = wishart(rng, 300, 2)
    X[280], X[290] = X[3], X[5] + 1e-9 * symmetric(rng, 2)
    pairs, table = spd.distance(X[:, None], X, name), spd.pairwise_distances(X, metric=name)
    assert_allclose(table, pairs, rtol=1e-10)
    assert (table == table.T).all() == (name != "kullback_leibler")
    distances, indices = spd.NeighborIndex(X[20:], name).query(X[:20], 3)
    assert_array_equal(indices, pairs[:20, 20:].argsort(stable=True)[:, :3])
    assert_array_equal(distances, np.sort(pairs[:20, 20:])[:, :3])


def test_the_mean_minimises_the_divergence_and_follows_the_units(name, rng):
    X, power = wishart(rng, 9, 4), _engine.power(_engine.resolve(name))
    centre = spd.mean(X, name)
    costs = spd.distance(X[:, None], [centre, *(centre + 1e-4 * symmetric(rng, 40, 4))], name)
    assert (costs**power).sum(0).argmin() == 0
    for units in UNITS, np.full(4, 1e150), np.full(4, 1e-150):
        assert scaled_error(spd.mean(in_units(X, units), name), in_units(centre, units)) < 1e-9


@pytest.mark.parametrize(("n", "count", "decades"), [(2, 3, 8), (3, 30, 8), (8, 5, 6)])
def test_the_stein_mean_converges_on_widely_spread_sets(n, count, decades, rng):
    X = with_spectrum(rng, 10 ** rng.uniform(0, decades, (count, n)))
    X *= 10 ** rng.uniform(-5, 5, (count, 1, 1))
    L = np.linalg.cholesky(centre := spd.mean(X, "stein"))
    assert_allclose(L.T @ np.linalg.inv((X + centre) / 2).mean(0) @ L, np.eye(n), atol=1e-8)


def test_the_stein_mean_of_two_is_their_airm_midpoint_or_says_that_it_is_lost(rng):
    P, Q = wishart(rng, 2, 3)
    assert scaled_error(spd.mean([P, 1e8 * Q], "stein"), spd.mean([P, 1e8 * Q])) < 1e-8
    with pytest.raises(ValueError, match="cannot be located"):
        spd.mean([P, 1e40 * Q], "stein")


def test_what_a_divergence_cannot_do_is_a_clear_error(name, rng):
    X = wishart(rng, 3, 2)
    for call, words in (
        (lambda: spd.geodesic(X[0], X[1], 0.5, name), "no geodesics"),
        (lambda: spd.log_map(X, X[1], name), "no log map"),
        (lambda: spd.exp_map(X, X[1], name), "no exp map"),
        (lambda: spd.transport(X, X[0], X[1], name), "no transport"),
        (lambda: spd.median(X, name), "no median"),
    ):
        with pytest.raises(ValueError, match=f"is a divergence, which has {words}"):
            call()


@pytest.mark.parametrize("host", [{"cpu"}, set()])
def test_tensors_get_the_same_values_with_right_gradients(name, host, rng, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr("covgeo._arrays.coercion._HOST_DEVICES", host)
    X = wishart(rng, 4, 3)
    weights = torch.tensor([1.0, 2, 3, 4], dtype=torch.float64, requires_grad=True)

    def results(X, weights):
        X = (X + X.mT) / 2
        table = spd.pairwise_distances(X, metric=name)
        return table, spd.distance(X[0], X[1], name), spd.mean(X, name, sample_weight=weights)

    tensor = torch.tensor(X, requires_grad=True)
    for found, expected in zip(results(tensor, weights), results(X, [1, 2, 3, 4]), strict=True):
        assert_allclose(found.detach(), expected, rtol=1e-9)
    torch.manual_seed(0)
    assert torch.autograd.gradcheck(results, (tensor, weights), eps=1e-4, fast_mode=True)
    spd.distance(tensor, tensor.detach(), name).sum().backward()
    assert_allclose(tensor.grad, 0, atol=1e-13)


def test_squares_have_second_derivatives_at_zero_and_distances_run_under_vmap(name, rng):
    torch = pytest.importorskip("torch")
    X = torch.tensor(wishart(rng, 3, 2), requires_grad=True)
    first = X[0].detach().clone()
    torch.manual_seed(0)
    assert torch.autograd.gradgradcheck(
        lambda P: spd.distance((P + P.mT) / 2, first, name, squared=True), X, fast_mode=True
    )
    mapped = torch.func.vmap(lambda P: spd.distance(P, X[0], name))(X)
    assert_allclose(mapped.detach(), spd.distance(X, X[0], name).detach(), rtol=1e-12)


def test_dask_gives_the_results_of_one_machine(name, rng):
    da, X = pytest.importorskip("dask.array"), wishart(rng, 11, 3)
    import covgeo.dask as lazy

    x, table = da.from_array(X, (4, 3, 3)), spd.pairwise_distances(X, metric=name)
    assert_allclose(lazy.pairwise_distances(x, metric=name).compute(), table, rtol=1e-10)
    assert_allclose(lazy.mean(x, name).compute(), spd.mean(X, name), atol=1e-9)
    assert_array_equal(lazy.nearest_neighbors(x, x, 3, name)[1].compute(), table.argsort()[:, :3])
