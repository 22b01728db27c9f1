"""The compiled loop over a chunk's updates. Each runs all steps forwards, all steps backwards, and Adam.

A batch is sorted by length, so the examples that are still active at a step are a prefix of it, and their
records are contiguous. No time is spent on padding. descent_state.py defines the terms and the data.

An update has four phases, each with one task for each part of the batch. Any thread may take any task. The
parts do not depend on the thread count, and each has a separate gradient, so no result depends on it either.
"""

import math
from typing import NamedTuple

from dncm.kernels import fusion, layers
from dncm.kernels.compiling import inline_kernel, kernel
from dncm.kernels.descent_state import DescentState
from dncm.kernels.functions import add_scaled, clear_row, copy, dot, pad_to_lanes, skip_rows
from dncm.kernels.fusion import HINT_LOSS, MISTAKES, KernelProcessor, Place
from dncm.kernels.lanes import LANES, flush_subnormals, sqrt
from dncm.kernels.randomness import fold_in, sample_normal
from dncm.kernels.views import Row, iterate_blocks
from dncm.kernels.work_queue import increment_counter, load_counter, wait_for_counter

_TRANSPOSE, _DIFFERENTIATE, _SUM_GRADIENTS, _APPLY_ADAM, PHASE_COUNT = range(5)
# Optax's defaults for Adam.
_BETA_1 = 0.9
_BETA_2 = 0.999
_EPSILON = 1e-8


class _Shard(NamedTuple):
    """The examples of a part that pass through the network together. The last two rows are by rank."""

    update: int
    weight_gradient: Row[float]
    examples: Row[int]
    batch_positions: Row[int]


def run_updates(state: DescentState, processor: KernelProcessor) -> None:
    """Take tasks until the chunk's updates are complete. The weights and Adam's state change in place."""
    flush_subnormals()
    part_count = state.batches.part_count
    first_stage = load_counter(state.completed_task_count) // part_count
    for stage in range(first_stage, state.schedule.update_count * PHASE_COUNT):
        update = stage // PHASE_COUNT
        phase = stage % PHASE_COUNT
        wait_for_counter(state.completed_task_count, stage * part_count)
        for offset in range(part_count):
            part = (state.thread_index + offset) % part_count  # first the part that is in this core's cache
            if increment_counter(state.claim_counts[part] + stage):
                continue  # another thread has claimed it
            if phase == _TRANSPOSE:
                layers.refresh_transposes(state.layers, part, part_count)
            elif phase == _DIFFERENTIATE:
                _compute_gradient(state, processor, update, part)
            elif phase == _SUM_GRADIENTS:
                _sum_gradients(state, part)
            else:
                _apply_adam(state, update, part)
            increment_counter(state.completed_task_count)


@kernel
def _compute_gradient(state: DescentState, processor: KernelProcessor, update: int, part: int) -> None:
    """Compute the gradient of one `part` of the batch, and add that part's slice of the gradient noise."""
    batches = state.batches
    buffers = state.buffers
    adam = state.adam
    gradient = state.weight_gradients[part]
    clear_row(gradient, adam.padded_weight_count)
    for first in range(batches.part_bounds[part], batches.part_bounds[part + 1], batches.shard_size):
        shard = _Shard(
            update, gradient, batches.examples[update] + first, batches.batch_positions[update] + first
        )
        example_count = min(batches.shard_size, batches.part_bounds[part + 1] - first)
        active_count = example_count
        max_steps = batches.step_counts[shard.examples[0]]
        for step in range(max_steps):
            while batches.step_counts[shard.examples[active_count - 1]] <= step:
                active_count -= 1
            buffers.first_records[step + 1] = buffers.first_records[step] + active_count
            _run_forward_step(state, processor, shard, step)

        clear_row(buffers.carried[0], example_count * buffers.carried.stride)
        clear_row(buffers.accumulators[0], example_count * buffers.accumulators.stride)
        for step in range(max_steps - 1, -1, -1):
            _run_backward_step(state, processor, shard, step)
        record_count = buffers.first_records[max_steps]
        layers.add_weight_gradient(state.layers, gradient, buffers.values, buffers.gradients, record_count)
        for rank in range(example_count):
            accumulator = buffers.accumulators[rank]
            accumulator[MISTAKES] = accumulator[MISTAKES] > 0
            add_scaled(state.loss_sums[update * batches.part_count + part], 1.0, accumulator, LANES)

    schedule = state.schedule
    deviation = schedule.gradient_deviation[update]
    if deviation:
        start = adam.weight_count * part // batches.part_count
        stop = adam.weight_count * (part + 1) // batches.part_count
        key = fold_in(schedule.key, ~(schedule.first_step + update))
        sample_normal(buffers.gradient_noise, key, start, stop - start)
        for index in range(stop - start):
            gradient[adam.weight_offsets[start + index]] += deviation * buffers.gradient_noise[index]


@inline_kernel
def _make_step_context(state: DescentState, shard: _Shard, step: int, rank: int) -> Place:
    batches = state.batches
    buffers = state.buffers
    example = shard.examples[rank]
    record = buffers.first_records[step] + rank
    previous_memory_row = batches.shard_size + buffers.first_records[step - 1] + rank if step else rank
    return Place(
        example,
        batches.first_moments[example] + step,
        step,
        batches.step_counts[example],
        buffers.values[record],
        buffers.gradients[record],
        buffers.memory[batches.shard_size + record],
        buffers.memory[previous_memory_row],
        buffers.carried[rank],
        buffers.accumulators[rank],
        state.layers.weights,
        shard.weight_gradient,
        1 / batches.batch_size,
        state.schedule.entropy_bonus[shard.update],
    )


@kernel
def _run_forward_step(state: DescentState, processor: KernelProcessor, shard: _Shard, step: int) -> None:
    """Fill the records of `step` for the shard's active examples: inputs, noise, layers, and processor."""
    buffers = state.buffers
    recurrence = state.recurrence
    schedule = state.schedule
    first_record = buffers.first_records[step]
    active_count = buffers.first_records[step + 1] - first_record
    clear_row(buffers.values[first_record], active_count * buffers.values.stride)
    feedback_noise = schedule.feedback_noise[shard.update]
    state_noise = schedule.state_noise[shard.update]
    samples_per_step = recurrence.noisy_column_count
    noisy_count = (
        samples_per_step if state_noise else recurrence.feedback_column_count if feedback_noise else 0
    )
    for rank in range(active_count):
        at = _make_step_context(state, shard, step, rank)
        at.values[0] = 1  # the input of the biases
        for index in range(recurrence.span_count if step else 0):
            span = recurrence.spans[index]
            copy(
                at.values + span[0], buffers.values[buffers.first_records[step - 1] + rank] + span[1], span[2]
            )
        fusion.call_show(processor, at)
        samples = buffers.step_noise[rank]
        if noisy_count and step == 0:
            key = fold_in(
                fold_in(schedule.key, schedule.first_step + shard.update), shard.batch_positions[rank]
            )
            sample_normal(samples, key, 0, at.steps * samples_per_step)
        for index in range(noisy_count):
            deviation = feedback_noise if index < recurrence.feedback_column_count else state_noise
            at.values[recurrence.noisy_columns[index]] += deviation * samples[step * samples_per_step + index]
    layers.run_forward(state.layers, skip_rows(buffers.values, first_record), active_count)
    for rank in range(active_count):
        fusion.call_step(processor, _make_step_context(state, shard, step, rank))


@kernel
def _run_backward_step(state: DescentState, processor: KernelProcessor, shard: _Shard, step: int) -> None:
    """Fill the gradients of `step` for the shard's active examples: hints, processor, and layers."""
    buffers = state.buffers
    recurrence = state.recurrence
    hints = state.hints
    first_record = buffers.first_records[step]
    active_count = buffers.first_records[step + 1] - first_record
    clear_row(buffers.gradients[first_record], active_count * buffers.gradients.stride)
    for rank in range(active_count):
        at = _make_step_context(state, shard, step, rank)
        for index in range(recurrence.span_count if step + 1 < at.steps else 0):
            span = recurrence.spans[index]
            copy(
                at.slopes + span[1], buffers.gradients[first_record + active_count + rank] + span[0], span[2]
            )
        for index in range(hints.channel_count):
            for hint in range(hints.bounds[index][at.moment], hints.bounds[index][at.moment + 1]):
                value = hints.values[hint]
                weight = hints.loss_weight * at.share * hints.weights[hint]
                loss = fusion.call_hint(processor, at, hints.channels[index], value[0], value[1], weight)
                at.tally[HINT_LOSS] += hints.weights[hint] * loss
        fusion.call_step_back(processor, at)
    values = skip_rows(buffers.values, first_record)
    layers.run_backward(state.layers, values, skip_rows(buffers.gradients, first_record), active_count)


@inline_kernel
def _get_weight_slice(state: DescentState, part: int) -> tuple[int, int]:
    """Return the start and the size of the slice of the flat weights that the task `part` updates."""
    start = pad_to_lanes(state.adam.padded_weight_count * part // state.batches.part_count)
    stop = pad_to_lanes(state.adam.padded_weight_count * (part + 1) // state.batches.part_count)
    return start, stop - start


@kernel
def _sum_gradients(state: DescentState, part: int) -> None:
    """Sum one slice of all parts' gradients, and store its squared norm."""
    start, size = _get_weight_slice(state, part)
    gradient = state.weight_gradients[0] + start
    for other_part in range(1, state.batches.part_count):
        add_scaled(gradient, 1.0, state.weight_gradients[other_part] + start, size)
    state.squared_norms[part][0] = dot(gradient, gradient, size)


@kernel
def _apply_adam(state: DescentState, update: int, part: int) -> None:
    """Clip one slice of the summed gradient by the global norm, and apply Adam to it."""
    adam = state.adam
    squared_norm = 0.0
    for index in range(state.batches.part_count):
        squared_norm += state.squared_norms[index][0]
    norm = math.sqrt(squared_norm)
    clip_factor = 1.0 if norm < adam.clip_norm else adam.clip_norm / norm
    update_count = adam.previous_update_count + update + 1.0
    bias_correction = 1 / (1 - _BETA_2**update_count)
    step_size = state.schedule.learning_rate[update] / (1 - _BETA_1**update_count)

    start, size = _get_weight_slice(state, part)
    gradient = state.weight_gradients[0] + start
    mean = adam.mean + start
    mean_square = adam.mean_square + start
    weights = state.layers.weights + start
    for block in iterate_blocks(size):
        clipped = clip_factor * gradient[block]
        mean[block] = _BETA_1 * mean[block] + (1 - _BETA_1) * clipped
        mean_square[block] = _BETA_2 * mean_square[block] + (1 - _BETA_2) * clipped * clipped
        weights[block] -= step_size * mean[block] / (sqrt(bias_correction * mean_square[block]) + _EPSILON)
