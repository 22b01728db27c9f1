"""The `UpdateBackend` implementation that runs chunks in a machine's fused kernel, on a thread pool."""

import copy
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import numba
import numpy as np
import optax

from dncm.core.chunk import Chunk, Learner, Losses, require_memory_for_batches
from dncm.core.machine import Machine, create_adam
from dncm.core.protocols import Fusable
from dncm.kernels.compiling import compile_kernel
from dncm.kernels.descent import PHASE_COUNT, run_updates
from dncm.kernels.descent_state import AdamState, DescentState, Recurrence, ThreadBuffers
from dncm.kernels.functions import pad_to_lanes
from dncm.kernels.fusion import Fusion
from dncm.kernels.lanes import LANES
from dncm.kernels.layers import Layers
from dncm.kernels.network import Network, is_fusable
from dncm.kernels.packing import MAX_PARTS, PackedChunk, pack_chunk
from dncm.kernels.views import Grid, allocate_zeros, copied
from dncm.kernels.work_queue import get_thread_count
from dncm.runtime.user_code import make_user_error


def create_fused_updates(machine: Machine, learning_rate: float, clip_norm: float) -> FusedUpdates | None:
    """Return the updates for `machine`, or None unless a kernel computes the same as the JAX path."""
    is_supported = is_fusable(machine.controller) and machine.descent in (create_adam, optax.adam)
    if numba.config.DISABLE_JIT or not is_supported:
        return None
    fusion_class = machine.cpu_fusion() if isinstance(machine, Fusable) else None
    if not fusion_class or any(weight.dtype != np.float32 for weight in jax.tree.leaves(machine)):
        return None
    return FusedUpdates(machine, fusion_class, learning_rate, clip_norm)


class FusedUpdates:
    """Replaces `JaxBackend`: it copies a learner into flat rows, runs a chunk, and copies the result back."""

    def __init__(
        self, machine: Machine, fusion_class: type[Fusion], learning_rate: float, clip_norm: float
    ) -> None:
        leaves, structure = jax.tree.flatten(machine)
        leaf_indices = []
        weight_count = 0
        for leaf in leaves:
            leaf_indices.append(weight_count + np.arange(leaf.size).reshape(leaf.shape))
            weight_count += leaf.size
        network = Network(weight_count)
        self._fusion = fusion_class(jax.tree.unflatten(structure, leaf_indices), network)
        if np.count_nonzero(network.weight_offsets == 0) > 1:  # an omitted weight keeps the offset 0
            raise make_user_error(
                fusion_class,
                f"{fusion_class.__name__} omits some of the machine's weights. Pass each to `network`.",
            )
        self._leaf_offsets = [network.weight_offsets[indices] for indices in leaf_indices]
        self._record_size = network.column_count + LANES
        self._learning_rate = learning_rate

        size = network.padded_weight_count
        self._layers = Layers(
            operations=copied(network.operations),
            operation_count=len(network.operations),
            weights=allocate_zeros(size),
            transposes=allocate_zeros(network.transposes_size),
        )
        self._adam = AdamState(
            mean=allocate_zeros(size),
            mean_square=allocate_zeros(size),
            previous_update_count=0,
            clip_norm=clip_norm,
            padded_weight_count=size,
            weight_offsets=copied(network.weight_offsets),
            weight_count=weight_count,
        )
        noisy_columns = network.feedback_columns + network.state_columns
        self._recurrence = Recurrence(
            spans=copied(np.array(network.recurrent_spans, int).reshape(-1, 3)),
            span_count=len(network.recurrent_spans),
            noisy_columns=copied(np.array(noisy_columns, int)),
            feedback_column_count=len(network.feedback_columns),
            noisy_column_count=len(noisy_columns),
        )
        self._buffer_cache: dict[tuple[str, int], Grid[float]] = {}
        self._pool = ThreadPoolExecutor(MAX_PARTS)

    def prepare_chunk(self, chunk: Chunk) -> PackedChunk:
        return pack_chunk(chunk, self._fusion, self._record_size, self._learning_rate)

    def compile_chunk(self, learner: Learner, prepared: PackedChunk) -> None:
        self._run_updates = compile_kernel(
            run_updates, self._create_state(prepared, 0), prepared.machine.processor
        )
        # Find the weights and Adam's state among the leaves of `learner`.
        leaves, structure = jax.tree.flatten(learner)
        leaf_indices = jax.tree.unflatten(structure, range(len(leaves)))
        self._update_count_leaf = optax.tree_utils.tree_get(leaf_indices.optimiser, "count")
        trees_and_rows = [
            (leaf_indices.machine, self._layers.weights),
            (optax.tree_utils.tree_get(leaf_indices.optimiser, "mu"), self._adam.mean),
            (optax.tree_utils.tree_get(leaf_indices.optimiser, "nu"), self._adam.mean_square),
        ]
        self._leaf_locations = [
            (leaf_index, row.array, offsets)
            for tree, row in trees_and_rows
            for leaf_index, offsets in zip(jax.tree.leaves(tree), self._leaf_offsets, strict=True)
        ]

    def start_chunk(self, learner: Learner, prepared: PackedChunk) -> Callable[[], tuple[Learner, Losses]]:
        leaves, structure = jax.tree.flatten(learner)
        for leaf_index, row, offsets in self._leaf_locations:
            row[offsets] = leaves[leaf_index]
        previous_update_count = int(leaves[self._update_count_leaf])
        state = self._create_state(prepared, previous_update_count)
        has_started = threading.Event()

        def run_thread(thread_index: int) -> None:
            thread_state = state
            processor = prepared.machine.processor
            if thread_index:
                buffers = self._get_thread_buffers(prepared, thread_index)
                thread_state = state._replace(buffers=buffers, thread_index=thread_index)
                processor = copy.deepcopy(processor)  # it has scratch buffers
            has_started.set()
            self._run_updates(thread_state, processor)

        # One core is left for the caller to prepare the next chunk. Its thread starts in `wait_for_result`.
        core_count = get_thread_count()
        thread_count = min(prepared.batches.part_count, core_count)
        initial_thread_count = max(min(thread_count, core_count - 1), 1)
        futures = [self._pool.submit(run_thread, index) for index in range(initial_thread_count)]
        has_started.wait()  # otherwise the thread would wait for the caller to release the GIL

        def wait_for_result() -> tuple[Learner, Losses]:
            late_futures = [
                self._pool.submit(run_thread, index) for index in range(len(futures), thread_count)
            ]
            for future in futures + late_futures:
                future.result()
            for leaf_index, row, offsets in self._leaf_locations:
                leaves[leaf_index] = row[offsets]
            update_count = previous_update_count + prepared.schedule.update_count
            leaves[self._update_count_leaf] = np.array(update_count, np.int32)
            machine, optimiser = jax.tree.unflatten(structure, leaves)
            return Learner(jax.device_put(machine), optimiser), _average_losses(state, prepared.has_task_loss)

        return wait_for_result

    def _create_state(self, prepared: PackedChunk, previous_update_count: int) -> DescentState:
        """Return the state of thread 0. Rows that different threads write are in different cache lines."""
        part_count = prepared.batches.part_count
        update_count = prepared.schedule.update_count
        return DescentState(
            layers=self._layers,
            recurrence=self._recurrence,
            batches=prepared.batches,
            hints=prepared.hints,
            schedule=prepared.schedule,
            adam=self._adam._replace(previous_update_count=previous_update_count),
            buffers=self._get_thread_buffers(prepared, 0),
            weight_gradients=self._get_buffer(
                "weight_gradients", 0, part_count, self._adam.padded_weight_count
            ),
            squared_norms=allocate_zeros(part_count, 2 * LANES),
            loss_sums=allocate_zeros(update_count * part_count, 2 * LANES),
            claim_counts=allocate_zeros(
                part_count, pad_to_lanes(update_count * PHASE_COUNT) + LANES, dtype=np.int32
            ),
            completed_task_count=allocate_zeros(1, dtype=np.int32),
        )

    def _get_thread_buffers(self, prepared: PackedChunk, thread_index: int) -> ThreadBuffers:
        """Return one thread's buffers. For thread 0, first check that those of all threads fit in memory."""
        machine = prepared.machine
        batches = prepared.batches
        shard_size = batches.shard_size
        step_counts = batches.step_counts.array[batches.examples.array]
        max_steps = int(step_counts.max())
        record_count = int(step_counts[:, :shard_size].sum(axis=1).max())  # the first shard is the longest
        if thread_index == 0:
            float_count = record_count * (2 * pad_to_lanes(self._record_size) + pad_to_lanes(machine.memory))
            thread_count = min(batches.part_count, get_thread_count())
            require_memory_for_batches(4 * float_count * thread_count, max_steps, batches.batch_size)
        sample_count = max_steps * self._recurrence.noisy_column_count
        return ThreadBuffers(
            values=self._get_buffer("values", thread_index, record_count, self._record_size),
            gradients=self._get_buffer("gradients", thread_index, record_count, self._record_size),
            memory=self._get_buffer("memory", thread_index, shard_size + record_count, machine.memory),
            carried=self._get_buffer("carried", thread_index, shard_size, machine.carried),
            accumulators=allocate_zeros(shard_size, LANES),
            first_records=allocate_zeros(max_steps + 1, dtype=np.int32),
            step_noise=self._get_buffer("step_noise", thread_index, shard_size, sample_count),
            gradient_noise=allocate_zeros(self._adam.weight_count),
        )

    def _get_buffer(self, name: str, thread_index: int, row_count: int, column_count: int) -> Grid[float]:
        """Return a buffer of at least this shape. Chunks reuse it, because page faults are slow."""
        shape = row_count, pad_to_lanes(column_count)
        buffer = self._buffer_cache.get((name, thread_index))
        if buffer is None or any(np.less(buffer.array.shape, shape)):
            self._buffer_cache[name, thread_index] = allocate_zeros(*shape)
        return self._buffer_cache[name, thread_index]


def _average_losses(state: DescentState, has_task_loss: bool) -> Losses:
    """Return the mean losses per example over a completed chunk."""
    means = state.loss_sums.array.mean(axis=0) * state.batches.part_count / state.batches.batch_size
    task_loss, hint_loss, error_rate, entropy, *_ = means
    losses = Losses(
        task_loss + state.hints.loss_weight * hint_loss, task_loss, hint_loss, 1 - error_rate, entropy
    )
    return losses if has_task_loss else losses._replace(task_loss=None, accuracy=None)
