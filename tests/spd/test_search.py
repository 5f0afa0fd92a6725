import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import symmetric, wishart, with_spectrum

from covgeo import spd
from covgeo.spd import _search

SETS = {
    "ordinary": lambda rng: wishart(rng, 200, 4),
    "scalars": lambda rng: wishart(rng, 200, 1),
    "duplicates": lambda rng: wishart(rng, 12, 3)[rng.integers(12, size=200)],
    "close": lambda rng: wishart(rng, 1, 3) + 1e-7 * symmetric(rng, 200, 3),
    "spread": lambda rng: with_spectrum(rng, 10 ** rng.uniform(0, 9, (200, 3))),
    "commuting": lambda rng: np.eye(3) * rng.lognormal(size=(200, 1, 3)),
    "all scales": lambda rng: wishart(rng, 200, 2) * 10 ** rng.uniform(-120, 120, (200, 1, 1)),
}


def assert_equals_brute_force(X, Q, k, metric):
    table = spd.distance(Q[:, None], X, metric)
    nearest = table.argsort(axis=1, kind="stable")[:, :k]
    distances, indices = spd.NeighborIndex(X, metric).query(Q, k)
    assert_array_equal(indices, nearest)
    assert_allclose(distances, np.take_along_axis(table, nearest, axis=1), rtol=1e-12)


@pytest.mark.parametrize("kind", SETS)
@pytest.mark.parametrize("k", [1, 7, 160])
@pytest.mark.slow
def test_search_equals_brute_force(kind, k, metric, rng):
    X = SETS[kind](rng)
    assert_equals_brute_force(X[:160], X[150:], k, metric)


@pytest.mark.parametrize("kind", ["ordinary", "duplicates", "spread"])
def test_search_is_exact_across_tiles_and_past_the_shortlist(kind, metric, rng, monkeypatch):
    for name, size in {"_QUERIES": 16, "_STORED": 70, "_SHORTLIST": 4}.items():
        monkeypatch.setattr(_search, name, size)
    X = SETS[kind](rng)
    assert_equals_brute_force(X[:160], X[150:], 3, metric)


def test_search_equals_brute_force_on_pooled_eeg(data):
    X = np.load(data / "spd/eeg_ssvep_exo.npz")["covs"]
    assert_equals_brute_force(X[::2], X[1::8], 5, "airm")


def test_the_bound_spares_most_true_distances(rng, monkeypatch):
    from covgeo.spd.metrics import _airm

    counts, pairs = [], _airm.airm_pairs
    monkeypatch.setattr(_airm, "airm_pairs", lambda *a: counts.append(len(a[2])) or pairs(*a))
    mixing = rng.standard_normal((8, 8))
    X = mixing @ wishart(rng, 2050, 8) @ mixing.T
    spd.NeighborIndex(X[:2000]).query(X[2000:], 5)
    assert 5 * 50 <= sum(counts) < 0.01 * 2000 * 50


def test_the_index_keeps_its_own_copy(metric, rng):
    X = wishart(rng, 20, 3)
    index, queries = spd.NeighborIndex(X, metric), X.copy()
    X *= 2
    distances, indices = index.query(queries)
    assert_array_equal(indices.ravel(), np.arange(20))
    assert_array_equal(distances, 0)


def test_search_never_holds_the_whole_table(rng):
    X = wishart(rng, 8000, 2)
    index = spd.NeighborIndex(X)
    index.query(X[:100])
    tracemalloc.start()
    index.query(X, 2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * len(X) ** 2 / 5
