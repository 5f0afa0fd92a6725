"""Kernels check no bounds, so every size and remainder is compared with the portable path."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from covgeo._linalg.gaussians import deviations, inverse_factor, lengths, means_and_scatter
from covgeo._linalg.packed import packed, packed_diagonal, unpacked
from covgeo.covariance import Moments
from covgeo.mahalanobis import Mahalanobis

SIZES = [*range(1, 71), 100, 191, 192]
pytestmark = pytest.mark.usefixtures("path")


def test_triangles_pack_by_rows_and_unpack_exactly(rng):
    for size in *SIZES, 300:
        squares = rng.normal(size=(3, size, size))
        triangles, upper = packed(squares), np.triu(squares)
        assert_array_equal(triangles, squares[:, *np.triu_indices(size)])
        assert_array_equal(packed_diagonal(triangles), squares.diagonal(0, 1, 2))
        assert_array_equal(unpacked(triangles), upper)
        assert_array_equal(unpacked(triangles, symmetric=True), upper + np.triu(squares, 1).mT)


def test_products_match_blas_at_every_size_and_remainder(rng):
    for size in SIZES:
        upper = np.triu(rng.normal(size=(2, size, size)))
        for count in range(1, 14):
            rows = rng.normal(size=(2, count, size))
            weights = rng.random(count)
            means, product = means_and_scatter(rows.copy(), weights)
            centred = rows - np.average(rows, 1, weights)[:, None]
            assert_allclose(rows - means[:, None], centred, atol=1e-13)
            assert_allclose(product, packed(centred.mT * weights @ centred), atol=1e-13)
            assert_allclose(lengths(rows, packed(upper)), np.linalg.norm(rows @ upper, axis=-1))


def test_inverse_factors_match_lapack_and_a_failure_spoils_no_neighbour(rng, path):
    for size in SIZES:
        rows = rng.normal(size=(3, 2 * size, size))
        matrices = rows.mT @ rows
        expected = packed(np.linalg.inv(np.linalg.cholesky(matrices)).mT)
        found, conditions = inverse_factor(packed(matrices))
        assert_allclose(found, expected, atol=1e-13)
        assert_allclose(conditions, (np.linalg.inv(matrices) * matrices).trace(0, 1, 2))
        matrices[1, size // 2, size // 2] = -1
        found, conditions = inverse_factor(packed(matrices))
        assert np.isnan(found[1]).any()
        assert np.isnan(conditions[1])
        if path == "kernel":
            assert_allclose(found[::2], expected[::2], atol=1e-13)


@pytest.mark.parametrize("dtype", ["f4", "f8", ">f4", "f2", "u1"])
def test_deviations_are_exact_in_any_layout(rng, dtype):
    maps = rng.uniform(0, 200, (7, 9, 40)).astype(dtype).swapaxes(1, 2)
    for samples in maps, maps[1::2, 3:30:2, 1:], maps[::-1], maps[:, ::-1], maps[:1], maps.copy():
        origin = rng.normal(size=samples.shape[1:])
        assert_array_equal(deviations(samples, origin), (samples - origin).swapaxes(0, 1))


def test_maps_give_the_textbook_result(rng):
    maps = rng.standard_normal((70, 61, 25, 25), np.float32)
    maps[:, 5, 0, 1] = 2
    with pytest.warns(UserWarning, match=r"at \(0, 1\) has rank 60 of 61"):
        model = Mahalanobis.from_moments(Moments(1).update(maps))
    distances = model.distance(maps)
    for h, w in (0, 0), (11, 7), (24, 24):
        centred = maps[..., h, w] - maps[..., h, w].mean(axis=0, dtype=float)
        squares = np.vecdot(centred, np.linalg.solve(np.cov(centred.T), centred.T).T)
        assert_allclose(distances[:, h, w] ** 2, squares, 1e-9)
    maps[66, 0, 3, 4] = np.inf
    for call in model.distance, Moments(1).update:
        with pytest.raises(ValueError, match="Row 66"):
            call(maps)


def test_a_fit_of_maps_holds_two_triangles_for_each_position_and_a_tile(rng, monkeypatch):
    monkeypatch.setattr("covgeo._linalg.packed._HUGE", np.inf)  # tracemalloc cannot see a mapping
    monkeypatch.setattr("covgeo._runtime.pool._requested", 1)
    maps = rng.standard_normal((12, 48, 40, 50), np.float32)
    Mahalanobis.from_moments(Moments(1).update(maps[..., :2]), ridge=0.01)
    tracemalloc.start()
    Mahalanobis.from_moments(Moments(1).update(maps), ridge=0.01)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.3 * (40 * 50) * (48 * 49) * 8
