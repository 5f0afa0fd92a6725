"""The time of a row under watch, and the accuracy tables of docs/monitoring.md."""

import harness  # isort: skip

import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import covgeo
from covgeo.estimators import ProcessMonitor


def plant(rng, count, columns, memory, tails=None):
    """Hidden AR(1) sources, mixed and seen through noise."""
    shape = (count + 500, columns)
    shocks = rng.normal(size=shape) if tails is None else rng.standard_t(tails, shape)
    sources = lfilter([1], [1, -memory], shocks, axis=0)[500:]
    return sources @ rng.normal(size=(columns, columns)) + 0.5 * rng.normal(size=sources.shape)


def round_trips(model, lines):
    """The seconds from writing each line to `covgeo monitor score` until its result is read."""
    command = [sys.executable, "-m", "covgeo", "monitor", "score", model, "-"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, bufsize=1, **pipes) as process:
        process.stdin.write(lines[0] + lines[1])
        process.stdout.readline()
        scores, seconds = [process.stdout.readline()], []
        for line in lines[2:]:
            start = time.perf_counter()
            process.stdin.write(line)
            scores.append(process.stdout.readline())
            seconds.append(time.perf_counter() - start)
    return seconds, [float(line.split(",")[2]) for line in scores]


def speed():
    print("\n## A row under watch (target: under 1 ms)\n")
    print("| Rows | In a whole run | `stream().update` | Through a pipe: median | mean |")
    print("|---|--:|--:|--:|--:|")
    for columns, dead in (8, False), (52, False), (52, True):
        X = plant(np.random.default_rng(0), 4000, columns, 0.8).round(4)
        table = pd.DataFrame(X).add_prefix("s")
        table.index = pd.date_range("2025-01-01", periods=len(X), freq="min", name="time")
        monitor, later = ProcessMonitor().fit(table[:2000]), table[2000:].copy()
        if dead:
            later["s0"] = np.nan

        def one_by_one(monitor=monitor, rows=later.to_numpy()):  # noqa: B008
            stream = monitor.stream()
            return [stream.update(row).score[0] for row in rows]

        (whole, expected), (single, found) = harness.race(
            lambda monitor=monitor, later=later: -monitor.score_samples(later), one_by_one
        )
        with tempfile.TemporaryDirectory() as folder:
            covgeo.save(monitor, model := Path(folder, "model"))
            trips, piped = round_trips(model, later.to_csv().splitlines(keepends=True))
        if max(harness.relative_error(each, expected) for each in (found, piped)) > 1e-12:
            raise SystemExit("Row by row, the scores differ from those of the whole run.")
        seconds = whole / len(later), single / len(later), np.median(trips), np.mean(trips)
        times = " | ".join(map(harness.duration, seconds))
        print(f"| {columns} columns{', one dead' * dead} | {times} |")


MODELS = {
    "`ProcessMonitor()`": ProcessMonitor,
    "`ProcessMonitor(smoothing=0.1)`": lambda: ProcessMonitor(smoothing=0.1),
}


def alarms(monitor, rows):
    return monitor.decision_function(rows) < 0


def events(labels):
    return np.flatnonzero(np.diff(labels, prepend=0, append=0)).reshape(-1, 2)


def water_works(make):
    table = pd.read_parquet(harness.DATA / "process/gecco.parquet").set_index("Time").astype(float)
    labels = table.pop("EVENT").to_numpy()[10_080:]
    found = make().fit(table[:10_080]).stream().update(table[10_080:])
    normal, starts = (labels == 0) & ~np.isnan(found.score), [e.start for e in found.episodes]
    opened = [any(a <= start < b for start in starts) for a, b in events(labels)]
    off = found.offset.any(axis=1)[normal].mean()
    return found.alarm[normal].mean(), off, f"{sum(opened)} of {len(opened)} events"


def servers(make):
    data, rates, seen = np.load(harness.DATA / "process/servers.npz"), [], []
    for name in (key[1:] for key in data if key[0] == "y"):
        found = make().fit(data["normal" + name]).stream().update(data["later" + name])
        normal = data["y" + name] == 0
        rates.append([found.alarm[normal].mean(), found.offset.any(axis=1)[normal].mean()])
        seen += [found.alarm[a:b].any() for a, b in events(data["y" + name])]
    return *np.mean(rates, axis=0), f"{sum(seen)} of {len(seen)} events"


def tennessee_eastman(make):
    tep = np.load(harness.DATA / "process/tep.npz")
    monitor = make().fit(tep["d00"])
    normal = monitor.stream().update(tep["d00_te"])
    found = np.mean([monitor.predict(tep[f"d{k:02d}_te"])[160:] < 0 for k in range(1, 22)])
    return normal.alarm.mean(), normal.offset.any(axis=1).mean(), f"{found:.1%} of faulty rows"


def skab(make):
    data = np.load(harness.DATA / "process/skab.npz")
    runs = [(data["X" + name[1:]], data[name] == 1) for name in data if name[0] == "y"]
    found = [make().fit(X[:400]).stream().update(X[400:]) for X, _ in runs]
    flagged = np.concatenate([each.alarm for each in found])
    off = np.concatenate([each.offset.any(axis=1) for each in found])
    faulty = np.concatenate([y[400:] for _, y in runs])
    f1 = 2 * (flagged & faulty).sum() / (flagged.sum() + faulty.sum())
    return flagged[~faulty].mean(), off[~faulty].mean(), f"F1 {f1:.3f}"


def real_plants():
    print("\n## Real processes, at 1%\n")
    print("| | | False alarms | Offsets in normal rows | Found |\n|---|---|--:|--:|---|")
    for process in water_works, servers, tennessee_eastman, skab:
        for name, make in MODELS.items():
            false, off, found = process(make)
            print(f"| {process.__name__} | {name} | {false:.1%} | {off:.1%} | {found} |")


def simulated_plants(fits=20):
    print(f"\n## False alarms at 1% on simulated plants: mean (highest) of {fits} fits\n")
    print(f"| Memory | Shocks | Fitted rows | {' | '.join(MODELS)} |\n|--:|---|--:|--:|--:|")
    rng = np.random.default_rng(0)
    for memory, tails, count in [
        *[(0, None, 1000), (0.9, None, 3000), (0.9, 4, 1000), (0.9, None, 200)],
        *[(0.98, None, 3000), (0.98, None, 500), (0.98, None, 100)],
    ]:
        runs = [np.split(plant(rng, count + 2000, 8, memory, tails), [count]) for _ in range(fits)]
        rates = [
            [np.mean(alarms(make().fit(normal), later)) for normal, later in runs]
            for make in MODELS.values()
        ]
        shown = " | ".join(f"{np.mean(each):.1%} ({max(each):.1%})" for each in rates)
        print(f"| {memory} | {'t, 4 degrees' if tails else 'Gaussian'} | {count:,} | {shown} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    speed()
    simulated_plants()
    if harness.DATA is None:
        print("\nCOVGEO_DATA is not set, so the real processes are left out.")
    else:
        real_plants()
