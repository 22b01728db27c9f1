"""The NTM as a kernel: `NTM.control`, `SoftTape` and the losses, forwards and backwards.

addressing_kernel.py describes the grids. A name that starts with `d_` holds gradients of the loss.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np
from jaxtyping import PyTree

from dncm.core.machine import Example
from dncm.kernels import fusion, waiting
from dncm.kernels.compiling import inline_kernel, kernel
from dncm.kernels.functions import (
    add_scaled,
    backpropagate_softmax,
    clear_row,
    copy,
    dot,
    pad_to_lanes,
    sigmoid,
    skip_rows,
    softmax,
    softplus,
    tanh,
)
from dncm.kernels.fusion import Place, Prepared, by_moment
from dncm.kernels.lanes import LANES, fill_lanes, reduce_sum
from dncm.kernels.network import Network
from dncm.kernels.signs import Answers, Codes, answers_of, codes_of, name_loss, score
from dncm.kernels.views import Grid, Row, as_grid, copied, iterate_blocks
from dncm.kernels.waiting import Timings, pack_timings
from dncm.machines.ntm.continuous import addressing_kernel as addressing
from dncm.machines.ntm.continuous.addressing_kernel import GATED, HEAD, ROWS_PER_PAIR
from dncm.machines.ntm.continuous.processor import EPSILON, GATE_BIAS, STRENGTH_SCALE
from dncm.machines.ntm.tape import MOVES, list_numbered_names

_MOVE_COUNT = len(MOVES)
_TAPE_HINT, _OUTPUT_HINT, _WAIT_HINT, _HEAD_HINTS = range(4)


class CommandColumns(NamedTuple):
    """The first column in a step's record of each part of a command."""

    moves: int
    sharpness: int
    erase: int
    add: int
    key: int = 0
    strength: int = 0
    gate: int = 0
    output: int = 0


class TapeKernel(NamedTuple):
    """The processor. `Place.memory` holds the grid, and `Place.carried` its gradients.

    A kernel is compiled for each number of pairs, and omits the code for the fields that are None.
    """

    pairs: tuple[int, ...]  # 0 to n - 1: a tuple, since its length is a constant to Numba
    width: int
    content: bool | None
    input_column: int
    read: int  # the first column of the feedback
    raw: CommandColumns  # before the activations
    command: CommandColumns  # after the activations
    decoder: int  # the offset of its weights, with each feature's bias last
    inputs: Codes
    outputs: Codes
    stored: Codes
    cell_counts: Row  # by example
    token_ids: Row  # of the input, by `Place.moment`
    answers: Answers | None
    timings: Timings | None  # if it waits
    grid: int  # the offset of the grid, after the rows for the timings

    def show(self, at: Place) -> None:
        copy(
            at.values + self.input_column,
            self.inputs.by_symbol[self.token_ids[at.moment]],
            self.inputs.features,
        )

    def step(self, at: Place) -> None:
        cell_count = self.cell_counts[at.example]
        width = self.width
        pair_count = len(self.pairs)
        values = at.values
        current = _get_grid(self, at.memory, cell_count)
        previous = _get_grid(self, at.before, cell_count)
        command = self.command
        if at.step == 0:
            clear_row(previous[0], (ROWS_PER_PAIR * pair_count + width) * current.stride)
            for pair in range(pair_count):
                previous[ROWS_PER_PAIR * pair + HEAD][0] = previous[ROWS_PER_PAIR * pair + HEAD + 1][0] = 1
        _apply_activations(self, values)
        _apply_gate(self.content, self, values, current, previous, cell_count)
        for head in range(2 * pair_count):
            moves = values + command.moves + LANES * head
            rows = skip_rows(current, _get_head_row(head, pair_count))
            addressing.move_head(rows, cell_count, moves, values[command.sharpness + head])
        _advance_timings(self.timings, self, at)

        for component in range(width):
            old = previous[ROWS_PER_PAIR * pair_count + component]
            new = current[ROWS_PER_PAIR * pair_count + component]
            read = fill_lanes(0.0)
            erases = as_grid(values + command.erase + component, width)
            adds = as_grid(values + command.add + component, width)
            erase = erases[0][0]
            value = adds[0][0]
            for block in iterate_blocks(cell_count):
                cell = old[block]
                added = fill_lanes(0.0)
                for pair in range(1, pair_count):
                    written = erases[pair][0] * current[ROWS_PER_PAIR * pair + HEAD + 1][block]
                    cell = cell - cell * written
                    added = added + written * adds[pair][0]
                cell += erase * current[HEAD + 1][block] * (value - cell)
                new[block] = cell = cell + added if pair_count > 1 else cell
                read += current[HEAD][block] * cell
            values[self.read + component] = reduce_sum(read)
            for pair in range(1, pair_count):
                values[self.read + pair * width + component] = dot(
                    current[ROWS_PER_PAIR * pair + HEAD], new, cell_count
                )

    def hint(self, at: Place, channel: int, place: int, choice: int, weight: float) -> float:
        cell_count = self.cell_counts[at.example]
        tape_row = ROWS_PER_PAIR * len(self.pairs)
        current = _get_grid(self, at.memory, cell_count)
        d = _get_grid(self, at.carried, cell_count)
        if channel >= _HEAD_HINTS:
            row = ROWS_PER_PAIR * ((channel - _HEAD_HINTS) >> 1) + HEAD + (channel - _HEAD_HINTS) % 2
            probability = current[row][choice] + EPSILON
            d[row][choice] -= weight / probability
            return -math.log(probability)
        if channel == _TAPE_HINT:
            return _compute_decoder_loss(
                self, at, skip_rows(current, tape_row) + place, skip_rows(d, tape_row) + place, choice, weight
            )
        return _compute_output_loss(self.timings, self, at, channel, choice, weight)

    def step_back(self, at: Place) -> None:
        cell_count = self.cell_counts[at.example]
        width = self.width
        pair_count = len(self.pairs)
        command = self.command
        current = _get_grid(self, at.memory, cell_count)
        previous = _get_grid(self, at.before, cell_count)
        d = _get_grid(self, at.carried, cell_count)
        values = at.values
        gradients = at.slopes
        _backpropagate_score(self.answers, self.timings, self, at)

        for component in range(width):
            old = previous[ROWS_PER_PAIR * pair_count + component]
            new = current[ROWS_PER_PAIR * pair_count + component]
            d_tape = d[ROWS_PER_PAIR * pair_count + component]
            erases = as_grid(values + command.erase + component, width)
            d_read = gradients[self.read + component]
            for pair in range(1, pair_count):
                add_scaled(
                    d_tape,
                    gradients[self.read + pair * width + component],
                    current[ROWS_PER_PAIR * pair + HEAD],
                    cell_count,
                )
                add_scaled(
                    d[ROWS_PER_PAIR * pair + HEAD],
                    gradients[self.read + pair * width + component],
                    new,
                    cell_count,
                )
            for pair in range(pair_count - 1, -1, -1):  # pair 0 comes last, since it overwrites `d_tape`
                writer = current[ROWS_PER_PAIR * pair + HEAD + 1]
                d_writer = d[ROWS_PER_PAIR * pair + HEAD + 1]
                erase = erases[pair][0]
                value = values[command.add + pair * width + component]
                d_erase = fill_lanes(0.0)
                d_value = fill_lanes(0.0)
                for block in iterate_blocks(cell_count):
                    retained = fill_lanes(1.0)  # the fraction that the other heads do not erase
                    for other in range(pair_count):
                        if other != pair:
                            retained *= (
                                1 - erases[other][0] * current[ROWS_PER_PAIR * other + HEAD + 1][block]
                            )
                    d_new = d_tape[block] + d_read * current[HEAD][block]
                    difference = value - retained * old[block]
                    written = erase * writer[block]
                    d_erase = d_erase + d_new * difference * writer[block]
                    d_value = d_value + d_new * written
                    d_writer[block] += d_new * difference * erase
                    if pair == 0:
                        d[HEAD][block] += d_read * new[block]
                        d_tape[block] = retained * (d_new - d_new * written)
                gradients[command.erase + pair * width + component] = reduce_sum(d_erase)
                gradients[command.add + pair * width + component] = reduce_sum(d_value)

        for head in range(2 * pair_count):
            rows = skip_rows(current, _get_head_row(head, pair_count))
            d_rows = skip_rows(d, _get_head_row(head, pair_count))
            moves = command.moves + LANES * head
            sharpness = command.sharpness + head
            gradients[sharpness] = addressing.backpropagate_move(
                rows, d_rows, cell_count, values + moves, values[sharpness], gradients + moves
            )
        _backpropagate_gate(self.content, self, at, current, previous, d, cell_count)
        _backpropagate_activations(self, values, gradients)


@inline_kernel
def _get_grid(tape: TapeKernel, buffer: Row, cell_count: int) -> Grid:
    return as_grid(buffer + tape.grid, pad_to_lanes(cell_count + 2))


@inline_kernel
def _get_head_row(head: int, pair_count: int) -> int:
    """Return the first row in the grid of `head`, an index that counts the read heads first."""
    return ROWS_PER_PAIR * head if head < pair_count else ROWS_PER_PAIR * (head - pair_count) + 1


@kernel
def _apply_gate(
    content: bool | None, tape: TapeKernel, values: Row, current: Grid, previous: Grid, cell_count: int
) -> None:
    """Compute GATED, the distribution from which each head starts its move."""
    pair_count = len(tape.pairs)
    width = tape.width
    command = tape.command
    for pair in range(pair_count):
        rows = skip_rows(current, ROWS_PER_PAIR * pair)
        previous_rows = skip_rows(previous, ROWS_PER_PAIR * pair)
        if content is None:
            copy(rows[GATED], previous_rows[HEAD], 2 * rows.stride)
        else:
            keys = as_grid(values + command.key + pair * width, pair_count * width)
            old = skip_rows(previous, ROWS_PER_PAIR * pair_count)
            strengths = as_grid(values + command.strength + pair, pair_count)
            gates = as_grid(values + command.gate + pair, pair_count)
            addressing.address_by_content(rows, previous_rows, old, cell_count, width, keys, strengths, gates)


@kernel
def _backpropagate_gate(
    content: bool | None, tape: TapeKernel, at: Place, current: Grid, previous: Grid, d: Grid, cell_count: int
) -> None:
    if content is None:
        return
    pair_count = len(tape.pairs)
    width = tape.width
    command = tape.command
    values = at.values
    gradients = at.slopes
    for head in range(2 * pair_count):
        row = _get_head_row(head, pair_count)
        strength = command.strength + head
        gate = command.gate + head
        gradients[strength], gradients[gate] = addressing.backpropagate_gate(
            skip_rows(current, row),
            skip_rows(previous, row),
            skip_rows(d, row),
            cell_count,
            values[strength],
            values[gate],
        )
    old = skip_rows(previous, ROWS_PER_PAIR * pair_count)
    d_old = skip_rows(d, ROWS_PER_PAIR * pair_count)
    for pair in range(pair_count):
        key = command.key + pair * width
        row = ROWS_PER_PAIR * pair
        keys = as_grid(values + key, pair_count * width)
        d_keys = as_grid(gradients + key, pair_count * width)
        addressing.backpropagate_similarity(
            skip_rows(current, row), skip_rows(d, row), old, d_old, cell_count, width, keys, d_keys
        )


@inline_kernel
def _advance_timings(timings: Timings | None, tape: TapeKernel, at: Place) -> None:
    if timings is not None:
        waiting.advance_timings(timings, tape.outputs, at, at.values + tape.raw.output)


@inline_kernel
def _backpropagate_score(
    answers: Answers | None, timings: Timings | None, tape: TapeKernel, at: Place
) -> None:
    if answers is not None:
        score(answers, tape.outputs, at, tape.raw.output)
    if timings is not None:
        waiting.backpropagate_timings(
            timings, tape.outputs, at, at.values + tape.raw.output, at.slopes + tape.raw.output
        )


@inline_kernel
def _compute_output_loss(
    timings: Timings | None, tape: TapeKernel, at: Place, channel: int, choice: int, weight: float
) -> float:
    output = at.values + tape.raw.output
    gradients = at.slopes + tape.raw.output
    if timings is not None:  # noqa: SIM102, since Numba prunes only a test of None that stands alone
        if channel == _WAIT_HINT:
            return waiting.compute_timing_loss(tape.outputs, output, gradients, choice, weight)
    return name_loss(tape.outputs, output, gradients, choice, weight)[0]


@kernel
def _apply_activations(tape: TapeKernel, values: Row) -> None:
    """Compute the command from the raw readout, as `NTM.control` does."""
    raw = tape.raw
    command = tape.command
    head_count = 2 * len(tape.pairs)
    for head in range(head_count):
        softmax(values + command.moves + LANES * head, values + raw.moves + _MOVE_COUNT * head, _MOVE_COUNT)
    for block in iterate_blocks(head_count):
        (values + command.sharpness)[block] = 1 + softplus((values + raw.sharpness)[block])
    for block in iterate_blocks(len(tape.pairs) * tape.width):
        (values + command.erase)[block] = sigmoid((values + raw.erase)[block])
        (values + command.add)[block] = tanh((values + raw.add)[block])
    if command.key:
        for block in iterate_blocks(head_count * tape.width):
            (values + command.key)[block] = tanh((values + raw.key)[block])
        for block in iterate_blocks(head_count):
            (values + command.strength)[block] = STRENGTH_SCALE * softplus((values + raw.strength)[block])
            (values + command.gate)[block] = sigmoid((values + raw.gate)[block] + GATE_BIAS)


@kernel
def _backpropagate_activations(tape: TapeKernel, values: Row, d: Row) -> None:
    """Add to the raw readout's gradients. A block may overlap the next part, but adds only zeros there."""
    raw = tape.raw
    command = tape.command
    head_count = 2 * len(tape.pairs)
    for head in range(head_count):
        moves = command.moves + LANES * head
        backpropagate_softmax(d + moves, values + moves, _MOVE_COUNT)
        for block in iterate_blocks(_MOVE_COUNT):
            (d + raw.moves + _MOVE_COUNT * head)[block] += (d + moves)[block]
    for block in iterate_blocks(head_count):
        (d + raw.sharpness)[block] += (d + command.sharpness)[block] * sigmoid(
            (values + raw.sharpness)[block]
        )
    for block in iterate_blocks(len(tape.pairs) * tape.width):
        erase = (values + command.erase)[block]
        value = (values + command.add)[block]
        (d + raw.erase)[block] += (d + command.erase)[block] * erase * (1 - erase)
        (d + raw.add)[block] += (d + command.add)[block] * (1 - value * value)
    if command.key:
        for block in iterate_blocks(head_count * tape.width):
            key = (values + command.key)[block]
            (d + raw.key)[block] += (d + command.key)[block] * (1 - key * key)
        for block in iterate_blocks(head_count):
            gate = (values + command.gate)[block]
            (d + raw.strength)[block] += (
                (d + command.strength)[block] * STRENGTH_SCALE * sigmoid((values + raw.strength)[block])
            )
            (d + raw.gate)[block] += (d + command.gate)[block] * gate * (1 - gate)


@kernel
def _compute_decoder_loss(
    tape: TapeKernel, at: Place, cell: Grid, d_cell: Grid, symbol: int, weight: float
) -> float:
    """Return a tape hint's loss (equation 12), and add its gradients. Column 0 of `cell` is the cell."""
    codes = tape.stored
    width = tape.width
    decoder = as_grid(at.weights + tape.decoder, width + 1)
    d_decoder = as_grid(at.gradient + tape.decoder, width + 1)
    vector = codes.spare[3]
    d_vector = codes.spare[4]
    for feature in range(codes.features):
        activation = decoder[feature][width]
        for component in range(width):
            activation += decoder[feature][component] * cell[component][0]
        vector[feature] = activation
        d_vector[feature] = 0
    loss = name_loss(codes, vector, d_vector, symbol, weight)[0]
    for feature in range(codes.features):
        gradient = d_vector[feature]
        d_decoder[feature][width] += gradient
        for component in range(width):
            d_decoder[feature][component] += gradient * cell[component][0]
            d_cell[component][0] += gradient * decoder[feature][component]
    return loss


class FusedNTM(fusion.Fusion):
    """Lays out the NTM's layers and buffers for `TapeKernel`."""

    channels = (
        "tape",
        "output",
        "wait",
        *chain(*zip(list_numbered_names("read", 8), list_numbered_names("write", 8), strict=True)),
    )

    def __init__(self, numbered: PyTree, network: Network) -> None:
        settings = numbered.settings
        timeline = numbered.timeline
        decoder = numbered.decoder
        inputs = network.given(timeline.input_size)
        feedback, read = network.recurrent(settings.heads * settings.cell_width)
        raw = network.linear(numbered.readout, network.controller(numbered.controller, inputs, feedback))
        sizes = numbered.readout_sizes()
        activated = sizes | {"moves": 2 * settings.heads * LANES}  # one block for each head's softmax
        self._waits = timeline.waits
        self._layout = (
            tuple(range(settings.heads)),
            settings.cell_width,
            settings.content or None,
            inputs.start,
            read.start,
            CommandColumns(**dict(zip(sizes, accumulate(sizes.values(), initial=raw.start), strict=False))),
            CommandColumns(**{name: network.allocate_span(size).start for name, size in activated.items()}),
            network.reserve(np.column_stack([decoder.weight, np.asarray(decoder.bias)])),
            codes_of(timeline.inputs.codes(extra=2)),
            codes_of(timeline.outputs.codes(extra=1 + timeline.waits)),
            codes_of(numbered.tape_alphabet.codes()),
        )

    def prepare(self, groups: Sequence[Example], forced: np.ndarray | None) -> Prepared:
        (example,) = groups
        cell_counts = example.episode.setup.sum(axis=1)
        token_ids = by_moment(groups, lambda group: group.episode.inputs.sign)
        answers, timings = (None, pack_timings(example)) if self._waits else (answers_of(example), None)
        grid = waiting.TIMING_ROW_COUNT * timings.width if timings else 0
        tape = TapeKernel(*self._layout, copied(cell_counts), token_ids, answers, timings, grid)
        buffer_size = grid + (ROWS_PER_PAIR * len(tape.pairs) + tape.width) * pad_to_lanes(
            int(cell_counts.max()) + 2
        )
        return Prepared(tape, buffer_size, buffer_size)
