"""The benchmark's context-sensitive tasks. Their teachers pass over the tape several times."""

import math
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from dncm import REWIND, ExactNTM, UserError, brief

from .common import Word, create_chomsky_task, generate_bits, make_symbol_generator

HIDDEN, FILLER = 2, 3
SEPARATOR = 2
BUCKET_COUNT = 5
LOWEST = "lowest"  # the lowest 1 of the number that `compute_square_root` tries to subtract


def store_input(ntm: ExactNTM) -> None:
    """Store the input on cells 1 to n, and move the read head to cell 1."""
    while ntm.symbol is not None:
        ntm.step(write=+1, store=ntm.symbol)
    ntm.step(read=+1)


def rewind_heads(ntm: ExactNTM) -> None:
    """Move the read head to cell 1 and the write head to cell 0."""
    ntm.step(read=REWIND, write=REWIND)
    ntm.step(read=+1)


def emit_twice(ntm: ExactNTM) -> None:
    store_input(ntm)
    for _ in range(2):
        while ntm.value is not None:
            ntm.step(read=+1, emit=ntm.value)
        rewind_heads(ntm)


def emit_parity(ntm: ExactNTM) -> None:
    """Emit the parity of the visible 1s. Each bit occurs twice, so that is the hidden bit."""
    odd = False
    while ntm.symbol is not None:
        odd ^= ntm.symbol == 1
        ntm.step()
    ntm.step()
    ntm.step(emit=int(odd))


def emit_odds_first(ntm: ExactNTM) -> None:
    store_input(ntm)
    for selected_parity in (1, 0):
        index_parity = 0
        while ntm.value is not None:
            ntm.step(read=+1, emit=ntm.value if index_parity == selected_parity else None)
            index_parity = 1 - index_parity
        rewind_heads(ntm)


def emit_by_bucket(ntm: ExactNTM) -> None:
    store_input(ntm)
    for bucket in range(BUCKET_COUNT):
        while ntm.value is not None:
            ntm.step(read=+1, emit=bucket if ntm.value == bucket else None)
        rewind_heads(ntm)


def add_operands(ntm: ExactNTM) -> None:
    """Store the first number, and add the second to it while reading it.

    The sum is emitted from the tape afterwards, so that its high zeros can be removed.
    """
    while ntm.symbol != SEPARATOR:
        ntm.step(write=+1, store=ntm.symbol)
    ntm.step(write=REWIND, read=+1)
    carry = 0
    while ntm.symbol is not None or ntm.value is not None or carry:
        carry, digit = divmod((ntm.symbol or 0) + (ntm.value or 0) + carry, 2)
        ntm.step(write=+1, read=+1, store=digit)
    emit_without_high_zeros(ntm)


def emit_without_high_zeros(ntm: ExactNTM) -> None:
    """Emit the number without high zeros. The write head starts on its last bit, the read head after it."""
    ntm.step(read=-1, write=+1)
    while ntm.value == 0:
        ntm.step(read=-1, write=-1, store="end")
    rewind_heads(ntm)
    while ntm.value in (0, 1):
        ntm.step(read=+1, emit=ntm.value)


def multiply_operands(ntm: ExactNTM) -> None:
    """Shift and add. A cell stores a bit of each number (None once it is used) and one of the product."""
    while ntm.symbol != SEPARATOR:
        ntm.step(write=+1, store=(ntm.symbol, None, 0))
    ntm.step()
    while ntm.symbol is not None:
        ntm.step(write=+1, store=(0, ntm.symbol, 0))
    while True:
        rewind_heads(ntm)
        while ntm.value is not None and ntm.value[1] is None:
            ntm.step(write=+1, read=+1)
        if ntm.value is None:
            break
        first, factor, product = ntm.value
        ntm.step(write=+1, store=(first, None, product))
        rewind_heads(ntm)
        carry = shifted = 0
        while ntm.value is not None:  # add the first number if the factor is 1, and double it
            first, second, product = ntm.value
            carry, product = divmod(product + factor * first + carry, 2)
            first, shifted = shifted, first
            ntm.step(write=+1, read=+1, store=(first, second, product))
    rewind_heads(ntm)
    while ntm.value is not None:
        ntm.step(write=+1, read=+1, store=ntm.value[2])
    emit_without_high_zeros(ntm)


def compute_square_root(ntm: ExactNTM) -> None:
    """Emit the root digit by digit. A cell stores a bit of the remainder and a bit of the subtrahend."""
    odd = False
    while ntm.symbol is not None:
        odd = not odd
        ntm.step(write=+1, store=(ntm.symbol, 0))
    rewind_heads(ntm)
    if not odd:
        ntm.step(write=+1, read=+1)
    while ntm.value is not None:
        ntm.step(write=+1, store=(ntm.value[0], LOWEST))
        fits = compare_subtrahend(ntm)
        ntm.step(write=+1, read=+1, emit=fits)
        subtract_from_remainder(ntm, fits)
        extend_root(ntm, fits)


def compare_subtrahend(ntm: ExactNTM) -> int:
    """Return 1 if the subtrahend is at most the remainder, reading from the lowest bit up."""
    borrow = 0
    while ntm.value is not None:
        borrow = int(ntm.value[0] - bool(ntm.value[1]) - borrow < 0)
        ntm.step(read=-1)
    return 1 - borrow


def subtract_from_remainder(ntm: ExactNTM, times: int) -> None:
    while ntm.value[1] != LOWEST:
        ntm.step(read=+1)
    borrow = 0
    while ntm.value is not None:
        difference = ntm.value[0] - times * bool(ntm.value[1]) - borrow
        borrow = int(difference < 0)
        ntm.step(write=-1, read=-1, store=(difference % 2, ntm.value[1]))


def extend_root(ntm: ExactNTM, bit: int) -> None:
    """Shift the partial root by one cell, and append `bit`."""
    rewind_heads(ntm)
    shifted = 0
    while ntm.value[1] != LOWEST:
        cell, shifted = (ntm.value[0], shifted), ntm.value[1]
        ntm.step(write=+1, read=+1, store=cell)
    ntm.step(write=+1, read=+1, store=(ntm.value[0], bit))
    ntm.step(write=+1, read=+1)


def generate_duplicate_with_gap(rng: np.random.Generator, size: int) -> list[int]:
    if size < 2:
        raise UserError("A word and its duplicate take 2 symbols or more.")
    word = 2 * generate_bits(rng, size // 2)
    word[rng.integers(len(word))] = HIDDEN
    return word + [FILLER] * (size % 2)


def find_hidden_bit(word: Word) -> list[int]:
    half = len(word) // 2
    return [word[(word.index(HIDDEN) + half) % (2 * half)]]


def validate_duplicate_with_gap(word: Word) -> None:
    half = len(word) // 2
    pairs = zip(word[:half], word[half : 2 * half], strict=True)
    is_duplicate = all(first == second or HIDDEN in (first, second) for first, second in pairs)
    is_filled = list(word[2 * half :]) in ([], [FILLER]) and FILLER not in word[: 2 * half]
    if not (is_duplicate and is_filled and word.count(HIDDEN) == 1):
        raise UserError(
            f"{brief(word)} is not a duplicate with a gap. Write the same bits twice, with one of them "
            "replaced by 2, and optionally a last 3."
        )


def generate_positive_number(rng: np.random.Generator, size: int) -> list[int]:
    while not any(word := generate_bits(rng, size)):
        pass
    return word


def generate_operands(rng: np.random.Generator, size: int) -> list[int]:
    if size < 3:
        raise UserError("Two numbers and their separator take 3 symbols or more.")
    length = int(rng.integers(1, size - 1))
    return [
        *generate_positive_number(rng, length),
        SEPARATOR,
        *generate_positive_number(rng, size - 1 - length),
    ]


def parse_operands(word: Word) -> list[int]:
    return [int(part[::-1], 2) for part in "".join(map(str, word)).split(str(SEPARATOR))]


def validate_operands(is_positive: Callable[[Iterable[bool]], bool], word: Word) -> None:
    """Check the two operands. `is_positive` maps whether each is above 0 to whether the result is."""
    if word.count(SEPARATOR) != 1 or SEPARATOR in (word[0], word[-1]):
        raise UserError(f"{brief(word)} is not two numbers. Write the bits of each, with one 2 between them.")
    separator_index = word.index(SEPARATOR)
    if not is_positive(map(any, (word[:separator_index], word[separator_index + 1 :]))):
        raise UserError(f"The result of {brief(word)} is 0, and this task has only positive numbers.")


def to_binary(number: int, width: int = 1) -> list[int]:
    """Return the bits of `number`, highest first, zero-padded to `width`."""
    return list(map(int, f"{number:0{width}b}"))


duplicate = create_chomsky_task(
    "duplicate",
    emit_twice,
    description="the bits twice",
    alphabet=range(2),
    generate=generate_bits,
    specification=lambda word: [*word, *word],
)
missing_duplicate = create_chomsky_task(
    "missing-duplicate",
    emit_parity,
    min_size=2,
    description="the bit that 2 hides in a word that is written twice; a last 3 fills an odd length",
    alphabet=range(4),
    output_alphabet=range(2),
    generate=generate_duplicate_with_gap,
    specification=find_hidden_bit,
    validate=validate_duplicate_with_gap,
)
odds_first = create_chomsky_task(
    "odds-first",
    emit_odds_first,
    description="the bits at places 1, 3, 5 and so on, then those at 0, 2, 4 and so on",
    alphabet=range(2),
    generate=generate_bits,
    specification=lambda word: [*word[1::2], *word[::2]],
)
addition = create_chomsky_task(
    "addition",
    add_operands,
    min_size=3,
    description="the sum of two binary numbers around a 2, each with its lowest bit first",
    alphabet=range(3),
    output_alphabet=range(2),
    generate=generate_operands,
    specification=lambda word: to_binary(sum(parse_operands(word)))[::-1],
    validate=partial(validate_operands, any),
)
multiplication = create_chomsky_task(
    "multiplication",
    multiply_operands,
    min_size=3,
    description="their product",
    alphabet=range(3),
    output_alphabet=range(2),
    generate=generate_operands,
    specification=lambda word: to_binary(math.prod(parse_operands(word)))[::-1],
    validate=partial(validate_operands, all),
)
sqrt = create_chomsky_task(
    "sqrt",
    compute_square_root,
    description="the integer square root in half as many bits, both with the highest bit first",
    alphabet=range(2),
    generate=generate_positive_number,
    specification=lambda word: to_binary(math.isqrt(int("".join(map(str, word)), 2)), (len(word) + 1) // 2),
)
bucket_sort = create_chomsky_task(
    "bucket-sort",
    emit_by_bucket,
    description="the symbols in ascending order",
    alphabet=range(BUCKET_COUNT),
    generate=make_symbol_generator(BUCKET_COUNT),
    specification=sorted,
)
