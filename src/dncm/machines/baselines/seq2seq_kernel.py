"""`Seq2Seq` for the fused CPU kernel, and the shortest example of a `Fusion`.

Training uses teacher forcing, so no gradient passes through the processor.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import PyTree

from dncm.core.machine import Example
from dncm.kernels import fusion
from dncm.kernels.functions import copy
from dncm.kernels.fusion import Place, Prepared, by_moment
from dncm.kernels.network import Network
from dncm.kernels.signs import Answers, Codes, answers_of, codes_of, name_loss, score
from dncm.kernels.views import Grid, Row, copied


class FusedOutputFeedback(NamedTuple):
    """The processor and the loss. Numba compiles its methods."""

    track_columns: Row  # the record's first column for each input track
    feedback_column: int  # the first column of the symbol that the next step observes
    output_column: int  # the first column of the readout
    input_codes: Codes
    output_codes: Codes
    token_ids: Grid  # by `Place.moment` and track
    answers: Answers

    def show(self, at: Place) -> None:
        """Write the code of each track's symbol to the record."""
        for track in range(self.token_ids.stride):
            code = self.input_codes.by_symbol[self.token_ids[at.moment][track]]
            copy(at.values + self.track_columns[track], code, self.input_codes.features)

    def step(self, at: Place) -> None:
        """During the answer, feed back the expected symbol."""
        if self.answers.parts[at.moment]:
            code = self.output_codes.by_symbol[self.answers.signs[at.moment]]
            copy(at.values + self.feedback_column, code, self.output_codes.features)

    def hint(self, at: Place, channel: int, place: int, choice: int, weight: float) -> float:
        """Return the cross-entropy of a hint on the output, the only channel, and add its gradient."""
        column = self.output_column
        return name_loss(self.output_codes, at.values + column, at.slopes + column, choice, weight)[0]

    def step_back(self, at: Place) -> None:
        """Score the output. The kernel backpropagates its gradient through the layers."""
        score(self.answers, self.output_codes, at, self.output_column)


class FusedSeq2Seq(fusion.Fusion):
    """Adds the layers of `Seq2Seq.control` to the network."""

    channels = ("output",)  # an example file may have hints on it

    def __init__(self, numbered: PyTree, network: Network) -> None:
        timeline = numbered.timeline
        tracks = [network.given(timeline.input_size) for _ in range(1 if numbered.encoding == "plain" else 2)]
        observation, feedback = network.recurrent(timeline.output_size)
        features = network.controller(numbered.controller, *tracks, observation)
        output = network.linear(numbered.readout, features)
        self._columns = copied([track.start for track in tracks]), feedback.start, output.start
        self._codes = codes_of(timeline.inputs.codes(extra=2)), codes_of(timeline.outputs.codes(extra=1))

    def prepare(self, groups: Sequence[Example], forced: np.ndarray | None) -> Prepared:
        token_ids = by_moment(groups, lambda group: group.episode.inputs.sign)
        processor = FusedOutputFeedback(*self._columns, *self._codes, token_ids, answers_of(*groups))
        return Prepared(processor, 0, 0)
