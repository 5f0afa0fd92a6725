import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from covgeo import grassmann
from covgeo.estimators import GeodesicFlowKernel


def example(name):
    return SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "examples" / f"{name}.py"))


@pytest.fixture(scope="module")
def office():
    return example("office_caltech")


@pytest.fixture(scope="module")
def domains(office, data):
    return office.load(data / "domains")


@pytest.mark.slow
def test_all_twelve_published_counts_are_exact(office, domains):
    published = [393, 120, 61, 452, 115, 57, 345, 285, 127, 340, 307, 223]
    assert office.published_counts(domains) == published


@pytest.mark.parametrize(("method", "mean"), [("GFK with PLS", 46.71), ("sampled flow", 44.82)])
@pytest.mark.slow
def test_the_reference_means_are_reproduced(office, domains, method, mean):
    assert round(np.mean(office.accuracies(office.METHODS[method], domains)), 2) == mean


@pytest.mark.parametrize(
    ("pair", "d", "rank"), [("CW", 20, 0.0544), ("AD", 18, 0.2135), ("WD", 14, 0.0525)]
)
@pytest.mark.slow
def test_disagreement_and_rank_of_domain_give_the_reference_values(domains, pair, d, rank):
    source, target = (domains[letter][0] for letter in pair)
    assert GeodesicFlowKernel("auto").fit(source, X_target=target).n_components_ == d
    assert round(grassmann.rank_of_domain(source, target, 20), 4) == rank


@pytest.mark.slow
def test_the_default_classifier_passes_the_published_mean_of_meda(office, domains):
    assert np.mean(office.accuracies(office.self_trained, domains)) > 52.7


@pytest.mark.slow
def test_random_splits_come_near_the_means_of_the_paper(office, domains):
    means = [np.mean(pairs) for pairs in office.gong_protocol(domains).values()]
    assert_allclose(means, [25.8, 38.5, 41.9], atol=1.5)


def test_learned_metrics_beat_euclid_at_classifying_retrieving_and_clustering():
    results = example("learned_metrics").compare()
    euclidean = results.pop("Euclidean")
    assert len(results) == 4
    assert (np.array(list(results.values())) > euclidean).all()
