"""SIMD vectors of 8 or 16 numbers as Numba values, so that kernels do not depend on auto-vectorisation.

Float vectors support + - * / and <, and vectors of 32-bit words support + ^ | & << >>. A scalar operand is
broadcast to every lane. LLVM splits the vectors on processors with narrower registers.
"""

import operator
import platform
from collections.abc import Callable, Sequence
from typing import Protocol

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.codegen import get_host_cpu_features
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context as TypingContext, Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16 if "+avx512f" in (config.CPU_FEATURES or get_host_cpu_features()) else 8
INT32 = ir.IntType(32)
FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_MXCSR_FLUSH_SUBNORMALS = 0x9FC0  # the default control word, plus flush-to-zero and denormals-are-zero

type IntrinsicDefinition = tuple[Signature, Callable[..., ir.Value]]
type BinaryInstruction = Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]


class LaneMask(Protocol):
    """The result of a comparison: one boolean per lane, for `select_lanes`."""


class Lanes(Protocol):
    """`LANES` float32 values. It exists only in compiled code."""

    def __add__(self, other: Lanes | float, /) -> Lanes: ...
    def __radd__(self, other: float, /) -> Lanes: ...
    def __sub__(self, other: Lanes | float, /) -> Lanes: ...
    def __rsub__(self, other: float, /) -> Lanes: ...
    def __mul__(self, other: Lanes | float, /) -> Lanes: ...
    def __rmul__(self, other: float, /) -> Lanes: ...
    def __truediv__(self, other: Lanes | float, /) -> Lanes: ...
    def __rtruediv__(self, other: float, /) -> Lanes: ...
    def __lt__(self, other: Lanes | float, /) -> LaneMask: ...
    def __gt__(self, other: float, /) -> LaneMask: ...  # compiles only as `other < self`


class WordLanes(Protocol):
    """`LANES` uint32 values. It exists only in compiled code."""

    def __add__(self, other: WordLanes | int, /) -> WordLanes: ...
    def __xor__(self, other: WordLanes | int, /) -> WordLanes: ...
    def __or__(self, other: WordLanes | int, /) -> WordLanes: ...
    def __and__(self, other: WordLanes | int, /) -> WordLanes: ...
    def __lshift__(self, other: WordLanes | int, /) -> WordLanes: ...
    def __rshift__(self, other: WordLanes | int, /) -> WordLanes: ...


class LanesType(types.Type):
    """The Numba type of a vector of `LANES` values of `dtype`."""

    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"lanes of {dtype}")


FLOAT_LANES = LanesType(types.float32)
_WORD_LANES = LanesType(types.uint32)
_MASK_LANES = LanesType(types.boolean)


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, lanes_type: LanesType) -> None:
        element_type = manager.lookup(lanes_type.dtype).get_value_type()
        super().__init__(manager, lanes_type, ir.VectorType(element_type, LANES))


def _emit_shuffle(builder: ir.IRBuilder, vector: ir.Value, lane_indices: list[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(INT32, LANES), lane_indices))


def emit_broadcast(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    """Emit a vector with `scalar` in every lane."""
    undefined = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return _emit_shuffle(builder, builder.insert_element(undefined, scalar, INT32(0)), [0] * LANES)


def cast_to_lanes(
    context: BaseContext,
    builder: ir.IRBuilder,
    value: ir.Value,
    source_type: types.Type,
    target_type: LanesType,
) -> ir.Value:
    """Return `value` if it is a vector. Cast a scalar to the dtype of `target_type`, and broadcast it."""
    if isinstance(source_type, LanesType):
        return value
    return emit_broadcast(builder, context.cast(builder, value, source_type, target_type.dtype))


def _register_operators(
    operators: Sequence[Callable[..., object]],
    on_floats: BinaryInstruction | None = None,
    on_words: BinaryInstruction | None = None,
    result_type: LanesType | None = None,
) -> None:
    """Define binary `operators` on vectors, by the instruction to emit for each supported dtype.

    `result_type` defaults to the type of the vector operand.
    """
    instructions = {FLOAT_LANES: on_floats, _WORD_LANES: on_words}
    supported = {lanes_type: emit for lanes_type, emit in instructions.items() if emit}

    def infer_type(left: types.Type, right: types.Type) -> types.Type | None:
        vector_types = {operand for operand in (left, right) if not isinstance(operand, types.Number)}
        if len(vector_types) == 1 and vector_types <= supported.keys():
            return result_type or vector_types.pop()
        return None

    def lower_operator(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        lanes_type = next(operand for operand in signature.args if isinstance(operand, LanesType))
        left, right = (
            cast_to_lanes(context, builder, value, value_type, lanes_type)
            for value, value_type in zip(values, signature.args, strict=True)
        )
        return supported[lanes_type](builder, left, right)

    for function in operators:
        type_callable(function)(lambda context: infer_type)
        lower_builtin(function, LanesType, types.Any)(lower_operator)
        lower_builtin(function, types.Number, LanesType)(lower_operator)


def _make_contractible(opcode: str) -> BinaryInstruction:
    """Return the instruction `opcode` with the flag that lets LLVM contract it into a fused multiply-add."""
    return lambda builder, left, right: getattr(builder, opcode)(left, right, flags=("contract",))


_register_operators([operator.add, operator.iadd], _make_contractible("fadd"), ir.IRBuilder.add)
_register_operators([operator.sub, operator.isub], _make_contractible("fsub"))
_register_operators([operator.mul, operator.imul], _make_contractible("fmul"))
_register_operators([operator.truediv, operator.itruediv], _make_contractible("fdiv"))
_register_operators(
    [operator.lt], lambda builder, *values: builder.fcmp_ordered("<", *values), result_type=_MASK_LANES
)
_register_operators([operator.xor], on_words=ir.IRBuilder.xor)
_register_operators([operator.or_], on_words=ir.IRBuilder.or_)
_register_operators([operator.and_], on_words=ir.IRBuilder.and_)
_register_operators([operator.lshift], on_words=ir.IRBuilder.shl)
_register_operators([operator.rshift], on_words=ir.IRBuilder.lshr)


def define_intrinsic(
    result_type: types.Type, argument_types: Sequence[types.Type], emit_code: Callable[..., ir.Value]
) -> IntrinsicDefinition:
    """Return the signature and the code generator that a function decorated with `intrinsic` must return.

    `emit_code` takes the target context, the builder, and then one LLVM value for each argument.
    """
    return (
        result_type(*argument_types),
        lambda context, builder, signature, values: emit_code(context, builder, *values),
    )


def emit_call(builder: ir.IRBuilder, name: str, result_type: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Emit a call of the LLVM intrinsic or C function `name`."""
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


@intrinsic
def fill_lanes(typing_context: TypingContext, scalar: types.Number) -> IntrinsicDefinition:
    """Return `Lanes` with `scalar` in every lane."""
    return define_intrinsic(
        FLOAT_LANES, [types.float32], lambda _, builder, value: emit_broadcast(builder, value)
    )


@intrinsic
def make_counters(typing_context: TypingContext, start: types.Integer) -> IntrinsicDefinition:
    """Return the `WordLanes` start, start + 1, ..., start + LANES - 1."""
    offsets = ir.Constant(ir.VectorType(INT32, LANES), list(range(LANES)))
    return define_intrinsic(
        _WORD_LANES,
        [types.uint32],
        lambda _, builder, value: builder.add(emit_broadcast(builder, value), offsets),
    )


@intrinsic
def get_first_lane(typing_context: TypingContext, lanes: LanesType) -> IntrinsicDefinition:
    return define_intrinsic(
        lanes.dtype, [lanes], lambda _, builder, vector: builder.extract_element(vector, INT32(0))
    )


@intrinsic
def cast_bits(typing_context: TypingContext, lanes: LanesType) -> IntrinsicDefinition:
    """Reinterpret the bits of `Lanes` as `WordLanes`, or the reverse."""
    result_type = _WORD_LANES if lanes == FLOAT_LANES else FLOAT_LANES
    return define_intrinsic(
        result_type,
        [lanes],
        lambda context, builder, vector: builder.bitcast(vector, context.get_value_type(result_type)),
    )


@intrinsic
def select_lanes(
    typing_context: TypingContext, mask: LanesType, if_true: types.Type, if_false: types.Type
) -> IntrinsicDefinition:
    """Choose between `if_true` and `if_false` in each lane, like `np.where`. Either may be a scalar."""

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, condition: ir.Value, *values: ir.Value
    ) -> ir.Value:
        vectors = [
            cast_to_lanes(context, builder, value, value_type, FLOAT_LANES)
            for value, value_type in zip(values, (if_true, if_false), strict=True)
        ]
        return builder.select(condition, *vectors)

    return define_intrinsic(FLOAT_LANES, [mask, if_true, if_false], emit_code)


@intrinsic
def sqrt(typing_context: TypingContext, lanes: LanesType) -> IntrinsicDefinition:
    return define_intrinsic(
        FLOAT_LANES,
        [lanes],
        lambda _, builder, vector: emit_call(builder, f"llvm.sqrt.v{LANES}f32", FLOAT_VECTOR, vector),
    )


def _define_reduction(lanes: LanesType, combine: BinaryInstruction) -> IntrinsicDefinition:
    """Return an intrinsic that reduces a vector to a scalar by a butterfly of `combine`."""

    def emit_code(context: BaseContext, builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
        distance = LANES // 2
        while distance:
            partners = _emit_shuffle(builder, vector, [lane ^ distance for lane in range(LANES)])
            vector = combine(builder, vector, partners)
            distance //= 2
        return builder.extract_element(vector, INT32(0))

    return define_intrinsic(types.float32, [lanes], emit_code)


@intrinsic
def reduce_sum(typing_context: TypingContext, lanes: LanesType) -> IntrinsicDefinition:
    """Return the sum of all lanes."""
    return _define_reduction(lanes, ir.IRBuilder.fadd)


@intrinsic
def reduce_max(typing_context: TypingContext, lanes: LanesType) -> IntrinsicDefinition:
    """Return the maximum of all lanes."""
    return _define_reduction(
        lanes,
        lambda builder, left, right: builder.select(builder.fcmp_ordered(">", left, right), left, right),
    )


@intrinsic
def flush_subnormals(typing_context: TypingContext) -> IntrinsicDefinition:
    """Treat subnormal floats as 0 in this thread, as XLA does. On x86 they can be 100 times slower."""

    def emit_code(context: BaseContext, builder: ir.IRBuilder) -> ir.Value:
        if platform.machine().lower() in ("x86_64", "amd64"):
            control_word = cgutils.alloca_once_value(builder, INT32(_MXCSR_FLUSH_SUBNORMALS))
            emit_call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), control_word)
        return context.get_dummy_value()

    return define_intrinsic(types.none, [], emit_code)
