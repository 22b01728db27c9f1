"""`k, A..., 0`: put the value at address k in cell 0."""

from collections.abc import Sequence

from dncm import ExactNRAM, M, Phase, Proof, old, with_cell, within

from . import layout
from .layout import Memory, Rng


def generate_memory(rng: Rng, size: int, slack: int) -> Memory:
    cell_count = size + 3 + slack
    return layout.pad_memory(
        [1 + int(rng.integers(size)), *layout.sample_values(rng, size, cell_count)], cell_count
    )


def validate_memory(memory: Sequence[int]) -> None:
    end = layout.find_array_end(memory, 1)
    layout.require_condition(1 <= memory[0] < end, "cell 0 must hold an address in the array")
    layout.require_unused(memory, end + 1)


def access_element(nram: ExactNRAM) -> None:
    (pointer,) = nram.registers(1)
    nram.step({pointer: nram.read(pointer)})
    nram.step(write=(0, nram.read(pointer)), halt=True)


proof = Proof(
    claim="cell 0 gets the value at address k",
    requires=[within(1, old(0), M)],
    result=with_cell(0, old(old(0))),
    phases=[Phase("start", [0], steps_left=2), Phase("fetch", [old(0)], steps_left=1)],
)

task = layout.create_task(
    "access",
    generate_memory,
    access_element,
    proof,
    description="k, A..., 0: cell 0 becomes the value at k",
    specification=lambda memory: layout.replace_cells(memory, 0, [memory[memory[0]]]),
    validate=validate_memory,
    step_limit=4,
)
