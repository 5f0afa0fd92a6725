"""scikit-learn's own checks, through an adapter that lifts its rows to matrices."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import classes
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import check_array

import covgeo
from covgeo.estimators import (
    MDM,
    Covariances,
    FgMDM,
    KMeans,
    KNeighborsClassifier,
    Recenter,
    TangentSpace,
)


def lift(rows):
    """Diagonal matrices, whose AIRM distances follow those of the rows."""
    return np.exp(np.arcsinh(rows))[:, :, None] * np.eye(rows.shape[1])


class Lifted:
    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = True, False
        return tags

    def _training_points(self, X):
        return super()._training_points(lift(check_array(X, dtype=float)))

    def _new_points(self, X):
        rows = check_array(X, dtype=float)
        if rows.shape[1] != (expected := getattr(self, "n_features_in_", rows.shape[1])):
            wanted = f"{type(self).__name__} is expecting {expected} features as input"
            raise ValueError(f"X has {rows.shape[1]} features, but {wanted}")
        return super()._new_points(lift(rows))


class LiftedMDM(Lifted, MDM):
    pass


class LiftedFgMDM(Lifted, FgMDM):
    pass


class LiftedNeighbors(Lifted, KNeighborsClassifier):
    pass


class LiftedKMeans(Lifted, KMeans):
    pass


class LiftedTangent(Lifted, TangentSpace):
    pass


class LiftedRecenter(Lifted, Recenter):
    def _whiten(self, points, groups):
        return super()._whiten(points, groups).reshape(len(points), -1)


def expected_failures(estimator):
    reason = {
        LiftedKMeans: "k-means++ draws differently from repeated rows, as scikit-learn's own does",
        LiftedNeighbors: "a weight is the size of one vote, where copies would fill several places",
        LiftedFgMDM: "copies would lower the shrinkage, which relative weights must not",
    }.get(type(estimator))
    return {"check_sample_weight_equivalence_on_dense_data": reason} if reason else {}


@parametrize_with_checks(
    [
        LiftedMDM(),
        LiftedFgMDM(),
        LiftedNeighbors(),
        LiftedKMeans(n_init=2),
        LiftedTangent(),
        LiftedRecenter(),
    ],
    expected_failed_checks=expected_failures,
)
@pytest.mark.slow
def test_scikit_learns_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [MDM, KNeighborsClassifier, KMeans, TangentSpace, Recenter])
def test_a_saved_or_pickled_estimator_gives_the_same_results(kind, metric, rng, tmp_path):
    X, y = classes(rng, 30)
    model = kind(metric=metric).fit(X, np.array(["a", "b", "ç"])[y])
    covgeo.save(model, tmp_path / "model")
    method = "transform" if hasattr(model, "transform") else "predict_proba"
    for twin in covgeo.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert twin.get_params() == model.get_params()
        assert_array_equal(getattr(twin, method)(2 * X), getattr(model, method)(2 * X))


@pytest.mark.parametrize("classifier", [MDM(), KNeighborsClassifier()])
@pytest.mark.slow
def test_a_pipeline_can_be_searched_in_worker_processes(classifier, rng):
    y = np.arange(40) % 2
    epochs = rng.standard_normal((40, 3, 80)) * (1 + np.eye(3)[y][..., None])
    pipeline = make_pipeline(Covariances("oas"), Recenter(), classifier)
    grid = {f"{pipeline.steps[-1][0]}__metric": ["airm", "logeuclid"]}
    here, there = (
        GridSearchCV(clone(pipeline), grid, cv=3, n_jobs=jobs, error_score="raise").fit(epochs, y)
        for jobs in (1, 2)
    )
    assert there.best_score_ > 0.95
    assert_allclose(there.cv_results_["mean_test_score"], here.cv_results_["mean_test_score"])
