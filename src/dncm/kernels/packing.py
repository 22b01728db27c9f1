"""The conversion of a `Chunk` to the sorted, unpadded arrays that the training loop takes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from dncm.core.chunk import Batch, Chunk
from dncm.kernels.descent_state import Schedule, SortedBatches, SortedHints
from dncm.kernels.fusion import Fusion, Prepared
from dncm.kernels.views import allocate_zeros, copied

MAX_PARTS = 8
_MIN_STEPS_PER_PART = 160  # beyond two parts, fewer steps do not repay the cost of a separate gradient
_MAX_SHARD_FLOATS = 2**16  # that one step of a shard accesses, so that they fit in the cache with the weights


class PackedChunk(NamedTuple):
    """A chunk as the kernel takes it. `has_task_loss` is False in a warm-up."""

    machine: Prepared
    batches: SortedBatches
    hints: SortedHints
    schedule: Schedule
    has_task_loss: bool


class _FlatHints(NamedTuple):
    """The hints of one channel, without padding. The weights of one example sum to 1 over all channels."""

    moments: Int[np.ndarray, " hints"]
    values: Int[np.ndarray, "hints columns"]
    weights: Float[np.ndarray, " hints"]


def pack_chunk(chunk: Chunk, fusion: Fusion, record_size: int, learning_rate: float) -> PackedChunk:
    """Pack `chunk` for the kernel of `fusion`, whose records have `record_size` columns."""
    groups = [batch.example for batch in chunk.batches]
    forced = chunk.batches[0].forced
    machine = fusion.prepare(groups, forced)
    step_counts = np.concatenate([group.episode.steps for group in groups])
    group_ends = np.cumsum([len(group.episode.steps) for group in groups])
    examples_by_group = np.split(np.arange(len(step_counts)), group_ends[:-1])
    floats_per_step = 2 * machine.memory + machine.carried + record_size
    batches = _sort_batches(chunk, examples_by_group, step_counts, floats_per_step)
    first_moments = batches.first_moments.array
    first_moments_by_group = [first_moments[examples] for examples in examples_by_group]
    hints = _sort_hints(chunk, fusion.channels, first_moments_by_group, int(step_counts.sum()))
    return PackedChunk(machine, batches, hints, _pack_schedule(chunk, learning_rate), forced is None)


def _sort_batches(
    chunk: Chunk,
    examples_by_group: Sequence[np.ndarray],
    step_counts: Int[np.ndarray, " examples"],
    floats_per_step: int,
) -> SortedBatches:
    """Sort each batch by length, and distribute its examples round-robin over a power of 2 of parts."""
    batch_count = len(chunk.steps)
    examples = np.hstack([indices.reshape(batch_count, -1) for indices in examples_by_group])[
        : int(chunk.update_count)
    ]
    batch_size = examples.shape[1]
    useful_part_count = max(int(step_counts.sum()) // batch_count // _MIN_STEPS_PER_PART, 2)
    part_count = 1 << max(min(useful_part_count, batch_size // 4, MAX_PARTS).bit_length() - 1, 0)
    ranks_by_part = [np.arange(part, batch_size, part_count) for part in range(part_count)]
    positions = np.argsort(-step_counts[examples], axis=1, kind="stable")[:, np.concatenate(ranks_by_part)]
    return SortedBatches(
        batch_size=batch_size,
        part_count=part_count,
        part_bounds=copied(np.cumsum([0, *map(len, ranks_by_part)])),
        shard_size=min(len(ranks_by_part[0]), 4 * max(_MAX_SHARD_FLOATS // (4 * floats_per_step), 1)),
        examples=copied(np.take_along_axis(examples, positions, axis=1)),
        batch_positions=copied(positions),
        step_counts=copied(step_counts),
        first_moments=copied(np.cumsum(step_counts) - step_counts),
    )


def _pack_schedule(chunk: Chunk, learning_rate: float) -> Schedule:
    update_count = int(chunk.update_count)
    deviation = np.zeros(update_count) if chunk.gradient_deviation is None else chunk.gradient_deviation
    return Schedule(
        first_step=int(chunk.steps[0]),
        update_count=update_count,
        key=(chunk.key[0], chunk.key[1]),
        learning_rate=copied(learning_rate * chunk.learning_rate_factor),
        feedback_noise=copied(chunk.feedback_noise),
        state_noise=copied(chunk.state_noise),
        entropy_bonus=copied(chunk.entropy_bonus),
        gradient_deviation=copied(deviation),
    )


def _sort_hints(
    chunk: Chunk,
    channel_names: Sequence[str],
    first_moments_by_group: Sequence[np.ndarray],
    moment_count: int,
) -> SortedHints:
    hints_by_channel = defaultdict[int, list[_FlatHints]](list)
    for batch, first_moments in zip(chunk.batches, first_moments_by_group, strict=True):
        for name, hints in _flatten_hints(batch, first_moments):
            hints_by_channel[channel_names.index(name)].append(hints)
    hint_count = sum(len(hints.moments) for groups in hints_by_channel.values() for hints in groups)
    bounds = allocate_zeros(len(hints_by_channel), moment_count + 1, dtype=np.int32)
    values = allocate_zeros(hint_count, 2, dtype=np.int32)
    weights = allocate_zeros(hint_count)
    start = 0
    for channel_bounds, groups in zip(bounds.array, hints_by_channel.values(), strict=True):
        hints = _FlatHints(*map(np.concatenate, zip(*groups, strict=True)))
        is_sorted = (hints.moments[:-1] <= hints.moments[1:]).all()
        order = slice(None) if is_sorted else np.argsort(hints.moments, kind="stable")
        channel_bounds[:] = start + np.cumsum(np.bincount(hints.moments + 1, minlength=moment_count + 1))
        stop = channel_bounds[-1]
        values.array[start:stop, -hints.values.shape[1] :] = hints.values[order]  # the choice is last
        weights.array[start:stop] = hints.weights[order]
        start = stop
    channels = copied(np.array(list(hints_by_channel), int))
    return SortedHints(len(hints_by_channel), channels, bounds, values, weights, float(chunk.hint_weight))


def _flatten_hints(
    batch: Batch, first_moments: Int[np.ndarray, " examples"]
) -> Iterator[tuple[str, _FlatHints]]:
    """Yield the name and the hints of each channel that has a hint in `batch`."""
    channels = {name: hints for name, hints in batch.subtrace.channels.items() if hints.weights.any()}
    weight_sums = sum(hints.weights.sum(axis=1) for hints in channels.values())
    for name, (steps, values, weights) in channels.items():
        indices = np.flatnonzero((weights > 0) & (steps < batch.example.episode.steps[:, None]))
        examples = indices // steps.shape[1]
        hints = _FlatHints(
            moments=first_moments[examples] + steps.take(indices),
            values=values.reshape(steps.size, -1).take(indices, axis=0),
            weights=weights.take(indices) / np.take(weight_sums, examples),
        )
        yield name, hints
