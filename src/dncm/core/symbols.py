"""Symbols and words, and parsing them as pandas, NumPy, R and spreadsheets print them."""

import ast
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import cast

import numpy as np

from dncm.core.errors import UserError, brief

# Public aliases are plain assignments, so that `isinstance` accepts `Symbol`.
Symbol = int | str
"""One item of a problem or an answer: an integer or a string."""

Word = tuple[Symbol, ...]
"""A problem or an answer: a tuple of symbols."""

SYMBOL_TYPES = frozenset({int, str})  # exact types, which exclude subclasses such as bool

_ARRAY_CALL = re.compile(r"(?:np\.)?(?:array|tensor)\((\[.*\])(?:,\s*\w+=[^\[\]]*)?\)", re.DOTALL)
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+" """.strip()
_LITERAL = rf"{_QUOTED}|-?\d+\.?\d*(?:e[+-]\d+)?|True|False|\.\.\."
_R_VECTOR = re.compile(rf"c\(((?:(?:{_LITERAL})(?:,\s+|(?=\))))++)\)")
_UNQUOTED = r"""[^\s,\[\]()'"]++"""
_ITEM = re.compile(rf"(?:np\.\w+\()?({_QUOTED}|{_UNQUOTED})")
_LIST_LITERAL = re.compile(
    rf"""\[(?:(?:{_QUOTED}|np\.\w+\((?:{_LITERAL})\)|{_UNQUOTED})(?:,\s*|(?=\])))*+\]  # Python's
       | \(\) | \((?=.*,)(?:(?:{_LITERAL}|np\.\w+\((?:{_LITERAL})\))(?:,\s*|(?=\))))++\)  # a tuple
       | \[\s*(?:(?:{_LITERAL})(?:,?\s+|(?=\])))++\]  # NumPy's""",
    re.VERBOSE,
)


def as_word(symbols: Iterable[object]) -> Word:
    """Convert a string, a list or an array to a tuple of Python values. Their types are not validated."""
    if hasattr(symbols, "tolist"):
        return tuple(symbols.tolist())
    items = tuple(symbols)
    if not SYMBOL_TYPES.issuperset(map(type, items)):
        items = tuple(item.item() if isinstance(item, np.generic) else item for item in items)
    return cast(Word, items)


@lru_cache(4096)
def parse_symbol(text: str) -> Symbol:
    """Return `text` as an integer if that formats back to `text`. So "7" becomes 7, and "007" stays."""
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) else text


@lru_cache(4096)
def parse_numeric_symbol(text: str) -> Symbol:
    """Return `text` as `parse_symbol` does, but also convert "2.0" and "2.0e+00" to 2."""
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,14})\.(0+|[0-9]+e\+[01][0-9])", text) and float(text).is_integer():
        return int(float(text))
    return parse_symbol(text)


def parse_list_literal(text: str) -> Word | None:
    """Parse a flat list, tuple or array as Python, NumPy or R prints it. Return None for other text.

    Raises:
        UserError: The list contains "...", so it was truncated when it was printed.
    """
    if not (text := text.strip()).endswith(("]", ")")) or text[-2:-1].isspace():  # "[ 1 ]" is three words
        return None
    if text[0] == "[" and ", " in text and "'" not in text:  # fast path for the common case
        with suppress(ValueError, RecursionError):
            if SYMBOL_TYPES.issuperset(map(type, items := json.loads(text))):
                return tuple(items)
    if wrapped := _ARRAY_CALL.fullmatch(text):
        text = wrapped[1]
    elif vector := _R_VECTOR.fullmatch(text):
        text = f"[{vector[1]}]"
    if not _LIST_LITERAL.fullmatch(text):
        return None
    if "..." in (items := _ITEM.findall(text)):
        raise UserError(f"{brief(text)} was truncated when it was printed. Save lists, not arrays.")
    return tuple(map(_parse_item, items))


@lru_cache(4096)
def _parse_item(text: str) -> Symbol:
    if text[0] not in "'\"":
        return parse_numeric_symbol(f"{text}0" if re.fullmatch(r"-?\d+\.", text) else text)
    try:
        return ast.literal_eval(text) if "\\" in text else text[1:-1]
    except SyntaxError, ValueError:
        return text[1:-1]
