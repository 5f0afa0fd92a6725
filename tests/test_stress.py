"""Threads, forks, interrupts and hostile file systems. Most need a process of their own."""

import errno
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import wishart
from threadpoolctl import threadpool_info

import covgeo
from covgeo import spd
from covgeo._runtime import pool

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals or resource limits")
PREAMBLE = """
import logging, os, sys, numpy as np, covgeo
from covgeo import spd
covgeo.set_num_threads(2)
signals = np.random.default_rng(0).standard_normal((400, 8, 20))
X = signals @ signals.mT
"""


def command(script):
    return [sys.executable, "-W", "error::UserWarning", "-c", PREAMBLE + textwrap.dedent(script)]


def run(script, **environment):
    done = subprocess.run(
        command(script), capture_output=True, text=True, timeout=200, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    return done


def test_eight_threads_at_once_get_the_answers_of_one_and_leave_blas_as_it_was(rng, monkeypatch):
    monkeypatch.setattr(pool, "_requested", 2)
    X = wishart(rng, 300, 24)

    def job(_):
        return [spd.pairwise_distances(X[:150]), spd.mean(X), spd.NeighborIndex(X).query(X, 3)[1]]

    expected, before = job(0), threadpool_info()
    with ThreadPoolExecutor(8) as threads:
        for found in threads.map(job, range(8)):
            for ours, theirs in zip(found, expected, strict=True):
                assert_array_equal(ours, theirs)
    assert threadpool_info() == before


def test_the_thread_count_follows_the_setting_then_the_environment(monkeypatch):
    monkeypatch.setattr(pool, "_requested", None)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert pool.thread_count() == 1
    covgeo.set_num_threads(3)
    assert pool.thread_count() == 3
    with pytest.raises(ValueError, match="at least 1"):
        covgeo.set_num_threads(0)


@posix
def test_a_fork_after_first_use_computes_the_same():
    run("""
        import multiprocessing
        expected = spd.pairwise_distances(X)
        with multiprocessing.get_context("fork").Pool(2) as children:
            for found in children.map(spd.pairwise_distances, [X, X]):
                assert np.array_equal(found, expected)
    """)


def test_a_job_in_spd_loads_no_heavy_library():
    run("""
        spd.distance(X[0], X[1]), spd.mean(X[:3])
        assert not {"numba", "sklearn", "pandas", "torch", "matplotlib"} & set(sys.modules)
    """)


def test_importing_the_package_and_asking_for_help_load_no_numpy():
    script = "import sys, covgeo.cli; covgeo.cli._application(); sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@posix
def test_a_fork_while_another_thread_loads_its_first_kernel_does_not_hang():
    script = """
        import signal, threading, time
        threading.Thread(target=spd.distance, args=(X, X, "euclidean")).start()
        while "llvmlite" not in sys.modules:
            time.sleep(0.001)
        if not (child := os.fork()):
            signal.alarm(100)
            os._exit(0 if spd.distance(X[0], X[0], "euclidean") == 0 else 1)
        assert os.waitpid(child, 0)[1] == 0
    """
    run(script)


@posix
def test_a_full_disk_spares_the_file_being_replaced(tmp_path):
    target = tmp_path / "model"
    covgeo.save(covgeo.covariance.Moments().update(np.eye(2)), target)
    script = f"""
    import resource
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
    try:
        covgeo.save(covgeo.covariance.Moments().update(np.eye(99)), {str(target)!r})
    except OSError as error:
        print(error)
    """
    done = run(script, PYTHONDONTWRITEBYTECODE="1")
    assert os.strerror(errno.EFBIG) in done.stdout
    assert covgeo.load(target).count == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model"]


@posix
@pytest.mark.slow
def test_ctrl_c_stops_a_job_of_many_minutes_and_the_next_one_works():
    script = """
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        expected = spd.pairwise_distances(X)
        large = np.kron(X, np.eye(8))[np.arange(6000) % 400]
        threading.Timer(2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            spd.pairwise_distances(large, large)
        except KeyboardInterrupt:
            print("stopped", np.array_equal(spd.pairwise_distances(X), expected))
    """
    assert run(script).stdout.split() == ["stopped", "True"]
