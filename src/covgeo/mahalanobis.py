"""The Mahalanobis distance d(x) = ‖L⁻¹ (x - µ)‖, with L Lᵀ the covariance (Mahalanobis 1936)."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from covgeo._arrays.checks import Source, diagonal
from covgeo._arrays.coercion import (
    EPSILON,
    Array,
    ArrayLike,
    ArrayOrTensor,
    as_float64,
    as_real,
    detached,
    is_tensor,
    namespace,
    precision,
    to_numpy,
)
from covgeo._arrays.columns import agreed, names_of
from covgeo._arrays.memory import check_fits
from covgeo._arrays.samples import (
    NonFiniteSampleError,
    features_last,
    first_non_finite,
    moved,
    on_one_device,
    refuse_non_finite,
    returned,
    template,
    working,
)
from covgeo._linalg.gaussians import deviations, lengths, pairwise_lengths
from covgeo._linalg.gradient import refuse_gradient
from covgeo._linalg.packed import packed, packed_diagonal, packed_identity, unpacked
from covgeo._runtime.routes import ready
from covgeo._runtime.tiles import map_samples
from covgeo.covariance import Moments
from covgeo.covariance._engine import packed_whitening, report

__all__ = ["Mahalanobis"]

# Gives (positions, rows, ...) from deviations (positions, rows, p) and factors (positions, p, p).
_Measure = Callable[[Array, Array], Array]
_OPERATIONS = "squared_lengths", "unpack_triangles"


class Mahalanobis:
    """Distances in standard deviations of one Gaussian, or of one for each position.

    The units of the features do not matter. Directions without variance are reported in one
    warning, and a sample that moves along one scores high and finite. Tensors give tensors, with
    gradients. If the Gaussian came from data frames, later frames must have the same columns.

    Parameters
    ----------
    mean : array or tensor of shape (..., p)
        The leading axes are positions.
    covariance : array or tensor of shape (..., p, p)
        Symmetric, with no negative variance in any direction.
    feature_axis : int
        The axis of the features in `X`. Samples lie along axis 0 and positions along the rest. A
        single Gaussian takes any number of other axes, or one sample ``(p,)``.

    Notes
    -----
    d(x) = ‖L⁻¹ (x - µ)‖, where L Lᵀ is the covariance [1]_.

    References
    ----------
    .. [1] Mahalanobis (1936). On the generalised distance in statistics. Reprinted at
       https://doi.org/10.1007/s13171-019-00164-5

    Examples
    --------
    >>> model = Mahalanobis([0, 0], [[4, 0], [0, 1]])
    >>> model.distance([[6, 4], [2, 0]])
    array([5., 1.])
    >>> model.contributions([6, 4])
    array([ 9., 16.])
    """

    def __init__(self, mean: ArrayLike, covariance: ArrayLike, *, feature_axis: int = -1) -> None:
        on_one_device(mean=mean, covariance=covariance)
        names = agreed(names_of(mean), names_of(covariance), "covariance")
        mean, covariance = as_real(mean, "mean"), as_real(covariance, "covariance")
        shape, rounding = tuple(mean.shape), precision(covariance)
        if not shape or 0 in shape or tuple(covariance.shape) != (*shape, shape[-1]):
            raise ValueError(
                "mean must be (..., p) and covariance (..., p, p), "
                f"but their shapes are {shape} and {tuple(covariance.shape)}."
            )
        self.feature_axis = operator.index(feature_axis)
        self._template = template(covariance, mean)
        mean, covariance = working(mean, covariance.reshape(-1, shape[-1], shape[-1]))
        if first_non_finite(mean):
            raise ValueError("mean holds NaN or infinity.")
        mean = as_float64(mean, "mean") + 0.0  # a copy, which the caller cannot change
        self._factor(mean, lambda span: _symmetric(covariance[span], rounding), rounding, names)

    @classmethod
    def from_moments(cls, moments: Moments, ridge: float = 0.0, *, ddof: float = 1) -> Self:
        """The Gaussians of `moments`, with covariance S / (count - ddof) + ridge I.

        Parameters
        ----------
        moments : Moments
            Only a tile of its covariances is formed at a time.
        ridge : float
            Added to each variance, in the features' squared units.
        ddof : float
            Taken from the count, as in `Moments.covariance`.

        Returns
        -------
        Mahalanobis

        Raises
        ------
        ValueError
            Without a ridge, if there are no more samples than features that vary.
        """
        refuse_gradient("from_moments", ridge=ridge, ddof=ddof)
        if not 0 <= ridge < math.inf:
            raise ValueError(f"ridge must be finite and not negative, not {ridge}.")
        summary, scale = moments._filled(ddof), 1 / moments._divisor(ddof)
        loading = ridge * packed_identity(summary.scatter)

        def covariances(span: slice) -> Array:
            covariance = summary.scatter[span] * scale
            covariance += loading
            return covariance

        model = cls.__new__(cls)
        model.feature_axis, model._template = moments.feature_axis, moments._template
        mean = summary.mean().reshape(moments._shape)
        model._factor(mean, covariances, EPSILON, moments._names, moments.count)
        return model

    def _factor(
        self,
        mean: Array,
        covariances: Callable[[slice], Array],
        rounding: float,
        names: Sequence[str] | None,
        count: float = math.inf,
    ) -> None:
        *positions, size = mean.shape
        result = packed_whitening(mean.reshape(-1, size), covariances, rounding)
        if count <= size and (result.rank == count - 1).any():
            _refuse_too_few(count, result.rank, covariances(slice(None)))
        report(result, positions, names)
        self._names = None if names is None else tuple(map(str, names))
        self._mean, self._triangles = mean, result.upper
        self._rank = result.rank.reshape(positions)
        ready(_OPERATIONS, size)

    @property
    def mean(self) -> ArrayOrTensor:
        """The mean, `(*positions, p)`."""
        return returned(self._mean + 0.0, self._template)

    @property
    def rank(self) -> np.ndarray:
        """How many directions have variance, `positions`."""
        return to_numpy(self._rank).copy()[()]

    def distance(self, X: ArrayLike) -> ArrayOrTensor:
        """The distance of each sample from the mean, unsquared.

        Parameters
        ----------
        X : array, tensor or data frame of shape (n, ...)
            The samples.

        Returns
        -------
        array or tensor
            In the shape of `X` without its features.
        """
        return self._measure(X, None)

    def whiten(self, X: ArrayLike) -> ArrayOrTensor:
        """L⁻¹ (x - µ): coordinates in which this distance is Euclidean.

        Parameters
        ----------
        X : array, tensor or data frame of shape (n, ...)
            The samples.

        Returns
        -------
        array or tensor
            In the shape of `X`.
        """
        return self._measure(X, operator.matmul)

    def contributions(self, X: ArrayLike) -> ArrayOrTensor:
        """Each feature's share of the squared distance.

        A share is in proportion to what d² would lose without that feature: (Σ⁻¹δ)ⱼ² / Σ⁻¹ⱼⱼ,
        with δ = x - µ. So shares are never negative, do not depend on the order or units of the
        features, and a shift in one feature is blamed on that one, whatever the correlations.

        Parameters
        ----------
        X : array, tensor or data frame of shape (n, ...)
            The samples.

        Returns
        -------
        array or tensor
            In the shape of `X`. The shares of a sample sum to d².
        """
        return self._measure(X, _shares)

    def pairwise(self, X: ArrayLike, Y: ArrayLike | None = None) -> ArrayOrTensor:
        """The distances between samples, under this covariance.

        Parameters
        ----------
        X : array, tensor or data frame of shape (n, ...)
            The samples of the rows.
        Y : array, tensor or data frame of shape (m, ...), optional
            The samples of the columns. By default `X`.

        Returns
        -------
        array or tensor of shape (n, m, ...)
            With the axes of the positions last.
        """
        on_one_device(X=X, Y=Y)
        agreed(agreed(self._names, names_of(X), "X"), names_of(Y), "Y")
        X = as_real(X, "X")
        Y = X if Y is None else as_real(Y, "Y")
        model = template(X, Y) if is_tensor(X) or is_tensor(Y) else self._template
        left, right, mean, upper = working(X, Y, self._mean, self._triangles)
        left, right = self._arranged(left, "X"), self._arranged(right, "Y")
        if left.ndim != mean.ndim + 1 or right.ndim != left.ndim:
            raise ValueError(
                f"pairwise takes two lists of samples, not {tuple(X.shape)} and {tuple(Y.shape)}."
            )
        refuse_non_finite(left, "X")
        refuse_non_finite(right, "Y")
        shape = (len(left), len(right), *mean.shape[:-1])
        check_fits(shape, "These distances", "Pass a part of X at a time.")
        left, right = (
            each.reshape(len(each), len(upper), mean.shape[-1]) for each in (left, right)
        )
        distances = pairwise_lengths(left, right, upper, Y is X)
        _refuse_overflow(distances)
        return returned(distances.reshape(shape), model)

    def _measure(self, X: ArrayLike, measure: _Measure | None) -> Array:
        """A value for each feature by `measure`, or without one the distance."""
        agreed(self._names, names_of(X), "X")
        X = as_real(X, "X")
        samples, mean, upper = working(X, self._mean, self._triangles)
        single = X.ndim == mean.ndim == 1
        samples = self._arranged(samples[None] if single else samples, "X")
        mean = mean.reshape(len(upper), -1)
        flat = samples.reshape(-1, *mean.shape)

        def work(tile: Array, span: slice) -> Array:
            centred = deviations(tile, mean[span])
            if measure:
                return measure(centred, unpacked(upper[span]))
            return lengths(centred, upper[span])

        tail = mean.shape[-1:] if measure else ()
        result = map_samples(work, flat, *tail).reshape((*samples.shape[:-1], *tail))
        if first_non_finite(result):  # NaN and infinity always get this far
            refuse_non_finite(samples, "X")
            _refuse_overflow(result)
        if measure:
            result = moved(result, -1, self.feature_axis)
        return returned(
            result[0] if single else result, template(X if is_tensor(X) else self._template)
        )

    def _arranged(self, X: Array, name: str) -> Array:
        samples, shape = features_last(X, self.feature_axis, name), tuple(self._mean.shape)
        if tuple(samples.shape[1:] if len(shape) > 1 else samples.shape[-1:]) != shape:
            positions = f" and positions {shape[:-1]}" if len(shape) > 1 else ""
            raise ValueError(
                f"{name} has shape {tuple(X.shape)}, but must have samples along axis 0, "
                f"{shape[-1]} features along axis {self.feature_axis}{positions}."
            )
        return samples

    def _state(self) -> dict[str, Any]:
        return {
            "feature_axis": self.feature_axis,
            "mean": self._mean,
            "upper": self._triangles,
            "rank": self.rank,
            "template": self._template,
            "names": self._names,
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        model = cls.__new__(cls)
        model.feature_axis, model._rank = state["feature_axis"], state["rank"]
        model._mean, model._triangles = state["mean"], state["upper"]
        model._template, model._names = state["template"], state["names"]
        ready(_OPERATIONS, model._mean.shape[-1])
        return model

    _migrations = (lambda state: {"names": None} | state | {"upper": packed(state["upper"])},)


@np.errstate(all="ignore")
def _symmetric(matrices: Array, rounding: float) -> Array:
    """Average away asymmetry at rounding level, and pack. More becomes NaN, which is refused."""
    matrices = as_float64(matrices, "covariance")
    xp = namespace(matrices)
    deviation = xp.sqrt(diagonal(detached(matrices)))
    allowed = (
        Source("covariance", (), rounding).asymmetry * deviation[:, None] * deviation[..., None]
    )
    skew = (matrices - matrices.mT) / 2
    return packed(xp.where(2 * xp.abs(skew) <= allowed, matrices - skew, math.nan))


def _refuse_too_few(count: float, rank: Array, covariances: Array) -> None:
    """Where the count sets the rank, all samples are equally far out, and new ones infinitely."""
    varying = (packed_diagonal(covariances) > 0).sum(-1)
    if ((rank == count - 1) & (rank < varying)).any():
        raise ValueError(
            f"{count} samples are too few for {int(varying.max())} features that vary: every "
            "new sample would be far out. Add samples, pass a ridge, or use "
            'Mahalanobis(moments.mean, moments.covariance(shrinkage="oas")).'
        )


def _shares(centred: Array, upper: Array) -> Array:
    xp = namespace(centred)
    white = centred @ upper
    # Row j of U is where feature j moves a whitened sample. Its peak keeps the squares in range.
    axes = upper / xp.max(xp.abs(detached(upper)), axis=-1, keepdims=True)
    drops = (white @ axes.mT) ** 2 / xp.linalg.vecdot(axes, axes)[:, None]
    total = xp.sum(drops, axis=-1, keepdims=True)
    return drops * (xp.linalg.vecdot(white, white)[..., None] / xp.where(total > 0, total, 1.0))


def _refuse_overflow(result: Array) -> None:
    if where := first_non_finite(result):
        raise NonFiniteSampleError(
            f"Row {where[0]} of X is so far out that its squared distance overflows float64. "
            "Look for a placeholder such as 1e308.",
            where[0],
        )
