"""k-means under any metric."""

from collections.abc import Callable
from numbers import Integral
from typing import Literal, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import check_random_state, check_scalar

from covgeo._arrays.coercion import ArrayLike
from covgeo._errors import stopped_short
from covgeo.estimators._base import fields, fits
from covgeo.estimators._matrices import StackEstimator, on_host
from covgeo.estimators._spd.centres import weights_of
from covgeo.estimators._spd.lloyd import Partition, lloyd, seeds
from covgeo.spd import Divergence, _engine
from covgeo.spd._engine import AnyPoints, Space, as_any_set, as_set, real_points, resolve, shares

_TIE = 1e-9  # runs whose results are this close count as equal, and the earlier one is kept


class KMeans(ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, StackEstimator):
    """Lloyd's k-means on SPD matrices, with the metric's means as centres.

    Parameters
    ----------
    n_clusters : int, default 2
    metric : str or Divergence, default "airm"
    init : "k-means++" or array of shape (n_clusters, n, n), default "k-means++"
        How runs start. Given centres make one run.
    n_init : int, default 10
        The number of runs from k-means++, of which the best is kept.
    max_iter : int, default 300
        The most rounds of a run. It is a warning if the best run was still moving.
    random_state : int or RandomState, optional

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n, n)
    labels_ : array of shape (N,)
        Clusters are numbered in the order of their first members in X, or as in a given `init`.
    inertia_ : float
        The weighted sum of squared distances to the centres. The values of "jeffreys" and
        "kullback_leibler" are squares already, and are summed as they are.
    n_iter_ : int
        The rounds of the best run.

    Notes
    -----
    It lowers Σ w d²(X, centre) until no matrix changes cluster. A cluster that empties takes the
    matrix that is furthest from its centre.

    References
    ----------
    Arthur and Vassilvitskii (2007). k-means++: the advantages of careful seeding.
    https://dl.acm.org/doi/10.5555/1283383.1283494

    Examples
    --------
    >>> model = KMeans(2, random_state=0).fit([[[1]], [[4]], [[100]], [[400]]])
    >>> np.sort(model.cluster_centers_.ravel())
    array([  2., 200.])
    """

    _fields = fields("cluster_centers_", "labels_", "inertia_", "n_iter_")

    def __init__(
        self,
        n_clusters: int = 2,
        metric: str | Divergence = "airm",
        *,
        init: Literal["k-means++"] | ArrayLike = "k-means++",
        n_init: int = 10,
        max_iter: int = 300,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.random_state = random_state

    @fits
    def fit(
        self, X: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Find the clusters.

        Parameters
        ----------
        X : array of shape (N, n, n)
        y : ignored
        sample_weight : array of shape (N,), optional

        Returns
        -------
        self
        """
        for name in "n_clusters", "n_init", "max_iter":
            check_scalar(getattr(self, name), name, Integral, min_val=1)
        metric, points = resolve(self.metric), self._training_points(X)
        weights = shares(on_host(sample_weight), points)
        if (count := np.count_nonzero(weights)) < self.n_clusters:
            raise ValueError(
                f"n_clusters is {self.n_clusters}, but n_samples = {count}. Use fewer."
            )
        space = _engine.space_of(metric, points)
        starts = self._starts(space, weights, points)
        runs = (lloyd(space, weights, start, self.max_iter) for start in starts)
        power = _engine.power(metric)

        def typical(run: Partition) -> float:
            """The distance whose power is the mean inertia, which itself could overflow."""
            return run.spread if power == 2 else float(weights @ space.nearest(run.centres)[0])

        best = next(runs)
        least = typical(best)
        for run in runs:
            if (size := typical(run)) < (1 - _TIE) * least:
                best, least = run, size
        if isinstance(self.init, str):
            best = _in_order_of_appearance(best, weights > 0)
        if not best.settled:
            stopped_short(f"k-means was still moving after max_iter={self.max_iter}.")
        if (found := len(np.unique(best.labels))) < self.n_clusters:
            stopped_short(f"X has only {found} distinct matrices to make clusters of.")
        total = weights_of(sample_weight, len(points)).sum()
        self.cluster_centers_, self.labels_ = space.matrices(best.centres), best.labels
        self.inertia_, self.n_iter_ = _inertia(np.array([least]), total, power), best.rounds
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Measure the distance to each centre.

        Parameters
        ----------
        X : array of shape (N, n, n)

        Returns
        -------
        array of shape (N, n_clusters)
        """
        points = self._new_points(X)
        return _engine.distances_to(self._geometry, points, self._centres)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Find the nearest centre.

        Parameters
        ----------
        X : array of shape (N, n, n)

        Returns
        -------
        array of shape (N,)
            Indices into `cluster_centers_`.
        """
        return np.asarray(self.transform(X)).argmin(axis=1)

    def score(
        self, X: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Say how near matrices are to the centres.

        Parameters
        ----------
        X : array of shape (N, n, n)
        y : ignored
        sample_weight : array of shape (N,), optional

        Returns
        -------
        float
            Minus the inertia of X.
        """
        distances = np.asarray(self.transform(X)).min(axis=1)
        weights = weights_of(sample_weight, len(distances))
        return -_inertia(distances, weights, _engine.power(self._geometry))

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _ready(self) -> None:
        self._geometry = resolve(self._fitted_with.metric)
        centres = as_any_set(self.cluster_centers_, "cluster_centers_")
        self._centres = _engine.prepare(self._geometry, centres)
        _engine.ready(self._geometry, self.n_features_in_)

    def _starts(self, space: Space, weights: np.ndarray, points: AnyPoints) -> list[np.ndarray]:
        if isinstance(self.init, str):
            if self.init != "k-means++":
                raise ValueError(f"init must be 'k-means++' or the centres, not {self.init!r}.")
            random = check_random_state(self.random_state)
            return [seeds(space, weights, self.n_clusters, random) for _ in range(self.n_init)]
        read: Callable = as_set if points is real_points(points) else as_any_set
        centres = read(on_host(self.init), "init", points.order)
        if len(centres) != self.n_clusters:
            raise ValueError(
                f"init has {len(centres)} centres, but n_clusters is {self.n_clusters}."
            )
        return [space.items_of(centres).copy()]


def _in_order_of_appearance(run: Partition, counted: np.ndarray) -> Partition:
    """Runs that find the same clusters number them differently, and rounding picks the run."""
    labels = np.r_[run.labels[counted], : len(run.centres)]  # so that empty clusters come last
    order = np.argsort(np.unique(labels, return_index=True)[1])
    return run._replace(centres=run.centres[order], labels=np.argsort(order)[run.labels])


@np.errstate(over="ignore")
def _inertia(distances: np.ndarray, weights: ArrayLike, power: float) -> float:
    return float((weights * distances**power).sum())
