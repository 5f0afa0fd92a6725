"""The one bridge from primitives to torch. Imported only once a tensor has been seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch._C._functorch import is_legacy_batchedtensor
from torch.autograd import forward_ad

from covgeo._arrays.checks import diagonal, greatest
from covgeo._arrays.coercion import Array, anywhere, detached, raw
from covgeo._errors import stopped_short
from covgeo._linalg.gradient import Call, FirstDerivative, Primitive, is_tracked

_MOST_TERMS = 5000


def _tensor(values: Array) -> torch.Tensor:
    if isinstance(values, torch.Tensor):
        return values.detach()
    return torch.from_numpy(np.require(values, requirements=["C", "W"]))


def _each(function: Callable[[Array], Array], result: Any) -> Any:
    return tuple(map(function, result)) if isinstance(result, tuple) else function(result)


class Bridge(torch.autograd.Function):
    """A `Primitive` in reverse mode, in forward mode and under `vmap`."""

    @staticmethod
    def forward(primitive: Primitive, *inputs: Array) -> Any:
        if any(each is not None and is_legacy_batchedtensor(each) for each in inputs):
            raise NotImplementedError(
                "vectorize=True and is_grads_batched=True use torch's old vmap, which covgeo "
                "cannot follow. Use torch.func.jacrev or torch.func.hessian."
            )
        plain = raw if primitive.uses_kernels else detached
        return _each(_tensor, primitive.compute(*map(plain, inputs)))

    @staticmethod
    def setup_context(ctx: Any, arguments: Sequence[Any], result: Any) -> None:
        ctx.primitive, *inputs = arguments
        outputs = result if isinstance(result, tuple) else (result,)
        ctx.count, ctx.varying = len(inputs), len(outputs) - ctx.primitive.constant_outputs
        ctx.mark_non_differentiable(*outputs[ctx.varying :])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs, *outputs)
        ctx.save_for_forward(*inputs, *outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Array) -> tuple[Array, ...]:
        found: Sequence[Array] = ()
        if any(gradient is not None for gradient in gradients):
            call = _call(ctx, ctx.saved_tensors)
            found = ctx.primitive.pullback(call, *gradients[: ctx.varying])
        return None, *found, *[None] * (ctx.count - len(found))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Array) -> Any:
        # torch turns forward mode off in here, which would make a jvp of a jvp silently zero.
        # With this level's tangents taken off, it is safe to turn on for the outer levels.
        saved = [each if each is None else _primal(each) for each in ctx.saved_tensors]
        with forward_ad._set_fwd_grad_enabled(True):
            found = ctx.primitive.pushforward(_call(ctx, saved), *tangents)
            pairs = zip(found if isinstance(found, tuple) else [found], saved[ctx.count :])  # noqa: B905
            found = [torch.zeros_like(y) if dy is None else dy.expand_as(y) for dy, y in pairs]
        return *found, *[None] * ctx.primitive.constant_outputs

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], primitive: Primitive, *inputs: Array) -> Any:
        def in_front(values: Array, axis: int | None) -> Array:
            if values is None:
                return None
            return values[None] if axis is None else values.movedim(axis, 0)

        return primitive.mapped(*map(in_front, inputs, axes[1:])), 0


def _primal(values: Array) -> Array:
    return forward_ad.unpack_dual(values).primal


def _call(ctx: Any, saved: Sequence[Array]) -> Call:
    inputs, outputs = saved[: ctx.count], saved[ctx.count :]
    return Call(inputs, outputs if len(outputs) > 1 else outputs[0], ctx.needs_input_grad[1:])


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
class _FixedPoint(Primitive):
    """x = update(x) changes by (I - J)⁻¹ times the change of one update, whose Jacobian is J."""

    update: Callable[[Array], Array]
    units: Array
    level: int | None = field(default_factory=torch._C._functorch.maybe_current_level)

    def compute(self, image: Array, solution: Array) -> Array:
        return solution * 1

    def pullback(self, call: Call, gradient: Array) -> list[Array]:
        image, solution = call.inputs
        with torch.no_grad():
            found = _neumann(torch.func.vjp(self.update, solution)[1], gradient, self.units)
        return [_Tied()(found, gradient, image)]

    def pushforward(self, call: Call, tangent: Array, _: None) -> Array:
        image, solution = call.inputs
        if torch._C._functorch.maybe_current_level() != self.level:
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
    return _FixedPoint(update, units)(image, solution)
