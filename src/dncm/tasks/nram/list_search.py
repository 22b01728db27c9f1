"""`head, v`, then nodes `(next, value)`: put the address of the first node that holds v in cell 0."""

from collections.abc import Sequence

import z3

from dncm import Every, ExactNRAM, M, Phase, Proof, done, old, sequence, with_cell, within

from . import layout
from .layout import Memory, Rng


def generate_memory(rng: Rng, size: int, slack: int) -> Memory:
    cell_count = 2 * size + 3 + slack
    values = layout.sample_values(rng, size, cell_count)
    head, nodes = layout.generate_linked_list(rng, 2, values)
    return layout.assemble_memory([head, values[rng.integers(size)]], nodes, cell_count)


def generate_match_in_last_node(rng: Rng, size: int, slack: int) -> Memory:
    head, nodes = layout.generate_linked_list(rng, 2, [2] * (size - 1) + [1])
    return layout.assemble_memory([head, 1], nodes, 2 * size + 3 + slack)


def validate_memory(memory: Sequence[int]) -> None:
    nodes = layout.require_linked(
        memory, layout.find_node_addresses(memory, 2, node_size=2, value_offset=1), link_offsets=[0]
    )
    values = [memory[node + 1] for node in nodes]
    layout.require_condition(memory[1] in values, "some node must hold the value in cell 1")


def compute_answer(memory: Memory) -> Memory:
    node = memory[0]
    while memory[node + 1] != memory[1]:
        node = memory[node]
    return layout.replace_cells(memory, 0, [node])


def search_list(nram: ExactNRAM) -> None:
    node, goal, pointer, differs = nram.registers(4)
    nram.step({node: nram.read(node), pointer: 1})
    nram.step({goal: nram.read(pointer), pointer: node + 1})
    while True:
        nram.step({differs: nram.read(pointer) - goal, pointer: 0})
        if not differs:
            break
        nram.step({node: nram.read(node), pointer: nram.read(node) + 1, differs: 0})
    nram.step(write=(0, node), halt=True)


v = old(1)
k = z3.Int("k")
path = sequence("path")
current_node = path(done)
is_on_path = within(0, done, k + 1)
difference = old(current_node + 1) - v
proof = Proof(
    claim="cell 0 gets the address of the first node, in list order, that holds v",
    requires=[
        within(1, v, M),
        within(0, k, M),
        path(0) == old(0),
        Every(0, k, lambda hop: z3.And(path(hop + 1) == old(path(hop)), old(path(hop) + 1) != v)),
        Every(0, k + 1, lambda hop: within(2, path(hop), M - 1)),
        old(path(k) + 1) == v,
    ],
    result=with_cell(0, path(k)),
    phases=[
        Phase("start", [0, 0, 0, 0], 2 * k + 4, when=done == 0),
        Phase("load v", [path(0), 0, 1, 0], 2 * k + 3, when=done == 0),
        Phase("compare", [current_node, v, current_node + 1, 0], 2 * (k - done) + 2, when=is_on_path),
        Phase(
            "decide",
            [current_node, v, 0, z3.If(difference < 0, difference + M, difference)],
            2 * (k - done) + 1,
            when=z3.And(is_on_path, within(0, old(current_node + 1), M)),
        ),
    ],
)

task = layout.create_task(
    "list-search",
    generate_memory,
    search_list,
    proof,
    edge_case_generators=[generate_match_in_last_node],
    description="head, v, (next, value)...: cell 0 becomes the first node with v",
    specification=compute_answer,
    validate=validate_memory,
)
