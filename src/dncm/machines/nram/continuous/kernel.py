"""The forward and backward passes of `NRAM.control`, `SoftComputer` and the losses, for the fused CPU kernel.

A step's buffer holds `LANES` scalars, and then a grid of distributions: one row for each source, for each
wire and for each cell. The last wires are the registers' next values. The backward pass's buffer has the
same layout. `d_x` is the gradient of the loss with respect to `x`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import PyTree

from dncm.core.machine import Example
from dncm.kernels import fusion
from dncm.kernels.compiling import inline_kernel, kernel
from dncm.kernels.functions import (
    add_scaled,
    backpropagate_softmax,
    clamp_lanes,
    clear_row,
    copy,
    dot,
    log,
    pad_to_lanes,
    skip_rows,
    softmax,
)
from dncm.kernels.fusion import ENTROPY, MISTAKES, TASK_LOSS, Place, Prepared, by_moment
from dncm.kernels.lanes import LANES, fill_lanes, reduce_sum
from dncm.kernels.layers import CENTRE
from dncm.kernels.network import Network
from dncm.kernels.products import mix, multiply, multiply_transposed, transpose
from dncm.kernels.views import Grid, Row, allocate_zeros, as_grid, copied, iterate_blocks, mask_tail
from dncm.machines.nram.circuit import MODULE_ARITIES, CircuitLayout
from dncm.machines.nram.continuous.modules_kernel import (
    READ,
    SCRATCH_ROW_COUNT,
    WRITE,
    backpropagate_module,
    evaluate_module,
)
from dncm.machines.nram.continuous.processor import HALT_BIAS, LOG_EPSILON

_ARITIES = tuple(MODULE_ARITIES.values())
_FIRST_WIRES = tuple(np.cumsum([0, *_ARITIES]).tolist())  # by module
_ADDRESS_WIRE, _VALUE_WIRE, _FIRST_REGISTER_WIRE = range(_FIRST_WIRES[WRITE], _FIRST_WIRES[WRITE] + 3)
_WIRES_CHANNEL = 0  # its index in `FusedNRAM.channels`

# An index in `Place.memory`: the probability that the machine has not halted by the end of the step.
_SURVIVAL_PROBABILITY = 0
# Indices in `Place.carried`: the expected loss if the machine reaches the next step, and the highest
# probability of halting among the later steps.
_FUTURE_LOSS, _MAX_HALT_PROBABILITY = range(2)


class WireColumns(NamedTuple):
    """The first column of each part of a step's record."""

    observation: int
    feedback: int
    logits: int
    halt: int
    probabilities: int  # a padded row for each wire
    log_normalizers: int  # the logsumexp of each wire's logits
    masses: int  # by wire, the sum of its distribution before it is normalised


class StepGrids(NamedTuple):
    """Views of a step's grid of distributions, which start at each of its three parts."""

    sources: Grid
    wires: Grid
    memory: Grid


class FusedComputer(NamedTuple):
    """The processor and the losses. Numba compiles its methods, which `Fusion` documents.

    In a warm-up, `is_forced` is true: the controller gets `forced_feedback`, and no circuit is executed.
    """

    register_count: int
    source_count: int
    wire_count: int
    gradient_bound: float
    valid_source_counts: Row  # by wire
    columns: WireColumns
    cell_counts: Row  # by example
    problems: Grid  # by example
    answers: Grid  # by example
    is_forced: bool
    forced_feedback: Grid  # by `Place.moment`
    scratch: Grid

    def show(self, at: Place) -> None:
        if self.is_forced or at.step == 0:
            for register in range(self.register_count):
                is_zero = self.forced_feedback[at.moment][register] if self.is_forced else 1.0
                at.values[self.columns.observation + register] = is_zero

    def step(self, at: Place) -> None:
        probabilities = _get_probabilities(self, at.values)
        logits = _get_logits(self, at.values)
        for wire in range(self.wire_count):
            max_logit, exp_sum = softmax(probabilities[wire], logits[wire], self.valid_source_counts[wire])
            at.values[self.columns.log_normalizers + wire] = max_logit + math.log(exp_sum)
        if not self.is_forced:
            _execute_circuit(self, at)

    def hint(self, at: Place, channel: int, place: int, choice: int, weight: float) -> float:
        if channel == _WIRES_CHANNEL:
            wire = place
            d_logits = _get_logits(self, at.slopes)[wire]
            add_scaled(
                d_logits, weight, _get_probabilities(self, at.values)[wire], self.valid_source_counts[wire]
            )
            d_logits[choice] -= weight
            return at.values[self.columns.log_normalizers + wire] - _get_logits(self, at.values)[wire][choice]
        logit = at.values[self.columns.halt] + HALT_BIAS
        at.slopes[self.columns.halt] += weight * (_compute_halt_probability(self, at) - choice)
        return max(-logit if choice else logit, 0.0) + math.log1p(math.exp(-abs(logit)))

    def step_back(self, at: Place) -> None:
        if self.is_forced:
            return
        _score_step(self, at)
        _backpropagate_circuit(self, at)
        entropy_weight = at.entropy_bonus * at.share / at.steps
        for wire in range(self.wire_count):
            probabilities = _get_probabilities(self, at.values)[wire]
            d_probabilities = _get_probabilities(self, at.slopes)[wire]
            logits = _get_logits(self, at.values)[wire]
            source_count = self.valid_source_counts[wire]
            log_normalizer = at.values[self.columns.log_normalizers + wire]
            at.tally[ENTROPY] += (log_normalizer - dot(probabilities, logits, source_count)) / at.steps
            for block in iterate_blocks(source_count):
                d_probabilities[block] += entropy_weight * (logits[block] - log_normalizer)
            backpropagate_softmax(d_probabilities, probabilities, source_count)
            add_scaled(_get_logits(self, at.slopes)[wire], 1.0, d_probabilities, source_count)


@inline_kernel
def _get_logits(computer: FusedComputer, record: Row) -> Grid:
    return as_grid(record + computer.columns.logits, computer.source_count)


@inline_kernel
def _get_probabilities(computer: FusedComputer, record: Row) -> Grid:
    return as_grid(record + computer.columns.probabilities, pad_to_lanes(computer.source_count))


@inline_kernel
def _compute_halt_probability(computer: FusedComputer, at: Place) -> float:
    return 1 / (1 + math.exp(-at.values[computer.columns.halt] - HALT_BIAS))


@inline_kernel
def _get_grids(computer: FusedComputer, buffer: Row, cell_count: int) -> StepGrids:
    sources = as_grid(buffer + LANES, pad_to_lanes(cell_count))
    wires = skip_rows(sources, computer.source_count)
    return StepGrids(sources, wires, skip_rows(sources, computer.source_count + computer.wire_count))


@kernel
def _execute_circuit(computer: FusedComputer, at: Place) -> None:
    """Compute the step's grid from the previous one, as `SoftComputer` does, and record the feedback."""
    cell_count = computer.cell_counts[at.example]
    register_count = computer.register_count
    row_width = pad_to_lanes(cell_count)
    current = _get_grids(computer, at.memory, cell_count)
    previous = _get_grids(computer, at.before, cell_count)
    probabilities = _get_probabilities(computer, at.values)
    if at.step == 0:
        clear_row(previous.wires[0], (computer.wire_count + cell_count) * row_width)
        at.before[_SURVIVAL_PROBABILITY] = 1
        for register in range(register_count):
            previous.wires[_FIRST_REGISTER_WIRE + register][0] = 1
        for cell in range(cell_count):
            previous.memory[cell][computer.problems[at.example][cell]] = 1
    p_halt = _compute_halt_probability(computer, at)
    at.memory[_SURVIVAL_PROBABILITY] = at.before[_SURVIVAL_PROBABILITY] * (1 - p_halt)

    # Evaluate the modules in order, and then the registers' wires.
    clear_row(current.sources[0], (computer.source_count + computer.wire_count) * row_width)
    copy(current.sources[0], previous.wires[_FIRST_REGISTER_WIRE], register_count * row_width)
    for module in range(len(_ARITIES)):
        wire = _FIRST_WIRES[module]
        source = register_count + module
        arguments = skip_rows(current.wires, wire)
        multiply(
            arguments, skip_rows(probabilities, wire), current.sources, _ARITIES[module], source, cell_count
        )
        output = current.sources[source]
        if module == READ:
            mix(output, arguments[0], previous.memory, cell_count, cell_count)
        else:
            evaluate_module(module, output, arguments[0], arguments[1], cell_count, computer.scratch)
    registers = skip_rows(current.wires, _FIRST_REGISTER_WIRE)
    mixture_weights = skip_rows(probabilities, _FIRST_REGISTER_WIRE)
    multiply(registers, mixture_weights, current.sources, register_count, computer.source_count, cell_count)

    # Normalise the address, the value and the registers, and then write.
    for wire in range(_ADDRESS_WIRE, computer.wire_count):
        lane_sums = fill_lanes(0.0)
        for block in iterate_blocks(cell_count):
            lane_sums += current.wires[wire][block]
        at.values[computer.columns.masses + wire] = mass = reduce_sum(lane_sums)
        for block in iterate_blocks(cell_count):
            current.wires[wire][block] /= mass
    value = current.wires[_VALUE_WIRE]
    for cell in range(cell_count):
        p_write = current.wires[_ADDRESS_WIRE][cell]
        for block in iterate_blocks(cell_count):
            current.memory[cell][block] = (1 - p_write) * previous.memory[cell][block] + p_write * value[
                block
            ]
    for register in range(register_count):
        at.values[computer.columns.feedback + register] = registers[register][0]


@kernel
def _score_step(computer: FusedComputer, at: Place) -> None:
    """Accumulate equation 6 and its gradient, from the last step backwards.

    The expected loss from a step on is a mixture of its own loss and the expected loss from the next step on.
    """
    cell_count = computer.cell_counts[at.example]
    answer = computer.answers[at.example]
    likelihoods = computer.scratch[0]
    memory = _get_grids(computer, at.memory, cell_count).memory
    d_memory = _get_grids(computer, at.carried, cell_count).memory
    p_halt = 1.0 if at.step + 1 == at.steps else _compute_halt_probability(computer, at)
    p_reach = at.before[_SURVIVAL_PROBABILITY]
    error_count = 0
    for cell in range(cell_count):
        likelihoods[cell] = memory[cell][answer[cell]] + LOG_EPSILON
        d_memory[cell][answer[cell]] -= at.share * p_reach * p_halt / likelihoods[cell]
        error_count += likelihoods[cell] <= 0.5
    lane_sums = fill_lanes(0.0)
    for block in iterate_blocks(cell_count):
        lane_sums += mask_tail(block, log(likelihoods[block]), 0.0)
    loss = -reduce_sum(lane_sums)
    future_loss = at.carried[_FUTURE_LOSS]
    at.slopes[computer.columns.halt] += at.share * p_reach * p_halt * (1 - p_halt) * (loss - future_loss)
    at.tally[TASK_LOSS] = at.carried[_FUTURE_LOSS] = p_halt * loss + (1 - p_halt) * future_loss
    if p_reach * p_halt >= at.carried[_MAX_HALT_PROBABILITY]:
        at.carried[_MAX_HALT_PROBABILITY] = p_reach * p_halt
        at.tally[MISTAKES] = error_count


@kernel
def _backpropagate_circuit(computer: FusedComputer, at: Place) -> None:
    """Backpropagate through `_execute_circuit`, to the wires' probabilities and the previous state.

    On entry and on exit, the registers' gradients are in the first rows of the sources in `at.carried`.
    """
    cell_count = computer.cell_counts[at.example]
    register_count = computer.register_count
    wire_count = computer.wire_count
    bound = computer.gradient_bound
    row_width = pad_to_lanes(cell_count)
    current = _get_grids(computer, at.memory, cell_count)
    previous = _get_grids(computer, at.before, cell_count)
    d_sources, d_wires, d_memory = _get_grids(computer, at.carried, cell_count)
    probabilities = _get_probabilities(computer, at.values)

    # Through the gradient clipping, the write and the normalisation.
    clear_row(d_wires[0], _FIRST_REGISTER_WIRE * row_width)
    for register in range(register_count):
        d_sources[register][0] += at.slopes[computer.columns.feedback + register]
        for block in iterate_blocks(cell_count):
            d_register = clamp_lanes(d_sources[register][block], -bound, bound)
            d_wires[_FIRST_REGISTER_WIRE + register][block] = d_register
    for cell in range(cell_count):
        p_write = current.wires[_ADDRESS_WIRE][cell]
        lane_sums = fill_lanes(0.0)
        for block in iterate_blocks(cell_count):
            d_cell = clamp_lanes(d_memory[cell][block], -bound, bound)
            lane_sums += d_cell * (current.wires[_VALUE_WIRE][block] - previous.memory[cell][block])
            d_wires[_VALUE_WIRE][block] += p_write * d_cell
            d_memory[cell][block] = (1 - p_write) * d_cell
        d_wires[_ADDRESS_WIRE][cell] = reduce_sum(lane_sums)
    for wire in range(_ADDRESS_WIRE, wire_count):
        mean = dot(d_wires[wire], current.wires[wire], cell_count)
        mass = at.values[computer.columns.masses + wire]
        for block in iterate_blocks(cell_count):
            d_wires[wire][block] = mask_tail(block, (d_wires[wire][block] - mean) / mass, 0.0)

    # Through the modules that have arguments, in reverse order.
    clear_row(d_sources[0], computer.source_count * row_width)
    for module in range(WRITE - 1, -1, -1):
        wire = _FIRST_WIRES[module]
        later_wire = _FIRST_WIRES[module + 1]
        if wire == later_wire:
            continue
        source = register_count + module
        d_output = skip_rows(d_sources, source)
        weights = skip_rows(probabilities, later_wire) + source  # of this module's output in each later wire
        later_count = wire_count - later_wire
        multiply_transposed(d_output, weights, skip_rows(d_wires, later_wire), 1, later_count, cell_count)
        a = current.wires[wire]
        d_a = d_wires[wire]
        if module == READ:
            for cell in range(cell_count):
                d_a[cell] = dot(d_output[0], previous.memory[cell], cell_count)
                add_scaled(d_memory[cell], a[cell], d_output[0], cell_count)
        else:
            b = current.wires[wire + 1]
            d_b = d_wires[wire + 1]
            backpropagate_module(module, d_output[0], a, b, d_a, d_b, cell_count, computer.scratch)

    # To the previous registers, and to the wires' probabilities.
    multiply_transposed(d_sources, probabilities, d_wires, register_count, wire_count, cell_count)
    transposed_sources = as_grid(computer.scratch[SCRATCH_ROW_COUNT], probabilities.stride)
    transpose(transposed_sources, current.sources, computer.source_count, cell_count)
    d_probabilities = _get_probabilities(computer, at.slopes)
    multiply(d_probabilities, d_wires, transposed_sources, wire_count, cell_count, computer.source_count)


class FusedNRAM(fusion.Fusion):
    """Adds the layers of `NRAM.control` to the network, and packs each chunk as a `FusedComputer`."""

    channels = ("wires", "halt")

    def __init__(self, numbered: PyTree, network: Network) -> None:
        self._layout: CircuitLayout = numbered.board
        self._gradient_bound = numbered.settings.backprop_clip
        self._valid_source_counts = copied(self._layout.source_counts)
        wire_count = len(self._layout.wires)
        observation, feedback = network.recurrent(self._layout.register_count)
        features = network.controller(numbered.controller, network.apply_activation(CENTRE, observation))
        logits = network.linear(numbered.readout, features)
        self._columns = WireColumns(
            observation=observation.start,
            feedback=feedback.start,
            logits=logits.start,
            halt=logits.start + logits.size - 1,
            probabilities=network.allocate_span(wire_count * pad_to_lanes(len(self._layout.sources))).start,
            log_normalizers=network.allocate_span(wire_count).start,
            masses=network.allocate_span(wire_count).start,
        )

    def prepare(self, groups: Sequence[Example], forced: np.ndarray | None) -> Prepared:
        (examples,) = groups
        problems = examples.episode.setup
        source_count = len(self._layout.sources)
        wire_count = len(self._layout.wires)
        row_width = pad_to_lanes(int(problems.cells.max()))
        if forced is None:
            forced_feedback = allocate_zeros(0, self._layout.register_count)
        else:  # the teacher may have halted before the example's last step
            padding = max(examples.episode.inputs.shape[1] - forced.shape[1], 0)
            forced_feedback = by_moment(groups, lambda _: np.pad(forced, ((0, 0), (0, padding), (0, 0))))
        computer = FusedComputer(
            register_count=self._layout.register_count,
            source_count=source_count,
            wire_count=wire_count,
            gradient_bound=self._gradient_bound,
            valid_source_counts=self._valid_source_counts,
            columns=self._columns,
            cell_counts=copied(problems.cells),
            problems=copied(problems.values),
            answers=copied(examples.target.values),
            is_forced=forced is not None,
            forced_feedback=forced_feedback,
            scratch=allocate_zeros(SCRATCH_ROW_COUNT + pad_to_lanes(source_count), row_width),
        )
        buffer_size = 0 if computer.is_forced else LANES + (source_count + wire_count + row_width) * row_width
        return Prepared(computer, buffer_size, buffer_size)
