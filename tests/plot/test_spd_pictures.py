import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

from covgeo import plot


@pytest.fixture
def ax():
    return Figure().subplots()


def test_euclidean_ellipses_swell_and_airm_ones_do_not(ax):
    plot.geodesics(np.diag([9, 1]), np.diag([1, 9]), ["airm", "euclidean"], steps=3, ax=ax)
    areas = np.array([ellipse.width * ellipse.height for ellipse in ax.patches])
    assert_allclose(areas / areas[0], [1, 1, 1, 1, 5 / 3, 1])
    assert ax.patches[0].angle % 180 == 0


def test_the_distance_matrix_is_sorted_by_label(ax):
    table = np.arange(9.0).reshape(3, 3)
    assert plot.distance_matrix(table, ["b", "$a", "b"], ax=ax) is ax
    assert_array_equal(ax.images[0].get_array(), table[np.ix_([1, 0, 2], [1, 0, 2])])
    ax.figure.draw_without_rendering()


@pytest.mark.parametrize("count", [2, 30, 600])
def test_the_embedding_of_a_flat_sheet_keeps_its_distances(count, ax, rng):
    logs = rng.standard_normal((count, 2))
    plot.embedding(np.exp(logs)[:, :, None] * np.eye(2), ax=ax)
    assert_allclose(pdist(ax.collections[0].get_offsets()), pdist(logs), atol=1e-8)
