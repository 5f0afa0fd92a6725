"""Derivatives of a fixed point, without those of the steps that found it. For tensors only."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch.autograd import forward_ad

from covgeo._arrays.checks import diagonal, greatest
from covgeo._arrays.coercion import Array, anywhere, raw
from covgeo._arrays.tensors import derivative_depth
from covgeo._errors import stopped_short
from covgeo._linalg.gradient import Call, FirstDerivative, Primitive, is_tracked

_MOST_TERMS = 5000


class _Tied(FirstDerivative):
    """Ties a derivative to all that it depends on, so that differentiating it again raises.

    torch's `once_differentiable` ties it to the incoming gradient alone, and a second derivative
    through the inputs then silently lacks this term.
    """

    def compute(self, derivative: Array, *sources: Array) -> Array:
        return derivative * 1

    def mapped(self, *inputs: Array) -> Array:
        count = max(map(len, inputs))
        return self(inputs[0].expand(count, *inputs[0].shape[1:]), *inputs[1:])


@dataclass
class _ImplicitRule(Primitive):
    """x = update(x) changes by (I - J)⁻¹ times the change of one update, whose Jacobian is J."""

    update: Callable[[Array], Array]
    units: Array
    depth: int = field(default_factory=derivative_depth)

    def compute(self, image: Array, solution: Array) -> Array:
        return solution * 1

    def pullback(self, call: Call, gradient: Array) -> list[Array]:
        image, solution = call.inputs
        with torch.no_grad():
            found = _neumann(torch.func.vjp(self.update, solution)[1], gradient, self.units)
        return [_Tied()(found, gradient, image)]

    def pushforward(self, call: Call, tangent: Array, _: None) -> Array:
        image, solution = call.inputs
        if derivative_depth() != self.depth:
            _Tied().refuse()  # an outer transform, which cannot reach what `update` closes over

        def jacobian(term: Array) -> list[Array]:
            moved = self.update(forward_ad.make_dual(solution, term))
            return [forward_ad.unpack_dual(moved).tangent - tangent]  # less the closure's share

        with torch.no_grad():
            found = _neumann(jacobian, tangent, 1 / self.units)
        return _Tied()(found, tangent, image)


def _neumann(apply: Callable[[Array], Sequence[Array]], first: Array, units: Array) -> Array:
    """(I - J)⁻¹ first = Σ Jᵏ first. Entries times `units` are comparable."""
    result = term = first.detach()
    for _ in range(_MOST_TERMS):
        (term,) = apply(term)
        result = result + term
        last, whole = (abs(values * units).amax((-2, -1)) for values in (term, result))
        if not anywhere(~(last <= 1e-12 * whole)):
            return result
    residual = greatest(raw(last / whole, mapped=True))
    stopped_short(f"The mean's gradient stopped short: residual {residual:.1e}.")
    return result


def fixed_point(update: Callable[[Array], Array], solution: Array, units: Array = None) -> Array:
    """`solution = update(solution)`, differentiated implicitly in all that `update` closes over.

    One step is recorded, whatever it took to find the solution. `units` is the typical size of
    each entry, and by default that of a covariance matrix.
    """
    solution = solution.detach()
    image = update(solution)
    if not is_tracked(image):
        return solution
    if units is None:
        deviations = diagonal(solution).sqrt()
        units = deviations[..., :, None] * deviations[..., None, :]
    return _ImplicitRule(update, units)(image, solution)
