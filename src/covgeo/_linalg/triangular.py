"""The logarithm and exponential of lower triangular matrices, with their derivatives.

Neither goes through eigenvectors, which a triangular matrix with equal diagonal entries lacks.
"""

from collections.abc import Callable
from dataclasses import dataclass

from covgeo._arrays.checks import as_stack, diagonal
from covgeo._arrays.coercion import Array, contiguous, detached, empty, identity, namespace
from covgeo._kernels.loading import workspace
from covgeo._linalg.factor import triangular_inverse
from covgeo._linalg.gradient import Call, Primitive
from covgeo._runtime.routes import kernel_for
from covgeo._runtime.tiles import in_tiles, matrix_tiles

_SMALL = 0.3  # the norm at which the series below reach rounding
_MOST_HALVINGS = 1100  # enough for any finite matrix


def _norms(stack: Array) -> Array:
    return abs(stack).sum((1, 2))


def _with_diagonal(stack: Array, values: Array) -> Array:
    return namespace(stack).tril(stack, k=-1) + values[:, :, None] * identity(stack)


def _square_root(lower: Array) -> Array:
    """Björck and Hammarling's recurrence, one subdiagonal at a time."""
    xp, n = namespace(lower), lower.shape[-1]
    if kernel := kernel_for("triangular_root", lower):
        kernel(contiguous(lower), root := empty(lower.shape, lower), workspace(n))
        return root
    roots = xp.sqrt(diagonal(lower))
    root, index = roots[:, :, None] * identity(lower), xp.arange(n, device=lower.device)
    for k in range(1, n):
        known = xp.linalg.vecdot(root[:, k:, :], root.mT[:, :-k, :])
        root[:, index[k:], index[:-k]] = (lower.diagonal(-k, 1, 2) - known) / (
            roots[:, k:] + roots[:, :-k]
        )
    return root


def _log(lower: Array) -> Array:
    """Take square roots until the matrix is near I, then sum log R = 2 atanh((R - I) / (R + I))."""
    xp, eye = namespace(lower), identity(lower)
    logs = xp.log(diagonal(lower))
    root = lower / xp.exp(xp.mean(logs, axis=1))[:, None, None]
    multiple = xp.full_like(logs[:, 0], 2.0)
    for _ in range(_MOST_HALVINGS):
        far = ((root - eye) ** 2).sum((1, 2)) > _SMALL**2
        if not far.any():
            break
        root[far] = _square_root(root[far])
        multiple[far] *= 2
    ratio = triangular_inverse(root + eye) @ (root - eye)
    square, series = ratio @ ratio, eye / 21
    for k in range(19, 0, -2):
        series = series @ square + eye / k
    return _with_diagonal(multiple[:, None, None] * (ratio @ series), logs)


def _exp(lower: Array) -> Array:
    """Halve, sum Taylor's series, and square. The diagonal is reset after each squaring."""
    xp, eye = namespace(lower), identity(lower)
    centre = xp.mean(diagonal(lower), axis=1)[:, None, None]
    lower = lower - centre * eye
    halvings = xp.ceil(xp.log2(xp.clip(_norms(lower) / _SMALL, 1.0, 1e300)))
    small, result = lower / 2 ** halvings[:, None, None], eye
    for k in range(13, 0, -1):
        result = result @ small / k + eye
    for remaining in range(int(halvings.max()) - 1, -1, -1):
        due = halvings > remaining
        exact = xp.exp(diagonal(lower[due]) / 2.0**remaining)
        result[due] = _with_diagonal(result[due] @ result[due], exact)
    return result * xp.exp(centre)


@dataclass
class _Triangular(Primitive):
    function: Callable[[Array], Array]

    def compute(self, lower: Array) -> Array:
        stack = as_stack(lower)
        if len(stack):
            parts = matrix_tiles(stack)
            return in_tiles(lambda s: self.function(stack[s]), parts, stack).reshape(lower.shape)
        return lower * 1

    def pullback(self, call: Call, gradient: Array) -> list[Array]:
        return [differential(self, call.inputs[0], gradient.mT).mT]

    def pushforward(self, call: Call, tangent: Array) -> Array:
        return differential(self, call.inputs[0], tangent)


triangular_log = _Triangular(_log)
triangular_exp = _Triangular(_exp)


def differential(function: Callable[[Array], Array], lower: Array, direction: Array) -> Array:
    """The derivative of f at L along E: the lower left block of f([[L, 0], [E, L]])."""
    xp, n = namespace(lower), lower.shape[-1]
    lower, direction = xp.broadcast_arrays(lower, direction)
    # The block is linear in E. Made small against L, it costs no extra square roots or squarings.
    largest = xp.max(abs(detached(direction)), axis=(-2, -1), keepdims=True)
    scale = xp.where(largest > 0, largest, 1.0)
    if function is triangular_log:
        scale = scale / xp.min(diagonal(detached(lower)), axis=-1)[..., None, None]
    top = xp.concat([lower, xp.zeros_like(lower)], axis=-1)
    bottom = xp.concat([direction / scale, lower], axis=-1)
    return function(xp.concat([top, bottom], axis=-2))[..., n:, :n] * scale
