"""Adding two numbers column by column."""

import decimal
from collections.abc import Sequence

import numpy as np

from dncm import ACT, NPI, ExactNPI, Programs, ProgramTask, Symbol

from .addition_pad import BLANK, CARRY, OUTPUT, ROWS, WRITE, AdditionPad
from .numerals import PLUS, Numerals, split_numbers
from .pads import LEFT, RIGHT, make_shift_program


def get_column_digits(npi: ExactNPI) -> list[int]:
    """Return the non-blank digits of the two inputs and the carry in the current column."""
    return [digit for digit in npi.seen[:3] if digit != BLANK]


def run_add(npi: ExactNPI) -> None:
    if get_column_digits(npi):
        npi.call("ADD1")
        npi.call("LSHIFT")
        npi.tail_call("ADD")


def run_add_loop(npi: ExactNPI) -> None:
    while get_column_digits(npi):
        npi.call("ADD1")
        npi.call("LSHIFT")


def run_add1(npi: ExactNPI) -> None:
    total = sum(get_column_digits(npi))
    if total < 10:
        npi.tail_call(ACT, WRITE, OUTPUT, total)
    npi.call(ACT, WRITE, OUTPUT, total - 10)
    npi.tail_call("CARRY")


def run_carry(npi: ExactNPI) -> None:
    npi.call("LSHIFT", CARRY)
    npi.call(ACT, WRITE, CARRY, 1)
    npi.tail_call("RSHIFT", CARRY)


recursive_teacher = Programs(
    ADD=run_add,
    ADD1=run_add1,
    CARRY=run_carry,
    LSHIFT=make_shift_program(LEFT, ROWS),
    RSHIFT=make_shift_program(RIGHT, ROWS),
)


def generate_operands(rng: np.random.Generator, size: int) -> list[Symbol]:
    """Return a problem whose longer number has `size` digits.

    The other has `size` digits with probability 0.5, and otherwise a uniform count from 1 to `size`.
    """
    lengths = [size, size if rng.random() < 0.5 else int(rng.integers(1, size + 1))]
    first, second = (
        [int(rng.integers(int(length > 1), 10)), *rng.integers(10, size=length - 1).tolist()]
        for length in rng.permutation(lengths)
    )
    return [*first, PLUS, *second]


def list_edge_cases(size: int) -> list[list[Symbol]]:
    """Return problems with the longest carry chains, and with the most unequal operands."""
    nines = [9] * size
    power = [1] + [0] * (size - 1)
    pairs = [(nines, [1]), ([1], nines), (nines, nines), (power, [0]), ([0], nines), (power, power)]
    return [[*first, PLUS, *second] for first, second in pairs]


def compute_sum(problem: Sequence[Symbol]) -> list[int]:
    """Return the digits of the sum. Unlike `int`, `Decimal` converts any number of digits in linear time."""
    exact_context = decimal.Context(prec=len(problem), Emax=decimal.MAX_EMAX)
    return list(
        exact_context.add(*(decimal.Decimal((0, term, 0)) for term in split_numbers(problem)))
        .as_tuple()
        .digits
    )


task = ProgramTask(
    name="npi/add",
    description="the sum of two numbers",
    alphabet=Numerals([*range(10), PLUS]),
    output_alphabet=Numerals(range(10)),
    sizes=range(1, 21),
    generate=generate_operands,
    edge_cases=list_edge_cases,
    specification=compute_sum,
    environment=AdditionPad,
    slots=("ADD", "ADD1", "CARRY", "LSHIFT", "RSHIFT"),
    run_limit=lambda length: 30 * length + 100,
    teachers={NPI: {"recursive": recursive_teacher, "looping": recursive_teacher.but(ADD=run_add_loop)}},
)
