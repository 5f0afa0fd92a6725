"""The mean of subspaces."""

import numpy as np

from covgeo._arrays.coercion import (
    Array,
    ArrayLike,
    ArrayOrTensor,
    as_weights,
    detached,
    is_tensor,
    keeps_tensors,
    like,
    namespace,
    raw,
    to_numpy,
)
from covgeo._errors import stopped_short
from covgeo._linalg.decompose import singular_values
from covgeo.grassmann._arc import Arc
from covgeo.grassmann._bases import as_basis
from covgeo.grassmann._principal import leading_directions
from covgeo.grassmann._smooth import SmoothArc, alignment

_TOLERANCE = 1e-12  # radians
_MAX_STEPS = 2000


@keeps_tensors
def mean(X: ArrayLike, *, sample_weight: ArrayLike | None = None) -> ArrayOrTensor:
    """The Karcher mean of subspaces.

    Parameters
    ----------
    X : array or tensor of shape (N, D, d)
        Independent columns that span each subspace.
    sample_weight : array or tensor of shape (N,), optional
        Weights that are not negative, and not all zero.

    Returns
    -------
    array or tensor of shape (D, d)
        An orthonormal basis of the mean. For tensors it is the basis nearest to the first of X
        that is not almost at 90° to the mean, so that its entries have a gradient.

    Notes
    -----
    The weighted sum of ``log_map(X, mean)`` vanishes at the mean. It is unique if the subspaces
    lie within 45° of some point [1]_. Otherwise this is the local minimum of the squared distances
    that descent reaches from the mean of the projectors. A descent that stops short warns.

    References
    ----------
    .. [1] Afsari (2011). Riemannian Lp center of mass: existence, uniqueness, and convexity.
       https://doi.org/10.1090/S0002-9939-2010-10541-5

    Examples
    --------
    >>> mean([[[1], [0]], [[1], [3**0.5]]]).round(3)
    array([[0.866],
           [0.5  ]])
    """
    X = as_basis(X, "X")
    if X.ndim != 3 or not len(X):
        raise ValueError(f"X has shape {tuple(X.shape)}. Stack one or more bases as (N, D, d).")
    weights = as_weights(np.ones(len(X)) if sample_weight is None else sample_weight, len(X))
    if not weights.any():
        raise ValueError("Every sample_weight is zero. Give at least one subspace a weight.")
    weights = like(weights / weights.max(), X)[:, None, None]
    weights = weights / weights.sum()
    centre = _descend(raw(X), raw(weights))
    return _differentiable(like(centre, X), X, weights) if is_tensor(X) else centre


def _descend(X: Array, weights: Array) -> Array:
    vectors = to_numpy(X * weights**0.5).mT.reshape(-1, X.shape[1])
    centre = like(leading_directions(vectors, X.shape[2]), X)
    for _ in range(_MAX_STEPS):
        # The curvature is not negative, so a whole step never overshoots.
        step = (weights * Arc.between(centre, X).velocity()).sum(0)
        residual = namespace(X).linalg.matrix_norm(step).item()
        centre = as_basis(Arc.along(centre, step).at(1.0), "the mean")
        if residual <= _TOLERANCE:
            return centre
    stopped_short(
        f"The mean stopped after {_MAX_STEPS} steps with a residual of {residual:.1e} radians: "
        "the subspaces are too spread out to have a clear centre."
    )
    return centre


def _differentiable(centre: Array, X: Array, weights: Array) -> Array:
    """The mean in a basis that depends smoothly on X, and not on the path of the descent."""
    from covgeo._linalg.implicit import fixed_point

    cosines = singular_values(raw(centre.mT @ X))[:, -1]
    reference = X[int((1 * (cosines >= 0.01 * cosines.max())).argmax())]

    def update(point: Array) -> Array:
        point = as_basis(point, "the mean")
        step = (weights * SmoothArc.between(point, X).velocity()).sum(0)
        moved = SmoothArc.along(point, step).at(1.0)
        return moved @ alignment(moved, reference)

    return fixed_point(update, centre @ alignment(centre, detached(reference)), units=1.0)
