"""The unit s for which the softmax of -(d / s)² over the classes is a calibrated probability."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

_REACH = 25.0  # of the logarithm of 1 / s², around where it starts


class Temperature(NamedTuple):
    """The unit, and the Fisher information that the trials so far hold about log(1 / s²)."""

    unit: float
    information: float = 0.0

    def refitted(
        self, distances: np.ndarray, codes: np.ndarray, weights: np.ndarray
    ) -> "Temperature":
        """The most likely unit, given the distances `(N, classes)` of held-out trials."""
        scores, rows = logits(distances, self.unit), np.arange(len(codes))
        margins = -np.partition(scores, -2, axis=1)[:, -2]
        # Without a mistake the likeliest unit is 0. As in Laplace's rule of succession, one is
        # imagined: a typical trial of the class that is hardest to tell, given to its runner-up.
        order = margins.argsort()
        members = (order[codes[order] == code] for code in np.unique(codes))
        typical = (k[weights[k].cumsum().searchsorted(weights[k].sum() / 2)] for k in members)
        hardest = min(typical, key=margins.__getitem__)
        scores, weights = scores[np.append(rows, hardest)], np.append(weights, 1.0)
        own = np.append(scores[rows, codes], -margins[hardest])
        columns, ones = np.ascontiguousarray(scores.T), np.ones(scores.shape[1])

        @cache  # the search asks again at both ends
        def slope(step: float) -> float:
            odds = np.exp(math.exp(step) * columns)
            return weights @ (own - ones @ (odds * columns) / (ones @ odds))

        if slope(-_REACH) <= 0:  # no better than guessing
            return Temperature(self.unit * math.exp(_REACH / 4))
        step = brentq(slope, -_REACH, _REACH, xtol=1e-10) if slope(_REACH) < 0 else 0.0
        information = weights @ _moments(math.exp(step) * scores)[1]
        return Temperature(self.unit * math.exp(-step / 2), float(information))

    def nudged(
        self, distances: np.ndarray, codes: np.ndarray, weights: np.ndarray, kept: float
    ) -> "Temperature":
        """One step of Fisher's scoring on new trials. The old ones keep a share of their say."""
        scores = logits(distances, self.unit)
        means, variances = _moments(scores)
        information = float(kept * self.information + weights @ variances)
        step = weights @ (scores[np.arange(len(codes)), codes] - means) / (1 + information)
        return Temperature(self.unit * math.exp(-np.clip(step, -1, 1) / 2), information)


def logits(distances: np.ndarray, unit: float) -> np.ndarray:
    """-(d / s)², less its greatest value in each row. It is finite in any units."""
    least = distances.min(axis=1, keepdims=True)
    with np.errstate(over="ignore", invalid="ignore"):
        exponents = (least - distances) / unit * ((least + distances) / unit)
    return np.where(distances > least, np.maximum(exponents, -1e100), 0)


def probabilities(distances: np.ndarray, unit: float) -> np.ndarray:
    return _softmax(logits(distances, unit))


def _softmax(scores: np.ndarray) -> np.ndarray:
    odds = np.exp(scores)
    return odds / odds.sum(axis=1, keepdims=True)


def _moments(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of each row under its own softmax."""
    shares = _softmax(scores)
    means = np.vecdot(shares, scores)
    return means, np.vecdot(shares, (scores - means[:, None]) ** 2)
