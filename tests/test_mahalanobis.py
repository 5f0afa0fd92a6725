import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from covgeo import NotPositiveDefiniteError, spd
from covgeo.covariance import Moments
from covgeo.mahalanobis import Mahalanobis

UNITS = np.array([1e-12, 1, 1e9, 1e-100, 1e100])


@pytest.fixture
def X(rng):
    return rng.normal(size=(200, 5)) @ rng.normal(size=(5, 5)) + 3


def fitted(X, **options):
    return Mahalanobis.from_moments(Moments(**options).update(X))


def given(X):
    return Mahalanobis(X.mean(axis=0), np.cov(X.T))


def singular(build, X, match="no variance"):
    with pytest.warns(UserWarning, match=match) as caught:
        model = build(X)
    assert len(caught) == 1
    return model


def scipy_distances(A, B, covariance):
    return cdist(A, np.atleast_2d(B), "mahalanobis", VI=np.linalg.inv(covariance))


@pytest.mark.parametrize("build", [fitted, given])
@pytest.mark.parametrize("units", [1, UNITS])
def test_results_are_scipys_in_any_units(X, build, units):
    model, mean, covariance = build(X * units), X.mean(axis=0), np.cov(X.T)
    assert model.rank == 5
    assert_allclose(model.distance(X * units), scipy_distances(X, mean, covariance)[:, 0], 1e-10)
    pairs = model.pairwise(X[:9] * units, X[5:] * units)
    assert_allclose(pairs, scipy_distances(X[:9], X[5:], covariance), 1e-10)
    white = np.linalg.solve(np.linalg.cholesky(covariance), (X - mean).T).T
    assert_allclose(model.whiten(X * units), white, atol=1e-10)
    assert_allclose(model.contributions(X * units), given(X).contributions(X), atol=1e-9)


def test_ridge_and_ddof_give_the_covariance_that_they_name(X):
    model = Mahalanobis.from_moments(Moments().update(X[:4]), 0.01, ddof=2)
    covariance = np.cov(X[:4].T, ddof=2) + 0.01 * np.eye(5)
    assert_allclose(model.distance(X), scipy_distances(X, X[:4].mean(0), covariance)[:, 0], 1e-10)


def test_one_gaussian_takes_one_sample_none_or_any_other_axes(X):
    model = fitted(X)
    assert model.distance(X[0]) == pytest.approx(model.distance(X)[0])
    assert model.whiten(X[0]).shape == (5,)
    assert model.distance(X[:0]).shape == (0,)
    assert model.pairwise(X[:0], X).shape == model.pairwise(X, X[:0]).T.shape == (0, 200)
    assert_allclose(model.distance(X.reshape(20, 10, 5)), model.distance(X).reshape(20, 10))


@pytest.mark.parametrize("axis", [1, -1])
def test_each_position_is_scored_by_its_own_gaussian(rng, axis):
    samples = rng.normal(size=(300, 7, 5, 3)) * rng.uniform(1, 9, (7, 5, 3))
    maps = np.moveaxis(samples, -1, axis)
    model = fitted(maps, feature_axis=axis)
    for h, w in (0, 0), (6, 3):
        x = samples[:, h, w]
        assert_allclose(model.distance(maps)[:, h, w], given(x).distance(x))
        assert_allclose(model.pairwise(maps[:70])[..., h, w], given(x).pairwise(x[:70]))
        for method in Mahalanobis.whiten, Mahalanobis.contributions:
            found = np.moveaxis(method(model, maps), axis, -1)[:, h, w]
            assert_allclose(found, method(given(x), x), atol=1e-12)


def test_pairwise_is_exactly_symmetric_with_a_zero_diagonal(rng):
    X = rng.normal(size=(700, 4))
    distances = given(X).pairwise(X)
    assert_array_equal(distances, distances.T)
    assert_allclose(distances, scipy_distances(X, X, np.cov(X.T)), 1e-11)


@pytest.mark.parametrize("gap", [1e-2, 1e-6, 1e-13])
def test_close_pairs_keep_their_digits(X, rng, gap):
    Y = X + gap * rng.normal(size=X.shape)
    assert_allclose(given(X).pairwise(X, Y), scipy_distances(X, Y, np.cov(X.T)), 1e-10)


def test_shares_sum_to_d2_and_follow_what_leaving_a_feature_out_removes(X):
    squares, shares = given(X).distance(X) ** 2, given(X).contributions(X)
    without = [np.delete(X, j, axis=1) for j in range(5)]
    drops = np.column_stack([squares - given(x).distance(x) ** 2 for x in without])
    assert_allclose(shares, drops / drops.sum(1, keepdims=True) * squares[:, None], atol=1e-8)
    assert not given(X).contributions(X.mean(axis=0)).any()


def test_the_shifted_feature_is_blamed_among_strongly_correlated_ones(rng):
    X = rng.normal(size=(2000, 2)) @ rng.normal(size=(2, 8)) + 0.01 * rng.normal(size=(2000, 8))
    model = fitted(X)
    for j in range(8):  # small beside the feature's own spread, large beside what the others allow
        assert (model.contributions(X[:100] + 0.3 * np.eye(8)[j]).argmax(axis=1) == j).all()


@pytest.mark.parametrize("build", [fitted, given])
@pytest.mark.parametrize(
    "extra",
    [lambda X: 0 * X[:, 0], lambda X: 0 * X[:, 0] + 0.1, lambda X: X[:, 1], lambda X: X.sum(1)],
)
@pytest.mark.parametrize("unit", [1, 1e-12, 1e9])
def test_a_redundant_feature_changes_nothing_until_it_moves(X, build, extra, unit):
    table = np.column_stack([extra(X) * unit, X])
    model = singular(build, table, "rank 5 of 6")
    assert model.rank == 5
    assert_allclose(model.distance(table), given(X).distance(X), 1e-7)
    moved = table + 0.1 * unit * np.eye(6)[0]
    assert np.isfinite(model.distance(moved)).all()
    assert model.distance(moved).min() > 100
    assert model.pairwise(moved, table).min() > 100


def test_units_do_not_matter_off_the_plane_either(X, rng):
    table = np.column_stack([X[:, :3], X[:, 0] - X[:, 1], np.full(200, 7.0)])
    new = table + rng.normal(size=table.shape) * [1, 1, 1, 1, 1e-6]
    expected = singular(fitted, table).distance(new)
    assert_allclose(singular(fitted, table * UNITS).distance(new * UNITS), expected, 1e-7)


def test_of_two_duplicates_the_one_that_left_its_range_is_blamed(X):
    table = np.column_stack([X, X[:, 2]])
    model = singular(fitted, table, "features 2, 5")
    for j in 2, 5:
        moved = table + 10 * X[:, 2].std() * np.eye(6)[j]
        assert (model.contributions(moved).argmax(axis=1) == j).all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_fewer_rows_than_columns_score_finite(rng, dtype):
    X = rng.normal(size=(10, 40))
    model = singular(lambda X: Mahalanobis(X.mean(0), np.cov(X.T).astype(dtype)), X, "rank 9 of")
    assert_allclose(model.distance(X), 9 / np.sqrt(10), 1e-5)  # the corners of a regular simplex
    new = model.distance(rng.normal(size=(20, 40)))
    assert np.isfinite(new).all()
    assert new.min() > 1000


def test_moments_of_too_few_samples_are_refused_and_the_advice_works(rng):
    X, new = rng.normal(size=(2, 10, 40))
    with pytest.raises(ValueError, match="10 samples are too few for 40 features"):
        Mahalanobis.from_moments(moments := Moments().update(X))
    shrunk = Mahalanobis(moments.mean, moments.covariance(shrinkage="oas"))
    for model in shrunk, Mahalanobis.from_moments(moments, ridge=1):
        assert model.distance(new).max() < 12
    X[:, 9:] = 1
    with pytest.warns(UserWarning, match="rank 9 of 40"):
        Mahalanobis.from_moments(Moments().update(X))


def test_nearly_dependent_features_keep_their_true_variance():
    correlation = 1 - 2.0**-40
    model = Mahalanobis([0, 0], [[1, correlation], [correlation, 1]])
    assert model.distance([1, -1]) == pytest.approx(np.sqrt(2 * 2.0**40))


def test_singular_positions_are_reported_together_and_spoil_no_other(rng):
    maps = rng.normal(size=(30, 4, 2, 3))
    maps[:, 1, 0, 2] = maps[:, 3, 1, 0] = 0
    model = singular(fitted, maps, r"at \(1, 0\) \(one of 2 such positions\) has rank 2 of 3")
    assert model.rank.sum() == 22
    assert_allclose(model.whiten(maps)[:, 0, 0], given(maps[:, 0, 0]).whiten(maps[:, 0, 0]))


@pytest.mark.parametrize(
    "bad",
    [
        [[1, 2], [2, 1]],
        [[1, 1.0001], [1.0001, 1]],
        [[-1e-30, 0], [0, 1]],
        [[0, 1e-9], [1e-9, 1]],
        [[1, 0.5], [0.4, 1]],
        [[1, np.nan], [np.nan, 1]],
        [[np.inf, 0], [0, 1]],
    ],
)
def test_what_is_no_covariance_is_refused_by_position(bad):
    with pytest.raises(NotPositiveDefiniteError, match=r"at \(1,\)") as caught:
        Mahalanobis(np.zeros((3, 2)), [np.eye(2), bad, np.ones((2, 2))])
    assert caught.value.indices == [1]
    with pytest.raises(NotPositiveDefiniteError) as caught:
        Mahalanobis(np.zeros(2), bad)
    assert caught.value.indices == [0]


@pytest.mark.parametrize(("dtype", "rounding"), [(np.float64, 1e-8), (np.float32, 2e-4)])
def test_asymmetry_is_judged_as_for_spd_matrices(dtype, rounding):
    near, far = (np.array([[1, gap], [0, 1]], dtype) for gap in (rounding, 2 * rounding))
    for use in spd.logm, lambda matrix: Mahalanobis([0, 0], matrix):
        use(near)
        with pytest.raises(NotPositiveDefiniteError, match="symmetric"):
            use(far)


@pytest.mark.parametrize("method", ["distance", "whiten", "contributions", "pairwise"])
def test_bad_samples_are_refused_by_row(X, method):
    call = getattr(given(X), method)
    with pytest.raises(ValueError, match="5 features"):
        call(X[:, :4])
    X[17, 2] = np.nan
    with pytest.raises(ValueError, match="Row 17 of X has NaN in feature 2") as caught:
        call(X)
    assert caught.value.row == 17


def test_an_overflowing_distance_is_an_error_and_not_infinity(X):
    with pytest.raises(ValueError, match=r"Row 1 .* overflows"):
        given(X).distance([X[0], X[0] + 1e300])


def test_too_many_pairs_for_memory_are_refused():
    with pytest.raises(MemoryError, match="part of X"):
        Mahalanobis([0], [[1]]).pairwise(np.zeros((2_000_000, 1)))


def test_later_changes_to_its_inputs_do_not_reach_a_model(X):
    mean, moments = X.mean(axis=0), Moments().update(X)
    models = Mahalanobis(mean, np.cov(X.T)), Mahalanobis.from_moments(moments)
    mean += 1
    moments.update(X + 5)
    for model in models:
        assert_allclose(model.distance(X), given(X).distance(X))
