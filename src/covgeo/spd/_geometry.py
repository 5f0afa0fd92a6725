"""Distances, means and maps: validate once, hand over to the metric, check what comes back."""

import math

import numpy as np

from covgeo._linalg.arrays import (
    Array,
    ArrayLike,
    as_float64,
    as_real,
    check_fits,
    detached,
    keeps_tensors,
    like,
    namespace,
)
from covgeo._linalg.checks import as_matrices, as_symmetric, finite, symmetrized
from covgeo._linalg.dispatch import announce
from covgeo._linalg.factor import as_points, factor, pair_up
from covgeo.spd._inputs import as_set, check_broadcast, shares
from covgeo.spd.metrics._base import Metric
from covgeo.spd.metrics._table import resolve

_quiet = np.errstate(all="ignore")  # an overflow is reported by the check on the result


def in_cone(matrices: Array, name: str) -> Array:
    """Computed matrices, once they are known to be positive definite."""
    matrices = symmetrized(matrices)
    advice = "The path has left the positive definite matrices, or float64's range. Go less far."
    as_points(detached(matrices), name, advice)
    return matrices


def _distances(values: Array, squared: bool) -> Array:
    if squared:  # in place where that is safe, since a table can be most of the memory
        values = np.square(values, out=values) if isinstance(values, np.ndarray) else values**2
    if math.prod(values.shape):
        finite(values.max(), "A distance")
    return values


@keeps_tensors
@_quiet
def distance(
    A: ArrayLike, B: ArrayLike, metric: str | Metric = "airm", *, squared: bool = False
) -> Array:
    """The distances `(...)` between SPD matrices `(..., n, n)` that broadcast.

    `metric` is one of these, or a `Metric`. L is the lower Cholesky factor of P.

    - "airm": √Σ log² of the eigenvalues of P⁻¹Q (Pennec et al. 2006)
    - "log_euclidean": |log P - log Q|_F (Arsigny et al. 2007)
    - "log_cholesky": Frobenius distance of L with the log of its diagonal (Lin 2019)
    - "logm_cholesky": Frobenius distance of the matrix logarithm of L
    - "bures_wasserstein": √(tr P + tr Q - 2 tr (P^½ Q P^½)^½) (Bhatia et al. 2019)
    - "euclidean": |P - Q|_F

    >>> float(distance(np.eye(4), np.e * np.eye(4)).round(12))
    2.0
    """
    metric = resolve(metric)
    if (quick := metric._shortcut(A, B)) is not None:
        return quick**2 if squared else quick
    a, b = as_matrices(A, "A"), as_matrices(B, "B")
    check_broadcast(3, A=a[0], B=b[0])  # a pair takes its two indices and its result
    return _distances(pair_up(metric._pairs, factor(*a), factor(*b)), squared)


@keeps_tensors
@_quiet
def pairwise_distances(
    X: ArrayLike, Y: ArrayLike = None, metric: str | Metric = "airm", *, squared: bool = False
) -> Array:
    """The `distance` from each of X `(N, n, n)` to each of Y `(M, n, n)`, as `(N, M)`.

    Without Y it is the table of X with itself: exactly symmetric, with a zero diagonal.
    """
    metric = resolve(metric)
    if isinstance(Y, str | Metric):
        raise ValueError(f"Y must be matrices. To choose a metric, write metric={Y!r}.")
    X, Y = as_real(X, "X"), None if Y is None else as_real(Y, "Y")
    if (
        X.ndim == 3 == getattr(Y, "ndim", 0)
        and (quick := metric._shortcut(X[:, None], Y)) is not None
    ):
        return quick**2 if squared else quick
    advice = "Use NeighborIndex for neighbours, or covgeo.dask to write the table in blocks."
    shape = X.shape[:-2] + (X if Y is None else Y).shape[:-2]
    check_fits(shape, "The table of distances", advice)
    announce(math.prod(shape))
    x = as_set(X, "X")
    y = None if Y is None else as_set(Y, "Y", x.order)
    return _distances(metric._table(x, y), squared)


@keeps_tensors
@_quiet
def mean(X: ArrayLike, metric: str | Metric = "airm", *, sample_weight: ArrayLike = None) -> Array:
    """The Fréchet mean `(n, n)` of X `(N, n, n)`: the M that minimises Σ w d²(M, X).

    A flat metric's mean is the average in its chart. The AIRM mean is iterated until
    |Σ w log(M^-½ X M^-½)| is under 1e-9, or under what the rounding of ill-conditioned input
    allows. An iteration that stops short warns with its residual.

    >>> mean([[[1.0]], [[100.0]]]).round(9)
    array([[10.]])
    """
    metric, x = resolve(metric), as_set(X, "X")
    weights = shares(sample_weight, x)
    if len(x) == 1:
        return weights[0] * x.matrices[0]
    if len(x) == 2:
        light = int(weights.argmin())  # 1 - t would round a tiny weight away
        point = metric.geodesic(x[1 - light], x[light], weights[light, None, None])
        return finite(symmetrized(point), "The mean")
    return finite(symmetrized(metric._mean(x, weights)), "The mean")


@keeps_tensors
@_quiet
def geodesic(A: ArrayLike, B: ArrayLike, t: ArrayLike, metric: str | Metric = "airm") -> Array:
    """The point at time t on the shortest path from A, at 0, to B, at 1.

    t broadcasts against the leading axes, so two matrices and `(T,)` times give `(T, n, n)`.
    It may lie outside [0, 1]. A path that leaves the positive definite matrices there, as
    Euclidean and Bures-Wasserstein ones can, raises `NotPositiveDefiniteError`.

    >>> geodesic([[1.0]], [[4.0]], [0.5, 2.0]).ravel().round(9)
    array([ 2., 16.])
    """
    metric, a, b = resolve(metric), as_points(A, "A"), as_points(B, "B")
    times = like(as_float64(t, "t"), a.matrices)[..., None, None]
    if not namespace(times).isfinite(times).all():
        raise ValueError("t must be finite.")
    check_broadcast(A=a.matrices, B=b.matrices, t=times)
    return in_cone(metric.geodesic(a, b, times), "geodesic")


@keeps_tensors
@_quiet
def log_map(X: ArrayLike, base: ArrayLike, metric: str | Metric = "airm") -> Array:
    """The velocity `(..., n, n)` at `base` of the geodesic that reaches X at t = 1.

    Under AIRM it is P^½ log(P^-½ X P^-½) P^½, for the base P.
    """
    metric, x, point = resolve(metric), as_points(X, "X"), as_points(base, "base")
    check_broadcast(X=x.matrices, base=point.matrices)
    return finite(symmetrized(metric.log_map(x, point)), "The log map")


@keeps_tensors
@_quiet
def exp_map(V: ArrayLike, base: ArrayLike, metric: str | Metric = "airm") -> Array:
    """The inverse of `log_map`: where symmetric velocities V `(..., n, n)` lead from `base`.

    Under AIRM it is P^½ exp(P^-½ V P^-½) P^½, for the base P.
    """
    metric, vectors, point = resolve(metric), as_symmetric(V, "V"), as_points(base, "base")
    check_broadcast(V=vectors, base=point.matrices)
    return in_cone(metric.exp_map(vectors, point), "exp_map")


@keeps_tensors
@_quiet
def transport(
    V: ArrayLike, start: ArrayLike, end: ArrayLike, metric: str | Metric = "airm"
) -> Array:
    """Carry symmetric vectors V `(..., n, n)` along the geodesic, keeping lengths and angles.

    Under AIRM it is E V Eᵀ with E = (end start⁻¹)^½. Under Bures-Wasserstein it is integrated
    numerically, to about 1e-9.
    """
    metric, vectors = resolve(metric), as_symmetric(V, "V")
    first, last = as_points(start, "start"), as_points(end, "end")
    check_broadcast(V=vectors, start=first.matrices, end=last.matrices)
    return finite(symmetrized(metric.transport(vectors, first, last)), "The transported vector")
