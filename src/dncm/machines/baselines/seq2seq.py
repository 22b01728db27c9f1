"""The NPI's baseline: an LSTM that reads a problem and writes its answer, one symbol after another."""

from collections.abc import Mapping
from itertools import groupby
from typing import ClassVar, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from pydantic import Field

from dncm.core.controllers import Controller, create_linear_layer
from dncm.core.errors import UserError
from dncm.core.limits import RUN_LENGTH_LIMIT, Limits
from dncm.core.machine import Episode, Example, Processor
from dncm.core.sequence import SequenceMachine
from dncm.core.settings import MachineSettings
from dncm.core.symbols import Word
from dncm.core.task import Case, Task
from dncm.core.timeline import (
    FixedTimingTarget,
    Timeline,
    TimelineInputs,
    evaluate_step_limit,
    get_answer_start,
)
from dncm.core.types import SettingValue
lazy from dncm.machines.baselines.seq2seq_kernel import FusedSeq2Seq


class Seq2SeqSettings(MachineSettings):
    """The defaults of `depth` and `width` equal those of the NPI's core."""

    controller: str = "lstm"
    width: int = Field(default=128, ge=1, le=4096)
    depth: int = Field(default=1, ge=1, le=16)
    encoding: Literal["plain", "stacked", "easy"] = "plain"


class OutputFeedback(Processor):
    """Feeds the emitted symbol's code back as the next step's input."""

    size: int = eqx.field(static=True)

    def start(self, setup: None) -> tuple[Float[Array, " size"], None]:
        return jnp.zeros(self.size), None

    def __call__(self, command: Float[Array, " size"], memory: None) -> tuple[Float[Array, " size"], None]:
        return command, None


class Seq2Seq(SequenceMachine):
    """A sequence-to-sequence LSTM, with three values of `encoding`.

    For 90 + 160, with X the delimiter and the answer's symbols to the right of the bar:

    plain:    9 0 + 1 6 0 X | 2 5 0
    stacked:  0 9 _ over 0 6 1, then X | 2 5 0
    easy:     the same two tracks, while it writes 0 5 2, each digit at the step of its column
    """

    name: ClassVar[str] = "seq2seq"
    Settings: ClassVar[type[MachineSettings]] = Seq2SeqSettings
    training_defaults: ClassVar[Mapping[str, SettingValue]] = {"batch_size": 32, "learning_rate": 1e-2}
    limits: ClassVar[Limits] = Limits(soft=RUN_LENGTH_LIMIT.max_length)

    controller: Controller
    processor: OutputFeedback
    readout: eqx.nn.Linear
    encoding: str = eqx.field(static=True)

    def __init__(
        self, task: Task, settings: Seq2SeqSettings, controller: type[Controller], *, key: PRNGKeyArray
    ) -> None:
        controller_key, readout_key = jax.random.split(key)
        self.timeline = Timeline(task.inputs, task.outputs)
        self.encoding = settings.encoding
        self.processor = OutputFeedback(self.timeline.output_size)
        track_count = 1 if self.encoding == "plain" else 2
        input_size = track_count * self.timeline.input_size + self.timeline.output_size
        self.controller = controller(input_size, settings, key=controller_key)
        self.readout = create_linear_layer(settings.width, self.timeline.output_size, key=readout_key)

    def control(
        self, feedback: Float[Array, " output_size"], state: Float[Array, " state"], shown: TimelineInputs
    ) -> tuple[Float[Array, " output_size"], Float[Array, " state"], Float[Array, " output_size"]]:
        tracks = self.timeline.embed(shown)
        features, state = self.controller(jnp.concatenate([tracks.ravel(), feedback]), state)
        output = self.readout(features)
        return self.timeline.written(output, shown), state, output

    def cpu_fusion(self) -> type | None:
        return FusedSeq2Seq if type(self) is Seq2Seq else None

    def episode(self, task: Task, problem: Word, steps: int | None = None) -> Episode:
        return _build_episode(self.timeline, self.encoding, task, problem, None)

    def example(self, task: Task, case: Case) -> Example:
        token_ids, scored = self.timeline.expected(task, case)
        answer = token_ids[scored]
        if self.encoding == "easy":
            answer[:-1] = answer[-2::-1]
        episode = _build_episode(self.timeline, self.encoding, task, case.problem, answer)
        return Example(episode, FixedTimingTarget(episode.inputs.right, episode.inputs.answering))

    def answer(self, task: Task, problem: Word, emitted: Int[np.ndarray, " steps"], memory: None) -> Word:
        _, start = _split_tracks(self.encoding, task, problem)
        answer = tuple(task.outputs.symbols[token_id] for token_id in emitted[start:-1].tolist())
        return answer[::-1] if self.encoding == "easy" else answer


def _split_tracks(encoding: str, task: Task, problem: Word) -> tuple[list[Word], int]:
    """Return the symbols of each input track, and the step at which the answer starts."""
    if encoding == "plain":
        return [problem], get_answer_start(task, len(problem))
    groups = groupby(problem, lambda symbol: isinstance(symbol, int))
    numbers = [tuple(digits)[::-1] for is_number, digits in groups if is_number]
    if len(numbers) != 2:
        raise UserError(
            f"encoding={encoding} stacks two numbers, but a problem of {task.name} has {len(numbers)}. "
            "Use encoding=plain."
        )
    return numbers, 0 if encoding == "easy" else max(map(len, numbers)) + 1


def _build_episode(
    timeline: Timeline, encoding: str, task: Task, problem: Word, answer: Int[np.ndarray, " length"] | None
) -> Episode:
    """Return the episode of `problem`: for training if the token ids `answer` are given, else for running."""
    tracks, start = _split_tracks(encoding, task, problem)
    step_count = evaluate_step_limit(task, len(problem)) if answer is None else start + len(answer)
    delimiter = len(timeline.inputs)
    blank = delimiter + 1
    max_length = max(map(len, tracks))
    token_ids = np.full((max(step_count, max_length + 1), len(tracks)), blank, np.int32)
    for index, track in enumerate(tracks):
        token_ids[: len(track), index] = timeline.inputs.indices(track)
    token_ids[max_length] = delimiter
    targets = None if answer is None else np.concatenate([np.zeros(start, np.int32), answer])
    inputs = TimelineInputs(token_ids[:step_count], np.arange(step_count) >= start, targets)
    return Episode(inputs, np.array(step_count, np.int32), None)
