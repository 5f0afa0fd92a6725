import tracemalloc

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


@pytest.mark.parametrize("target", ["identity", "diagonal"])
@pytest.mark.parametrize("estimator", PEERS)
def test_a_phase_for_each_channel_turns_the_matrix_and_changes_no_amount(estimator, target, epochs):
    phases = np.exp(1j * np.arange(6))[:, None]
    expected = phases * covariances(epochs, estimator, target=target) * phases.conj().T
    assert_allclose(covariances(phases * epochs, estimator, target=target), expected, atol=1e-12)


def test_complex_signals_give_numpys_hermitian_covariance(epochs):
    signals = epochs[..., :20] + 1j * epochs[..., 20:]
    found = covariances(signals, "unbiased")
    assert_array_equal(found, found.conj().mT)
    assert_allclose(found, [np.cov(each) for each in signals])


def test_complex_tensors_keep_their_dtype_and_have_gradients(epochs, device):
    import torch

    signals = torch.tensor(epochs[:1, :3, :8] + 1j * epochs[:1, :3, 8:16], device=device)
    assert covariances(signals.cfloat()).dtype == torch.complex64
    assert torch.autograd.gradcheck(lambda x: covariances(x, "lwf"), signals.requires_grad_())


def test_recordings_of_unequal_length_each_give_their_own(rng):
    recordings = [rng.standard_normal((3, times)) for times in (50, 80, 65)]
    assert_allclose(covariances(recordings, "unbiased"), [np.cov(each) for each in recordings])
    assert [len(each) for each in covariances(recordings, window=20)] == [2, 4, 3]
    recordings[2][1, 7] = np.inf
    with pytest.raises(ValueError, match=r"epochs\[2\]\[1, 7\] is infinite"):
        covariances(recordings)
    with pytest.raises(ValueError, match="with the same channels"):
        covariances([recordings[0], recordings[1][:2]])


@pytest.mark.parametrize("dtype", [float, np.float32, complex])
def test_matrices_are_not_taken_for_epochs(dtype, epochs):
    with pytest.raises(ValueError, match="Shrinkage"):
        covariances(1e-12 * covariances(epochs).astype(dtype), shrinkage=0.1)
    assert covariances(epochs[..., :6].astype(dtype), shrinkage=0.1).shape == (5, 6, 6)


@pytest.mark.filterwarnings("error")
def test_times_before_channels_are_refused_and_short_epochs_of_many_channels_are_not(rng):
    noise = rng.standard_normal((4, 150, 39))
    swapped, advice = noise.cumsum(axis=1)[..., :30], r"swapped.*np.swapaxes\(epochs, -1, -2\)"
    with pytest.raises(ValueError, match=advice):
        covariances(swapped, "oas")
    assert covariances(np.swapaxes(swapped, -1, -2), "oas").shape == (4, 30, 30)
    for squarer in noise, noise.cumsum(axis=1)[:, :45]:
        with pytest.raises(ValueError, match=advice):
            covariances(squarer, "oas")
    for short in noise.cumsum(axis=2), noise[:, :64, :32]:
        covariances(short, "oas")
    mne = pytest.importorskip("mne")
    told = mne.EpochsArray(swapped, mne.create_info(150, 100, "eeg"), verbose=False)
    assert covariances(told, "oas").shape == (4, 150, 150)


def test_many_boxes_that_span_several_strips_equal_numpy(rng):
    image = rng.random((330, 420))
    image[250:, 300:] = 0.5
    boxes = [[0, 0, 330, 420], [3, 100, 320, 110], [120, 127, 123, 130], [255, 305, 300, 400]]
    boxes += [[254, 302, 330, 420], [200, 0, 330, 3]]
    expected = [box_covariance(pixel_features(image), *box) for box in boxes]
    assert_allclose(region_covariances(image, boxes), expected, atol=1e-9)


@pytest.mark.parametrize(("boxes", "megabytes"), [([[5, 5, 40, 40]], 4), (None, 30)])
def test_a_large_image_takes_bounded_memory(boxes, megabytes, rng):
    image = rng.random((1600, 1600))
    tracemalloc.start()
    region_covariances(image, boxes)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < megabytes * 1e6
