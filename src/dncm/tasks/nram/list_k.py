"""`head, k, 0`, then nodes `(next, value)`: put the value k hops from the head in cell 2."""

from collections.abc import Sequence
from functools import partial

from dncm import Every, ExactNRAM, M, Phase, Proof, done, old, sequence, with_cell, within

from . import layout
from .layout import Memory, Rng


def generate_memory(rng: Rng, size: int, slack: int, hops: int | None = None) -> Memory:
    """Return a list of `size` nodes. k is `hops` mod `size`, or random if `hops` is None."""
    cell_count = 2 * size + 4 + slack
    head, nodes = layout.generate_linked_list(rng, 3, layout.sample_values(rng, size, cell_count))
    hops = int(rng.integers(size)) if hops is None else hops % size
    return layout.assemble_memory([head, hops, 0], nodes, cell_count)


def validate_memory(memory: Sequence[int]) -> None:
    nodes = layout.require_linked(
        memory, layout.find_node_addresses(memory, 3, node_size=2, value_offset=1), link_offsets=[0]
    )
    layout.require_condition(
        memory[1] < len(nodes), f"cell 1 must hold fewer hops than the list's {len(nodes)} nodes"
    )
    layout.require_condition(memory[2] == 0, "cell 2 is for the answer and must be 0")


def compute_answer(memory: Memory) -> Memory:
    node = memory[0]
    for _ in range(memory[1]):
        node = memory[node]
    return layout.replace_cells(memory, 2, [memory[node + 1]])


def get_kth_value(nram: ExactNRAM) -> None:
    node, hops, pointer = nram.registers(3)
    nram.step({node: nram.read(node), pointer: 1})
    nram.step({hops: nram.read(pointer), pointer: 0})
    while hops:
        nram.step({node: nram.read(node), hops: hops - 1})
    nram.step({pointer: node + 1, node: 0})
    nram.step(write=(2, nram.read(pointer)), halt=True)


k = old(1)
path = sequence("path")
proof = Proof(
    claim="cell 2 gets the value of the node k hops from the head",
    requires=[
        within(0, k, M),
        path(0) == old(0),
        Every(0, k, lambda hop: path(hop + 1) == old(path(hop))),
        Every(0, k + 1, lambda hop: within(3, path(hop), M - 1)),
    ],
    result=with_cell(2, old(path(k) + 1)),
    phases=[
        Phase("start", [0, 0, 0], k + 4, when=done == 0),
        Phase("load k", [path(0), 0, 1], k + 3, when=done == 0),
        Phase("hop", [path(done), k - done, 0], k + 2 - done, when=within(0, done, k + 1)),
        Phase("fetch", [0, 0, path(k) + 1], 1),
    ],
)

task = layout.create_task(
    "list-k",
    generate_memory,
    get_kth_value,
    proof,
    edge_case_generators=[partial(generate_memory, hops=0), partial(generate_memory, hops=-1)],
    description="head, k, 0, (next, value)...: cell 2 becomes the value k hops on",
    specification=compute_answer,
    validate=validate_memory,
    step_limit=lambda cell_count: cell_count // 2 + 2,
)
