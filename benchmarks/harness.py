"""Timing beside a peer. Import this first: it puts every library on one thread.

Each library takes the best instructions that the processor has. With COVGEO_SIMD=avx2, covgeo and
its peers are all held to AVX2.
"""

import os
import time
from pathlib import Path

for variable in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS":
    os.environ[variable] = "1"
# A setting left in the environment would slow the peer, and flatter covgeo.
for variable in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "NPY_DISABLE_CPU_FEATURES":
    os.environ.pop(variable, None)
if os.environ.get("COVGEO_SIMD") == "avx2":
    os.environ |= {
        "OPENBLAS_CORETYPE": "Haswell",
        "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
        "ATEN_CPU_CAPABILITY": "avx2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    }

import numpy as np  # noqa: E402

DATA = Path(os.environ["COVGEO_DATA"]) if "COVGEO_DATA" in os.environ else None


def race(*jobs, repeats=30, budget=4.0):
    """For each job, the seconds of its quickest run after a warm-up, and its result.

    The jobs take turns, so that a slow spell of the machine falls on all. Slow jobs repeat less.
    """
    results, calls, best = [], [], [np.inf] * len(jobs)
    for job in jobs:
        results.append(job())  # which loads its kernels
        start = time.perf_counter()
        job()
        best[len(calls)] = time.perf_counter() - start
        calls.append(max(1, int(0.02 / best[len(calls)])))
    deadline = time.perf_counter() + budget
    for _ in range(repeats - 1):
        if sum(best) > budget:
            break
        for k, job in enumerate(jobs):
            start = time.perf_counter()
            for _ in range(calls[k]):
                results[k] = job()
            best[k] = min(best[k], (time.perf_counter() - start) / calls[k])
        if time.perf_counter() > deadline:
            break
    return list(zip(best, results, strict=True))


def fastest(job, **limits):
    return race(job, **limits)[0]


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


def compare(job, ours, peer, target=None, difference=relative_error, tolerance=1e-7, **limits):
    """Time both, print one row, and stop if the answers differ."""
    (our_seconds, found), (peer_seconds, expected) = race(ours, peer, **limits)
    gap = difference(found, expected)
    report(job, our_seconds, peer_seconds, target, gap)
    if not gap <= tolerance:
        raise SystemExit(f"{job}: the answers differ by {gap:.1e}")


def duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def simulated(count, n, seed=0):
    """Covariances of 4n samples of n sources, seen through one random mixing matrix."""
    rng = np.random.default_rng(seed)
    mixing, out = rng.standard_normal((n, n)), np.empty((count, n, n))
    for part in np.array_split(out, 1 + count // 500):
        signals = mixing @ rng.standard_normal((len(part), n, 4 * n))
        part[:] = signals @ signals.mT / (4 * n)
    return out


def recordings():
    """The real EEG sets, by short name."""
    if DATA is None:
        print("COVGEO_DATA is not set, so the rows on real EEG are left out.")
        return {}
    files = {"SSVEP": "eeg_ssvep_exo", "Cho": "eeg_mi_cho2017"}
    return {name: dict(np.load(DATA / f"spd/{file}.npz")) for name, file in files.items()}
