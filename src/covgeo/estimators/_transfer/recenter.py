"""Moving each person's or session's matrices to a common centre."""

from typing import ClassVar, NamedTuple, Self

import numpy as np

from covgeo._arrays.coercion import ArrayLike
from covgeo._arrays.hermitian import real_form
from covgeo._linalg.spectral import gram, gram_power
from covgeo._runtime import routes
from covgeo.estimators._base import fields, fits, updates
from covgeo.estimators._matrices import StackTransformer, one_each
from covgeo.estimators._spd.centres import Averager, Centres
from covgeo.spd import Divergence, _engine, distance, invsqrtm
from covgeo.spd._engine import AnyPoints, as_any_set, form_of, in_cone, resolve

NO_SPREAD = 1e-8  # an AIRM distance below the accuracy of a mean
TOO_UNLIKE = "It is too unlike the rest of its group for float64. Remove it, or use Shrinkage."

# Whitening makes one matrix the identity and two each other's inverse, and three keep little more.
_LEAST_BATCH = 4
# One group is nearer to its own mean than to any others. A batch whose squared distances from the
# fitted means are this much smaller is several groups.
_MIXED = 0.8
_TOO_WIDE = 1.5  # times the widest fitted group, for one new group
# A batch settles its groups if each matrix is this much further from the second nearest mean, and
# if in units of its group's spread, the typical and the furthest matrix lie no further than this.
_MARGIN, _TYPICAL, _FURTHEST = 1.2, 1.25, 3.0
_REMEDY = (
    "cross_val_predict and scorers, as in scoring='accuracy', never pass groups on, even with "
    "metadata routing. For them, recentre before cross-validating: "
    "X = Recenter().fit_transform(X, groups=groups)."
)


class _Share(NamedTuple):
    members: np.ndarray  # a mask
    mean: np.ndarray
    spread: float


class Recenter(StackTransformer):
    """Whiten each group of matrices, such as a person or a session, by its own mean.

    It needs no labels. It hurts when the groups hold the classes in different proportions, since
    a group's mean then carries its class as well.

    Parameters
    ----------
    metric : str or Divergence, default "airm"
        The metric of the means.
    adapt : bool, default False
        Whether `transform` whitens every batch by its own mean, as pyRiemann's ``tsupdate=True``
        does. Each group in a batch then needs at least 4 matrices. Otherwise only a group that
        `fit` did not see is treated so, and without groups the fitted mean serves for all.
    stretch : bool, default False
        Whether each group is also given a root mean square AIRM distance of 1 from the identity.
    half_life : float, optional
        For `partial_fit`: a matrix's weight halves with every `half_life` later ones of its group.
        By default nothing is forgotten. It may be changed between calls.

    Attributes
    ----------
    groups_ : array of shape (groups,), or None
    means_ : array of shape (groups, n, n)
    spreads_ : array of shape (groups,)
        The root mean square AIRM distance of each group from its mean.
    counts_ : array of shape (groups,)
        The weight behind each mean.

    Notes
    -----
    X becomes M^-½ X M^-½, and with `stretch` that to the power of 1 / spread.

    References
    ----------
    Zanini, Congedo, Jutten, Said and Berthoumieu (2018). Transfer learning: a Riemannian geometry
    framework with applications to brain-computer interfaces.
    https://doi.org/10.1109/TBME.2017.2742541

    Examples
    --------
    >>> Recenter().fit_transform([[[1]], [[4]], [[50]], [[200]]], groups=[1, 1, 2, 2]).ravel()
    array([0.5, 2. , 0.5, 2. ])
    """

    # With scikit-learn's metadata routing on, groups arrive here without being asked for.
    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__partial_fit: ClassVar = {"groups": True}
    __metadata_request__transform: ClassVar = {"groups": True}

    _fields = fields("means_", "groups_", "spreads_", "counts_")

    def __init__(
        self,
        metric: str | Divergence = "airm",
        *,
        adapt: bool = False,
        stretch: bool = False,
        half_life: float | None = None,
    ) -> None:
        self.metric = metric
        self.adapt = adapt
        self.stretch = stretch
        self.half_life = half_life

    @fits
    def fit(
        self, X: ArrayLike, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Find the mean and spread of each group.

        Parameters
        ----------
        X : array of shape (N, n, n)
        y : ignored
        groups : array of shape (N,), optional
            The name of each matrix's group. By default all are one group.

        Returns
        -------
        self
        """
        self._adopt(self._own_centres(self._training_points(X), groups, 2), groups)
        return self

    @fits
    def fit_transform(
        self, X: ArrayLike, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> np.ndarray:
        """`fit` and `transform` with the same groups.

        Parameters
        ----------
        X : array of shape (N, n, n)
        y : ignored
        groups : array of shape (N,), optional

        Returns
        -------
        array of shape (N, n, n)
        """
        points = self._training_points(X)
        self._adopt(centres := self._own_centres(points, groups, 2), groups)
        return self._whiten(points, _parts(_names(groups, len(points)), centres))

    @updates
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Move each group's mean toward its new matrices, by their share of its weight.

        Parameters
        ----------
        X : array of shape (N, n, n)
            In the order of time. One matrix is enough, but `transform` refuses it for as long as it
            is the only one of its group.
        y : ignored
        groups : array of shape (N,), optional
            Give them in every call or in none. New groups may appear at any time.

        Returns
        -------
        self
        """
        if self._fitted_with.adapt:
            raise ValueError("adapt=True would ignore a running mean. Use adapt=False.")
        fitted = hasattr(self, "means_")
        points = self._new_points(X) if fitted else self._training_points(X)
        if fitted and (groups is None) != (self.groups_ is None):
            raise ValueError("Give groups in every call of fit and partial_fit, or in none.")
        if fitted and not hasattr(self, "counts_"):
            raise ValueError("This model was saved without the sizes of its groups. Fit it again.")
        names, old = _names(groups, len(points)), self._so_far() if fitted else None
        self._adopt(self._averager().update(old, points, names, np.ones(len(points))), groups)
        return self

    def transform(self, X: ArrayLike, groups: ArrayLike | None = None) -> np.ndarray:
        """Whiten each matrix by the mean of its group.

        Parameters
        ----------
        X : array of shape (N, n, n)
        groups : array of shape (N,), optional
            If `fit` had groups, these may be missing in two cases. In a plain mixture of the fitted
            groups each matrix goes by the nearest mean, and with `adapt`, X is one new group.

        Returns
        -------
        array of shape (N, n, n)
        """
        points = self._new_points(X)
        if groups is None and self.groups_ is not None:
            return self._whiten(points, self._untold(points))
        names, known = _names(groups, len(points)), self._so_far()
        comparable = (groups is None) == (self.groups_ is None) and not self._fitted_with.adapt
        parts = _parts(names, known) if comparable else []
        new = np.ones(len(points), bool)
        for part in parts:
            new[part.members] = False
        if new.any():
            own = self._own_centres(points[new], None if groups is None else names[new])
            parts += _parts(names, own)
        return self._whiten(points, parts)

    def _untold(self, points: AnyPoints) -> list[_Share]:
        """The groups of a batch that came without, if it or `adapt` settles them."""
        known, adapt = self._so_far(), self._fitted_with.adapt
        own = self._own_centres(points, None, 0 if adapt else 1)
        table = _engine.distances_to(resolve("airm"), points, as_any_set(known.means, "means_"))
        several = np.mean(table.min(axis=1) ** 2) < _MIXED * own.spreads[0] ** 2
        if several and _each_is_placed(table, known.spreads):
            return _parts(known.names[table.argmin(axis=1)], known)
        several |= len(known.names) > 1 and own.spreads[0] > _TOO_WIDE * known.spreads.max()
        if adapt and not several:
            return _parts(_names(None, len(points)), own)
        advice = (
            "X holds several, and adapt=True takes a batch for one. Pass groups=."
            if adapt
            else "X does not show which they are. Pass groups=, or set adapt=True if each batch is "
            "one new group."
        )
        raise ValueError(f"Recenter was fitted with groups and now has none. {advice} {_REMEDY}")

    def _own_centres(self, points: AnyPoints, groups: ArrayLike | None, least: int = 0) -> Centres:
        least = least or (_LEAST_BATCH if self._fitted_with.adapt else 2)
        names = _names(groups, len(points))
        for name, count in zip(*np.unique(names, return_counts=True), strict=True):
            if count < least:
                subject = "X" if groups is None else f"Group {name}"
                raise ValueError(
                    f"{subject} has {count} sample{'s' if count > 1 else ''}, too few to whiten "
                    f"by a mean of their own. Give at least {least}. For single trials, keep a "
                    "running mean with partial_fit and adapt=False."
                )
        return self._averager().start(points, names, np.ones(len(points)))

    def _whiten(self, points: AnyPoints, parts: list[_Share]) -> np.ndarray:
        dtype = np.result_type(points[:1].matrices, *(part.mean.dtype for part in parts))
        out = np.empty((len(points), points.order, points.order), dtype)
        stretch = self._fitted_with.stretch
        for members, mean, spread in parts:
            some = points[members]
            # One matrix, such as a baseline, is a sound centre for others but not for itself.
            if spread <= NO_SPREAD and (
                stretch or np.min(distance(some.matrices, mean)) <= NO_SPREAD
            ):
                harm = "has no spread to stretch by" if stretch else "would become the identity"
                raise ValueError(
                    f"The mean for X[{members.argmax()}] stands on a single matrix, which {harm}. "
                    "Give its group two or more different matrices in fit or partial_fit first."
                )
            out[members] = whitened(some, mean, 1 / spread if stretch else 1)
        return self._output(in_cone(out, "The recentred X", TOO_UNLIKE))

    def _averager(self) -> Averager:
        return Averager(resolve(self._fitted_with.metric), resolve("airm"), self.half_life)

    def _so_far(self) -> Centres:
        unknown = np.full(len(self.means_), np.nan)  # the first release saved only the means
        counts, spreads = (vars(self).get(name, unknown) for name in ("counts_", "spreads_"))
        names = _names(None, 1) if self.groups_ is None else self.groups_
        return Centres(names, self.means_, counts, spreads)

    def _adopt(self, centres: Centres, groups: ArrayLike | None) -> None:
        names, self.means_, self.counts_, self.spreads_ = centres
        self.groups_ = None if groups is None else names

    def _ready(self) -> None:
        for metric in "airm", self._fitted_with.metric:  # whitening takes the first's kernels
            _engine.ready(resolve(metric), self.n_features_in_)
        routes.ready(["karcher_mean", "inverse_factor"], self.n_features_in_)  # for a new group


def whitened(points: AnyPoints, mean: np.ndarray, exponent: float = 1.0) -> np.ndarray:
    """(M^-½ X M^-½)ᵗ, whose AIRM distance from the identity is t times that of X from M."""
    form, whitener = form_of(None, points, mean), invsqrtm(mean)
    roots = (real_form(whitener) if form.hermitian else whitener) @ form.points(points).cholesky
    if exponent == 1:
        return form.matrices(gram(roots))
    with np.errstate(all="ignore"):  # the check of the result reports an overflow
        return form.matrices(gram_power(roots, np.full((1, 1), exponent)))


def _each_is_placed(table: np.ndarray, spreads: np.ndarray) -> bool:
    """Whether every matrix plainly belongs to the nearest group, by its distances to the means."""
    if len(spreads) < 2 or not (spreads > NO_SPREAD).all():
        return False
    nearest, second = np.sort(table, axis=1).T[:2]
    reach = nearest / spreads[table.argmin(axis=1)]
    within = np.mean(reach**2) <= _TYPICAL**2 and reach.max() <= _FURTHEST
    return bool(within and (second >= _MARGIN * nearest).all())


def _names(groups: ArrayLike | None, count: int) -> np.ndarray:
    return np.zeros(count, int) if groups is None else one_each(groups, count, "groups")


def _parts(names: np.ndarray, centres: Centres) -> list[_Share]:
    """The matrices of each group that has a centre."""
    entries = zip(centres.names, centres.means, centres.spreads, strict=True)
    parts = (_Share(names == name, mean, spread) for name, mean, spread in entries)
    return [part for part in parts if part.members.any()]
