import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from covgeo.estimators import OutlierDetector

lost_rank_is_fine = pytest.mark.filterwarnings("ignore:The covariance has rank|A robust fit needs")


def gaussian(rng, n, p, correlation=0.8):
    covariance = correlation ** np.abs(np.subtract.outer(range(p), range(p)))
    return rng.normal(size=(n, p)) @ np.linalg.cholesky(covariance).T


def false_alarms(rng, detector, n, p, fits, correlation=0.8):
    """The shares of training rows and of new rows that are flagged."""
    rates = []
    for _ in range(fits):
        X, new = np.split(gaussian(rng, n + 200, p, correlation), [n])
        flags = detector.fit(X).predict(X, training=True), detector.predict(new)
        rates.append([np.mean(each == -1) for each in flags])
    return np.mean(rates, axis=0)


@lost_rank_is_fine
@parametrize_with_checks(
    [OutlierDetector(), OutlierDetector(robust=True), OutlierDetector(shrinkage="ledoit_wolf")]
)
def test_scikit_learns_conventions_hold(estimator, check):
    check(estimator)


def test_p_values_follow_the_beta_and_f_laws(rng):
    n, p = 25, 6
    X, new = gaussian(rng, n, p), gaussian(rng, 50, p) * np.geomspace(0.01, 1e3, 50)[:, None]
    detector = OutlierDetector(false_alarm_rate=0.01).fit(X)
    beta = stats.beta(p / 2, (n - p - 1) / 2, scale=(n - 1) ** 2 / n)
    f = stats.f(p, n - p, scale=p * (n + 1) * (n - 1) / (n * (n - p)))
    assert_allclose(detector.p_values(X, training=True), beta.sf(detector.distance(X) ** 2))
    assert_allclose(detector.p_values(new), f.sf(detector.distance(new) ** 2))
    assert detector.threshold_**2 == pytest.approx(f.isf(0.01))
    assert_array_equal(detector.predict(new) == -1, detector.p_values(new) < 0.01)
    assert detector.set_params(false_alarm_rate=0.2).threshold_ ** 2 == pytest.approx(f.isf(0.2))


def test_masked_entries_are_refused_not_used(rng):
    X = gaussian(rng, 50, 3)
    detector = OutlierDetector().fit(np.ma.array(X))
    for method in detector.fit, detector.partial_fit, detector.predict:
        with pytest.raises(ValueError, match="masked entries"):
            method(np.ma.masked_greater(X, 1))


@pytest.mark.parametrize(("n", "p"), [(15, 8), (200, 3)])
def test_the_false_alarm_rate_is_met_however_few_the_rows(rng, n, p):
    assert_allclose(false_alarms(rng, OutlierDetector(), n, p, 400), 0.05, atol=0.01)


@pytest.mark.parametrize("shrinkage", [0.1, 1.0, "oas", "ledoit_wolf"])
@pytest.mark.parametrize(("n", "p", "correlation"), [(30, 60, 0), (50, 20, 0.8)])
def test_the_false_alarm_rate_is_nearly_met_with_shrinkage(rng, shrinkage, n, p, correlation):
    rates = false_alarms(rng, OutlierDetector(shrinkage=shrinkage), n, p, 60, correlation)
    worst_case = (shrinkage, n, p) == (0.1, 30, 60)  # stated in docs/moments.md
    assert (0.03 if worst_case else 0.04) < rates[0] < 0.065
    assert 0.04 < rates[1] < 0.065


@pytest.mark.parametrize(("n", "p"), [(100, 5), (300, 20)])
def test_the_false_alarm_rate_is_nearly_met_by_the_robust_fit(rng, n, p):
    assert_allclose(false_alarms(rng, OutlierDetector(robust=True), n, p, 40), 0.05, atol=0.015)


@pytest.mark.parametrize("robust", [False, True])
def test_a_ten_sigma_outlier_is_found_and_blamed_in_any_units(rng, robust):
    X = gaussian(rng, 500, 4)
    X[7, 2] += 10
    table = X * [1e9, 1, 1e-12, 1] + [0, 1e9, 0, 0]
    detector = OutlierDetector(robust).fit(table)
    assert detector.p_values(table, training=True).argmin() == 7
    assert detector.contributions(table)[7].argmax() == 2
    assert_allclose(detector.distance(table), OutlierDetector(robust).fit(X).distance(X), 1e-5)


@pytest.mark.parametrize("robust", [False, True])
def test_redundant_columns_are_named_once_and_change_no_p_value(rng, robust):
    table = pd.DataFrame(gaussian(rng, 400, 3), columns=list("abc"))
    wider = table.assign(copy=table.b, one=1.0)
    with pytest.warns(UserWarning, match="rank 3 of 5.*'b', 'copy', 'one'") as caught:
        detector = OutlierDetector(robust).fit(wider)
        found = detector.p_values(wider, training=True)
    assert len(caught) == 1
    expected = OutlierDetector(robust).fit(table).p_values(table, training=True)
    assert_allclose(found, expected, atol=0.01 if robust else 1e-9)
    assert (detector.predict(wider.assign(one=1.001)) == -1).all()


@lost_rank_is_fine
@pytest.mark.parametrize("robust", [False, True])
def test_no_training_row_stands_out_of_too_few_or_identical_rows(rng, robust):
    for X in rng.normal(size=(5, 9)), rng.normal(size=(2, 1)), np.ones((20, 3)):
        detector = OutlierDetector(robust).fit(X)
        assert (detector.p_values(X, training=True) == 1).all()
        assert (detector.predict(X + 1000) == -1).all()


@pytest.mark.parametrize("shrinkage", [0.0, "oas"])
def test_streams_and_merges_equal_one_fit(rng, shrinkage):
    X = gaussian(rng, 90, 4)
    whole, first, second = (OutlierDetector(shrinkage=shrinkage) for _ in range(3))
    for rows in np.split(X[:60], [1, 1, 2, 30]):
        first.partial_fit(rows)
        if len(rows) > 9:
            first.predict(X)  # a factor made on the way must not outlive the next batch
    merged = first._merged(second.fit(X[60:]))
    assert_allclose(merged.p_values(X), whole.fit(X).p_values(X), 1e-10)
    assert first.moments_.count == 60


def test_detectors_that_differ_or_cannot_stream_do_not_merge(rng):
    table = pd.DataFrame(gaussian(rng, 50, 2), columns=["a", "b"])
    detector = OutlierDetector().fit(table)
    with pytest.raises(ValueError, match="feature_names_in_ differ"):
        detector._merged(OutlierDetector().fit(table[["b", "a"]]))
    with pytest.raises(ValueError, match="cannot be merged"):
        detector._merged(OutlierDetector(robust=True).fit(table))
    assert not hasattr(OutlierDetector(robust=True), "partial_fit")


def test_a_refused_batch_or_fit_leaves_the_detector_as_it_was(rng):
    X = gaussian(rng, 50, 3)
    detector = OutlierDetector().fit(X)
    before = detector.p_values(X)
    for call, bad in (detector.partial_fit, [[0, 0, np.nan]]), (detector.fit, [[0, np.nan]] * 3):
        with pytest.raises(ValueError, match=r"Row 0 .* has NaN"):
            call(bad)
    assert_array_equal(detector.p_values(X), before)


def test_scoring_too_early_says_so():
    with pytest.raises(NotFittedError):
        _ = OutlierDetector().threshold_
    with pytest.raises(ValueError, match="1 sample"):
        OutlierDetector().partial_fit([[1, 2]]).predict([[1, 2]])


@pytest.mark.parametrize("shift", [8, 1e12])
@pytest.mark.parametrize(("n", "p", "share"), [(200, 3, 0.4), (3000, 30, 0.25)])
def test_a_cluster_cannot_hide_from_the_robust_fit(rng, n, p, share, shift):
    X, planted = gaussian(rng, n, p), np.arange(n) < share * n
    X[planted] += shift
    detector = OutlierDetector(robust=True).fit(X)
    assert not detector.support_[planted].any()
    assert (detector.predict(X)[planted] == -1).all()
    assert np.mean(detector.predict(X)[~planted] == -1) < 0.1


def test_the_robust_covariance_is_unbiased_on_gaussian_rows(rng):
    covariance = OutlierDetector(robust=True).fit(gaussian(rng, 100_000, 2)).covariance_
    assert_allclose(covariance, [[1, 0.8], [0.8, 1]], atol=0.012)


@pytest.mark.parametrize("ones", [0.5, 0.3, 0.15])
def test_a_flag_that_most_rows_share_does_not_make_the_others_outliers(rng, ones):
    X = np.column_stack([gaussian(rng, 1000, 3), rng.random(1000) < ones])
    X[:100, 0] += 10
    flagged = OutlierDetector(robust=True, false_alarm_rate=0.001).fit_predict(X) == -1
    assert flagged[:100].all()
    assert flagged[100:].mean() < 0.02


def test_a_majority_of_identical_rows_leaves_the_others_finite_and_ranked(rng):
    X = np.vstack([np.ones((140, 3)), 1 + gaussian(rng, 59, 3), [[1, 30, 1]]])
    distances = OutlierDetector(robust=True).fit(X).distance(X)
    assert distances.argmax() == 199
    assert distances.max() < 1000


def test_rows_off_the_plane_of_the_majority_are_outliers(rng):
    X = gaussian(rng, 300, 3)
    X[60:, 2] = X[60:, 0] - X[60:, 1]
    with pytest.warns(UserWarning, match="rank 2 of 3"):
        distances = OutlierDetector(robust=True).fit(X).distance(X)
    assert distances[:60].min() > 10 * distances[60:].max()


def test_a_robust_fit_takes_whole_weights_only(rng):
    X, weights = gaussian(rng, 80, 2), rng.integers(0, 3, 80)
    weighted = OutlierDetector(robust=True).fit(X, sample_weight=weights)
    repeated = OutlierDetector(robust=True).fit(X.repeat(weights, axis=0))
    assert_allclose(weighted.distance(X), repeated.distance(X))
    with pytest.raises(ValueError, match="whole numbers"):
        weighted.fit(X, sample_weight=weights + 0.5)


@lost_rank_is_fine
@pytest.mark.parametrize(
    ("name", "classical", "robust"),  # of scikit-learn's EmpiricalCovariance and MinCovDet
    [
        ("ionosphere", 0.931, 0.953),
        ("cardio", 0.897, 0.78),
        ("satimage-2", 0.984, 0.996),
        ("shuttle", 0.982, 0.989),
        ("musk", 0.997, 1.0),
    ],
)
def test_real_outliers_are_ranked_as_well_as_by_scikit_learn(data, name, classical, robust):
    table = pd.read_csv(data / "tables" / f"{name}.csv")
    labels = table.pop("label")
    for detector, reference in (OutlierDetector(), classical), (OutlierDetector(True), robust):
        assert roc_auc_score(labels, detector.fit(table).distance(table)) > reference - 0.005
