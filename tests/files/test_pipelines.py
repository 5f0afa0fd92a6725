"""Whole pipelines in a file, and what a file must not hold."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import classes
from sklearn import linear_model, svm
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import covgeo
from covgeo.estimators import CSP, MDM, FgMDM, Potato, Recenter, SSVEPClassifier, TangentSpace


@pytest.fixture
def reloaded(tmp_path):
    def reload(model):
        covgeo.save(model, tmp_path / "model")
        return covgeo.load(tmp_path / "model")

    return reload


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("kinds", [2, 3])
@pytest.mark.parametrize(
    "classifier",
    [
        linear_model.LogisticRegression(C=0.3),
        linear_model.LogisticRegressionCV(Cs=2, cv=2),
        linear_model.RidgeClassifier(class_weight="balanced"),
        linear_model.RidgeClassifierCV(),
        linear_model.SGDClassifier(loss="log_loss", random_state=0),
        svm.LinearSVC(class_weight={10: 2}),
        LinearDiscriminantAnalysis(),
        LinearDiscriminantAnalysis("lsqr", shrinkage="auto"),
    ],
    ids=repr,
)
def test_a_saved_pipeline_gives_the_same_results(classifier, kinds, reloaded, rng):
    X, y = classes(rng, kinds=kinds)
    model = make_pipeline(TangentSpace(), StandardScaler(), clone(classifier)).fit(X, y + 10)
    twin = reloaded(model)
    assert repr(twin) == repr(model)
    for method in "predict", "predict_proba", "decision_function":
        if hasattr(model, method):
            assert_array_equal(getattr(twin, method)(2 * X), getattr(model, method)(2 * X))
    assert twin.fit(X, y + 10).score(X, y + 10) == model.score(X, y + 10)


def test_a_nested_pipeline_keeps_its_data_frames(reloaded, rng):
    X, y = classes(rng)
    inner = make_pipeline(TangentSpace(), "passthrough", StandardScaler())
    model = make_pipeline(inner, LinearDiscriminantAnalysis()).set_output(transform="pandas")
    assert reloaded(model.fit(X, y)).transform(X).equals(model.transform(X))


def test_a_step_that_holds_code_or_is_not_fitted_is_refused(reloaded, rng):
    model = make_pipeline(TangentSpace(), FunctionTransformer(np.tanh)).fit(classes(rng)[0])
    with pytest.raises(TypeError, match="which is a FunctionTransformer"):
        reloaded(model)
    with pytest.raises(NotFittedError):
        reloaded(make_pipeline(StandardScaler()))


@pytest.mark.parametrize(
    "model",
    [TangentSpace(), MDM(), FgMDM(), CSP(2), Potato(), Recenter(), SSVEPClassifier([0, 1])],
    ids=repr,
)
def test_a_file_does_not_grow_with_the_training_set(model, rng, tmp_path):
    sizes = []
    for count in 15, 36, 300:
        covgeo.save(clone(model).fit(*classes(rng, count)), tmp_path / "model")
        sizes.append((tmp_path / "model").stat().st_size)
    assert np.ptp(sizes) < 80  # one trial's coordinates


def test_a_loaded_tangent_space_gives_its_patterns_on_the_trials_it_is_shown(reloaded, rng):
    X, coef = classes(rng)[0], rng.standard_normal(10)
    twin = reloaded(space := TangentSpace().fit(X))
    with pytest.raises(ValueError, match="Give X="):
        twin.patterns(coef)
    assert_allclose(twin.patterns(coef, X=X), space.patterns(coef), atol=1e-7)
