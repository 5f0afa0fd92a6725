"""Riemannian Procrustes analysis: a target's matrices, moved into the frame of a source."""

from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import softmax

from covgeo._arrays.coercion import Array, ArrayLike
from covgeo._linalg.spectral import congruence
from covgeo.estimators._base import fields, fits
from covgeo.estimators._matrices import StackTransformer, as_labels, check_several
from covgeo.estimators._spd.centres import Averager, by_name
from covgeo.estimators._transfer.callers import refuse_mask_as_class, refuse_skipped_steps
from covgeo.estimators._transfer.recenter import NO_SPREAD, TOO_UNLIKE, whitened
from covgeo.estimators._transfer.rotation import best_rotation
from covgeo.estimators._transfer.sample_domain import apart, in_target, is_masked, labels_of
from covgeo.spd import _engine, geodesic, logm, sqrtm
from covgeo.spd._engine import AnyPoints, as_any_set, in_cone, resolve

_AMOUNTS = 0.0, 0.25, 0.5, 0.75, 1.0
_FOLDS = 5
_AIRM = resolve("airm")


class _Move(NamedTuple):
    source_mean: np.ndarray
    target_mean: np.ndarray
    stretch: float
    rotation: np.ndarray


def _all_the_way(state: dict[str, Any]) -> dict[str, Any]:
    return state | {"fitted": state["fitted"] | {"amount_": 1.0}}


class Procrustes(StackTransformer):
    """Move a new person's or session's matrices to where a fitted classifier expects them.

    From a few labelled target matrices it learns to give the target the source's mean and spread,
    and to turn its class means onto the source's. The source stays as it is.

    A rotation from few matrices fits their noise too. So labelled matrices are left out in turn to
    find how far the move should go: for another person most of the way, and for another session
    often not at all.

    Attributes
    ----------
    classes_ : array of shape (classes,)
    source_mean_, target_mean_ : arrays of shape (n, n)
        The AIRM means S and T. The target's matrices are weighted to hold the classes in the
        source's proportions.
    stretch_ : float
        The source's spread over the target's, s.
    rotation_ : array of shape (n, n)
        The orthogonal matrix U.
    amount_ : float
        How far the move goes, from 0 to 1.

    Notes
    -----
    The whole move takes X to S^½ U (T^-½ X T^-½)ˢ Uᵀ S^½. With A and B a class's means
    in the source and target after whitening and stretching, U minimises Σ ‖log A - U log B Uᵀ‖².

    The result lies at `amount_` on the geodesic to there from X det(S T⁻¹)^(1/n), so that a change
    of units is always undone. The amount has the least Brier score under the source's `MDM`. With
    one labelled matrix of each class none can be left out, and the amount is the share of them
    that is misclassified without a move.

    References
    ----------
    Rodrigues, Jutten and Congedo (2019). Riemannian Procrustes analysis: transfer learning for
    brain-computer interfaces. https://doi.org/10.1109/TBME.2018.2889705

    Examples
    --------
    >>> source, y = np.array([np.diag([4.0, 1.0]), np.diag([1.0, 4.0])]), ["left", "right"]
    >>> target = 100 * source[::-1]  # louder, and with its two electrodes swapped
    >>> moved = Procrustes().fit(source, y, X_target=target, y_target=y).transform(target)
    >>> np.allclose(moved, source)
    True
    """

    __metadata_request__fit: ClassVar = {"X_target": True, "y_target": True, "sample_domain": True}
    __metadata_request__transform: ClassVar = {"sample_domain": True}

    _fields = fields("classes_", "source_mean_", "target_mean_", "stretch_", "rotation_", "amount_")
    _migrations = (_all_the_way,)

    @fits
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        X_target: ArrayLike | None = None,
        y_target: ArrayLike | None = None,
        *,
        sample_domain: ArrayLike | None = None,
    ) -> Self:
        """Learn the move from the target to the source.

        Parameters
        ----------
        X : array of shape (N, n, n)
            The source's matrices.
        y : array of shape (N,)
            Two or more classes.
        X_target : array of shape (M, n, n)
        y_target : array of shape (M,)
            The same classes, each at least once.
        sample_domain : array of shape (N,), optional
            In place of those two: X holds both domains, and this is negative for the target. A
            target matrix with the label -1 is left out.

        Returns
        -------
        self
        """
        self._fit(X, y, X_target, y_target, sample_domain)
        return self

    @fits
    def fit_transform(
        self,
        X: ArrayLike,
        y: ArrayLike,
        X_target: ArrayLike | None = None,
        y_target: ArrayLike | None = None,
        *,
        sample_domain: ArrayLike | None = None,
    ) -> np.ndarray:
        """`fit`, and give the source back unmoved, since it is in its own frame already.

        A pipeline therefore trains its classifier on the source, and predicts on the target.

        Parameters
        ----------
        X, y, X_target, y_target, sample_domain
            As for `fit`.

        Returns
        -------
        array of shape (N, n, n)
        """
        source = self._fit(X, y, X_target, y_target, sample_domain)
        if sample_domain is None:
            return self._output(source.matrices.copy())
        return self.transform(X, sample_domain=sample_domain)

    def transform(self, X: ArrayLike, *, sample_domain: ArrayLike | None = None) -> np.ndarray:
        """Move matrices of the target into the source's frame.

        Parameters
        ----------
        X : array of shape (M, n, n)
        sample_domain : array of shape (M,), optional
            Negative for matrices of the target, which by default all are. The others stay.

        Returns
        -------
        array of shape (M, n, n)
        """
        points = self._new_points(X)
        move = _Move(self.source_mean_, self.target_mean_, self.stretch_, self.rotation_)
        if sample_domain is None:
            return self._output(_moved(points, move, self.amount_))
        result, target = points.matrices.copy(), in_target(sample_domain, len(points))
        if target.any():
            result[target] = _moved(points[target], move, self.amount_)
        return self._output(result)

    def _fit(
        self, X: Array, y: Array, X_target: Array, y_target: Array, sample_domain: Array
    ) -> AnyPoints:
        if sample_domain is not None:
            X, y, X_target, y_target = apart(X, y, sample_domain, X_target)
            if y is not None and (masked := is_masked(y_target, y)).any():
                refuse_mask_as_class(self)
                kept = np.asarray(X_target)[~masked] if not masked.all() else None
                X_target, y_target = kept, labels_of(y_target, ~masked)
        if X_target is None or y_target is None:
            raise ValueError(
                "Procrustes needs a few labelled matrices of the target. Call "
                "fit(X, y, X_target=..., y_target=...). Without labels, use Recenter."
            )
        refuse_skipped_steps(self, X_target)
        source = self._training_points(X)
        target = self._new_points(X_target, "X_target")
        labels = as_labels(y, len(source))
        target_labels = as_labels(y_target, len(target), "y_target", "X_target")
        self.classes_, codes = np.unique(labels, return_inverse=True)
        check_several(self.classes_)
        found, target_codes = np.unique(target_labels, return_inverse=True)
        if found.tolist() != self.classes_.tolist():
            raise ValueError(
                f"y has the classes {self.classes_.tolist()}, and y_target has {found.tolist()}. "
                "Give both the same classes."
            )
        goal = _Destination(source, codes)
        move = goal.move_of(target, target_codes)
        self.source_mean_, self.target_mean_, self.stretch_, self.rotation_ = move
        self.amount_ = goal.best_amount(target, target_codes, move)
        return source

    def _ready(self) -> None:
        _engine.ready(_AIRM, self.n_features_in_)


class _Destination:
    """What a target is moved onto, and what judges the result."""

    def __init__(self, points: AnyPoints, codes: np.ndarray) -> None:
        self.sizes = np.bincount(codes)
        self.mean, self.spread = _centre(points, np.ones(len(points)), "X")
        self.class_means = _class_means(points, codes)
        self.class_logs = logm(whitened(self.class_means, self.mean))

    def move_of(self, target: AnyPoints, codes: np.ndarray) -> _Move:
        mean, spread = _centre(target, (self.sizes / np.bincount(codes))[codes], "X_target")
        stretched = as_any_set(whitened(target, mean, self.spread / spread), "The whitened X")
        rotation = best_rotation(self.class_logs, logm(_class_means(stretched, codes).matrices))
        return _Move(self.mean, mean, self.spread / spread, rotation)

    def best_amount(self, target: AnyPoints, codes: np.ndarray, move: _Move) -> float:
        spare = np.flatnonzero(np.bincount(codes)[codes] > 1)  # every class must keep a matrix
        if not len(spare):
            wrong = self._squares(target, move, 0.0).argmin(axis=1) != codes
            return float(wrong.mean())
        spare, count = spare[np.argsort(codes[spare], kind="stable")], _fold_count(codes)
        folds, squares = [spare[k::count] for k in range(min(count, len(spare)))], []
        for held in folds:
            kept = np.delete(np.arange(len(codes)), held)
            without = self.move_of(target[kept], codes[kept])
            squares.append([self._squares(target[held], without, t) for t in _AMOUNTS])
        table, truth = np.concatenate(squares, axis=1), codes[np.concatenate(folds)]
        hits = np.eye(len(self.sizes))[truth]
        brier = np.square(softmax(-table, axis=2) - hits).sum(axis=2).mean(axis=1)
        # Where several amounts classify alike, take the one that lands nearest to the class means.
        misfit = (table * hits).sum(axis=(1, 2))
        return _AMOUNTS[np.where(brier <= brier.min() + 0.01, misfit, np.inf).argmin()]

    def _squares(self, points: AnyPoints, move: _Move, amount: float) -> np.ndarray:
        moved = as_any_set(_moved(points, move, amount), "The moved X")
        return _engine.distances_to(_AIRM, moved, self.class_means) ** 2


def _fold_count(codes: np.ndarray) -> int:
    """Few matrices are left out one at a time, since each counts for much."""
    return len(codes) if len(codes) <= 2 * _FOLDS else _FOLDS


def _moved(points: AnyPoints, move: _Move, amount: float) -> np.ndarray:
    source, target = (np.linalg.slogdet(mean).logabsdet for mean in move[:2])
    start = points.matrices * np.exp((source - target) / points.order)
    if amount == 0:
        return start
    centred = whitened(points, move.target_mean, move.stretch)
    frame = sqrtm(move.source_mean) @ move.rotation
    end = in_cone(congruence(frame, centred), "The moved X", TOO_UNLIKE)
    return end if amount == 1 else np.asarray(geodesic(start, end, amount))


def _centre(points: AnyPoints, weights: np.ndarray, name: str) -> tuple[np.ndarray, float]:
    _, (mean,), _, (spread,) = Averager(_AIRM, _AIRM).start(points, np.zeros(len(points)), weights)
    if np.iscomplexobj(mean):
        raise ValueError(f"Procrustes finds a real rotation, and {name} is complex. Use Recenter.")
    if spread <= NO_SPREAD:
        raise ValueError(f"The matrices of {name} are all the same, so they have no spread.")
    return mean, float(spread)


def _class_means(points: AnyPoints, codes: np.ndarray) -> AnyPoints:
    _, members = by_name(codes, np.ones(len(codes)))
    return as_any_set(_engine.means(_AIRM, points, members), "The class means")
