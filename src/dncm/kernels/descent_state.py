"""The named tuples that the training loop in descent.py reads and writes.

A *moment* is the flat index of a step among those of all the chunk's examples. A batch is divided into
*parts*, which threads process independently, and a part into *shards*, which fit in the CPU cache. The *rank*
of an example is its index in its shard.
"""

from typing import NamedTuple

from dncm.kernels.layers import Layers
from dncm.kernels.randomness import Key
from dncm.kernels.views import Grid, Row


class SortedBatches(NamedTuple):
    """The examples of each update, ordered by part, and longest first within a part.

    Attributes:
        batch_size: The number of examples per update.
        part_count: The number of parts per batch.
        part_bounds: The first column of each part in `examples`, and then `batch_size`.
        shard_size: The maximum number of examples per shard.
        examples: The example indices, of shape [updates, batch_size].
        batch_positions: The position of each of those before sorting, which selects its noise.
        step_counts: The number of steps of each example.
        first_moments: The moment of step 0 of each example.
    """

    batch_size: int
    part_count: int
    part_bounds: Row[int]
    shard_size: int
    examples: Grid[int]
    batch_positions: Grid[int]
    step_counts: Row[int]
    first_moments: Row[int]


class SortedHints(NamedTuple):
    """The hints of a chunk, sorted by channel and moment.

    Attributes:
        channel_count: The number of channels that have hints.
        channels: The index of each of those in `Fusion.channels`.
        bounds: The index of the first hint of each moment, of shape [channel_count, moments + 1].
        values: The `place` and the `choice` of each hint, of shape [hints, 2].
        weights: The weight of each hint. Those of one example sum to 1.
        loss_weight: λ, the factor of the hint loss.
    """

    channel_count: int
    channels: Row[int]
    bounds: Grid[int]
    values: Grid[int]
    weights: Row[float]
    loss_weight: float


class Schedule(NamedTuple):
    """The schedules of a chunk. Each row has one value per update."""

    first_step: int
    update_count: int
    key: Key
    learning_rate: Row[float]
    feedback_noise: Row[float]
    state_noise: Row[float]
    entropy_bonus: Row[float]
    gradient_deviation: Row[float]


class AdamState(NamedTuple):
    """The optimiser's state and settings, over the flat row of weights.

    Attributes:
        mean: The moving average of the gradient.
        mean_square: The moving average of its square.
        previous_update_count: The number of updates before this chunk.
        clip_norm: The maximum norm of the gradient.
        padded_weight_count: The length of the flat row.
        weight_offsets: The offset in the flat row of each of the machine's weights.
        weight_count: The number of the machine's weights.
    """

    mean: Row[float]
    mean_square: Row[float]
    previous_update_count: int
    clip_norm: float
    padded_weight_count: int
    weight_offsets: Row[int]
    weight_count: int


class Recurrence(NamedTuple):
    """The columns that pass from one step to the next, and their noise.

    Attributes:
        spans: `Network.recurrent_spans`, of shape [span_count, 3].
        span_count: The number of recurrent values.
        noisy_columns: The columns that receive noise: those of the feedback, and then those of the state.
        feedback_column_count: How many of `noisy_columns` belong to the feedback.
        noisy_column_count: The length of `noisy_columns`.
    """

    spans: Grid[int]
    span_count: int
    noisy_columns: Row[int]
    feedback_column_count: int
    noisy_column_count: int


class ThreadBuffers(NamedTuple):
    """One thread's buffers, in which the forward pass of a shard stores values for the backward pass.

    Attributes:
        values: `Place.values`, by record.
        gradients: `Place.slopes`, by record.
        memory: `Place.memory`, by record. It follows `shard_size` rows for the `Place.before` of step 0.
        carried: `Place.carried`, by rank.
        accumulators: `Place.tally`, by rank.
        first_records: The index of the first record of each step.
        step_noise: The standard normal samples for all steps of an example, by rank.
        gradient_noise: The standard normal samples for the gradient.
    """

    values: Grid[float]
    gradients: Grid[float]
    memory: Grid[float]
    carried: Grid[float]
    accumulators: Grid[float]
    first_records: Row[int]
    step_noise: Grid[float]
    gradient_noise: Row[float]


class DescentState(NamedTuple):
    """Everything that `run_updates` reads and writes, except the machine's processor.

    Threads share all of it except `buffers` and `thread_index`.

    Attributes:
        weight_gradients: The gradient of each part. Their sum is accumulated in the first row.
        squared_norms: In column 0, the squared norm of each slice of that sum.
        loss_sums: The sum of `Place.tally` over each part, in the row `update * part_count + part`.
        claim_counts: How many threads have tried to claim each task, of shape [parts, updates * phases].
        completed_task_count: An atomic counter.
    """

    layers: Layers
    recurrence: Recurrence
    batches: SortedBatches
    hints: SortedHints
    schedule: Schedule
    adam: AdamState
    buffers: ThreadBuffers
    weight_gradients: Grid[float]
    squared_norms: Grid[float]
    loss_sums: Grid[float]
    claim_counts: Grid[int]
    completed_task_count: Row[int]
    thread_index: int = 0
