"""A small causal Transformer over the input, the delimiter and the answer generated so far."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from pydantic import Field

from dncm import Controller, MachineSettings, Processor, SequenceMachine, Task, Timeline, UserError
from dncm.core.symbols import Word
from dncm.core.timeline import TimelineInputs
from dncm.core.types import SettingValue
from dncm.machines.baselines.positions import encode_positions


class TransformerSettings(MachineSettings):
    """`depth` is the number of blocks. There is no controller."""

    width: int = Field(default=48, ge=1, le=4096)
    heads: int = Field(default=4, ge=1, le=64)


class KeyValueCache(NamedTuple):
    """The `position` of the next token, and each block's keys and values of the tokens before it."""

    position: Int[Array, ""]
    blocks: tuple[Float[Array, "steps 2 heads size"], ...]


class TransformerBlock(eqx.Module):
    """Causal self-attention and a feed-forward layer, each with pre-normalisation and a residual path."""

    project: eqx.nn.Linear
    merge: eqx.nn.Linear
    widen: eqx.nn.Linear
    narrow: eqx.nn.Linear

    def __init__(self, width: int, *, key: PRNGKeyArray) -> None:
        shapes = [(width, 3 * width), (width, width), (width, 2 * width), (2 * width, width)]
        keys = jax.random.split(key, len(shapes))
        layers = [eqx.nn.Linear(*shape, key=keys[i]) for i, shape in enumerate(shapes)]
        self.project, self.merge, self.widen, self.narrow = layers

    def __call__(
        self,
        token: Float[Array, " width"],
        position: Int[Array, ""] | int,
        cache: Float[Array, "steps 2 heads size"],
    ) -> tuple[Float[Array, " width"], Float[Array, "steps 2 heads size"]]:
        """Return the output for the `token` at `position`, and `cache` with its key and value added."""
        qkv = self.project(jax.nn.standardize(token)).reshape(3, *cache.shape[2:])
        cache = cache.at[position].set(qkv[1:])
        scores = jnp.sum(cache[:, 0] * qkv[None, 0], axis=-1) / cache.shape[-1] ** 0.5
        attention = jax.nn.softmax(scores, axis=0, where=(jnp.arange(len(cache)) <= position)[:, None])
        token += self.merge(jnp.sum(attention[..., None] * cache[:, 1], axis=0).ravel())
        return token + self.narrow(jax.nn.relu(self.widen(jax.nn.standardize(token)))), cache


class Decoder(Processor):
    """Processes one token per step and caches each block's keys and values, so that a step costs O(n)."""

    blocks: tuple[TransformerBlock, ...]
    width: int = eqx.field(static=True)
    heads: int = eqx.field(static=True)

    def start(
        self, setup: Bool[np.ndarray | Array, " steps"]
    ) -> tuple[Float[Array, " width"], KeyValueCache]:
        empty = jnp.zeros((len(setup), 2, self.heads, self.width // self.heads))
        return jnp.zeros(self.width), KeyValueCache(jnp.zeros((), int), (empty,) * len(self.blocks))

    def __call__(
        self, command: Float[Array, " width"], memory: KeyValueCache
    ) -> tuple[Float[Array, " width"], KeyValueCache]:
        token = command + encode_positions(memory.position, self.width)
        caches = []
        for block, cache in zip(self.blocks, memory.blocks, strict=True):
            token, cache = block(token, memory.position, cache)
            caches.append(cache)
        return jax.nn.standardize(token), KeyValueCache(memory.position + 1, tuple(caches))


class Transformer(SequenceMachine):
    """A decoder-only Transformer. Each step predicts a symbol from the earlier tokens, and appends one."""

    name: ClassVar[str] = "transformer"
    fills_gpu: ClassVar[bool] = True
    Settings: ClassVar[type[MachineSettings]] = TransformerSettings
    training_defaults: ClassVar[Mapping[str, SettingValue]] = {"steps": 3000}
    autoregressive: ClassVar[bool] = True

    controller: None
    processor: Decoder
    embedding: eqx.nn.Linear
    readout: eqx.nn.Linear

    def __init__(
        self, task: Task, settings: TransformerSettings, controller: type[Controller], *, key: PRNGKeyArray
    ) -> None:
        if settings.width % settings.heads:
            raise UserError(
                f"width={settings.width} is not divisible by heads={settings.heads}. Change one of them."
            )
        keys = jax.random.split(key, 2 + settings.depth)
        self.timeline = Timeline(task.inputs, task.outputs)
        self.controller = None
        blocks = tuple(TransformerBlock(settings.width, key=block_key) for block_key in keys[2:])
        self.processor = Decoder(blocks, settings.width, settings.heads)
        token_size = self.timeline.input_size + self.timeline.output_size
        self.embedding = eqx.nn.Linear(token_size, settings.width, key=keys[0])
        self.readout = eqx.nn.Linear(settings.width, self.timeline.output_size, key=keys[1])

    def setup(self, task: Task, problem: Word, steps: int) -> Bool[np.ndarray, " steps"]:
        return np.ones(steps, bool)

    def control(
        self, feedback: Float[Array, " width"], state: Float[Array, " 0"], shown: TimelineInputs
    ) -> tuple[Float[Array, " width"], Float[Array, " 0"], Float[Array, " output_size"]]:
        output = self.readout(feedback)
        token = jnp.concatenate([self.timeline.embed(shown), self.timeline.written(output, shown)])
        return self.embedding(token), state, output
