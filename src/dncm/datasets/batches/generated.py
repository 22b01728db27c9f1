"""The base class of sources that sample single examples, and the source that uses a task's generator."""

import abc
import math
from collections import Counter
from collections.abc import Callable, Hashable
from functools import cache, partial
from itertools import cycle, repeat
from typing import cast

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Bool

from dncm.core.chunk import UPDATES_PER_CHUNK, Batch, require_memory_for_batches
from dncm.core.errors import UserError, unknown_name
from dncm.core.hints import NO_HINTS, HintKind, TeacherForcing, add_hint_noise
from dncm.core.machine import Example, Machine
from dncm.core.padding import stack_padded, truncate_to_empty
from dncm.core.protocols import get_machine_method
from dncm.core.schedules import draw_sizes, get_position_in_attempt
from dncm.core.subtrace import Demonstration, Subtrace
from dncm.core.task import Case, Task, check_teacher
from dncm.core.training_settings import TrainingSettings
from dncm.datasets.batches.base import Stream, corrupt_answer, draw_fixed_cases, draw_trial_cases
from dncm.datasets.batches.example_cache import ExampleCache

REPLAY_FRACTION = 0.5  # of each batch, reserved for the hinted examples if there are few
# The settings that determine which problems are drawn.
_SAMPLING_SETTINGS = {
    "seed",
    "steps",
    "restart_after",
    "batch_size",
    "sizes",
    "curriculum",
    "curriculum_mix",
    "repeats",
}
_MAX_CACHED_PROBLEMS = 100_000
_SHAPE_PROBE_COUNT = 32


class SharedCache:
    """Memoises values between runs with the same task and machine shape. It never changes their batches.

    Attributes:
        caches_problems: Whether drawn problems are cached too, for the next run with the same seed.
    """

    def __init__(self, *, caches_problems: bool = False) -> None:
        self._entries: dict[str, tuple[object, object]] = {}
        self.caches_problems = caches_problems

    def get_or_compute[Value](
        self, name: str, dependencies: object, compute_value: Callable[[], Value]
    ) -> Value:
        """Return the value for `name`. It is recomputed if `dependencies` differ from the previous call's."""
        if name not in self._entries or self._entries[name][0] != dependencies:
            self._entries[name] = dependencies, compute_value()
        return cast("Value", self._entries[name][1])


class DrawnBatches[Key: Hashable](abc.ABC):
    """Applies hint density, noise and padding to the examples that a subclass draws. A `Key` identifies one.

    Attributes:
        warmup: The number of steps, at the start of each attempt, that use the teacher's feedback.
        includes_all_channels: Whether to add the unselected channels with weight 0, so that all hint kinds
            share one compilation.
    """

    warmup: int
    includes_all_channels = False
    _hint_kind: HintKind | None
    _empty_subtrace = Subtrace({})  # on the channels of `_hint_kind`
    _examples: ExampleCache[Case, Example]
    _demonstrations: ExampleCache[Key | None, Demonstration]  # the key None gives one without hints

    def __init__(self, task: Task, machine: Machine, settings: TrainingSettings) -> None:
        self._task = task
        self._settings = settings
        self._channels = machine.channels()
        self._make_example = get_machine_method(machine, "example")

    @abc.abstractmethod
    def _draw_keys(self, steps: range, rng: np.random.Generator) -> list[Key]:
        """Return the key of each row in the batches of `steps`."""

    @abc.abstractmethod
    def _get_case(self, key: Key) -> Case:
        """Return the problem and the answer that `key` identifies."""

    def _select_subtraces(
        self, kind: HintKind, keys: list[Key | None], demonstrations: Demonstration, rng: np.random.Generator
    ) -> Subtrace:
        """Select hints from the stacked `demonstrations` of `keys`. A key of None is a row without hints."""
        return kind.select(demonstrations, rng)

    def _require_memory(self, example: Example, trace: Demonstration | None = None) -> None:
        """Require memory for two chunks of `example` and `trace`: one is drawn while the other runs."""
        batch_size = self._settings.batch_size
        row_bytes = sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves((example, trace)))
        require_memory_for_batches(
            2 * UPDATES_PER_CHUNK * batch_size * row_bytes, int(example.episode.steps), batch_size
        )

    def _draw_hint_mask(self, steps: range, rng: np.random.Generator) -> Bool[np.ndarray, " rows"]:
        return rng.random(len(steps) * self._settings.batch_size) < self._settings.density

    def _is_warmup(self, step: int) -> bool:
        return get_position_in_attempt(self._settings, step)[0] < self.warmup

    def _count_replay_rows(self, step: int) -> int:
        """Return the number of rows reserved for hinted examples. With a batch size of 1, it alternates."""
        return int(REPLAY_FRACTION * self._settings.batch_size + step % 2 / 2)

    def draw_batches(self, steps: range) -> tuple[Batch, ...]:
        settings = self._settings
        rngs = {
            stream: stream.create_rng(settings.seed, steps[0]) for stream in Stream if stream < Stream.SHAPES
        }
        keys = self._draw_keys(steps, rngs[Stream.PROBLEMS])
        cases = list(map(self._get_case, keys))
        for row in np.flatnonzero(rngs[Stream.EXAMPLE_NOISE].random(len(cases)) < settings.example_noise):
            cases[row] = corrupt_answer(self._task, cases[row], rngs[Stream.EXAMPLE_NOISE])
        examples = self._examples.gather_rows(cases)
        if self._hint_kind is None or not settings.density:
            empty_subtraces = jax.tree.map(
                lambda leaf: np.zeros((len(cases), *leaf.shape), leaf.dtype), self._empty_subtrace
            )
            return (Batch(examples, empty_subtraces),)

        hint_mask = self._draw_hint_mask(steps, rngs[Stream.DENSITY]).tolist()
        hinted_keys = [key if has_hints else None for key, has_hints in zip(keys, hint_mask, strict=True)]
        demonstrations = self._demonstrations.gather_rows(hinted_keys)
        subtraces = self._select_subtraces(
            self._hint_kind, hinted_keys, demonstrations, rngs[Stream.SELECTION]
        )
        if settings.hint_noise:
            get_setup = cache(lambda row: self._make_example(self._task, cases[row]).episode.setup)
            noise_arguments = settings.hint_noise, settings.hint_noise_per, rngs[Stream.HINT_NOISE]
            subtraces = add_hint_noise(subtraces, self._channels, get_setup, *noise_arguments)
        if self.includes_all_channels:
            unselected = demonstrations.hints.on(demonstrations.hints.channels.keys() - subtraces.channels)
            zero_weighted = unselected.keeping(lambda *_: False)
            subtraces = Subtrace({**zero_weighted.channels, **subtraces.channels})
        return (Batch(examples, subtraces, demonstrations.feedback if self._is_warmup(steps[0]) else None),)


class GeneratedBatches(DrawnBatches[Case]):
    """Batches of problems from a task's generator, with hints from its teacher."""

    def __init__(
        self, task: Task, machine: Machine, settings: TrainingSettings, cache: SharedCache | None = None
    ) -> None:
        super().__init__(task, machine, settings)
        self._machine = machine
        self._limit = machine.limits.training
        kinds = machine.hint_kinds()
        self._teachers = task.teachers_of(type(machine))
        if settings.hints != NO_HINTS and settings.hints not in kinds:
            raise unknown_name("hint kind", settings.hints, [NO_HINTS, *kinds])
        if settings.hints != NO_HINTS and settings.teacher not in self._teachers:
            raise UserError(
                f"The task {task.name} has no teacher for the machine {machine.name}. "
                f"Add one to `teachers`, or set hints to {NO_HINTS!r}."
            )
        self._hint_kind = kinds.get(settings.hints)
        for name in self._hint_kind.channels if self._hint_kind else ():
            if name not in self._channels:
                raise unknown_name(f"channel of the hint kind {settings.hints!r}:", name, self._channels)
        self.warmup = (
            settings.warmup if isinstance(self._hint_kind, TeacherForcing) and settings.density else 0
        )
        self._fixed_cases = draw_fixed_cases(task, settings, settings.examples or 0)
        empty_columns: dict[str, tuple[ArrayLike, ArrayLike, ArrayLike]] = {
            name: (np.zeros(0), np.zeros((0, *channel.hints.shape)), np.zeros(0))
            for name, channel in self._channels.items()
            if channel.hints and any(name in kind.channels for kind in kinds.values())
        }
        self._subtrace_template = Subtrace.of(**empty_columns)  # empty, on the channels of all hint kinds
        self._empty_subtrace = self._subtrace_template.on(self._hint_kind.channels if self._hint_kind else ())

        self._cases_by_steps: dict[range, list[Case]] | None = None
        if cache and cache.caches_problems:
            self._cases_by_steps = cache.get_or_compute(
                "drawn", settings.model_dump(include=_SAMPLING_SETTINGS), dict
            )
        cache = cache or SharedCache()
        probes, self._examples = cache.get_or_compute("examples", settings.sizes, self._probe_task)
        if self._hint_kind and settings.density:
            demonstrations, self._demonstrations = cache.get_or_compute(
                "traces", (settings.sizes, settings.teacher), lambda: self._probe_teacher(probes)
            )
            self._require_hints(self._hint_kind, demonstrations)

    def _require_hints(self, kind: HintKind, demonstrations: list[Demonstration]) -> None:
        if not any(demonstration.hints.on(kind.channels).places() for demonstration in demonstrations):
            raise UserError(
                f"The teacher of {self._task.name} gives no hints of the kind {self._settings.hints!r}. "
                "Choose another kind, or list the symbols that the teacher stores in the task's `marks`."
            )

    def select_case_hints(self, case: Case, rng: np.random.Generator) -> Subtrace:
        """Run the teacher on `case`, and return the hints that the run's hint kind selects."""
        if not self._hint_kind:
            return Subtrace({})
        return self._hint_kind.select(self._run_teacher(case)._replace(answer=case.answer), rng)

    def _select_subtraces(
        self, kind: HintKind, keys: list[Case | None], demonstrations: Demonstration, rng: np.random.Generator
    ) -> Subtrace:
        if kind.takes_stacks:
            return kind.select(demonstrations, rng)
        empty = self._empty_subtrace
        subtraces = [
            _align_channels(empty, self.select_case_hints(case, rng)) if case else empty for case in keys
        ]
        return stack_padded(subtraces, min_shapes=demonstrations.hints.on(empty.channels))

    def _get_case(self, key: Case) -> Case:
        return key

    def _draw_keys(self, steps: range, rng: np.random.Generator) -> list[Case]:
        if self._fixed_cases:
            rows = rng.integers(len(self._fixed_cases), size=len(steps) * self._settings.batch_size)
            return [self._fixed_cases[row] for row in rows]
        is_cacheable = steps.stop * self._settings.batch_size <= _MAX_CACHED_PROBLEMS
        cases_by_steps = self._cases_by_steps if self._cases_by_steps is not None and is_cacheable else {}
        if steps not in cases_by_steps:
            sizes = draw_sizes(self._settings, steps, rng)
            # Running the teacher is slower than an update, so each problem is reused (Choi et al. 2019).
            repeats = self._settings.repeats
            cases_by_size = {
                size: cycle(map(partial(self._task.draw, rng), repeat(size, math.ceil(count / repeats))))
                for size, count in Counter(sizes).items()
            }
            cases_by_steps[steps] = [next(cases_by_size[size]) for size in sizes]
        return cases_by_steps[steps]

    def _probe_task(self) -> tuple[list[Case], ExampleCache[Case, Example]]:
        """Return probe cases, and a cache with their padded shapes. Neither depends on the run's seed."""
        rng = Stream.SHAPES.create_rng(0, 0)
        probes = draw_trial_cases(self._task, self._settings)
        probes += [self._task.draw(rng, self._settings.sizes[-1]) for _ in range(_SHAPE_PROBE_COUNT)]
        self._require_memory(self._encode_case(probes[-1]))
        return probes, ExampleCache(self._encode_case, stack_padded(list(map(self._encode_case, probes))))

    def _probe_teacher(
        self, probes: list[Case]
    ) -> tuple[list[Demonstration], ExampleCache[Case | None, Demonstration]]:
        """Return the teacher's demonstrations of `probes`, and a cache with their padded shapes."""
        demonstrations = [self._run_teacher(probes[0])]  # the smallest first, for the simplest error message
        self._require_memory(self._encode_case(probes[0]), demonstrations[0])
        demonstrations += map(self._run_teacher, probes[1:])
        self._require_memory(self._encode_case(probes[-1]), demonstrations[-1])
        self._machine.check_learnable(demonstrations)
        empty = truncate_to_empty(demonstrations[0])

        def make_demonstration(case: Case | None) -> Demonstration:
            return empty if case is None else self._run_teacher(case)

        return demonstrations, ExampleCache(make_demonstration, stack_padded(demonstrations))

    def _encode_case(self, case: Case) -> Example:
        return self._make_example(self._task, self._task.valid(case, self._limit))

    def _run_teacher(self, case: Case) -> Demonstration:
        """Return the teacher's full trace on every hintable channel. Its answer is checked and dropped."""
        teacher = self._teachers[str(self._settings.teacher)]
        demonstrate = get_machine_method(self._machine, "demonstrate")
        answer, hints, corners, feedback = demonstrate(self._task, teacher, case.problem)
        check_teacher(self._task, teacher, case, answer)
        return Demonstration((), _align_channels(self._subtrace_template, hints), corners, feedback)


def _align_channels(template: Subtrace, hints: Subtrace) -> Subtrace:
    """Return `hints` on exactly the channels of the empty `template`, so that all rows can be stacked."""
    return Subtrace({name: hints.channels.get(name, empty) for name, empty in template.channels.items()})
