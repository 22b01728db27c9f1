"""The discrete form of `NTM`, or of a user's subclass of it."""

import dataclasses
from collections.abc import Mapping
from functools import lru_cache, partial

from dncm.core.task import Task
from dncm.core.types import SettingValue
from dncm.machines.imitable import DiscreteForm, Imitable
from dncm.machines.ntm.continuous.machine import NTM, NTMSettings
from dncm.machines.ntm.discrete.machine import DiscreteNTM
from dncm.machines.ntm.verification.teacher_table import TeacherTable

# The methods that define a step, its weights, its hints or its loss. A discrete NTM bypasses each.
_STEP_METHODS = (
    "__init__",
    "answer",
    "conclude",
    "control",
    "demonstrate",
    "episode",
    "example",
    "layout",
    "perturbed",
    "readout_sizes",
    "rounded",
    "score",
    "setup",
    "solver",
    "trainable",
)


def get_discrete_form(machine: type[NTM]) -> DiscreteForm:
    """Return the discrete form of `machine`. It keeps the defaults in which `machine` differs from `NTM`."""
    changed_defaults = {
        name: value
        for name, value in machine.training_defaults.items()
        if (name, value) not in NTM.training_defaults.items()
    }
    defaults = {**DiscreteNTM.training_defaults, **changed_defaults}
    return DiscreteForm(partial(_derive_class, machine), defaults, partial(_find_conflict, machine))


@lru_cache(16)
def _derive_class(machine: type[NTM]) -> type[Imitable[TeacherTable]]:
    """Return a subclass of both `machine` and `DiscreteNTM`, under the name of `machine`."""
    if machine is NTM:
        return DiscreteNTM
    members = {"__init__": DiscreteNTM.__init__, "__module__": machine.__module__}
    return type(machine.__name__, (machine, DiscreteNTM), members)


def _find_conflict(machine: type[NTM], task: Task, settings: Mapping[str, SettingValue]) -> str:
    """Return why `machine` cannot be discrete on `task` with these `settings`, or ""."""
    if overrides := _list_step_overrides(machine):
        return f"{machine.__name__} overrides `{overrides[0]}`, but a discrete NTM has its own step."
    if task.inputs.bits or task.outputs.bits:
        return "The symbols are vectors of bits, and a discrete cell holds one of a few values."
    if str(settings.get("content")).lower() not in ("none", "false", "0", "no", "off", "f", "n"):
        return "A discrete NTM does not address by content."
    if settings.get("controller", "feedforward") != "feedforward":
        return "A discrete NTM has a feedforward controller."
    for name in ("cell_width", "state_size"):
        if name in settings and str(settings[name]) != str(NTMSettings.model_fields[name].default):
            return f"In a discrete NTM, {name} follows from the teacher."
    return ""


def _list_step_overrides(machine: type[NTM]) -> list[str]:
    """Return the step methods that `machine` defines apart from `NTM`, and the weights that it adds."""
    subclasses = [cls for cls in machine.__mro__ if cls not in NTM.__mro__]
    methods = [name for name in _STEP_METHODS if any(name in vars(cls) for cls in subclasses)]
    inherited_fields = {field.name for field in dataclasses.fields(NTM)}
    return methods + [
        field.name for field in dataclasses.fields(machine) if field.name not in inherited_fields
    ]
