"""A trained model: loading it, running it on one problem, and the sizes at which it is tested."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from os import PathLike
from typing import overload

import equinox as eqx
lazy import pandas as pd

from dncm.core.controllers import Controller
from dncm.core.errors import UserError, brief
from dncm.core.machine import Machine
from dncm.core.protocols import get_rounded_machine
from dncm.core.schedules import is_finished, list_attempts
from dncm.core.settings import MachineSettings
from dncm.core.step_limit import StepLimit
from dncm.core.symbols import Symbol
from dncm.core.task import Task
from dncm.core.training_settings import TrainingSettings
from dncm.core.types import SettingValue
from dncm.datasets.files.schema import Layout, StoredExamples
from dncm.models.runner import Runner, get_programs
from dncm.runs.directory import Metrics, RunDirectory
from dncm.runs.request import Request
from dncm.runs.spec import RunSpec


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A trained machine, with the task and the settings that it was trained with.

    `train` and `load` return one. Pass it to `run`, `evaluate`, `show`, `extract` or `verify`.

    Attributes:
        task: The task, as configured by the run's settings.
        machine: The machine with its trained weights, not rounded.
        settings: The training settings, such as `seed`, `steps` and `hints`.
        step: The number of updates that were made, over all attempts.
        reports: The lines of metrics.jsonl, one per 100 updates. `metrics` has them as a table.
        shape: The machine's settings, such as `width`.
        kept: For a model trained on a file, the stored rows that `evaluate` and `verify` use.
        checks: The validation score of each attempt that has ended, if the run could be restarted.
        step_limits: The step limit of each program, as stored with the run or raised by `with_step_limit`.
        layout: For a model trained on a file, its columns and separator. They are tried first on other files.
    """

    task: Task
    machine: Machine
    settings: TrainingSettings
    step: int
    reports: Sequence[Metrics] = ()
    shape: MachineSettings = field(default_factory=MachineSettings)
    kept: StoredExamples | None = None
    checks: Sequence[float] = ()
    step_limits: Mapping[str, StepLimit] = field(default_factory=dict)
    layout: Layout | None = None

    def with_step_limit(self, limit: int | str) -> Model:
        """Return a copy of the model whose step limit is at least `limit`.

        Args:
            limit: A number of steps, or a polynomial in the input length n, such as "10n^2+100".
        """
        requested = StepLimit.read(limit)
        raised = replace(requested, asked=(requested,))
        limits = {name: self.step_limits.get(name, raised) | raised for name in get_programs(self.task)}
        return replace(self, step_limits=limits)

    @property
    def finished(self) -> bool:
        """Whether training ran to its end. It is False for an interrupted run."""
        return is_finished(self.settings, self.step, self.checks)

    @property
    def restarts(self) -> int:
        """The number of times that training restarted from new initial weights."""
        return sum(0 < attempt.start < self.step for attempt in list_attempts(self.settings))

    @property
    def traces(self) -> int | None:
        """The number of teacher traces that it imitated, or None if it was not trained by imitation."""
        return self.reports[-1].traces if self.reports else None

    def __repr__(self) -> str:
        return (
            f"<Model of {self.task.name} on {self.machine.name}: hints {self.settings.hints}, "
            f"seed {self.settings.seed}, step {self.step} of {self.settings.steps}>"
        )

    @property
    def metrics(self) -> pd.DataFrame:
        """The learning curve as a DataFrame, with the columns of metrics.jsonl."""
        return pd.DataFrame([report.model_dump() for report in self.reports], columns=[*Metrics.model_fields])

    def runner(self, *, soft: bool, task: Task | None = None) -> Runner:
        """Return the object that runs the machine for `run` and `evaluate`.

        Args:
            soft: Run the differentiable machine instead of the rounded one. A machine that is not `Roundable`
                always runs soft.
            task: One of the programs or splits of the model's task. By default, that task itself.
        """
        # A machine whose `rounded` returns itself has no soft mode.
        soft = self._rounded_machine is None or (soft and self._rounded_machine is not self.machine)
        return self._get_cached_runner(task or self.task.select(None), soft)

    @cached_property
    def _get_cached_runner(self) -> Callable[[Task, bool], Runner]:
        """An LRU cache of runners, because a solver may memoise its steps across problems."""
        trained = self.machine
        rounded = self._rounded_machine or self.machine
        stored_limits = self.step_limits
        return lru_cache(4)(
            lambda task, soft: Runner.create(task, trained if soft else rounded, soft, stored_limits)
        )

    @cached_property
    def _rounded_machine(self) -> Machine | None:
        return get_rounded_machine(self.machine)


def create_model(
    spec: RunSpec,
    machine: Machine,
    step: int,
    reports: Sequence[Metrics],
    checks: Sequence[float],
    stored_examples: StoredExamples | None,
) -> Model:
    """Return the model of the run `spec` with the weights of `machine`, after `step` updates."""
    return Model(
        task=spec.task,
        machine=machine,
        settings=spec.settings,
        step=step,
        reports=reports,
        shape=spec.shape,
        kept=stored_examples,
        checks=checks,
        step_limits=spec.step_limits or {},
        layout=spec.layout,
    )


def load(
    run: str | PathLike[str],
    *,
    task: str | Task | None = None,
    machine: str | type[Machine] | None = None,
    controller: type[Controller] | None = None,
    **task_settings: SettingValue,
) -> Model:
    """Load the model at the last checkpoint of a run directory.

    It never executes code that the directory names, so any user-defined task, machine or controller must be
    passed again.

    Args:
        run: The directory that was passed to `train` as `out`.
        task: For a run on a user-defined task: that `Task`, or "path/to/file.py:name".
        machine: For a run of a user-defined machine: that class, or "path/to/file.py:name".
        controller: For a run with a user-defined controller: that class.
        **task_settings: New values for the task's own settings, such as another `meshes` directory for
            npi/cars.

    Returns:
        The model. Its `finished` is False if training was interrupted.

    Examples:
        >>> _ = dncm.train("ntm/copy", steps=100, out="runs/short", overwrite=True, progress=False)
        >>> dncm.load("runs/short").step
        100
    """
    directory = RunDirectory(run)
    spec = RunSpec.from_directory(directory, Request(task, machine, controller), for_training=False)
    if changes := {name: value for name, value in task_settings.items() if value is not None}:
        for name in changes.keys() - spec.task.own_settings.model_dump():
            raise UserError(f"The task {spec.task.name} has no {name} to replace. Drop it.")
        spec = replace(spec, task=spec.request.unprepared_task.prepared(spec.to_config().settings | changes))
    checkpoint = directory.read_checkpoint()
    spec = replace(spec, vocabulary=checkpoint.vocabulary)
    template = eqx.filter_eval_shape(spec.initialize_machine)  # shapes only, since initialisation is slow
    trained = checkpoint.restore_tree("machine", template)
    stored_examples = directory.read_stored_examples() if spec.data else None
    return create_model(
        spec,
        trained,
        checkpoint.step,
        directory.read_metrics(checkpoint.step),
        checkpoint.checks,
        stored_examples,
    )


def check_model(model: object) -> Model:
    """Return `model`, or raise `UserError` if it is not a `Model`."""
    if not isinstance(model, Model):
        raise UserError(f"{brief(model)} is not a model. Load a run directory with dncm.load.")
    return model


@overload
def run(model: Model, problem: str, *, soft: bool = False, program: str | None = None) -> str: ...  # type: ignore[overload-overlap]
@overload
def run(
    model: Model, problem: Iterable[Symbol], *, soft: bool = False, program: str | None = None
) -> list[Symbol]: ...
def run(
    model: Model, problem: str | Iterable[Symbol], *, soft: bool = False, program: str | None = None
) -> str | list[Symbol]:
    """Run a model on one problem.

    Args:
        model: A model from `train` or `load`.
        problem: A list or an array of symbols, or text.
        soft: Run the differentiable machine instead of the rounded one.
        program: The program to run, for a model that has several.

    Returns:
        The answer in the form of `problem`: a list, space-separated symbols or unspaced text.

    Raises:
        DidNotHalt: The model reached its step limit.

    Examples:
        >>> model = dncm.train("ntm/copy", progress=False)
        >>> dncm.run(model, [1, 0, 0]), dncm.run(model, "100")
        ([1, 0, 0], '100')
    """
    runner = check_model(model).runner(soft=soft, task=model.task.select(program))
    answer = runner.solve_problem(runner.read_problem(problem))
    notation = runner.task.notation
    if not isinstance(problem, str):
        return notation.to_list(answer)
    is_unspaced = notation.is_unspaced(problem) and all(len(str(symbol)) == 1 for symbol in answer)
    return "".join(map(str, answer)) if is_unspaced else notation.spell(answer)


def get_required_accuracies(task: Task, max_training_size: int) -> dict[int, float]:
    """Return the accuracy that the paper's criterion requires at each size that it tests."""
    spacing = abs(task.sizes.step) if isinstance(task.sizes, range) else 1
    sizes = range(min(*task.sizes, max_training_size), 2 * max_training_size + 1, spacing)
    return {size: get_required_accuracy(size, max_training_size) for size in sizes}


def get_required_accuracy(size: int, max_training_size: int) -> float:
    """Return 1 up to 1.5 times `max_training_size`, and 0.9 above that."""
    return 1.0 if 2 * size <= 3 * max_training_size else 0.9


def list_default_sizes(task: Task, max_training_size: int) -> list[int]:
    """Return the sizes that `evaluate` uses by default."""
    return list(task.test_sizes) or sorted(
        {max_training_size, 3 * max_training_size // 2, 2 * max_training_size, 10 * max_training_size}
    )
