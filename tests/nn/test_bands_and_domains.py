import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from samples import in_units, wishart, with_spectrum

from covgeo import spd

torch = pytest.importorskip("torch")
nn = pytest.importorskip("covgeo.nn")

DOMAIN = torch.tensor([2, 0, 0, 2, 2, 0, 2, 0, 0])


@pytest.fixture
def X(rng):
    """Two bands of two domains, each with channels in units of its own."""
    units = np.exp(5 * rng.standard_normal((3, 2, 3)))[DOMAIN].reshape(-1, 3)
    return torch.tensor(in_units(wishart(rng, 18, 3), units).reshape(9, 2, 3, 3))


def layer_of(**settings):
    torch.manual_seed(0)
    layer = nn.SPDBatchNorm(3, bands=2, domains=3, **settings).double()
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return layer


@pytest.mark.parametrize("dispersion", [False, True])
def test_each_band_of_each_domain_gets_the_bias_as_its_mean(dispersion, X, device):
    layer = layer_of(dispersion=dispersion).to(device)
    found = layer(X.to(device), DOMAIN).numpy(force=True)
    for domain, band in [(0, 0), (0, 1), (2, 0), (2, 1)]:
        given, moved = X[domain == DOMAIN, band].numpy(), found[domain == DOMAIN, band]
        bias = layer.bias[band].numpy(force=True)
        assert spd.distance(spd.mean(moved), bias) < 1e-8
        before = spd.distance(given, spd.mean(given))
        gain = (
            layer.log_spread[band].exp().item() / np.sqrt(np.mean(before**2)) if dispersion else 1
        )
        assert_allclose(spd.distance(moved, bias), gain * before, rtol=1e-7)
    torch.testing.assert_close(layer.eval()(X.to(device), DOMAIN).cpu(), torch.tensor(found))


def test_the_formula_is_that_of_scipys_matrix_functions(rng):
    X, layer = wishart(rng, 6, 3), nn.SPDBatchNorm(3, dispersion=True).double()
    layer.bias = torch.tensor(bias := wishart(rng, 1, 3)[0])
    W, root = np.linalg.inv(scipy.linalg.sqrtm(spd.mean(X))), scipy.linalg.sqrtm(bias)
    logs = np.array([scipy.linalg.logm(each) for each in W @ X @ W])
    expected = root @ scipy.linalg.expm(logs / np.sqrt(np.square(logs).sum() / 6)) @ root
    assert_allclose(layer(torch.tensor(X)).detach(), expected, rtol=1e-7)


def test_a_batch_moves_only_the_running_statistics_of_its_own_domains(X, rng):
    layer = layer_of(dispersion=True, momentum=0.25)
    layer(X, DOMAIN)
    means, variances = layer.running_mean.clone(), layer.running_var.clone()
    root = torch.linalg.cholesky(means[2])
    later = root @ torch.tensor(wishart(rng, 8, 3)).view(4, 2, 3, 3) @ root.mT
    layer(later, 2)
    centres = spd.mean(later.transpose(0, 1))
    assert spd.distance(layer.running_mean[2], spd.geodesic(means[2], centres, 0.25)).max() < 1e-8
    squares = spd.distance(later, centres, squared=True).mean(0)
    assert_allclose(layer.running_var[2], 0.75 * variances[2] + 0.25 * squares)
    assert layer.running_mean[:2].equal(means[:2])
    assert layer.running_var[:2].equal(variances[:2])
    assert layer.num_batches_tracked.tolist() == [1, 0, 2]


def test_a_domain_with_one_sample_in_a_batch_goes_by_its_running_statistics(X):
    layer = layer_of(dispersion=True)
    whole, means = layer(X, DOMAIN), layer.running_mean.clone()
    some = X[:3].requires_grad_()
    found = layer(some, DOMAIN[:3])
    torch.testing.assert_close(found[0], whole[0])
    assert torch.autograd.grad(found.sum(), some)[0].isfinite().all()
    assert layer.running_mean[2].equal(means[2])
    assert layer.num_batches_tracked.tolist() == [2, 0, 1]


def test_a_new_domain_is_refused_until_the_advice_is_taken(X):
    layer = layer_of(dispersion=True)
    expected = layer(X, DOMAIN)[DOMAIN == 0]
    with pytest.raises(ValueError, match=r"Domain 1 has no running statistics.* train\(\) mode"):
        layer.eval()(X, 1)
    with torch.no_grad():
        layer.train()(1e-12 * X[DOMAIN == 0], 1)
    twin = layer_of(dispersion=True)
    twin.load_state_dict(layer.state_dict())
    torch.testing.assert_close(twin.eval()(1e-12 * X[1], 1), expected[0])


@pytest.mark.parametrize("dispersion", [False, True])
def test_gradients_pass_through_the_statistics_in_both_modes(dispersion, rng, path):
    layer = layer_of(dispersion=dispersion)
    names, values = zip(*layer.named_parameters(), strict=True)

    def normalised(X, *values):
        state = dict(zip(names, values, strict=True))
        return torch.func.functional_call(layer, state, ((X + X.mT) / 2, DOMAIN))

    X = torch.tensor(wishart(rng, 18, 3).reshape(9, 2, 3, 3), requires_grad=True)
    assert torch.autograd.gradcheck(normalised, (X, *values), fast_mode=True, check_forward_ad=True)


def test_single_precision_has_the_values_and_gradients_of_double(rng):
    X, weights = torch.tensor(wishart(rng, 20, 6)).float(), torch.tensor(wishart(rng, 20, 6))
    found = []
    for given in X.requires_grad_(), X.double():
        result = nn.SPDBatchNorm(6)(given)
        found.append([result.double(), torch.autograd.grad((result * weights).sum(), X)[0]])
    for single, double in zip(*found, strict=True):
        assert (single - double).norm() < 2e-5 * double.norm()


@pytest.mark.parametrize("affine", [False, True])
def test_the_output_may_be_changed_in_place(affine, X):
    layer, X = layer_of(affine=affine), X.requires_grad_()
    found = torch.autograd.grad(layer(X, DOMAIN).mul_(2).square().sum(), X)
    expected = torch.autograd.grad(4 * layer(X, DOMAIN).square().sum(), X)
    torch.testing.assert_close(found, expected)


def test_a_second_derivative_through_the_mean_is_refused(rng):
    X = torch.tensor(wishart(rng, 4, 2), requires_grad=True)
    (gradient,) = torch.autograd.grad(nn.SPDBatchNorm(2)(X).square().sum(), X, create_graph=True)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        gradient.sum().backward()


def test_equal_matrices_go_to_the_bias_even_with_dispersion(rng):
    X = torch.tensor(wishart(rng, 1, 3)).expand(4, 3, 3)
    assert_allclose(nn.SPDBatchNorm(3, dispersion=True)(X).detach()[0], np.eye(3), atol=1e-7)


def test_the_state_of_a_layer_without_the_new_options_has_the_entries_that_were_saved():
    shapes = {name: value.shape for name, value in nn.SPDBatchNorm(3).state_dict().items()}
    assert shapes == {
        "running_mean": (3, 3),
        "num_batches_tracked": (),
        "parametrizations.bias.original": (3, 3),
    }


@pytest.mark.parametrize("out", [2, 3])
def test_bimap_keeps_orthonormal_rows_for_each_band(out, rng):
    X, layer = torch.tensor(wishart(rng, 8, 3)).view(4, 2, 3, 3), nn.BiMap(3, out, bands=2).double()
    before = layer.weight.detach()
    layer(X)[:, 0, 0, 0].sum().backward()
    torch.optim.SGD(layer.parameters(), lr=0.1).step()
    W = layer.weight.detach()
    assert not W[0].allclose(before[0])
    assert W[1].equal(before[1])
    assert_allclose(W @ W.mT, [np.eye(out)] * 2, atol=1e-12)
    assert_allclose(layer(X).detach(), np.einsum("kia,bkac,kjc->bkij", W, X, W))


@pytest.mark.parametrize("spectrum", [[0, 0, 3, 4], [1, 1, 3, 4]])
def test_reeig_has_first_and_second_derivatives_whether_or_not_it_bites(spectrum, rng):
    X = torch.tensor(with_spectrum(rng, spectrum), requires_grad=True)

    def rectified(X):
        return nn.ReEig(0.1)((X + X.mT) / 2)

    assert torch.autograd.gradcheck(rectified, X, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(rectified, X, fast_mode=True)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda X: layer_of()(X), r"call it as layer\(X, domain\)"),
        (lambda X: layer_of()(X, DOMAIN[1:]), r"integers of shape \(9,\)"),
        (lambda X: layer_of()(X, DOMAIN.float()), "not float32"),
        (lambda X: layer_of()(X, DOMAIN - 1), "from 0 to 2, not -1"),
        (lambda X: layer_of()(X[:3], DOMAIN[:3]), "Domain 2 has no running statistics"),
        (lambda X: layer_of()(X[:, 0], DOMAIN), r"takes \(\.\.\., 2, 3, 3\)"),
        (lambda X: layer_of()(X[:0], 0), "empty"),
        (lambda X: layer_of()(X * (DOMAIN > 0).view(9, 1, 1, 1), DOMAIN), r"X\[1, 0\] and 9 more"),
        (lambda X: nn.SPDBatchNorm(3)(X, DOMAIN), r"SPDBatchNorm\(domains="),
        (lambda X: nn.SPDBatchNorm(3, bands=0), "bands"),
        (lambda X: nn.BiMap(3, 2, bands=4)(X), r"takes \(\.\.\., 4, 3, 3\)"),
    ],
)
def test_misused_bands_and_domains_say_why(call, words, X):
    with pytest.raises(ValueError, match=words):
        call(X)


def test_the_code_for_other_devices_gives_the_same_training(X, monkeypatch):
    def train():
        layer, given = layer_of(dispersion=True), X.clone().requires_grad_()
        layer(given, DOMAIN)
        found = nn.ReEig(0.3)(nn.BiMap(3, 2, bands=2).double()(layer(given[:5], DOMAIN[:5])))
        found = found + layer(given[1:4], DOMAIN[1:4]).mean()  # one domain has a single sample
        (gradient,) = torch.autograd.grad(found.square().sum(), given)
        return found, gradient * X, layer.running_mean, layer.running_var

    expected = train()
    monkeypatch.setattr("covgeo._arrays.coercion._HOST_DEVICES", set())
    torch.testing.assert_close(train(), expected, rtol=1e-6, atol=1e-8)
