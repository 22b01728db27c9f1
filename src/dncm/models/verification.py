"""`extract` and `verify`: converting a model to a program, and proving it correct."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import equinox as eqx
import jax
from jaxtyping import PyTree

from dncm.automata.check_certificate import FORMAT
from dncm.core.errors import DidNotHalt, InexactProgram, UnknownSymbolError, UserError, format_ranges
from dncm.core.protocols import Extractable, ProofAttempt, Provable, get_machine_method
from dncm.core.symbols import Word
from dncm.core.task import Task
from dncm.core.types import Json
from dncm.datasets.batches.base import draw_evaluation_cases
from dncm.models.counterexamples import SEED, search_for_counterexample
from dncm.models.model import Model, check_model
from dncm.models.runner import Prediction, Runner
from dncm.runtime.devices import copy_to_cpu, select_device
from dncm.runtime.user_code import convert_user_errors, watch_for_stalls

_VERDICTS_BEST_TO_WORST = ("proved", "equivalent", "checked", "refuted")


class _VerificationFields(NamedTuple):
    verdict: Literal["proved", "equivalent", "checked", "refuted"]
    claim: str
    counterexample: str | None = None


class Verification(_VerificationFields):
    """The result of `verify`. It unpacks as a tuple of the first three attributes.

    Attributes:
        verdict: "proved", "equivalent", "checked" or "refuted".
        claim: The exact statement that was established, and its assumptions.
        counterexample: For "refuted", the problem that the model answers wrongly. Otherwise None.
        assumptions: The sentences of `claim` that state its unproved assumptions.
        certificate: The proof in a form that another program can check: JSON data for "equivalent", and
            SMT-LIB text for "proved". It is None without a proof.
    """

    assumptions: Sequence[str] = ()
    certificate: Mapping[str, Json] | str | None = None

    def __str__(self) -> str:
        return f"{self.verdict}: {self.claim}"


def extract(model: Model, *, allow_inexact: bool = False) -> str:
    """Return the source of a standalone Python program that gives the answers of the rounded `model`.

    The program's behaviour is derived from the weights alone. Generated problems only determine the order of
    its parts. For a machine with real-valued memory the program is an approximation, and its docstring says
    so. The machine must be `Extractable`.

    Args:
        model: A model from `train` or `load`.
        allow_inexact: Return an approximation even if it disagrees with the model on sampled problems.

    Raises:
        InexactProgram: The program disagrees with the model, and `allow_inexact` is false.
    """
    if not isinstance(check_model(model).machine, Extractable):
        raise UserError(
            f"The machine {model.machine.name} cannot be written as a program. Look at it with `show`."
        )
    try:
        return get_machine_method(model.machine, "extract")(*get_task_and_samples(model))
    except InexactProgram as error:
        if allow_inexact:
            return error.source
        raise


def get_task_and_samples(model: Model) -> tuple[Task, Iterator[Word]]:
    """Return the model's task with its step limit applied, and sample problems of the training sizes."""
    task = model.task.members()[0]
    generated = (
        case for size in model.settings.sizes for case in draw_evaluation_cases(task, size, 100, SEED)
    )
    stored = model.kept.count_rows() if model.kept else ()
    problems = (case.problem for case in (generated if task.generates else stored))
    return model.runner(soft=False, task=task).limited_task, problems


def verify(model: Model, *, program: str | None = None) -> Verification:
    """Search for a problem that the rounded model answers wrongly, and then try a proof for all sizes.

    It runs on the CPU in float32, whichever devices are available to JAX.

    Args:
        model: A model from `train` or `load`.
        program: The only program to verify, which may be a frozen one. Without it, a model that was trained
            on several tasks gets the worst of their verdicts.

    Returns:
        A named tuple of the `verdict`, the exact `claim`, and any `counterexample`. The verdict is "proved"
        for a proof against the task's postcondition, "equivalent" for a proof that the model does what its
        teacher does, "refuted" if there is a counterexample, and otherwise "checked".
    """
    members = check_model(model).task.members() if program is None else [model.task.select(program)]
    with watch_for_stalls(), select_device(False), jax.enable_x64(False):
        model = replace(model, machine=jax.tree.map(_narrow_to_float32, copy_to_cpu(model.machine)))
        if len(members) == 1:
            return _verify_task(model, members[0])
        return _combine_results({next(iter(task.programs())): _verify_task(model, task) for task in members})


def _narrow_to_float32(leaf: PyTree) -> PyTree:
    """Convert a float64 array to float32. Weights that are loaded in JAX's 64-bit mode are float64."""
    return leaf.astype("float32") if eqx.is_array(leaf) and leaf.dtype == "float64" else leaf


def _combine_results(results: Mapping[str, Verification]) -> Verification:
    """Return the worst of the `results` by program name, with the claims and assumptions of all."""
    worst = max(results.values(), key=lambda result: _VERDICTS_BEST_TO_WORST.index(result.verdict))
    claims = textwrap.indent("\n".join(f"{name} is {result}" for name, result in results.items()), "  ")
    combined = worst._replace(claim=f"That is the worst verdict of its programs.\n{claims}")
    combined.assumptions = [
        f"{name}: {text}" for name, result in results.items() for text in result.assumptions
    ]
    if all(isinstance(result.certificate, Mapping) for result in results.values()):
        programs = {name: result.certificate for name, result in results.items()}
        combined.certificate = {"format": FORMAT, "programs": programs}
    return combined


def _verify_task(model: Model, task: Task) -> Verification:
    runner = model.runner(soft=False, task=task)
    passed, counterexample, notes = search_for_counterexample(model, runner)
    if counterexample:
        return _create_refutation(runner, counterexample)
    attempt = ProofAttempt("checked", f"the machine {model.machine.name} has no prover")
    if isinstance(model.machine, Provable):
        with convert_user_errors(f"Proving {task.name}"):
            attempt = model.machine.prove(runner.limited_task, passed)
            attempt = attempt if isinstance(attempt, ProofAttempt) else ProofAttempt(*attempt)
    case_count = sum(map(len, passed.by_size.values()))
    size_ranges = format_ranges(passed.by_size)
    summary = f"The {runner.mode} model is right on {case_count:,} problems of sizes {size_ranges}"
    if not task.generates:
        summary += ", all from its file"
    summary += f", and on {len(passed.unusual):,} more that `validate` accepts." if passed.unusual else "."
    assumptions = [*attempt.assumptions, _describe_assumptions(runner)]
    if attempt.verdict == "checked":
        lines = [f"{summary} It is not proved: {attempt.statement.rstrip('.')}."]
    else:
        lines = [attempt.statement, summary]
        if task.validate is Task.validate:
            assumptions.insert(
                -1, "The task has no `validate`, so a valid problem is one that its generator can make."
            )
    result = Verification(attempt.verdict, "\n".join([*lines, *notes, *assumptions]))
    result.assumptions = assumptions
    result.certificate = attempt.certificate
    return result


def _create_refutation(runner: Runner, prediction: Prediction) -> Verification:
    format_text = runner.task.notation.spell
    source = "specification" if runner.task.generates else "file"
    problem, expected = map(format_text, prediction.case)
    if prediction.answer is None:
        outcome = "passes its step limit" if prediction.is_stopped else "gives no answer"
    else:
        outcome = f'answers "{format_text(prediction.answer)}"'
    claim = f'On the valid problem "{problem}" the model {outcome}. The {source} says "{expected}".'
    if prediction.answer is None:
        try:
            runner.solve_problem(prediction.case.problem)
        except (DidNotHalt, UnknownSymbolError) as error:  # its message says which limit was reached
            claim += f"\n{error}"
    result = Verification("refuted", f"{claim}\n{_describe_assumptions(runner)}", problem)
    result.assumptions = [_describe_assumptions(runner)]
    return result


def _describe_assumptions(runner: Runner) -> str:
    arrays = filter(eqx.is_inexact_array, jax.tree.leaves(runner.machine))
    limit_text = str(runner.step_limit)
    dtypes = sorted({str(array.dtype) for array in arrays})
    limit = f"a step limit of {limit_text} at length n" if limit_text else "its machine's step limit"
    return f"This assumes {' and '.join(dtypes)} arithmetic, and {limit}."
