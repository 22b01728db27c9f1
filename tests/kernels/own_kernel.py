"""A kernel for the LSTM baseline as a user would write it, and one that omits some weights."""

from typing import NamedTuple

import dncm
from dncm.kernels import functions, fusion, signs, views


class LSTMProcessor(NamedTuple):
    input_column: int
    output_column: int
    inputs: signs.Codes
    outputs: signs.Codes
    token_ids: views.Row
    answers: signs.Answers

    def show(self, at):
        functions.copy(
            at.values + self.input_column,
            self.inputs.by_symbol[self.token_ids[at.moment]],
            self.inputs.features,
        )

    def step(self, at):
        pass

    def hint(self, at, channel, place, choice, weight):
        return 0.0

    def step_back(self, at):
        signs.score(self.answers, self.outputs, at, self.output_column)


class LSTMFusion(dncm.Fusion):
    channels = ()

    def __init__(self, numbered, network):
        timeline = numbered.timeline
        input_span = network.given(timeline.input_size)
        output_span = network.linear(numbered.readout, network.controller(numbered.controller, input_span))
        self.reserve_decoder(numbered, network)
        self.layout = (
            input_span.start,
            output_span.start,
            signs.codes_of(timeline.inputs.codes(extra=2)),
            signs.codes_of(timeline.outputs.codes(extra=1)),
        )

    def reserve_decoder(self, numbered, network):
        network.reserve(numbered.decoder.weight)
        network.reserve(numbered.decoder.bias)

    def prepare(self, groups, forced):
        token_ids = fusion.by_moment(groups, lambda group: group.episode.inputs.sign)
        return fusion.Prepared(LSTMProcessor(*self.layout, token_ids, signs.answers_of(*groups)), 0, 0)


class IncompleteFusion(LSTMFusion):
    def reserve_decoder(self, numbered, network):
        pass


class KernelLSTM(dncm.LSTM):
    def cpu_fusion(self):
        return LSTMFusion


class IncompleteKernelLSTM(dncm.LSTM):
    def cpu_fusion(self):
        return IncompleteFusion
