"""Labels for a target domain, from a labelled source."""

import math
from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np
import scipy.linalg
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score, pairwise_distances_argmin
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from covgeo._arrays.checks import check_count
from covgeo._arrays.coercion import ArrayLike
from covgeo._errors import stopped_short
from covgeo._runtime.pool import spans
from covgeo.estimators._base import Estimator, fields, fits
from covgeo.estimators._linear_map import labelled_rows, new_rows, rounding_of
from covgeo.estimators._transfer.flow import USUAL_DIMENSION, target_rows, unlabelled_target
from covgeo.estimators._transfer.sample_domain import in_target, is_masked, labels_of
from covgeo.estimators._transfer.target_shift import (
    SAMPLE,
    fit_shift,
    similarity,
    spread_over_classes,
)
from covgeo.grassmann._engine import (
    Arc,
    above_rounding,
    check_ranks,
    leading_directions,
    pca_basis,
    spread,
)

# Coarse to fine: a smooth fit outvotes wrong first guesses, and a close one restores the detail.
_RIDGES = 1.0, 0.1, 0.01
_ROUNDS = 10  # for each ridge
_UNSETTLED = 0.05  # neighbours on a border swap labels for ever: 2% of the rows of Office-Caltech
_TILE = 2048


class GeodesicFlowClassifier(ClassifierMixin, Estimator):
    """Classify a target domain from a labelled source and unlabelled target rows.

    Parameters
    ----------
    n_components : int, optional
        The dimension d of the subspaces. The default is twice the number of classes, at least 20,
        and at most the rank of the source.

    Attributes
    ----------
    target_labels_ : array of shape (m,)
        The classes of the rows of `X_target`.
    classes_ : array of shape (classes,)
    n_components_ : int
    angles_ : array of shape (d,)
        The principal angles in radians.
    components_ : array of shape (2d, D)
        Source rows go to ``X @ components_.T``.
    scale_ : float
    shift_ : array of shape (2d,)
        Target rows go to ``X @ components_.T * scale_ + shift_``.

    Notes
    -----
    1. Both domains are mapped to the features of the geodesic flow kernel.
    2. The target is shifted and scaled onto the source, allowing for other class proportions.
    3. Each target row takes the label of its nearest source row.
    4. Kernel ridge regression on both domains relabels each target row from all rows but itself,
       for 30 rounds at most, first with a smooth fit and then with closer ones. A few rows on a
       border usually swap labels for ever. It is a warning if more than 1 in 20 are unsettled.

    References
    ----------
    Gong, Shi, Sha and Grauman (2012). Geodesic flow kernel for unsupervised domain adaptation.
    https://doi.org/10.1109/CVPR.2012.6247911

    Examples
    --------
    >>> source = [[0, 0], [0, 1], [1, 0], [5, 5], [5, 6], [6, 5]]
    >>> target = np.array(source) + 20
    >>> model = GeodesicFlowClassifier().fit(source, list("aaabbb"), X_target=target)
    >>> "".join(model.target_labels_), "".join(model.predict([[26, 26]]))
    ('aaabbb', 'b')
    """

    __metadata_request__fit: ClassVar = {"X_target": True, "sample_domain": True}
    __metadata_request__predict: ClassVar = {"sample_domain": True}
    __metadata_request__score: ClassVar = {"sample_domain": True}
    _fields = fields(
        "classes_",
        "target_labels_",
        "components_",
        "n_components_",
        "angles_",
        "scale_",
        "shift_",
        "_origin",
        "_landmarks",
        "_weights",
        "_stacked",
        columns="_columns",
    )
    _stacked = False  # whether `fit` had both domains in X

    def __init__(self, n_components: int | None = None) -> None:
        self.n_components = n_components

    @fits
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        X_target: ArrayLike | None = None,
        *,
        sample_domain: ArrayLike | None = None,
    ) -> Self:
        """Learn to label the target.

        Parameters
        ----------
        X : array of shape (n, D)
            Rows of the source.
        y : array of shape (n,)
            Their classes.
        X_target : array of shape (m, D)
            Rows of the target. The columns of data frames must agree in name and order.
        sample_domain : array of shape (n,), optional
            In place of `X_target`: X holds both domains, and this is negative for the rows of the
            target. Their labels are ignored, and by convention are -1.

        Returns
        -------
        self
        """
        if sample_domain is not None:
            X, y, X_target = unlabelled_target(self, X, y, sample_domain, X_target)
            self._stacked = True
        given = X, X_target
        X, self.classes_, codes = labelled_rows(self, X, y)
        X_target = target_rows(self, X, X_target)
        arc = self._arc(X, X_target, list(map(rounding_of, given)))
        self.n_components_, self.angles_ = arc.angles.size, arc.angles[0]

        factor = arc.flow_factor()
        typical_distance = math.sqrt(2) * math.hypot(*spread(X, factor))
        self.components_ = factor.T / typical_distance
        source, target = X @ self.components_.T, X_target @ self.components_.T
        # Distances by matrix product lose digits far from the origin.
        self._origin = source.mean(axis=0)
        source -= self._origin
        self.scale_, shift = fit_shift(source, codes, target - self._origin)
        self.shift_ = shift + (1 - self.scale_) * self._origin
        target = self._placed(X_target)

        guesses = codes[pairwise_distances_argmin(target, source)]
        self._landmarks, self._weights = _self_train(source, codes, target, guesses)
        self.target_labels_ = self._labels(target)
        return self

    def predict(self, X: ArrayLike, *, sample_domain: ArrayLike | None = None) -> np.ndarray:
        """Label rows, seen in `fit` or not.

        Parameters
        ----------
        X : array of shape (m, D)
        sample_domain : array of shape (m,), optional
            Negative for rows of the target, which by default all are.

        Returns
        -------
        array of shape (m,)
        """
        placed = self._placed(rows := new_rows(self, X))
        if sample_domain is not None:
            source = ~in_target(sample_domain, len(rows))
            placed[source] = rows[source] @ self.components_.T - self._origin
        return self._labels(placed)

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        sample_domain: ArrayLike | None = None,
    ) -> float:
        """The accuracy on the rows that have a label.

        Parameters
        ----------
        X : array of shape (m, D)
        y : array of shape (m,)
            After a fit with `sample_domain`, -1 stands for no label. If it is a class too, it does
            so only where all the target's rows have it.
        sample_weight : array of shape (m,), optional
        sample_domain : array of shape (m,), optional
            As for `predict`. If it is missing and some rows have no label, those are the target
            and the others the source, as in the folds of a search.

        Returns
        -------
        float
        """
        check_is_fitted(self)
        known = ~(is_masked(y, self.classes_) & self._stacked)
        if self._stacked and sample_domain is not None:
            target = in_target(sample_domain, len(known))
            if is_masked(y)[target].all():
                known &= ~target
        if not known.any():
            raise ValueError("Every label in y is -1, so there is nothing to score.")
        if sample_domain is None and not known.all():
            sample_domain = np.where(known, 1, -1)
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        predicted = self.predict(X, sample_domain=sample_domain)
        check_consistent_length(predicted, known)
        return accuracy_score(labels_of(y, known), predicted[known], sample_weight=weights)

    def _arc(self, source: np.ndarray, target: np.ndarray, roundings: list[float]) -> Arc:
        if self.n_components is not None:
            check_count(self.n_components, "n_components, if not None,")
        start = pca_basis(source, self.n_components or max(USUAL_DIMENSION, 2 * len(self.classes_)))
        start = above_rounding(source, start, roundings[0])
        check_ranks(self.n_components or 1, "n_components", source=start)
        end = above_rounding(target, pca_basis(target, start.shape[1]), roundings[1])
        if self.n_components is not None:
            check_ranks(self.n_components, "n_components", target=end)
        if missing := start.shape[1] - end.shape[1]:
            # Where a small target says nothing, the source's subspace stays as it is.
            unseen = start - end @ (end.T @ start)
            end = np.hstack([end, leading_directions(unseen.T, missing)])
        return Arc.between(start, end)

    def _placed(self, target: np.ndarray) -> np.ndarray:
        return (target @ self.components_.T) * self.scale_ + (self.shift_ - self._origin)

    def _labels(self, placed: np.ndarray) -> np.ndarray:
        best = [
            (near @ self._weights).argmax(axis=1) for _, near in _tiles(placed, self._landmarks)
        ]
        return self.classes_[np.concatenate(best)]


def _self_train(
    source: np.ndarray, codes: np.ndarray, target: np.ndarray, guesses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Landmarks, and their weights `(landmarks, classes)` in the final regression.

    The regression of the class indicators is written on the landmarks alone. What they miss of a
    row counts as that row's noise (Snelson and Ghahramani 2006), or a small ridge would overfit.
    The matrix does not depend on the labels, so it is factored once for each ridge.
    """
    rows, labels = np.vstack([source, target]), np.concatenate([codes, guesses])
    guesses, indicators = labels[len(source) :], np.eye(codes.max() + 1)
    landmarks = rows[spread_over_classes(labels, SAMPLE)]
    prior = similarity(landmarks, landmarks) + 1e-6 * np.eye(len(landmarks))  # some may coincide
    missed = 1 - _squared_lengths(rows, landmarks, np.linalg.cholesky(prior))

    for ridge in _RIDGES:
        trust = 1 / (ridge + missed)[:, None]
        normal, sums = prior.copy(), np.zeros((len(landmarks), len(indicators)))
        for tile, near in _tiles(rows, landmarks):
            sums += near.T @ (trust[tile] * indicators[labels[tile]])
            near *= np.sqrt(trust[tile])
            normal += near.T @ near
        lower, trust = np.linalg.cholesky(normal), trust[len(source) :]
        leverage = trust * _squared_lengths(target, landmarks, lower)[:, None]
        for _ in range(_ROUNDS):
            weights, before = scipy.linalg.cho_solve((lower, True), sums), guesses.copy()
            # Indicators of unit length, or the largest class would grow with every round.
            lengths = np.sqrt(np.bincount(labels))
            for tile, near in _tiles(target, landmarks):
                own = indicators[before[tile]]
                # Without its own vote, a row cannot confirm its own mistake.
                guesses[tile] = ((near @ weights - leverage[tile] * own) / lengths).argmax(axis=1)
                sums += near.T @ (trust[tile] * (indicators[guesses[tile]] - own))
            if np.array_equal(guesses, before):
                break
    if (unsettled := np.count_nonzero(guesses != before)) > max(2, _UNSETTLED * len(guesses)):
        stopped_short(
            f"Relabelling stopped short: {unsettled} of {len(guesses)} target rows changed class "
            "in the last round. Check the result on some labelled rows."
        )
    return landmarks, scipy.linalg.cho_solve((lower, True), sums)


def _squared_lengths(rows: np.ndarray, landmarks: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """kᵀ (L Lᵀ)⁻¹ k for each row's similarities k to the landmarks."""
    solved = (
        scipy.linalg.solve_triangular(lower, near.T, lower=True)
        for _, near in _tiles(rows, landmarks)
    )
    return np.concatenate([np.square(tile).sum(axis=0) for tile in solved])


def _tiles(rows: np.ndarray, landmarks: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    return ((tile, similarity(rows[tile], landmarks)) for tile in spans(len(rows), _TILE))
