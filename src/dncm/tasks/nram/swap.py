"""`p, q, A..., 0`: exchange the values at addresses p and q."""

from collections.abc import Sequence

from dncm import ExactNRAM, M, Phase, Proof, old, with_cell, within

from . import layout
from .layout import Memory, Rng


def generate_memory(rng: Rng, size: int, slack: int) -> Memory:
    cell_count = size + 4 + slack
    return layout.pad_memory(
        [*rng.integers(2, size + 2, 2).tolist(), *layout.sample_values(rng, size, cell_count)], cell_count
    )


def generate_equal_addresses(rng: Rng, size: int, slack: int) -> Memory:
    return layout.replace_cells(generate_memory(rng, size, slack), 0, [size + 1, size + 1])


def validate_memory(memory: Sequence[int]) -> None:
    end = layout.find_array_end(memory, 2)
    is_in_array = all(2 <= address < end for address in memory[:2])
    layout.require_condition(is_in_array, "cells 0 and 1 must hold addresses in the array")
    layout.require_unused(memory, end + 1)


def compute_answer(memory: Memory) -> Memory:
    p, q = memory[:2]
    return layout.replace_cells(layout.replace_cells(memory, p, [memory[q]]), q, [memory[p]])


def swap_values(nram: ExactNRAM) -> None:
    """Leave a different set of registers at 0 after each step, so that the flags identify the next step."""
    first, second, held = nram.registers(3)
    nram.step({first: nram.read(first), held: 1})
    nram.step({second: nram.read(held), held: 0})
    nram.step({held: nram.read(first)})
    nram.step({held: nram.read(second), second: first, first: 0}, write=(second, held))
    nram.step(write=(second, held), halt=True)


p = old(0)
q = old(1)
proof = Proof(
    claim="the values at p and q change places",
    requires=[within(2, p, M), within(2, q, M), old(p) != 0, old(q) != 0],
    result=with_cell(p, old(q), with_cell(q, old(p))),
    phases=[
        Phase("start", [0, 0, 0], steps_left=5),
        Phase("load q", [p, 0, 1], steps_left=4),
        Phase("lift", [p, q, 0], steps_left=3),
        Phase("exchange", [p, q, old(p)], steps_left=2),
        Phase("put down", [0, p, old(q)], steps_left=1, memory=with_cell(q, old(p))),
    ],
)

task = layout.create_task(
    "swap",
    generate_memory,
    swap_values,
    proof,
    edge_case_generators=[generate_equal_addresses],
    description="p, q, A..., 0: the values at p and q exchanged",
    specification=compute_answer,
    validate=validate_memory,
    step_limit=7,
)
