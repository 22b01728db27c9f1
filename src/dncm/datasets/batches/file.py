"""Training batches from an example file."""

import math
from functools import partial

import numpy as np
from jaxtyping import Int

from dncm.core.errors import UserError, unknown_name
from dncm.core.hints import GIVEN, NO_HINTS, HintKind
from dncm.core.machine import Machine
from dncm.core.padding import stack_padded, truncate_to_empty
from dncm.core.schedules import compute_curriculum_fraction
from dncm.core.subtrace import Demonstration
from dncm.core.task import Case, Task
from dncm.core.training_settings import TrainingSettings
from dncm.datasets.batches.example_cache import ExampleCache
from dncm.datasets.batches.generated import REPLAY_FRACTION, DrawnBatches
from dncm.datasets.files.dataset import Dataset
from dncm.datasets.files.hints import FileHints

_MAX_WARMUP_TRACES = 1000


class FileBatches(DrawnBatches[int]):
    """Batches of a dataset's rows, keyed by index.

    The rows that are drawn do not depend on `settings.hints`, so a baseline trains on the same ones.
    """

    def __init__(self, dataset: Dataset, task: Task, machine: Machine, settings: TrainingSettings) -> None:
        if settings.hints not in (GIVEN, NO_HINTS):
            raise unknown_name("hint kind for a file", settings.hints, [GIVEN, NO_HINTS])
        super().__init__(task, machine, settings)
        self._cases = dataset.examples.cases
        hints = self._hints = FileHints(
            dataset.examples, task, machine, ignore_hints=settings.hints == NO_HINTS
        )
        if settings.hints == GIVEN and not hints.channels:
            raise UserError(f"{dataset.examples.name} has no hints. Omit --hints.")
        self._hint_kind = HintKind(tuple(hints.channels)) if hints.channels else None

        # Rows are sorted by input length, so that the curriculum selects a prefix.
        lengths = np.array([(len(problem), len(answer)) for problem, answer in self._cases])
        sorted_rows = np.argsort(lengths[:, 0], kind="stable")
        self._training_rows = sorted_rows[~dataset.is_held_out[sorted_rows]]
        self._hinted_rows = sorted_rows[dataset.is_hinted[sorted_rows]]
        self._uses_replay = 0 < len(self._hinted_rows) < REPLAY_FRACTION * len(self._training_rows)

        # Hints that form a complete trace can be executed, which gives the feedback for a warm-up.
        stride = len(self._hinted_rows) // _MAX_WARMUP_TRACES + 1
        sample_rows = self._hinted_rows[::stride].tolist() if hints.channels else []
        traces = {
            row: hints.format.replay(self._cases[row], hints.build_subtrace(row)) for row in sample_rows
        }
        self._traces = {row: trace for row, trace in traces.items() if trace}
        machine.check_learnable(self._traces.values())
        self.warmup = settings.warmup if self._traces and settings.density else 0
        self._empty_feedback = next(
            (truncate_to_empty(trace.feedback) for trace in self._traces.values()), None
        )

        # The largest rows determine the padded shapes.
        longest_row = int(lengths.sum(axis=1).argmax())
        max_hints_row = int(np.diff(dataset.examples.hint_offsets).argmax())
        probe_rows = [*lengths.argmax(axis=0).tolist(), longest_row, max_hints_row, *sample_rows]
        encode_case = partial(self._make_example, task)
        self._require_memory(encode_case(self._cases[longest_row]))
        self._examples = ExampleCache(
            encode_case, stack_padded([encode_case(self._cases[row]) for row in probe_rows])
        )
        self._demonstrations = ExampleCache(
            self._make_demonstration, stack_padded([self._make_demonstration(row) for row in probe_rows])
        )

    def _make_demonstration(self, row: int | None) -> Demonstration:
        if row is None:
            return truncate_to_empty(self._make_demonstration(0))
        trace = self._traces.get(row)
        feedback = trace.feedback if trace else self._empty_feedback
        return Demonstration((), self._hints.build_subtrace(row), np.zeros(0, bool), feedback)

    def _draw_keys(self, steps: range, rng: np.random.Generator) -> list[int]:
        return [row for step in steps for row in self._draw_batch_rows(step, rng)]

    def _draw_batch_rows(self, step: int, rng: np.random.Generator) -> list[int]:
        """Return the rows of one batch. A warm-up uses only rows whose hints form a complete trace."""
        batch_size = self._settings.batch_size
        fraction = compute_curriculum_fraction(self._settings, step)

        def draw_rows(rows: Int[np.ndarray, " rows"], count: int) -> list[int]:
            return rows[rng.integers(math.ceil(fraction * len(rows)), size=count)].tolist() if count else []

        replay_count = self._count_replay_rows(step) if self._uses_replay else 0
        rows = draw_rows(self._hinted_rows, replay_count)
        rows += draw_rows(self._training_rows, batch_size - replay_count)
        return draw_rows(np.array(list(self._traces)), batch_size) if self._is_warmup(step) else rows

    def _get_case(self, key: int) -> Case:
        return self._cases[key]
