"""A SIMD vector of float64 as a Numba value: one lane for each matrix of a batch.

With element (i, j) of eight matrices held in one vector, a textbook algorithm runs on all eight
with no shuffles. Inside a kernel:

    a = vectors(buffer)           # a pointer to vectors; scalars(array) points to plain numbers
    row = a + 3 * n               # pointers move, and check no bounds
    row[k] -= 0.5 * a[0] * a[k]   # numbers are spread over the lanes
    safe = where(a[0] > 0.0, a[0], 1.0)

Lanes never mix, so a matrix's result does not depend on its neighbours.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from covgeo._kernels.levels import WIDTH as WIDTH

# For annotations only: these values exist in compiled code alone.
Lanes: TypeAlias = Any
Pointer: TypeAlias = Any

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(64), WIDTH)
_INDEX = ir.IntType(32)


class _Value(types.Type):
    """A Numba type that is held in one LLVM value."""

    def __init__(self, name: str, llvm: Any) -> None:
        super().__init__(name)
        self.llvm = llvm


@register_model(_Value)
class _DataModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Value) -> None:
        super().__init__(manager, kind, kind.llvm)


_lanes = _Value("Lanes", _VECTOR)
_mask = _Value("Mask", ir.VectorType(ir.IntType(1), WIDTH))
_vectors = _Value("Vectors", _VECTOR.as_pointer())
_scalars = _Value("Scalars", ir.DoubleType().as_pointer())
_FLAT = (types.float64, "C")
_ELEMENT = {_vectors: _lanes, _scalars: types.float64}


def _define(function: Any, result: Any, parameters: tuple[Any, ...], emit: Any) -> None:
    """Teach Numba that `function(*parameters)` is the instructions `emit(builder, *values)`.

    This is what `numba.extending.overload` does, without compiling a function for each operator.
    """

    def accepts(parameter: Any, given: Any) -> bool:
        if parameter is _lanes:
            return given == _lanes or isinstance(given, types.Number)
        if parameter is types.intp:
            return isinstance(given, types.Integer)
        if parameter is types.Array:
            return isinstance(given, types.Array) and (given.dtype, given.layout) == _FLAT
        return bool(given == parameter)

    class Typing(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, given: tuple[Any, ...], _: Any) -> Any:
            # Operators on plain numbers stay Numba's own.
            ours = function.__module__ == __name__ or any(isinstance(g, _Value) for g in given)
            if ours and len(given) == len(parameters) and all(map(accepts, parameters, given)):
                return result(*map(types.unliteral, given))
            return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def convert(parameter: Any, kind: Any, value: Any) -> Any:
            if parameter is types.Array:
                return context.make_array(kind)(context, builder, value).data
            if parameter is _lanes and kind != _lanes:
                return _spread(builder, context.cast(builder, value, kind, types.float64))
            return context.cast(builder, value, kind, parameter)

        value = emit(builder, *map(convert, parameters, signature.args, values))
        return context.get_dummy_value() if result is types.none else value

    infer_global(function, types.Function(Typing))
    patterns: list[tuple[Any, ...]] = [()]
    for parameter in parameters:
        choices = (_lanes, types.Number) if parameter is _lanes else (parameter,)
        choices = (types.Integer,) if parameter is types.intp else choices
        patterns = [(*pattern, choice) for pattern in patterns for choice in choices]
    for pattern in patterns:
        if function.__module__ == __name__ or any(isinstance(p, _Value) for p in pattern):
            lower_builtin(function, *pattern)(lower)


def _builtin(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a function of kernels from the function that emits its instructions."""

    def register(emit: Callable[..., Any]) -> Any:
        _define(emit, result, parameters, emit)
        return emit

    return register


def _spread(builder: Any, number: Any) -> Any:
    first = builder.insert_element(ir.Constant(_VECTOR, ir.Undefined), number, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, WIDTH)([0] * WIDTH))


def _call(builder: Any, name: str, *values: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(values))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f64")
    return builder.call(function, values)


@_builtin(_vectors, types.Array)
def vectors(builder: Any, data: Any) -> Any:
    return builder.bitcast(data, _vectors.llvm)


@_builtin(_scalars, types.Array)
def scalars(builder: Any, data: Any) -> Any:
    return data


@_builtin(_scalars, _vectors)
def unpacked(builder: Any, pointer: Any) -> Any:
    """The same memory as numbers: lane l of vector k is element k * WIDTH + l."""
    return builder.bitcast(pointer, _scalars.llvm)


@_builtin(_vectors, _scalars)
def as_vectors(builder: Any, pointer: Any) -> Any:
    """The numbers at a pointer as vectors, however they are aligned."""
    return builder.bitcast(pointer, _vectors.llvm)


@_builtin(types.none, _scalars, types.intp, types.intp, _scalars, types.intp, types.intp)
def transpose(builder: Any, *arguments: Any) -> None:
    """Move 8 × 8 numbers: transpose(source, stride, last, target, stride, last).

    On either side, rows are `stride` numbers apart, and those after row `last` are that row again.
    """

    def rows(pointer: Any, stride: Any, last: Any) -> Iterator[Any]:
        for k in map(last.type, range(WIDTH)):
            index = builder.select(builder.icmp_signed("<", k, last), k, last)
            yield builder.bitcast(builder.gep(pointer, [builder.mul(index, stride)]), _vectors.llvm)

    values = [builder.load(row, align=8) for row in rows(*arguments[:3])]
    for bit in 1, 2, 4:  # swap the off-diagonal blocks of each size in turn
        low = [k ^ bit ^ WIDTH if k & bit else k for k in range(WIDTH)]
        picks = [ir.VectorType(_INDEX, WIDTH)(pick) for pick in (low, [k | bit for k in low])]
        values = [
            builder.shuffle_vector(values[k & ~bit], values[k | bit], picks[bool(k & bit)])
            for k in range(WIDTH)
        ]
    for value, row in zip(values, rows(*arguments[3:]), strict=True):
        builder.store(value, row, align=8)


@_builtin(types.none, types.intp)
def prefetch(builder: Any, address: Any) -> None:
    """Start to load the cache line at an address, which need not be valid."""
    hints = map(_INDEX, (0, 2, 1))  # to read, into the second cache, as data
    arguments = [builder.inttoptr(address, cgutils.voidptr_t), *hints]
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, arguments)


@_builtin(types.none)
def out_of_line(builder: Any) -> None:
    """Keep the calling step from being copied into its callers, which is slow to compile."""
    builder.function.attributes.add("noinline")


@_builtin(_lanes, _lanes)
def splat(builder: Any, value: Any) -> Any:
    return value


@_builtin(_lanes, _lanes)
def sqrt(builder: Any, value: Any) -> Any:
    return _call(builder, "sqrt", value)


@_builtin(_lanes, _lanes, _lanes)
def copysign(builder: Any, value: Any, sign: Any) -> Any:
    return _call(builder, "copysign", value, sign)


@_builtin(_lanes, _mask, _lanes, _lanes)
def where(builder: Any, mask: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(mask, then, otherwise)


@_builtin(types.boolean, _mask)
def any_lane(builder: Any, mask: Any) -> Any:
    bits = ir.IntType(WIDTH)
    return builder.icmp_unsigned("!=", builder.bitcast(mask, bits), bits(0))


@_builtin(_lanes, _lanes)
def binade(builder: Any, value: Any) -> Any:
    """The largest power of two that is not above |value|."""
    bits = builder.and_(builder.bitcast(value, _BITS), _BITS([0x7FF << 52] * WIDTH))
    return builder.bitcast(bits, _VECTOR)


@_builtin(_lanes, _lanes)
def exponent(builder: Any, value: Any) -> Any:
    """floor(log2(value)) of a positive value."""
    field = builder.lshr(builder.bitcast(value, _BITS), _BITS([52] * WIDTH))
    # Written into the mantissa of 2^52, an integer becomes a float without a conversion.
    shifted = builder.bitcast(builder.or_(field, _BITS([0x433 << 52] * WIDTH)), _VECTOR)
    return builder.fsub(shifted, _VECTOR([2.0**52 + 1023] * WIDTH))


def _define_operators() -> None:
    def arithmetic(name: str) -> Any:
        # "contract" allows fused multiply-add, and no other liberty.
        return lambda builder, a, b: getattr(builder, name)(a, b, flags=("contract",))

    def comparison(sign: str) -> Any:
        return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)

    def move(builder: Any, pointer: Any, offset: Any) -> Any:
        return builder.gep(pointer, [offset], inbounds=True)

    def load(builder: Any, pointer: Any, index: Any) -> Any:
        return builder.load(move(builder, pointer, index), align=8)

    def store(builder: Any, pointer: Any, index: Any, value: Any) -> Any:
        return builder.store(value, move(builder, pointer, index), align=8)

    pair = (_lanes, _lanes)
    for name, instruction in ("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv"):
        for function in getattr(operator, name), getattr(operator, f"i{name}"):
            _define(function, _lanes, pair, arithmetic(instruction))
    for name, sign in ("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="):
        _define(getattr(operator, name), _mask, pair, comparison(sign))
    _define(operator.neg, _lanes, (_lanes,), lambda builder, a: builder.fneg(a))
    _define(abs, _lanes, (_lanes,), lambda builder, a: _call(builder, "fabs", a))
    _define(operator.and_, _mask, (_mask, _mask), lambda builder, a, b: builder.and_(a, b))
    _define(operator.or_, _mask, (_mask, _mask), lambda builder, a, b: builder.or_(a, b))
    for pointer, element in _ELEMENT.items():
        _define(operator.add, pointer, (pointer, types.intp), move)
        _define(operator.getitem, element, (pointer, types.intp), load)
        _define(operator.setitem, types.none, (pointer, types.intp, element), store)


_define_operators()
