"""A numba type for eight float64 values that are computed together.

LLVM maps it to whatever vector registers the CPU has. Kernels use it like a float: arithmetic mixes it with
scalars, and comparisons give a mask for `where`. In memory, a value is one row of a C-ordered (..., LANES) array.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
MATH_FLAGS = "contract", "nsz"

Lanes: TypeAlias = Any  # exists only inside compiled code

_FLOATS = ir.VectorType(ir.DoubleType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(64), LANES)
_FLAGS = ir.VectorType(ir.IntType(1), LANES)


class _VectorType(types.Type):
    pass


_lanes = _VectorType("Lanes")
_mask = _VectorType("LaneMask")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS if numba_type == _lanes else _FLAGS)


def _repeat(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, LANES)(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _widen(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    if isinstance(numba_type, _VectorType):
        return value
    return _repeat(builder, context.cast(builder, value, numba_type, types.float64))


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(_widen(context, builder, *pair) for pair in zip(signature.args, values, strict=True)))

    return lower


def _define_operator(function: Callable[..., Any], result: Any, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda left, right: result if _lanes in (left, right) else None)
    for pair in (_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType):
        lower_builtin(function, *pair)(_lowering(emit))


def _arithmetic(instruction: str) -> Callable[..., Any]:
    # The flags allow fused multiply-adds, and dropping an added zero. Infinities and NaN keep their meaning.
    return lambda builder, left, right: getattr(builder, instruction)(left, right, flags=MATH_FLAGS)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in "", "i":
        _define_operator(getattr(operator, _prefix + _name), _lanes, _arithmetic(_instruction))
_define_operator(operator.lt, _mask, lambda builder, left, right: builder.fcmp_ordered("<", left, right))
_define_operator(operator.eq, _mask, lambda builder, left, right: builder.fcmp_ordered("==", left, right))
_define_operator(operator.gt, _mask, lambda builder, left, right: builder.fcmp_ordered(">", left, right))


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f64"), values)


def _pointer(context: Any, builder: Any, signature: Any, values: Any, stride: int, vector: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [builder.mul(index, index.type(stride))]), vector.as_pointer())


def _is_packed(array: Any, dtype: Any = types.float64) -> bool:
    return isinstance(array, types.Array) and array.layout == "C" and array.dtype == dtype


def _accessors(stride: int) -> tuple[Any, Any]:
    @intrinsic
    def read(_: Any, array: Any, index: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.load(_pointer(context, builder, signature, values, stride, _FLOATS), align=8, typ=_FLOATS)

        return (_lanes(array, index), lower) if _is_packed(array) else None

    @intrinsic
    def write(_: Any, array: Any, index: Any, value: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
            vector = _widen(context, builder, signature.args[2], values[2])
            builder.store(vector, _pointer(context, builder, signature, values, stride, _FLOATS), align=8)

        return (types.none(array, index, value), lower) if _is_packed(array) else None

    return read, write


load, store = _accessors(LANES)  # load(array, row) and store(array, row, value), the array seen as (-1, LANES)
load_at, store_at = _accessors(1)  # the same for the LANES values from any flat index on


@intrinsic
def load_bytes(_: Any, flags: Any, index: Any) -> Any:
    """load_bytes(flags, index): the LANES bytes from that index on as one integer, the first as its lowest."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = ir.IntType(8 * LANES)
        return builder.load(_pointer(context, builder, signature, values, 1, word), align=1, typ=word)

    return (types.int64(flags, index), lower) if _is_packed(flags, types.uint8) else None


@intrinsic
def nonzero_bytes(_: Any, word: Any) -> Any:
    """nonzero_bytes(word): the mask of the lanes whose byte of the integer is not 0."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), LANES)
        return builder.icmp_unsigned("!=", builder.bitcast(values[0], vector), vector(None))

    return _mask(types.int64), lower


@intrinsic
def lanes_between(_: Any, start: Any, stop: Any) -> Any:
    """lanes_between(start, stop): the mask of the lanes in that range."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        lanes = _INTEGERS(list(range(LANES)))
        low, high = (_repeat(builder, context.cast(builder, *pair, types.int64)) for pair in pairs)
        return builder.and_(builder.icmp_signed(">=", lanes, low), builder.icmp_signed("<", lanes, high))

    return _mask(start, stop), lower


def aligned_empty(*shape: int) -> np.ndarray:
    """An array that starts on a cache line, so that no vector of it straddles two."""
    size = math.prod(shape)
    room = np.empty(size + LANES)
    start = -room.ctypes.data // room.itemsize % LANES
    return room[start : start + size].reshape(shape)


@intrinsic
def both(_: Any, left: Any, right: Any) -> Any:
    return _mask(left, right), _lowering(lambda builder, *masks: builder.and_(*masks))


@intrinsic
def lane_bits(_: Any, mask: Any) -> Any:
    """lane_bits(mask): an integer whose bit i is lane i."""

    def emit(builder: Any, flags: Any) -> Any:
        return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(mask), _lowering(emit)


@intrinsic
def mask_of(_: Any, bits: Any) -> Any:
    """mask_of(bits): the inverse of `lane_bits`, from the lowest bits."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(builder.trunc(values[0], ir.IntType(LANES)), _FLAGS)

    return _mask(types.int64), lower


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """splat(scalar): that value in every lane."""
    return _lanes(value), _lowering(lambda builder, vector: vector)


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    return _lanes(mask, chosen, otherwise), _lowering(lambda builder, *values: builder.select(*values))


@intrinsic
def add_where(_: Any, mask: Any, total: Any, value: Any) -> Any:
    """add_where(mask, total, value): total + value in the lanes of the mask, and total in the others."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flags, before, added = values
        if "+avx512f" in context.codegen().magic_tuple()[-1]:  # which has a masked addition
            return builder.select(flags, builder.fadd(before, added), before)
        return builder.fadd(before, builder.select(flags, added, _FLOATS(None)))  # a bitwise and beats a blend

    return _lanes(mask, total, value), lower


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    return _lanes(value), _lowering(lambda builder, vector: _call(builder, "sqrt", _FLOATS, vector))


def _reduction(combine: Callable[..., Any]) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        width = LANES
        while (width := width // 2) > 0:
            rotation = ir.VectorType(ir.IntType(32), LANES)([(lane + width) % LANES for lane in range(LANES)])
            vector = combine(builder, vector, builder.shuffle_vector(vector, vector, rotation))
        return builder.extract_element(vector, ir.IntType(32)(0))

    @intrinsic
    def reduce(_: Any, value: Any) -> Any:
        return types.float64(value), _lowering(emit)

    return reduce


lane_sum = _reduction(lambda builder, left, right: builder.fadd(left, right))
lane_min = _reduction(lambda builder, left, right: builder.select(builder.fcmp_ordered("<", left, right), left, right))


@intrinsic
def polynomial(_: Any, value: Any, coefficients: Any) -> Any:
    """polynomial(x, (a0, a1, ...)): a0 + a1 x + ..., as two interleaved Horner chains."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        add = _arithmetic("fadd")
        multiply = _arithmetic("fmul")
        terms = [_widen(context, builder, types.float64, term) for term in cgutils.unpack_tuple(builder, values[1])]
        square = multiply(builder, values[0], values[0])
        halves = []
        for half in terms[0::2], terms[1::2]:
            total = half.pop()
            for term in reversed(half):
                total = add(builder, multiply(builder, total, square), term)
            halves.append(total)
        return add(builder, multiply(builder, halves[1], values[0]), halves[0])

    return _lanes(value, coefficients), lower


@intrinsic
def shift_bits(_: Any, value: Any, places: Any) -> Any:
    """shift_bits(value, places): its IEEE 754 bits moved left, or right if `places` is negative."""
    if not isinstance(places, types.IntegerLiteral):
        return None

    def emit(builder: Any, vector: Any, _: Any) -> Any:
        shift = builder.shl if places.literal_value > 0 else builder.lshr
        distance = _INTEGERS([abs(places.literal_value)] * LANES)
        return builder.bitcast(shift(builder.bitcast(vector, _INTEGERS), distance), _FLOATS)

    return _lanes(value, places), _lowering(emit)


@intrinsic
def or_bits(_: Any, left: Any, right: Any) -> Any:
    """or_bits(left, right): the union of their IEEE 754 bits."""

    def emit(builder: Any, *vectors: Any) -> Any:
        return builder.bitcast(builder.or_(*(builder.bitcast(vector, _INTEGERS) for vector in vectors)), _FLOATS)

    return _lanes(left, right), _lowering(emit)
