"""The NTM's processor: heads on a ring of cells, soft for training and rounded for running.

Arrays over heads hold the read heads, then the write heads.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from dncm.core.machine import Processor
from dncm.machines.ntm.tape import MOVES, REWIND

EPSILON = 1e-8  # added to a probability before its logarithm
NORM_FLOOR = 1e-3  # added to a squared norm before its root
# With these, an untrained head seldom addresses by content, but does so sharply.
STRENGTH_SCALE = 5
GATE_BIAS = -2


class Lookup(NamedTuple):
    """Content addressing. With the weight `gate`, a head starts its move from the cells similar to `key`."""

    key: Float[Array, "heads width"]
    strength: Float[Array, " heads"]
    gate: Float[Array, " heads"]


class Command(NamedTuple):
    """The controller's instructions to the heads for one step. `moves` are probabilities over `MOVES`."""

    moves: Float[Array, "heads moves"]
    sharpness: Float[Array, " heads"]
    erase: Float[Array, "writers width"]
    add: Float[Array, "writers width"]
    lookup: Lookup | None


class SoftMemory(NamedTuple):
    tape: Float[Array, "cells width"]
    heads: Float[Array, "heads cells"]
    ring: Bool[Array, " cells"]  # false on padding


class RoundedMemory(NamedTuple):
    tape: Float[Array, "cells width"]
    heads: Int[Array, " heads"]
    cells: Int[Array, ""]


def compute_safe_log(probabilities: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.log(probabilities + EPSILON)


def compute_similarity(
    keys: Float[Array, "heads width"], tape: Float[Array, "cells width"]
) -> Float[Array, "heads cells"]:
    """Return the cosine similarity of each key to each cell. Its gradient is finite at blank cells too."""

    def compute_norms(vectors: Float[Array, "count width"]) -> Float[Array, " count"]:
        return jnp.sqrt(jnp.sum(vectors**2, axis=-1) + NORM_FLOOR)

    return (keys / compute_norms(keys)[:, None]) @ tape.T / compute_norms(tape)[None, :]


class SoftTape(Processor):
    """The differentiable tape, with `pairs` pairs of heads. Each head is a distribution over the cells."""

    pairs: int = eqx.field(static=True)
    width: int = eqx.field(static=True)

    def start(self, setup: Bool[Array, " cells"]) -> tuple[Float[Array, " feedback"], SoftMemory]:
        cells = len(setup)
        heads = jnp.zeros((2 * self.pairs, cells)).at[:, 0].set(1)
        return jnp.zeros(self.pairs * self.width), SoftMemory(jnp.zeros((cells, self.width)), heads, setup)

    def __call__(self, command: Command, memory: SoftMemory) -> tuple[Float[Array, " feedback"], SoftMemory]:
        tape, heads, ring = memory
        if command.lookup is not None:
            key, strength, gate = command.lookup
            content_weights = jax.nn.softmax(
                strength[:, None] * compute_similarity(key, tape), where=ring[None, :]
            )
            heads = heads + gate[:, None] * (content_weights - heads)
        heads = jax.vmap(_shift_head, (0, 0, None))(heads, command.moves, ring)
        # Sharpen in logarithms: w**γ / Σ would underflow.
        heads = jax.nn.softmax(command.sharpness[:, None] * compute_safe_log(heads), where=ring[None, :])

        readers = heads[: self.pairs]
        writers = heads[self.pairs :]
        for head, erase in zip(writers, command.erase, strict=True):
            tape = tape * (1 - jnp.outer(head, erase))
        for head, add in zip(writers, command.add, strict=True):
            tape = tape + jnp.outer(head, add)
        return (readers @ tape).ravel(), SoftMemory(tape, heads, ring)


def _shift_head(
    head: Float[Array, " cells"], moves: Float[Array, " moves"], ring: Bool[Array, " cells"]
) -> Float[Array, " cells"]:
    """Return the mixture of the shifts of `head`. The ring wraps at its last cell, before any padding."""
    cell = jnp.arange(len(ring))
    is_first = cell == 0
    is_last = cell == jnp.sum(ring) - 1
    shifted = {
        -1: jnp.where(is_last, head[0], jnp.pad(head[1:], (0, 1))),
        0: head,
        +1: jnp.where(is_first, jnp.sum(head, where=is_last), jnp.pad(head[:-1], (1, 0))),
        REWIND: is_first,
    }
    return sum(
        (probability * shifted[move] for probability, move in zip(moves, MOVES, strict=True)), jnp.zeros(())
    )


class RoundedTape(Processor):
    """The tape on which each head is on one cell and takes its argmax move. Only a lookup scans all cells."""

    pairs: int = eqx.field(static=True)
    width: int = eqx.field(static=True)

    def start(self, setup: Bool[Array, " cells"]) -> tuple[Float[Array, " feedback"], RoundedMemory]:
        tape = jnp.zeros((len(setup), self.width))
        heads = jnp.zeros(2 * self.pairs, int)
        return jnp.zeros(self.pairs * self.width), RoundedMemory(tape, heads, jnp.sum(setup))

    def __call__(
        self, command: Command, memory: RoundedMemory
    ) -> tuple[Float[Array, " feedback"], RoundedMemory]:
        tape, heads, cells = memory
        if (lookup := command.lookup) is not None:
            jumps = lookup.gate > 0.5

            def find_best_cells() -> Int[Array, " heads"]:
                ring = jnp.arange(len(tape))[None, :] < cells
                return jnp.argmax(jnp.where(ring, compute_similarity(lookup.key, tape), -jnp.inf), axis=-1)

            heads = jnp.where(
                jumps, jax.lax.cond(jnp.any(jumps), find_best_cells, lambda: memory.heads), heads
            )
        shifted = [0 * heads if move is REWIND else (heads + move) % cells for move in MOVES]
        heads = jnp.choose(jnp.argmax(command.moves, axis=-1), shifted, mode="clip")

        readers = heads[: self.pairs]
        writers = heads[self.pairs :]
        tape = tape.at[writers].multiply(1 - command.erase).at[writers].add(command.add)
        return tape[readers].ravel(), RoundedMemory(tape, heads, cells)
