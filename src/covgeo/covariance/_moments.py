"""The moments of a stream, updated in batches and merged in any order."""

import copy
import math
import operator
from typing import Any, Self

import numpy as np

from covgeo._arrays.coercion import (
    Array,
    ArrayLike,
    ArrayOrTensor,
    as_real,
    as_weights,
    detached,
    is_tensor,
    like,
    namespace,
    to_numpy,
)
from covgeo._arrays.columns import Names, agreed, names_of
from covgeo._arrays.memory import check_fits
from covgeo._arrays.samples import (
    features_last,
    flat_positions,
    on_one_device,
    refuse_non_finite,
    returned,
    template,
    working,
)
from covgeo._linalg.gradient import refuse_gradient
from covgeo._linalg.packed import packed, packed_diagonal, unpacked
from covgeo.covariance._shrinkage import toward_diagonal, unit_free_amount
from covgeo.covariance._summary import Summary, extend, merge

_ROUNDED = 1e-6  # weights that were scaled to sum to 1 may come to this much more
_FAINTEST = 1e-150  # a spread whose square is still a normal float64


class Moments:
    """The count, mean and covariance of samples that arrive in batches.

    The sums are kept in float64, and tensors give tensors. ``a + b`` holds the samples of both,
    with the weights that they have now. Data frames must keep the same columns in the same order.

    Parameters
    ----------
    feature_axis : int
        The axis of the features. Samples lie along axis 0, and any other axis is a position with a
        Gaussian of its own: ``(B, C, H, W)`` with ``feature_axis=1`` gives a mean of ``(H, W, C)``
        and a covariance of ``(H, W, C, C)``.
    half_life : float, optional
        A sample's weight halves each time that this many more have arrived.

    Notes
    -----
    With counts n, means µ, scatters S about those means, and δ = µb - µa, two parts merge as
    µ = µa + δ nb / n and S = Sa + Sb + δ δᵀ na nb / n [1]_.

    References
    ----------
    .. [1] Chan, Golub and LeVeque (1983). Algorithms for computing the sample variance: analysis
       and recommendations. https://doi.org/10.1080/00031305.1983.10483115

    Examples
    --------
    >>> a = Moments().update([[0, 0], [2, 4]])
    >>> b = Moments().update([[4, 2]])
    >>> (a + b).mean
    array([2., 2.])
    >>> (a + b).covariance()
    array([[4., 2.],
           [2., 4.]])
    """

    def __init__(self, feature_axis: int = -1, *, half_life: float | None = None) -> None:
        refuse_gradient("Moments", half_life=half_life)
        if operator.index(feature_axis) == 0:
            raise ValueError("feature_axis cannot be 0, which is the axis of the samples.")
        if half_life is not None and not half_life > 0:
            raise ValueError(f"half_life must be a positive number of samples, not {half_life}.")
        self.feature_axis = operator.index(feature_axis)
        self.half_life = half_life
        self._shape: tuple[int, ...] = ()  # (*positions, features), from the first sample
        self._summary: Summary | None = None  # never changed in place, so copies may share it
        self._template: Array | None = None
        self._names: Names = None
        self._unit = 1.0  # the weight that counts as 1 in the summary, lest its products underflow

    def update(self, batch: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Add a batch. After an error the moments are as they were.

        Parameters
        ----------
        batch : array, tensor or data frame of shape (n, ...)
            The samples. Later results are on the device of the latest tensor.
        sample_weight : array of shape (n,), optional
            A sample of weight 2 counts as two.

        Returns
        -------
        self
        """
        on_one_device(batch=batch, sample_weight=sample_weight)
        names = agreed(self._names, names_of(batch), "batch")
        batch = as_real(batch, "batch")
        if tuple(batch.shape) == (0,):
            return self
        samples = features_last(batch, self.feature_axis, "batch")
        weights = None if sample_weight is None else as_weights(sample_weight, len(batch))
        shape = tuple(samples.shape[1:])
        self._check_shape(shape, f"batch has shape {tuple(batch.shape)}")
        if not len(samples):
            return self
        check_fits((*shape, shape[-1] + 1), "Updating the covariance", "Use fewer features.")

        unit = _unit_for(self.count, 1.0 if weights is None else float(detached(weights).max()))
        weights = weights if weights is None else weights / unit
        if weights is None and unit != 1:
            weights = np.full(len(samples), 1 / unit)
        samples, weights, *fields = working(samples, weights, *self._in_unit(unit))
        past = Summary(*fields) if fields else None
        if self.half_life is not None:
            decay = like(0.5 ** (np.arange(len(samples), -1, -1) / self.half_life), samples)
            weights = decay[1:] if weights is None else decay[1:] * weights
            past = past and past.times(decay[0])
        summary = extend(past, flat_positions(samples), weights)
        if not _is_finite(summary, unit):  # NaN and infinity always get this far
            refuse_non_finite(samples, "batch")
            raise ValueError("The variance of batch overflows float64. Rescale its features.")
        _refuse_underflow(summary, flat_positions(samples))
        self._shape, self._summary, self._names, self._unit = shape, summary, names, unit
        self._template = template(self._template, batch if is_tensor(batch) else sample_weight)
        return self

    def __add__(self, other: "Moments") -> "Moments":
        if not isinstance(other, Moments):
            return NotImplemented
        if self._summary is None or other._summary is None:
            return copy.copy(self if other._summary is None else other)
        self._check_shape(other._shape, f"The other moments have a mean of shape {other._shape}")
        axes = {moments.feature_axis % (len(self._shape) + 1) for moments in (self, other)}
        if len(axes) > 1 or self.half_life != other.half_life:
            raise ValueError(f"Cannot merge {self} with {other}: their settings differ.")
        total = copy.copy(self)
        total._names = agreed(self._names, other._names, "The second Moments")
        total._unit = _unit_for(self.count, other.count)
        fields = working(*self._in_unit(total._unit), *other._in_unit(total._unit))
        total._summary = merge(Summary(*fields[:4]), Summary(*fields[4:]))
        total._template = template(self._template, other._template)
        if not _is_finite(total._summary, total._unit):
            raise ValueError("The merged variance overflows float64. Rescale the features.")
        return total

    def __radd__(self, other: object) -> "Moments":
        """Let `sum` start from 0."""
        return copy.copy(self) if isinstance(other, int) and other == 0 else NotImplemented

    @property
    def count(self) -> float:
        """The number of samples, or the sum of their weights."""
        count = float(detached(self._summary.count)) * self._unit if self._summary else 0.0
        return int(count) if count.is_integer() else count

    @property
    def mean(self) -> ArrayOrTensor:
        """The mean, `(*positions, features)`."""
        return returned(self._filled(0).mean().reshape(self._shape), self._template)

    def covariance(self, ddof: float = 1, *, shrinkage: float | str = 0.0) -> ArrayOrTensor:
        """The scatter divided by ``count - ddof``.

        Parameters
        ----------
        ddof : float
            1 gives the unbiased estimate, and 0 that of maximum likelihood.
        shrinkage : float or "oas"
            The share, from 0 to 1, by which the covariance moves toward its diagonal.

        Returns
        -------
        array or tensor of shape (..., features, features)
        """
        summary = self._filled(ddof)
        covariance = unpacked(summary.scatter / self._divisor(ddof), symmetric=True)
        if shrinkage != 0:
            amount = unit_free_amount(shrinkage, covariance, summary.count * self._unit)
            covariance = toward_diagonal(covariance, amount)
        return returned(covariance.reshape(*self._shape, -1), self._template)

    def __repr__(self) -> str:
        forgetting = "" if self.half_life is None else f", half_life={self.half_life}"
        return f"<Moments(feature_axis={self.feature_axis}{forgetting}) of {self.count} samples>"

    def _filled(self, ddof: float) -> Summary:
        if self._summary is None or not self.count > max(ddof, 0) * (1 + _ROUNDED):
            raise ValueError(
                f"These moments hold {self.count:.6g} sample(s), counted by weight, and this needs "
                f"more than {max(ddof, 0)}. Add samples"
                + (", or use ddof=0." if self.count else " with update(batch).")
            )
        return self._summary

    def _divisor(self, ddof: float) -> Array:
        """What turns the summary's scatter into the covariance."""
        return self._filled(ddof).count - ddof / self._unit

    def _in_unit(self, unit: float) -> Summary | tuple[()]:
        if self._summary is None or unit == self._unit:
            return self._summary or ()
        return self._summary.times(self._unit / unit)

    def _check_shape(self, shape: tuple[int, ...], found: str) -> None:
        if self._shape and shape != self._shape:
            expected: list[object] = ["n", *self._shape[:-1]]
            expected.insert(self.feature_axis % (len(expected) + 1), self._shape[-1])
            raise ValueError(
                f"{found}, which does not fit the samples so far: "
                f"({', '.join(map(str, expected))}), with {self._shape[-1]} features."
            )

    def _state(self) -> dict[str, Any]:
        return {
            "feature_axis": self.feature_axis,
            "half_life": self.half_life,
            "shape": self._shape,
            "summary": self._summary and self._summary._asdict(),
            "template": self._template,
            "names": self._names,
            "unit": self._unit,
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        moments = cls(state["feature_axis"], half_life=state["half_life"])
        moments._shape, moments._template = tuple(state["shape"]), state["template"]
        moments._summary = state["summary"] and Summary(**state["summary"])
        moments._names, moments._unit = state["names"], state["unit"]
        return moments

    @staticmethod
    def _with_packed_scatter(state: dict[str, Any]) -> dict[str, Any]:
        summary = state["summary"]
        return state | {"summary": summary and summary | {"scatter": packed(summary["scatter"])}}

    _migrations = (lambda state: state | {"names": None, "unit": 1.0}, _with_packed_scatter)


def _unit_for(*weights: float) -> float:
    """1 for any ordinary weights, and else a power of two near the largest."""
    largest = min(max(weights), 1e308)
    return 1.0 if not largest or 1e-30 < largest < 1e30 else 2.0 ** math.floor(math.log2(largest))


def _is_finite(summary: Summary, unit: float) -> bool:
    return summary.is_finite() and float(detached(summary.count)) * unit < math.inf


def _refuse_underflow(summary: Summary, samples: Array) -> None:
    """A feature too faint to square would pass for a constant one."""
    faint = packed_diagonal(detached(summary.scatter)) < len(samples) * _FAINTEST**2
    if faint.any():
        xp, values = namespace(samples), detached(samples)[:, faint]
        spreads = to_numpy(xp.max(values, axis=0) * 1.0 - xp.min(values, axis=0) * 1.0).astype(
            float
        )
        if ((spreads > 0) & (spreads < _FAINTEST)).any():
            raise ValueError("The variance of batch underflows float64. Rescale its features.")
