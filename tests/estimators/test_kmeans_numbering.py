import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import classes

from covgeo.estimators import KMeans


@pytest.mark.parametrize("metric", ["airm", "log_euclidean", "jeffreys"])
def test_clusters_are_numbered_by_their_first_members_whatever_the_seed_or_unit(metric, rng):
    X, y = classes(rng)
    assert_array_equal(y[:3], [0, 1, 2])
    for seed, unit in enumerate([1, 1 + 1e-15, 1e-12, 3]):
        model = KMeans(3, metric, n_init=4, random_state=seed).fit(unit * X)
        assert_array_equal(model.labels_, y)
        assert_array_equal(model.predict(unit * X), y)


def test_a_matrix_without_weight_does_not_number_a_cluster(rng):
    X, y = classes(rng)
    model = KMeans(3, random_state=0).fit(X, sample_weight=np.arange(len(X)) > 0)
    assert_array_equal(model.labels_, (y - 1) % 3)


def test_given_centres_keep_their_numbers(rng):
    X, y = classes(rng)
    assert_array_equal(KMeans(3, init=X[2::-1]).fit(X).labels_, 2 - y)
