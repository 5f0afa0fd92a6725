"""Answers against published values, mpmath, SciPy and pyRiemann."""

import json

import mpmath
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from samples import A, B, C, exact, exact_airm, in_units, scaled_error, wishart, with_spectrum

from covgeo import spd

TABLE = {
    "euclidean": [0.7745966692414834, 1.363818169698586, 0.9486832980505139],
    "airm": [0.4304992209551949, 0.5892758739487962, 0.4063904474187848],
    "log_euclidean": [0.4294409852158133, 0.5882240214605699, 0.4061756984854618],
    "log_cholesky": [0.3007263417358148, 0.3337113064623868, 0.3373140317952669],
    "logm_cholesky": [0.2544693603351113, 0.2969474480036301, 0.2539877650884724],
}
PEER_NAMES = ["euclid", "riemann", "logeuclid", "logchol", "wasserstein"]
MIXED_UNITS = np.array([1e-13, 1e-5, 1e-26, 1e-11, 1.0, 1e-13])


@pytest.mark.parametrize("name", TABLE)
def test_distances_equal_the_reference_table(name, path):
    assert_allclose(spd.distance([A, A, B], [B, C, C], name), TABLE[name], rtol=1e-12)
    table = spd.pairwise_distances([A, B, C], metric=name)
    assert_allclose(table[np.triu_indices(3, 1)], TABLE[name], rtol=1e-12)


@pytest.mark.parametrize("name", TABLE)
@pytest.mark.slow
def test_every_hard_family_is_within_its_tolerance(name, path, data):
    truth = np.load(data / "spd/truth.npz")
    tolerances = json.loads((data / "spd/tolerances.json").read_text())
    cases = [key.removesuffix("/P") for key in truth if key.endswith("/P")]
    assert {case.split("/")[0] for case in cases} == set(tolerances)
    for case in cases:
        P, Q, expected = (truth[f"{case}/{part}"] for part in ("P", "Q", name))
        repeat = np.arange(17) % len(P)
        P, Q, expected = P[repeat], Q[repeat], expected[repeat]
        for found in (
            spd.distance(P, Q, name),
            [spd.distance(q, p, name) for p, q in zip(P, Q, strict=True)],
            spd.pairwise_distances(P, Q, name).diagonal(),
            spd.pairwise_distances(np.concatenate([P, Q]), metric=name).diagonal(17),
        ):
            assert_allclose(
                found, expected, rtol=tolerances[case.split("/")[0]][name], err_msg=case
            )


@pytest.mark.parametrize("name", PEER_NAMES)
def test_distances_means_and_geodesics_equal_pyriemann(name, rng):
    from pyriemann.geometry import distance, geodesic, mean

    X, weights = wishart(rng, 20, 5), rng.random(20)
    expected = distance.pairwise_distance(X[:8], X[8:], metric=name)
    assert_allclose(spd.pairwise_distances(X[:8], X[8:], name), expected, rtol=1e-9)
    expected = mean.gmean(X, metric=name, sample_weight=weights)
    assert_allclose(spd.mean(X, name, sample_weight=weights), expected, atol=1e-7)
    expected = geodesic.geodesic(X[0], X[1], 0.3, metric=name)
    assert_allclose(spd.geodesic(X[0], X[1], 0.3, name), expected, atol=1e-11)


@pytest.mark.parametrize("n", [1, 2, 7, 30])
def test_matrix_functions_equal_scipy(n, rng, path):
    X = wishart(rng, 5, n)
    for ours, theirs in [
        (spd.logm, scipy.linalg.logm),
        (spd.expm, scipy.linalg.expm),
        (spd.sqrtm, scipy.linalg.sqrtm),
        (spd.invsqrtm, lambda P: np.linalg.inv(scipy.linalg.sqrtm(P))),
        (lambda X: spd.powm(X, -1.7), lambda P: scipy.linalg.fractional_matrix_power(P, -1.7)),
    ]:
        assert_allclose(ours(X), [theirs(P) for P in X], atol=1e-11, rtol=1e-11)


def test_logm_cholesky_is_the_logarithm_of_the_factor(rng):
    X = wishart(rng, 2, 9, samples=10)
    first, second = (scipy.linalg.logm(factor) for factor in np.linalg.cholesky(X))
    assert_allclose(spd.distance(*X, "logm_cholesky"), np.linalg.norm(first - second), rtol=1e-12)


@pytest.mark.parametrize("copies", [1, 5])
@pytest.mark.slow
def test_functions_of_a_matrix_in_mixed_units_are_accurate(copies, rng, path):
    P = in_units(wishart(rng, 1, 6 * copies)[0], np.tile(MIXED_UNITS, copies))
    logarithm = exact(mpmath.log, P)
    assert_allclose(spd.logm([P] * 8)[0], logarithm, atol=1e-11, rtol=0)
    assert scaled_error(spd.invsqrtm([P] * 8)[0], exact(lambda x: x**-0.5, P)) < 1e-11


@pytest.mark.parametrize("faint", [1e-4, 1e-8, 1e-16, 1e-40])
def test_the_log_euclidean_mean_is_accurate_in_mixed_units(faint, rng, path):
    X = in_units(wishart(rng, 3, 6), [1, faint, 1, faint, faint**0.5, faint])
    expected = exact(mpmath.exp, sum(exact(mpmath.log, P) for P in X) / 3)
    assert scaled_error(spd.mean(X, "log_euclidean"), expected) < 1e-10


def test_airm_is_accurate_when_the_two_matrices_differ_in_units(rng, path):
    for _ in range(4):
        P, Q = in_units(wishart(rng, 2, 6), 10 ** rng.uniform(-14, 14, (2, 6)))
        distance, point = exact_airm(P, Q, 0.7)
        assert_allclose(spd.distance(P, Q), distance, rtol=1e-12)
        assert scaled_error(spd.geodesic(P, Q, 0.7), point) < 1e-9
        assert scaled_error(spd.mean([P, Q, Q], sample_weight=[3, 3, 4]), point) < 1e-8


@pytest.mark.parametrize("n", [2, 3, 8])
@pytest.mark.slow
def test_airm_is_accurate_at_every_separation(n, rng, path):
    """The sweep crosses from the close path to the quadrature, and on to the wide path."""
    P = wishart(rng, 1, n)[0]
    root = np.linalg.cholesky(P)
    for size in np.geomspace(1e-13, 6, 40):
        Q = root @ with_spectrum(rng, np.exp(size * rng.uniform(-1, 1, n))) @ root.T
        Q = (Q + Q.T) / 2
        assert_allclose(spd.distance(P, Q), exact_airm(P, Q)[0], rtol=1e-11)


@mpmath.workdps(140)
def exact_bures_wasserstein(P, Q):
    P, Q = mpmath.matrix(P.tolist()), mpmath.matrix(Q.tolist())
    root = mpmath.cholesky(P, tol=0)
    values = mpmath.eigsy(root.T * Q * root, eigvals_only=True)
    terms = (P[k, k] + Q[k, k] - 2 * mpmath.sqrt(abs(value)) for k, value in enumerate(values))
    return float(mpmath.sqrt(sum(terms)))


@pytest.mark.parametrize("units", [1.0, 1e-300, 1e300, MIXED_UNITS])
def test_bures_wasserstein_is_accurate_at_every_separation(units, rng, path):
    """The sweep crosses from the difference of the factors to that of the traces."""
    P, other = in_units(wishart(rng, 2, 6), units * np.ones(6))
    Q = P + np.geomspace(1e-8, 1, 25)[:, None, None] * (other - P)
    expected, name = [exact_bures_wasserstein(P, each) for each in Q], "bures_wasserstein"
    for found in spd.distance(P, Q, name), spd.pairwise_distances([P], Q, name)[0]:
        assert_allclose(found, expected, rtol=1e-12, atol=1e-15 * np.sqrt(P.trace()))


@pytest.mark.parametrize("scale", [1e-150, 1e-60, 1e150])
def test_pairs_very_far_apart_get_exact_answers(scale, path):
    P, Q = A * scale, A / scale
    expected = abs(np.log(scale)) * 2 * np.sqrt(3)
    assert_allclose(spd.distance(P, Q), expected, rtol=1e-13)
    assert_allclose(spd.distance(P, Q, "log_euclidean"), expected, rtol=1e-13)
    assert_allclose(spd.distance(P, Q, "logm_cholesky"), expected / 2, rtol=1e-13)
    assert_allclose(spd.geodesic(P, Q, 0.5), A, rtol=1e-11)
    assert_allclose(spd.mean([P, Q] * 2), A, rtol=1e-11)
    table = spd.pairwise_distances([P, Q, B * scale, B / scale], metric="euclidean")
    assert_allclose(table[[0, 1], [2, 3]], TABLE["euclidean"][0] * np.array([scale, 1 / scale]))
