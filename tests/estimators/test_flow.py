import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import subspace_angles
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import covgeo
from covgeo import grassmann
from covgeo.estimators import GeodesicFlowClassifier, GeodesicFlowKernel, SampledGeodesicFlow

ADAPTERS = [GeodesicFlowKernel, SampledGeodesicFlow, GeodesicFlowClassifier]


class OwnTarget:
    """scikit-learn's checks call `fit(X, y)`, so this supplies the target that they lack."""

    def fit(self, X, y=None, X_target=None):
        return super().fit(X, y, X_target=X)


class Kernel(OwnTarget, GeodesicFlowKernel):
    pass


class Sampled(OwnTarget, SampledGeodesicFlow):
    pass


class Classifier(OwnTarget, GeodesicFlowClassifier):
    pass


@parametrize_with_checks([Kernel(), Kernel("auto", "pls"), Sampled(), Classifier()])
@pytest.mark.slow
def test_scikit_learn_checks_pass(estimator, check):
    check(estimator)


@pytest.fixture
def domains(rng):
    y = np.arange(90) % 3
    source, target = rng.normal(size=(2, 90, 12)) * rng.uniform(1, 2, size=(2, 1, 12))
    centres = 3 * rng.normal(size=(3, 12))
    return source + centres[y], y, target + centres[y]


def output(model, X):
    return model.predict(X) if hasattr(model, "predict") else model.transform(X)


def test_the_kernel_is_the_mean_inner_product_along_the_flow(domains):
    source, _, target = domains
    start, end = (PCA(4, svd_solver="full").fit(X).components_.T for X in (source, target))
    nodes, weights = np.polynomial.legendre.leggauss(12)
    path = grassmann.geodesic(start, end, (nodes + 1) / 2)
    expected = np.tensordot(weights / 2, (source @ path) @ (target @ path).mT, 1)
    flow = GeodesicFlowKernel(4).fit(source, X_target=target)
    assert_allclose(flow.kernel(source, target), expected, atol=1e-10)
    assert_allclose(flow.angles_, subspace_angles(start, end)[::-1], atol=1e-12)
    assert flow.transform(target).shape == (90, 8)


def test_the_kernel_serves_an_svm_as_the_features_do(domains):
    source, y, target = domains
    flow = GeodesicFlowKernel(4, "pls").fit(source, y, X_target=target)
    linear = SVC(kernel="linear").fit(flow.transform(source), y)
    found = SVC(kernel=flow.kernel).fit(source, y).decision_function(target)
    assert_allclose(found, linear.decision_function(flow.transform(target)), atol=1e-6)


def test_many_samples_of_the_flow_approach_the_kernel(domains):
    source, _, target = domains
    sampled = SampledGeodesicFlow(4, n_subspaces=500).fit(source, X_target=target).components_
    kernel = GeodesicFlowKernel(4).fit(source, X_target=target).components_
    assert_allclose(sampled.T @ sampled / 500, kernel.T @ kernel, atol=1e-3)


@pytest.mark.parametrize("reduction", ["pca", "pls"])
def test_reducing_the_sampled_flow_to_twice_d_loses_nothing(domains, reduction):
    source, y, target = domains
    whole = SampledGeodesicFlow(3).fit_transform(source, X_target=target)
    flow = SampledGeodesicFlow(3, n_outputs=6, reduction=reduction)
    reduced = flow.fit_transform(source, y, X_target=target)
    assert (whole.shape, reduced.shape) == ((90, 30), (90, 6))
    assert_allclose(pdist(reduced), pdist(whole))
    with pytest.raises(ValueError, match="Use n_outputs=6 or fewer"):
        flow.set_params(n_outputs=7).fit(source, y, X_target=target)


def test_auto_stops_at_the_first_full_disagreement(rng):
    source = rng.normal(size=(4000, 10)) * [40, 20, 9, 0, 1, 1, 1, 1, 1, 1]
    target = rng.normal(size=(4000, 10)) * [40, 20, 0, 0, 1, 1, 1, 1, 1, 1]
    target[:, 3] = 9 * rng.normal(size=4000)
    target[:, 9] += 14  # only the pooled rows vary most along this
    assert GeodesicFlowKernel("auto").fit(source, X_target=target).n_components_ == 3


def test_fifty_thousand_features_take_memory_in_proportion(rng):
    source, target = rng.normal(size=(2, 30, 50_000))
    tracemalloc.start()
    features = GeodesicFlowKernel(5).fit(source, X_target=target).transform(target)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert features.shape == (30, 10)
    assert peak < 5 * source.nbytes


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_a_pipeline_passes_the_target_through_its_earlier_steps(domains, adapter):
    source, y, target = domains
    scaler = StandardScaler().fit(source)
    alone = adapter(3).fit(scaler.transform(source), y, X_target=scaler.transform(target))
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), adapter(3), transform_input=["X_target"])
        pipeline.fit(source, y, X_target=target)
    assert_allclose(pipeline[-1].components_, alone.components_, atol=1e-12)
    assert_allclose(output(pipeline, target), output(alone, scaler.transform(target)), atol=1e-12)


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_a_saved_model_gives_the_same_output(domains, adapter, tmp_path):
    source, y, target = domains
    model = adapter(3).fit(source, np.array(["a", "b", "c"])[y], X_target=target)
    covgeo.save(model, tmp_path / "model")
    assert_array_equal(output(covgeo.load(tmp_path / "model"), target), output(model, target))


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_bad_input_says_what_to_change(domains, adapter):
    source, y, target = domains
    for model, bad_target, message in [
        (adapter(), None, r"fit\(X, y, X_target=...\)"),
        (adapter(), target[:, :7], "source has 12 features and the target has 7"),
        (adapter(), target * np.nan, "X_target contains NaN"),
        (adapter(13), target, "Use n_components=12 or fewer"),
        (adapter(5), target[:4], "rank of the target.*n_components=3 or fewer"),
        (adapter(0), target, "whole number of at least 1"),
        (adapter("many"), target, "whole number"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(source, y, X_target=bad_target)
    frame = pd.DataFrame(source).add_prefix("x")
    with pytest.raises(ValueError, match="same order"):
        adapter().fit(frame, y, X_target=frame.iloc[:, ::-1])


@pytest.mark.parametrize("model", [GeodesicFlowKernel(2, "pls"), GeodesicFlowClassifier()])
def test_labels_are_needed_and_of_two_classes(domains, model):
    source, y, target = domains
    with pytest.raises(ValueError, match="only one class"):
        model.fit(source, 0 * y, X_target=target)
    with pytest.raises(ValueError, match="Give the class of each row"):
        model.fit(source, X_target=target)
