"""Matrices as rows of their independent entries."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from covgeo._arrays.coercion import Array, is_tensor, like


@dataclass(frozen=True)
class Layout:
    """Which entries of an n × n matrix a row keeps.

    A row times `weights` has the Frobenius norm of the matrix. The weights are kept apart
    because multiplying by √2 before a subtraction would cost close pairs their digits.
    """

    n: int
    kept: np.ndarray
    sources: np.ndarray  # for each entry of the matrix, its place in the row
    present: np.ndarray  # 0 for the entries that are always zero
    weights: np.ndarray

    def pack(self, matrices: Array) -> Array:
        return _take(matrices.reshape(*matrices.shape[:-2], self.n**2), self.kept)

    def unpack(self, rows: Array) -> Array:
        entries = _take(rows, self.sources) * like(self.present, rows)
        return entries.reshape(*rows.shape[:-1], self.n, self.n)

    def vectorize(self, matrices: Array) -> Array:
        return self.pack(matrices) * like(self.weights, matrices)

    def unvectorize(self, rows: Array) -> Array:
        return self.unpack(rows / like(self.weights, rows))


def _take(rows: Array, places: np.ndarray) -> Array:
    # NumPy's `take` gives contiguous rows, where indexing would give contiguous columns.
    return rows[..., like(places, rows)] if is_tensor(rows) else rows.take(places, axis=-1)


def _layout(keep: np.ndarray, mirrored: bool) -> Layout:
    places = np.where(keep, keep.cumsum().reshape(keep.shape) - 1, 0)
    present, weights = keep.astype(float), np.ones(keep.sum())
    if mirrored:
        places, present = np.maximum(places, places.T), np.ones(keep.shape)
        weights = np.where(np.eye(len(keep)), 1, math.sqrt(2))[keep]
    return Layout(len(keep), np.flatnonzero(keep), places.ravel(), present.ravel(), weights)


@cache
def symmetric_layout(n: int) -> Layout:
    """The upper triangle by rows, which is pyRiemann's order."""
    return _layout(np.tri(n, dtype=bool).T, mirrored=True)


@cache
def lower_layout(n: int) -> Layout:
    return _layout(np.tri(n, dtype=bool), mirrored=False)


@cache
def full_layout(n: int) -> Layout:
    return _layout(np.ones((n, n), dtype=bool), mirrored=False)


@dataclass(frozen=True)
class ComplexRows:
    """The n² real numbers of a Hermitian matrix, or of a triangular one with a real diagonal.

    They are the real parts, laid out as for a real matrix, and then the imaginary parts off the
    diagonal. A row of the matrix's `real_form` holds each of them twice.
    """

    first: np.ndarray
    second: np.ndarray
    signs: np.ndarray  # of the second copy
    width: int  # of a row of the real form

    def merged(self, rows: np.ndarray) -> np.ndarray:
        return 0.5 * _take(rows, self.first) + 0.5 * self.signs * _take(rows, self.second)

    def doubled(self, rows: np.ndarray) -> np.ndarray:
        wide = np.zeros((*rows.shape[:-1], self.width))
        wide[..., self.first], wide[..., self.second] = rows, self.signs * rows
        return wide


@cache
def complex_rows(layout: Callable[[int], Layout], n: int) -> ComplexRows:
    rows, columns = np.divmod(layout(n).kept, n)
    blocks = layout(2 * n).sources.reshape(n, 2, n, 2)[rows, :, columns, :]
    off = blocks[rows != columns]
    return ComplexRows(
        np.concat([blocks[:, 0, 0], off[:, 1, 0]]),
        np.concat([blocks[:, 1, 1], off[:, 0, 1]]),
        np.repeat([1.0, -1.0], [len(blocks), len(off)]),
        len(layout(2 * n).kept),
    )
