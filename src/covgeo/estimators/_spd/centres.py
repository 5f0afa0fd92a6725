"""The centre, weight and spread of each class or group, and how they move as matrices arrive."""

import math
from numbers import Real
from typing import NamedTuple

import numpy as np

from covgeo._arrays.checks import finite
from covgeo._arrays.coercion import ArrayLike, as_weights
from covgeo._linalg.lengths import norm
from covgeo.estimators._matrices import on_host
from covgeo.spd import Divergence, _engine, distance
from covgeo.spd._engine import AnyPoints, as_any_set


class Centres(NamedTuple):
    """One entry for each of the sorted `names`. An entry without weight has a mean of zeros."""

    names: np.ndarray
    means: np.ndarray
    counts: np.ndarray
    spreads: np.ndarray  # root mean square distances from the means, or zeros if not measured

    def among(self, names: np.ndarray) -> "Centres":
        """The same, with an empty entry for each further name."""
        wider = [np.zeros((len(names), *each.shape[1:]), each.dtype) for each in self[1:]]
        for room, values in zip(wider, self[1:], strict=True):
            room[names.searchsorted(self.names)] = values
        return Centres(names, *wider)


class Averager(NamedTuple):
    """How centres are found: under `metric`, with spreads measured by `ruler` if there is one."""

    metric: Divergence
    ruler: Divergence | None = None
    half_life: float | None = None
    median: bool = False

    def start(self, points: AnyPoints, labels: np.ndarray, weights: np.ndarray) -> Centres:
        """The centres of a calibration set, in which no matrix is older than another.

        They weigh only what a stream of that length would, or a long calibration would outlast
        the half-life many times over.
        """
        names, members = by_name(labels, weights)
        return self._of(points, names, members, weights, faded(weights, members, self.half_life))

    def update(
        self, old: Centres | None, points: AnyPoints, labels: np.ndarray, weights: np.ndarray
    ) -> Centres:
        """The centres after more matrices, given in the order of time."""
        if old is not None and not weights.any():
            return old
        names, members = by_name(labels, weights)
        weights = faded(weights, members, self.half_life)
        new = self._of(points, names, members, weights, weights)
        if old is None:
            return new
        known = joined(old.names, names)
        old, new = old.among(known), new.among(known)
        old.counts[known.searchsorted(names)] *= fading(list(map(len, members)), self.half_life)
        return self._merged(old, new)

    def _of(
        self,
        points: AnyPoints,
        names: np.ndarray,
        members: list[np.ndarray],
        weights: np.ndarray,
        counted: np.ndarray,
    ) -> Centres:
        with np.errstate(over="ignore"):
            counts = finite(np.array([counted[rows].sum() for rows in members]), "The total weight")
        if not (present := [rows for rows in members if len(rows)]):
            raise ValueError(
                "sample_weight is zero for every sample. Give at least one some weight."
            )
        find = _engine.medians if self.median else _engine.means
        means = find(self.metric, points, present, weights)
        spreads = np.zeros(len(present))
        if self.ruler is not None:
            centres = as_any_set(means, "The means")
            for k, rows in enumerate(present):
                gaps = _engine.distances_to(self.ruler, points[rows], centres[k : k + 1])
                spreads[k] = root_mean_square(gaps[:, 0], weights[rows])
        seen = counts > 0
        found = Centres(names[seen], means, counts[seen], spreads)
        return found if len(present) == len(names) else found.among(names)

    def _merged(self, old: Centres, new: Centres) -> Centres:
        """Exact for a flat metric, and otherwise the inductive mean (Sturm 2003)."""
        counts = finite(old.counts + new.counts, "The total weight")
        means = np.where(old.counts[:, None, None] > 0, old.means, new.means)
        spreads = np.where(old.counts > 0, old.spreads, new.spreads)
        if (both := (old.counts > 0) & (new.counts > 0)).any():
            ends = old.means[both], new.means[both]
            means[both] = blend(self.metric, *ends, old.counts[both], new.counts[both])
            if self.ruler is not None:
                share = new.counts[both] / counts[both]
                parts = np.c_[old.spreads[both], new.spreads[both], distance(*ends, self.ruler)]
                spreads[both] = norm(parts * np.sqrt(np.c_[1 - share, share, share * (1 - share)]))
        return Centres(old.names, means, counts, spreads)


def blend(
    metric: Divergence, old: np.ndarray, new: np.ndarray, earlier: ArrayLike, later: ArrayLike
) -> np.ndarray:
    """The mean of each old matrix and its new one. For a metric it lies on their geodesic."""
    ends, pairs = np.concatenate([old, new]), np.arange(2 * len(old)).reshape(2, -1).T
    return _engine.means(metric, as_any_set(ends, "The means"), list(pairs), np.r_[earlier, later])


def weights_of(sample_weight: ArrayLike | None, count: int) -> np.ndarray:
    return np.ones(count) if sample_weight is None else as_weights(on_host(sample_weight), count)


def by_name(labels: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The distinct labels, and where each one's matrices with some weight are."""
    names, counted = np.unique(labels), weights > 0
    return names, [((labels == name) & counted).nonzero()[0] for name in names]


def joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The names of both, which NumPy would silently turn into text if only one side is."""
    if isinstance(first[0], str) != isinstance(second[0], str):
        raise ValueError(
            f"Mix of label input types (string and number): {first.tolist()[0]!r} and "
            f"{second.tolist()[0]!r}. Spell them the same way in every call."
        )
    return np.union1d(first, second)


def fading(ages: ArrayLike, half_life: float | None) -> np.ndarray:
    """What is left of a weight after so many later matrices."""
    if half_life is not None and not (isinstance(half_life, Real) and half_life > 0):
        raise ValueError(f"half_life must be a positive number of matrices, not {half_life!r}.")
    return 0.5 ** (np.asarray(ages) / (half_life or math.inf))


def faded(weights: np.ndarray, members: list[np.ndarray], half_life: float | None) -> np.ndarray:
    """The weights as they stand once the last matrix of each set has arrived."""
    if half_life is None:
        return weights
    weights = weights.copy()
    for rows in members:
        weights[rows] *= fading(np.arange(len(rows))[::-1], half_life)
    return weights


def root_mean_square(values: np.ndarray, weights: np.ndarray) -> float:
    """It neither overflows nor underflows, in any units."""
    weights = weights / weights.max()
    return float(norm(values * np.sqrt(weights / weights.sum())))
