"""What a metric adds to a distance, and what follows from that for any metric."""

from abc import abstractmethod
from typing import Any

from covgeo._arrays.checks import symmetrized
from covgeo._arrays.coercion import Array, ArrayOrTensor, detached, is_tensor
from covgeo._linalg.factor import Points, as_points
from covgeo._linalg.vectorization import symmetric_layout
from covgeo.spd.metrics._averaging import TOLERANCE, TOO_UNLIKE, Averaging, FixedPoint
from covgeo.spd.metrics._divergence import Divergence
from covgeo.spd.metrics._measured_frame import MeasuredFrame


class Metric(Divergence):
    """A Riemannian metric on SPD matrices. Pass an instance wherever a metric's name is taken.

    A subclass gives `distance`, `log_map` and `exp_map`. Geodesics, means, medians, pairwise
    distances, search and every estimator follow. If the metric is the Frobenius distance in some
    chart, subclass `FlatMetric`.

    Notes
    -----
    The functions of `covgeo.spd` call these methods with *points*: validated float64 matrices
    `.matrices`, of shapes `(..., n, n)` that broadcast, with their lower factors `.cholesky`.
    Tangent vectors and results are plain arrays. All are real: a subclass refuses complex matrices.

    Examples
    --------
    >>> import numpy as np
    >>> from covgeo import spd
    >>> class Straight(spd.Metric):
    ...     def distance(self, A, B):
    ...         return np.linalg.norm(A.matrices - B.matrices, axis=(-2, -1))
    ...     def log_map(self, X, base):
    ...         return X.matrices - base.matrices
    ...     def exp_map(self, V, base):
    ...         return base.matrices + V
    >>> spd.mean([[[1.0]], [[2.0]], [[6.0]]], Straight()).round(9)
    array([[3.]])
    """

    _layout = staticmethod(symmetric_layout)  # of tangent features

    @abstractmethod
    def log_map(self, X: Points, base: Points) -> ArrayOrTensor:
        """The velocity at `base` of the geodesic that reaches X at time 1.

        Parameters
        ----------
        X, base : points
            Validated matrices ``(..., n, n)`` that broadcast.

        Returns
        -------
        array of shape (..., n, n)
            Symmetric matrices.
        """

    @abstractmethod
    def exp_map(self, V: ArrayOrTensor, base: Points) -> ArrayOrTensor:
        """Where the geodesic that leaves `base` with velocity V is at time 1.

        Parameters
        ----------
        V : array of shape (..., n, n)
            Symmetric matrices.
        base : points
            Validated matrices that broadcast against V.

        Returns
        -------
        array of shape (..., n, n)
            Positive definite matrices, which the caller checks.
        """

    def transport(self, V: ArrayOrTensor, start: Points, end: Points) -> ArrayOrTensor:
        """V carried along the geodesic from `start` to `end`.

        Parameters
        ----------
        V : array of shape (..., n, n)
            Symmetric matrices.
        start, end : points
            Validated matrices ``(..., n, n)`` that broadcast.

        Returns
        -------
        array of shape (..., n, n)
            The vectors at `end`. Only `spd.transport` needs this method.
        """
        raise NotImplementedError(f"{self!r} does not define parallel transport.")

    def geodesic(self, A: Points, B: Points, t: ArrayOrTensor) -> ArrayOrTensor:
        """The point at time t between A and B: by default, the exp map of t times the log map.

        Parameters
        ----------
        A, B : points
            Validated matrices ``(..., n, n)`` that broadcast.
        t : array of shape (..., 1, 1)
            The times, which are 0 at A and 1 at B.

        Returns
        -------
        array of shape (..., n, n)
            Positive definite matrices, which the caller checks.
        """
        return self.exp_map(t * self.log_map(B, A), A)

    def _averaging(self, start: Array = None, tolerance: float = TOLERANCE) -> Averaging:
        return FixedPoint(self, tolerance, start)

    def _mean(
        self, X: Points, weights: Array, start: Array = None, tolerance: float = TOLERANCE
    ) -> Array:
        mean = super()._mean(X.detached(), detached(weights), start, tolerance)
        if not is_tensor(mean):
            return mean
        from covgeo._linalg.implicit import fixed_point

        def update(centre: Array) -> Array:
            state = self._averaging(centre)
            return state.advance(state.gather(X, weights)).mean

        return fixed_point(update, mean)

    def _tangent_frame(self, base: Points) -> Any:
        """What the next two methods need of one point, worked out once."""
        return MeasuredFrame.at(base, self)

    def _tangent_features(self, X: Points, frame: Any) -> Array:
        """Orthonormal coordinates `(N, d)` of the log map."""
        return frame.coordinates(self.log_map(X, frame.base))

    def _from_tangent_features(self, features: Array, frame: Any) -> Array:
        return self.exp_map(frame.vectors(features), frame.base)

    def _tangent_at_mean(self, X: Points, weights: Array) -> tuple[Array, Any, Array]:
        """The mean, the frame there, and the features of X, which a mean may have to hand."""
        mean = symmetrized(self._mean(X, weights))
        frame = self._tangent_frame(as_points(mean, "The mean", TOO_UNLIKE))
        return mean, frame, self._tangent_features(X, frame)
