import socket
import threading

import pandas as pd
import pytest

from covgeo.cli import _scheduler

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield cluster


@pytest.fixture
def files(cluster, rng, tmp_path, monkeypatch):
    """Ten uneven tables, named from a folder that is not the workers' own."""
    monkeypatch.chdir(tmp_path)
    for index in range(10):
        frame = pd.DataFrame(rng.normal(index, size=(1 + 9 * index, 3)), columns=list("abc"))
        frame.to_csv(f"{index}.csv", index=False)
    with open("4.csv", "a") as file:
        file.write("1.5,oops,2.5\n")
    return [f"{index}.csv" for index in range(10)]


@pytest.mark.parametrize("flags", [[], ["--robust"]])
@pytest.mark.slow
def test_workers_give_exactly_the_local_result(cli, cluster, files, flags, tmp_path):
    local = cli("outliers", *files, *flags, "-o", "local.csv")
    with (
        distributed.Client(cluster, set_as_default=False) as client,
        distributed.get_task_stream(client) as tasks,
    ):
        address = cluster.scheduler_address
        remote = cli("outliers", *files, *flags, "-o", "remote.csv", "--scheduler", address)
    assert len(tasks.data) == 2 * len(files)
    assert (remote.exit_code, remote.stdout) == (0, local.stdout)
    assert (tmp_path / "remote.csv").read_bytes() == (tmp_path / "local.csv").read_bytes()
    assert "4.csv, row 38 (line 39): column 'b' has 'oops'" in remote.stderr


def test_an_error_on_a_worker_names_the_file(cli, cluster, files):
    with open("7.csv", "a") as file:
        file.write("1.5,0.5,2.5\n" * 2000 + "1" * 2**25 + "\n")
    result = cli("outliers", *files, "--scheduler", cluster.scheduler_address)
    assert result.exit_code == 1
    assert "Using 3 columns" in result.stderr  # so the first rows were read without error
    assert "7.csv" in result.stderr.splitlines()[-1]


def test_an_address_where_nothing_listens_is_a_clear_error(monkeypatch):
    monkeypatch.setattr(_scheduler, "_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with (
            pytest.raises(ConnectionError, match=f"No Dask scheduler answered at '{address}'"),
            _scheduler.connected(address),
        ):
            pass


def test_a_scheduler_lost_during_the_job_is_a_clear_error():
    options = {
        "processes": False,
        "protocol": "tcp",
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        distributed.LocalCluster(n_workers=0, **options) as cluster,
        pytest.raises(ConnectionError, match="was lost"),
        _scheduler.connected(cluster.scheduler_address) as client,
    ):
        waiting = client.submit(abs, -1)
        threading.Thread(target=cluster.close).start()
        waiting.result()
