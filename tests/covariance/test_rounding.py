"""A direction that holds only the rounding of the samples is no signal, whatever comes next."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.covariance import oas
from sklearn.pipeline import make_pipeline

from covgeo import NotPositiveDefiniteError, spd
from covgeo._arrays.coercion import precision
from covgeo.covariance import covariances, cross_spectra, region_covariances
from covgeo.covariance._rounding import bound_where_in_doubt, lost_part
from covgeo.covariance._signals import moments
from covgeo.estimators import Covariances, Delays, ERPCovariances, FilterBank, XdawnCovariances

LABELS = np.arange(12) % 2
OFFSETS = np.array([1.3, -0.4, 0.8, -2.0, 0.1, 1.1, -0.9, 0.5])[:, None]
MAINS = np.sin(np.arange(400))


def referenced(epochs):
    return epochs - epochs.mean(axis=1, keepdims=True)


def single(values):
    return values.astype(np.float32)


def without_baseline(epochs):
    return epochs - epochs[..., :50].mean(axis=2, keepdims=True)


def in_counts(counts):
    return counts - counts.sum(axis=1, keepdims=True) // 8


ROUNDED = {
    "float32": lambda x: referenced(single(x)),
    "offsets of 10": lambda x: referenced(single(x + 10 * OFFSETS)),
    "offsets of 1000": lambda x: referenced(single(x + 1000 * OFFSETS)),
    "offsets in volts": lambda x: referenced(single(1e-6 * (x + 1000 * OFFSETS))),
    "a common offset": lambda x: referenced(single(x + 1000)),
    "common mains": lambda x: referenced(single(x + 100 * MAINS)),
    "a baseline removed": lambda x: without_baseline(referenced(single(x + 1000 * OFFSETS))),
    "widened": lambda x: referenced(single(x + 100 * OFFSETS)).astype(float),
    "float64 at 1e10": lambda x: referenced(x + 1e10 * OFFSETS),
    "float16": lambda x: referenced(x.astype(np.float16)),
    "rounded integers": lambda x: np.round(referenced(300 * x)).astype(np.int16),
    "truncated integers": lambda x: referenced(300 * x).astype(np.int16),
    "integer arithmetic": lambda x: in_counts((300 * x).astype(int)),
}


@pytest.fixture
def signals(rng):
    mixing = np.eye(8) + 0.2 * rng.standard_normal((8, 8))
    return without_baseline(mixing @ rng.standard_normal((12, 8, 400)))


@pytest.fixture(params=ROUNDED)
def rounded(request, signals):
    return ROUNDED[request.param](signals)


def assert_all_refused(matrices, words):
    with pytest.raises(NotPositiveDefiniteError, match=words) as caught:
        spd.logm(matrices)
    assert len(caught.value.indices) == np.prod(matrices.shape[:-2])


def test_every_route_to_matrices_reports_the_lost_rank(rounded):
    assert_all_refused(covariances(rounded), r"rank 7 of 8.*project=True")
    assert_all_refused(covariances(rounded, window=100), "rank 7 of 8")
    assert_all_refused(cross_spectra(rounded, 100, [(5, 40)]), "rank 7 of 8")
    assert_all_refused(covariances(Delays(2).transform(rounded)), "rank 14 of 16")
    bank = FilterBank([(5, 15), (20, 30)], 100)
    assert_all_refused(covariances(bank.transform(rounded)), "rank 14 of 16")
    for evoked in ERPCovariances(project=False), XdawnCovariances(2, project=False):
        with pytest.raises(NotPositiveDefiniteError, match=r"rank 7 of 8.*project=True"):
            evoked.fit(rounded, LABELS)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("model", "order"),
    [
        (Covariances(), 7),
        (make_pipeline(FilterBank([(5, 15), (20, 30)], 100), Covariances()), 14),
        (make_pipeline(Delays(2), Covariances(block_size=8)), 14),
        (ERPCovariances([1]), 14),
        (XdawnCovariances(2), 8),
    ],
)
def test_projecting_gives_the_distances_of_the_exact_signals(model, order, rounded, signals):
    exact = model.fit(referenced(signals)[:8], LABELS[:8]).transform(referenced(signals)[8:])
    found = model.fit(rounded[:8], LABELS[:8]).transform(rounded[8:])
    assert found.shape == (4, order, order)
    assert_allclose(spd.pairwise_distances(found), spd.pairwise_distances(exact), rtol=0.01)


def test_shrinkage_and_regularize_still_mend_lost_rank(rounded):
    expected = [oas(epoch.T.astype(float))[0] for epoch in rounded]
    assert_allclose(covariances(rounded, "oas"), expected, atol=1e-9 * np.max(expected))
    for mended in spd.regularize(covariances(rounded)), covariances(rounded, shrinkage=1e-6):
        assert np.isfinite(spd.logm(mended)).all()


def test_shrinkage_under_the_rounding_is_all_that_the_lost_direction_gets(signals):
    found = covariances(ROUNDED["offsets of 1000"](signals), shrinkage=1e-12)
    assert_allclose(np.linalg.eigvalsh(found)[:, 0], 1e-12 * found.trace(0, 1, 2) / 8, rtol=1e-2)


@pytest.mark.parametrize(
    "store",
    [
        single,
        lambda x: single(x + 1e4 * OFFSETS),
        lambda x: single(x * np.geomspace(1e-13, 1, 8)[:, None]),
        lambda x: single(np.concatenate([x[:, :7], x[:, :1] + 1e-4 * x[:, 7:]], axis=1)),
        lambda x: np.concatenate([x[:, :7], x[:, :1] + 3e-6 * x[:, 7:]], axis=1),
        lambda x: x.astype(np.float16),
        lambda x: (30 * x).astype(np.int16),
        lambda x: x > 1,
    ],
)
def test_real_directions_are_left_alone_however_faint(store, signals):
    found = covariances(epochs := store(signals))
    expected = [np.cov(epoch.astype(float), bias=True) for epoch in epochs]
    assert_allclose(found, expected, rtol=1e-9)
    assert np.isfinite(spd.logm(found)).all()


def test_only_the_epoch_or_window_that_lost_rank_is_refused(signals):
    epochs = single(signals + 10 * OFFSETS)
    epochs[3:4, :, 200:] = referenced(epochs[3:4, :, 200:])
    with pytest.raises(NotPositiveDefiniteError) as caught:
        spd.logm(covariances(epochs, window=200))
    assert caught.value.indices == [(3, 1)]


def test_a_channel_that_only_flickers_in_its_last_digit_is_flat(signals):
    epochs = single(signals)
    epochs[:, 2] = single(1000 + 2e-5 * signals[:, 2])
    assert epochs[:, 2].std() > 0
    for settings in {}, {"shrinkage": 0.1, "target": "diagonal"}:
        assert_array_equal(covariances(epochs, **settings)[:, 2], 0)
    assert_array_equal(FilterBank([(5, 15)], 100).transform(epochs)[:, 2], 0)
    assert Covariances(project=True).fit_transform(epochs).shape == (12, 7, 7)


def test_tensors_lose_the_same_direction_and_keep_their_gradient(signals, device):
    import torch

    epochs = ROUNDED["offsets of 1000"](signals)
    tensor = torch.tensor(epochs, dtype=torch.float64, device=device, requires_grad=True)
    found = covariances(tensor)
    assert_all_refused(found, "rank 7 of 8")
    (gradient,) = torch.autograd.grad(found[0, 0, 1], tensor)
    (expected,) = torch.autograd.grad(torch.cov(tensor[0], correction=0)[0, 1], tensor)
    torch.testing.assert_close(gradient, expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("boxes", [None, [[k, k, 30, 30] for k in range(20)]])
@pytest.mark.parametrize("dtype", [np.float32, float])
def test_a_tinted_grey_image_has_one_colour(dtype, boxes, rng):
    image = single((100 + rng.random((1, 40, 40, 1))) * [0.9, 0.7, 0.3]).astype(dtype)
    assert_all_refused(region_covariances(image, boxes), "rank 10 of 12")


def test_referenced_ssvep_has_the_neighbours_of_the_exact_signals(data):
    epochs = np.load(data / "spd/eeg_ssvep_exo_s12_epochs.npz")["epochs"]
    assert np.isfinite(spd.logm(covariances(epochs, window=16))).all()
    assert_all_refused(covariances(referenced(epochs)), "rank 7 of 8")
    found = spd.pairwise_distances(Covariances(project=True).fit_transform(referenced(epochs)))
    expected = spd.pairwise_distances(covariances(referenced(epochs.astype(float))[:, 1:]))
    assert_array_equal(found.argsort()[:, 1], expected.argsort()[:, 1])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int16])
@pytest.mark.parametrize("offset", [0, 1000])
def test_sparing_the_epochs_of_plainly_full_rank_changes_no_judgement(dtype, offset, rng):
    signals = 12 * rng.standard_normal((400, 3, 100))
    signals -= (1 - np.geomspace(1e-9, 1, 400))[:, None, None] * signals.mean(1, keepdims=True)
    stored = (signals + offset).astype(dtype)
    epsilon = precision(stored)
    _, matrices, everywhere = moments(stored, epsilon, 100)
    spared = bound_where_in_doubt(stored.astype(float), matrices, epsilon)
    expected = lost_part(matrices, everywhere)
    assert expected.any()
    assert not spared[-1].any()
    np.testing.assert_allclose(lost_part(matrices, spared), expected, atol=1e-12)
