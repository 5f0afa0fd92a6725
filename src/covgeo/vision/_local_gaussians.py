"""A mixture of local Gaussians: k-means cells of patch features, each with its own covariance.

    Σₖ = ((Sₖ + m W) / (nₖ - 1 + m) + εI) / sₖ,        d(x)² = min (x - µₖ)ᵀ Σₖ⁻¹ (x - µₖ)

Sₖ is the scatter of the nₖ patches of cell k, W is the covariance within all cells, and the
minimum is over the few cells whose means are nearest to x. sₖ is the cell's own spread as a share
of W's. Tight cells are plain background, and without it a speck of dust there outscores a defect.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.sparse.csgraph import connected_components

from covgeo._runtime.pool import spans
from covgeo.vision._sample import Group

_CELLS, NEAREST = 128, 3
_PRIOR = 4  # m, in images' worth of patches: a cell that large counts for as much as W
_FEW = 10  # patches of W's spread that each sₖ starts with
_SPREADS = 0.8, 1.25  # the limits of sₖ: with wider ones, edges outscore a scratch on a plain face
_SEEDING, _REFINING, _ROUNDS = 4096, 16384, 5  # k-means needs only to cut the space up, roughly
_FOLDS = 5
_TILE = 4096  # patches held in float64 at a time


class LocalGaussians(NamedTuple):
    """The means `(cells, p)`, and the lower Cholesky factors of the covariances `(cells, p, p)`."""

    means: np.ndarray
    factors: np.ndarray

    @classmethod
    def of(cls, images: Sequence[np.ndarray], ridge: float, seed: int) -> Self:
        """Fit to the patches `(count, p)` of some images."""
        patches, size = np.concatenate(images), images[0].shape[-1]
        labels = _labels(patches, _k_means(patches, seed))
        cells, counts = np.unique(labels, return_counts=True)
        means, scatters = np.empty((len(cells), size)), np.zeros((len(cells), size, size))
        for cell, mean, scatter in zip(cells, means, scatters, strict=True):
            members = patches[labels == cell]
            mean[:] = members.mean(axis=0, dtype=np.float64)
            for span in spans(len(members), _TILE):
                deviations = members[span] - mean
                scatter += deviations.T @ deviations
        within = scatters.sum(axis=0) / max(len(patches) - len(cells), 1)
        prior = _PRIOR * len(patches) / len(images)
        covariances = (scatters + prior * within) / (counts - 1 + prior)[:, None, None]
        squares = np.trace(scatters, axis1=1, axis2=2) / (np.trace(within) or 1)
        spreads = np.sqrt((squares + _FEW) / (counts - 1 + _FEW)).clip(*_SPREADS)
        factors = np.linalg.cholesky((covariances + ridge * np.eye(size)) / spreads[:, None, None])
        return cls(means, factors.astype(np.float32))

    def distances(self, features: np.ndarray) -> np.ndarray:
        """The distances `(...)` of patches `(..., p)`."""
        patches = features.reshape(-1, features.shape[-1]).astype(np.float64)
        nearest = np.argsort(_gaps(patches, self.means), axis=1)[:, :NEAREST]
        lengths = np.empty(nearest.shape)
        for cell in np.unique(nearest):
            rows, ranks = np.nonzero(nearest == cell)
            deviations = (patches[rows] - self.means[cell]).astype(np.float32)
            white = solve_triangular(
                self.factors[cell], deviations.T, lower=True, check_finite=False
            )
            lengths[rows, ranks] = np.linalg.norm(white, axis=0)
        return lengths.min(axis=1).reshape(features.shape[:-1])

    def packed(self) -> dict[str, Any]:
        """Without the zeros above the diagonals, which would add 10 MB to a file."""
        lower = np.tri(self.means.shape[1], dtype=bool)
        return {"means": self.means, "triangles": self.factors[:, lower]}

    @classmethod
    def unpacked(cls, means: np.ndarray, triangles: np.ndarray) -> Self:
        cells, size = means.shape
        factors = np.zeros((cells, size, size), np.float32)
        factors[:, np.tri(size, dtype=bool)] = triangles
        return cls(means, factors)


def folds(groups: Sequence[Group], count: int) -> Iterator[tuple[list[int], list[int]]]:
    """Of `count` images, those that lead a group: four fifths of the parts to fit, and the rest.

    Groups that share an image are one part.
    """
    together = np.zeros((count, count), bool)
    for first, *others in groups:
        together[first, others] = True
    used = np.array([first for first, *_ in groups])
    _, parts = connected_components(together[np.ix_(used, used)], directed=False)
    for fold in np.unique(parts % _FOLDS):
        yield used[parts % _FOLDS != fold].tolist(), used[parts % _FOLDS == fold].tolist()


def _k_means(patches: np.ndarray, seed: int) -> np.ndarray:
    from sklearn.cluster import kmeans_plusplus  # slow to import, and scoring does without

    random = np.random.RandomState(seed % 2**32)  # unlike Generator, the same in every NumPy
    some = patches[random.permutation(len(patches))[:_REFINING]].astype(np.float64)
    count = min(_CELLS, len(some))
    centres, _ = kmeans_plusplus(some[:_SEEDING], count, random_state=random, n_local_trials=1)
    for _ in range(_ROUNDS):
        labels = _labels(some, centres)
        centres = np.array([some[labels == cell].mean(axis=0) for cell in np.unique(labels)])
    return centres


def _labels(patches: np.ndarray, centres: np.ndarray) -> np.ndarray:
    tiles = spans(len(patches), _TILE)
    return np.concatenate([_gaps(patches[span], centres).argmin(axis=1) for span in tiles])


def _gaps(patches: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Half the squared distances `(patches, centres)`, less a term that is the same along a row."""
    return np.vecdot(centres, centres) / 2 - patches.astype(np.float64, copy=False) @ centres.T
