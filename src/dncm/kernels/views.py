"""Arrays as raw pointers. Numba's arrays are reference-counted, which is slow to compile and to run.

In a kernel, `grid[r]` is a row, `row[i]` is a scalar, and `view + n` is the view that starts n elements
later. In `for block in iterate_blocks(n)`, `row[block]` is `LANES` elements. There are no bounds checks, and
the last block extends past n: size rows with `pad_to_lanes`, and replace the excess lanes with `mask_tail`.
"""

import math
import operator
import typing
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.imputils import RefType, iternext_impl
from numba.core.pythonapi import PythonAPI
from numba.core.typing import Context as TypingContext, Signature
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_builtin,
    make_attribute_wrapper,
    models,
    register_model,
    type_callable,
    typeof_impl,
    unbox,
)
from numpy.typing import ArrayLike

from dncm.kernels.lanes import (
    FLOAT_LANES,
    FLOAT_VECTOR,
    INT32,
    LANES,
    IntrinsicDefinition,
    Lanes,
    LanesType,
    cast_to_lanes,
    define_intrinsic,
    emit_broadcast,
)

_CACHE_LINE_BYTES = 64


class Block(Protocol):
    """An index that selects `LANES` consecutive elements of a row. It exists only in compiled code."""

    @property
    def start(self) -> int:
        """The index of the first element."""


class View[Item]:
    """A float32 or int32 array of one or two axes, to pass to a kernel. An integer index gives an `Item`.

    Attributes:
        array: The NumPy array that owns the memory. It is available only in Python.
        address: The address of the first element.
        stride: The distance between two rows, in elements.
    """

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self.address = array.ctypes.data
        self.stride = array.shape[-1]

    def __deepcopy__(self, memo: dict[int, object]) -> View[Item]:
        return copied(self.array)

    if TYPE_CHECKING:  # these operators exist only in compiled code

        @typing.overload
        def __getitem__(self, index: int) -> Item: ...
        @typing.overload
        def __getitem__(self, index: Block) -> Lanes: ...
        def __getitem__(self, index: int | Block) -> Item | Lanes: ...
        def __setitem__(self, index: int | Block, value: Lanes | float) -> None: ...
        def __add__(self, offset: int) -> Self: ...


type Row[Scalar] = View[Scalar]
type Grid[Scalar] = View[View[Scalar]]


def allocate_zeros(*shape: int, dtype: type[np.float32 | np.int32] = np.float32) -> View[Any]:
    """Return a new array of zeros. It is aligned to a cache line, and followed by at least one block."""
    size = math.prod(shape)
    buffer: np.ndarray = np.zeros(size + _CACHE_LINE_BYTES, dtype)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES // buffer.itemsize
    return View(buffer[start : start + size].reshape(shape))


def copied(values: ArrayLike) -> View[Any]:
    """Return an aligned copy of `values`, as float32 if they are floats and otherwise as int32."""
    values = np.asarray(values)
    view = allocate_zeros(*values.shape, dtype=np.float32 if values.dtype.kind == "f" else np.int32)
    view.array[...] = values
    return view


class ViewType(types.Type):
    """The Numba type of a `View`."""

    def __init__(self, dtype: types.Type, ndim: int) -> None:
        self.dtype = dtype
        self.ndim = ndim
        super().__init__(f"view of {dtype}, {ndim} axes")


class _BlockType(types.Type):
    """The Numba type of a `Block`. A value also holds the end of the row, for `mask_tail`."""


class _BlockIteratorType(types.SimpleIteratorType):
    """The Numba type that `iterate_blocks` returns."""


_BLOCK = _BlockType("block")
_BLOCK_ITERATOR = _BlockIteratorType("blocks", _BLOCK)


def _register_struct[NumbaType](
    type_class: type[NumbaType], list_members: Callable[[NumbaType], list[tuple[str, types.Type]]]
) -> None:
    """Represent the values of `type_class` as LLVM structs with the members that `list_members` returns."""

    class Model(models.StructModel):
        def __init__(self, manager: DataModelManager, numba_type: NumbaType) -> None:
            super().__init__(manager, numba_type, list_members(numba_type))

    register_model(type_class)(Model)


_register_struct(ViewType, lambda view: [("data", types.CPointer(view.dtype)), ("stride", types.intp)])
_register_struct(_BlockType, lambda _: [("start", types.intp), ("end", types.intp)])
_register_struct(
    _BlockIteratorType, lambda _: [("start", types.EphemeralPointer(types.intp)), ("end", types.intp)]
)
make_attribute_wrapper(ViewType, "stride", "stride")
make_attribute_wrapper(_BlockType, "start", "start")
typeof_impl.register(View)(lambda view, _: ViewType(numba.from_dtype(view.array.dtype), view.array.ndim))


def extract_members(builder: ir.IRBuilder, struct: ir.Value) -> tuple[ir.Value, ir.Value]:
    """Return the data pointer and the stride of a view, or the start and the end of a block."""
    return builder.extract_value(struct, 0), builder.extract_value(struct, 1)


def get_vector_pointer(builder: ir.IRBuilder, data: ir.Value, offset: ir.Value) -> ir.Value:
    """Return `data + offset` as a pointer to a vector of floats."""
    return builder.bitcast(builder.gep(data, [offset]), FLOAT_VECTOR.as_pointer())


class _UnboxContext(Protocol):
    """What Numba passes to a function that is decorated with `unbox`."""

    context: BaseContext
    builder: ir.IRBuilder
    pyapi: PythonAPI


@unbox(ViewType)
def _unbox_view(view_type: ViewType, view: ir.Value, unboxing: _UnboxContext) -> NativeValue:
    def read_integer_attribute(name: str) -> ir.Value:
        attribute = unboxing.pyapi.object_getattr_string(view, name)
        value = unboxing.pyapi.number_as_ssize_t(attribute)
        unboxing.pyapi.decref(attribute)
        return value

    pointer_type = unboxing.context.get_value_type(types.CPointer(view_type.dtype))
    data = unboxing.builder.inttoptr(read_integer_attribute("address"), pointer_type)
    stride = read_integer_attribute("stride")
    return NativeValue(cgutils.make_anonymous_struct(unboxing.builder, [data, stride]))


def _infer_item_type(view: types.Type, index: types.Type) -> types.Type | None:
    """Return the type of `view[index]`, or None if `view` is not a view. An int32 is widened on loading."""
    if not isinstance(view, ViewType):
        return None
    if view.ndim == 2:
        return ViewType(view.dtype, 1)
    if index == _BLOCK:
        return FLOAT_LANES
    return types.intp if view.dtype == types.int32 else view.dtype


type_callable(operator.getitem)(lambda context: _infer_item_type)
type_callable(operator.setitem)(
    lambda context: lambda view, index, value: _infer_item_type(view, index) and types.none
)
type_callable(operator.add)(lambda context: lambda view, offset: view if isinstance(view, ViewType) else None)


def _emit_offset_view(builder: ir.IRBuilder, view: ir.Value, offset: ir.Value) -> ir.Value:
    data, _ = extract_members(builder, view)
    return builder.insert_value(view, builder.gep(data, [offset]), 0)


@lower_builtin(operator.add, ViewType, types.Integer)
def _lower_add(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    return _emit_offset_view(builder, *values)


@lower_builtin(operator.getitem, ViewType, types.Any)
def _lower_getitem(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    view_type, index_type = signature.args
    view, index = values
    data, stride = extract_members(builder, view)
    if index_type == _BLOCK:
        start, _ = extract_members(builder, index)
        return builder.load(get_vector_pointer(builder, data, start), align=4)
    if view_type.ndim == 2:
        return _emit_offset_view(builder, view, builder.mul(index, stride))
    scalar = builder.load(builder.gep(data, [index]))
    return context.cast(builder, scalar, view_type.dtype, signature.return_type)


@lower_builtin(operator.setitem, ViewType, types.Any, types.Any)
def _lower_setitem(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    view_type, index_type, item_type = signature.args
    view, index, item = values
    data, _ = extract_members(builder, view)
    if index_type == _BLOCK:
        start, _ = extract_members(builder, index)
        pointer = get_vector_pointer(builder, data, start)
        builder.store(cast_to_lanes(context, builder, item, item_type, FLOAT_LANES), pointer, align=4)
    else:
        builder.store(context.cast(builder, item, item_type, view_type.dtype), builder.gep(data, [index]))
    return context.get_dummy_value()


@intrinsic
def as_grid(typing_context: TypingContext, view: ViewType, stride: types.Integer) -> IntrinsicDefinition:
    """Return `view` as a `Grid` whose rows are `stride` elements apart. They may overlap or run backwards."""
    return define_intrinsic(
        ViewType(view.dtype, 2),
        [view, types.intp],
        lambda _, builder, struct, new_stride: builder.insert_value(struct, new_stride, 1),
    )


@intrinsic
def iterate_blocks(typing_context: TypingContext, count: types.Integer) -> IntrinsicDefinition:
    """Iterate over the `Block` indices that cover the first `count` elements of a row."""

    def emit_code(context: BaseContext, builder: ir.IRBuilder, end: ir.Value) -> ir.Value:
        return cgutils.make_anonymous_struct(builder, [cgutils.alloca_once_value(builder, end.type(0)), end])

    return define_intrinsic(_BLOCK_ITERATOR, [types.intp], emit_code)


class _IterationResult(Protocol):
    """What Numba passes to a function that is decorated with `iternext_impl`."""

    set_valid: Callable[[ir.Value], None]
    yield_: Callable[[ir.Value], None]


@lower_builtin("iternext", _BlockIteratorType)
@iternext_impl(RefType.UNTRACKED)
def _lower_next_block(
    context: BaseContext,
    builder: ir.IRBuilder,
    signature: Signature,
    values: Sequence[ir.Value],
    result: _IterationResult,
) -> None:
    start_pointer, end = extract_members(builder, values[0])
    start = builder.load(start_pointer)
    result.set_valid(builder.icmp_signed("<", start, end))
    result.yield_(cgutils.make_anonymous_struct(builder, [start, end]))
    builder.store(builder.add(start, start.type(LANES), flags=("nsw",)), start_pointer)


@intrinsic
def mask_tail(
    typing_context: TypingContext, block: _BlockType, lanes: LanesType, fill_value: types.Number
) -> IntrinsicDefinition:
    """Return `lanes` with `fill_value` in the lanes of `block` that are past the end of the row."""

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, bounds: ir.Value, vector: ir.Value, scalar: ir.Value
    ) -> ir.Value:
        start, end = extract_members(builder, bounds)
        remaining = emit_broadcast(builder, builder.trunc(builder.sub(end, start), INT32))
        is_inside = builder.icmp_signed("<", ir.Constant(remaining.type, list(range(LANES))), remaining)
        return builder.select(is_inside, vector, emit_broadcast(builder, scalar))

    return define_intrinsic(FLOAT_LANES, [block, lanes, types.float32], emit_code)
