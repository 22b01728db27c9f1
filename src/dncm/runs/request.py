"""The arguments of `train`, separated into code, settings and data, before any default is applied."""

import codecs
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import ClassVar, Protocol

lazy import optax

from dncm.core.controllers import Controller
from dncm.core.errors import UserError
from dncm.core.hints import Hints
from dncm.core.machine import Machine
from dncm.core.subtrace import HintLoss
from dncm.core.task import Task
from dncm.core.types import SettingValue
from dncm.datasets.files.dataset import Dataset, read_dataset
from dncm.datasets.files.table import Reading, read_table
from dncm.registry import find_machine, find_task, find_task_or_machine
from dncm.runs.directory import Config
from dncm.runs.settings import ResolvedSettings, resolve_settings

type Optimiser = optax.GradientTransformation  # a dataclass would import Optax to evaluate its annotation

_CODE_OPTIONS = ("machine", "controller", "hint_loss", "optimiser", "method")
_TRACE_SETTINGS = ("discrete", "fallback")


class NamedMethod(Protocol):
    """A user's training method, of which a run needs only the name and the digest."""

    name: ClassVar[str]


@dataclass(frozen=True)
class Request:
    """The arguments of `train`, as a training method sees them before it supplies its defaults.

    One that is None or omitted takes its default, or a stored run's value. A method usually reads
    `get_settings`, `machine_class`, `unprepared_task` and `dataset`, which is None without `data`.
    """

    task: str | Task | None
    machine: str | type[Machine] | None = None
    controller: str | type[Controller] | None = None
    hint_loss: HintLoss | None = None
    optimiser: Optimiser | None = None
    method: str | NamedMethod | None = None
    settings: Mapping[str, SettingValue] = field(default_factory=dict)
    dataset: Dataset | None = None

    @staticmethod
    def from_options(
        subject: SettingValue,
        options: Mapping[str, SettingValue],
        resumed: Config | None = None,
        *,
        for_training: bool = True,
    ) -> Request:
        """Create a request from the keyword `options` of `train`, and read their `data` if they have any.

        Args:
            subject: The task. With `data`, it may be a machine.
            options: The keyword arguments, by name.
            resumed: The config of a run to resume. `data` is read with that run's layout and tokens.
            for_training: Whether to check that the rows of `data` are short enough to train on.
        """
        settings = dict(options)
        code = {role: settings.pop(role, None) for role in _CODE_OPTIONS}
        hints = settings.pop("hints", None)
        data = settings.pop("data", None)
        tokens = settings.pop("tokens", None)
        if hints is not None:
            settings = (hints.settings() if isinstance(hints, Hints) else {"hints": hints}) | settings
        if data is None:
            task = find_task(subject)
            reading = pop_reading_options(settings, find_machine(code["machine"], task), has_data=False)
            for name in reading if tokens is None else [*reading, "tokens"]:
                raise UserError(f"--{name} says how to read a file. Give one with --data.")
            return Request(task, settings=settings, **code)

        named_task, machine = find_task_or_machine(subject, code.pop("machine"))
        reading = pop_reading_options(settings, machine, has_data=True)
        if resumed and resumed.data and resumed.data.setup:
            tokens = tokens or resumed.data.setup.tokens
        if not isinstance(data, Dataset):
            table = read_table(data, **reading, stored_layout=resumed.layout if resumed else None)
            data = read_dataset(table, machine, named_task, tokens, for_training=for_training)
        if not resumed:
            _check_file_settings(data, machine, settings)
        return Request(data.task, machine, settings=settings, dataset=data, **code)

    @property
    def code(self) -> dict[str, object]:
        """The parts that may be user-defined, by role."""
        return {role: getattr(self, role) for role in ("task", *_CODE_OPTIONS)}

    @property
    def unprepared_task(self) -> Task:
        """The task before the settings have prepared it. A name is looked up."""
        return find_task(self.task or "")

    @property
    def machine_class(self) -> type[Machine]:
        """The machine. A name is looked up, and None is the task's default machine."""
        return find_machine(self.machine, self.unprepared_task)

    def with_settings(self, **settings: SettingValue) -> Request:
        """Return a copy in which these `settings` are added or replaced."""
        return replace(self, settings={**self.settings, **settings})

    def get_settings(self) -> dict[str, SettingValue]:
        """Return the caller's settings, which override the example file's and then the task's."""
        machine = self.machine_class
        file_settings = self.dataset.compute_default_settings(machine) if self.dataset else {}
        file_settings = {name: value for name, value in file_settings.items() if name not in _TRACE_SETTINGS}
        settings = {**self.unprepared_task.settings_of(machine), **file_settings, **self.settings}
        if self.controller is not None:
            settings["controller"] = getattr(self.controller, "__name__", self.controller)
        return settings

    def get_trace_settings(self) -> dict[str, SettingValue]:
        """Return the settings that whole traces in the example file imply, for a method that uses them."""
        file_settings = self.dataset.compute_default_settings(self.machine_class) if self.dataset else {}
        return {name: value for name, value in file_settings.items() if name in _TRACE_SETTINGS}

    def resolve_settings(self, defaults: Mapping[str, SettingValue]) -> ResolvedSettings:
        """Return every setting, validated. `defaults` are those of the training method."""
        return resolve_settings(self.unprepared_task, self.machine_class, self.get_settings(), defaults)


def pop_reading_options(
    options: dict[str, SettingValue], machine: type[Machine], *, has_data: bool
) -> dict[str, SettingValue]:
    """Remove the options of `Reading` from `options`, and return those that are not None.

    A setting of `machine` with the same name stays, such as the `encoding` of a Seq2Seq, unless `has_data`
    is true and the value names a text encoding.
    """
    machine_names = set(machine.Settings.model_fields)
    with suppress(LookupError, TypeError):
        if has_data and codecs.lookup(options["encoding"]):
            machine_names.discard("encoding")
    retained_names = {name for name in machine_names if options.get(name) is not None}
    names = [name for name in Reading.__annotations__ if name not in retained_names]
    return {name: value for name in names if (value := options.pop(name, None)) is not None}


def _check_file_settings(
    dataset: Dataset, machine: type[Machine], requested: Mapping[str, SettingValue]
) -> None:
    """Raise `UserError` if a `requested` setting does not apply to a file, or the file's setup is invalid.

    The setup is validated alone, so that an error in it is not attributed to the caller's settings.
    """
    for name in requested.keys() & {"sizes", "examples", "teacher", "traces"}:
        raise UserError(f"The setting {name} does not apply to training on a file. Drop it.")
    try:
        request = Request(dataset.task, machine, dataset=dataset)
        request.resolve_settings({**machine.training_defaults, **request.get_trace_settings()})
    except UserError as error:
        raise UserError(f"The setup in {dataset.examples.name} does not fit: {error}") from None
