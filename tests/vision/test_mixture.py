import tracemalloc

import numpy as np
import pytest
import torch
from inspection_parts import SIZE, SPOT, extractor, loose_parts, parts
from scipy.spatial.distance import cdist

import covgeo
from covgeo.vision import PaDiM, PatchMixture
from covgeo.vision._local_gaussians import LocalGaussians, _k_means, folds

GOOD, FLAWED = loose_parts(30), loose_parts(4, seed=1, flawed=True)


def mixture(backbone=None, **settings):
    return PatchMixture(backbone or extractor(), **{"image_size": SIZE, "n_features": 8} | settings)


def assert_same(found, expected):
    assert found.count == expected.count
    np.testing.assert_array_equal(found.good_scores, expected.good_scores)
    np.testing.assert_array_equal(found.anomaly_maps(FLAWED), expected.anomaly_maps(FLAWED))


def test_a_distance_is_scipys_least_mahalanobis_distance_from_the_three_nearest_cells(rng):
    tested, *images = rng.standard_normal((41, 10, 10, 4)) ** 3 @ rng.standard_normal((4, 4))
    patches, tested = np.reshape(images, (-1, 4)), tested.reshape(-1, 4)
    labels = cdist(patches, _k_means(patches, 0)).argmin(axis=1)
    cells = [patches[labels == label] for label in np.unique(labels)]
    means = np.array([cell.mean(axis=0) for cell in cells])
    scatters = [len(cell) * np.cov(cell.T, ddof=0) for cell in cells]
    within = sum(scatters) / (len(patches) - len(cells))
    distances = []
    for cell, mean, scatter in zip(cells, means, scatters, strict=True):
        covariance = (scatter + 400 * within) / (len(cell) + 399) + 0.01 * np.eye(4)
        spread = np.sqrt((np.trace(scatter) / np.trace(within) + 10) / (len(cell) + 9))
        covariance /= spread.clip(0.8, 1.25)
        distances.append(cdist(tested, [mean], "mahalanobis", VI=np.linalg.inv(covariance)))
    nearest = cdist(tested, means).argsort(axis=1)[:, :3]
    expected = np.take_along_axis(np.hstack(distances), nearest, axis=1).min(axis=1)
    np.testing.assert_allclose(
        LocalGaussians.of(patches.reshape(40, 100, 4), 0.01, 0).distances(tested),
        expected,
        rtol=1e-5,
    )


def test_a_score_is_the_top_hundredth_less_the_median_and_the_peak_of_the_map():
    model = mixture(torch.nn.AvgPool2d(2)).partial_fit(GOOD[:3])
    distances = model._scorer.distances(model._features(model._framing.pixels(GOOD[0])))
    expected = np.sort(distances, axis=None)[-11:].mean() - np.median(distances)  # of 1,024
    assert model.score(GOOD[0]) == model.anomaly_maps(GOOD[0]).max() == pytest.approx(expected)


def test_more_tiles_do_not_drown_a_speck():
    model = mixture(torch.nn.AvgPool2d(2), image_size=16, tiles=(4, 4)).partial_fit(parts(4))
    (specked,) = parts(1, seed=1)
    specked[2:4, 2:4] = 255, 0, 0
    distances = model._scorer.distances(model._features(model._framing.pixels(specked)))
    assert model.score(specked) > 0.9 * distances.max()


def test_a_part_that_is_evenly_wrong_all_over_is_rejected():
    model = mixture(torch.nn.AvgPool2d(8)).fit(GOOD)
    assert model.score(np.full((SIZE, SIZE, 3), (200, 90, 90), np.uint8)) > model.threshold


def test_shots_of_one_part_are_never_scored_by_cells_that_saw_another_of_them():
    groups = [[0, 6], [1], [2], [3], [4], [5], [6]]  # 7 is left out, and 5 shares the first fold
    first, *others = folds(groups, 8)
    assert first == ([1, 2, 3, 4], [0, 5, 6])
    assert [tested for _, tested in others] == [[1], [2], [3], [4]]
    assert others[1][0] == [0, 1, 3, 4, 5, 6]


def bars(angles, seed, spotted=False):
    y, x = np.mgrid[:SIZE, :SIZE] - (SIZE - 1) / 2
    along = (x + 1j * y) * np.exp(1j * np.radians(angles))[:, None, None]
    bar = (8 - abs(along.imag)).clip(0, 1) * (24 - abs(along.real)).clip(0, 1)
    noise = np.random.default_rng(seed).normal(0, 0.03, bar.shape)
    return np.where(spotted & (abs(along - 8) < 5), 1, 0.2 + 0.3 * bar + noise)


@pytest.mark.slow
def test_rotations_pass_parts_at_angles_that_were_never_seen(tmp_path):
    good, angles = bars(np.linspace(-20, 20, 19), 0), np.arange(70, 115, 5)
    plain, turned = (
        mixture(rotations=each, n_features=12, group_repeats=False).fit(good)
        for each in (False, True)
    )
    covgeo.save(turned, tmp_path / "model")
    loaded = covgeo.load(tmp_path / "model")
    loaded.backbone = extractor()
    assert (plain.score(bars(angles, 1)) > plain.threshold).mean() > 0.5
    assert (loaded.score(bars(angles, 1)) > loaded.threshold).sum() <= 2
    assert (loaded.score(bars(angles, 1, spotted=True)) > loaded.threshold).sum() >= 7
    assert_same(loaded.partial_fit(GOOD[:1]), turned.partial_fit(GOOD[:1]))


def test_only_25_images_are_turned_and_merging_picks_the_same_ones():
    calls = []

    def network(pixels):
        calls.append(None)
        return torch.nn.functional.avg_pool2d(pixels, 8)

    whole = mixture(network, image_size=32, rotations=True).partial_fit(GOOD)
    assert len(calls) == 2 + 30 + 25 * 7  # the test card comes first, twice
    halves = [mixture(network, image_size=32, rotations=True) for _ in range(2)]
    assert_same(halves[0].partial_fit(GOOD[:27]) + halves[1].partial_fit(GOOD[27:]), whole)


def test_flaws_are_found_and_located_wherever_the_part_lies():
    model, fixed = mixture().fit(GOOD), parts(1, seed=2, flawed=True)
    assert all(each.defective for each in model.inspect(FLAWED))
    assert model.anomaly_maps(fixed)[0][SPOT].max() == model.score(fixed)


@pytest.mark.slow
def test_new_good_parts_are_rejected_at_the_chosen_rate_or_less():
    """Refits to 31 of 39 images are the worse for it, so the threshold errs high: 8% for 20%."""
    rejected = []
    for seed in range(6):
        model = mixture(false_alarm_rate=0.2, group_repeats=False)
        model.partial_fit(loose_parts(39, seed))
        rejected.append(model.score(loose_parts(40, 100 + seed)) > model.threshold)
    assert 0.02 < np.mean(rejected) <= 0.2


@pytest.mark.slow
def test_adding_and_merging_equal_one_fit_even_past_the_sample():
    images = loose_parts(230)
    whole, first, second = (
        mixture(image_size=24).partial_fit(x) for x in (images, images[:210], images[210:])
    )
    assert len(whole.good_scores) == 200
    assert_same(second + first, whole)
    assert_same(first.partial_fit(images[210:]), whole)


def test_the_two_scorers_do_not_merge():
    with pytest.raises(TypeError):
        mixture() + PaDiM(extractor(), image_size=SIZE, n_features=8)


@pytest.mark.parametrize("count", [1, 30])
def test_a_loaded_model_scores_the_same_and_goes_on_learning(tmp_path, count):
    covgeo.save(model := mixture().partial_fit(GOOD[:count]), tmp_path / "model")
    loaded = covgeo.load(tmp_path / "model")
    loaded.backbone = extractor()
    if count > 1:
        assert_same(loaded, model)
    assert_same(loaded.partial_fit(parts(5)), model.partial_fit(parts(5)))


@pytest.mark.parametrize("unit", [2.0**-30, 2.0**30])
def test_scores_do_not_depend_on_the_units_of_the_features(unit):
    network = extractor().eval()
    scaled = mixture(lambda pixels: network(pixels) * unit).partial_fit(GOOD)
    assert_same(scaled, mixture().partial_fit(GOOD))


def test_flat_images_with_fewer_kinds_of_patch_than_cells_are_learned():
    flat = np.full((3, SIZE, SIZE), [[[100]], [[101]], [[102]]], np.uint8)
    model = mixture(false_alarm_rate=0.25).fit(flat)
    assert [each.defective for each in model.inspect([flat[1], FLAWED[0]])] == [False, True]


@pytest.mark.slow
def test_memory_does_not_grow_with_the_images():
    def peak(count):
        images = (GOOD[0] + np.uint8([seed % 31, seed // 31, 0]) for seed in range(count))
        tracemalloc.start()
        mixture(lambda pixels: pixels[..., ::2, ::2], image_size=32).partial_fit(images)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak(500) < 1.1 * peak(270)
