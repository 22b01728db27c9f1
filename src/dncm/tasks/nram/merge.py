"""`a, b, o, A..., 0, B..., 0`: merge two ascending arrays into the cells from o on."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import z3

from dncm import Every, ExactNRAM, M, Phase, Proof, Term, UserError, changed, done, old, sequence, within

from . import layout
from .layout import Memory, Rng, SymbolicMemory


def generate_memory(rng: Rng, size: int, slack: int, arrange: Callable[[Memory], Memory] = list) -> Memory:
    """Return a problem with `size` elements in total. `arrange` may transform them before they are split."""
    if size < 2:
        raise UserError("Merge has no problem of size 1, because neither array is empty. Use 2 or more.")
    cell_count = 2 * size + 6 + slack
    split_index = int(rng.integers(1, size))
    values = arrange(layout.sample_values(rng, size, cell_count))
    return layout.pad_memory(
        [3, split_index + 4, size + 5, *sorted(values[:split_index]), 0, *sorted(values[split_index:]), 0],
        cell_count,
    )


def validate_memory(memory: Sequence[int]) -> None:
    second = layout.find_array_end(memory, 3) + 1
    output = layout.find_array_end(memory, second) + 1
    header = [3, second, output]
    layout.require_condition(list(memory[:3]) == header, f"cells 0 to 2 must hold 3, {second} and {output}")
    for array in (memory[3 : second - 1], memory[second : output - 1]):
        layout.require_condition(
            all(left <= right for left, right in pairwise(array)), "both arrays must ascend"
        )
    layout.require_unused(memory, output, output_cell_count=output - 5)


def compute_answer(memory: Memory) -> Memory:
    first, second, output = memory[:3]
    return layout.replace_cells(
        memory, output, sorted(memory[first : second - 1] + memory[second : output - 1])
    )


def merge_arrays(nram: ExactNRAM) -> None:
    """Keep the arrays' first unmerged values in `x` and `y`, and the addresses after them in `a` and `b`.

    `out` is 0 until those four registers are loaded.
    """
    a, b, out, x, y, y_first = nram.registers(6)
    nram.step({a: nram.read(a)})
    nram.step({x: nram.read(a), a: a + 1, b: 1})
    nram.step({b: nram.read(b), y_first: 1})
    nram.step({y: nram.read(b), b: b + 1, y_first: 2})
    nram.step({out: nram.read(y_first), y_first: y < x})
    while x or y:
        if y and (y_first or not x):
            nram.step({y: nram.read(b), b: b + 1, out: out + 1, y_first: nram.read(b) < x}, write=(out, y))
        else:
            nram.step({x: nram.read(a), a: a + 1, out: out + 1, y_first: y < nram.read(a)}, write=(out, x))


# The recursive definition of merging: of the first `index` outputs, taken(index) come from A.
b = old(1)
o = old(2)
taken = sequence("taken")
n = o - 5
a_length = b - 4
b_length = o - b - 1


def get_heads(index: Term) -> tuple[Term, Term]:
    """Return the first unmerged value of each array, after `index` outputs."""
    return old(3 + taken(index)), old(b + index - taken(index))


def should_take_a(index: Term) -> Term:
    x, y = get_heads(index)
    return z3.And(taken(index) < a_length, z3.Or(index - taken(index) >= b_length, x <= y))


def build_merged_memory(count: Term) -> SymbolicMemory:
    return changed(
        lambda cell: within(o, cell, o + count),
        lambda cell: z3.If(should_take_a(cell - o), *get_heads(cell - o)),
    )


from_a = taken(done)
from_b = done - taken(done)
x, y = get_heads(done)
proof = Proof(
    claim="the cells from o on get the merge of both arrays, which always takes the smaller head",
    requires=[
        z3.And(old(0) == 3, a_length >= 1, b_length >= 1, o + n < M, old(b - 1) == 0, old(o - 1) == 0),
        Every(3, b - 1, lambda cell: old(cell) != 0),
        Every(b, o - 1, lambda cell: old(cell) != 0),
        taken(0) == 0,
        Every(0, n, lambda index: taken(index + 1) == taken(index) + z3.If(should_take_a(index), 1, 0)),
    ],
    result=build_merged_memory(n),
    phases=[
        Phase("start", [0, 0, 0, 0, 0, 0], n + 6, when=done == 0),
        Phase("load x", [3, 0, 0, 0, 0, 0], n + 5, when=done == 0),
        Phase("load b", [4, 1, 0, old(3), 0, 0], n + 4, when=done == 0),
        Phase("load y", [4, b, 0, old(3), 0, 1], n + 3, when=done == 0),
        Phase("load o", [4, b + 1, 0, old(3), old(b), 2], n + 2, when=done == 0),
        Phase(
            "merge",
            [4 + from_a, b + 1 + from_b, o + done, x, y, z3.If(y < x, 1, 0)],
            n + 1 - done,
            when=z3.And(within(0, from_a, a_length + 1), within(0, from_b, b_length + 1)),
            memory=build_merged_memory(done),
        ),
    ],
)

task = layout.create_task(
    "merge",
    generate_memory,
    merge_arrays,
    proof,
    edge_case_generators=[
        partial(generate_memory, arrange=sorted),
        partial(generate_memory, arrange=partial(sorted, reverse=True)),
        partial(generate_memory, arrange=lambda values: values[:1] * len(values)),
    ],
    description="a, b, o, A..., 0, B..., 0: both arrays merged at o",
    sizes=range(2, 7),
    specification=compute_answer,
    validate=validate_memory,
    step_limit=lambda cell_count: cell_count // 2 + 4,
)
