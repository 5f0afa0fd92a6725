"""The temperature of the nearest-centre classifiers, and the SSVEP classifier."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import classes, in_units, wishart
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from sklearn.metrics import log_loss

from covgeo.estimators import MDM, FgMDM, SSVEPClassifier


def faint_classes(rng, count, n=8):
    y = np.arange(count) % 2
    return in_units(wishart(rng, count, n, 12), 1 + np.eye(n)[y]), y


@pytest.mark.parametrize("model", [MDM(), MDM("euclidean"), MDM("stein"), FgMDM()], ids=repr)
def test_the_temperature_is_nearly_the_best_for_new_trials(model, rng):
    (X, y), (new, truth) = faint_classes(rng, 200), faint_classes(rng, 1000)
    found, squares = model.fit(X, y).predict_proba(new), model.transform(new) ** 2
    best = minimize_scalar(lambda t: log_loss(truth, softmax(-np.exp(t) * squares, axis=1)))
    assert log_loss(truth, found) < best.fun + 0.03
    assert_array_equal(found.argmax(axis=1), model.predict(new))


@pytest.mark.parametrize("kind", [MDM, FgMDM])
def test_random_labels_give_no_confidence(kind, rng):
    model = kind().fit(wishart(rng, 40, 16, 20), np.arange(40) % 2)
    assert model.predict_proba(wishart(rng, 200, 16, 20)).max(axis=1).mean() < 0.62


def test_weights_that_sum_to_one_give_the_probabilities_of_none(rng):
    X, y = faint_classes(rng, 40)
    weighted = MDM().fit(X, y, np.full(40, 1 / 40))
    assert_allclose(weighted.predict_proba(X), MDM().fit(X, y).predict_proba(X), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "accuracy", "loss"), [(MDM(), 0.65, 1.0), (SSVEPClassifier([1, 2, 3]), 0.78, 0.6)]
)
def test_real_ssvep_is_calibrated_in_another_session(model, accuracy, loss, data):
    arrays = np.load(data / "spd/eeg_ssvep_exo.npz")
    X, y, people, sessions = (arrays[key] for key in ("covs", "labels", "groups", "sessions"))
    found = np.zeros((len(y), 4))
    for person, session in set(zip(people[people > 6], sessions[people > 6], strict=True)):
        train, test = (people == person) & [sessions != session, sessions == session]
        found[test] = model.fit(X[train], y[train]).predict_proba(X[test])
    found, y = found[people > 6], y[people > 6]
    assert np.mean(found.argmax(axis=1) == y) >= accuracy and log_loss(y, found) < loss


def test_a_stimulus_may_own_several_bands_and_any_other_class_is_rest(rng):
    y = np.array(["a", "b", "rest"])[np.arange(90) % 3]
    stimuli, gains = ["b", "a", "b"], np.ones((90, 3, 2))
    gains[..., 0] += 5 * (y[:, None] == stimuli)
    X = in_units(wishart(rng, 90, 6, 60), 1e-12 * gains.reshape(90, 6))
    assert SSVEPClassifier(stimuli).fit(X[:30], y[:30]).score(X[30:], y[30:]) == 1


@pytest.mark.parametrize(
    ("stimuli", "cause"),
    [([0, 5], "class of each band"), ([], "class of each band"), ([0, 1, 2], "not 3 bands")],
)
def test_stimuli_that_do_not_fit_the_data_are_refused(stimuli, cause, rng):
    with pytest.raises(ValueError, match=cause):
        SSVEPClassifier(stimuli).fit(*classes(rng))
