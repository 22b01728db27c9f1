"""The modules of `build_soft_modules` for the fused CPU kernel, with manually derived gradients.

A row is a distribution over `cell_count` values. `d_x` is the gradient of the loss with respect to `x`.
"""

from dncm.kernels.compiling import inline_kernel, kernel
from dncm.kernels.functions import clear_row, copy, dot
from dncm.kernels.products import mix
from dncm.kernels.views import Grid, Row, as_grid, iterate_blocks, mask_tail
from dncm.machines.nram.circuit import MODULE_ARITIES

READ, _ZERO, _ONE, _TWO, _INC, _ADD, _SUB, _DEC, _LT, _LE, _EQ, _MIN, _MAX, WRITE = range(len(MODULE_ARITIES))
SCRATCH_ROW_COUNT = 4  # the rows of `scratch` that this module may overwrite


@inline_kernel
def _duplicate_row(row: Row, cell_count: int, scratch: Grid) -> Row:
    """Return two consecutive copies of `row`, so that every rotation of it is a contiguous slice."""
    copy(scratch[0], row, cell_count)
    copy(scratch[0] + cell_count, row, cell_count)
    return scratch[0]


@kernel
def _add_cyclic_correlation(output: Row, a: Row, b: Row, stride: int, cell_count: int, scratch: Grid) -> None:
    """Add Σᵢ a[i] b[(c + stride i) mod `cell_count`] to each output[c]. `stride` is 1 or -1."""
    offset = cell_count if stride < 0 else 0
    mix(output, a, as_grid(_duplicate_row(b, cell_count, scratch) + offset, stride), cell_count, cell_count)


@kernel
def _sum_tails(output: Row, row: Row, lower: float, equal: float, upper: float, cell_count: int) -> Row:
    """Set output[c] = lower * sum(row[:c]) + equal * row[c] + upper * sum(row[c + 1:]), and return it."""
    clear_row(output, cell_count)
    prefix_sum = suffix_sum = output[0]  # 0, in the rows' float type
    for low in range(cell_count):
        high = cell_count - 1 - low
        output[low] += lower * prefix_sum + equal * row[low]
        output[high] += upper * suffix_sum
        prefix_sum = prefix_sum + row[low]
        suffix_sum = suffix_sum + row[high]
    return output


@inline_kernel
def _get_truth_table(module: int) -> tuple[float, float, float]:
    """Return the outputs of the comparison `module` for a < b, a = b and a > b."""
    return 1.0 * (module != _EQ), 1.0 * (module != _LT), 0.0


@kernel
def evaluate_module(module: int, output: Row, a: Row, b: Row, cell_count: int, scratch: Grid) -> None:
    """Write the result of `module`, which is not READ, on `a` and `b` to `output`, which must be zeros."""
    if module == WRITE:
        output[0] = 1
    elif module <= _TWO:
        output[module - _ZERO] = 1
    elif module in (_INC, _DEC):
        offset = cell_count - 1 if module == _INC else 1
        copy(output, _duplicate_row(a, cell_count, scratch) + offset, cell_count)
    elif module == _ADD:
        _add_cyclic_correlation(output, a, b, -1, cell_count, scratch)
    elif module == _SUB:
        _add_cyclic_correlation(output, b, a, +1, cell_count, scratch)
    elif module <= _EQ:
        less, equal, greater = _get_truth_table(module)
        p_false = _sum_tails(scratch[0], a, 1 - less, 1 - equal, 1 - greater, cell_count)
        output[0] = dot(b, p_false, cell_count)
        p_true = _sum_tails(scratch[0], a, less, equal, greater, cell_count)
        output[1] = dot(b, p_true, cell_count)
    else:
        is_max = 1.0 * (module == _MAX)
        p_select_a = _sum_tails(scratch[0], b, is_max, 1.0, 1 - is_max, cell_count)
        p_select_b = _sum_tails(scratch[1], a, is_max, 0.0, 1 - is_max, cell_count)
        for block in iterate_blocks(cell_count):
            output[block] = a[block] * p_select_a[block] + b[block] * p_select_b[block]
    for block in iterate_blocks(cell_count):
        output[block] = mask_tail(block, output[block], 0.0)


@kernel
def backpropagate_module(
    module: int, d_output: Row, a: Row, b: Row, d_a: Row, d_b: Row, cell_count: int, scratch: Grid
) -> None:
    """Write the gradients of the arguments to `d_a` and `d_b`, which must be zeros.

    `module` must have arguments, and must not be READ or WRITE.
    """
    if module in (_INC, _DEC):
        offset = 1 if module == _INC else cell_count - 1
        copy(d_a, _duplicate_row(d_output, cell_count, scratch) + offset, cell_count)
    elif module == _ADD:
        _add_cyclic_correlation(d_a, b, d_output, +1, cell_count, scratch)
        _add_cyclic_correlation(d_b, a, d_output, +1, cell_count, scratch)
    elif module == _SUB:
        _add_cyclic_correlation(d_a, b, d_output, -1, cell_count, scratch)
        _add_cyclic_correlation(d_b, d_output, a, +1, cell_count, scratch)
    elif module <= _EQ:
        less, equal, greater = _get_truth_table(module)
        d_less = 1.0 * d_output[int(less)]
        d_equal = 1.0 * d_output[int(equal)]
        d_greater = 1.0 * d_output[int(greater)]
        _sum_tails(d_a, b, d_greater, d_equal, d_less, cell_count)
        _sum_tails(d_b, a, d_less, d_equal, d_greater, cell_count)
    else:
        is_max = 1.0 * (module == _MAX)
        for block in iterate_blocks(cell_count):
            scratch[0][block] = d_output[block] * b[block]
            scratch[1][block] = d_output[block] * a[block]
        _sum_tails(d_a, scratch[0], 1 - is_max, 0.0, is_max, cell_count)
        _sum_tails(d_b, scratch[1], 1 - is_max, 1.0, is_max, cell_count)
        p_select_a = _sum_tails(scratch[0], b, is_max, 1.0, 1 - is_max, cell_count)
        p_select_b = _sum_tails(scratch[1], a, is_max, 0.0, 1 - is_max, cell_count)
        for block in iterate_blocks(cell_count):
            d_a[block] += d_output[block] * p_select_a[block]
            d_b[block] += d_output[block] * p_select_b[block]
