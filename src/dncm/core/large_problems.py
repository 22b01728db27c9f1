"""Valid problems at sizes that double up to 10,000, on which a prover tests its assumptions."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from dncm.core.errors import UserError
from dncm.core.protocols import Evidence
from dncm.core.symbols import Word, as_word
from dncm.core.task import Task
from dncm.runtime.user_code import call_user_code

MAX_SIZE = 10_000
_MAX_LENGTH = 200_000  # of a problem, in symbols
DRAW_COUNT = 3
EDGE_CASE_COUNT = 3
SEED = 2


class Coverage:
    """The largest sizes that were run partially and completely. `str` formats them for a claim."""

    def __init__(self, evidence: Evidence) -> None:
        self._largest_size = self._complete_size = max(evidence.by_size, default=0)

    def record_run(self, size: int, *, is_complete: bool) -> None:
        """Record a run on a problem of this `size`. It is not complete if the step budget stopped it."""
        self._largest_size = max(self._largest_size, size)
        if is_complete:
            self._complete_size = max(self._complete_size, size)

    def __str__(self) -> str:
        text = f"at sizes that double to {self._largest_size:,}"
        if self._complete_size < self._largest_size:
            text += f" (above {self._complete_size:,}, only the start of each run)"
        return text


def get_step_budget(problem: Word) -> int:
    """Return the number of steps after which a run on `problem` is stopped."""
    return 100_000 + 20 * len(problem)


def iterate_large_problems(task: Task, evidence: Evidence) -> Iterator[tuple[int, list[Word]]]:
    """Yield each size with some of its problems, until the predicted length exceeds `_MAX_LENGTH`.

    A size at which the generator fails is skipped. The specification is not called, since it may be far
    slower than the generator.
    """
    lengths = {
        size: max(len(case.problem) for case in cases) for size, cases in evidence.by_size.items() if cases
    }
    size = max(task.sizes) if task.generates else MAX_SIZE
    while size < MAX_SIZE:
        if _predict_length(lengths, size := min(2 * size or 1, MAX_SIZE)) > _MAX_LENGTH:
            return
        try:
            problems = _generate_problems(task, size)
        except UserError:
            continue
        lengths[size] = max(map(len, problems))
        yield size, problems


def _predict_length(lengths: dict[int, int], size: int) -> float:
    """Extrapolate the problem length at `size` from the `lengths` at the previous two doublings.

    A large growth factor is squared, because a size may be the depth of a tree.
    """

    def get_max_length(max_size: float) -> int:
        return (
            max((length for known_size, length in lengths.items() if known_size <= max_size), default=1) or 1
        )

    half_size_length = get_max_length(size / 2)
    quarter_size_length = get_max_length(size / 4)
    growth = max(half_size_length / quarter_size_length, 1)
    return half_size_length * (growth if growth < 4.5 else growth**2)


def _generate_problems(task: Task, size: int) -> list[Word]:
    def generate_words() -> list[Word]:
        rng = np.random.default_rng([SEED, size])
        drawn = [as_word(list(task.generate(rng, size))) for _ in range(DRAW_COUNT)]
        return drawn + [as_word(list(edge)) for edge in islice(task.edge_cases(size), EDGE_CASE_COUNT)]

    return list(
        map(
            task.read,
            call_user_code(generate_words, describe_call=lambda: f"Generating a problem of size {size}"),
        )
    )
