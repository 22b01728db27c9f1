"""The notation for a pair of non-negative integers of any length, stored as decimal digits."""

import re
from collections.abc import Iterable
from decimal import Decimal
from itertools import groupby
from typing import Any

from dncm import Alphabet, Notation, Symbol, UserError, Word, brief

PLUS = "+"


class Numerals(Alphabet):
    """`96 125` is the word 9, 6, +, 1, 2, 5, and the word 2, 2, 1 is `221`.

    Conversions avoid plain `int` and `str`, which reject more than 4,300 digits.
    """

    def parse(self, text: str) -> Word:
        if re.fullmatch(r"[0-9]{1,3},0[0-9]{2}", text.strip()):
            raise UserError(
                f"{brief(text)} could be one number or two. Put a space between two, as in: 96 125"
            )
        without_plus = re.sub(r"(?<=[0-9])\s*\+\s*(?=[0-9])", " ", text.strip().removesuffix(".0"))
        return self._join_numerals(self.split(without_plus))

    def from_list(self, symbols: Iterable[object]) -> Word:
        word = Notation.from_list(self, symbols)
        if PLUS in word:
            return word
        return self._join_numerals(
            [str(Decimal(number) if type(number) is int else number) for number in word]
        )

    def spell(self, word: Word) -> str:
        return "".join(map(str, word)).replace(PLUS, " ")

    def to_list(self, word: Word) -> list[Symbol]:
        return [_parse_integer(part) if part.isdecimal() else part for part in self.spell(word).split()]

    def check(self, word: Word) -> None:
        super().check(word)
        if (count := len(split_numbers(word))) != 2 or word.count(PLUS) != 1:
            raise UserError(f"A sum takes two numbers, and this has {count}. Write it as in: 96 125")

    def _join_numerals(self, numerals: list[str]) -> Word:
        """Return the digits of `numerals`, without leading zeros, with `PLUS` between the numbers."""
        word: list[Symbol] = []
        for position, numeral in enumerate(numerals, start=1):
            if re.fullmatch(r"-[0-9]+", numeral):
                raise UserError(f"Number {position}, {brief(numeral)}, is negative. Give numbers from 0 up.")
            if non_digit := re.search(r"[^0-9]|^$", numeral):
                cause = f"holds {non_digit[0]!r}, which is not a digit" if numeral else "is empty"
                raise UserError(
                    f"Number {position}, {brief(numeral)}, {cause}. Write two numbers, as in: 96 125"
                )
            word += [PLUS, *map(int, numeral.lstrip("0") or "0")]
        return tuple(word[1:])


def _parse_integer(digits: str) -> int:
    """Convert `digits` to an integer by recursive halving, since a direct conversion takes quadratic time."""
    if (half := len(digits) // 2) < 300:
        return int(digits)
    return _parse_integer(digits[:-half]) * 10**half + _parse_integer(digits[-half:])


def split_numbers(word: Iterable[Any]) -> list[list[int]]:
    """Return the digits of each number in `word`."""
    return [list(digits) for is_plus, digits in groupby(word, lambda symbol: symbol == PLUS) if not is_plus]
