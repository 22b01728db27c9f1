"""Training batches for a `Pooled` machine, which trains on segments of a fixed set of full traces."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Protocol, cast, runtime_checkable

import numpy as np

from dncm.core.chunk import Batch
from dncm.core.errors import UserError
from dncm.core.hints import FULL
from dncm.core.machine import Machine
from dncm.core.protocols import Pool, Pooled
from dncm.core.task import Case, Task
from dncm.core.training_settings import TrainingSettings
from dncm.core.types import SettingValue
from dncm.datasets.batches.base import Stream, draw_fixed_cases
from dncm.datasets.files.dataset import Dataset
from dncm.datasets.files.hints import make_file_teacher

_SHORT_SIZE_COUNT = 3  # only at the smallest sizes does a call observe both ends of its problem at once
_REQUIRED_SETTINGS = {"hints": FULL, "density": 1, "hint_noise": 0, "example_noise": 0}


@runtime_checkable
class ProofPathTrainable[ProofPath](Protocol):
    """A `Pooled` machine that can be trained on every path that its prover compares with the teacher."""

    def settings_for_proof(self, task: Task, teacher: str, traces: float) -> dict[str, SettingValue]:
        """Return the settings that a proof needs, if it has fewer paths than the budget `traces`."""

    def proof_paths(self, task: Task, teacher: str) -> Sequence[ProofPath]:
        """Return the trace segments that a proof compares. There are none without those settings."""

    def pools_with_paths(
        self,
        task: Task,
        teacher: str,
        cases: Callable[[Task, int], Iterable[Case]],
        rng: np.random.Generator,
        paths: Sequence[ProofPath],
    ) -> tuple[Sequence[Pool], int]:
        """Return the result of `pools` extended by the `paths` that no trace covers, and their number."""


def compute_trace_budget(task: Task, settings: TrainingSettings, dataset: Dataset | None) -> float:
    """Return the maximum number of traces if synthetic proof paths may be among them, and otherwise 0."""
    if dataset or settings.teacher is None or settings.examples is not None:
        return 0
    if settings.traces is None:
        return math.inf
    return settings.traces if len(task.members()) == 1 else 0  # each member gets that many real traces


class PooledBatches:
    """Draws batches in which each pool fills a fixed fraction of the rows.

    Attributes:
        trace_counts: For the reports of a run that trains on proof paths: "traces" counts all traces, and
            "paths" the synthetic ones. Empty for any other run.
    """

    def __init__(
        self, task: Task, machine: Machine, settings: TrainingSettings, dataset: Dataset | None = None
    ) -> None:
        if settings.teacher is None:
            raise UserError(
                f"The machine {machine.name} needs traces, and {task.name} has no teacher for it."
            )
        for name, expected in _REQUIRED_SETTINGS.items():
            if (actual := getattr(settings, name)) != expected:
                raise UserError(
                    f"The machine {machine.name} needs a full, correct trace of every example, so {name} "
                    f"cannot be {actual!r}. Its decisions are discrete: no gradient reaches them from the "
                    "answer, so it learns only from the trace. Omit the option."
                )

        trace_count = settings.examples if settings.traces is None else settings.traces
        if trace_count == 0 or settings.examples not in (None, trace_count):
            raise UserError(
                f"Every example of the machine {machine.name} is a trace. Set either `traces` or `examples`, "
                "to 1 or more."
            )

        paths: Sequence[object] = ()
        if isinstance(machine, ProofPathTrainable) and (
            budget := compute_trace_budget(task, settings, dataset)
        ):
            all_paths = machine.proof_paths(task, settings.teacher)
            paths = all_paths if len(all_paths) < budget else ()
        case_counts = []

        def draw_cases(member: Task, default_count: int) -> list[Case]:
            if dataset:
                return dataset.examples.cases
            cases = draw_fixed_cases(
                member, settings, trace_count - len(paths) if trace_count else default_count
            )
            if not trace_count:
                short_settings = settings.model_copy(update={"sizes": settings.sizes[:_SHORT_SIZE_COUNT]})
                cases += draw_fixed_cases(member, short_settings, settings.short_examples)
            case_counts.append(len(cases))
            return cases

        if dataset:
            teacher = make_file_teacher(dataset.examples, task, machine)
            task = replace(task, teachers={type(machine): {settings.teacher: teacher}})

        self._settings = settings
        arguments = task, settings.teacher, draw_cases, Stream.POOLS.create_rng(settings.seed, 0)
        self.trace_counts: dict[str, int] = {}
        if paths:
            self._pools, path_count = cast(ProofPathTrainable, machine).pools_with_paths(*arguments, paths)
            self.trace_counts = {"traces": sum(case_counts) + path_count, "paths": path_count}
        else:
            self._pools = cast(Pooled, machine).pools(*arguments)

    def draw_batches(self, steps: range) -> tuple[Batch, ...]:
        """Return the batches of `steps`, as one `Batch` per pool."""
        rng = Stream.PROBLEMS.create_rng(self._settings.seed, steps[0])
        batches = []
        for probabilities, gather_rows in self._pools:
            row_count = max(1, round(self._settings.batch_size * probabilities.sum()))
            indices = rng.choice(
                len(probabilities), len(steps) * row_count, p=probabilities / np.sum(probabilities)
            )
            batches.append(Batch(*gather_rows(indices, rng)))
        return tuple(batches)
