"""Second derivatives, forward mode and torch.func, against finite differences and each other."""

from functools import partial

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import in_units, symmetric, wishart, with_spectrum
from sklearn.exceptions import ConvergenceWarning

from covgeo import NotPositiveDefiniteError, spd

torch = pytest.importorskip("torch")
func = torch.func

FUNCTIONS = {
    "logm": spd.logm,
    "expm": spd.expm,
    "sqrtm": spd.sqrtm,
    "invsqrtm": spd.invsqrtm,
    "powm": partial(spd.powm, exponent=1.7),
    "regularize": spd.regularize,
}
PAIRS = {
    "generic": lambda rng: wishart(rng, 2, 3),
    "identity": lambda rng: [np.eye(3)] * 2,
    "repeated": lambda rng: with_spectrum(rng, [[3, 3, 5]] * 2),
    "nearly repeated": lambda rng: with_spectrum(rng, [[3, 3 + 1e-9, 3 + 4e-5]] * 2),
    "equal": lambda rng: wishart(rng, 1, 3)[[0, 0]],
    "double": lambda rng: wishart(rng, 1, 3) * [[[1]], [[2]]],
}


@pytest.fixture(params=["host", "device"])
def route(request, monkeypatch):
    """With "device", the code for accelerators runs on the CPU."""
    if request.param == "device":
        monkeypatch.setattr("covgeo._arrays.coercion._HOST_DEVICES", set())


def on_symmetric(function):
    return lambda *values: function(*((x + x.mT) / 2 if x.ndim > 1 else x for x in values))


def check_twice(function, *values):
    """Both modes, and reverse and forward mode over reverse mode."""
    inputs = [torch.tensor(np.array(each), requires_grad=True) for each in values]
    settings = {"fast_mode": True, "atol": 1e-6, "rtol": 1e-5}
    torch.manual_seed(0)
    assert torch.autograd.gradcheck(
        on_symmetric(function), inputs, check_forward_ad=True, **settings
    )
    assert torch.autograd.gradgradcheck(
        on_symmetric(function), inputs, check_fwd_over_rev=True, **settings
    )


def check_transforms(function, *inputs):
    """Each transform gives what plain calls and plain backward passes give."""
    close = partial(torch.testing.assert_close, atol=1e-10, rtol=1e-8)
    function, first = on_symmetric(function), [each[0] for each in inputs]

    def looped(function, *inputs):
        return torch.stack([function(*each) for each in zip(*inputs, strict=True)])

    def loss(*values):
        return function(*values).sin().sum()

    close(func.vmap(function)(*inputs), looped(function, *inputs))
    last = partial(function, *first[:-1])
    close(func.vmap(last, 1)(inputs[-1].movedim(0, 1)), looped(last, inputs[-1]))
    jacobians = torch.autograd.functional.jacobian(function, tuple(first))
    every = tuple(range(len(inputs)))
    close(func.jacrev(function, every)(*first), jacobians)
    close(func.jacfwd(function, every)(*first), jacobians)
    gradients = torch.autograd.functional.jacobian(lambda *x: looped(loss, *x).sum(), inputs)
    close(func.vmap(func.grad(loss, every))(*inputs), gradients)
    close(func.grad(lambda *x: func.vmap(loss)(*x).sum(), every)(*inputs), gradients)


@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.slow
def test_matrix_functions_have_second_derivatives(name, pair, rng):
    check_twice(FUNCTIONS[name], PAIRS[pair](rng))


@pytest.mark.parametrize("pair", ["generic", "identity", "repeated", "equal", "double"])
@pytest.mark.slow
def test_squared_distances_have_second_derivatives(pair, metric, rng):
    X, table = PAIRS[pair](rng), partial(spd.pairwise_distances, metric=metric, squared=True)
    check_twice(partial(spd.distance, metric=metric, squared=True), *X)
    check_twice(table, X)
    check_twice(lambda X: table(X, X[1:]), X)


@pytest.mark.slow
def test_distances_have_second_derivatives_where_they_are_not_zero(metric, route, rng):
    X = wishart(rng, 3, 3)
    check_twice(partial(spd.distance, metric=metric), X[0], X[1:])
    check_twice(partial(spd.pairwise_distances, metric=metric), X)


@pytest.mark.parametrize("name", ["airm", "bures_wasserstein"])
@pytest.mark.parametrize("pair", ["generic", "identity"])
@pytest.mark.slow
def test_curved_maps_have_second_derivatives(name, pair, rng):
    X = PAIRS[pair](rng)
    check_twice(partial(spd.geodesic, metric=name), *X, [0.0, 0.3])
    check_twice(partial(spd.log_map, metric=name), *X)
    check_twice(partial(spd.exp_map, metric=name), 0 * X[0], X[1])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_torch_func_works_on_matrix_functions(name, route, rng):
    check_transforms(FUNCTIONS[name], torch.tensor(np.array([np.eye(3), *wishart(rng, 2, 3)])))


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.slow
def test_torch_func_works_on_distances(metric, squared, rng):
    X, Y = torch.tensor(wishart(rng, 8, 2)).reshape(2, 2, 2, 2, 2)
    settings = {"metric": metric, "squared": squared}
    check_transforms(partial(spd.distance, **settings), X[:, 0], Y)
    check_transforms(partial(spd.pairwise_distances, **settings), X)
    check_transforms(partial(spd.pairwise_distances, **settings), X, Y)


def test_torch_func_works_on_the_affine_invariant_geometry(route, rng):
    X, Y, Z = torch.tensor(wishart(rng, 6, 2)).reshape(3, 2, 2, 2)
    check_transforms(spd.distance, X, Y)
    check_transforms(spd.log_map, X, Y)
    check_transforms(spd.exp_map, X / 9, Y)
    check_transforms(spd.transport, X, Y, Z)
    check_transforms(spd.geodesic, X, Y, Z[:, 0])
    check_transforms(
        lambda X, w: spd.mean(X, sample_weight=w),
        torch.stack([X, Y, Z], 1),
        X.flatten(1)[:, :3] ** 2,
    )


@pytest.mark.parametrize("name", ["log_euclidean", "airm", "bures_wasserstein", "logm_cholesky"])
def test_every_nesting_of_the_two_modes_gives_one_hessian(name, rng):
    P, Q = torch.tensor(wishart(rng, 2, 2))
    loss = on_symmetric(lambda P: spd.distance(P, Q, name) + spd.sqrtm(P).prod())
    expected = torch.autograd.functional.hessian(loss, P)
    for outer in func.jacfwd, func.jacrev:
        for inner in func.jacfwd, func.jacrev:
            torch.testing.assert_close(outer(inner(loss))(P), expected, atol=1e-9, rtol=1e-8)


@pytest.mark.parametrize("gap", [0, 1e-12, 1e-8, 9e-6, 1.1e-5, 1e-3])
@pytest.mark.parametrize(
    ("name", "exact"),
    [("logm", mpmath.log), ("expm", mpmath.exp), ("invsqrtm", lambda x: x**-0.5)],
)
def test_second_derivatives_keep_nine_digits_as_eigenvalues_meet(name, exact, gap, rng):
    P, E = with_spectrum(rng, [1, 1 + gap / 2, 1 + gap]), symmetric(rng, 3)

    def at(t):
        values, vectors = mpmath.eigsy(mpmath.matrix(P.tolist()) + t * mpmath.matrix(E.tolist()))
        return vectors * mpmath.diag([exact(value) for value in values]) * vectors.T

    with mpmath.workdps(60):
        h = mpmath.mpf("1e-20")
        expected = np.array(((at(h) - 2 * at(0) + at(-h)) / h**2).tolist(), float)

    def along(function):
        return lambda X: func.jvp(function, (X,), (torch.tensor(E),))[1]

    assert_allclose(along(along(FUNCTIONS[name]))(torch.tensor(P)), expected, atol=1e-9)


def test_the_affine_invariant_hessian_does_not_depend_on_units(rng):
    X, units = torch.tensor(wishart(rng, 2, 3)), in_units(np.ones((3, 3)), [1e-26, 1, 1e-12])
    found, expected = (
        func.hessian(on_symmetric(lambda X, u=u: spd.distance(*(X * u), squared=True)))(X)
        for u in (torch.tensor(units), 1)
    )
    torch.testing.assert_close(found, expected, atol=1e-10, rtol=1e-9)


@pytest.mark.parametrize("name", ["airm", "bures_wasserstein"])
def test_an_iterated_mean_has_first_derivatives_in_both_modes(name, rng):
    """Diagonal matrices have a diagonal mean, whose zeros must not pass for convergence."""
    X = torch.diag_embed(torch.tensor(10 ** rng.uniform(-1, 1, (3, 3)))).requires_grad_()
    entry = on_symmetric(lambda X: spd.mean(X, name)[0, 1])
    assert torch.autograd.gradcheck(entry, X, check_forward_ad=True, fast_mode=True, atol=1e-6)
    torch.testing.assert_close(func.jacrev(entry)(X), func.jacfwd(entry)(X))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (spd.mean, "first derivatives only"),
        (partial(spd.mean, metric="bures_wasserstein"), "first derivatives only"),
        (lambda X: spd.log_map(X[0], X[1], "log_euclidean"), "first and second derivatives only"),
        (lambda X: spd.distance(X[0], X[0]) ** 2, "squared=True"),
        (lambda X: spd.distance(X[0], X[0], "log_cholesky"), "squared=True"),
    ],
)
def test_a_second_derivative_that_is_not_offered_raises_even_beside_other_terms(
    function, words, rng
):
    X, loss = torch.tensor(wishart(rng, 3, 2)), lambda X: function(X).sum() + (X**3).sum()
    for hessian in torch.autograd.functional.hessian, lambda f, X: func.hessian(f)(X):
        with pytest.raises(NotImplementedError, match=words):
            hessian(loss, X)


@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
def test_no_transform_differentiates_the_forward_derivative_of_an_iterated_mean(outer, rng):
    first = func.jacfwd(partial(spd.mean, metric="bures_wasserstein"))
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        outer(first)(torch.tensor(wishart(rng, 3, 2)))


def test_a_bad_matrix_under_vmap_is_named_with_the_mapped_axis_first(rng):
    X = torch.tensor(wishart(rng, 6, 3)).reshape(2, 3, 3, 3)
    X[1, 2, 0, 1] += 1
    for function in spd.logm, spd.expm, lambda X: spd.distance(X, X):
        with pytest.raises(NotPositiveDefiniteError, match=r"\[1, 2\] is not symmetric"):
            func.vmap(function)(X)


def test_mixing_devices_is_a_clear_error():
    with pytest.raises(ValueError, match="A is on cpu and B is on meta"):
        spd.distance(torch.eye(2), torch.eye(2, device="meta"))


def test_torchs_old_vmap_is_refused_with_advice_that_works():
    P = torch.eye(2).double()
    with pytest.raises(NotImplementedError, match=r"Use torch\.func\.jacrev"):
        torch.autograd.functional.jacobian(spd.logm, P, vectorize=True)
    assert func.jacrev(spd.logm)(P)[0, 0, 0, 0] == 1


@pytest.mark.parametrize("name", ["airm", "log_euclidean", "stein"])
def test_hermitian_matrices_have_second_derivatives_at_repeated_eigenvalues(name):
    vector = torch.tensor([[1], [1j], [2 - 1j]], dtype=torch.complex128)
    P = torch.eye(3) + vector @ vector.mH

    def function(X):
        X = (X + X.mH) / 2
        return spd.distance(X, P, name, squared=True) + spd.logm(X)

    torch.manual_seed(0)
    X = P.clone().requires_grad_()
    assert torch.autograd.gradcheck(function, X, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, X, fast_mode=True)


def test_the_shift_of_an_indefinite_matrix_has_second_derivatives(rng):
    check_twice(spd.regularize, [np.eye(3), with_spectrum(rng, [-1, 2, 2])])


def test_the_gradient_of_a_mean_that_stops_short_warns(rng, monkeypatch):
    monkeypatch.setattr("covgeo._linalg.implicit._MOST_TERMS", 1)
    monkeypatch.setattr("covgeo.spd.metrics._airm.gradients._MOST_CONJUGATE_STEPS", 1)
    X = torch.tensor(wishart(rng, 4, 3), requires_grad=True)
    for name in "airm", "bures_wasserstein":
        with pytest.warns(ConvergenceWarning, match=r"gradient stopped short: residual \d"):
            spd.mean(X, name).sum().backward()


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_gradient_of_a_mean_does_not_depend_on_units(unit, rng):
    X = torch.tensor(wishart(rng, 4, 3))
    gradient = func.grad(lambda X: spd.mean(X).sum())
    torch.testing.assert_close(gradient(unit * X), gradient(X))
