"""The benchmark's regular tasks. Their teachers need no tape."""

import numpy as np

from dncm import ExactNTM, UserError, brief

from .common import MODULUS, Word, create_chomsky_task, generate_bits, make_symbol_generator

PLUS, MINUS, TIMES = 5, 6, 7


def compare_ends(ntm: ExactNTM) -> None:
    first = last = ntm.symbol
    while ntm.symbol is not None:
        last = ntm.symbol
        ntm.step()
    ntm.step()
    ntm.step(emit=int(first != last))


def count_ones(ntm: ExactNTM) -> None:
    odd = 0
    while ntm.symbol is not None:
        odd ^= ntm.symbol
        ntm.step()
    ntm.step()
    ntm.step(emit=odd)


def walk_cycle(ntm: ExactNTM) -> None:
    position = 0
    while ntm.symbol is not None:
        position = (position + ntm.symbol - 1) % MODULUS
        ntm.step()
    ntm.step()
    ntm.step(emit=position)


def accumulate_terms(ntm: ExactNTM) -> None:
    total, term = 0, 1  # the sum of the finished terms, and the product so far with its sign
    while ntm.symbol is not None:
        if ntm.symbol in (PLUS, MINUS):
            total = (total + term) % MODULUS
            term = 1 if ntm.symbol == PLUS else MODULUS - 1
        elif ntm.symbol != TIMES:
            term = term * ntm.symbol % MODULUS
        ntm.step()
    ntm.step()
    ntm.step(emit=(total + term) % MODULUS)


def generate_flat_expression(rng: np.random.Generator, size: int) -> list[int]:
    """Return alternating digits and operators. An even `size` gives one symbol fewer."""
    word = rng.integers(MODULUS, size=size - 1 + size % 2)
    word[1::2] = rng.integers(PLUS, TIMES + 1, size=len(word) // 2)
    return word.tolist()


def validate_flat_expression(word: Word) -> None:
    if len(word) % 2 == 0 or max(word[::2]) >= MODULUS or min(word[1::2], default=PLUS) < PLUS:
        raise UserError(
            f"{brief(word)} is not an expression. Alternate digits (0 to 4) and operators (5 to 7), with a "
            "digit at each end."
        )


def evaluate_flat_expression(word: Word) -> list[int]:
    terms = [word[0]]
    for operator, digit in zip(word[1::2], word[2::2], strict=True):
        if operator == TIMES:
            terms[-1] *= digit
        else:
            terms.append(digit if operator == PLUS else -digit)
    return [sum(terms) % MODULUS]


even_pairs = create_chomsky_task(
    "even-pairs",
    compare_ends,
    description="1 if the first and the last bit differ, else 0",
    alphabet=range(2),
    generate=generate_bits,
    specification=lambda word: [int(word[0] != word[-1])],
)
parity = create_chomsky_task(
    "parity",
    count_ones,
    description="the sum of the bits, mod 2",
    alphabet=range(2),
    generate=generate_bits,
    specification=lambda word: [sum(word) % 2],
)
cycle_navigation = create_chomsky_task(
    "cycle-navigation",
    walk_cycle,
    description="where a walk ends on a cycle of five: 0 goes back, 1 stays, 2 goes on",
    alphabet=range(3),
    output_alphabet=range(MODULUS),
    generate=make_symbol_generator(3),
    specification=lambda word: [(sum(word) - len(word)) % MODULUS],
)
modular_arithmetic = create_chomsky_task(
    "modular-arithmetic",
    accumulate_terms,
    description="the value mod 5, of digits between 5 (+), 6 (-) and 7 (times)",
    alphabet=range(8),
    output_alphabet=range(MODULUS),
    generate=generate_flat_expression,
    specification=evaluate_flat_expression,
    validate=validate_flat_expression,
)
