"""Training batches with hints on a few fixed examples, which fill half of every batch."""

from collections.abc import Sequence
from itertools import chain, islice, repeat

import jax
import numpy as np
from jaxtyping import Bool

from dncm.core.hints import HintKind, TeacherForcing, add_hint_noise
from dncm.core.machine import Machine
from dncm.core.padding import pad_to_power_of_two, stack_padded, truncate_to_empty
from dncm.core.subtrace import Demonstration, Subtrace
from dncm.core.task import Case, Task
from dncm.core.training_settings import TrainingSettings
from dncm.datasets.batches.base import Stream
from dncm.datasets.batches.example_cache import ExampleCache
from dncm.datasets.batches.generated import GeneratedBatches, SharedCache


def draw_traced_cases(
    task: Task, settings: TrainingSettings, initial_cases: Sequence[Case] = ()
) -> list[Case]:
    """Return the `settings.traces` cases that get hints: `initial_cases`, then cases of random sizes.

    The result for a smaller `settings.traces` is a prefix of the result for a larger one.
    """
    rng = Stream.TRACES.create_rng(settings.seed, 0)
    random_cases = (task.draw(rng, int(rng.choice(settings.sizes))) for _ in repeat(None))
    return list(islice(chain(initial_cases, random_cases), settings.traces or 0))


class FewTraceBatches(GeneratedBatches):
    """Runs the teacher only on the cases of `draw_traced_cases`. Selection and noise are applied once."""

    def __init__(
        self,
        task: Task,
        machine: Machine,
        settings: TrainingSettings,
        cache: SharedCache | None = None,
        initial_cases: Sequence[Case] = (),
    ) -> None:
        super().__init__(task, machine, settings.model_copy(update={"density": 0}), cache)
        self._traced_cases = draw_traced_cases(task, settings, initial_cases) if self._hint_kind else []
        if not (self._hint_kind and self._traced_cases):
            return
        cases = sorted(set(self._traced_cases), key=lambda case: (len(case.problem), str(case)))
        full_traces = list(map(self._run_teacher, cases))
        machine.check_learnable(full_traces)
        self._require_hints(self._hint_kind, full_traces)
        demonstrations: dict[Case | None, Demonstration] = {None: truncate_to_empty(full_traces[0])}
        for index, (case, trace) in enumerate(zip(cases, full_traces, strict=True)):
            rng = Stream.TRACES.create_rng(settings.seed, index + 1)
            selected = stack_padded([self._hint_kind.select(trace._replace(answer=case.answer), rng)])
            setups = [self._encode_case(case).episode.setup]
            noisy = add_hint_noise(
                selected,
                self._channels,
                setups.__getitem__,
                settings.hint_noise,
                settings.hint_noise_per,
                rng,
            )
            hints = jax.tree.map(lambda rows: rows[0], noisy)
            channels = {**self._subtrace_template.channels, **hints.channels}
            demonstrations[case] = trace._replace(hints=Subtrace(channels))
        # Shapes are rounded up, so that most seeds share one compilation.
        template = pad_to_power_of_two(stack_padded(full_traces), 1, 32)
        self._demonstrations = ExampleCache(demonstrations.__getitem__, template)
        self._settings = settings.model_copy(update={"hint_noise": 0})
        self.warmup = settings.warmup if isinstance(self._hint_kind, TeacherForcing) else 0

    def _draw_keys(self, steps: range, rng: np.random.Generator) -> list[Case]:
        """Return the cases of a run without hints, with the hinted rows replaced by traced cases."""
        cases = list(super()._draw_keys(steps, rng))
        if self._traced_cases:
            rng = Stream.SELECTION.create_rng(self._settings.seed, steps[0])
            rows = np.flatnonzero(self._draw_hint_mask(steps, rng))
            indices = rng.integers(len(self._traced_cases), size=len(rows))
            for row, index in zip(rows.tolist(), indices, strict=True):
                cases[row] = self._traced_cases[index]
        return cases

    def _draw_hint_mask(self, steps: range, rng: np.random.Generator) -> Bool[np.ndarray, " rows"]:
        batch_size = self._settings.batch_size
        is_warmup = self._is_warmup(steps[0])
        counts = np.array([batch_size if is_warmup else self._count_replay_rows(step) for step in steps])
        return (np.arange(batch_size)[None, :] < counts[:, None]).ravel()

    def _select_subtraces(
        self, kind: HintKind, keys: list[Case | None], demonstrations: Demonstration, rng: np.random.Generator
    ) -> Subtrace:
        return demonstrations.hints.on(kind.channels)
