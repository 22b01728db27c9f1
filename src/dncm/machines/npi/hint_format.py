"""The `calls` of an example file: the first program's name, then every decision in order."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from dncm.core.errors import DidNotHalt, UserError, brief, unknown_name
from dncm.core.symbols import Word
from dncm.core.task import Case, Teacher
from dncm.machines.npi.calls import ARGUMENT_COUNT, RETURN, Call, Decision, Observation
from dncm.machines.npi.interpreter import Interpreter
from dncm.machines.npi.reference import ExactNPI, TeacherPolicy
from dncm.machines.npi.task import ProgramTask


def make_trace_writer(
    task: ProgramTask, teacher: Teacher, program_names: Sequence[str]
) -> Callable[[Word], tuple[Word, list[str]]]:
    """Return a function that maps a problem to the teacher's answer and its formatted calls."""
    if task.environment.picture_side:
        raise UserError(
            f"{task.name} has image observations, which an example file cannot store. Export another task."
        )
    interpreter = Interpreter(task, TeacherPolicy(teacher, task.environment, program_names))
    format_decision = cache(str)

    def write_trace(problem: Word) -> tuple[Word, list[str]]:
        calls = [task.slots[0]]
        environment = task.start(problem)
        interpreter.run(environment, len(problem), lambda decision: calls.append(format_decision(decision)))
        return environment.answer(), calls

    return write_trace


class _ReplayPolicy:
    """A policy that reads its decisions from `calls`, which the caller replaces for each trace."""

    initial_state = None

    def __init__(self, program_names: Sequence[str]) -> None:
        self._program_names = program_names
        self._parse_cached = cache(self._parse_decision)
        self.calls: Sequence[str] = ()
        self.index = 0

    def __call__(self, call: Call, policy_state: None, observation: Observation) -> tuple[Decision, None]:
        return self._peek_decision(), None

    def consume_decision(self, decision: Decision) -> None:
        """Check `decision` against the current call of the trace, and advance to the next.

        The interpreter caches decisions from earlier traces, so the two can differ.
        """
        if decision != self._peek_decision():
            raise UserError(
                f"Call {self.index + 1}, {brief(self.calls[self.index])}, contradicts an earlier one: "
                f"after the same observations, that was {str(decision)!r}."
            )
        self.index += 1

    def _peek_decision(self) -> Decision:
        if self.index == len(self.calls):
            raise UserError("The calls end before the first program returns.")
        return self._parse_cached(self.calls[self.index])

    def _parse_decision(self, text: str) -> Decision:
        if text == str(RETURN):
            return RETURN
        if not (match := re.fullmatch(rf"(tail )?call (\S+)((?: [0-9]){{0,{ARGUMENT_COUNT}}})", text)):
            raise UserError(
                f"Cannot read the call {brief(text)}. Write 'call ACT 2 4 1', 'tail call ADD' or 'return'."
            )
        if match[2] not in self._program_names:
            raise unknown_name("program", match[2], self._program_names)
        arguments = (*map(int, match[3].split()), *[0] * ARGUMENT_COUNT)[:ARGUMENT_COUNT]
        return Decision(Call(match[2], arguments), bool(match[1]))


def build_teacher_from_traces(
    task: ProgramTask,
    program_names: Sequence[str],
    traces: Iterable[tuple[int, Case, Sequence[str]]],
    report_error: Callable[[int, str], None],
) -> Teacher:
    """Return a teacher that repeats the decisions in `traces`.

    Each trace is replayed on the task's environment to recover its observations.

    Args:
        task: The task whose problems the traces solve.
        program_names: The programs that a trace may call.
        traces: For each example, its line number, its case and its formatted calls.
        report_error: Called with the line number and the message for each invalid trace.
    """
    replay = _ReplayPolicy(program_names)
    interpreter = Interpreter(task, replay)
    for line_number, (problem, expected), calls in traces:
        replay.calls = calls
        replay.index = 1
        try:
            if calls[0] != task.slots[0]:
                raise UserError(f"The calls start with {brief(calls[0])}. Start them with {task.slots[0]!r}.")
            answer = interpreter.run(task.start(problem), len(problem), replay.consume_decision).answer()
            if replay.index < len(calls):
                raise UserError(f"Call {replay.index + 1} is past the end: the first program has returned.")
            if answer != expected:
                formatted_answer = brief(task.notation.spell(answer))
                raise UserError(f"The calls give {formatted_answer}, which is not the output.")
        except (UserError, DidNotHalt) as error:
            report_error(line_number, str(error))

    def replay_program(npi: ExactNPI) -> None:
        node = interpreter.get_root(Call(npi.program, npi.arguments))
        while call := (node := node.children[tuple(npi.seen)]).decision.call:
            (npi.tail_call if node.decision.returns else npi.call)(call.program, *call.arguments)

    return replay_program
