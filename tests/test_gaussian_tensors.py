"""Moments and Mahalanobis on tensors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from covgeo import NotPositiveDefiniteError
from covgeo.covariance import Moments
from covgeo.mahalanobis import Mahalanobis

torch = pytest.importorskip("torch")


def everything(X, weights=None):
    first, second = (None, None) if weights is None else (weights[:4], weights[4:])
    moments = Moments(1, half_life=50).update(X[:2], first if first is None else first[:2])
    moments.update(X[2:4], first if first is None else first[2:])
    moments += Moments(1, half_life=50).update(X[4:], second)
    model = Mahalanobis.from_moments(moments, 0.01)
    scores = model.distance(X), model.whiten(X), model.contributions(X), model.pairwise(X[:3])
    return moments.mean, moments.covariance(shrinkage="oas"), model.pairwise(X[:2], X), *scores


@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_tensors_give_numpys_results_in_their_own_dtype_and_device(rng, device, dtype, tracked):
    X = torch.tensor(rng.normal(size=(12, 3, 2)), dtype=dtype, device=device, requires_grad=tracked)
    for found, expected in zip(
        everything(X), everything(X.double().numpy(force=True)), strict=True
    ):
        assert (found.dtype, found.device, found.requires_grad) == (dtype, X.device, tracked)
        tolerance = max(torch.finfo(dtype).eps, 1e-11)
        assert_allclose(found.double().numpy(force=True), expected, tolerance, 1e-13)


def test_gradients_reach_samples_and_weights_through_updates_and_merges(rng, device):
    X = torch.tensor(rng.normal(size=(8, 3, 2)), device=device, requires_grad=True)
    weights = torch.tensor(rng.uniform(1, 2, 8), device=device, requires_grad=True)
    assert torch.autograd.gradcheck(everything, (X, weights), fast_mode=True)
    assert torch.autograd.gradcheck(everything, X, fast_mode=True, check_forward_ad=True)


def test_first_and_second_derivatives_are_right_at_the_identity(rng, device):
    def distance(mean, half, X):
        return Mahalanobis(mean, half + half.mT).distance(X)

    values = np.zeros(3), np.eye(3) / 2, rng.normal(size=(4, 3))
    inputs = [torch.tensor(value, device=device, requires_grad=True) for value in values]
    assert torch.autograd.gradcheck(distance, inputs)
    assert torch.autograd.gradgradcheck(distance, inputs)


@pytest.mark.filterwarnings("ignore:The covariance has rank")
def test_gradients_are_right_with_fewer_rows_than_columns(rng, device):
    def distance(X, Y):
        moments = Moments().update(X)
        return Mahalanobis(moments.mean, moments.covariance()).distance(Y) / 1e5

    inputs = [
        torch.tensor(rng.normal(size=(3, 5)), device=device, requires_grad=True) for _ in "XY"
    ]
    assert torch.autograd.gradcheck(distance, inputs, atol=1e-4)


@pytest.mark.filterwarnings("ignore:The covariance has rank")
def test_a_dead_feature_gives_finite_gradients(rng, device):
    X = torch.tensor(rng.normal(size=(9, 3)) * [1, 0, 1], device=device, requires_grad=True)
    live = X.detach()[:, ::2].requires_grad_()
    for each in X, live:
        Mahalanobis.from_moments(Moments().update(each)).distance(each)[0].backward()
    assert not X.grad[:, 1].any()
    assert torch.allclose(X.grad[:, ::2], live.grad)


def test_a_distance_of_zero_has_gradient_zero(device):
    X = torch.zeros(2, 3, device=device, requires_grad=True)
    model = Mahalanobis(np.zeros(3), np.eye(3))
    (model.distance(X).sum() + model.pairwise(X).sum() + model.contributions(X).sum()).backward()
    assert not X.grad.any()


def test_float32_tensors_are_summed_in_float64_even_under_autocast(rng, device):
    X = torch.tensor(rng.normal(1e4, size=(500, 3)), device=device).float().requires_grad_()
    with torch.autocast(device, torch.bfloat16):
        covariance = Moments().update(X).covariance()
    assert torch.allclose(covariance.double(), torch.cov(X.double().T), rtol=2e-7, atol=0)


def test_arrays_and_tensors_mix(rng, device):
    X = rng.normal(size=(20, 3))
    tensor = torch.tensor(X, device=device, requires_grad=True)
    moments = Moments().update(X[:5]).update(tensor[5:9]) + Moments().update(X[9:])
    distances = Mahalanobis.from_moments(moments).distance(X)
    assert distances.device == tensor.device
    assert_allclose(distances.numpy(force=True), Mahalanobis(X.mean(0), np.cov(X.T)).distance(X))


def test_tracked_tensors_are_never_copied_to_numpy(rng, device, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "numpy", lambda *_, **__: pytest.fail("copied to the host"))
    X = torch.tensor(rng.normal(size=(12, 3, 2)), device=device, requires_grad=True)
    assert all(result.requires_grad for result in everything(X))


def test_bad_tensors_are_refused(device):
    X = torch.tensor([[0, 1], [2, torch.nan]], device=device, requires_grad=True)
    with pytest.raises(ValueError, match="Row 1 of batch has NaN"):
        Moments().update(X)
    with pytest.raises(NotPositiveDefiniteError):
        Mahalanobis(X[0], torch.tensor([[1.0, 2], [2, 1]], device=device))


def test_a_table_has_second_derivatives_and_a_distance_of_zero_refuses_them(rng):
    model, X = Mahalanobis(np.zeros(2), np.eye(2)), torch.tensor(rng.normal(size=(3, 2)))
    assert torch.autograd.gradgradcheck(model.pairwise, X.requires_grad_())
    with pytest.raises(NotImplementedError, match="squares of whiten"):
        torch.func.hessian(model.distance)(torch.zeros(2))
    found = torch.func.hessian(lambda x: model.whiten(x).square().sum())(torch.zeros(2))
    assert torch.equal(found, 2 * torch.eye(2))
