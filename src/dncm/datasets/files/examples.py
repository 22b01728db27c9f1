"""Converts a table's cells to words, and stores its hints in columns."""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from dncm.core.errors import UserError
from dncm.core.symbols import Word
from dncm.core.task import Case
from dncm.core.types import Json
from dncm.datasets.files.table import Cell, Table
from dncm.datasets.files.validation_errors import ErrorCollector

type CellReader = Callable[[Cell], Word]

_JOIN_SYMBOL = "|"  # between the words of joined columns
_DIGEST_CHUNK_SIZE = 10_000  # examples. Stored digests depend on it


@dataclass(frozen=True)
class Examples:
    """The valid examples of a source.

    Attributes:
        errors: The errors in the other rows, which may not have been raised yet.
        lines: Each example's line number.
        calls: The calls of each example that has any, by the example's index.
        hint_offsets: Example i has the hints from `hint_offsets[i]` up to `hint_offsets[i + 1]`.
        steps: Each hint's step.
        codes: Each hint's index in `distinct_hints`.
        weights: Each hint's weight.
        distinct_hints: The distinct (channel, value) pairs, as the source writes them.
    """

    errors: ErrorCollector
    lines: list[int]
    cases: list[Case]
    calls: dict[int, tuple[str, ...]]
    hint_offsets: Int[np.ndarray, " offsets"]
    steps: Int[np.ndarray, " hints"]
    codes: Int[np.ndarray, " hints"]
    weights: Float[np.ndarray, " hints"]
    distinct_hints: list[tuple[str, Json]]

    @property
    def name(self) -> str:
        return self.errors.name

    def list_hints(self, row: int) -> list[tuple[int, str, Json, float]]:
        """Return the step, channel, value and weight of each hint of example `row`, as in the source."""
        span = slice(*self.hint_offsets[row : row + 2])
        steps, codes, weights = (column[span].tolist() for column in (self.steps, self.codes, self.weights))
        hints = zip(steps, codes, weights, strict=True)
        return [(step, *self.distinct_hints[code], weight) for step, code, weight in hints]

    def compute_digest(self) -> str:
        """Return a SHA-256 of the examples and hints, which is independent of the source's format."""
        hasher = hashlib.sha256(
            json.dumps([self.distinct_hints, list(self.calls.items())], default=repr).encode()
        )
        for start in range(0, len(self.cases), _DIGEST_CHUNK_SIZE):
            hasher.update(json.dumps(self.cases[start : start + _DIGEST_CHUNK_SIZE]).encode())
        for column in (self.hint_offsets, self.steps, self.codes, self.weights):
            hasher.update(column.data)
        return hasher.hexdigest()


def read_examples(
    table: Table, readers: Sequence[CellReader], check_case: Callable[[Case], object]
) -> Examples:
    """Convert each row of `table` to a `Case`, with one of `readers` for each column.

    A `UserError` from a reader or from `check_case` drops the row and is added to `table.errors`. The caller
    adds its own errors and raises them together. They are raised here only if no row is valid.
    """
    input_count = len(table.columns.inputs)
    errors = table.errors
    extras = table.extras
    read_input, inputs = _join_columns(readers[:input_count], table.cells[:input_count])
    read_output, outputs = _join_columns(readers[input_count:], table.cells[input_count:])
    lines = list[int]()
    cases = list[Case]()
    for line, problem, answer in zip(table.lines, inputs, outputs, strict=True):
        try:
            check_case(case := Case(read_input(problem), read_output(answer)))
        except UserError as error:
            errors.add_error(line, str(error))
            continue
        lines.append(line)
        cases.append(case)
    if not cases:
        errors.raise_if_errors()
        raise errors.make_empty_error()

    # The hints of invalid rows are dropped too.
    valid_lines = np.array(lines)
    hinted_lines = np.asarray(extras.hinted_lines)
    hint_counts = np.asarray(extras.hint_counts)
    is_valid = np.isin(hinted_lines, valid_lines)
    shifted_counts = np.zeros(len(cases) + 1, np.int64)
    shifted_counts[np.searchsorted(valid_lines, hinted_lines[is_valid]) + 1] = hint_counts[is_valid]
    selection: slice | np.ndarray = slice(None) if is_valid.all() else np.repeat(is_valid, hint_counts)
    steps, codes, weights = (
        np.asarray(column)[selection] for column in (extras.steps, extras.codes, extras.weights)
    )
    calls = {}
    if extras.calls:
        calls = {row: extras.calls[line] for row, line in enumerate(lines) if line in extras.calls}
    hint_offsets = np.cumsum(shifted_counts)
    return Examples(errors, lines, cases, calls, hint_offsets, steps, codes, weights, extras.distinct_hints)


def _join_columns(
    readers: Sequence[CellReader], columns: Sequence[list[Cell]]
) -> tuple[Callable[..., Word], Iterable[Cell | tuple[Cell, ...]]]:
    """Return one reader that puts `_JOIN_SYMBOL` between the words of `columns`, and its argument per row."""
    if len(columns) == 1:
        return readers[0], columns[0]

    def read_cells(cells: Sequence[Cell]) -> Word:
        pairs = zip(readers, cells, strict=True)
        return tuple(symbol for reader, cell in pairs for symbol in (_JOIN_SYMBOL, *reader(cell)))[1:]

    return read_cells, zip(*columns, strict=True)
