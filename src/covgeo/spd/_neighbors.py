"""The faces of the exact search in `_search.py`, for real and for Hermitian matrices."""

import operator

from covgeo._arrays.coercion import Array, ArrayLike, in_dtype_of, is_tensor, like, namespace
from covgeo._runtime.routes import ready
from covgeo.spd._forms import AnyPoints, HermitianPoints, form_of, real_points
from covgeo.spd._inputs import as_any_set
from covgeo.spd._search import Bounds
from covgeo.spd.metrics._divergence import Divergence
from covgeo.spd.metrics._registry import resolve


class Index:
    """Raw points, ready to be searched."""

    def __init__(self, metric: Divergence, points: AnyPoints) -> None:
        self.metric, self._form = metric, form_of(metric, points)
        self._bounds = Bounds(metric, self._form.points(points))

    @property
    def points(self) -> AnyPoints:
        points = self._bounds.points
        return HermitianPoints(points) if self._form.hermitian else points

    def nearest(self, queries: AnyPoints, k: int) -> tuple[Array, Array]:
        """The distances and indices `(M, k)` of the k nearest points to each query."""
        form, bounds = form_of(self.metric, self.points, queries), self._bounds
        if form != self._form:  # complex queries among real points
            bounds = Bounds(self.metric, form.points(self.points))
        distances, indices = bounds.nearest(form.points(queries), k)
        return form.distances(distances), indices


class NeighborIndex:
    """Exact nearest neighbours among positive definite matrices, in bounded memory.

    Parameters
    ----------
    X : array or tensor of shape (N, n, n)
        The matrices to search, real symmetric or complex Hermitian. They are copied.
    metric : str or Divergence, default "airm"
        As for `distance`, which is measured from each query to the matrices of X.

    Notes
    -----
    Under AIRM the matrices are whitened by a centre of the set. Their log-Euclidean distance is
    then a tight lower bound [1]_, and few pairs need the true distance. A divergence has no such
    bound, and measures every pair. The result is always that of brute force, with ties going to
    the lower index.

    References
    ----------
    .. [1] R. Bhatia, Positive Definite Matrices, 2007, chapter 6.
       https://doi.org/10.1515/9781400827787

    Examples
    --------
    >>> import numpy as np
    >>> X = np.eye(2) * np.array([1.0, 2.0, 8.0])[:, None, None]
    >>> distances, indices = NeighborIndex(X).query(3 * X[:1], k=2)
    >>> indices
    array([[1, 2]])
    """

    def __init__(self, X: ArrayLike, metric: str | Divergence = "airm") -> None:
        self._points, self._tensor = as_any_set(X, "X").owned(), X if is_tensor(X) else None
        self._index = Index(resolve(metric), self._points.raw())
        if not is_tensor(real_points(self._index.points).matrices):
            ready(self._index.metric._operations, self._points.order)

    def query(self, Q: ArrayLike, k: int = 1) -> tuple[Array, Array]:
        """Find the k nearest matrices of X to each query.

        Parameters
        ----------
        Q : array or tensor of shape (M, n, n)
            The queries: tensors if X was one, and otherwise arrays.
        k : int, default 1
            How many neighbours, from 1 to N.

        Returns
        -------
        distances, indices : arrays or tensors of shape (M, k)
            The nearest come first. Distances between tensors have gradients.
        """
        if is_tensor(Q) != is_tensor(self._tensor):
            raise ValueError("X and Q must both be tensors, or both be arrays.")
        if is_tensor(Q):
            from covgeo._arrays.tensors import check_one_device

            check_one_device({"X": self._tensor, "Q": Q})
        if not 1 <= operator.index(k) <= len(self._points):
            raise ValueError(f"k must be from 1 to the {len(self._points)} matrices of X, not {k}.")
        queries = as_any_set(Q, "Q", self._points.order)
        distances, indices = self._index.nearest(queries.raw(), k)
        if not is_tensor(Q):
            return distances, indices
        indices = like(indices, Q)  # the pairs are measured again, to put them in torch's graph
        rows = namespace(Q).arange(len(queries) * k, device=indices.device) // k
        form = form_of(metric := self._index.metric, queries, self._points)
        stacks = form.points(queries), form.points(self._points)
        distances = form.distances(metric._pairs(*stacks, rows, indices.reshape(-1)))
        return in_dtype_of(distances.reshape(-1, k), [Q, self._tensor]), indices
