"""Shrinkage: Σ becomes (1 - a) Σ + a T, for an amount a that is given or estimated.

The amounts are the classical ones for the target T = (tr Σ / p) I, batched over leading axes.
Applied to standardised features they give the target T = diag Σ, and do not depend on units.
"""

from numbers import Real

import numpy as np

from covgeo._arrays.checks import diagonal
from covgeo._arrays.coercion import Array, identity, like, namespace

ESTIMATED = ("ledoit_wolf", "oas")


def check_shrinkage(shrinkage: object) -> None:
    fixed = isinstance(shrinkage, Real) and not isinstance(shrinkage, bool)
    if not (0 <= shrinkage <= 1 if fixed else shrinkage in ESTIMATED):  # type: ignore[operator]
        raise ValueError(
            f"shrinkage must be a number from 0 to 1, 'ledoit_wolf' or 'oas', not {shrinkage!r}."
        )


def ledoit_wolf_amount(
    centred: Array, covariance: Array, weights: Array | None = None, size: Array | None = None
) -> Array:
    """The amount `(...)` of Ledoit and Wolf (2004), as in scikit-learn.

    `centred` is `(..., n, p)`, and `covariance` is its scatter divided by n, or by the sum of the
    frequency `weights` `(n,)`. With `size` features in place of p, constant ones do not count.
    """
    xp = namespace(covariance)
    size = covariance.shape[-1] if size is None else size
    level, norm = _level_and_norm(covariance, size)
    fourth = (xp.vecdot(centred, centred).real / level[..., None]) ** 2
    count = centred.shape[-2] if weights is None else xp.sum(weights)
    mean_fourth = (xp.sum(fourth, axis=-1) if weights is None else fourth @ weights) / count
    return _ratio_up_to_one((mean_fourth - norm) / count, norm - size)


def oas_amount(covariance: Array, count: float, size: Array | None = None) -> Array:
    """The oracle approximating amount `(...)` of Chen et al. (2010), as in scikit-learn."""
    size = covariance.shape[-1] if size is None else size
    _, norm = _level_and_norm(covariance, size)
    return _ratio_up_to_one((norm + size**2) / (count + 1), norm - size)


def toward_identity(covariance: Array, amount: Array | float) -> Array:
    """(1 - a) Σ + a (tr Σ / p) I, with one amount or one for each matrix."""
    level = namespace(covariance).mean(diagonal(covariance).real, axis=-1)
    return _blend(covariance, level[..., None, None] * identity(covariance), amount)


def kind_levels(variances: Array, kinds: np.ndarray) -> Array:
    """For each channel, the mean of the `variances` `(..., p)` of its kind, if that is not 0."""
    xp, alike = namespace(variances), kinds[:, None] == kinds
    levels = variances @ like(alike / alike.sum(axis=0), variances)
    return xp.where(levels > 0, levels, xp.mean(variances, axis=-1, keepdims=True))


def toward_diagonal(covariance: Array, amount: Array | float) -> Array:
    """(1 - a) Σ + a diag Σ, with one amount or one for each matrix."""
    return _blend(covariance, covariance * identity(covariance), amount)


def unit_free_amount(
    shrinkage: float | str,
    covariance: Array,
    count: float,
    centred: Array | None = None,
    weights: Array | None = None,
) -> Array | float:
    """The amount for `toward_diagonal`. Only "ledoit_wolf" needs the `centred` samples."""
    check_shrinkage(shrinkage)
    if not isinstance(shrinkage, str):
        return float(shrinkage)
    xp = namespace(covariance)
    variance = diagonal(covariance).real
    scale = xp.sqrt(xp.where(variance > 0, variance, 1.0))[..., None, :]
    correlation = covariance / scale / scale.mT
    size = xp.clip(xp.sum(variance > 0, axis=-1), 1, None)
    if shrinkage == "oas":
        return oas_amount(correlation, count, size)
    if centred is None:
        raise ValueError(
            "Ledoit-Wolf shrinkage needs the samples themselves, which a stream does not keep. "
            "Use shrinkage='oas', or fit all samples at once."
        )
    return ledoit_wolf_amount(centred / scale, correlation, weights, size)


def _level_and_norm(covariance: Array, size: Array | int) -> tuple[Array, Array]:
    """The mean variance m, and |Σ/m|², which exceeds the size by |Σ/m - I|²."""
    xp = namespace(covariance)
    trace = xp.sum(diagonal(covariance).real, axis=-1)
    level = xp.where(trace > 0, trace, 1.0) / size
    # Dividing first keeps fourth powers of teslas in range.
    return level, xp.sum(abs(covariance / level[..., None, None]) ** 2, axis=(-2, -1))


def _ratio_up_to_one(noise: Array, spread: Array) -> Array:
    xp = namespace(spread)
    below = (noise < spread) & (spread > 0)
    return xp.where(below, xp.clip(noise, 0.0, None) / xp.where(below, spread, 1.0), 1.0)


def _blend(covariance: Array, target: Array, amount: Array | float) -> Array:
    share = amount if isinstance(amount, int | float) else amount[..., None, None]
    return (1 - share) * covariance + share * target
