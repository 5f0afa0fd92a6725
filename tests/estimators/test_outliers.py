import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import covgeo
from covgeo.estimators import OutlierDetector
from covgeo.estimators._engine import screen_of

lost_rank_is_fine = pytest.mark.filterwarnings("ignore:The covariance has rank")
pytestmark = pytest.mark.filterwarnings("ignore:.*lie far from all")


def classical(**settings):
    return OutlierDetector(calibration="gaussian", **settings)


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
    [OutlierDetector(), OutlierDetector(robust=True), classical(shrinkage="ledoit_wolf")]
)
@pytest.mark.slow
def test_scikit_learns_conventions_hold(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("n", "calibration"), [(25, "auto"), (250, "gaussian")])
def test_p_values_follow_the_beta_and_f_laws(rng, n, calibration):
    p = 6
    X, new = gaussian(rng, n, p), gaussian(rng, 50, p) * np.geomspace(0.01, 1e3, 50)[:, None]
    detector = OutlierDetector(false_alarm_rate=0.01, calibration=calibration).fit(X)
    assert detector.calibration_ == "gaussian"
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
@pytest.mark.slow
def test_the_false_alarm_rate_is_met_however_few_the_rows(rng, n, p):
    assert_allclose(false_alarms(rng, OutlierDetector(), n, p, 6000 // n), 0.05, atol=0.01)


@pytest.mark.parametrize("shrinkage", [0.1, 1.0, "oas", "ledoit_wolf"])
@pytest.mark.parametrize(("n", "p", "correlation"), [(30, 60, 0), (50, 20, 0.8)])
@pytest.mark.slow
def test_the_false_alarm_rate_is_nearly_met_with_shrinkage(rng, shrinkage, n, p, correlation):
    rates = false_alarms(rng, classical(shrinkage=shrinkage), n, p, 60, correlation)
    worst_case = (shrinkage, n, p) == (0.1, 30, 60)
    assert (0.03 if worst_case else 0.04) < rates[0] < 0.065
    assert 0.04 < rates[1] < 0.065


@pytest.mark.parametrize(("n", "p"), [(100, 5), (300, 20)])
@pytest.mark.slow
def test_the_false_alarm_rate_is_nearly_met_by_the_robust_fit_under_the_gaussian_law(rng, n, p):
    assert_allclose(false_alarms(rng, classical(robust=True), n, p, 40), 0.05, atol=0.015)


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
        detector = classical(robust=robust).fit(wider)
        found = detector.p_values(wider, training=True)
    assert len(caught) == 1
    expected = classical(robust=robust).fit(table).p_values(table, training=True)
    assert_allclose(found, expected, atol=0.01 if robust else 1e-9)
    assert (detector.predict(wider.assign(one=1.001)) == -1).all()


@lost_rank_is_fine
@pytest.mark.parametrize("robust", [False, True])
def test_no_training_row_stands_out_of_too_few_or_identical_rows(rng, robust):
    for X in rng.normal(size=(5, 9)), rng.normal(size=(2, 1)), np.ones((20, 3)):
        detector = OutlierDetector(robust).fit(X)
        assert (detector.predict(X, training=True) == 1).all()
        assert (detector.predict(X + 1000) == -1).all()


@pytest.mark.parametrize("shrinkage", [0.0, "oas"])
def test_streams_and_merges_equal_one_fit(rng, shrinkage):
    X = gaussian(rng, 90, 4)
    whole, first, second = (classical(shrinkage=shrinkage) for _ in range(3))
    for rows in np.split(X[:60], [1, 1, 2, 30]):
        first.partial_fit(rows)
        if len(rows) > 9:
            first.predict(X)  # a factor made on the way must not outlive the next batch
    merged = first._merged(second.fit(X[60:]))
    assert_allclose(merged.p_values(X), whole.fit(X).p_values(X), 1e-10)
    assert first.moments_.count == 60


def test_on_gaussian_rows_the_default_fit_is_the_classical_one(rng):
    X = gaussian(rng, 3000, 5)
    merged = OutlierDetector().fit(X[:1000])._merged(OutlierDetector().fit(X[1000:]))
    for detector in OutlierDetector().fit(X), merged:
        assert_allclose(detector.covariance_, np.cov(X.T), 1e-10)


def test_a_stream_of_any_length_equals_one_fit_in_flat_memory(rng):
    X, stream, sizes = rng.standard_t(4, (120_000, 3)), OutlierDetector(), []
    for rows in np.array_split(X, 7):
        sizes.append(len(pickle.dumps(stream.partial_fit(rows))))
    assert sizes[-1] < 1.01 * sizes[2]
    assert_allclose(stream.p_values(X[:99]), OutlierDetector().fit(X).p_values(X[:99]), 1e-9)
    assert stream.moments_.count == pytest.approx(len(X), rel=0.1)


def test_merged_and_continued_detectors_keep_the_rate_under_heavy_tails(rng, tmp_path):
    *parts, new = np.split(rng.standard_t(3, (23_000, 4)), [1000, 2000, 3000])
    first, second = (OutlierDetector(false_alarm_rate=0.02).fit(part) for part in parts[:2])
    covgeo.save(first._merged(second), tmp_path / "model")
    detector = covgeo.load(tmp_path / "model").partial_fit(parts[2])
    assert 0.012 < np.mean(detector.predict(new) == -1) < 0.028


def test_a_saved_detector_holds_no_row(rng, tmp_path):
    X = gaussian(rng, 300, 4)
    for detector in OutlierDetector().fit(X), OutlierDetector().partial_fit(X):
        covgeo.save(detector, tmp_path / "model")
        saved = (tmp_path / "model").read_bytes()
        assert not any(cell.tobytes() in saved for cell in X.ravel())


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
    for call, bad in (detector.partial_fit, [[0, 0, np.inf]]), (detector.fit, [[0, np.inf]] * 3):
        with pytest.raises(ValueError, match=r"Row 0 .* has infinity"):
            call(bad)
    assert_array_equal(detector.p_values(X), before)


def test_scoring_too_early_says_so():
    with pytest.raises(NotFittedError):
        _ = OutlierDetector().threshold_
    with pytest.raises(ValueError, match="1 sample"):
        OutlierDetector().partial_fit([[1, 2]]).predict([[1, 2]])


@pytest.mark.parametrize("shift", [8, 1e12])
@pytest.mark.parametrize(("n", "p", "share"), [(200, 3, 0.4), (3000, 30, 0.25)])
@pytest.mark.slow
def test_a_cluster_cannot_hide_from_the_robust_fit(rng, n, p, share, shift):
    X, planted = gaussian(rng, n, p), np.arange(n) < share * n
    X[planted] += shift
    detector = OutlierDetector(robust=True).fit(X)
    assert not detector.support_[planted].any()
    assert (detector.predict(X)[planted] == -1).all()
    assert np.mean(detector.predict(X)[~planted] == -1) < 0.1


def test_the_robust_covariance_is_unbiased_on_gaussian_rows(rng):
    fits = [OutlierDetector(robust=True).fit(gaussian(rng, 25_000, 2)) for _ in range(4)]
    assert_allclose(
        np.mean([each.covariance_ for each in fits], axis=0), [[1, 0.8], [0.8, 1]], atol=0.012
    )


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


@pytest.mark.slow
@pytest.mark.parametrize(("robust", "own", "new"), [(False, 0.83, 0.86), (True, 0.83, 0.845)])
def test_real_outliers_rank_first_and_the_rate_holds_on_new_rows(data, rng, robust, own, new):
    results, detector = [], OutlierDetector(robust, false_alarm_rate=0.01)
    for table in map(np.load, sorted((data / "tables/adbench").glob("*.npz"))):
        X, y = table["X"], table["y"]
        fitted = (y == 0) & (rng.random(len(y)) < 0.6)
        ranked = roc_auc_score(y, detector.fit(X).distance(X))
        p_values, y = detector.fit(X[fitted]).p_values(X[~fitted]), y[~fitted]
        results.append([ranked, roc_auc_score(y, -p_values), np.mean(p_values[y == 0] < 0.01)])
    assert len(results) == 17
    assert (np.mean(results, axis=0) * [1, 1, -1] >= [own, new, -0.015]).all()


@pytest.mark.parametrize("direction", [np.ones(10), np.resize([0.5, -0.5], 10)])
def test_a_tight_cluster_of_15_percent_ranks_first(rng, direction):
    X = gaussian(rng, 1000, 10)
    X[:150] = 5 * direction + 0.1 * X[:150]
    assert set(np.argsort(-OutlierDetector().fit(X).distance(X))[:150]) == set(range(150))


def test_a_tight_cluster_ranks_first_with_few_rows_for_each_column(rng):
    X = gaussian(rng, 200, 30)
    X[:30] = np.resize([0.65, -0.65], 30) + 0.05 * X[:30]  # 10.5 out, though within the range
    assert set(np.argsort(-OutlierDetector().fit(X).distance(X))[:30]) == set(range(30))


def test_three_gross_rows_are_found_among_twenty_of_eight_columns(rng):
    tables = rng.normal(size=(20, 20, 8))
    tables[:, :3] += 8
    flags = np.array([OutlierDetector(false_alarm_rate=0.01).fit_predict(X) < 0 for X in tables])
    assert flags[:, :3].all()
    assert flags[:, 3:].mean() < 0.03


def test_a_table_with_more_columns_than_rows_keeps_the_rate_and_finds_an_outlier(rng):
    detector = OutlierDetector(false_alarm_rate=0.01)
    assert false_alarms(rng, detector, 60, 200, 3).max() <= 0.015
    assert detector.predict(np.eye(200)[:1] * 30) == -1


@pytest.mark.parametrize("code", [-999, 1e308])
def test_a_code_for_missing_is_named_and_hides_no_later_fault(rng, code):
    X, fault = pd.DataFrame(gaussian(rng, 1000, 3), columns=list("abc")), [[0, 50, 0]]
    X.loc[4::33, "b"] = code
    with warnings.catch_warnings(record=True, action="always") as caught:
        detector = OutlierDetector().fit(X)
    assert "31 row(s) lie far from all the others, in column 'b': row 5, " in str(caught[0].message)
    assert detector.p_values(pd.DataFrame(fault, columns=X.columns)) < 1e-4
    assert (detector.predict(X)[4::33] == -1).all()


@pytest.mark.parametrize(("columns", "share"), [(16, 0.03), (1, 0.4)])
def test_codes_in_most_rows_or_in_much_of_a_column_hide_no_fault(rng, columns, share):
    X = gaussian(rng, 2000, 16)
    X[:, :columns][rng.random((2000, columns)) < share] = -999
    assert OutlierDetector().fit(X).p_values(10 * np.eye(16)).max() < 1e-3


@pytest.mark.parametrize("shape", [np.hanning(60), np.cos(np.arange(60.0) ** 2)])
def test_an_upset_without_a_gap_to_the_normal_rows_hides_no_fault(rng, shape):
    X = gaussian(rng, 2000, 4)
    X[900:960, 1] += 60 * shape
    assert OutlierDetector(false_alarm_rate=0.01).fit(X).predict([[0, 8, 0, 0]]) == -1


@pytest.mark.filterwarnings("ignore:.*far from all", "ignore:The covariance has rank")
@pytest.mark.parametrize("means", [np.full(200, 0.02), 5 / np.arange(1, 201) ** 1.3])
def test_sparse_counts_that_are_zero_by_chance_are_no_rule_but_a_set_point_is(rng, means):
    X = np.c_[rng.poisson(means, (2060, 200)), np.full(2060, 50.0)]
    detector = OutlierDetector(false_alarm_rate=0.01).fit(X[:60])
    assert np.mean(detector.predict(X[60:]) == -1) < 0.03
    X[0, np.flatnonzero(~X[:60].any(axis=0))[0]], X[1, -1] = 30, 50.1
    assert detector.predict(X[:2]).tolist() == [-1, -1]


def test_a_table_that_is_sorted_by_a_heavy_tailed_column_keeps_the_rate(rng):
    X, new = np.split(rng.standard_t(2, (24_000, 2)), [4000])
    detector = OutlierDetector(false_alarm_rate=0.01).fit(X[X[:, 0].argsort()])
    assert np.mean(detector.predict(new) == -1) < 0.015


@pytest.mark.parametrize("join", ["merge", "partial_fit"])
def test_a_part_that_is_all_code_is_left_out_of_a_joined_fit(rng, join):
    detector, part = OutlierDetector().fit(gaussian(rng, 3000, 3)), gaussian(rng, 300, 3)
    part[:, 0] = -999
    with pytest.warns(UserWarning) as caught:
        joined = (
            detector._merged(OutlierDetector().fit(part))
            if join == "merge"
            else detector.partial_fit(part)
        )
        assert joined.predict([[10, 0, 0]]) == -1
    assert "A part of 300 row(s) lies far" in str(caught[-1].message)


def test_far_rows_of_a_table_that_is_sampled_are_counted_roughly(rng):
    X = gaussian(rng, 70_000, 2)
    X[::100, 0] = 999
    with pytest.warns(UserWarning, match=r"About [67]\d\d row"):
        assert OutlierDetector().fit(X).predict([[10, 0]]) == -1


def test_rows_with_gaps_take_part_in_the_fit(rng):
    X = gaussian(rng, 4000, 4)
    X[np.arange(4000), np.arange(4000) % 4] = np.nan  # no row is whole
    detector = OutlierDetector().fit(X)
    assert_allclose(detector.covariance_, np.cov(gaussian(rng, 10**5, 4).T), atol=0.08)
    assert np.mean(detector.predict(gaussian(rng, 5000, 4)) < 0) == pytest.approx(0.05, abs=0.02)


def with_a_repeat(X):
    return np.vstack([X, X[:1]])


@lost_rank_is_fine
@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize(
    ("p", "spoil"),
    [
        (100, with_a_repeat),
        (28, with_a_repeat),  # of full rank, so that only the rows themselves can tell
        (100, lambda X: np.vstack([X, X[:2].mean(axis=0)])),
        (100, lambda X: np.vstack([X, *[X[:14]] * 3])),
    ],
)
def test_repeats_among_too_few_rows_make_no_outliers_of_the_others(rng, robust, p, spoil):
    X = spoil(rng.normal(size=(29, p)))
    assert np.mean(OutlierDetector(robust).fit_predict(X) == -1) < 0.15


@lost_rank_is_fine
def test_repeats_are_known_to_streams_merges_weights_and_saved_files(rng, tmp_path):
    X = with_a_repeat(rng.normal(size=(29, 28)))
    stream = OutlierDetector().partial_fit(X[:9]).partial_fit(X[9:].astype(order="F", dtype=float))
    merge = OutlierDetector().fit(X[:9])._merged(OutlierDetector().fit(X[9:]))
    weighted = OutlierDetector().fit(X[:29], sample_weight=[2] + [1] * 28)
    covgeo.save(stream, tmp_path / "model")
    expected = OutlierDetector().fit(X).p_values(X, training=True)
    for detector in stream, merge, weighted, covgeo.load(tmp_path / "model"):
        assert_allclose(detector.p_values(X, training=True), expected, 1e-6)


@pytest.mark.parametrize(("p", "shrinkage"), [(27, 0), (100, "oas"), (100, 1e-6)])
@pytest.mark.slow
def test_a_repeated_row_does_not_raise_the_false_alarms(rng, p, shrinkage):
    rates = []
    for X in rng.normal(size=(60, 129, p)):
        detector = OutlierDetector(shrinkage=shrinkage).fit(own := with_a_repeat(X[:29]))
        flags = detector.predict(own, training=True), detector.predict(X[29:])
        rates.append([np.mean(each == -1) for each in flags])
    assert np.mean(rates, axis=0).max() < 0.08


def test_fit_predict_allows_for_the_pull_of_few_rows_on_their_own_fit(rng):
    flags = [
        OutlierDetector(false_alarm_rate=0.2).fit_predict(X) for X in rng.normal(size=(20, 30, 15))
    ]
    assert np.mean(np.array(flags) == -1) == pytest.approx(0.2, abs=0.04)


def test_parameters_set_after_a_fit_change_neither_the_model_nor_its_updates(rng, tmp_path):
    X = gaussian(rng, 80, 4)
    detector = classical(shrinkage=0.3).fit(X[:40])
    detector.set_params(shrinkage=0, robust=True, calibration="held_out")
    covgeo.save(detector, tmp_path / "model")
    expected = classical(shrinkage=0.3).fit(X).p_values(X)
    for each in detector, covgeo.load(tmp_path / "model"):
        assert_allclose(each.partial_fit(X[40:]).p_values(X), expected)
    assert not hasattr(OutlierDetector(robust=True).fit(X).set_params(robust=False), "partial_fit")


def test_columns_with_numbers_for_names_are_checked_too(rng):
    table = pd.DataFrame(gaussian(rng, 50, 3), columns=[400, 450, 500])
    with pytest.raises(ValueError, match="same columns in the same order"):
        OutlierDetector().fit(table).predict(table[[450, 400, 500]])


@pytest.mark.parametrize("settings", [{}, {"robust": True}, {"shrinkage": "oas"}])
def test_a_held_out_threshold_holds_under_heavy_tails(rng, settings):
    X, new = np.split(gaussian(rng, 22_000, 5) / np.sqrt(rng.chisquare(3, (22_000, 1))), [2000])
    detector = OutlierDetector(false_alarm_rate=0.02, **settings).fit(X)
    assert 0.012 < np.mean(detector.predict(new) == -1) < 0.028
    assert 0.012 < np.mean(detector.predict(X, training=True) == -1) < 0.028
    assert_array_equal(detector.predict(new) == -1, detector.p_values(new) < 0.02)
    assert stats.kstest(detector.p_values(new), "uniform").statistic < 0.04


def test_bad_settings_and_too_many_columns_are_named(rng):
    with pytest.raises(ValueError, match="at least 10 rows"):
        OutlierDetector(calibration="held_out").fit(gaussian(rng, 9, 2))
    with pytest.raises(ValueError, match="calibration must be one of"):
        OutlierDetector(calibration="held-out").fit(gaussian(rng, 50, 2))
    with pytest.raises(ValueError, match="at most 5,000"):
        OutlierDetector().fit(np.zeros((3, 5001)))


@lost_rank_is_fine
def test_a_row_with_gaps_scores_as_under_a_fit_to_the_columns_that_it_has(rng):
    X, new = np.split(gaussian(rng, 100, 5) * [1e6, 1, 1, 1e-9, 1], [40])
    X, new = (np.column_stack([each, each[:, 1]]) for each in (X, new))  # and one is a copy
    new[rng.random(new.shape) < 0.3] = np.nan
    new[0] = np.nan
    distances, p_values, blamed = screen_of(classical().fit(X)).judge(new, training=False)
    assert np.isnan([distances[0], p_values[0]]).all()
    for row, distance, p_value, column in list(zip(new, distances, p_values, blamed, strict=True))[
        1:
    ]:
        has = np.flatnonzero(~np.isnan(row))
        part = classical().fit(X[:, has])
        assert distance == pytest.approx(part.distance([row[has]])[0], 1e-6)
        assert p_value == pytest.approx(part.p_values([row[has]])[0], 1e-6)
        shares = part.contributions([row[has]])[0]
        assert shares[list(has).index(column)] == pytest.approx(shares.max(), 1e-4)


@pytest.mark.parametrize(
    "coarsen",
    [
        lambda X: X.round(2),
        lambda X: np.char.mod("%.3g", X).astype(float),
        lambda X: np.round(X * 64) / 64,
    ],
)
def test_coarser_rounding_than_the_fits_stops_the_scoring(rng, coarsen):
    X = 5 + gaussian(rng, 600, 3)
    table = pd.DataFrame(np.c_[X, X[:, 0] + X[:, 1]].round(9), columns=["a", "b", "c", "sum"])
    table["sum"] += 1e-6 * rng.normal(size=600)
    later = pd.DataFrame(coarsen(table[300:].to_numpy()), columns=table.columns)
    with pytest.raises(ValueError, match=r"more coarsely.*columns 'a', 'b', 'sum'"):
        OutlierDetector().fit(table[:300]).predict(later)
    with warnings.catch_warnings(action="error"):  # the advice
        flags = (
            OutlierDetector()
            .fit(later[:150].drop(columns="sum"))
            .predict(later[150:].drop(columns="sum"))
        )
    assert np.mean(flags == -1) < 0.12


def test_a_true_shift_in_rounded_rows_is_not_put_down_to_rounding(rng):
    X = (3 * gaussian(rng, 600, 4)).round()
    with warnings.catch_warnings(action="error"):
        assert (OutlierDetector().fit(X[:300]).predict(X[300:] + 20 * np.eye(4)[1]) == -1).all()
