"""The heads of `SoftTape` as kernels, with hand-written gradients.

Each step stores a grid with one column per cell, and ROWS_PER_PAIR rows for each pair of heads. Each constant
below is the read head's row, and the next row is the write head's. The tape follows, with one row for each
component of a cell. The grid `d`, and every name that starts with `d_`, holds gradients of the loss.

A head's weights pass through SIMILARITY (each cell's cosine with the key; INVERSE_NORMS is 1 / the cell's
norm), CONTENT (their softmax), GATED (mixed with the previous step's HEAD), SHIFTED, LOGS (its logarithm) and
HEAD (sharpened).
"""

import math

from dncm.kernels.compiling import inline_kernel, kernel
from dncm.kernels.functions import backpropagate_softmax, copy, dot, log, softmax
from dncm.kernels.lanes import fill_lanes, reduce_sum, sqrt
from dncm.kernels.views import Grid, Row, iterate_blocks, mask_tail
from dncm.machines.ntm.continuous.processor import EPSILON, NORM_FLOOR
from dncm.machines.ntm.tape import MOVES, REWIND

HEAD, SHIFTED, LOGS, GATED, SCRATCH, CONTENT, SIMILARITY, INVERSE_NORMS, ROWS_PER_PAIR = range(0, 18, 2)
_LEFT, _STAY, _RIGHT, _REWIND = map(MOVES.index, (-1, 0, +1, REWIND))


@inline_kernel
def _wrap_ring(row: Row, cell_count: int) -> None:
    """Copy each end of `row` to the padding beyond the other end. Rows have two extra slots for this."""
    row[-1], row[cell_count] = row[cell_count - 1], row[0]


@kernel
def move_head(current: Grid, cell_count: int, moves: Row, sharpness: float) -> None:
    """Compute HEAD from GATED. `current` starts at this head's row."""
    gated = current[GATED]
    shifted = current[SHIFTED]
    logs = current[LOGS]
    head = current[HEAD]
    _wrap_ring(gated, cell_count)
    left = moves[_LEFT]
    stay = moves[_STAY]
    right = moves[_RIGHT]
    for block in iterate_blocks(cell_count):
        shifted[block] = mask_tail(
            block,
            left * (gated + 1)[block] + stay * gated[block] + right * (gated + -1)[block] + EPSILON,
            1.0,
        )
    shifted[0] += moves[_REWIND]
    for block in iterate_blocks(cell_count):
        logs[block] = log(shifted[block])
        head[block] = sharpness * logs[block]
    softmax(head, head, cell_count)


@kernel
def backpropagate_move(
    current: Grid, d: Grid, cell_count: int, moves: Row, sharpness: float, d_moves: Row
) -> float:
    """Replace the gradient of HEAD by that of GATED, and set `d_moves`. Return that of `sharpness`."""
    gated = current[GATED]
    d_head = d[HEAD]
    d_shifted = d[SCRATCH]
    backpropagate_softmax(d_head, current[HEAD], cell_count)
    d_sharpness = dot(d_head, current[LOGS], cell_count)
    for block in iterate_blocks(cell_count):
        d_shifted[block] = sharpness * d_head[block] / current[SHIFTED][block]
    _wrap_ring(gated, cell_count)
    d_moves[_LEFT] = dot(d_shifted, gated + 1, cell_count)
    d_moves[_RIGHT] = dot(d_shifted, gated + -1, cell_count)
    d_moves[_STAY] = dot(d_shifted, gated, cell_count)
    d_moves[_REWIND] = d_shifted[0]
    _wrap_ring(d_shifted, cell_count)
    left = moves[_LEFT]
    stay = moves[_STAY]
    right = moves[_RIGHT]
    for block in iterate_blocks(cell_count):
        mixed = left * (d_shifted + -1)[block] + stay * d_shifted[block] + right * (d_shifted + 1)[block]
        d_head[block] = mask_tail(block, mixed, 0.0)
    return d_sharpness


@inline_kernel
def _compute_inverse_norm(key: Row, width: int) -> float:
    return 1 / math.sqrt(dot(key, key, width) + NORM_FLOOR)


@kernel
def address_by_content(
    current: Grid,
    previous: Grid,
    tape: Grid,
    cell_count: int,
    width: int,
    keys: Grid,
    strengths: Grid,
    gates: Grid,
) -> None:
    """Compute GATED for both heads of a pair, in one pass over `tape`."""
    read_scale = _compute_inverse_norm(keys[0], width)
    write_scale = _compute_inverse_norm(keys[1], width)
    for block in iterate_blocks(cell_count):
        read = fill_lanes(0.0)
        write = fill_lanes(0.0)
        squares = fill_lanes(NORM_FLOOR)
        for component in range(width):
            cell = tape[component][block]
            read = read + keys[0][component] * cell
            write = write + keys[1][component] * cell
            squares = squares + cell * cell
        current[INVERSE_NORMS][block] = scale = 1 / sqrt(squares)
        current[SIMILARITY][block] = read_scale * scale * read
        current[SIMILARITY + 1][block] = write_scale * scale * write
    for head in range(2):
        content = current[CONTENT + head]
        previous_weights = previous[HEAD + head]
        for block in iterate_blocks(cell_count):
            content[block] = strengths[head][0] * current[SIMILARITY + head][block]
        softmax(content, content, cell_count)
        for block in iterate_blocks(cell_count):
            current[GATED + head][block] = previous_weights[block] + gates[head][0] * (
                content[block] - previous_weights[block]
            )


@kernel
def backpropagate_gate(
    current: Grid, previous: Grid, d: Grid, cell_count: int, strength: float, gate: float
) -> tuple[float, float]:
    """Split one head's gradient between the previous step's HEAD and SIMILARITY.

    Returns:
        The gradients of `strength` and of `gate`.
    """
    d_head = d[HEAD]
    d_content = d[SIMILARITY]
    d_gate = dot(d_head, current[CONTENT], cell_count) - dot(d_head, previous[HEAD], cell_count)
    copy(d_content, d_head, cell_count)
    backpropagate_softmax(d_content, current[CONTENT], cell_count)
    d_strength = gate * dot(d_content, current[SIMILARITY], cell_count)
    for block in iterate_blocks(cell_count):
        d_content[block] *= gate * strength
        d_head[block] *= 1 - gate
    return d_strength, d_gate


@kernel
def backpropagate_similarity(
    current: Grid, d: Grid, old: Grid, d_old: Grid, cell_count: int, width: int, keys: Grid, d_keys: Grid
) -> None:
    """From the gradients of both heads' SIMILARITY, set `d_keys` and add to `d_old`, that of the tape."""
    d_read = d[SIMILARITY]
    d_write = d[SIMILARITY + 1]
    d_norm = d[INVERSE_NORMS]
    scales = current[INVERSE_NORMS]
    read_scale = _compute_inverse_norm(keys[0], width)
    write_scale = _compute_inverse_norm(keys[1], width)
    read_radial = dot(d_read, current[SIMILARITY], cell_count) * read_scale**2
    write_radial = dot(d_write, current[SIMILARITY + 1], cell_count) * write_scale**2
    for block in iterate_blocks(cell_count):
        radial = d_read[block] * current[SIMILARITY][block] + d_write[block] * current[SIMILARITY + 1][block]
        d_norm[block] = radial * scales[block] * scales[block]
        d_read[block] *= read_scale * scales[block]
        d_write[block] *= write_scale * scales[block]
    for component in range(width):
        tape = old[component]
        d_tape = d_old[component]
        read_key = keys[0][component]
        write_key = keys[1][component]
        read = fill_lanes(0.0)
        write = fill_lanes(0.0)
        for block in iterate_blocks(cell_count):
            cell = tape[block]
            d_read_cell = d_read[block]
            d_write_cell = d_write[block]
            d_tape[block] += read_key * d_read_cell + write_key * d_write_cell - d_norm[block] * cell
            read = read + d_read_cell * cell
            write = write + d_write_cell * cell
        d_keys[0][component] = reduce_sum(read) - read_radial * read_key
        d_keys[1][component] = reduce_sum(write) - write_radial * write_key
