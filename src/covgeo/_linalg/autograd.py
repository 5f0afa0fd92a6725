"""The one bridge from primitives to torch. Imported only once a tensor has been seen."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from covgeo._arrays.coercion import Array, detached, raw
from covgeo._linalg.rules import Call, Rules


def _tensor(values: Array) -> torch.Tensor:
    if isinstance(values, torch.Tensor):
        return values.detach()
    return torch.from_numpy(np.require(values, requirements=["C", "W"]))


def _each(function: Callable[[Array], Array], result: Any) -> Any:
    return tuple(map(function, result)) if isinstance(result, tuple) else function(result)


class Bridge(torch.autograd.Function):
    """A primitive in reverse mode, in forward mode and under `vmap`."""

    @staticmethod
    def forward(primitive: Rules, *inputs: Array) -> Any:
        try:
            plain = list(map(raw if primitive.uses_kernels else detached, inputs))
        except RuntimeError as error:
            if "Batching rule not implemented" not in str(error):
                raise
            raise NotImplementedError(
                "vectorize=True and is_grads_batched=True use torch's old vmap, which covgeo "
                "cannot follow. Use torch.func.jacrev or torch.func.hessian."
            ) from None
        return _each(_tensor, primitive.compute(*plain))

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
        recording = torch.is_grad_enabled()  # leaving inference mode turns on both modes
        with torch.inference_mode(False), torch.set_grad_enabled(recording):
            found = ctx.primitive.pushforward(_call(ctx, saved), *tangents)
            pairs = zip(found if isinstance(found, tuple) else [found], saved[ctx.count :])  # noqa: B905
            found = [torch.zeros_like(y) if dy is None else dy.expand_as(y) for dy, y in pairs]
        return *found, *[None] * ctx.primitive.constant_outputs

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], primitive: Rules, *inputs: Array) -> Any:
        def in_front(values: Array, axis: int | None) -> Array:
            if values is None:
                return None
            return values[None] if axis is None else values.movedim(axis, 0)

        return primitive.mapped(*map(in_front, inputs, axes[1:])), 0


# torch reads this at every call, and finding it anew is slow beside a small primitive.
vars(Bridge.forward)["__signature__"] = inspect.signature(Bridge.forward)


def _primal(values: Array) -> Array:
    return forward_ad.unpack_dual(values).primal


def _call(ctx: Any, saved: Sequence[Array]) -> Call:
    inputs, outputs = saved[: ctx.count], saved[ctx.count :]
    return Call(inputs, outputs if len(outputs) > 1 else outputs[0], ctx.needs_input_grad[1:])
