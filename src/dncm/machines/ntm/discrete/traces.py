"""Traces for imitation: from a teacher in CPython, from a compiled teacher, or from a list of actions."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from itertools import chain, repeat
from types import FrameType

from dncm.automata.rules import TracedProblem, Transition
from dncm.automata.variables import Variables
from dncm.core.errors import UserError
from dncm.core.symbols import Word
from dncm.core.task import Task, Teacher
from dncm.machines.ntm.reference import ExactNTM, TapeStep, encode_answer, extract_answer, run_teacher
from dncm.machines.ntm.steps import Action, Observation, encode_input, to_step_arguments
from dncm.machines.ntm.tape import MOVES, DiscreteTape, TapeLayout
from dncm.machines.ntm.verification.teacher_table import TeacherTable
from dncm.runtime.user_code import call_user_code
from dncm.teachers.frames import read_live_variables, to_hashable


def trace_in_cpython(
    layout: TapeLayout, task: Task, teacher: Teacher, problem: Word, with_variables: bool
) -> tuple[Word, TracedProblem]:
    """Run `teacher` on `problem`, and return its answer and its trace."""
    frames: list[tuple[Variables, int]] = []
    stored: list[tuple[Hashable, ...]] = []

    def record_step(frame: FrameType, step: TapeStep) -> None:
        stored.append(
            tuple(map(to_hashable, step.stored))
        )  # copied at once, since the teacher may mutate a list
        frames.append(
            (read_live_variables(frame, call_user_code.__code__) if with_variables else (), frame.f_lineno)
        )

    steps, _ = run_teacher(layout, task, teacher, problem, record_step)
    answer = extract_answer(steps)
    token_ids = iter(encode_answer(layout.timeline, teacher, answer))
    actions = [
        Action(
            tuple(map(MOVES.index, step.moves)),
            values,
            layout.timeline.wait if step.emitted is None and step is not steps[-1] else next(token_ids),
        )
        for step, values in zip(steps, [*stored, steps[-1].stored], strict=True)
    ]
    return answer, replay_actions(layout, task, problem, actions, [*frames, ((), 0)])


def replay_actions(
    layout: TapeLayout,
    task: Task,
    problem: Word,
    actions: Sequence[Action],
    frames: Sequence[tuple[Variables, int]],
) -> TracedProblem:
    """Execute `actions` to compute each step's observation. `frames` has each step's variables and line."""
    tape: DiscreteTape[Hashable] = layout.create_tape(task, len(problem))
    token_ids = layout.timeline.shown(task, problem, len(actions)).sign.tolist()
    values = tape.read_cells()
    transitions = []
    for token_id, action, (variables, line) in zip(token_ids, actions, frames, strict=True):
        transitions.append(
            Transition(Observation(token_id, values), action, variables, action.signature, line)
        )
        values = tape.take_step(action.shifts, action.stored)
    return TracedProblem(problem, transitions)


def trace_table(
    table: TeacherTable, task: Task, problem: Word, with_variables: bool
) -> tuple[Word, TracedProblem] | None:
    """Return the compiled teacher's answer and trace, or None if it fails. `trace_in_cpython` raises why."""
    transitions: list[Transition] = []
    with suppress(UserError):
        steps, _ = run_teacher(
            table.layout, task, make_table_teacher(table, task, problem, transitions), problem
        )
        if not with_variables:
            transitions = [transition._replace(variables=()) for transition in transitions]
        return extract_answer(steps), TracedProblem(problem, transitions)
    return None


def make_table_teacher(
    table: TeacherTable, task: Task, problem: Word, transitions: list[Transition]
) -> Teacher:
    """Return a teacher that takes the steps of `table` on `problem`, and appends them to `transitions`."""
    layout = table.layout
    token_ids = encode_input(layout, problem)

    def follow_table(machine: ExactNTM) -> None:
        # The table's keys hold the numbers of values, whereas the cells of `machine` hold the values.
        tape: DiscreteTape[Hashable] = layout.create_tape(task, len(problem))
        numbers = tape.read_cells()
        state = 0
        for token_id in chain(token_ids, repeat(token_ids[-1])):
            key = state, Observation(token_id, numbers)
            if (row := table.rows.get(key)) is None:
                raise UserError(f"The teacher ends in {table.errors[key]}.")
            action, state, line = row
            observation = Observation(token_id, table.export_cell_values(numbers))
            model_action = action._replace(stored=table.export_cell_values(action.stored))
            transitions.append(
                Transition(observation, model_action, table.variables[state], action.signature, line)
            )
            if action.token_id == layout.timeline.end:
                return
            teacher_action = action._replace(stored=tuple(map(table.export_value, action.stored)))
            machine.step(**to_step_arguments(layout, teacher_action))
            numbers = tape.take_step(action.shifts, action.stored)

    return follow_table
