import pickle
import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.utils.estimator_checks import parametrize_with_checks

import covgeo
from covgeo.estimators import OutlierDetector, ProcessMonitor

pytestmark = pytest.mark.filterwarnings("ignore:.*(lie far from all|there is an offset)")
NAMES = list("abcde")


def plant(rng, count, memory=0.8, tails=None):
    shape = (count + 100, 5)
    shocks = rng.normal(size=shape) if tails is None else rng.standard_t(tails, shape)
    return lfilter([1], [1, -memory], shocks, axis=0)[100:] @ (np.eye(5) + 0.5)


def with_gaps(rng, X, share):
    return np.where(rng.random(X.shape) < share, np.nan, X)


def frame(X):
    return pd.DataFrame(X, columns=NAMES)


def alarms(monitor, X, **labels):
    return monitor.decision_function(X, **labels) < 0


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [ProcessMonitor(0.2)],
    expected_failed_checks=lambda _: dict.fromkeys(
        ["check_methods_sample_order_invariance", "check_methods_subset_invariance"],
        "a row is judged together with those before it",
    ),
)
def test_scikit_learns_conventions_hold(estimator, check):
    check(estimator)


def test_the_score_is_the_formula_of_the_docstring(rng):
    X, later = plant(rng, 750), plant(rng, 20)  # too few for the level to move
    windows, new = (np.hstack([each[1:], each[:-1]]) for each in (X, later))
    precision, steady = np.linalg.inv(np.cov(windows.T, ddof=0)), np.vstack([np.eye(5)] * 2)
    pull = (new - windows.mean(axis=0)) @ precision
    whole = np.vecdot(pull, new - windows.mean(axis=0))
    lasting = np.vecdot(pull @ steady @ np.linalg.inv(steady.T @ precision @ steady), pull @ steady)
    monitor = ProcessMonitor(lags=1).fit(X)
    assert_allclose(monitor.score_samples(later)[1:] ** 2, (whole + lasting) / 2, rtol=2e-2)
    assert_allclose(monitor.contributions(later).sum(axis=1), monitor.score_samples(later) ** 2)
    assert_allclose(
        monitor.decision_function(later), monitor.score_samples(later) - monitor.offset_
    )


@pytest.mark.parametrize("smoothing", [None, 0.1])
@pytest.mark.parametrize(("tails", "gaps"), [(None, 0), (3, 0), (None, 0.1)])
@pytest.mark.slow
def test_the_rate_holds_on_dependent_rows_with_heavy_tails_or_gaps(rng, smoothing, tails, gaps):
    runs = [with_gaps(rng, plant(rng, 4000, 0.9, tails), gaps) for _ in range(10)]
    monitor = ProcessMonitor(0.05, smoothing=smoothing)
    assert 0.03 < np.mean([alarms(monitor.fit(X[:2000]), X[2000:]) for X in runs]) < 0.06


@pytest.mark.filterwarnings("ignore:There is no verdict")
@pytest.mark.parametrize("smoothing", [None, 0.2])
def test_row_by_row_gives_the_bits_of_the_whole_run(rng, smoothing):
    modes, times = np.arange(1000) // 70 % 4 == 0, 300 * np.cumsum(1 + (np.arange(1000) % 90 == 0))
    monitor = ProcessMonitor(smoothing=smoothing).fit(plant(rng, 1000), modes=modes, times=times)
    later = with_gaps(rng, plant(rng, 400), 0.05)
    later[40], later[100:, 2] = np.nan, later[100:, 2] + 9
    whole, stream = monitor.stream().update(later, modes[:400], times[:400]), monitor.stream()
    parts = [stream.update(*each) for each in zip(later, modes, times, strict=False)]
    for name in "score", "threshold", "p_value", "alarm", "contributions", "offset":
        found = np.concatenate([getattr(part, name) for part in parts])
        assert_array_equal(found, getattr(whole, name))
    latest = {episode.start: episode for part in parts for episode in part.episodes}
    assert list(latest.values()) == whole.episodes != []
    assert_array_equal(whole.alarm, whole.p_value < 0.01)
    assert whole.offset.any()


def test_a_stream_does_not_grow(rng):
    stream, sizes = ProcessMonitor().fit(plant(rng, 500)).stream(), []
    for _ in range(2):
        for rows in np.split(plant(rng, 20_000), 100):
            stream.update(rows)
        sizes.append(len(pickle.dumps(stream)))
    assert sizes[1] < 1.2 * sizes[0]


def test_a_saved_monitor_scores_alike_whatever_was_set_after_its_fit(rng, tmp_path):
    monitor, later = (
        ProcessMonitor(smoothing=0.3).fit(frame(plant(rng, 500))),
        frame(plant(rng, 50)),
    )
    expected, threshold = monitor.score_samples(later), monitor.threshold_
    covgeo.save(monitor.set_params(lags=0, smoothing=None, false_alarm_rate=0.2), tmp_path / "m")
    with pytest.raises(ValueError, match="infinity in feature 0"):
        monitor.fit([[np.inf, 1]] * 99)
    for each in monitor, covgeo.load(tmp_path / "m"):
        assert_array_equal(each.score_samples(later), expected)
        assert each.threshold_ < threshold
        for swapped in later[NAMES[::-1]], later[NAMES[::-1]].iloc[0]:
            with pytest.raises(ValueError, match="feature names"):
                each.stream().update(swapped)


def test_units_offsets_and_redundant_columns_change_no_alarm(rng):
    X = plant(rng, 1500)
    X[1300:, 1] += 5
    expected = ProcessMonitor().fit(X[:1000]).score_samples(X[1000:])
    scaled = X * [1e-200, 1e200, 1, 1, -3] + [0, 0, 1e9, 0, 0]
    assert_allclose(
        ProcessMonitor().fit(scaled[:1000]).score_samples(scaled[1000:]), expected, 1e-5
    )
    wider = np.c_[X, X[:, 0] - X[:, 1]]
    found = ProcessMonitor().fit(wider[:1000]).score_samples(wider[1000:])
    assert_allclose(found[2:], expected[2:], 1e-3)


def test_a_dead_sensor_is_reported_once_and_faults_elsewhere_are_found(rng):
    monitor, later = ProcessMonitor().fit(frame(plant(rng, 2000))), frame(plant(rng, 400))
    later.loc[50:, "b"] = np.nan
    later.loc[300:, "d"] += 12
    with pytest.warns(UserWarning, match="By row 60 .* no reading in column 'b'") as caught:
        stream = monitor.stream()
        found = np.concatenate([stream.update(row).alarm for row in later.to_numpy()])
    assert len(caught) == 1
    assert stream.dead == ["b"]
    assert found[:300].mean() < 0.04 < 0.98 < found[300:].mean()


def test_a_frozen_sensor_is_reported_but_not_one_that_is_read_seldom(rng):
    X = plant(rng, 1400)
    X[:, 0] = X[::20, 0].repeat(20)
    monitor = ProcessMonitor().fit(X[:1000])
    X[1200:, 3] = 0.0
    with pytest.warns(UserWarning, match="By row 231 .* the same in column 3") as caught:
        monitor.predict(X[1000:])
    assert len(caught) == 1


def test_a_fit_with_gaps_in_every_window_is_nearly_that_of_the_whole_rows(rng):
    X = plant(rng, 600) @ rng.normal(size=(5, 30))
    X, later = np.split(X + 0.1 * rng.normal(size=X.shape), [500])
    whole, holed = (ProcessMonitor().fit(each) for each in (X, with_gaps(rng, X, 0.02)))
    assert_allclose(holed.score_samples(later), whole.score_samples(later), rtol=0.07)
    assert holed.threshold_ == pytest.approx(whole.threshold_, rel=0.07)


def test_gaps_in_a_short_fit_do_not_leak_into_its_threshold(rng):
    X = plant(rng, 1200) @ rng.normal(size=(5, 20)) + 0.1 * rng.normal(size=(1200, 20))
    assert alarms(ProcessMonitor().fit(with_gaps(rng, X[:160], 0.1)), X[160:]).mean() < 0.02


def test_rows_and_columns_without_readings_are_named(rng):
    X = plant(rng, 600)
    X[:492, 4] = X[510] = np.nan
    with pytest.warns(UserWarning, match="Too few readings to fit column 4"):
        monitor = ProcessMonitor().fit(X[:500])
    with pytest.warns(
        UserWarning, match="no verdict on row 11 |column 4, so these are not watched"
    ):
        assert np.flatnonzero(np.isnan(monitor.score_samples(X[500:]))).tolist() == [10]
        assert monitor.predict(X[500:])[10] == -1


def test_drift_raises_no_alarm_but_a_jump_or_a_gross_offset_in_it_does(rng):
    X = frame(plant(rng, 3000)).assign(c=np.cumsum(rng.normal(size=3000)) + 0.2 * np.arange(3000))
    monitor = ProcessMonitor().fit(X[:1000])
    assert monitor.drifting_.tolist() == [False, False, True, False, False]
    assert alarms(monitor, X[1000:]).mean() < 0.02
    assert alarms(OutlierDetector(false_alarm_rate=0.01).fit(X[:1000]), X[1000:]).mean() > 0.5
    X.loc[2000:, "c"] += 15
    assert [e.columns[0] for e in monitor.episodes(X[1990:2010]) if e.start == 10] == ["c"]
    assert alarms(monitor, X[2000:2010].assign(c=X.c + 1e5)).all()


def test_an_episode_blames_the_column_where_the_fault_began(rng):
    monitor, later = ProcessMonitor(0.001).fit(frame(plant(rng, 5000))), frame(plant(rng, 200))
    later.loc[100:159, "b"] += 12
    later.loc[120:159, "e"] += 100
    (episode,) = monitor.episodes(later)
    assert (episode.start, episode.end, episode.alarms) == (100, 161, 62)  # two lags linger
    assert episode.columns[0] == "b"
    assert len(episode.columns) == 3


def test_a_placeholder_is_an_alarm_that_a_smoothed_chart_soon_forgets(rng):
    later = plant(rng, 100)
    later[10, 1] = 1e308
    found = alarms(ProcessMonitor(smoothing=0.1).fit(plant(rng, 2000)), later)
    assert found[10:13].all()
    assert not found[40:].any()


def test_coarser_rounding_stops_the_run_and_fitting_on_it_helps(rng):
    X = plant(rng, 1500)
    X[:, 4] = X[:, 0] / 3 + X[:, 1] / 7
    monitor, coarse = ProcessMonitor().fit(frame(X[:1000].round(9))), frame(X.round(2))
    with pytest.raises(ValueError, match=r"coarsely.*columns 'a', 'b', 'e'.*0.01"):
        stream = monitor.stream()
        for row in coarse[1000:].to_numpy():
            stream.update(row)
    assert alarms(ProcessMonitor().fit(coarse[:1000]), coarse[1000:]).mean() < 0.03


@pytest.mark.parametrize("lags", [0, 2, 5])
def test_rounding_that_spoils_a_sum_in_only_some_rows_stops_the_run(rng, lags):
    X = frame(plant(rng, 1500)).assign(e=lambda X: X.a + X.b)
    monitor = ProcessMonitor(lags=lags).fit(X[:1000])
    with pytest.raises(ValueError, match=r"coarsely.*columns 'a', 'b', 'e'"):
        monitor.predict(X[1000:].round(2))


@pytest.mark.parametrize(
    ("rows", "spoil"),
    [
        (slice(700, 701), lambda rng, n: 999),
        (slice(700, None, 25), lambda rng, n: -3.4e38),
        (slice(700, 760), lambda rng, n: 30 + 150 * np.hanning(n)),
        (slice(700, 800), lambda rng, n: 100 + 30 * rng.normal(size=n)),
    ],
)
def test_glitches_codes_and_upsets_in_the_fit_are_named_and_hide_no_fault(rng, rows, spoil):
    X, fault = plant(rng, 2000), frame(plant(rng, 100)).assign(c=lambda X: X.c + 15)
    X[rows, 2] = spoil(rng, len(X[rows]))
    with pytest.warns(UserWarning, match="far from all the others, in column 'c': row 701"):
        assert alarms(ProcessMonitor().fit(frame(X)), fault).all()


@pytest.mark.parametrize(("count", "outcome"), [(160, "1 lag"), (60, "0 lag")])
def test_a_short_fit_gives_up_lags_says_so_and_still_works(rng, count, outcome):
    X = rng.normal(size=(count + 500, 30))
    with pytest.warns(UserWarning, match=f"rows are few for 30 columns.*{outcome}"):
        monitor = ProcessMonitor(0.05).fit(X[:count])
    assert alarms(monitor, X[count:]).mean() < 0.08
    assert alarms(monitor, X[count:] + 10 * np.eye(30)[0]).mean() > 0.95


def test_each_mode_is_judged_by_its_own_model_and_a_new_one_is_reported(rng):
    modes = np.where(np.arange(4000) // 100 % 2, "load", "idle")
    X = plant(rng, 4000) + 30 * (modes == "load")[:, None] * np.eye(5)[0]
    monitor = ProcessMonitor().fit(X[:3000], modes=modes[:3000])
    assert set(monitor.threshold_) == set(monitor.modes_) == {"idle", "load"}
    assert alarms(monitor, X[3000:], modes=modes[3000:]).mean() < 0.03
    assert alarms(monitor, X[3000:3100], modes="load").all()
    with pytest.warns(UserWarning, match="'wash' was not seen in the fit"):
        assert (monitor.predict(X[:5], modes="wash") == -1).all()
    with pytest.raises(ValueError, match="pass modes="):
        monitor.predict(X)


@pytest.mark.parametrize(
    "settings",
    [{"lags": -1}, {"lags": 1.5}, {"smoothing": 0}, {"false_alarm_rate": 1}, {"hold_off": -1}],
)
def test_a_bad_setting_is_named(rng, settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must be"):
        ProcessMonitor(**settings).fit(plant(rng, 200))


@pytest.mark.filterwarnings("ignore:.*stayed the same")
@pytest.mark.slow
def test_tennessee_eastman(data):
    tep = dict(np.load(data / "process/tep.npz"))
    monitor = ProcessMonitor().fit(tep["d00"])
    found = np.array([monitor.predict(tep[f"d{k:02d}_te"]) < 0 for k in range(22)])
    assert found[0].mean() <= 0.015
    assert found[1:, 160:].mean() >= 0.805
    onset = monitor.episodes(tep["d06_te"])[-1]
    assert onset.start == 160
    assert set(tep["columns"][list(onset.columns[:2])]) == {"XMEAS1", "XMV3"}  # the A feed


@pytest.mark.parametrize(("smoothing", "f1", "rate"), [(None, 0.78, 0.13), (0.1, 0.81, 0.21)])
@pytest.mark.slow
def test_the_skab_pump(data, smoothing, f1, rate):
    skab, monitor = dict(np.load(data / "process/skab.npz")), ProcessMonitor(smoothing=smoothing)
    runs = [(skab["X" + name[1:]], skab[name] == 1) for name in skab if name[0] == "y"]
    found = np.concatenate([alarms(monitor.fit(X[:400]), X[400:]) for X, _ in runs])
    faulty = np.concatenate([y[400:] for _, y in runs])
    assert 2 * (found & faulty).sum() / (found.sum() + faulty.sum()) >= f1
    assert found[~faulty].mean() <= rate
    normal, later = np.split(skab["X_anomaly_free"], [2000])
    assert alarms(monitor.fit(normal), later).mean() <= 0.05


def events(labels):
    return np.flatnonzero(np.diff(labels, prepend=0, append=0)).reshape(-1, 2)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_water_works_stays_watched_for_months(data):
    table = pd.read_parquet(data / "process/gecco.parquet").set_index("Time").astype(float)
    labels = table.pop("EVENT").to_numpy()[10_080:]
    found = ProcessMonitor().fit(table[:10_080]).stream().update(table[10_080:])
    starts = np.array([episode.start for episode in found.episodes])
    assert found.alarm[(labels == 0) & ~np.isnan(found.score)].mean() <= 0.05
    assert sum(((starts >= a) & (starts < b)).any() for a, b in events(labels)) >= 65


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_servers_stay_watched_for_weeks(data):
    servers, rates, found = np.load(data / "process/servers.npz"), [], 0
    for name in (key[1:] for key in servers if key[0] == "y"):
        flags = alarms(ProcessMonitor().fit(servers["normal" + name]), servers["later" + name])
        rates.append(flags[servers["y" + name] == 0].mean())
        found += sum(flags[a:b].any() for a, b in events(servers["y" + name]))
    assert np.mean(rates) <= 0.02
    assert found >= 96


def test_the_example_finds_its_stuck_valve(tmp_path, capsys):
    main = runpy.run_path(str(Path(__file__).parents[2] / "examples/monitoring.py"))["main"]
    main(tmp_path / "chart.png")
    assert re.search(r"Rows 50[01] to 60\d: flow", capsys.readouterr().out)
    assert (tmp_path / "chart.png").exists()
