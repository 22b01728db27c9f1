"""Names for tasks and machines. Each is imported when it is first asked for."""

import hashlib
import pkgutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from dncm.core.errors import UserError, brief, unknown_name
from dncm.core.machine import Machine
from dncm.core.task import Task
from dncm.core.types import SettingValue
from dncm.runtime.user_code import call_user_code
lazy from dncm.machines.imitable import DiscreteForm

MACHINES = {
    "ntm": "dncm.machines.ntm.continuous.machine:NTM",
    "nram": "dncm.machines.nram.continuous.machine:NRAM",
    "npi": "dncm.machines.npi.continuous.machine:NPI",
    "seq2seq": "dncm.machines.baselines.seq2seq:Seq2Seq",
    "lstm": "dncm.machines.baselines.lstm:LSTM",
    "memory-network": "dncm.machines.baselines.memory_network:MemoryNetwork",
    "transformer": "dncm.machines.baselines.transformer:Transformer",
    "dngpu": "dncm.machines.baselines.dngpu:DNGPU",
}

# For a machine's class, the function that returns the discrete form of that class or of a subclass.
DISCRETE_FORMS = {MACHINES["ntm"]: "dncm.machines.ntm.discrete.form:get_discrete_form"}
TASKS = {
    "ntm/copy": "dncm.tasks.ntm.bit_strings:copy",
    "ntm/flip3rd": "dncm.tasks.ntm.bit_strings:flip3rd",
    "ntm/repeat-flip3rd": "dncm.tasks.ntm.bit_strings:repeat_flip3rd",
    "ntm/repeat-copy-twice": "dncm.tasks.ntm.bit_strings:repeat_copy_twice",
    "ntm/dyck": "dncm.tasks.ntm.dyck:dyck",
    "ntm/bit-copy": "dncm.tasks.ntm.bit_vectors:bit_copy",
    "ntm/associative-recall": "dncm.tasks.ntm.bit_vectors:associative_recall",
    "chomsky/even-pairs": "dncm.tasks.chomsky.regular:even_pairs",
    "chomsky/parity": "dncm.tasks.chomsky.regular:parity",
    "chomsky/cycle-navigation": "dncm.tasks.chomsky.regular:cycle_navigation",
    "chomsky/modular-arithmetic": "dncm.tasks.chomsky.regular:modular_arithmetic",
    "chomsky/stack-manipulation": "dncm.tasks.chomsky.context_free:stack_manipulation",
    "chomsky/reverse": "dncm.tasks.chomsky.context_free:reverse",
    "chomsky/brackets": "dncm.tasks.chomsky.context_free:brackets",
    "chomsky/solve-equation": "dncm.tasks.chomsky.context_free:solve_equation",
    "chomsky/duplicate": "dncm.tasks.chomsky.context_sensitive:duplicate",
    "chomsky/missing-duplicate": "dncm.tasks.chomsky.context_sensitive:missing_duplicate",
    "chomsky/odds-first": "dncm.tasks.chomsky.context_sensitive:odds_first",
    "chomsky/addition": "dncm.tasks.chomsky.context_sensitive:addition",
    "chomsky/multiplication": "dncm.tasks.chomsky.context_sensitive:multiplication",
    "chomsky/sqrt": "dncm.tasks.chomsky.context_sensitive:sqrt",
    "chomsky/bucket-sort": "dncm.tasks.chomsky.context_sensitive:bucket_sort",
    "nram/access": "dncm.tasks.nram.access:task",
    "nram/increment": "dncm.tasks.nram.increment:task",
    "nram/copy": "dncm.tasks.nram.copying:copy",
    "nram/reverse": "dncm.tasks.nram.copying:reverse",
    "nram/swap": "dncm.tasks.nram.swap:task",
    "nram/permutation": "dncm.tasks.nram.permutation:task",
    "nram/list-k": "dncm.tasks.nram.list_k:task",
    "nram/list-search": "dncm.tasks.nram.list_search:task",
    "nram/merge": "dncm.tasks.nram.merge:task",
    "nram/walk-bst": "dncm.tasks.nram.walk_bst:task",
    "npi/add": "dncm.tasks.npi.addition:task",
    "npi/bubblesort": "dncm.tasks.npi.sorting:task",
    "npi/max": "dncm.tasks.npi.maximum:task",
    "npi/cars": "dncm.tasks.npi.cars.turning:task",
    "npi/multitask": "dncm.tasks.npi.multitask:task",
}


def find_task(task: str | Task) -> Task:
    """Return `task` itself, the built-in task of that name, or the one at `path/to/file.py:name`."""
    if isinstance(task, Task):
        return task
    if not isinstance(task, str):
        raise UserError(f"{brief(task)} is not a task. Give a dncm.Task or a name such as 'ntm/copy'.")
    if is_file_reference(task):
        definition, name = load_definition(task, "task", _is_task), task.rpartition(":")[2]
        return replace(definition, name=name) if definition.name == Task.name else definition
    if task in MACHINES:
        raise UserError(f"{task} is a machine. Name a task, or give it a file of examples with --data.")
    if task not in TASKS:
        raise unknown_name("task", task, [*TASKS, "path/to/file.py:name"])
    return pkgutil.resolve_name(TASKS[task])


def find_machine(machine: str | type[Machine] | None, task: Task | None) -> type[Machine]:
    """Look up `machine` as `find_task` would. If it is None, use that of the task's first teacher."""
    if machine is None and task is not None:
        machine = next(iter(task.members()[0].teachers), "nram" if task.alphabet is None else "ntm")
    if isinstance(machine, str) and is_file_reference(machine):
        machine = load_definition(machine, "machine", _is_machine)
    if isinstance(machine, type) and issubclass(machine, Machine):
        if missing := sorted(machine.__abstractmethods__ | (set() if hasattr(machine, "name") else {"name"})):
            raise UserError(f"The machine {machine.__name__} lacks `{'`, `'.join(missing)}`. Define that.")
        return machine
    if machine not in MACHINES:
        raise unknown_name("machine", machine, [*MACHINES, "path/to/file.py:name"])
    return pkgutil.resolve_name(MACHINES[str(machine)])


def find_discrete_form(machine: type[Machine]) -> DiscreteForm | None:
    """Return the discrete counterpart of `machine`, or None if it has none."""
    for base in machine.__mro__:
        if target := DISCRETE_FORMS.get(f"{base.__module__}:{base.__qualname__}"):
            return pkgutil.resolve_name(target)(machine)
    return None


def find_task_or_machine(
    subject: str | Task | type[Machine], machine: str | type[Machine] | None
) -> tuple[Task | None, type[Machine]]:
    """Look up the `subject` of an example file, which is a machine or the task of the examples."""
    definition: Any = subject
    if isinstance(subject, str) and is_file_reference(subject):
        definition = load_definition(subject, "task or machine", _is_task, _is_machine)
    if isinstance(definition, Task) or definition in TASKS:
        task = find_task(cast(str | Task, subject))
        return task, find_machine(machine, task)
    machine_class = find_machine(definition, None)
    if machine is not None and find_machine(machine, None) is not machine_class:
        raise UserError(f"Two machines are named, {machine_class.name} and another. Drop --machine.")
    return None, machine_class


def find_task_by_program(machine: type[Machine], program: str | None, source: str) -> Task:
    """Return the built-in task whose entry point is `program`, the first call in the file `source`."""
    tasks_with_teachers = [task for task in map(find_task, reversed(TASKS)) if task.teachers_of(machine)]
    tasks = {next(iter(task.programs())): task for task in tasks_with_teachers}
    if program not in tasks:
        raise UserError(
            f"The first example in {source} must have calls that start with one of "
            f"{', '.join(sorted(tasks))}. "
            "For an environment of your own, name its task instead of the machine."
        )
    return tasks[program]


def find_variants(variants: str | Mapping[str, SettingValue]) -> Mapping[str, Mapping[str, SettingValue]]:
    """Return the options of `train` by variant name, loading them from `path/to/file.py:name` if needed."""
    if isinstance(variants, str) and is_file_reference(variants):
        return load_definition(variants, "dict of variants", _are_variants)
    if isinstance(variants, str) or not _are_variants(variants):
        raise UserError(
            f"The variants cannot be {brief(variants)}. Give options by name, as in "
            "{'wide': {'width': 100}}, or path/to/file.py:name of such a dict."
        )
    return variants


def is_task_name(name: str) -> bool:
    """Return whether `name`, which could also be a run directory, refers to a task."""
    looks_like_task = name.partition("/")[0] in {
        *MACHINES,
        *(task.partition("/")[0] for task in TASKS),
    } or is_file_reference(name)
    return looks_like_task and not Path(name).is_dir()


def is_file_reference(name: str) -> bool:
    """Return whether `name` has the form `path/to/file.py:name`."""
    return name.rpartition(":")[0].endswith(".py")


def is_builtin(value: Task | type[Machine]) -> bool:
    """Return whether `value` is the built-in task or machine of its name, and not a modified copy."""
    target = (TASKS if isinstance(value, Task) else MACHINES).get(getattr(value, "name", ""))
    return target is not None and pkgutil.resolve_name(target) is value


def describe_tasks() -> list[dict[str, object]]:
    """Return the records that `make reference` writes to catalogue.json."""
    return [
        {
            "task": task.name,
            "machine": find_machine(None, task).name,
            "sizes": list(task.sizes),
            "description": task.description,
        }
        for task in map(find_task, TASKS)
    ]


def _is_task(value: object) -> bool:
    return isinstance(value, Task)


def _is_machine(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Machine)


def _are_variants(value: object) -> bool:
    return isinstance(value, Mapping) and all(
        isinstance(name, str) and isinstance(options, Mapping) for name, options in value.items()
    )


def load_definition(reference: str, description: str, *predicates: Callable[[object], bool]) -> Any:  # noqa: ANN401
    """Return the value at `path/to/file.py:name`, which must satisfy one of `predicates`."""
    file, _, name = reference.rpartition(":")
    if not Path(file).is_file():
        raise UserError(f"There is no file {file}. Name a {description} as path/to/file.py:name.")
    content = call_user_code(Path(file).read_bytes, describe_call=lambda: f"Reading {file}")
    namespace = _run_file(file, Path(file).resolve(), content)
    candidates = {
        key: value for key, value in namespace.items() if any(is_kind(value) for is_kind in predicates)
    }
    if not candidates:
        raise UserError(f"{file} defines no {description}. Define `{name}` in it.")
    if name not in candidates:
        raise unknown_name(f"{description} in {file}:", name, candidates)
    return candidates[name]


@lru_cache(8)
def _run_file(file: str, path: Path, content: bytes) -> dict[str, object]:
    """Execute a file and return its globals. It is cached, so that its task and machine share classes."""
    sys.path.append(str(path.parent))  # as for a script, the modules beside it can be imported
    # So that it can also be one of a directory's modules, which import each other as `from . import other`.
    package = f"_dncm_user_{hashlib.sha256(bytes(path.parent)).hexdigest()[:12]}"
    sys.modules.setdefault(package, ModuleType(package)).__path__ = [str(path.parent)]
    name = f"{package}.<run_path>"
    module = module_from_spec(ModuleSpec(name, SourceFileLoader(name, file), origin=file))
    module.__file__ = file

    def execute_module() -> None:
        exec(compile(content, file, "exec", dont_inherit=True), vars(module))

    sys.modules[name] = module  # while it runs, as `dataclass` looks up the module of a class
    try:
        call_user_code(execute_module, describe_call=lambda: f"Loading {file}")
    finally:
        del sys.modules[name]
    return vars(module)
