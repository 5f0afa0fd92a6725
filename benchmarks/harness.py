"""Timing beside a peer. Import this first: it puts every library on one thread."""

import os
import time
from pathlib import Path

for variable in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS":
    os.environ[variable] = "1"

import numpy as np  # noqa: E402

DATA = Path(os.environ["COVGEO_DATA"]) if "COVGEO_DATA" in os.environ else None


def fastest(job, repeats=5, budget=3.0):
    """Seconds of the quickest run after a warm-up, and the result. Slow jobs repeat less."""
    start = time.perf_counter()
    result = job()
    warm_up = time.perf_counter() - start
    calls = max(1, int(0.02 / warm_up))
    seconds = []
    while len(seconds) < repeats and sum(seconds) * calls < budget:
        start = time.perf_counter()
        for _ in range(calls):
            result = job()
        seconds.append((time.perf_counter() - start) / calls)
    return min(seconds), result


def relative_error(found, expected):
    """The largest difference, as a share of the largest expected value."""
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    return np.abs(found - expected).max() / np.abs(expected).max()


def heading(title, peer):
    print(f"\n## {title}\n")
    print(f"| Job | covgeo | {peer} | Ratio | Target | Answers differ by |")
    print("|---|--:|--:|--:|--:|--:|")


def report(job, ours, peer, target, difference):
    goal = "" if target is None else f"{target:g}" + (" (short)" if peer / ours < target else "")
    times = f"{duration(ours)} | {duration(peer)}"
    print(f"| {job} | {times} | {peer / ours:.1f} | {goal} | {difference:.0e} |", flush=True)


def compare(job, ours, peer, target=None, difference=relative_error, tolerance=1e-7):
    """Time both, print one row, and stop if the answers differ."""
    (our_seconds, found), (peer_seconds, expected) = fastest(ours), fastest(peer)
    gap = difference(found, expected)
    report(job, our_seconds, peer_seconds, target, gap)
    if not gap <= tolerance:
        raise SystemExit(f"{job}: the answers differ by {gap:.1e}")


def duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"
