"""Declaring kernels. The annotations of a kernel are its one signature."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import numba
from numba import types
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])

# Every array is C-contiguous. Inputs are declared read-only, which writable arrays match too.
Indices = Annotated[NDArray[Any], types.Array(types.intp, 1, "C", readonly=True)]
Values = Annotated[NDArray[Any], types.Array(types.float64, 1, "C", readonly=True)]
Values32 = Annotated[NDArray[Any], types.Array(types.float32, 1, "C", readonly=True)]
Rows = Annotated[NDArray[Any], types.Array(types.float64, 2, "C", readonly=True)]
Stack = Annotated[NDArray[Any], types.Array(types.float64, 3, "C", readonly=True)]
ValuesOut = Annotated[NDArray[Any], types.float64[::1]]
Work = ValuesOut
RowsOut = Annotated[NDArray[Any], types.float64[:, ::1]]
StackOut = Annotated[NDArray[Any], types.float64[:, :, ::1]]
Strides = Annotated[tuple[int, int, int], types.UniTuple(types.intp, 3)]
_SCALARS = {bool: types.boolean, int: types.intp, float: types.float64}

# Kernels allocate nothing, so they need no reference counts (_nrt).
_OPTIONS = {
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
    "_nrt": False,
}


def step(function: Function) -> Function:
    """Mark a function that only kernels call."""
    return numba.njit(function, **_OPTIONS)


class Kernel:
    """Mark a function that Python calls, by way of `loading.load`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self.name = function, function.__name__
        self.signature = {
            name: _SCALARS.get(each.annotation) or each.annotation.__metadata__[0]
            for name, each in inspect.signature(function).parameters.items()
        }

    def translate(self) -> Any:
        """Numba's result of compiling it."""
        dispatcher = numba.njit(self._function, **_OPTIONS)
        signature = tuple(self.signature.values())
        dispatcher.compile(signature)
        return dispatcher.overloads[signature]
