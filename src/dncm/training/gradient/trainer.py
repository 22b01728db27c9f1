"""The gradient descent loop. It samples the next chunk's batches while the current chunk runs.

A chunk is 100 updates. A run is one or more attempts: it restarts from new weights, within the same budget of
steps, until an attempt passes validation.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple, cast

import jax
import numpy as np
from jaxtyping import PyTree

from dncm.core import schedules
from dncm.core.chunk import UPDATES_PER_CHUNK, Chunk, Learner, Losses, UpdateBackend
from dncm.core.errors import Diverged
from dncm.core.machine import Machine
from dncm.core.protocols import Fusable, Pooled
from dncm.core.schedules import list_attempts
from dncm.core.step_limit import StepLimit
from dncm.core.training_settings import TrainingSettings
from dncm.datasets.batches.base import BatchSource
from dncm.datasets.batches.few_traces import FewTraceBatches
from dncm.datasets.batches.file import FileBatches
from dncm.datasets.batches.generated import DrawnBatches, GeneratedBatches, SharedCache
from dncm.datasets.batches.pooled import PooledBatches
from dncm.runs.directory import Metrics
from dncm.runs.spec import RunSpec
from dncm.runtime.devices import is_on_cpu
from dncm.runtime.user_code import convert_user_errors
from dncm.training.method import WEIGHT_COPIES, Trainer, TrainingContext, TrainState, check_finite
from dncm.training.survey import (
    STEP_LIMIT_SAFETY_FACTOR,
    compute_step_limits,
    describe_omitted_hints,
    fit_training_step_limit,
    survey_teacher,
)
from dncm.training.update import (
    PRNG_IMPLEMENTATION,
    JaxBackend,
    create_clipped_optimiser,
    create_learner,
    hint_loss,
    run_batched,
)
lazy from dncm.kernels.updates import create_fused_updates

_CONVERGED_ACCURACY = 0.99  # on a chunk's examples


class _Attempt(NamedTuple):
    """An attempt whose first chunk is prepared and compiled."""

    learner: Learner
    first_chunk: PyTree  # from `UpdateBackend.prepare_chunk`
    later_chunks: Iterator[PyTree]
    start_time: float


class GradientTrainer(Trainer):
    """Trains by gradient descent. Each update depends only on `state`, so resuming is exact."""

    def __init__(self, spec: RunSpec, context: TrainingContext) -> None:
        settings = spec.settings
        request = spec.request
        cache = context.cache
        spec, step_counts = survey_teacher(spec, cache)
        machine = spec.initialize_machine(copies=WEIGHT_COPIES * context.seed_count)
        self.optimiser = request.optimiser or create_clipped_optimiser(
            machine.descent, settings.learning_rate, settings.clip_norm
        )
        with convert_user_errors(f"Preparing to train the {machine.name}", spec.machine):
            self.batches = create_batch_source(
                replace(spec, task=fit_training_step_limit(spec, step_counts)), machine, cache
            )
            kernel = _create_kernel_backend(spec, machine) if context.seed_count == 1 else None
        if isinstance(self.batches, DrawnBatches):
            self.batches.includes_all_channels = not (kernel or request.hint_loss)
        self.updates: UpdateBackend[PyTree] = kernel or JaxBackend(
            self.optimiser, request.hint_loss or hint_loss
        )
        if spec.step_limits is None:
            limits = cache.get_or_compute(
                "limits", settings.sizes, partial(compute_step_limits, spec, machine)
            )
            if step_counts:
                limits = {
                    name: limit | StepLimit.for_runs(step_counts, STEP_LIMIT_SAFETY_FACTOR)
                    for name, limit in limits.items()
                }
            spec = replace(spec, step_limits=limits)
        super().__init__(spec, machine)
        self.set_machine(machine)
        self._prepared_attempt: _Attempt | None = None

    def set_machine(self, machine: Machine) -> None:
        self.state = TrainState(create_learner(self.optimiser, machine))

    def list_warnings(self) -> list[str]:
        warning = describe_omitted_hints(self.spec, self.machine)
        return [warning] if warning else []

    def prepare_training(self) -> None:
        if not self.finished:
            self._prepared_attempt = self._prepare_attempt()

    def run(self) -> Iterator[Metrics]:
        while not self.finished:
            learner, first_chunk, later_chunks, start_time = self._prepared_attempt or self._prepare_attempt()
            self._prepared_attempt = None
            with self._attribute_errors():
                wait_for_chunk = self.updates.start_chunk(learner, first_chunk)
                for chunk in later_chunks:  # each is sampled while the previous one runs
                    learner, losses = wait_for_chunk()
                    wait_for_chunk = self.updates.start_chunk(learner, chunk)
                    yield self._record_chunk(learner, losses, start_time)
                yield self._record_chunk(*wait_for_chunk(), start_time)

    def find_convergence_step(self) -> int | None:
        """Return the first step with correct batches, after the curriculum has reached every size."""
        settings = self.spec.settings
        curriculum = 0 if isinstance(self.machine, Pooled) else settings.curriculum
        starts = [attempt.start + curriculum * len(attempt) for attempt in list_attempts(settings)]
        reports = (report for report in self.reports if report.step > starts[report.restarts])
        return next(
            (report.step for report in reports if (report.accuracy or 0) >= _CONVERGED_ACCURACY), None
        )

    def _prepare_attempt(self) -> _Attempt:
        learner, step, checks, _ = self.state
        attempt = list_attempts(self.spec.settings)[len(checks)]
        if checks and step == attempt.start:
            learner = create_learner(self.optimiser, self.spec.initialize_machine(restarts=len(checks)))
        start_time = time.perf_counter() - (self.reports[-1].seconds if self.reports else 0)
        with self._attribute_errors():
            chunks = (
                self.updates.prepare_chunk(self.create_chunk(first_step))
                for first_step in range(step, attempt.stop, UPDATES_PER_CHUNK)
            )
            first_chunk = next(chunks)
            self.updates.compile_chunk(learner, first_chunk)
        return _Attempt(learner, first_chunk, chunks, start_time)

    def create_chunk(self, first_step: int) -> Chunk:
        """Return the batches and the schedule values of the chunk that starts at `first_step`."""
        settings = self.spec.settings
        steps = range(first_step, first_step + UPDATES_PER_CHUNK)

        def evaluate_schedule(schedule: Callable[[TrainingSettings, int], float]) -> np.ndarray:
            return np.array([schedule(settings, step) for step in steps], np.float32)

        rate = evaluate_schedule(schedules.compute_learning_rate_factor)
        noise = evaluate_schedule(schedules.compute_noise_factor)
        if self.spec.request.optimiser:  # a user-defined optimiser has its own schedule
            rate = np.ones_like(rate)
        return Chunk(
            batches=self.batches.draw_batches(steps),
            steps=np.array(steps, np.int32),
            learning_rate_factor=rate,
            feedback_noise=settings.feedback_noise * noise,
            state_noise=settings.state_noise * noise,
            entropy_bonus=evaluate_schedule(schedules.compute_entropy_bonus),
            gradient_deviation=evaluate_schedule(schedules.compute_gradient_deviation)
            if settings.gradient_noise
            else None,
            hint_weight=np.array(settings.hint_weight, np.float32),
            update_count=np.array(min(UPDATES_PER_CHUNK, settings.steps - first_step), np.int32),
            key=_create_noise_key(settings.seed),
        )

    def _record_chunk(self, learner: Learner, losses: Losses, start_time: float) -> Metrics:
        """Advance `state` past a finished chunk, and return its report. Raise `Diverged` if not finite."""
        _, first_step, checks, best = self.state
        attempt_ranges = list_attempts(self.spec.settings)
        attempt_end = attempt_ranges[len(checks)].stop
        step = min(first_step + UPDATES_PER_CHUNK, attempt_end)
        score = None
        check_finite((losses, learner.machine), first_step, step)
        seconds = round(time.perf_counter() - start_time, 3)
        self.state = TrainState(learner, step, checks, best)
        if len(attempt_ranges) > 1 and step == attempt_end:  # continue from the best attempt so far
            score = self.validate(learner.machine)
            best = best if best and score < max(checks) else learner.machine
            self.state = TrainState(learner._replace(machine=best), step, (*checks, score), best)
        means = jax.tree.map(float, losses)._asdict() | getattr(self.batches, "trace_counts", {})
        self.reports.append(Metrics(step=step, seconds=seconds, restarts=len(checks), check=score, **means))
        return self.reports[-1]


def run_first_attempts(trainers: Sequence[GradientTrainer]) -> Iterator[Metrics]:
    """Train the first attempts of several seeds in one program, and yield the first seed's reports.

    Few seeds need a second attempt, so later attempts run sequentially.
    """
    start_time = time.perf_counter()
    first_trainer = trainers[0]
    first_steps = range(0, list_attempts(first_trainer.spec.settings)[0].stop, UPDATES_PER_CHUNK)
    upcoming = ([trainer.create_chunk(first_step) for trainer in trainers] for first_step in first_steps)
    with first_trainer._attribute_errors():
        chunks = next(upcoming, None)
        while chunks:
            learners = [trainer.state.learner for trainer in trainers]
            results = run_batched(learners, chunks, cast(JaxBackend, first_trainer.updates))
            chunks = next(upcoming, None)  # JAX is asynchronous, so this overlaps with the updates
            for trainer, (learner, losses) in zip(trainers, results, strict=True):
                try:
                    trainer._record_chunk(learner, losses, start_time)
                except Diverged as error:
                    raise Diverged(f"Seed {trainer.spec.settings.seed}: {error}") from None
            yield first_trainer.reports[-1]


def create_batch_source(spec: RunSpec, machine: Machine, cache: SharedCache | None = None) -> BatchSource:
    """Return the source of batches for the run `spec`."""
    task = spec.task
    settings = spec.settings
    if isinstance(machine, Pooled):
        return PooledBatches(task, machine, settings, spec.dataset)
    if spec.dataset:
        return FileBatches(spec.dataset, task, machine, settings)
    if settings.traces is None:
        return GeneratedBatches(task, machine, settings, cache)
    return FewTraceBatches(task, machine, settings, cache, spec.traced_cases)


def can_fuse(spec: RunSpec, machine: Machine) -> bool:
    """Return whether the run allows a CPU kernel, which needs the default loss and optimiser."""
    is_allowed = spec.settings.fused and not (spec.request.optimiser or spec.request.hint_loss)
    return is_allowed and isinstance(machine, Fusable)


def _create_kernel_backend(spec: RunSpec, machine: Machine) -> UpdateBackend[PyTree] | None:
    """Return the fused CPU backend, or None if this run cannot use it."""
    if not (can_fuse(spec, machine) and is_on_cpu()):
        return None
    return create_fused_updates(machine, spec.settings.learning_rate, spec.settings.clip_norm)


@lru_cache
def _create_noise_key(seed: int) -> np.ndarray:
    return np.asarray(
        jax.random.key_data(jax.random.fold_in(jax.random.key(seed, impl=PRNG_IMPLEMENTATION), 1))
    )
