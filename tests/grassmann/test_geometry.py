import tracemalloc

import mpmath
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from scipy.integrate import quad_vec
from sklearn.exceptions import ConvergenceWarning

from covgeo import grassmann
from covgeo.grassmann import _mean

ANGLES = {
    "ordinary": [0.1, 0.7, 1.2],
    "tiny": [1e-12, 1e-10, 3e-9],
    "nearly right": [np.pi / 2 - 1e-6, np.pi / 2 - 1e-9, np.pi / 2 - 1e-12],
    "both ends": [1e-12, 2e-12, np.pi / 4, np.pi / 4, np.pi / 2 - 1e-11],
    "identical": [0.0, 0.0, 0.0],
}


def orthonormal(rng, *shape):
    return np.linalg.qr(rng.normal(size=shape)).Q


def pair_at(rng, angles, D=12):
    """Bases at known angles, and the geodesic between them, with no use of covgeo."""
    angles, d = np.array(angles), len(angles)
    frame = orthonormal(rng, D, 2 * d)

    def flow(t):
        return frame[:, :d] * np.cos(t * angles) + frame[:, d:] * np.sin(t * angles)

    return flow(0) @ orthonormal(rng, d, d), flow(1) @ orthonormal(rng, d, d), flow


def rounding(angles):
    """Rounding the bases moves the path itself, by 1 / (cos θi + cos θj) times as much."""
    return 1e-14 / np.cos(angles)[-2:].sum() + 1e-14


def projector(basis):
    return basis @ basis.mT


@pytest.mark.parametrize("angles", [*ANGLES.values(), [0.0, np.pi / 2]])
def test_angles_are_exact_to_rounding_from_zero_to_a_right_angle(rng, angles):
    A, B, _ = pair_at(rng, angles)
    assert_allclose(grassmann.principal_angles(A, B), angles, rtol=0, atol=2e-15)
    assert_allclose(grassmann.distance(B, A), np.linalg.norm(angles), rtol=0, atol=3e-15)


def test_angles_of_skewed_bases_agree_with_mpmath(rng):
    A = rng.normal(size=(7, 3))
    B = A @ rng.normal(size=(3, 3)) + rng.normal(size=(7, 3)) * [1e-11, 1e-6, 1]
    with mpmath.workdps(60):
        first, second = (mpmath.qr(mpmath.matrix(M.tolist()), mode="skinny")[0] for M in (A, B))
        truth = [float(mpmath.acos(c)) for c in mpmath.svd_r(first.T * second, compute_uv=False)]
    assert_allclose(grassmann.principal_angles(A, B), truth, rtol=0, atol=1e-14)


@pytest.mark.parametrize("widths", [(2, 5), (5, 2), (6, 6)])
def test_angles_agree_with_scipy_for_any_widths_and_column_units(rng, widths):
    A, B = (rng.normal(size=(12, d)) for d in widths)
    found = grassmann.principal_angles(A * np.geomspace(1e-200, 1e200, widths[0]), B.tolist())
    assert_allclose(found, scipy.linalg.subspace_angles(A, B)[::-1], atol=1e-12)


@pytest.mark.parametrize("angles", ANGLES.values(), ids=ANGLES)
def test_the_geodesic_turns_each_principal_vector_evenly(rng, angles):
    A, B, flow = pair_at(rng, angles)
    times = [-0.5, 0, 0.3, 1, 1.7]
    path = grassmann.geodesic(A, B, times)
    assert_allclose(path[1], A, atol=1e-14)
    assert_allclose(projector(path), [projector(flow(t)) for t in times], atol=rounding(angles))


@pytest.mark.parametrize("angles", ANGLES.values(), ids=ANGLES)
def test_the_kernel_is_the_integral_of_the_known_flow(rng, angles):
    A, B, flow = pair_at(rng, angles)
    integral, _ = quad_vec(lambda t: projector(flow(t)), 0, 1, epsrel=1e-13)
    assert_allclose(projector(grassmann.flow_factor(A, B)), integral, atol=rounding(angles))


@pytest.mark.parametrize(("D", "d"), [(9, 3), (5, 4), (7, 5), (4, 4), (1, 1)])
def test_the_kernel_is_the_integral_of_the_flow_for_any_dimension(rng, D, d):
    A, B = orthonormal(rng, 2, D, d)
    # The graph of B over A gives the flow by another route (Absil, Mahony and Sepulchre 2004).
    U, tangents, Vt = np.linalg.svd(B @ np.linalg.inv(A.T @ B) - A, full_matrices=False)
    angles = np.arctan(tangents)
    integral, _ = quad_vec(
        lambda t: projector(A @ Vt.T * np.cos(t * angles) + U * np.sin(t * angles)), 0, 1
    )
    F = grassmann.flow_factor(A, B)
    assert F.shape == (D, 2 * d)
    assert_allclose(F @ F.T, integral, atol=1e-12)


def test_orthogonal_subspaces_get_a_shortest_path_and_its_kernel():
    A, B = np.eye(7)[:, :3], np.eye(7)[:, 3:6]
    assert_allclose(projector(grassmann.geodesic(A, B, 1)), projector(B), atol=1e-15)
    assert_allclose(grassmann.principal_angles(A, grassmann.geodesic(A, B, 0.5)), np.pi / 4)
    integral, _ = quad_vec(lambda t: projector(grassmann.geodesic(A, B, t)), 0, 1)
    assert_allclose(projector(grassmann.flow_factor(A, B)), integral, atol=1e-14)


def test_a_tiny_angle_keeps_its_own_feature():
    F = grassmann.flow_factor([[1], [0]], [[1], [1e-10]])
    assert_allclose(np.linalg.norm(F[:, 1]), 1e-10 / 12**0.5, rtol=1e-5)


@pytest.mark.parametrize("angles", [*ANGLES.values(), [0.0, np.pi / 2]])
def test_exp_undoes_log_whose_singular_values_are_the_angles(rng, angles):
    A, B, _ = pair_at(rng, angles)
    V = grassmann.log_map(B, A)
    assert_allclose(A.T @ V, 0, atol=1e-14)
    assert_allclose(np.linalg.svdvals(V)[::-1], angles, rtol=0, atol=1e-14)
    assert_allclose(projector(grassmann.exp_map(V, A)), projector(B), atol=1e-14)


def test_exp_is_a_matrix_exponential_applied_to_the_base(rng):
    A, V = orthonormal(rng, 8, 3), rng.normal(size=(8, 3))
    V -= A @ (A.T @ V)
    assert_allclose(grassmann.exp_map(V, A), scipy.linalg.expm(V @ A.T - A @ V.T) @ A, atol=1e-13)


def test_stacks_broadcast(rng):
    X = rng.normal(size=(4, 6, 2))
    each = [[np.linalg.norm(scipy.linalg.subspace_angles(A, B)) for B in X] for A in X]
    assert_allclose(grassmann.distance(X[:, None], X), each, atol=1e-12)
    assert_allclose(grassmann.log_map(X, X[0])[2], grassmann.log_map(X[2], X[0]), atol=1e-14)


def test_the_weighted_mean_of_two_lies_on_their_geodesic(rng):
    A, B, flow = pair_at(rng, ANGLES["ordinary"])
    centre = grassmann.mean([A, B, orthonormal(rng, 12, 3)], sample_weight=[3, 1, 0])
    assert_allclose(projector(centre), projector(flow(0.25)), atol=1e-11)


@pytest.mark.parametrize("noise", [0.0, 0.1, 10.0])
def test_the_logarithms_cancel_at_the_mean(rng, noise):
    X = orthonormal(rng, 10, 3) + noise * rng.normal(size=(15, 10, 3))
    assert_allclose(grassmann.log_map(X, grassmann.mean(X)).mean(axis=0), 0, atol=1e-11)


def test_a_mean_that_stops_short_warns_with_its_residual(rng, monkeypatch):
    monkeypatch.setattr(_mean, "_MAX_STEPS", 2)
    with pytest.warns(ConvergenceWarning, match=r"residual of \d\.\de-0\d"):
        grassmann.mean(rng.normal(size=(9, 6, 2)))


def test_fifty_thousand_dimensions_take_memory_in_proportion(rng):
    X = rng.normal(size=(2, 50_000, 4))
    tracemalloc.start()
    F, centre = grassmann.flow_factor(*X), grassmann.mean(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * X.nbytes
    assert_allclose(np.vdot(F, F), 4)
    assert_allclose(grassmann.distance(X, centre), grassmann.distance(*X) / 2)


def test_tensors_keep_their_dtype_and_device(rng, device):
    import torch

    A, B = rng.normal(size=(2, 30, 3)).astype(np.float32)
    for function in [
        grassmann.principal_angles,
        grassmann.distance,
        grassmann.log_map,
        lambda A, B: grassmann.exp_map(grassmann.log_map(B, A), A),
        lambda A, B: grassmann.geodesic(A, B, 0.3),
        lambda A, B: projector(grassmann.flow_factor(A, B)),
        lambda A, B: projector(grassmann.mean(A[None], sample_weight=[2])),
        lambda A, B: grassmann.rank_of_domain(A, B, 2),
        lambda A, B: grassmann.subspace_disagreement(A, B, 2),
    ]:
        found = function(torch.tensor(A, device=device), B)
        assert (found.dtype, found.device.type) == (torch.float32, device)
        assert_allclose(found.cpu(), function(A, B), atol=1e-5)


def test_the_distance_has_a_gradient_where_angles_repeat(rng):
    torch = pytest.importorskip("torch")
    A, B, _ = pair_at(rng, [0.4, 0.4], D=5)
    assert torch.autograd.gradcheck(grassmann.distance, (torch.tensor(A, requires_grad=True), B))


E3 = np.eye(3)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("distance", (E3[:, :1], np.eye(4)[:, :1]), "different spaces"),
        ("distance", (E3[:, :1], E3[:, :2]), "different dimensions"),
        ("distance", (E3[:2], E3[:2]), "transpose"),
        ("distance", ([E3] * 2, [E3] * 3), "do not broadcast"),
        ("geodesic", ([E3] * 2, E3, [0, 0.5, 1]), r"do not broadcast.* t has \(3,\)"),
        ("exp_map", ([0 * E3] * 2, [E3] * 3), "do not broadcast"),
        ("distance", (E3, [E3, np.ones((3, 3))]), r"columns of B\[1\] are not independent"),
        ("distance", (E3 * 1j, E3), "Complex"),
        ("flow_factor", (np.zeros((3, 1)), E3[:, :1]), "columns of A are not independent"),
        ("principal_angles", (E3, [[1], [np.nan], [0]]), r"B\[1, 0\] is NaN"),
        ("geodesic", (E3, E3, np.inf), "t is NaN or infinite"),
        ("exp_map", (E3[:, :1], E3[:, :1]), "not tangent"),
        ("exp_map", (E3[:, 1:], E3[:, :1]), "shape of base"),
        ("mean", (E3,), "Stack"),
    ],
)
def test_bad_input_is_named(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(grassmann, function)(*arguments)
