"""What the layers share: their checks, their dtypes, and staying out of captured graphs."""

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, Self, cast

import torch
from torch import Tensor, nn

from covgeo._arrays.checks import (
    Source,
    as_symmetric,
    check_count,
    diagonal,
    greatest,
    least,
)
from covgeo._arrays.coercion import (
    Array,
    Function,
    in_double,
    in_dtype_of,
    namespace,
    precision,
    raw,
)
from covgeo._arrays.tensors import check_one_device, eagerly
from covgeo._linalg.factor import factor
from covgeo.spd._engine import check_cone

_TINY = 1e-36  # variances above this keep their digits in float32
_WIDE = torch.float32, torch.float64


def eager(forward: Function) -> Function:
    """`torch.compile` runs this method as it is, and tracing refuses it."""

    @functools.wraps(forward)
    def wrapper(layer: nn.Module, X: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not isinstance(X, Tensor):
            raise TypeError(
                f"{_name(layer)} takes a tensor, not {type(X).__name__}. Pass torch.as_tensor(X)."
            )
        return eagerly(forward, layer, X, *args, **kwargs)

    return cast(Function, wrapper)


def at_least_single(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def narrowed(result: Tensor, X: Tensor) -> Tensor:
    """Matrices in the dtype of the input X, or in float32 if that is narrower."""
    if X.dtype == result.dtype:
        return result
    if X.is_floating_point():
        values = raw(single := result.float(), mapped=True)
        if least(diagonal(values)) > _TINY and namespace(values).isfinite(values).all():
            return single
    return in_dtype_of(result, [at_least_single(X.new_empty(0))])


def congruent(frames: Array, matrices: Array) -> Array:
    """F S Fᵀ, exactly symmetric. Kept on the right, a single F makes two large products."""
    single = frames.ndim > 2 and math.prod(frames.shape[:-2]) == 1
    right = (frames.reshape(frames.shape[-2:]) if single else frames).mT
    half = (matrices @ right).mT @ (right / 2)
    return half + half.mT


def symmetric_input(X: Tensor) -> Tensor:
    """`as_symmetric`, or X itself if it is exactly so, as what a layer gives is."""
    if X.dtype in _WIDE and X.ndim > 1 and X.shape[-1] == X.shape[-2] > 0:
        values = raw(X, mapped=True)
        if (values == values.mT).all() and namespace(values).isfinite(values).all():
            return X
    return as_symmetric(X, "X")


def _name(layer: nn.Module) -> str:
    return nn.utils.parametrize.type_before_parametrizations(layer).__name__


def definite(result: Tensor, layer: nn.Module, advice: str) -> Tensor:
    """`check_cone` is slow to start, so it is kept for what a factorisation leaves in doubt."""
    values = raw(result, mapped=True)
    condition = greatest(factor(in_double(values)).condition)
    if condition * Source("", (), precision(values)).singular_below(values.shape[-1]) < 1:
        return result
    return check_cone(result, f"The output of {_name(layer)}", advice)


def axis(size: int | None, name: str) -> tuple[int, ...]:
    """The shape of an axis that a layer may have."""
    if size is None:
        return ()
    check_count(size, f"{name}, if not None,")
    return (size,)


def check_input(X: Tensor, shape: tuple[int, ...], state: Tensor, layer: nn.Module) -> None:
    if X.shape[-len(shape) :] != shape:
        wanted = ", ".join(map(str, shape))
        raise ValueError(f"This {_name(layer)} takes (..., {wanted}), not {tuple(X.shape)}.")
    if X.device != state.device:
        check_one_device({"X": X, f"this {_name(layer)}": state})


class DoubleBuffers(nn.Module):
    """A module whose floating buffers follow its device, but stay in float64 under every cast."""

    _double: ClassVar[tuple[str, ...]]

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Self:
        before = {name: self.get_buffer(name) for name in self._double}
        super()._apply(fn, *args, **kwargs)
        for name, whole in before.items():
            if (moved := self.get_buffer(name)).dtype != torch.float64:
                setattr(self, name, whole.to(moved.device, torch.float64))
        return self
