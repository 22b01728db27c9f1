"""The interface of a training method, and the base class of the trainers that one creates."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Protocol, runtime_checkable

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from dncm.core.chunk import Learner
from dncm.core.errors import Diverged
from dncm.core.machine import Machine
from dncm.core.schedules import is_finished
from dncm.core.task import Case
from dncm.core.types import SettingValue
from dncm.datasets.batches.generated import SharedCache
from dncm.models.model import Model, create_model
from dncm.runs.directory import Checkpoint, Metrics
from dncm.runs.request import Request
from dncm.runs.spec import RunSpec
from dncm.runtime.user_code import convert_user_errors
from dncm.training.survey import compute_step_limits
from dncm.training.validation import Validator

WEIGHT_COPIES = 6  # in memory: the weights, the gradient, two optimiser moments, and checkpoint copies


@dataclass(frozen=True)
class TrainingContext:
    """The resources that the driver passes to a trainer. They do not affect the trained weights.

    Attributes:
        cache: Examples and demonstrations that the run may share with other runs.
        seed_count: The number of runs that are batched into one compiled program, including this one.
        set_status: A function that displays the current stage of the work, such as "tracing the teacher".
    """

    cache: SharedCache = field(default_factory=SharedCache)
    seed_count: int = 1
    set_status: Callable[[str], None] = lambda status: None


@runtime_checkable
class TrainingMethod(Protocol):
    """A way to train a machine. Subclass it, and pass the class or an instance to `train` as `method`.

    A subclass must define `name` and `create_trainer`. The other members have defaults.

    Attributes:
        name: The method's name in `config.json`.
        trains_rounded: Whether it trains the rounded machine, so that the model has no soft mode.
    """

    name: ClassVar[str]
    trains_rounded: ClassVar[bool] = False

    @abstractmethod
    def create_trainer(self, spec: RunSpec, context: TrainingContext) -> Trainer:
        """Return a trainer with untrained weights.

        Args:
            spec: The run: its `task`, its `settings`, and `initialize_machine()` for the initial weights.
            context: Shared resources, which the trainer may ignore.
        """

    def get_defaults(self, request: Request) -> Mapping[str, SettingValue]:
        """Return the method's default settings for `request`, the arguments of `train`.

        By default, these are the machine's `training_defaults` that are fields of its own `Settings`.
        """
        machine = request.machine_class
        defaults = machine.training_defaults
        return {name: defaults[name] for name in defaults if name in machine.Settings.model_fields}

    def find_conflict(self, request: Request) -> str:
        """Return the reason that the method cannot train `request`, or "" if it can."""
        return ""

    def check_dataset(self, spec: RunSpec) -> None:
        """Raise `UserError` if the example file of `spec` is invalid. A sweep calls this before it trains."""
        self.create_trainer(spec, TrainingContext())


@runtime_checkable
class BatchingMethod[MethodTrainer: Trainer](Protocol):
    """A training method that can train several seeds in one program."""

    def should_use_gpu(self, spec: RunSpec, seed_count: int) -> bool:
        """Return whether `seed_count` batched runs of `spec` are faster on a GPU."""

    def run_batch(self, trainers: Sequence[MethodTrainer]) -> Iterator[Metrics]:
        """Run the first attempt of each of its `trainers` together, and yield the first one's reports."""


class TrainState(NamedTuple):
    """The state of a run that a checkpoint stores.

    Attributes:
        learner: The weights and the optimiser's state.
        step: The updates made so far, over all attempts.
        checks: The validation score of each attempt that has ended.
        best: The machine with the best of those scores.
    """

    learner: Learner
    step: int = 0
    checks: tuple[float, ...] = ()
    best: Machine | None = None


class Fallback(NamedTuple):
    """A run to train after one that has failed. The driver keeps the better of the two.

    Attributes:
        reason: Why the first run failed.
        request: The second run.
        traced_cases: The cases whose traces already count against the budget `traces`.
    """

    reason: str
    request: Request
    traced_cases: tuple[Case, ...] = ()


class Trainer(ABC):
    """The base class of a run in training, which a `TrainingMethod` creates. A subclass defines `run`.

    Args:
        spec: The run's task, machine class and settings.
        machine: The initial machine, usually from `spec.initialize_machine()`.

    Attributes:
        spec: The run, with its step limits filled in.
        state: The machine and the step count so far. A checkpoint saves it, and a resume restores it.
        reports: The lines of metrics.jsonl so far.
        validate: A function from a machine to its accuracy on the validation problems, when it is rounded.
        stored_examples: For a run on a file, the rows that are saved for `evaluate` and `verify`.
        replays_on_resume: Whether `run` repeats the saved steps after `restore_checkpoint`.
    """

    replays_on_resume: ClassVar[bool] = False

    def __init__(self, spec: RunSpec, machine: Machine) -> None:
        limits = compute_step_limits(spec, machine) if spec.step_limits is None else spec.step_limits
        self.spec = replace(spec, step_limits=limits)
        self.state = TrainState(Learner(machine, None))
        self.reports: list[Metrics] = []
        self.validate = Validator(spec.task, spec.settings, spec.dataset, limits)
        self.stored_examples = spec.dataset.select_stored_examples() if spec.dataset else None
        self._start_time = time.perf_counter()

    @abstractmethod
    def run(self) -> Iterator[Metrics]:
        """Train from `state` until the run is `finished`. Yield a report after each change to `state`.

        The driver saves a checkpoint for each report. `record_step` updates `state` and returns one.
        """

    @property
    def machine(self) -> Machine:
        """The machine as trained so far."""
        return self.state.learner.machine

    @property
    def finished(self) -> bool:
        """Whether the budget `steps` is spent, or an attempt has passed its validation."""
        return is_finished(self.spec.settings, self.state.step, self.state.checks)

    def record_step(self, machine: Machine, loss: float) -> Metrics:
        """Advance `state` by one step, and return the report for `run` to yield.

        Args:
            machine: The machine after the step.
            loss: The loss to report for the step.
        """
        check_finite((np.float64(loss), machine), self.state.step, self.state.step + 1)
        self.state = self.state._replace(
            learner=self.state.learner._replace(machine=machine), step=self.state.step + 1
        )
        seconds = round(time.perf_counter() - self._start_time, 3)
        self.reports.append(
            Metrics(
                step=self.state.step, loss=loss, task_loss=loss, hint_loss=0, accuracy=None, seconds=seconds
            )
        )
        return self.reports[-1]

    def prepare_training(self) -> None:  # noqa: B027, since it is optional
        """Do any setup that may raise `UserError`. The driver writes no checkpoint before it returns."""

    def restore_checkpoint(self, checkpoint: Checkpoint, reports: list[Metrics]) -> None:
        """Restore `state` from `checkpoint`. `reports` are the lines of metrics.jsonl up to its step."""
        template = self.state.learner
        learner = Learner(*(checkpoint.restore_tree(name, tree) for name, tree in template._asdict().items()))
        best = checkpoint.restore_tree("best", template.machine) if checkpoint.checks else None
        self.state = TrainState(learner, checkpoint.step, checkpoint.checks, best)
        self.reports = reports
        self._start_time -= reports[-1].seconds if reports else 0

    def set_machine(self, machine: Machine) -> None:
        """Reset `state` to step 0 with the weights of `machine`."""
        self.state = TrainState(Learner(machine, None))

    def build_model(self) -> Model:
        """Return the model as trained so far."""
        return create_model(
            self.spec, self.machine, self.state.step, self.reports, self.state.checks, self.stored_examples
        )

    def list_warnings(self) -> list[str]:
        """Return the lines to print before training."""
        return []

    def list_notes(self) -> list[str]:
        """Return the lines to print after training."""
        return []

    def get_fallback(self) -> Fallback | None:
        """Return the run to train next, if `run` has ended in a failure."""
        return None

    def describe_proof(self) -> str:
        """Return a sentence on whether training has closed a proof, to follow "Proof: "."""
        return "not attempted in training. Run `verify` for a verdict."

    def find_convergence_step(self) -> int | None:
        """Return the step at which it had learned its training data, or None. A sweep reports it."""
        return self.state.step if 1 in self.state.checks else None

    def _attribute_errors(self) -> AbstractContextManager[None]:
        """Attribute an exception to the user's machine, controller or loss, if there is one."""
        user_code = self.spec.machine, self.spec.controller, self.spec.request.hint_loss
        return convert_user_errors(f"Training the {self.spec.machine.name}", *user_code)


def check_finite(tree: PyTree, first_step: int, last_step: int) -> None:
    """Raise `Diverged` unless all arrays in `tree` are finite after the updates between the two steps."""
    if not all(np.isfinite(array).all() for array in filter(eqx.is_inexact_array, jax.tree.leaves(tree))):
        checkpoint_note = f"The last good checkpoint is step {first_step}. " if first_step else ""
        raise Diverged(
            f"The loss stopped being finite between steps {first_step} and {last_step}. {checkpoint_note}"
            "Train again with a lower learning_rate or hint_weight."
        )
