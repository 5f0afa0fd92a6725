"""Primitives: operations that compute on raw arrays and know their own derivatives.

The rules of a primitive are written in array operations and other primitives, so they can be
differentiated and mapped in turn. `autograd.py` joins them to torch.
"""

from typing import Any, NoReturn

from covgeo._arrays.coercion import Array, is_tensor, namespace
from covgeo._linalg.rules import Call as Call
from covgeo._linalg.rules import Rules


class Primitive(Rules):
    """Call it on arrays or on tensors. The first input decides which."""

    def __call__(self, *inputs: Array) -> Any:
        if not is_tensor(inputs[0]):
            return self.compute(*inputs)
        from covgeo._linalg.autograd import Bridge

        # Recording a call costs more than many a computation.
        return (Bridge.apply if any(map(is_tracked, inputs)) else Bridge.forward)(self, *inputs)

    def mapped(self, *inputs: Array) -> Any:
        """This suits a primitive whose inputs have equally many batch axes, which broadcast."""
        return self(*inputs)


class SelfAdjoint(Primitive):
    """A primitive of one input whose Jacobian is symmetric, so that one rule serves both modes."""

    def pullback(self, call: Call, gradient: Array) -> list[Array]:
        return [self.pushforward(call, gradient)]


class Looped(Primitive):
    """A primitive without batch axes."""

    def mapped(self, *inputs: Array) -> Any:
        xp, count = namespace(inputs[0]), max(len(each) for each in inputs if each is not None)
        found = [
            self(*(each if each is None else each[k % len(each)] for each in inputs))
            for k in range(count)
        ]
        if isinstance(found[0], tuple):
            return tuple(map(xp.stack, zip(*found, strict=True)))
        return xp.stack(found)


class FirstDerivative(Primitive):
    """The derivative of an iterated mean, which cannot be differentiated again."""

    def refuse(self) -> NoReturn:
        raise NotImplementedError(
            "Iterated means have first derivatives only. For a second derivative, detach the "
            "mean, or use a flat metric such as 'log_euclidean'."
        )


def total(*terms: Array) -> Array:
    """The sum of the terms that are not None, or None."""
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None


def aligned(*matrices: Array) -> list[Array]:
    """Matrices that broadcast, with equally many batch axes."""
    most = max(each.ndim for each in matrices)
    return [each.reshape((1,) * (most - each.ndim) + each.shape) for each in matrices]


def is_tracked(values: object) -> bool:
    """Whether torch may go on to ask for a derivative of what is computed from `values`."""
    if not is_tensor(values):
        return False
    from covgeo._arrays.tensors import is_tracked

    return is_tracked(values)


def refuse_gradient(function: str, **arguments: object) -> None:
    """For a function without a derivative, whose result would otherwise be detached in silence."""
    for name, values in arguments.items():
        if is_tracked(values):
            raise ValueError(
                f"{function} has no gradient, but {name} has requires_grad or is under a "
                f"torch.func transform. Pass {name}.detach(), outside any transform."
            )
