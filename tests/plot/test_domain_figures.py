import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist

from covgeo import plot


@pytest.fixture
def ax():
    return Figure().subplots()


def test_angles_are_drawn_in_degrees(ax):
    assert plot.principal_angles([0, np.pi / 6], ax=ax) is ax
    assert_allclose([bar.get_height() for bar in ax.patches], [0, 30])


def test_the_disagreement_curve_starts_at_one_dimension(ax):
    plot.subspace_disagreement([0.2, 0.9], ax=ax)
    assert_allclose(ax.lines[0].get_xydata(), [[1, 0.2], [2, 0.9]])


@pytest.mark.parametrize("rank", [1, 2])
def test_domains_that_lie_in_a_plane_keep_their_distances(ax, rng, rank):
    X = rng.normal(size=(12, rank)) @ rng.normal(size=(rank, 5))
    source, target = (dots.get_offsets() for dots in plot.domains(X[:5], X[5:], ax=ax).collections)
    assert (len(source), len(target)) == (5, 7)
    assert_allclose(pdist(np.vstack([source, target])), pdist(X))
