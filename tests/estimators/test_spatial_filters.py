"""CSP, FgMDM, Shrinkage and tangent patterns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import classes, in_units, wishart
from scipy.linalg import block_diag, eigh
from sklearn.covariance import shrunk_covariance
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline

from covgeo import NotPositiveDefiniteError, spd
from covgeo.estimators import CSP, MDM, FgMDM, Shrinkage, TangentSpace
from covgeo.estimators._spd import joint_diagonalization

UNITS = np.array([1e-12, 1e-12, 1e-26, 1e-26])  # EEG beside MEG


def mixed_sources(rng, kinds, count=90, n=4):
    """Class k makes source k louder. Gives the matrices, their labels and the mixing matrix."""
    X, y = classes(rng, count, n, kinds)
    mixing = rng.standard_normal((n, n)) + 2 * np.eye(n)
    return mixing @ X @ mixing.T, y, mixing


def cosines(patterns, columns):
    unit = [each / np.linalg.norm(each, axis=-1, keepdims=True) for each in (patterns, columns.T)]
    return np.abs(unit[0].conj() @ unit[1].T)


@pytest.mark.parametrize(
    ("file", "people", "counts"), [("eeg_mi_cho2017", 3, [452, 468]), ("eeg_ssvep_exo", 1, None)]
)
@pytest.mark.slow
def test_fgmdm_and_csp_predict_what_pyriemann_does_on_real_eeg(file, people, counts, data):
    from pyriemann import classification, spatialfilters

    X, y, groups = map(dict(np.load(data / f"spd/{file}.npz")).get, ["covs", "labels", "groups"])
    folds = StratifiedKFold(5, shuffle=True, random_state=0)

    def predictions(fgmdm, csp):
        models = fgmdm(), make_pipeline(csp(6), LinearDiscriminantAnalysis())
        found = np.zeros((2, len(y)), y.dtype)
        for m in (groups == group for group in np.unique(groups)[:people]):
            found[:, m] = [cross_val_predict(model, X[m], y[m], cv=folds) for model in models]
        return found

    found = predictions(FgMDM, CSP)
    assert_array_equal(found, predictions(classification.FgMDM, spatialfilters.CSP))
    assert counts is None or (found == y).sum(axis=1).tolist() == counts


@pytest.mark.parametrize("kinds", [2, 3])
def test_csp_recovers_the_sources_and_ignores_their_units(kinds, rng):
    X, y, mixing = mixed_sources(rng, kinds, 300)
    model = CSP(kinds).fit(X, y)
    assert cosines(model.patterns_, mixing[:, :kinds]).max(axis=0).min() > 0.99
    assert_allclose(model.filters_ @ model.patterns_.T, np.eye(kinds), atol=1e-12)
    scaled = CSP(kinds)
    assert_allclose(scaled.fit_transform(in_units(X, UNITS), y), model.transform(X), atol=1e-9)
    assert_allclose(abs(scaled.patterns_), abs(model.patterns_) * np.sqrt(UNITS), rtol=1e-7)


def test_joint_diagonalisation_is_exact_where_it_can_be_and_warns_when_cut_short(rng, monkeypatch):
    mixing = rng.standard_normal((7, 7))
    matrices = mixing * rng.uniform(0.5, 4, (5, 1, 7)) @ mixing.T
    unmixed = joint_diagonalization.joint_diagonalizer(matrices) @ mixing
    assert_allclose(np.sort(cosines(unmixed, np.eye(7)))[:, :-1], 0, atol=1e-5)
    monkeypatch.setattr(joint_diagonalization, "_MOST_SWEEPS", 1)
    with pytest.warns(ConvergenceWarning, match="stopped short"):
        joint_diagonalization.joint_diagonalizer(matrices)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("kind", [CSP, FgMDM])
def test_a_rank_that_all_trials_have_lost_is_an_error_which_shrinkage_mends(kind, dtype, rng):
    X, y = classes(rng, 30, 5)
    reference = np.eye(5) - 1 / 5
    X = (reference @ X @ reference).astype(dtype)
    with pytest.raises(NotPositiveDefiniteError, match=r"X\[0\] and 29 more .*rank 4 of 5"):
        kind().fit(X, y)
    assert np.isfinite(make_pipeline(Shrinkage(), kind()).fit_transform(X, y)).all()


def test_csp_gives_matrices_without_log_and_refuses_more_filters_than_channels(rng):
    X, y = classes(rng)
    matrices = CSP(3, log=False).fit_transform(X, y)
    assert_allclose(np.log(matrices.diagonal(0, 1, 2)), CSP(3).fit_transform(X, y))
    assert MDM().fit(matrices, y).score(matrices, y) == 1
    with pytest.raises(ValueError, match="Use 4 or fewer"):
        CSP(5).fit(X, y)


@pytest.mark.parametrize(("count", "kinds"), [(12, 2), (12, 3), (60, 2), (60, 3)])
def test_fgmdm_is_mdm_after_projecting_on_scikit_learns_discriminant(count, kinds, metric, rng):
    X, y = classes(rng, count, 5, kinds)
    X += 3 * np.eye(5)  # so that the Euclidean filter stays in the cone
    space = TangentSpace(metric)
    rows = space.fit_transform(X)
    coef = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto").fit(rows, y).coef_
    filtered = space.inverse_transform(rows @ np.linalg.pinv(coef, rcond=1e-6) @ coef)
    ours, expected = FgMDM(metric).fit(X, y), MDM(metric).fit(filtered, y)
    assert_allclose(ours.transform(X), expected.transform(filtered), atol=1e-7)


def test_euclidean_fgmdm_works_where_the_filtered_matrices_leave_the_cone(data):
    from pyriemann import classification

    X, y = (np.load(data / "spd/eeg_mi_cho2017.npz")[name][:200] for name in ("covs", "labels"))
    ours, theirs = (kind("euclid").fit(X[::2], y[::2]) for kind in (FgMDM, classification.FgMDM))
    assert np.linalg.eigvalsh(theirs._mdm.covmeans_).min() < 0
    assert_array_equal(ours.predict(X), theirs.predict(X))


def test_fgmdm_takes_no_rounding_between_blocks_for_signal(rng):
    X, y = classes(rng, 90)
    X = np.array([block_diag(*pair) for pair in zip(X, wishart(rng, 90, 3), strict=True)])
    order = rng.permutation(7)
    X = X[:, order][:, :, order]
    assert FgMDM().fit(X[:45], y[:45]).score(X[45:], y[45:]) == 1


def test_fgmdm_leaves_out_what_has_no_weight_and_works_on_two_trials_a_class(rng):
    X, y = classes(rng, 30)
    weighted = FgMDM().fit(X, y, 1e-3 * (np.arange(30) < 21))
    assert_allclose(weighted.transform(X), FgMDM().fit(X[:21], y[:21]).transform(X), atol=1e-7)
    assert FgMDM().fit(X[:6], y[:6]).score(X[:6], y[:6]) == 1


def test_shrinkage_is_scikit_learns_and_the_diagonal_target_ignores_units(rng):
    X = wishart(rng, 5, 4, samples=2)
    assert_allclose(Shrinkage(0.2).transform(X), shrunk_covariance(X, 0.2))
    step = Shrinkage(0.2, target="diagonal")
    assert_allclose(step.transform(in_units(X, UNITS)), in_units(step.transform(X), UNITS))


def test_what_shrinkage_cannot_mend_is_an_error_whose_advice_works(rng):
    X = wishart(rng, 5, 4, samples=3).astype(np.float32)
    with pytest.raises(NotPositiveDefiniteError, match="Raise it, or use regularize"):
        Shrinkage(1e-9).fit_transform(X)
    for mended in Shrinkage(1e-2).transform(X), spd.regularize(X):
        assert np.linalg.eigvalsh(mended).min() > 1e-6
    X[3, 0, 0] = -1e-3
    with pytest.raises(NotPositiveDefiniteError, match=r"X\[3\] .* negative"):
        Shrinkage(0.9).transform(X)


@pytest.mark.parametrize("count", [30, 90])
def test_patterns_are_the_generalised_eigenvectors_of_the_activation(count, rng):
    X, space, coef = wishart(rng, count, 4), TangentSpace(), rng.standard_normal((2, 10))
    covariance = np.cov(space.fit_transform(X).T, bias=True)
    patterns, strengths = space.patterns(coef, return_strengths=True)
    for w, found, rates in zip(coef, patterns, strengths, strict=True):
        (matrix,) = space.inverse_transform([covariance @ w / np.sqrt(w @ covariance @ w)])
        values, filters = eigh(matrix, space.reference_)
        order = np.argsort(-abs(np.log(values)))
        assert_allclose(rates, np.log(values)[order], atol=1e-6)
        assert_allclose(abs(found), abs(space.reference_ @ filters).T[order], atol=1e-6)
    assert_allclose(space.patterns(coef[1]), patterns[1], atol=1e-9)


@pytest.mark.parametrize("phase", [0, 1j])
def test_the_first_pattern_of_a_classifier_is_the_source_that_changes(phase, metric, rng):
    y = np.arange(400) % 2
    mixing = rng.standard_normal((4, 4)) + 3 * np.eye(4) + phase * rng.standard_normal((4, 4))
    X = mixing @ in_units(wishart(rng, 400, 4, 60), 1 + np.outer(y, [0, 1, 0, 0])) @ mixing.conj().T
    space = TangentSpace(metric)
    coef = LogisticRegression(max_iter=1000).fit(space.fit_transform(X), y).coef_
    patterns, strengths = space.patterns(coef[0], return_strengths=True)
    assert cosines(patterns[0], mixing[:, 1]) > 0.99
    assert strengths[0] > 0.25


def test_weights_that_say_nothing_or_do_not_fit_have_no_patterns(rng):
    space = TangentSpace().fit(wishart(rng, 9, 3))
    with pytest.raises(ValueError, match="same score"):
        space.patterns(np.zeros(6))
    with pytest.raises(ValueError, match="coef has 5 features, but this space has 6"):
        space.patterns(np.ones(5))


def test_csp_refuses_a_single_singular_trial(rng):
    X, y = classes(rng)
    model = CSP(2).fit(X, y)
    X[7] = wishart(rng, 1, 4, 3)[0]
    for use in model.transform, lambda X: CSP(2).fit(X, y):
        with pytest.raises(NotPositiveDefiniteError, match=r"X\[7\]"):
            use(X)
