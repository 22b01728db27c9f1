"""Selects how to split cells into symbols for a task with known alphabets. See also `tokenization.py`."""

from collections.abc import Sequence

from dncm.core.alphabet import Alphabet
from dncm.core.task import Task
from dncm.datasets.files.examples import CellReader
from dncm.datasets.files.file_task import FileTask
from dncm.datasets.files.labels import (
    has_label_answers,
    has_separated_symbols,
    has_zero_padding,
    select_notation,
)
from dncm.datasets.files.table import Cell, Table
from dncm.datasets.files.tokenization import read_label


def select_readers(task: Task, table: Table) -> list[CellReader]:
    """Return a reader for each of `table.cells`."""
    input_count = len(table.columns.inputs)
    notation = task.notation
    # With one symbol in each column and a join symbol between columns, an input has this length.
    min_length = 2 * input_count - 1
    if isinstance(task, FileTask) and isinstance(notation, Alphabet) and set(task.sizes) == {min_length}:
        notation = notation.disable_splitting()
    readers: list[CellReader] = [select_notation(notation, cells).word for cells in table.cells[:input_count]]
    return readers + [_select_output_reader(task, table, cells) for cells in table.cells[input_count:]]


def _select_output_reader(task: Task, table: Table, cells: Sequence[Cell]) -> CellReader:
    if task.alphabet is None:
        return task.read_answer
    outputs = task.outputs
    if table.layout.labels:
        return lambda cell: outputs.from_list(read_label(cell))
    if table.layout.labels is False:
        return task.read_answer
    notation = select_notation(outputs, cells)
    if notation is outputs and _has_labels(task, table, cells):
        notation = outputs.disable_splitting()
    return notation.word


def _has_labels(task: Task, table: Table, cells: Sequence[Cell]) -> bool:
    """Return whether each answer of `task` is one symbol, so that the output `cells` must not be split."""
    if not isinstance(task, FileTask):
        texts = (cell for cell in cells if isinstance(cell, str) and len(cell) > 1)
        return any(map(task.outputs.is_unspaced, texts)) and has_label_answers(task)
    if task.setup.labels is not None:
        return task.setup.labels
    # The run predates `labels`. A table that separates its input symbols would separate its output symbols.
    return has_separated_symbols(table.cells[0]) and not has_zero_padding(cells)
