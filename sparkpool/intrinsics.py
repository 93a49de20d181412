"""LLVM operations that numba does not expose, for use inside compiled functions."""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Any = extending.intrinsic  # Callers omit the typing context, which mypy cannot know.
literal_intrinsic: Any = extending.intrinsic(prefer_literal=True)  # It sees the values of constants.

BITS = 64


class _Lanes(types.Type):
    """A SIMD vector of float32, which LLVM spreads over as many registers as the processor needs."""

    def __init__(self, count: int) -> None:
        super().__init__(f"lanes{count}")
        self.count = count

    def of(self, element: Any) -> Any:
        return ir.VectorType(element, self.count)


@extending.register_model(_Lanes)
class _LanesModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, kind.of(ir.FloatType()))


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
def without_lowest_bit(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.and_(arguments[0], builder.sub(arguments[0], arguments[0].type(1)))

    return types.int64(types.int64), generate


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, given: builder.ctpop(*given)


def broadcast(builder: Any, number: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, count)(None), number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, count)(None))


def _comparison(operator: str) -> Any:
    @intrinsic
    def compare(_: Any, array: Any, index: Any, number: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            numbers = broadcast(builder, arguments[2], BITS)
            loaded = builder.load(_address(context, builder, signature, arguments, numbers.type), align=1)
            return builder.bitcast(builder.icmp_unsigned(operator, loaded, numbers), ir.IntType(BITS))

        return types.int64(array, types.int64, array.dtype), generate

    return compare


# Given an array of unsigned integers, an index and a number, these compare the next BITS elements with the
# number, with no bounds check. Bit i of the result is set if `array[index + i]` passes.
bits_equal, bits_above = _comparison("=="), _comparison(">")


@literal_intrinsic
def zero_lanes(_: Any, count: Any) -> Any:
    """A vector of zeros. `count` must be a constant."""
    lanes = _Lanes(count.literal_value)
    return lanes(count), lambda *_: lanes.of(ir.FloatType())(None)


@intrinsic
def add_lanes(_: Any, one: Any, other: Any) -> Any:
    return one(one, one), lambda _, builder, __, given: builder.fadd(*given, flags=["contract"])


@intrinsic
def scale_lanes(_: Any, lanes: Any, factor: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fmul(arguments[0], broadcast(builder, arguments[1], lanes.count), flags=["contract"])

    return lanes(lanes, types.float32), generate


@literal_intrinsic
def load_lanes(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Read `count` numbers at a flat `index` of a contiguous float32 or int8 array, with no bounds check."""
    lanes = _Lanes(count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        stored, floats = lanes.of(context.get_data_type(array.dtype)), lanes.of(ir.FloatType())
        loaded = builder.load(_address(context, builder, signature, arguments, stored), align=1)
        return loaded if stored == floats else builder.sitofp(loaded, floats)

    return lanes(array, types.int64, count), generate


@intrinsic
def store_lanes(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write a vector at a flat `index` of a contiguous float32 array, with no bounds check."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[2]
        builder.store(vector, _address(context, builder, signature, arguments, vector.type), align=1)
        return context.get_dummy_value()

    return types.void(array, types.int64, lanes), generate


@literal_intrinsic
def copy_numbers(_: Any, target: Any, index: Any, source: Any, start: Any, count: Any) -> Any:
    """`target[index:][:count] = source[start:][:count]`, for a constant `count` and with no bounds check."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.VectorType(context.get_data_type(source.dtype), count.literal_value)
        place = builder.gep(context.make_array(source)(context, builder, arguments[2]).data, [arguments[3]])
        numbers = builder.load(builder.bitcast(place, kind.as_pointer()), align=1)
        builder.store(numbers, _address(context, builder, signature, arguments, kind), align=1)
        return context.get_dummy_value()

    return types.void(target, types.int64, source, types.int64, count), generate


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
