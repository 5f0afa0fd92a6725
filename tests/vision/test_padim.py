import tracemalloc
from itertools import chain

import numpy as np
import pytest
import torch
from inspection_parts import SIZE, SPOT, extractor, parts, save_backbone, write
from scipy.ndimage import gaussian_filter, zoom
from scipy.spatial.distance import cdist

import covgeo
from covgeo.vision import PaDiM

GOOD, FLAWED = parts(40), parts(4, seed=1, flawed=True)
either_kind = pytest.mark.parametrize("pooled", [False, True])


def padim(backbone=None, **settings):
    return PaDiM(backbone or extractor(), **{"image_size": SIZE, "n_features": 8} | settings)


def assert_same(found, expected):
    assert found.count == expected.count
    np.testing.assert_allclose(found.good_scores, expected.good_scores, rtol=1e-9)
    np.testing.assert_allclose(found.anomaly_maps(FLAWED), expected.anomaly_maps(FLAWED), rtol=1e-9)


@either_kind
def test_maps_are_scipys_mahalanobis_distances_enlarged_and_blurred(pooled):
    model = padim(n_features=12, ridge=1e-6, pooled=pooled).fit(GOOD)
    mean, deviation = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    standard = (np.concatenate([FLAWED[:1], GOOD]) / 255 - mean) / deviation
    with torch.no_grad():
        features = extractor().eval().double()(torch.tensor(standard).permute(0, 3, 1, 2))
    tested, *_ = features = features.permute(0, 2, 3, 1).numpy()
    grid = np.empty((8, 8))
    for position in np.ndindex(8, 8):
        rows = features[1:].reshape(-1, 12) if pooled else features[1:, *position]
        precision = np.linalg.inv(np.cov(rows.T) + model._ridge * np.eye(12))
        grid[position] = cdist(
            [tested[position]], [rows.mean(0)], "mahalanobis", VI=precision
        ).item()
    expected = gaussian_filter(zoom(grid, 8, order=1, mode="nearest", grid_mode=True), 1)
    np.testing.assert_allclose(model.anomaly_maps(FLAWED[0])[0], expected, rtol=1e-4)


@either_kind
def test_a_flaw_is_rejected_and_located(pooled):
    found = list(padim(pooled=pooled).fit(GOOD).inspect(FLAWED))
    assert [each.defective for each in found] == [True] * 4
    assert all(each.anomaly_map[SPOT].max() == each.score for each in found)


@either_kind
@pytest.mark.parametrize("count", [4, 20])
def test_held_out_scores_equal_those_of_real_refits(pooled, count):
    images, settings = (
        GOOD[:count],
        {"pooled": pooled, "false_alarm_rate": 0.3, "group_repeats": False},
    )
    refits = [
        padim(**settings).fit(np.delete(images, i, axis=0)).score(images[i]) for i in range(count)
    ]
    found = padim(**settings).fit(images).good_scores
    np.testing.assert_allclose(found, np.sort(np.ravel(refits)), rtol=1e-9)


def shots(images, counts):
    """Each image several times with a little sensor noise, and which image each shot shows."""
    shown = np.repeat(np.arange(len(images)), counts)
    noise = np.random.default_rng(0).integers(0, 2, images[shown].shape, np.uint8)
    return images[shown] + noise, shown


@either_kind
def test_shots_of_one_part_are_held_out_together_as_in_real_refits(pooled):
    images, shown = shots(GOOD[:12], [1, 2, 3, 4] * 3)
    refits = [
        padim(pooled=pooled).fit(images[shown != part]).score(images[shown == part])
        for part in range(12)
    ]
    found = padim(pooled=pooled).fit(images).good_scores
    np.testing.assert_allclose(found, np.sort(np.concatenate(refits)), rtol=1e-9)


def test_repeated_shots_are_reported_and_do_not_raise_the_false_alarms(caplog):
    images, new = shots(GOOD[:20], 3)[0], parts(100, seed=9)
    grouped, alone = (padim(ridge=1e-4, group_repeats=each).fit(images) for each in (True, False))
    assert "60 of 60 good images look like repeated shots" in caplog.text
    assert np.mean(grouped.score(new) > grouped.threshold) < 0.1
    assert np.mean(alone.score(new) > alone.threshold) > 0.9


@either_kind
@pytest.mark.parametrize("group_repeats", [False, True])
def test_exact_copies_are_held_out_together_however_many(pooled, group_repeats):
    shown = np.repeat(np.arange(5), [1, 2, 4, 10, 30])
    settings = {"pooled": pooled, "group_repeats": group_repeats, "false_alarm_rate": 0.2}
    refits = [padim(**settings).fit(GOOD[shown[shown != i]]).score(GOOD[i]) for i in range(5)]
    found = padim(**settings).fit(GOOD[shown]).good_scores
    np.testing.assert_allclose(found, np.sort(np.ravel(refits)), rtol=1e-9)


@pytest.mark.filterwarnings("ignore:The good images differ in their layout")
def test_variants_of_a_product_are_not_taken_for_repeated_shots():
    images = np.concatenate([np.roll(GOOD[n::4], 8 * n, axis=1) for n in range(4)])
    assert_same(padim().fit(images), padim(group_repeats=False).fit(images))


@pytest.mark.parametrize(("count", "at_least"), [(19, 0.01), (99, 0.14)])
@pytest.mark.slow
def test_new_good_parts_are_rejected_at_the_chosen_rate_or_less(count, at_least):
    """With 19 images for 12 features, a fit to 18 is much the worse, so the threshold errs high."""
    models = [padim(n_features=12, ridge=1e-4, false_alarm_rate=0.2) for _ in range(8)]
    rejected = [
        model.fit(parts(count, seed)).score(parts(60, 100 + seed)) > model.threshold
        for seed, model in enumerate(models)
    ]
    assert at_least < np.mean(rejected) < 0.26  # 0.06 is 2.6 standard errors


@either_kind
@pytest.mark.slow
def test_adding_and_merging_equal_one_fit_even_past_the_sample(pooled):
    images = parts(260)
    whole = padim(pooled=pooled).fit(images)
    first, second = padim(pooled=pooled).fit(images[:230]), padim(pooled=pooled).fit(images[230:])
    before = first.threshold
    assert len(whole.good_scores) == 200
    assert_same(second + first, whole)
    assert_same(padim(pooled=pooled) + whole, whole)
    assert (first.count, first.threshold) == (230, before)
    assert_same(first.partial_fit(images[230]).partial_fit(iter(images[231:])), whole)


def test_fit_forgets_earlier_images():
    assert_same(padim().fit(parts(25, seed=5)).fit(GOOD), padim().fit(GOOD))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"random_state": 1}, "random_state is 0 and 1"),
        ({"pooled": True}, "pooled is False and True"),
        ({"image_size": 32}, "image_size is 64 and 32"),
        ({"backbone": extractor(seed=1)}, "compute different features"),
    ],
)
def test_models_of_different_features_do_not_merge(other, message):
    with pytest.raises(ValueError, match=message):
        padim().fit(GOOD[:20]) + padim(**other).fit(GOOD[20:])


def test_an_image_scores_the_same_alone_or_in_any_batch():
    model = padim().fit(GOOD)
    alone = [model.score(image).item() for image in FLAWED]
    assert model.score(chain(GOOD[:7], FLAWED[::-1]))[:6:-1].tolist() == alone
    assert model.anomaly_maps([]).shape == (0, SIZE, SIZE)


def test_the_callers_module_is_neither_changed_nor_followed():
    model = padim(network := extractor()).fit(GOOD)
    before = model.score(FLAWED)
    assert network.training
    torch.nn.init.zeros_(network[0].weight)
    np.testing.assert_array_equal(model.score(FLAWED), before)


def test_scores_do_not_depend_on_the_units_of_the_features():
    network = extractor().eval()
    tiny = padim(lambda pixels: {"only": network(pixels) * 2.0**-30}).fit(GOOD)
    assert_same(tiny, padim().fit(GOOD))


def test_the_backbone_runs_on_the_device(device):
    found = padim(device=device).fit(GOOD).score(FLAWED)
    np.testing.assert_allclose(found, padim().fit(GOOD).score(FLAWED), rtol=1e-2)


@either_kind
def test_a_loaded_model_scores_the_same_and_goes_on_learning(tmp_path, monkeypatch, pooled):
    monkeypatch.chdir(save_backbone(tmp_path / "net").parent)
    model = padim("net", pooled=pooled).fit(GOOD[:20])
    covgeo.save(model, tmp_path / "model")
    monkeypatch.chdir(tmp_path / "net")
    loaded = covgeo.load(tmp_path / "model")
    assert loaded.threshold == model.threshold
    np.testing.assert_array_equal(loaded.score(FLAWED), model.score(FLAWED))
    assert_same(loaded.partial_fit(GOOD[20:]), model.partial_fit(GOOD[20:]))


def test_a_loaded_model_takes_only_the_extractor_that_it_was_fitted_with(tmp_path):
    covgeo.save(model := padim().fit(GOOD), tmp_path / "model")
    loaded = covgeo.load(tmp_path / "model")
    with pytest.raises(ValueError, match=r"set model\.backbone"):
        loaded.score(FLAWED)
    loaded.backbone = extractor(seed=1)
    with pytest.raises(ValueError, match="does not repeat the features"):
        loaded.score(FLAWED)
    loaded.backbone = extractor()
    assert_same(loaded, model)


def test_the_projection_of_a_seed_never_changes():
    """Or models from two versions would not merge. SHAKE-128 of "projection 0" starts so."""
    column = np.array(list(bytes.fromhex("7d05821e353c3199e9c8672d"))) - 127.5
    model = padim(n_features=1).fit(GOOD)
    np.testing.assert_allclose(model._space.projection[:, 0], column / np.linalg.norm(column), 1e-6)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_images():
    def peak(count):
        images = (GOOD[0] + np.uint8([seed % 31, seed // 31, 0]) for seed in range(count))
        tracemalloc.start()
        padim(lambda pixels: pixels[..., ::2, ::2]).partial_fit(images)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    peak(40)
    assert peak(600) < 1.1 * peak(300)


def test_too_few_images_for_the_rate_warn_and_give_the_highest_score():
    with pytest.warns(UserWarning, match=r"18 good images are too few .* 5%.* to 19"):
        model = padim().fit(GOOD[:18])
    assert model.partial_fit(GOOD[18]).threshold == model.good_scores[-1]
    model.false_alarm_rate = 0.15
    assert model.threshold == model.good_scores[-3]


def test_a_low_rate_keeps_enough_images_for_itself():
    assert len(padim(false_alarm_rate=0.004).fit(parts(260)).good_scores) == 260


def test_a_corrupt_file_is_named_and_the_rest_are_used(tmp_path):
    (write(tmp_path, GOOD) / "broken.png").write_text("not an image")
    with pytest.warns(UserWarning, match=r"broken\.png"):
        model = padim().fit(tmp_path)
    assert_same(model, padim().fit(GOOD))
    with pytest.warns(UserWarning, match=r"broken\.png"):
        *_, last = model.inspect(tmp_path)
    assert (last.source.name, last.score, last.defective) == ("broken.png", np.inf, True)
    with pytest.raises(ValueError, match=r"broken\.png"):
        model.score(tmp_path)


def test_a_fit_that_fails_leaves_the_model_as_it_was():
    model = padim().fit(GOOD)
    with pytest.raises(ValueError, match=r"at least 3 different good images .* has 1"):
        model.fit(GOOD[[0] * 30])
    with pytest.raises(ValueError, match="Pixels must be"):
        model.partial_fit([*parts(60, seed=2), GOOD[0] * 1.0])
    assert_same(model, padim().fit(GOOD))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"false_alarm_rate": 5}, "5% is 0.05"),
        ({"ridge": 0}, "ridge"),
        ({"image_size": 100_000}, "image_size"),
        ({"n_features": 0}, "n_features"),
        ({"layers": [1]}, "named backbones"),
        ({"device": "gpu"}, "device 'gpu'"),
        ({"backbone": lambda x: x.flatten(1)}, r"returned \[\(1, 12288\)\]"),
        ({"backbone": lambda x: x / 0}, "NaN or infinity"),
        ({"backbone": lambda x: x * 0}, "zeros"),
        ({"backbone": torch.rand_like}, "nothing random"),
    ],
)
def test_bad_settings_are_explained(settings, message):
    with pytest.raises(ValueError, match=message):
        padim(**settings).fit(GOOD)
