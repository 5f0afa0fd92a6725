"""Compiling kernels: on first use, one specialisation each, cached on disk where possible."""

import hashlib
import inspect
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any, TypeVar

import numba
import numpy as np
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])

# An array that a kernel only reads, so that read-only memory needs no second specialisation.
Input = Annotated[NDArray[Any], "read only"]
Output = NDArray[Any]

# Kernels allocate nothing, so they need no reference counts (_nrt).
_OPTIONS = {"error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True, "_nrt": False}
_log = logging.getLogger("covgeo")


def step(function: Function) -> Function:
    """Mark a function that only kernels call."""
    return numba.njit(function, no_cpython_wrapper=True, **_OPTIONS)


class Kernel:
    """A function that Python calls, compiled for the argument types of its first call.

    Arrays must be C-contiguous.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._compiled: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any) -> Any:
        if self._compiled is None:
            with global_compiler_lock:
                self._compiled = self._compiled or self._compile(arguments)
        return self._compiled(*arguments)

    def _compile(self, arguments: tuple[Any, ...]) -> Callable[..., Any]:
        function = self._function
        # Numba's cache watches one file only. Naming the entry after all the files that it is
        # built from makes an edit in any of them a miss.
        function.__qualname__ = f"{function.__name__}_{_source_digest(function)}"
        dispatcher = numba.njit(function, **_OPTIONS)
        with suppress(RuntimeError):  # no writable folder: compile again in each process
            dispatcher.enable_caching()
        parameters = inspect.signature(function).parameters.values()
        signature = tuple(map(_numba_type, arguments, parameters))
        # The code is compiled before it is written to the cache, so a full disk loses nothing.
        with event.install_listener("numba:compile", _Announcer(dispatcher)):
            try:
                dispatcher.compile(signature)
            except OSError:
                if not dispatcher.signatures:
                    raise
        dispatcher.disable_compile()
        return dispatcher


def _numba_type(argument: Any, parameter: inspect.Parameter) -> Any:
    kind = numba.typeof(argument)
    if isinstance(argument, np.ndarray):
        return kind.copy(layout="C", readonly=parameter.annotation is Input)
    return kind


def _source_digest(function: Callable[..., Any]) -> str:
    """A hash of the function's file, of the files whose steps it imports, and of the lane type."""
    modules = {function.__module__, __name__}
    for value in vars(sys.modules[function.__module__]).values():
        source = getattr(value, "py_func", None)
        if isinstance(source, FunctionType):
            modules.add(source.__module__)
    files = {Path(inspect.getfile(sys.modules[name])) for name in modules}
    files.add(Path(__file__).with_name("lanes.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()[:12]


class _Announcer(event.Listener):
    """Numba sends this event only when the cache has missed."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher

    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"] is self._dispatcher:
            name = self._dispatcher.py_func.__name__.replace("_", " ")
            _log.info("Compiling the kernel '%s' for this processor (first use only)", name)

    def on_end(self, compilation: Any) -> None:
        pass
