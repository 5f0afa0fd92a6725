import copy
import pickle
import tracemalloc
from fractions import Fraction
from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import covgeo
from covgeo.covariance import Moments


def streamed(X, cuts, weights=None, **options):
    moments = Moments(**options)
    for rows in np.split(np.arange(len(X)), cuts):
        moments.update(X[rows], None if weights is None else weights[rows])
    return moments


def exact_covariance(X):
    rationals = np.vectorize(Fraction)(X)
    centred = rationals - rationals.sum(axis=0) / len(X)
    return (centred.T @ centred / (len(X) - 1)).astype(float)


@pytest.mark.parametrize("offset", [0, 1e9, -1e12])
@pytest.mark.parametrize("cuts", [[], [0, 0, 1, 2, 50, 50, 119], range(120)])
def test_any_batching_gives_the_exact_result_at_any_offset(rng, offset, cuts):
    X = rng.normal(size=(120, 3)) + np.linspace(0, 3, 120)[:, None] + offset
    moments = streamed(X, cuts)
    assert moments.count == 120
    assert_allclose(moments.mean, np.vectorize(Fraction)(X).mean(axis=0).astype(float), 1e-14)
    assert_allclose(moments.covariance(), exact_covariance(X), 1e-13)
    assert_array_equal(moments.covariance(), moments.covariance().T)


def test_merging_in_any_order_gives_the_exact_result_and_changes_no_part(rng):
    batches = [rng.normal(1e9 + shift, size=(n, 2)) for shift, n in [(0, 30), (5, 1), (-3, 9)]]
    parts = [*(Moments().update(batch) for batch in batches), Moments()]
    expected = exact_covariance(np.vstack(batches))
    for a, b, c, d in permutations(parts):
        assert_allclose(((a + b) + (c + d)).covariance(), expected, 1e-13)
    assert_allclose(sum(parts).covariance(), expected, 1e-13)
    (parts[0] + Moments()).update(batches[1])
    assert [part.count for part in parts] == [30, 1, 9, 0]


def test_a_weight_counts_like_repeats_and_a_weightless_row_costs_no_digits(rng):
    X, weights = rng.normal(size=(40, 3)), rng.integers(0, 4, 40)
    X[[0, 1, 2, 20]], weights[[0, 1, 2, 20]] = 1e15, 0
    moments = streamed(X, [3, 20], weights)
    assert moments.count == weights.sum()
    assert_allclose(moments.covariance(), exact_covariance(X.repeat(weights, axis=0)), 1e-12)


def test_fractional_weights_agree_with_numpy(rng):
    X, weights = rng.normal(size=(3000, 70)), rng.random(3000) / 1e4
    moments = streamed(X, [7], weights)
    assert_allclose(moments.covariance(0), np.cov(X.T, aweights=weights, ddof=0), atol=1e-13)
    with pytest.raises(ValueError, match="use ddof=0"):
        moments.covariance()


@pytest.mark.parametrize("cuts", [[], [1, 30, 30], range(80)])
def test_forgetting_halves_a_weight_each_half_life_whatever_the_batches(rng, cuts):
    X, weights = rng.normal(size=(80, 3)), rng.random(80)
    decayed = weights * 0.5 ** (np.arange(80)[::-1] / 10)
    moments = streamed(X, cuts, weights, half_life=10)
    assert moments.count == pytest.approx(decayed.sum())
    assert_allclose(moments.mean, np.average(X, 0, decayed), 1e-12)
    assert_allclose(moments.covariance(0), np.cov(X.T, aweights=decayed, ddof=0), 1e-12)


def test_a_forgotten_level_costs_no_digits(rng):
    X = rng.normal(size=(400, 2))
    X[:10] += 1e12
    moments = streamed(X, range(400), half_life=2)
    expected = np.cov(X.T, aweights=0.5 ** (np.arange(400)[::-1] / 2), ddof=0)
    assert_allclose(moments.covariance(0), expected, 1e-12)


def test_a_constant_feature_has_exactly_no_variance(rng):
    X = np.column_stack([np.full(5000, 0.1), rng.normal(size=5000)])
    moments = streamed(X, [3, 77], rng.random(5000))
    assert moments.mean[0] == 0.1
    assert not moments.covariance()[0].any()


@pytest.mark.parametrize("axis", [1, 2, 3, -1, -3])
@pytest.mark.parametrize("shape", [(9, 2, 3, 4), (300, 20, 11, 6)])
def test_each_position_has_its_own_gaussian(rng, axis, shape):
    X = rng.normal(size=shape).astype(np.float32)
    moments = streamed(X, [4], feature_axis=axis)
    samples = np.moveaxis(X, axis, -1).astype(float)
    centred = samples - samples.mean(axis=0)
    assert_allclose(moments.mean, samples.mean(axis=0), atol=1e-14)
    expected = np.einsum("b...i,b...j->...ij", centred, centred) / (len(X) - 1)
    assert_allclose(moments.covariance(), expected, atol=1e-13)


def test_lists_integers_booleans_and_read_only_views_work(rng):
    X = rng.integers(0, 255, (20, 6)).astype(np.uint8)
    X.flags.writeable = False
    for batch in X, X.tolist(), X[::-2, ::2], X > 100, X.astype(">f4"):
        expected = np.cov(np.array(batch, float).T)
        assert_allclose(Moments().update(batch).covariance(), expected, 1e-12, 1e-15)


def test_a_reused_buffer_does_not_change_the_moments():
    buffer = np.array([[1.0, 2.0]])
    moments = Moments().update(buffer)
    buffer[:] = 9
    moments.mean[:] = 9
    assert moments.mean.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("batch", "weights", "message"),
    [
        ([[1, 2], [3, np.nan]], None, "Row 1 of batch has NaN in feature 1"),
        ([[np.inf, 2]], None, "Row 0 of batch has infinity in feature 0"),
        ([[1, 2], [np.nan, 4]], [1, 0], "Row 1 of batch has NaN"),
        ([[1, 2], [1e200, 4]], None, "overflows"),
        ([[1, 2, 3]], None, r"\(1, 3\).*\(n, 2\)"),
        (np.empty((0, 3)), None, r"\(0, 3\).*\(n, 2\)"),
        ([1, 2], None, r"x\[None\]"),
        (5, [1], r"x\[None\]"),
        ([[1j, 2]], None, "Complex"),
        ([[1, 2]], [-1], "not negative"),
        ([[1, 2]], [1, 1], "one weight for each"),
        ([[1, 2], [1, 2]], [1e308, 1e308], "overflows"),
    ],
)
def test_a_bad_batch_is_refused_and_leaves_the_state_as_it_was(batch, weights, message):
    moments = Moments(half_life=500).update([[0, 1], [2, 5], [1, 1]])
    before = pickle.dumps(moments)
    with pytest.raises(ValueError, match=message):
        moments.update(batch, weights)
    assert pickle.dumps(moments) == before


def test_the_error_carries_its_row_even_through_pickle(rng):
    X = rng.normal(size=(700, 40, 50))
    X[650, 3, 49] = X[690, 0, 0] = np.nan
    with pytest.raises(ValueError, match=r"feature 3 at position \(49,\)") as caught:
        Moments(feature_axis=1).update(X)
    assert pickle.loads(pickle.dumps(caught.value)).row == 650


def test_unlike_moments_do_not_merge():
    cube = np.ones((2, 2, 2))
    for other in Moments(1), Moments(half_life=3):
        with pytest.raises(ValueError, match="settings differ"):
            Moments().update(cube) + other.update(cube)
    with pytest.raises(ValueError, match="does not fit"):
        Moments().update(cube) + Moments().update(cube[0])
    assert (Moments(2).update(cube) + Moments(-1).update(cube)).count == 4


def test_too_few_samples_are_an_error_and_not_nan():
    with pytest.raises(ValueError, match="hold 0 sample"):
        _ = Moments().update([]).update([[1, 2]], [0]).mean
    with pytest.raises(ValueError, match="hold 1 sample"):
        Moments().update([[1, 2]]).covariance()


def test_too_many_features_for_memory_are_refused():
    with pytest.raises(MemoryError, match="fewer features"):
        Moments().update(np.zeros((2, 3_000_000)))


def test_pickled_and_copied_moments_go_on_alone(rng):
    X = rng.normal(size=(20, 3))
    moments = Moments().update(X[:10])
    for twin in pickle.loads(pickle.dumps(moments)), copy.copy(moments):
        assert_allclose(twin.update(X[10:]).covariance(), np.cov(X.T))
    assert moments.count == 10


def test_memory_grows_neither_with_the_batch_nor_with_the_stream(rng):
    def peak(X, repeats):
        tracemalloc.start()
        moments = Moments()
        for _ in range(repeats):
            moments.update(X)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    X = rng.normal(size=(1_000_000, 6)).astype(np.float32)
    covgeo.set_num_threads(1)
    try:
        peak(X[:100_000], 1)  # the first call imports
        assert max(peak(X, 2), peak(X[:100_000], 20)) < 1.1 * peak(X[:100_000], 2)
    finally:
        covgeo.set_num_threads(None)


@pytest.mark.parametrize("shape", [(20_000, 12), (600, 100, 12)])
def test_the_thread_count_changes_no_bit(rng, shape):
    X, results = rng.normal(size=shape), []
    try:
        for threads in 1, 3:
            covgeo.set_num_threads(threads)
            results.append(Moments().update(X).covariance())
    finally:
        covgeo.set_num_threads(None)
    assert_array_equal(*results)


def test_saved_moments_hold_no_sample(rng, tmp_path):
    X = rng.normal(size=(20, 5))
    covgeo.save(Moments().update(X), tmp_path / "moments")
    saved = (tmp_path / "moments").read_bytes()
    assert not any(value.tobytes() in saved for value in X.flat)


def test_weights_that_sum_to_one_but_for_rounding_have_no_unbiased_covariance():
    moments = Moments().update([[0], [1]], [0.5, 0.5 + 4e-16])
    with pytest.raises(ValueError, match="use ddof=0"):
        moments.covariance()
    assert_allclose(moments.covariance(ddof=0), 0.25)
