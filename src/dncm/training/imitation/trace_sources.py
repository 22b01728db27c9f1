"""The sources of problems and traces for imitation: a task with its teacher, or an example file."""

from collections.abc import Hashable, Iterable
from typing import Protocol, cast

import numpy as np

from dncm.automata.rules import TracedProblem
from dncm.automata.state_merging import ImitationError, TraceConflictError
from dncm.core.errors import UserError, brief
from dncm.core.task import Case, Task, check_teacher
from dncm.datasets.batches.base import Stream, draw_fixed_cases
from dncm.datasets.files.dataset import Dataset
from dncm.machines.imitable import CompiledTeacher, Imitable
from dncm.runs.spec import RunSpec
from dncm.runtime.user_code import make_user_error

_INITIAL_PROBLEMS_PER_SIZE = 24  # each later draw doubles the total
_MAX_PROBLEM_COUNT = 120_000


class TraceSource(Protocol):
    """Supplies problems, and their traces on request.

    Attributes:
        cases: The distinct cases so far, shortest first.
        draw_count: The number of cases drawn, with repetitions.
        pair_count: The number of pairs of heads that the traces so far use.
        table: The compiled teacher, if there is one.
        compile_error: Why the teacher could not be compiled, or "".
    """

    cases: list[Case]
    draw_count: int
    pair_count: int
    table: CompiledTeacher | None
    compile_error: str

    def draw_cases(self) -> list[Case] | None:
        """Extend `cases` and return the new ones, or return None if the source is exhausted."""

    def trace_case(self, case: Case) -> TracedProblem:
        """Return the trace of `case`."""

    def create_conflict_error(self, conflict: TraceConflictError) -> UserError:
        """Return the error that locates the two traces of `conflict`."""


def initialize_imitable(spec: RunSpec, copies: int = 1) -> Imitable[CompiledTeacher]:
    """Return the untrained machine of `spec`, which is discrete. Memory must hold `copies` of its weights."""
    return cast(Imitable[CompiledTeacher], spec.initialize_machine(copies=copies))


class TeacherTraces:
    """Draws problems on demand, and runs the teacher only on those whose trace is requested."""

    def __init__(self, spec: RunSpec, machine: Imitable[CompiledTeacher]) -> None:
        self._task = spec.task
        self._settings = spec.settings
        self._machine = machine
        self.teacher = spec.task.teachers_of(spec.machine)[str(spec.settings.teacher)]
        self.cases: list[Case] = []
        self.draw_count = 0
        self.pair_count = machine.pair_count
        self.table: CompiledTeacher | None = None
        self.compile_error = ""
        try:
            self.table = machine.compile_teacher(spec.task, self.teacher)
        except ImitationError as error:
            self.compile_error = str(error)

    def draw_cases(self) -> list[Case] | None:
        """Extend `cases` and return the new ones, or return None if no more will be drawn."""
        task = self._task
        settings = self._settings
        if self.draw_count and (settings.examples or 2 * self.draw_count > _MAX_PROBLEM_COUNT):
            return None
        rng = Stream.PROBLEMS.create_rng(settings.seed, self.draw_count)
        count = self.draw_count // len(settings.sizes) or _INITIAL_PROBLEMS_PER_SIZE
        if settings.examples:
            drawn = draw_fixed_cases(task, settings, settings.examples)
        else:
            drawn = [task.draw(rng, size) for size in settings.sizes for _ in range(count)]
        edge_cases = []
        if not (self.draw_count or settings.examples):
            edge_cases = [case for size in settings.sizes for case in task.extremes(size, count)]
        known_cases = set(self.cases)
        self.draw_count += len(drawn)
        new_cases = [
            task.valid(case, self._machine.limits.training)
            for case in dict.fromkeys(drawn + edge_cases)
            if case not in known_cases
        ]
        self.cases = _sort_by_length(self.cases + new_cases)
        return _sort_by_length(new_cases)

    def trace_case(self, case: Case) -> TracedProblem:
        answer, trace, pair_count = self._machine.trace_teacher(
            self._task, self.teacher, case.problem, self.pair_count, self.table
        )
        check_teacher(self._task, self.teacher, case, answer)
        self.pair_count = pair_count
        return trace

    def create_conflict_error(self, conflict: TraceConflictError) -> UserError:
        descriptions = []
        for trace in conflict.traces:
            step = trace.transitions[conflict.step]
            location = f" in line {step.line}" if step.line else ""
            descriptions.append(
                f"{self._machine.format_action(step.action)}{location} on {brief(trace.problem)}"
            )
        first, second = descriptions
        return make_user_error(
            self.teacher,
            f"At step {conflict.step} the teacher does {first}, but {second}, though the controller has "
            "seen the same on both so far. Let it decide only by `symbol`, `at_delimiter` and `value`.",
        )


class FileTraces:
    """Supplies the rows of a file whose hints are full traces. The constructor validates all of them."""

    def __init__(self, dataset: Dataset, task: Task, machine: Imitable[CompiledTeacher]) -> None:
        self._examples = dataset.examples
        self._task = task
        self._machine = machine
        self.draw_count = 0
        self.pair_count = machine.pair_count
        self.table: CompiledTeacher | None = None
        self.compile_error = ""
        examples = dataset.examples
        self._parsed_hints: list[tuple[str, Hashable]] = []
        for code, (channel, value) in enumerate(examples.distinct_hints):
            try:
                self._parsed_hints.append((channel, machine.read_hint(channel, value)))
            except UserError as error:
                row = (
                    int(np.searchsorted(examples.hint_offsets, np.argmax(examples.codes == code), "right"))
                    - 1
                )
                examples.errors.add_error(examples.lines[row], str(error))
        examples.errors.raise_if_errors()
        hinted_rows = np.flatnonzero(dataset.is_hinted).tolist()
        for row in hinted_rows:
            try:
                machine.count_trace_steps(task, examples.cases[row], self._iterate_hints(row))
            except UserError as error:
                examples.errors.add_error(examples.lines[row], str(error))
        examples.errors.raise_if_errors()
        self._rows = {examples.cases[row]: row for row in hinted_rows}
        self.cases = _sort_by_length(self._rows)
        if not self.cases:
            raise UserError(f"{examples.name} has no hints. Drop --hints.")

    def draw_cases(self) -> list[Case] | None:
        is_first = not self.draw_count
        self.draw_count = len(self.cases)
        return self.cases if is_first else None

    def trace_case(self, case: Case) -> TracedProblem:
        return self._machine.parse_trace(self._task, case, self._iterate_hints(self._rows[case]))

    def _iterate_hints(self, row: int) -> Iterable[tuple[int, tuple[str, Hashable]]]:
        span = slice(*self._examples.hint_offsets[row : row + 2])
        parsed_hints = map(self._parsed_hints.__getitem__, self._examples.codes[span].tolist())
        return zip(self._examples.steps[span].tolist(), parsed_hints, strict=True)

    def create_conflict_error(self, conflict: TraceConflictError) -> UserError:
        lines = {case.problem: self._examples.lines[row] for case, row in self._rows.items()}
        first, second = (
            f"{self._examples.errors.unit} {lines[trace.problem]} does "
            f"{self._machine.format_action(trace.transitions[conflict.step].action)}"
            for trace in conflict.traces
        )
        return UserError(
            f"{self._examples.name}: At step {conflict.step}, {first} and {second}, though the controller "
            "has seen the same in both so far. Correct one of them."
        )


def _sort_by_length(cases: Iterable[Case]) -> list[Case]:
    return sorted(cases, key=lambda case: len(case.problem))
