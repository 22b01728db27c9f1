"""Proving that a discrete NTM does what its teacher does. docs/explanation/soundness.md has the argument."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice, product
from typing import Protocol

from dncm.automata.check_certificate import check_certificate
from dncm.automata.product import Difference
from dncm.automata.rules import Rule, TransitionKey
from dncm.core.errors import UserError, brief, format_ranges
from dncm.core.large_problems import Coverage, get_step_budget, iterate_large_problems
from dncm.core.protocols import MIN_RELIABLE_MARGIN, Evidence, ProofAttempt
from dncm.core.symbols import Word
from dncm.core.task import Task, Teacher
from dncm.machines.ntm.discrete.table import RuleTable
from dncm.machines.ntm.reference import extract_answer, run_teacher
from dncm.machines.ntm.steps import Action, Observation, format_step_call
from dncm.machines.ntm.tape import TapeLayout
from dncm.machines.ntm.verification.comparison import Comparison, build_certificate, compare_with_teacher
from dncm.machines.ntm.verification.replay import find_disagreement
from dncm.machines.ntm.verification.teacher_table import TeacherTable
from dncm.teachers.states import StateLimitError
from dncm.teachers.values import UnsupportedError

_MAX_TEACHER_STEPS = 500_000  # in total, on the problems that the search for a counterexample ran
_MAX_SUGGESTED_WORDS = 20_000


class DiscreteModel(Protocol):
    """The part of `DiscreteNTM` that a proof uses."""

    @property
    def layout(self) -> TapeLayout: ...

    def make_rule_reader(self) -> Callable[[TransitionKey], Rule]: ...

    def compute_min_margin(self, keys: Iterable[TransitionKey]) -> float: ...


def prove_equivalence(model: DiscreteModel, task: Task, passed: Evidence) -> ProofAttempt:
    """Try to prove `model` equivalent to each teacher of `task`. Return the first proof, or first failure."""
    attempts = []
    for name, teacher in task.teachers_of(type(model)).items():
        label = "its teacher" if name == "default" else f"the teacher {name!r}"
        try:
            attempts.append(_prove_for_teacher(model, task, label, teacher, passed))
        except UnsupportedError as error:
            attempts.append(ProofAttempt("checked", f"{label} cannot be compiled. {error}"))
        if attempts[-1].verdict != "checked":
            return attempts[-1]
    return (
        attempts[0]
        if attempts
        else ProofAttempt("checked", "the task has no teacher to compare the model with")
    )


def _prove_for_teacher(
    model: DiscreteModel, task: Task, name: str, teacher: Teacher, passed: Evidence
) -> ProofAttempt:
    table = TeacherTable(model.layout, task, teacher)
    if table.layout.pair_count != model.layout.pair_count:
        return ProofAttempt(
            "checked", f"{name} can drive {table.layout.pair_count} pairs of heads, and the model has fewer"
        )
    try:
        comparison = compare_with_teacher(table, model.make_rule_reader())
    except StateLimitError:
        return ProofAttempt("checked", "the model has too many states to compare")
    if comparison.differences:
        return ProofAttempt("checked", _describe_difference(table, name, comparison.differences))
    if not comparison.agreed:
        return ProofAttempt("checked", f"{name} takes no step without an error")
    if not (margin := model.compute_min_margin(comparison.agreed)) > MIN_RELIABLE_MARGIN:
        return ProofAttempt("checked", f"a decision is won by only {margin:.2g} in the logits")
    if key := find_disagreement(table):
        table.interpreter.constants.check_unchanged()
        row = table.rows.get(key)
        word = _get_input(table, (*table.paths[key[0]], key[1]))
        outcome = f"a step in line {row.line}" if row else table.errors[key]
        location = f"after the input {brief(word)}, where the table has {outcome}"
        return ProofAttempt("checked", f"{name} and its compiled table differ {location}")
    try:
        sizes = _test_teacher(table, task, passed)
        assumptions = _test_failures(table, task, comparison, passed)
    except UserError as error:
        return ProofAttempt("checked", f"{name} fails on a valid problem. {error}")
    table.interpreter.constants.check_unchanged()
    certificate = build_certificate(table, comparison)
    check_certificate(certificate)
    return ProofAttempt(
        "equivalent",
        f"At every length and on a ring of any size, the model makes the moves, the stores and the output of "
        f"{name}, step for step. All {len(comparison.agreed):,} situations that it can meet were compared, "
        f"and the closest decision is won by {margin:.3g} in the logits.",
        assumptions=[
            f"Tested, not proved: the teacher gives the specification's answer on {len(sizes):,} problems of "
            f"sizes {format_ranges(sorted(set(sizes)))}. Nor is it proved to end within the step limit.",
            *assumptions,
            *table.interpreter.constants.list_assumptions(),
        ],
        certificate=certificate,
    )


def _test_teacher(table: TeacherTable, task: Task, passed: Evidence) -> list[int]:
    """Run the teacher in CPython and by its table at every searched size. Return each problem's size."""
    sizes = []
    runner = RuleTable(task, table.layout, table.get_rule)
    for size, cases in [*passed.by_size.items(), (None, passed.unusual)]:
        remaining_steps = _MAX_TEACHER_STEPS // len(passed.by_size)
        for case in cases[::-1] if size is not None else cases:
            steps, _ = run_teacher(table.layout, task, table.teacher, case.problem)
            if (answer := extract_answer(steps)) != case.answer:
                raise UserError(f"On {brief(case.problem)} it answers {brief(answer)}")
            if runner.run_problem(case.problem, len(steps))[:2] != (answer, len(steps)):
                table.interpreter.constants.check_unchanged()
                raise UserError(f"On {brief(case.problem)} it does not do what its compiled table does")
            sizes += [] if size is None else [size]
            if (remaining_steps := remaining_steps - len(steps)) < 0:
                break
    return sizes


def _test_failures(table: TeacherTable, task: Task, comparison: Comparison, passed: Evidence) -> list[str]:
    """Raise `UserError` if a valid problem reaches a key that the proof excludes.

    Returns:
        The remaining assumptions about the teacher's errors.
    """
    if not (comparison.excluded or table.states.dropped):
        return []

    def get_rule(key: TransitionKey) -> Rule | None:
        if cause := table.errors.get((key[0][1], key[1])):
            raise UserError(f"On {brief(problem)}, of {len(problem):,} symbols, it ends in {cause}")
        return table.get_rule(key)

    runner = RuleTable(task, table.layout, get_rule, covered_keys=())
    for problem in _suggest_problems(table, task, comparison.excluded):
        runner.run_problem(problem, get_step_budget(problem))
    coverage = Coverage(passed)
    for size, problems in iterate_large_problems(task, passed):
        for problem in problems:
            is_complete = runner.run_problem(problem, get_step_budget(problem))[0] is not None
            if table.states.dropped and is_complete:  # the table does not compute those variables
                run_teacher(table.layout, task, table.teacher, problem)
            coverage.record_run(size, is_complete=is_complete)
    assumptions = []
    if causes := list(dict.fromkeys(table.errors[key] for key in comparison.excluded)):
        assumptions.append(
            f"Tested, not proved: no valid problem meets the {len(comparison.excluded):,} situations in "
            f"which the teacher fails ({'; '.join(causes[:3])}), {coverage}."
        )
    if names := " and ".join(map(str, table.states.dropped)):
        assumptions.append(
            f"Tested, not proved: computing or printing {names}, on which no step depends, raises no "
            f"error, {coverage}."
        )
    return assumptions


def _suggest_problems(table: TeacherTable, task: Task, keys: list[tuple[int, Observation]]) -> Iterator[Word]:
    """Yield the inputs on the paths to `keys`, and their extensions, that the task's `validate` accepts."""
    if task.validate is Task.validate:  # then only the generator's problems are valid
        return
    prefixes = list(
        dict.fromkeys(_get_input(table, (*table.paths[state], observation)) for state, observation in keys)
    )
    symbols = table.layout.timeline.inputs.symbols
    suffixes = (suffix for length in range(12) for suffix in product(symbols, repeat=length))
    words = (prefix + suffix for suffix in suffixes for prefix in prefixes)
    for word in islice(words, _MAX_SUGGESTED_WORDS if prefixes else 0):
        with suppress(UserError):
            yield task.read(word)


def _get_input(table: TeacherTable, path: tuple[Observation, ...]) -> Word:
    """Return the input symbols among the observations of `path`."""
    symbols = table.layout.timeline.inputs.symbols
    return tuple(symbols[observation.token_id] for observation in path if observation.token_id < len(symbols))


def _describe_difference(
    table: TeacherTable, name: str, differences: list[Difference[Observation, Action]]
) -> str:
    path, (action, _, line), actual = differences[0]
    location = f" in line {line}" if line else ""
    read_values = ", ".join(map(repr, table.export_cell_values(path[-1].values)))
    expected = format_step_call(table.layout, action._replace(stored=table.export_cell_values(action.stored)))
    return (
        f"it differs from {name} on {len(differences):,} paths, which may or may not occur. One is at step "
        f"{len(path) - 1}, after the input {brief(list(_get_input(table, path)))}: reading {read_values}, "
        f"the teacher does {expected}{location}, and the model {format_step_call(table.layout, actual)}. "
        "Imitation with no limit on its traces trains on such paths too"
    )
