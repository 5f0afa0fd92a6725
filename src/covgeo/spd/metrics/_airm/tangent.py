"""Tangent coordinates at M: the upper triangle of log(M^-½ X M^-½), with √2 off the diagonal.

With M = L Lᵀ and L = M^½ O, that is O log(L⁻¹ X L⁻ᵀ) Oᵀ, and the triangle whitens quickest.
"""

from typing import NamedTuple

from covgeo._arrays.coercion import Array, empty
from covgeo._linalg.factor import Points, as_points
from covgeo._linalg.scalar import EXP
from covgeo._linalg.spectral import gram, polar, spectral
from covgeo._linalg.vectorization import symmetric_layout
from covgeo._runtime.tiles import in_tiles, matrix_tiles
from covgeo.spd.metrics._airm.mean import mean_by_passes, mean_in_one_call
from covgeo.spd.metrics._airm.pencil import whitened_log
from covgeo.spd.metrics._averaging import TOLERANCE


class Frame(NamedTuple):
    base: Points
    turn: Array = None  # O. Without it, features have the same distances, which will do for search


def frame_at(base: Points) -> Frame:
    return Frame(base, polar(base.cholesky, base.condition))


def features(X: Points, frame: Frame, logs: Array = None) -> Array:
    turn, layout, base = frame.turn, symmetric_layout(X.order), frame.base[None]

    def tile(part: slice) -> Array:
        found = whitened_log(base, X[part]) if logs is None else logs[part]
        return layout.vectorize(found if turn is None else turn @ found @ turn.mT)

    return in_tiles(tile, matrix_tiles(X.matrices), X.matrices)


def matrices(coordinates: Array, frame: Frame) -> Array:
    logs = symmetric_layout(frame.base.order).unvectorize(coordinates)
    return gram(frame.base.cholesky @ frame.turn.mT @ spectral(logs / 2, EXP))


def at_mean(X: Points, weights: Array) -> tuple[Array, Frame, Array]:
    """The mean of a raw stack, the frame there, and the coordinates of the stack in it."""
    mean, logs = mean_in_one_call(X, weights, None, TOLERANCE), None
    if mean is None:
        mean = mean_by_passes(X, weights, None, TOLERANCE, logs := empty(X.matrices.shape, weights))
    frame = frame_at(as_points(mean, "The mean"))
    return mean, frame, features(X, frame, logs)
