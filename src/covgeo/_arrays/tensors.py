"""Tensors under torch's transforms and compilers. Imported only once a tensor has been seen."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch.func import debug_unwrap


def _is_wrapped(values: torch.Tensor) -> bool:
    """Whether it belongs to a `torch.func` transform. What is inside must not be computed on."""
    return debug_unwrap(values, recurse=False) is not values


def derivative_depth() -> int:
    """How many `torch.func` derivatives are being taken. Each wraps every new tensor once."""
    values, depth = torch.empty(0), 0
    while _is_wrapped(values):
        values, depth = debug_unwrap(values, recurse=False), depth + 1
    return depth


def unwrapped(values: torch.Tensor, to_host: bool, mapped: bool = False) -> Any:
    """The numbers of a tensor, detached or as a NumPy array, also inside `torch.func`.

    With `mapped`, the axes that `vmap` hides come first. That suits a check, but not a result.
    """
    _refuse_capture()
    # Applying a Function would always do, but takes ten times as long as this test.
    if not _is_wrapped(constant := values.detach()):
        return _on_host(constant) if to_host else constant
    found: list[Any] = []
    _Unwrap.apply(values, lambda plain: found.append(unwrapped(plain, to_host)), mapped)
    return found[0]


def _on_host(constant: torch.Tensor) -> np.ndarray:
    array = constant.numpy(force=True)
    # Forward mode makes zeros with no memory, and torch 2.7 converts them to arbitrary numbers.
    memory = constant.data_ptr() - constant.storage_offset() * array.itemsize
    return array if memory else np.zeros_like(array)


class _Unwrap(torch.autograd.Function):
    """`forward` is the one place where torch hands over a tensor without its wrappers."""

    @staticmethod
    def forward(values: torch.Tensor, receive: Callable[[Any], None], mapped: bool) -> None:
        receive(values)

    @staticmethod
    def setup_context(*_: Any) -> None:
        pass

    @staticmethod
    def jvp(*_: Any) -> None:
        pass

    @staticmethod
    def vmap(
        _: Any, axes: Any, values: torch.Tensor, receive: Callable[[Any], None], mapped: bool
    ) -> tuple[None, None]:
        if not mapped:
            raise NotImplementedError(
                "This covgeo function cannot run under vmap, because its steps depend on the "
                "values. Call it in a loop, or on the whole stack."
            )
        return _Unwrap.apply(values.movedim(axes[0], 0), receive, mapped), None


def is_tracked(values: torch.Tensor) -> bool:
    """Whether a derivative may be asked for. Inside nested transforms, a tensor cannot tell."""
    return (
        (values.requires_grad and torch.is_grad_enabled())
        or _is_wrapped(values)
        or derivative_depth() > 0
        or torch.autograd.forward_ad.unpack_dual(values).tangent is not None
    )


def check_one_device(tensors: Mapping[str, torch.Tensor]) -> None:
    if len({tensor.device for tensor in tensors.values()}) > 1:
        places = " and ".join(f"{name} is on {each.device}" for name, each in tensors.items())
        raise ValueError(f"{places}. Move them to one device with .to(device).")


def eagerly(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a function whose steps depend on its values, which a captured graph would freeze."""
    _refuse_capture()
    if torch.compiler.is_compiling():
        function = torch.compiler.disable(function)
    return function(*args, **kwargs)


def _refuse_capture() -> None:
    if torch.jit.is_tracing() or torch.compiler.is_exporting():
        raise NotImplementedError(
            "covgeo cannot be traced or exported, because its steps depend on the values. "
            "Save the state_dict, or export only the layers before and after covgeo's."
        )
