"""Complex matrices, against formulas written directly in complex numbers."""

import numpy as np
import pytest
import scipy.linalg as sl
from numpy.testing import assert_allclose, assert_array_equal
from samples import in_units, wishart

from covgeo import NotPositiveDefiniteError, spd
from covgeo.spd import _engine

pytestmark = pytest.mark.filterwarnings("ignore:logm result may be inaccurate")


def hermitian(rng, count, n, samples=None):
    signals = rng.standard_normal((count, n, samples or 3 * n, 2)) @ [1, 1j]
    return signals @ signals.mT.conj() / signals.shape[-1]


def log_cholesky(P):
    L = np.linalg.cholesky(P)
    return np.tril(L, -1) + np.diag(np.log(L.diagonal()))


CHARTS = {
    "log_euclidean": sl.logm,
    "log_cholesky": log_cholesky,
    "logm_cholesky": lambda P: sl.logm(np.linalg.cholesky(P)),
    "euclidean": lambda P: P,
}


def true_distance(P, Q, metric):
    if metric == "airm":
        return np.linalg.norm(np.log(sl.eigvalsh(P, Q)))
    if metric == "bures_wasserstein":
        return np.sqrt(np.trace(P + Q - 2 * sl.sqrtm(P @ Q)).real)
    return np.linalg.norm(CHARTS[metric](P) - CHARTS[metric](Q))


def test_distances_tables_and_neighbours_are_those_of_the_complex_formula(metric, rng):
    X, Y = hermitian(rng, 5, 3), hermitian(rng, 4, 3)
    for x, y in (X, Y), (X.real, Y), (X, Y.real):
        expected = np.array([[true_distance(P, Q, metric) for Q in y] for P in x])
        assert_allclose(spd.distance(x[:, None], y, metric), expected, rtol=1e-11)
        assert_allclose(spd.pairwise_distances(x, y, metric, squared=True), expected**2, rtol=1e-11)
        distances, indices = spd.NeighborIndex(y, metric).query(x, 2)
        assert_allclose(distances, np.sort(expected)[:, :2], rtol=1e-11)
        assert_array_equal(indices, expected.argsort()[:, :2])


def test_matrix_functions_are_scipys_and_exactly_hermitian(rng):
    (P,) = hermitian(rng, 1, 4)
    for found, expected in (
        (spd.logm(P), sl.logm(P)),
        (spd.expm(P - 2 * np.eye(4)), sl.expm(P - 2 * np.eye(4))),
        (spd.sqrtm(P), sl.sqrtm(P)),
        (spd.invsqrtm(P), sl.inv(sl.sqrtm(P))),
        (spd.powm(P, 3), P @ P @ P),
        (spd.regularize(P, 0.5), P + np.diag(P.diagonal()) / 2),
    ):
        assert_allclose(found, expected, atol=1e-12)
        assert_array_equal(found, found.conj().T)


def test_the_mean_makes_the_log_maps_cancel(metric, rng):
    X, weights = hermitian(rng, 12, 3).reshape(2, 6, 3, 3), rng.uniform(size=6)
    centres = spd.mean(X, metric, sample_weight=weights)
    assert_array_equal(centres, centres.mT.conj())
    assert_array_equal(centres[1], spd.mean(X[1], metric, sample_weight=weights))
    pull = np.tensordot(spd.log_map(X, centres[:, None], metric), weights, (1, 0))
    assert_allclose(pull, 0, atol=1e-8)


def test_geodesics_and_maps_obey_their_laws(metric, rng):
    P, Q = hermitian(rng, 2, 3)
    point, velocity = spd.geodesic(P, Q, 0.3, metric), spd.log_map(Q, P, metric)
    whole = true_distance(P, Q, metric)
    assert_allclose([true_distance(point, E, metric) for E in (P, Q)], [0.3 * whole, 0.7 * whole])
    assert_allclose(spd.exp_map(0.3 * velocity, P, metric), point, atol=1e-11)
    assert_allclose(spd.transport(velocity, P, Q, metric), -spd.log_map(P, Q, metric), atol=1e-7)


def test_tangent_features_are_n_squared_real_numbers_as_long_as_the_distance(metric, rng):
    X = hermitian(rng, 7, 3)
    points = _engine.as_any_set(X, "X")
    space, features = _engine.Tangent.at_mean(metric, points, _engine.shares(None, points))
    assert (features.shape, features.dtype, points.order) == ((7, 9), float, 3)
    lengths = [true_distance(P, space.reference, metric) for P in X]
    assert_allclose(np.linalg.norm(features, axis=1), lengths)
    assert_allclose(space.features(points), features, atol=1e-9)
    assert_allclose(space.matrices(features), X, atol=1e-9)


def test_tangent_features_are_the_real_parts_and_then_the_imaginary_ones(rng):
    X, space = hermitian(rng, 1, 3), _engine.Tangent("airm", np.eye(3, dtype=complex))
    rows, columns, imaginary = space.entries()
    assert_array_equal([rows[imaginary], columns[imaginary]], np.triu_indices(3, 1))
    entries = sl.logm(X[0])[rows, columns] * np.where(rows == columns, 1, 2**0.5)
    expected = np.where(imaginary, entries.imag, entries.real)
    assert_allclose(space.features(_engine.as_any_set(X, "X"))[0], expected, atol=1e-12)
    with pytest.raises(ValueError, match="fitted on real matrices"):
        _engine.Tangent("airm", np.eye(3)).features(_engine.as_any_set(X, "X"))


def test_mixed_units_and_extreme_scales_cost_no_digits(rng):
    X = hermitian(rng, 2, 4)
    expected = true_distance(*X, "airm")
    for units in np.array([1e-26, 1e-12, 1, 1e8]), np.full(4, 1e150), np.full(4, 1e-150):
        assert_allclose(spd.distance(*in_units(X, units)), expected, rtol=1e-12)


@pytest.mark.parametrize("taker", [spd.logm, spd.mean, spd.pairwise_distances, spd.NeighborIndex])
@pytest.mark.parametrize(
    ("place", "value", "words"),
    [
        ((0, 2), 3j, r"not Hermitian \(\[0, 2\] is 0\+3j, \[2, 0\] is .*X.mT.conj\(\)"),
        ((2, 2), 4 + 1j, r"not Hermitian \(\[2, 2\] is 4\+1j, which is not real"),
        ((1, 2), complex(0, np.nan), r"not finite \(NaN at \[1, 2\]"),
        ((1, 2), complex(0, np.inf), r"not finite \(infinity at \[1, 2\]"),
        ((2, 2), -1, r"not positive definite \(diagonal entry 2 is -1\)"),
    ],
)
def test_errors_speak_of_the_callers_matrix(taker, place, value, words, rng):
    X = hermitian(rng, 4, 3)
    X[3, *place] = value
    with pytest.raises(NotPositiveDefiniteError, match=rf"X\[3\] is {words}"):
        taker(X)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_lost_rank_is_counted_in_the_callers_order_and_mended(dtype, rng):
    X = hermitian(rng, 30, 4, samples=3).astype(dtype)
    with pytest.raises(NotPositiveDefiniteError, match=r"29 more .*rank 3 of 4.*regularize\(X\)"):
        spd.mean(X)
    assert spd.mean(spd.regularize(X)).shape == (4, 4)


def test_shapes_in_errors_are_the_callers(rng):
    X, Y = hermitian(rng, 2, 3), wishart(rng, 2, 6)
    with pytest.raises(ValueError, match=r"A is \(2, 3, 3\) and B is \(2, 6, 6\)"):
        spd.distance(X, Y)
    with pytest.raises(ValueError, match=r"6×6 matrices.*with 3×3"):
        spd.pairwise_distances(X, Y)
    with pytest.raises(NotPositiveDefiniteError, match=r"V.* not Hermitian"):
        spd.exp_map(1j * X, X)


def test_a_metric_of_ones_own_refuses_complex_matrices(rng):
    class Largest(spd.Divergence):
        def distance(self, A, B):
            return abs(A.matrices - B.matrices).max((-2, -1))

    with pytest.raises(ValueError, match="need a built-in metric"):
        spd.pairwise_distances(hermitian(rng, 2, 3), metric=Largest())


@pytest.mark.slow
def test_complex_tensors_keep_their_precision_and_have_gradients(metric, rng):
    torch = pytest.importorskip("torch")
    X = torch.tensor(hermitian(rng, 3, 2), requires_grad=True)

    def results(X):
        X = (X + X.mH) / 2
        return (
            spd.pairwise_distances(X[:1], X[1:], metric),
            spd.NeighborIndex(X[1:], metric).query(X[:1])[0],
            spd.mean(X, metric),
            spd.geodesic(X[0], X[1].real, 0.3, metric),
            spd.logm(X.conj()),
        )

    narrow = results(X.to(torch.complex64))
    assert [each.dtype for each in narrow] == [torch.float32] * 2 + [torch.complex64] * 3
    assert_allclose(narrow[2].detach(), spd.mean(X.detach().numpy(), metric), atol=1e-5)
    torch.manual_seed(0)
    assert torch.autograd.gradcheck(results, X, eps=1e-4, fast_mode=True)
