"""Copying bit strings, with and without flips.

Each teacher parks its idle write head on cell 0, outside the data, because a soft head always writes.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from dncm import NTM, REWIND, ExactNTM, MemoryNetwork, Script, Task

END = "end"
COPIES = {0: "copied-0", 1: "copied-1"}
ORIGINALS = {copy: bit for bit, copy in COPIES.items()}


def store_then_emit(ntm: ExactNTM, advance: Callable[[int], int] = lambda bit_count: 0) -> None:
    """Store the input on cells 1..n, followed by an end mark, and then emit it.

    `advance` updates a bounded count of the bits. A bit is stored flipped if its count is 3.
    """
    bit_count = 0
    while ntm.symbol is not None:
        bit_count = advance(bit_count)
        ntm.step(write=+1, store=ntm.symbol ^ (bit_count == 3))
    ntm.step(write=+1, store=END, read=+1)
    while ntm.value != END:
        ntm.step(write=REWIND, read=+1, emit=ntm.value)


def emit_twice(ntm: ExactNTM) -> None:
    """Emit the input twice. The first pass appends marked copies, so the tape identifies the pass."""
    while ntm.symbol is not None:
        ntm.step(write=+1, store=ntm.symbol)
    ntm.step(read=+1)
    while ntm.value in COPIES:
        ntm.step(write=+1, store=COPIES[ntm.value], read=+1, emit=ntm.value)
    while ntm.value is not None:
        ntm.step(write=REWIND, read=+1, emit=ORIGINALS[ntm.value])


def attend_in_order(script: Script, advance: Callable[[int], int] = lambda bit_count: 0) -> None:
    """Teach the memory network: each step attends to the symbol that the next step emits."""
    for _ in script.problem:
        script.step()
    script.step(attention=0)
    bit_count = 0
    for position, bit in enumerate(script.problem, start=1):
        bit_count = advance(bit_count)
        script.step(emit=int(bit) ^ (bit_count == 3), attention=position)


def make_flip_teachers(advance: Callable[[int], int]) -> dict[type, Callable[..., None]]:
    """Return the teachers that flip each bit at which the count from `advance` is 3."""
    return {
        NTM: partial(store_then_emit, advance=advance),
        MemoryNetwork: partial(attend_in_order, advance=advance),
    }


def generate_bits(rng: np.random.Generator, size: int) -> list[int]:
    return rng.integers(2, size=size).tolist()


def list_edge_cases(size: int) -> list[list[int]]:
    return [[0] * size, [1] * size, [index % 2 for index in range(size)]]


create_bit_task = partial(
    Task, alphabet=[0, 1], generate=generate_bits, edge_cases=list_edge_cases, marks=[END]
)

copy = create_bit_task(
    name="ntm/copy",
    description="the input",
    sizes=range(1, 9),
    specification=lambda bits: bits,
    teachers={NTM: store_then_emit, MemoryNetwork: attend_in_order},
)

flip3rd = create_bit_task(
    name="ntm/flip3rd",
    description="the third bit flipped",
    sizes=range(1, 17),
    specification=lambda bits: [*bits[:2], *(1 - bit for bit in bits[2:3]), *bits[3:]],
    teachers=make_flip_teachers(lambda bit_count: min(bit_count + 1, 4)),
)

repeat_flip3rd = create_bit_task(
    name="ntm/repeat-flip3rd",
    description="every third bit flipped",
    sizes=range(1, 17),
    specification=lambda bits: [1 - bit if index % 3 == 2 else bit for index, bit in enumerate(bits)],
    teachers=make_flip_teachers(lambda bit_count: bit_count % 3 + 1),
)

repeat_copy_twice = create_bit_task(
    name="ntm/repeat-copy-twice",
    description="the input twice",
    sizes=range(1, 6),
    specification=lambda bits: [*bits, *bits],
    teachers={NTM: emit_twice},
    marks=list(ORIGINALS),
    # On sizes 1 and 2 alone, some seeds converge to wrong moves. The read head ends on cell 2n+1, which on a
    # ring of 2n+2 cells is also one step left of its start, so a hint there would not fix the direction.
    settings={NTM: {"curriculum": 0, "ring_cells": "3n+4"}},
)
