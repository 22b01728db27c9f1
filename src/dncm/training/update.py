"""The loss of equation 10, and the JAX backend that minimises it in compiled chunks of updates."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from operator import itemgetter

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from dncm.core.channels import Channel, Choice, ChoiceAt
from dncm.core.chunk import Batch, Chunk, Learner, Losses, require_memory_for_batches
from dncm.core.execution import Noise, create_initial_state, unroll
from dncm.core.machine import Machine
from dncm.core.subtrace import HintLoss, Subtrace, Trace
from dncm.runtime.cache import return_freed_memory
from dncm.runtime.devices import is_on_cpu
from dncm.runtime.user_code import make_user_error

PRNG_IMPLEMENTATION = "threefry2x32"


@cache  # the optimiser's identity is part of the compilation cache key
def create_clipped_optimiser(
    create_optimiser: Callable[[float], optax.GradientTransformation], learning_rate: float, clip_norm: float
) -> optax.GradientTransformation:
    """Return `create_optimiser(learning_rate)`, preceded by gradient clipping to the norm `clip_norm`."""
    return optax.chain(optax.clip_by_global_norm(clip_norm), create_optimiser(learning_rate))


def compute_losses(
    machine: Machine,
    batch: Batch,
    hint_weight: float | Float[Array | np.ndarray, ""],
    hint_loss: HintLoss,
    noise: Noise | None = None,
) -> Losses:
    """Compute equation 10 for one example: `hint_weight` times the hint loss, plus the task loss."""
    forced = None if batch.forced is None else jnp.asarray(batch.forced)
    scored_channels = machine.scored_channels if forced is None else ()
    record = tuple(sorted({*scored_channels, *batch.subtrace.channels}))
    trace = unroll(machine, batch.example.episode, record, noise, forced)
    hint_term = hint_loss(machine.channels(), trace, batch.subtrace)
    if forced is not None:  # no loss depends on the processor then, so XLA removes it
        return Losses(hint_weight * hint_term, None, hint_term, None, 0.0)
    task_term, exact, entropy = machine.score(trace, batch.example.target)
    return Losses(hint_weight * hint_term + task_term, task_term, hint_term, exact.astype(float), entropy)


def hint_loss(channels: Mapping[str, Channel], trace: Trace, subtrace: Subtrace) -> Float[Array, ""]:
    """Return the weighted mean of one example's hint losses, which is equation 9 of the paper.

    To replace it, pass a function with the same arguments to `train` as `hint_loss`. JAX must be able to
    differentiate that function.

    Args:
        channels: The machine's channels, by name. The value type of each defines the loss of one hint.
        trace: The recorded run of the machine on the example: for each channel, an array over the steps.
        subtrace: The example's hints. Those of weight 0 are padding.

    Returns:
        A scalar. With no hints, it and its gradient are 0.
    """
    total = total_weight = jnp.zeros(())
    for name, hints in subtrace.channels.items():
        value_type = channels[name].hints
        if value_type is None:
            raise TypeError(f"The channel {name!r} takes no hints. Declare it with a value type.")
        _check_options(name, channels[name], trace[name])
        steps = jnp.asarray(hints.steps)
        values = jnp.asarray(hints.values)
        losses = jax.vmap(value_type.loss, (None, 0, 0))(trace[name], steps, values)
        total += jnp.sum(jnp.where(hints.weights > 0, hints.weights * losses, 0))
        total_weight += jnp.sum(hints.weights)
    return total / jnp.where(total_weight > 0, total_weight, 1)


def _check_options(name: str, channel: Channel, recorded: Float[Array, "steps ..."]) -> None:
    """Raise `UserError` if the channel has fewer logits than options, since JAX would clamp the index."""
    value_type = channel.hints
    if isinstance(value_type, Choice | ChoiceAt) and isinstance(value_type.options, int):
        row = jax.ShapeDtypeStruct(recorded.shape[1 + len(value_type.shape) :], recorded.dtype)
        if (
            len(shape := jax.eval_shape(value_type.log_probs, row).shape) != 1
            or shape[0] < value_type.options
        ):
            raise make_user_error(
                channel.read,
                f"The channel {name} has {value_type.options} options, but its array has the shape {shape}.",
            )


def run_chunk(
    learner: Learner, chunk: Chunk, optimiser: optax.GradientTransformation, hint_loss: HintLoss
) -> tuple[Learner, Losses]:
    """Apply the updates of `chunk`. Return the new learner, and the mean losses over those updates."""
    weights, frozen = eqx.partition(learner.machine, learner.machine.trainable())
    chunk_length = len(chunk.steps)
    noise_key = jax.random.wrap_key_data(jnp.asarray(chunk.key), impl=PRNG_IMPLEMENTATION)
    batch_sizes = [len(group.example.episode.steps) // chunk_length for group in chunk.batches]
    batches = jax.tree.map(
        lambda array: array.reshape(chunk_length, len(array) // chunk_length, *array.shape[1:]), chunk.batches
    )

    def compute_batch_loss(weights: Machine, index: Int[Array, ""]) -> tuple[Float[Array, ""], Losses]:
        def compute_example_loss(batch: Batch, key: PRNGKeyArray) -> Losses:
            noise = Noise(key, chunk.feedback_noise[index], chunk.state_noise[index])
            return compute_losses(eqx.combine(weights, frozen), batch, chunk.hint_weight, hint_loss, noise)

        keys = jax.random.split(jax.random.fold_in(noise_key, chunk.steps[index]), sum(batch_sizes))
        groups = jax.tree.map(lambda rows: rows[index], batches)
        by_group = [
            jax.vmap(compute_example_loss)(group, keys[end - count : end])
            for group, count, end in zip(groups, batch_sizes, accumulate(batch_sizes), strict=True)
        ]
        losses = jax.tree.map(lambda *rows: jnp.mean(jnp.concatenate(rows)), *by_group)
        return losses.loss - chunk.entropy_bonus[index] * losses.entropy, losses

    def apply_update(
        index: Int[Array, ""], carry: tuple[Machine, PyTree, Losses]
    ) -> tuple[Machine, PyTree, Losses]:
        weights, state, sums = carry
        gradient, losses = jax.grad(compute_batch_loss, has_aux=True)(weights, index)
        if chunk.gradient_deviation is not None:
            flat, unravel = ravel_pytree(gradient)
            # The complement of the step gives a key that no batch uses.
            key = jax.random.fold_in(noise_key, ~chunk.steps[index])
            gradient = unravel(flat + chunk.gradient_deviation[index] * jax.random.normal(key, flat.shape))
        deltas, state = optimiser.update(gradient, state, weights)
        weights = jax.tree.map(
            lambda weight, delta: weight + chunk.learning_rate_factor[index] * delta, weights, deltas
        )
        return weights, state, jax.tree.map(jnp.add, sums, losses)

    zero = jnp.zeros(())
    task_zero = zero if chunk.batches[0].forced is None else None
    initial_carry = weights, learner.optimiser, Losses(zero, task_zero, zero, task_zero, zero)
    with jax.default_matmul_precision("highest"):  # a GPU would otherwise round to 10 bits
        weights, state, sums = jax.lax.fori_loop(0, chunk.update_count, apply_update, initial_carry)
    return Learner(eqx.combine(weights, frozen), state), jax.tree.map(
        lambda total: total / chunk.update_count, sums
    )


_run_chunk_compiled = eqx.filter_jit(run_chunk)


def _require_memory_for_gradient(machine: Machine, group: Batch, chunk_length: int) -> None:
    """Raise `UserError` if the states of all steps, which the backward pass stores, exceed CPU memory."""
    episodes = group.example.episode
    state = eqx.filter_eval_shape(create_initial_state, machine, jax.tree.map(lambda rows: rows[0], episodes))
    steps = int(episodes.steps.max())
    batch_size = len(episodes.steps) // chunk_length
    if group.forced is None and is_on_cpu():
        float_count = sum(leaf.size for leaf in jax.tree.leaves(state))
        require_memory_for_batches(4 * float_count * steps * batch_size, steps, batch_size)


@dataclass(frozen=True)
class JaxBackend:
    """The `UpdateBackend` that runs in JAX. It supports any machine, loss, optimiser and device."""

    optimiser: optax.GradientTransformation
    hint_loss: HintLoss

    def prepare_chunk(self, chunk: Chunk) -> Chunk:
        return chunk

    def compile_chunk(self, learner: Learner, prepared: Chunk) -> None:
        for group in prepared.batches:
            _require_memory_for_gradient(learner.machine, group, len(prepared.steps))
        jax.block_until_ready(
            self.start_chunk(learner, prepared._replace(update_count=np.zeros_like(prepared.update_count)))()
        )
        return_freed_memory()

    def start_chunk(self, learner: Learner, prepared: Chunk) -> Callable[[], tuple[Learner, Losses]]:
        result = _run_chunk_compiled(learner, prepared, self.optimiser, self.hint_loss)
        return lambda: result


def _stack_trees(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack(leaves) if eqx.is_array(leaves[0]) else leaves[0], *trees)


@eqx.filter_jit
def _run_stacked_chunks(
    learners: Learner, chunks: Chunk, update_count: PyTree, backend: JaxBackend
) -> tuple[Learner, Losses]:
    """Map `run_chunk` over the seeds. They share `update_count`, so that the loop's bound is not batched."""

    def run_seed(learner: Learner, chunk: Chunk) -> tuple[Learner, Losses]:
        return run_chunk(
            learner, chunk._replace(update_count=update_count), backend.optimiser, backend.hint_loss
        )

    return eqx.filter_vmap(run_seed)(learners, chunks)


def run_batched(
    learners: list[Learner], chunks: list[Chunk], backend: JaxBackend
) -> list[tuple[Learner, Losses]]:
    """Run one chunk for each of several seeds in one compiled program, which is how to saturate a GPU."""
    results = {}
    indices_by_shape = defaultdict(list)
    for index, chunk in enumerate(chunks):  # only chunks of equal shapes are stacked
        indices_by_shape[tuple(map(np.shape, jax.tree.leaves(chunk)))].append(index)
    for indices in indices_by_shape.values():
        uncounted = [chunks[index]._replace(update_count=None) for index in indices]  # type: ignore[arg-type]
        pairs = _stack_trees(
            [(learners[index], chunk) for index, chunk in zip(indices, uncounted, strict=True)]
        )
        arrays, static = eqx.partition(
            _run_stacked_chunks(pairs[0], pairs[1], chunks[0].update_count, backend), eqx.is_array
        )
        for position, index in enumerate(indices):
            results[index] = eqx.combine(jax.tree.map(itemgetter(position), arrays), static)
    return [results[index] for index in range(len(chunks))]


def create_learner(optimiser: optax.GradientTransformation, machine: Machine) -> Learner:
    """Return `machine` with the initial state of `optimiser`."""
    return Learner(machine, _initialize_optimiser(optimiser, eqx.filter(machine, machine.trainable())))


@eqx.filter_jit
def _initialize_optimiser(optimiser: optax.GradientTransformation, weights: Machine) -> optax.OptState:
    return optimiser.init(weights)
