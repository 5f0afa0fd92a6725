"""Common spatial patterns."""

from typing import Self

import numpy as np

from covgeo._arrays.checks import check_count, diagonal, symmetrized
from covgeo._arrays.coercion import ArrayLike
from covgeo._linalg.factor import factor
from covgeo._linalg.spectral import congruence
from covgeo.estimators._base import fields, fits
from covgeo.estimators._matrices import StackTransformer, as_labels, check_several
from covgeo.estimators._spd.centres import by_name
from covgeo.estimators._spd.joint_diagonalization import joint_diagonalizer
from covgeo.estimators._spd.patterns import orientation
from covgeo.spd import Divergence, _engine
from covgeo.spd._engine import AnyPoints, as_set, in_cone, resolve, shares


class CSP(StackTransformer, auto_wrap_output_keys=("transform",)):
    """Common spatial patterns: the filters whose output's variance best tells the classes apart.

    Parameters
    ----------
    n_filters : int, default 4
        At most the number of channels.
    metric : str or Divergence, default "euclidean"
        The metric of the class means.
    log : bool, default True
        Whether `transform` gives the log-variances of the filtered signals, or their covariances.

    Attributes
    ----------
    classes_ : array of shape (classes,)
    filters_ : array of shape (n_filters, n)
        The weights of the channels, with the most discriminative filter first.
    patterns_ : array of shape (n_filters, n)
        How each filter's source appears on the channels. Interpret these, and not the filters.

    Notes
    -----
    For two classes with means A and B, the filters solve B w = λ (A + B) w with wᵀ(A + B) w = 1,
    and are ranked by the distance of λ from ½. For more, they diagonalise all means jointly by
    Pham's algorithm, and are ranked by their approximate mutual information with the class.

    References
    ----------
    Blankertz, Tomioka, Lemm, Kawanabe and Müller (2008). Optimizing spatial filters for robust EEG
    single-trial analysis. https://doi.org/10.1109/MSP.2008.4408441

    Grosse-Wentrup and Buss (2008). Multiclass common spatial patterns and information theoretic
    feature extraction. https://doi.org/10.1109/TBME.2008.921154

    Examples
    --------
    >>> X = [np.diag([1.0, 2.0, 1.0]), np.diag([1.0, 14.0, 2.0])]
    >>> CSP(1).fit(X, ["left", "right"]).filters_.round(9) + 0
    array([[0.  , 0.25, 0.  ]])
    """

    _fields = fields("classes_", "filters_", "patterns_")

    def __init__(
        self, n_filters: int = 4, metric: str | Divergence = "euclidean", *, log: bool = True
    ) -> None:
        self.n_filters = n_filters
        self.metric = metric
        self.log = log

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Find the filters.

        Parameters
        ----------
        X : array of shape (N, n, n)
            Covariance matrices, as from `Covariances`.
        y : array of shape (N,)
            Two or more classes.

        Returns
        -------
        self
        """
        self._fit(X, y)
        return self

    @fits
    def fit_transform(self, X: ArrayLike, y: ArrayLike) -> np.ndarray:
        """`fit` and `transform`, reading X once.

        Parameters
        ----------
        X : array of shape (N, n, n)
        y : array of shape (N,)

        Returns
        -------
        array of shape (N, n_filters), or (N, n_filters, n_filters) without `log`
        """
        return self._filtered(self._fit(X, y))

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Filter each matrix.

        Parameters
        ----------
        X : array of shape (N, n, n)

        Returns
        -------
        array of shape (N, n_filters), or (N, n_filters, n_filters) without `log`
        """
        return self._filtered(_real(self._new_points(X)))

    def _fit(self, X: ArrayLike, y: ArrayLike) -> AnyPoints:
        check_count(self.n_filters, "n_filters")
        points = _real(self._training_points(X))
        count, n = len(points), points.order
        self.classes_, members = by_name(as_labels(y, count), np.ones(count))
        check_several(self.classes_)
        if self.n_filters > n:
            raise ValueError(
                f"n_filters is {self.n_filters}, but X has {n} channels. Use {n} or fewer."
            )
        metric = resolve(self.metric)
        means = _engine.means(metric, points, members)
        if len(means) == 2:
            filters, patterns, merits = _of_two(means)
        else:
            priors = np.array(list(map(len, members))) / count
            filters, patterns, merits = _of_many(means, priors, metric)
        best = np.argsort(-merits, kind="stable")[: self.n_filters]
        signs = orientation(patterns[best])
        self.filters_, self.patterns_ = signs * filters[best], signs * patterns[best]
        return points

    def _filtered(self, points: AnyPoints) -> np.ndarray:
        count, n = len(points), points.order
        with np.errstate(all="ignore"):
            half = points.matrices.reshape(-1, n) @ self.filters_.T  # one large product is quicker
            filtered = symmetrized(self.filters_ @ half.reshape(count, n, -1))
        filtered = in_cone(filtered, "The filtered X", "Try Shrinkage first.")
        return np.log(diagonal(filtered)) if self._fitted_with.log else self._output(filtered)

    def _names_out(self, names: np.ndarray) -> ArrayLike:
        return [f"csp{k}" for k in range(len(self.filters_))]

    def _ready(self) -> None:
        # scikit-learn reads here whether to make a data frame, which only the variances can be.
        self._sklearn_auto_wrap_output_keys = {"transform"} if self._fitted_with.log else set()
        _engine.ready(resolve("euclidean"), self.n_features_in_)


def _real(points: AnyPoints) -> AnyPoints:
    if np.iscomplexobj(points.matrices):
        raise ValueError("Complex data not supported: CSP's filters are real. Pass X.real.")
    return points


def _of_two(means: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All filters, their patterns and their merits. Whitening takes the units out."""
    total = factor(means[0] + means[1])
    values, vectors = np.linalg.eigh(congruence(total.inverse, means[1]))
    return vectors.T @ total.inverse, vectors.T @ total.cholesky.T, np.abs(values - 0.5)


def _of_many(
    means: np.ndarray, priors: np.ndarray, metric: Divergence
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    centres = as_set(means, "The class means")
    overall = _engine.mean(metric, centres, shares(None, centres))
    filters = joint_diagonalizer(means)
    filters /= np.sqrt(np.vecdot(filters @ overall, filters))[:, None]
    variances, deviations = np.vecdot(filters @ means, filters), np.sqrt(diagonal(overall))
    information = -priors @ np.log(variances) / 2 - 3 / 16 * (priors @ (variances**2 - 1)) ** 2
    return filters, np.linalg.inv(filters * deviations).T * deviations, information
