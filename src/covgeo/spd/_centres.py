"""Means and medians, of one set or of many."""

from collections.abc import Callable
from typing import Any

import numpy as np

from covgeo._arrays.checks import finite, symmetrized
from covgeo._arrays.coercion import (
    Array,
    ArrayLike,
    ArrayOrTensor,
    in_double,
    is_tensor,
    keeps_tensors,
    like,
    namespace,
    to_numpy,
)
from covgeo._linalg.factor import Points, factor
from covgeo._runtime.pool import spans
from covgeo._runtime.tiles import in_tiles, matrix_tiles
from covgeo.spd._cone import definite, errors_of_the_whole
from covgeo.spd._forms import form_of
from covgeo.spd._inputs import as_sets, set_weights, shares
from covgeo.spd._median import locate_median
from covgeo.spd.metrics._averaging import TOO_UNLIKE
from covgeo.spd.metrics._base import Metric
from covgeo.spd.metrics._divergence import Divergence
from covgeo.spd.metrics._registry import resolve, riemannian

Centre = Callable[[Any, Points, Array], Array]  # takes a metric, a stack and its shares

_SETS_IN_A_TILE = 64  # however small a set is, its mean takes a fraction of a millisecond


@definite("mean", TOO_UNLIKE)
@keeps_tensors
def mean(
    X: ArrayLike, metric: str | Divergence = "airm", *, sample_weight: ArrayLike | None = None
) -> ArrayOrTensor:
    """The Fréchet mean of a set of matrices, or of each of many sets.

    Parameters
    ----------
    X : array or tensor of shape (..., N, n, n)
        Sets of N positive definite matrices. Each set gets the result that it would get alone.
    metric : str or Divergence, default "airm"
        As for `distance`.
    sample_weight : array or tensor of shape (N,) or (..., N), optional
        Weights that are not negative, for all sets alike or for each. The default is equal ones.

    Returns
    -------
    array or tensor of shape (..., n, n)

    Raises
    ------
    NotPositiveDefiniteError
        If a matrix of X is not positive definite, or if rounding to the dtype would leave the mean
        singular. That can happen to the Log-Cholesky mean of matrices of very different sizes.

    Notes
    -----
    The mean is the M that minimises Σ w d²(X, M) [1]_. The values of "kullback_leibler" and
    "jeffreys" are squares already, so theirs minimises Σ w d(X, M).

    A flat metric's mean is the average in its chart. The AIRM mean is iterated until
    ‖Σ w log(M^-½ X M^-½)‖ is under 1e-9, or under what the rounding of ill-conditioned input
    allows. An iteration that stops short warns with its residual.

    References
    ----------
    .. [1] M. Moakher, A differential geometric approach to the geometric mean of symmetric
       positive-definite matrices, 2005. https://doi.org/10.1137/S0895479803436937

    Examples
    --------
    >>> mean([[[1.0]], [[100.0]]]).round(9)
    array([[10.]])
    """
    return _of_sets(mean_of, X, resolve(metric), sample_weight)


@definite("median", TOO_UNLIKE)
@keeps_tensors
def median(
    X: ArrayLike, metric: str | Divergence = "airm", *, sample_weight: ArrayLike | None = None
) -> ArrayOrTensor:
    """The geometric median of a set of matrices, or of each of many sets.

    Unlike the mean, it cannot be carried away by less than half of the weight.

    Parameters
    ----------
    X : array or tensor of shape (..., N, n, n)
        Sets of N positive definite matrices. Each set gets the result that it would get alone.
    metric : str or Metric, default "airm"
        As for `distance`. A divergence has no median.
    sample_weight : array or tensor of shape (N,) or (..., N), optional
        Weights that are not negative, for all sets alike or for each. The default is equal ones.

    Returns
    -------
    array or tensor of shape (..., n, n)

    Notes
    -----
    The median is the M that minimises Σ w d(X, M) [1]_. There the weighted unit log maps add up to
    zero, or else M is one of X and its weight outweighs the sum of the others [2]_. In that case
    the result is exactly that matrix.

    It is found to the accuracy of `mean`, and an iteration that stops short warns. Matrices on one
    geodesic can tie, as an even count of numbers does. The result is then the midpoint of the
    middle two.

    References
    ----------
    .. [1] P. T. Fletcher, S. Venkatasubramanian and S. Joshi, The geometric median on Riemannian
       manifolds with application to robust atlas estimation, 2009.
       https://doi.org/10.1016/j.neuroimage.2008.10.052
    .. [2] Y. Vardi and C.-H. Zhang, The multivariate L1-median and associated data depth, 2000.
       https://doi.org/10.1073/pnas.97.4.1423

    Examples
    --------
    >>> median([[[1.0]], [[2.0]], [[1e9]]])
    array([[2.]])
    """
    return _of_sets(median_of, X, riemannian(metric, "median"), sample_weight)


def median_of(metric: Metric, X: Points, weights: Array) -> Array:
    host = Points(*map(to_numpy, X.arrays)) if is_tensor(weights) else X
    found = locate_median(metric, host, to_numpy(weights))
    if isinstance(found, list):  # one of the points, or the midpoint of two
        points = X[like(np.array(found), weights)]
        return mean_of(metric, points, shares(None, points))
    if not is_tensor(weights):
        return found
    from covgeo._linalg.implicit import fixed_point

    def reweighted(centre: Array) -> Array:
        """Weiszfeld's step, which leaves the median where it is."""
        pulls = weights / metric.distance(X, factor(centre))
        return mean_of(metric, X, pulls / pulls.sum())

    return fixed_point(reweighted, like(found, weights))


def mean_of(metric: Divergence, X: Points, weights: Array) -> Array:
    if len(X) == 1:
        return weights[0] * X.matrices[0]
    if len(X) == 2 and isinstance(metric, Metric):
        light = int(weights.argmin())  # 1 - t would round a tiny weight away
        point = metric.geodesic(X[1 - light], X[light], weights[light, None, None])
    else:
        point = metric._mean(X, weights)
    return finite(symmetrized(point), "The mean")


@np.errstate(all="ignore")  # an overflow is reported by the check on the result
def _of_sets(centre: Centre, X: ArrayLike, metric: Divergence, weights: ArrayLike | None) -> Array:
    matrices, source = as_sets(X, "X")
    form, (*batch, size, n, _) = form_of(metric, matrices), matrices.shape

    def alone(values: Array, given: ArrayLike | None) -> Array:
        points = form.factor(values, source)
        return form.matrices(centre(metric, points, shares(given, points)))

    if not batch:
        return alone(matrices, weights)
    # A list is one step of autograd, where each index into the stack would be one of full size.
    sets = list(matrices.reshape(-1, size, n, n))
    each = [None] * len(sets)
    if weights is not None:
        each = list(like(set_weights(weights, source.shape), matrices).reshape(-1, size))
    if not sets:
        return in_double(matrices[..., 0, :, :])
    with errors_of_the_whole(lambda: form.factor(matrices, source)):
        found = each_set(lambda k: alone(sets[k], each[k]), len(sets), size, in_double(sets[0]))
    return found.reshape(*batch, n, n)


def each_set(work: Callable[[int], Array], count: int, size: int, sample: Array) -> Array:
    """Stack `work(k)` for `count` sets of up to `size` matrices like those of `sample`."""

    def group(part: slice) -> Array:
        return namespace(sample).stack([work(k) for k in range(part.start, part.stop)])

    tiles = matrix_tiles(sample, count * size)
    if len(tiles) > count**2:  # each set has more tiles to give the pool than there are sets
        return group(slice(0, count))
    return in_tiles(group, spans(count, min(tiles[0].stop // size, _SETS_IN_A_TILE)), sample)
