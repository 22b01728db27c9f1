"""The Neural GPU with diagonal gates (Freivalds and Liepins 2017), on the NRAM's tasks."""

from collections.abc import Mapping
from operator import attrgetter
from typing import ClassVar, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from pydantic import Field

from dncm import (
    Case,
    Channel,
    Controller,
    Episode,
    Example,
    Limits,
    Machine,
    MachineSettings,
    Processor,
    Score,
    Task,
    Trace,
    UserError,
)
from dncm.core.errors import UnknownSymbolError
from dncm.core.symbols import Word
from dncm.core.types import SettingValue

_ONE_HOT_SIZE = 128  # one-hot codes cover the largest memory in training
_BIT_COUNT = 12  # binary codes cover the largest memory that it may run on
_DROPOUT_THRESHOLD = 26  # out of 256, since a random byte costs a quarter of a random float
_SATURATION_WEIGHT = 0.01  # as a fraction of the task's loss


class DNGPUSettings(MachineSettings):
    """`width` is the number of channels of each cell. There is no controller."""

    width: int = Field(default=48, ge=3, le=4096)
    encoding: Literal["binary", "one-hot"] = "one-hot"


class DNGPUInput(NamedTuple):
    """A step's input. The problem itself is in the initial state."""

    is_last: Bool[np.ndarray | Array, " *steps"]
    dropout_mask: Float[Array, "*steps cells width"] | None = None  # scale factors, only in training


class GridState(NamedTuple):
    """The GRU's `state`, and the last step's `saturation` cost: the sum of |preactivation| above 0.9."""

    state: Float[Array, "cells width"]
    cell_mask: Bool[Array, "cells 1"]  # false on padding; depends on the input, never on the target
    saturation: Float[Array, ""]


class ConvolutionalGRU(Processor):
    """A convolutional GRU whose channels shift left, stay or shift right, a third each (diagonal gates)."""

    embedding: eqx.nn.Linear
    gates: eqx.nn.Linear
    candidate: eqx.nn.Linear
    is_binary: bool = eqx.field(static=True)

    def encode_values(self, cells: Int[np.ndarray | Array, " cells"]) -> Float[Array, "cells code"]:
        """Return each value's bits as -1 and 1, or its one-hot code. `cells` is from `_encode_memory`."""
        if self.is_binary:
            return 2.0 * (cells[:, None] - 1 >> jnp.arange(_BIT_COUNT)[None, :] & 1) - 1
        return jax.nn.one_hot(cells - 1, _ONE_HOT_SIZE)

    def start(self, setup: Int[np.ndarray | Array, " cells"]) -> tuple[Float[Array, " 0"], GridState]:
        cell_mask = jnp.asarray(setup)[:, None] != 0
        embedded = jax.vmap(self.embedding)(self.encode_values(setup))
        return jnp.zeros(0), GridState(cell_mask * jnp.tanh(embedded), cell_mask, jnp.zeros(()))

    def __call__(self, command: DNGPUInput, memory: GridState) -> tuple[Float[Array, " 0"], GridState]:
        state, cell_mask, _ = memory
        reset, update = jnp.split(jax.vmap(self.gates)(jnp.hstack(_list_neighbors(state))), 2, axis=1)
        reset = reset + 0.5
        update = update + 0.7
        preactivation = jax.vmap(self.candidate)(jnp.hstack(_list_neighbors(_hard_sigmoid(reset) * state)))
        dropout_mask = 1 if command.dropout_mask is None else command.dropout_mask
        candidate = jnp.clip(preactivation, -1, 1) * dropout_mask
        direction = np.arange(state.shape[1])[None, :] * 3 // state.shape[1]
        shifted = sum(
            (direction == index) * neighbor for index, neighbor in enumerate(_list_neighbors(state))
        )
        state = cell_mask * (_hard_sigmoid(update) * shifted + (1 - _hard_sigmoid(update)) * candidate)
        saturation = sum(
            jnp.sum(cell_mask * jax.nn.relu(jnp.abs(x) - 0.9)) for x in (reset, update, preactivation)
        )
        return jnp.zeros(0), GridState(state, cell_mask, jnp.asarray(saturation))


def _list_neighbors(state: Float[Array, "cells width"]) -> list[Float[Array, "cells width"]]:
    """Return the state of each cell's left neighbour, of the cell itself, and of its right neighbour."""
    padded = jnp.pad(state, ((1, 1), (0, 0)))
    return [padded[:-2], state, padded[2:]]


def _hard_sigmoid(values: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.clip(values / 2 + 0.5, 0, 1)


class DNGPU(Machine):
    """The diagonal Neural GPU. It takes one step per memory cell, and decodes the final state."""

    name: ClassVar[str] = "dngpu"
    fills_gpu: ClassVar[bool] = True
    Settings: ClassVar[type[MachineSettings]] = DNGPUSettings
    training_defaults: ClassVar[Mapping[str, SettingValue]] = {
        "learning_rate": 0.48 / 48,
        "curriculum": 0,
        "steps": 3000,
    }
    descent = staticmethod(optax.adamax)
    takes_memories: ClassVar[bool] = True
    scored_channels: ClassVar[tuple[str, ...]] = ("state", "saturation")
    limits: ClassVar[Limits] = Limits(soft=2**_BIT_COUNT, training=_ONE_HOT_SIZE)

    controller: None
    processor: ConvolutionalGRU
    readout: eqx.nn.Linear

    def __init__(
        self, task: Task, settings: DNGPUSettings, controller: type[Controller], *, key: PRNGKeyArray
    ) -> None:
        if task.alphabet is not None:
            raise UserError(
                f"The DNGPU requires memories of integers, but {task.name} has an alphabet. "
                "Choose another machine."
            )
        self.controller = None
        width = settings.width
        is_binary = settings.encoding == "binary"
        code_size = _BIT_COUNT if is_binary else _ONE_HOT_SIZE
        shapes = [(code_size, width), (3 * width, 2 * width), (3 * width, width), (width, code_size)]
        keys = jax.random.split(key, len(shapes))
        layers = [eqx.nn.Linear(*shape, key=keys[index]) for index, shape in enumerate(shapes)]
        embedding, gates, candidate, self.readout = layers
        self.processor = ConvolutionalGRU(embedding, gates, candidate, is_binary)

    def perturbed(self, episode: Episode, key: PRNGKeyArray) -> Episode:
        shape = len(episode.inputs.is_last), len(episode.setup), self.readout.weight.shape[1]
        dropout_mask = (jax.random.bits(key, shape, jnp.uint8) >= _DROPOUT_THRESHOLD) / (
            1 - _DROPOUT_THRESHOLD / 256
        )
        return episode._replace(inputs=episode.inputs._replace(dropout_mask=dropout_mask))

    def control(
        self, feedback: Array, state: Float[Array, " 0"], shown: DNGPUInput
    ) -> tuple[DNGPUInput, Float[Array, " 0"], None]:
        return shown, state, None

    def channels(self) -> Mapping[str, Channel]:
        return {name: Channel("memory", attrgetter(name)) for name in self.scored_channels}

    def score(self, trace: Trace, target: Int[np.ndarray | Array, " cells"]) -> Score:
        logits = jax.vmap(self.readout)(trace["state"][jnp.sum(trace.live) - 1])
        codes = self.processor.encode_values(target)
        cell_mask = target != 0
        losses = (
            jax.nn.softplus(-codes * logits)
            if self.processor.is_binary
            else -codes * jax.nn.log_softmax(logits)
        )
        loss = jnp.mean(losses.sum(axis=1), where=cell_mask)
        saturation = jnp.sum(trace["saturation"], where=trace.live)
        penalty = _SATURATION_WEIGHT * saturation * jax.lax.stop_gradient(loss / (saturation + 1))
        return Score(loss + penalty, jnp.all(self._decode_values(logits) == target - 1, where=cell_mask))

    def _decode_values(self, logits: Float[Array, "cells code"]) -> Int[Array, " cells"]:
        return (
            (logits > 0) @ 2 ** jnp.arange(_BIT_COUNT) if self.processor.is_binary else logits.argmax(axis=1)
        )

    def conclude(self, output: None, shown: DNGPUInput) -> tuple[Int[Array, ""], Bool[Array, ""]]:
        return jnp.zeros((), int), jnp.asarray(shown.is_last)

    def episode(self, task: Task, problem: Word) -> Episode:
        if not self.processor.is_binary and (largest := max(map(int, problem))) >= _ONE_HOT_SIZE:
            raise UnknownSymbolError(
                f"Cell {problem.index(largest)} holds {largest}, but a DNGPU with encoding=one-hot reads "
                f"only values below {_ONE_HOT_SIZE}. Train it with encoding=binary."
            )
        step_count = len(problem)
        inputs = DNGPUInput(np.arange(step_count) == step_count - 1)
        return Episode(inputs, np.array(step_count, np.int32), _encode_memory(problem))

    def example(self, task: Task, case: Case) -> Example:
        if len(case.answer) != len(case.problem):
            raise UserError(
                f"The answer has {len(case.answer)} cells, but the problem has {len(case.problem)}. "
                "An answer must be the whole memory."
            )
        return Example(self.episode(task, case.problem), _encode_memory(case.answer))

    def answer(self, task: Task, problem: Word, emitted: np.ndarray, memory: GridState) -> Word:
        return tuple(self._decode_values(jax.vmap(self.readout)(memory.state)).tolist()[: len(problem)])


def _encode_memory(values: Word) -> Int[np.ndarray, " cells"]:
    """Return each of `values` plus one, so that 0 can be padding."""
    return np.array(values, np.int32) + 1
