"""LLVM operations that numba does not expose, for use inside compiled functions."""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Any = extending.intrinsic  # Callers omit the typing context, which mypy cannot know.

LANES = 32
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Lanes(types.Type):
    """A SIMD vector of LANES float32, which LLVM spreads over as many registers as the processor needs."""


_lanes = _Lanes("lanes")


@extending.register_model(_Lanes)
class _LanesModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    """A pointer to a `kind`, at the place that the first two arguments, an array and a flat index, name."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), kind.as_pointer())


@intrinsic
def load_eight(_: Any, array: Any, index: Any) -> Any:
    """Read `array[index:index + 8]` of a byte array as a little-endian int64, with no bounds check."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, ir.IntType(64)), align=1)

    return types.int64(array, types.int64), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading the element at a flat `index` of a contiguous array into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, ir.IntType(8))
        number = ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        # The numbers ask for a read, for all cache levels, of data.
        builder.call(function, [address, number(0), number(3), number(1)])
        return context.get_dummy_value()

    return types.void(array, types.int64), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The index of the lowest set bit, or 64 if there is none."""
    return types.int64(types.int64), lambda _, builder, __, given: builder.cttz(*given, cgutils.false_bit)


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, given: builder.ctpop(*given)


@intrinsic
def zero_lanes(_: Any) -> Any:
    return _lanes(), lambda *_: _VECTOR(None)


@intrinsic
def add_lanes(_: Any, one: Any, other: Any) -> Any:
    return _lanes(_lanes, _lanes), lambda context, builder, signature, arguments: builder.fadd(*arguments)


@intrinsic
def scale_lanes(_: Any, lanes: Any, factor: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zeros = ir.VectorType(ir.IntType(32), LANES)(None)
        first = builder.insert_element(_VECTOR(None), arguments[1], ir.IntType(32)(0))
        return builder.fmul(arguments[0], builder.shuffle_vector(first, first, zeros))

    return _lanes(_lanes, types.float32), generate


@intrinsic
def load_lanes(_: Any, array: Any, index: Any) -> Any:
    """Read LANES numbers at a flat `index` of a contiguous float32 or int8 array, with no bounds check."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        stored = ir.VectorType(context.get_data_type(array.dtype), LANES)
        lanes = builder.load(_address(context, builder, signature, arguments, stored), align=1)
        return lanes if stored == _VECTOR else builder.sitofp(lanes, _VECTOR)

    return _lanes(array, types.int64), generate


@intrinsic
def store_lanes(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write LANES numbers at a flat `index` of a contiguous float32 array, with no bounds check."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments, _VECTOR), align=1)
        return context.get_dummy_value()

    return types.void(array, types.int64, _lanes), generate


def _reinterpret(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


@intrinsic
def bits_of(_: Any, number: Any) -> Any:
    """Reinterpret a float32 as an int32."""
    return types.int32(types.float32), _reinterpret


@intrinsic
def float_from(_: Any, bits: Any) -> Any:
    """Reinterpret an int32 as a float32."""
    return types.float32(types.int32), _reinterpret
