"""Which objects belong to a library, and their public names, which stay the same when it is upgraded."""

import sys
from dataclasses import fields
from types import FunctionType, ModuleType

from dncm.registry import TASKS
from dncm.runtime.user_code import is_user_file, is_user_module_name

# A digest contains the names of the library objects that the user's code refers to. An object that dncm does
# not export is named by its module, so one that has moved is listed here with the name in stored digests.
_STORED_NAMES = {
    "dncm.machines.ntm.continuous.machine.NTMSettings": "dncm.machines.ntm.machine.NTMSettings",
    "dncm.machines.nram.continuous.machine.NRAMSettings": "dncm.machines.nram.machine.NRAMSettings",
    "dncm.machines.npi.continuous.machine.NPISettings": "dncm.machines.npi.machine.NPISettings",
    "dncm.experiments.papers.mirman_ntm.measure_heads": "dncm.papers.mirman_ntm.heads",
    "dncm.experiments.papers.mirman_nram.measure_known_values": "dncm.papers.mirman_nram.with_known_values",
    "dncm.experiments.papers.reed.measure_table_scores": "dncm.papers.reed.table_scores",
    "dncm.experiments.papers.deletang.measure_soft_score": "dncm.papers.deletang.soft_score",
}


def is_user_module(module: ModuleType) -> bool:
    namespace = vars(module)
    if not namespace.get("__file__") and "__path__" in namespace:  # a directory without __init__.py
        return any(map(is_user_file, namespace["__path__"]))
    return is_user_module_name(module.__name__)


def is_user_function(function: FunctionType) -> bool:
    """Return whether the user wrote `function`. Its globals decide, since `wraps` overwrites `__module__`."""
    return is_user_module_name(function.__globals__.get("__name__"))


def find_public_name(value: object) -> str | None:
    """Return the shortest name under which a library exports this function or class, or None."""
    if isinstance(value, FunctionType):
        if is_user_function(value):
            return None
        if name := _find_builtin_task_field(value):
            return name
    elif not isinstance(value, type) and is_user_module_name(type(value).__module__):
        return None  # attribute access would run the user's `__getattr__`
    module_name = getattr(value, "__module__", None)
    name = getattr(value, "__name__", None)
    if not (isinstance(module_name, str) and isinstance(name, str)) or is_user_module_name(module_name):
        return None
    parts = [part.lstrip("_") for part in module_name.split(".") if part != "_src"]
    prefixes = [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
    for prefix in [*prefixes, module_name]:
        module = sys.modules.get(prefix)
        if module and name in vars(module) and getattr(module, name) is value:
            return _STORED_NAMES.get(f"{prefix}.{name}", f"{prefix}.{name}")
    return None


def _find_builtin_task_field(function: FunctionType) -> str | None:
    """Name a function of a built-in task by that task and its field or teacher, since it is not exported."""
    for task_name, target in TASKS.items():
        module_name, _, variable = target.partition(":")
        if module_name != function.__globals__["__name__"]:
            continue
        task = function.__globals__[variable]
        members = {field.name: getattr(task, field.name) for field in fields(task)}
        for machine in task.teachers:
            teachers = task.teachers_of(machine)
            members |= {f"{machine.__name__} teacher {name}": teachers[name] for name in teachers}
        for member_name, member in members.items():
            if member is function:
                return f"{task_name} {member_name}"
    return None
