"""Combines defaults and the caller's settings into the validated settings of a run."""

from collections.abc import Mapping
from typing import NamedTuple

from pydantic import ValidationError

from dncm.core.errors import UserError, brief, unknown_name
from dncm.core.hints import IMITATION, NO_HINTS
from dncm.core.machine import Machine
from dncm.core.protocols import Pooled
from dncm.core.settings import Fraction, MachineSettings, Settings
from dncm.core.task import Task
from dncm.core.training_settings import TrainingSettings
from dncm.core.types import SettingValue


class ResolvedSettings(NamedTuple):
    """All settings of a run, by the class that declares them."""

    training: TrainingSettings
    machine: MachineSettings
    task: Settings


def resolve_settings(
    task: Task,
    machine: type[Machine],
    requested: Mapping[str, SettingValue],
    defaults: Mapping[str, SettingValue],
) -> ResolvedSettings:
    """Validate the `requested` settings, which override the method's `defaults` and then the fields'.

    An unknown name is ignored if its value is None, as for an option that was not given.
    """
    teachers = task.teachers_of(machine)
    values = {"sizes": task.sizes, **defaults, **task.own_settings.model_dump()}
    values |= {"teacher": next(iter(teachers))} if teachers else {"hints": NO_HINTS}
    if task.base:
        values["base"] = task.base.name
    controller = requested.get("controller", "gated")
    if is_enabled(requested.get("content")) or controller not in ("gated", "feedforward"):
        values["repeats"] = 1  # these can memorise repeated problems, and then generalise worse
    values |= requested

    task_class = type(task.own_settings)
    known_names = [*TrainingSettings.model_fields, *machine.Settings.model_fields, *task_class.model_fields]
    for name, value in values.items():
        if name not in known_names and value is not None:
            raise unknown_name("setting", name, known_names)
    training = _validate_settings(TrainingSettings, values)
    machine_settings = _validate_settings(machine.Settings, values)
    task_settings = _validate_settings(task_class, values)
    if teachers and training.teacher is not None and training.teacher not in teachers:
        raise unknown_name("teacher", training.teacher, teachers)
    if training.traces and training.density != 1 and training.hints != NO_HINTS:
        raise UserError(
            f"traces={training.traces} and density={training.density} both select the examples that get "
            "hints. Give one of them."
        )
    if training.trace_choice != "random" and not getattr(machine_settings, "discrete", False):
        raise UserError(
            f"trace_choice={training.trace_choice!r} requires a discrete machine. "
            f"Drop trace_choice, or give --hints {IMITATION}."
        )
    if training.restart_after and issubclass(machine, Pooled):
        raise UserError(f"The machine {machine.name} is never restarted. Drop restart_after.")
    if training.base is not None and task.base is None:
        raise UserError(f"The task {task.name} extends no other run. Train it from the start.")
    return ResolvedSettings(training, machine.settled(task, machine_settings), task_settings)


def is_enabled(value: SettingValue) -> bool:
    """Return whether `value` is true as a boolean setting. It may be text that is not validated yet."""
    return str(value).lower() in ("true", "1", "yes", "on", "t", "y")


def _validate_settings[Group: Settings](cls: type[Group], values: Mapping[str, SettingValue]) -> Group:
    """Create `cls` from those `values` that it declares, or raise `UserError` for the first invalid one."""
    try:
        return cls(**{name: values[name] for name in cls.model_fields if name in values})
    except ValidationError as error:
        raise UserError(_describe_invalid_setting(error)) from None


def _describe_invalid_setting(error: ValidationError) -> str:
    details = error.errors()[0]
    name = details["loc"][0]
    field = TrainingSettings.model_fields.get(str(name))
    fix = details["msg"].removeprefix("Value error, ").replace("Input should", "It should").rstrip(".")
    if field is not None and field.metadata == Fraction.__metadata__[0].metadata:  # type: ignore[attr-defined]
        fix = "It is a fraction: give a number from 0 to 1"
    return f"The setting {name} cannot be {brief(details['input'])}. {fix}."
