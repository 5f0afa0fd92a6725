import os
from pathlib import Path

import numpy as np
import pytest

from covgeo._runtime.routes import forced
from covgeo.spd.metrics._registry import METRICS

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


@pytest.fixture(params=["kernel", "portable"])
def path(request):
    """Send every job down one route, whatever its size."""
    with forced(request.param):
        yield request.param


@pytest.fixture(params=list(METRICS))
def metric(request):
    return request.param
