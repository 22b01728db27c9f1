"""`A..., 0`: add one to each element."""

import z3

from dncm import Every, ExactNRAM, M, Phase, Proof, Term, changed, done, old, within

from . import layout
from .layout import Memory, Rng, SymbolicMemory


def generate_memory(rng: Rng, size: int, slack: int) -> Memory:
    cell_count = size + 2 + slack
    return layout.pad_memory(layout.sample_values(rng, size, cell_count), cell_count)


def generate_max_values(rng: Rng, size: int, slack: int) -> Memory:
    return layout.pad_memory([size + slack] * size, size + 2 + slack)


def increment_array(nram: ExactNRAM) -> None:
    """Read one cell ahead of the write, so that the terminating 0 is detected before it is changed."""
    ahead, value = nram.registers(2)
    nram.step({value: nram.read(ahead), ahead: 1})
    while value:
        nram.step({value: nram.read(ahead), ahead: ahead + 1}, write=(ahead - 1, value + 1))


def build_incremented_memory(count: Term) -> SymbolicMemory:
    return changed(lambda cell: cell < count, lambda cell: old(cell) + 1)


n = z3.Int("n")
proof = Proof(
    claim="each element before the first 0 grows by one",
    requires=[within(1, n, M - 1), Every(0, n, lambda cell: within(1, old(cell), M - 1)), old(n) == 0],
    result=build_incremented_memory(n),
    phases=[
        Phase("start", [0, 0], n + 2, when=done == 0),
        Phase(
            "sweep",
            [done + 1, old(done)],
            n + 1 - done,
            within(0, done, n + 1),
            build_incremented_memory(done),
        ),
    ],
)

task = layout.create_task(
    "increment",
    generate_memory,
    increment_array,
    proof,
    edge_case_generators=[generate_max_values],
    description="A..., 0: each element plus one",
    specification=lambda memory: [value and value + 1 for value in memory],
    validate=lambda memory: layout.require_unused(memory, layout.find_array_end(memory, 0) + 1),
    step_limit=lambda cell_count: cell_count + 1,
)
