"""Detects whether a cell without spaces is one symbol, as the labels `TRUE` and `12` are, or several."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from dncm.core.alphabet import Alphabet, Notation
from dncm.core.errors import UserError
from dncm.core.symbols import Word
from dncm.core.task import Task

_BOOLEANS = frozenset({"true", "false", "yes", "no"})
_ZERO_PADDED = re.compile(r"0[0-9]+")
_ROW_SAMPLE_SIZE = 1000
MAX_CLASS_COUNT = 100
_DRAWS_PER_SIZE = 8


def are_class_labels(inputs: Sequence[str | Word], outputs: Sequence[str | Word]) -> bool:
    """Return whether `outputs`, in a file of characters, name classes and are not text to be generated.

    Class names are truth values, or else words that have all of these properties: there are no more of them
    than they have distinct characters, so they are not recombinations as `x`, `xx` and `xxx` are; on average
    each has several inputs; and most do not consist of the characters of their input.
    """
    cells = set(outputs)
    if len(cells) > MAX_CLASS_COUNT or any(not isinstance(cell, str) and len(cell) > 1 for cell in cells):
        return False
    labels = {_format_cell(cell) for cell in cells} - {""}
    if _BOOLEANS.issuperset(map(str.lower, labels)):
        return bool(labels)
    if len(labels) > len(set("".join(labels))) or all(len(label) == 1 for label in labels):
        return False
    if not all(any(map(str.isalpha, label)) and not _is_list(label) for label in labels):
        return False
    stride = len(outputs) // _ROW_SAMPLE_SIZE + 1
    sample = list(zip(inputs[::stride], outputs[::stride], strict=True))
    copy_count = sum(set(_format_cell(text)).issuperset(_format_cell(label)) for text, label in sample)
    return len(set(inputs)) >= 2 * len(labels) and 2 * copy_count < len(sample)


def _format_cell(cell: str | Word) -> str:
    return cell.strip() if isinstance(cell, str) else "".join(map(str, cell))


def _is_list(text: str) -> bool:
    return text.startswith(("['", '["', "('", '("'))


def has_zero_padding(cells: Iterable[str | Word]) -> bool:
    """Return whether some cell is like `0110`, which is not how one number is written."""
    return any(isinstance(cell, str) and _ZERO_PADDED.fullmatch(cell.strip()) for cell in cells)


def has_separated_symbols(cells: Iterable[str | Word]) -> bool:
    """Return whether some cell is a list of several symbols, or has spaces between symbols."""
    return any(" " in cell.strip() if isinstance(cell, str) else len(cell) > 1 for cell in cells)


def select_notation(notation: Notation, cells: Sequence[str | Word]) -> Notation:
    """Return the notation for a column: where other cells separate their symbols, `12` is one symbol."""
    if isinstance(notation, Alphabet) and has_separated_symbols(cells) and not has_zero_padding(cells):
        return notation.disable_splitting()
    return notation


def has_label_answers(task: Task) -> bool:
    """Return whether each answer is one symbol, in a sample at the largest training size and test size."""
    rng = np.random.default_rng(0)
    sizes = max(task.sizes), max(task.test_sizes, default=10 * max(task.sizes))
    with suppress(UserError):  # a task that is used only with files may have no working generator
        return all(len(task.draw(rng, size).answer) <= 1 for size in sizes for _ in range(_DRAWS_PER_SIZE))
    return False
