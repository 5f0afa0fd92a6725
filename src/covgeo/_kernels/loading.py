"""Getting a kernel ready to call, and the memory that it works in."""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covgeo._kernels import objects
from covgeo._kernels.levels import WIDTH as WIDTH
from covgeo._kernels.levels import chosen, llvm, machine

# Held while importing or linking. A fork waits for it, since the child would inherit the locks
# of the importer and of LLVM without the thread that releases them.
loading = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=loading.acquire, after_in_parent=loading.release, after_in_child=loading.release
    )

_scratch = threading.local()


class _MethodDef(ctypes.Structure):
    """CPython's PyMethodDef."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_TAKES_A_TUPLE = 1  # METH_VARARGS
_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.POINTER(_MethodDef), ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


@cache
def load(name: str) -> Callable[..., Any]:
    """The kernel "module.function", at the chosen level. A checkout compiles it if need be."""
    with loading:
        objects.build([name], [chosen()])
        code = objects.read(objects.path(name, chosen()))
        engine = llvm().create_mcjit_compiler(llvm().parse_assembly(""), machine(chosen()))
        engine.add_object_file(llvm().ObjectFileRef.from_data(code))
        engine.finalize_object()
        method = _MethodDef(name.encode(), engine.get_function_address("entry"), _TAKES_A_TUPLE)
    # A function owns its `self`, which thus keeps the definition and the code alive.
    return _builtin(method, (np.ndarray, TypeError, method, engine), None)


def load_all() -> None:
    with loading:
        objects.build(names := objects.kernels(), [chosen()])
    for name in names:
        load(name)


def aligned(count: int) -> NDArray[np.float64]:
    """Zeroed room for `count` vectors, placed so that none straddles two cache lines."""
    memory = np.zeros((count + 1) * WIDTH)
    start = -memory.ctypes.data // 8 % WIDTH
    return memory[start : start + count * WIDTH]


def workspace(n: int, more: int = 0) -> NDArray[np.float64]:
    """This thread's room for a lane kernel on matrices of order n, and for `more` vectors."""
    if getattr(_scratch, "size", 0) < (size := 2 * n * n + 8 * n + 48 + more):
        _scratch.memory, _scratch.size = aligned(size), size
    return _scratch.memory
