"""The `BatchSource` protocol, the random streams, and the seeded sets of cases that are drawn from them."""

import enum
from collections.abc import Iterator
from itertools import cycle, islice
from typing import Protocol

import numpy as np

from dncm.core.channels import sample_other_choice
from dncm.core.chunk import Batch
from dncm.core.limits import require_memory
from dncm.core.task import Case, Task
from dncm.core.training_settings import TrainingSettings

_TRIALS_PER_SIZE = 16


class BatchSource(Protocol):
    """Produces training batches as a pure function of the run's seed and the steps."""

    def draw_batches(self, steps: range) -> tuple[Batch, ...]:
        """Return the batches of `steps`, as one `Batch` per padded shape, with one example per row."""


class Stream(enum.IntEnum):
    """Independent random streams, so that changing one setting does not change the draws for another."""

    PROBLEMS = 0
    EXAMPLE_NOISE = 1
    DENSITY = 2
    SELECTION = 3
    HINT_NOISE = 4
    SHAPES = 5
    EVALUATION = 6
    FIXED_PROBLEMS = 7
    POOLS = 8
    TRIALS = 9
    TRACES = 10
    CHECKS = 11

    def create_rng(self, seed: int, index: int) -> np.random.Generator:
        """Return a new generator for this stream, the run's `seed`, and an `index` such as a step."""
        return np.random.default_rng([self, seed, index])


def draw_fixed_cases(task: Task, settings: TrainingSettings, count: int) -> list[Case]:
    """Draw `count` cases, cycling through the sizes from the largest down. They are equal for all machines.

    Raises:
        UserError: The cases would not fit in memory.
    """
    rng = Stream.FIXED_PROBLEMS.create_rng(settings.seed, 0)
    cases = (task.draw(rng, size) for size in islice(cycle(settings.sizes[::-1]), count))
    if not (largest := list(islice(cases, min(len(settings.sizes), 1 + count // 1000)))):
        return []
    # With several sizes, half the length of the largest cases is about a lower bound on the mean length.
    symbol_count = count * sum(map(len, largest[-1])) // min(len(settings.sizes), 2)
    description = f"{count:,} examples of up to {len(largest[0].problem):,} symbols"
    require_memory(8 * symbol_count, lambda: description, "Request fewer or smaller ones.")
    return [*largest, *cases]


def draw_evaluation_cases(task: Task, size: int, count: int, seed: int) -> Iterator[Case]:
    """Yield `count` cases of one `size`: the task's edge cases, up to half of `count`, then random ones."""
    yield from (edge_cases := task.extremes(size, count // 2))
    rng = Stream.EVALUATION.create_rng(seed, size)
    for _ in range(count - len(edge_cases)):
        yield task.draw(rng, size)


def draw_trial_cases(task: Task, settings: TrainingSettings) -> list[Case]:
    """Draw distinct cases to test a teacher on, shortest first, so that its first failure is the smallest."""
    rng = Stream.TRIALS.create_rng(0, 0)
    cases = {case for size in settings.sizes for case in task.extremes(size, _TRIALS_PER_SIZE)}
    cases |= {task.draw(rng, size) for size in settings.sizes for _ in range(_TRIALS_PER_SIZE)}
    return sorted(cases, key=lambda case: (len(case.problem), str(case)))


def corrupt_answer(task: Task, case: Case, rng: np.random.Generator) -> Case:
    """Return `case` with one random symbol of its answer replaced. An empty answer is unchanged."""
    if not case.answer:
        return case
    answer = list(case.answer)
    symbols = tuple(range(len(answer))) if task.alphabet is None else task.outputs.symbols
    index = rng.integers(len(answer))
    answer[index] = symbols[sample_other_choice(symbols.index(answer[index]), len(symbols), rng)]
    return Case(case.problem, tuple(answer))
