"""Matrix products for the small shapes of one step, where a BLAS would spend most of its time on packing."""

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context as TypingContext
from numba.extending import intrinsic

from dncm.kernels.compiling import inline_kernel, kernel
from dncm.kernels.functions import pad_to_lanes, skip_rows
from dncm.kernels.lanes import LANES, IntrinsicDefinition, define_intrinsic, emit_broadcast
from dncm.kernels.views import Grid, Row, ViewType, as_grid, extract_members, get_vector_pointer

# A tile's accumulators stay in vector registers, of which AVX2 has 16 and AVX-512 has 32.
_MAX_TILE_ROWS = 4
_MAX_TILE_BLOCKS = 3 if LANES == 8 else 4
_SINGLE_ROW_BLOCKS = 8  # a tile of one row needs more blocks to hide latency
_TILE_SHAPES = [
    *((rows, blocks) for rows in range(1, _MAX_TILE_ROWS + 1) for blocks in range(1, _MAX_TILE_BLOCKS + 1)),
    (1, _SINGLE_ROW_BLOCKS),
]
_MAX_TILE_DEPTH = 64  # so that a tile's operands stay in the L1 cache


def _emit_tile(
    builder: ir.IRBuilder,
    row_count: int,
    block_count: int,
    out: ir.Value,
    left: ir.Value,
    right: ir.Value,
    left_step: ir.Value,
    depth: ir.Value,
) -> None:
    """Emit `out += left @ right` for one tile. A row of `left` has `depth` elements, `left_step` apart."""
    out_data, out_stride = extract_members(builder, out)
    left_data, left_stride = extract_members(builder, left)
    right_data, right_stride = extract_members(builder, right)

    def emit_offset(stride: ir.Value, row: ir.Value | int, column: ir.Value | int) -> ir.Value:
        row, column = (depth.type(index) if isinstance(index, int) else index for index in (row, column))
        return builder.add(builder.mul(row, stride), column)

    targets = {
        (row, block): get_vector_pointer(builder, out_data, emit_offset(out_stride, row, block * LANES))
        for row in range(row_count)
        for block in range(block_count)
    }
    accumulators = {
        key: cgutils.alloca_once_value(builder, builder.load(target, align=4))
        for key, target in targets.items()
    }
    with cgutils.for_range(builder, depth) as loop:
        offsets = [emit_offset(right_stride, loop.index, block * LANES) for block in range(block_count)]
        vectors = [
            builder.load(get_vector_pointer(builder, right_data, offset), align=4) for offset in offsets
        ]
        for row in range(row_count):
            pointer = builder.gep(
                left_data, [emit_offset(left_stride, row, builder.mul(loop.index, left_step))]
            )
            factor = emit_broadcast(builder, builder.load(pointer))
            for block, vector in enumerate(vectors):
                product = builder.fmul(factor, vector, flags=("contract",))
                accumulator = accumulators[row, block]
                builder.store(
                    builder.fadd(builder.load(accumulator), product, flags=("contract",)), accumulator
                )
    for key, target in targets.items():
        builder.store(builder.load(accumulators[key]), target, align=4)


@intrinsic
def _multiply_tile(
    typing_context: TypingContext,
    row_count: types.Integer,
    block_count: types.Integer,
    out: ViewType,
    left: ViewType,
    right: ViewType,
    left_step: types.Integer,
    depth: types.Integer,
) -> IntrinsicDefinition:
    """Switch to the unrolled code for the tile of `row_count` rows and `block_count` blocks."""

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, rows: ir.Value, blocks: ir.Value, *operands: ir.Value
    ) -> ir.Value:
        builder.function.attributes.add("noinline")  # otherwise every caller compiles all tiles again
        exit_block = builder.append_basic_block()
        shape_key = builder.add(builder.mul(blocks, rows.type(_MAX_TILE_ROWS)), rows)
        switch = builder.switch(shape_key, exit_block)
        for tile_rows, tile_blocks in _TILE_SHAPES:
            case_block = builder.append_basic_block()
            switch.add_case(tile_blocks * _MAX_TILE_ROWS + tile_rows, case_block)
            builder.position_at_end(case_block)
            _emit_tile(builder, tile_rows, tile_blocks, *operands)
            builder.branch(exit_block)
        builder.position_at_end(exit_block)
        return context.get_dummy_value()

    argument_types = [types.intp, types.intp, out, left, right, types.intp, types.intp]
    return define_intrinsic(types.none, argument_types, emit_code)


@kernel
def _multiply_strided(
    out: Grid[float],
    left: Grid[float],
    right: Grid[float],
    left_step: int,
    rows: int,
    depth: int,
    columns: int,
) -> None:
    """Add `left @ right` to `out`, tile by tile. The elements of a row of `left` are `left_step` apart."""
    for depth_start in range(0, depth, _MAX_TILE_DEPTH):
        tile_depth = min(depth - depth_start, _MAX_TILE_DEPTH)
        column = 0
        while column < columns:
            block_count = pad_to_lanes(columns - column) // LANES
            if rows == 1 and block_count >= _SINGLE_ROW_BLOCKS:
                block_count = _SINGLE_ROW_BLOCKS
            elif block_count > _MAX_TILE_BLOCKS:  # avoid leaving a last tile of one block
                block_count = (
                    _MAX_TILE_BLOCKS - 1 if block_count == _MAX_TILE_BLOCKS + 1 else _MAX_TILE_BLOCKS
                )
            for row in range(0, rows, _MAX_TILE_ROWS):
                out_tile = skip_rows(out, row) + column
                left_tile = skip_rows(left, row) + depth_start * left_step
                right_tile = skip_rows(right, depth_start) + column
                row_count = min(rows - row, _MAX_TILE_ROWS)
                _multiply_tile(row_count, block_count, out_tile, left_tile, right_tile, left_step, tile_depth)
            column += block_count * LANES


@inline_kernel
def multiply(
    out: Grid[float], left: Grid[float], right: Grid[float], rows: int, depth: int, columns: int
) -> None:
    """Add `left @ right`, of shapes [rows, depth] and [depth, columns], to `out`, in whole blocks."""
    _multiply_strided(out, left, right, 1, rows, depth, columns)


@inline_kernel
def multiply_transposed(
    out: Grid[float], left: Grid[float], right: Grid[float], rows: int, depth: int, columns: int
) -> None:
    """Add `left.T @ right`, of shapes [depth, rows] and [depth, columns], to `out`, in whole blocks."""
    _multiply_strided(out, as_grid(left, 1), right, left.stride, rows, depth, columns)


@inline_kernel
def mix(out: Row[float], factors: Row[float], rows: Grid[float], depth: int, columns: int) -> None:
    """Add `factors @ rows`, of shapes [depth] and [depth, columns], to `out`, in whole blocks."""
    _multiply_strided(as_grid(out, 0), as_grid(factors, 0), rows, 1, 1, depth, columns)


@kernel
def transpose(out: Grid[float], matrix: Grid[float], rows: int, columns: int) -> None:
    """Write the transpose of `matrix`, of shape [rows, columns], to `out`."""
    for first_row in range(0, rows, 2 * LANES):  # one cache line of `out` at a time
        for column in range(columns):
            target = out[column]
            source = matrix + column
            for row in range(first_row, min(first_row + 2 * LANES, rows)):
                target[row] = source[row][0]
