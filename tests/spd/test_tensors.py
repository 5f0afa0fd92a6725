"""The same geometry on tensors, and its gradients against finite differences."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import symmetric, wishart, with_spectrum

from covgeo import NotPositiveDefiniteError, spd
from covgeo._runtime.routes import forced
from covgeo.covariance import covariances

torch = pytest.importorskip("torch")

FUNCTIONS = [spd.logm, spd.expm, spd.sqrtm, spd.invsqrtm, partial(spd.powm, exponent=1.7)]
PAIRS = {
    "generic": lambda rng: wishart(rng, 2, 4),
    "identity": lambda rng: [np.eye(4), wishart(rng, 1, 4)[0]],
    "repeated": lambda rng: with_spectrum(rng, [[3, 3, 3, 5]] * 2),
    "equal": lambda rng: wishart(rng, 1, 4)[[0, 0]],
    "both identity": lambda rng: [np.eye(4)] * 2,
    "double": lambda rng: wishart(rng, 1, 4) * [[[1]], [[2]]],
}


@pytest.fixture(params=["portable", "kernels", "torch"])
def tensor(request, device, monkeypatch):
    """Make tensors that take one route. "torch" runs the code for other devices on the CPU."""
    if request.param == "torch":
        monkeypatch.setattr("covgeo._arrays.coercion._HOST_DEVICES", set())
    with forced("kernel" if request.param == "kernels" else "portable"):
        yield lambda values, dtype=torch.float64: torch.tensor(
            np.array(values), dtype=dtype, device=device, requires_grad=True
        )


def gradcheck(function, *inputs):
    def on_symmetric(*values):
        return function(*((x + x.mT) / 2 if x.ndim > 1 else x for x in values))

    torch.manual_seed(0)
    assert torch.autograd.gradcheck(on_symmetric, inputs, fast_mode=True, atol=1e-6, rtol=1e-5)


def everything(X, V, metric):
    return [
        spd.distance(X[0], X[1:], metric),
        spd.pairwise_distances(X, metric=metric),
        spd.pairwise_distances(X, X[:2] * 2, metric, squared=True),
        spd.mean(X, metric, sample_weight=[1, 2, 3, 4]),
        spd.geodesic(X[0], X[1], [0.2, 0.5], metric),
        spd.log_map(X, X[0], metric),
        spd.exp_map(V, X, metric),
        spd.transport(V, X[0], X[1], metric),
        spd.NeighborIndex(X, metric).query(2 * X, 2)[0],
        spd.regularize(X),
        covariances(X + X[:, :1], "oas"),
        covariances(X + X[:, :1], "ledoit_wolf", window=2),
        *(function(X) for function in FUNCTIONS),
    ]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.slow
def test_tensors_give_the_answers_of_arrays_in_their_own_dtype(metric, dtype, tensor, rng):
    X, V = tensor(wishart(rng, 4, 3), dtype), tensor(0.01 * symmetric(rng, 3), dtype)
    expected = everything(X.double().numpy(force=True), V.double().numpy(force=True), metric)
    for found, array in zip(everything(X, V, metric), expected, strict=True):
        assert (found.dtype, found.device, found.requires_grad) == (dtype, X.device, True)
        tolerance = 1e-9 if dtype == torch.float64 else 1e-6
        assert_allclose(found.numpy(force=True), array, rtol=tolerance, atol=tolerance)


def test_the_code_for_other_devices_never_copies_to_the_host(metric, rng, monkeypatch):
    X, V = torch.tensor(wishart(rng, 4, 3), requires_grad=True), torch.eye(3).double() / 99
    monkeypatch.setattr("covgeo._arrays.coercion._HOST_DEVICES", set())
    for method in "numpy", "__array__", "cpu", "tolist":
        monkeypatch.setattr(torch.Tensor, method, lambda *_, **__: pytest.fail("copied"))
    sum(result.sum() for result in everything(X, V, metric)).backward()
    assert torch.isfinite(X.grad).all()


@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.slow
def test_matrix_functions_have_the_right_gradients(pair, tensor, rng):
    for function in [*FUNCTIONS, spd.regularize]:
        gradcheck(function, tensor(PAIRS[pair](rng)))


@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.slow
def test_the_geometry_has_the_right_gradients(pair, metric, tensor, rng):
    X = tensor(PAIRS[pair](rng))
    for squared in [True] if pair in ("equal", "both identity") else [True, False]:
        gradcheck(lambda X, s=squared: spd.distance(X[0], X[1], metric, squared=s), X)
        gradcheck(lambda X, s=squared: spd.pairwise_distances(X, metric=metric, squared=s), X)
        gradcheck(lambda X, s=squared: spd.pairwise_distances(X, X[1:], metric, squared=s), X)
    gradcheck(lambda X, t: spd.geodesic(X[0], X[1], t, metric), X, tensor([0.0, 0.3, 1.0]))
    gradcheck(lambda X, w: spd.mean(X, metric, sample_weight=w), X, tensor([1.0, 2.0]))
    gradcheck(lambda X, w: spd.mean(X[[0, 1, 1]], metric, sample_weight=w), X, tensor([1, 2, 3]))
    gradcheck(lambda X: spd.log_map(X[1], X[0], metric), X)
    gradcheck(lambda X, V: spd.exp_map(V, X, metric), X, tensor(0.05 * symmetric(rng, 4)))


@pytest.mark.slow
def test_transport_and_the_mean_of_many_have_the_right_gradients(metric, tensor, rng):
    X = tensor(wishart(rng, 5, 3))
    gradcheck(lambda X: spd.transport(X[2], X[0], X[1], metric), X)
    gradcheck(lambda X: spd.mean(X, metric), X)


def test_gradients_hold_where_channels_are_reordered(tensor, rng):
    units = torch.tensor([1e3, 1, 1e-2], dtype=torch.float64, device=tensor(0.0).device)
    scales = torch.stack([units, 1 / units])[:, None]
    X = tensor(wishart(rng, 2, 3))
    gradcheck(lambda X: spd.distance(*(X * scales * scales.mT)), X)
    gradcheck(lambda X: spd.geodesic(*(X * scales * scales.mT), 0.5), X)


@pytest.mark.parametrize("count", [0, 3, 300])
def test_airm_gradients_of_paired_stacks_equal_autograd(count, tensor, rng):
    """300 matrices of this size take more than one tile."""
    P, Q = tensor(wishart(rng, count, 22)), tensor(wishart(rng, count, 22))
    whitener = torch.linalg.inv(torch.linalg.cholesky(P))
    expected = torch.linalg.eigvalsh(whitener @ Q @ whitener.mT).log().norm(dim=1)
    weights = tensor(rng.random(count))
    found, expected = (
        torch.autograd.grad(d @ weights, [P, Q]) for d in (spd.distance(P, Q), expected)
    )
    torch.testing.assert_close(found, expected, rtol=1e-8, atol=1e-11)


def test_the_gradient_of_a_symmetric_input_is_symmetric(metric, tensor, rng):
    X = tensor(wishart(rng, 3, 4))
    (gradient,) = torch.autograd.grad(spd.mean(X, metric)[0, 1], X)
    assert gradient[:, 0, 1].all()
    assert torch.equal(gradient, gradient.mT)


def test_an_unsquared_distance_has_gradient_zero_between_equal_matrices(metric, tensor, rng):
    P, Q = (tensor(matrix) for matrix in wishart(rng, 1, 4)[[0, 0]])
    total = spd.distance(P, Q, metric) + spd.pairwise_distances(torch.stack([P, Q]), metric=metric)
    total.sum().backward()
    assert not P.grad.any()
    assert not Q.grad.any()


def test_changing_an_input_before_backward_raises(tensor, rng):
    X = tensor(wishart(rng, 2, 3)) * 1
    logarithm = spd.logm(X)
    X += 1
    with pytest.raises(RuntimeError, match="inplace"):
        logarithm.sum().backward()


def test_the_graph_of_the_airm_mean_does_not_grow_with_its_iterations(tensor, rng):
    def saved_tensors(X):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
            spd.mean(tensor(X))
        return len(saved)

    spread = with_spectrum(rng, 10 ** rng.uniform(0, 6, (4, 3)))
    assert saved_tensors(spread) == saved_tensors([np.eye(3)] * 4)


def test_float32_eeg_is_within_a_thousandth_even_under_autocast(metric, tensor, data):
    X = np.load(data / "spd/eeg_ssvep_exo.npz")["covs"][::4]
    single = tensor(X, torch.float32)
    with torch.autocast(single.device.type):
        found = spd.distance(single[1:], single[:-1], metric)
    assert found.dtype == torch.float32
    assert_allclose(found.numpy(force=True), spd.distance(X[1:], X[:-1], metric), rtol=1e-3)


def test_a_bad_tensor_is_named(tensor, rng):
    X = wishart(rng, 5, 3)
    X[3, 0, 0] = -1
    for function in spd.logm, spd.mean:
        with pytest.raises(NotPositiveDefiniteError, match=r"X\[3\] is not positive"):
            function(tensor(X))


def test_the_matrices_choose_the_dtype_and_may_come_as_a_list(tensor, rng):
    X = wishart(rng, 3, 2)
    assert spd.geodesic(X[0], X[1], tensor(0.5, torch.float32)).dtype == torch.float64
    centre = spd.mean(list(tensor(X, torch.float32)), sample_weight=tensor([1, 2, 3]))
    assert (centre.dtype, centre.requires_grad) == (torch.float32, True)


def test_a_result_that_underflows_its_dtype_is_an_error(tensor):
    for function, values in (spd.expm, -200 * np.eye(2)), (covariances, [[0, 1e-25]]):
        assert function(tensor(values)).any()
        with pytest.raises(ValueError, match="under the range of float32"):
            function(tensor(values, torch.float32))
