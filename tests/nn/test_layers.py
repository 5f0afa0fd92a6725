import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import in_units, wishart, with_spectrum
from scipy.spatial.distance import cdist

from covgeo import NotPositiveDefiniteError, spd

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
        (
            lambda: nn.BiMap(3, 2)(torch.eye(3, device="meta")),
            "meta and this BiMap is on cpu",
        ),
        (lambda: nn.SPDBatchNorm(3).to("meta")(torch.eye(3)), "X is on cpu and this SPDBatchNorm"),
        (lambda: setattr(nn.BiMap(3, 2), "weight", torch.eye(3)), r"must be \(2, 3\)"),
        (lambda: nn.CovariancePooling()(torch.ones(2, 3, 1)), "two positions"),
        (lambda: nn.ReEig()(torch.zeros(2, 3, 3)), r"X\[0\] is zero"),
        (lambda: nn.CovariancePooling()(torch.full((2, 3, 9), np.nan)), "NaN"),
    ],
)
def test_a_misused_layer_says_why(call, words):
    with pytest.raises(ValueError, match=words):
        call()


@pytest.mark.parametrize("head", [nn.LogEig, nn.LogCholesky])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_network_cast_to_half_precision_predicts_and_trains(head, dtype, signals, device):
    """The running mean is near 1e-8, which float16 cannot hold."""
    X, labels, model = (100 * signals[0]).to(dtype), signals[1], network(head).to(device)
    model(X)
    expected = model.eval()(X)
    found = model.to(dtype)(X)
    assert {found.dtype, *(parameter.dtype for parameter in model.parameters())} == {dtype}
    torch.testing.assert_close(found.float(), expected, atol=4 * torch.finfo(dtype).eps, rtol=0)
    optimiser = torch.optim.SGD(model.train().parameters(), lr=0.3)
    for _ in range(20):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(X), labels).backward()
        optimiser.step()
    assert (model.eval()(X).argmax(1) == labels).all()
    weight = model.float()[1].weight
    torch.testing.assert_close(weight @ weight.T, torch.eye(4, device=device))


@pytest.mark.parametrize("shape", [(2, 5), (4, 4)])
def test_bimap_loads_the_state_of_torchs_own_parametrization(shape):
    """The first release saved that."""
    old = torch.nn.Linear(*shape[::-1], bias=False)
    torch.nn.utils.parametrizations.orthogonal(old, orthogonal_map="cayley")
    torch.nn.init.normal_(old.parametrizations.weight.original)
    layer = nn.BiMap(*shape[::-1])
    layer.load_state_dict(old.state_dict())
    torch.testing.assert_close(layer.weight, old.weight)
    layer.weight = -old.weight.detach()
    torch.testing.assert_close(layer.weight, -old.weight)


@pytest.mark.parametrize("spectrum", [[1e-60] * 3, [1e60] * 3, [1, 1e-5, 1e-10]])
@pytest.mark.parametrize("cast", ["float", "half", "double"])
def test_the_running_mean_holds_what_the_layers_dtype_could_not(spectrum, cast, rng):
    root = np.linalg.cholesky(with_spectrum(rng, spectrum))
    X, layer = torch.tensor(root @ wishart(rng, 6, 3) @ root.T), nn.SPDBatchNorm(3)
    trained = layer(X)
    torch.testing.assert_close(getattr(layer, cast)().eval()(X), trained)


def test_a_stored_running_mean_that_underflowed_is_named_and_can_be_replaced(rng):
    X, layer = torch.tensor(1e-60 * wishart(rng, 4, 2)), nn.SPDBatchNorm(2)
    state = {"running_mean": torch.zeros(2, 2), "num_batches_tracked": torch.tensor(9)}
    layer.load_state_dict(state, strict=False, assign=True)
    with pytest.raises(NotPositiveDefiniteError, match=r"running_mean is .* Zero num_batches"):
        layer.eval()(X)
    layer.num_batches_tracked.zero_()
    torch.testing.assert_close(layer.train()(X), layer.eval()(X))


def test_an_output_that_rounding_takes_out_of_the_cone_is_an_error(rng):
    singular = torch.tensor(with_spectrum(rng, [[0, 0, 1]] * 9))
    with pytest.raises(NotPositiveDefiniteError, match=r"output of ReEig.* Raise the floor"):
        nn.ReEig(1e-10)(singular.float())
    for floor, X in (1e-10, singular), (1e-5, singular.float()):
        assert nn.LogEig()(nn.ReEig(floor)(X)).isfinite().all()
    layer = nn.SPDBatchNorm(3)
    layer(torch.tensor(with_spectrum(rng, [1e-6, 1, 1e6])).expand(2, 3, 3))
    with pytest.raises(NotPositiveDefiniteError, match="output of SPDBatchNorm"):
        layer.eval()(torch.eye(3))
    assert nn.LogEig()(layer(torch.eye(3).double())).isfinite().all()


def test_bimap_warns_if_mixing_units_leaves_a_definite_input_singular(rng, recwarn):
    X, layer = torch.tensor(in_units(wishart(rng, 5, 3), [1, 1e-26, 1e-26])), nn.BiMap(3, 2)
    layer(torch.ones(3, 3))
    assert nn.LogEig()(layer(nn.SPDBatchNorm(3)(X))).isfinite().all()
    assert not recwarn
    with pytest.warns(UserWarning, match="put SPDBatchNorm before it"):
        layer(X)


@pytest.mark.parametrize("layer", [nn.LogEig(), nn.LogCholesky(), nn.SPDBatchNorm(2).eval()])
def test_the_rounding_of_half_precision_does_not_pass_for_an_eigenvalue(layer):
    vector = torch.tensor([[1.0], [0.9]])
    X = (vector @ vector.T).half()
    assert torch.linalg.det(X.double()) > 0
    with pytest.raises(NotPositiveDefiniteError):
        layer(X)


def test_per_sample_gradients_are_those_of_a_loop(signals, device):
    X, model = signals[0][:3], network(nn.LogEig).to(device)
    model(signals[0])
    parameters = dict(model.eval().named_parameters())

    def loss(parameters, x):
        return torch.func.functional_call(model, parameters, x[None]).square().sum()

    found = torch.func.vmap(torch.func.grad(loss), (None, 0))(parameters, X)
    for k, x in enumerate(X):
        expected = torch.autograd.grad(loss(parameters, x), list(parameters.values()))
        torch.testing.assert_close([each[k] for each in found.values()], list(expected))


@pytest.mark.slow
def test_a_compiled_network_gives_the_eager_results_and_tracing_is_refused(signals):
    X, model = signals[0].cpu(), network(nn.LogEig)

    def loss(X):
        return model(X).square().sum() + spd.distance(*spd.sqrtm(model[0](X[:2])))

    def gradients(function):
        return torch.autograd.grad(function(X), list(model.parameters()))

    torch.testing.assert_close(gradients(torch.compile(loss, backend="aot_eager")), gradients(loss))
    for capture in torch.jit.trace, torch.export.export:
        with pytest.raises(NotImplementedError, match="cannot be traced or exported"):
            capture(model.eval(), (X,))


def test_reeig_raises_negative_eigenvalues_too(rng, path):
    X = torch.tensor(with_spectrum(rng, [[-3, 4], [-4, -3], [3, 4]]))
    assert_allclose(torch.linalg.eigvalsh(nn.ReEig(0.01)(X)), [[0.05, 4], [0.05, 0.05], [3, 4]])
