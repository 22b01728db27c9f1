"""The NPI's fused CPU kernel, for one environment without images. The loss consists of hints only."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dncm.core.machine import Example
from dncm.kernels import fusion
from dncm.kernels.functions import cross_entropy, pad_to_lanes
from dncm.kernels.fusion import MISTAKES, Place, Prepared, by_moment
from dncm.kernels.layers import RELU
from dncm.kernels.network import Network, Span
from dncm.kernels.views import Grid, Row, allocate_zeros, copied
from dncm.machines.npi.calls import ARGUMENT_VALUE_COUNT
from dncm.machines.npi.continuous.step import FLOWS, NPIModel


class CallProcessor(NamedTuple):
    """The kernel's processor, which feeds the recorded observations and scores the three heads."""

    heads: Grid  # each channel's first column and its number of options
    scratch_buffer: Row
    input_columns: Grid  # for each flat step index, the columns of the one-hot inputs that are 1

    def show(self, at: Place) -> None:
        for index in range(self.input_columns.stride):
            at.values[self.input_columns[at.moment][index]] = 1

    def step(self, at: Place) -> None:
        pass

    def hint(self, at: Place, channel: int, place: int, choice: int, weight: float) -> float:
        option_count = self.heads[channel][1]
        first_column = self.heads[channel][0] + place * option_count
        logits = at.values + first_column
        gradients = at.slopes + first_column
        loss, is_correct = cross_entropy(logits, gradients, option_count, choice, weight, self.scratch_buffer)
        at.tally[MISTAKES] += not is_correct
        return loss

    def step_back(self, at: Place) -> None:
        pass


class FusedNPI(fusion.Fusion):
    """Lays out the NPI's layers in a `Network`, and converts examples to one-hot column indices."""

    channels = ("return", "program", "arguments")

    def __init__(self, numbered: NPIModel, network: Network) -> None:
        (encoder,) = numbered.encoders.values()
        embeddings = np.concatenate([numbered.memory.embeddings, numbered.drills])
        observation = network.given(sum(encoder.values))
        program = network.given(len(embeddings))
        encoded = network.apply_activation(RELU, network.linear(encoder.layer, observation))
        fused = network.linear(numbered.fusion, encoded, network.product(program, embeddings.T))
        features = network.controller(numbered.controller, network.apply_activation(RELU, fused))
        readout = network.linear(numbered.readout, features)
        key = Span(readout.start + len(FLOWS), numbered.key_width)
        programs = network.product(key, numbered.memory.keys)
        self._heads = copied(
            [(readout.start, len(FLOWS)), programs, (key.start + key.size, ARGUMENT_VALUE_COUNT)]
        )
        self._first_columns = np.array(
            [*(observation.start + np.cumsum([0, *encoder.values[:-1]])), program.start]
        )
        self._value_counts = np.array([*encoder.values, program.size])

    def prepare(self, groups: Sequence[Example], forced: np.ndarray | None) -> Prepared:
        def compute_input_columns(example: Example) -> np.ndarray:
            program, arguments, observations = example.episode.inputs
            (encoded_observation,) = observations.values()
            values = np.concatenate([encoded_observation.fields, arguments, program[..., None]], axis=-1)
            # As in the JAX path, an integer out of range sets no input: column 0 is 1 already.
            return np.where((values >= 0) & (values < self._value_counts), self._first_columns + values, 0)

        scratch_buffer = allocate_zeros(pad_to_lanes(int(self._heads.array[:, 1].max())))
        return Prepared(
            CallProcessor(self._heads, scratch_buffer, by_moment(groups, compute_input_columns)), 0, 0
        )
