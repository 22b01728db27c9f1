"""Helpers of the ten NRAM tasks: generating a memory, and validating one against a task's layout."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from dncm import NRAM, ExactNRAM, Proof, Task, Term, UserError

type Memory = list[int]
type Rng = np.random.Generator
type SymbolicMemory = Callable[[Term], Term]

type MemoryGenerator = Callable[[Rng, int, int], Memory]
"""A function of a random generator, the problem's size, and the slack: the cells beyond the minimum."""


def create_task(
    name: str,
    generate_memory: MemoryGenerator,
    teacher: Callable[[ExactNRAM], None],
    proof: Proof,
    edge_case_generators: Sequence[MemoryGenerator] = (),
    **fields: Any,  # noqa: ANN401, since `Task` declares their types
) -> Task:
    """Return the task "nram/`name`", whose memories have a random slack.

    Args:
        name: The task's name, without the prefix.
        generate_memory: The generator of random problems.
        teacher: The NRAM's teacher.
        proof: The proof, whose first phase determines the setting `registers`.
        edge_case_generators: Additional generators for the edge cases. They and `generate_memory` each
            give two without slack, and one with a slack equal to the size.
        **fields: Additional arguments of `Task`.
    """

    def list_edge_cases(size: int) -> Iterable[Memory]:
        rng = np.random.default_rng(size)
        generators = (generate_memory, *edge_case_generators)
        return [generate(rng, size, slack) for generate in generators for slack in (0, 0, size)]

    return Task(
        name=f"nram/{name}",
        generate=lambda rng, size: generate_memory(rng, size, int(rng.integers(4 + size // 4))),
        edge_cases=list_edge_cases,
        teachers={NRAM: teacher},
        proofs={NRAM: proof},
        settings={NRAM: {"registers": len(proof.phases[0].registers)}},
        **{"sizes": range(1, 7), **fields},
    )


def sample_values(rng: Rng, count: int, cell_count: int) -> Memory:
    """Return `count` random data values from 1 to M-2: never null, and valid after an increment."""
    return rng.integers(1, cell_count - 1, count).tolist()


def pad_memory(values: Memory, cell_count: int) -> Memory:
    return values + [0] * (cell_count - len(values))


def replace_cells(memory: Memory, start: int, values: Memory) -> Memory:
    """Return a copy of `memory` with `values` in the cells from `start` on."""
    return memory[:start] + values + memory[start + len(values) :]


def generate_linked_list(rng: Rng, start: int, values: Memory) -> tuple[int, dict[int, Memory]]:
    """Return the head's address, and the nodes `(next, value)` by address, shuffled from `start` on."""
    addresses = (start + 2 * rng.permutation(len(values))).tolist()
    nodes = zip(addresses, [*addresses[1:], 0], values, strict=True)
    return addresses[0], {address: [next_address, value] for address, next_address, value in nodes}


def assemble_memory(header: Memory, nodes: Mapping[int, Memory], cell_count: int) -> Memory:
    """Return `header`, then `nodes` in the order of their addresses, padded to `cell_count`."""
    return pad_memory(header + [value for address in sorted(nodes) for value in nodes[address]], cell_count)


def require_condition(condition: bool, message: str) -> None:
    """Raise `UserError` with `message` unless `condition` holds."""
    if not condition:
        raise UserError(f"This memory is not the task's layout: {message}.")


def require_data(memory: Sequence[int], addresses: Iterable[int]) -> None:
    """Require a data value, from 1 to M-2, at each of `addresses`."""
    max_value = len(memory) - 2
    for address in addresses:
        if address >= len(memory) or not 1 <= memory[address] <= max_value:
            require_condition(False, f"cell {address} must hold a data value, from 1 to M-2 = {max_value}")


def require_unused(memory: Sequence[int], start: int, output_cell_count: int = 0) -> None:
    """Require only zeros from `start` on, and at least one more of them than `output_cell_count`."""
    min_cell_count = start + output_cell_count + 1
    require_condition(
        len(memory) >= min_cell_count, f"it needs at least {min_cell_count} cells. Append zeros"
    )
    nonzero_cell = next((cell for cell in range(start, len(memory)) if memory[cell]), None)
    require_condition(nonzero_cell is None, f"cell {nonzero_cell} is unused and must be 0")


def find_array_end(memory: Sequence[int], start: int) -> int:
    """Require an array of one or more data values at `start`, and return the address of its terminating 0."""
    require_condition(0 in memory[start:], f"the array at cell {start} must end with a 0")
    end = memory.index(0, start)
    require_data(memory, range(start, max(end, start + 1)))
    return end


def find_node_addresses(memory: Sequence[int], start: int, node_size: int, value_offset: int) -> range:
    """Require one or more nodes from `start` on, followed only by zeros, and return their addresses.

    A node has `node_size` cells, and a data value at `value_offset`.
    """
    end = start + node_size
    while end + value_offset < len(memory) and memory[end + value_offset]:
        end += node_size
    require_data(memory, range(start + value_offset, end, node_size))
    require_unused(memory, end)
    return range(start, end, node_size)


def require_linked(memory: Sequence[int], nodes: range, link_offsets: Sequence[int]) -> list[int]:
    """Require that each of `nodes` is reached exactly once from cell 0. Return them in breadth-first order.

    A node has a pointer, or 0, at each of `link_offsets`.
    """
    visited: dict[int, None] = {}
    pointer_cells = [0]
    for cell in pointer_cells:
        if (node := memory[cell]) or cell == 0:
            require_condition(node in nodes, f"cell {cell} must point at a node")
            require_condition(node not in visited, f"cell {cell} points at node {node} a second time")
            visited[node] = None
            pointer_cells += [node + offset for offset in link_offsets]
    require_condition(len(visited) == len(nodes), "every node must be reachable from cell 0")
    return list(visited)
