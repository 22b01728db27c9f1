"""Two tasks of Graves et al. (2014), on vectors of bits that are written as integers."""

import numpy as np

from dncm import NTM, REWIND, Alphabet, ExactNTM, Find, Task, UserError, Word

from .bit_strings import END, store_then_emit

bit_copy = Task(
    name="ntm/bit-copy",
    description="the input, of 8-bit vectors written as 0..255",
    alphabet=Alphabet(range(256), bits=8),
    sizes=range(1, 21),
    generate=lambda rng, size: rng.integers(256, size=size).tolist(),
    edge_cases=lambda size: [[0] * size, [255] * size],
    specification=lambda vectors: vectors,
    teachers={NTM: store_then_emit},
    marks=[END],
    settings={NTM: {"cell_width": 20, "width": 64}},
)

VECTOR_BITS, ITEM_LENGTH = 6, 3  # an item is three vectors of six bits
ITEM_COUNT = 2 ** (VECTOR_BITS * ITEM_LENGTH)
SEPARATOR, QUERY = "|", "?"


def generate_items_and_query(rng: np.random.Generator, size: int) -> list[int | str]:
    """Return distinct items, each followed by `|`, and then any but the last of them, followed by `?`."""
    if not 2 <= size <= ITEM_COUNT:
        raise UserError(f"Associative recall has no problem of size {size:,}. Use 2 to {ITEM_COUNT:,} items.")
    numbers = rng.choice(ITEM_COUNT, size, replace=False)
    items = np.stack(np.unravel_index(numbers, (2**VECTOR_BITS,) * ITEM_LENGTH), axis=1).tolist()
    symbols = [symbol for item in items for symbol in (*item, SEPARATOR)]
    return [*symbols, *items[rng.integers(size - 1)], QUERY]


def split_items(problem: Word) -> list[Word]:
    return [tuple(problem[start : start + ITEM_LENGTH]) for start in range(0, len(problem), ITEM_LENGTH + 1)]


def find_item_after_query(problem: Word) -> Word:
    *items, query = split_items(problem)
    return items[items.index(query) + 1]


def check_layout(problem: Word) -> None:
    *items, query = split_items(problem)
    layout = [symbol if isinstance(symbol, str) else int for symbol in problem]
    if layout != [*[int] * ITEM_LENGTH, SEPARATOR] * len(items) + [*[int] * ITEM_LENGTH, QUERY]:
        raise UserError("Write items of three numbers and then the query, as in: 1 2 3 | 4 5 6 | 1 2 3 ?")
    if len(set(items)) < len(items) or query not in items[:-1]:
        raise UserError("The query has no single answer. Use distinct items, and ask for any but the last.")


def look_up_next_item(ntm: ExactNTM) -> None:
    """Store each item as a key in its separator's cell, so that the next item is right of the match."""
    item: Word = ()
    while ntm.symbol != QUERY:
        if ntm.symbol == SEPARATOR:
            ntm.step(write=+1, store=item)
            item = ()
        else:
            item += (ntm.symbol,)
            ntm.step(write=+1, store=ntm.symbol)
    ntm.step(write=REWIND, read=Find(item), weight=10)  # the one step that is hard to learn
    ntm.step(read=+1)
    for _ in range(ITEM_LENGTH):
        ntm.step(read=+1, emit=ntm.value)


associative_recall = Task(
    name="ntm/associative-recall",
    description="the item after the queried one: 1 2 3 | 4 5 6 | 1 2 3 ? gives 4 5 6",
    alphabet=Alphabet([*range(2**VECTOR_BITS), SEPARATOR, QUERY], bits=VECTOR_BITS),
    output_alphabet=Alphabet(range(2**VECTOR_BITS), bits=VECTOR_BITS),
    sizes=range(2, 7),
    generate=generate_items_and_query,
    validate=check_layout,
    specification=find_item_after_query,
    teachers={NTM: look_up_next_item},
    memory_size=lambda length: length + 2,
    settings={
        NTM: {
            "controller": "lstm",
            "width": 96,
            "depth": 1,
            "cell_width": 24,
            "content": True,
            "hints": "addr+val",  # otherwise the items are learned only after the content lookup
            "steps": 12000,
            "restart_after": 3000,
            "check_reach": 1.5,  # it is tested at twice its largest size
            "learning_rate": 5e-3,
            "curriculum": 0,
            "state_noise": 0.0,
            "feedback_noise": 0.1,
        }
    },
)
