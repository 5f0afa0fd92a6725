"""Kernels check no bounds, so each is compared with LAPACK at every order and batch remainder."""

import threading
from importlib.util import find_spec

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import symmetric, wishart, with_spectrum
from scipy.linalg import eigh, expm_frechet

from covgeo import spd
from covgeo._kernels import loading
from covgeo._linalg import decompose, triangular
from covgeo._linalg.factor import factor
from covgeo._linalg.frechet import Spectrum, derivative
from covgeo._linalg.scalar import EXP
from covgeo._runtime.routes import forced

SIZES = [(n, 8 + n % 8) for n in range(1, 71)] + [(5, count) for count in range(1, 18)]


@pytest.fixture(autouse=True)
def _guarded_kernels(monkeypatch):
    """Take the kernels, with marks around each workspace that an overrun would disturb."""
    buffers = []

    def workspace(count):
        buffers.append(np.full(count * loading.WIDTH + 512, np.nan))
        return buffers[-1][256:-256]

    class Unshared(threading.local):
        size = property(lambda _: 0, lambda *_: None)

    monkeypatch.setattr(loading, "aligned", workspace)
    monkeypatch.setattr(loading, "_scratch", Unshared())
    with forced("kernel"):
        yield
    assert buffers
    assert all(np.isnan(buffer[:256]).all() and np.isnan(buffer[-256:]).all() for buffer in buffers)


def lapack_distances(P, Q):
    roots = np.linalg.solve(np.linalg.cholesky(P), np.linalg.cholesky(Q))
    return 2 * np.linalg.norm(np.log(np.linalg.svdvals(roots)), axis=-1)


def test_cholesky_equals_lapack(rng):
    for n, count in SIZES:
        X = wishart(rng, count, n)
        points = factor(X)
        assert_allclose(points.cholesky, np.linalg.cholesky(X), atol=1e-13)
        assert_allclose(points.inverse, np.linalg.inv(points.cholesky), atol=1e-12)
        assert_allclose(points.condition, (np.linalg.inv(X) * X).trace(0, 1, 2))


def test_eigen_equals_lapack_and_compose_undoes_it(rng):
    for n, count in SIZES:
        S = symmetric(rng, count, n)
        for gram, matrices in (False, S), (True, S @ S):
            values, bases, _ = decompose.eigen(S, gram=gram)
            assert_allclose(np.sort(values), np.linalg.eigvalsh(matrices), atol=1e-13 * n)
            assert_allclose(bases @ bases.mT - np.eye(n), 0, atol=1e-13)
            assert_allclose(decompose.compose(bases, values), matrices, atol=1e-13 * n)


def test_eigen_copes_with_split_repeated_and_extreme_spectra(rng):
    n, band = 21, np.eye(21, k=1) + np.eye(21, k=-1)
    blocks = np.kron(np.eye(7), symmetric(rng, 3))
    wilkinson = np.diag(abs(np.arange(n) - 10.0)) + band
    clustered = with_spectrum(rng, np.repeat([1, 1 + 1e-15, -1], 7))
    hard = [0 * band, np.eye(n), band, blocks, wilkinson, clustered, np.ones((n, n))]
    hard += [np.eye(n) + 1e-170 * band, np.diag(np.geomspace(1, 1e-200, n)) + 1e-100 * band]
    for scale in 1e-290, 1.0, 1e290:
        values, bases, _ = decompose.eigen(scale * np.array(hard))
        assert_allclose(np.sort(values) / scale, np.linalg.eigvalsh(hard), atol=1e-13)
        assert_allclose(decompose.compose(bases, values / scale), hard, atol=1e-13)


def test_the_logarithm_equals_lapack_and_bounds_the_rcond(rng):
    for n, count in SIZES:
        roots = rng.standard_normal((count, n, n)) + 3 * np.sqrt(n) * np.eye(n)
        values, vectors = np.linalg.eigh(roots.mT @ roots)
        for gram, matrices in (False, roots.mT @ roots), (True, roots):
            logs, rcond = decompose.logarithm(matrices, gram=gram)
            assert_allclose(logs, vectors * np.log(values)[:, None] @ vectors.mT, atol=1e-12)
            ratios = values[:, 0] / values[:, -1] / rcond
            assert ((ratios > 1 - 1e-12) & (ratios < 9)).all()


def test_the_logarithm_is_exact_to_rounding_over_every_spread():
    values = np.geomspace(1, np.geomspace(1, 1e9, 200), 7).T
    logs, _ = decompose.logarithm(values[:, :, None] * np.eye(7))
    assert_allclose(logs, np.log(values)[:, :, None] * np.eye(7), atol=2e-14, rtol=0)
    assert not logs[0].any()


def test_jacobi_equals_lapack(rng):
    for n, count in SIZES:
        A = rng.standard_normal((count, n, n))
        left, values, right = decompose.singular(A, both=True)
        assert_allclose(-np.sort(-values), np.linalg.svdvals(A), atol=1e-13 * n)
        assert_allclose(left.mT * values[:, None] @ right, A, atol=1e-13 * n)
        assert_allclose(right @ right.mT - np.eye(n), 0, atol=1e-13)


def test_triangular_roots_square_to_their_matrices(rng):
    for n, count in SIZES:
        root = np.linalg.cholesky(wishart(rng, count, n))
        assert_allclose(triangular._square_root(root @ root), root, atol=1e-14)


def test_rotations_equal_lapack_and_bound_the_rcond(rng):
    for n, count in SIZES:
        A = rng.standard_normal((count, n, n)) * 10.0 ** rng.integers(-290, 290, (count, 1, 1))
        (left, values, right), (turns, rcond) = np.linalg.svd(A), decompose.rotations(A)
        assert (abs(turns - left @ right).max((1, 2)) < 1e-14 + 4e-16 / rcond).all()
        assert (rcond < 2 * values[:, -1] / values[:, 0]).all()


def test_rotations_cope_with_split_repeated_and_singular_matrices():
    eye = np.eye(9)
    turns = np.array([eye, -eye, eye[::-1], np.roll(eye, 1, 0)])
    for stretch in eye, np.diag(np.geomspace(1, 1e-9, 9)), eye + 1e-170 * np.ones((9, 9)):
        assert_allclose(decompose.rotations(turns @ stretch)[0], turns, atol=1e-14)
    assert (decompose.rotations(np.array([0 * eye, np.ones((9, 9))]))[1] < 1e-15).all()


def test_bures_wasserstein_tables_equal_lapack(rng):
    for n, count in [*SIZES, (129, 8)]:
        P, Q = wishart(rng, 1, n), 2 * wishart(rng, count, n)
        cross = np.linalg.svdvals(np.linalg.cholesky(P).mT @ np.linalg.cholesky(Q)).sum(1)
        (found,) = spd.pairwise_distances(P, Q, "bures_wasserstein", squared=True)
        assert_allclose(found, (P + Q).trace(0, 1, 2) - 2 * cross, atol=2e-14 * n, rtol=0)


@pytest.mark.slow
def test_airm_tables_and_pairs_equal_lapack(rng):
    for n, count in [*SIZES, (129, 8), (256, 8)]:
        P, Q = wishart(rng, min(count, 2), n), wishart(rng, 24 + count, n)
        table = spd.pairwise_distances(P, Q)
        assert_allclose(table, lapack_distances(P[:, None], Q), rtol=1e-11)
        assert_array_equal(spd.distance(P[:, None], Q), table)


def test_close_airm_pairs_equal_lapack(rng):
    for n, count in SIZES:
        P = wishart(rng, count, n)
        Q = P + 0.03 / n * (wishart(rng, count, n) - P)
        assert_allclose(spd.distance(P, Q), lapack_distances(P, Q), rtol=1e-10)


def test_the_derivative_of_the_exponential_equals_scipys(rng):
    for n, count in SIZES:
        S, E = symmetric(rng, count, n) / n, rng.standard_normal((count, n, n))
        found = derivative(EXP, Spectrum(S, *decompose.eigen(S)[:2]), E)
        expected = [expm_frechet(s, (e + e.T) / 2)[1] for s, e in zip(S, E, strict=True)]
        assert_allclose(found, expected, atol=1e-12)
        assert_array_equal(found, found.mT)


@pytest.mark.skipif(not find_spec("torch"), reason="torch is not installed")
@pytest.mark.slow
def test_airm_gradients_equal_lapack(rng):
    import torch

    for n, count in SIZES:
        P, Q = wishart(rng, count, n), wishart(rng, count, n)
        Q[1:2] = 1.001 * P[1:2]  # so close that the kernel hands it on
        values, R = map(np.array, zip(*map(eigh, Q, P), strict=True))
        tensors = [torch.tensor(X, requires_grad=True) for X in (P, Q)]
        found = torch.autograd.grad((spd.distance(*tensors) ** 2).sum() / 2, tensors)
        for gradient, slopes in zip(found, (-np.log(values), np.log(values) / values), strict=True):
            assert_allclose(gradient, R * slopes[:, None] @ R.mT, atol=1e-11)


def test_a_result_does_not_depend_on_the_other_lanes(rng):
    X = with_spectrum(rng, np.exp(rng.standard_normal((24, 6)) * np.linspace(0, 5, 24)[:, None]))
    order = rng.permutation(24)
    assert_array_equal(spd.logm(X[order]), spd.logm(X)[order])
    assert_array_equal(spd.distance(X[3], X[order]), spd.distance(X[3], X)[order])
