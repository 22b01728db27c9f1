"""Upgrades the records of a stored run to the current format when they are read. It never writes a file.

`migrate_config` needs only the stored files. `migrate_settings` also needs the machine's class and the task,
which the caller of `load` supplies later: a config does not say which class a user's machine derives from.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress

from dncm.core.errors import UserError
from dncm.core.machine import Machine
from dncm.core.task import Task
from dncm.core.training_settings import TrainingSettings
from dncm.core.types import Json
from dncm.datasets.files.schema import DataRecord, StoredExamples

# For each setting that a stored record may lack, the value that was in effect for such a record. These are
# literals, so that a field's default can change. A new setting needs an entry.
IMPLIED_TRAINING_SETTINGS: Mapping[str, Json] = {
    "restart_after": 0,
    "check_reach": 2.0,
    "examples": None,
    "repeats": 1,
    "short_examples": 0,
    "curriculum": 0.2,
    "curriculum_mix": False,
    "example_noise": 0.0,
    "base": None,
    "teacher": None,
    "hints": "none",
    "density": 1.0,
    "traces": None,
    "trace_choice": "random",
    "fallback": False,
    "hint_weight": 1.0,
    "hint_noise": 0.0,
    "hint_noise_per": "hint",
    "warmup": 300,
    "steps": 4000,
    "batch_size": 16,
    "learning_rate": 0.003,
    "decay": 0.3,
    "clip_norm": 1.0,
    "state_noise": 0.0,
    "feedback_noise": 0.0,
    "noise_ramp": 0.3,
    "entropy_bonus": 0.0,
    "gradient_noise": 0.0,
    "fused": True,
}
IMPLIED_MACHINE_SETTINGS: Mapping[str, Json] = {
    "waits": False,  # NTM
    "discrete": False,  # NTM
    "variables": True,  # NTM
    "ring_cells": "2n+2",  # NTM
    "last_corner": "halting",  # NRAM
    "hidden": None,  # NPI
    "encoding": "binary",  # DNGPU
}
_NTM_SETTINGS = {"cell_width", "heads", "waits", "variables", "discrete"}


def migrate_config(fields: Json) -> Json:
    """Return the parsed `fields` of a config.json of format 1 or 2 in format 2.

    Fields that are malformed are returned unchanged, so that validation can name the damage.
    """
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        if fields.get("format", 1) == 1:
            settings, method = infer_method(fields["settings"], "machine" in fields["own"])
            is_rounded = method == "imitation"
            fields = fields | {"format": 2, "settings": settings, "method": method, "rounded": is_rounded}
        return fields | {"settings": add_training_settings(fields["settings"])}
    return fields


def infer_method(settings: Mapping[str, Json], has_user_machine: bool) -> tuple[dict[str, Json], str]:
    """Return the settings that were in effect for a run of format 1, and the name of its training method."""
    if not settings.keys() >= _NTM_SETTINGS:
        return dict(settings), "gradient"
    is_discrete = settings["discrete"] and not has_user_machine  # a subclass ignored the setting
    is_imitation = is_discrete and settings["hints"] in ("imitation", "given")
    return {**settings, "discrete": is_discrete}, "imitation" if is_imitation else "gradient"


def add_training_settings(settings: Mapping[str, Json]) -> dict[str, Json]:
    """Return stored `settings`, with the implied value of each training setting that they lack."""
    return {**IMPLIED_TRAINING_SETTINGS, **settings}


def migrate_data_record(data: DataRecord, read_examples: Callable[[], StoredExamples | None]) -> DataRecord:
    """Infer a missing `setup.labels` from the run's stored examples, which `read_examples` returns."""
    setup = data.setup
    if setup and setup.labels is None and setup.tokens == "words":
        with suppress(UserError):  # damage to the examples is reported by the code that uses them
            if examples := read_examples():
                has_labels = all(len(case.answer) <= 1 for case in examples.count_rows())
                return data.model_copy(update={"setup": setup.model_copy(update={"labels": has_labels})})
    return data


def migrate_settings(settings: Mapping[str, Json], task: Task, machine: type[Machine]) -> dict[str, Json]:
    """Return stored `settings` with every setting of `machine`, and without nulls that do not apply.

    Format 1 stored some tasks' settings as nulls for all tasks of the same machine.
    """
    fields = machine.Settings.model_fields
    implied = {name: field.get_default(call_default_factory=True) for name, field in fields.items()}
    implied = {name: value for name, value in implied.items() if not fields[name].is_required()}
    for cls in machine.Settings.__mro__:  # a user's field may have the name of a built-in machine's
        if cls.__module__.startswith("dncm."):
            names = IMPLIED_MACHINE_SETTINGS.keys() & getattr(cls, "model_fields", {}).keys()
            implied |= {name: IMPLIED_MACHINE_SETTINGS[name] for name in names}
            if "ring_cells" in names and task.memory_size is not None:
                implied["ring_cells"] = None
    declared = {*fields, *TrainingSettings.model_fields, *type(task.own_settings).model_fields}
    return implied | {
        name: value for name, value in settings.items() if name in declared or value is not None
    }
