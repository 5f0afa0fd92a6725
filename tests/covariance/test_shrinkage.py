import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.covariance import ledoit_wolf, oas

from covgeo.covariance import Moments
from covgeo.covariance._shrinkage import ledoit_wolf_amount, oas_amount, toward_identity
from covgeo.estimators import OutlierDetector

PEERS = {"ledoit_wolf": ledoit_wolf, "oas": oas}


@pytest.mark.parametrize("scale", [1, 1e-100, 1e100])
@pytest.mark.parametrize(("n", "p"), [(50, 4), (6, 20), (400, 2)])
def test_batched_classical_shrinkage_is_scikit_learns_at_any_scale(rng, n, p, scale):
    X = rng.normal(size=(3, n, p)) @ rng.normal(size=(3, p, p))
    X[2] = rng.normal(size=(n, p))
    centred = scale * (X - X.mean(axis=1, keepdims=True))
    covariance = centred.mT @ centred / n
    amounts = ledoit_wolf_amount(centred, covariance), oas_amount(covariance, n)
    for peer, amount in zip(PEERS.values(), amounts, strict=True):
        assert_allclose(amount, [peer(x)[1] for x in X], 1e-9)
        shrunk = toward_identity(covariance, amount) / scale**2
        assert_allclose(shrunk, [peer(x)[0] for x in X], 1e-9, 1e-12)


@pytest.mark.parametrize("method", PEERS)
def test_estimated_amounts_ignore_units_and_constant_features(rng, method):
    X = rng.normal(size=(30, 5)) @ rng.normal(size=(5, 5))
    _, expected = PEERS[method](X / X.std(axis=0))
    table = np.column_stack([X * [1e-12, 1, 1e9, 3, 1], np.full(30, 0.1)])
    with pytest.warns(UserWarning, match="rank 5 of 6"):
        assert OutlierDetector(shrinkage=method).fit(table).shrinkage_ == pytest.approx(expected)


@pytest.mark.parametrize("method", PEERS)
def test_weights_shrink_like_repeated_rows(rng, method):
    X, weights = rng.normal(size=(30, 4)) @ rng.normal(size=(4, 4)), rng.integers(0, 4, 30)
    weighted = OutlierDetector(shrinkage=method).fit(X, sample_weight=weights)
    repeated = OutlierDetector(shrinkage=method).fit(X.repeat(weights, axis=0))
    assert_allclose(weighted.covariance_, repeated.covariance_)


def test_moments_shrink_each_position_toward_its_diagonal(rng):
    X = rng.normal(size=(25, 2, 4)) @ rng.normal(size=(4, 4))
    moments = Moments().update(X)
    for position, x in enumerate(X.swapaxes(0, 1)):
        for shrinkage, amount in (0.3, 0.3), ("oas", oas(x / x.std(axis=0))[1]):
            expected = np.cov(x.T) * np.where(np.eye(4), 1, 1 - amount)
            assert_allclose(moments.covariance(shrinkage=shrinkage)[position], expected)


@pytest.mark.parametrize("shrinkage", [-0.1, 1.5, np.nan, "auto", True, None])
def test_an_unknown_shrinkage_lists_the_choices(shrinkage):
    with pytest.raises(ValueError, match="from 0 to 1, 'ledoit_wolf' or 'oas'"):
        Moments().update(np.eye(3)).covariance(shrinkage=shrinkage)


def test_a_stream_says_why_it_cannot_do_ledoit_wolf():
    with pytest.raises(ValueError, match="needs the samples"):
        Moments().update(np.eye(3)).covariance(shrinkage="ledoit_wolf")
