"""Deciding whether a string of brackets is balanced. 0 opens and 1 closes."""

from itertools import accumulate

import numpy as np

from dncm import LSTM, NTM, ExactNTM, Script, Task

OPEN, CLOSE = 0, 1
VALID, FAILED = "fine", "failed"


def is_balanced(word: list[int]) -> bool:
    depths = list(accumulate(+1 if bracket == OPEN else -1 for bracket in word))
    return min(depths) >= 0 and depths[-1] == 0


def count_depth(ntm: ExactNTM) -> None:
    """Track the depth as the read head's position. Cell 0 records whether it ever became negative."""
    status = VALID  # None while the read head is away from cell 0
    while ntm.symbol is not None:
        if status == FAILED or (status == VALID and ntm.symbol == CLOSE):
            ntm.step(store=FAILED)
        else:
            ntm.step(store=VALID, read=+1 if ntm.symbol == OPEN else -1)
        status = ntm.value
    ntm.step()
    ntm.step(emit=int(ntm.value == VALID))


def label_depth(script: Script) -> None:
    """Teach the LSTM: state 0 means that the depth was negative, and others are depth + 1, up to 31."""
    state = 1
    for bracket in script.problem:
        state = state and state + (+1 if bracket == OPEN else -1)
        script.step(state=min(state, 31))
    script.step()
    script.step(emit=int(state == 1))


def generate_balanced_word(rng: np.random.Generator, size: int) -> list[int]:
    """Return a random walk that ends at depth 0 if `size` is even. A random bias varies its depth."""
    open_probability = rng.uniform(0.3, 0.9)
    depth = 0
    word = []
    for remaining, draw in zip(range(size, 0, -1), rng.random(size).tolist(), strict=True):
        opens = depth == 0 or (depth < remaining and draw < open_probability)
        word.append(OPEN if opens else CLOSE)
        depth += +1 if opens else -1
    return word


def generate_brackets(rng: np.random.Generator, size: int) -> list[int]:
    """Return a word: half are balanced, and a quarter are unbalanced with equal counts.

    For an odd `size`, words of those two kinds have one symbol fewer.
    """
    kind = rng.random() if size > 1 else 1
    word = generate_balanced_word(rng, size - size % 2 if kind < 0.75 else size)
    if kind < 0.5:
        return word
    if kind < 0.75:
        while is_balanced(word):
            cut = rng.integers(1, len(word))
            word = word[cut:] + word[:cut]
        return word
    if rng.random() < 0.5:
        word = rng.integers(2, size=size).tolist()
    if 2 * sum(word) == size:
        word[rng.integers(size)] ^= 1
    return word


def list_edge_cases(size: int) -> list[list[int]]:
    """Return the deepest and the flattest word, and unbalanced mutations of both."""
    deepest = [OPEN] * (size - size // 2) + [CLOSE] * (size // 2)
    flattest = [index % 2 for index in range(size)]
    mutations = [deepest[1:] + deepest[:1], [*deepest[:-1], OPEN], [*deepest[1:], CLOSE], flattest[::-1]]
    return [deepest, flattest, *mutations, [OPEN] * size]


dyck = Task(
    name="ntm/dyck",
    description="1 if the brackets are balanced (0 opens, 1 closes), else 0",
    alphabet=[OPEN, CLOSE],
    sizes=range(2, 17),
    generate=generate_brackets,
    edge_cases=list_edge_cases,
    specification=lambda word: [int(is_balanced(word))],
    teachers={NTM: count_depth, LSTM: label_depth},
    marks=[VALID, FAILED],
)
