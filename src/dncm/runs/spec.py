"""A `RunSpec` is a `Request` with every default filled in.

It is stored as the `Config` in config.json, and rebuilt from that when the run is opened or resumed.
"""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from importlib.metadata import version
from typing import NamedTuple, cast

import equinox as eqx
import jax
from jaxtyping import PRNGKeyArray
lazy import optax

from dncm.core.controllers import CONTROLLERS, Controller
from dncm.core.errors import UserError, brief, unknown_name
from dncm.core.limits import require_memory
from dncm.core.machine import Machine
from dncm.core.protocols import Roundable
from dncm.core.settings import MachineSettings, Settings
from dncm.core.step_limit import StepLimit
from dncm.core.task import Case, Task
from dncm.core.training_settings import TrainingSettings
from dncm.core.types import Json, SettingValue
from dncm.datasets.files.dataset import Dataset
from dncm.datasets.files.file_task import FileTask, make_file_task
from dncm.datasets.files.schema import AlphabetRecord, DataRecord, Layout
from dncm.registry import find_discrete_form, find_machine, find_task, is_builtin
from dncm.runs.consistency import check_digests, check_equal, check_required_parts
from dncm.runs.digest import compute_digest
from dncm.runs.directory import CHECKPOINT_FILENAME, CONFIG_FILENAME, Config, RunDirectory
from dncm.runs.migrations import migrate_settings
from dncm.runs.request import Request
from dncm.runtime.user_code import call_user_code

_LIBRARIES = ("dncm", "jax", "equinox", "optax", "numpy")
_LARGE_SETTING = 512  # if every setting is smaller, the weights fit in memory and are not counted
_EDITABLE_TASK_FIELDS = ("name", "description", "proofs", "test_sizes")  # they do not affect training


class MethodDefaults(NamedTuple):
    """What a training method contributes to a spec.

    Attributes:
        name: The method's name.
        settings: Its default settings.
        is_rounded: Whether it trains the rounded machine.
    """

    name: str
    settings: Mapping[str, SettingValue]
    is_rounded: bool


@dataclass(frozen=True)
class RunSpec:
    """The complete, validated and immutable description of one training run.

    `train` creates it and passes it to `TrainingMethod.create_trainer`. A training method usually reads
    `task` and `settings`, and gets its initial weights from `initialize_machine`.

    Attributes:
        request: The arguments of `train`, including any `hint_loss` and `optimiser`.
        task: The task, as the settings have prepared it.
        machine: The class of the machine.
        controller: The class of the machine's controller.
        settings: The training settings, such as `seed`, `steps` and `sizes`.
        shape: The machine's settings, such as `width`.
        method: The name of the training method.
        is_rounded: Whether the method trains the rounded machine.
        data: The digest and the setup of the example file, or None if the task generates the examples.
        layout: How the columns of that file were read.
        step_limits: The step limit of each program, or None until a trainer has fitted them.
        digests: Digests of the user-defined code, by role.
        traced_cases: The cases whose traces an earlier run has already counted against the setting `traces`.
        vocabulary: The serialised vocabulary that sizes a discrete machine. A checkpoint stores it, since it
            grows in training.
    """

    request: Request
    task: Task
    machine: type[Machine]
    controller: type[Controller]
    settings: TrainingSettings
    shape: MachineSettings
    method: str
    is_rounded: bool
    data: DataRecord | None = None
    layout: Layout | None = None
    step_limits: Mapping[str, StepLimit] | None = None
    digests: Mapping[str, str] = field(default_factory=dict)
    traced_cases: tuple[Case, ...] = ()
    vocabulary: str = ""

    @property
    def is_discrete(self) -> bool:
        """Whether the run trains the discrete form of `machine`."""
        return bool(getattr(self.shape, "discrete", False) and find_discrete_form(self.machine))

    @property
    def dataset(self) -> Dataset | None:
        """The examples that were given as `data`, or None if the task generates them."""
        return self.request.dataset

    @staticmethod
    def from_request(request: Request, method: MethodDefaults) -> RunSpec:
        """Look up the names in `request`, fill in every setting, and prepare the task.

        Args:
            request: The arguments of `train`.
            method: The name and the default settings of the training method.

        Raises:
            UserError: A name is unknown, or a setting is invalid.
        """
        optimiser = request.optimiser
        if optimiser is not None and not isinstance(optimiser, optax.GradientTransformation):
            raise UserError(f"{brief(optimiser)} is not an optimiser. Give one such as optax.adam(1e-3).")
        task = request.unprepared_task
        resolved = request.resolve_settings(method.settings)
        prepared_task = task.prepared(flatten_settings(*resolved))
        for name, value in resolved.task:
            if value and not hasattr(prepared_task.own_settings, name):
                raise UserError(f"The task {task.name} has no use for {name} here. Drop it.")
        controller = request.controller
        if not isinstance(controller, type):
            if resolved.machine.controller not in CONTROLLERS:
                raise unknown_name("controller", resolved.machine.controller, CONTROLLERS)
            controller = CONTROLLERS[resolved.machine.controller]
        dataset = request.dataset
        return RunSpec(
            request=replace(request, task=task),
            task=prepared_task,
            machine=request.machine_class,
            controller=controller,
            settings=resolved.training,
            shape=resolved.machine,
            method=method.name,
            is_rounded=method.is_rounded,
            data=dataset.record if dataset else None,
            layout=dataset.origin.layout if dataset else None,
        )

    @staticmethod
    def from_directory(directory: RunDirectory, request: Request, *, for_training: bool) -> RunSpec:
        """Return the spec of the run in `directory`.

        Args:
            directory: The run directory.
            request: The user-defined code, which a directory does not store, and any settings to compare.
            for_training: Whether the run is to be resumed. Then `request` must also have the run's example
                file, and any user-defined loss, optimiser or method.

        Raises:
            UserError: `request` lacks a part of the run or differs from it, or config.json is damaged.
        """
        config = directory.read_config()
        check_required_parts(directory, config, request, for_training)
        task = _find_stored_task(directory, config, request)
        machine = request.machine or config.machine
        settings = migrate_settings(config.settings, task, find_machine(machine, task))
        stored_request = replace(request, task=task, machine=machine, settings=settings)
        method = MethodDefaults(config.method, {}, config.rounded)
        try:
            stored_settings = RunSpec.from_request(stored_request, method).to_config().settings
            limits = {program: StepLimit.read(text) for program, text in config.step_limits.items()}
        except UserError as error:
            raise UserError(f"{directory.path / CONFIG_FILENAME} does not fit this run: {error}") from None
        # A controller in the request has replaced the stored name, and would be compared with itself.
        stored_settings["controller"] = config.settings.get("controller")

        spec = RunSpec.from_request(stored_request.with_settings(**request.settings), method)
        requested = spec.to_config()
        check_equal(directory, "machine", config.machine, requested.machine)
        for name, value in stored_settings.items():
            check_equal(directory, name, value, requested.settings.get(name))
        for role, alphabet in requested.alphabets.items():
            check_equal(directory, f"{role} alphabet", str(config.alphabets.get(role)), str(alphabet))
        if for_training:
            check_equal(directory, "own code for", sorted(config.own), sorted(requested.own))
        fitted_limits = limits if directory.has_file(CHECKPOINT_FILENAME) else None
        return replace(spec, data=config.data, layout=config.layout, step_limits=fitted_limits)

    def with_digests(self, resumed_directory: RunDirectory | None) -> RunSpec:
        """Return a copy with the `digests` of the user-defined code.

        Raises:
            UserError: The run in `resumed_directory` was trained with other code.
        """
        parts = self._collect_user_code()
        digests = {name: compute_digest(part) for name, part in parts.items()}
        if resumed_directory:
            digests |= check_digests(resumed_directory, parts, digests)
        return replace(self, digests=digests)

    def _collect_user_code(self) -> dict[str, object]:
        """Return the user-defined parts by name. A task counts by field, so that an error names the edit."""
        roles = self.to_config().own
        parts = {**self.request.code, "machine": self.machine, "controller": self.controller}
        user_parts = {role: parts[role] for role in roles if role != "task"}
        if "task" in roles:
            task = self.request.unprepared_task
            for task_field in fields(task):
                value = getattr(task, task_field.name)
                if task_field.name not in _EDITABLE_TASK_FIELDS and value is not task_field.default:
                    user_parts[f"task's {task_field.name}"] = value
            if type(task) is not Task:
                user_parts["task's class"] = type(task)
        return user_parts

    def initialize_machine(self, restarts: int = 0, copies: int = 1) -> Machine:
        """Return an untrained machine, whose weights depend only on `settings.seed` and `restarts`.

        Args:
            restarts: The number of earlier attempts. Each attempt gets different weights.
            copies: How many copies of the weights the caller will hold in memory.

        Returns:
            An instance of `machine`, or of its discrete form. It is rounded if `is_rounded` is true.

        Raises:
            UserError: That many copies do not fit in memory, or a user-defined constructor fails.
        """
        key = jax.random.fold_in(jax.random.key(self.settings.seed), 2 * restarts)
        constructor: Callable[..., Machine] = self.machine
        if self.is_discrete and (form := find_discrete_form(self.machine)):
            constructor = partial(cast(Callable[..., Machine], form.get_class()), vocabulary=self.vocabulary)
        elif is_builtin(self.machine) and self.controller in CONTROLLERS.values():
            constructor = partial(_construct_compiled, self.machine)
        construct = partial(constructor, self.task, self.shape, self.controller, key=key)
        make_machine = partial(
            call_user_code, construct, describe_call=lambda: f"Making the {self.machine.name}"
        )
        integers = {name: value for name, value in self.shape if type(value) is int}
        large_settings = [f"{name} {value:,}" for name, value in integers.items() if value >= _LARGE_SETTING]
        if large_settings:
            leaves = jax.tree.leaves(eqx.filter_eval_shape(make_machine))
            weight_count = sum(getattr(leaf, "size", 0) for leaf in leaves)
            subject = f"With {' and '.join(large_settings)}, the machine's {weight_count:,} weights"
            require_memory(copies * 4 * weight_count, lambda: subject, "Make it smaller.")
        machine = make_machine()
        return cast(Roundable, machine).rounded() if self.is_rounded else machine

    def to_config(self) -> Config:
        """Return this spec as config.json stores it."""
        task = self.request.unprepared_task
        limits = self.step_limits or {}
        user_defined = {
            "task": None if isinstance(task, FileTask) or is_builtin(task) else task.name,
            "machine": None if is_builtin(self.machine) else self.machine.__name__,
            "controller": None if self.shape.controller in CONTROLLERS else self.shape.controller,
            "hint_loss": self.request.hint_loss and "a function",
            "optimiser": self.request.optimiser and "an Optax optimiser",
            "method": None if isinstance(self.request.method, str | None) else self.method,
        }
        return Config(
            task=self.task.name,
            machine=self.machine.name,
            method=self.method,
            rounded=self.is_rounded,
            own={role: name for role, name in user_defined.items() if isinstance(name, str)},
            settings=flatten_settings(self.settings, self.shape, self.task.own_settings),
            alphabets={
                role: AlphabetRecord(symbols=alphabet.symbols, bits=alphabet.bits)
                for role, alphabet in self.task.alphabets.items()
            },
            data=self.data,
            layout=self.layout,
            step_limits={program: text for program, limit in limits.items() if (text := limit.written())},
            code=dict(self.digests),
            versions=_get_versions(),
        )


@eqx.filter_jit
def _construct_compiled(
    constructor: Callable[..., Machine], *arguments: object, key: PRNGKeyArray
) -> Machine:
    """Call `constructor` in one compiled program. Otherwise each layer's shape takes several compilations."""
    return constructor(*arguments, key=key)


def flatten_settings(*groups: Settings) -> dict[str, Json]:
    """Merge several `groups` of settings into one dict of JSON values."""
    return {name: value for group in groups for name, value in group.model_dump(mode="json").items()}


@cache
def _get_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES} | {"python": "{}.{}".format(*sys.version_info)}


def _find_stored_task(directory: RunDirectory, config: Config, request: Request) -> Task:
    """Return the task in `request`, or else the one that `config` names or describes."""
    if request.task is None and config.data and config.data.setup:
        task: Task = make_file_task(config.data.setup, config.alphabets, config.settings.get("sizes", ()))
    else:
        task = find_task(config.task if request.task is None else request.task)
    if Task.name not in (task.name, config.task):  # an unnamed task matches any name
        check_equal(directory, "task", config.task, task.name)
    return task
