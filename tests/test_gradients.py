"""Each public name that computes on tensors has the right gradient, or refuses `requires_grad`.

A new name in one of these modules fails here until it is given a case. The cases sit where
eigenvectors and principal vectors have no derivative.
"""

import inspect
from functools import partial

import numpy as np
import pytest
from samples import wishart, with_spectrum

from covgeo import covariance, grassmann, mahalanobis, spd
from covgeo.covariance import Moments
from covgeo.mahalanobis import Mahalanobis
from covgeo.spd.metrics._registry import METRICS

torch = pytest.importorskip("torch")
nn = pytest.importorskip("covgeo.nn")


def matrices(rng):
    """The identity, repeated eigenvalues, and a pair whose relative eigenvalues are all equal."""
    repeated = with_spectrum(rng, [2, 2, 5])
    return np.array([np.eye(3), repeated, 3 * repeated, wishart(rng, 1, 3)[0]])


def white(rng, count=16):
    """Rows of three features whose covariance is a multiple of the identity."""
    rows = rng.normal(size=(count, 3))
    return np.linalg.qr(rows - rows.mean(0)).Q


def bases(rng):
    """Pairs of 4-planes in 7 dimensions: equal, with two shared columns, and with equal angles."""
    frame = np.linalg.qr(rng.normal(size=(7, 7))).Q
    start, away = frame[:, :4], frame[:, [4, 5, 6, 6]]
    angles = np.array([[0, 0, 0, 0], [0.3, 0.9, 0, 0], [0.5, 0.5, 0, 0]])[:, None]
    return np.array([start] * 3), start * np.cos(angles) + away * np.sin(angles)


def sym(X):
    return (X + X.mT) / 2


def of_matrices(function):
    return lambda rng: (lambda X: function(sym(X)), matrices(rng))


def of_bases(function):
    return lambda rng: (function, *bases(rng))


def of_signals(function):
    return lambda rng: (function, white(rng, 64).T[None])


def of_layer(make):
    return lambda rng: of_matrices(make().double())(rng)


def of_model(method):
    def call(X, Y):
        return getattr(Mahalanobis.from_moments(Moments().update(X)), method)(Y)

    return lambda rng: (call, white(rng), rng.normal(size=(2, 3)))


def with_weights(function):
    return lambda rng: (lambda X, w: function(sym(X), sample_weight=w), matrices(rng), [3, 2, 2, 3])


def zero_velocity(rng):
    start = bases(rng)[0][0]
    return lambda V: grassmann.exp_map(V - torch.tensor(start @ start.T) @ V, start), 0 * start


def under(metric):
    """The cases of `covgeo.spd` that take a metric."""

    def bound(function):
        return partial(function, metric=metric)

    cases = {
        "distance": of_matrices(lambda X: spd.distance(X[:, None], X, metric, squared=True)),
        "pairwise_distances": of_matrices(bound(spd.pairwise_distances)),
        "NeighborIndex.query": of_matrices(
            lambda X: spd.NeighborIndex(X, metric).query(1.1 * X, 2)[0]
        ),
        "mean": with_weights(bound(spd.mean)),
    }
    if isinstance(METRICS[metric], spd.Metric):
        cases |= {
            "geodesic": lambda rng: (
                lambda X, t: spd.geodesic(sym(X)[:, None], sym(X), t, metric),
                matrices(rng),
                [0, 0.3, 0.5, 1],
            ),
            "log_map": of_matrices(lambda X: spd.log_map(X[:, None], X, metric)),
            "exp_map": lambda rng: (
                lambda V, X: spd.exp_map(sym(V), sym(X), metric),
                np.zeros((3, 3)),
                matrices(rng),
            ),
            "transport": of_matrices(lambda X: spd.transport(X[3], X[1], X[:3], metric)),
        }
    if metric in ("airm", "log_euclidean", "bures_wasserstein"):
        cases["median"] = with_weights(bound(spd.median))
    return {f"spd.{name} {metric}": case for name, case in cases.items()}


DIFFERENTIABLE = {
    **{name: case for metric in METRICS for name, case in under(metric).items()},
    "spd.logm": of_matrices(spd.logm),
    "spd.expm": of_matrices(spd.expm),
    "spd.sqrtm": of_matrices(spd.sqrtm),
    "spd.invsqrtm": of_matrices(spd.invsqrtm),
    "spd.powm": of_matrices(partial(spd.powm, exponent=-1.7)),
    "spd.regularize": of_matrices(spd.regularize),
    "spd.regularize indefinite": of_matrices(lambda X: spd.regularize(torch.stack([X[0], -X[1]]))),
    "grassmann.principal_angles": of_bases(grassmann.principal_angles),
    "grassmann.distance": of_bases(grassmann.distance),
    "grassmann.geodesic": of_bases(partial(grassmann.geodesic, t=0.3)),
    "grassmann.log_map": of_bases(grassmann.log_map),
    "grassmann.exp_map": zero_velocity,
    "grassmann.flow_factor": of_bases(grassmann.flow_factor),
    "grassmann.mean": of_bases(lambda A, B: grassmann.mean(torch.cat([A[:1], B]))),
    "covariance.covariances": of_signals(partial(covariance.covariances, shrinkage=0.1)),
    "covariance.covariances oas": of_signals(partial(covariance.covariances, estimator="oas")),
    "covariance.cross_spectra": of_signals(
        lambda X: torch.view_as_real(covariance.cross_spectra(X, 64, [(4, 12), (12, 30)]))
    ),
    "covariance.Moments.update": lambda rng: (lambda X: Moments().update(X).mean, white(rng)),
    "covariance.Moments.covariance": lambda rng: (
        lambda X, w: Moments().update(X, w).covariance(),
        white(rng),
        np.ones(16),
    ),
    "mahalanobis.Mahalanobis.from_moments": of_model("distance"),
    "mahalanobis.Mahalanobis.distance": of_matrices(
        lambda X: Mahalanobis(X[3, 0], X[1]).distance(X[0])
    ),
    "mahalanobis.Mahalanobis.whiten": of_model("whiten"),
    "mahalanobis.Mahalanobis.contributions": of_model("contributions"),
    "mahalanobis.Mahalanobis.pairwise": of_model("pairwise"),
    "nn.CovariancePooling.forward": of_signals(nn.CovariancePooling()),
    "nn.BiMap.forward": of_layer(lambda: nn.BiMap(3, 2)),
    "nn.ReEig.forward": of_layer(lambda: nn.ReEig(0.4)),
    "nn.LogEig.forward": of_layer(nn.LogEig),
    "nn.LogCholesky.forward": of_layer(nn.LogCholesky),
    "nn.SPDBatchNorm.forward": of_layer(lambda: nn.SPDBatchNorm(3)),
    "nn.SPDParameter.forward": of_layer(nn.SPDParameter),
    "nn.SPDParameter.right_inverse": of_matrices(nn.SPDParameter().right_inverse),
}
REFUSING = {
    "grassmann.rank_of_domain": lambda rng: (
        partial(grassmann.rank_of_domain, white(rng), n_components=2),
        white(rng),
    ),
    "grassmann.subspace_disagreement": lambda rng: (
        partial(grassmann.subspace_disagreement, white(rng), max_components=2),
        white(rng),
    ),
    "covariance.region_covariances": lambda rng: (
        covariance.region_covariances,
        rng.random((1, 9, 9)),
    ),
    "spd.permutation_test": lambda rng: (
        lambda X: spd.permutation_test(X, [0, 1, 0, 1], random_state=0).statistic,
        matrices(rng),
    ),
}


def public_names():
    """Functions and methods, but for what a subclass of a metric gives and what prints a layer."""
    for module in spd, grassmann, covariance, mahalanobis, nn:
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__[len('covgeo.') :]}.{name}"
            if not inspect.isclass(value):
                yield path
            elif not issubclass(value, spd.Divergence):
                for method, member in inspect.getmembers(value, inspect.isroutine):
                    ours = (getattr(member, "__module__", None) or "").startswith("covgeo")
                    if ours and not method.startswith(("_", "extra_repr")):
                        yield f"{path}.{method}"


def test_every_public_name_has_a_case():
    assert set(public_names()) == {name.split()[0] for name in DIFFERENTIABLE | REFUSING}


def prepared(case, rng):
    torch.manual_seed(0)
    function, *values = case(rng)
    return function, [
        torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in values
    ]


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@pytest.mark.slow
def test_both_modes_agree_with_central_differences(name, rng):
    function, inputs = prepared(DIFFERENTIABLE[name], rng)
    assert function(*inputs).requires_grad
    assert torch.autograd.gradcheck(
        function, inputs, atol=2e-6, rtol=1e-5, fast_mode=True, check_forward_ad=True
    )


@pytest.mark.parametrize("name", REFUSING)
def test_a_function_without_a_gradient_refuses_by_name_and_takes_detached_tensors(name, rng):
    function, (X,) = prepared(REFUSING[name], rng)
    for call in function, torch.func.grad(function):
        with pytest.raises(
            ValueError, match=f"{name.split('.')[-1]} has no gradient.*requires_grad"
        ):
            call(X)
    np.testing.assert_allclose(function(X.detach()), function(X.detach().numpy()))
