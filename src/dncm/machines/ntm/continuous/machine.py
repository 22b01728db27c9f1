"""The Neural Turing Machine as a controller, a processor and a loss (sections 3 and 4.2)."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from pydantic import Field, field_validator

from dncm.core.alphabet import Alphabet
from dncm.core.channels import Channel, Choice, ChoiceAt
from dncm.core.controllers import Controller, create_linear_layer
from dncm.core.errors import InexactProgram, UserError, brief
from dncm.core.hint_format import HintFormat
from dncm.core.hints import Corners, HintKind
from dncm.core.protocols import Evidence, ProofAttempt
from dncm.core.sequence import WAIT, SequenceMachine
from dncm.core.settings import MachineSettings
from dncm.core.step_limit import StepLimit
from dncm.core.subtrace import Demonstration
from dncm.core.symbols import Word
from dncm.core.task import Task, Teacher
from dncm.core.timeline import Timeline, TimelineInputs, get_answer_start
from dncm.core.types import Json, SettingValue
from dncm.machines.ntm.continuous.processor import (
    GATE_BIAS,
    STRENGTH_SCALE,
    Command,
    Lookup,
    RoundedTape,
    SoftTape,
    compute_safe_log,
)
from dncm.machines.ntm.demonstration import build_demonstration, is_tape_symbol
from dncm.machines.ntm.extraction.model_table import ModelTable
from dncm.machines.ntm.hint_format import TapeHints
from dncm.machines.ntm.reference import has_wait, retry_with_more_heads, run_teacher
from dncm.machines.ntm.tape import MOVES, TapeLayout, list_head_names
from dncm.visualization.picture import Picture
lazy from dncm.machines.ntm.continuous.kernel import FusedNTM
lazy from dncm.machines.ntm.extraction.clustering import extract_continuous_table
lazy from dncm.machines.ntm.extraction.program import generate_program
lazy from dncm.machines.ntm.visualization import picture, recording
lazy from dncm.machines.ntm.visualization.diagram import StateDiagram

_parse_polynomial = cache(StepLimit.read)  # cached, since `layout` is read for every example


class NTMSettings(MachineSettings):
    """The settings of the tape, the heads and the timeline. docs/reference/settings.md explains each."""

    cell_width: int = Field(default=8, ge=1, le=256)
    heads: int = Field(default=1, ge=1, le=8)
    content: bool = False
    waits: bool = False
    discrete: bool = False
    variables: bool = True
    ring_cells: str | None = "2n+2"  # None where the task has a `memory_size`

    @field_validator("ring_cells", mode="before")
    @classmethod
    def _parse_ring_cells(cls, value: SettingValue) -> str | None:
        if value is None:
            return None
        with suppress(UserError):
            if (cells := StepLimit.read(value))(0):
                return str(cells).replace(" ", "")
        raise ValueError("Give its cells for an input of n symbols, with a constant of 1 or more, as in 3n+4")


class NTM(SequenceMachine):
    """The Neural Turing Machine (Graves et al. 2014): a controller with read and write heads on a ring.

    Use the class as a key of a task's `teachers` and `settings`. Its teachers drive an `ExactNTM`. Hints can
    be on each head's position (the channels `read` and `write`), on a cell's symbol (`tape`) and on the
    `output`. When it is rounded, each head is on one cell and takes its most probable move.

    Attributes:
        readout: The layer from the controller's features to the command and the output.
        decoder: The layer from a cell to a symbol: φ of equation 12. Only hints on `tape` pass through it.
        settings: Those of every machine, with `cell_width` (the numbers in a cell), `heads` (the pairs of a
            read and a write head), `content` (whether heads can also address by content) and
            `ring_cells` (the tape's size for an input of n symbols).
        tape_alphabet: The symbols that a hint on `tape` can name.
    """

    name: ClassVar[str] = "ntm"
    Settings: ClassVar[type[MachineSettings]] = NTMSettings
    training_defaults: ClassVar[Mapping[str, SettingValue]] = {
        "hints": "address",
        "hint_weight": 3.0,
        "steps": 16000,
        "restart_after": 2000,
        "repeats": 16,
        "state_noise": 0.3,
        "feedback_noise": 0.2,
    }

    controller: Controller
    processor: SoftTape | RoundedTape
    readout: eqx.nn.Linear
    decoder: eqx.nn.Linear
    settings: NTMSettings = eqx.field(static=True)
    tape_alphabet: Alphabet = eqx.field(static=True)

    def __init__(
        self, task: Task, settings: NTMSettings, controller: type[Controller], *, key: PRNGKeyArray
    ) -> None:
        controller_key, readout_key, decoder_key = jax.random.split(key, 3)
        self.settings = settings
        self.timeline = Timeline(task.inputs, task.outputs, settings.waits)
        output_symbols = [symbol for symbol in task.outputs.symbols if not task.inputs.bits]
        self.tape_alphabet = task.inputs.plus([*output_symbols, *task.marks])
        self.processor = SoftTape(settings.heads, settings.cell_width)
        input_size = self.timeline.input_size + settings.heads * settings.cell_width
        self.controller = controller(input_size, settings, key=controller_key)
        self.readout = create_linear_layer(
            settings.width, sum(self.readout_sizes().values()), key=readout_key
        )
        self.decoder = create_linear_layer(
            settings.cell_width, self.tape_alphabet.codes().shape[1], key=decoder_key
        )

    @classmethod
    def settled(cls, task: Task, settings: NTMSettings) -> NTMSettings:
        if task.memory_size is None:
            return settings
        defaults = (
            None,
            cls.Settings.model_fields["ring_cells"].default,
            task.settings_of(cls).get("ring_cells"),
        )
        if settings.ring_cells not in defaults:
            raise UserError(f"The task {task.name} has a `memory_size`, which is its ring. Drop one of them.")
        return settings.model_copy(update={"ring_cells": None})

    def readout_sizes(self) -> dict[str, int]:
        """Return the number of readout values for each part of the command and for the output, in order."""
        pair_count = self.settings.heads
        width = self.settings.cell_width
        head_count = 2 * pair_count
        sizes = {
            "moves": head_count * len(MOVES),
            "sharpness": head_count,
            "erase": pair_count * width,
            "add": pair_count * width,
        }
        if self.settings.content:
            sizes |= {"key": head_count * width, "strength": head_count, "gate": head_count}
        return sizes | {"output": self.timeline.output_size}

    def control(
        self, feedback: Float[Array, " feedback"], state: Float[Array, " state"], shown: TimelineInputs
    ) -> tuple[Command, Float[Array, " state"], Float[Array, " output_size"]]:
        features, state = self.controller(jnp.concatenate([self.timeline.embed(shown), feedback]), state)
        sizes = self.readout_sizes()
        width = self.settings.cell_width
        offsets = np.cumsum(list(sizes.values()))[:-1]
        raw = dict(zip(sizes, jnp.split(self.readout(features), offsets), strict=True))
        lookup = None
        if self.settings.content:
            lookup = Lookup(
                key=jnp.tanh(raw["key"]).reshape(-1, width),
                strength=STRENGTH_SCALE * jax.nn.softplus(raw["strength"]),
                gate=jax.nn.sigmoid(raw["gate"] + GATE_BIAS),
            )
        erase = jax.nn.sigmoid(raw["erase"]).reshape(-1, width)
        command = Command(
            moves=jax.nn.softmax(raw["moves"].reshape(-1, len(MOVES))),
            sharpness=1 + jax.nn.softplus(raw["sharpness"]),
            erase=erase,
            # Scaling by `erase` keeps a cell in -1..1, however many steps a head stays on it.
            add=erase * jnp.tanh(raw["add"]).reshape(-1, width),
            lookup=lookup,
        )
        return command, state, raw["output"]

    @property
    def layout(self) -> TapeLayout:
        """The heads, the alphabets and the ring size, which the reference machine and the pictures use."""
        ring = _parse_polynomial(self.settings.ring_cells or 0)
        return TapeLayout(self.settings.heads, self.settings.content, self.timeline, self.tape_alphabet, ring)

    def channels(self) -> Mapping[str, Channel]:
        def make_head_channel(index: int) -> Channel:
            return Channel("memory", lambda memory: memory.heads[index], Choice(len, compute_safe_log))

        def decode_cell(cell: Float[Array, " width"]) -> Float[Array, " symbols"]:
            return jax.nn.log_softmax(self.tape_alphabet.codes() @ self.decoder(cell))

        def compute_wait_log_probs(output: Float[Array, " output_size"]) -> Float[Array, " 2"]:
            log_probs = jax.nn.log_softmax(self.timeline.logits(output))
            return jnp.array([jax.nn.logsumexp(log_probs[:-1]), log_probs[-1]])

        timing = Choice(2, compute_wait_log_probs, names=(False, True))
        symbols = ChoiceAt(len(self.tape_alphabet), decode_cell, names=self.tape_alphabet.symbols)
        return {
            **{
                name: make_head_channel(index)
                for index, name in enumerate(list_head_names(self.settings.heads))
            },
            "tape": Channel("memory", lambda memory: memory.tape, symbols),
            **super().channels(),
            **({"wait": Channel("output", lambda output: output, timing)} if self.timeline.waits else {}),
            "erase": Channel("command", lambda command: command.erase),
            "add": Channel("command", lambda command: command.add),
        }

    def setup(self, task: Task, problem: Word, steps: int) -> Bool[np.ndarray, " cells"]:
        return np.ones(self.layout.count_cells(task, len(problem)), bool)

    def rounded(self) -> Self:
        processor = RoundedTape(self.settings.heads, self.settings.cell_width)
        return eqx.tree_at(lambda machine: machine.processor, self, processor)

    def cpu_fusion(self) -> type | None:
        return FusedNTM if type(self) is NTM else None

    def hint_kinds(self) -> Mapping[str, HintKind]:
        heads = list_head_names(self.settings.heads)
        pair_count = self.settings.heads
        timing = ("wait",) if self.settings.waits else ()  # every hint kind includes the output's timing
        return {
            "read": HintKind(heads[:pair_count] + timing),
            "write": HintKind(heads[pair_count:] + timing),
            "address": HintKind(heads + timing),
            "corner": Corners(heads + timing),
            "value": HintKind(("tape", *timing)),
            "addr+val": HintKind((*heads, "tape", *timing)),
            "output": HintKind(("output",)),
        }

    def demonstrate(self, task: Task, teacher: Teacher, problem: Word) -> Demonstration:
        layout = self.layout
        answer_step = get_answer_start(task, len(problem))
        return build_demonstration(layout, teacher, answer_step, *run_teacher(layout, task, teacher, problem))

    def survey(
        self, task: Task, teacher: Teacher, problems: Sequence[Word]
    ) -> tuple[dict[str, SettingValue], list[int]]:
        def survey_with_layout(layout: TapeLayout) -> tuple[dict[str, SettingValue], list[int]]:
            runs = [run_teacher(layout, task, teacher, problem)[0] for problem in problems]
            is_waiting = any(has_wait(task, *run) for run in zip(problems, runs, strict=True))
            return {"heads": layout.pair_count, "waits": self.settings.waits or is_waiting}, list(
                map(len, runs)
            )

        return retry_with_more_heads(self.layout, survey_with_layout)

    def unhinted(self, task: Task, teacher: Teacher, problem: Word, kind: str) -> str:
        if "tape" not in self.hint_kinds()[kind].channels:
            return ""
        stored = (
            value for step in run_teacher(self.layout, task, teacher, problem)[0] for value in step.stored
        )
        for value in stored:
            if value is not None and not is_tape_symbol(self.layout, value):
                return (
                    f"Stored values such as {brief(value)} get no hints: they are not in the task's `marks`."
                )
        return ""

    @classmethod
    def settings_for(cls, hints: Sequence[tuple[str, Json]]) -> dict[str, SettingValue]:
        matches = [re.fullmatch(r"(?:read|write|store)([2-8])(?:-move)?", name) for name, _ in hints]
        settings = {
            "heads": max((int(match[1]) for match in matches if match), default=0),
            "waits": any(name == "wait" or value == WAIT for name, value in hints),
            "discrete": any(name.endswith("-move") for name, _ in hints),
        }
        settings["fallback"] = settings["discrete"] and any(name in ("read", "write") for name, _ in hints)
        return {name: value for name, value in settings.items() if value}

    def whole_table(self, task: Task, samples: Iterable[Word]) -> ModelTable:
        """Return the rounded machine on `task` as a finite table. Rows that `samples` visit come first."""
        return extract_continuous_table(self.rounded(), self.layout, task, samples)

    def extract(self, task: Task, samples: Iterable[Word]) -> str:
        table = self.whole_table(task, samples)
        source = generate_program(task, table)
        if table.disagreement:
            raise InexactProgram(
                f"The model's cells and state are real numbers, and the best program from their clusters "
                f"{table.disagreement}. To write it anyway, give --allow-inexact.",
                source,
            )
        return source

    def diagram(self, task: Task, samples: Iterable[Word], title: str) -> Picture:
        return StateDiagram(title, self.whole_table(task, samples))

    def prove(self, task: Task, passed: Evidence) -> ProofAttempt:
        reason = (
            "its cells and its state are real numbers, which may drift. Only a discrete NTM can be proved"
        )
        return ProofAttempt("checked", reason)

    def hint_format(self) -> HintFormat:
        return TapeHints(self.channels(), self.layout)

    def draw(self, task: Task, problem: Word, title: str, teacher: Teacher | None = None) -> Picture:
        if teacher is None:
            return picture.TapePicture(title, recording.record_machine(self, self.layout, task, problem))
        run = recording.record_teacher(self.layout, task, teacher, problem)
        return picture.TapePicture(title, run)
