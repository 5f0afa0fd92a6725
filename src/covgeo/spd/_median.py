"""The geometric median under any metric.

In tangent coordinates the problem is the median of some vectors, and Newton's method solves that.
Under a flat metric this is the answer. Under a curved one the tangent space moves there, and the
curvature that the vectors leave out is estimated as one number, the `stiffness`. Weiszfeld's
iteration would be shorter, but it crawls near a data point and along a thin set.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from covgeo._arrays.checks import finite, symmetrized
from covgeo._arrays.coercion import EPSILON
from covgeo._errors import stopped_short
from covgeo._linalg.factor import Points, as_points
from covgeo._linalg.lengths import binade, norm
from covgeo.spd.metrics._averaging import TOLERANCE, TOO_UNLIKE
from covgeo.spd.metrics._base import Metric
from covgeo.spd.metrics._flat import FlatMetric

_MOST_PASSES, _MOST_STEPS = 500, 200
_IN_LINE = 1e-8  # an angle whose cosine rounds to 1
_NEGLIGIBLE = 16 * EPSILON
_ROUGH = 0.01  # of the way: after a Newton step this short, curvature is the greater error


class _FromCentre(NamedTuple):
    """The points as seen from a centre."""

    centre: Points
    frame: Any
    vectors: np.ndarray

    @classmethod
    def at(cls, centre: Points, metric: Metric, X: Points) -> "_FromCentre":
        frame = metric._tangent_frame(centre)
        vectors = finite(metric._tangent_features(X, frame), "A distance")
        vectors[(X.matrices == centre.matrices).all((1, 2))] = 0
        return cls(centre, frame, vectors)


def locate_median(metric: Metric, X: Points, weights: np.ndarray) -> np.ndarray | list[int]:
    """The median of a stack of arrays, or the indices of the one or two points that it halves."""
    (kept,) = np.nonzero(weights)
    X, weights = X[kept], weights[kept]
    # Not from the mean, which one wild matrix can take far away or out of the cone.
    view = _FromCentre.at(X[_middle(X.sizes, weights)[0]], metric, X)
    if (places := _along_a_line(view.vectors)) is not None:
        return kept[_middle(places, weights)].tolist()
    stiffness, flat = 0.0, isinstance(metric, FlatMetric)
    for _ in range(_MOST_PASSES):
        shares = _median_of_vectors(view.vectors, weights, stiffness, 0.0 if flat else _ROUGH)
        step, on = shares @ view.vectors, int(shares.argmax()) if shares.max() == 1 else None
        if flat:
            return symmetrized(metric._mean(X, shares)) if on is None else [int(kept[on])]
        if on is None:
            (matrix,) = symmetrized(metric._from_tangent_features(step[None], view.frame))
        centre = as_points(matrix, "The median", TOO_UNLIKE) if on is None else X[on]
        # Whitened, the change is a relative one in every direction.
        whitening, gap = view.centre.inverse, centre.matrices - view.centre.matrices
        change = float(norm((whitening @ gap @ whitening.T).ravel()))
        noise = EPSILON * (10 * centre.condition + weights @ X.condition)
        if change <= TOLERANCE / 10 + noise:
            return centre.matrices if on is None else [int(kept[on])]
        after, length = _FromCentre.at(centre, metric, X), norm(step)
        cost, found = weights @ norm(view.vectors), weights @ norm(after.vectors)
        if found <= cost * (1 + TOLERANCE + noise):
            unforeseen = weights @ (_units(view.vectors - step) - _units(after.vectors))
            view, stiffness = after, max(unforeseen @ (step / length) / length, 0.0)
        else:
            foreseen = weights @ norm(view.vectors - step)
            stiffness = max(2 * stiffness, 2 * (found - foreseen) / length / length)
    stopped_short(
        f"The median stopped short after {_MOST_PASSES} passes: its residual is {change:.1e}."
    )
    return view.centre.matrices


def _middle(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The index of the weighted median of some numbers, or the two between which it lies."""
    order = values.argsort()
    rounding = len(weights) * EPSILON
    return order[np.unique(weights[order].cumsum().searchsorted([0.5 - rounding, 0.5 + rounding]))]


def _units(vectors: np.ndarray) -> np.ndarray:
    lengths = norm(vectors)
    return vectors / np.where(lengths > 0, lengths, 1.0)[:, None]


def _along_a_line(vectors: np.ndarray) -> np.ndarray | None:
    """Their places on a line through the origin, if they all lie on one."""
    units = _units(vectors)
    line = units[norm(vectors).argmax()]
    return vectors @ line if norm(units - np.outer(units @ line, line)).max() < _IN_LINE else None


def _median_of_vectors(
    vectors: np.ndarray, weights: np.ndarray, stiffness: float, enough: float
) -> np.ndarray:
    """The shares of the vectors in the s that minimises Σ w |v - s| + stiffness |s|² / 2.

    As such a sum, s is right also in entries that are too faint to affect a norm. The search ends
    at rounding, or after a step shorter than `enough` times s.
    """
    lengths = norm(vectors)
    scale = binade(lengths[_middle(lengths, weights)[-1]] or lengths.max())
    cost, point = _Cost(vectors / scale, weights, stiffness * scale), np.zeros(vectors.shape[1])
    way_out = cache(cost.way_out)
    for _ in range(_MOST_STEPS):
        # The cost has a kink at each vector, where Newton's method would stall.
        nearest = int((lengths := norm(cost.vectors - point)).argmin())
        if (beside := way_out(nearest)) is None:
            point = cost.vectors[nearest]
            break
        if not lengths[nearest] or cost.change(point, beside - point) < 0:
            point = beside
        step, least = cost.newton_step(point), _NEGLIGIBLE * (1 + norm(point))
        while norm(step) > least and cost.change(point, step) >= 0:
            step /= 2
        point = point + step
        if not norm(step) > least + enough * norm(point):
            break
    else:
        stopped_short(
            f"The median stopped short after {_MOST_STEPS} steps, the last of {norm(step):.1e}."
        )
    springs, gaps, _ = cost.springs(point)
    if (on := ~gaps.any(1)).any():
        return (np.arange(len(gaps)) == on.argmax()) * 1.0
    return springs / (springs.sum() + cost.stiffness)


class _Cost(NamedTuple):
    """Σ w |v - s| + stiffness |s|² / 2."""

    vectors: np.ndarray
    weights: np.ndarray
    stiffness: float

    def change(self, point: np.ndarray, step: np.ndarray) -> float:
        """What a step adds to the cost, without subtracting two costs."""
        gaps = self.vectors - point
        each = (step @ step - 2 * gaps @ step) / (norm(gaps - step) + norm(gaps) + 1e-300)
        return self.weights @ each + self.stiffness * (point + step / 2) @ step

    def springs(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """w / |v - s|, or 0 where that is infinite, each v - s, and minus the gradient."""
        lengths = norm(gaps := self.vectors - point)
        springs = self.weights / np.where(lengths > 0, lengths, np.inf)
        return springs, gaps, springs @ gaps - self.stiffness * point

    def way_out(self, index: int) -> np.ndarray | None:
        """A point that costs less than this vector, if there is one (Vardi and Zhang 2000)."""
        springs, gaps, pull = self.springs(point := self.vectors[index])
        excess = norm(pull) - self.weights[~gaps.any(1)].sum()
        if excess <= _NEGLIGIBLE:
            return None
        step = pull * (excess / norm(pull) / (springs.sum() + self.stiffness))
        while self.change(point + step, step) < 0:  # along a thin set, that step is far too short
            step *= 2
        return point + step

    def newton_step(self, point: np.ndarray) -> np.ndarray:
        from scipy.sparse.linalg import LinearOperator, cg

        springs, gaps, pull = self.springs(point)
        if (strength := norm(pull)) <= _NEGLIGIBLE:
            return 0 * pull
        # Adding the strength of the pull keeps a step within the typical length of the vectors.
        units, total = _units(gaps), springs.sum() + self.stiffness + strength

        def hessian(heading: np.ndarray) -> np.ndarray:
            return total * heading - (springs * (units @ heading)) @ units

        # All eigenvalues but one are within a factor of 2, so this takes few products.
        return cg(LinearOperator((len(pull),) * 2, hessian, dtype=float), pull, maxiter=30)[0]
