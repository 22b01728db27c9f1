"""Helpers that the 15 tasks share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dncm import NTM, ExactNTM, Task

type Word = Sequence[int]
MODULUS = 5


def create_chomsky_task(
    name: str,
    teacher: Callable[[ExactNTM], None],
    min_size: int = 1,
    **fields: Any,  # noqa: ANN401 (each field of `Task` has its own type)
) -> Task:
    """Return the task `chomsky/NAME`, with the NTM's `teacher` and the other `fields` of `Task`.

    It trains on lengths up to 20, so that validation, at up to 40, uses no length of the benchmark's test
    set.
    """
    return Task(name=f"chomsky/{name}", sizes=range(min_size, 21), teachers={NTM: teacher}, **fields)


def make_symbol_generator(symbol_count: int) -> Callable[[np.random.Generator, int], list[int]]:
    """Return a generator of uniformly random words over the symbols 0 to `symbol_count` - 1."""
    return lambda rng, size: rng.integers(symbol_count, size=size).tolist()


generate_bits = make_symbol_generator(2)
