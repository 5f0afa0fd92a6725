"""Derivatives on the Grassmann manifold, where principal vectors have none."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from covgeo import grassmann

torch = pytest.importorskip("torch")


def pair_at(rng, angles, D=7):
    """Skewed bases at known angles."""
    angles, d = np.array(angles), len(angles)
    frame = np.linalg.qr(rng.normal(size=(D, 2 * d))).Q
    ends = frame[:, :d], frame[:, :d] * np.cos(angles) + frame[:, d:] * np.sin(angles)
    return [end @ (np.eye(d) + 0.3 * rng.normal(size=(d, d))) for end in ends]


PAIRS = {
    "generic": lambda rng: pair_at(rng, [0.1, 0.7, 1.5]),
    "equal angles": lambda rng: pair_at(rng, [0.4, 0.4, 0.4]),
    "two shared columns": lambda rng: pair_at(rng, [0, 0, 0.8]),
    "equal subspaces": lambda rng: pair_at(rng, [0, 0, 0]),
    "identity": lambda rng: [np.eye(5)[:, :2]] * 2,
    "4 of 5 dimensions": lambda rng: rng.normal(size=(2, 5, 4)),
    "the whole space": lambda rng: rng.normal(size=(2, 3, 3)),
}
SMOOTH = {
    "distance": lambda A, B: grassmann.distance(A, B, squared=True),
    "geodesic": lambda A, B: grassmann.geodesic(A, B, [0.3, 1.7]),
    "log_map": grassmann.log_map,
    "exp_map": lambda A, B: grassmann.exp_map(2 * grassmann.log_map(B, A), A),
    "flow_factor": grassmann.flow_factor,
}


def tracked(*values):
    torch.manual_seed(0)
    return [torch.tensor(np.array(each), requires_grad=True) for each in values]


def gradcheck(function, inputs):
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True, check_forward_ad=True)


def projector(basis):
    return basis @ basis.mT


@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.slow
def test_values_and_two_derivatives_are_right(name, pair, rng):
    function, bases = SMOOTH[name], PAIRS[pair](rng)
    inputs, seen = tracked(*bases), projector if name == "flow_factor" else np.asarray
    assert_allclose(seen(function(*inputs).detach()), seen(function(*bases)), atol=1e-13)
    gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.slow
def test_the_distance_and_sums_over_angles_have_the_right_gradient(pair, rng):
    inputs = tracked(*PAIRS[pair](rng))
    gradcheck(grassmann.distance, inputs)
    for cut in 0, 1:
        assert torch.autograd.gradcheck(
            lambda A, B, cut=cut: grassmann.principal_angles(A[:, cut:], B).exp().sum(), inputs
        )


def test_each_of_two_equal_angles_has_its_central_difference(rng):
    gradcheck(grassmann.principal_angles, tracked(*pair_at(rng, [0.4, 0.4, 0.9])))


def test_distinct_angles_have_second_derivatives_and_equal_ones_refuse(rng):
    assert torch.autograd.gradgradcheck(
        grassmann.principal_angles, tracked(*PAIRS["generic"](rng)), fast_mode=True
    )
    A, B = tracked(*PAIRS["equal angles"](rng))
    with pytest.raises(NotImplementedError, match="no second derivative"):
        torch.autograd.functional.hessian(lambda A: grassmann.principal_angles(A, B).sum(), A)
    with pytest.raises(ValueError, match="three or more equal angles"):
        grassmann.principal_angles(A, B)[0].backward()


def test_at_a_right_angle_the_path_refuses_a_gradient_and_the_distance_goes_downhill():
    A, B = tracked(np.eye(5)[:, :2], np.eye(5)[:, 2:4])
    with pytest.raises(ValueError, match="90°"):
        grassmann.geodesic(A, B, 0.5).sum().backward()
    grassmann.distance(A, B).backward()
    nearer = grassmann.distance(A - 1e-6 * A.grad, B - 1e-6 * B.grad)
    assert_allclose(nearer.item(), np.pi / 2**0.5 - 2e-6, atol=1e-10)


def test_time_has_a_gradient_and_a_very_long_turn_refuses_one(rng):
    A, B = PAIRS["equal angles"](rng)
    gradcheck(lambda t: grassmann.geodesic(A, B, t), tracked([0.0, 0.5, 40.0]))
    with pytest.raises(ValueError, match="too long"):
        grassmann.geodesic(A, B, *tracked(1e6))


@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.slow
def test_the_entries_of_the_mean_have_the_right_gradient(pair, rng):
    A, B = PAIRS[pair](rng)
    X, weights = tracked([A, B, A], [1.0, 2.0, 3.0])
    expected = projector(grassmann.mean([A, B, A], sample_weight=[1, 2, 3]))
    assert_allclose(
        projector(grassmann.mean(X, sample_weight=weights).detach()), expected, atol=1e-12
    )
    gradcheck(lambda X, w: grassmann.mean(X, sample_weight=w), (X, weights))


@pytest.mark.parametrize("function", [*SMOOTH.values(), grassmann.principal_angles])
def test_torch_func_gives_the_jacobians_of_autograd(function, rng):
    A, B = torch.tensor(rng.normal(size=(2, 2, 3, 2)))
    expected = [torch.autograd.functional.jacobian(function, (each, B[0]))[0] for each in A]
    for jacobian in torch.func.jacrev, torch.func.jacfwd:
        found = torch.func.vmap(jacobian(function), (0, None))(A, B[0])
        torch.testing.assert_close(found, torch.stack(expected))
