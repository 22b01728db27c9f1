"""Recording an NTM's run for a picture, from a model, a teacher or the hints of a file.

A run may have millions of steps, so only a soft head is recorded with a weight for each cell.
"""

import sys
from array import array
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain, islice, repeat
from types import FrameType
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from dncm.automata.rules import INITIAL_STATE, Rule, TransitionKey
from dncm.core.errors import UserError
from dncm.core.machine import Machine
from dncm.core.subtrace import Subtrace
from dncm.core.symbols import Word
from dncm.core.task import Case, Task, Teacher
from dncm.core.timeline import evaluate_step_limit, get_answer_start
from dncm.machines.ntm.continuous.processor import RoundedTape
from dncm.machines.ntm.discrete.traces import make_table_teacher
from dncm.machines.ntm.reference import TapeStep, extract_answer, retry_with_more_heads, run_teacher
from dncm.machines.ntm.steps import Observation, encode_input
from dncm.machines.ntm.tape import DiscreteTape, TapeLayout, list_head_names
from dncm.machines.ntm.verification.teacher_table import TeacherTable
from dncm.teachers.values import UnsupportedError
from dncm.visualization.channels import record_run
from dncm.visualization.rich_text import (
    DELIMITER_MARK,
    END_MARK,
    Phrase,
    format_symbol_value,
    make_symbol_phrase,
)

_MAX_TABLE_KEYS = 2000  # of a teacher's table. A larger one takes longer than the picture
NO_HINT = -1  # the position of a head that has no hint
type Heads = Int[np.ndarray, "steps heads"] | Float[np.ndarray, "steps heads cells"]


class TokenTrack(NamedTuple):
    """The input or the output of a run: a phrase for each of the `steps` that has a token."""

    steps: Sequence[int]
    phrases: Sequence[Phrase]


class StoredSymbols(NamedTuple):
    """All stores, in the order of their steps. A code is an index into `texts`."""

    steps: Int[np.ndarray, " stores"]
    cells: Int[np.ndarray, " stores"]
    codes: Int[np.ndarray, " stores"]
    texts: Sequence[str]

    @staticmethod
    def from_stores(stores: Sequence[tuple[int, int, str]]) -> StoredSymbols:
        """Build the arrays from the step, the cell and the text of each store."""
        texts = sorted({text for _, _, text in stores})
        codes = {text: code for code, text in enumerate(texts)}
        return StoredSymbols(
            np.array([step for step, _, _ in stores], int),
            np.array([cell for _, cell, _ in stores], int),
            np.array([codes[text] for _, _, text in stores], int),
            texts,
        )


class WrittenVectors(NamedTuple):
    """The commands to the write heads. `names` label the components of a cell, if those are known."""

    erase: Float[np.ndarray, "steps writers width"]
    add: Float[np.ndarray, "steps writers width"]
    names: Sequence[Phrase] = ()


class Recording(NamedTuple):
    """One run. `answer` is None if it did not halt. With `only_hints`, it is a file's hints and not a run."""

    problem: Word
    answer: Word | None
    outputs: TokenTrack
    cells: int
    heads: Heads
    writes: StoredSymbols | WrittenVectors
    only_hints: bool = False

    @property
    def inputs(self) -> TokenTrack:
        phrases = [*map(make_symbol_phrase, self.problem), DELIMITER_MARK][: len(self.heads)]
        return TokenTrack(range(len(phrases)), phrases)

    def truncate_steps(self, step_count: int) -> Recording:
        """Return a copy with the heads and the writes of only the first `step_count` steps."""
        writes = self.writes
        if isinstance(writes, StoredSymbols):
            is_included = writes.steps < step_count
            writes = StoredSymbols(
                writes.steps[is_included], writes.cells[is_included], writes.codes[is_included], writes.texts
            )
        else:
            writes = writes._replace(erase=writes.erase[:step_count], add=writes.add[:step_count])
        return self._replace(heads=self.heads[:step_count], writes=writes)


def record_machine(machine: Machine, layout: TapeLayout, task: Task, problem: Word) -> Recording:
    """Record the run of `machine`, soft or rounded, on `problem`."""
    names = list_head_names(layout.pair_count)
    cells = layout.count_cells(task, len(problem))
    answer_step = get_answer_start(task, len(problem))
    tape = machine.processor
    values_per_step = len(names) * (tape.width if isinstance(tape, RoundedTape) else cells)
    outcome, trace = record_run(machine, task, problem, (*names, "erase", "add"), values_per_step)
    emitted = np.asarray(outcome.emitted[: outcome.steps])
    return Recording(
        problem,
        answer=layout.timeline.answer(task, problem, emitted) if outcome.halted else None,
        outputs=_build_output_track(layout, enumerate(emitted[answer_step:].tolist(), answer_step)),
        cells=cells,
        heads=np.stack([trace[name] for name in names], axis=1),
        writes=WrittenVectors(np.asarray(trace["erase"]), np.asarray(trace["add"])),
    )


def record_rules(
    layout: TapeLayout, task: Task, get_rule: Callable[[TransitionKey], Rule], problem: Word
) -> Recording:
    """Record a rounded discrete NTM, from the same rules that `RuleTable` runs."""
    timeline = layout.timeline
    answer_step = get_answer_start(task, len(problem))
    format_value = cache(format_symbol_value)
    token_ids = encode_input(layout, problem)
    tape: DiscreteTape[Hashable] = layout.create_tape(task, len(problem))
    values = tape.read_cells()
    state = INITIAL_STATE
    answer = None
    positions = array("i")
    stores: list[tuple[int, int, str]] = []
    output_ids: dict[int, int] = {}  # by step
    inputs = islice(
        chain(token_ids, repeat(token_ids[-1])), min(evaluate_step_limit(task, len(problem)), sys.maxsize)
    )
    for step, token_id in enumerate(inputs):
        action, state = get_rule((state, Observation(token_id, values)))
        values = tape.take_step(action.shifts, action.stored)
        positions.extend(tape.heads)
        for head, value in enumerate(action.stored, layout.pair_count):
            if value is not None:
                stores.append((step, tape.heads[head], format_value(value)))
        if step >= answer_step and action.token_id != timeline.wait:
            if action.token_id == timeline.end:
                answer = tuple(map(timeline.outputs.symbols.__getitem__, output_ids.values()))
            output_ids[step] = action.token_id
        if answer is not None:
            break
    outputs = _build_output_track(layout, output_ids.items())
    heads = np.reshape(positions, (-1, len(tape.heads)))
    return Recording(problem, answer, outputs, len(tape.cells), heads, StoredSymbols.from_stores(stores))


def record_teacher(layout: TapeLayout, task: Task, teacher: Teacher, problem: Word) -> Recording:
    """Run the teacher by its table if that is small. Otherwise, and to report an error, run it in CPython."""
    with suppress(UnsupportedError, UserError):
        table = TeacherTable(layout, task, teacher, _MAX_TABLE_KEYS)
        return _record_steps(table.layout, task, make_table_teacher(table, task, problem, []), problem)
    return retry_with_more_heads(layout, lambda widened: _record_steps(widened, task, teacher, problem))


def _record_steps(layout: TapeLayout, task: Task, teacher: Teacher, problem: Word) -> Recording:
    stores: list[tuple[int, int, str]] = []
    step_index = 0

    def record_stores(_: FrameType, step: TapeStep) -> None:
        nonlocal step_index
        for writer, value in enumerate(step.stored, layout.pair_count):
            if value is not None:
                stores.append(
                    (step_index, step.heads[writer], format_symbol_value(value))
                )  # formatted at once, since it may be mutated
        step_index += 1

    steps, _ = run_teacher(layout, task, teacher, problem, record_stores)
    output_steps = [index for index, step in enumerate(steps) if step.emitted is not None]
    answer = extract_answer(steps)
    outputs = TokenTrack([*output_steps, len(steps) - 1], [*map(make_symbol_phrase, answer), END_MARK])
    heads = np.array([step.heads for step in steps])
    return Recording(
        problem,
        answer,
        outputs,
        layout.count_cells(task, len(problem)),
        heads,
        StoredSymbols.from_stores(stores),
    )


def record_hints(layout: TapeLayout, task: Task, case: Case, subtrace: Subtrace) -> Recording | None:
    """Return a recording of only the hints in `subtrace`, or None if no head has a hint."""
    names = list_head_names(layout.pair_count)
    hints_by_channel = {
        name: sorted(zip(hints.steps.tolist(), hints.values.tolist(), strict=True))
        for name, hints in subtrace.channels.items()
    }
    if not any(map(hints_by_channel.get, names)):
        return None
    last_step = max(int(hints.steps.max(initial=0)) for hints in subtrace.channels.values())
    length = len(case.problem)
    heads = np.full(
        (max(get_answer_start(task, length) + len(case.answer), last_step) + 1, len(names)), NO_HINT
    )
    for head, name in enumerate(names):
        for step, cell in hints_by_channel.get(name, ()):
            heads[step, head] = cell
    stores = [
        (step, cell, str(layout.alphabet.symbols[code]))
        for step, (cell, code) in hints_by_channel.get("tape", ())
    ]
    outputs = _build_output_track(layout, dict(hints_by_channel.get("output", ())).items())
    return Recording(
        *case,
        outputs,
        layout.count_cells(task, length),
        heads,
        StoredSymbols.from_stores(stores),
        only_hints=True,
    )


def _build_output_track(layout: TapeLayout, token_ids: Iterable[tuple[int, int]]) -> TokenTrack:
    """Build the track from pairs of a step and an output token id. It omits the waits."""
    phrases = [*map(make_symbol_phrase, layout.timeline.outputs.symbols), END_MARK]
    wait = layout.timeline.wait
    emitted = {step: phrases[token_id] for step, token_id in token_ids if token_id != wait}
    return TokenTrack(list(emitted), list(emitted.values()))
