"""Which rows belong together and which do not, from class labels or from lists of pairs."""

from typing import Protocol

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from covgeo._arrays.coercion import ArrayLike
from covgeo._runtime.pool import spans

_TILE = 4096


class Links(Protocol):
    """A set of pairs of rows."""

    def groups(self) -> np.ndarray:
        """A number for each row, shared by the rows that a chain of pairs joins."""

    def scatter(self, X: np.ndarray) -> np.ndarray:
        """The sum of (xi - xj)(xi - xj)ᵀ over the pairs."""

    def draw(self, count: int, random: np.random.RandomState) -> np.ndarray:
        """`(count, 2)` random pairs."""


class Listed:
    """Pairs given one by one. A pair that is given twice counts twice."""

    def __init__(self, pairs: ArrayLike, name: str, rows: int) -> None:
        self.pairs, self.rows = np.asarray(pairs), rows
        if self.pairs.dtype.kind not in "iu" or self.pairs.shape[1:] != (2,) or not self.pairs.size:
            raise ValueError(
                f"{name} must be one or more pairs of row numbers, as integers of shape "
                f"(pairs, 2), not {self.pairs.dtype} of shape {self.pairs.shape}."
            )
        if (outside := ((self.pairs < 0) | (self.pairs >= rows)).any(axis=1)).any():
            raise ValueError(
                f"{name}[{outside.argmax()}] is {self.pairs[outside.argmax()].tolist()}, "
                f"but the rows of X are numbered from 0 to {rows - 1}."
            )

    def groups(self) -> np.ndarray:
        edges = np.ones(len(self.pairs)), tuple(self.pairs.T)
        graph = scipy.sparse.coo_array(edges, shape=(self.rows, self.rows))
        return connected_components(graph, directed=False)[1]

    def scatter(self, X: np.ndarray) -> np.ndarray:
        total = np.zeros((X.shape[1], X.shape[1]))
        for tile in spans(len(self.pairs), _TILE):
            gaps = differences(X, self.pairs[tile])
            total += gaps.T @ gaps
        return total

    def draw(self, count: int, random: np.random.RandomState) -> np.ndarray:
        return self.pairs[random.randint(len(self.pairs), size=count)]


class _Classes:
    def __init__(self, codes: np.ndarray) -> None:
        self.codes, self.order, sizes = codes, np.argsort(codes, kind="stable"), np.bincount(codes)
        # For each row: the size of its class, and where that class starts in `order`.
        self.size, self.start = sizes[codes], (np.cumsum(sizes) - sizes)[codes]
        self.paired = np.flatnonzero(self.size[self.order] > 1)


class SameClass(_Classes):
    """All pairs within a class, without listing them."""

    def groups(self) -> np.ndarray:
        return self.codes

    def scatter(self, X: np.ndarray) -> np.ndarray:
        rows = about_means(X, self.codes) * np.sqrt(self.size)[:, None]
        return rows.T @ rows

    def draw(self, count: int, random: np.random.RandomState) -> np.ndarray:
        places = random.choice(self.paired, count)
        first = self.order[places]
        start, size = self.start[first], self.size[first]
        second = self.order[start + (places - start + random.randint(1, size)) % size]
        return np.column_stack([first, second])


class OtherClass(_Classes):
    """All pairs across classes, without listing them."""

    def groups(self) -> np.ndarray:
        return np.zeros_like(self.codes)

    def scatter(self, X: np.ndarray) -> np.ndarray:
        within = about_means(X, self.codes)
        between = X - X.mean(axis=0) - within
        within *= np.sqrt(len(X) - self.size)[:, None]
        return within.T @ within + len(X) * (between.T @ between)

    def draw(self, count: int, random: np.random.RandomState) -> np.ndarray:
        rows = len(self.codes)
        first = random.randint(rows, size=count)
        second = self.order[(self.start[first] + random.randint(self.size[first], rows)) % rows]
        return np.column_stack([first, second])


def differences(X: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    return X[pairs[:, 0]] - X[pairs[:, 1]]


def about_means(X: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each row less its group's mean: these span what the differences within the groups span."""
    _, first, sizes = np.unique(groups, return_index=True, return_counts=True)
    rows = X - X[first[groups]]  # equal rows now cancel exactly
    members = scipy.sparse.csr_array((1 / sizes[groups], (groups, np.arange(len(X)))))
    return rows - (members @ rows)[groups]
