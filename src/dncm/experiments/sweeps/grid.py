"""Expands a sweep's options to its distinct cells, and validates each before anything is trained."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, product
from typing import NamedTuple, get_args, get_origin

import numpy as np

from dncm.core.errors import UserError, brief, unknown_name
from dncm.core.hints import IMITATION, NO_HINTS
from dncm.core.limits import RUN_LENGTH_LIMIT
from dncm.core.machine import Machine
from dncm.core.task import Task
from dncm.core.types import Json, SettingValue
from dncm.datasets.files.dataset import Dataset, group_cases_by_length, read_examples_for_task
from dncm.datasets.files.file_task import FileTask
from dncm.datasets.files.table import Table
from dncm.experiments.sweeps.directory import SweepDirectory
from dncm.experiments.sweeps.records import Cell, PinnedDefaults, Scoring
from dncm.models.model import get_required_accuracies, list_default_sizes
from dncm.registry import find_task, find_variants, is_builtin
from dncm.runs.digest import compute_digest, get_undigestible_reason
from dncm.runs.request import Request
from dncm.runs.settings import ResolvedSettings
from dncm.runs.spec import RunSpec, flatten_settings
from dncm.training.selection import create_spec, get_method, load_method, select_method, should_use_gpu
from dncm.training.supervision import list_hint_kinds

MAX_RUN_COUNT = 100_000
DEFAULT_VARIANT = "default"
# These settings have no effect without hints, so one baseline cell represents all their values.
BASELINE_SETTINGS = {
    "hints": NO_HINTS,
    "density": 0.0,
    "traces": None,
    "hint_weight": 0.0,
    "hint_noise": 0.0,
    "hint_noise_per": "hint",
    "trace_choice": "random",
    "fallback": False,
}


@dataclass(frozen=True)
class Grid:
    """Every combination of the tasks, the variants and the options' values.

    Attributes:
        tasks: Tasks, as for `train`. With `data`, they may be machines.
        options: Options of `train`. A list is several values.
        variants: Options by variant name, which override `options`, or "path/to/file.py:name" of them.
        data: The examples to train on.
        test: The examples to score on.
    """

    tasks: Sequence[SettingValue]
    options: Mapping[str, SettingValue] = field(default_factory=dict)
    variants: str | Mapping[str, Mapping[str, SettingValue]] | None = None
    data: Table | None = None
    test: Table | None = None

    def iterate_requests(self, seed_count: int) -> Iterator[tuple[str, Request]]:
        """Yield each combination's variant and request. `seed_count` counts towards MAX_RUN_COUNT."""
        variants = find_variants(self.variants or {DEFAULT_VARIANT: {}})
        subjects = self.tasks if self.data else list(map(find_task, self.tasks))
        list_names = {
            name for task in subjects if isinstance(task, Task) for name in find_list_settings(task)
        }
        axes = {name: _list_values(name, value, name in list_names) for name, value in self.options.items()}
        run_count = math.prod(map(len, (subjects, variants, *axes.values()))) * seed_count
        if not 0 < run_count <= MAX_RUN_COUNT:
            raise UserError(f"This grid has {run_count:,} runs. Give 1 to {MAX_RUN_COUNT:,}.")

        @cache  # the file is validated and encoded once for all cells that read it in the same way
        def load_dataset(
            subject: SettingValue, machine: SettingValue, tokens: SettingValue
        ) -> Dataset | None:
            return Request.from_options(
                subject, {"data": self.data, "machine": machine, "tokens": tokens}
            ).dataset

        for subject, variant, values in product(subjects, variants, product(*axes.values())):
            options = {**dict(zip(axes, values, strict=True)), **variants[variant]}
            for name in options.keys() & {"seed", "data", "extend", "resume", "overwrite"}:
                fix = "Give `seeds` and `first_seed`" if name == "seed" else "Drop it"
                option = "data in a variant" if name == "data" else name
                raise UserError(f"A sweep takes no {option}. {fix}.")
            data = self.data and load_dataset(subject, options.get("machine"), options.get("tokens"))
            yield variant, load_method(Request.from_options(subject, options | {"data": data}))


class PlannedCell(NamedTuple):
    """A cell, with what is needed to run it.

    Attributes:
        request: The cell's code and dataset, in a form that can be sent to a worker. It has no settings.
        sizes: The sizes to test at.
        group: An index that is equal for cells that share a compilation.
        test: The examples to score on, if they come from a separate file.
        prefers_gpu: Whether its seeds train faster as a batch on a GPU.
    """

    cell: Cell
    request: Request
    sizes: tuple[int, ...]
    group: int
    test: Table | None
    prefers_gpu: bool


class _Group(NamedTuple):
    """What is computed once for all cells that share a compilation."""

    number: int
    digests: dict[str, str]
    hint_kinds: list[str]
    test_sizes: tuple[int, ...]
    prefers_gpu: bool


def plan_cells(
    grids: Iterable[Grid], seed_count: int, scoring: Scoring, directory: SweepDirectory
) -> tuple[list[PlannedCell], list[str]]:
    """Return the distinct cells of `grids`, with the defaults that `directory` pins, and notes to print.

    A cell is omitted, with a note, if its task and machine do not support its hint kind.
    """
    planned: dict[str, PlannedCell] = {}
    groups: dict[str, _Group] = {}
    tasks: dict[str, Task] = {}
    # By unsupported hint kind and then by task and machine, the kinds that are supported.
    skipped: dict[str, dict[str, list[str]]] = defaultdict(dict)
    checked_datasets: set[tuple[int, str]] = set()
    pinned = directory.read_pinned_defaults()
    requests = [(grid, *named) for grid in grids for named in grid.iterate_requests(seed_count)]
    # Cells that differ only in their settings must have the same form of the machine.
    fallback_reasons = {
        (variant, request.unprepared_task.name): reason
        for _, variant, request in requests
        if (reason := select_method(request).default_conflict)
    }
    for grid, variant, request in requests:
        task = request.unprepared_task
        machine = request.machine_class
        request, method, resolved = _resolve_cell(request, pinned, (variant, task.name) in fallback_reasons)
        first_task = tasks.setdefault(task.name, task)
        if first_task is not task and not isinstance(task, FileTask) and not _is_same_task(first_task, task):
            raise UserError(f"Two tasks are called {task.name}. Give each its own `name`.")
        settings = _get_cell_settings(resolved)
        portable = _make_portable(request, task, machine)
        parts = machine, portable.controller, request.hint_loss, request.optimiser
        code_key = task.name, method, _get_method_key(request), *map(id, parts)
        shape_key = resolved.machine, resolved.task, settings["teacher"], settings["sizes"]
        if (key := repr((variant, code_key, shape_key, id(request.dataset)))) not in groups:
            user_parts = get_user_parts(portable)
            digests = {
                role: "" if part is None else compute_digest(part) for role, part in user_parts.items()
            }
            spec = create_spec(request)
            groups[key] = _Group(
                len(groups),
                digests,
                list_hint_kinds(spec),
                _select_test_sizes(spec, scoring, grid.test),
                should_use_gpu(spec, seed_count),
            )
        group = groups[key]
        hints = settings["hints"]
        if hints not in group.hint_kinds:
            skipped[hints][f"{task.name} on {machine.name}"] = group.hint_kinds
            continue
        if request.dataset and (group.number, hints) not in checked_datasets:
            checked_datasets.add((group.number, hints))
            spec = create_spec(request)
            get_method(spec).check_dataset(spec)
        cell = Cell(
            task=task.name,
            machine=machine.name,
            variant=variant,
            method=method,
            settings=settings,
            digests=group.digests,
        )
        (machine.limits.soft if scoring.soft else RUN_LENGTH_LIMIT).check_length(group.test_sizes[-1])
        entry = PlannedCell(cell, portable, group.test_sizes, group.number, grid.test, group.prefers_gpu)
        existing = planned.setdefault(cell.key, entry)
        is_undigestible = any(map(get_undigestible_reason, cell.digests.values()))
        if existing.cell != cell or (is_undigestible and existing.group != entry.group):
            raise UserError(
                f"Two cells of {task.name} differ only in your own code. Give each a name as a variant."
            )
    cells = [entry.cell for entry in planned.values()]
    for kind in skipped.keys() - {cell.settings["hints"] for cell in cells}:
        raise unknown_name("hint kind", kind, dict.fromkeys(chain(*skipped[kind].values())))
    notes = [f"Left out: hints {kind} for {', '.join(subjects)}." for kind, subjects in skipped.items()]
    notes += dict.fromkeys(
        f"{reason} So no cell of {task} imitates by default."
        for (_, task), reason in fallback_reasons.items()
    )
    if _is_discrete_baseline_missing(cells):
        notes.append(
            "The hinted cells are discrete. For a baseline of that architecture, add --set discrete=true."
        )
    return list(planned.values()), notes


def _resolve_cell(
    request: Request, pinned: PinnedDefaults, has_continuous_sibling: bool
) -> tuple[Request, str, ResolvedSettings]:
    """Apply the sweep's defaults, and return the new request, the name of its method and all its settings.

    Args:
        request: One combination of the grid.
        pinned: The defaults that the sweep directory pins.
        has_continuous_sibling: Whether another cell of the same task and variant cannot be discrete.
    """
    method, resolved = _resolve_request(request)
    machine = request.machine_class
    is_pinned = pinned.continuous or (machine.name in pinned.continuous_machines and not is_builtin(machine))
    if (has_continuous_sibling and resolved.training.fallback) or (
        is_pinned and _is_discrete_by_default(request, resolved)
    ):
        request = request.with_settings(discrete=False)
        method, resolved = _resolve_request(request)
    if defaults := pinned.settings.get(machine.name):
        applicable = {name for name, value in flatten_settings(*resolved).items() if value is not None}
        names = (defaults.keys() & applicable) - request.settings.keys()
        request = request.with_settings(**{name: defaults[name] for name in names})
        method, resolved = _resolve_request(request)
    return request, method, resolved


def _resolve_request(request: Request) -> tuple[str, ResolvedSettings]:
    defaults = select_method(request).defaults
    return defaults.name, request.resolve_settings(defaults.settings)


def _is_discrete_by_default(request: Request, resolved: ResolvedSettings) -> bool:
    """Return whether the machine is discrete, although no option of `request` requires that."""
    settings = request.get_settings()
    is_required = request.method is not None or "discrete" in settings or settings.get("hints") == IMITATION
    return getattr(resolved.machine, "discrete", False) and not is_required


def _get_method_key(request: Request) -> tuple[int, str]:
    """Identify the method by class and digest, since one given as a class is a new instance each time."""
    return id(type(request.method)), compute_digest(request.method)


def _is_discrete_baseline_missing(cells: Sequence[Cell]) -> bool:
    """Return whether some hinted cell is discrete, and there are baselines, but only continuous ones."""
    kinds = {(cell.settings["hints"] == NO_HINTS, cell.settings.get("discrete")) for cell in cells}
    return kinds >= {(False, True), (True, False)} and (True, True) not in kinds


def find_list_settings(task: Task) -> set[str]:
    """Return the names of the settings of `task` of which a single value is a list."""
    annotations = {name: field.annotation for name, field in type(task.own_settings).model_fields.items()}
    return {name for name, cls in annotations.items() if tuple in map(get_origin, (cls, *get_args(cls)))}


def _list_values(name: str, option: SettingValue, is_list_setting: bool) -> Sequence[SettingValue]:
    """Return the values that `option` sweeps over. A flat list is one value of `sizes` or a list setting."""
    option = option.tolist() if isinstance(option, np.ndarray) else option
    if type(option) not in (list, tuple, range):
        return [option]
    if name == "sizes":
        return [option] if all(isinstance(size, int) for size in option[:100]) else option
    is_single = is_list_setting and not any(isinstance(value, list | tuple) for value in option)
    return [option] if is_single else option


def _get_cell_settings(resolved: ResolvedSettings) -> dict[str, Json]:
    settings = flatten_settings(*resolved)
    del settings["seed"]
    is_baseline = settings["hints"] == NO_HINTS or 0 in (settings["density"], settings["traces"])
    return settings | BASELINE_SETTINGS if is_baseline else settings


def _make_portable(request: Request, task: Task, machine: type[Machine]) -> Request:
    """Return the code of `request` for a worker. Built-in parts go by name, a controller as a setting."""
    return replace(
        request,
        task=task.name if is_builtin(task) else replace(task, proofs={}),  # Z3's terms cannot be pickled
        machine=machine.name if is_builtin(machine) else machine,
        controller=None if isinstance(request.controller, str) else request.controller,
        settings={},
    )


def get_user_parts(portable: Request) -> dict[str, object]:
    """Return the user's code by role, from the request of a `PlannedCell`. A built-in part is None."""
    return {role: None if isinstance(part, str | FileTask) else part for role, part in portable.code.items()}


def _is_same_task(first: Task, second: Task) -> bool:
    first_digest = compute_digest(first)
    return first_digest == compute_digest(second) and not get_undigestible_reason(first_digest)


def _select_test_sizes(spec: RunSpec, scoring: Scoring, test: Table | None) -> tuple[int, ...]:
    task = spec.task
    max_training_size = spec.settings.sizes[-1]
    if spec.dataset and (test or not task.generates):
        if scoring.sizes or scoring.criterion == "paper":
            raise UserError("A file is scored at its own sizes, and exactly. Drop --sizes and --criterion.")
        examples = spec.dataset.select_stored_examples()
        if not (
            cases := read_examples_for_task(task, test, RUN_LENGTH_LIMIT)[0].cases
            if test
            else examples.held_out
        ):
            raise UserError(f"Nothing is held out to score on: {examples.reason}. Give a file with --test.")
        return tuple(group_cases_by_length(cases))
    if scoring.criterion == "paper":
        return tuple(sorted({*scoring.sizes, *get_required_accuracies(task, max_training_size)}))
    if len(task.members()) > 1 and not scoring.sizes:
        raise UserError(f"The programs of {brief(task.name)} have different test sizes. Give --sizes.")
    return scoring.sizes or tuple(sorted(list_default_sizes(task, max_training_size)))
