import io
from functools import partial
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

from covgeo import plot, spd
from covgeo.covariance import covariances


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


def test_patterns_are_drawn_to_their_own_scale_with_names_that_stay_text():
    ax = plot.patterns([[[2e-6, -1e-6], [0, 3e-13]]], ["$C3$", "C4"], strengths=[[0.5, -0.25]])
    assert ax.images[0].get_array().tolist() == [[1, -0.5], [0, 1]]
    assert [label.get_text() for label in ax.get_xticklabels()] == [r"\$C3\$", "C4"]
    assert ax.get_yticklabels()[1].get_text() == "pattern 2 (-0.25)"
    with pytest.raises(ValueError, match="3 channels, but the patterns have 2"):
        plot.patterns(np.eye(2), ["C3", "Cz", "C4"])


def test_patterns_with_the_positions_of_their_channels_are_scalp_maps():
    mne = pytest.importorskip("mne")
    info = mne.create_info(["C3", "Cz", "C4", "Pz", "Fz"], 128, "eeg").set_montage("easycap-M1")
    maps = plot.patterns(np.eye(5), info, count=3).child_axes
    assert [len(each.images) for each in maps] == [1, 1, 1]


def test_scalp_maps_leave_out_the_channels_that_the_model_did():
    mne = pytest.importorskip("mne")
    good = ["C3", "Cz", "C4", "Pz"]
    whole = mne.create_info(["STI", "Fz", *good], 128, ["stim", *["eeg"] * 5])
    whole["bads"] = ["Fz"]
    found, expected = (
        plot.patterns(np.eye(4), info.set_montage("easycap-M1")).child_axes[0].images[0].get_array()
        for info in (whole, mne.create_info(good, 128, "eeg"))
    )
    np.testing.assert_array_equal(found, expected)


def test_data_frames_whose_columns_disagree_are_not_drawn_together(rng):
    frame = pd.DataFrame(rng.standard_normal((20, 3)), columns=list("abc"))
    turned = frame[list("cab")]
    with pytest.raises(ValueError, match="Xt has its columns in another order"):
        plot.domains(frame, turned)
    with pytest.raises(ValueError, match="covariance has its columns in another order"):
        plot.ellipses(frame, frame.mean(), turned.cov())


@pytest.mark.parametrize("fonts", ["path", "none"])
@pytest.mark.filterwarnings("error")
def test_no_label_can_break_an_svg(fonts, rng):
    names = ["\x1b[31mred", "a\0b\ufffe", "\udce9", r"$\frac$ --> <b> &", "x" * 5000]
    X = covariances(rng.standard_normal((10, 5, 30)))
    for draw in (
        partial(plot.embedding, X, 2 * names),
        partial(plot.distance_matrix, spd.pairwise_distances(X), 2 * names),
        partial(plot.patterns, np.eye(5), names),
        partial(plot.ellipses, pd.DataFrame(X[:, 0, :2], columns=names[:2]), [0, 0], np.eye(2)),
    ):
        with matplotlib.rc_context({"svg.fonttype": fonts}):
            draw(ax=(figure := Figure()).subplots())
            figure.savefig(svg := io.BytesIO(), format="svg")
        assert ElementTree.fromstring(svg.getvalue()).tag.endswith("svg")
        assert rb"\x1b[31mred" in svg.getvalue()
