"""Validating a machine during and after training, and advice for a model that fails."""

import copy
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import jax

from dncm.core.errors import UserError, format_percentage
from dncm.core.hints import GIVEN, NO_HINTS
from dncm.core.machine import Machine
from dncm.core.protocols import Evidence, Pooled, get_rounded_machine
from dncm.core.step_limit import RAISE_LIMIT_ADVICE, StepLimit
from dncm.core.task import Case, Task
from dncm.core.training_settings import TrainingSettings
from dncm.datasets.batches.base import Stream, corrupt_answer, draw_fixed_cases
from dncm.datasets.files.conflicts import compute_max_accuracy, find_majority_answers
from dncm.datasets.files.dataset import Dataset
from dncm.models.model import Model, get_required_accuracies
from dncm.models.runner import Prediction, Runner, iterate_predictions

_PROBLEM_COUNT = 400
_INTERPRETER_STEP_BUDGET = 300_000  # per task, for a machine whose every step is a call from Python
_MAX_FITTED_HINT_LOSS = 0.25  # above it, the hints count as not learned
_ACCURACY_TOLERANCE = 0.1  # the smallest difference between two accuracies that advice is based on


class CheckResult(NamedTuple):
    """The validation result of a trained model, which `train` passes to `on_check`.

    Attributes:
        problems: A description of the validation problems.
        rounded: The accuracy of the machine as it runs by default.
        soft: The accuracy of the differentiable machine. It equals `rounded` for a machine with one mode.
        advice: What to try next. It is empty if the model passed.
        proof: Whether training closed a proof and, if it did not, why.
    """

    problems: str
    rounded: float
    soft: float
    advice: str
    proof: str

    def __str__(self) -> str:
        score = f"{format_percentage(self.rounded)} right"
        if format_percentage(self.rounded) != format_percentage(self.soft):
            score += f" rounded and {format_percentage(self.soft)} soft"
        lines = [f"Check: {score} on a sample of {self.problems}.", self.advice, f"Proof: {self.proof}"]
        return "\n".join(filter(None, lines))


class _Problem(NamedTuple):
    task: Task
    size: int
    case: Case


@dataclass
class _PredictionCache:
    """The most recent predictions. Holding `machine` keeps the array ids in `key` from being reused."""

    key: list[object] | None = None
    machine: Machine | None = None
    results: list[Prediction] = field(default_factory=list)


@dataclass(frozen=True)
class Validator:
    """Scores a machine on input/output examples. It uses neither hints nor the test sizes."""

    task: Task
    settings: TrainingSettings
    data: Dataset | None
    step_limits: Mapping[str, StepLimit] = field(default_factory=dict)
    _cache: _PredictionCache = field(default_factory=_PredictionCache, init=False)

    def with_step_limits(self, step_limits: Mapping[str, StepLimit]) -> Validator:
        validator = copy.copy(self)  # shares the sampled problems and the cache
        object.__setattr__(validator, "step_limits", step_limits)
        return validator

    def __call__(self, machine: Machine) -> float:
        """Return the accuracy of the rounded `machine`, or 1 if it passes despite noisy examples."""
        rounded = get_rounded_machine(machine)
        results = self._predict_problems(rounded or machine, rounded is None, self._problems)
        return 1.0 if self._is_passing(results) else _compute_accuracy(results)

    def create_result(self, model: Model, proof: str) -> CheckResult:
        """Score a finished `model` rounded and soft, with advice if it fails. `proof` is passed through."""
        trained = model.machine
        rounded = get_rounded_machine(model.machine)
        problems = self._problems
        if isinstance(trained, Pooled):
            problems = self._subsample_problems(trained)
        if rounded is not trained:
            max_length = trained.limits.soft.max_length
            problems = [problem for problem in problems if len(problem.case.problem) <= max_length]
        results = self._predict_problems(rounded or trained, rounded is None, problems)
        has_one_mode = rounded is None or rounded is trained
        soft = _compute_accuracy(results if has_one_mode else self._predict_problems(trained, True, problems))
        sizes = [problem.size for problem in problems]
        size_range = f"size {sizes[0]}" if min(sizes) == max(sizes) else f"sizes {min(sizes)} to {max(sizes)}"
        description = "of its examples" if self._has_fixed_examples else f"problems of {size_range}"
        if self.settings.example_noise:
            description += ", some of them noisy"
        if self.data and (max_accuracy := compute_max_accuracy(Counter(case for case, *_ in results))) < 1:
            description += f", whose conflicts allow at most {format_percentage(max_accuracy)}"
        advice = (
            ""
            if self._is_passing(results)
            else _compose_advice(model, problems, results, soft, self._estimate_noise())
        )
        return CheckResult(f"{len(results):,} {description}", _compute_accuracy(results), soft, advice, proof)

    def get_evidence(self) -> Evidence:
        """Return one case of each size, for a prover to test its assumptions on."""
        return Evidence({problem.size: [problem.case] for problem in self._problems})

    def _predict_problems(
        self, machine: Machine, soft: bool, problems: Sequence[_Problem]
    ) -> list[Prediction]:
        """Predict `problems`. The last call is cached, since the final result repeats the last validation."""
        key = [*map(id, jax.tree.leaves(machine)), soft, self.step_limits, len(problems)]
        if self._cache.key != key:
            results: list[Prediction] = []
            for task in self.task.members():
                runner = Runner.create(task, machine, soft, self.step_limits)
                cases = [problem.case for problem in problems if problem.task is task]
                # Run the largest first, so that the others reuse its compiled shapes.
                results += [*iterate_predictions(runner, cases[::-1])][::-1]
            self._cache.key = key
            self._cache.machine = machine
            self._cache.results = results
        return self._cache.results

    def _is_passing(self, results: Sequence[Prediction]) -> bool:
        if self.data:  # among conflicting rows, a correct machine gives the most frequent output
            majorities = find_majority_answers(self.data.repeated_rows)
            if all(answer in majorities.get(case.problem, [case.answer]) for case, answer, _ in results):
                return True
        # On noisy examples, a correct machine differs by one symbol at the noise rate. That is evidence
        # only if answers are long. Otherwise no attempt passes, so all are made and the best is kept.
        accuracy = _compute_accuracy(results)
        noise = self.settings.example_noise
        min_accuracy = 1 - noise - 2 * math.sqrt(noise * (1 - noise) / len(results))
        is_explained_by_noise = accuracy >= min_accuracy and all(
            prediction.wrong_symbol_count <= 1 for prediction in results
        )
        return accuracy == 1 or (
            is_explained_by_noise and fmean(len(prediction.case.answer) for prediction in results) > 2
        )

    def _estimate_noise(self) -> float:
        """Return the fraction of examples with a wrong output, from `example_noise` or from conflicts."""
        repeated_rows = self.data and self.data.repeated_rows
        conflict_rate = 1 - compute_max_accuracy(repeated_rows) if repeated_rows else 0
        return max(self.settings.example_noise, conflict_rate)

    def _subsample_problems(self, machine: Machine) -> list[_Problem]:
        """Return the problems that fit `_INTERPRETER_STEP_BUDGET`, spread evenly over the sizes."""
        selected = []
        for task in self.task.members():
            task_problems = [problem for problem in self._problems if problem.task is task]
            limit = machine.default_step_limit(task)
            step_count = sum(limit(len(problem.case.problem)) for problem in task_problems)
            stride = min(step_count // _INTERPRETER_STEP_BUDGET + 1, len(task_problems) // 20 + 1)
            selected += task_problems[::-stride][::-1]
        return selected

    @property
    def _has_fixed_examples(self) -> bool:
        return bool(self.data or self.settings.examples)

    @cached_property
    def _problems(self) -> list[_Problem]:
        problems = [problem for task in self.task.members() for problem in self._sample_clean_problems(task)]
        rng = Stream.CHECKS.create_rng(self.settings.seed, 1)
        noise_mask = rng.random(len(problems)) < self.settings.example_noise
        return [
            problem._replace(case=corrupt_answer(problem.task, problem.case, rng)) if is_noisy else problem
            for problem, is_noisy in zip(problems, noise_mask, strict=True)
        ]

    def _sample_clean_problems(self, task: Task) -> list[_Problem]:
        """Return new problems of sizes up to `check_reach` or, if the examples are fixed, a sample of those.

        Training examples are a valid test of a rounded machine: a solution that relies on mixed commands
        fails on them after rounding.
        """
        settings = self.settings
        if self._has_fixed_examples:
            cases = draw_fixed_cases(task, settings, settings.examples or 0)
            if self.data:
                pairs = zip(self.data.examples.cases, self.data.is_held_out, strict=True)
                cases = [case for case, is_held_out in pairs if not is_held_out]
            cases = sorted(cases, key=lambda case: len(case.problem))[:: -(len(cases) // _PROBLEM_COUNT + 1)]
            return [_Problem(task, 0, case) for case in cases]
        max_training_size = settings.sizes[-1]
        rng = Stream.CHECKS.create_rng(settings.seed, 0)
        problems = []
        max_size = settings.check_reach * max_training_size
        larger_sizes = [
            size
            for size in get_required_accuracies(task, max_training_size)
            if max_training_size < size <= max_size
        ]
        for size in (sizes := [*settings.sizes, *larger_sizes]):
            count = _PROBLEM_COUNT // len(sizes) + 1
            try:
                drawn = [*task.extremes(size, count), *(task.draw(rng, size) for _ in range(count))]
                problems += [_Problem(task, size, case) for case in drawn if task.read(case.problem)]
            except UserError:  # a task need not have problems beyond its training sizes
                if size <= max_training_size:
                    raise
        return problems


def _compute_accuracy(results: Sequence[Prediction]) -> float:
    return fmean(prediction.is_exact for prediction in results)


def _compose_advice(
    model: Model,
    problems: Sequence[_Problem],
    results: Sequence[Prediction],
    soft_accuracy: float,
    noise: float,
) -> str:
    """Return advice on the first cause of failure that the measurements support."""
    settings = model.settings
    failed_sizes = [
        problem.size for problem, prediction in zip(problems, results, strict=True) if not prediction.is_exact
    ]
    min_failed_size = min(failed_sizes, default=0)
    stopped_count = sum(prediction.is_stopped for prediction in results)
    are_all_stopped = stopped_count == len(failed_sizes)
    is_hinted = settings.hints != NO_HINTS and 0 not in (settings.density, settings.traces)
    hints = "more hints" if is_hinted else "hints"
    last_report = model.reports[-1] if model.reports else None
    if model.checks:  # the last report of the best attempt
        last_report = next(
            (report for report in model.reports[::-1] if report.check == max(model.checks)), last_report
        )
    if model.traces:
        return _compose_imitation_advice(model, min_failed_size, are_all_stopped)
    if soft_accuracy > _compute_accuracy(results) + _ACCURACY_TOLERANCE:
        return (
            "What it learned does not survive rounding. Use it with --soft, or train with "
            f"{hints} to get a discrete algorithm."
        )
    if last_report and last_report.hint_loss > _MAX_FITTED_HINT_LOSS and not settings.hint_noise:
        return (
            f"It still misses its hints: their loss is {last_report.hint_loss:.2f}, and should end near 0. "
            "Compare `show` of the run with `show` of the hints, and try more --steps, another --seed or "
            "simpler moves."
        )
    if noise and _compute_accuracy(results) > 1 - noise - _ACCURACY_TOLERANCE:
        return "The noise in its examples may explain its errors. Score it on clean ones with `eval`."
    limit_note = f" {stopped_count:,} runs were stopped at the step limit." if stopped_count else ""
    if min_failed_size > settings.sizes[-1]:
        fix = RAISE_LIMIT_ADVICE if are_all_stopped else f"Try {hints}, larger sizes or another --seed."
        finding = f"It is right on the training sizes, and first fails at size {min_failed_size}."
        return f"{finding}{limit_note} {fix}"
    accuracy = last_report.accuracy if last_report else None
    if accuracy is not None and accuracy > 1 - _ACCURACY_TOLERANCE / 10:
        return (
            f"It gets its last batches right, but not all of these.{limit_note} Try {hints} or more examples."
        )
    batch_note = (
        "" if accuracy is None else f", and ended with {format_percentage(accuracy)} of its batches exact"
    )
    return f"It has not learned its training problems{batch_note}.{limit_note} Try more --steps, or {hints}."


def _compose_imitation_advice(model: Model, min_failed_size: int, are_all_stopped: bool) -> str:
    settings = model.settings
    if model.step >= settings.steps:
        return "Its updates ran out before it had learned its teacher. Give more --steps."
    if settings.hints == GIVEN:
        return "It follows every trace, but other rows need steps that no trace has. Add their traces."
    if model.traces == settings.traces:
        return "It follows every trace, but other problems need steps that no trace has. Give more --traces."
    fix = (
        RAISE_LIMIT_ADVICE
        if are_all_stopped
        else "Train on larger sizes, or keep any growing count on the tape."
    )
    return f"It first fails at size {min_failed_size}, in states that the training sizes do not reach. {fix}"
