"""An end-to-end memory network (Sukhbaatar et al. 2015) as a neural machine, with one hop per step."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from dncm import Channel, Choice, Controller, MachineSettings, Processor, SequenceMachine, Task, Timeline
from dncm.core.symbols import Word
from dncm.core.timeline import TimelineInputs
from dncm.core.types import SettingValue
from dncm.machines.baselines.positions import encode_positions

_POSITION_WIDTH = 16
_EMBEDDING_WIDTH = 32


class MemorySlots(NamedTuple):
    """The embedded input, with a slot for each symbol, and the last step's attention over it."""

    keys: Float[Array, "slots width"]
    values: Float[Array, "slots width"]
    slot_mask: Bool[np.ndarray | Array, " slots"]  # false on padding
    attention: Float[Array, " slots"]  # log-probabilities


class AttentionMemory(Processor):
    """Embeds each input symbol and the delimiter, with its position, and attends to them by a query."""

    key: eqx.nn.Linear
    value: eqx.nn.Linear

    def start(
        self, setup: Float[np.ndarray | Array, "slots symbol"]
    ) -> tuple[Float[Array, " width"], MemorySlots]:
        features = jnp.concatenate([setup, encode_positions(jnp.arange(len(setup)), _POSITION_WIDTH)], axis=1)
        keys = jax.vmap(self.key)(features)
        values = jax.vmap(self.value)(features)
        return jnp.zeros(_EMBEDDING_WIDTH), MemorySlots(
            keys, values, setup.any(axis=1), jnp.zeros(len(setup))
        )

    def __call__(
        self, command: Float[Array, " width"], memory: MemorySlots
    ) -> tuple[Float[Array, " width"], MemorySlots]:
        attention = jax.nn.log_softmax(jnp.where(memory.slot_mask, memory.keys @ command, -1e9))
        return jnp.exp(attention) @ memory.values, memory._replace(attention=attention)


class MemoryNetwork(SequenceMachine):
    """An end-to-end memory network (Sukhbaatar et al. 2015) as a baseline, with one hop per step.

    `--machine memory-network` selects it. Its controller observes the input only through attention: each
    step's attention output is the next step's input. Its teachers take a `Script`. A hint on the channel
    `attention` is a zero-based index into the input, or the input's length for the delimiter.

    Attributes:
        query: The layer from the controller's features to the query.
        readout: The layer from the controller's features to the answer's symbol.
    """

    name: ClassVar[str] = "memory-network"
    training_defaults: ClassVar[Mapping[str, SettingValue]] = {"batch_size": 32, "steps": 2000}

    controller: Controller
    processor: AttentionMemory
    query: eqx.nn.Linear
    readout: eqx.nn.Linear

    def __init__(
        self, task: Task, settings: MachineSettings, controller: type[Controller], *, key: PRNGKeyArray
    ) -> None:
        keys = jax.random.split(key, 5)
        self.timeline = Timeline(task.inputs, task.outputs)
        slot_size = self.timeline.input_size + _POSITION_WIDTH
        self.processor = AttentionMemory(
            *(eqx.nn.Linear(slot_size, _EMBEDDING_WIDTH, key=keys[i]) for i in range(2))
        )
        self.controller = controller(2 + _EMBEDDING_WIDTH, settings, key=keys[2])
        self.query = eqx.nn.Linear(settings.width, _EMBEDDING_WIDTH, key=keys[3])
        self.readout = eqx.nn.Linear(settings.width, self.timeline.output_size, key=keys[4])

    def setup(self, task: Task, problem: Word, steps: int) -> Float[np.ndarray, "slots symbol"]:
        return task.inputs.codes(extra=2)[[*task.inputs.indices(problem), len(task.inputs)]]

    def control(
        self, feedback: Float[Array, " width"], state: Float[Array, " state"], shown: TimelineInputs
    ) -> tuple[Float[Array, " width"], Float[Array, " state"], Float[Array, " output_size"]]:
        phase = self.timeline.embed(shown)[-2:]  # two indicators: at the delimiter, and after it
        features, state = self.controller(jnp.concatenate([phase, feedback * phase[1]]), state)
        return self.query(features), state, self.readout(features)

    def channels(self) -> Mapping[str, Channel]:
        attention = Channel("memory", lambda memory: memory.attention, Choice(len))
        return {**super().channels(), "attention": attention}
