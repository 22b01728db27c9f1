"""An LSTM as a neural machine: a controller with no processor. Its state is its only memory."""

from collections.abc import Mapping
from typing import ClassVar

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray
from pydantic import Field

from dncm import Channel, Choice, Controller, MachineSettings, NoProcessor, SequenceMachine, Task, Timeline
from dncm.core.timeline import TimelineInputs
from dncm.core.types import SettingValue


class LSTMSettings(MachineSettings):
    """The LSTM's shape. `states` is the number of classes of a hint on the channel `state`."""

    controller: str = "lstm"
    width: int = Field(default=96, ge=1, le=4096)
    depth: int = Field(default=1, ge=1, le=16)
    states: int = Field(default=32, ge=2, le=4096)


class LSTM(SequenceMachine):
    """An LSTM as a baseline: a controller with no processor. `--machine lstm` selects it.

    Its teachers take a `Script`. A hint on the channel `state` is the index of an automaton's state, below
    the setting `states` (32 by default). A linear decoder must predict it from the LSTM's output.

    Attributes:
        readout: The layer from the LSTM's output to the answer's symbol.
        decoder: The layer from the LSTM's output to the automaton's state. Only the hint loss uses it.
    """

    name: ClassVar[str] = "lstm"
    Settings: ClassVar[type[MachineSettings]] = LSTMSettings
    training_defaults: ClassVar[Mapping[str, SettingValue]] = {"batch_size": 32, "learning_rate": 1e-2}

    controller: Controller
    processor: NoProcessor
    readout: eqx.nn.Linear
    decoder: eqx.nn.Linear

    def __init__(
        self, task: Task, settings: LSTMSettings, controller: type[Controller], *, key: PRNGKeyArray
    ) -> None:
        keys = jax.random.split(key, 3)
        self.timeline = Timeline(task.inputs, task.outputs)
        self.controller = controller(self.timeline.input_size, settings, key=keys[0])
        self.processor = NoProcessor()
        self.readout = eqx.nn.Linear(settings.width, self.timeline.output_size, key=keys[1])
        self.decoder = eqx.nn.Linear(settings.width, settings.states, key=keys[2])

    def control(
        self, feedback: Float[Array, " 0"], state: Float[Array, " state"], shown: TimelineInputs
    ) -> tuple[Float[Array, " width"], Float[Array, " state"], Float[Array, " output_size"]]:
        features, state = self.controller(self.timeline.embed(shown), state)
        return features, state, self.readout(features)

    def channels(self) -> Mapping[str, Channel]:
        state_channel = Channel("command", self.decoder, Choice(self.decoder.weight.shape[0]))
        return {**super().channels(), "state": state_channel}
