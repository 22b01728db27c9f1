"""Running a machine on problems, and comparing its answers with the correct ones."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

import jax
import numpy as np

from dncm.core import limits
from dncm.core.errors import DidNotHalt, UnknownSymbolError, brief
from dncm.core.execution import EXECUTION_BATCH_SIZE, MAX_BATCHED_STEPS, Outcome, execute, execute_batch
from dncm.core.limits import require_memory
from dncm.core.machine import Episode, Machine
from dncm.core.protocols import Interpreted, get_machine_method
from dncm.core.step_limit import RAISE_LIMIT_ADVICE, StepLimit
from dncm.core.symbols import Symbol, Word, as_word
from dncm.core.task import Case, Task
from dncm.runtime.compiled_programs import release_compiled_programs
from dncm.runtime.devices import select_device
from dncm.runtime.user_code import convert_user_errors, make_user_error

_MAX_COMPILED_STEPS = 2**30  # that the step counter of a compiled run can hold


def get_programs(task: Task) -> Mapping[str, Task]:
    """Return the parts of `task` that have their own step limits, by name."""
    return task.programs() or {"all": task}


@dataclass(frozen=True)
class Runner:
    """Runs a machine on problems. It uses the task's alphabets and timeline, but never its specification.

    Attributes:
        task: The task, or one of its programs or splits.
        machine: The machine to run, already rounded unless `soft`.
        soft: Whether `machine` is the differentiable one.
        step_limit: The step limit. It is empty for a machine that enforces its own.
    """

    task: Task
    machine: Machine
    soft: bool
    step_limit: StepLimit
    _setup_lengths: set[int] = field(default_factory=lambda: {32}, compare=False)

    @staticmethod
    def create(task: Task, machine: Machine, soft: bool, stored_limits: Mapping[str, StepLimit]) -> Runner:
        """Return a runner whose step limit covers both `stored_limits` and the machine's default."""
        release_compiled_programs()
        stored_limit = stored_limits.get(next(iter(get_programs(task))), StepLimit())
        limit = stored_limit | machine.default_step_limit(task)
        return Runner(task, machine, soft, limit)

    @cached_property
    def default_step_limit(self) -> StepLimit:
        """The machine's default step limit, without any that was stored or requested."""
        return self.machine.default_step_limit(self.task)

    @cached_property
    def limited_task(self) -> Task:
        """The task with `step_limit` applied."""
        return self.task.limited(self.step_limit) if self.step_limit != StepLimit() else self.task

    @property
    def mode(self) -> str:
        return "soft" if self.soft else "rounded"

    @property
    def limit(self) -> limits.Limit:
        """The maximum problem length in this mode."""
        return self.machine.limits.soft if self.soft else limits.RUN_LENGTH_LIMIT

    def read_problem(self, problem: str | Iterable[Symbol]) -> Word:
        """Parse and validate a user's `problem`."""
        return self.task.read(problem, self.limit)

    def solve_problem(self, problem: Word) -> Word:
        """Return the machine's answer to a validated `problem`, or raise `DidNotHalt`."""
        try:
            with self._prepare_execution():
                return (self._solver or self._execute_in_stages)(problem)
        except DidNotHalt as error:
            raise DidNotHalt(f"{error} {RAISE_LIMIT_ADVICE}") from None

    def predict_batch(self, cases: Sequence[Case]) -> Iterator[Prediction]:
        """Yield the prediction for each of at most `EXECUTION_BATCH_SIZE` cases."""
        problems = [self.read_problem(case.problem) for case in cases]
        with self._prepare_execution():
            batched_answers = self._solve_short_problems(problems)
        for index, (case, problem) in enumerate(zip(cases, problems, strict=True)):
            try:
                yield Prediction(
                    case, batched_answers[index] if index in batched_answers else self.solve_problem(problem)
                )
            except DidNotHalt:
                yield Prediction(case, None)
            except UnknownSymbolError as error:
                yield Prediction(case, None, str(error))

    @contextmanager
    def _prepare_execution(self) -> Iterator[None]:
        """Select the CPU, and attribute any exception to the user's machine or controller."""
        machine = self.machine
        with (
            select_device(False),
            convert_user_errors(f"Running the {machine.name}", type(machine), type(machine.controller)),
        ):
            yield

    @cached_property
    def _solver(self) -> Callable[[Word], Word] | None:
        return self.machine.solver(self.limited_task) if isinstance(self.machine, Interpreted) else None

    def _solve_short_problems(self, problems: Sequence[Word]) -> dict[int, Word | None]:
        """Run `problems` as one batch if they are short and many enough.

        Returns:
            The answers by index, with None for a run that reached its step limit. A run that needs more than
            `MAX_BATCHED_STEPS` steps is omitted.
        """
        if (
            self._solver
            or len(problems) <= EXECUTION_BATCH_SIZE // 4
            or max(map(len, problems)) > MAX_BATCHED_STEPS // 3
        ):
            return {}
        episodes = [self._create_episode(problem, MAX_BATCHED_STEPS) for problem in problems]
        if max(episode.steps for episode in episodes) > MAX_BATCHED_STEPS:
            return {}
        # Pad to the largest setup so far, so that smaller problems reuse the compiled program.
        setups = jax.tree.leaves([episode.setup for episode in episodes])
        self._setup_lengths.update(1 << (len(array) - 1).bit_length() for array in setups if np.ndim(array))
        pairs = enumerate(
            zip(problems, execute_batch(self.machine, episodes, max(self._setup_lengths)), strict=True)
        )
        return {
            index: self._decode_answer(problem, outcome) if outcome.halted else None
            for index, (problem, outcome) in pairs
            if outcome.halted or outcome.steps >= self.step_limit(len(problem))
        }

    def _execute_in_stages(self, problem: Word) -> Word:
        """Run `problem` with a growing step budget, restarting each time, until the machine halts.

        An episode allocates arrays over all its steps, so a large limit is not allocated up front.
        """
        steps = 8 * len(problem) + 4096
        limit = self.step_limit(len(problem))
        while not (outcome := execute(self.machine, self._create_episode(problem, steps))).halted:
            step_count = int(outcome.steps)
            if not steps <= step_count < min(limit, _MAX_COMPILED_STEPS):
                raise DidNotHalt(f"The model did not halt within its limit of {step_count:,} steps.")
            steps = min(8 * step_count, limit, _MAX_COMPILED_STEPS)
            require_memory(16 * steps, partial("A run of {:,} steps".format, steps), "Use a smaller problem.")
        return self._decode_answer(problem, outcome)

    def _create_episode(self, problem: Word, max_steps: int) -> Episode:
        limit = self.step_limit(len(problem))
        task = self.task.limited(min(limit, max_steps)) if limit else self.task
        return get_machine_method(self.machine, "episode")(task, problem)

    def _decode_answer(self, problem: Word, outcome: Outcome) -> Word:
        emitted = np.asarray(outcome.emitted[: outcome.steps])
        return as_word(
            get_machine_method(self.machine, "answer")(self.task, problem, emitted, outcome.state.memory)
        )


class Prediction(NamedTuple):
    """A model's answer to a case."""

    case: Case
    answer: Word | None  # None if the model gave no answer
    error_message: str = ""  # why the machine could not encode the problem

    @property
    def is_stopped(self) -> bool:
        """Whether the run reached its step limit."""
        return self.answer is None and not self.error_message

    @property
    def is_exact(self) -> bool:
        """Whether the answer equals the correct one."""
        return self.answer == self.case.answer

    @property
    def symbol_accuracy(self) -> float:
        """The fraction of positions that match, relative to the longer of the two answers."""
        if self.answer is None or self.is_exact:
            return float(self.is_exact)
        match_count = sum(
            actual == expected for actual, expected in zip(self.answer, self.case.answer, strict=False)
        )
        return match_count / max(len(self.answer), len(self.case.answer))

    @property
    def wrong_symbol_count(self) -> float:
        """The number of wrong symbols. It is infinite if there is no answer, or its length is wrong."""
        if self.answer is None or len(self.answer) != len(self.case.answer):
            return math.inf
        return sum(map(operator.ne, self.answer, self.case.answer, strict=True))


def iterate_predictions(runner: Runner, cases: Iterable[Case]) -> Iterator[Prediction]:
    """Yield the model's prediction for each case, in order. Short problems are run in batches."""
    cases = iter(cases)
    for first in cases:
        group = [
            first,
            *islice(cases, EXECUTION_BATCH_SIZE - 1 if len(first.problem) <= MAX_BATCHED_STEPS else 0),
        ]
        for prediction in runner.predict_batch(group):
            case, answer, _ = prediction
            if answer and answer != case.answer and _has_same_text(answer, case.answer):
                raise make_user_error(
                    runner.task.specification,
                    f"The specification gives {brief(case.answer)} where the model gives {brief(answer)}. "
                    "Use integers in both, or strings in both.",
                )
            yield prediction


def _has_same_text(actual: Word, expected: Word) -> bool:
    return len(actual) == len(expected) and all(
        map(operator.eq, map(str, actual), map(str, expected), strict=True)
    )
