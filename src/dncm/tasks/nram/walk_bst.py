"""`root, 0, d..., 0`, then nodes `(value, left, right)`: put the value at the end of the path in cell 1."""

from collections.abc import Sequence
from functools import partial

import z3

from dncm import Every, ExactNRAM, M, Phase, Proof, done, old, sequence, with_cell, within

from . import layout
from .layout import Memory, Rng

LEFT, RIGHT = 1, 2  # the offsets of a node's links


def generate_memory(rng: Rng, size: int, slack: int, is_chain: bool = False) -> Memory:
    """Return a random search tree and a path to any node, or if `is_chain` a chain and a path to its leaf."""
    # A node is identified by its rank among the values, and a subtree by its range of ranks.
    parents: dict[int, tuple[int, int] | None] = {}
    subtrees: list[tuple[range, tuple[int, int] | None]] = [(range(size), None)]
    for ranks, parent in subtrees:
        if ranks:
            index = int(rng.integers(2)) * (len(ranks) - 1) if is_chain else int(rng.integers(len(ranks)))
            parents[root := ranks[index]] = parent
            subtrees += [(ranks[:index], (root, LEFT)), (ranks[index + 1 :], (root, RIGHT))]

    node = list(parents)[-1] if is_chain else int(rng.integers(size))
    turns = []
    while parent := parents[node]:
        node, turn = parent
        turns.append(turn)

    start = len(turns) + 3
    cell_count = start + 3 * size + 1 + slack
    addresses = (start + 3 * rng.permutation(size)).tolist()
    values = sorted(layout.sample_values(rng, size, cell_count))
    nodes = {address: [value, 0, 0] for address, value in zip(addresses, values, strict=True)}
    for child, parent in parents.items():
        if parent:
            nodes[addresses[parent[0]]][parent[1]] = addresses[child]
    return layout.assemble_memory([addresses[node], 0, *reversed(turns), 0], nodes, cell_count)


def validate_memory(memory: Sequence[int]) -> None:
    layout.require_condition(0 in memory[2:], "the path at cell 2 must end with a 0")
    end = memory.index(0, 2)
    node = memory[0]
    layout.require_condition(memory[1] == 0, "cell 1 is for the answer and must be 0")
    nodes = layout.find_node_addresses(memory, end + 1, node_size=3, value_offset=0)
    layout.require_linked(memory, nodes, link_offsets=[LEFT, RIGHT])
    for cell in range(2, end):
        layout.require_condition(
            memory[cell] in (LEFT, RIGHT), f"cell {cell} must hold 1 (left) or 2 (right)"
        )
        node = memory[node + memory[cell]]
        layout.require_condition(node != 0, f"the turn in cell {cell} leaves the tree")


def compute_answer(memory: Memory) -> Memory:
    node = memory[0]
    for turn in memory[2 : memory.index(0, 2)]:
        node = memory[node + turn]
    return layout.replace_cells(memory, 1, [memory[node]])


def walk_tree(nram: ExactNRAM) -> None:
    """Use each turn as the offset of the link to follow, and the terminating 0 as that of the value."""
    node, cursor, field, turn = nram.registers(4)
    nram.step({node: nram.read(node), cursor: 2})
    while True:
        nram.step({turn: nram.read(cursor), field: node + nram.read(cursor), cursor: cursor + 1})
        if not turn:
            break
        nram.step({node: nram.read(field), field: 0, turn: 0})
    nram.step(write=(1, nram.read(field)), halt=True)


depth = z3.Int("depth")
path = sequence("path")
current_node = path(done)
turn = old(2 + done)
is_on_path = within(0, done, depth + 1)
proof = Proof(
    claim="cell 1 gets the value of the node at the end of the path",
    requires=[
        within(0, depth, M - 3),
        path(0) == old(0),
        Every(
            0, depth, lambda i: z3.And(within(LEFT, old(2 + i), 3), path(i + 1) == old(path(i) + old(2 + i)))
        ),
        Every(0, depth + 1, lambda i: within(3, path(i), M - 2)),
        old(2 + depth) == 0,
    ],
    result=with_cell(1, old(path(depth))),
    phases=[
        Phase("start", [0, 0, 0, 0], 2 * depth + 3, when=done == 0),
        Phase("read a turn", [current_node, 2 + done, 0, 0], 2 * (depth - done) + 2, when=is_on_path),
        Phase(
            "follow it",
            [current_node, 3 + done, current_node + turn, turn],
            2 * (depth - done) + 1,
            when=is_on_path,
        ),
    ],
)

task = layout.create_task(
    "walk-bst",
    generate_memory,
    walk_tree,
    proof,
    edge_case_generators=[partial(generate_memory, is_chain=True)],
    description="root, 0, d..., 0, (value, left, right)...: cell 1 becomes the path's last value",
    sizes=range(1, 6),
    specification=compute_answer,
    validate=validate_memory,
    step_limit=lambda cell_count: cell_count // 2 + 1,
)
