import os
from pathlib import Path

import numpy as np
import pytest

from covgeo.spd.metrics._table import METRICS

os.environ["MPLBACKEND"] = "agg"


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets."""
    if "COVGEO_DATA" not in os.environ:
        pytest.skip("COVGEO_DATA does not name the folder of real data sets")
    return Path(os.environ["COVGEO_DATA"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    return request.param


@pytest.fixture
def cli():
    """Run `covgeo *arguments` in this process: gives `.exit_code`, `.stdout` and `.stderr`."""
    from typer.testing import CliRunner

    from covgeo.cli import _application

    def run(*arguments):
        return CliRunner().invoke(_application(), list(map(str, arguments)), catch_exceptions=False)

    return run


@pytest.fixture(autouse=True)
def _fresh_dispatch(monkeypatch):
    """Small jobs take the kernels once a large one has, which must not carry between tests."""
    monkeypatch.setattr("covgeo._linalg.dispatch._kernels_loaded", False)


@pytest.fixture(params=["kernels", "portable", "shortcuts"])
def path(request, monkeypatch):
    """Send every job down one path, whatever its size."""
    threshold = 0 if request.param == "kernels" else np.inf
    monkeypatch.setattr("covgeo._linalg.dispatch._WORTH_LOADING", threshold)
    if request.param == "shortcuts":
        monkeypatch.setattr("covgeo._linalg.shortcuts._MOST_ROWS", np.inf)
    else:
        monkeypatch.setattr("covgeo._linalg.shortcuts._is_small", lambda *_: False)
    return request.param


@pytest.fixture(params=list(METRICS))
def metric(request):
    return request.param
