"""What a caller passes becomes a float64 array or tensor here, and goes back as it came."""

import functools
import inspect
import math
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NewType, TypeAlias, TypeVar, cast

import numpy as np

from covgeo._arrays.extended import from_extended, rounds_integers

# What public signatures say. At run time they are bare names, which help() prints as they are.
if TYPE_CHECKING:
    from numpy.typing import ArrayLike as ArrayLike  # which a tensor is too
    from torch import Tensor
else:
    ArrayLike, Tensor = NewType("ArrayLike", object), NewType("Tensor", object)
ArrayOrTensor: TypeAlias = np.ndarray | Tensor

Array: TypeAlias = Any  # the same inside, where each formula is written once for both libraries
Function = TypeVar("Function", bound=Callable[..., Array])

EPSILON = sys.float_info.epsilon
_COEFFICIENTS = "t", "exponent", "strength", "sample_weight"  # these do not choose a dtype
_FLOAT64 = np.dtype(np.float64)  # tested first, since a single distance counts its microseconds
_NUMPY = np.ndarray, np.generic
_HOST_DEVICES = {"cpu"}


def is_tensor(value: object) -> bool:
    if type(value) is np.ndarray:
        return False
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, getattr(torch, "Tensor", ()))


def namespace(array: Array) -> Any:
    """The array API namespace. NumPy 2 is one itself, and wrapping it would only cost time."""
    if isinstance(array, _NUMPY):
        return np
    from array_api_compat import array_namespace

    return array_namespace(array)


def raw(values: Array, *, mapped: bool = False) -> Array:
    """What primitives compute on: NumPy for all that is on the host, else a detached tensor.

    A check passes `mapped`, to see the axes that `torch.func.vmap` hides in front of the others.
    """
    if not is_tensor(values):
        return values
    from covgeo._arrays.tensors import unwrapped

    return unwrapped(values, values.device.type in _HOST_DEVICES, mapped)


def anywhere(flags: Array) -> bool:
    """`flags.any()`, also under `vmap`."""
    if not is_tensor(flags):
        return bool(flags.any())
    from covgeo._arrays.tensors import unwrapped

    return bool(unwrapped(flags, to_host=False, mapped=True).any())


def is_complex(values: Array) -> bool:
    return values.is_complex() if is_tensor(values) else values.dtype.kind == "c"


def as_numbers(values: Array, name: str) -> Array:
    """An array or tensor of real or complex numbers, in its dtype and uncopied if possible.

    Numbers with more digits than float64 are rounded here, where what that loses can be seen.
    """
    if type(values) is np.ndarray and values.dtype.char in "dfeDF":
        return values
    if is_tensor(values):
        if values.is_floating_point() or values.is_complex():
            return values
        return values.double() if rounds_integers(raw(values, mapped=True), name) else values
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries. Fill or remove them first.")
    try:
        given = values = np.asarray(values)
        if values.dtype.kind not in "fiubc":  # such as a Series of matrices
            found = np.array(values.tolist())
            values = found if found.dtype.kind == "c" else np.array(values.tolist(), np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be numbers in an array of one shape: {error}") from None
    if values.dtype.char in "gG":
        return from_extended(values, name)
    return values.astype(np.float64) if rounds_integers(given, name) else values


def as_real(values: ArrayLike, name: str) -> Array:
    """`as_numbers`, for work that has no complex version."""
    if is_complex(values := as_numbers(values, name)):
        raise ValueError(f"Complex data not supported: {name} must be real.")
    return values


def as_float64(values: ArrayLike, name: str) -> Array:
    return in_double(as_real(values, name))


def in_double(values: Array) -> Array:
    """Numbers as float64, or as complex128 if they are complex."""
    if values.dtype is _FLOAT64:
        return values
    if is_tensor(values):
        return values.cdouble() if values.is_complex() else values.double()
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64, copy=False)


def precision(values: Array) -> float:
    """The relative rounding error that values of this dtype carry, at least float64's."""
    if values.dtype is _FLOAT64:
        return EPSILON
    if is_tensor(values):
        rounded = values.is_floating_point() or values.is_complex()
    else:
        rounded = values.dtype.char in "efF"
    return float(namespace(values).finfo(values.dtype).eps) if rounded else EPSILON


def like(values: Array, other: Array) -> Array:
    """`values` in the library and on the device of `other`. Tensors stay in their graph."""
    if not is_tensor(other):
        return to_numpy(values)
    if is_tensor(values):
        return values.to(other.device)
    return sys.modules["torch"].tensor(np.asarray(values, order="C"), device=other.device)


def to_numpy(values: ArrayLike) -> np.ndarray:
    """A NumPy view, or a copy on the host: for labels, messages and files."""
    if not is_tensor(values):
        return np.asarray(values)
    from covgeo._arrays.tensors import unwrapped

    return unwrapped(values, to_host=True)


def detached(values: Array) -> Array:
    """The same numbers as a constant of differentiation."""
    return values.detach() if is_tensor(values) else values


def contiguous(values: Array) -> Array:
    return values.contiguous() if is_tensor(values) else np.ascontiguousarray(values)


def empty(shape: tuple[int, ...], other: Array) -> Array:
    """Room for float64 numbers, in the library and on the device of float64 `other`."""
    return other.new_empty(shape) if is_tensor(other) else np.empty(shape)


def identity(other: Array) -> Array:
    """The identity matrix of the size, dtype and device of the matrices `other`."""
    return namespace(other).eye(other.shape[-1], dtype=other.dtype, device=other.device)


def keeps_tensors(function: Function) -> Function:
    """If any argument is a tensor, move the arrays to it and give the result its dtype.

    The work in between is in float64, which also puts it out of the reach of autocast.
    """

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Array:
        if not any(map(_holds_tensors, (*args, *kwargs.values()))):
            return function(*args, **kwargs)
        from covgeo._arrays.tensors import eagerly

        return eagerly(on_tensors, *args, **kwargs)

    def on_tensors(*args: Any, **kwargs: Any) -> Array:
        from covgeo._arrays.tensors import check_one_device

        torch, bound = sys.modules["torch"], inspect.signature(function).bind(*args, **kwargs)
        given = {
            name: torch.stack(list(value))
            if _holds_tensors(value) and not is_tensor(value)
            else value
            for name, value in bound.arguments.items()
        }
        tensors = {name: value for name, value in given.items() if is_tensor(value)}
        check_one_device({k: v for k, v in tensors.items() if k not in _COEFFICIENTS})
        for name, value in given.items():
            if isinstance(value, np.ndarray | list):
                given[name] = like(value, next(iter(tensors.values())))
        data = [value for name, value in tensors.items() if name not in _COEFFICIENTS]
        return in_dtype_of(function(**given), data)

    return cast(Function, wrapper)


def _holds_tensors(value: object) -> bool:
    return is_tensor(value[0] if isinstance(value, list | tuple) and value else value)


def in_dtype_of(result: Array, tensors: Sequence[Array]) -> Array:
    """A tensor of doubles in the common precision of `tensors`, which it must fit.

    The result stays real or complex, whichever it is.
    """
    torch = sys.modules["torch"]
    dtypes = [
        each.dtype.to_real() for each in tensors if each.is_floating_point() or each.is_complex()
    ]
    dtype = functools.reduce(torch.promote_types, dtypes or [torch.float64])
    if result.is_complex():  # torch can do little with complex numbers of half precision
        dtype = torch.promote_types(dtype, torch.complex64)
    if dtype == result.dtype:
        return result
    narrowed = result.to(dtype)
    if anywhere(~torch.isfinite(narrowed)):
        raise ValueError(f"The result overflows {dtype}. Use float64, or rescale.")
    if _underflows(raw(result, mapped=True), result.ndim, torch.finfo(dtype)):
        raise ValueError(f"The result underflows {dtype}. Use float64, or rescale.")
    return narrowed


def _underflows(values: Array, axes: int, limits: Any) -> bool:
    """Whether a number that matters is so far under the range that half of its digits go.

    Of a matrix, what matters is its diagonal and its largest entry. Others may well be tiny.
    """
    xp, sizes = namespace(values), [abs(values)]
    if axes > 1 and math.prod(values.shape):
        diagonal = [sizes[0].diagonal(0, -2, -1)] if values.shape[-1] == values.shape[-2] else []
        sizes = [xp.max(sizes[0], axis=(-2, -1)), *diagonal]
    least = limits.smallest_normal * math.sqrt(limits.eps)
    return any(((each > 0) & (each < least)).any() for each in sizes)


def as_weights(sample_weight: ArrayLike, count: int) -> Array:
    """`count` finite, non-negative weights in float64. They may all be zero."""
    weights = as_float64(sample_weight, "sample_weight")
    if tuple(weights.shape) != (count,):
        raise ValueError(
            f"sample_weight has shape {tuple(weights.shape)}, but there are {count} samples. "
            "Give one weight for each."
        )
    check_weights(weights)
    return weights


def check_weights(weights: Array) -> None:
    refused = ~((weights >= 0) & (weights < math.inf))
    if anywhere(refused):
        first = np.argwhere(to_numpy(refused))[0].tolist()
        raise ValueError(
            f"sample_weight{first} is {to_numpy(weights)[tuple(first)]}. "
            "Weights must be finite and not negative."
        )
