"""Notations and alphabets: how words are parsed, formatted and encoded as vectors."""

import abc
import copy
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
from jaxtyping import Float

from dncm.core.errors import UnknownSymbolError, UserError, brief
from dncm.core.symbols import SYMBOL_TYPES, Symbol, Word, as_word, parse_list_literal, parse_numeric_symbol

_SEPARATOR = re.compile(r"\s*[,;]\s*| *\t *|\s+")
_INTEGRAL_FLOAT = re.compile(r"\s*[0-9]+\.0\s*")


def split_cells(text: str) -> list[str]:
    """Split a CSV or TSV row into cells.

    Trailing empty cells are dropped, since spreadsheets pad short rows. Other empty cells are kept, so that
    validation rejects them.
    """
    row = text.replace('"', "").rstrip(" \t\r\n,;").lstrip(" \r\n")
    return _SEPARATOR.split(row) if row.strip() else []


def _parse_number(cell: str) -> Symbol:
    """Return `cell` as an integer if it is integral, as "2" and "2.0" are. Otherwise return the text."""
    try:
        number = int(cell) if cell.isdecimal() else float(cell)
        return int(number) if number == int(number) and "_" not in cell else cell
    except ValueError, OverflowError:
        return cell


def format_word(word: Iterable[Symbol]) -> str:
    """Join the symbols of `word` with spaces."""
    return " ".join(map(str, word))


class Notation(abc.ABC):
    """The text and list formats of a task's problems and answers.

    By default, a word is written as numbers or strings separated by spaces. A subclass must define `check`.
    To use another text format, it also overrides `parse` and `spell`.
    """

    @abc.abstractmethod
    def check(self, word: Word) -> None:
        """Raise `UserError` if `word` is not valid in this notation."""

    def parse(self, text: str) -> Word:
        """Parse `text` into a word, without validating it. Use `check` for that."""
        return tuple(map(_parse_number, split_cells(text)))

    def split(self, text: str) -> list[str]:
        """Split `text` into items at spaces, tabs, commas or semicolons."""
        return split_cells(text)

    def word(self, given: str | Iterable[object]) -> Word:
        """Convert a user's input to a word, without validating it.

        Args:
            given: An iterable of symbols, text for `parse`, or a list literal such as "[1, 0]".
        """
        if not isinstance(given, str):
            return self.from_list(given)
        may_be_list = given.rstrip().endswith(("]", ")")) and not self._has_literal_brackets(given)
        if may_be_list and (symbols := parse_list_literal(given)) is not None:
            return self.from_list(symbols)
        return self.parse(given)

    def _has_literal_brackets(self, text: str) -> bool:
        """Return whether the brackets in `text` are symbols, and not the delimiters of a list."""
        return False

    def spell(self, word: Word) -> str:
        """Format `word` as text. This is the inverse of `parse`."""
        return format_word(word)

    def from_list(self, symbols: Iterable[object]) -> Word:
        """Convert a list or an array of `symbols`, from a user or an example file, to a word."""
        return as_word(symbols)

    def to_list(self, word: Word) -> list[Symbol]:
        """Convert `word` to the list that an example file stores. This is the inverse of `from_list`."""
        return list(word)

    def is_unspaced(self, text: str) -> bool:
        """Return whether each character of `text` is parsed as one symbol."""
        return False


@dataclass(frozen=True, init=False)
class Alphabet(Notation):
    """An ordered set of symbols, and their encoding as input vectors for a controller.

    Args:
        symbols: Distinct integers or strings. A single string is split into its characters, and a set is
            sorted.
        bits: With 0, every symbol is encoded as a one-hot vector. Otherwise, integers are encoded as vectors
            of this many bits, and only strings are one-hot.

    Attributes:
        symbols: The symbols, as a tuple in index order.
        bits: The number of bits that encode an integer, or 0 for one-hot encoding.

    Examples:
        >>> letters = dncm.Alphabet("abc")
        >>> letters.indices(letters.parse("cab"))
        [2, 0, 1]
    """

    symbols: Word
    bits: int
    _splits_words = True

    def __init__(self, symbols: Iterable[Symbol], bits: int = 0) -> None:
        if not isinstance(symbols, Iterable):
            raise UserError(
                f"An alphabet cannot be {brief(symbols)}. List its symbols, as in range(2) or 'ab'."
            )
        # A set's iteration order differs between processes, which would invalidate saved weights.
        word = as_word(sorted(symbols, key=str) if isinstance(symbols, set | frozenset) else symbols)
        object.__setattr__(self, "symbols", word)
        object.__setattr__(self, "bits", bits)
        for symbol in word:
            if type(symbol) not in (int, str):
                raise UserError(f"The alphabet contains {brief(symbol)}. Use integers or strings.")
            if bits and isinstance(symbol, int) and not 0 <= symbol < 2**bits:
                raise UserError(f"The symbol {symbol} does not fit in {bits} bits. Increase `bits`.")
        if not word or len(self._symbols_by_text) != len(word):
            raise UserError(f"The alphabet {brief(word)} must list one or more symbols, each once.")

    def __len__(self) -> int:
        return len(self.symbols)

    def __contains__(self, symbol: object) -> bool:
        return symbol in self._indices

    def plus(self, symbols: Iterable[Symbol]) -> Alphabet:
        """Return this alphabet, extended by those of `symbols` that it does not contain."""
        return Alphabet(dict.fromkeys([*self.symbols, *symbols]), self.bits)

    def disable_splitting(self) -> Self:
        """Return a copy that parses `12` or `ab` as one symbol, unless its text format is always unspaced."""
        alphabet = copy.copy(self)
        object.__setattr__(alphabet, "_splits_words", False)
        return alphabet

    def indices(self, word: Sequence[Symbol]) -> list[int]:
        """Return the index of each symbol of `word`.

        Raises:
            UserError: A symbol is not in the alphabet.
        """
        try:
            return list(map(self._indices.__getitem__, word))
        except KeyError, TypeError:
            index = next(position for position, symbol in enumerate(word) if symbol not in self.symbols)
            examples = [*self.symbols[:4], "...", *self.symbols[-4:]] if len(self) > 16 else self.symbols
            listing = format_word(
                repr(item) if str(item).split() != [str(item)] else item for item in examples
            )
            is_unspaced = self.is_unspaced("a b" if len(str(word[index])) > 1 else "")
            format_note = "" if is_unspaced else ", separated by spaces"
            raise UnknownSymbolError(
                f"Unknown symbol {brief(word[index])} at position {index + 1}. "
                f"Use these symbols{format_note}: {listing}"
            ) from None

    def check(self, word: Word) -> None:
        self.indices(word)

    def parse(self, text: str) -> Word:
        """Parse `text` into a word, without validating it.

        Symbols are separated by spaces. Symbols of one character may also be written without separators, and
        integers as a CSV row.
        """
        if "." in text and _INTEGRAL_FLOAT.fullmatch(text) and not ("." in self or text.strip() in self):
            text = text.strip().removesuffix(".0")
        if self.is_unspaced(text):
            tokens = list(text if " " in self else text.strip())
        else:
            tokens = self._phrase_pattern.findall(text) if self._phrase_pattern else self._split_words(text)
        try:
            return tuple(map(self._symbols_by_text.__getitem__, tokens))
        except KeyError:
            known = self._symbols_by_text
            return self.from_list(
                [token if token in known else parse_numeric_symbol(token) for token in tokens]
            )

    def _split_words(self, text: str) -> list[str]:
        is_row = self._has_integers and not self._has_punctuation and not text.replace(" ", "").isalnum()
        return split_cells(text) if is_row else text.split()

    def from_list(self, symbols: Iterable[object]) -> Word:
        """Convert a list of `symbols` to a word. 1 and "1" are the same symbol, as they are in text."""
        word = as_word(symbols)
        with suppress(TypeError):  # an unhashable item, such as a nested list
            if all(map(self._indices.__contains__, word)):
                return word
        return tuple(
            self._symbols_by_text.get(str(item), item) if type(item) in SYMBOL_TYPES else item
            for item in word
        )

    def _has_literal_brackets(self, text: str) -> bool:
        return self._has_brackets and all(symbol in self for symbol in self.parse(text))

    def spell(self, word: Word) -> str:
        """Format `word` as text. If the space is a symbol, the result is unspaced text or a JSON list."""
        if " " not in self:
            return format_word(word)
        is_unspaced = self.is_unspaced("") and all(len(str(symbol)) == 1 for symbol in word)
        return "".join(map(str, word)) if is_unspaced else json.dumps(word, ensure_ascii=False)

    def is_unspaced(self, text: str) -> bool:
        if self._are_letters:
            return " " in self or (self._splits_words and len(text.split()) <= 1)
        if (
            not self._splits_words
            or len(text := text.strip()) < 2
            or " " in text
            or text in self._symbols_by_text
        ):
            return False
        if text.isdecimal():
            return self._has_only_single_digits
        return self._are_characters and all(
            char in self._symbols_by_text and char not in ",;" for char in text
        )

    def codes(self, extra: int = 0) -> Float[np.ndarray, "tokens features"]:
        """Return a matrix whose rows are the vectors of the symbols, in index order.

        Args:
            extra: The number of additional one-hot rows, for a machine's special tokens such as a delimiter.
        """
        rows = [*self.symbols, *[""] * extra]
        one_hot_rows = [row for row, symbol in enumerate(rows) if not (self.bits and isinstance(symbol, int))]
        codes = np.zeros((len(rows), self.bits + len(one_hot_rows)), np.float32)
        codes[one_hot_rows, self.bits + np.arange(len(one_hot_rows))] = 1
        for row, symbol in enumerate(rows):
            if isinstance(symbol, int):
                codes[row, : self.bits] = [1 if symbol >> bit & 1 else -1 for bit in range(self.bits)]
        return codes

    @cached_property
    def _indices(self) -> dict[Symbol, int]:
        return {symbol: index for index, symbol in enumerate(self.symbols)}

    @cached_property
    def _symbols_by_text(self) -> dict[str, Symbol]:
        return {str(symbol): symbol for symbol in self.symbols}

    @cached_property
    def _are_characters(self) -> bool:
        return all(len(symbol_text) == 1 for symbol_text in self._symbols_by_text)

    @cached_property
    def _are_letters(self) -> bool:
        return self._are_characters and not self._has_integers

    @cached_property
    def _has_integers(self) -> bool:
        return int in map(type, self.symbols)

    @cached_property
    def _has_only_single_digits(self) -> bool:
        return {len(symbol_text) for symbol_text in self._symbols_by_text if symbol_text.isdecimal()} == {1}

    @cached_property
    def _has_brackets(self) -> bool:
        return any(character in symbol_text for symbol_text in self._symbols_by_text for character in ")]")

    @cached_property
    def _phrase_pattern(self) -> re.Pattern[str] | None:
        """A pattern that matches the longest multi-word symbol or one word. None without such symbols."""
        phrases = sorted(
            (text for text in self._symbols_by_text if len(text.split()) > 1), key=len, reverse=True
        )
        return re.compile(rf"(?:{'|'.join(map(re.escape, phrases))})(?!\S)|\S+") if phrases else None

    @cached_property
    def _has_punctuation(self) -> bool:
        return any(character in symbol_text for symbol_text in self._symbols_by_text for character in ',;"')


class AddressNotation(Notation):
    """The notation of a task without an alphabet: a memory of M integers, each from 0 to M-1."""

    def check(self, word: Word) -> None:
        for cell, value in enumerate(word):
            if type(value) is not int:
                raise UserError(
                    f"Cell {cell} holds {brief(value)}. Write only whole numbers, one in each cell."
                )
            if not 0 <= value < len(word):
                raise UserError(
                    f"Cell {cell} holds {brief(value)}, but a memory of {len(word)} cells holds integers "
                    f"from 0 to {len(word) - 1}. Correct the value, or append zeros to the memory."
                )


type Tokens = Literal["words", "chars"]

_INTEGER_LIST = re.compile(r"\s*-?[0-9]+(?:\.0)?(?:(?:[,;]\s*|\s+)-?[0-9]+(?:\.0)?)*+\s*")


def split_words(text: str) -> list[str]:
    """Split `text` at whitespace and, if it is a list of integers, also at commas and semicolons."""
    return (
        split_cells(text) if ("," in text or ";" in text) and _INTEGER_LIST.fullmatch(text) else text.split()
    )


@dataclass(frozen=True, init=False)
class Vocabulary(Alphabet):
    """The alphabet of a model trained on a file. `tokens` is how the text of that file was split."""

    tokens: Tokens

    def __init__(self, symbols: Iterable[Symbol], bits: int, tokens: Tokens) -> None:
        super().__init__(symbols, bits)
        object.__setattr__(self, "tokens", tokens)

    def _split_words(self, text: str) -> list[str]:
        tokens = text.split()
        return tokens if all(map(self._symbols_by_text.__contains__, tokens)) else split_words(text)

    def is_unspaced(self, text: str) -> bool:
        return self.tokens == "chars" or super().is_unspaced(text)

    def spell(self, word: Word) -> str:
        return "".join(map(str, word)) if self.tokens == "chars" else super().spell(word)
