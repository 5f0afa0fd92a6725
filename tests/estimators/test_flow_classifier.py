import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from sklearn import datasets
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale

from covgeo.estimators import GeodesicFlowClassifier


def halves(X, y, size=500):
    order = np.random.default_rng(0).permutation(len(y))[: 2 * size]
    return X[order[::2]], y[order[::2]], X[order[1::2]], y[order[1::2]]


def digits(change=lambda images: images):
    source, y, target, truth = halves(*datasets.load_digits(return_X_y=True))
    return source, y, change(target.reshape(-1, 8, 8)).reshape(-1, 64), truth


def thinned(problem, shares):
    source, y, target, truth = problem
    kept = np.random.default_rng(1).random(len(truth)) < np.asarray(shares)[truth]
    return source, y, target[kept], truth[kept]


def blurred(images):
    return ndimage.gaussian_filter(images, (0, 1, 1))


def turning_objects():
    """Ten blobs with their own spots, seen at 72 angles. The domains hold alternate quadrants."""
    rng, pixels = np.random.default_rng(0), np.linspace(-1, 1, 16)[:, None]
    heights, around = rng.uniform(-1, 1, (2, 10, 1, 1, 60))
    bearings = np.pi * (around + np.arange(72)[:, None, None] / 36)
    rows = np.exp(-30 * (pixels - heights) ** 2)
    columns = np.exp(-30 * (pixels - np.cos(bearings)) ** 2 + np.sin(bearings))
    X, y = (rows @ columns.mT).reshape(720, -1), np.arange(720) // 72
    seen = np.arange(720) % 36 < 18
    return X[seen], y[seen], X[~seen], y[~seen]


def cancer():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    return halves(scale(X), y)


def accuracies(source, y, target, truth):
    adapted = GeodesicFlowClassifier().fit(source, y, X_target=target).target_labels_
    return KNeighborsClassifier(1).fit(source, y).score(target, truth), np.mean(adapted == truth)


SHIFTED = {
    "blurred": lambda: digits(blurred),
    "turned": lambda: digits(lambda images: ndimage.rotate(images, 20, (1, 2), False, order=1)),
    "faded": lambda: digits(lambda images: 0.3 * images + 5),
    "blurred, unbalanced": lambda: thinned(digits(blurred), np.geomspace(1, 0.1, 10)),
}
LITTLE_TO_GAIN = {
    "digits": digits,
    "unbalanced": lambda: thinned(digits(), np.geomspace(1, 0.1, 10)),
    "two classes, proportions reversed": lambda: thinned(cancer(), [1, 0.15]),
    "four features": lambda: thinned(halves(*datasets.load_iris(return_X_y=True)), [1, 0.2, 0.2]),
    "wine in its own units": lambda: halves(*datasets.load_wine(return_X_y=True)),
    "objects from other angles": turning_objects,
    "rings": lambda: halves(*datasets.make_circles(600, noise=0.08, factor=0.5, random_state=0)),
    "moved by a pixel": lambda: digits(lambda images: ndimage.shift(images, (0, 0, 1), order=1)),
}


@pytest.mark.parametrize("name", SHIFTED)
@pytest.mark.slow
def test_it_clearly_beats_no_adaptation_on_shifted_digits(name):
    before, after = accuracies(*SHIFTED[name]())
    assert after >= before + 0.03


@pytest.mark.parametrize("name", LITTLE_TO_GAIN)
@pytest.mark.filterwarnings("ignore:Relabelling stopped short")
@pytest.mark.slow
def test_it_does_no_clear_harm_where_there_is_little_to_gain(name):
    before, after = accuracies(*LITTLE_TO_GAIN[name]())
    assert after >= before - 0.03


def test_a_target_that_lacks_most_classes_costs_no_more_than_the_manual_says():
    before, after = accuracies(*thinned(digits(), [0, 1, 0, 1, 0, 0, 0, 0, 1, 0]))
    assert after >= before - 0.04


def test_more_rows_than_landmarks_are_labelled_better_than_by_the_nearest_row():
    X, y = datasets.load_digits(return_X_y=True)
    noisy = X + np.random.default_rng(0).normal(0, 4, X.shape)
    before, after = accuracies(*halves(noisy, y, size=898))
    assert after >= before + 0.03


def test_unseen_target_rows_are_predicted_as_well_as_seen_ones():
    source, y, target, truth = SHIFTED["faded"]()
    model = GeodesicFlowClassifier().fit(source, y, X_target=target[:250])
    assert_array_equal(model.predict(target[:250]), model.target_labels_)
    assert model.score(target[250:], truth[250:]) >= 0.95


@pytest.mark.slow
def test_a_known_scale_and_shift_are_undone_despite_other_proportions(rng):
    centres = np.array([[0, 0], [6, 0], [12, 3]])
    y, truth = np.arange(3000) % 3, rng.choice(3, 2500, p=[0.7, 0.2, 0.1])
    source, unmoved = (centres[codes] + rng.normal(size=(len(codes), 2)) for codes in (y, truth))
    model = GeodesicFlowClassifier().fit(source, y, X_target=2 * unmoved + 50)
    assert_allclose(model.scale_, 0.5, rtol=0.1)
    assert np.mean(model.target_labels_ == truth) > 0.99


@pytest.mark.parametrize(("unit", "offset"), [(1e-170, 0), (1e170, 0), (1, 1e9)])
@pytest.mark.slow
def test_units_and_a_common_offset_do_not_matter(unit, offset):
    source, y, target, _ = SHIFTED["blurred, unbalanced"]()
    plain = GeodesicFlowClassifier().fit(source, y, X_target=target)
    moved = GeodesicFlowClassifier().fit(source * unit + offset, y, X_target=target * unit + offset)
    assert_array_equal(moved.target_labels_, plain.target_labels_)


@pytest.mark.parametrize("rows", [[0], [0, 0, 0], [0, 1, 2]])
def test_a_tiny_target_leaves_a_good_classifier(rows):
    source, y, target, truth = digits()
    model = GeodesicFlowClassifier().fit(source, y, X_target=target[rows])
    assert model.n_components_ == 20
    assert model.score(target, truth) > 0.9
