"""`a, P..., A...`: replace each index in P by the element of A at that index."""

from collections.abc import Sequence

from dncm import Every, ExactNRAM, M, Phase, Proof, Term, changed, done, old, within

from . import layout
from .layout import Memory, Rng, SymbolicMemory


def generate_memory(rng: Rng, size: int, slack: int) -> Memory:
    cell_count = 2 * size + 2 + slack
    return layout.pad_memory(
        [size + 1, *rng.permutation(size).tolist(), *layout.sample_values(rng, size, cell_count)], cell_count
    )


def validate_memory(memory: Sequence[int]) -> None:
    size = memory[0] - 1
    layout.require_condition(size >= 1, "cell 0 must hold the address that follows one or more indices")
    indices = memory[1 : size + 1]
    layout.require_condition(
        sorted(indices) == [*range(size)], f"cells 1 to {size} must permute 0 to {size - 1}"
    )
    layout.require_data(memory, range(size + 1, 2 * size + 1))
    layout.require_unused(memory, 2 * size + 1)


def compute_answer(memory: Memory) -> Memory:
    array = memory[0]
    return layout.replace_cells(memory, 1, [memory[array + index] for index in memory[1:array]])


def permute_array(nram: ExactNRAM) -> None:
    array, target, source = nram.registers(3)
    nram.step({array: nram.read(array), target: nram.read(array) - 1})
    while target:
        nram.step({source: array + nram.read(target)})
        nram.step({target: target - 1, source: 0}, write=(target, nram.read(source)))


a = old(0)
n = a - 1
target = n - done


def build_permuted_memory(count: Term) -> SymbolicMemory:
    return changed(lambda cell: within(a - count, cell, a), lambda cell: old(a + old(cell)))


proof = Proof(
    claim="cell 1+i gets A[P[i]]",
    requires=[n >= 1, a + n < M, Every(1, a, lambda cell: within(0, old(cell), n))],
    result=build_permuted_memory(n),
    phases=[
        Phase("start", [0, 0, 0], 2 * n + 2, when=done == 0),
        Phase("look up", [a, target, 0], 2 * target + 1, within(0, done, n + 1), build_permuted_memory(done)),
        Phase(
            "move", [a, target, a + old(target)], 2 * target, within(0, done, n), build_permuted_memory(done)
        ),
    ],
)

task = layout.create_task(
    "permutation",
    generate_memory,
    permute_array,
    proof,
    description="a, P..., A...: cell 1+i becomes A[P[i]]",
    specification=compute_answer,
    validate=validate_memory,
)
