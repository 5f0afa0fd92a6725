"""The Gaussian of rows in which NaN is a gap: its fit, its distances and its blame.

With U Uᵀ the inverse covariance, a row whitens to w = (x - µ) U, and its cell j moves w along row j
of U. A row with gaps has the least distance that any filling of them would give: the length of w
after the rows of U that belong to the gaps are projected out. A fit fills the gaps by expectation
maximisation (Dempster, Laird and Rubin 1977), so it needs no row to be whole.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from covgeo._arrays.samples import TILE
from covgeo._errors import stopped_short
from covgeo._runtime.pool import spans
from covgeo.covariance._engine import unit_free_amount

FOLDS = 5
_RIDGE = 1e-9  # in standard units. It lets columns that follow from one another be factored
_ROUNDS = 100  # of EM
_SETTLED = 0.02  # a change in a deviation, from one round to the next, that moves no threshold
_FARTHEST = 1e100  # deviations. A placeholder such as 1e308 is then an outlier like any other


class Measured(NamedTuple):
    white: np.ndarray  # (n, p), the rows with their likeliest filling, whitened
    squares: np.ndarray  # (n,), the squared distances
    share: np.ndarray  # (n,), of the degrees of freedom that each row has left


class Gaussian:
    """Without `upper`, it is in standard units. With `weights`, a square is wᵀ weights w."""

    def __init__(
        self,
        mean: np.ndarray,
        covariance: np.ndarray,
        upper: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> None:
        self.mean, self.covariance, self.weights = mean, covariance, weights
        self.upper = inverse_factor(covariance) if upper is None else upper

    @cached_property
    def axes(self) -> np.ndarray:
        """The direction in which each cell moves a whitened row."""
        axes = self.upper / self._peaks[:, None]  # keeps the squares in range
        return axes / np.linalg.norm(axes, axis=1, keepdims=True)

    @cached_property
    def freedom(self) -> float:
        """The mean squared distance of complete rows."""
        return float(self._counted.trace())

    @cached_property
    def _peaks(self) -> np.ndarray:
        return np.abs(self.upper).max(axis=1)

    @cached_property
    def _counted(self) -> np.ndarray:
        """The covariance of whitened rows: the identity, but 0 in directions without variance."""
        varying = self.upper.T @ self.covariance @ self.upper
        return varying if self.weights is None else varying @ self.weights

    @np.errstate(over="ignore")
    def measure(self, rows: np.ndarray, product: Callable[..., np.ndarray] = np.matmul) -> Measured:
        """The slower `product=np.vecmat` gives a row the same bits in a batch of any size."""
        missing, limit = np.isnan(rows), _FARTHEST / self._peaks
        deviations = np.minimum(np.maximum(rows - self.mean, -limit), limit)
        deviations[missing] = 0.0
        white, share = product(deviations, self.upper), np.ones(len(rows))
        for some, bases, which in self._gap_bases(missing):
            white[some] -= np.vecmat(np.matvec(basis := bases[which], white[some]), basis)
            lost = np.vecdot(bases @ self._counted, bases).sum(axis=1)
            share[some] -= lost[which] / max(self.freedom, 0.5)
        weighted = white if self.weights is None else product(white, self.weights)
        return Measured(white, np.vecdot(white, weighted), share)

    def as_if_complete(self, measured: Measured) -> np.ndarray:
        """The squared distances at which complete rows are as unlikely.

        The cube root of χ²/k is nearly normal, with mean 1 - v and variance v = 2/9k (Wilson and
        Hilferty 1931). Unlike a p-value, it does not underflow far out.
        """
        if (complete := measured.share == 1).all():
            return measured.squares
        full = max(self.freedom, 0.5)
        own = np.maximum(measured.share * full, 0.5)
        excess = np.cbrt(measured.squares / own) - 1 + 2 / (9 * own)
        root = np.maximum(1 - 2 / (9 * full) + excess * np.sqrt(own / full), 0)
        return np.where(complete, measured.squares, full * root * root * root)

    def squares(self, rows: np.ndarray) -> np.ndarray:
        """Squared distances that compare between rows with gaps and rows without."""
        return self.as_if_complete(self.measure(rows))

    def drops(self, rows: np.ndarray, white: np.ndarray) -> np.ndarray:
        """What each squared distance would lose without each cell, `(n, p)`."""
        missing, drops = np.isnan(rows), np.square(white @ self.axes.T)
        for some, bases, which in self._gap_bases(missing):
            drops[some] /= (1 - np.square(bases @ self.axes.T).sum(axis=1)).clip(1e-14)[which]
        drops[missing] = 0.0
        return drops

    def _gap_bases(self, missing: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """Indices of rows, orthonormal bases `(m, gaps, p)` of gaps' axes, and each row's basis.

        Neighbours with the same gaps, as from a dead sensor, share one.
        """
        for some, gaps in _by_count(missing):
            anew = np.concatenate([[True], (gaps[1:] != gaps[:-1]).any(axis=1)])
            yield some, np.linalg.qr(self.axes[gaps[anew]].mT).Q.mT, anew.cumsum() - 1


def inverse_factor(covariance: np.ndarray) -> np.ndarray:
    lower = np.linalg.cholesky(covariance + _RIDGE * np.eye(len(covariance)))
    return np.ascontiguousarray(lapack.dtrtri(lower, lower=True)[0].T)


def estimated(
    cells: np.ndarray, weights: np.ndarray, shrinkage: float | str = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of weighted rows in standard units."""
    gaps = np.isnan(cells).any(axis=1)
    whole, partial = (weights > 0) & ~gaps, (weights > 0) & gaps
    gram = _gram(cells[whole], weights[whole])
    if not partial.any():
        return _moments(gram, shrinkage)
    squares = np.square(cells[weights > 0])
    variances = (np.nansum(squares, axis=0) + 1) / (np.isfinite(squares).sum(axis=0) + 1)
    mean, upper = np.zeros(len(variances)), np.diag(variances**-0.5)
    cells, weights = cells[partial], weights[partial]
    for _ in range(_ROUNDS):
        filled, unknown = completed(cells - mean, weights, upper)
        mean, covariance = _moments(gram + _gram(filled + mean, weights, unknown), shrinkage)
        before, upper = upper, inverse_factor(covariance)
        # These are the deviations of each cell given the earlier ones, however small they are.
        if (change := np.abs(np.log(upper.diagonal() / before.diagonal())).max()) < _SETTLED:
            return mean, covariance
    stopped_short(
        f"The fit to rows with gaps stopped while a deviation still changed by {change:.1%} a "
        "round. Leave out the emptiest columns, or give more rows."
    )
    return mean, covariance


def held_out_squares(
    cells: np.ndarray, weights: np.ndarray, fit: Callable[[np.ndarray], Gaussian], runs: int = 1
) -> np.ndarray:
    """Each row's squared distance from `fit(weights)`, with no weight on the row's own fold.

    A fold is made of `runs` runs of neighbours. Related rows tend to be stored together, and would
    vouch for one another if they were dealt out singly. Each fit fills its own gaps, since a
    filling by the whole fit would carry the held-out rows into it.
    """
    folds = np.arange(len(cells)) * (FOLDS * runs) // len(cells) % FOLDS
    squares = np.empty(len(cells))
    for held in folds == np.arange(FOLDS)[:, None]:
        squares[held] = fit(weights * ~held).squares(cells[held])
    return squares


def mostly_tied(cells: np.ndarray) -> np.ndarray:
    """The mask of the columns that seldom leave their median, as a flag does."""
    return np.mean(np.abs(cells) > 0, axis=0) < 0.2


def with_rare_columns(covariance: np.ndarray, whole: np.ndarray, tied: np.ndarray) -> np.ndarray:
    """A fold's covariance, mended where a `tied` column varies mostly in the rows held out.

    To the `whole` fit, those values are no surprise.
    """
    rare = tied & (covariance.diagonal() < whole.diagonal() / 2)
    return np.where(rare | rare[:, None], whole * (rare & rare[:, None]), covariance)


def completed(
    deviations: np.ndarray, weights: np.ndarray, upper: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Deviations from the mean with their likeliest filling, and the scatter that it lacks.

    That scatter is the sum of the gaps' covariances given the other cells.
    """
    missing, size = np.isnan(deviations), len(upper)
    filled, scatter = np.where(missing, 0.0, deviations), np.zeros(size * size)
    precision = upper @ upper.T
    pull = filled @ precision
    for some, gaps in _by_count(missing):
        down, across = gaps[:, :, None], gaps[:, None]
        unknown = np.linalg.inv(precision[down, across])
        filled[some[:, None], gaps] = -np.matvec(unknown, pull[some[:, None], gaps])
        unknown *= weights[some, None, None]
        scatter += np.bincount((down * size + across).ravel(), unknown.ravel(), size * size)
    return filled, scatter.reshape(size, size)


def _gram(rows: np.ndarray, weights: np.ndarray, unknown: np.ndarray | float = 0.0) -> np.ndarray:
    """The count, sums and sums of products, in one matrix that adds up over rows."""
    scaled = np.column_stack([np.ones(len(rows)), rows]) * np.sqrt(weights)[:, None]
    gram = scaled.T @ scaled
    gram[1:, 1:] += unknown
    return gram


def _moments(gram: np.ndarray, shrinkage: float | str) -> tuple[np.ndarray, np.ndarray]:
    count, mean = gram[0, 0], gram[0, 1:] / gram[0, 0]
    covariance = gram[1:, 1:] / count - np.outer(mean, mean)
    covariance = (covariance + covariance.T) / 2
    amount = unit_free_amount(shrinkage, covariance, count)
    return mean, (1 - amount) * covariance + amount * np.diag(covariance.diagonal())


def _by_count(missing: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Tiles of rows with equally many gaps: their indices `(m,)`, and the gaps' `(m, count)`."""
    if not missing.any():
        return
    counts = missing.sum(axis=1)
    for count in sorted(set(counts.tolist()) - {0}):
        rows = np.flatnonzero(counts == count)
        for span in spans(len(rows), max(4 * TILE // (count * missing.shape[1]), 1)):
            yield rows[span], np.nonzero(missing[rows[span]])[1].reshape(-1, count)
