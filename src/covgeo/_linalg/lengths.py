"""Euclidean lengths and distance tables that neither overflow nor cancel."""

import math
from dataclasses import dataclass

import numpy as np

from covgeo._arrays.checks import finite
from covgeo._arrays.coercion import Array, anywhere, identity, is_tensor, like, namespace
from covgeo._linalg.gradient import Call, Looped, Primitive, SelfAdjoint, total
from covgeo._runtime.pool import spans
from covgeo._runtime.tiles import table

# A squared distance from a matrix product errs by ε times the squared norms. Under this share
# of them it would have fewer than 12 digits, and is found by subtraction.
_CANCELLED = 1e-3
_LEAST_TO_SQUARE = 1e-157  # the square then has nine digits left


class _Reciprocal(SelfAdjoint):
    """1 / d, and 0 at 0: the factor that turns the gradient of d²/2 into that of a distance d."""

    uses_kernels = False

    def compute(self, lengths: Array) -> Array:
        return 1 / namespace(lengths).where(lengths > 0, lengths, math.inf)

    def pushforward(self, call: Call, tangent: Array) -> Array:
        if anywhere(call.inputs[0] == 0):
            raise NotImplementedError(
                "A distance has no second derivative where it is zero. Its square has one: "
                "pass squared=True, or for Mahalanobis sum the squares of whiten(X)."
            )
        return -tangent * call.result * call.result


def slope(distances: Array, squared: bool, *, mirrored: bool = False) -> Array:
    """The derivative of d, or of d², with respect to d²/2. That of d is taken as 0 at 0.

    The diagonal of a `mirrored` table is a constant, and gets 0.
    """
    xp = namespace(distances)
    if mirrored:
        eye = identity(distances)
        return slope(distances + eye, squared) * (1 - eye)
    return xp.full_like(distances, 2.0) if squared else _Reciprocal()(distances)


class _Root(SelfAdjoint):
    uses_kernels = False

    def compute(self, values: Array) -> Array:
        return namespace(values).sqrt(values)

    def pushforward(self, call: Call, tangent: Array) -> Array:
        return tangent * slope(call.result, False) / 2


def root(values: Array) -> Array:
    """Distances from their squares. The gradient at zero is zero."""
    return _Root()(values)


@np.errstate(over="ignore", under="ignore")
def squares(distances: Array) -> Array:
    """The squares of distances, in place where that is safe: a table can be most of the memory."""
    if anywhere((distances < _LEAST_TO_SQUARE) & (distances > 0)):
        raise ValueError("A squared distance is under the range of float64. Change the units.")
    in_place = isinstance(distances, np.ndarray)
    return finite(np.square(distances, out=distances) if in_place else distances**2, "A distance")


@dataclass
class _Norm(Primitive):
    squared: bool

    @np.errstate(over="ignore", invalid="ignore")
    def compute(self, values: Array) -> Array:
        xp = namespace(values)
        lengths = xp.sqrt(xp.linalg.vecdot(values, values))
        if not ((lengths > 1e-140) & (lengths < 1e140)).all():
            scale = binade(xp.max(abs(values), axis=-1))
            scaled = values / scale[..., None]
            lengths = xp.sqrt(xp.linalg.vecdot(scaled, scaled)) * scale
        return squares(lengths) if self.squared else lengths

    def pullback(self, call: Call, gradient: Array) -> list[Array]:
        return [self._direction(call) * gradient[..., None]]

    def pushforward(self, call: Call, tangent: Array) -> Array:
        return (self._direction(call) * tangent).sum(-1)

    def _direction(self, call: Call) -> Array:
        return call.inputs[0] * slope(call.result, self.squared)[..., None]


def norm(vectors: Array, squared: bool = False) -> Array:
    """The length along the last axis, or its square. The gradient at zero is zero."""
    return _Norm(squared)(vectors)


def binade(values: Array) -> Array:
    """A power of two near each raw value, by which division is exact."""
    xp = namespace(values)
    return 2.0 ** xp.floor(xp.log2(xp.clip(values, 1e-300, 1e300)))


def largest(values: Array) -> Array:
    return namespace(values).maximum(values.max(), -values.min())


def widened(rows: Array, scale: Array, margin: float = 0.0) -> Array:
    """Rows (x / scale, 1, (1 - margin) |x / scale|²), for `squared_distances`."""
    xp = namespace(rows)
    wide = xp.empty((len(rows), rows.shape[1] + 2), dtype=rows.dtype, device=rows.device)
    scaled = xp.multiply(rows, 1 / scale, out=wide[:, :-2])
    wide[:, -2], wide[:, -1] = 1, (1 - margin) * xp.linalg.vecdot(scaled, scaled)
    return wide


def squared_distances(x: Array, y: Array, out: Array = None) -> Array:
    """|x - y|² - margin (|x|² + |y|²) for all `widened` rows, in one matrix product."""
    left = -2 * x
    left[:, -2], left[:, -1] = x[:, -1], 1
    return namespace(x).matmul(left, y.mT, out=out)


def distance_table(
    X: Array, Y: Array | None = None, weights: Array = 1.0, squared: bool = False
) -> Array:
    """|weights (x - y)| for all rows of X and of Y, or of X with itself, by matrix products."""
    return _Pairwise(squared)(X, Y, like(weights, X) if is_tensor(X) else weights)


@dataclass
class _Pairwise(Looped):
    squared: bool

    def compute(self, X: Array, Y: Array, weights: Array) -> Array:
        distances = _distances(X, Y, weights)
        return squares(distances) if self.squared else distances

    def pullback(self, call: Call, gradient: Array) -> list[Array]:
        a, b, slopes = self._parts(call)
        pull = gradient * slopes
        of_x, of_y = pull.sum(1)[:, None] * a - pull @ b, pull.sum(0)[:, None] * b - pull.mT @ a
        return [of_x + of_y] if call.inputs[1] is None else [of_x, of_y]

    def pushforward(self, call: Call, u: Array, v: Array, _: None) -> Array:
        (a, b, slopes), v = self._parts(call), u if call.inputs[1] is None else v
        return slopes * total(
            None if u is None else (a * u).sum(1)[:, None] - u @ b.mT,
            None if v is None else (b * v).sum(1) - a @ v.mT,
        )

    def _parts(self, call: Call) -> tuple[Array, Array, Array]:
        """The rows a and b for which a - b is the gradient of d²/2 in x, and the slopes."""
        X, Y, weights = call.inputs
        centre = X.detach().mean(0)
        a, b = ((rows - centre) * weights**2 for rows in (X, X if Y is None else Y))
        return a, b, slope(call.result, self.squared, mirrored=Y is None)


def _distances(x: Array, Y: Array | None, weights: Array) -> Array:
    xp, y = namespace(x), x if Y is None else Y
    centre = xp.full_like(x[:, 0], 1 / len(x)) @ x
    sides = [rows - centre for rows in ([x] if Y is None else [x, y])]
    for rows in sides:
        rows *= weights
    scale = max(float(binade(largest(rows))) for rows in sides)
    scale = 1.0 if 1e-50 < scale < 1e50 else scale  # usually there is no pass to scale back
    sides = [widened(rows, scale) for rows in sides]
    # Cancellation needs |y| near |x|, so the limit can go by x alone.
    limits = _CANCELLED * sides[0][:, -1:] + 1e-280

    @np.errstate(invalid="ignore")
    def tile(rows: slice, columns: slice, block: Array) -> None:
        squared_distances(sides[0][rows], sides[-1][columns], block)
        if Y is None and rows.start == columns.start:
            index = xp.arange(len(block), device=block.device)
            block[index, index] = math.inf  # `table` will make these zero
        cancelled = block <= limits[rows]
        xp.sqrt(block, out=block)
        if scale != 1:
            block *= scale
        if cancelled.any():
            (places,) = xp.nonzero(cancelled.reshape(-1))
            for part in spans(len(places), 2**17 // x.shape[1]):
                i, j = places[part] // block.shape[1], places[part] % block.shape[1]
                block[i, j] = norm((x[rows][i] - y[columns][j]) * weights)

    return table(tile, x, Y, 4096 if is_tensor(x) else 96, stretch=8)


def smallest(values: Array, count: int) -> Array:
    """The columns of the `count` least values in each row, least first."""
    if is_tensor(values):
        return values.topk(min(count, values.shape[1]), largest=False).indices
    if count >= values.shape[1]:
        return values.argsort(axis=1)
    columns = values.argpartition(count - 1, axis=1)[:, :count]
    order = np.take_along_axis(values, columns, axis=1).argsort(axis=1)
    return np.take_along_axis(columns, order, axis=1)
