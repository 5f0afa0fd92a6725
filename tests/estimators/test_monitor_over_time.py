"""Levels that move, flags, times and ignored modes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.signal import lfilter

import covgeo
from covgeo._findings import listening
from covgeo.estimators import ProcessMonitor


@pytest.fixture
def findings():
    found = []
    with listening(found.append):
        yield found


def plant(rng, count, memory=0.8, start="2025-03-01"):
    X = lfilter([1], [1, -memory], rng.normal(size=(count + 300, 4)), axis=0)[300:]
    times = pd.date_range(start, periods=count, freq="min")
    return pd.DataFrame(X @ (np.eye(4) + 0.5), columns=list("abcd"), index=times)


def run(monitor, X, **labels):
    return monitor.stream().update(X, **labels)


def test_a_lasting_step_is_an_alarm_then_an_offset_and_hides_no_later_fault(rng, findings):
    monitor, later = ProcessMonitor().fit(plant(rng, 4000)), plant(rng, 4000)
    later.iloc[500:, 1] += 40
    later.iloc[3000:3020, 3] += 15
    found = run(monitor, later)
    assert found.alarm[500:1200].all()
    assert found.alarm[1400:3000].mean() < 0.03
    assert not found.offset[:500].any()
    assert (found.offset[1400:] == [False, True, False, False]).all()
    assert [e.columns[0] for e in found.episodes if e.start == 3000] == ["d"]
    assert [(each.kind, each.columns) for each in findings] == [("offset", ("b",))]
    assert (monitor.predict(later)[500:] == -1).all()


def test_a_return_to_the_fitted_level_is_neither_an_alarm_nor_an_offset(rng, findings):
    monitor, later = ProcessMonitor().fit(plant(rng, 4000)), plant(rng, 4000)
    later.iloc[:3000, 1] += 40
    assert np.mean(monitor.predict(later)[3003:] == -1) < 0.03


def test_normal_months_raise_no_offset_even_where_columns_add_up(rng, findings):
    X = plant(rng, 60_000).assign(total=lambda X: X.a + X.b)
    found = run(ProcessMonitor().fit(X[:700]), X[700:])
    assert not found.offset.any()
    assert found.alarm.mean() < 0.025


def test_the_order_of_the_columns_changes_no_score(rng):
    X = plant(rng, 4000)
    one, other = (
        ProcessMonitor().fit(Y[:2000]).score_samples(Y[2000:]) for Y in (X, X[list("cadb")])
    )
    assert one == pytest.approx(other, rel=1e-7)


def test_lasting_noise_becomes_an_offset(rng, findings):
    monitor, later = ProcessMonitor().fit(plant(rng, 4000)), plant(rng, 4000)
    later.iloc[:3000, 2] += 8 * rng.normal(size=3000)
    later.iloc[np.r_[2000:2020, 3300:3320], 0] += 15
    found = run(monitor, later)
    assert found.alarm[:1000].mean() > 0.8
    assert found.offset[1300:3000, 2].all()
    assert found.alarm[1300:2000].mean() < 0.03
    assert found.alarm[2000:2020].all()
    assert found.alarm[3300:3320].all()
    assert not found.offset[3300:].any()


@pytest.mark.parametrize("size", [30, 100, 1e6])
def test_a_lasting_offset_in_a_drifting_column_is_always_seen(rng, findings, size):
    X = plant(rng, 1500).assign(c=np.cumsum(rng.normal(size=1500)) + 0.2 * np.arange(1500))
    monitor = ProcessMonitor().fit(X[:1000])
    later = X[1000:].assign(c=X.c[1000:] + size * X.c[:1000].std())
    assert monitor.drifting_[2]
    assert (monitor.predict(later)[4:] == -1).all()


def test_an_accepted_level_is_normal_and_the_old_one_is_not(rng, findings, tmp_path):
    old = plant(rng, 6000).assign(flag=0.0)
    new = old.assign(b=old.b + 40, flag=1.0)
    monitor = ProcessMonitor().fit(old[:3000])
    with pytest.raises(ValueError, match="another level than most of them, in column 'b'"):
        monitor.accept(pd.concat([old[3000:4000], new[4000:4400]]))
    covgeo.save(monitor.accept(new[3000:4500]), tmp_path / "model")
    monitor = covgeo.load(tmp_path / "model")
    assert np.mean(monitor.predict(new[4500:]) == -1) < 0.03
    assert run(monitor, old[4500:4600]).alarm.all()


@pytest.mark.parametrize("blips", [[], [7, 1900], slice(500, 540)])
def test_a_flag_that_flips_is_an_offset_and_leaves_the_score_alone(rng, findings, blips):
    X = plant(rng, 2400).assign(door=0.0)
    X.iloc[blips, -1] = 1
    monitor = ProcessMonitor().fit(X[:2000])
    closed, opened = (run(monitor, X[2000:].assign(door=door)) for door in (0.0, 1.0))
    assert_array_equal(opened.score, closed.score)
    assert opened.offset[:, -1].all()
    assert not closed.offset.any()
    assert [each.kind for each in findings] == ["constant", "offset"]


@pytest.mark.parametrize("smoothing", [None, 0.2])
def test_a_pause_starts_a_new_run(rng, smoothing):
    monitor = ProcessMonitor(smoothing=smoothing).fit(plant(rng, 700, 0.9))
    days = [plant(rng, 5, 0.9, f"2025-04-{day:02}") for day in range(1, 11)]
    apart = np.concatenate([monitor.score_samples(day) for day in days])
    assert monitor.interval_ == 60
    assert_array_equal(monitor.score_samples(pd.concat(days)), apart)


@pytest.mark.parametrize("shuffle", [lambda X: X[::-1], lambda X: X.sample(frac=1, random_state=0)])
def test_rows_in_any_order_are_fitted_and_scored_in_time_order(rng, shuffle):
    normal, later = plant(rng, 2000), plant(rng, 300)
    later.iloc[100:120, 0] += 15
    expected = pd.Series(ProcessMonitor().fit(normal).score_samples(later), later.index)
    monitor, mixed = ProcessMonitor().fit(shuffle(normal)), shuffle(later)
    assert_array_equal(monitor.score_samples(mixed), expected[mixed.index])
    assert later.index[100] in mixed.index[[each.start for each in monitor.episodes(mixed)]]


def test_a_stream_that_runs_backward_stops(rng):
    with pytest.raises(ValueError, match="newest first"):
        run(ProcessMonitor().fit(plant(rng, 500)), plant(rng, 50)[::-1])


def test_the_hour_that_repeats_in_autumn_keeps_its_order(rng):
    monitor, later = ProcessMonitor().fit(plant(rng, 500)), plant(rng, 300)
    local = pd.date_range("2025-10-26", periods=300, freq="min", tz="Europe/Berlin")
    found, expected = (
        monitor.score_samples(later, times=local.tz_localize(None)),
        monitor.score_samples(later),
    )
    assert np.flatnonzero(found != expected).tolist() == [180, 181]


def test_a_flag_that_was_on_for_one_stretch_does_not_set_the_threshold(rng):
    X = plant(rng, 1500).assign(pump=np.arange(1500) // 75 == 7)
    assert (
        ProcessMonitor().fit(X).threshold_ < 1.6 * ProcessMonitor().fit(X[list("abcd")]).threshold_
    )


def test_a_column_that_starts_late_is_watched(rng):
    X = plant(rng, 1400)
    X.iloc[:1000, 2] = np.nan
    monitor = ProcessMonitor().fit(X[:1300])
    assert run(monitor, X[1300:]).alarm.mean() < 0.06
    assert run(monitor, X[1300:].assign(c=X.c + 30)).alarm.all()


def test_rounding_that_coarsens_late_in_a_run_stops_it(rng):
    X = plant(rng, 3000).assign(total=lambda X: X.a + X.b)
    with pytest.raises(ValueError, match="more coarsely"):
        run(ProcessMonitor().fit(X[:1500]), pd.concat([X[1500:2500], X[2500:].round(1)]))


def test_a_slightly_longer_interval_keeps_the_rate_on_smooth_signals(rng, findings):
    X = plant(rng, 40_000, 0.9).rolling(40, win_type="hann").mean().dropna()
    assert run(ProcessMonitor().fit(X[:20_000:10]), X[20_000::14]).alarm.mean() < 0.02


def test_another_interval_keeps_the_rate_and_is_named(rng, findings):
    X = plant(rng, 25_000, 0.9)
    monitor = ProcessMonitor().fit(X[:5000])
    assert run(monitor, X[5000::10].to_numpy()).alarm.mean() > 0.3
    assert run(monitor, X[5000::10]).alarm.mean() < 0.02
    assert "the interval is 10 times" in findings[-1].message


def test_times_that_are_coarser_than_the_rows_or_jitter_are_no_pauses(rng, findings):
    X = plant(rng, 1200).to_numpy()
    expected = ProcessMonitor().fit(X[:600]).score_samples(X[600:700])
    for times in np.arange(1200) // 60 * 60, np.arange(1200) + 0.1 * rng.random(1200):
        monitor = ProcessMonitor().fit(X[:600], times=times[:600])
        assert monitor.score_samples(X[600:700], times=times[600:700]) == pytest.approx(expected)


def test_an_ignored_mode_and_its_hold_off_are_neither_fitted_nor_judged(rng):
    X, minute = plant(rng, 4000), np.arange(4000) % 200
    modes = np.where(minute < 40, "wash", "run")
    X.iloc[minute < 46, 0] += 30  # the rinse takes six more rows
    monitor = ProcessMonitor(ignore=["wash"], hold_off=6).fit(X[:3000], modes=modes[:3000])
    found = run(monitor, X[3000:], modes=modes[3000:])
    assert monitor.modes_ == ["run"]
    assert_array_equal(found.ignored, minute[3000:] < 46)
    assert np.mean(monitor.predict(X[3000:], modes=modes[3000:]) == -1) < 0.03
    monitor.set_params(hold_off=5)
    assert (monitor.predict(X[3000:], modes=modes[3000:])[45::200] == -1).all()


def test_a_mode_to_ignore_that_no_row_has_is_named(rng, findings):
    ProcessMonitor(ignore="wsah").fit(plant(rng, 200), modes="wash")
    assert "'wsah'" in findings[0].message


def test_too_many_columns_are_refused():
    with pytest.raises(ValueError, match="at most 1,000"):
        ProcessMonitor().fit(np.zeros((100, 2000)))


def test_without_times_a_daily_cycle_gives_the_length_of_a_day(rng, findings):
    X = plant(rng, 5000).to_numpy() + 9 * np.sin(np.arange(5000) * 2 * np.pi / 288)[:, None]
    X[4032:, 0] += 30
    timed = ProcessMonitor().fit(X[:4032], times=300 * np.arange(4032))
    assert_array_equal(
        ProcessMonitor().fit(X[:4032]).score_samples(X[4032:]), timed.score_samples(X[4032:])
    )
