import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import in_units
from sklearn import covariance as peer

from covgeo.covariance import covariances, region_covariances

PEERS = {
    "sample": peer.empirical_covariance,
    "cov": lambda samples: np.cov(samples.T),
    "lwf": lambda samples: peer.ledoit_wolf(samples)[0],
    "oas": lambda samples: peer.oas(samples)[0],
}


@pytest.fixture
def epochs(rng):
    return rng.standard_normal((6, 6)) @ rng.standard_normal((5, 6, 40))


@pytest.mark.parametrize("estimator", PEERS)
@pytest.mark.parametrize("times", [4, 40])
def test_each_estimator_equals_its_peer_in_any_unit(estimator, times, epochs):
    expected = np.array([PEERS[estimator](epoch.T) for epoch in epochs[..., :times]])
    for unit in 1, 1e-13:
        found = covariances(unit * epochs[..., :times], estimator)
        assert_array_equal(found, found.mT)
        assert_allclose(found / unit**2, expected, atol=1e-12)


def test_fixed_shrinkage_equals_scikit_learn(epochs):
    expected = peer.shrunk_covariance(covariances(epochs), 0.2)
    assert_allclose(covariances(epochs, shrinkage=0.2), expected)


@pytest.mark.parametrize("estimator", PEERS)
def test_the_diagonal_target_follows_each_channels_units(estimator, epochs):
    units, settings = np.geomspace(1e-13, 1, 6), {"shrinkage": 0.1, "target": "diagonal"}
    expected = in_units(covariances(epochs, estimator, **settings), units**2)
    assert_allclose(covariances(epochs * units[:, None], estimator, **settings), expected)


def test_windows_are_the_covariances_of_their_stretches(rng):
    epochs = rng.standard_normal((3, 8, 3000))
    expected = [covariances(epochs[..., start : start + 500]) for start in range(0, 2501, 70)]
    assert_allclose(covariances(epochs, window=500, step=70), np.stack(expected, axis=1))
    assert covariances(epochs[0], window=700).shape == (4, 8, 8)


def test_integers_and_a_large_offset_lose_nothing(rng):
    counts = rng.integers(-30000, 30000, (2, 3, 50)).astype(np.int16)
    assert_allclose(covariances(counts), covariances(counts + 1e12), rtol=1e-13)


def pixel_features(image):
    grey = image.reshape(*image.shape[:2], -1).mean(axis=2)
    (y, x), (iy, ix) = np.indices(grey.shape), np.gradient(grey)
    ixx, iyy = np.gradient(ix)[1], np.gradient(iy)[0]
    return np.dstack([x, y, image, ix, iy, abs(ix), abs(iy), abs(ixx), abs(iyy), np.hypot(ix, iy)])


def box_covariance(features, top, left, bottom, right):
    return np.cov(features[top:bottom, left:right].reshape(-1, features.shape[-1]).T)


@pytest.mark.parametrize("shape", [(150, 300), (150, 300, 3)])
def test_whole_images_boxes_and_grids_equal_numpy(shape, rng):
    images = rng.integers(256, size=(2, *shape), dtype=np.uint8)
    features = pixel_features(images[1].astype(float))
    assert_allclose(region_covariances(images)[1], box_covariance(features, 0, 0, 150, 300))
    boxes = [[0, 0, 150, 300], [140, 290, 143, 300], [5, 120, 60, 140]]
    expected = [box_covariance(features, *box) for box in boxes]
    assert_allclose(region_covariances(images, boxes)[1], expected, atol=1e-8)
    grid = region_covariances(images, size=(8, 12), step=(20, 30))
    assert grid.shape[:3] == (2, 8, 10)
    assert_allclose(grid[1, 7, 9], box_covariance(features, 140, 270, 148, 282), atol=1e-8)


def test_a_flat_region_has_exactly_no_variance(rng):
    image = rng.random((60, 60))
    image[30:, 30:] = 0.3
    assert_array_equal(region_covariances(image, [[0, 0, 60, 60], [40, 40, 50, 50]])[1, 2:], 0)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: covariances(np.ones((2, 3, 1))), "two times"),
        (lambda: covariances([[[1, 2], [3, np.nan]]]), r"epochs\[0, 1, 1\] is NaN"),
        (lambda: covariances([[1e200, -1e200]]), "range"),
        (lambda: covariances(np.eye(3), "mcd"), "Unknown estimator"),
        (lambda: covariances(np.eye(3), shrinkage=2), "from 0 to 1"),
        (lambda: covariances(np.eye(3), window=4), "window"),
        (lambda: covariances(np.eye(3), step=2), "needs a window"),
        (lambda: region_covariances(np.ones((9, 9, 3))), "one colour image"),
        (lambda: region_covariances(np.ones((9, 9)), [[0, 0, 10, 5]]), "Box 0"),
        (lambda: region_covariances(np.ones((9, 9)), [[5, 5, 2, 2]]), "Box 0"),
        (lambda: region_covariances(np.ones((9, 9)), size=10), "must fit"),
        (lambda: region_covariances(np.full((9, 9), np.inf)), r"images\[0, 0\] is infinite"),
    ],
)
def test_bad_signals_and_regions_are_explained(call, words):
    with pytest.raises(ValueError, match=words):
        call()
