"""From covariances to the upper triangles U that whiten: |(x - µ) U| is the Mahalanobis distance.

U Uᵀ is the inverse of the covariance, where there is one. A direction without variance is given
a tiny one, so that samples on the data's plane score as if the redundant features were not there,
and samples off it score high and finite. Every threshold is in units of the features themselves.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from covgeo._arrays.checks import diagonal
from covgeo._arrays.coercion import (
    EPSILON,
    Array,
    detached,
    identity,
    is_tensor,
    namespace,
    to_numpy,
)
from covgeo._arrays.samples import TILE
from covgeo._errors import NotPositiveDefiniteError, listing, warn
from covgeo._linalg.gaussians import inverse_factor, inverse_factor_of_squares
from covgeo._linalg.packed import packed, packed_diagonal, room_for_triangles, unpacked
from covgeo._runtime.pool import run_tiles, spans

_CONSTANT = 1e-13  # a deviation under this share of the mean is the rounding of a long sum
_CONSTANT_UNIT = 1e-11  # the deviation that such a feature gets, as a share of its value
_ZERO_UNIT = 1e-18  # and if that is 0, which has no unit: small even beside teslas of MEG
_FLOOR = 1e-10  # the variance that other flat directions get, where each feature has 1


class Whitening(NamedTuple):
    """For each position: U, the rank (-1 for an invalid matrix), and the features that lose it."""

    upper: Array
    rank: Array
    redundant: Array


def whitening(mean: Array, covariances: Callable[[slice], Array], precision: float) -> Whitening:
    """`packed_whitening` of a few Gaussians, with square covariances and square U."""
    result = _factor(mean, packed(covariances(slice(None))), precision)
    return result._replace(upper=unpacked(result.upper))


def packed_whitening(
    mean: Array, covariances: Callable[[slice], Array], precision: float
) -> Whitening:
    """Factor the Gaussians with means `(positions, p)`, given packed covariances span by span."""
    positions, size = mean.shape
    if is_tensor(mean):
        return _factor(mean, covariances(slice(None)), precision)
    upper, redundant = room_for_triangles(positions, size), np.empty(mean.shape, bool)
    rank = np.empty(positions, int)

    def fill(span: slice) -> None:
        factored = _factor(mean[span], covariances(span), precision, upper[span])
        upper[span], rank[span], redundant[span] = factored  # NumPy skips a copy onto itself

    run_tiles(fill, spans(positions, TILE // upper.shape[1]))
    return Whitening(upper, rank, redundant)


def report(result: Whitening, positions: Sequence[int], names: Sequence[str] | None) -> None:
    """Refuse what is not a covariance, and warn once of all directions without variance."""
    size = result.redundant.shape[-1]
    if (result.rank == size).all():
        return
    rank = to_numpy(result.rank)
    refused = np.flatnonzero(rank < 0)
    faulty = refused if len(refused) else np.flatnonzero(rank < size)
    places = [tuple(map(int, np.unravel_index(k, positions))) for k in faulty if positions]
    subject = "The covariance"
    if places:
        others = f" (one of {len(places)} such positions)" if len(places) > 1 else ""
        subject += f" at {places[0]}{others}"
    if len(refused):
        raise NotPositiveDefiniteError(
            f"{subject} is not a covariance matrix: it must be finite and symmetric, with no "
            "negative variance in any direction. Compute it from samples, with Moments.",
            places if len(positions) > 1 else refused.tolist(),
        )
    features = np.flatnonzero(to_numpy(result.redundant[faulty[0]])).tolist()
    listed = listing([str(k) if names is None else repr(str(names[k])) for k in features], 6)
    warn(
        f"{subject} has rank {rank[faulty[0]]} of {size}: a direction has no variance, in "
        f"feature{'s' * (len(features) > 1)} {listed} (constant, duplicated or dependent features, "
        "or too few samples). A sample that moves along it scores very high. If that is not "
        "wanted, drop a feature, or use shrinkage or a ridge."
    )


@np.errstate(all="ignore")
def _factor(mean: Array, covariance: Array, precision: float, out: Array = None) -> Whitening:
    xp = namespace(covariance)
    size = mean.shape[-1]
    constant = xp.sqrt(packed_diagonal(covariance)) <= _CONSTANT * xp.abs(mean)
    noise = max(4 * precision, 64 * EPSILON)  # of an eigenvalue, as a share of the largest

    # Cholesky's success proves nothing. The trace of the inverse correlation matrix does: it is
    # at least 1 / λmin, and λmax is at most the size.
    upper, inflation = inverse_factor(covariance, out)
    if xp.all(inflation * noise * size < 1) and not xp.any(constant):
        return Whitening(upper, xp.sum(~constant, axis=-1), constant)
    return _factor_singular(mean, unpacked(covariance, symmetric=True), constant, noise)


def _factor_singular(mean: Array, covariance: Array, constant: Array, noise: float) -> Whitening:
    xp = namespace(covariance)
    eye = identity(covariance)
    deviation = xp.sqrt(xp.where(constant, 1.0, diagonal(covariance)))
    correlation = covariance / deviation[:, None] / deviation[..., None]
    correlation = xp.where(constant[:, None] | constant[..., None], eye, correlation)

    # No covariance exceeds the product of the deviations, be they zero. NaN fails here too.
    spread = xp.sqrt(diagonal(covariance))
    bounded = xp.abs(covariance) / 2 <= spread[:, None] * spread[..., None]
    valid = xp.all(bounded & xp.isfinite(correlation), axis=(1, 2))
    values, vectors = xp.linalg.eigh(detached(xp.where(valid[:, None, None], correlation, eye)))
    resolution = noise * values[:, -1:]
    valid = valid & (values[:, 0] > -100 * resolution[:, 0])
    flat = values <= resolution
    basis = vectors * flat[:, None]
    upper = inverse_factor_of_squares(correlation + basis @ basis.mT)

    if xp.any(flat) and xp.all(valid):
        # The flat directions now have variance 1. Stiffening them by QR costs no digits, as a tiny
        # variance would. U Uᵀ leaves them in place, but lets a gradient see how they turn.
        stiffness = xp.sqrt(1 / xp.clip(resolution, _FLOOR, 0.5) - 1)[..., None]
        stacked = xp.concat([stiffness * basis.mT @ upper @ upper.mT, upper.mT], axis=1)
        upper = xp.flip(xp.linalg.qr(xp.flip(stacked, axis=-1))[1].mT, axis=(1, 2))
        upper = upper * xp.sign(diagonal(upper))[:, None]

    # A mean that was rounded is off by the false deviation that it caused, which must not score.
    unit = _CONSTANT_UNIT * xp.abs(mean) + 1e5 * spread
    unit = detached(xp.where(unit > 0, unit, _ZERO_UNIT))
    rank = xp.sum(~flat, axis=-1) - xp.sum(constant, axis=-1)
    redundant = constant | (xp.vecdot(basis, basis) > 1e-6)
    upper = upper / xp.where(constant, unit, deviation)[..., None]
    return Whitening(packed(upper), xp.where(valid, rank, -1), redundant)
