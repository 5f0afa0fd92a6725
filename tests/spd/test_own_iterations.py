"""Loops that users write from the maps, and the warning of covgeo's own."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from covgeo import NotPositiveDefiniteError, spd


def spread_matrices(unit, dtype=float):
    rng = np.random.default_rng(0)
    real, imaginary = rng.normal(size=(2, 20, 6, 30))
    mixed = rng.normal(size=(6, 6)) @ (real + 1j * imaginary if dtype is complex else real)
    return unit * mixed @ mixed.mT.conj()


STEPS = {
    "expm": lambda step, root, M: root @ spd.expm(step) @ root,
    "exp_map": lambda step, root, M: spd.exp_map(root @ step @ root, M),
    "exp_map at the identity": lambda step, root, M: root @ spd.exp_map(step, np.eye(6)) @ root,
}


@pytest.mark.parametrize("move", STEPS.values(), ids=STEPS)
@pytest.mark.parametrize(("unit", "dtype"), [(1, float), (1e-26, float), (1e12, complex)])
def test_a_handwritten_karcher_loop_runs_past_convergence(move, unit, dtype):
    X = spread_matrices(unit, dtype)
    M = X.mean(0)
    for _ in range(25):
        W = spd.invsqrtm(M)
        M = move((W @ spd.log_map(X, M) @ W).mean(0), spd.sqrtm(M), M)
    assert spd.distance(M, spd.mean(X)) < 1e-8


@pytest.mark.parametrize("given", [np.asarray, torch.as_tensor])
def test_a_step_is_judged_against_its_own_base(given):
    step, eye = np.array([[0, 1e-17], [0, 0]]), np.eye(2)
    bases = given(np.stack([eye, 1e-15 * eye]))
    spd.exp_map(given(np.stack([step, 1e-15 * step])), bases)
    with pytest.raises(NotPositiveDefiniteError, match=r"V\[1\] is not symmetric"):
        spd.exp_map(given(np.stack([step, step])), bases)
    with pytest.raises(NotPositiveDefiniteError, match="V is not symmetric"):
        spd.exp_map(given(step), bases)
    with pytest.raises(NotPositiveDefiniteError, match="not symmetric"):
        spd.expm(given(1e11 * step))


@pytest.mark.slow
def test_the_geometry_does_not_import_scikit_learn():
    program = "import sys, covgeo.spd; assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
