"""Deriving machine settings and step limits from the teacher and the examples, before training."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import equinox as eqx
import numpy as np

from dncm.core.chunk import UPDATES_PER_CHUNK
from dncm.core.errors import UserError
from dncm.core.limits import RUN_LENGTH_LIMIT
from dncm.core.machine import Machine
from dncm.core.protocols import Surveying
from dncm.core.sequence import SequenceMachine
from dncm.core.settings import MachineSettings
from dncm.core.step_limit import StepLimit
from dncm.core.task import Case, Task, as_step_limit
from dncm.core.timeline import evaluate_step_limit
from dncm.core.types import SettingValue
from dncm.datasets.batches.base import draw_trial_cases
from dncm.datasets.batches.few_traces import draw_traced_cases
from dncm.datasets.batches.generated import SharedCache
from dncm.datasets.batches.pooled import ProofPathTrainable, compute_trace_budget
from dncm.datasets.files.examples import Examples
from dncm.runs.spec import RunSpec

STEP_LIMIT_SAFETY_FACTOR = 3  # of a stored step limit, over the steps of a teacher that waits
_UPDATES_PER_PATH = 5  # every path of a proof must be fitted
_MAX_PROOF_UPDATES = 8000  # far longer runs can end in a loss spike


def survey_teacher(
    spec: RunSpec, cache: SharedCache, additional_cases: Sequence[Case] = ()
) -> tuple[RunSpec, dict[int, int]]:
    """Run the teacher to find the machine settings that it requires.

    A run without hints gets the same settings. If the teacher fails, `spec` is returned unchanged, since such
    a run does not need it.

    Args:
        spec: The run.
        cache: Reuses the result across runs.
        additional_cases: Cases to survey besides those of the run.

    Returns:
        `spec` with those settings and, if the teacher waits, its maximum step count at each input length.
    """
    task = spec.task
    settings = spec.settings
    if spec.dataset:
        may_wait = getattr(spec.shape, "waits", False) or spec.is_discrete
        return spec, _count_hinted_steps(spec.dataset.examples) if may_wait else {}
    if issubclass(spec.machine, ProofPathTrainable):
        return _configure_for_proof(spec, cache), {}
    if settings.teacher is None or not issubclass(spec.machine, Surveying):
        return spec, {}
    teacher = task.teachers_of(spec.machine)[settings.teacher]
    create_shapes = partial(eqx.filter_eval_shape, spec.initialize_machine)
    machine = cast(Surveying, cache.get_or_compute("shapes", spec.vocabulary, create_shapes))

    def survey_cases(cases: Sequence[Case]) -> tuple[dict[str, SettingValue], dict[int, int]]:
        problems = [task.valid(case, RUN_LENGTH_LIMIT).problem for case in cases]
        required, step_counts = machine.survey(task, teacher, problems)
        return required, dict(sorted(zip(map(len, problems), step_counts, strict=True)))

    try:
        if cases := draw_traced_cases(task, settings, spec.traced_cases):
            required, step_counts = survey_cases([*cases, *additional_cases])
        else:
            cache_key = settings.sizes, settings.teacher, spec.shape, len(additional_cases)
            required, step_counts = cache.get_or_compute(
                "survey",
                cache_key,
                lambda: survey_cases([*draw_trial_cases(task, settings), *additional_cases]),
            )
    except UserError:  # if training needs the teacher, it raises this again on the smallest problem
        return spec, {}
    spec = replace(spec, shape=spec.shape.model_copy(update=required))
    return spec, step_counts if required.get("waits") else {}


def _configure_for_proof(spec: RunSpec, cache: SharedCache) -> RunSpec:
    """Return `spec` with the shape and the updates that a proof needs. Explicit settings are kept."""
    teacher = spec.settings.teacher
    budget = compute_trace_budget(spec.task, spec.settings, spec.dataset)
    if spec.step_limits is not None or not budget:  # only a stored run has step limits
        return spec

    explicit_names = {*spec.request.settings, *spec.task.settings.get(spec.machine, ())}

    def find_shape() -> tuple[MachineSettings, int]:
        required = eqx.filter_eval_shape(spec.initialize_machine).settings_for_proof(
            spec.task, teacher, budget
        )
        shape = spec.shape.model_copy(
            update={name: required[name] for name in required.keys() - explicit_names}
        )
        machine = eqx.filter_eval_shape(replace(spec, shape=shape).initialize_machine)
        return shape, 0 if "steps" in explicit_names else len(machine.proof_paths(spec.task, teacher))

    shape, path_count = cache.get_or_compute(
        "proof", (budget, teacher, spec.shape, frozenset(explicit_names)), find_shape
    )
    steps = max(
        spec.settings.steps,
        min(
            UPDATES_PER_CHUNK * math.ceil(_UPDATES_PER_PATH * path_count / UPDATES_PER_CHUNK),
            _MAX_PROOF_UPDATES,
        ),
    )
    return replace(spec, shape=shape, settings=spec.settings.model_copy(update={"steps": steps}))


def _count_hinted_steps(examples: Examples) -> dict[int, int]:
    """Return, for each input length, the maximum number of steps that an example's hints cover."""
    rows = np.flatnonzero(np.diff(examples.hint_offsets))
    steps = 1 + np.maximum.reduceat(examples.steps, examples.hint_offsets[rows]) if len(rows) else rows
    return dict(sorted(zip((len(examples.cases[row].problem) for row in rows), steps.tolist(), strict=True)))


def fit_training_step_limit(spec: RunSpec, step_counts: Mapping[int, int]) -> Task:
    """Return the task with the step limit for training, fitted to the teacher's `step_counts` by length."""
    if not step_counts or (spec.task.step_limit is not None and not spec.dataset):
        return spec.task
    limit = StepLimit.for_runs(step_counts, 2 if spec.settings.traces else 1.5, is_line=True)
    if spec.settings.traces or spec.dataset:
        limit |= as_step_limit(partial(evaluate_step_limit, spec.task))
    return spec.task.limited(limit)


def compute_step_limits(spec: RunSpec, machine: Machine) -> dict[str, StepLimit]:
    """Return the step limits for a new run to store. They allow for longer answers than the examples'."""
    cases = spec.dataset.examples.cases if spec.dataset else []
    if not spec.dataset and spec.task.step_limit is None and isinstance(machine, SequenceMachine):
        cases = draw_trial_cases(spec.task, spec.settings)
    lengths = {(len(problem), len(answer)) for problem, answer in cases}
    programs = (spec.task.programs() or {"all": spec.task}).items()
    return {name: replace(machine.default_step_limit(task, lengths), rules=()) for name, task in programs}


def describe_omitted_hints(spec: RunSpec, machine: Machine) -> str:
    """Return the machine's warning about what the run's hint kind omits on a traced problem, or ""."""
    task = spec.task
    settings = spec.settings
    if (
        not isinstance(machine, Surveying)
        or settings.hints not in machine.hint_kinds()
        or settings.traces == 0
    ):
        return ""
    (case,) = draw_traced_cases(task, settings.model_copy(update={"traces": 1}), spec.traced_cases)
    teacher = task.teachers_of(spec.machine)[str(settings.teacher)]
    return machine.unhinted(task, teacher, case.problem, settings.hints)
