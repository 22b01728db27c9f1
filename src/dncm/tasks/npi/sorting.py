"""Bubble sort."""

from collections.abc import Sequence

import numpy as np

from dncm import ACT, NPI, ExactNPI, Programs, ProgramTask, Symbol, UserError

from .pads import LEFT, RIGHT, make_shift_program
from .sorting_pad import COUNTER, FIRST, SECOND, SWAP, SortingPad


def run_bubblesort(npi: ExactNPI) -> None:
    if not npi.seen.counter_at_end:
        npi.call("BUBBLE")
        npi.call("RESET")
        npi.tail_call("BUBBLESORT")


def run_bubble(npi: ExactNPI) -> None:
    npi.call(ACT, RIGHT, SECOND)
    npi.call("BSTEP")
    # Count the sweep last. Otherwise `counter_at_end` would be set during the last sweep, and a model would
    # learn to predict from it that there is no swap.
    npi.tail_call(ACT, RIGHT, COUNTER)


def run_bstep(npi: ExactNPI) -> None:
    if not npi.seen.first_at_end:
        npi.call("COMPSWAP")
        npi.call("RSHIFT")
        npi.tail_call("BSTEP")


def run_compswap(npi: ExactNPI) -> None:
    if npi.seen.first > npi.seen.second:
        npi.tail_call(ACT, SWAP)


def run_reset(npi: ExactNPI) -> None:
    if not npi.seen.second_at_start:
        npi.call("LSHIFT")
        npi.tail_call("RESET")


recursive_teacher = Programs(
    BUBBLESORT=run_bubblesort,
    BUBBLE=run_bubble,
    RESET=run_reset,
    BSTEP=run_bstep,
    COMPSWAP=run_compswap,
    LSHIFT=make_shift_program(LEFT, (FIRST, SECOND)),
    RSHIFT=make_shift_program(RIGHT, (FIRST, SECOND)),
)


def run_bubblesort_loop(npi: ExactNPI) -> None:
    while not npi.seen.counter_at_end:
        npi.call("BUBBLE")
        npi.call("RESET")


def run_bubble_loop(npi: ExactNPI) -> None:
    npi.call(ACT, RIGHT, SECOND)
    while not npi.seen.first_at_end:
        npi.call("BSTEP")
    npi.tail_call(ACT, RIGHT, COUNTER)


def run_single_bstep(npi: ExactNPI) -> None:
    npi.call("COMPSWAP")
    npi.tail_call("RSHIFT")


def run_reset_loop(npi: ExactNPI) -> None:
    while not npi.seen.second_at_start:
        npi.call("LSHIFT")


looping_teacher = recursive_teacher.but(
    BUBBLESORT=run_bubblesort_loop, BUBBLE=run_bubble_loop, BSTEP=run_single_bstep, RESET=run_reset_loop
)


def generate_digits(rng: np.random.Generator, size: int) -> list[int]:
    return rng.integers(10, size=size).tolist()


def list_edge_cases(size: int) -> list[list[int]]:
    """Return arrays that are reversed, sorted, constant, or have one value at the wrong end."""
    ascending = [10 * index // size for index in range(size)]
    return [ascending[::-1], ascending, [7] * size, [9] * (size - 1) + [0], [9] + [0] * (size - 1)]


def check_length(array: Sequence[Symbol]) -> None:
    if len(array) > 2000:
        raise UserError(
            f"A problem of length {len(array):,} is past the limit of 2,000 for bubble sort, whose steps "
            "grow as its square. Use a shorter one."
        )


def compute_run_limit(length: int) -> int:
    return 20 * length**2 + 100


task = ProgramTask(
    name="npi/bubblesort",
    description="the digits in ascending order",
    alphabet=range(10),
    sizes=range(1, 21),
    test_sizes=(20, 30, 40, 100),
    generate=generate_digits,
    edge_cases=list_edge_cases,
    validate=check_length,
    specification=sorted,
    environment=SortingPad,
    slots=("BUBBLESORT", "BUBBLE", "RESET", "BSTEP", "COMPSWAP", "LSHIFT", "RSHIFT"),
    run_limit=compute_run_limit,
    teachers={NPI: {"recursive": recursive_teacher, "looping": looping_teacher}},
    settings={NPI: {"drills": 40, "short_examples": 2000}},
)
