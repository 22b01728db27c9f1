"""Splits cells into symbols when no alphabet is known yet. `readers.py` covers known alphabets."""

import ast
import re
from collections.abc import Callable, Sequence
from functools import partial

from dncm.core.alphabet import Tokens, split_words
from dncm.core.errors import UserError, brief
from dncm.core.symbols import Symbol, Word, parse_list_literal, parse_numeric_symbol, parse_symbol
from dncm.datasets.files.examples import CellReader
from dncm.datasets.files.table import Cell, Table

_SAMPLE_SIZE = 1000
_FRACTION = re.compile(r"\.[0-9]*[1-9](?![0-9]*e\+)")
_BRACKETED_SYMBOL = re.compile(r"\[[^\s,'\"\d-][^\s,]*\]|\(\S*[^\s,]\)")  # such as [yes] and (0,2)


def infer_readers(table: Table, tokens: Tokens) -> list[CellReader]:
    """Return a reader for each of `table.cells`.

    A cell's meaning depends on its context: "(1, 2)" is a tuple only in a column of tuples, and "2.0" is the
    integer 2 only in a table without fractions.
    """
    texts = [[cell for cell in column if type(cell) is str] for column in table.cells]
    has_fractions = any(any(map(_FRACTION.search, column)) for column in texts)
    symbols = _SymbolCache(parse_symbol if has_fractions else parse_numeric_symbol)
    samples = [
        [cell for cell in column[:: len(column) // _SAMPLE_SIZE + 1] if cell.strip()] for column in texts
    ]
    are_floats = [all(re.fullmatch(r"-?[0-9]+\.0", cell) for cell in sample) for sample in samples]
    other_samples = [sample for sample, is_float in zip(samples, are_floats, strict=True) if not is_float]
    is_point_a_symbol = has_fractions or any("." in "".join(sample) for sample in other_samples)
    readers: list[CellReader] = []
    for sample, is_float in zip(samples, are_floats, strict=True):
        is_list_column = _is_list_column(sample, tokens)
        if tokens == "words":
            readers.append(partial(_read_words, symbols, is_list_column))
        else:
            float_suffix = ".0" if is_float and not is_point_a_symbol else ""
            readers.append(partial(_read_characters, is_list_column, float_suffix))
    return readers


def read_label(cell: Cell) -> Word:
    """Read the whole of `cell` as one symbol. An empty cell is the empty word."""
    if isinstance(cell, str):
        return (parse_numeric_symbol(text),) if (text := cell.strip()) else ()
    if len(cell) > 1:
        raise UserError(f"The output {brief(list(cell))} has several symbols, but a label is one symbol.")
    return read_label("".join(map(str, cell)))


class _SymbolCache(dict[str, Symbol]):
    """Maps text to its symbol, so that each distinct symbol is parsed once and stored once."""

    def __init__(self, parse_symbol: Callable[[str], Symbol]) -> None:
        self._parse_symbol = parse_symbol

    def __missing__(self, text: str) -> Symbol:
        return self.setdefault(text, self._parse_symbol(text))


def _is_list_column(sample: Sequence[str], tokens: Tokens) -> bool:
    """Return whether most cells in a column's `sample` are printed lists, and some are unambiguously so."""

    def count_items(text: str) -> int | None:
        """Return None if `text` is not a list, and 0 if it is empty or may be a single symbol."""
        try:
            items = parse_list_literal(text)
        except UserError:
            return 1
        if tokens == "chars":  # "[1, 2]" may be literal text
            return None if items is None or (items and not re.search("['\"]", text)) else len(items)
        if items is None:
            return 1 if _is_python_list(text) else None
        return 0 if _BRACKETED_SYMBOL.fullmatch(text.strip()) else len(items)

    item_counts = [count for count in map(count_items, sample) if count is not None]
    return any(item_counts) and 2 * len(item_counts) > len(sample)


def _is_python_list(text: str) -> bool:
    """Return whether `text` is a printed Python list, whose items need not be symbols."""
    if not (text.startswith("[") and ", " in text):
        return False
    try:
        return isinstance(ast.parse(text, mode="eval").body, ast.List)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return False


def _parse_list(text: str, is_list_column: bool) -> Word | None:
    if (
        (items := parse_list_literal(text)) is None
        and is_list_column
        and text.lstrip().startswith(("[", "("))
    ):
        raise UserError(
            f"{brief(text)} is in a column of lists, but is not a flat list of symbols. Correct it, or pass "
            "--tokens chars."
        )
    return items


def _read_words(symbols: _SymbolCache, is_list_column: bool, cell: Cell) -> Word:
    if isinstance(cell, str):
        may_be_list = is_list_column or (cell[:1] == "[" and ", " in cell)
        if not may_be_list or (items := _parse_list(cell, is_list_column)) is None:
            return tuple(map(symbols.__getitem__, split_words(cell)))
        cell = items
    if str not in map(type, cell):
        return cell
    if "" in cell:
        raise UserError(
            f"Symbol {cell.index('') + 1} of {brief(list(cell))} is empty. Fill it in, or remove it."
        )
    # 1 and "1" are one symbol, because the text input of `dncm run` cannot distinguish them.
    return tuple([parse_symbol(item) if isinstance(item, str) else item for item in cell])


def _read_characters(is_list_column: bool, float_suffix: str, cell: Cell) -> Word:
    if isinstance(cell, str):
        if not is_list_column or (items := _parse_list(cell, is_list_column)) is None:
            return tuple(cell.removesuffix(float_suffix))
        cell = items
    word = tuple(map(str, cell))
    if invalid_symbols := [symbol for symbol in word if len(symbol) != 1]:
        raise UserError(f"The symbol {brief(invalid_symbols[0])} is not one character. Use --tokens words.")
    return word
