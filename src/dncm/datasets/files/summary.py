"""Describes how a dataset was read, so that the user can notice a misreading before training."""

import shlex
from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from dncm.core.symbols import Symbol
from dncm.datasets.files.dataset import Dataset
from dncm.datasets.files.labels import MAX_CLASS_COUNT

_MAX_LISTED_SYMBOLS = 12
_MAX_SYMBOL_CHARACTERS = 24


def format_dataset_summary(dataset: Dataset) -> str:
    """Return several lines on the columns, lengths, alphabets, hints and conflicts, and one parsed row."""
    examples = dataset.examples
    lines = [dataset.origin.description]
    for side, role in enumerate(("Inputs", "Outputs")):
        lengths = set(map(len, map(itemgetter(side), examples.cases)))
        length_range = f"{min(lengths):,} to {max(lengths):,}" if len(lengths) > 1 else f"{min(lengths):,}"
        if dataset.task.alphabet is None:
            lines.append(f"{role} have {length_range} cells.")
        else:
            symbols = (dataset.task.inputs, dataset.task.outputs)[side].symbols
            noun = "symbol" if lengths == {1} else "symbols"
            lines.append(
                f"{role} have {length_range} {noun}, from these {len(symbols):,}: {_format_symbols(symbols)}"
            )
    if dataset.setup.labels and dataset.setup.tokens == "chars":
        lines.append("Each output is read as one label. To split outputs into characters, give --labels no.")
    elif dataset.setup.tokens == "chars" and _has_few_outputs(dataset):
        lines.append("Outputs are split into characters. If each is one class label, give --labels yes.")
    hinted_count = int(dataset.is_hinted.sum())
    verb = "has" if hinted_count == 1 else "have"
    lines.append(f"{hinted_count:,} of the rows {verb} hints.{_describe_conflicts(dataset)}")
    row = next((row for row, case in enumerate(examples.cases) if len(case.problem) > 1), 0)
    problem, answer = map(_format_symbols, examples.cases[row])
    lines.append(f"{examples.errors.unit.title()} {examples.lines[row]} is read as {problem} -> {answer}")
    return "\n  ".join(lines)


def _has_few_outputs(dataset: Dataset) -> bool:
    """Return whether some output has several symbols, and on average each occurs in several rows."""
    cases = dataset.examples.cases
    answers = set(map(itemgetter(1), cases))
    return max(map(len, answers)) > 1 and len(answers) <= min(MAX_CLASS_COUNT, len(cases) / 4)


def _describe_conflicts(dataset: Dataset) -> str:
    """Return a warning, after a space, about rows with equal inputs and different outputs, or else ""."""
    examples = dataset.examples
    cases = examples.cases
    first_rows = dataset.first_rows
    repeated_rows = np.flatnonzero(first_rows != np.arange(len(first_rows)))
    pairs = zip(repeated_rows.tolist(), first_rows[repeated_rows].tolist(), strict=True)
    if not (conflicts := [row for row, first_row in pairs if cases[row].answer != cases[first_row].answer]):
        return ""
    row_count = int(np.isin(first_rows, first_rows[conflicts]).sum())
    first_line = examples.lines[first_rows[conflicts[0]]]
    second_line = examples.lines[conflicts[0]]
    text = f" {row_count:,} rows conflict: they share an input and differ in the output, as "
    text += f"{examples.errors.unit}s {first_line} and {second_line} do."
    if (dropped := dataset.origin.dropped_columns) and (columns := dataset.origin.layout.columns):
        option = shlex.join([f"{columns[0]}+{dropped[-1]}", columns[1]])
        text += f" If a dropped column tells them apart, join it to the input, as in --columns {option}"
    return text


def _format_symbols(symbols: Sequence[Symbol]) -> str:
    ellipsis = ", ..." if len(symbols) > _MAX_LISTED_SYMBOLS else ""
    return f"[{', '.join(map(_format_symbol, symbols[:_MAX_LISTED_SYMBOLS]))}{ellipsis}]"


def _format_symbol(symbol: Symbol) -> str:
    if isinstance(symbol, str) and len(symbol) > _MAX_SYMBOL_CHARACTERS:
        return repr(f"{symbol[:_MAX_SYMBOL_CHARACTERS]}...")
    return repr(symbol)
