"""The threshold that held-out scores give, and the good images that would distort it."""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist

import numpy as np

from covgeo.covariance._engine import fence

ENOUGH = 10  # scores, to tell what is usual
_MOST = 1 / 5  # of the images can be strays. More are a variant of the product
# Robust deviations of a score's logarithm. Kolektor's good parts have blemishes up to here, and
# its cracks lie mostly beyond.
FAR = 4.5
_ABOVE = 1.1  # for stand-ins. At 1, a tenth of Kolektor's good parts are rejected
_LEAST_SPREAD = math.log(1.4) / FAR  # however alike the scores, 1.4 times the median is not far


def threshold_of(scores: np.ndarray, rate: float) -> float:
    """The ⌈(m + 1)(1 - rate)⌉-th of m sorted scores, or the highest if they are too few."""
    rejected = math.floor(round((len(scores) + 1) * rate, 9))
    return float(scores[-np.clip(rejected, 1, len(scores))])


def far_out(scores: Mapping[int, float], deviations: float) -> list[int]:
    """The images whose scores stand far above the others, worst first."""
    limit = _limit([*scores.values()], deviations)
    odd = sorted((image for image in scores if scores[image] > limit), key=lambda i: -scores[i])
    return odd if len(odd) <= _MOST * len(scores) else []


def _limit(scores: Sequence[float], deviations: float) -> float:
    """That many robust deviations above the median, or in a wide gap if one comes sooner."""
    logs = np.log(np.maximum(scores, 1e-30))
    spread = np.median(np.abs(logs - np.median(logs))) / NormalDist().inv_cdf(0.75)
    limit = math.exp(np.median(logs) + deviations * max(spread, _LEAST_SPREAD))
    return min(limit, _gap(np.exp(logs), 1 - _MOST))


def _gap(scores: np.ndarray, usual: float) -> float:
    unit = scores.min() / 3  # `fence` takes distances in deviations, and sees no gap below 3
    return fence(scores / unit, usual) * unit


def with_stand_ins(kept: Sequence[float], left_out: Sequence[float]) -> np.ndarray:
    """The sorted scores that set the threshold.

    Images that are left out, but that no gap parts from the rest, may be the tail of the good ones.
    Parts like them use up the false alarms, so two in three of them count. They stand a little
    above the highest score kept, but not beyond where an image is far.
    """
    scores = np.maximum([max(kept), *left_out], 1e-30)
    near = np.count_nonzero(scores[1:] < _gap(scores, 0))
    stand_in = min(_ABOVE * max(kept), _limit([*kept, *left_out], FAR))
    return np.sort([*kept, *[stand_in] * math.ceil(2 * near / 3)])


def trade_offs(
    good: np.ndarray, flawed: np.ndarray, current: float
) -> list[tuple[float, int, int]]:
    """Thresholds with their escapes and false rejects: the one in use, and up to 12 others.

    Each of those lies in a gap with a good score below it and a flawed one above, since anywhere
    else one count could fall without the other rising.
    """
    edges = np.unique(np.r_[0, good, flawed, 2 * max(good.max(), flawed.max())])
    below, above = np.isin(edges, [0, *good]), np.isin(edges, [*flawed, edges[-1]])
    gaps = np.flatnonzero(below[:-1] & above[1:])
    gaps = gaps[np.unique(np.linspace(0, len(gaps) - 1, 12).round().astype(int))]
    chosen = sorted({current, *(_shortest(edges[gap], edges[gap + 1]) for gap in gaps)})
    return [(each, int((flawed <= each).sum()), int((good > each).sum())) for each in chosen]


def _shortest(low: float, high: float) -> float:
    """A number between two others that is easy to type."""
    rounded = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(3, 18))
    return next((each for each in rounded if low < each < high), float(low))
