"""Every build of the kernels that this processor can run is as accurate as the best."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import wishart

from covgeo import spd
from covgeo._kernels import levels
from covgeo._kernels.loading import load
from covgeo._runtime.routes import forced
from covgeo.covariance import Moments
from covgeo.mahalanobis import Mahalanobis
from covgeo.spd.metrics._registry import METRICS


@pytest.fixture(scope="module", params=levels.supported(), autouse=True)
def _level(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COVGEO_SIMD", request.param)
        levels.chosen.cache_clear(), load.cache_clear()
        yield
    levels.chosen.cache_clear(), load.cache_clear()


def test_distances_are_within_the_tolerances_of_the_140_digit_truth(data):
    truth = np.load(data / "spd/truth.npz")
    tolerances = json.loads((data / "spd/tolerances.json").read_text())
    for case in [key.removesuffix("/P") for key in truth if key.endswith("/P")]:
        P, Q = truth[f"{case}/P"], truth[f"{case}/Q"]
        for name, tolerance in tolerances[case.split("/")[0]].items():
            with forced("kernel"):
                found = spd.distance(P, Q, name)
            assert_allclose(found, truth[f"{case}/{name}"], rtol=tolerance, err_msg=case)


@pytest.mark.parametrize("n", [2, 7, 22])
def test_kernels_agree_with_lapack(n, rng):
    X, maps = wishart(rng, 27, n), rng.standard_normal((60, n + 8, 3, 3))

    def results():
        yield from (spd.logm(X), spd.sqrtm(X), spd.distance(X, 1.001 * X))
        for name in METRICS:
            yield from (spd.pairwise_distances(X[:3], X[3:], name), spd.mean(X, name))
        moments = Moments(feature_axis=1).update(maps)
        yield from (moments.covariance(), Mahalanobis.from_moments(moments).distance(maps))

    with forced("portable"):
        expected = list(results())
    with forced("kernel"):
        for found, right in zip(results(), expected, strict=True):
            assert_allclose(found, right, rtol=0, atol=1e-9 * abs(right).max())
