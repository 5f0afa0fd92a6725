"""A distance alone, and what follows from it: pairs, tables and exact search."""

import math
from abc import ABC, abstractmethod
from functools import partial
from typing import ClassVar

from covgeo._arrays.coercion import Array, ArrayOrTensor, namespace
from covgeo._linalg.factor import Points, table_of_pairs
from covgeo._linalg.gradient import is_tracked
from covgeo._linalg.lengths import squares
from covgeo._runtime.tiles import in_tiles, matrix_tiles, table
from covgeo.spd.metrics._averaging import TOLERANCE, Averaging, converge

_MOST_PASSES = 2000


class Divergence(ABC):
    """A dissimilarity of SPD matrices. Pass an instance wherever a metric's name is taken.

    A subclass gives `distance`. Tables, exact search and `KNeighborsClassifier` follow. What needs
    a mean, a geodesic or a tangent space is a `ValueError`: subclass `Metric` for those.

    Attributes
    ----------
    symmetric : bool
        Whether d(A, B) = d(B, A), as is assumed unless a subclass says otherwise. If so, a table
        of one stack is computed above its diagonal and mirrored. If not, entry (i, j) is
        d(X[i], X[j]), and search measures from each query to the stored matrices.

    Examples
    --------
    >>> import numpy as np
    >>> from covgeo import spd
    >>> class Excess(spd.Divergence):
    ...     symmetric = False
    ...     def distance(self, A, B):
    ...         return np.linalg.eigvalsh(A.matrices - B.matrices).clip(0).sum(-1)
    >>> spd.pairwise_distances([[[1.0]], [[4.0]]], metric=Excess())
    array([[0., 0.],
           [3., 0.]])
    """

    symmetric: bool = True

    # Outside this package, what begins with an underscore is reached through `spd/_engine.py`.
    _aliases: ClassVar[tuple[str, ...]] = ()
    # The mean minimises the sum of d to this power, which also adds up over diagonal blocks.
    _power: ClassVar[int] = 2
    # Those rows of the table of routes that a prediction can take, careful paths included.
    _operations: ClassVar[tuple[str, ...]] = (
        "cholesky",
        "eigen",
        "compose",
        "singular",
        "logarithm",
    )

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    @abstractmethod
    def distance(self, A: Points, B: Points) -> ArrayOrTensor:
        """The distances from A to B, not squared.

        Parameters
        ----------
        A, B : points
            Validated float64 matrices ``.matrices``, of shapes ``(..., n, n)`` that broadcast,
            with their lower Cholesky factors ``.cholesky`` and the inverses of those, ``.inverse``.

        Returns
        -------
        array of shape (...)
            Never negative, and zero where A equals B.
        """

    def _prepare(self, X: Points) -> Points:
        """X with whatever is worth working out once for each point."""
        return X

    def _square(self, A: Points, B: Points) -> Array:
        """d² for tensors. Where d is a root, give the square directly: it is smooth at zero."""
        return squares(self.distance(A, B))

    def _pairs(
        self, X: Points, Y: Points, rows: Array, columns: Array, squared: bool = False
    ) -> Array:
        """The distance from X[rows[k]] to Y[columns[k]], for each k."""
        measure = self._square if squared else self.distance
        parts = matrix_tiles(X.matrices, len(rows))
        return in_tiles(lambda part: measure(X[rows[part]], Y[columns[part]]), parts, rows)

    def _table(self, X: Points, Y: Points | None, squared: bool = False) -> Array:
        """The distances from each of the stack X to each of Y, or mirrored ones among X."""
        if squared or is_tracked(X.matrices) or (Y is not None and is_tracked(Y.matrices)):
            return table_of_pairs(partial(self._pairs, squared=squared), X, Y)
        other = X if Y is None else Y

        def tile(rows: slice, columns: slice, out: Array) -> None:
            out[...] = self.distance(X[rows, None], other[None, columns])

        side = math.isqrt(matrix_tiles(X.matrices, 2**18)[0].stop)
        return table(tile, X.matrices, None if Y is None else Y.matrices, side)

    def _averaging(self, start: Array = None, tolerance: float = TOLERANCE) -> Averaging:
        """The first state of the search for a mean. `start` is a good guess."""
        raise ValueError(
            f"{self!r} gives only distances, so it has no mean. Use a metric such as 'airm', "
            "or subclass Metric and give log_map and exp_map."
        )

    def _mean(
        self, X: Points, weights: Array, start: Array = None, tolerance: float = TOLERANCE
    ) -> Array:
        """The mean of a stack under weights that sum to 1."""
        return converge(self._averaging(start, tolerance), X, weights, _MOST_PASSES)

    def _search_centre(self, X: Points) -> Points:
        """One point from which `_bounding_features` of the stack X are tight."""
        return X[0]

    def _bounding_features(self, X: Points, centre: Points) -> tuple[Array, float]:
        """Rows `(N, d)` no further apart than their points, and a bound on their rounding."""
        return namespace(X.condition).zeros_like(X.condition)[:, None], 0.0
