"""What both scorers share: the review of a fit, regions, defects and precision."""

import warnings
from contextlib import nullcontext

import numpy as np
import pytest
from inspection_parts import SIZE, SPOT, extractor, loose_parts, parts

import covgeo
from covgeo.vision import PaDiM, PatchMixture
from covgeo.vision._alignment import check_alignment, thumbnail
from covgeo.vision._defects import Levels
from covgeo.vision._images import find_images, read_image, resized
from covgeo.vision._inspector import HeldOut
from covgeo.vision._threshold import FAR, far_out, trade_offs, with_stand_ins

GOOD = parts(24)


@pytest.fixture(params=[PaDiM, PatchMixture])
def inspector(request):
    def make(backbone=None, **settings):
        return request.param(backbone or extractor(), **{"image_size": SIZE} | settings)

    return make


def test_odd_images_are_named_and_the_model_is_that_of_a_fit_without_them(inspector):
    odd = parts(3, seed=1)
    for number, image in enumerate(odd):
        image[16 * number : 16 * number + 16, 24:40] = 255 * np.eye(3)[number]
    with pytest.warns(UserWarning, match=r"Left out 3 of the good images.*images\[25\]"):
        model = inspector().fit([*GOOD, *odd, odd[0]])
    clean = inspector().fit(GOOD)
    names = {name.replace("27", "24") for name, _ in model.left_out}  # 27 is a copy
    assert names == {"images[24]", "images[25]", "images[26]"}
    np.testing.assert_allclose(model.good_scores, clean.good_scores, rtol=1e-6)
    np.testing.assert_allclose(model.anomaly_maps(odd), clean.anomaly_maps(odd), rtol=1e-6)
    assert inspector(keep_far_out=True).fit([*GOOD, *odd]).threshold > 2 * clean.threshold


@pytest.mark.parametrize(("kind", "draw"), [(PaDiM, parts), (PatchMixture, loose_parts)])
def test_like_defects_in_two_merged_models_do_not_hide_each_other(kind, draw):
    images = [*draw(37), *draw(3, seed=1, flawed=True)]
    halves = (kind(extractor(), image_size=SIZE).partial_fit(images[each::2]) for each in (0, 1))
    with pytest.warns(UserWarning, match="Left out 3"):
        model = next(halves) + next(halves)
        assert (model.score(draw(5, seed=2, flawed=True)) > model.threshold).all()


def test_defects_that_the_first_screening_misses_do_not_stay_hidden(monkeypatch):
    def held_out(self, groups, without):
        """The first three images are cracked, and a learned crack hides most of another."""
        learned = {0, 1, 2} - set(without)
        cracks = {place: 1.35 if learned - {place} else 5.0 for place in range(3)}
        return HeldOut({place: cracks.get(place, 1 + place / 1000) for place, *_ in groups})

    monkeypatch.setattr(PatchMixture, "_held_out", held_out)
    monkeypatch.setattr(PatchMixture, "_suspects", lambda *_: [0])
    with pytest.warns(UserWarning, match="Left out 3"):
        assert PatchMixture(extractor(), image_size=SIZE).fit(GOOD).threshold < 1.1


@pytest.mark.parametrize(("spread", "limit"), [(0.01, 1.4), (0.2, np.exp(4.5 * 0.1 * 1.4826))])
def test_far_out_is_four_and_a_half_robust_deviations_and_at_least_1_4_medians(spread, limit):
    scores = [*np.exp(np.linspace(-spread, spread, 999)), 0.97 * limit, 1.03 * limit]
    assert far_out(dict(enumerate(scores)), FAR) == [1000]


def test_over_a_fifth_of_the_images_are_a_variant_and_not_strays():
    assert len(far_out(dict(enumerate([1] * 16 + [9] * 4)), FAR)) == 4
    assert far_out(dict(enumerate([1] * 15 + [9] * 5)), FAR) == []


def test_a_wide_gap_sets_images_apart_however_varied_the_rest_are():
    scores = [*np.geomspace(1, 10, 30), 17, 18]
    assert far_out(dict(enumerate(scores)), FAR) == [31, 30]


def test_two_in_three_images_left_out_count_unless_a_gap_parts_them_from_the_rest():
    kept = [*np.linspace(1, 2, 40)]
    assert list(with_stand_ins(kept, [3, 3.5, 4, 40, 41])) == [*kept, 2.2, 2.2]
    assert list(with_stand_ins(kept, [4, 4.1])) == kept


def test_no_threshold_does_better_on_both_counts_than_one_that_is_offered(rng):
    good, flawed = rng.lognormal(0, 0.3, 15), rng.lognormal(0.5, 0.3, 15)
    every = {(sum(flawed <= each), sum(good > each)) for each in [0, *good, *flawed]}
    best = {a for a in every if not any(b != a and b[0] <= a[0] and b[1] <= a[1] for b in every)}
    offered = [row for row in trade_offs(good, flawed, 99) if row[0] != 99]
    assert {(sum(flawed <= each), sum(good > each)) for each, *_ in offered} == best
    assert {row[1:] for row in offered} == best


def test_a_chosen_threshold_is_saved_and_holds_until_the_rate_is_set(inspector, tmp_path):
    model = inspector().fit(GOOD)
    fitted, model.threshold = model.threshold, 123
    covgeo.save(model, tmp_path / "model")
    loaded = covgeo.load(tmp_path / "model")
    assert loaded.threshold == 123
    loaded.false_alarm_rate = 0.05
    assert loaded.threshold == fitted


def test_nothing_under_the_mask_moves_a_score_and_the_model_keeps_it(inspector, tmp_path, rng):
    y, x = np.mgrid[:SIZE, :SIZE]
    mask = y > x + 20
    covgeo.save(inspector(ignore=mask).fit(GOOD), tmp_path / "model")
    model = covgeo.load(tmp_path / "model")
    model.backbone = extractor()
    cluttered = np.where(mask[..., None], rng.integers(0, 256, GOOD[0].shape, np.uint8), GOOD[0])
    (anomaly_map,) = model.anomaly_maps(cluttered)
    np.testing.assert_array_equal(anomaly_map, model.anomaly_maps(GOOD[0])[0])
    np.testing.assert_array_equal(anomaly_map == 0, mask)
    assert model.defects(parts(1, seed=1, flawed=True)[0])
    with pytest.raises(ValueError, match="ignore is a mask over"):
        model + inspector(ignore=~mask).partial_fit(GOOD)


def test_tiles_are_put_together_in_their_places(inspector):
    """The network looks at patches alone, so tiles are the same as a larger image."""
    tiled = inspector(image_size=(32, 16), tiles=(2, 4)).fit(GOOD)
    np.testing.assert_allclose(
        tiled._encoder()(GOOD[0] / np.float32(255)),
        inspector().partial_fit(GOOD[:1])._encoder()(GOOD[0] / np.float32(255)),
        atol=1e-5,
    )
    (worst, *_) = tiled.defects(parts(1, seed=1, flawed=True)[0])
    assert worst.left <= SPOT[1].start < SPOT[1].stop <= worst.left + worst.width
    assert worst.top <= SPOT[0].start < SPOT[0].stop <= worst.top + worst.height


def test_12_bits_in_16_are_scaled_up_and_a_brighter_image_stops_the_fit(inspector):
    twelve = np.rint(GOOD * (4095 / 255)).astype(np.uint16)
    model = inspector().fit(twelve)
    np.testing.assert_allclose(model.score(twelve[:3]), model.score(GOOD[:3]), rtol=0.02)
    with pytest.raises(ValueError, match="bits=16"):
        inspector().fit([*twelve, GOOD[0] * np.uint16(257)])


def test_a_clean_aligned_set_gets_no_warning(inspector):
    with warnings.catch_warnings(action="error", category=UserWarning):
        inspector().fit(GOOD)


def test_padim_refuses_parts_that_are_not_aligned_and_keeps_its_earlier_fit():
    model = PaDiM(extractor(), image_size=SIZE).fit(GOOD)
    threshold, loose = model.threshold, loose_parts(20)
    with pytest.raises(ValueError, match=r"not aligned.*PatchMixture.*pooled=True"):
        model.fit(loose)
    assert (model.count, model.threshold) == (len(GOOD), threshold)
    with pytest.raises(ValueError, match="not aligned"):
        PaDiM(extractor(), image_size=SIZE).partial_fit(loose).score(GOOD[0])
    pooled = PaDiM(extractor(), image_size=SIZE, pooled=True).fit(loose)
    assert pooled.score(loose_parts(1, seed=1, flawed=True)) > pooled.threshold


@pytest.mark.parametrize(
    ("name", "most", "outcome"),
    [
        ("bottle", 0, nullcontext()),
        ("bottle", 2, nullcontext()),
        ("bottle", 12, pytest.raises(ValueError, match="not aligned")),
        ("screw", 0, pytest.raises(ValueError, match="not aligned")),
        ("kolektor", 0, pytest.warns(UserWarning, match="texture")),
        ("magnetic_tile", 0, pytest.warns(UserWarning, match="texture")),
    ],
)
def test_real_parts_are_told_aligned_loose_or_textures(data, rng, name, most, outcome):
    paths = rng.permutation(find_images(data / "images" / name / "train"))[:20]
    images = (resized(read_image(path), 256, 256) for path in paths)
    moved = [np.roll(image, rng.integers(-most, most + 1, 2), (0, 1)) for image in images]
    with warnings.catch_warnings(action="error"), outcome:
        check_alignment(list(map(thumbnail, moved)))


def test_a_region_gives_the_model_of_the_cut_images_and_boxes_in_the_whole_one(inspector):
    model = inspector(region=(32, 4, 32, 48), image_size=(48, 32)).partial_fit(GOOD)
    cut = inspector(image_size=(48, 32)).partial_fit(GOOD[:, 4:52, 32:])
    (flawed,) = parts(1, seed=1, flawed=True)
    flawed[:, :32] = 0
    np.testing.assert_array_equal(model.anomaly_maps(flawed), cut.anomaly_maps(flawed[4:52, 32:]))
    (whole,), (inner,) = model.defects(flawed), cut.defects(flawed[4:52, 32:])
    assert whole == inner._replace(left=inner.left + 32, top=inner.top + 4)
    assert whole.left <= 40 < 52 <= whole.left + whole.width
    assert model.defects(GOOD[0]) == []
    with pytest.raises(ValueError, match="region reaches to 64 and 52"):
        model.score(flawed[:50])


def test_defects_are_the_connected_areas_above_the_threshold_worst_first():
    levels = np.zeros((6, 9), np.float32)
    levels[0, 0] = levels[1, 1] = 2
    levels[3:5, 5:8] = 3
    assert Levels(levels, (6, 9), None, 1).defects() == [(5, 3, 3, 2, 6, 3), (0, 0, 2, 2, 2, 2)]
    assert Levels(levels, (6, 9), None, 3).defects() == []
    assert len(Levels(levels, (2, 3), None, 2.9).defects()) == 1  # resampling lowers the peak


def test_a_defect_in_a_very_large_image_is_measured_in_its_own_pixels():
    levels = np.zeros((10, 10))
    levels[7:, 2:4] = 2
    (defect,) = Levels(levels, (5001, 7001), None, 1).defects()
    np.testing.assert_allclose(defect[:4], [1400, 3500, 1400, 1500], atol=4)
    assert defect.top + defect.height == 5001


def test_bfloat16_is_used_stored_and_not_merged_with_float32(inspector, tmp_path):
    half, full = (inspector(precision=each).partial_fit(GOOD) for each in ("bfloat16", "float32"))
    flawed = parts(3, seed=1, flawed=True)
    covgeo.save(half, tmp_path / "model")
    loaded = covgeo.load(tmp_path / "model")
    loaded.backbone = extractor()
    np.testing.assert_array_equal(loaded.score(flawed), half.score(flawed))
    assert 0 < np.abs(half.score(flawed) / full.score(flawed) - 1).max() < 0.1
    with pytest.raises(ValueError, match="precision is bfloat16 and float32"):
        loaded + full


def test_a_square_is_the_same_setting_however_it_is_written(inspector):
    first, second = (inspector(image_size=size).partial_fit(GOOD[:2]) for size in (32, [32, 32]))
    assert (first + second).count == 4


@pytest.mark.parametrize(
    "settings",
    [
        {"precision": "int8"},
        {"region": (1, 2, 3)},
        {"image_size": (64, 8)},
        {"tiles": (9, 9)},
        {"bits": 20},
    ],
)
def test_bad_settings_are_named(inspector, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        inspector(**settings)
