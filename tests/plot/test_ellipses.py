import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.path import Path
from numpy.testing import assert_allclose

from covgeo.plot._ellipses import ellipses


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.mark.parametrize("whiten", [False, True])
def test_each_ellipse_holds_its_share_of_gaussian_points(rng, ax, whiten):
    X = rng.normal(size=(20_000, 2)) @ [[3, 2e-9], [0, 1e-9]] + [5, 0]
    assert ellipses(X, whiten=whiten, levels=(0.393, 0.865), ax=ax) is ax
    points = ax.collections[0].get_offsets()
    held = [Path(line.get_xydata()).contains_points(points).mean() for line in ax.lines]
    assert_allclose(held, [0.393, 0.865], atol=0.01)
    if whiten:
        assert_allclose(np.cov(points.T), np.eye(2), atol=1e-12)
        assert_allclose(np.hypot(*ax.lines[1].get_xydata().T), 2, 1e-3)


def test_the_default_plane_shows_the_worst_row_and_avoids_flat_columns(rng, ax):
    table = pd.DataFrame(rng.normal(size=(200, 3)), columns=["a", "$b$", "c"]).assign(one=1.0)
    table["c"] += 5 * table["$b$"]
    table["twin"] = table["c"]
    table.loc[0, "$b$"] += 9
    ellipses(table, outliers=table.index == 0, ax=ax).figure.draw_without_rendering()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("c", r"\$b\$")
    assert_allclose(ax.collections[1].get_offsets(), table.loc[:0, ["c", "$b$"]])


def test_a_given_singular_gaussian_is_drawn_as_a_line(ax):
    ellipses([[0, 0]], [1, 2], [[1, 2], [2, 4]], ax=ax)
    x, y = ax.lines[0].get_xydata().T
    assert_allclose(y, 2 * x)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"levels": [95]}, "between 0 and 1"), ({"outliers": [1, -1, 1]}, "boolean")],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ellipses(np.eye(3), **options)
