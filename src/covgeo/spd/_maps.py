"""Geodesics, log and exp maps and transport, in tiles: memory is the output and little more."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from covgeo._arrays.checks import as_square, finite, symmetrized
from covgeo._arrays.coercion import (
    Array,
    ArrayLike,
    ArrayOrTensor,
    anywhere,
    as_float64,
    in_double,
    keeps_tensors,
    like,
    namespace,
)
from covgeo._linalg.gradient import is_tracked
from covgeo._runtime.pool import spans
from covgeo._runtime.tiles import in_tiles, matrix_tiles
from covgeo.spd._cone import TOO_FAR, definite, errors_of_the_whole
from covgeo.spd._forms import form_of
from covgeo.spd._inputs import check_broadcast
from covgeo.spd.metrics._base import Metric
from covgeo.spd.metrics._divergence import Divergence
from covgeo.spd.metrics._registry import riemannian


@definite("geodesic", TOO_FAR)
@keeps_tensors
def geodesic(
    A: ArrayLike, B: ArrayLike, t: ArrayLike, metric: str | Divergence = "airm"
) -> ArrayOrTensor:
    """The point at time t on the shortest path from A, at 0, to B, at 1.

    Parameters
    ----------
    A, B : arrays or tensors of shape (..., n, n)
        Positive definite matrices, real symmetric or complex Hermitian. They broadcast.
    t : float, array or tensor of shape (...)
        It broadcasts against the leading axes, so two matrices and `(T,)` times give `(T, n, n)`.
        It may lie outside [0, 1].
    metric : str or Metric, default "airm"
        As for `distance`. A divergence has no geodesics.

    Returns
    -------
    array or tensor of shape (..., n, n)

    Raises
    ------
    NotPositiveDefiniteError
        If the path leaves the positive definite matrices, as Euclidean and Bures-Wasserstein ones
        can outside [0, 1], or if the dtype cannot hold the point as a positive definite matrix.

    Notes
    -----
    Under AIRM it is A^½ (A^-½ B A^-½)ᵗ A^½. Under a flat metric it is a line in the chart.

    Examples
    --------
    >>> geodesic([[1.0]], [[4.0]], [0.5, 2.0]).ravel().round(9)
    array([ 2., 16.])
    """
    metric = riemannian(metric, "geodesics")
    return _each(metric, metric.geodesic, A=A, B=B, t=t)


@keeps_tensors
def log_map(X: ArrayLike, base: ArrayLike, metric: str | Divergence = "airm") -> ArrayOrTensor:
    """The velocity at `base` of the geodesic that reaches X at t = 1.

    Parameters
    ----------
    X, base : arrays or tensors of shape (..., n, n)
        Positive definite matrices, real symmetric or complex Hermitian. They broadcast.
    metric : str or Metric, default "airm"
        As for `distance`. A divergence has no log map.

    Returns
    -------
    array or tensor of shape (..., n, n)
        Symmetric or Hermitian matrices, in the units of X.

    Notes
    -----
    Under AIRM it is P^½ log(P^-½ X P^-½) P^½, for the base P.

    Examples
    --------
    >>> log_map([[2 * np.e]], [[2.0]]).round(12)
    array([[2.]])
    """
    metric = riemannian(metric, "log map")
    return finite(_each(metric, metric.log_map, X=X, base=base), "The log map")


@definite("exp_map", TOO_FAR)
@keeps_tensors
def exp_map(V: ArrayLike, base: ArrayLike, metric: str | Divergence = "airm") -> ArrayOrTensor:
    """The inverse of `log_map`: where the velocities V lead from `base` in unit time.

    Parameters
    ----------
    V : array or tensor of shape (..., n, n)
        Symmetric or Hermitian matrices of any sign.
    base : array or tensor of shape (..., n, n)
        Positive definite matrices, which broadcast against V.
    metric : str or Metric, default "airm"
        As for `distance`. A divergence has no exp map.

    Returns
    -------
    array or tensor of shape (..., n, n)

    Raises
    ------
    NotPositiveDefiniteError
        As `geodesic` does.

    Notes
    -----
    Under AIRM it is P^½ exp(P^-½ V P^-½) P^½, for the base P.

    Examples
    --------
    >>> exp_map([[1.0]], [[1.0]]).round(6)
    array([[2.718282]])
    """
    metric = riemannian(metric, "exp map")
    return _each(metric, metric.exp_map, V=V, base=base)


@keeps_tensors
def transport(
    V: ArrayLike, start: ArrayLike, end: ArrayLike, metric: str | Divergence = "airm"
) -> ArrayOrTensor:
    """Carry tangent vectors along a geodesic, keeping their lengths and angles.

    Parameters
    ----------
    V : array or tensor of shape (..., n, n)
        Symmetric or Hermitian matrices of any sign, as vectors at `start`.
    start, end : arrays or tensors of shape (..., n, n)
        Positive definite matrices. All three broadcast.
    metric : str or Metric, default "airm"
        As for `distance`. A divergence has no transport.

    Returns
    -------
    array or tensor of shape (..., n, n)
        The vectors at `end`.

    Notes
    -----
    Under AIRM it is E V Eᵀ with E = (end start⁻¹)^½. Under Bures-Wasserstein it is integrated
    numerically, to about 1e-9.

    Examples
    --------
    >>> transport([[3.0]], [[1.0]], [[4.0]]).round(12)
    array([[12.]])
    """
    metric = riemannian(metric, "transport")
    moved = _each(metric, metric.transport, V=V, start=start, end=end)
    return finite(moved, "The transported vector")


@np.errstate(all="ignore")  # an overflow is reported by the check on the result
def _each(metric: Metric, work: Callable[..., Array], **given: ArrayLike) -> Array:
    """`work` on arguments that broadcast. V holds vectors, t times, and any other points."""
    squares = {name: as_square(values, name) for name, values in given.items() if name != "t"}
    arguments = {name: matrices for name, (matrices, _) in squares.items()}
    form, sample = form_of(metric, *arguments.values()), next(iter(arguments.values()))
    if "t" in given:
        arguments["t"] = times = like(as_float64(given["t"], "t"), sample)[..., None, None]
        if anywhere(~namespace(times).isfinite(times)):
            raise ValueError("t must be finite.")
    *batch, n, _ = check_broadcast(**arguments)

    def read(name: str, cuts: dict[str, Array]) -> Any:
        if name == "t":
            return cuts[name]
        if name == "V":
            return form.vectors(cuts[name], squares[name][1], cuts.get("base"))
        return form.factor(cuts[name], squares[name][1])

    def block(index: tuple[slice, ...] = ()) -> Array:
        cuts = {name: _cut(values, index) for name, values in arguments.items()}
        return form.matrices(symmetrized(work(*(read(name, cuts) for name in cuts))))

    tiles = matrix_tiles(in_double(sample[..., :0, :]), math.prod(batch))
    # A graph keeps every tile alive, so there is nothing to gain.
    if len(tiles) < 2 or any(map(is_tracked, arguments.values())):
        return block()
    blocks = _blocks(batch, tiles[0].stop)
    parts = [slice(*ends) for ends in pairwise([*blocks, math.prod(batch)])]
    with errors_of_the_whole(block):
        flat = in_tiles(lambda part: block(blocks[part.start]).reshape(-1, n, n), parts, sample)
    return flat.reshape(*batch, n, n)


def _blocks(shape: list[int], size: int) -> dict[int, tuple[slice, ...]]:
    """Boxes of up to `size` items that cover `shape`, each after the flat place of its first."""
    axis = next(k for k in range(len(shape)) if math.prod(shape[k + 1 :]) <= size)
    inner, rest = math.prod(shape[axis + 1 :]), (slice(None),) * (len(shape) - axis - 1)
    return {
        (row * shape[axis] + span.start) * inner: (*(slice(k, k + 1) for k in outer), span, *rest)
        for row, outer in enumerate(np.ndindex(*shape[:axis]))
        for span in spans(shape[axis], size // inner)
    }


def _cut(matrices: Array, index: tuple[slice, ...]) -> Array:
    """What a box takes from matrices that broadcast. Their axes of length 1 stay as they are."""
    if not index:
        return matrices
    batch = matrices.shape[:-2]
    axes = zip(index[len(index) - len(batch) :], batch, strict=True)
    return matrices[tuple(part if length > 1 else slice(None) for part, length in axes)]
