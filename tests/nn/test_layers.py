import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import wishart, with_spectrum
from scipy.spatial.distance import cdist

from covgeo import spd

torch = pytest.importorskip("torch")
nn = pytest.importorskip("covgeo.nn")


def network(head):
    layers = nn.CovariancePooling(), nn.BiMap(6, 4), nn.SPDBatchNorm(4), nn.ReEig()
    return torch.nn.Sequential(*layers, head(flatten=True), torch.nn.Linear(10, 2))


@pytest.fixture
def signals(device):
    torch.manual_seed(0)
    labels = torch.arange(40) % 2
    X = 1e-6 * torch.randn(40, 6, 50)
    X[labels == 1, :2] *= 3
    return X.to(device), labels.to(device)


@pytest.mark.parametrize("head", [nn.LogEig, nn.LogCholesky])
def test_a_network_trains_with_adam_and_survives_saving_and_casting(head, signals, device):
    X, labels = signals
    model = network(head).to(device)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.03, weight_decay=1e-3)
    for _ in range(40):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(X), labels).backward()
        optimiser.step()
    assert all(parameter.grad.any() for parameter in model.parameters())
    weight = model[1].weight
    torch.testing.assert_close(weight @ weight.T, torch.eye(4, device=device))
    scores = model.eval()(X)
    assert (scores.argmax(1) == labels).all()
    torch.testing.assert_close(model(X[:1]), scores[:1])
    twin = network(head)
    twin.load_state_dict(model.state_dict())
    found = twin.to(device, torch.float64).eval()(X.double())
    torch.testing.assert_close(found.float(), scores, atol=1e-4, rtol=1e-4)


def test_autocast_does_not_reach_the_layers(signals, device):
    X, layers = signals[0].bfloat16(), network(nn.LogEig)[:-1].to(device)
    expected = layers(X.float())
    with torch.autocast(device):
        torch.testing.assert_close(layers(X), expected)


def test_the_layers_together_have_the_right_gradient(device):
    torch.manual_seed(0)
    X = torch.randn(3, 6, 3, 4, dtype=torch.float64, device=device, requires_grad=True)
    model = network(nn.LogEig).to(device, torch.float64)
    model[3].floor = 0.2  # high enough to bite
    assert torch.autograd.gradcheck(model, X, fast_mode=True)


@pytest.mark.parametrize("unit", [1e-26, 1.0])
def test_reeig_raises_only_the_eigenvalues_under_its_relative_floor(unit, rng, device):
    X = torch.tensor(unit * with_spectrum(rng, [0, 0, 3, 4]), device=device)
    found = torch.linalg.eigvalsh(nn.ReEig(0.01)(X)) / unit
    assert_allclose(found.cpu(), [0.05, 0.05, 3, 4])


@pytest.mark.parametrize(
    ("head", "name"), [(nn.LogEig, "log_euclidean"), (nn.LogCholesky, "log_cholesky")]
)
def test_a_head_keeps_the_distances_of_its_metric(head, name, rng, device):
    X = wishart(rng, 5, 4)
    for flatten in False, True:
        rows = head(flatten=flatten)(torch.tensor(X, device=device)).flatten(1).cpu()
        assert_allclose(cdist(rows, rows), spd.pairwise_distances(X, metric=name))


def test_batch_norm_moves_the_mean_to_its_bias_and_tracks_it(rng, device):
    first, second, bias = 1e-12 * wishart(rng, 8, 3), 1e-12 * wishart(rng, 8, 3), wishart(rng, 1, 3)
    layer = nn.SPDBatchNorm(3, momentum=0.25).to(device, torch.float64)
    layer.bias = torch.tensor(bias[0], device=device)
    for batch in first, second:
        centre = spd.mean(layer(torch.tensor(batch, device=device)))
        assert_allclose(centre.numpy(force=True), bias[0], atol=1e-9)
    expected = spd.geodesic(spd.mean(first), spd.mean(second), 0.25)
    assert_allclose(layer.running_mean.cpu(), expected)


def test_an_spd_parameter_descends_to_the_mean(rng, device):
    X, holder = torch.tensor(wishart(rng, 6, 3), device=device), torch.nn.Module()
    holder.centre = torch.nn.Parameter(X[0].clone())
    torch.nn.utils.parametrize.register_parametrization(holder, "centre", nn.SPDParameter())
    torch.testing.assert_close(holder.centre, X[0])
    optimiser = torch.optim.Adam(holder.parameters(), lr=0.05)
    for _ in range(200):
        optimiser.zero_grad()
        spd.distance(holder.centre, X, squared=True).sum().backward()
        optimiser.step()
    assert spd.distance(holder.centre, spd.mean(X)) < 1e-3


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: nn.BiMap(3, 4), "singular"),
        (lambda: nn.BiMap(4, 3)(torch.eye(3)), r"takes \(\.\.\., 4, 4\)"),
        (lambda: nn.SPDBatchNorm(3)(torch.eye(3)[None]), "more than one"),
        (lambda: nn.ReEig()(torch.zeros(2, 3, 3)), r"X\[0\] is zero"),
        (lambda: nn.CovariancePooling()(torch.full((2, 3, 9), np.nan)), "NaN"),
    ],
)
def test_a_misused_layer_says_why(call, words):
    with pytest.raises(ValueError, match=words):
        call()
