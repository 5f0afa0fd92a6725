"""From the scores of held-out normal samples to p-values and thresholds, whatever their law."""

import numpy as np

# Both were chosen on the ADBench tables, where they set under 0.5% of the normal rows apart.
_GAP = 1.6
_FENCE = 25


class HeldOutLaw:
    """P-values by rank among held-out scores, which are positive.

    The i-th largest of n scores has the p-value (i + run) / (n + run). The new row counts too, and
    so do its neighbours, where high scores come in runs. If their number also varies from day to
    day, with `dispersion` times the variance of chance, i is taken at its 95% bound instead.
    Beyond the largest score, a power law that is fitted to the top √n goes on.
    """

    def __init__(self, scores: np.ndarray, run: float = 1, dispersion: float = 1) -> None:
        self._scores = np.sort(scores).clip(1e-6)  # all are 0 if no column varies
        ranks = np.arange(len(scores), 0, -1.0)
        ranks += np.maximum(run, 1.645 * np.sqrt(max(dispersion - 1, 0) * ranks))
        self._chances = ranks / ranks[0]
        self._from_top = -self._scores[::-1], self._chances[::-1].copy()
        top = np.log(self._scores[-max(round(len(scores) ** 0.5), 2) - 1 :])
        # Hill's estimate, by the median, which one wild score cannot move. Ties would make it 0.
        self._tail = max(np.median(top[1:] - top[0]) / np.log(2), 0.01)

    def p_values(self, scores: np.ndarray) -> np.ndarray:
        # Interpolating from the top gives tied scores the largest of their p-values.
        inside = np.interp(-scores, *self._from_top)
        largest = self._scores[-1]
        return inside * (largest / np.maximum(scores, largest)) ** (1 / self._tail)

    def threshold(self, rate: float) -> float:
        """The score that this share of new rows exceeds."""
        inside = -np.interp(rate, *self._from_top[::-1])
        return float(inside * max(self._chances[-1] / rate, 1) ** self._tail)


def fence(distances: np.ndarray, usual: float) -> float:
    """The Mahalanobis distance beyond which samples are far from all the others.

    The nearest share `usual` of the samples is taken to be normal. Going outward from there, the
    fence stands in the first empty stretch that multiplies the distance by `_GAP`. A heavy tail has
    no such stretch but at its very end. Glitches of all sizes have none either, so the fence is
    never beyond `_FENCE` times the upper quartile.
    """
    # Within 3 deviations nothing is far, even if most samples are identical.
    outer = np.sort(distances)[max(int(usual * len(distances)), 1) - 1 :].clip(3)
    apart = np.flatnonzero(outer[1:] > _GAP * outer[:-1])
    farthest = _FENCE * max(np.quantile(distances, 0.75), 3)
    return float(min(_GAP * outer[apart[0] if len(apart) else -1], farthest))
