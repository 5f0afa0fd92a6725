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
UNSHIFTED = {
    "digits": digits,
    "unbalanced": lambda: thinned(digits(), np.geomspace(1, 0.1, 10)),
    "two classes, proportions reversed": lambda: thinned(cancer(), [1, 0.15]),
    "four features": lambda: thinned(halves(*datasets.load_iris(return_X_y=True)), [1, 0.2, 0.2]),
    "rings": lambda: halves(*datasets.make_circles(600, noise=0.08, factor=0.5, random_state=0)),
}
# The manual lists these as cases in which adaptation costs a few points.
HARD = {
    "moved by a pixel": lambda: digits(lambda images: ndimage.shift(images, (0, 0, 1), order=1)),
    "three classes of ten": lambda: thinned(digits(), [0, 1, 0, 1, 0, 0, 0, 0, 1, 0]),
}


@pytest.mark.parametrize("name", SHIFTED)
def test_it_clearly_beats_no_adaptation_on_shifted_digits(name):
    before, after = accuracies(*SHIFTED[name]())
    assert after >= before + 0.03


@pytest.mark.parametrize("name", UNSHIFTED)
def test_it_does_no_clear_harm_where_the_classes_have_not_moved(name):
    before, after = accuracies(*UNSHIFTED[name]())
    assert after >= before - 0.03


@pytest.mark.parametrize("name", HARD)
def test_it_does_not_collapse_where_it_cannot_help(name):
    before, after = accuracies(*HARD[name]())
    assert after >= before - 0.05


def test_unseen_target_rows_are_predicted_as_well_as_seen_ones():
    source, y, target, truth = SHIFTED["faded"]()
    model = GeodesicFlowClassifier().fit(source, y, X_target=target[:250])
    assert_array_equal(model.predict(target[:250]), model.target_labels_)
    assert model.score(target[250:], truth[250:]) >= 0.95


def test_a_known_scale_and_shift_are_undone_despite_other_proportions(rng):
    centres = np.array([[0, 0], [6, 0], [12, 3]])
    y, truth = np.arange(3000) % 3, rng.choice(3, 2500, p=[0.7, 0.2, 0.1])
    source, unmoved = (centres[codes] + rng.normal(size=(len(codes), 2)) for codes in (y, truth))
    model = GeodesicFlowClassifier().fit(source, y, X_target=2 * unmoved + 50)
    assert_allclose(model.scale_, 0.5, rtol=0.1)
    assert np.mean(model.target_labels_ == truth) > 0.99


@pytest.mark.parametrize(("unit", "offset"), [(1e-170, 0), (1e170, 0), (1, 1e9)])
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
