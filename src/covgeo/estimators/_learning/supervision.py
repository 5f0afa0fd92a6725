"""What a metric is learned from, and how part of that is held out to judge the result."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.neighbors import NearestNeighbors

from covgeo._arrays.coercion import ArrayLike
from covgeo.estimators._learning.links import Links, Listed, OtherClass, SameClass

_FOLDS = 3
_NEIGHBOURS = 3
_MOST_HELD, _MOST_ROWS = 1500, 3000  # cases of a fold and rows searched: the cost is their product


class Fold(NamedTuple):
    rows: np.ndarray  # to learn from
    supervision: "Supervision"  # among those
    sample: np.ndarray  # the rows to map
    losses: Callable[[np.ndarray], np.ndarray]  # of each held-out case, from the mapped sample


class Supervision(Protocol):
    alike: Links
    unlike: Links
    margin: float  # by which, and a standard error more, a bolder metric's mean loss must be lower

    def folds(self) -> Iterator[Fold]:
        """Those that leave pairs of both kinds to learn from."""


class ByClasses:
    """A held-out row's loss is the Brier score of its nearest neighbours' votes."""

    margin = 0.0

    def __init__(self, codes: np.ndarray) -> None:
        self.codes = codes
        self.alike: Links = SameClass(codes)
        self.unlike: Links = OtherClass(codes)

    def folds(self) -> Iterator[Fold]:
        order = np.argsort(self.codes, kind="stable")
        for fold in range(_FOLDS):
            held, kept = order[fold::_FOLDS], np.delete(order, np.s_[fold::_FOLDS])
            classes, codes = np.unique(self.codes[kept], return_inverse=True)
            if len(held) and 1 < len(classes) < len(kept):
                held, voters = _thinned(held, _MOST_HELD), _thinned(kept, _MOST_ROWS)
                losses = partial(_brier, self.codes[held], self.codes[voters])
                yield Fold(kept, ByClasses(codes), np.r_[held, voters], losses)


def _brier(truth: np.ndarray, known: np.ndarray, Z: np.ndarray) -> np.ndarray:
    search = NearestNeighbors(n_neighbors=_NEIGHBOURS, algorithm="brute").fit(Z[len(truth) :])
    votes = known[search.kneighbors(Z[: len(truth)], return_distance=False)]
    agreement = (votes[:, :, None] == votes[:, None, :]).mean(axis=(1, 2))
    return 1 - 2 * (votes == truth[:, None]).mean(axis=1) + agreement


class ByPairs:
    """A held-out row's loss is the logarithm of its partner's rank among its neighbours.

    The logarithm stresses the near neighbours, which a metric can spoil while it parts the two
    kinds of pair on average. It is rows that are held out, since a metric that has seen a row in
    other pairs would be flattered.
    """

    margin = 0.1  # a tenth of the rank. Smaller gains often came with worse nearest neighbours

    def __init__(self, must_link: ArrayLike, cannot_link: ArrayLike, rows: int) -> None:
        lists = Listed(must_link, "must_link", rows), Listed(cannot_link, "cannot_link", rows)
        self.rows, self.pairs = rows, [each.pairs for each in lists]
        self.alike: Links = lists[0]
        self.unlike: Links = lists[1]

    def folds(self) -> Iterator[Fold]:
        places = np.random.RandomState(0).permutation(self.rows) % _FOLDS
        rows, must = np.arange(self.rows), self.pairs[0]
        both_ways = np.unique(np.r_[must, must[:, ::-1]], axis=0)
        for out in (places == fold for fold in range(_FOLDS)):
            alike, unlike = (pairs[~out[pairs].any(axis=1)] for pairs in self.pairs)
            held = both_ways[out[both_ways[:, 0]] & ~out[both_ways[:, 1]]]
            if len(alike) and len(unlike) and len(held):
                held = _thinned(held, _MOST_HELD)
                sample = np.r_[held.T.ravel(), _thinned(rows[~out], _MOST_ROWS)]
                kept = ByPairs(alike, unlike, self.rows)
                yield Fold(rows, kept, sample, partial(_log_ranks, len(held)))


def _log_ranks(count: int, Z: np.ndarray) -> np.ndarray:
    held, partners, others = np.split(Z, [count, 2 * count])
    reach = (1 - 1e-9) * np.square(held - partners).sum(axis=1)  # short of the partner itself
    return np.log1p((euclidean_distances(held, others, squared=True) < reach[:, None]).sum(axis=1))


def _thinned(items: np.ndarray, most: int) -> np.ndarray:
    return items[:: -(-len(items) // most)]


def plainest_of_the_best(
    supervision: Supervision, candidates: Callable[[Fold], Iterable[np.ndarray]]
) -> int:
    """The first candidate that the best does not clearly beat on held-out cases.

    `candidates` learns metrics from a fold, the plainest first, and maps its sample by each. It
    gives none if the fold holds nothing to learn from.
    """
    tables = [[fold.losses(Z) for Z in candidates(fold)] for fold in supervision.folds()]
    if sum(map(bool, tables)) < _FOLDS:
        return 0
    losses = np.hstack(tables)
    excess = losses - losses[losses.mean(axis=1).argmin()]
    noise = excess.std(axis=1, ddof=1) / np.sqrt(excess.shape[1])
    return int((excess.mean(axis=1) <= supervision.margin + noise).argmax())
