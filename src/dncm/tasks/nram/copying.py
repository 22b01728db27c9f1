"""`p, A...`: put the array, or its reverse, at address p, which follows it."""

from collections.abc import Callable, Sequence
from functools import partial

from dncm import ExactNRAM, M, Phase, Proof, Term, changed, done, old, within

from . import layout
from .layout import Memory, Rng, SymbolicMemory, create_task


def generate_memory(rng: Rng, size: int, slack: int) -> Memory:
    cell_count = 2 * size + 2 + slack
    return layout.pad_memory([size + 1, *layout.sample_values(rng, size, cell_count)], cell_count)


def validate_memory(memory: Sequence[int]) -> None:
    end = memory[0]
    layout.require_condition(
        end >= 2, "cell 0 must hold the address that follows an array of one or more elements"
    )
    layout.require_data(memory, range(1, end))
    layout.require_unused(memory, end, output_cell_count=end - 1)


def copy_array(nram: ExactNRAM) -> None:
    """Iterate from the last element to the first, so that the pointer is also the loop counter."""
    source, length = nram.registers(2)
    last = nram.read(source) - 1
    nram.step({source: last, length: last})
    while source:
        nram.step({source: source - 1}, write=(source + length, nram.read(source)))


def reverse_array(nram: ExactNRAM) -> None:
    source, target = nram.registers(2)
    nram.step({source: nram.read(source) - 1, target: nram.read(source)})
    while source:
        nram.step({source: source - 1, target: target + 1}, write=(target, nram.read(source)))


p = old(0)
n = p - 1


def build_copied_memory(count: Term) -> SymbolicMemory:
    return changed(lambda cell: within(p + n - count, cell, p + n), lambda cell: old(cell - n))


def build_reversed_memory(count: Term) -> SymbolicMemory:
    return changed(lambda cell: within(p, cell, p + count), lambda cell: old(p + n - cell))


def build_sweep_proof(
    claim: str, second_register: Term, build_memory: Callable[[Term], SymbolicMemory]
) -> Proof:
    """Return the proof of either teacher. `build_memory` gives the memory after a number of writes."""
    return Proof(
        claim=claim,
        requires=[n >= 1, p + n < M],
        result=build_memory(n),
        phases=[
            Phase("start", [0, 0], n + 2, when=done == 0),
            Phase(
                "sweep", [n - done, second_register], n + 1 - done, within(0, done, n + 1), build_memory(done)
            ),
        ],
    )


create_sweep_task = partial(
    create_task,
    generate_memory=generate_memory,
    validate=validate_memory,
    step_limit=lambda cell_count: cell_count // 2 + 2,
)

copy = create_sweep_task(
    "copy",
    teacher=copy_array,
    proof=build_sweep_proof("the cells from p on get the array", n, build_copied_memory),
    description="p, A...: the array again at p",
    specification=lambda memory: layout.replace_cells(memory, memory[0], memory[1 : memory[0]]),
)

reverse = create_sweep_task(
    "reverse",
    teacher=reverse_array,
    proof=build_sweep_proof("the cells from p on get the array, reversed", p + done, build_reversed_memory),
    description="p, A...: the array reversed at p",
    specification=lambda memory: layout.replace_cells(memory, memory[0], memory[1 : memory[0]][::-1]),
)
