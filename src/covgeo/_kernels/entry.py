"""The way into a kernel: a CPython function that checks its arguments and releases the GIL.

It is compiled with the kernel, because the same work through ctypes takes longer than a small
kernel does. It uses only the stable interfaces of CPython and of NumPy 2. Its `self` is a tuple
that starts with `numpy.ndarray` and `TypeError`, so it needs no address but those of functions.
"""

import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from covgeo._kernels.jit import Kernel
from covgeo._kernels.levels import llvm

ENTRY = "entry"

_CHAR, _INT, _SIZE, _OBJECT = ir.IntType(8), ir.IntType(32), cgutils.intp_t, cgutils.voidptr_t
_HEAD = ir.ArrayType(_CHAR, object.__basicsize__)
# The first fields of PyArray_Descr and of PyArrayObject, from NumPy's ndarraytypes.h.
_DTYPE = {"head": _HEAD, "scalar": _OBJECT, "kind": _CHAR, "type": _CHAR, "byteorder": _CHAR}
_ARRAY = {
    "head": _HEAD,
    "data": _OBJECT,
    "ndim": _INT,
    "shape": _SIZE.as_pointer(),
    "strides": _OBJECT,
    "base": _OBJECT,
    "dtype": _OBJECT,
    "flags": _INT,
}
_CONTIGUOUS, _WRITEABLE = 0x1, 0x400
_SWAPPED = ">" if sys.byteorder == "little" else "<"
# How PyArg_ParseTuple spells each kind of number, and what it stores.
_NUMBERS = {
    types.boolean: ("p", _INT),
    types.intp: ("n", _SIZE),
    types.float64: ("d", ir.DoubleType()),
}


def with_entry(kernel: Kernel) -> str:
    """The kernel, its steps and its entry, in LLVM's language and not yet optimised."""
    compiled = kernel.translate()
    module = llvm().parse_assembly(compiled.library.get_llvm_str())
    module.link_in(llvm().parse_assembly(str(_Entry(kernel, compiled).module)))
    return str(module)


class _Entry:
    def __init__(self, kernel: Kernel, compiled: Any) -> None:
        context = self.context = compiled.target_context
        self.module = context.create_module(ENTRY)
        function = ir.Function(self.module, ir.FunctionType(_OBJECT, [_OBJECT] * 2), ENTRY)
        builder = self.builder = ir.IRBuilder(function.append_basic_block())
        own, given = function.args
        self.ndarray, self.error = (self.call("PyTuple_GetItem", own, _SIZE(k)) for k in (0, 1))

        values = self.arguments(kernel, given)
        body, returned = (
            context.declare_function(self.module, compiled.fndesc),
            compiled.fndesc.restype,
        )
        thread = self.call("PyEval_SaveThread")
        status, result = context.call_conv.call_function(
            builder, body, returned, compiled.signature.args, values
        )
        self.call("PyEval_RestoreThread", thread, result=ir.VoidType())
        self.require(status.is_ok, f"{kernel.name} raised an exception.")
        builder.ret(self.boxed(result, returned))

    def arguments(self, kernel: Kernel, given: Any) -> list[Any]:
        """The items of the tuple `given`, as Numba holds them."""
        builder, codes, places = self.builder, "", []
        targets: list[Any] = []
        for kind in kernel.signature.values():
            if isinstance(kind, types.Array):
                code, place = "O!", builder.alloca(_OBJECT)
                targets += self.ndarray, place
            elif isinstance(kind, types.UniTuple):
                code, item = _NUMBERS[kind.dtype]
                code, place = f"({code * len(kind)})", builder.alloca(ir.ArrayType(item, len(kind)))
                targets += (builder.gep(place, [_INT(0), _INT(k)]) for k in range(len(kind)))
            else:
                code, item = _NUMBERS[kind]
                targets.append(place := builder.alloca(item))
            codes += code
            places.append(place)
        fixed = given, self.text(f"{codes}:{kernel.name}")
        parsed = self.call("PyArg_ParseTuple", *fixed, more=targets, result=_INT)
        with builder.if_then(builder.icmp_signed("==", parsed, _INT(0)), likely=False):
            builder.ret(_OBJECT(None))

        values = []
        for (name, kind), place in zip(kernel.signature.items(), places, strict=True):
            value = builder.load(place)
            if isinstance(kind, types.Array):
                value = self.array(value, kind, f"{name} of {kernel.name}")
            values.append(builder.trunc(value, ir.IntType(1)) if kind == types.boolean else value)
        return values

    def array(self, given: Any, kind: Any, name: str) -> Any:
        builder, dtype = self.builder, np.dtype(kind.dtype.name)
        fields = self.fields(given, _ARRAY)
        element = self.fields(fields["dtype"], _DTYPE)
        flags = _INT(_CONTIGUOUS | _WRITEABLE * kind.mutable)
        sound = cgutils.false_bit
        for code in {code for code in np.typecodes["All"] if np.dtype(code) == dtype}:
            sound = builder.or_(sound, builder.icmp_signed("==", element["type"], _CHAR(ord(code))))
        for comparison in (
            ("!=", element["byteorder"], _CHAR(ord(_SWAPPED))),
            ("==", fields["ndim"], _INT(kind.ndim)),
            ("==", builder.and_(fields["flags"], flags), flags),
        ):
            sound = builder.and_(sound, builder.icmp_signed(*comparison))
        access = "writable, " * kind.mutable
        self.require(sound, f"{name} must be a {access}contiguous {kind.ndim}-D array of {dtype}.")

        shape = [builder.load(builder.gep(fields["shape"], [_INT(k)])) for k in range(kind.ndim)]
        strides = [_SIZE(dtype.itemsize)]
        for length in shape[:0:-1]:
            strides.insert(0, builder.mul(strides[0], length))
        array = self.context.make_array(kind)(self.context, builder)
        data = builder.bitcast(fields["data"], array.data.type)
        self.context.populate_array(
            array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
        )
        return array._getvalue()

    def boxed(self, value: Any, kind: Any) -> Any:
        if kind == types.none:
            return self.call("Py_BuildValue", self.text(""), more=[])
        if types.unliteral(kind) == types.boolean:
            return self.call("PyBool_FromLong", self.builder.zext(value, _SIZE))
        return self.call(
            "Py_BuildValue", self.text(_NUMBERS[types.unliteral(kind)][0]), more=[value]
        )

    def fields(self, pointer: Any, layout: dict[str, Any]) -> dict[str, Any]:
        kind = ir.LiteralStructType(layout.values())
        whole = self.builder.load(self.builder.bitcast(pointer, kind.as_pointer()))
        return {name: self.builder.extract_value(whole, k) for k, name in enumerate(layout)}

    def require(self, condition: Any, message: str) -> None:
        with self.builder.if_then(self.builder.not_(condition), likely=False):
            self.call("PyErr_SetString", self.error, self.text(message), result=ir.VoidType())
            self.builder.ret(_OBJECT(None))

    def call(self, name: str, *values: Any, more: Any = None, result: Any = _OBJECT) -> Any:
        """Call a function of CPython. `more` are the further arguments of a variadic one."""
        kind = ir.FunctionType(result, [value.type for value in values], var_arg=more is not None)
        function = cgutils.get_or_insert_function(self.module, kind, name)
        return self.builder.call(function, [*values, *(more or ())])

    def text(self, string: str) -> Any:
        return self.context.insert_const_string(self.module, string)
